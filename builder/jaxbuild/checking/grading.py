"""What the raw results of probes and reproducers mean. Nothing here runs anything."""

import re
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, TypeVar

from pydantic import BaseModel, ValidationError

from jaxbuild.checking.runners import Capabilities
from jaxbuild.formats.catalog.checks import Checks, Probe
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.privacy import hide_private
from jaxbuild.formats.report import Check, Evidence, strength
from jaxbuild.target.child_process import TAIL_LINES
from jaxbuild.target.driver import SKIPPED, JobResult, Outcome, has_failed
from jaxbuild.tools.known_failures import remedy_for

_CRASH = re.compile(r"(?:Fatal Python error|Windows fatal exception): (.+)")
_FRAME = re.compile(r'File "(?:[^"]*[/\\])?([^"]+)", line (\d+)')
_EXCEPTION = re.compile(r"^[\w.]+(?:Error|Exception): .*", re.MULTILINE)


class NamedLine(BaseModel):
    name: str


class ProbeLine(NamedLine):
    """What a probe says of one check."""

    status: Literal["passed", "failed", "not-run"]
    detail: str = ""
    evidence: Evidence = Evidence.HARDWARE
    remedy: str | None = None
    error_kind: str | None = None
    """The kind of a failure, such as an exception's class, without what varies from run to run."""
    controls: str = "{}"
    """Of a known bug: JSON with a fingerprint for each way of calling each of its controls."""


class FirstLine(BaseModel):
    """What a probe that runs many cases says before the first."""

    total: int
    target: str


Case = TypeVar("Case", bound=NamedLine)


def read_cases(result: JobResult, model: type[Case]) -> tuple[FirstLine | None, list[Case]]:
    """All that one run of such a probe reported."""
    start, cases = None, {}
    for line in result.reported:
        with suppress(ValidationError):  # A garbled line leaves the run incomplete.
            if start:
                case = model.model_validate_json(line)
                cases[case.name] = case
            else:
                start = FirstLine.model_validate_json(line)
    return start, [cases[name] for name in sorted(cases)]


class BugState(StrEnum):
    PRESENT = "present"
    """The control passed, and the bug showed with its signature."""
    ABSENT = "absent"
    BROKEN = "broken"
    """The control failed, or the run failed in some other way."""
    CANNOT_RUN = "cannot-run"


@dataclass(frozen=True)
class Reproduction:
    verdict: BugState
    detail: str


@dataclass(frozen=True)
class Grader:
    checks: Checks
    capabilities: Capabilities

    @property
    def lacks_device(self) -> bool:
        return self.checks.device is not None and not self.capabilities.has_device

    def probe(self, name: str, probe: Probe, result: JobResult) -> list[Check]:
        """A probe may lower its evidence, and never raise it above the recipe's or the runner's."""
        graded = []
        for found in findings_in(result, name, probe.reports).values():
            remedy = found.remedy or self._remedy_for(found)
            named = found.model_copy(update={"name": probe.prefix + found.name, "remedy": remedy})
            limits = [Evidence(probe.evidence)]
            if self.lacks_device:
                limits.append(Evidence.COMPILED)
            check = self._check(named, "probe", limits)
            graded.append(check.model_copy(update={"probe": probe.prefix + name}))
        return graded

    def _remedy_for(self, found: ProbeLine) -> str | None:
        """The recipe's own advice comes before the catalogue of known failures."""
        if found.status != "failed":
            return None
        for pattern, remedy in self.checks.remedies.items():
            if pattern.search(found.detail):
                return remedy or remedy_for(found.detail)
        return remedy_for(found.detail)

    def reproducer(self, patch: Patch, seen: Reproduction, remedy: str | None) -> Check:
        """There is a `remedy` if the wheels lack the patch."""
        name = f"patch:{patch.name}"
        # In wheels without the patch, a broken reproducer neither shows the bug nor rules it out.
        if seen.verdict is BugState.CANNOT_RUN or (remedy and seen.verdict is BugState.BROKEN):
            return Check.not_run(name, seen.detail, kind="patch")
        if seen.verdict is BugState.ABSENT:
            found = ProbeLine(name=name, status="passed", detail=seen.detail)
        else:
            found = ProbeLine(name=name, status="failed", detail=seen.detail, remedy=remedy)
        return self.on_the_cpu(found, "patch")

    def on_the_cpu(self, found: ProbeLine, kind: str) -> Check:
        """A script that runs without the accelerator says little about it."""
        limits = [Evidence.LOWERED] if self.lacks_device else []
        return self._check(found, kind, limits)

    def _check(self, found: ProbeLine, kind: str, limits: list[Evidence]) -> Check:
        if found.status == "not-run":
            return Check.not_run(found.name, found.detail, found.remedy, kind=kind)
        levels = [found.evidence, self.capabilities.evidence, *limits]
        return Check(
            name=found.name,
            kind=kind,
            status=found.status,
            blame="wheels" if found.status == "failed" else None,
            evidence=min(levels, key=strength),
            detail=self.capabilities.qualify(found.detail),
            remedy=found.remedy,
        )


def findings_in(result: JobResult, name: str, expected: tuple[str, ...]) -> dict[str, ProbeLine]:
    """What the probe `name` reported, and what its ending says of the checks that it did not."""
    found: dict[str, ProbeLine] = {}
    garbled = []

    def add(line: ProbeLine) -> None:
        if line.name not in found or found[line.name].status != "failed":
            found[line.name] = line

    for text in result.reported:
        try:
            add(ProbeLine.model_validate_json(text))
        except ValidationError:
            garbled.append(text)
    missing = [check for check in expected if check not in found]
    if garbled and not missing:  # The line may have reported a failure.
        detail = f"The probe printed a result that is not valid: {garbled[0][:200]}"
        add(ProbeLine(name=name, status="failed", detail=detail))
    first, *rest = missing or [name]
    said = last_line(result.tail)
    if result.returncode == SKIPPED:
        for check in (first, *rest):
            add(ProbeLine(name=check, status="not-run", detail=said))
        return found
    if result.ok and not missing:
        return found or {name: ProbeLine(name=name, status="passed", detail=said)}
    kind = why = "The probe did not report it."
    if not result.ok:
        kind, why = _ending_of(result)[0], describe_failure(result)
    found[first] = ProbeLine(name=first, status="failed", detail=why, error_kind=kind)
    for check in rest:
        found[check] = ProbeLine(
            name=check, status="not-run", detail=f"The probe ended at {first}."
        )
    return found


def reproduction_of(patch: Patch, results: Mapping[str, JobResult]) -> Reproduction:
    """Tell a patch's bug from any other failure. A control is optional after a pass."""
    assert patch.spec.reproducer
    fault, control = results[f"{patch.name} fault"], results.get(f"{patch.name} control")
    for result in (fault, control):
        if result and (result.returncode == SKIPPED or not result.started):
            return Reproduction(BugState.CANNOT_RUN, last_line(result.tail))
    if control and not control.ok:
        return Reproduction(BugState.BROKEN, f"The control failed. {describe_failure(control)}")
    if fault.ok:
        return Reproduction(BugState.ABSENT, "The bug is not present.")
    match = patch.spec.reproducer.signature.search(fault.tail)
    if match:
        start = fault.tail.rfind("\n", 0, match.start()) + 1
        return Reproduction(BugState.PRESENT, fault.tail[start:].partition("\n")[0].strip()[:400])
    why = f"The reproducer failed without the bug's signature. {describe_failure(fault)}"
    return Reproduction(BugState.BROKEN, why)


def with_output(checks: Sequence[Check], outcome: Outcome) -> list[Check]:
    """The checks, each failure with what the failed jobs and installations of the run printed."""
    sections = []
    for name, text in outcome.refusals.items():
        if text:
            sections.append(f"==> Installing the environment '{name}'\n{text}")
    for name, result in outcome.results.items():
        if result.started and has_failed(result):
            is_cut = result.tail.count("\n") + 1 >= TAIL_LINES
            part = f", its last {TAIL_LINES} lines" if is_cut else ""
            sections.append(f"==> {name} (exit code {result.returncode}){part}\n{result.tail}")
    output = {"output": hide_private("\n\n".join(sections))}
    return [c.model_copy(update=output) if c.status == "failed" else c for c in checks]


def output_of_jobs(check: Check, prefix: str) -> str:
    """The part of a failed check's output that came from the jobs whose names begin so."""
    sections = re.split(r"^==> ", check.output, flags=re.MULTILINE)
    return "".join(text.partition("\n")[2] for text in sections if text.startswith(prefix))


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2].strip()[:400]


def describe_failure(result: JobResult) -> str:
    ending, particulars = _ending_of(result)
    if particulars:
        return f"{ending}: {particulars}"
    return ending


def _ending_of(result: JobResult) -> tuple[str, str]:
    """How a job that failed has ended, and the particulars, which may be empty."""
    if result.stopped_after is not None:
        return f"It hung, and was stopped after {result.stopped_after:g} s.", ""
    crash = _CRASH.search(result.tail)
    if crash:
        frame = _FRAME.search(result.tail.rpartition("Current thread")[2])
        if frame:
            return "It crashed", f"{crash[1]}, at {frame[1]}:{frame[2]}."
        return "It crashed", f"{crash[1]}."
    if result.returncode < 0:
        return "It crashed", f"{signal.strsignal(-result.returncode)}."
    exceptions = _EXCEPTION.findall(result.tail)
    said = exceptions[-1][:400] if exceptions else last_line(result.tail)
    if not said:
        return f"It exited with {result.returncode}.", ""
    return f"It exited with {result.returncode}", said
