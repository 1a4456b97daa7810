"""What upstream has published for a patch's platform, read without a whole download."""

import base64
import zlib
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from packaging.version import Version

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.patches import SOURCE_PREFIX, Patch
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.request import Request, parse_release
from jaxbuild.making.candidates import requirements_in_sdist
from jaxbuild.making.pairing import Chosen, Gap
from jaxbuild.making.planner import resolver_for
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import key_of
from jaxbuild.support.host import Host, Python
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.context import Context
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.patching.file_trees import Draft, InMemory, Tree

_SECTION = "members"


class Members:
    """What has been read once is cached. With `whole`, the file is fetched and checked instead."""

    def __init__(
        self, artifact: Artifact, fetcher: Fetcher, cache: Cache, *, whole: bool = False
    ) -> None:
        self._whole = whole
        if whole:
            fetcher.fetch(artifact)
        self._artifact, self._sha256 = fetcher.with_hash(artifact)
        self._fetcher, self._cache = fetcher, cache
        self._open = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def paths(self) -> Collection[str]:
        return self._paths

    def read(self, path: str) -> bytes:
        if self._whole:
            return self._tree.read(path)
        cache, key = self._cache, key_of(self._sha256, path)
        with suppress(TypeError, ValueError, zlib.error):
            return zlib.decompress(base64.b64decode(cache.recall(_SECTION, key)))
        data = self._tree.read(path)
        cache.remember(_SECTION, key, base64.b64encode(zlib.compress(data, 1)).decode())
        return data

    @cached_property
    def _paths(self) -> Collection[str]:
        cache, key = self._cache, key_of(self._sha256)
        paths = cache.recall(_SECTION, key)
        if not isinstance(paths, list):
            paths = list(self._tree.paths())
            cache.remember(_SECTION, key, paths)
        return dict.fromkeys(paths)

    @cached_property
    def _tree(self) -> Tree:
        return self._open_wheel() if self._artifact.is_wheel else self._open_sdist()

    def _open_wheel(self) -> Tree:
        from jaxbuild.tools.wheels.wheel import Wheel

        stream = self._open.enter_context(self._fetcher.open_remote(self._artifact))
        return self._open.enter_context(Wheel(Path(self._artifact.file), stream))

    def _open_sdist(self) -> Tree:
        """It gets the METADATA that its wheel would have, for edits to requirements."""
        from jaxbuild.tools.wheels.archives import files_in

        artifact, fetcher = self._artifact, self._fetcher
        files = files_in(fetcher.fetch(artifact))
        tree = Draft(InMemory(files))
        fields = [f"Name: {artifact.project}", f"Version: {artifact.version}"]
        fields += [f"Requires-Dist: {line}" for line in requirements_in_sdist(files)]
        tree.write(f"{artifact.project}.dist-info/METADATA", "\n".join([*fields, ""]).encode())
        return tree


def home_platform(patch: Patch, catalog: Catalog, host: Host) -> Platform:
    """Where a patch is checked: as its reproducer says, or the nearest to this machine's CPU."""
    if patch.spec.reproducer and patch.spec.reproducer.platform:
        return catalog.platform(patch.spec.reproducer.platform.name)
    recipes = catalog.recipes_with(patch)
    targets = {edit.target for edit in patch.spec.edits}
    return nearest_platform(recipes or catalog.recipes, targets, host)


def nearest_platform(recipes: Sequence[Recipe], targets: Collection[str], host: Host) -> Platform:
    def distance(recipe: Recipe) -> tuple[object, ...]:
        platform = recipe.platform
        lacking = [target for target in targets if target not in recipe.wheels]
        return (
            len(lacking),
            _needs_compiler(recipe),
            not platform.runs_natively_on(host),
            platform.accelerator != "cpu",
            platform.variant is not None,
            platform.name,
        )

    return min(recipes, key=distance).platform


def _needs_compiler(recipe: Recipe) -> bool:
    return any(map(recipe.builds_always, recipe.wheels))


class Published:
    """Unlike a build, this also sees releases that are yanked, or that have no whole set."""

    def __init__(
        self,
        platform: Platform,
        catalog: Catalog,
        context: Context,
        host: Host,
        nightly_index: str | None = None,
    ) -> None:
        self.platform, self.catalog, self.context, self.host = platform, catalog, context, host
        self.fetcher, self.cache = context.fetcher, context.cache
        self.progress = context.progress
        self.nightly_index = nightly_index
        self._recipes = sorted(catalog.recipes_for(platform), key=_needs_compiler)
        request = Request(platform, nightly_index=nightly_index)
        self._resolver = resolver_for(request, catalog, self.fetcher, self.cache, host)
        self._candidates = self._resolver.candidates
        self._sets: dict[Version, tuple[Python, tuple[Chosen, ...]] | Gap] = {}

    @property
    def project(self) -> str:
        return self._recipes[0].project

    @cached_property
    def releases(self) -> list[Version]:
        """Oldest first."""
        return self._resolver.listed()[::-1]

    def release_named(self, text: str) -> Version:
        """The version that `text` gives, or that `latest` or `nightly` stands for."""
        return self._resolver.meant_by(parse_release(text))[0]

    def no_such(self, release: Version) -> BadInput:
        older = [other for other in self.releases if other < release][-1:]
        newer = [other for other in self.releases if other > release][:1]
        near = " or ".join(map(str, older + newer))
        return BadInput(
            f"The index has no {self.project} {release}.",
            f"Did you mean {near}?" if near else "Check --index-url and pip's settings.",
        )

    def is_yanked(self, release: Version) -> bool:
        file = self.file(self.project, release)
        return bool(file and file.yanked is not None)

    def recipe(self, release: Version) -> Recipe:
        return self.catalog.recipe_for(self.platform, release) or self._recipes[0]

    def set_of(self, release: Version) -> tuple[Python, tuple[Chosen, ...]] | Gap:
        if release not in self._sets:
            try:
                self._sets[release] = self._resolver.nearest_set(release)
            except BadInput as error:  # A requirement edit that does not fit has its own verdict.
                self._sets[release] = Gap(error.message.rstrip("."))
        return self._sets[release]

    def can_run(self, release: Version) -> bool:
        """Whether it has a whole set that needs no compiler."""
        if self.is_yanked(release) or _needs_compiler(self.recipe(release)):
            return False
        return not isinstance(self.set_of(release), Gap)

    def converts(self, target: str, release: Version) -> bool:
        """Whether the target is made from conda-forge's packages in this release."""
        if self.recipe(release).converts(target):
            return True
        found = self.set_of(release)
        wheels = () if isinstance(found, Gap) else found[1]
        return any(wheel.name == target and wheel.is_converted for wheel in wheels)

    def version(self, target: str, release: Version) -> Version:
        """The target's version in a release. Where nothing tells, it is the release's own."""
        if target == self.project or target.startswith(SOURCE_PREFIX):
            return release
        file = self.file(target, release)
        return file.version if file else release

    def file(self, target: str, release: Version) -> Artifact | None:
        """One file of the target. Its wheels for other Pythons hold the same Python code."""
        recipe = self.recipe(release)
        if target not in recipe.wheels or recipe.builds_always(target) or recipe.converts(target):
            return None
        listed = self._candidates.of(recipe, target, nightly=release.is_devrelease)
        if release in listed or target == self.project:
            files = [file for file in listed.get(release, []) if self._suits(file)]
            return min(files, key=_preference, default=None)
        try:
            found = self._resolver.nearest_set(release, published_only=True)
        except BadInput:
            return None
        if isinstance(found, Gap):
            return None
        _, wheels = found
        for wheel in wheels:
            if wheel.name == target:
                return wheel.artifact
        return None

    def patches_before(self, name: str, release: Version) -> list[Patch]:
        """Those that a build applies first. A patch that is not written yet would come last."""
        names = [*self.catalog.patches, name]
        earlier = names[: names.index(name)]
        patches = self.catalog.patches_for(self.recipe(release))
        return [patch for patch in patches if patch.name in earlier]

    def _suits(self, file: Artifact) -> bool:
        if not file.is_wheel:
            return file.project == self.project
        return any(self.platform.accepts(tag.platform) for tag in file.tags)


def _preference(file: Artifact) -> tuple[bool, bool, str]:
    return file.yanked is not None, not file.is_wheel, file.file
