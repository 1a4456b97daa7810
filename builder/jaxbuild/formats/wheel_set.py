"""A set of wheels that exist, the tests that it is to get, and what its environments hold."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.bugs import Bug, load_bugs
from jaxbuild.formats.catalog.checks import LIBRARIES, IssueRule, LibraryCheck, Probe
from jaxbuild.formats.catalog.patches import Patch, fixes_of
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.check_scripts import CheckScript
from jaxbuild.formats.report import KNOWN_BUGS, NUMERICS, RARE_BUGS, Check, ConformanceLevel
from jaxbuild.support.errors import BadInput, MachineLacks
from jaxbuild.support.host import Python
from jaxbuild.support.wording import some


@dataclass(frozen=True)
class WheelFile:
    """One wheel on this machine. A route gives the first three fields."""

    path: Path
    sha256: str
    seen: Mapping[str, object] = field(default_factory=dict)
    """Fields of the wheel's record that only the build could fill in."""
    patches: tuple[str, ...] = ()
    """The names of those that it carries."""
    is_ours: bool = False
    """Whether jaxbuild patched or built it."""
    stock: Artifact | None = None
    """The wheel that was patched to make it. None if it was built, or is not ours."""
    requires_python: str = ""
    """It is read only for a wheel that came without a report, whose Python is not yet known."""

    @cached_property
    def artifact(self) -> Artifact:
        return Artifact(self.path.name, self.sha256, (self.path.resolve().as_uri(),))

    @property
    def name(self) -> str:
        return self.artifact.project

    @property
    def version(self) -> Version:
        return self.artifact.version

    @property
    def tags(self) -> frozenset[Tag]:
        return self.artifact.tags


@dataclass(frozen=True)
class Via:
    """A command, such as ssh, that reaches the machine which is to run the checks."""

    command: str
    python: str | None = None
    """The program to start at the far end."""
    changed_only: bool = False

    def __post_init__(self) -> None:
        if not self.words:
            raise BadInput("--via is empty.", "Give it a command, such as --via 'ssh gpu1'.")
        if not shutil.which(self.words[0]):
            raise MachineLacks(
                f"--via: there is no program {self.words[0]}.", "Install it, or check its name."
            )

    @classmethod
    def given(cls, command: str | None, python: str | None, *, changed_only: bool) -> Self | None:
        """From the options, which may all have been left out."""
        if command is not None:
            return cls(command, python, changed_only)
        if python is not None or changed_only:
            option = "--changed-only" if changed_only else "--via-python"
            raise BadInput(f"{option} is for a run on another machine.", "Add --via COMMAND.")
        return None

    @property
    def words(self) -> list[str]:
        text = self.command
        if os.name == "nt":  # There a backslash is part of a path.
            text = text.replace("\\", "\\\\")
        try:
            return shlex.split(text)
        except ValueError as error:
            raise BadInput(f"--via: {error}.", "Quote it as you would in a shell.") from error


@dataclass(frozen=True)
class Tests:
    """What the user asks for, besides the recipe's checks."""

    __test__ = False  # Not for pytest to collect.

    packages: tuple[str, ...] = ()
    """Requirements to install beside the set, and to import."""
    scripts: tuple[CheckScript, ...] = ()
    via: Via | None = None
    conformance: ConformanceLevel | None = "none"
    """None leaves the choice to `WheelSet.conformance`."""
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
class WheelSet:
    """It is made by the pipeline, or read from a set's folder or from loose wheels."""

    recipe: Recipe
    release: Version
    python: Python
    wheels: tuple[WheelFile, ...]
    """The project's own is first. Empty for an environment that is already installed."""
    patches: Sequence[Patch] = ()
    """Those whose bugs to look for."""
    remedies: Mapping[str, str] = field(default_factory=dict)
    """For each of those patches that the wheels do not carry, how to get wheels that do."""
    tests: Tests = field(default_factory=Tests)
    pins: Pins | None = None
    """None if the dependencies are still to be chosen."""

    @property
    def paths(self) -> list[Path]:
        return [wheel.path for wheel in self.wheels]

    @property
    def hashes(self) -> dict[str, str]:
        """The sha256 of each wheel, by file name."""
        return {wheel.path.name: wheel.sha256 for wheel in self.wheels}

    @property
    def artifacts(self) -> tuple[Artifact, ...]:
        return tuple(wheel.artifact for wheel in self.wheels)

    @property
    def changed_projects(self) -> set[str]:
        return {wheel.name for wheel in self.wheels if wheel.is_ours}

    @property
    def carried_patches(self) -> list[Patch]:
        return [patch for patch in self.patches if patch.name not in self.remedies]

    @property
    def fixed_bugs(self) -> list[Bug]:
        known, carried = load_bugs().of(self.recipe, self.release), self.carried_patches
        return [bug for bug in known if bug.fixed_by(carried)]

    @property
    def bug_checks(self) -> dict[str, list[Bug]]:
        """The fixed bugs that each check tries. Trying them all would double a build's time."""
        users_patches = [patch for patch in self.carried_patches if not patch.is_built_in]
        tries_all = self.conformance != "none" or self.release not in load_bugs().measured
        checks: dict[str, list[Bug]] = {}
        for bug in self.fixed_bugs:
            if bug.spec.reach == "ordinary" or bug.fixed_by(users_patches):
                checks.setdefault(KNOWN_BUGS, []).append(bug)
            elif tries_all:
                checks.setdefault(RARE_BUGS, []).append(bug)
        return checks

    @property
    def open_bugs(self) -> list[Bug]:
        known, carried = load_bugs().of(self.recipe, self.release), self.carried_patches
        return [bug for bug in known if not bug.fixed_by(carried)]

    @property
    def own_tests(self) -> Tests:
        """Those whose packages and date decide the set's dependencies."""
        return self.pins.tests if self.pins else self.tests

    @property
    def conformance(self) -> ConformanceLevel:
        """By default, a binary that jaxbuild made gets the sample: nobody else has tested it."""
        if self.tests.conformance:
            return self.tests.conformance
        for wheel in self.wheels:
            is_pure = wheel.path.name.endswith("-none-any.whl")
            was_built = wheel.is_ours and wheel.stock is None
            if was_built and not is_pure:
                return "quick"
        return "none"

    @property
    def library_check(self) -> LibraryCheck | None:
        table, platform = self.recipe.checks.libraries, self.recipe.platform.name
        if table and any(fnmatchcase(platform, glob) for glob in table.platforms):
            return table
        return None

    @property
    def has_numerics(self) -> bool:
        """It comes with the conformance cases, so a recipe for another project has neither."""
        return self.conformance != "none" and bool(self.recipe.checks.conformance.probes)

    @property
    def issues(self) -> dict[str, IssueRule]:
        """The recipe's known issues that hold for this set."""
        fixed = fixes_of(self.carried_patches)
        return self.recipe.checks.issues_for(self.recipe.platform, self.release, fixed)

    def probes(self, device: bool) -> dict[str, Probe]:
        fixed = fixes_of(self.carried_patches)
        return self.recipe.checks.probes_for(self.recipe.platform, self.release, device, fixed)

    def probe_checks(self, device: bool) -> list[str]:
        names = []
        for name, probe in self.probes(device).items():
            names += probe.check_names(name)
        return names

    def not_run(self, reason: str, remedy: str | None = None) -> list[Check]:
        """The checks that the target's own machine would run, each as `not-run`."""
        kinds = dict.fromkeys(self.probe_checks(device=True), "probe")
        if self.library_check:
            kinds[LIBRARIES] = LIBRARIES
        for patch in self.patches:
            if patch.spec.reproducer:
                kinds[f"patch:{patch.name}"] = "patch"
        for name in self.bug_checks:
            kinds[name] = "patch"
        if not kinds:
            kinds["install"] = "install"
        if self.conformance != "none":
            kinds["conformance"] = "conformance"
        if self.has_numerics:
            kinds[NUMERICS] = "conformance"
        for text in self.tests.packages:
            kinds[f"with:{canonicalize_name(Requirement(text).name)}"] = "user"
        for script in self.tests.scripts:
            kinds[f"check:{script.stem}"] = "user"
        return [Check.not_run(name, reason, remedy, kind=kind) for name, kind in kinds.items()]


@dataclass(frozen=True)
class EnvironmentSpec:
    """What an environment holds."""

    wheels: tuple[Artifact, ...]
    """Local files, with their hashes."""
    extra: str | None = None
    """Of the first wheel."""
    requires: tuple[str, ...] = ()
    indexes: tuple[str, ...] = ()
    """Searched besides the user's."""
    without: tuple[str, ...] = ()
    """Dependencies to leave out."""
    before: date | None = None
    """Dependencies that were published after this day are passed over."""
    locked: tuple[Artifact, ...] = ()
    """Any of these projects that is installed must be this file, by its hash."""
    pins: tuple[str, ...] = ()
    """Constraints, such as `numpy==2.0.2`."""
    preferred: Mapping[str, str] = field(default_factory=dict)
    """The version of a project to keep, unless a requirement rules it out."""
    beside: tuple[str, ...] = ()
    """Requirements that are not installed. The versions are chosen to fit them, if any can."""
    only_binary: tuple[str, ...] = (":all:",)
    """The projects that are never built from an sdist."""
    overrides: tuple[str, ...] = ()
    """Each takes the place of every requirement on its project."""
    bare: tuple[str, ...] = ()
    """Projects that are taken to require nothing."""
    undated: tuple[str, ...] = ()
    """Projects to which `before` does not apply, since their index gives no dates."""

    def __str__(self) -> str:
        """What tells it from the other environments of one run. It has no URL."""
        names = list(dict.fromkeys(map(Tests.project_of, self.requires)))
        if self.wheels:
            extra = f"[{self.extra}]" if self.extra else ""
            names.insert(0, f"{self.wheels[0].project}{extra} {self.wheels[0].version}")
        first, *others = names or ["an empty environment"]
        text = f"{first} with {some(others, 4)}" if others else first
        return f"{text}, as of {self.before}" if self.before else text
