"""Which failures count as the one that is followed. Each run goes through the real tracer."""

import json
import os
import subprocess
import sys

import pytest

from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.target.driver import MARK, JobResult
from jaxbuild.workflows.bisection.script_runs import failure_in
from tests.helpers.demo import write

ASSERTS = "import gadget\nassert gadget.f() == 0, f'got {gadget.f()!r}'\n"
EXITS = "import gadget, sys\nsys.exit(gadget.f() != 0)\n"
CATCHES = """\
import sys
try:
    import gadget
    assert gadget.f() == 0
except Exception:
    sys.exit(1)
"""
PRINTS = """\
import gadget, sys
def main():
    if gadget.f() is None:
        print("no result")
    else:
        print("wrong value", gadget.f())
    return 1
sys.exit(main())
"""
MERGES = """\
import gadget
try:
    right = gadget.f() == 0
except Exception:
    right = False
assert right
"""
STEPS = "import gadget\nassert gadget.f() != 1\nassert gadget.f() != 2\n"
LOOPS = """\
import gadget
for name in ('sum', 'max'):
    assert gadget.f() != name, f'{name} is wrong'
"""
QUOTES = LOOPS.replace("{name}", "{name!r}")
CALLS = "import gadget\ngadget.f(1)\ngadget.f(2)\n"
CHILD = """\
import subprocess, sys
command = [sys.executable, '-B', '-S', '-c', 'import gadget; assert gadget.f() == 0, gadget.f()']
"""
CHECKS_CHILD = CHILD + "subprocess.run(command, check=True)\n"
CAPTURES_CHILD = CHILD + "subprocess.run(command, check=True, capture_output=True)\n"
ASSERTS_CHILD = CHILD + "assert subprocess.run(command).returncode == 0\n"
UNITTEST = """\
import gadget, unittest
class Test(unittest.TestCase):
    def test(self):
        self.assertLess(gadget.f(), 1)
    def test_sign(self):
        self.assertGreater(gadget.f(), -1)
unittest.main()
"""


def does(statement):
    return f"import os, warnings\nclass Renamed(Exception): pass\ndef f():\n    {statement}\n"


ONE, TWO = does("return 1"), does("return 2")
TOO_SMALL = does("raise ValueError('m (2) is below 3, in /a/1.0/gadget.py:17 at 0x7f3a')")
SAME = {
    "numbers": (ASSERTS, ONE, does("return float('nan')")),
    "arrays and text": (ASSERTS, does("return [1.5e-3, None]"), does("return 'text'")),
    "paths and lines": (
        ASSERTS,
        TOO_SMALL,
        "\n\n" + does(r"raise ValueError('m (1) is below 4, in C:\\b\\moved.py:9 at 0xbeef')"),
    ),
    "a longer message": (ASSERTS, TOO_SMALL, TOO_SMALL.replace("0x7f3a", "0x7f3a. Pad it.")),
    "a renamed class": (ASSERTS, TOO_SMALL, TOO_SMALL.replace("ValueError", "Renamed")),
    "a new warning": (EXITS, ONE, does("warnings.warn('old'); return 2")),
    "printed values": (PRINTS, ONE, TWO),
    "values under unittest": (UNITTEST, ONE, TWO),
    "merged by the script": (MERGES, ONE, TOO_SMALL),
    "quoted values": (ASSERTS, does("return 'a b'"), does("return 'c d'")),
    "values in a child": (CHECKS_CHILD, ONE, TWO),
    "a crash": (ASSERTS, does("os.abort()"), does("print('other words'); os.abort()")),
}
DIFFERENT = {
    "an import": (ASSERTS, ONE, "import gone\n"),
    "an error on the same line": (ASSERTS, ONE, TOO_SMALL),
    "the library's own assert": ("import gadget\nassert gadget.f()\n", does(0), does("assert 0")),
    "another message": (ASSERTS, TOO_SMALL, does("raise ValueError('no such device')")),
    "another name": (ASSERTS, does("os.first"), does("os.second")),
    "another line": (STEPS, ONE, TWO),
    "another case": (LOOPS, does("return 'sum'"), does("return 'max'")),
    "another quoted case": (QUOTES, does("return 'sum'"), does("return 'max'")),
    "an error in a child": (CHECKS_CHILD, ONE, TOO_SMALL),
    "a captured error in a child": (CAPTURES_CHILD, does("os.first"), does("os.second")),
    "an error in a child that is asserted": (ASSERTS_CHILD, ONE, TOO_SMALL),
    "a child's exit code": (CHECKS_CHILD, does("os._exit(1)"), does("os._exit(2)")),
    "a crash on another line": (
        CALLS,
        "import os\ndef f(n): n == 1 and os.abort()\n",
        "import os\ndef f(n): n == 2 and os.abort()\n",
    ),
    "an error that also exits with 1": (EXITS, ONE, TOO_SMALL),
    "an exit in the library": (EXITS, ONE, does("raise SystemExit(1)")),
    "a caught error": (CATCHES, ONE, TOO_SMALL),
    "a caught import": (CATCHES, ONE, "assert False\n"),
    "other printed words": (PRINTS, ONE, does("return None")),
    "an error under unittest": (UNITTEST, ONE, TOO_SMALL),
    "a crash": (ASSERTS, ONE, does("os.abort()")),
    "another test": (UNITTEST, ONE, does("return -1")),
    "a crash in the import": (ASSERTS, does("os.abort()"), "import os\nos.abort()\n"),
}


def failure(folder, script, source):
    write(folder / "site/gadget/__init__.py", source)
    order = {"script": str(write(folder / "bög.py", script)), "folder": str(folder)}
    order |= {"package": "gadget", "replaced": {}, "record": False}
    env = {"JAXBUILD_ORDER": str(write(folder / "order.json", json.dumps(order)))}
    done = subprocess.run(
        [sys.executable, "-B", "-S", "-X", "faulthandler", PROBES / "script_tracer.py"],
        env={**os.environ, **env, "PYTHONPATH": str(folder / "site")},
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode, done.stdout
    reported = [line.partition(MARK)[2] for line in done.stdout.splitlines() if MARK in line]
    return failure_in(JobResult(done.returncode, done.stdout, reported))


def test_the_script_is_still_the_main_module_at_exit(tmp_path):
    script = """\
import atexit, os, sys
code = 7
atexit.register(lambda: os._exit(sys.modules['__main__'].code))
"""
    assert failure(tmp_path, script, "").ending == "7"


def test_an_error_in_a_test_that_pytest_runs_is_not_its_assertion():
    stop = {"error": "SystemExit", "built_in": True, "deliberate": True, "child": None}
    reported = [f"stop {json.dumps({**stop, 'handled': '', 'lines': [2]})}"]
    one, two, error = (
        failure_in(JobResult(1, f"E       {said}\nFAILED test_f.py::test_f - {said}", reported))
        for said in ("assert 1 == 0", "assert 2 == 0", "TypeError: no such argument")
    )
    assert one.is_like(two) and not one.is_like(error)


@pytest.mark.parametrize("name", SAME)
@pytest.mark.slow
def test_what_changes_between_releases_does_not_make_another_failure(tmp_path, name):
    script, *sources = SAME[name]
    first, second = (failure(tmp_path, script, source) for source in sources)
    assert first.is_like(second) and second.is_like(first)


@pytest.mark.parametrize("name", DIFFERENT)
@pytest.mark.slow
def test_other_failures_are_told_apart(tmp_path, name):
    script, *sources = DIFFERENT[name]
    first, second = (failure(tmp_path, script, source) for source in sources)
    assert not first.is_like(second) and not second.is_like(first)
