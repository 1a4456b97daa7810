import itertools
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxbuild.formats.catalog import loading
from jaxbuild.tools.patching.diffs import apply_diff, parse_diff
from jaxbuild.tools.patching.file_trees import Draft
from jaxbuild.workflows.patch.export import difference
from tests.helpers.demo import DIFF, SOURCE
from tests.helpers.wheels import members_of
from tests.tools.patching.support import Files, write_files, write_patch

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the demo's platform is Linux"),
]

REWRITTEN = "def answer():\n    return 40 + 1\n"
FIXED = SOURCE.replace("41", "42")


@pytest.fixture
def work(tmp_path):
    return tmp_path / "answer-work"


def edits(bench):
    spec = tomllib.loads((bench.patches / "answer/patch.toml").read_text())
    return [(edit["kind"], edit["versions"]) for edit in spec["edits"]]


def test_edits_become_a_proven_patch_with_the_range_that_they_fit(bench, work, reproducer):
    bench.release("1.0", "1.4", source=REWRITTEN)
    bench.release("1.1", "1.2", "1.3", "1.5", files={"demo/old.py": "x = 1\n", "demo/empty": ""})
    assert bench.new("--jax", "1.2").code == 0
    litter = dict.fromkeys(["demo/__pycache__/a.pyc", "demo/a.py~", "demo/.a.py.swp"], "")
    saved_on_windows = b"\xef\xbb\xbf" + FIXED.replace("\n", "\r\n").encode()
    mine = {"demo/__init__.py": saved_on_windows, "demo/né w.py": "y = 1\n"}
    write_files(work, mine | litter | {"reproduce.py": reproducer})
    (work / "demo/old.py").unlink()
    (work / "demo/empty").unlink()

    saved = bench.new("--json").json
    assert saved["results"][0]["verdict"] == "proven"
    assert edits(bench) == [("add", ">=1.1,<1.4"), ("diff", ">=1.1,<1.4")]
    assert bench.demo.build("--jax", "1.3").code == 0
    built = members_of(next((work.parent / "out").glob("demo-*.whl")))
    assert sorted(p for p in built if p.startswith("demo/")) == ["demo/__init__.py", "demo/né w.py"]
    assert built["demo/__init__.py"].startswith(FIXED.encode())


def test_saving_again_replaces_the_edit_and_keeps_what_the_author_wrote(bench, work):
    bench.release("1.0", "1.1")
    bench.new()
    write_files(work, {"demo/__init__.py": FIXED, "demo/extra.py": ""})
    assert "not written yet" in bench.new().out
    spec, script = bench.patches / "answer/patch.toml", bench.patches / "answer/reproduce.py"
    spec.write_text(spec.read_text().replace('why = ""', 'why = "Mine"  # kept'))
    script.write_text("raise SystemExit(77)")
    (work / "demo/extra.py").unlink()
    assert bench.new().code == 0
    assert edits(bench) == [("diff", ">=1.0")]
    assert ('"Mine"  # kept' in spec.read_text(), script.read_text()) == (
        True,
        "raise SystemExit(77)",
    )
    assert not list(spec.parent.rglob("extra.py"))
    (work / "reproduce.py").write_text("pass")
    assert "have been edited" in bench.new().err


def test_saving_again_does_not_replace_a_diff_that_the_author_has_edited(bench, work):
    bench.release("1.0")
    bench.new()
    write_files(work, {"demo/__init__.py": FIXED})
    bench.new()
    (diff,) = (bench.patches / "answer").glob("*.diff")
    edited = f"Why I made this change.\n{diff.read_text()}"
    diff.write_text(edited)
    assert (bench.new().code, diff.read_text()) == (2, edited)


def test_a_conflict_gets_its_next_edit(bench, work):
    other = {"demo/other.py": "a = 1\n"}
    bench.release("1.0", "1.3", files=other)
    bench.release("1.1", "1.2", source=REWRITTEN, files=other)
    bench.patch(diff=DIFF + "--- a/demo/other.py\n+++ b/demo/other.py\n@@ -1 +1 @@\n-a = 1\n+b\n")
    started = bench.new("--jax", "1.2")
    assert "return 40 + 1" in started.out
    assert (work / "demo/other.py").read_text() == "b\n"
    write_files(work, {"demo/other.py": "a = 1\n", "demo/__init__.py": FIXED})
    for _ in range(2):
        assert "proven" in bench.new().out
        assert edits(bench) == [("diff", ["<1.1", ">=1.3"]), ("diff", ">=1.1,<1.3")]
    assert bench.check() == (0, dict.fromkeys(("1.0", "1.1", "1.2", "1.3"), "applies"))


def test_a_shipped_patch_is_extended_in_a_copy(bench, work, tmp_path, monkeypatch):
    bench.release("1.0")
    bench.release("1.1", source=REWRITTEN)
    shipped = shutil.copytree(loading.PATCHES, tmp_path / "shipped")
    bench.patch("<1.1").folder.rename(shipped / "answer")
    before = (shipped / "answer/patch.toml").read_text()
    monkeypatch.setattr(loading, "PATCHES", shipped)
    assert "does not fit" in bench.new("--jax", "1.1").out
    write_files(work, {"demo/__init__.py": FIXED})
    assert bench.new().code == 0
    assert edits(bench) == [("diff", "<1.1"), ("diff", ">=1.1")]
    assert (shipped / "answer/patch.toml").read_text() == before


def test_beyond_its_range_a_patch_starts_from_the_nearest_edits(bench, work):
    bench.release("1.0", "1.1")
    add = {"kind": "add", "target": "demo", "versions": "<1.1", "files": {"demo/new.py": "n.py"}}
    write_patch(bench.patches / "answer", [add], {"n.py": "x = 1\n"})
    bench.new("--jax", "1.1")
    assert (work / "demo/new.py").read_text() == "x = 1\n"
    assert bench.new().code == 0
    assert edits(bench) == [("add", "<1.1"), ("add", ">=1.1")]


def test_an_upstream_commit_is_mapped_to_the_wheels_paths(bench, tmp_path):
    bench.release("1.0")
    bench.release("1.1", source=FIXED)
    mail = "From 1234567 Mon Sep 17 00:00:00 2001\nSubject: [PATCH] Give the\n answer\n\n---\n"
    test = DIFF.replace("demo/__init__", "tests/__init__")
    commit = mail + DIFF.replace("demo/", "src/demo/") + test + "-- \n2.39\n"
    write_files(tmp_path, {"fix.patch": commit.replace("\n", "\r\n").encode("utf-16")})
    assert "has the changes" in bench.new("--diff", "fix.patch").err
    result = bench.new("--diff", "fix.patch", "--jax", "1.0")
    assert "tests/__init__.py is left out" in result.err
    assert edits(bench) == [("diff", ">=1.0,<1.1")]
    assert 'summary = "Give the answer"' in (bench.patches / "answer/patch.toml").read_text()


def test_code_with_no_place_in_the_wheel_is_left_for_the_user(bench, tmp_path, work):
    bench.release("1.0")
    write_files(tmp_path, {"x.diff": DIFF + DIFF.replace("demo/__init__", "src/other")})
    started = bench.new("--diff", "x.diff", "--json").json
    assert [misfit["path"] for misfit in started["misfits"]] == ["src/other.py"]
    assert (work / "demo/__init__.py").read_text() == FIXED
    assert not list(bench.patches.iterdir())


ENGINE = "--- a/engine/__init__.py\n+++ b/engine/__init__.py\n@@ -1 +1 @@\n-speed = 1\n+v = 2\n"


def test_a_diff_finds_its_own_wheel(bench, tmp_path):
    bench.release("1.0", engine="7")
    write_files(tmp_path, {"x.diff": ENGINE})
    saved = bench.new("--diff", "x.diff", "--json").json
    assert (saved["target"], saved["versions"]) == ("engine", ">=7")


@pytest.mark.parametrize(
    ("diff", "arguments", "message"),
    [
        (DIFF + DIFF.replace("__init__.py", "kernel.cc"), [], "which is compiled"),
        (DIFF + ENGINE, [], "demo and engine"),
        (DIFF.replace("demo/__init__", "docs/conf"), [], "only tests or documentation"),
        (DIFF, ["--target", "engin"], "Did you mean 'engine'?"),
        (DIFF, ["--jax", "1.1"], "Did you mean 1.0?"),
        (DIFF, ["--work", "."], "is not a folder that"),
    ],
)
def test_a_start_that_is_refused_writes_nothing(bench, tmp_path, diff, arguments, message):
    bench.release("1.0")
    write_files(tmp_path, {"x.diff": diff})
    before = sorted(tmp_path.rglob("*"))
    result = bench.new("--diff", "x.diff", *arguments)
    assert (result.code, message in result.err) == (2, True), result.err
    assert sorted(tmp_path.rglob("*")) == before


def test_a_save_that_is_refused_keeps_the_users_edits(bench, work):
    bench.release("1.0", "1.1")
    work.mkdir()
    bench.new()
    assert "has been edited" in bench.new().err
    write_files(work, {"demo/__init__.py": "def answer(:\n"})
    assert "not Python" in bench.new().err
    assert "already holds demo of 1.1" in bench.new("--jax", "1.0").err
    assert "for the patch answer" in bench.new("--work", work, name="other").err
    assert "not a valid name" in bench.new(name="../up").err
    assert (work / "demo/__init__.py").read_text() == "def answer(:\n"
    assert not list(bench.patches.iterdir())


def test_a_captured_diff_has_only_the_context_that_tells_its_place():
    old = b"version = 1\n\ndef f():\n  return 1\n\nend\n"
    assert b"version" not in difference({"f": old}, {"f": old.replace(b"n 1", b"n 2")}).diff


TEXTS = st.lists(st.sampled_from([b"a\n", b"b\n", b"c\n", b"\n", b"d"]), max_size=30).map(b"".join)


@given(TEXTS, TEXTS)
def test_any_captured_diff_gives_back_the_edited_file(old, new):
    tree = Draft(Files(f=old))
    if diff := difference({"f": old}, {"f": new}).diff:
        apply_diff(tree, parse_diff(diff, "captured"))
    assert tree.read("f") == new


@pytest.mark.parametrize("again", [False, True])
def test_a_save_that_is_interrupted_at_any_write_can_be_run_again(bench, work, monkeypatch, again):
    bench.release("1.0")
    write_files(work.parent, {"x.diff": DIFF})
    rename, countdown = Path.replace, itertools.count(1)

    def interrupting(self, target):
        ours = Path(target).is_relative_to(bench.patches) or "-work" in str(target)
        if ours and next(writes) == stop:
            raise KeyboardInterrupt
        return rename(self, target)

    monkeypatch.setattr(Path, "replace", interrupting)
    code = 130
    while code == 130:
        for folder in (work, bench.patches / "answer"):
            shutil.rmtree(folder, ignore_errors=True)
        writes, stop = itertools.count(1), 0
        if again:
            bench.new("--diff", "x.diff")
            write_files(work, {"demo/__init__.py": SOURCE, "demo/new.py": "x = 1\n"})
        writes, stop = itertools.count(1), next(countdown)
        code = bench.new("--diff", "x.diff").code
        writes, stop = itertools.count(1), 0
        rerun = bench.new("--diff", "x.diff")
        assert rerun.code == 0, rerun.err
        assert [kind for kind, _ in edits(bench)] == ["add" if again else "diff"]
    assert next(countdown) > 4


def test_a_link_in_the_workspace_is_saved_as_its_content(bench, work, tmp_path):
    bench.release("1.0", files={"demo/inner/a.py": "a = 1\n"})
    bench.new()
    write_files(tmp_path, {"mine.py": FIXED, "moved/a.py": "a = 1\n", "moved/b.py": "b = 1\n"})
    (work / "demo/__init__.py").unlink()
    (work / "demo/__init__.py").symlink_to(tmp_path / "mine.py")
    shutil.rmtree(work / "demo/inner")
    (work / "demo/inner").symlink_to(tmp_path / "moved")
    (work / "demo/loop").symlink_to(work / "demo")
    assert bench.new("--json").json["files"] == ["demo/__init__.py", "demo/inner/b.py"]
    assert "+    return 42" in (bench.patches / "answer/demo-1.0.diff").read_text()
    (tmp_path / "mine.py").unlink()
    assert "Cannot read" in bench.new().err


def test_what_is_not_part_of_a_package_is_left_out_and_listed(bench, work):
    bench.release("1.0")
    bench.new()
    kept = ["demo/.config", "plugins/ours/__init__.py"]
    junk = ["venv/pyvenv.cfg", "venv/lib/__init__.py", "logs/1.txt", "demo/.cache/x", "try.py"]
    junk += ["nohup.out", "demo/nohup.out", ".envrc"]
    write_files(work, dict.fromkeys(kept + junk, "x = 1\n"))
    saved = bench.new("--json").json
    assert saved["files"] == kept
    listed = [".envrc", "demo/.cache/", "demo/nohup.out", "logs/", "nohup.out", "try.py", "venv/"]
    assert saved["left_out"] == listed
    assert ", ".join(listed) in bench.new().out


def test_the_suggested_commands_keep_the_users_recipes(bench, work):
    bench.release("1.0")
    bench.new()
    write_files(work, {"demo/__init__.py": FIXED})
    shown = bench.new().out
    command = shlex.split(shown.partition("Build it:")[2].splitlines()[0])
    assert bench.demo.jaxbuild(*command[1:], "--index-url", bench.server.index).code == 0
