import subprocess
import sys

import pytest

from jaxbuild.support.errors import BadInput
from jaxbuild.tools.patching.edits import PatchConflict
from tests.tools.patching.support import Files, apply, diff_outcome, patched, write_patch

METADATA = "jax-0.7.2.dist-info/METADATA"
WHEEL = Files(
    {
        "jax/a.py": b"x = 1\n",
        METADATA: b"Name: jax\nVersion: 0.7.2\nRequires-Dist: numpy\n",
        "jax-0.7.2.dist-info/RECORD": b"rows\n",
    }
)
DIFF = {"kind": "diff", "file": "x.diff"}
ADD = {"kind": "add", "files": {"jax/new.py": "new.py"}}
REWRITE = {"kind": "rewrite", "script": "rewrite.py", "paths": ["jax/*.py"]}
BOUND = {"kind": "requirements", "require": ["numpy<2"]}
FOOTER = """
import libcst

def rewrite(module):
    return module.with_changes(body=[*module.body, libcst.parse_statement("z = 3")])
"""


def change(old, new, path="jax/a.py"):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-{old}\n+{new}\n"


@pytest.fixture
def all_kinds(tmp_path):
    files = {"x.diff": change("x = 1", "x = 2"), "new.py": "y = 1\r\n", "rewrite.py": FOOTER}
    return write_patch(tmp_path / "all", [DIFF, ADD, REWRITE, BOUND], files)


def test_later_edits_see_earlier_ones(all_kinds):
    outcome = apply(WHEEL, all_kinds)
    assert (outcome.applied, outcome.obsolete) == (("all",), ())
    assert WHEEL.after(outcome).without_notices() == WHEEL | {
        "jax/a.py": b"x = 2\nz = 3\n",
        "jax/new.py": b"y = 1\nz = 3\n",
        METADATA: WHEEL[METADATA].replace(b"numpy", b"numpy<2"),
    }
    assert not (all_kinds.folder / "__pycache__").exists()


def test_a_tree_that_bears_the_notice_is_not_patched_again(all_kinds):
    outcome = apply(WHEEL.after(apply(WHEEL, all_kinds)), all_kinds)
    assert (outcome.changes, outcome.applied, outcome.obsolete) == ({}, (), ("all",))


def test_another_diff_of_the_same_name_is_applied(tmp_path):
    once = WHEEL.after(diff_outcome(tmp_path, WHEEL, change("x = 1", "x = 2")))
    twice = once.after(diff_outcome(tmp_path, once, change("x = 2", "x = 3")))
    assert twice["jax/a.py"].startswith(b"x = 3\n")
    assert twice["jax/a.py"].count(b"jaxbuild patch fix") == 2


def test_kinds_limit_the_edits(all_kinds):
    assert list(apply(WHEEL, all_kinds, kinds={"requirements"}).changes) == [METADATA]


def test_a_patch_for_another_target_or_version_is_neither_applied_nor_obsolete(tmp_path):
    patch = write_patch(tmp_path, [BOUND | {"versions": "<0.7.2"}, BOUND | {"target": "jaxlib"}])
    outcome = apply(WHEEL, patch, version="0.7.2.dev20260101")
    assert (outcome.changes, outcome.applied, outcome.obsolete) == ({}, (), ())


def test_a_patch_that_changes_nothing_is_obsolete(tmp_path):
    files = {"x.diff": change("x = 0", "x = 1"), "new.py": "y = 1\n"}
    patch = write_patch(tmp_path / "late", [DIFF, ADD], files)
    assert apply(Files(WHEEL | {"jax/new.py": b"y = 1\r\n"}), patch).obsolete == ("late",)
    with pytest.raises(PatchConflict, match=r"x\.diff\) changes nothing"):
        apply(WHEEL, patch)
    with pytest.raises(PatchConflict, match="already exists"):
        apply(Files(WHEEL | {"jax/new.py": b"other\n"}), patch)


def test_edits_reach_a_package_kept_in_the_data_folder(all_kinds):
    kept = "jax-0.7.2.data/purelib/"
    wheel = Files({kept + "jax/a.py": b"x = 1\n", METADATA: WHEEL[METADATA]})
    assert set(apply(wheel, all_kinds).changes) == {
        METADATA,
        kept + "jax/a.py",
        kept + "jax/new.py",
    }


def test_python_that_stops_parsing_is_a_conflict(tmp_path):
    with pytest.raises(PatchConflict, match=r"jax/a\.py: the result is not Python 3.*line 1"):
        patched(tmp_path, WHEEL, change("x = 1", "x = ("))
    assert patched(tmp_path, {"jax/a.py": b"(\n"}, change("(", "[")) == {"jax/a.py": b"[\n"}


@pytest.mark.parametrize(
    "diff",
    [
        change("rows", "mine", "jax-0.7.2.dist-info/RECORD"),
        change("Name: jax", "Name: other", METADATA),
        change("Version: 0.7.2", "Version: 9", METADATA),
        f"diff --git a/{METADATA} b/m\nrename from {METADATA}\nrename to m\n",
    ],
)
def test_a_diff_may_not_touch_what_names_the_wheel(tmp_path, diff):
    with pytest.raises(PatchConflict, match="may not"):
        patched(tmp_path, WHEEL, diff)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("def rewrite(module):\n    1 / 0\n", r"rewrite\.py, line 2 while .*a\.py: ZeroDivision"),
        ("\nimport absent\n", r"rewrite\.py, line 2: ModuleNotFoundError"),
        ("\n\ndef (\n", r"rewrite\.py, line 3: SyntaxError"),
        ("raise SystemExit", r"rewrite\.py, line 1: SystemExit"),
        ("def rewrite(module): pass", "returned NoneType"),
        ("", "defines no rewrite"),
    ],
)
def test_a_fault_in_a_script_is_the_users(tmp_path, script, cause):
    with pytest.raises(BadInput, match=cause):
        apply(WHEEL, write_patch(tmp_path, [REWRITE], {"rewrite.py": script}))


def test_a_rewrite_parses_only_files_with_its_text(tmp_path):
    patch = write_patch(tmp_path, [REWRITE | {"containing": "x ="}], {"rewrite.py": FOOTER})
    assert list(apply(Files(WHEEL | {"jax/b.py": b"(("}), patch).changes) == ["jax/a.py"]
    with pytest.raises(PatchConflict, match="no file matches"):
        apply(Files(), patch)


def test_libcst_is_not_imported_until_a_rewrite_runs():
    code = "import sys, jaxbuild.tools.patching.edits; sys.exit('libcst' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(("target", "offered"), [("jax", True), ("source:xla", False)])
def test_patch_new_is_offered_only_for_what_it_can_unpack(tmp_path, target, offered):
    files = {"x.diff": change("x = 7", "x = 8")}
    patch = write_patch(tmp_path / "stale", [DIFF | {"target": target}], files)
    with pytest.raises(PatchConflict) as caught:
        apply(WHEEL, patch, target=target)
    assert ("patch new" in caught.value.remedy) == offered
