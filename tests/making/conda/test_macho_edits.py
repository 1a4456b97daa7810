"""The shipped recipe for Intel Macs, on conda-forge's real libraries and a stand-in for jaxlib.

LLVM links the stand-in and reads the results. Nothing here can load them.
"""

import os
import re
import subprocess
import zipfile
from pathlib import Path

import pytest

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.making.conda import macho_edits
from jaxbuild.making.conda.bundle import Relinking, unpack_package
from jaxbuild.tools.wheels.limits import Damaged
from tests.making.conda.channels import CONDA_FORGE, FOR_PYTHON, Channel, project_files

pytestmark = pytest.mark.registry

PACKAGES = {
    "libcxx-22.1.3-h19cb2f5_0": "24d7e7d15d144f2f74fbc9f397a643f0a1da94dbe9aa9f0d15990fabe34974c9",
    "libzlib-1.3.2-hbb4bfdb_2": "4c6da089952b2d70150c74234679d6f7ac04f4a98f9432dec724968f912691e7",
    "openssl-3.6.2-hc881268_0": "334fd49ea31b99114f5afb1ec44555dc8c90640648302a4f8f838ee345d1ec50",
}
CALLS = ("zlibVersion", "TLS_method", "_ZNSt3__16locale7classicEv")
MODULES = ("_jax", "cpu_feature_guard", "cpu/_lapack", "mlir/_mlir_libs/_mlir")


@pytest.fixture
def llvm(installer):
    tools = installer.conda(["lld 22.*", "llvm-tools 22.*"]) / "bin"
    return lambda tool, *words: subprocess.check_output([tools / tool, *words], text=True)


@pytest.fixture
def link(llvm, tmp_path):
    """Makes a signed library that has one function, and no spare room in its header."""

    def run(name, function, calls, *libraries, arch="x86_64"):
        source, compiled, out = (tmp_path / file for file in ("source.s", "source.o", name))
        body = "".join(f"call _{callee}\n" for callee in calls)
        source.write_text(f".globl _{function}\n_{function}:\n{body}ret\n")
        llvm("llvm-mc", f"--triple={arch}-apple-macos11", "--filetype=obj", source, "-o", compiled)
        target = ("-arch", arch, "-platform_version", "macos", "11.0", "11.0", "-adhoc_codesign")
        names = ("-install_name", f"@rpath/{name}", "-rpath", "/builder/lib", "-headerpad", "0")
        rest = ("-undefined", "dynamic_lookup", compiled, *libraries, "-o", out)
        llvm("ld64.lld", "-dylib", *target, *names, *rest)
        return out

    return run


def linked(llvm, file):
    """The library that each imported symbol comes from, and the exported symbols."""
    bindings = llvm("llvm-objdump", "--macho", "--bind", "--lazy-bind", file)
    sources = {row[-1]: row[-2] for row in map(str.split, bindings.splitlines()) if len(row) > 4}
    exports = llvm("llvm-objdump", "--macho", "--exports-trie", file)
    return sources, sorted(re.findall(r"^0x\w+ +(.+)", exports, re.MULTILINE))


def test_a_set_for_intel_macs(jaxbuild, fetcher, server, llvm, link, monkeypatch, tmp_path):
    channel, real = Channel(server, "osx-64"), {}
    for name, sha256 in PACKAGES.items():
        url = f"{CONDA_FORGE}osx-64/{name}.conda"
        archive = fetcher.fetch(Artifact(f"{name}.conda", sha256, (url,)))
        package = unpack_package(archive, tmp_path / name)
        channel.put(archive.name, archive.read_bytes(), package.index)
        real |= package.files
    channel.add("ca-certificates", "2026", {})
    needed = [real[f"lib/lib{name}.dylib"] for name in ("c++.1.0", "z.1.3.2", "ssl.3")]
    common = link("libjax_common.dylib", "common", CALLS, *needed)
    files = {"jaxlib/libjax_common.dylib": common.read_bytes()}
    for module in MODULES:
        name = module.rpartition("/")[2]
        extension = link(f"{name}.so", f"PyInit_{name}", ["common"], common)
        files[f"jaxlib/{module}.so"] = extension.read_bytes()
    files |= {"jaxlib/__init__.py": "", "jaxlib/xla_client.py": ""}
    files |= {"jaxlib/version.py": "_version = '0.10.2'\n"}
    depends = [*FOR_PYTHON, "libcxx", "libzlib", "openssl"]
    channel.add("jaxlib", "0.10.2", project_files("jaxlib", "0.10.2", files), depends=depends)
    monkeypatch.setenv("JAXBUILD_MIRRORS", f"{channel.mirror} {os.environ['JAXBUILD_MIRRORS']}")

    def build(folder):
        monkeypatch.setenv("JAXBUILD_CACHE", str(tmp_path / f"{folder}-cache"))
        request = ("--platform", "mac-x86_64-cpu", "--jax", "0.10.2", "--python", "3.11")
        result = jaxbuild("wheel", *request, "--json", "--no-smoke", "--out", folder)
        assert result.code == 0, result.out + result.err
        return result.json["wheels"][1]

    wheel = build("set")
    assert wheel["file"].endswith("-cp311-cp311-macosx_11_0_x86_64.whl")
    assert build("again")["sha256"] == wheel["sha256"]
    with zipfile.ZipFile(Path("set", wheel["file"])) as archive:
        archive.extractall("site")
    bundled = {file.name.partition("-jb")[0]: file for file in Path("site/jaxlib.libs").iterdir()}
    assert bundled.keys() == {"libc++", "libz", "libssl", "libcrypto"}
    for name, file in bundled.items():
        original = real["lib/" + re.sub(r"-jb\w+", "", file.name)]
        before, after = linked(llvm, original), linked(llvm, file)
        assert before[1] and after[1] == before[1], name
        assert after[0].keys() == before[0].keys(), name
        assert llvm("llvm-objdump", "--macho", "--dylib-id", file).endswith(f"/{file.name}\n")
    sources, _ = linked(llvm, "site/jaxlib/libjax_common.dylib")
    givers = [sources[f"_{call}"].partition("-jb")[:2] for call in CALLS]
    assert givers == [("libz", "-jb"), ("libssl", "-jb"), ("libc++", "-jb")]
    headers = llvm("llvm-objdump", "--macho", "--private-headers", "site/jaxlib/cpu/_lapack.so")
    assert re.findall(r"^ +path (\S+)", headers, re.MULTILINE) == ["@loader_path/.."]
    assert "LC_CODE_SIGNATURE" in llvm("llvm-objdump", "--macho", "--private-headers", common)
    assert "LC_CODE_SIGNATURE" not in headers


def test_a_library_for_apple_silicon_is_refused_since_it_cannot_be_signed(link):
    library = link("libarm.dylib", "function", [], arch="arm64")
    with pytest.raises(Damaged, match="for Apple silicon"):
        macho_edits.relink(library, Relinking("libarm-jb.dylib", {}, ()))
