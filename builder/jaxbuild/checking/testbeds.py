"""The environments and the jobs that follow from a set and the machine that is to test it."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Protocol

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxbuild.checking.grading import Grader
from jaxbuild.checking.runners import Capabilities
from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.checks import Probe
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.privacy import hide_private
from jaxbuild.formats.report import Check
from jaxbuild.formats.wheel_set import EnvironmentSpec, WheelFile, WheelSet
from jaxbuild.support.errors import DownloadFailed, JaxbuildError, MachineLacks
from jaxbuild.support.text import parse_json
from jaxbuild.target.devices import CannotRun
from jaxbuild.target.driver import SET, Job, Outcome
from jaxbuild.tools.compatibility import Target, parse_requirements
from jaxbuild.tools.wheels.provenance import is_ours, sbom_path
from jaxbuild.tools.wheels.wheel import Wheel, requirements_in

NO_TIMEOUT = 7 * 24 * 3600
"""For a job whose probe itself stops a case that hangs."""


@dataclass(frozen=True)
class Variant:
    """How an environment differs from the set's own."""

    requires: tuple[str, ...] = ()
    stock: bool = False
    """Whether it has upstream's wheels in place of those that we changed."""
    before: date | None = None
    """It has no dependency that was published after this day."""
    with_libraries: bool = False
    """Whether it has the vendor's libraries, even if there is no device."""

    @property
    def name(self) -> str:
        """What jobs and a kit's stored results call the environment. It is never parsed."""
        name = "stock" if self.stock else SET
        if self.requires:
            name += f" with {', '.join(map(hide_private, self.requires))}"
        if self.before:
            name += f" as of {self.before}"
        if self.with_libraries:
            name += " with its libraries"
        return name


@dataclass(frozen=True)
class Testbed:
    """A set on one kind of machine. It describes environments and jobs, and runs nothing."""

    __test__ = False  # Not for pytest to collect.

    wheel_set: WheelSet
    capabilities: Capabilities
    borrowed: Mapping[str, str] | None = None
    """The version of each project, if the packages are someone else's and none can be added."""
    requires: Sequence[str] = ()
    """Added to every environment."""
    is_kit: bool = False
    _variants: dict[str, Variant] = field(default_factory=lambda: {SET: Variant()})

    @property
    def grader(self) -> Grader:
        return Grader(self.wheel_set.recipe.checks, self.capabilities)

    def placed_in(self, variant: Variant, job: Job) -> Job:
        """The job, to be run in such an environment. That is made only if the job runs."""
        self._variants.setdefault(variant.name, variant)
        return replace(job, environment=variant.name)

    def spec_of(self, name: str) -> EnvironmentSpec:
        """What the environment that a job names holds."""
        variant = self._variants[name]
        requires = [*self.requires, *variant.requires]
        as_for_device = self.capabilities.has_device or variant.with_libraries
        spec = environment_for(self.wheel_set, as_for_device, requires)
        if variant.stock:
            spec = _with_stock_wheels(spec, self.wheel_set.wheels)
        if variant.before:
            spec = replace(spec, before=variant.before)
        return self._with_versions(spec, variant)

    def _with_versions(self, spec: EnvironmentSpec, variant: Variant) -> EnvironmentSpec:
        """So that every check runs with the versions that the set's install files will have."""
        pins = self.wheel_set.pins
        if not pins:
            if variant.stock:
                return spec
            others = [text for text in self.wheel_set.tests.packages if text not in spec.requires]
            return replace(spec, beside=tuple(others))
        has_their_date = variant.before in (None, pins.tests.as_of)
        has_their_packages = {*self.requires, *variant.requires} <= set(pins.tests.packages)
        if has_their_date and has_their_packages and not variant.stock:
            return replace(spec, locked=pins.files)
        return replace(spec, preferred=pins.versions)

    def is_served_by(self, name: str, installed: Mapping[str, str]) -> bool:
        """Whether the set's own environment, which has `installed`, will do for this one."""
        variant = self._variants[name]
        if variant.stock or variant.before not in (None, self.wheel_set.own_tests.as_of):
            return False
        if variant.with_libraries and not self.capabilities.has_device:
            return False
        return not self.unmet(variant.requires, installed)

    def refusal(self, name: str, error: JaxbuildError) -> JaxbuildError:
        """What to raise if an environment cannot be made. CannotRun fails only its own jobs."""
        if isinstance(error, DownloadFailed) and not self._variants[name].stock:
            return error
        return CannotRun(hide_private(error.message), error.remedy, output=error.output)

    def lacking(self, requirements: Sequence[str]) -> list[str]:
        """Those of the requirements that are not met, and cannot be installed either."""
        if self.borrowed is None:
            return []
        return self.unmet(requirements, self.borrowed)

    def unmet(self, requirements: Sequence[str], installed: Mapping[str, str]) -> list[str]:
        """Those of the requirements that apply here, and that nothing installed meets."""
        target = Target(self.wheel_set.recipe.platform, self.wheel_set.python)

        unmet = []
        for text in requirements:
            wanted = Requirement(text)
            is_wanted = target.needs(wanted, None) and text not in unmet
            if is_wanted and not self._is_met(wanted, installed):
                unmet.append(text)
        return unmet

    def _is_met(self, wanted: Requirement, installed: Mapping[str, str]) -> bool:
        version = installed.get(canonicalize_name(wanted.name))
        if not version:
            return False
        # A version does not show an extra or an origin, so those are installed if they can be.
        if self.borrowed is None and (wanted.extras or wanted.url):
            return False
        return wanted.specifier.contains(version, prereleases=True)

    def job(self, name: str, script: Path, *arguments: str, **env: str) -> Job:
        checks = self.wheel_set.recipe.checks
        usual = checks.env_without_device
        if self.capabilities.has_device:
            usual = checks.env_with_device
        timeout = checks.timeout
        if self.capabilities.behind_emulator:
            timeout *= 3
        return Job(name, str(script), timeout, arguments, usual | env)

    def probe_job(self, name: str, probe: Probe, *, decisive: bool = False) -> Job:
        order = {
            "schema": 1,
            "reports": probe.reports,
            "leave_out": probe.leave_out,
            "device": self.capabilities.has_device,
            "emulated": self.capabilities.behind_emulator,
            "lacks": self.lacking(probe.requires),
        }
        job = self.job(name, probe.path)
        options = json.dumps({**probe.options, **order})
        env = {**job.env, **probe.env, "JAXBUILD_PROBE": options}
        return replace(job, env=env, decisive=decisive)

    def reproducer_jobs(self, patch: Patch, *, always_control: bool = False) -> list[Job]:
        """Without `always_control`, the control runs only when there is a failure to interpret."""
        assert patch.spec.reproducer
        script = patch.folder / patch.spec.reproducer.script
        requires = [text for text in patch.spec.reproducer.requires if text not in self.requires]
        variant = Variant(tuple(requires))
        fault = self.placed_in(variant, self.job(f"{patch.name} fault", script, "fault"))
        control = self.placed_in(variant, self.job(f"{patch.name} control", script, "control"))
        unless_passed = None if always_control else fault.name
        return [replace(fault, decisive=True), replace(control, unless_passed=unless_passed)]


class Part(Protocol):
    """A source of checks. A kit runs the jobs elsewhere, so they are all known beforehand."""

    def jobs(self, bed: Testbed) -> list[Job]: ...

    def grade(self, bed: Testbed, outcome: Outcome) -> list[Check]:
        """It runs nothing, and reads nothing but the set, the part itself and `outcome`."""


def environment_for(
    wheel_set: WheelSet, device: bool, requires: Sequence[str] = ()
) -> EnvironmentSpec:
    """The set, with what its probes need on a machine that has the recipe's device, or lacks it."""
    recipe = wheel_set.recipe
    wanted = set(requires)
    for probe in wheel_set.probes(device).values():
        wanted.update(probe.requires)
    indexes = _vendor_indexes(wheel_set)
    spec = EnvironmentSpec(wheel_set.artifacts, recipe.extra, tuple(sorted(wanted)), indexes)
    if wheel_set.tests.packages:
        # Like pip, it builds a user's package that has no wheel. It never compiles NumPy.
        spec = replace(spec, only_binary=tuple(sorted(requirements_of(wheel_set))))
    if not wheel_set.pins:
        spec = replace(spec, before=wheel_set.tests.as_of)
    if device or not recipe.checks.device:
        return spec
    # The vendor's libraries are gigabytes, and of no use without the device.
    needless = set()
    for name in requirements_of(wheel_set):
        if any(fnmatchcase(name, glob) for glob in recipe.checks.device_packages):
            needless.add(name)
    needless -= {canonicalize_name(Requirement(text).name) for text in wanted}
    needless -= {wheel.name for wheel in wheel_set.wheels}
    return replace(spec, extra=None, without=tuple(sorted(needless)))


def _vendor_indexes(wheel_set: WheelSet) -> tuple[str, ...]:
    """A vendor's wheel may depend on others that only its index has. A placeholder does not."""
    indexes = set()
    for wheel in wheel_set.wheels:
        rule = wheel_set.recipe.wheels.get(wheel.name)
        if not rule or not rule.index:
            continue
        if not rule.versions or wheel.version in rule.versions:
            indexes.add(rule.index)
    return tuple(sorted(indexes))


def _with_stock_wheels(spec: EnvironmentSpec, wheels: Sequence[WheelFile]) -> EnvironmentSpec:
    files, requires = [], list(spec.requires)
    for wheel in wheels:
        if not wheel.is_ours:
            files.append(wheel.artifact)
        elif wheel.stock:
            files.append(wheel.stock)
        else:  # We built it, so take upstream's build of that version.
            requires.append(f"{wheel.name}==={wheel.version.public}")
    extra = spec.extra
    if extra and wheels[0].is_ours and not wheels[0].stock:
        requires.append(f"{wheels[0].name}[{extra}]")
        extra = None
    return replace(spec, wheels=tuple(files), extra=extra, requires=tuple(requires))


def requirements_of(wheel_set: WheelSet) -> dict[str, list[str]]:
    """The wheels' requirements, by the project that each names."""
    found: dict[str, list[str]] = {}
    for path in wheel_set.paths:
        with Wheel(path) as wheel:
            for line in parse_requirements(requirements_in(wheel.metadata)):
                found.setdefault(canonicalize_name(line.name), []).append(str(line))
    return found


def lacking_in_kit(requirements: Sequence[str]) -> MachineLacks:
    names = ", ".join(requirements)
    return MachineLacks(
        f"The Python that ran the kit lacks {names}, so its results do not count.",
        "Install that there, or make the kit without --changed-only.",
    )


def with_stock(file: WheelFile) -> WheelFile:
    """The file, with what the wheel itself says of its origin."""
    with Wheel(file.path) as wheel:
        if not is_ours(wheel.version):
            return file
        return replace(file, is_ours=True, stock=_stock_of(wheel))


def _stock_of(wheel: Wheel) -> Artifact | None:
    """The wheel that its first SBOM names."""
    first = sbom_path(wheel.dist_info, ())
    if first not in wheel.paths():
        return None
    with suppress(LookupError, TypeError, ValueError):
        sbom = parse_json(wheel.read(first))
        origin = sbom["metadata"]["component"]["pedigree"]["ancestors"][0]
        name, sha256 = origin["name"], origin["hashes"][0]["content"]
        if re.fullmatch(r"[\w.+!-]+\.whl", name) and re.fullmatch("[0-9a-f]{64}", sha256):
            return Artifact(name, sha256)
    return None
