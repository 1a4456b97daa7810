"""The route on a small C++ project, from a loopback channel that has this machine's libstdc++."""

import json
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path, PurePosixPath

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from jaxbuild.making.conda import conda_route, conversion, elf_edits
from jaxbuild.support.host import Host
from tests.making.conda.channels import FOR_PYTHON, Channel, project_files

pytestmark = [
    pytest.mark.needs("g++"),
    pytest.mark.skipif(str(Host.current()) != "linux-x86_64", reason="loads Linux x86-64 binaries"),
]

GLIBC = platform.libc_ver()[1]
GCC_LICENSE = "GPL-3.0-only WITH GCC-exception-3.1"
SHAPE = """
#include <sstream>
#include <stdexcept>
std::string show(double number) {
  if (number < 0) throw std::domain_error("negative");
  std::ostringstream stream;
  stream << number;
  return stream.str();
}
"""
CORE = """
#include <dlfcn.h>
#include <locale>
#include <stdexcept>
std::string show(double number);
extern "C" const char* text(double number) {
  static std::string result;
  try { result = show(number); } catch (const std::exception& error) { result = error.what(); }
  return result.c_str();
}
static const char* library_of(void* address) {
  Dl_info found;
  dladdr(address, &found);
  return found.dli_fname;
}
extern "C" const char* function_library() { return library_of((void*)&std::locale::classic); }
extern "C" const char* facet_library() { return library_of(&std::numpunct<char>::id); }
"""
MODULE = """\
import ctypes
core = ctypes.CDLL(__path__[0] + "/inner/libcore.so")
core.text.restype = core.function_library.restype = core.facet_library.restype = ctypes.c_char_p
ANSWER = 41
"""
RECIPE = """
schema = 1
platform = "linux-widget-cpu"
project = "widget"
releases = "*"
wheels.widget.route = "conda"

[conda]
as_of = 2025-06-01
builds = "cpu_*"
oldest_systems = ["2.12", "{glibc}"]

[conda.licenses."GPL-3.0"]
subdir = "linux-64"
file = "{file}"
sha256 = "{sha256}"
path = "{path}"
"""


@pytest.fixture(scope="module")
def binaries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("binaries")
    for name, source, *more in (
        ("libshape.so.1", SHAPE, "-Wl,-soname,libshape.so.1,-z,execstack"),
        ("libcore.so", CORE, "libshape.so.1", "-Wl,-rpath,/the/builders/folder"),
    ):
        (folder / "source.cc").write_text(source)
        command = ["g++", "-shared", "-fPIC", "source.cc", *more, "-o", name]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    for name in ("libstdc++.so.6", "libgcc_s.so.1"):
        found = subprocess.check_output(["g++", f"-print-file-name={name}"], text=True)
        shutil.copy(found.strip(), folder / name)
    return {file.name: file.read_bytes() for file in folder.glob("lib*")}


class Widget:
    def __init__(self, channel, binaries, jaxbuild):
        self.channel, self.binaries, self.jaxbuild = channel, binaries, jaxbuild
        self.add_gcc()
        self.add_shape("1.2", ending=".tar.bz2")
        self.add_release("1.0")
        channel.add("numpy", "2.0", {}, depends=FOR_PYTHON)
        gpl = {"info/licenses/COPYING": "GNU GENERAL PUBLIC LICENSE"}
        self.gpl = channel.add("reader", "1", gpl) | {"path": "info/licenses/COPYING"}
        self.recipe = Path("recipes/widget.toml")
        self.recipe.parent.mkdir()
        self.recipe.write_text(RECIPE.format(glibc=GLIBC, **self.gpl))

    def add_gcc(self, files=None, **fields):
        names = ("libstdc++.so.6", "libgcc_s.so.1")
        files = {f"lib/{name}": self.binaries[name] for name in names} | (files or {})
        fields = {"license": GCC_LICENSE, "depends": [f"__glibc >={GLIBC}"], **fields}
        self.channel.add("gcc-libs", "12", files, **fields)

    def add_shape(self, version, files=None, **fields):
        usual = {
            "lib/libshape.so.1.2": self.binaries["libshape.so.1"],
            "lib/libshape.so.1": PurePosixPath("libshape.so.1.2"),
            "lib/libunused.so": self.binaries["libshape.so.1"],
        }
        self.channel.add("shape", version, usual | (files or {}), depends=["gcc-libs"], **fields)

    def add_release(self, version, depends=("shape >=1.2", "numpy"), **fields):
        own = {"widget/__init__.py": MODULE, "widget/inner/libcore.so": self.binaries["libcore.so"]}
        files = project_files("widget", version, own)
        self.channel.add("widget", version, files, depends=[*FOR_PYTHON, *depends], **fields)

    def run(self, *more, python="3.11"):
        where = ("--platform", "linux-widget-cpu", "--recipes", "recipes", "--python", python)
        return self.jaxbuild("wheel", *where, "--no-smoke", "--json", "--out", "set", *more)

    def plan(self, *more):
        result = self.run("--dry-run", *more)
        assert result.code == 0, result.err
        return result.json["wheels"][0]

    def build(self, *more):
        result = self.run(*more)
        assert result.code == 0, result.out + result.err
        return Path("set", result.json["wheels"][0]["file"])


@pytest.fixture
def widget(server, binaries, jaxbuild, monkeypatch):
    channel = Channel(server, "linux-64")
    monkeypatch.setenv("JAXBUILD_MIRRORS", f"{channel.mirror} {os.environ['JAXBUILD_MIRRORS']}")
    return Widget(channel, binaries, jaxbuild)


def printed(wheel, code):
    """What the code prints, in a process that has first loaded the system's libstdc++ globally."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site é")
    start = "import ctypes; ctypes.CDLL('libstdc++.so.6', ctypes.RTLD_GLOBAL); from widget import *"
    command = [sys.executable, "-c", f"{start}; print({code})"]
    return subprocess.check_output(command, cwd="site é", text=True).strip()


def test_the_wheel_passes_the_audit_and_works_with_only_its_own_libraries(widget):
    wheel = widget.build()
    assert wheel.name.endswith(f"-cp311-cp311-manylinux_{GLIBC.replace('.', '_')}_x86_64.whl")
    calls = "core.text(ctypes.c_double(1.5)), core.text(ctypes.c_double(-1))"
    assert printed(wheel, calls) == "b'1.5' b'negative'"
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        assert archive.getinfo("widget/inner/libcore.so").compress_type == zipfile.ZIP_DEFLATED
    libraries = [name.partition("-jb")[0] for name in names if name.startswith("widget.libs/")]
    assert libraries == [f"widget.libs/lib{name}" for name in ("gcc_s", "shape", "stdc++")]
    assert not [name for name in names if name.endswith((".pyc", "INSTALLER"))]


@pytest.mark.parametrize(
    ("symbol", "edit"), [("facet", "_weaken_unique_symbols"), ("function", "_privatise_versions")]
)
def test_the_systems_cxx_library_does_not_answer_for_ours(widget, monkeypatch, symbol, edit):
    assert "widget.libs/libstdc++-jb" in printed(widget.build(), f"core.{symbol}_library()")
    monkeypatch.setattr(elf_edits, edit, lambda *_: None)
    monkeypatch.setattr(conda_route, "CONVERTER_FORMAT", 0)
    assert "widget.libs" not in printed(widget.build(), f"core.{symbol}_library()")


def test_the_wheel_names_its_makers_and_carries_their_licences(widget):
    with zipfile.ZipFile(widget.build()) as archive:
        info = {n.partition(".dist-info/")[2]: archive.read(n) for n in archive.namelist()}
    assert info["licenses/shape/LICENSE"] == b"The licence of shape"
    assert info["licenses/gcc-libs/GPL-3.0.txt"] == b"GNU GENERAL PUBLIC LICENSE"
    assert b"License-File: gcc-libs/GPL-3.0.txt\n" in info["METADATA"].partition(b"\n\n")[0]
    notice = info["licenses/NOTICE-jaxbuild.txt"].decode()
    assert "Source: https://example.org/gcc-libs.tar.gz" in notice
    assert "GNU_UNIQUE are now weak" in notice
    text = info["sboms/jaxbuild.cdx.json"].decode()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    sbom = json.loads(text)
    assert sbom["metadata"]["component"]["manufacturer"] == {"name": "conda-forge"}
    listed = [(c["name"], c["version"], len(c["components"])) for c in sbom["components"]]
    assert listed == [("widget", "1.0", 0), ("gcc-libs", "12", 2), ("shape", "1.2", 1)]


def test_the_same_inputs_give_the_same_bytes(widget, monkeypatch, tmp_path):
    monkeypatch.setattr(conversion, "_PIECE", 1 << 16)
    first = widget.build().read_bytes()
    monkeypatch.setenv("JAXBUILD_CACHE", str(tmp_path / "another cache"))
    monkeypatch.setattr(conversion, "_THREADS", 5)
    shutil.rmtree("set")
    umask = os.umask(0o077)
    try:
        assert widget.build().read_bytes() == first
    finally:
        os.umask(umask)


def test_a_lock_gives_the_same_bytes_after_a_newer_release(widget, monkeypatch, tmp_path):
    keys = 'platform = "linux-widget-cpu"\npython = "3.11"\nrecipes = "recipes"\nno-smoke = true'
    Path("jaxbuild.toml").write_text(f"schema = 1\n[[sets]]\n{keys}\n")
    assert widget.jaxbuild("lock").code == 0
    first = widget.build().read_bytes()
    widget.add_release("1.1")
    monkeypatch.setenv("JAXBUILD_CACHE", str(tmp_path / "another cache"))
    assert (result := widget.jaxbuild("build", "--locked")).code == 0, result
    assert [wheel.read_bytes() for wheel in Path("dist").glob("*/*.whl")] == [first]


def test_a_patch_is_applied_and_changes_the_name(widget):
    stock = widget.plan()["file"]
    folder = Path("patches/answer")
    folder.mkdir(parents=True)
    diff = "--- a/widget/__init__.py\n+++ b/widget/__init__.py\n@@ -4 +4 @@\n"
    (folder / "fix.diff").write_text(diff + "-ANSWER = 41\n+ANSWER = 42\n")
    edit = '{ kind = "diff", target = "widget", versions = "*", file = "fix.diff" }'
    spec = f'schema = 1\nsummary = "Off by one"\nplatforms = ["*"]\nedits = [{edit}]\n'
    (folder / "patch.toml").write_text(spec)
    wheel = widget.build("--patches", "patches")
    assert wheel.name != stock
    assert printed(wheel, "ANSWER") == "42"


def test_the_plan_ignores_later_uploads_and_other_kinds_of_build(widget, server):
    widget.add_shape("1.3", day="2025-06-01")
    widget.add_shape("1.4", day="2025-06-02")
    widget.add_release("1.0", build="cpu_1", build_number=1, day="2025-06-02")
    widget.add_release("1.1", build="cuda_0")
    inputs = widget.plan()["inputs"]
    expected = ["widget-1.0-cpu_0", "gcc-libs-12-cpu_0", "shape-1.3-cpu_0", "reader-1-cpu_0"]
    assert [file["file"] for file in inputs] == [f"{name}.conda" for name in expected]
    assert all(file["sha256"] for file in inputs)
    assert not [path for path, _ in server.requests if path.endswith(".conda")]


def test_a_release_from_after_the_recipes_date_gets_the_libraries_of_its_own_day(widget):
    widget.add_shape("1.4", day="2025-07-01")
    widget.add_release("2.0", ["shape >=1.4"], day="2025-08-01")
    widget.add_shape("1.5", day="2025-09-01")
    assert "shape-1.4-cpu_0.conda" in [file["file"] for file in widget.plan()["inputs"]]


def test_a_build_whose_libraries_are_gone_gives_way_to_an_earlier_one(widget):
    widget.add_release("1.0", ["vanished"], build="cpu_1", build_number=1)
    widget.add_release("2.0", ["vanished"])
    assert widget.plan("--jax", "1.0")["inputs"][0]["file"] == "widget-1.0-cpu_0.conda"
    result = widget.run("--jax", "2.0")
    assert result.code == 2
    assert "not its libraries" in result.err
    assert "vanished" in result.err


def test_a_python_with_no_build_is_refused_and_another_is_named(widget):
    result = widget.run("--jax", "1.0", python="3.12")
    assert result.code == 2
    assert "has no widget 1.0" in result.err
    assert "--python 3.11" in result.err


def test_offline_needs_one_earlier_run(widget, server):
    assert "without --offline" in widget.run("--offline").err
    wheel = widget.build()
    server.requests.clear()
    assert widget.build("--offline") == wheel
    assert not server.requests


def test_a_package_that_differs_from_its_hash_is_refused(widget):
    (widget.channel.folder / "gcc-libs-12-cpu_0.conda").write_bytes(b"other")
    result = widget.run()
    assert result.code != 0
    assert "sha256" in result.err.lower()
    assert not list(Path("set").glob("*.whl"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda w: w.add_gcc(depends=[]),
            "although its package says that it runs on manylinux_2_12",
        ),
        (lambda w: w.add_gcc({"lib/libgcc_s.so.1": None}), "needs libgcc_s.so.1, which is neither"),
        (lambda w: w.add_gcc({"lib/libgcc_s.so.1": b"\x7fELF"}), "it is cut short or damaged"),
        (lambda w: w.add_gcc({"info/recipe/meta.yaml": None}), "does not say where its source is"),
        (lambda w: w.add_gcc(license="LGPL-2.1-only"), "does not hold the text of its licence"),
        (lambda w: w.add_shape("1.3", {"info/licenses/LICENSE": None}), "the text of its licence"),
        (lambda w: w.add_shape("1.3", {"info/index.json": "{"}), "is not a usable conda package"),
        (lambda w: w.add_shape("1.3", {"info/licenses/../../x": ""}), "is not a plain path"),
        (
            lambda w: w.add_shape("1.3", {"lib/libshape.so.1": PurePosixPath("libshape.so.1")}),
            "needs libshape.so.1, which is neither",
        ),
    ],
)
def test_packages_that_cannot_make_a_sound_wheel_are_refused(widget, spoil, message):
    spoil(widget)
    result = widget.run()
    assert result.code in (2, 4), result.err
    assert message in result.err


def test_a_recipe_needs_a_conda_table_for_the_route(widget):
    widget.recipe.write_text(RECIPE.partition("[conda]")[0])
    result = widget.run()
    assert result.code == 2
    assert "needs a [conda] table" in result.err
