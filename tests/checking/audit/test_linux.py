import platform
import struct
import sys
import tracemalloc

import pytest

from jaxbuild.checking.audit.elf import too_new

pytestmark = [
    pytest.mark.needs("gcc"),
    pytest.mark.skipif(
        (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86-64 Linux"
    ),
]

CORE = "int coreAnswer(void) { return 42; }"
MODULE = "int coreAnswer(void); int PyInit_mod(void) { return coreAnswer(); }"
ALONE = "int PyInit_mod(void) { return 0; }"


@pytest.fixture
def linked(compile_c):
    """An extension module that needs the library of this name, and that library."""

    def run(library="libcore.so", *options):
        core = compile_c(library, CORE, f"-Wl,-soname,{library}")
        return compile_c("mod.so", MODULE, f"-l:{library}", *options), core

    return run


def altered(data, offset, layout, value):
    data = bytearray(data)
    struct.pack_into(layout, data, offset, value)
    return bytes(data)


def test_a_bundled_library_must_be_on_the_search_path(audit, pack, linked):
    module, core = linked("libcore.so", "-Wl,-rpath,$ORIGIN/../lib")
    assert audit(pack({"a/b/mod.so": module, "a/lib/libcore.so": core})).failed == {}
    detail = audit(pack({"a/b/mod.so": module, "a/b/libcore.so": core})).fault("libraries")
    assert detail == "a/b/libcore.so is not where the loader looks for it (needed by a/b/mod.so)"


def test_a_library_may_come_from_another_wheel_of_the_set(audit, pack, linked):
    module, core = linked("libcore.so", "-Wl,-rpath,$ORIGIN/../lib")
    wheel = pack({"a/b/mod.so": module})
    assert "libcore.so is not bundled, declared or" in audit(wheel).fault("libraries")
    assert audit(wheel, pack({"a/lib/libcore.so": core}, name="core")).failed == {}


def test_a_library_is_searched_for_on_behalf_of_its_loader(audit, pack, linked, compile_c):
    middle, core = linked()
    compile_c("libmid.so", MODULE, "-lcore")
    options = ("-Wl,--no-as-needed,--disable-new-dtags,-rpath,$ORIGIN,-rpath-link,.", "-lmid")
    module = compile_c("mod.so", ALONE, *options)
    files = {"a/mod.so": module, "a/libmid.so": middle, "a/libcore.so": core}
    assert audit(pack(files)).failed == {}


def test_a_vendors_library_is_declared_or_stated_and_never_in_a_cpu_set(audit, pack, linked):
    files = {"a/mod.so": linked("libcublas.so.12")[0]}
    note = audit(pack(files), platform="linux-cuda12").note("libraries")
    assert "needs the CUDA toolkit (libcublas.so.12)" in note
    declared = pack(files, name="demo-cuda12", requires=["nvidia-cublas-cu12; extra == 'cuda'"])
    assert "toolkit" not in audit(declared).note("libraries")
    assert "set for cuda" in audit(declared, platform="linux-cpu").fault("libraries")


def test_a_symbol_that_no_library_defines(audit, pack, linked, compile_c):
    module, _ = linked("libcore.so", "-Wl,-rpath,$ORIGIN")
    other = compile_c("libother.so", "int other;")
    assert "needs coreAnswer" in audit(pack({"mod.so": module, "libcore.so": other})).fault(
        "loading"
    )
    unlinked = compile_c("mod.so", MODULE)
    assert "needs coreAnswer" in audit(pack({"mod.so": unlinked})).fault("loading")


def test_a_renamed_extension_module(audit, pack, compile_c):
    detail = audit(pack({"a/new.so": compile_c("mod.so", ALONE)})).fault("loading")
    assert detail.startswith("demo: a/new.so: ") and detail.endswith("no PyInit_new")
    assert detail.count(".so") == 1


@pytest.mark.parametrize("length", [0, 4, 40, 100, 5000, -100])
def test_a_truncated_library(audit, pack, compile_c, length):
    assert "mod.so" in audit(pack({"mod.so": compile_c("mod.so", ALONE)[:length]})).fault("loading")


def test_a_header_that_points_nowhere(audit, pack, compile_c):
    module = altered(compile_c("mod.so", ALONE), 32, "<Q", 1 << 62)
    assert "damaged" in audit(pack({"mod.so": module})).fault("loading")


def test_a_link_that_was_packed_as_text(audit, pack):
    assert "named as a library" in audit(pack({"libcore.so": "libcore.so.1"})).fault("loading")


def test_a_segment_that_cannot_be_mapped(audit, pack, compile_c):
    module = altered(compile_c("mod.so", ALONE), 64 + 56 + 16, "<Q", 0x1010)
    assert "not aligned" in audit(pack({"mod.so": module})).fault("loading")


def test_what_loads_only_on_some_machines_passes_with_a_note(audit, pack, compile_c):
    module = altered(compile_c("mod.so", ALONE, "-zexecstack"), 18, "<H", 183)
    note = audit(pack({"mod.so": module}, "py3-none-linux_aarch64")).note("loading")
    assert "executable stack" in note
    assert "64 KiB pages" in note


def test_an_executable_stack_breaks_a_manylinux_tag(audit, pack, compile_c):
    wheel = pack(
        {"mod.so": compile_c("mod.so", ALONE, "-zexecstack")}, "py3-none-manylinux_2_28_x86_64"
    )
    assert "executable stack" in audit(wheel).fault("tags")


def test_a_program_without_its_executable_bit(audit, pack, compile_c):
    program = compile_c("tool", "int main(void) { return 0; }")
    assert "not executable" in audit(pack({"a/tool": program})).fault("layout")
    assert audit(pack({"demo-1.0.data/scripts/tool": program})).failed == {}


@pytest.mark.parametrize(
    "tag", ["manylinux2014_aarch64", "win_amd64", "macosx_10_14_x86_64", "any"]
)
def test_a_tag_for_another_system_or_architecture(audit, pack, compile_c, tag):
    detail = audit(pack({"mod.so": compile_c("mod.so", ALONE)}, f"py3-none-{tag}")).fault("tags")
    assert detail == f"demo: tagged {tag}, but built for Linux on x86_64 (mod.so)"


def test_the_glibc_floor(audit, pack, compile_c):
    source = "#include <sys/random.h>\nint f(void *p) { return getrandom(p, 1, 0); }"
    files = {"librandom.so": compile_c("librandom.so", source)}
    assert audit(pack(files, "py3-none-manylinux_2_25_x86_64")).failed == {}
    for tag in ("manylinux2014_x86_64", "manylinux_2_24_x86_64.manylinux_2_28_x86_64"):
        assert "needs GLIBC_2.25" in audit(pack(files, f"py3-none-{tag}")).fault("tags")
    assert "needs glibc" in audit(pack(files, "py3-none-musllinux_1_2_x86_64")).fault("tags")


def test_the_floor_of_the_cpp_library_follows_auditwheels_policy():
    assert too_new(["GLIBCXX_3.4.19", "GLIBCXX_3.4.21"], (2, 17), "x86_64") == ["GLIBCXX_3.4.21"]
    assert too_new(["GLIBCXX_3.4.21"], (2, 27), "x86_64") == []


@pytest.mark.parametrize(("tag", "fits"), [("cp311-cp311", True), ("cp312-cp312", False)])
def test_an_extension_for_one_python(audit, pack, compile_c, tag, fits):
    files = {"mod.cpython-311-x86_64-linux-gnu.so": compile_c("mod.so", ALONE)}
    assert list(audit(pack(files, f"{tag}-linux_x86_64")).failed) == ([] if fits else ["tags"])


def test_the_cpu_baseline(audit, pack, compile_c):
    # A stand-in for jaxlib's guard, which names features in the same way.
    source = """const char *needed[] = {
        #ifdef __AVX__
        "AVX",
        #endif
        0};"""
    plain, avx = (
        pack({"a/cpu_feature_guard.so": compile_c("guard.so", source, flag)}, name=name)
        for name, flag in (("plain", "-mno-avx"), ("avx", "-mavx"))
    )
    promise = {"platform": "linux-noavx-cpu", "cpu_features": []}
    assert "no optional" in audit(plain, **promise).note("cpu")
    assert "it needs AVX" in audit(avx, **promise).fault("cpu")
    assert "AVX" in audit(avx, platform="linux-cpu", cpu_features=["avx"]).note("cpu")
    assert "no guard" in audit(pack({}), **promise).fault("cpu")


def test_a_large_library_is_not_held_in_memory(audit, pack, compile_c):
    wheel = pack({"libbig.so": compile_c("libbig.so", "char data[60 << 20] = {1};")})
    audit(pack({"mod.so": compile_c("mod.so", ALONE)}, name="imports"))
    tracemalloc.start()
    try:
        assert audit(wheel).failed == {}
        assert tracemalloc.get_traced_memory()[1] < 30 << 20
    finally:
        tracemalloc.stop()
