"""What a ledger holds after any runs of a set's checks."""

import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from hypothesis import example, given
from hypothesis import strategies as st

from jaxbuild.formats.ledger import Ledger
from jaxbuild.formats.report import Check, Evidence

START = datetime(2026, 1, 1, tzinfo=UTC)
LEVELS = [Evidence.LOWERED, Evidence.COMPILED, Evidence.HARDWARE]
BLAMES = ["wheels", "test", "machine"]


def run_of(minute, outcome, evidence, name="solve"):
    """`outcome` is a status, or the blame for a failure."""
    facts = {"name": name, "kind": "probe", "detail": "", "time": START + timedelta(minutes=minute)}
    if outcome == "not-run":
        return Check(status="not-run", evidence=None, **facts)
    if outcome == "passed":
        return Check(status="passed", evidence=evidence, **facts)
    return Check(status="failed", blame=outcome, evidence=evidence, **facts)


@st.composite
def histories(draw, outcomes=("wheels", "passed", "wheels", "passed", "not-run", *BLAMES)):
    """Runs of two checks, the oldest first."""
    runs = []
    for minute in range(draw(st.integers(1, 8))):
        outcome = draw(st.sampled_from(outcomes))
        evidence = draw(st.sampled_from(LEVELS))
        name = draw(st.sampled_from(["solve", "solve", "random"]))
        runs.append(run_of(minute, outcome, evidence, name))
    return runs


def failures_after(arrivals):
    """Each run opens the ledger afresh, as each command does."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ledger.json")
        for run in arrivals:
            Ledger(path).record([run])
        return Ledger(path).read()


def is_as_strong(run, failure):
    return run.name == failure.name and run.evidence.strength >= failure.evidence.strength


def uncleared(runs):
    """The model: each failure of the wheels that has no later pass of at least its strength."""
    passes = [run for run in runs if run.status == "passed"]
    failures = []
    for run in runs:
        if run.blame != "wheels":
            continue
        later = [other for other in passes if other.time > run.time]
        if not any(is_as_strong(other, run) for other in later):
            failures.append(run)
    return failures


@given(histories())
def test_in_the_order_of_time_just_the_uncleared_failures_stand(runs):
    expected, found = uncleared(runs), failures_after(runs)
    assert {failure.name for failure in found} == {failure.name for failure in expected}
    for failure in found:
        same = [run for run in expected if run.name == failure.name]
        assert failure.evidence.strength == max(run.evidence.strength for run in same)
        assert failure.time == max(run.time for run in same)


def assert_none_is_lost_or_weakened(arrivals):
    found = failures_after(arrivals)
    for failure in uncleared(arrivals):
        assert any(is_as_strong(kept, failure) for kept in found)


@given(histories().flatmap(st.permutations))
@example([run_of(1, "wheels", Evidence.HARDWARE), run_of(0, "passed", Evidence.HARDWARE)])
def test_no_order_of_arrival_loses_or_weakens_an_uncleared_failure(arrivals):
    assert_none_is_lost_or_weakened(arrivals)


def test_a_pass_that_arrives_late_leaves_a_newer_and_weaker_failure():
    strong, weak = run_of(0, "wheels", Evidence.HARDWARE), run_of(2, "wheels", Evidence.COMPILED)
    assert_none_is_lost_or_weakened([strong, weak, run_of(1, "passed", Evidence.HARDWARE)])


@given(histories().flatmap(st.permutations))
def test_a_later_pass_on_hardware_clears_every_failure_for_good(arrivals):
    passes = [run_of(60, "passed", Evidence.HARDWARE, name) for name in ("solve", "random")]
    old_copies = failures_after(arrivals)
    assert failures_after([*arrivals, *passes, *old_copies]) == []


@given(histories().flatmap(st.permutations))
def test_failures_of_a_test_or_a_machine_change_nothing(arrivals):
    of_the_wheels = [run for run in arrivals if run.blame not in ("test", "machine")]
    assert failures_after(arrivals) == failures_after(of_the_wheels)


@given(histories(outcomes=("passed", "not-run", "test", "machine")))
def test_nothing_is_written_until_the_wheels_fail(runs):
    with tempfile.TemporaryDirectory() as folder:
        assert Ledger(Path(folder, "ledger.json")).record(runs) == []
        assert not list(Path(folder).iterdir())
