import os

import pytest

from jaxbuild.support.errors import BadInput
from jaxbuild.tools.patching.file_trees import Content, Folder, write_changes
from tests.tools.patching.support import apply, write_files, write_patch


def test_changes_are_written_and_modes_kept(tmp_path):
    write_files(tmp_path, {"run": "1", "old/gone": "1", ".git/config": ""})
    (tmp_path / "run").chmod(0o555)
    write_changes(tmp_path, {"run": Content(b"2"), "old/gone": None, "a/b": Content(b"3", True)})
    folder = Folder(tmp_path)
    assert {path: folder.read(path) for path in folder} == {"run": b"2", "a/b": b"3"}
    assert all(map(folder.is_executable, folder))
    assert not (tmp_path / "old").exists()


def test_a_source_tree_is_not_listed_to_apply_a_diff(tmp_path, monkeypatch):
    diff = {"x.diff": "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-1\n+2\n"}
    patch = write_patch(
        tmp_path, [{"kind": "diff", "file": "x.diff", "target": "source:xla"}], diff
    )
    tree = Folder(write_files(tmp_path / "xla", {"f": "1\n"}))
    monkeypatch.delattr(os, "walk")
    assert apply(tree, patch, target="source:xla").changes == {"f": Content(b"2\n")}


@pytest.mark.parametrize("path", ["../outside/f", "folder-link/f", "folder-link/new", "link", "d"])
def test_nothing_is_written_if_any_path_is_not_a_file_of_the_tree(tmp_path, path):
    outside = write_files(tmp_path / "outside", {"f": "safe"})
    root = write_files(tmp_path / "root", {"first": "safe", "d/f": ""})
    (root / "folder-link").symlink_to(outside)
    (root / "link").symlink_to(outside / "f")
    with pytest.raises(BadInput):
        write_changes(root, {"first": Content(b"x"), path: Content(b"x")})
    assert [file.read_text() for file in (*outside.iterdir(), root / "first")] == ["safe", "safe"]


def test_a_hard_link_is_not_written_through(tmp_path):
    write_files(tmp_path, {"original": "safe", "root/other": ""})
    (tmp_path / "root/f").hardlink_to(tmp_path / "original")
    write_changes(tmp_path / "root", {"f": Content(b"x")})
    assert (tmp_path / "original").read_text() == "safe"
