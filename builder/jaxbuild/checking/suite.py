"""The smoke stage: which jobs test a set, running them here, and the checks that they give."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from packaging.utils import canonicalize_name
from pydantic import BaseModel

from jaxbuild.checking.conformance import ComputeExpected, ConformanceCases
from jaxbuild.checking.grading import BugState, Reproduction, reproduction_of
from jaxbuild.checking.patched_modules import PatchedModules
from jaxbuild.checking.runners import Local, Runner, drive, runner_for, this_machine
from jaxbuild.checking.testbeds import Part, SmokePlan, Testbed, Tests, lacking_in_kit
from jaxbuild.checking.user_tests import UserTests, is_users_job
from jaxbuild.formats.catalog.patches import Patch, RequirementsEdit
from jaxbuild.formats.privacy import hide_private
from jaxbuild.formats.report import Blame, Check, Evidence
from jaxbuild.support.errors import DownloadFailed
from jaxbuild.support.files import key_of
from jaxbuild.support.host import Host
from jaxbuild.target.devices import CannotRun
from jaxbuild.target.driver import SET, Interpreter, Job, Outcome
from jaxbuild.tools.context import Context
from jaxbuild.tools.known_failures import machine_fault_in
from jaxbuild.tools.venvs import Installer, NotInstallable


class Suite(BaseModel):
    """The parts that test a set, with what had to be looked up for them.

    It is saved in a kit and comes back with the results, so grading looks nothing up. A field
    that only `jobs` reads, such as a local path, is excluded from that.
    """

    patched_modules: PatchedModules
    user_tests: UserTests
    conformance: ConformanceCases

    @classmethod
    def find(cls, plan: SmokePlan, context: Context, compute: ComputeExpected) -> Self:
        return cls(
            patched_modules=PatchedModules.find(plan, context.fetcher),
            user_tests=UserTests.find(plan, context),
            conformance=ConformanceCases.find(plan, context, compute),
        )

    @property
    def parts(self) -> list[Part]:
        return [_Probes(), self.patched_modules, _Reproducers(), self.user_tests, self.conformance]

    def jobs(self, bed: Testbed) -> list[Job]:
        return [job for part in self.parts for job in part.jobs(bed)]

    def grade(self, bed: Testbed, outcome: Outcome) -> list[Check]:
        checks = [_installed(bed.plan, outcome)] if bed.plan.wheels else []
        for part in self.parts:
            checks += part.grade(bed, outcome)
        return _unless_unfit(checks, outcome)


class _Probes:
    def jobs(self, bed: Testbed) -> list[Job]:
        probes = bed.plan.probes(bed.capabilities.has_device)
        return [bed.probe_job(f"probe {n}", probe, decisive=True) for n, probe in probes.items()]

    def grade(self, bed: Testbed, outcome: Outcome) -> list[Check]:
        plan, checks = bed.plan, []
        if (device := plan.recipe.checks.device) and bed.grader.lacks_device:
            missed = [n for n in plan.probe_checks(True) if n not in plan.probe_checks(False)]
            reason = f"There is no {device.name}."
            checks += [Check.not_run(name, reason, device.remedy) for name in missed]
        probes = plan.probes(bed.capabilities.has_device)
        for name, probe in sorted(probes.items(), key=lambda item: bool(item[1].prefix)):
            found = bed.grader.probe(name, probe, outcome.results[f"probe {name}"])
            failed = any(check.status == "failed" for check in found)
            if failed and plan.wheels and (needs := bed.lacking(probe.requires)):
                raise lacking_in_kit(needs)  # The cause may be that, or the wheels.
            checks += found
        return checks


class _Reproducers:
    def jobs(self, bed: Testbed) -> list[Job]:
        patches = [p for p in bed.plan.patches if p.spec.reproducer and not self._needs(bed, p)]
        return [job for patch in patches for job in bed.reproducer_jobs(patch)]

    def grade(self, bed: Testbed, outcome: Outcome) -> list[Check]:
        checks = []
        for patch in (patch for patch in bed.plan.patches if patch.spec.reproducer):
            if needs := self._needs(bed, patch):
                seen = Reproduction(BugState.CANNOT_RUN, f"Its reproducer needs {needs}.")
            else:
                seen = reproduction_of(patch, outcome.results)
            checks.append(bed.grader.reproducer(patch, seen, bed.plan.remedies.get(patch.name)))
        return checks

    def _needs(self, bed: Testbed, patch: Patch) -> str:
        assert patch.spec.reproducer
        return ", ".join(bed.lacking(patch.spec.reproducer.requires))


def smoke(bed: Testbed, suite: Suite, runner: Runner, context: Context) -> list[Check]:
    """Run the suite on this machine, and grade it. Raises CannotRun or NotInstallable."""
    # The conformance cases are slow, so they run apart, and a repair does not repeat them.
    others = suite.model_copy(update={"conformance": ConformanceCases()})

    def attempt(using: Installer) -> list[Check]:
        return others.grade(
            bed, run_jobs(bed, others.jobs(bed), runner, replace(context, installer=using))
        )

    checks = context.installer.confirmed(attempt, _has_failed)
    return checks + _conform(bed, suite.conformance, runner, context)


def _conform(
    bed: Testbed, cases: ConformanceCases, runner: Runner, context: Context
) -> list[Check]:
    plan, host = bed.plan, Host.current()
    if runner.capabilities.behind_emulator and plan.recipe.platform.runs_natively_on(host):
        native = this_machine(plan.recipe, host)
        runner = Local(replace(native, description="Without the emulator"), host)
        bed = Testbed(plan, runner.capabilities)
    if not (jobs := cases.jobs(bed)):
        return cases.grade(bed, Outcome())

    def attempt(using: Installer) -> list[Check]:
        title = f"Running the conformance cases ({cases.level})"
        outcome = run_jobs(bed, jobs, runner, replace(context, installer=using), title)
        return _unless_unfit(cases.grade(bed, outcome), outcome)

    try:
        return context.installer.confirmed(attempt, _has_failed)
    except CannotRun as error:
        return [Check.not_run("conformance", error.message, error.remedy, kind="conformance")]


def _has_failed(checks: list[Check]) -> bool:
    return any(check.status == "failed" for check in checks)


def _unless_unfit(checks: list[Check], outcome: Outcome) -> list[Check]:
    """If one of the recipe's checks met a fault of the machine, no failure is the wheels'."""
    failed = [check for check in checks if check.blame == "wheels" and check.kind != "user"]
    if not failed:
        return checks
    texts = [check.detail for check in failed]
    for name, result in outcome.results.items():
        if not result.ok and not is_users_job(name):
            texts.append(result.tail)
    cure = next(filter(None, map(machine_fault_in, texts)), None)
    if not cure:
        return checks
    return reblamed(checks, "machine", cure)


def reblamed(checks: Sequence[Check], blame: Blame, remedy: str) -> list[Check]:
    """The checks, with every failure that was the wheels' given to another."""
    update = {"blame": blame, "remedy": remedy}
    return [c.model_copy(update=update) if c.blame == "wheels" else c for c in checks]


def run_jobs(
    bed: Testbed,
    jobs: Sequence[Job],
    runner: Runner,
    context: Context,
    title: str = "Running the checks",
) -> Outcome:
    """Raises CannotRun or NotInstallable if the set's own environment cannot be made."""
    usual = runner.interpreter(bed.contents(SET), bed.plan.python, context.installer)

    def enter(name: str) -> Interpreter:
        if bed.is_served_by(name, usual.installed):
            return usual
        try:
            return runner.interpreter(bed.contents(name), bed.plan.python, context.installer)
        except (NotInstallable, DownloadFailed) as error:
            raise bed.refusal(name, error) from error

    key = key_of(sorted(bed.plan.wheels.values()), usual.installed, str(runner.capabilities))
    with context.progress.task(title) as advance:
        return drive(jobs, enter, runner.capabilities, context.cache, key, advance)


def reproduce(patch: Patch, plan: SmokePlan, context: Context, host: Host) -> Reproduction:
    """Run one reproducer and its control, in an environment that is deleted afterwards."""
    assert patch.spec.reproducer
    requires = patch.spec.reproducer.requires

    def attempt(using: Installer) -> Reproduction:
        try:
            runner = runner_for(plan.recipe, host)
            bed = Testbed(plan, runner.capabilities, requires=requires)
            jobs = bed.reproducer_jobs(patch, always_control=True)
            outcome = run_jobs(
                bed,
                jobs,
                runner,
                replace(context, installer=using),
                f"Running the reproducer of {patch.name}",
            )
            return reproduction_of(patch, outcome.results)
        except CannotRun as error:
            return Reproduction(BugState.CANNOT_RUN, f"{error.message} {error.remedy}")
        except NotInstallable as error:
            return Reproduction(BugState.BROKEN, f"The set does not install: {error.message}")

    with context.installer.disposable([wheel.project for wheel in plan.artifacts]) as once:
        return once.confirmed(attempt, lambda seen: seen.verdict is BugState.BROKEN)


def not_installed(plan: SmokePlan, error: NotInstallable) -> list[Check]:
    """Raises DownloadFailed if the dependencies had been chosen, since they did fit the wheels."""
    if plan.pins and plan.pins.files:
        raise DownloadFailed(
            f"The set's dependencies cannot be installed here: {error.message}",
            "Name an index that has those files, or build the set again to choose others.",
        ) from error
    blame, remedy = "wheels", error.remedy
    named = set(map(canonicalize_name, re.findall(r"[\w.-]+", error.message)))
    if plan.tests.as_of:
        blame = "test"
        remedy = "Give --as-of a later date. It also needs an index that gives upload times."
    elif error.is_lack_of_files and named.isdisjoint(_required_by_patches(plan)):
        blame = "machine"
        remedy = "Name an index that has what the wheels require, with --index-url or --find-links."
    others = [c for c in plan.not_run("The set does not install.") if c.kind != "install"]
    detail = hide_private(error.message)
    return [_install_check(detail, status="failed", blame=blame, remedy=remedy), *others]


def _required_by_patches(plan: SmokePlan) -> set[str]:
    edits = [edit for patch in plan.patches for edit in patch.spec.edits]
    lines = [line for edit in edits if isinstance(edit, RequirementsEdit) for line in edit.require]
    return set(map(Tests.project_of, lines))


def _installed(plan: SmokePlan, outcome: Outcome) -> Check:
    """Dependencies float, so a later failure may be theirs: record which ones were used."""
    own = {wheel.project for wheel in plan.artifacts}
    others = {n: version for n, version in sorted(outcome.installed[SET].items()) if n not in own}
    listed = ", ".join(f"{name} {version}" for name, version in others.items())
    return _install_check(f"with {listed or 'no other package'}", packages=others)


def _install_check(detail: str, **more: object) -> Check:
    usual = {"name": "install", "kind": "install", "status": "passed", "detail": detail}
    return Check.model_validate({**usual, "evidence": Evidence.INSPECTED, **more})
