"""From a request to one release, one Python and their wheels."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from packaging.version import Version

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.patches import SOURCE_PREFIX, Patch
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.request import Moving, Request
from jaxbuild.making.candidates import Candidates, is_offered
from jaxbuild.making.pairing import Chosen, Gap, Pairing
from jaxbuild.support.errors import BadInput, DownloadFailed
from jaxbuild.support.host import Host, Python
from jaxbuild.support.parallel import in_parallel
from jaxbuild.support.text import suggest
from jaxbuild.tools.compatibility import Target

_OLDEST_PYTHON = 7
_PYTHONS_AHEAD = 8
_BATCH = 8


@dataclass(frozen=True)
class Resolution:
    recipe: Recipe
    release: Version
    python: Python
    wheels: tuple[Chosen, ...]
    patches: tuple[Patch, ...]
    """Those of the platform, whether or not they touch this release."""
    requirements: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By wheel. Read only if a wheel has a label, which its peers may pin."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Found:
    release: Version
    python: Python
    wheels: tuple[Chosen, ...]


class Resolver:
    def __init__(
        self, request: Request, catalog: Catalog, candidates: Candidates, host: Host
    ) -> None:
        self._request = request
        self._catalog = catalog
        self.candidates = candidates
        self._recipes = catalog.recipes_for(request.platform)
        self._python = request.python or host.python
        request.patches.refuse_unknown(catalog)

    def resolve(self) -> Resolution:
        releases = self.meant_by(self._request.wanted(self._catalog))
        pythons = [self._python] if self._request.python else self._nearest_pythons()
        for python in pythons:
            if found := self._first(releases, [python]):
                resolution = self._complete(found.release, found.wheels, python)
                newer = releases[: releases.index(found.release)]
                notes = (*resolution.notes, *self._notes_on_newer(newer, python))
                return replace(resolution, notes=notes)
        raise self._refusal(releases[0])

    def listed(self, *, nightly: bool = False) -> list[Version]:
        """The project's releases or nightlies, even if yanked or with no recipe; newest first."""
        return sorted({version for _, version, _ in self._listing(nightly)}, reverse=True)

    def releases(self, *, nightly: bool = False) -> list[Version]:
        """Those of `listed` that a recipe covers, and that are not yanked."""
        listing = self._listing(nightly)
        usable = {v for recipe, v, files in listing if v in recipe.releases and is_offered(files)}
        return sorted(usable, reverse=True)

    def meant_by(self, release: Version | Moving) -> list[Version]:
        """The releases that would do, the most wanted first."""
        if isinstance(release, Version):
            return [release]
        nightly = release is Moving.NIGHTLY
        if releases := self.releases(nightly=nightly):
            # An older nightly in place of tonight's would hide that tonight's is broken.
            return releases[:1] if nightly else releases
        raise BadInput(
            f"The index has no {'nightly' if nightly else 'release'} of "
            f"{self._recipes[0].project} for {self._request.platform}.",
            "Check --nightly-index." if nightly else "Check --index-url and pip's settings.",
        )

    def nearest_set(self, release: Version) -> tuple[Python, tuple[Chosen, ...]] | Gap:
        """The release's wheels on the nearest Python that has them, or why none has."""
        gaps = []
        for python in self._nearest_pythons():
            wheels = self._pair(release, python)
            if not isinstance(wheels, Gap):
                return python, wheels
            gaps.append(wheels)
        return max(gaps, key=lambda gap: gap.found)

    def _listing(self, nightly: bool) -> Iterator[tuple[Recipe, Version, list[Artifact]]]:
        for recipe in self._recipes:
            by_version = self.candidates.of(recipe, recipe.project, nightly=nightly)
            for version, files in by_version.items():
                of_this_kind = version.is_devrelease if nightly else not version.is_prerelease
                if of_this_kind and not version.local:
                    yield recipe, version, files

    def _nearest_pythons(self) -> list[Python]:
        own = self._python
        others = (
            Python(3, minor)
            for minor in range(_OLDEST_PYTHON, sys.version_info.minor + _PYTHONS_AHEAD)
        )
        return own.nearest_first({own, *others})

    def _pair(
        self, release: Version, python: Python, *, reads_sdists: bool = True
    ) -> tuple[Chosen, ...] | Gap:
        recipe = self._catalog.recipe_for(self._request.platform, release)
        if not recipe:
            covered = " and ".join(str(recipe.releases) for recipe in self._recipes)
            return Gap(f"its recipes cover only {covered}")
        if recipe.pythons and python not in recipe.pythons:
            return Gap(f"its recipe is for Python {_listed(recipe.pythons)}")
        self.candidates.prefetch(recipe, nightly=release.is_devrelease)
        target = Target(recipe.platform, python)
        patches = self._request.patches.applied(recipe, self._catalog)
        try:
            return Pairing(recipe, release, target, patches, self.candidates, reads_sdists).choose()
        except Gap as gap:
            return gap

    def _first(
        self, releases: Sequence[Version], pythons: Sequence[Python], *, for_advice: bool = False
    ) -> _Found | None:
        """The first of `releases` that has a set, on the first of `pythons` that has it.

        Advice is not worth downloading an sdist for, or failing for another release's metadata.
        """

        def find(release: Version) -> _Found | None:
            for python in pythons:
                try:
                    wheels = self._pair(release, python, reads_sdists=not for_advice)
                except BadInput:
                    if for_advice:
                        return None
                    raise
                if not isinstance(wheels, Gap):
                    return _Found(release, python, wheels)
            return None

        # The very first usually has one, so it goes alone.
        later = (releases[start : start + _BATCH] for start in range(1, len(releases), _BATCH))
        for batch in (releases[:1], *later):
            if found := next(filter(None, in_parallel(find, batch)), None):
                return found
        return None

    def _notes_on_newer(self, newer: Sequence[Version], python: Python) -> list[str]:
        """`newer` are the releases that were passed over, as they have no set for `python`."""
        others = [other for other in self._nearest_pythons() if other != python]
        try:
            found = self._first(newer, others, for_advice=True)
        except DownloadFailed:
            return []
        if not found:
            return []
        needed = "a newer" if found.python.minor > python.minor else "another"
        return [
            f"{self._recipes[0].project} {found.release} is newer, but needs {needed} Python. "
            f"`--jax {found.release} --python {found.python}` gets it."
        ]

    def _complete(self, release: Version, wheels: tuple[Chosen, ...], python: Python) -> Resolution:
        recipe = self._catalog.recipe_for(self._request.platform, release)
        assert recipe
        patches = self._request.patches.applied(recipe, self._catalog)
        self._check_targets(patches)
        if wheels[0].version == release:
            release = wheels[0].version  # As upstream spells it: 0.7.0, though 0.7 was asked for.
        wheels = tuple(
            replace(w, artifact=w.artifact and self.candidates.hashed(w.artifact)) for w in wheels
        )
        labelled = any(w.version.local and not recipe.wheels[w.name].closed for w in wheels)
        requirements = {
            w.name: self.candidates.requirements(w.artifact)
            for w in wheels
            if labelled and w.artifact
        }
        note = f"There is no such set for Python {self._python}, so Python {python} is used."
        notes = () if python == self._python else (note,)
        return Resolution(recipe, release, python, wheels, patches, requirements, notes)

    def _check_targets(self, patches: Sequence[Patch]) -> None:
        """A mistyped target would otherwise give a stock wheel without a word."""
        known = {name for recipe in self._catalog.recipes for name in recipe.wheels}
        for patch in patches:
            for target in (edit.target for edit in patch.spec.edits):
                if target not in known and not target.startswith(SOURCE_PREFIX):
                    raise BadInput(
                        f"{patch.folder / 'patch.toml'}: target: no recipe has a wheel '{target}'.",
                        f"{suggest(target, known)} If the patch is only for `jaxbuild repack`, "
                        "keep it in a folder of its own.",
                    )

    def _refusal(self, release: Version) -> BadInput:
        named = self._request.python
        wanted = f" on Python {named}" if named else ""
        gap = self._pair(release, named) if named else self.nearest_set(release)
        return BadInput(
            f"There is no {self._request.platform} set of {self._recipes[0].project} {release}"
            f"{wanted}: {gap}.",
            self._alternatives(release),
        )

    def _alternatives(self, release: Version) -> str:
        ways = []
        try:
            pythons = self._nearest_pythons()
            if others := [p for p in pythons if not isinstance(self._pair(release, p), Gap)]:
                ways.append(f"{release} has one on Python {_listed(others)}: --python {others[0]}")
            nearby = _by_nearness(self.releases(), release)
            found = None
            if named := self._request.python:
                found = self._first(nearby, [named], for_advice=True)
            if not (found or others):
                found = self._first(nearby, pythons, for_advice=True)
            if found:
                ways.append(
                    f"The nearest release that has one is {found.release}, on Python "
                    f"{found.python}: --jax {found.release} --python {found.python}"
                )
        except DownloadFailed:
            pass  # The advice is not worth hiding the cause for.
        ways += dict.fromkeys(recipe.otherwise for recipe in self._recipes if recipe.otherwise)
        return "\n".join(ways) or "See `jaxbuild list`, and check --index-url and pip's settings."


def recipe_for(catalog: Catalog, platform: Platform, release: Version | Moving) -> Recipe | None:
    """With no index to ask, `latest` and `nightly` belong to a recipe that has no last release."""
    if isinstance(release, Version):
        return catalog.recipe_for(platform, release)
    return next((r for r in catalog.recipes_for(platform) if r.releases.is_endless), None)


def _by_nearness(releases: Iterable[Version], wanted: Version) -> list[Version]:
    """By the number of releases between; the newer of two that are equally near."""
    order = sorted({*releases, wanted}, reverse=True)
    others = [release for release in order if release != wanted]
    return sorted(others, key=lambda release: abs(order.index(release) - order.index(wanted)))


def _listed(pythons: Iterable[Python]) -> str:
    return ", ".join(map(str, sorted(pythons)))
