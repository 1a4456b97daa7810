"""The smoke stage: which jobs test a set, running them here, and the checks that they give."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

from pydantic import BaseModel

from jaxbuild.cache import key_of
from jaxbuild.catalog.patches import Patch
from jaxbuild.environments.venvs import Installer, NotInstallable
from jaxbuild.errors import DownloadFailed
from jaxbuild.runners.devices import CannotRun
from jaxbuild.runners.driver import SET, Interpreter, Job, Outcome
from jaxbuild.runners.emulators import runner_for
from jaxbuild.runners.runner import Local, Runner, drive, this_machine
from jaxbuild.sets.report import Check, Evidence
from jaxbuild.smoke.conformance import ConformanceCases
from jaxbuild.smoke.grading import BugState, Reproduction, reproduction_of
from jaxbuild.smoke.patched_modules import PatchedModules
from jaxbuild.smoke.testbeds import Part, SmokePlan, Testbed, lacking_in_kit
from jaxbuild.smoke.user_tests import UserTests
from jaxbuild.support.host import Host


class Suite(BaseModel):
    """The parts that test a set, with what had to be looked up for them.

    It is saved in a kit and comes back with the results, so grading looks nothing up. A field
    that only `jobs` reads, such as a local path, is excluded from that.
    """

    patched_modules: PatchedModules
    user_tests: UserTests
    conformance: ConformanceCases

    @classmethod
    def find(cls, plan: SmokePlan, installer: Installer) -> Self:
        return cls(
            patched_modules=PatchedModules.find(plan, installer.fetcher),
            user_tests=UserTests.find(plan, installer),
            conformance=ConformanceCases.find(plan, installer),
        )

    @property
    def parts(self) -> list[Part]:
        return [_Probes(), self.patched_modules, _Reproducers(), self.user_tests, self.conformance]

    def jobs(self, bed: Testbed) -> list[Job]:
        return [job for part in self.parts for job in part.jobs(bed)]

    def grade(self, bed: Testbed, outcome: Outcome) -> list[Check]:
        checks = [_installed(bed.plan, outcome)] if bed.plan.wheels else []
        return checks + [check for part in self.parts for check in part.grade(bed, outcome)]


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


def smoke(bed: Testbed, suite: Suite, runner: Runner, installer: Installer) -> list[Check]:
    """Run the suite on this machine, and grade it."""
    # The conformance cases are slow, so they run apart, and no other failure repeats them.
    others = suite.model_copy(update={"conformance": ConformanceCases()})

    def attempt(using: Installer) -> list[Check]:
        try:
            return others.grade(bed, run_jobs(bed, others.jobs(bed), runner, using))
        except NotInstallable as error:
            return not_installed(bed.plan, error)

    checks = _confirmed(attempt, bed.plan.not_run, installer)
    if any(check.kind == "conformance" for check in checks):  # Nothing could be run.
        return checks
    return checks + _conform(bed, suite.conformance, runner, installer)


def _conform(
    bed: Testbed, cases: ConformanceCases, runner: Runner, installer: Installer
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
        return cases.grade(bed, run_jobs(bed, jobs, runner, using, title))

    def not_run(reason: str, remedy: str) -> list[Check]:
        return [Check.not_run("conformance", reason, remedy, kind="conformance")]

    if cases.level == "quick":
        return _confirmed(attempt, not_run, installer)
    with installer.disposable([plan.recipe.project]) as new:  # Then a failure needs no second run.
        try:
            return attempt(new)
        except CannotRun as error:
            return not_run(error.message, error.remedy)


def _confirmed(
    attempt: Callable[[Installer], list[Check]],
    not_run: Callable[[str, str], list[Check]],
    installer: Installer,
) -> list[Check]:
    """After a failure in a cached environment, try a new one. If that cannot run, it stands."""
    latest: list[Check] = []

    def tried(using: Installer) -> list[Check]:
        nonlocal latest
        try:
            latest = attempt(using)
        except CannotRun as error:
            latest = latest or not_run(error.message, error.remedy)
        return latest

    checks, cleared = installer.confirmed(
        tried, lambda checks: {check.name for check in checks if check.status == "failed"}
    )
    if cleared:  # A failure that comes and goes would look the same, so the report keeps it.
        note = f"; {', '.join(sorted(cleared))} failed in a cached environment, but not in this one"
        checks[0] = checks[0].model_copy(update={"detail": checks[0].detail + note})
    return checks


def run_jobs(
    bed: Testbed,
    jobs: Sequence[Job],
    runner: Runner,
    installer: Installer,
    title: str = "Running the checks",
) -> Outcome:
    """Raises CannotRun or NotInstallable if the set's own environment cannot be made."""
    usual = runner.interpreter(bed.contents(SET), bed.plan.python, installer)

    def enter(name: str) -> Interpreter:
        if bed.is_served_by(name, usual.installed):
            return usual
        try:
            return runner.interpreter(bed.contents(name), bed.plan.python, installer)
        except (NotInstallable, DownloadFailed) as error:
            raise bed.refusal(name, error) from error

    key = key_of(sorted(bed.plan.wheels.values()), usual.installed, str(runner.capabilities))
    with installer.progress.task(title) as advance:
        return drive(jobs, enter, runner.capabilities, installer.cache, key, advance)


def reproduce(patch: Patch, plan: SmokePlan, installer: Installer, host: Host) -> Reproduction:
    """Run one reproducer and its control, in an environment that is deleted afterwards."""
    assert patch.spec.reproducer
    requires = patch.spec.reproducer.requires

    def attempt(using: Installer) -> Reproduction:
        try:
            runner = runner_for(plan.recipe, host)
            bed = Testbed(plan, runner.capabilities, requires=requires)
            jobs = bed.reproducer_jobs(patch, always_control=True)
            outcome = run_jobs(bed, jobs, runner, using, f"Running the reproducer of {patch.name}")
            return reproduction_of(patch, outcome.results)
        except CannotRun as error:
            return Reproduction(BugState.CANNOT_RUN, f"{error.message} {error.remedy}")
        except NotInstallable as error:
            return Reproduction(BugState.BROKEN, f"The set does not install: {error.message}")

    with installer.disposable([wheel.project for wheel in plan.artifacts]) as once:
        return once.confirmed(attempt, lambda seen: {str(seen.verdict)} & {BugState.BROKEN})[0]


def not_installed(plan: SmokePlan, error: NotInstallable) -> list[Check]:
    others = [c for c in plan.not_run("The set does not install.") if c.kind != "install"]
    return [_install_check(error.message, status="failed", remedy=error.remedy), *others]


def _installed(plan: SmokePlan, outcome: Outcome) -> Check:
    """Dependencies float, so a later failure may be theirs: record which ones were used."""
    own = {wheel.project for wheel in plan.artifacts}
    others = {n: version for n, version in sorted(outcome.installed[SET].items()) if n not in own}
    listed = ", ".join(f"{name} {version}" for name, version in others.items())
    return _install_check(f"with {listed or 'no other package'}", packages=others)


def _install_check(detail: str, **more: object) -> Check:
    usual = {"name": "install", "kind": "install", "status": "passed", "detail": detail}
    return Check.model_validate({**usual, "evidence": Evidence.INSPECTED, **more})
