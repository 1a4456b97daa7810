"""What the outcomes of the conformance cases mean."""

import json
from pathlib import Path

import pytest

from jaxbuild.checking.conformance import ConformanceGrader
from jaxbuild.formats.catalog.checks import IssueRule
from jaxbuild.formats.catalog.patches import Patch, PatchFile
from jaxbuild.formats.report import Check, Evidence
from jaxbuild.target.driver import JobResult

ASPECTS = ("value", "derivative", "transpose")


def case(name, *problems, evidence="hardware"):
    """Each problem is an aspect, a kind and a detail."""
    stopped = {aspect for aspect, kind, _ in problems if kind in ("error", "crash")}
    return {
        "name": name,
        "evidence": {aspect: evidence for aspect in ASPECTS if aspect not in stopped},
        "problems": [dict(zip(("aspect", "kind", "detail"), p, strict=True)) for p in problems],
    }


def grade(*cases, issues=None, changes=(), limit="hardware", total=None, code=0, tail=""):
    start = {"total": total or len(cases), "resumed": 0, "target": "on a stand-in"}
    lines = [line if isinstance(line, str) else json.dumps(line) for line in (start, *cases)]
    edit = {"kind": "diff", "target": "jax", "versions": "*", "file": "a.diff"}
    spec = {"schema": 1, "summary": "A fix", "edits": [edit], "changes_results": changes}
    grader = ConformanceGrader(
        "quick",
        Evidence(limit),
        {name: IssueRule(summary="A bug.", **issue) for name, issue in (issues or {}).items()},
        [Patch("a-fix", Path(), PatchFile.model_validate(spec))],
    )
    return grader.check(JobResult(code, tail, lines))


def test_a_pass_counts_the_cases_and_names_each_operation():
    check = grade(case("add/1"), case("add/2"), case("mul/1"), {"name": "eig/1", "skipped": "no"})
    assert (check.status, check.evidence) == ("passed", "hardware")
    assert check.detail == (
        "quick: 3 cases of 2 operations, run on a stand-in: 3 passed. Skipped: 1."
    )
    operations = check.conformance.operations
    assert operations["add"].cases == {"passed": 2}
    assert operations["add"].aspects == dict.fromkeys(ASPECTS, "passed")
    assert (operations["eig"].cases, operations["eig"].evidence) == ({"skipped": 1}, None)
    assert Check.model_validate(check.as_json()) == check


def test_one_wrong_derivative_fails_the_check_and_is_named():
    check = grade(case("add/1"), case("tan/1", ("derivative", "differs", "gives 1, not 2")))
    assert check.status == "failed"
    assert check.detail.splitlines()[1] == "tan/1/derivative: gives 1, not 2"
    assert check.conformance.operations["tan"].aspects["value"] == "passed"
    assert "changes_results" in check.remedy


def test_many_failures_name_every_operation_in_a_few_lines():
    wrong = ("value", "differs", "wrong")
    check = grade(*(case(f"op{n}/{m}", wrong) for n in range(8) for m in range(50)))
    assert check.detail.splitlines()[5:] == [
        "op4/0/value: wrong",
        "These failed too: op5, op6, op7.",
    ]
    assert len(check.conformance.operations["op7"].failures) == 5


@pytest.mark.parametrize(
    ("glob", "status"),
    [
        ("qr", "passed"),
        ("qr/*float16*", "passed"),
        ("qr/*/derivative", "passed"),
        ("qr/*/value", "failed"),
        ("qr/*float32*", "failed"),
        ("q", "failed"),
    ],
)
def test_a_known_issue_covers_only_what_it_names(glob, status):
    broken = case("qr/a_float16_3", ("derivative", "error", "cannot compile"))
    assert grade(broken, issues={"no-qr": {"failures": [glob]}}).status == status


def test_a_known_issue_does_not_cover_another_way_of_failing():
    issues = {"no-qr": {"failures": ["qr"], "signature": "failed to legalize"}}
    known = grade(case("qr/1", ("value", "error", "it failed to legalize")), issues=issues)
    assert (known.status, known.conformance.operations["qr"].known_issues) == ("passed", ("no-qr",))
    assert grade(case("qr/1", ("value", "differs", "gives 1")), issues=issues).status == "failed"


def test_the_part_of_a_known_issue_that_no_longer_fails_is_reported():
    issues = {"no-linalg": {"failures": ["qr", "svd", "eig"]}}
    check = grade(case("qr/1"), case("svd/1", ("value", "error", "no")), issues=issues)
    assert check.status == "passed"
    assert check.conformance.no_longer_failing == {"no-linalg": ("qr",)}
    assert "no-linalg" in check.detail and "for qr." in check.detail


@pytest.mark.parametrize(
    ("kind", "status"),
    [("differs", "passed"), ("error", "failed"), ("crash", "failed"), ("inconsistent", "failed")],
)
def test_a_patch_may_change_a_result_but_not_break_it(kind, status):
    check = grade(case("sinh/1", ("transpose", kind, "x")), changes=["sinh"])
    assert check.status == status
    assert check.conformance.operations["sinh"].patches == ("a-fix",) * (status == "passed")


def test_the_evidence_is_the_weakest_case_and_never_above_the_limit():
    assert grade(case("add/1"), limit="emulated").evidence == "emulated"
    check = grade(case("add/1", evidence="compiled"), case("qr/1", evidence="lowered"))
    assert check.evidence == "lowered"
    assert "compiled on a stand-in: 2 passed. Only lowered: 1." in check.detail
    assert check.conformance.operations["add"].evidence == "compiled"


def test_a_run_on_a_newer_machine_counts_as_lowered_and_says_that_it_ran():
    check = grade(case("add/1"), limit="lowered")
    assert (check.evidence, check.conformance.elsewhere) == ("lowered", True)
    assert "run on a stand-in" in check.detail
    assert not grade(case("add/1", evidence="lowered"), limit="lowered").conformance.elsewhere


@pytest.mark.parametrize(
    "run",
    [
        {"cases": [case("add/1")], "total": 2},
        {"cases": [case("add/1"), '{"name": "add/2", "evid']},
        {"cases": [case("add/1"), case("add/1")]},
        {"cases": [case("add/1")], "code": -9},
    ],
)
def test_a_run_that_is_not_whole_fails(run):
    check = grade(*run["cases"], total=run.get("total"), code=run.get("code", 0))
    assert check.status == "failed"
    assert "The run stopped after 1 cases." in check.detail


def test_a_run_with_only_skipped_cases_is_no_pass():
    check = grade({"name": "add/1", "skipped": "this release cannot lower it"})
    assert (check.status, check.evidence) == ("not-run", None)
    assert check.detail == "No case could be run: this release cannot lower it."
