"""From a request to one release, one Python and their wheels."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.patches import SOURCE_PREFIX, Patch
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.request import Moving, Request
from jaxbuild.making.candidates import Candidates, is_offered
from jaxbuild.making.pairing import Chosen, Gap, Pairing
from jaxbuild.making.route import Outline
from jaxbuild.support.errors import BadInput, DownloadFailed, JaxbuildError
from jaxbuild.support.host import Host, Python
from jaxbuild.support.parallel import in_parallel
from jaxbuild.support.wording import suggest
from jaxbuild.tools.compatibility import Target

_OLDEST_PYTHON = 7
_PYTHONS_AHEAD = 8
_BATCH = 8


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

    def resolve(self) -> tuple[Outline, list[str]]:
        """The set that was asked for, and notes on what was passed over to find it."""
        releases = self.meant_by(self._request.wanted(self._catalog))
        pythons = [self._python] if self._request.python else self._nearest_pythons()
        for python in pythons:
            found = self._first_set(releases, [python])
            if not found:
                continue
            assert found.release
            self._check_targets(found.patches)
            newer = releases[: releases.index(found.release)]
            outline = self._with_hashes(found)
            notes = []
            if python != self._python:
                notes.append(
                    f"There is no such set for Python {self._python}, so Python {python} is used."
                )
            return outline, notes + self._notes_on_newer(newer, python)
        raise self._refusal(releases[0])

    def newest(self, accepts: Callable[[Version], bool]) -> Version | None:
        """The release that `resolve` would give, if there were only those that pass a test."""
        wanted = self._request.wanted(self._catalog)
        if isinstance(wanted, Version):
            releases = [wanted]
        else:
            releases = self.releases(nightly=wanted is Moving.NIGHTLY)
        if wanted is Moving.NIGHTLY:
            releases = releases[:1]
        releases = [release for release in releases if accepts(release)]
        pythons = [self._python] if self._request.python else self._nearest_pythons()
        for python in pythons:
            found = self._first_set(releases, [python])
            if found:
                return found.release
        return None

    def listed(self, *, nightly: bool = False) -> list[Version]:
        """The project's releases or nightlies, even if yanked or with no recipe; newest first."""
        return sorted({version for _, version, _ in self._listing(nightly)}, reverse=True)

    def releases(self, *, nightly: bool = False) -> list[Version]:
        """Those of `listed` that a recipe covers, and that are not yanked."""
        usable = set()
        for recipe, version, files in self._listing(nightly):
            if version in recipe.releases and is_offered(files):
                usable.add(version)
        return sorted(usable, reverse=True)

    def meant_by(self, release: Version | Moving) -> list[Version]:
        """The releases that would do, the most wanted first."""
        if isinstance(release, Version):
            return [release]
        nightly = release is Moving.NIGHTLY
        releases = self.releases(nightly=nightly)
        if releases:
            # An older nightly in place of tonight's would hide that tonight's is broken.
            return releases[:1] if nightly else releases
        if nightly:
            kind, remedy = "nightly", "Check --nightly-index."
        else:
            kind, remedy = "release", "Check --index-url and pip's settings."
        project, platform = self._recipes[0].project, self._request.platform
        raise BadInput(f"The index has no {kind} of {project} for {platform}.", remedy)

    def nearest_set(
        self, release: Version, *, published_only: bool = False
    ) -> tuple[Python, tuple[Chosen, ...]] | Gap:
        """The release's wheels on the nearest Python that has them, or why none has.

        With `published_only`, it reads no sdist and looks nowhere for a deleted wheel.
        """
        is_thorough = not published_only
        gaps = []
        for python in self._nearest_pythons():
            wheels = self._pair(release, python, reads_sdists=is_thorough, falls_back=is_thorough)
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
        self,
        release: Version,
        python: Python,
        *,
        reads_sdists: bool = True,
        falls_back: bool = True,
    ) -> tuple[Chosen, ...] | Gap:
        """Unless a Python was named, the right wheel on another one is better than a substitute."""
        wheels = self._pair_on(release, python, reads_sdists, falls_back)
        deleted = _replaced_in(wheels)
        if not deleted or self._request.python:
            return wheels
        for other in self._nearest_pythons():
            others = self._pair_on(release, other, reads_sdists, falls_back)
            if not isinstance(others, Gap) and not _replaced_in(others):
                return deleted
        return wheels

    def _pair_on(
        self, release: Version, python: Python, reads_sdists: bool, falls_back: bool
    ) -> tuple[Chosen, ...] | Gap:
        recipe = self._catalog.recipe_for(self._request.platform, release)
        if not recipe:
            covered = " and ".join(str(recipe.releases) for recipe in self._recipes)
            return Gap(f"its recipes cover only {covered}")
        if recipe.pythons and python not in recipe.pythons:
            return Gap(f"its recipe is for Python {_join_pythons(recipe.pythons)}")
        self.candidates.prefetch(recipe, nightly=release.is_devrelease)
        target = Target(recipe.platform, python)
        patches = self._request.patches.applied(recipe, self._catalog)
        pairing = Pairing(
            recipe,
            release,
            target,
            patches,
            self.candidates,
            reads_sdists=reads_sdists,
            falls_back=falls_back,
            substitutes=self._request.substitutes,
        )
        try:
            return pairing.choose()
        except Gap as gap:
            return gap

    def _first_set(
        self, releases: Sequence[Version], pythons: Sequence[Python], *, for_advice: bool = False
    ) -> Outline | None:
        """The first of `releases` that has a set, on the first of `pythons` that has it.

        Advice is not worth downloading an sdist for, or failing for another release's metadata.
        """

        def find(release: Version) -> Outline | None:
            for python in pythons:
                try:
                    wheels = self._pair(release, python, reads_sdists=not for_advice)
                except BadInput:
                    if for_advice:
                        return None
                    raise
                if not isinstance(wheels, Gap):
                    recipe = self._catalog.recipe_for(self._request.platform, release)
                    assert recipe
                    recipe = _with_routes_of(wheels, recipe)
                    return Outline.of(self._request, self._catalog, recipe, release, python, wheels)
            return None

        # The very first usually has one, so it goes alone.
        batches = [releases[:1]]
        for start in range(1, len(releases), _BATCH):
            batches.append(releases[start : start + _BATCH])
        for batch in batches:
            for found in in_parallel(find, batch):
                if found:
                    return found
        return None

    def _notes_on_newer(self, newer: Sequence[Version], python: Python) -> list[str]:
        """`newer` are the releases that were passed over, as they have no set for `python`."""
        others = [other for other in self._nearest_pythons() if other != python]
        try:
            found = self._first_set(newer, others, for_advice=True)
        except DownloadFailed:
            return []
        if not found:
            return []
        needed = "a newer" if found.python.minor > python.minor else "another"
        return [
            f"{self._recipes[0].project} {found.release} is newer, but needs {needed} Python. "
            f"`--jax {found.release} --python {found.python}` gets it."
        ]

    def _with_hashes(self, found: Outline) -> Outline:
        release = found.release
        if found.wheels[0].version == release:
            # As upstream spells it: 0.7.0, though 0.7 was asked for.
            release = found.wheels[0].version
        wheels = list(found.wheels)
        for position, wheel in enumerate(wheels):
            if wheel.artifact:
                wheels[position] = replace(wheel, artifact=self.candidates.hashed(wheel.artifact))
        return replace(found, release=release, wheels=tuple(wheels))

    def _check_targets(self, patches: Sequence[Patch]) -> None:
        """A mistyped target would otherwise give a stock wheel without a word."""
        own = _wheels_of(self._recipes)
        for patch in patches:
            if patch.is_built_in:  # The tests check those, so no other recipe is read for them.
                continue
            for target in (edit.target for edit in patch.spec.edits):
                if target in own or target.startswith(SOURCE_PREFIX):
                    continue
                known = _wheels_of(self._catalog.recipes)
                if target not in known:
                    raise BadInput(
                        f"{patch.folder / 'patch.toml'}: target: no recipe has a wheel '{target}'.",
                        f"{suggest(target, known)} If the patch is only for `jaxbuild repack`, "
                        "keep it in a folder of its own.",
                    )

    def _refusal(self, release: Version) -> JaxbuildError:
        named = self._request.python
        wanted = f" on Python {named}" if named else ""
        gap = self._pair(release, named) if named else self.nearest_set(release)
        assert isinstance(gap, Gap)
        what = f"{self._request.platform} set of {self._recipes[0].project} {release}{wanted}"
        outage = self.candidates.indexes.outage
        if outage and gap.is_certain:  # The other places lack it, and that one may well have it.
            return DownloadFailed(f"No {what} was found. {outage.message}", outage.remedy)
        remedy = f"{gap.remedy}\n{self._alternatives(release)}".strip()
        if gap.is_certain:
            return BadInput(f"There is no {what}: {gap}.", remedy)
        return DownloadFailed(f"No {what} was found: {gap}.", remedy)

    def _alternatives(self, release: Version) -> str:
        ways = []
        try:
            pythons = self._nearest_pythons()
            others = [p for p in pythons if not isinstance(self._pair(release, p), Gap)]
            if others:
                ways.append(
                    f"{release} has one on Python {_join_pythons(others)}: --python {others[0]}"
                )
            nearby = _by_nearness(self.releases(), release)
            found = None
            if self._request.python:
                found = self._first_set(nearby, [self._request.python], for_advice=True)
            if not (found or others):
                found = self._first_set(nearby, pythons, for_advice=True)
            if found:
                ways.append(
                    f"The nearest release that has one is {found.release}, on Python "
                    f"{found.python}: --jax {found.release} --python {found.python}"
                )
        except DownloadFailed:
            pass  # The advice is not worth hiding the cause for.
        for recipe in self._recipes:
            if recipe.otherwise and recipe.otherwise not in ways:
                ways.append(recipe.otherwise)
        return "\n".join(ways) or "See `jaxbuild list`, and check --index-url and pip's settings."


def recipe_for(catalog: Catalog, platform: Platform, release: Version | Moving) -> Recipe | None:
    """With no index to ask, `latest` and `nightly` belong to a recipe that has no last release."""
    if isinstance(release, Version):
        return catalog.recipe_for(platform, release)
    for recipe in catalog.recipes_for(platform):
        if recipe.releases.is_endless:
            return recipe
    return None


def _wheels_of(recipes: Iterable[Recipe]) -> set[str]:
    names: set[str] = set()
    for recipe in recipes:
        names.update(recipe.wheels)
    return names


def _replaced_in(wheels: tuple[Chosen, ...] | Gap) -> Gap | None:
    if isinstance(wheels, Gap):
        return None
    return next((wheel.replaces for wheel in wheels if wheel.replaces), None)


def _with_routes_of(wheels: Iterable[Chosen], recipe: Recipe) -> Recipe:
    for wheel in wheels:
        if wheel.is_converted:
            recipe = recipe.with_route(wheel.name, "conda")
    return recipe


def _by_nearness(releases: Iterable[Version], wanted: Version) -> list[Version]:
    """By the number of releases between; the newer of two that are equally near."""
    order = sorted({*releases, wanted}, reverse=True)
    others = [release for release in order if release != wanted]
    return sorted(others, key=lambda release: abs(order.index(release) - order.index(wanted)))


def _join_pythons(pythons: Iterable[Python]) -> str:
    return ", ".join(map(str, sorted(pythons)))
