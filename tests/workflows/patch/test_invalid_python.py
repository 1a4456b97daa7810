"""No command writes a wheel in which a patched file does not compile."""

import pytest

from tests.helpers.demo import DIFF, SOURCE
from tests.helpers.wheels import make_wheel

BROKEN = "--- /dev/null\n+++ b/demo/new.py\n@@ -0,0 +1,2 @@\n+x = 1\n+def broken(:\n"
NEEDS_3_12 = BROKEN.replace("def broken(:", "type Number = int")
DEDENTED = DIFF.replace("+    return 42", "+    pass\n+return 42").replace("+1,2", "+1,3")


def said(result):
    return " ".join(result.err.split())


@pytest.mark.parametrize(
    ("diff", "file", "line"), [(BROKEN, "new.py", 2), (DEDENTED, "__init__.py", 3)]
)
def test_wheel_and_repack_name_the_file_and_line(demo, tmp_path, diff, file, line):
    demo.release("1.0")
    demo.patch(diff=diff)
    wheel = make_wheel(tmp_path, "demo", "1.0", {"demo/__init__.py": SOURCE})
    loose = ("--patch", demo.patches / "answer" / "fix.diff")
    for result in (demo.build(), demo.jaxbuild("repack", wheel, "--out", "out", *loose)):
        assert result.code == 2
        assert f"demo/{file}: the result is not Python" in said(result)
        assert f"on line {line}." in said(result)
    assert not list(tmp_path.glob("out/*.whl"))


def test_a_wheel_made_for_a_newer_python_is_not_reused_for_an_older_one(demo):
    demo.release("1.0")
    demo.patch(diff=NEEDS_3_12)
    assert demo.build("--python", "3.12").code == 0
    assert "demo/new.py: the result is not Python 3.11" in said(demo.build("--python", "3.11"))
