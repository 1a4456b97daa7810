import json
import sys

import pytest

from jaxbuild.checking.runners import RUNNERS, Capabilities, Local
from jaxbuild.formats.report import Evidence

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="macOS stands for a far machine")
MAC = "mac-arm64-gadget"


class StandIn(Local):
    """A whole runner. It says that it is another machine, and uses this one's Python."""

    evidence = Evidence.HARDWARE

    @classmethod
    def find(cls, recipe, host):
        capabilities = Capabilities("mac-far-away", cls.evidence, description="a stand-in")
        return cls(capabilities, host) if recipe.platform.os == "mac" else None


@pytest.fixture(autouse=True)
def _registered(lab, monkeypatch):
    monkeypatch.setattr("jaxbuild.checking.runners.RUNNERS", [*RUNNERS, StandIn])
    lab.recipe(platform=MAC)


@pytest.mark.parametrize("evidence", [Evidence.HARDWARE, Evidence.COMPILED])
def test_a_new_runner_gives_a_set_the_evidence_that_it_states(lab, monkeypatch, evidence):
    monkeypatch.setattr(StandIn, "evidence", evidence)
    result = lab.build(platform=MAC)
    report = json.loads((lab.folder / "out" / "report.json").read_text())
    assert (report["status"], report["evidence"]) == ("passed", evidence)
    solve = result.checks["solve"]
    assert (solve["host"], solve["detail"]) == ("mac-far-away", "a stand-in")


def test_doctor_names_the_runner_that_a_build_would_use(lab):
    result = lab.jaxbuild("doctor", "--platform", MAC, "--recipes", lab.recipes)
    assert "a stand-in" in result.out
