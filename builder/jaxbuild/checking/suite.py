"""Which jobs test a set, and the checks that their results give. Nothing here runs anything."""

import re
from collections.abc import Collection, Sequence
from typing import Self

from packaging.utils import canonicalize_name
from pydantic import BaseModel

from jaxbuild.checking.conformance import ComputeExpected, ConformanceCases
from jaxbuild.checking.grading import BugState, Reproduction, reproduction_of
from jaxbuild.checking.known_bugs import FixedBugs
from jaxbuild.checking.numerics import NumericsCases
from jaxbuild.checking.patched_modules import PatchedModules
from jaxbuild.checking.testbeds import Part, Testbed, lacking_in_kit
from jaxbuild.checking.user_tests import UserTests
from jaxbuild.checking.vendor_libraries import VendorLibraries
from jaxbuild.formats.catalog.patches import RequirementsEdit
from jaxbuild.formats.privacy import hide_private
from jaxbuild.formats.report import Blame, Check, Evidence, any_failed
from jaxbuild.formats.wheel_set import Tests, WheelSet
from jaxbuild.support.errors import DownloadFailed
from jaxbuild.target.driver import SET, SKIPPED, Job, Outcome
from jaxbuild.tools.context import Context
from jaxbuild.tools.known_failures import machine_fault_in
from jaxbuild.tools.venvs import NotInstallable


class Suite(BaseModel):
    """The parts that test a set, with what had to be looked up for them.

    It is saved in a kit and comes back with the results, so grading looks nothing up. A field
    that only `jobs` reads, such as a local path, is excluded from that.
    """

    patched_modules: PatchedModules
    user_tests: UserTests
    conformance: ConformanceCases
    libraries: VendorLibraries = VendorLibraries()
    fixed_bugs: FixedBugs = FixedBugs()
    numerics: NumericsCases = NumericsCases()

    @classmethod
    def find(cls, wheel_set: WheelSet, context: Context, compute: ComputeExpected) -> Self:
        return cls(
            patched_modules=PatchedModules.find(wheel_set, context.fetcher),
            user_tests=UserTests.find(wheel_set, context),
            conformance=ConformanceCases.find(wheel_set, context, compute),
            libraries=VendorLibraries.find(wheel_set, context),
            fixed_bugs=FixedBugs.find(wheel_set),
            numerics=NumericsCases.find(wheel_set),
        )

    @property
    def parts(self) -> list[Part]:
        return [
            _Probes(),
            self.fixed_bugs,  # It is the longest, so it starts early.
            self.libraries,
            self.patched_modules,
            _Reproducers(),
            self.user_tests,
            self.conformance,
            self.numerics,
        ]

    def jobs(self, bed: Testbed) -> list[Job]:
        jobs = []
        for part in self.parts:
            jobs += part.jobs(bed)
        return jobs

    def grade(self, bed: Testbed, outcome: Outcome) -> list[Check]:
        checks = []
        if bed.wheel_set.wheels:
            checks.append(_installed(bed.wheel_set, outcome))
        for part in self.parts:
            checks += part.grade(bed, outcome)
        return checks


class _Probes:
    def jobs(self, bed: Testbed) -> list[Job]:
        probes = bed.wheel_set.probes(bed.capabilities.has_device)
        return [bed.probe_job(f"probe {n}", probe, decisive=True) for n, probe in probes.items()]

    def grade(self, bed: Testbed, outcome: Outcome) -> list[Check]:
        checks = self._for_the_missing_device(bed)
        probes = bed.wheel_set.probes(bed.capabilities.has_device)
        for name, probe in sorted(probes.items(), key=lambda item: bool(item[1].prefix)):
            found = bed.grader.probe(name, probe, outcome.results[f"probe {name}"])
            if any_failed(found) and bed.wheel_set.wheels:
                lacking = bed.lacking(probe.requires)
                if lacking:
                    raise lacking_in_kit(lacking)  # The cause may be that, or the wheels.
            checks += found
        return checks

    def _for_the_missing_device(self, bed: Testbed) -> list[Check]:
        device = bed.wheel_set.recipe.checks.device
        if not device or bed.capabilities.has_device:
            return []
        running = bed.wheel_set.probe_checks(device=False)
        missed = [name for name in bed.wheel_set.probe_checks(device=True) if name not in running]
        reason = f"There is no {device.name}."
        if bed.capabilities.description and not bed.capabilities.is_newer:
            reason = f"There is no {device.name} under {bed.capabilities.description}."
        return [Check.not_run(name, reason, device.remedy) for name in missed]


class _Reproducers:
    def jobs(self, bed: Testbed) -> list[Job]:
        jobs = []
        for patch in bed.wheel_set.patches:
            reproducer = patch.spec.reproducer
            if reproducer and not bed.lacking(reproducer.requires):
                jobs += bed.reproducer_jobs(patch)
        return jobs

    def grade(self, bed: Testbed, outcome: Outcome) -> list[Check]:
        checks = []
        for patch in bed.wheel_set.patches:
            if not patch.spec.reproducer:
                continue
            needs = ", ".join(bed.lacking(patch.spec.reproducer.requires))
            if needs:
                seen = Reproduction(BugState.CANNOT_RUN, f"Its reproducer needs {needs}.")
            else:
                seen = reproduction_of(patch, outcome.results)
            checks.append(
                bed.grader.reproducer(patch, seen, bed.wheel_set.remedies.get(patch.name))
            )
        return checks


def blame_an_unfit_machine(
    checks: list[Check], outcome: Outcome, users_jobs: Collection[str]
) -> list[Check]:
    """If one of the recipe's checks met a fault of the machine, no failure is the wheels'."""
    failed = [check for check in checks if check.blame == "wheels" and check.kind != "user"]
    if not failed:
        return checks
    texts = [check.detail for check in failed]
    for name, result in outcome.results.items():
        has_failed = not result.ok and result.returncode != SKIPPED
        if has_failed and name not in users_jobs:
            texts.append(result.tail)
    for text in texts:
        remedy = machine_fault_in(text)
        if remedy:
            return move_blame(checks, "machine", remedy)
    return checks


def move_blame(checks: Sequence[Check], blame: Blame, remedy: str) -> list[Check]:
    """The checks, with every failure that was the wheels' given to another."""
    moved = []
    for check in checks:
        if check.blame == "wheels":
            check = check.model_copy(update={"blame": blame, "remedy": remedy})
        moved.append(check)
    return moved


def not_installed(wheel_set: WheelSet, error: NotInstallable) -> list[Check]:
    """Raises DownloadFailed if the dependencies had been chosen, since they did fit the wheels."""
    if wheel_set.pins and wheel_set.pins.files:
        raise DownloadFailed(
            f"The set's dependencies cannot be installed here: {error.message}",
            "Name an index that has those files, or build the set again to choose others.",
            output=error.output,
        ) from error
    blame, remedy = "wheels", error.remedy
    named = set(map(canonicalize_name, re.findall(r"[\w.-]+", error.message)))
    if wheel_set.tests.as_of:
        blame = "test"
        remedy = "Give --as-of a later date. It also needs an index that gives upload times."
    elif error.is_lack_of_files and named.isdisjoint(_required_by_patches(wheel_set)):
        blame = "machine"
        remedy = "Name an index that has what the wheels require, with --index-url or --find-links."
    others = [c for c in wheel_set.not_run("The set does not install.") if c.kind != "install"]
    detail, output = hide_private(error.message), hide_private(error.output)
    failed = _install_check(detail, status="failed", blame=blame, remedy=remedy, output=output)
    return [failed, *others]


def _required_by_patches(wheel_set: WheelSet) -> set[str]:
    projects: set[str] = set()
    for patch in wheel_set.patches:
        for edit in patch.spec.edits:
            if isinstance(edit, RequirementsEdit):
                projects.update(map(Tests.project_of, edit.require))
    return projects


def _installed(wheel_set: WheelSet, outcome: Outcome) -> Check:
    """Dependencies float, so a later failure may be theirs: record which ones were used."""
    own = {wheel.project for wheel in wheel_set.artifacts}
    others = {n: version for n, version in sorted(outcome.installed[SET].items()) if n not in own}
    listed = ", ".join(f"{name} {version}" for name, version in others.items())
    return _install_check(f"with {listed or 'no other package'}", packages=others)


def _install_check(detail: str, **more: object) -> Check:
    usual = {"name": "install", "kind": "install", "status": "passed", "detail": detail}
    return Check.model_validate({**usual, "evidence": Evidence.INSPECTED, **more})
