"""Where in a wheel a diff's files are, whether it was made in a wheel, a checkout or an sdist."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from jaxbuild.support.errors import BadInput
from jaxbuild.tools.patching.diffs import FileDiff, apply_diff
from jaxbuild.tools.patching.file_trees import Draft, Misfit

_COMPILED = re.compile(r"\.(c|cc|cpp|cu|cuh|h|hpp|proto|td)$")
_NOT_SHIPPED = re.compile(
    r"^([^/]+/)?(benchmarks|docs|examples|tests)/|_test\.\w+$|(^|/)BUILD(\.bazel)?$|\.(bzl|md|rst)$"
)

Places = Mapping[str, str | None]
"""For each path of a diff that is not the wheel's: the wheel's, or None to leave the file out."""


def places_in(tree: Draft, files: Sequence[FileDiff]) -> dict[str, str | None]:
    places: dict[str, str | None] = {}
    folders = {path.rpartition("/")[0] for path in tree if "/" in path}
    packages = {folder.partition("/")[0] for folder in folders}
    for file in files:
        path = file.paths[0]
        if path in places:  # An earlier commit of the series has it too.
            continue
        if any(name in tree for name in (*file.paths, file.source)):
            places[path] = path
            continue
        source = _tail_in_tree(file.source, tree) if file.source else None
        if file.source and source:
            places[file.source] = source
            places[path] = path.removeprefix(file.source.removesuffix(source))
        else:
            places[path] = _place(file, tree, folders, packages)
    return {path: place for path, place in places.items() if place != path}


def relocated(file: FileDiff, places: Places) -> FileDiff | None:
    """The file's diff by the wheel's paths, or None if it is left out."""
    if file.paths[0] not in places:
        return file
    path = places[file.paths[0]]
    if not path:
        return None
    return replace(file, paths=(path,), source=places.get(file.source or "", file.source))


def _place(file: FileDiff, tree: Draft, folders: set[str], packages: set[str]) -> str | None:
    path = file.paths[0]
    if file.creates:
        place = _place_for_new(file, folders, packages)
        unwanted = place != path and is_for_developers(path)
        return None if unwanted else place
    for name in file.paths:
        place = _tail_in_tree(name, tree)
        if place:
            return place
    if is_for_developers(path):
        return None
    twin = _twin(file, tree)
    if twin:
        return twin
    # A file that is missing from one of the wheel's packages is kept, and so gives an error.
    return path if path.partition("/")[0] in packages else None


def _place_for_new(file: FileDiff, folders: set[str], packages: set[str]) -> str | None:
    """A new file goes beside others if it can, and otherwise anywhere in a package."""
    tails = []
    for name in file.paths:
        tails += _tails(name)
    for tail in tails:
        if tail.rpartition("/")[0] in folders:
            return tail
    for tail in tails:
        if tail.partition("/")[0] in packages:
            return tail
    return None


def _tails(path: str) -> list[str]:
    """The path as `patch -p0`, `-p1` and so on read it. A bare file name says too little."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts) - 1)]


def _tail_in_tree(path: str, tree: Draft) -> str | None:
    for tail in _tails(path):
        if tail in tree:
            return tail
    return None


def _twin(file: FileDiff, tree: Draft) -> str | None:
    """The one file of the same name that the hunks fit, such as xla/python/x.py as jaxlib/x.py."""
    if file.source or not file.hunks or file.paths[0].endswith("__init__.py"):
        return None
    name = "/" + file.paths[0].rpartition("/")[2]
    namesakes = [path for path in tree if path.endswith(name)]
    twins = []
    for path in namesakes:
        with suppress(Misfit):
            apply_diff(Draft(tree), [replace(file, paths=(path,))])
            twins.append(path)
    return twins[0] if len(twins) == 1 else None


def is_for_developers(path: str) -> bool:
    """Whether it is a test, a page of the docs or a build file, which no wheel holds."""
    return bool(_NOT_SHIPPED.search(path))


def may_be_shipped(path: str) -> bool:
    return path.endswith((".py", ".pyi")) and not is_for_developers(path)


def refuse_compiled(files: Sequence[FileDiff]) -> None:
    for file in files:
        path = file.paths[0]
        if _COMPILED.search(path) and not is_for_developers(path):
            raise BadInput(
                f"The diff changes {path}, which is compiled, so it cannot be applied to a wheel.",
                'Take that file out, or write a patch.toml with a target such as "source:jax".',
            )
