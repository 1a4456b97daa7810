"""Libraries that come from a set's dependencies, which a loopback index serves."""

import platform
import random
import sys

import pytest

from tests.helpers.wheels import make_wheel

WINDOWS = "py3-none-win_amd64"
on_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86-64 Linux"
)


@pytest.fixture
def publish(server, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", server.index)

    def run(name, version, *paths, tag="py3-none-any", **options):
        files = dict.fromkeys(paths, "A stand-in: only its name is read.")
        return make_wheel(server.files, name, version, files, tag=tag, **options)

    return run


@pytest.fixture
def importing(compile_c, pack):
    """A wheel with one Windows DLL, which imports the DLL of this name."""

    def run(library, *requires, name="demo-cuda", **options):
        compile_c(library, "int f(void) { return 1; }")
        user = compile_c("user.dll", "int f(void); int g(void) { return f(); }", library)
        return pack({"demo/user.dll": user}, WINDOWS, name=name, requires=requires, **options)

    return run


@pytest.fixture
def cupti(publish):
    for version, name in {"1": "cupti64_1.dll", "2": "cupti64_2.dll", "3": "cupti64_1.dll"}.items():
        publish("nvidia-cuda-cupti", version, f"nvidia/bin/{name}", tag=WINDOWS)


@pytest.mark.needs("x86_64-w64-mingw32-gcc")
class TestOnWindows:
    def test_the_version_that_an_installer_chooses_must_have_the_dll(
        self, publish, cupti, audit, importing, server
    ):
        server.attributes["nvidia_cuda_cupti-3-py3-none-win_amd64.whl"] = {"data-yanked": ""}
        assert audit(importing("cupti64_1.dll", "nvidia-cuda-cupti>=1")).fault("dependencies") == (
            "cupti64_1.dll is not in nvidia-cuda-cupti 2, which an installer chooses today "
            "(needed by demo/user.dll)"
        )
        pinned = audit(importing("cupti64_1.dll", "nvidia-cuda-cupti==1"))
        assert pinned.note("dependencies") == "nvidia-cuda-cupti 1 has cupti64_1.dll"

    def test_another_dependency_can_decide_the_version(self, publish, cupti, audit, importing):
        publish("profiler", "1", requires=["nvidia-cuda-cupti<3"])
        assert audit(importing("cupti64_1.dll", "nvidia-cuda-cupti")).failed == {}
        held_back = audit(importing("cupti64_1.dll", "nvidia-cuda-cupti", "profiler"))
        assert "nvidia-cuda-cupti 2" in held_back.fault("dependencies")

    def test_a_requirement_for_another_system_supplies_nothing(
        self, publish, cupti, audit, importing
    ):
        wheel = importing("cupti64_1.dll", "nvidia-cuda-cupti; sys_platform == 'linux'")
        assert "needs the CUDA toolkit (cupti64_1.dll)" in audit(wheel).note("libraries")

    def test_any_dll_can_come_from_a_dependency_of_a_dependency(self, publish, audit, importing):
        publish("toolkit", "1", requires=["runtime"])
        publish("runtime", "1", "runtime/bin/MYSTERY.dll")
        wheel = importing("mystery.dll", "toolkit; extra == 'gpu'", extras=["gpu"])
        assert audit(wheel).note("dependencies") == "runtime 1 has mystery.dll"
        assert "not bundled" in audit(importing("other.dll", "toolkit")).fault("libraries")

    def test_with_no_index_nothing_passes_unchecked(self, audit, importing):
        known = audit(importing("cupti64_1.dll", "nvidia-cuda-cupti")).checks["dependencies"]
        assert (known.status, known.evidence) == ("not-run", None)
        unknown = audit(importing("mystery.dll", "toolkit")).fault("libraries")
        assert "dependencies could not" in unknown

    def test_a_url_in_a_wheel_is_not_asked(self, publish, audit, importing, server):
        name = publish("runtime", "1", "mystery.dll").name
        assert audit(importing("mystery.dll", f"runtime @ {server.url}/files/{name}")).failed
        assert server.requests == []


@on_linux
@pytest.mark.needs("gcc")
def test_on_linux_it_must_be_where_the_binary_looks(publish, audit, pack, compile_c, server):
    compile_c("libcore.so", "int f(void) { return 1; }", "-Wl,-soname,libcore.so")
    source = "int f(void); int PyInit_mod(void) { return f(); }"
    module = compile_c("mod.so", source, "-l:libcore.so", "-Wl,-rpath,$ORIGIN/../core/lib")
    large = {"core/data": random.Random(0).randbytes(4 << 20), "core/lib/libcore.so": ""}
    make_wheel(server.files, "core", "1", large)
    publish("core", "2", "core/libcore.so")
    good, moved = (audit(pack({"demo/mod.so": module}, requires=[r])) for r in ("core<2", "core"))
    assert good.note("dependencies") == "core 1 has libcore.so"
    assert "core/libcore.so of core 2 is not where the loader looks" in moved.fault("libraries")
    ours = [sent for path, sent in server.requests if "core-1" in path and "uv/" not in str(sent)]
    assert ours and all("Range" in sent for sent in ours)


@on_linux
@pytest.mark.needs("gcc")
class TestLibrariesOutsideTheSearchedPackage:
    @pytest.fixture
    def module(self, compile_c):
        compile_c("libcore.so", "int f(void) { return 1; }", "-Wl,-soname,libcore.so")
        source = "int f(void); int PyInit_mod(void) { return f(); }"
        return lambda *flags: compile_c("mod.so", source, "-l:libcore.so", *flags)

    @pytest.mark.parametrize(
        ("folder", "is_found"),
        [("../../..", True), ("../../../../lib", True), ("../../../..", False), ("../lib", False)],
    )
    def test_a_data_folder_is_installed_at_the_top_of_the_environment(
        self, publish, audit, pack, module, folder, is_found
    ):
        publish("core", "1", "core-1.data/data/lib/libcore.so")
        files = {"demo/mod.so": module(f"-Wl,-rpath,$ORIGIN/{folder}")}
        assert bool(audit(pack(files, requires=["core"])).failed) != is_found

    @pytest.mark.parametrize("line", ["import core", "if True:\r\n  from core.api import f"])
    def test_a_package_that_is_imported_can_load_it_first(self, publish, audit, pack, module, line):
        publish("core", "1", "core/lib/libcore.so")
        seen = audit(pack({"demo/mod.so": module(), "demo/__init__.py": line}, requires=["core"]))
        assert not seen.failed
        assert "only if importing core loads it" in seen.note("dependencies")

    def test_importing_another_package_or_its_own_does_not_help(
        self, publish, audit, pack, module, compile_c
    ):
        publish("core", "1", "core/lib/libcore.so")
        files = {"demo/mod.so": module(), "demo/__init__.py": "import corelib\nimport demo.mod"}
        files["demo/lib/libcore.so"] = compile_c("libcore.so", "int f(void) { return 1; }")
        assert "not where the loader" in audit(pack(files, requires=["core"])).fault("libraries")


@pytest.mark.registry
@pytest.mark.parametrize(
    ("options", "status", "detail"),
    [
        ([], "passed", "nvidia-cuda-cupti 13.3.75 has cupti64_2026.2.1.dll"),
        (["--skip-patch", "winjax-cupti"], "failed", "cupti64_2026.2.1.dll is not in nvidia-cuda"),
    ],
)
def test_the_real_windows_plugin_needs_its_patch(jaxbuild, options, status, detail):
    wanted = ("wheel", "--platform", "win-cuda13", "--python", "3.12", "--no-smoke", "--json")
    checks = {check["name"]: check for check in jaxbuild(*wanted, *options).json["checks"]}
    assert checks["audit-dependencies"]["status"] == status
    assert detail in checks["audit-dependencies"]["detail"]
