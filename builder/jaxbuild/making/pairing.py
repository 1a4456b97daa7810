"""Choosing the wheels that go with one release, by the wheels' own metadata."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.patches import Patch, RequirementsEdit
from jaxbuild.formats.catalog.ranges import release_of
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.making.candidates import ByVersion, Candidates, is_offered
from jaxbuild.support.errors import BadInput
from jaxbuild.tools.compatibility import Target, parse_requirements
from jaxbuild.tools.patching.requirements import edit_requirements


class Gap(Exception):
    """Upstream has no such set. The argument says what is missing."""

    found = 0
    """How many of the set's wheels were found before the missing one."""


@dataclass(frozen=True)
class Chosen:
    """One wheel of a set, before a route has planned it."""

    name: str
    version: Version
    artifact: Artifact | None
    """None if a route makes the wheel from something other than a published file."""
    unmet_pin: SpecifierSet | None = None
    """What the followed wheel asks for, where the recipe overrides that."""
    patches: tuple[Patch, ...] = ()
    """Those that edit this wheel, however it is made. The planner fills in this and the next."""
    relabelled_peers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Pairing:
    recipe: Recipe
    release: Version
    target: Target
    patches: Sequence[Patch]
    candidates: Candidates
    reads_sdists: bool = True
    """If not, a release with only an sdist is taken to ask for wheels of its own version."""

    def choose(self) -> tuple[Chosen, ...]:
        """Each wheel of the recipe in turn. Raises Gap; it never takes another release."""
        chosen: dict[str, Chosen] = {}
        for name in self.recipe.wheels:
            try:
                chosen[name] = self._next(name, chosen)
            except Gap as gap:
                gap.found = len(chosen)
                raise
        return tuple(chosen.values())

    def _next(self, name: str, chosen: dict[str, Chosen]) -> Chosen:
        rule = self.recipe.wheels[name]
        if name == self.recipe.project:
            return self._exactly(name, self.release)
        if rule.matches:
            return self._matching(name, chosen[rule.matches].version, chosen.values())
        if rule.follows:
            return self._following(name, chosen[rule.follows])
        if rule.accepts:
            return self._accepting(name, chosen[rule.accepts])
        return self._newest(name, SpecifierSet())

    def _files(self, name: str) -> ByVersion:
        nightly = self.release.is_devrelease
        return self.candidates.of(self.recipe, name, self.target.python, nightly=nightly)

    def _best(self, name: str, files: Sequence[Artifact]) -> Artifact | None:
        route = self.recipe.wheels[name].route
        # Unless the recipe says so, only the project itself is built from its sdist.
        sdists = route == "sdist" or (
            name == self.recipe.project and route not in ("pin", "repack")
        )
        usable = []
        for file in files:
            is_allowed = route != "sdist" if file.is_wheel else sdists
            if is_allowed:
                usable.append(file)
        return self.target.best_file(usable)

    def _exactly(self, name: str, version: Version) -> Chosen:
        rule = self.recipe.wheels[name]
        if rule.versions and version not in rule.versions:
            raise Gap(f"it needs {name} {version}, and its recipe allows only {rule.versions}")
        made = self.candidates.made(self.recipe, name, self.target.python)
        if made is not None:
            return self._among_made(name, version, made)
        files = self._files(name).get(version, [])
        if not self._best(name, files):
            files = files + self.candidates.archived(self.recipe, name).get(version, [])
        best = self._best(name, [file for file in files if file.yanked is None])
        if not best:
            raise Gap(self._why_unusable(name, version, files))
        return Chosen(name, best.version, best)

    def _among_made(self, name: str, version: Version, made: Collection[Version]) -> Chosen:
        for same in made:
            if same == version:  # As the route spells it.
                return Chosen(name, same, None)
        if self.recipe.builds_always(name):
            raise Gap(f"its recipe pins no source for {name} {version}")
        route = self.recipe.wheels[name].route
        raise Gap(f"the {route} route has no {name} {version} for this platform and Python")

    def _why_unusable(self, name: str, version: Version, files: Sequence[Artifact]) -> str:
        rule, yanked = self.recipe.wheels[name], self._best(name, files)
        if yanked and yanked.yanked:
            return f"{name} {version} was yanked ({yanked.yanked})"
        if yanked:
            return f"{name} {version} was yanked"
        if files and rule.route == "sdist":
            return f"{name} {version} has no sdist"
        if files:
            return f"{name} {version} has no wheel for this platform and Python"
        if rule.files:
            return f"its recipe names no {name} {version} for this Python"
        return f"{name} {version} is not on the index (deleted, or never published)"

    def _matching(self, name: str, version: Version, earlier: Collection[Chosen]) -> Chosen:
        """A post-release, or a pinned file with a local version, is that release built again."""
        release = release_of(version)
        rebuilt = []
        for wheel in self._offered(name, SpecifierSet(f"=={release}.*")):
            if release_of(wheel.version) == release and not wheel.version.is_prerelease:
                rebuilt.append(wheel)
        if not version.is_prerelease and any(wheel.version != version for wheel in rebuilt):
            # Pinned files are planned with no network, and the audit checks their fit.
            asked = () if self.recipe.wheels[name].files else earlier
            pins = [self._pin(wheel, name) for wheel in asked if wheel.artifact]
            for wheel in rebuilt:
                if all(wheel.version in pin for pin in pins if pin is not None):
                    return wheel
        return self._exactly(name, version)

    def _accepting(self, name: str, other: Chosen) -> Chosen:
        for wheel in self._offered(name, SpecifierSet()):
            pin = self._pin(wheel, other.name)
            if pin is None or pin.contains(other.version, prereleases=True):
                return wheel
        raise Gap(f"no {name} for this platform and Python accepts {other.name} {other.version}")

    def _offered(self, name: str, pin: SpecifierSet) -> Iterator[Chosen]:
        """The published wheels that install here, the newest first."""
        allowed = self._allowed(name, pin)
        for version in sorted(allowed, reverse=True):
            best = self._best(name, [file for file in allowed[version] if file.yanked is None])
            if best:
                yield Chosen(name, version, best)

    def _following(self, name: str, leader: Chosen) -> Chosen:
        rule = self.recipe.wheels[name]
        pin = self._pin(leader, name)
        if rule.override:
            chosen = self._newest(name, SpecifierSet())
            if pin is None:
                return replace(chosen, unmet_pin=SpecifierSet())
            if not pin.contains(chosen.version, prereleases=True):
                return replace(chosen, unmet_pin=pin)
            return chosen
        if pin is None:
            raise Gap(f"{leader.name} {leader.version} does not ask for {name}")
        if rule.files or rule.versions:
            self._check_within(name, pin, leader)
        # Wheels released together are tested together, so do not slip back to an older one.
        twins = self._allowed(name, pin).get(leader.version)
        if twins is not None and is_offered(twins):
            return self._exactly(name, leader.version)
        return self._newest(name, pin)

    def _check_within(self, name: str, pin: SpecifierSet, leader: Chosen) -> None:
        if self._allowed(name, SpecifierSet()) and not self._allowed(name, pin):
            raise BadInput(
                f"The recipe's {name} is not the {name}{pin} that {leader.name} "
                f"{leader.version} asks for.",
                f"Use upstream's version, or write `override = true` under [wheels.{name}].",
            )

    def _allowed(self, name: str, pin: SpecifierSet) -> ByVersion:
        rule = self.recipe.wheels[name]
        unusual = bool(rule.files) or self.release.is_devrelease
        prereleases = unusual or bool(pin.prereleases)
        # A label marks another kind of build, such as +cuda12.cudnn89.
        takes_labels = unusual or "+" in str(pin)
        allowed = {}
        for version, files in self._files(name).items():
            if not pin.contains(version, prereleases=prereleases):
                continue
            if rule.versions and version not in rule.versions:
                continue
            if takes_labels or not version.local:
                allowed[version] = files
        return allowed

    def _newest(self, name: str, pin: SpecifierSet) -> Chosen:
        newest = next(self._offered(name, pin), None)
        if newest:
            return newest
        allowed = self._allowed(name, pin)
        if allowed:
            return self._exactly(name, max(allowed))
        exact = [s.version for s in pin if s.operator in ("==", "<=") and "*" not in s.version]
        if exact and pin.contains(exact[0], prereleases=True):
            return self._exactly(name, Version(exact[0]))
        raise Gap(f"no {name}{pin} is on the index")

    def _pin(self, leader: Chosen, name: str) -> SpecifierSet | None:
        """All that the patched `leader` asks of `name`, or None if it does not ask for it."""
        is_project = leader.name == self.recipe.project
        is_sdist = leader.artifact is not None and not leader.artifact.is_wheel
        if is_project and is_sdist and not self.reads_sdists:
            return SpecifierSet(f"=={leader.version}")
        extra = self.recipe.extra if is_project else None
        pins = []
        for requirement in parse_requirements(self._requirements(leader)):
            is_on_name = canonicalize_name(requirement.name) == name
            if is_on_name and self.target.needs(requirement, extra):
                pins.append(str(requirement.specifier))
        return SpecifierSet(",".join(pins)) if pins else None

    def _requirements(self, wheel: Chosen) -> Sequence[str]:
        if not wheel.artifact:
            raise BadInput(
                f"A wheel follows {wheel.name}, whose requirements are not known until it is made.",
                "In the recipe, write `matches` in place of `follows`.",
            )
        lines: Sequence[str] = self.candidates.requirements(wheel.artifact)
        for patch in self.patches:
            for edit in patch.edits_for(wheel.name, wheel.version):
                if isinstance(edit, RequirementsEdit):
                    lines = edit_requirements(lines, edit)
        return lines
