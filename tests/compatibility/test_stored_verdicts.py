"""The sets, results and failures that commit ee35a41 stored."""

import json
import shutil
from pathlib import Path

import pytest

from tests.helpers.kits import with_checks
from tests.workflows.index.sets import records_of

pytestmark = pytest.mark.slow

STORED = Path(__file__).with_name("ee35a41")


@pytest.fixture(autouse=True)
def _its_wheels(_isolated, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", (STORED / "project/wheels").as_uri())


def test_a_set_is_tested_with_the_checks_that_it_remembers(jaxbuild):
    shutil.copytree(STORED / "set", "set")
    result = with_checks(jaxbuild("smoke", "set", "--json"))
    assert (result.code, result.checks["patch:answer"]["status"]) == (0, "passed")
    assert jaxbuild("index", "add", "site", "set").code == 0


def test_a_kits_results_are_graded(jaxbuild):
    shutil.copytree(STORED / "set", "set")
    result = with_checks(
        jaxbuild("smoke", "set", "--results", STORED / "kit/results.json", "--json")
    )
    assert (result.code, result.json["evidence"]) == (0, "hardware")
    assert [result.checks[name]["status"] for name in ("with:addon", "check:model")] == [
        "passed"
    ] * 2


@pytest.fixture(params=["with", "noexec", "driver"])
def wrongly_failed(request, tmp_path, monkeypatch):
    shutil.copytree(STORED / "wrongly-failed" / request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("JAXBUILD_FAILURES", str(tmp_path / "failures"))
    assert yanked(tmp_path) == [True]
    return request.param


def yanked(folder):
    records = records_of(folder / "site").values()
    return [bool(record["yanked"]) for record in records if record["status"] == "passed"]


def test_a_wrong_failure_does_not_keep_a_set_yanked(jaxbuild, wrongly_failed, tmp_path):
    assert jaxbuild("index", "yank", "site", "*", "--undo").code == 0
    refused = jaxbuild("index", "add", "site", "set")
    assert (refused.code, "jaxbuild smoke set" in refused.err) == (1, True)
    assert yanked(tmp_path) == [False]


@pytest.mark.parametrize("wrongly_failed", ["with", "driver"], indirect=True)
def test_one_smoke_without_the_cause_offers_the_set_again(jaxbuild, wrongly_failed, tmp_path):
    assert jaxbuild("smoke", "set").code == 0
    assert json.loads(Path("set/report.json").read_text())["status"] == "passed"
    assert jaxbuild("index", "add", "site", "set").code == 0
    assert yanked(tmp_path) == [False]
