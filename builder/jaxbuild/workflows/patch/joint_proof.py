"""Proving the patches that fix known bugs: all of one release together, in two environments."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from packaging.version import Version

from jaxbuild.checking.grading import BugState, ProbeLine
from jaxbuild.checking.known_bugs import state_of
from jaxbuild.checking.runners import runner_for
from jaxbuild.checking.testbeds import Testbed
from jaxbuild.formats.catalog.bugs import Bug, load_bugs
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.check_scripts import files_in
from jaxbuild.formats.plan import Plan
from jaxbuild.support.files import key_of, sha256_of
from jaxbuild.support.wording import some
from jaxbuild.tools.cache import code_version
from jaxbuild.tools.context import Context
from jaxbuild.workflows.bugs import run_reproducers
from jaxbuild.workflows.patch.quick_check import (
    PatchStatus,
    PatchVerdict,
    recall_proof,
    remember_proof,
)
from jaxbuild.workflows.pipeline import make_set

_Results = Mapping[str, ProbeLine]
_ANSWERS = (BugState.PRESENT, BugState.ABSENT)


@dataclass(frozen=True)
class JointProof:
    inside: Sequence[Patch]
    """Those that `after` has and `before` lacks."""
    outside: Sequence[Patch]
    """Those whose range ends near this release. Their bugs should be absent."""
    before: Plan
    after: Plan
    context: Context
    bytecode: Path
    """A folder that the proofs of all releases share."""

    def judge_once(self) -> dict[str, PatchStatus]:
        """By patch. Raises CannotRun or NotInstallable."""
        cache, key = self.context.cache, self._key()
        known = recall_proof(cache, key)
        if known is not None:
            return {name: PatchStatus.from_json(data) for name, data in known.items()}
        found = self._judge()
        settled = (PatchVerdict.PROVEN, PatchVerdict.OBSOLETE, PatchVerdict.UNAVAILABLE)
        if all(status.verdict in settled for status in found.values()):
            as_json = {name: asdict(status) for name, status in found.items()}
            remember_proof(cache, key, as_json)
        return found

    def _key(self) -> str:
        patches = [*self.inside, *self.outside]
        probe = load_bugs().probe
        scripts = [probe, probe.with_name("bug_controls.py")]
        scripts += files_in(probe.with_name("reproducers"))
        return key_of(
            code_version("workflows/patch"),
            [[wheel.file, wheel.inputs[0].sha256] for wheel in self.before.wheels],
            [wheel.file for wheel in self.after.wheels],
            [[patch.name, patch.spec.fixes] for patch in patches],
            [bug.spec.model_dump(mode="json") for bug in self._bugs_of(patches)],
            [sha256_of(script) for script in scripts],
            [str(self.context.host), self._where],
        )

    @property
    def _where(self) -> str:
        return f"{self.before.recipe.platform}, Python {self.before.python}"

    @property
    def _release(self) -> Version:
        return self.before.release

    def _bugs_of(self, patches: Sequence[Patch]) -> list[Bug]:
        """Those of other platforms too, since every reproducer shows its bug on a CPU."""
        return [bug for bug in load_bugs().bugs.values() if bug.fixed_by(patches)]

    def _judge(self) -> dict[str, PatchStatus]:
        mended = self._bugs_of(self.inside)
        others = [bug for bug in self._bugs_of(self.outside) if bug not in mended]
        projects = [wheel.name for wheel in self.before.wheels]
        with self.context.installer.disposable(projects) as installer:
            context = replace(self.context, installer=installer)
            without = self._run(self.before, mended, context, controls=True)
            unmended = self._run(self.before, others, context, controls=False)
            patched = self._run(self.after, mended, context, controls=True)
        found = {patch.name: self._inside(patch, without, patched) for patch in self.inside}
        return found | {patch.name: self._outside(patch, unmended) for patch in self.outside}

    def _run(
        self, plan: Plan, bugs: Sequence[Bug], context: Context, *, controls: bool
    ) -> _Results:
        if not bugs:
            return {}
        runner = runner_for(plan.recipe, context.host)
        bed = Testbed(make_set(plan, context), runner.capabilities)
        bytecode = str(self.bytecode)
        return run_reproducers(bugs, bed, runner, context, controls=controls, bytecode=bytecode)

    def _inside(self, patch: Patch, without: _Results, patched: _Results) -> PatchStatus:
        bugs = self._bugs_of([patch])
        listed = {bug.name for bug in bugs if self._release in bug.spec.releases}
        states = {bug.name: state_of(without[bug.name]) for bug in bugs}
        # Outside a bug's own range, its function may not exist yet.
        tried = [name for name, state in states.items() if state in _ANSWERS]
        failed = [name for name in states if name not in tried and (name in listed or not tried)]
        if failed:
            name = failed[0]
            detail = f"not proven: without the patch, {name} fails: {without[name].detail}"
            return PatchStatus(PatchVerdict.APPLIES, detail, broken_reproducer=True)
        present = {name for name in tried if states[name] is BugState.PRESENT}
        if not present:
            detail = f"the reproducer passes without the patch ({self._where})"
            return PatchStatus(PatchVerdict.OBSOLETE, detail)
        for name in tried:
            failure = _failure_of(name, without[name], patched[name])
            if failure:
                return failure
        if not any(json.loads(without[name].controls) for name in tried):
            detail = "not proven: its bugs have no controls"
            return PatchStatus(PatchVerdict.APPLIES, detail, broken_reproducer=True)
        if present != listed:
            return PatchStatus(
                PatchVerdict.APPLIES,
                f"not proven: the listed range of {some(sorted(present ^ listed))} is wrong here",
                broken_reproducer=True,
                remedy="Correct the bug's `releases`, or its reproducer.",
            )
        if len(self.inside) == 1:
            return PatchStatus(PatchVerdict.PROVEN, self._where)
        return PatchStatus(PatchVerdict.PROVEN, f"{self._where}, together with other patches")

    def _outside(self, patch: Patch, results: _Results) -> PatchStatus:
        lines = [results[name] for name in patch.spec.fixes if name in results]
        for line in lines:
            if state_of(line) is BugState.PRESENT:
                detail = f"{line.name} is there too: {line.detail}"
                return PatchStatus(PatchVerdict.NEEDED, detail)
        if lines and all(line.status == "passed" for line in lines):
            detail = f"the reproducer passes without the patch ({self._where})"
            return PatchStatus(PatchVerdict.OBSOLETE, detail)
        return PatchStatus(PatchVerdict.UNAVAILABLE, "outside its range: its reproducer cannot run")


def _failure_of(name: str, without: ProbeLine, patched: ProbeLine) -> PatchStatus | None:
    if patched.status != "passed":
        was_right = without.status == "passed"
        verdict = PatchVerdict.HARMFUL if was_right else PatchVerdict.INEFFECTIVE
        return PatchStatus(verdict, f"with the patch, {name} fails: {patched.detail}")
    old, new = json.loads(without.controls), json.loads(patched.controls)
    changes = []
    for way, bits in old.items():
        if way not in new:
            changes.append(f"{way} fails")
        elif new[way] != bits:
            changes.append(f"{way} gives other bits")
    if changes:
        return PatchStatus(PatchVerdict.HARMFUL, f"{name}: {some(changes)}")
    return None
