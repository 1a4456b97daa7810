"""Every Python file that a patch adds, renames or edits must compile on the set's Python."""

import sys

import pytest

from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.support.host import Python
from jaxbuild.tools.patching.edits import PatchConflict
from jaxbuild.tools.patching.syntax import oldest_python, syntax_error
from tests.tools.patching.support import Files, apply, write_files, write_patch

OLDER, RUNNING, NEWER = (Python(3, sys.version_info.minor + step) for step in (-2, 0, 2))
FILES = Files({"jax/a.py": b"def f():\n    x = 1\n    return x\n"})
DEDENTED = "@@ -2,2 +2,2 @@\n     x = 1\n-    return x\n+return x\n"
RENAME = "diff --git a/jax/a.py b/jax/b.py\nrename from jax/a.py\nrename to jax/b.py\n"
MATCH = b"x = 1\nmatch x:\n    case 1:\n        pass\n"


def adding(folder, source, path="jax/new.py"):
    return write_patch(folder / "add", [{"kind": "add", "files": {path: "x"}}], {"x": source})


@pytest.mark.parametrize("python", [OLDER, RUNNING, NEWER], ids=str)
@pytest.mark.parametrize(
    ("diff", "where"),
    [
        ("--- /dev/null\n+++ b/jax/b.py\n@@ -0,0 +1,2 @@\n+x = 1\n+def broken(:\n", "b.py.*line 2"),
        (f"{RENAME}--- a/jax/a.py\n+++ b/jax/b.py\n{DEDENTED}", "b.py.*line 3"),
        (f"--- a/jax/a.py\n+++ b/jax/a.py\n{DEDENTED}", "a.py.*outside.*line 3"),
    ],
    ids=["added", "renamed", "edited"],
)
def test_a_diff_that_leaves_invalid_python_is_refused(tmp_path, diff, where, python):
    patch = Patch.from_diff(write_files(tmp_path, {"x.diff": diff}) / "x.diff", "jax")
    with pytest.raises(PatchConflict, match=f"jax/{where}"):
        apply(FILES, patch, python=python)


@pytest.mark.parametrize(
    ("source", "first_minor"),
    [
        (MATCH, 10),
        (b"x = 1\ntry: pass\nexcept* OSError: pass\n", 11),
        (b"x = 1\ntype Number = int\n", 12),
        (b'x = 1\nf"{"a"}"\n', 12),
        (b'x = 1\nt"{x}"\n', 14),
    ],
)
def test_syntax_is_accepted_from_the_python_that_added_it(source, first_minor):
    assert syntax_error(source, Python(3, first_minor)) is None
    assert syntax_error(source, Python(3, 30)) is None
    assert ", on line " in syntax_error(source, Python(3, first_minor - 1))


@pytest.mark.parametrize(
    "line",
    [b"return  # noqa", b"break", b"await x", b"nonlocal x", b"def f(a, a): 0", b"'\0'", b"'\xff'"],
)
def test_newer_syntax_does_not_hide_an_error(line):
    assert "on line 3" in syntax_error(b"type Number = int\n\n" + line + b"\n", Python(3, 15))


@pytest.mark.parametrize("python", [OLDER, RUNNING, NEWER], ids=str)
@pytest.mark.parametrize(
    "source", [b"\xef\xbb\xbfx = 1\r\n", b"# coding: latin-1\nx = '\xe9'\n", b"'\\d' is 1\n", b""]
)
def test_what_python_accepts_is_accepted(source, python):
    assert syntax_error(source, python) is None


def test_only_python_files_are_compiled(tmp_path):
    assert apply(FILES, adding(tmp_path, "def broken(:", "jax/notes.txt")).applied


@pytest.mark.parametrize(
    ("metadata", "tags", "minor"),
    [
        ("Requires-Python: <4,>=3.9", ["py3-none-any"], 9),
        ("Requires-Python: >=3.9", ["cp312-cp312-win_amd64", "cp313-cp313-win_amd64"], 12),
        ("", ["py3-none-any"], RUNNING.minor),
    ],
)
def test_a_wheel_declares_its_oldest_python(metadata, tags, minor):
    wheel = "".join(f"Tag: {tag}\r\n" for tag in tags)
    files = {"j.dist-info/METADATA": metadata.encode(), "j.dist-info/WHEEL": wheel.encode()}
    assert oldest_python(Files(files)) == Python(3, minor)


def test_without_a_set_a_file_must_suit_every_python_of_its_wheel(tmp_path):
    files = Files(FILES | {"jax-1.dist-info/METADATA": b"Name: jax\nRequires-Python: >=3.9\n"})
    with pytest.raises(PatchConflict, match=r"jax/new\.py: the result is not Python 3\.9.*line 2"):
        apply(files, adding(tmp_path, MATCH))
    assert apply(files, adding(tmp_path, MATCH), python=Python(3, 10)).applied
