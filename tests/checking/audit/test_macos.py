"""On a small real universal binary, altered with lief: no linker for macOS is at hand."""

import lief
import pytest

from tests.helpers.wheels import make_wheel, members_of

pytestmark = pytest.mark.registry

ARM, INTEL = lief.MachO.Header.CPU_TYPE.ARM64, lief.MachO.Header.CPU_TYPE.X86_64
ARM_TAG = "cp312-cp312-macosx_11_0_arm64"


@pytest.fixture
def universal(real):
    members = members_of(real("markupsafe", "3.0.2", "cp312-macosx_10_13_universal2"))
    return members["markupsafe/_speedups.cpython-312-darwin.so"]


@pytest.fixture
def thin(universal, tmp_path):
    def run(change=lambda binary: None, cpu=ARM):
        binary = lief.MachO.parse(universal).take(cpu)
        change(binary)
        binary.write(str(tmp_path / "thin"))
        return (tmp_path / "thin").read_bytes()

    return run


def test_a_universal_tag_needs_both_architectures(audit, pack, universal, thin):
    tag = "cp312-cp312-macosx_10_13_universal2"
    assert audit(pack({"a.so": universal}, tag)).failed == {}
    assert "has no code for x86_64" in audit(pack({"a.so": thin()}, tag)).fault("tags")


def test_an_intel_binary_in_a_wheel_for_arm(audit, pack, thin):
    assert "macOS on x86_64" in audit(pack({"a.so": thin(cpu=INTEL)}, ARM_TAG)).fault("tags")


def test_the_macos_floor(audit, pack, universal, thin):
    too_old = pack({"a.so": universal}, "cp312-cp312-macosx_10_9_x86_64")
    assert "needs macOS 10.13" in audit(too_old).fault("tags")
    files = {"a.so": thin(lambda binary: setattr(binary.build_version, "minos", [14, 2, 0]))}
    assert "needs macOS 14.2" in audit(pack(files, ARM_TAG)).fault("tags")
    assert audit(pack(files, "cp312-cp312-macosx_14_0_arm64")).failed == {}


def test_a_library_of_the_builders_machine(audit, pack, thin):
    module = thin(lambda binary: binary.add_library("/opt/homebrew/lib/libomp.dylib"))
    assert "libomp.dylib is not bundled" in audit(pack({"a.so": module}, ARM_TAG)).fault(
        "libraries"
    )


def test_a_bundled_library_must_be_on_the_rpath(audit, pack, thin):
    def link(binary):
        binary.add_library("@rpath/libcore.dylib")
        binary.add(lief.MachO.RPathCommand.create("@loader_path/.."))

    module, core = thin(link), thin()
    assert audit(pack({"a/b/c.so": module, "a/libcore.dylib": core}, ARM_TAG)).failed == {}
    lost = pack({"a/b/c.so": module, "a/b/libcore.dylib": core}, ARM_TAG)
    assert "not where the loader looks" in audit(lost).fault("libraries")


def test_a_name_that_is_not_text(audit, pack, thin):
    module = thin().replace(b"/usr/lib/libSystem", b"/usr/lib/lib\xffystem")
    assert "damaged" in audit(pack({"a.so": module}, ARM_TAG)).fault("loading")


def test_apple_silicon_needs_a_signature(audit, pack, thin):
    module = thin(lambda binary: binary.remove_signature())
    assert "no signature" in audit(pack({"a.so": module}, ARM_TAG)).fault("loading")


@pytest.mark.parametrize("length", [8, 30, 100, 20000, -100])
def test_a_truncated_binary(audit, pack, universal, thin, length):
    for data in (universal, thin()):
        assert "cut short" in audit(pack({"a.so": data[:length]}, ARM_TAG)).fault("loading")


def test_a_dependency_may_have_the_library_on_the_rpath(audit, pack, thin, server, monkeypatch):
    def link(binary):
        binary.add_library("@rpath/libcore.dylib")
        binary.add(lief.MachO.RPathCommand.create("@loader_path/../core"))

    monkeypatch.setenv("PIP_INDEX_URL", server.index)
    make_wheel(server.files, "core", "1", {"core/libcore.dylib": "A stand-in."})
    wheel = pack({"a/b.so": thin(link)}, ARM_TAG, requires=["core"])
    assert audit(wheel).note("dependencies") == "core 1 has @rpath/libcore.dylib"
