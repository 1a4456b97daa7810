"""What the smoke stage is to test, and the environments and jobs that follow from that."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.checking.grading import Grader
from jaxbuild.checking.runners import Capabilities
from jaxbuild.checking.via import Via
from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.checks import Probe
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.check_scripts import CheckScript
from jaxbuild.formats.privacy import hide_private
from jaxbuild.formats.report import Check, ConformanceLevel
from jaxbuild.formats.wheel_set import EnvironmentSpec
from jaxbuild.support.errors import BadInput, DownloadFailed, JaxbuildError, MachineLacks
from jaxbuild.support.host import Python
from jaxbuild.support.text import parse_json
from jaxbuild.target.devices import CannotRun
from jaxbuild.target.driver import SET, Job, Outcome
from jaxbuild.tools.compatibility import Target, parse_requirements
from jaxbuild.tools.context import Context
from jaxbuild.tools.wheels.provenance import is_ours, sbom_path
from jaxbuild.tools.wheels.wheel import Wheel, requirements_in


@dataclass(frozen=True)
class Tests:
    """What the user asks for, besides the recipe's checks."""

    __test__ = False  # Not for pytest to collect.

    packages: tuple[str, ...] = ()
    """Requirements to install beside the set, and to import."""
    scripts: tuple[CheckScript, ...] = ()
    via: Via | None = None
    """How to reach the machine that is to run all the checks."""
    conformance: ConformanceLevel | None = "none"
    """None leaves the choice to `SmokePlan.conformance`."""
    nightly_index: str | None = field(default=None, repr=False)
    """Where the stock wheels of a nightly are, for the expected values."""
    as_of: date | None = None
    """Packages that were published after this day are passed over."""

    def __post_init__(self) -> None:
        for text in self.packages:
            try:
                Requirement(text)
            except InvalidRequirement as error:
                raise BadInput(
                    f"--with: '{text}' is not a requirement.",
                    "Write it as for pip, such as flax or 'flax<0.10'.",
                ) from error
        stems = [script.stem for script in self.scripts]
        for stem in stems:
            if stems.count(stem) > 1:
                raise BadInput(
                    f"--check: two scripts would both be called check:{stem}.",
                    "Rename one of them.",
                )

    @staticmethod
    def project_of(requirement: str) -> str:
        """It also reads a requirement whose URL has been hidden."""
        return canonicalize_name(re.split(r"[^\w.-]", requirement.strip())[0])

    def added_to(self, own: Self) -> Self:
        """These tests, and those of a set's `own` that they do not replace by name."""
        projects = set(map(self.project_of, self.packages))
        stems = {script.stem for script in self.scripts}
        packages = [text for text in own.packages if self.project_of(text) not in projects]
        scripts = [script for script in own.scripts if script.stem not in stems]
        return replace(
            self,
            packages=(*packages, *self.packages),
            scripts=(*scripts, *self.scripts),
            as_of=self.as_of or own.as_of,
        )

    def check_packages(self, context: Context) -> None:
        """A misspelt name is bad input, and should not wait for the end of a long build."""
        for wanted in map(Requirement, () if context.settings.offline else self.packages):
            name = canonicalize_name(wanted.name)
            if not wanted.url and not context.fetcher.indexes.files(name):
                raise BadInput(
                    f"--with: no index has a project named {wanted.name}.",
                    "Check the name, or say where it is with --index-url or --find-links.",
                )


@dataclass(frozen=True)
class Pins:
    """The dependencies that a lock or a set has chosen."""

    files: tuple[Artifact, ...]
    tests: Tests
    """The packages and the date that they were chosen for, and the set's own scripts."""

    @property
    def versions(self) -> dict[str, str]:
        return {file.project: str(file.version) for file in self.files}


@dataclass(frozen=True)
class SmokePlan:
    recipe: Recipe
    release: Version
    python: Python
    wheels: Mapping[Path, str]
    """Each with its sha256, and the project's first. Empty for an environment that exists."""
    patches: Sequence[Patch] = ()
    """Those whose bugs to look for."""
    remedies: Mapping[str, str] = field(default_factory=dict)
    """For each of those patches that the wheels do not carry, how to get wheels that do."""
    tests: Tests = field(default_factory=Tests)
    pins: Pins | None = None
    """None if the dependencies are still to be chosen."""

    @property
    def artifacts(self) -> tuple[Artifact, ...]:
        return tuple(Artifact(p.name, h, (p.resolve().as_uri(),)) for p, h in self.wheels.items())

    @cached_property
    def stock(self) -> dict[str, Artifact | None]:
        """For each project that we changed, the wheel that was patched. None if it was built."""
        found = {}
        for path in self.wheels:
            with Wheel(path) as wheel:
                if is_ours(wheel.version):
                    found[wheel.name] = _stock_of(wheel)
        return found

    @property
    def conformance(self) -> ConformanceLevel:
        """By default, a binary that jaxbuild made gets the sample: nobody else has tested it."""
        if self.tests.conformance:
            return self.tests.conformance
        binaries = (w for w in self.artifacts if not w.file.endswith("-none-any.whl"))
        return "none" if all(self.stock.get(w.project, w) for w in binaries) else "quick"

    def probes(self, device: bool) -> dict[str, Probe]:
        return self.recipe.checks.probes_for(self.recipe.platform, self.release, device)

    def probe_checks(self, device: bool) -> list[str]:
        probes = self.probes(device).items()
        return [probe.prefix + check for name, probe in probes for check in probe.reports or [name]]

    def not_run(self, reason: str, remedy: str | None = None) -> list[Check]:
        """The checks that the target's own machine would run, each as `not-run`."""
        kinds = dict.fromkeys(self.probe_checks(device=True), "probe")
        kinds |= {f"patch:{patch.name}": "patch" for patch in self.patches if patch.spec.reproducer}
        kinds = kinds or {"install": "install"}
        kinds |= {} if self.conformance == "none" else {"conformance": "conformance"}
        packages = (canonicalize_name(Requirement(text).name) for text in self.tests.packages)
        kinds |= {f"with:{name}": "user" for name in packages}
        kinds |= {f"check:{script.stem}": "user" for script in self.tests.scripts}
        return [Check.not_run(name, reason, remedy, kind=kind) for name, kind in kinds.items()]

    def contents(self, device: bool, requires: Sequence[str] = ()) -> EnvironmentSpec:
        recipe, wheels = self.recipe, self.artifacts
        wanted = {*requires, *(text for p in self.probes(device).values() for text in p.requires)}
        rules = [(rule, w.version) for w in wheels if (rule := recipe.wheels.get(w.project))]
        # A vendor's wheel may depend on others that only its index has. A placeholder does not.
        indexes = {r.index for r, found in rules if r.index and found in (r.versions or [found])}
        contents = EnvironmentSpec(
            wheels, recipe.extra, tuple(sorted(wanted)), tuple(sorted(indexes))
        )
        if self.tests.packages:
            # Like pip, it builds a user's package that has no wheel. It never compiles NumPy.
            contents = replace(contents, only_binary=tuple(sorted(self.dependencies())))
        if not self.pins:
            contents = replace(contents, before=self.tests.as_of)
        if device or not recipe.checks.device:
            return contents
        # The vendor's libraries are gigabytes, and of no use without the device.
        globs = recipe.checks.device_packages
        needless = {n for n in self.dependencies() if any(fnmatchcase(n, glob) for glob in globs)}
        needless -= {canonicalize_name(Requirement(text).name) for text in wanted}
        needless -= {wheel.project for wheel in wheels}
        return replace(contents, extra=None, without=tuple(sorted(needless)))

    def dependencies(self) -> dict[str, list[str]]:
        """The wheels' requirements, by the project that each names."""
        found: dict[str, list[str]] = {}
        for path in self.wheels:
            with Wheel(path) as wheel:
                for line in parse_requirements(requirements_in(wheel.metadata)):
                    found.setdefault(canonicalize_name(line.name), []).append(str(line))
        return found


@dataclass(frozen=True)
class _Variant:
    """How an environment differs from the set's own."""

    requires: tuple[str, ...] = ()
    stock: bool = False
    before: date | None = None


@dataclass(frozen=True)
class Testbed:
    """A plan on one kind of machine. It describes environments and jobs, and runs nothing."""

    __test__ = False  # Not for pytest to collect.

    plan: SmokePlan
    capabilities: Capabilities
    borrowed: Mapping[str, str] | None = None
    """The version of each project, if the packages are someone else's and none can be added."""
    requires: Sequence[str] = ()
    """Added to every environment."""
    is_kit: bool = False
    _variants: dict[str, _Variant] = field(default_factory=lambda: {SET: _Variant()})

    @property
    def grader(self) -> Grader:
        return Grader(self.plan.recipe.checks, self.capabilities)

    def environment(
        self, requires: Sequence[str] = (), stock: bool = False, before: date | None = None
    ) -> str:
        """The name of an environment, for a job. It is made only if such a job runs.

        With `stock`, it has upstream's wheels in place of those that we changed. With `before`,
        it has no dependency that was published after that day.
        """
        name = "stock" if stock else SET
        name += f" with {', '.join(map(hide_private, requires))}" if requires else ""
        name += f" as of {before}" if before else ""
        self._variants.setdefault(name, _Variant(tuple(requires), stock, before))
        return name

    def contents(self, name: str) -> EnvironmentSpec:
        variant, stock = self._variants[name], self.plan.stock
        requires = [*self.requires, *variant.requires]
        contents = self.plan.contents(self.capabilities.has_device, requires)
        if variant.stock:
            wheels, more = [], []
            for wheel in contents.wheels:
                if original := stock.get(wheel.project, wheel):
                    wheels.append(original)
                else:  # We built it, so take upstream's build of that version.
                    more.append(f"{wheel.project}==={wheel.version.public}")
            if contents.extra and not stock.get(project := contents.wheels[0].project, True):
                more.append(f"{project}[{contents.extra}]")
                contents = replace(contents, extra=None)
            contents = replace(contents, wheels=tuple(wheels), requires=(*contents.requires, *more))
        if variant.before:
            contents = replace(contents, before=variant.before)
        return self._with_versions(contents, variant)

    def _with_versions(self, contents: EnvironmentSpec, variant: _Variant) -> EnvironmentSpec:
        """So that every check runs with the versions that the set's install files will have."""
        pins = self.plan.pins
        if not pins:
            others = [text for text in self.plan.tests.packages if text not in contents.requires]
            return contents if variant.stock else replace(contents, beside=tuple(others))
        has_their_date = variant.before in (None, pins.tests.as_of)
        has_their_packages = {*self.requires, *variant.requires} <= set(pins.tests.packages)
        if has_their_date and has_their_packages and not variant.stock:
            return replace(contents, locked=pins.files)
        return replace(contents, preferred=pins.versions)

    def is_served_by(self, name: str, installed: Mapping[str, str]) -> bool:
        """Whether the set's own environment, which has `installed`, will do for this one."""
        variant = self._variants[name]
        own = self.plan.pins.tests if self.plan.pins else self.plan.tests
        if variant.stock or variant.before not in (None, own.as_of):
            return False
        return not self.unmet(variant.requires, installed)

    def refusal(self, name: str, error: JaxbuildError) -> JaxbuildError:
        """What to raise if an environment cannot be made. CannotRun fails only its own jobs."""
        if isinstance(error, DownloadFailed) and not self._variants[name].stock:
            return error
        return CannotRun(hide_private(error.message), error.remedy)

    def lacking(self, requirements: Sequence[str]) -> list[str]:
        """Those of the requirements that are not met, and cannot be installed either."""
        return [] if self.borrowed is None else self.unmet(requirements, self.borrowed)

    def unmet(self, requirements: Sequence[str], installed: Mapping[str, str]) -> list[str]:
        """Those of the requirements that apply here, and that nothing installed meets."""
        target = Target(self.plan.recipe.platform, self.plan.python)

        def is_met(wanted: Requirement) -> bool:
            found = installed.get(canonicalize_name(wanted.name))
            # A version does not show an extra or an origin, so those are installed if they can be.
            exact = self.borrowed is not None or not (wanted.extras or wanted.url)
            return bool(found and exact and wanted.specifier.contains(found, prereleases=True))

        wanted = {text: Requirement(text) for text in requirements}
        return [text for text, r in wanted.items() if target.needs(r, None) and not is_met(r)]

    def job(self, name: str, script: Path, *arguments: str, **env: str) -> Job:
        checks, can = self.plan.recipe.checks, self.capabilities
        usual = checks.env_with_device if can.has_device else checks.env_without_device
        timeout = checks.timeout * (3 if can.behind_emulator else 1)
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
        fault, control = (
            replace(
                self.job(f"{patch.name} {m}", script, m), environment=self.environment(requires)
            )
            for m in ("fault", "control")
        )
        unless_passed = None if always_control else fault.name
        return [replace(fault, decisive=True), replace(control, unless_passed=unless_passed)]


class Part(Protocol):
    """A source of checks. A kit runs the jobs elsewhere, so they are all known beforehand."""

    def jobs(self, bed: Testbed) -> list[Job]: ...

    def grade(self, bed: Testbed, outcome: Outcome) -> list[Check]:
        """It runs nothing, and reads nothing but the plan, the part itself and `outcome`."""


def lacking_in_kit(requirements: Sequence[str]) -> MachineLacks:
    names = ", ".join(requirements)
    return MachineLacks(
        f"The Python that ran the kit lacks {names}, so its results do not count.",
        "Install that there, or make the kit without --changed-only.",
    )


def _stock_of(wheel: Wheel) -> Artifact | None:
    """The wheel that its first SBOM names."""
    first = sbom_path(wheel.dist_info, ())
    with suppress(LookupError, TypeError, ValueError):
        sbom = parse_json(wheel.read(first)) if first in wheel.paths() else {}
        origin = sbom["metadata"]["component"]["pedigree"]["ancestors"][0]
        name, sha256 = origin["name"], origin["hashes"][0]["content"]
        if re.fullmatch(r"[\w.+!-]+\.whl", name) and re.fullmatch("[0-9a-f]{64}", sha256):
            return Artifact(name, sha256)
    return None
