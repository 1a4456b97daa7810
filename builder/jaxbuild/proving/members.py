"""A published wheel or sdist as a tree, of which only the files that are read get fetched."""

import base64
import zlib
from collections.abc import Collection
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from jaxbuild.fetching.artifacts import Artifact
from jaxbuild.fetching.cache import key_of
from jaxbuild.fetching.fetcher import Fetcher
from jaxbuild.fetching.indexes import with_hash
from jaxbuild.patching.drafts import Draft
from jaxbuild.planning.metadata import requirements_in_sdist
from jaxbuild.support.trees import InMemory, Tree

_SECTION = "members"


class Members:
    """What has been read once is cached. With `whole`, the file is fetched and checked instead."""

    def __init__(self, artifact: Artifact, fetcher: Fetcher, *, whole: bool = False) -> None:
        self._whole = whole
        if whole:
            fetcher.fetch(artifact)
        self._artifact, self._sha256 = with_hash(artifact)
        self._fetcher = fetcher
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
        cache, key = self._fetcher.cache, key_of(self._sha256, path)
        with suppress(TypeError, ValueError, zlib.error):
            return zlib.decompress(base64.b64decode(cache.recall(_SECTION, key)))
        data = self._tree.read(path)
        cache.remember(_SECTION, key, base64.b64encode(zlib.compress(data, 1)).decode())
        return data

    @cached_property
    def _paths(self) -> Collection[str]:
        cache, key = self._fetcher.cache, key_of(self._sha256)
        paths = cache.recall(_SECTION, key)
        if not isinstance(paths, list):
            paths = list(self._tree.paths())
            cache.remember(_SECTION, key, paths)
        return dict.fromkeys(paths)

    @cached_property
    def _tree(self) -> Tree:
        return self._open_wheel() if self._artifact.is_wheel else self._open_sdist()

    def _open_wheel(self) -> Tree:
        from jaxbuild.wheels.reading import Wheel

        stream = self._open.enter_context(self._fetcher.open_remote(self._artifact))
        return self._open.enter_context(Wheel(Path(self._artifact.file), stream))

    def _open_sdist(self) -> Tree:
        """It gets the METADATA that its wheel would have, for edits to requirements."""
        from jaxbuild.wheels.archives import files_in

        artifact, fetcher = self._artifact, self._fetcher
        files = files_in(fetcher.fetch(artifact))
        tree = Draft(InMemory(files))
        fields = [f"Name: {artifact.project}", f"Version: {artifact.version}"]
        fields += [f"Requires-Dist: {line}" for line in requirements_in_sdist(files)]
        tree.write(f"{artifact.project}.dist-info/METADATA", "\n".join([*fields, ""]).encode())
        return tree
