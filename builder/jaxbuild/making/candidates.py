"""The files among which one wheel of a recipe is chosen, and what each of them requires."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from importlib.metadata import Distribution
from os import PathLike
from pathlib import Path

from packaging.version import Version

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.support.errors import BadInput, DownloadFailed
from jaxbuild.support.host import Python
from jaxbuild.support.parallel import in_parallel
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.download.settings import given_place
from jaxbuild.tools.wheels.archives import files_in
from jaxbuild.tools.wheels.provenance import is_ours
from jaxbuild.tools.wheels.wheel import Wheel, requirements_in

ByVersion = dict[Version, list[Artifact]]
"""A version has no files if a route makes the wheel from something other than a published file."""
MadeVersions = Callable[[Recipe, str, Python | None], Collection[Version] | None]
"""Gives such versions of a wheel, or None if the wheel starts from a published file."""


class Candidates:
    """Lists each project once. A wheel that is pinned by `files` needs no index."""

    def __init__(
        self,
        fetcher: Fetcher,
        cache: Cache,
        made: MadeVersions,
        nightly_index: str | None,
        pins: Mapping[str, str | None],
    ) -> None:
        self._fetcher, self.indexes, self._cache = fetcher, fetcher.indexes, cache
        self.made = made
        self._nightly_index, self._pins = nightly_index, pins
        self._listed: dict[tuple[str, tuple[str, ...] | None], ByVersion] = {}
        self._conda_failure: DownloadFailed | None = None

    def of(
        self, recipe: Recipe, name: str, python: Python | None = None, *, nightly: bool = False
    ) -> ByVersion:
        rule = recipe.wheels[name]
        versions = self.made(recipe, name, python)
        if versions is not None:
            return {version: [] for version in versions}
        if rule.files:
            return _by_version(self._prefer_locked(_pinned(recipe, name)))
        if rule.index and not self.indexes.named_on_command_line:
            return self._list(name, (rule.index,))
        index = self._nightlies_of(recipe) if nightly else None
        if index:
            if name == recipe.project:  # The usual indexes have it too, but not its nightlies.
                self.indexes.files(name, (index,), required=index)
            return self._list(name, (index, *self.indexes.usual))
        return self._list(name, None)

    def archived(self, recipe: Recipe, name: str) -> ByVersion:
        """What the recipe's archives hold: they are asked only for what the indexes lack."""
        archives = recipe.wheels[name].archives
        return self._list(name, archives) if archives else {}

    def converted(self, recipe: Recipe, name: str, python: Python) -> Collection[Version]:
        """The versions that conda-forge has. If it cannot be reached, it is asked only once."""
        if self._conda_failure:
            raise self._conda_failure
        try:
            return self.made(recipe.with_route(name, "conda"), name, python) or ()
        except DownloadFailed as error:
            self._conda_failure = error
            raise

    def unhashed(self, name: str, version: Version, archive: str) -> list[Artifact] | None:
        """The files on a page that gives no hashes. None unless the user or a lock trusts it."""
        is_locked = any(file.startswith(f"{name}-{version}-cp") for file in self._pins)
        if not (self._fetcher.allows_unhashed or is_locked):
            return None
        return self._list(name, (archive,)).get(version, [])

    def prefetch(self, recipe: Recipe, *, nightly: bool) -> None:
        """conda-forge is slower, and is asked only once the earlier wheels have been found."""
        names = [name for name in recipe.wheels if not recipe.converts(name)]
        in_parallel(lambda name: self.of(recipe, name, nightly=nightly), names)

    def hashed(self, artifact: Artifact) -> Artifact:
        return self._fetcher.with_hash(artifact)[0]

    def requirements(self, artifact: Artifact) -> tuple[str, ...]:
        """Read with as little downloading as the file's server allows."""
        artifact, sha256 = self._fetcher.with_hash(artifact)
        lines = self._cache.recall("requirements", sha256)
        if lines is None:
            if artifact.is_wheel:
                lines = _requirements_in_wheel(artifact, self._fetcher)
            else:
                lines = requirements_in_sdist(files_in(self._fetcher.fetch(artifact)))
            self._cache.remember("requirements", sha256, lines)
        return tuple(lines)

    def _nightlies_of(self, recipe: Recipe) -> str | None:
        if self._nightly_index:
            return given_place(self._nightly_index, "--nightly-index")
        given = self.indexes.named_on_command_line or not self.indexes.usual
        return None if given else recipe.nightly_index

    def _list(self, name: str, indexes: tuple[str, ...] | None) -> ByVersion:
        if (name, indexes) not in self._listed:
            files = self._prefer_locked(self.indexes.files(name, indexes))
            # Our own output is never an input: it is patched already.
            self._listed[name, indexes] = _by_version([f for f in files if not is_ours(f.version)])
        return self._listed[name, indexes]

    def _prefer_locked(self, files: list[Artifact]) -> list[Artifact]:
        """Those that a lock pins, as they were then. All, if it pins none of them."""
        pinned = []
        for file in files:
            if file.file in self._pins:
                sha256, unhashed = self._pins[file.file], file.is_unhashed
                pinned.append(
                    replace(file, sha256=sha256, yanked=None, hashed_on_first_use=unhashed)
                )
        return pinned or files


def is_offered(files: Collection[Artifact]) -> bool:
    return not files or any(file.yanked is None for file in files)


def _by_version(files: list[Artifact]) -> ByVersion:
    grouped = defaultdict(list)
    for file in files:
        grouped[file.version].append(file)
    return dict(grouped)


def _pinned(recipe: Recipe, name: str) -> list[Artifact]:
    rule = recipe.wheels[name]
    indexes = (rule.index, *rule.archives) if rule.index else rule.archives
    files = [Artifact.pinned(pin, indexes) for pin in rule.files]
    for file in files:
        if not file.is_of(name):
            raise BadInput(
                f"The recipe for {recipe.platform} pins {file.file}, "
                f"which is not a wheel or an sdist of {name}.",
                f"Give the file's name as published, under wheels.{name}.files.",
            )
    return files


def requirements_in_sdist(files: Mapping[str, bytes]) -> list[str]:
    class SdistMetadata(Distribution):
        def __init__(self, prefix: str) -> None:
            self._prefix = prefix

        def read_text(self, filename: str) -> str:
            return files.get(self._prefix + filename, b"").decode(errors="replace")

        def locate_file(self, path: str | PathLike[str]) -> Path:
            return Path(self._prefix, path)

    # Old setuptools wrote the requirements only into the egg-info folder.
    found = (re.fullmatch(r"(([^/]+/)?[^/]+\.egg-info/)requires\.txt", path) for path in files)
    prefixes = ["", *sorted(match[1] for match in found if match)]
    for prefix in prefixes:
        requirements = SdistMetadata(prefix).requires
        if requirements:
            return requirements
    return []


def _requirements_in_wheel(artifact: Artifact, fetcher: Fetcher) -> list[str]:
    if artifact.has_metadata:
        try:
            url = artifact.urls[0].partition("?")[0] + ".metadata"
            metadata = fetcher.http.get(url, lambda response: response.content)
            if b"Metadata-Version:" in metadata:
                return requirements_in(metadata)
        except DownloadFailed:
            pass  # We are offline, or a mirror announces these files without having them.
    with fetcher.open_remote(artifact) as stream, Wheel(Path(artifact.file), stream) as wheel:
        return requirements_in(wheel.metadata)
