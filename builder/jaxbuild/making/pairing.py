"""Choosing the wheels that go with one release, by the wheels' own metadata."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.patches import Patch, RequirementsEdit
from jaxbuild.formats.catalog.ranges import release_of
from jaxbuild.formats.catalog.recipes import IfDeleted, Recipe
from jaxbuild.making.candidates import ByVersion, Candidates, is_offered
from jaxbuild.support.errors import BadInput, DownloadFailed
from jaxbuild.support.urls import public_url
from jaxbuild.tools.compatibility import Target, parse_requirements
from jaxbuild.tools.patching.requirements import edit_requirements


class Gap(Exception):
    """Upstream has no such set. The argument says what is missing."""

    found = 0
    """How many of the set's wheels were found before the missing one."""
    remedy = ""
    is_certain = True
    """False if a place that may have the wheel could not be reached."""


class Deleted(Gap):
    """No index has this version of a wheel, and neither have the places in `if_deleted`."""

    def __init__(self, name: str, version: Version) -> None:
        super().__init__()
        self.version = version
        self.findings = [f"{name} {version} is not on the index (deleted, or never published)"]

    def __str__(self) -> str:
        return ", and ".join(self.findings)

    def could_not_ask(self, place: str, error: DownloadFailed) -> None:
        self.findings.append(f"{place} could not be asked ({error.message.rstrip('.')})")
        self.remedy = error.remedy
        self.is_certain = False


@dataclass(frozen=True)
class Chosen:
    """One wheel of a set, before a route has planned it."""

    name: str
    version: Version
    artifact: Artifact | None
    """None if a route makes the wheel from something other than a published file."""
    unmet_pin: SpecifierSet | None = None
    """What the followed wheel asks for, where the recipe overrides that."""
    replaces: Deleted | None = None
    """Why the version that was asked for could not be had, if this is its substitute."""
    is_converted: bool = False
    """Whether conda-forge's build takes the place of a deleted wheel."""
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
    falls_back: bool = True
    """Whether to do what the recipe says for a deleted wheel."""
    substitutes: bool = False
    """Whether to take another version for it, even where the recipe does not say so."""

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
            try:
                return self._following(name, chosen[rule.follows])
            except Deleted as deleted:
                return self._substitute(name, chosen[rule.follows], deleted)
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
        may_be_deleted = not (files or rule.files or version.is_prerelease)
        if may_be_deleted and rule.if_deleted and self.falls_back:
            return self._elsewhere(name, version, rule.if_deleted)
        best = self._best(name, [file for file in files if file.yanked is None])
        if not best:
            raise Gap(self._why_unusable(name, version, files))
        return Chosen(name, best.version, best)

    def _elsewhere(self, name: str, version: Version, places: IfDeleted) -> Chosen:
        """conda-forge comes first, because its packages have hashes."""
        deleted = Deleted(name, version)
        if places.conda and self.recipe.can_convert:
            try:
                if version in self.candidates.converted(self.recipe, name, self.target.python):
                    return Chosen(name, version, None, is_converted=True)
                deleted.findings.append("conda-forge has no build for this platform and Python")
            except DownloadFailed as error:
                deleted.could_not_ask("conda-forge", error)
        if not places.archive:
            raise deleted
        try:
            files = self.candidates.unhashed(name, version, places.archive)
        except DownloadFailed as error:
            deleted.could_not_ask("the archive", error)
            raise deleted from error
        best = self._best(name, files or [])
        if best:
            return Chosen(name, best.version, best)
        if files is None:
            deleted.remedy = (
                f"Add --allow-unhashed to look in the archive, {public_url(places.archive)}. "
                "It gives no hashes, so the first download is trusted."
            )
        else:
            deleted.findings.append("the archive has no wheel for this platform and Python")
        raise deleted

    def _substitute(self, name: str, leader: Chosen, deleted: Deleted) -> Chosen:
        """The nearest version that the leader accepts. An older one is safer than a newer one."""
        places = self.recipe.wheels[name].if_deleted
        assert places
        if not (places.oldest_in_extra and (places.substitutes or self.substitutes)):
            raise deleted
        oldest = self._pin(leader, name, places.oldest_in_extra)
        bounds = [specifier.version for specifier in oldest or () if specifier.operator == "=="]
        if not bounds:
            raise deleted
        accepted = SpecifierSet(f">={bounds[0]},<={leader.version}")
        versions = set(self._allowed(name, accepted))
        if places.conda and self.recipe.can_convert:
            with suppress(DownloadFailed):  # `deleted` has that among its findings.
                converted = self.candidates.converted(self.recipe, name, self.target.python)
                versions.update(accepted.filter(converted))
        older = sorted((other for other in versions if other < deleted.version), reverse=True)
        newer = sorted(other for other in versions if other > deleted.version)
        for version in older + newer:
            with suppress(Gap):
                chosen = self._exactly(name, version)
                return replace(chosen, unmet_pin=self._pin(leader, name), replaces=deleted)
        raise deleted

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

    def _pin(self, leader: Chosen, name: str, extra: str | None = None) -> SpecifierSet | None:
        """All that the patched `leader` asks of `name`, or None if it does not ask for it."""
        is_project = leader.name == self.recipe.project
        is_sdist = leader.artifact is not None and not leader.artifact.is_wheel
        if is_project and is_sdist and not self.reads_sdists:
            return SpecifierSet(f"=={leader.version}")
        if is_project and not extra:
            extra = self.recipe.extra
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
