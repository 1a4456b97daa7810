"""The search, and the choice of the package that caused the change."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from jaxbuild.workflows.bisection.script_runs import Step, Verdict
from jaxbuild.workflows.bisection.search import search
from tests.helpers.demo import write
from tests.workflows.bisection.conftest import SCRIPT

pytestmark = pytest.mark.slow

FROM = "import {0}\ndef answer():\n    return {0}.value\n"


def found(result):
    assert result.code == 0, result.err
    return result.json["good"], result.json["bad"]


@given(st.integers(1, 60), st.data(), st.booleans())
def test_the_change_is_found_in_either_direction_around_any_skips(last, data, fixed):
    first_changed = data.draw(st.integers(1, last))
    skips = data.draw(st.sets(st.integers(1, last), max_size=5)) - {last}

    def run(release):
        good = (release.major >= first_changed) == fixed
        verdict = Verdict.SKIP if release.major in skips else Verdict.GOOD if good else Verdict.BAD
        return Step(release, verdict, "")

    releases = [Version(str(number)) for number in range(last + 3)]
    ends = [run(releases[0]), run(releases[last])]
    boundary = search(*(ends[::-1] if fixed else ends), releases, run)
    older, newer = (step.release.major for step in boundary.oldest_first)
    assert older < first_changed <= newer
    assert (boundary.good.verdict, boundary.bad.verdict) == ("good", "bad")
    assert [release.major for release in boundary.skipped] == list(range(older + 1, newer))
    assert skips >= set(range(older + 1, newer))
    assert skips or len(boundary.steps) <= 2 + math.ceil(math.log2(last))


def test_releases_that_cannot_be_installed_or_tested_are_skipped_and_named(history):
    history.release("1.0", 42)
    history.release("2.0", 42, engine="==9")
    history.release("3.0", 42, requires=["absent"])
    history.release("4.0", "raise SystemExit(125)\n")
    history.release("5.0", "import os\nprint('jaxbuild-check {')\nos.abort()\n")
    result = history.bisect("1.0", "latest")
    assert found(result) == ("1.0", "5.0")
    assert result.json["skipped"] == ["2.0", "3.0", "4.0"]
    assert [step["release"] for step in result.json["steps"][:2]] == ["1.0", "5.0"]
    assert result.json["candidates"] == ["2.0", "3.0", "4.0", "5.0"]
    said = history.bisect("1.0", "5.0", as_json=False).out
    assert "one of these: 2.0, 3.0, 4.0, 5.0." in said
    assert "first bad" not in said and "5.0 caused" not in said


def test_a_release_that_fails_in_another_way_is_skipped(history):
    for version, source in enumerate([42, 42, "import gone\n", 42, 41], 1):
        history.release(f"{version}.0", source)
    result = history.bisect("1.0", "5.0")
    assert (found(result), result.json["candidates"]) == (("4.0", "5.0"), ["5.0"])
    assert [step["verdict"] for step in result.json["steps"]] == ["good", "bad", "skip", "good"]


def test_a_yanked_release_may_have_the_change(history):
    for version, answer in [("1.0", 42), ("2.0", 41), ("3.0", 41)]:
        history.release(version, answer)
    history.server.attributes["gadget-2.0-py3-none-any.whl"]["data-yanked"] = "broken"
    assert history.bisect("1.0", "3.0").json["candidates"] == ["2.0", "3.0"]


def test_a_script_that_changes_stops_the_search(history):
    history.release("1.0", 42)
    history.release("2.0", 42)
    result = history.bisect("1.0", "2.0", script="open(__file__, 'w').write('assert False')\n")
    assert (result.code, "changed during the search" in result.err) == (2, True)


def test_a_script_that_changes_after_both_ends_stops_the_search(history):
    for version, answer in [("1.0", 42), ("2.0", 42), ("3.0", 41)]:
        history.release(version, answer)
    script = """\
import gadget
if gadget.answer() == 41:
    open(__file__, 'a').write('#')
assert gadget.answer() == 42
"""
    result = history.bisect("1.0", "3.0", script=script)
    assert (result.code, "2.0 is skip" in result.err) == (2, False)
    assert "changed during the search" in result.err


def test_wrong_ends_and_options_are_refused(history, tmp_path):
    history.release("1.0", 41)
    history.release("2.0", 42)
    history.release("3.0", 42, requires=["absent"])
    write(tmp_path / "notes.txt", "mine")
    for code, said, *arguments in [
        (1, "Swap --good and --bad", "1.0", "2.0"),
        (2, "are both 2.0", "2.0", "2"),
        (2, "1.5", "2.0", "1.5"),
        (2, "must both install", "3.0", "1.0"),
        (2, "not a requirement", "2.0", "1.0", "--with", "a b"),
        (2, "no nightly between", "2.0", "1.0", "--nightlies", "--nightly-index", tmp_path),
        (2, "did not write it", "2.0", "1.0", "--out", "notes.txt"),
    ]:
        result = history.bisect(*arguments)
        assert (result.code, said in result.err) == (code, True), result.err
    broken = history.bisect("2.0", "1.0", script="import flax\n")
    assert (broken.code, "No module named 'flax'" in broken.err) == (1, True)


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("bug.py", "def test_answer():\n    assert False\n", "--with pytest"),
        ("bug.py", "", "no code"),
        ("bug.ipynb", '{"cells": []}', "notebook"),
    ],
)
def test_a_file_that_runs_no_test_is_refused(history, jaxbuild, tmp_path, name, text, said):
    ends = ("--good", "1.0", "--bad", "2.0")
    result = jaxbuild("bisect", write(tmp_path / name, text), *ends, *history.options)
    assert (result.code, said in result.err) == (2, True), result.err


def test_a_file_that_runs_its_own_tests_is_accepted(history):
    history.release("1.0", 42)
    history.release("2.0", 41)
    script = "import gadget, unittest\nclass Answer(unittest.TestCase):\n"
    script += "    def test(self):\n        assert gadget.answer() == 42\nunittest.main()\n"
    assert found(history.bisect("1.0", "2.0", script=script)) == ("1.0", "2.0")


def test_a_run_that_takes_too_long_is_bad_only_if_a_hang_is_followed(history):
    history.release("1.0", 42)
    history.release("2.0", "import time\ndef answer():\n    time.sleep(60)\n")
    history.release("3.0", 41)
    hang = history.bisect("1.0", "2.0", "--timeout", "3").json["steps"][1]
    assert (hang["verdict"], hang["detail"]) == ("bad", "stopped after 3 s")
    assert history.bisect("1.0", "3.0", "--timeout", "3").json["skipped"] == ["2.0"]


def test_the_script_runs_as_main_in_the_current_folder_beside_its_modules(history, tmp_path):
    history.release("1.0", 41)
    history.release("2.0", 42)
    write(tmp_path / "beside.py", "wanted = int(open('wanted.txt').read())\n")
    write(tmp_path / "wanted.txt", "42")
    script = "\ufeffimport beside, gadget\r\nif __name__ == '__main__':\r\n"
    script += "    assert gadget.answer() == beside.wanted\r\n"
    assert found(history.bisect("2.0", "1.0", script=script)) == ("2.0", "1.0")


def test_each_release_gets_the_dependencies_of_its_day_which_may_be_the_cause(history):
    for version, value, day in [("1", 42, "2020-01-01"), ("2", 41, "2021-01-01")]:
        history.publish("helper", version, f"value = {value}\n", day)
        history.release(f"{version}.0", FROM.format("helper"), ["helper"], day=day)
    history.publish("helper", "3", "value = 0\n", "2022-01-01")
    history.publish("young", "1", day="2022-01-01", requires=["helper"])
    result = history.bisect("1.0", "2.0", "--with", "young")
    assert [step["packages"]["helper"] for step in result.json["steps"]] == ["1", "2"]
    assert (result.json["cause"], result.json["diff"]) == ("dependencies", None)


@pytest.mark.parametrize(
    ("source", "pin", "cause"),
    [
        (FROM.format("engine"), ">=1", "engine"),
        (41, ">=1", "gadget"),
        (41, "==2", None),
        ("import engine\nassert engine.value == 41\ndef answer():\n    return 41\n", ">=1", None),
    ],
    ids=["engine", "gadget", "refused by the installer", "refused on import"],
)
def test_the_wheels_are_mixed_to_see_which_made_the_difference(history, source, pin, cause):
    history.publish("engine", "1", "value = 42\n")
    history.publish("engine", "2", "value = 41\n")
    history.release("1", FROM.format("engine"), engine="==1")
    history.release("2", source, engine=pin)
    result = history.bisect("1", "2")
    assert result.json["cause"] == cause
    assert (result.json["diff"] is None) == (cause == "engine")


@pytest.mark.parametrize("part", ["engine", "helper"])
def test_another_failure_in_a_mixture_does_not_show_the_cause(history, part):
    """The newer release is the good one, and it cannot use the older part."""
    history.publish(part, "1")
    history.publish(part, "2", "value = 42\n")
    for version, source in [("1", 41), ("2", FROM.format(part))]:
        pin = f"=={version}" if version == "1" else ">=1"
        needs = {"engine": pin} if part == "engine" else {"requires": [f"helper{pin}"]}
        history.release(version, source, **needs)
    result = history.bisect("2", "1")
    assert (result.json["cause"], bool(result.json["diff"])) == (None, True)


def test_in_a_mixture_the_script_can_set_variables_before_the_import(history):
    source = "import os\nwide = 'WIDE' in os.environ\ndef answer():\n    return 42 - {} * wide\n"
    for version in (0, 1):
        history.publish("helper", str(version), day=f"202{version}-01-01")
        history.release(
            f"{version}.1", source.format(version), ["helper"], day=f"202{version}-01-01"
        )
    result = history.bisect("0.1", "1.1", script=f"import os\nos.environ['WIDE'] = '1'\n{SCRIPT}")
    assert result.json["cause"] == "gadget"


def test_nightlies_are_searched_on_request(history):
    history.release("1.0", 42)
    history.release("2.0", 41)
    for day, answer in [(1, 42), (2, 42), (3, 41), (4, 41)]:
        history.release(f"2.0.dev2021010{day}", answer, day=None)
    nightly = ("--nightly-index", history.server.index)
    assert found(history.bisect("1.0", "2.0", *nightly)) == ("1.0", "2.0")
    for arguments in (("2.0", "--nightlies"), ("nightly",)):
        result = history.bisect("1.0", *arguments, *nightly)
        assert found(result) == ("2.0.dev20210102", "2.0.dev20210103")


def test_releases_are_searched_too_where_the_nightlies_do_not_reach(history):
    for version, answer in [("1.0", 42), ("1.1", 42), ("1.2", 41), ("1.3", 41)]:
        history.release(version, answer)
    history.release("2.0.dev20210101", 41, day=None)
    result = history.bisect("1.0", "nightly", "--nightly-index", history.server.index)
    assert found(result) == ("1.1", "1.2")


def test_patches_apply_only_on_request(history, demo):
    for version in ("1.0", "2.0", "3.0"):
        history.release(version, 42 if version == "1.0" else 41)
    diff = "--- a/gadget/__init__.py\n+++ b/gadget/__init__.py\n@@ -2 +2 @@\n"
    demo.patch(diff=diff + "-    return 41\n+    return 6 * 7\n", target="gadget", versions="==2.0")
    own = ("--patches", demo.patches)
    stock = history.bisect("1.0", "2.0", *own, as_json=False).out
    assert "The last good release is 1.0. The first bad release is 2.0." in stock
    assert stock.rstrip().endswith("--skip-patch answer")
    assert found(history.bisect("1.0", "3.0", "--patched", *own)) == ("2.0", "3.0")
