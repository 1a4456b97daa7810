"""The check `numerics`: jax's public functions, compared with NumPy and SciPy.

NumPy and SciPy compute each case in 64 bits, and gradients are compared with their finite
differences. The relative error allowed is 1e-9 for float64, 2e-4 for float32, 2e-2 for float16 and
1e-1 for bfloat16. A badly conditioned case gets 1e-5 or 5e-3, and float32 on an accelerator 1e-2.

Without the target's device, and for IREE, the cases run on the CPU. Under QEMU, `quick` runs one
case in eight. A case is skipped and counted if upstream's release lacks its function or a keyword,
if this NumPy or SciPy cannot compute it, or if an accelerator refuses it. It may fail if an open
bug lists it, or if recipes/data/numerics.toml states a convention for it.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal, Self

from packaging.version import Version
from pydantic import Field

from jaxbuild.checking.grading import ProbeLine, describe_failure, read_cases
from jaxbuild.checking.testbeds import NO_TIMEOUT, Testbed, Variant
from jaxbuild.formats.catalog.checks import IssueRule, Probe
from jaxbuild.formats.catalog.documents import RECIPES, read_toml, validate
from jaxbuild.formats.catalog.fields import Document, RangeField
from jaxbuild.formats.jax_names import load_names
from jaxbuild.formats.report import NUMERICS, Check, ConformanceLevel, Numerics
from jaxbuild.formats.wheel_set import WheelSet
from jaxbuild.support.wording import counted, some
from jaxbuild.target.driver import Job, Outcome

_KIND = "conformance"
_SHARE_UNDER_QEMU = 8
_JUDGES = ("scipy",)  # From 0.12.2, jax does not require it.
_DIFFERS = "^gives "
_SHOWN = 5
_KEPT = 100
_REMEDY = (
    "If a patch changes these results on purpose, list the cases in its `changes_results`. If the "
    "release or the platform has the bug, add a known issue with these `failures` to the recipe."
)

Reason = Literal["open bug", "known issue", "convention", "patch"]


class _Settings(Document):
    """recipes/data/numerics.toml."""

    releases: RangeField
    conventions: dict[str, IssueRule] = Field(default_factory=dict)


class _Case(ProbeLine):
    function: str
    missing: str | None = None
    """The full name of a function that it needs, and that the wheels lack."""

    def judged_for(self, release: Version) -> "_Case":
        """A case is skipped only if upstream's release lacks its function too."""
        history = load_names().history(self.missing) if self.missing else None
        if not history or release not in history.releases:
            return self
        detail = f"{self.missing} is missing, and upstream's {release} has it"
        return self.model_copy(update={"status": "failed", "detail": detail})


@dataclass(frozen=True)
class Excuse:
    """Why some cases may fail."""

    reason: Reason
    name: str
    globs: tuple[str, ...]
    signature: str = ""

    def covers(self, case: _Case) -> bool:
        """A glob names a case, or a function without its module. A bracket is only a bracket."""
        if not re.search(self.signature, case.detail):
            return False
        for glob in self.globs:
            literal = glob.replace("[", "[[]")
            if fnmatchcase(case.name, literal):
                return True
            if fnmatchcase(case.function.rpartition(".")[2], literal):
                return True
        return False


@dataclass(frozen=True)
class NumericsCases:
    """The part of a suite that runs the cases of one level."""

    level: ConformanceLevel = "none"
    obstacle: str | None = None
    excuses: tuple[Excuse, ...] = ()
    """Those that do not depend on where the cases run."""

    @classmethod
    def find(cls, wheel_set: WheelSet) -> Self:
        if not wheel_set.has_numerics:
            return cls()
        path = RECIPES / "data" / "numerics.toml"
        settings = validate(_Settings, read_toml(path), path)
        if wheel_set.release not in settings.releases:
            obstacle = (
                f"The cases are for the releases {settings.releases}. Earlier ones differ from "
                "NumPy in ways that are not catalogued."
            )
            return cls(wheel_set.conformance, obstacle)
        excuses = []
        for bug in wheel_set.open_bugs:
            if bug.spec.cases:
                excuses.append(Excuse("open bug", bug.name, bug.spec.cases))
        for patch in wheel_set.carried_patches:
            if patch.spec.changes_results:
                excuses.append(Excuse("patch", patch.name, patch.spec.changes_results, _DIFFERS))
        excuses += _stated("convention", settings.conventions, wheel_set, None)
        return cls(wheel_set.conformance, None, tuple(excuses))

    def jobs(self, bed: Testbed) -> list[Job]:
        lender = _lender(bed)
        if self.level == "none" or self.obstacle or not lender or bed.lacking(_JUDGES):
            return []
        changes = {"script": "probe_numerics.py", "reports": (NUMERICS,)}
        job = bed.probe_job(NUMERICS, lender[1].model_copy(update=changes))
        suite = {
            "level": self.level,
            "share": self._share(bed),
            "operations": bed.wheel_set.recipe.checks.conformance.operations,
            "timeout": job.timeout,
        }
        env = {**job.env, "JAXBUILD_SUITE": json.dumps(suite)}
        return [
            bed.placed_in(Variant(_JUDGES), replace(job, env=env, timeout=NO_TIMEOUT, alone=True))
        ]

    def _share(self, bed: Testbed) -> int:
        """Wine runs at the machine's own speed, and QEMU at a small fraction of it."""
        is_slow = bed.capabilities.behind_emulator and bed.wheel_set.recipe.platform.os != "win"
        return _SHARE_UNDER_QEMU if is_slow and self.level == "quick" else 1

    def grade(self, bed: Testbed, outcome: Outcome) -> list[Check]:
        if self.level == "none":
            return []
        lender = _lender(bed)
        if self.obstacle or not lender:
            reason = self.obstacle or "No probe of the recipe runs one of jax's backends here."
            return [Check.not_run(NUMERICS, reason, kind=_KIND)]
        if bed.lacking(_JUDGES):
            return [Check.not_run(NUMERICS, "It needs scipy.", "Install that.", kind=_KIND)]
        result = outcome.results[NUMERICS]
        start, cases = read_cases(result, _Case)
        cases = [case.judged_for(bed.wheel_set.release) for case in cases]
        is_complete = bool(result.ok and start and len(cases) == start.total)
        if is_complete and all(case.status == "not-run" for case in cases):
            why = cases[0].detail if cases else "none matches the recipe's `operations`"
            return [Check.not_run(NUMERICS, f"No case could be run: {why}.", kind=_KIND)]

        name, probe = lender
        issues = bed.wheel_set.issues
        excuses = [*self.excuses, *_stated("known issue", issues, bed.wheel_set, name)]
        summary = self._summary(start.target if start else "", cases, excuses)
        lines = [self._headline(summary, bed)] if cases else []
        if not is_complete:
            ending = "It did not report every case." if result.ok else describe_failure(result)
            lines.append(f"The run stopped after {counted(len(cases), 'case')}. {ending}")
        lines += summary.failures[:_SHOWN]
        line = ProbeLine(
            name=NUMERICS,
            status="passed" if is_complete and not summary.failures else "failed",
            detail="\n".join(lines),
            evidence=probe.evidence,
            remedy=_REMEDY if summary.failures else None,
        )
        more = {"numerics": summary, "options": (("--conformance", self.level),)}
        return [bed.grader.on_the_cpu(line, _KIND).model_copy(update=more)]

    def _summary(self, target: str, cases: Sequence[_Case], excuses: Sequence[Excuse]) -> Numerics:
        counts: Counter[str] = Counter()
        excused: dict[str, list[str]] = {}
        failures = []
        for case in cases:
            if case.status != "failed":
                counts["passed" if case.status == "passed" else "skipped"] += 1
                continue
            excuse = next((excuse for excuse in excuses if excuse.covers(case)), None)
            if excuse:
                counts["excused"] += 1
                excused.setdefault(f"{excuse.reason} {excuse.name}", []).append(case.name)
            else:
                counts["failed"] += 1
                failures.append(f"{case.name}: {case.detail}")
        return Numerics(
            level=self.level,
            target=target,
            functions=len({case.function for case in cases if case.status != "not-run"}),
            cases=counts,
            failures=tuple(failures[:_KEPT]),
            excused=excused,
            skipped=Counter(case.detail for case in cases if case.status == "not-run"),
        )

    def _headline(self, summary: Numerics, bed: Testbed) -> str:
        counts = Counter(summary.cases)
        level: str = self.level
        if self._share(bed) > 1:
            level += f", one case in {self._share(bed)}"
        ran = counted(counts.total() - counts["skipped"], "case")
        text = (
            f"{level}: {ran} of {counted(summary.functions, 'function')}, run {summary.target}: "
            f"{counts['passed']:,} agree with NumPy and SciPy"
        )
        if counts["excused"]:
            text += f", {counts['excused']:,} excused ({some(summary.excused, _SHOWN)})"
        if counts["failed"]:
            text += f", {counts['failed']:,} failed"
        if counts["skipped"]:
            text += f". Skipped: {counts['skipped']:,}"
        return f"{text}."


def _lender(bed: Testbed) -> tuple[str, Probe] | None:
    """The probe whose backend and settings the cases use: the device's, or else the CPU's."""
    running = bed.wheel_set.probes(bed.capabilities.has_device)
    for name in (*bed.wheel_set.recipe.checks.conformance.probes, *running):
        if name in running and running[name].path.name == "probe_kernels.py":
            return name, running[name]
    return None


def _stated(
    reason: Reason, rules: dict[str, IssueRule], wheel_set: WheelSet, probe: str | None
) -> Iterator[Excuse]:
    for name, rule in rules.items():
        if rule.failures and rule.holds_for(wheel_set.recipe.platform, wheel_set.release, probe):
            signature = rule.signature.pattern if rule.signature else ""
            yield Excuse(reason, name, rule.failures, signature)
