"""Running the reproducers of known bugs, and the check that a set's fixes have their effect.

The reproducers run on the CPU. `known-bugs` has those of ordinary input and of the user's own
patches. `rare-bugs` has the rest, and runs with --conformance or on a release that was not
measured. Under Wine or QEMU both are `not-run`, and a kit runs them.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from jaxbuild.checking.grading import BugState, ProbeLine, findings_in
from jaxbuild.checking.testbeds import Testbed
from jaxbuild.formats.catalog.bugs import load_bugs
from jaxbuild.formats.catalog.checks import Probe
from jaxbuild.formats.report import KNOWN_BUGS, RARE_BUGS, Check
from jaxbuild.formats.wheel_set import WheelSet
from jaxbuild.support.wording import counted, some
from jaxbuild.target.driver import Job, Outcome

IMPORT = "import"
"""What the probe reports before its first reproducer."""
_TESTED = re.compile(r"right answers on the CPU for (\d+) of")


@dataclass(frozen=True)
class FixedBugs:
    """An open bug is not tried, so it cannot fail a set."""

    groups: dict[str, str] = field(default_factory=dict)
    """The group of each bug that is tried."""
    checks: dict[str, list[str]] = field(default_factory=dict)
    """The bugs of each check."""

    @classmethod
    def find(cls, wheel_set: WheelSet) -> Self:
        found = cls()
        for name, bugs in wheel_set.bug_checks.items():
            found.checks[name] = [bug.name for bug in bugs]
            found.groups.update({bug.name: bug.group for bug in bugs})
        return found

    def jobs(self, bed: Testbed) -> list[Job]:
        if not self.groups or bed.capabilities.behind_emulator:
            return []
        return [reproducers_job(bed, self.groups)]

    def grade(self, bed: Testbed, outcome: Outcome) -> list[Check]:
        if not self.groups:
            return []
        if bed.capabilities.behind_emulator:
            reason = "The reproducers are too slow under an emulator. A kit runs them."
            return [Check.not_run(name, reason, kind="patch") for name in self.checks]
        lines = findings_in(outcome.results[KNOWN_BUGS], KNOWN_BUGS, (IMPORT, *self.groups))
        of_the_process = [line for name, line in lines.items() if name not in self.groups]
        checks = []
        for name, bugs in self.checks.items():
            own = [*of_the_process, *(lines[bug] for bug in bugs)]
            check = bed.grader.on_the_cpu(self._summary(name, own, bed.wheel_set), "patch")
            if name == RARE_BUGS:
                check = check.model_copy(update={"options": (("--conformance", "quick"),)})
            checks.append(check)
        return checks

    def _summary(self, name: str, lines: Sequence[ProbeLine], wheel_set: WheelSet) -> ProbeLine:
        failed = [line for line in lines if line.status == "failed"]
        if failed:
            detail = some((f"{line.name} ({line.detail})" for line in failed), 5)
            remedy = _way_without({line.name for line in failed}, wheel_set)
            return ProbeLine(name=name, status="failed", detail=detail, remedy=remedy)
        for line in lines:
            if line.status == "not-run":
                return ProbeLine(name=name, status="not-run", detail=line.detail)
        fixed = counted(len(wheel_set.fixed_bugs), "fixed bug")
        detail = f"right answers on the CPU for {len(self.checks[name])} of {fixed}"
        return ProbeLine(name=name, status="passed", detail=detail)


def count_tested(checks: Iterable[Check]) -> int:
    """How many fixes these checks have shown to work."""
    count = 0
    for check in checks:
        found = _TESTED.search(check.detail)
        if found and check.status == "passed" and check.name in (KNOWN_BUGS, RARE_BUGS):
            count += int(found[1])
    return count


def _way_without(bugs: set[str], wheel_set: WheelSet) -> str | None:
    """None if no patch is concerned, as when jax does not load at all."""
    options = []
    for patch in wheel_set.carried_patches:
        if bugs.intersection(patch.spec.fixes):
            options.append(f"--skip-patch {patch.name}")
    if not options:
        return None
    return f"A patch does not fix its bug here. To build without it, add {' '.join(options)}."


def reproducers_job(bed: Testbed, groups: Mapping[str, str], **options: str | bool) -> Job:
    """One process for all these bugs, each with its group."""
    probe = Probe(
        script=str(load_bugs().probe),
        reports=tuple(groups),
        options={"groups": dict(groups), **options},
        env={"JAX_PLATFORMS": "cpu"},
    )
    return bed.probe_job(KNOWN_BUGS, probe, decisive=True)


def state_of(line: ProbeLine) -> BugState:
    """Only a wrong answer shows a bug, and only a right one rules it out."""
    if line.status == "passed":
        return BugState.ABSENT
    if line.status == "not-run":
        return BugState.CANNOT_RUN
    if line.error_kind == "Wrong":
        return BugState.PRESENT
    return BugState.BROKEN
