"""The shims, compiled by mingw as a stand-in for MSVC, and run under Wine."""

import shutil
from pathlib import Path

import pytest

from tests.making.source.windows.mingw import GCC, GXX, PACKAGE, apply_shim, compile_, without_posix

pytestmark = pytest.mark.needs(GXX)

STRICT = ("-Wall", "-Wextra", "-Werror")
SOURCE = f"{PACKAGE}/posix_shim/posix_shim.c"


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    tree = tmp_path_factory.mktemp("tensorflow")
    (tree / PACKAGE).mkdir(parents=True)
    build = 'cc_library(\n    srcs = ["tpu_initializer_helper.cc"],\n)\n'
    (tree / PACKAGE / "BUILD").write_text(build, encoding="utf-8")
    shutil.copy(Path(__file__).with_name("shim_checks.cc"), tree)
    return tree


@pytest.fixture(scope="module")
def options(tree):
    return [*without_posix(tree / "include"), apply_shim(tree), *STRICT]


@pytest.fixture(scope="module")
def program(tree, options):
    for step in (
        (GCC, *options, "-c", SOURCE, "-o", "shim.o"),
        (GXX, *options, "-std=c++14", "-static", "shim_checks.cc", "shim.o", "-o", "checks.exe"),
    ):
        done = compile_(*step, cwd=tree)
        assert done.ok, done.tail
    return tree / "checks.exe"


def test_the_source_is_valid_cpp_too(tree, options):
    done = compile_(GXX, *options, "-fsyntax-only", SOURCE, cwd=tree)
    assert done.ok, done.tail


@pytest.mark.registry
@pytest.mark.needs("wine")
@pytest.mark.parametrize("ending", ["", "/", "\\"])
def test_a_folder_is_listed_in_utf8(program, wine, tmp_path, ending):
    names = ["plain", "crème brûlée.txt", "日本語", "\U0001f600", "é" * 120, ".hidden"]
    (tmp_path / "dossier d'été" / "sub").mkdir(parents=True)
    for name in names:
        (tmp_path / "dossier d'été" / name).touch()
    result = wine(program, "list", ending)
    assert (result.code, sorted(result.out.splitlines())) == (0, sorted([".", "..", "sub", *names]))


@pytest.mark.registry
@pytest.mark.needs("wine")
def test_each_function_works_and_fails_as_posix_says(program, wine, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    (tmp_path / "link").symlink_to("folder")
    result = wine(program, "check")
    assert (result.code, result.out) == (0, "")
