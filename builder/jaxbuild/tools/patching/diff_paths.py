"""Where in a wheel a diff's files are, whether it was made in a wheel, a checkout or an sdist."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jaxbuild.support.errors import BadInput
from jaxbuild.support.wording import some
from jaxbuild.tools.patching.diffs import FileDiff, apply_diff
from jaxbuild.tools.patching.file_trees import Draft, Misfit

_COMPILED = re.compile(r"\.(c|cc|cpp|cu|cuh|cxx|h|hh|hpp|inc|lds|proto|pyx|td)$")
# These choose the compiler's options, or the sources that it gets.
_SETS_UP_THE_BUILD = re.compile(
    r"(^|/)(WORKSPACE[.\w]*|MODULE\.bazel|\.bazelversion|\w*\.bazelrc)$"
    r"|^([^/]+/)?(build/[^/]+|third_party/.+(?<!\.py))$"
)
# A fix to Python code often lists a new file in one of these, and needs no build for that.
_BAZEL_RULES = re.compile(r"(^|/)BUILD(\.bazel)?$|\.bzl$")
_TESTS_AND_DOCS = re.compile(
    r"^([^/]+/)?(\.github|benchmarks|docs|examples|tests)/|_test\.\w+$|\.(md|rst)$"
)
_FROM_SOURCE = (
    'To build from source with it, write a patch.toml whose edit has the target "source:jax" '
    'or "source:xla", and run `jaxbuild wheel --patches DIR`.'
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
    return bool(_TESTS_AND_DOCS.search(path) or _BAZEL_RULES.search(path))


def may_be_shipped(path: str) -> bool:
    is_python = path.endswith((".py", ".pyi"))
    return is_python and not is_for_developers(path) and not _SETS_UP_THE_BUILD.search(path)


def unfit_for_a_wheel(
    files: Sequence[FileDiff], is_held: Callable[[FileDiff], bool]
) -> Misfit | None:
    """Why a diff cannot have its effect in a wheel, if the kinds of its files show that."""
    missing = [file for file in files if not is_held(file)]
    paths = [file.paths[0] for file in missing]
    inputs = [path for path in paths if not _TESTS_AND_DOCS.search(path)]
    for path in inputs:
        if _COMPILED.search(path):
            reason = f"changes {path}, which is compiled"
        elif _SETS_UP_THE_BUILD.search(path):
            reason = f"changes {path}, which only a build from source reads"
        else:
            continue
        remedy = _FROM_SOURCE
        if len(files) > 1:
            remedy += " If the rest works without that file, take it out of the diff."
        return Misfit(None, f"the diff {reason}", remedy=remedy)
    if not files or len(missing) < len(files) or not all(map(is_for_developers, paths)):
        return None
    if inputs:
        reason = f"the diff changes {inputs[0]}, which only a build from source reads"
        return Misfit(None, reason, remedy=_FROM_SOURCE)
    reason = f"the diff changes only tests or documentation ({some(paths)}), which no wheel holds"
    return Misfit(None, reason, remedy="Leave this diff out. The wheel would be the same with it.")


def is_in(tree: Draft, file: FileDiff, places: Places) -> bool:
    """Whether the tree has the file, or is a place for the new one."""
    placed = relocated(file, places)
    if not placed:
        return False
    if not placed.creates:
        return any(path in tree for path in (*placed.paths, placed.source))
    path = placed.paths[0]
    if path.endswith(".h"):  # A wheel may have headers for its users.
        return True
    return not any(kind.search(path) for kind in (_COMPILED, _SETS_UP_THE_BUILD, _BAZEL_RULES))


def refuse_unfit(diff: Path, files: Sequence[FileDiff], trees: Sequence[Draft]) -> None:
    """For a loose diff, whose files may be in any of these wheels."""
    places = [places_in(tree, files) for tree in trees]

    def is_held(file: FileDiff) -> bool:
        return any(is_in(tree, file, own) for tree, own in zip(trees, places, strict=True))

    misfit = unfit_for_a_wheel(files, is_held)
    if misfit:
        raise BadInput(f"{diff} cannot be applied to a wheel: {misfit.reason}.", misfit.remedy)
