"""The diff of the functions that a script ran, and the patch that is made of it."""

import re
import shlex
from pathlib import Path

import pytest

from benchmarks.bisection import SCRIPT as TWO_EQUATIONS
from tests.helpers.demo import write
from tests.tools.patching.support import git

pytestmark = pytest.mark.slow

OLD = '''\
def log():
    return "old"
def at_import():
    return 1
at_import()

def unused():
    return 1

def documented():
    """Old words."""

class Scale:
    @staticmethod
    def area(side, unit):
        log(), log(), documented()
        # Old words.
        size = side
        return size + size

def measure(side):
    return Scale.area(side, "m")
'''
NEW = '''\
import math
def log():
    return "new"
def at_import():
    return 2
at_import()

def unused():
    return 2

def documented():
    """New words."""

def _square(side):
    return math.pow(side, 2)

class Scale:
    @staticmethod
    def area(side):
        log(), log(), documented()
        # New words.
        size = side
        return _square(size)

def measure(side):
    return Scale.area(side)
'''
AREA = "import gadget\nassert gadget.measure(3) == 9, 'the wrong area'\n"
DOCS = Path(__file__).parents[3] / "docs" / "bisecting.md"


@pytest.fixture
def history(history):
    history.release("1.0", OLD)
    history.release("2.0", NEW)
    return history


def names(result):
    assert result.code == 0, result.err
    return [function["name"] for function in result.json["functions"]]


def test_the_diff_has_what_ran_and_changed_and_git_can_apply_it(history, tmp_path):
    result = history.bisect("2.0", "1.0", script=AREA)
    assert names(result) == ["Scale.area", "measure", "log"]
    assert not result.json["narrowed"]
    module = write(tmp_path / "gadget/__init__.py", OLD)
    git(tmp_path, "apply", result.json["diff"])
    patched = {}
    exec(module.read_text(), patched)
    assert (patched["measure"](3), patched["log"](), patched["unused"]()) == (9, "new", 1)


def test_the_function_that_raised_comes_first(history):
    history.release("0.5", OLD.replace('return "old"', "raise ValueError"))
    script = "import gadget, sys\ntry: gadget.measure(3)\nexcept ValueError: sys.exit('no area')"
    history.release("0.6", NEW)
    assert names(history.bisect("0.6", "0.5", script=script))[0] == "log"


def test_narrowing_keeps_one_run_of_lines_with_what_it_needs(history, tmp_path):
    result = history.bisect("2.0", "1.0", "--narrow", script=AREA)
    assert (names(result), result.json["narrowed"]) == (["Scale.area"], True)
    changed = re.findall(r"(?m)^([-+])(?![-+]) *(.+)", Path(result.json["diff"]).read_text())
    assert changed == [
        ("+", "import math"),
        ("+", "def _square(side):"),
        ("+", "return math.pow(side, 2)"),
        ("-", "return size + size"),
        ("+", "return _square(size)"),
    ]
    assert history.bisect("2.0", "1.0", script=AREA).code == 0  # The environment is unchanged.


def test_narrowing_that_finds_nothing_keeps_every_change(history):
    script = "import gadget\ngadget.log()\nassert hasattr(gadget, 'math')\n"
    result = history.bisect("2.0", "1.0", "--narrow", script=script)
    assert (names(result), result.json["narrowed"]) == (["log"], False)


def test_an_edited_diff_is_kept(history):
    first = Path(history.bisect("2.0", "1.0", script=AREA).json["diff"])
    first.write_text(edited := first.read_text().replace("side, 2)", "side, 2)  # Mine."))
    second = Path(history.bisect("2.0", "1.0", "--narrow", script=AREA).json["diff"])
    assert second != first and "math.pow" in second.read_text()
    assert history.bisect("2.0", "1.0", "--out", first, script=AREA).code == 2
    assert first.read_text() == edited


@pytest.mark.parametrize(
    ("module", "line", "kept"),
    [("__init__", "size + size", True), ("old", "size + size", True), ("old", "size * 2", False)],
    ids=["other lines differ", "moved", "the same lines differ"],
)
def test_the_patch_is_for_the_release_that_the_user_named(
    history, jaxbuild, tmp_path, module, line, kept
):
    source = "# Earlier.\n" * 9 + OLD.replace("size = side", "size = abs(side)")
    source = source.replace("size + size", line)
    path = f"gadget/{module}.py"
    history.release("0.1", "from gadget.old import *\n", more={path: source})
    printed = history.bisect("2.0", "0.1", script=AREA, as_json=False).out
    assert "The last bad release is 1.0." in printed
    command = shlex.split(printed.splitlines()[-1])[1:]
    saved = jaxbuild(*command, "--index-url", history.server.index, "--json")
    assert [(r["release"], r["verdict"]) for r in saved.json["results"]] == [("0.1", "proven")]
    patched = write(tmp_path / path, source)
    git(tmp_path, "apply", command[command.index("--diff") + 1])
    assert ("abs(side)" in patched.read_text()) == kept


def test_a_release_that_lacks_the_changed_functions_gets_no_diff(history):
    history.release("0.1", "measure = lambda side: 6\n")
    result = history.bisect("2.0", "0.1", script=AREA)
    assert (result.json["bad"], result.json["diff"]) == ("1.0", None)


@pytest.mark.parametrize("bad_way", ["raise SystemExit(3)", "raise ValueError('''\\\\''')"])
def test_the_printed_command_makes_a_proven_patch(history, jaxbuild, tmp_path, bad_way):
    script = f"import gadget\nif gadget.measure(3) != 9:\n    {bad_way}  # '''$"
    printed = history.bisect("2.0", "1.0", "--narrow", script=script, as_json=False).out
    command = shlex.split(printed.splitlines()[-1])[1:]
    saved = jaxbuild(*command, "--index-url", history.server.index, "--json")
    assert saved.json["results"][0]["verdict"] == "proven", saved
    assert "fails on gadget 1.0" in (tmp_path / "patches/my-scr-pt/patch.toml").read_text()


@pytest.mark.optin
@pytest.mark.registry
def test_the_page_goes_from_a_failing_script_to_a_proven_patch(jaxbuild, tmp_path):
    section = DOCS.read_text(encoding="utf-8").split("\n## ")[1]
    blocks = dict(re.findall(r"(?s)```(\w+)[^\n]*\n(.*?)```", section))
    write(tmp_path / "transpose.py", blocks["python"])
    lines = blocks["sh"].replace("\\\n", "").splitlines()
    bisect, new, wheel = (shlex.split(line)[1:] for line in lines)
    found = jaxbuild(*bisect)
    assert set(blocks["text"].splitlines()) <= set(found.out.splitlines()), found
    assert shlex.split(found.out.splitlines()[-1])[1:] == new
    assert re.search(r"transpose +0\.4\.38 +proven", (saved := jaxbuild(*new)).out), saved
    assert "transpose" in jaxbuild(*wheel, "--json").json["wheels"][0]["patches"]


@pytest.mark.registry
@pytest.mark.optin
def test_two_equations_work_on_the_cpu_from_0_5_0(jaxbuild, tmp_path):
    counted = "print(file=open('runs', 'a'))\n" + TWO_EQUATIONS
    ends = ("--good", "0.10.2", "--bad", "0.4.13")
    found = jaxbuild("bisect", write(tmp_path / "two.py", counted), *ends, "--json").json
    assert (found["good"], found["bad"]) == ("0.5.0", "0.4.38")
    assert len((tmp_path / "runs").read_text()) <= 9
    assert found["functions"][0]["name"] == "tridiagonal_solve"
