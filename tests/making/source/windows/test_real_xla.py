"""TensorFlow 2.14.1's own tpu_initializer_helper.cc, checked by mingw as a stand-in for MSVC."""

import shutil
import tarfile
import zipfile

import pytest

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.support.files import sha256_of
from jaxbuild.tools.known_failures import diagnose
from tests.helpers.debian import private_apt
from tests.making.source.windows.mingw import GXX, PACKAGE, apply_shim, compile_, without_posix

pytestmark = [pytest.mark.optin, pytest.mark.registry, pytest.mark.needs(GXX, "apt-get")]

SOURCE = Artifact(
    "tensorflow_2.14.1+dfsg.orig.tar.xz",
    "9dfff0627def4e999f66a80d0fb57fd0651d12d525dcd67d6c24f1e9bca72b93",
)
# It has Abseil's headers, and those that protoc generates.
HEADERS = Artifact(
    "tensorflow_intel-2.14.1-cp311-cp311-win_amd64.whl",
    "dc4b0fb2cf2768104630357e9c06b801163e31db22ef2fd0419a0c09ae2e2315",
)
MOVED_TO = "tensorflow/compiler/xla/stream_executor/tpu"


def debian_source(folder):
    said = private_apt(folder, "deb-src", "unstable")("source", "--tar-only", "tensorflow")
    assert (folder / SOURCE.file).is_file(), said
    assert sha256_of(folder / SOURCE.file) == SOURCE.sha256
    return folder / SOURCE.file


@pytest.fixture
def tree(fetcher, tmp_path):
    with tarfile.open(debian_source(tmp_path / "apt")) as archive:
        wanted = (m for m in archive if m.isfile() and MOVED_TO in m.name)
        archive.extractall(tmp_path, wanted, filter="data")
    with zipfile.ZipFile(fetcher.fetch(HEADERS)) as wheel:
        wheel.extractall(tmp_path, [n for n in wheel.namelist() if "tensorflow/include/" in n])
    tree = tmp_path / "tensorflow-2.14.1"
    # The library has moved since jaxlib 0.3.10. Put it back where the patch looks for it.
    (tree / PACKAGE).mkdir(parents=True)
    for name in ("BUILD", "tpu_initializer_helper.cc"):
        shutil.copy(tree / MOVED_TO / name, tree / PACKAGE)
    return tree


def test_the_real_file_fails_at_line_18_and_compiles_with_the_patch(tree, tmp_path):
    command = [
        *(GXX, "-std=c++17", "-c", "-w", "-DNOMINMAX", "-DWIN32_LEAN_AND_MEAN", "-DNOGDI"),
        *without_posix(tmp_path / "view"),
        *("-I", tmp_path / "tensorflow/include", "-I."),
        f"{PACKAGE}/tpu_initializer_helper.cc",
    ]
    before = compile_(*command, cwd=tree)
    assert not before.ok
    (tmp_path / "build.log").write_text(before.tail, encoding="utf-8")
    found = diagnose(tmp_path / "build.log")
    assert found.name == "posix-header"
    assert "tpu_initializer_helper.cc:18:10: fatal error: dirent.h" in found.first_error

    after = compile_(*command, apply_shim(tree), cwd=tree)
    assert after.ok, after.tail
