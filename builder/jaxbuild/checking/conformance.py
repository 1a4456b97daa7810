"""The conformance check: upstream's own test cases, compared with its stock CPU wheels.

A case is run if the machine can run it, and otherwise only compiled or lowered. Its value, its
forward derivative and its reverse derivative are compared. It is skipped if upstream does not
support it on this kind of device, or if the stock wheels give no value for it. A crash or a hang
fails only that case, and the same command continues an interrupted run.

A case is named `operation/case/aspect`. A glob in `changes_results` or in a known issue may match
that name, `operation/case`, or only the operation. A case that a patch changes on purpose must
still run, and its two derivatives must still agree.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, Field

from jaxbuild.checking.grading import FirstLine, NamedLine, describe_failure, read_cases
from jaxbuild.checking.testbeds import NO_TIMEOUT, Testbed, Variant
from jaxbuild.formats.catalog.checks import IssueRule, Probe
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.report import (
    Check,
    Conformance,
    ConformanceLevel,
    Evidence,
    Operation,
    strength,
)
from jaxbuild.formats.wheel_set import WheelSet
from jaxbuild.support.errors import BadInput, CheckFailed, DownloadFailed, MachineLacks, NotFound
from jaxbuild.target.driver import Job, JobResult, Outcome
from jaxbuild.tools.context import Context

ComputeExpected = Callable[[WheelSet, ConformanceLevel, Context], Path]
"""Gives a folder with what the stock wheels compute. Only a workflow can make those wheels."""


NAME = "conformance"

Verdict = Literal["passed", "changed", "known", "failed"]
"""Mildest first."""

_COUNTED = {
    "passed": "passed",
    "changed": "changed by a patch on purpose",
    "known": "failed as known issues",
    "failed": "failed",
}
_VERBS = {Evidence.LOWERED: "lowered", Evidence.COMPILED: "compiled"}
_SHOWN = 5
_REMEDY = (
    "If a patch changes these results on purpose, list them in its `changes_results`. If the "
    "release or the platform has the bug, add [checks.known_issues.NAME] to the recipe, with a "
    "`summary`, and the cases in `failures`."
)


@dataclass(frozen=True)
class ConformanceCases:
    """The part of a suite that runs the cases of one level."""

    level: ConformanceLevel = "none"
    obstacle: str | None = None
    """Why they cannot be run on any machine."""
    expected: Annotated[Path | None, Field(exclude=True)] = None
    """The folder of expected values."""

    @classmethod
    def find(cls, wheel_set: WheelSet, context: Context, compute: ComputeExpected) -> Self:
        level, table = wheel_set.conformance, wheel_set.recipe.checks.conformance
        if level == "none":
            return cls()
        if not table.probes:
            return cls(
                level, f"The recipe for {wheel_set.recipe.platform} has no [checks.conformance]."
            )
        if table.releases and wheel_set.release not in table.releases:
            return cls(level, f"Only the releases {table.releases} have upstream's test cases.")
        try:
            return cls(level, expected=compute(wheel_set, level, context))
        except (BadInput, CheckFailed, DownloadFailed, MachineLacks) as error:
            network = isinstance(error, DownloadFailed) and not isinstance(error, NotFound)
            if (
                network and wheel_set.tests.conformance
            ):  # The user asked, and a second try may work.
                raise
            cause = "Cannot compute the expected values with upstream's CPU wheels."
            return cls(level, f"{cause} {error.message}")

    def jobs(self, bed: Testbed) -> list[Job]:
        if not self.expected or self._obstacle(bed):
            return []
        table = bed.wheel_set.recipe.checks.conformance
        job = conformance_job(bed, self.level, table.operations, self.expected, record=False)
        return [bed.placed_in(Variant(tuple(table.requires)), replace(job, resumable=True))]

    def grade(self, bed: Testbed, outcome: Outcome) -> list[Check]:
        if self.level == "none":
            return []
        obstacle = self._obstacle(bed)
        if obstacle:
            return [Check.not_run(NAME, obstacle, kind=NAME)]
        result = outcome.results[NAME]
        if not result.started:
            return [Check.not_run(NAME, result.tail, kind=NAME)]
        wheel_set = bed.wheel_set
        name, probe = _probes(bed)[0]
        issues = {
            key: issue
            for key, issue in wheel_set.issues.items()
            if issue.holds_for(wheel_set.recipe.platform, wheel_set.release, name)
        }
        limit = min(Evidence(probe.evidence), bed.capabilities.evidence, key=strength)
        check = ConformanceGrader(self.level, limit, issues, wheel_set.carried_patches).check(
            result
        )
        detail = bed.capabilities.qualify(check.detail)
        return [check.model_copy(update={"detail": detail})]

    def _obstacle(self, bed: Testbed) -> str | None:
        checks = bed.wheel_set.recipe.checks
        if self.obstacle:
            return self.obstacle
        if not _probes(bed):
            missing = checks.device.name if checks.device else "probe that can run the cases"
            return f"There is no {missing}."
        needs = bed.lacking(checks.conformance.requires)
        if needs:
            return f"It needs {', '.join(needs)}."
        return None


def _probes(bed: Testbed) -> list[tuple[str, Probe]]:
    """Those that run on this machine and can lend their settings to the cases, the best first."""
    running = bed.wheel_set.probes(bed.capabilities.has_device)
    return [(n, running[n]) for n in bed.wheel_set.recipe.checks.conformance.probes if n in running]


def conformance_job(
    bed: Testbed,
    level: ConformanceLevel,
    operations: Sequence[str],
    expected: Path,
    *,
    record: bool,
) -> Job:
    """With `record`, it writes the expected values. Otherwise it compares with them."""
    wheel_set, table = bed.wheel_set, bed.wheel_set.recipe.checks.conformance
    name, probe = _probes(bed)[0]
    changes = {
        "script": "probe_conformance.py",
        "reports": (NAME,),
        "options": probe.options | table.options,
    }
    job = bed.probe_job(NAME, probe.model_copy(update=changes))
    suite = {
        "level": level,
        "operations": operations,
        "record": record,
        "target": probe.path.name,
        "device_kind": table.device_kind,
        "comparisons": [
            rule.model_dump(exclude={"releases", "platforms", "probes"})
            for rule in table.comparisons.values()
            if rule.holds_for(wheel_set.recipe.platform, wheel_set.release, name)
        ],
        "timeout": job.timeout,
    }
    env = dict(job.env)
    if record:
        env.update(table.reference_env)
    env["JAXBUILD_SUITE"] = json.dumps(suite)
    inputs = {"JAXBUILD_EXPECTED": str(expected)}
    return replace(job, env=env, inputs=inputs, timeout=NO_TIMEOUT, alone=True)


class _Problem(BaseModel):
    aspect: str
    kind: Literal["error", "crash", "differs", "inconsistent"]
    detail: str


class _Case(NamedLine):
    """The probe's line for one case."""

    name: str = Field(pattern="/")
    evidence: dict[str, Evidence] = Field(default_factory=dict)
    """How far each aspect got."""
    problems: list[_Problem] = Field(default_factory=list)
    skipped: str | None = None

    @property
    def operation(self) -> str:
        return self.name.partition("/")[0]

    @property
    def aspects(self) -> list[str]:
        return list(dict.fromkeys([*self.evidence, *(p.aspect for p in self.problems)]))

    def matches(self, aspect: str, globs: Iterable[str]) -> bool:
        """A glob names an operation, `operation/case` or `operation/case/aspect`."""
        names = (self.operation, self.name, f"{self.name}/{aspect}")
        return any(fnmatchcase(name, glob) for glob, name in product(globs, names))


@dataclass(frozen=True)
class _Finding:
    """The verdict on one aspect of one case."""

    case: _Case
    aspect: str
    verdict: Verdict
    cause: str = ""
    """The known issue, the patch, or what went wrong."""

    @property
    def severity(self) -> int:
        return get_args(Verdict).index(self.verdict)

    def __str__(self) -> str:
        return f"{self.case.name}/{self.aspect}: {self.cause}"


@dataclass(frozen=True)
class ConformanceGrader:
    level: ConformanceLevel
    limit: Evidence
    """The strongest evidence that the recipe and the runner allow."""
    known_issues: Mapping[str, IssueRule]
    patches: Sequence[Patch]
    """Those that the wheels carry."""

    def check(self, result: JobResult) -> Check:
        start, cases = read_cases(result, _Case)
        findings = list(self._findings(cases))
        complete = result.ok and start and len(cases) == start.total
        if complete and not findings:
            reasons = Counter(case.skipped for case in cases).most_common(1)
            why = reasons[0][0] if reasons else "none matches the recipe's `operations`"
            return Check.not_run(NAME, f"No case could be run: {why}.", kind=NAME)
        summary = self._summary(start, cases, findings)
        failures = [finding for finding in findings if finding.verdict == "failed"]
        lines = []
        if findings:
            lines.append(self._headline(summary, cases))
        if not complete:
            ending = "It did not report every case." if result.ok else describe_failure(result)
            lines.append(f"The run stopped after {len(cases):,} cases. {ending}")
        lines += _examples(failures)
        for name, globs in summary.no_longer_failing.items():
            lines.append(f"The known issue {name} no longer fails for {', '.join(globs)}.")
        has_passed = complete and not failures
        return Check(
            name=NAME,
            kind=NAME,
            status="passed" if has_passed else "failed",
            blame=None if has_passed else "wheels",
            options=(("--conformance", self.level),),
            evidence=self._evidence(cases),
            detail="\n".join(lines),
            remedy=_REMEDY if failures else None,
            conformance=summary,
        )

    def _findings(self, cases: Iterable[_Case]) -> Iterator[_Finding]:
        for case in cases:
            for aspect in case.aspects:
                judged = [self._judge(case, p) for p in case.problems if p.aspect == aspect]
                passed = _Finding(case, aspect, "passed")
                yield max(judged, key=lambda finding: finding.severity, default=passed)

    def _judge(self, case: _Case, problem: _Problem) -> _Finding:
        aspect = problem.aspect
        # A patch may change a result. It may not break a case, or the transpose identity.
        if problem.kind == "differs":
            for patch in self.patches:
                if case.matches(aspect, patch.spec.changes_results):
                    return _Finding(case, aspect, "changed", patch.name)
        for name, issue in self.known_issues.items():
            same_way = not issue.signature or issue.signature.search(problem.detail)
            if same_way and case.matches(aspect, issue.failures):
                return _Finding(case, aspect, "known", name)
        return _Finding(case, aspect, "failed", problem.detail)

    def _evidence(self, cases: Iterable[_Case]) -> Evidence:
        levels: list[Evidence] = []
        for case in cases:
            levels.extend(case.evidence.values())
        # If no case got anywhere, it is not known whether this release compiles without a device.
        if not levels and self.limit is Evidence.COMPILED:
            return Evidence.LOWERED
        return min([self.limit, *levels], key=strength)

    def _summary(
        self, start: FirstLine | None, cases: Sequence[_Case], findings: Sequence[_Finding]
    ) -> Conformance:
        cases_of, findings_of = defaultdict(list), defaultdict(list)
        for case in cases:
            cases_of[case.operation].append(case)
        for finding in findings:
            findings_of[finding.case.operation].append(finding)
        stale = {name: _stale(rule, findings) for name, rule in self.known_issues.items()}
        ran_on_hardware = any(Evidence.HARDWARE in case.evidence.values() for case in cases)
        return Conformance(
            level=self.level,
            target=start.target if start else "",
            elsewhere=self.limit is Evidence.LOWERED and ran_on_hardware,
            operations={
                name: self._operation(cases_of[name], findings_of[name]) for name in cases_of
            },
            skipped=Counter(case.skipped for case in cases if case.skipped),
            no_longer_failing={name: globs for name, globs in stale.items() if globs},
        )

    def _operation(self, cases: Sequence[_Case], findings: Sequence[_Finding]) -> Operation:
        mildest_first = sorted(findings, key=lambda finding: finding.severity)
        verdicts = {finding.case.name: finding.verdict for finding in mildest_first}
        failed = [str(finding) for finding in findings if finding.verdict == "failed"]
        evidence = None
        if any(case.evidence for case in cases):
            evidence = self._evidence(cases)
        return Operation(
            cases=Counter[str](verdicts.values()) + Counter(skipped=len(cases) - len(verdicts)),
            aspects={finding.aspect: finding.verdict for finding in mildest_first},
            evidence=evidence,
            failures=tuple(failed[:_SHOWN]),
            known_issues=tuple(sorted({f.cause for f in findings if f.verdict == "known"})),
            patches=tuple(sorted({f.cause for f in findings if f.verdict == "changed"})),
        )

    def _headline(self, summary: Conformance, cases: Sequence[_Case]) -> str:
        totals: Counter[str] = Counter()
        operations = 0
        for operation in summary.operations.values():
            totals.update(operation.cases)
            if operation.aspects:
                operations += 1
        levels = [self._evidence([case]) for case in cases if case.evidence]
        best = max(levels, key=strength, default=self.limit)
        counts = [f"{totals[key]:,} {words}" for key, words in _COUNTED.items() if totals[key]]
        verb = "run" if summary.elsewhere else _VERBS.get(best, "run")
        sentences = [
            f"{self.level}: {totals.total() - totals['skipped']:,} cases of {operations} "
            f"operations, {verb} {summary.target}: {', '.join(counts)}."
        ]
        weaker = [level for level in levels if level != best]
        if weaker:
            sentences.append(f"Only {min(weaker, key=strength)}: {len(weaker):,}.")
        if totals["skipped"]:
            sentences.append(f"Skipped: {totals['skipped']:,}.")
        return " ".join(sentences)


def _stale(issue: IssueRule, findings: Sequence[_Finding]) -> tuple[str, ...]:
    """The issue's globs under which some cases were run, and all of them passed."""
    stale = []
    for glob in issue.failures:
        verdicts = {f.verdict for f in findings if f.case.matches(f.aspect, [glob])}
        if verdicts == {"passed"}:
            stale.append(glob)
    return tuple(stale)


def _examples(failures: Sequence[_Finding]) -> list[str]:
    """The first failure of each of the first few operations, and the names of the others."""
    first: dict[str, _Finding] = {}
    for finding in failures:
        first.setdefault(finding.case.operation, finding)
    lines = [str(finding) for finding in first.values()][:_SHOWN]
    others = list(first)[_SHOWN:]
    if others:
        lines.append(f"These failed too: {', '.join(others)}.")
    return lines
