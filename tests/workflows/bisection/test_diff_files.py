"""A diff replaces only one that `bisect` wrote, and that nobody has edited."""

import pytest

from jaxbuild.support.errors import BadInput
from jaxbuild.workflows.bisection.backport import check_replaceable, write_diff


def test_an_unedited_diff_is_replaced(tmp_path):
    path = write_diff(tmp_path / "bug.diff", "first\n")
    check_replaceable(path)
    assert write_diff(path, "second\n") == path
    assert path.read_text().endswith("\nsecond\n")


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("+b", "+mine"),
        lambda text: text.removesuffix("+b\n"),
        lambda text: "From: jaxbuild bisect\n-a\n+b\n",
        lambda text: "",
    ],
    ids=["changed", "cut off", "without a digest", "empty"],
)
def test_any_other_file_is_kept(tmp_path, edit):
    path = write_diff(tmp_path / "bug.diff", "-a\n+b\n")
    path.write_text(mine := edit(path.read_text()))
    (tmp_path / "bug-2.diff").mkdir()
    with pytest.raises(BadInput):
        check_replaceable(path)
    assert write_diff(path, "new\n") == write_diff(path, "newer\n") == tmp_path / "bug-3.diff"
    assert path.read_text() == mine


def test_a_link_is_kept(tmp_path):
    (link := tmp_path / "bug.diff").symlink_to("absent")
    assert write_diff(link, "new\n").name == "bug-2.diff"
    assert link.is_symlink()
