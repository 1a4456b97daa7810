import io

import lief
import pytest

from jaxbuild.checking.audit import pe_macho
from jaxbuild.checking.audit.scan import read_binary

pytestmark = pytest.mark.needs("x86_64-w64-mingw32-gcc")

TAG = "cp311-cp311-win_amd64"


@pytest.fixture
def library(compile_c):
    """A DLL with one function. Under a vendor's name it is a stand-in, only to link against."""
    return lambda name, function: compile_c(name, f"int {function}(void) {{ return 1; }}")


@pytest.fixture
def module(compile_c, library):
    def run(*needed):
        source = "".join(f"int f{n}(void);" for n in range(len(needed)))
        calls = "".join(f" + f{n}()" for n in range(len(needed)))
        for n, name in enumerate(needed):
            library(name, f"f{n}")
        return compile_c(
            "mod.pyd", f"{source} int PyInit_mod(void) {{ return 0{calls}; }}", *needed
        )

    return run


def test_an_unknown_dll_is_named_and_the_runtime_is_stated(audit, pack, module, library):
    files = {"a/b/mod.pyd": module("MSVCP140.dll", "Mystery.dll")}
    assert audit(pack(files, TAG)).fault("libraries") == (
        "Mystery.dll is not bundled, declared or part of the system (needed by a/b/mod.pyd)"
    )
    files["a/mystery.DLL"] = library("Mystery.dll", "f1")
    note = audit(pack(files, TAG)).note("libraries")
    assert "needs the Microsoft Visual C++ Redistributable (MSVCP140.dll)" in note


def test_the_debug_runtime_is_not_one_that_users_have(audit, pack, module):
    assert "msvcp140d" in audit(pack({"mod.pyd": module("msvcp140d.dll")}, TAG)).fault("libraries")


def test_a_function_that_the_bundled_dll_lacks(audit, pack, module, library):
    files = {"mod.pyd": module("core.dll"), "core.dll": library("old.dll", "other")}
    assert "needs f0, which core.dll in the wheel lacks" in audit(pack(files, TAG)).fault("loading")


def test_a_module_for_another_python(audit, pack, module):
    files = {"mod.pyd": module("python311.dll")}
    assert audit(pack(files, TAG)).failed == {}
    assert audit(pack(files, "cp311-none-win_amd64")).failed == {}
    for tag in ("cp312-cp312", "cp311-abi3", "py3-none"):
        assert "built for cp311 only" in audit(pack(files, f"{tag}-win_amd64")).fault("tags")


@pytest.mark.parametrize("tag", ["win_arm64", "win32", "manylinux2014_x86_64"])
def test_a_tag_for_another_system_or_architecture(audit, pack, module, tag):
    wheel = pack({"mod.pyd": module()}, f"cp311-cp311-{tag}")
    assert "built for Windows on x86_64" in audit(wheel).fault("tags")


@pytest.mark.parametrize(
    ("name", "cause"), [("mod.so", "a suffix that Python does not"), ("new.pyd", "no PyInit_new")]
)
def test_a_module_that_python_cannot_import(audit, pack, module, name, cause):
    assert cause in audit(pack({name: module()}, TAG)).fault("loading")


@pytest.mark.parametrize("length", [2, 140, 300, 2000, -1])
def test_a_truncated_module(audit, pack, module, length):
    assert "mod.pyd" in audit(pack({"mod.pyd": module()[:length]}, TAG)).fault("loading")


def test_lief_gets_only_the_tables_and_finds_the_same_in_them(compile_c, monkeypatch):
    data = compile_c("big.dll", "char data[3 << 20] = {1}; int f(void) { return 1; }")
    sizes, parse = [], pe_macho._parse_pe
    monkeypatch.setattr(pe_macho, "_parse_pe", lambda d: sizes.append(len(d)) or parse(d))
    (binary,) = read_binary(io.BytesIO(data))
    whole = lief.PE.parse(data)
    assert binary.imports == {i.name: {entry.name for entry in i.entries} for i in whole.imports}
    assert binary.exports == {"data", "f"}
    assert max(sizes) < len(data) / 10
