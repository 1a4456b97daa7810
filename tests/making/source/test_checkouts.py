"""Copying a user's own source tree."""

import os

import pytest

from jaxbuild.making.source.checkouts import copy_local_tree, read_local_tree
from jaxbuild.support.errors import BadInput

SHA256 = "ab" * 32
posix_only = pytest.mark.skipif(os.name == "nt", reason="it needs symlinks or a POSIX shell")


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))


@posix_only
def test_a_copy_keeps_modes_and_inner_links_and_notices_a_change(tmp_path):
    tree, copy = tmp_path / "tree", tmp_path / "copy"
    write(tree, {"WORKSPACE": "", "a/run.sh": "true"})
    (tree / "a/run.sh").chmod(0o700)
    (tree / "inner").symlink_to(tree / "a/run.sh")
    (tree / "outer").symlink_to(tmp_path)
    local = read_local_tree(tree)

    copy_local_tree(local, copy)

    assert local.left_out == ("outer",) and not (copy / "outer").exists()
    assert (copy / "inner").resolve() == copy / "a/run.sh" and os.access(copy / "inner", os.X_OK)
    (tree / "WORKSPACE").write_text("changed")
    with pytest.raises(BadInput, match="changed while"):
        copy_local_tree(local, copy)
