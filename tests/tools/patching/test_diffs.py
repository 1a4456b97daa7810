"""Diffs as the real tools write them, and as people then save them."""

import codecs
import subprocess

import pytest

from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.support.errors import BadInput
from jaxbuild.tools.patching.file_trees import Folder, write_changes
from tests.tools.patching.support import Files, apply, diff_outcome, git, patched, write_files

LONG = b"".join(b"line %d\n" % n for n in range(30))
OLD = {
    "jax/edited.txt": LONG,
    "jax/deleted.txt": b"gone\n",
    "jax/é with space.txt": b"caf\xc3\xa9\n\nend\n",
    "jax/moved.txt": LONG.upper(),
    "jax/unended.txt": b"one\ntwo",
    "jax/dashes.txt": b"-- a\n++ b\n",
}
NEW = {
    "jax/edited.txt": LONG.replace(b"line 2\n", b"").replace(b"line 25", b"changed") + b"more",
    "jax/é with space.txt": b"th\xc3\xa9\n\nend\n",
    "jax/sub/moved to.txt": LONG.upper() + b"LAST\n",
    "jax/unended.txt": b"one\ntwo\n",
    "jax/dashes.txt": b"++ c\n",
    "jax/new.txt": b"new\n",
}
FIX = b"--- a/f.txt\n+++ b/f.txt\n@@ -1,3 +1,3 @@\n one\n-two\n+2\n \n"


def commit(repository, files, message="A change"):
    git(repository, "rm", "-rqf", "--ignore-unmatch", ".")
    write_files(repository, files)
    git(repository, "add", "-A")
    git(repository, "commit", "-qm", message)


@pytest.fixture
def repository(tmp_path):
    git(tmp_path, "init", "-q", "repository")
    commit(tmp_path / "repository", OLD)
    return tmp_path / "repository"


@pytest.mark.needs("git")
@pytest.mark.parametrize(
    "command",
    [
        "diff HEAD~",
        "diff HEAD~ --no-prefix",
        "diff HEAD~ --no-renames -U1",
        "diff HEAD~ --color=always",
        "-c core.quotepath=off diff HEAD~",
        "show",
        "format-patch --stdout HEAD~",
    ],
)
def test_what_git_writes_is_done_in_full_and_only_once(repository, tmp_path, command):
    commit(repository, NEW | {"jax/empty.txt": b""})
    diff = git(repository, *command.split())
    assert patched(tmp_path, OLD, diff) == NEW | {"jax/empty.txt": b""}
    again = diff_outcome(tmp_path, Files(NEW | {"jax/empty.txt": b""}), diff)
    assert (again.changes, again.applied, again.obsolete) == ({}, (), ("fix",))


@pytest.mark.needs("git")
def test_a_series_of_commits_applies_in_order(repository, tmp_path):
    commit(repository, NEW, "First\n\nOnly in Windows: a list\n- one\n--- two")
    last = {path.replace("new", "newer"): data + b"!\n" for path, data in NEW.items()}
    commit(repository, last)
    commit(repository, last | {"jax/new.txt": b"again\n"})
    series = git(repository, "format-patch", "--stdout", "HEAD~3")
    assert patched(tmp_path, OLD, series) == last | {"jax/new.txt": b"again\n"}


@pytest.mark.needs("git")
def test_a_copy_is_of_the_file_as_it_was_before_the_commit(repository, tmp_path):
    new = OLD | {"jax/edited.txt": b"top\n" + LONG, "jax/later.txt": LONG + b"copy\n"}
    commit(repository, new)
    diff = git(repository, "diff", "-C", "HEAD~")
    assert b"copy from" in diff
    assert patched(tmp_path, OLD, diff) == new


@pytest.mark.needs("git")
def test_modes_are_set_and_survive_a_rename(repository, tmp_path):
    (repository / "jax/moved.txt").chmod(0o755)
    git(repository, "commit", "-qam", "Executable")
    git(repository, "mv", "jax/moved.txt", "jax/run")
    (repository / "jax/edited.txt").chmod(0o755)
    diff = git(repository, "diff", "HEAD")
    git(repository, "reset", "--hard")
    write_changes(repository, diff_outcome(tmp_path, Folder(repository), diff).changes)
    folder = Folder(repository)
    assert [path for path in folder if folder.is_executable(path)] == ["jax/edited.txt", "jax/run"]


@pytest.mark.needs("diff")
@pytest.mark.parametrize(
    ("old", "new", "inside"),
    [("a", "b", ""), ("x.orig", "x", ""), ("../old", ".", "new"), ("jax.orig", "jax", "")],
)
def test_two_trees_compared_by_diff(tmp_path, old, new, inside):
    work = tmp_path / inside
    work.mkdir(exist_ok=True)
    for name, files in ((old, OLD), (new, NEW)):
        root = (work / name).resolve()
        write_files(root, {p.removeprefix(f"{new}/"): data for p, data in files.items()})
    diff = subprocess.run(["diff", "-ruN", old, new], cwd=work, capture_output=True).stdout
    assert patched(tmp_path, OLD, diff) == NEW


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("jax/f.txt.orig\t2026-01-01 10:00:00.0 +0100", "jax/f.txt\t2026-01-01 10:00:01.0 +0100"),
        ("jax/f.txt    2026-01-01 10:00:00", "jax/f.txt.new    2026-01-01 10:00:01"),
        ("./jax/f.txt", "/tmp/f.txt"),
        ("a\\jax\\f.txt", "b\\jax\\f.txt"),
    ],
)
def test_a_file_compared_with_its_backup(tmp_path, old, new):
    diff = FIX.replace(b"a/f.txt", old.encode()).replace(b"b/f.txt", new.encode())
    assert patched(tmp_path, {"jax/f.txt": b"one\ntwo\n\n"}, diff) == {"jax/f.txt": b"one\n2\n\n"}


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize(
    "saved",
    [
        FIX,
        FIX.replace(b"\n", b"\r\n"),
        FIX.replace(b"\n", b"\r\n").decode().encode("utf-16"),
        codecs.BOM_UTF8 + FIX,
        FIX.replace(b" \n", b"\n"),
        FIX.rstrip() + b"\n",
    ],
    ids=["lf", "crlf", "utf-16", "bom", "blank-context", "trimmed-end"],
)
def test_the_target_keeps_its_own_endings_however_the_diff_was_saved(tmp_path, saved, mark, ending):
    before, after = (mark + t.replace(b"\n", ending) for t in (b"one\ntwo\n\n", b"one\n2\n\n"))
    assert patched(tmp_path, {"f.txt": before}, saved) == {"f.txt": after}


def test_text_that_is_not_utf8_is_matched_by_its_bytes(tmp_path):
    diff = FIX.replace(b"one", b"\xe9").replace(b"\n", b"\r\n")
    assert patched(tmp_path, {"f.txt": b"\xe9\ntwo\n\n"}, diff) == {"f.txt": b"\xe9\n2\n\n"}


@pytest.mark.needs("git")
def test_a_tree_below_another_repository_is_patched(repository):
    git(repository, "config", "core.autocrlf", "true")
    tree = write_files(repository / "work/tree", {"f.txt": b"one\ntwo\n\n"})
    write_files(repository, {"fix.diff": b"diff --git a/f.txt b/f.txt\n" + FIX})
    patch = Patch.from_diff(repository / "fix.diff", "jax")
    write_changes(tree, apply(Folder(tree), patch).changes)
    assert (tree / "f.txt").read_bytes() == b"one\n2\n\n"


GIT = b"diff --git a/g b/g\n"
CREATE = b"--- /dev/null\n+++ %s\n@@ -0,0 +1 @@\n+x\n"


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (GIT + b"index 1..2 100644\nBinary files a/g and b/g differ\n", "binary"),
        (GIT + b"index 1..2 100644\nGIT binary patch\nliteral 1\n", "binary"),
        (b"Binary files a/g and b/g differ\n", "binary"),
        (GIT + b"new file mode 120000\n" + CREATE % b"b/g", "symbolic link"),
        (GIT + b"index 1..2 160000\n", "submodule"),
        (b"Only in b: g\n", "leaves out"),
        (b"diff --cc g\n", "merge"),
        (GIT, "cut short"),
        (GIT + b"new file mode 100644\nindex 0000000..1234567\n", "cut short"),
        (GIT + b"rename from g\n", "cut short"),
        (b"diff -u a/g b/g\n--- a/g\n", "cut short"),
        (b"--- a/g\n+++ b/g\n", "hunk must follow"),
        (b"--- a/g\n+++ b/g\n@@ -1,2 +1,3 @@\n a\n", "cut short"),
        (b"--- a/g\n+++ b/g\n@@ -1,2 +1,2 @@\n a\n", "cut short"),
        (b"--- a/g\n+++ b/g\n@@ -1 +1 @@\n-a\n+hal", "cut short"),
        (b"--- a/g\n+++ b/g\n@@ -1 +1 @@\n-a\n+b\n+c\n", "more lines"),
        (b"--- a/g\n+++ b/g\n@@ -1,3 +1,3 @@\n-a\n+b\n@@ -9 +9 @@\n", "fewer lines"),
        (b"--- a/g\n+++ b/g\n@@ -1 +1 @@\n-a\n+a\r\n", "line endings"),
        (b"text\n@@ -1 +1 @@\n-a\n+b\n", "no `---`"),
        (b"--- a/g\n+++ b/g\n@@ -1,0 +2 @@\n+x\n", "no context"),
        (b"--- a/g\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n", "holds more"),
        (b"--- a/x/g\n+++ b/x/g\n@@ -1 +1 @@\n-a\n+b\n", "no such file"),
        (CREATE % b"b/g", "already exists"),
        (CREATE % b"b/g/below", "is a file"),
        (CREATE % b"b/../out", "not inside"),
        (CREATE % b"b/..\\out", "not inside"),
        (CREATE % b"/tmp/out", "not inside"),
        (CREATE % b"C:/out", "not inside"),
        (CREATE % b"b/.git/config", "not inside"),
        (GIT + b"rename from g\nrename to ../out\n", "not inside"),
        (GIT + b"copy from ../secret\ncopy to h\n", "not inside"),
    ],
)
def test_a_diff_that_cannot_be_done_in_full_is_refused(tmp_path, rest, cause):
    with pytest.raises(BadInput, match=cause):
        patched(tmp_path, {"f.txt": b"one\ntwo\n\n", "g": b"a\nb\n"}, FIX + rest)


def test_a_diff_joined_to_one_with_no_hunks_keeps_its_own_file(tmp_path):
    diff = GIT + b"new file mode 100644\n" + FIX
    assert patched(tmp_path, {"f.txt": b"one\ntwo\n\n"}, diff) == {"f.txt": b"one\n2\n\n", "g": b""}


@pytest.mark.parametrize("text", [b"", b"<html>Sign in</html>", b"1c1\n< a\n---\n> b\n", b"\0\xff"])
def test_a_file_that_is_no_unified_diff_is_refused(tmp_path, text):
    with pytest.raises(BadInput, match="no unified diff"):
        patched(tmp_path, {}, text)


@pytest.mark.parametrize("name", ["xla.py", "test_util.py"])
def test_a_windows_path_in_quotes_is_not_read_as_escapes(tmp_path, name):
    diff = f'--- "a\\jax\\{name}"\n+++ "b\\jax\\{name}"\n@@ -1 +1 @@\n-a = 1\n+a = 2\n'
    assert patched(tmp_path, {f"jax/{name}": b"a = 1\n"}, diff) == {f"jax/{name}": b"a = 2\n"}
