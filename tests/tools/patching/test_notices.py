import pytest

from jaxbuild.tools.patching.notices import notice_for, split_notices, with_notice
from tests.tools.patching.support import patched

NOTICE = notice_for("fix", "0123456789")
LINE = b"Modified by the jaxbuild patch fix (01234567)."


@pytest.mark.parametrize(
    ("path", "data", "added"),
    [
        ("a.py", b"#!/bin/python\n# coding: latin-1\n", b"# %s\n" % LINE),
        ("x/BUILD", b"a\r\n", b"# %s\r\n" % LINE),
        ("a.cc", b"a\r\nb", b"\r\n// %s" % LINE),
        ("a.md", b"", b"<!-- %s -->\n" % LINE),
        ("bin/run", b"#!/bin/sh\n", b"# %s\n" % LINE),
        ("a.json", b"{}\n", b""),
        ("x.dist-info/METADATA", b"Name: x\n", b""),
    ],
)
def test_the_notice_comes_last_and_comes_off_cleanly(path, data, added):
    assert with_notice(path, data, NOTICE) == data + added
    assert split_notices(with_notice(path, data + added, NOTICE))[0] == data


def test_a_patchs_name_cannot_leave_the_comment():
    assert notice_for("a\nb-->é", "0" * 8) == "Modified by the jaxbuild patch a-b- (00000000)."


@pytest.mark.parametrize(
    "hunk",
    [b"@@ -1,3 +1,4 @@\n a\n b\n c\n+d\n", b"@@ -3,2 +3,3 @@\n c\n+d\n # %s\n" % LINE],
    ids=["made from the stock file", "made from the patched file"],
)
def test_a_later_diff_can_add_to_the_end(tmp_path, hunk):
    files = {"a.py": with_notice("a.py", b"a\nb\nc\n", NOTICE)}
    assert patched(tmp_path, files, b"--- a/a.py\n+++ b/a.py\n" + hunk) == {"a.py": b"a\nb\nc\nd\n"}
