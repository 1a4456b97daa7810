"""Finding a wheel's files in a diff that was made in upstream's repository."""

import re
from collections.abc import Sequence
from dataclasses import replace
from email import message_from_bytes, policy

from jaxbuild.errors import BadInput
from jaxbuild.patching.conflicts import Misfit
from jaxbuild.patching.diff_parsing import FileDiff
from jaxbuild.patching.diffs import apply_diff
from jaxbuild.patching.drafts import Draft

_COMPILED = re.compile(r"\.(c|cc|cpp|cu|cuh|h|hpp|proto|td)$")
_NOT_SHIPPED = re.compile(
    r"^(benchmarks|docs|examples|tests)/|_test\.\w+$|(^|/)BUILD(\.bazel)?$|\.(bzl|md|rst)$"
)


def subject_of(diff: bytes) -> str | None:
    """The first subject in the output of `git format-patch`."""
    subject = message_from_bytes(diff, policy=policy.default)["Subject"]
    return re.sub(r"^\[PATCH[^]]*\] *", "", str(subject)) if subject else None


def refuse_compiled(files: Sequence[FileDiff]) -> None:
    for path in (file.paths[0] for file in files):
        if _COMPILED.search(path) and not _NOT_SHIPPED.search(path):
            raise BadInput(
                f"The diff changes {path}, which is compiled, so it cannot be made in a wheel.",
                'Take that file out, or write a patch.toml with a target such as "source:jax".',
            )


def may_be_shipped(path: str) -> bool:
    return path.endswith((".py", ".pyi")) and not _NOT_SHIPPED.search(path)


def in_wheel(files: Sequence[FileDiff], tree: Draft) -> list[FileDiff | None]:
    """Each file's diff by the wheel's path for it, or None if this wheel does not hold it."""
    folders = {path.partition("/")[0] for path in tree if "/" in path}
    moved: dict[str, str] = {}
    found: list[FileDiff | None] = []
    for file in files:
        path = file.paths[0]
        if any(reading in tree for reading in file.paths):
            found.append(file)
        elif _NOT_SHIPPED.search(path):
            found.append(None)
        elif twin := moved.get(path) or _twin(file, tree):
            moved[path] = twin
            found.append(replace(file, paths=(twin,)))
        else:
            found.append(file if path.partition("/")[0] in folders else None)
    return found


def _twin(file: FileDiff, tree: Draft) -> str | None:
    """The one file of the same name that the hunks fit, such as xla/python/x.py as jaxlib/x.py."""
    if file.creates or file.source or not file.hunks:
        return None
    name = "/" + file.paths[0].rpartition("/")[2]
    twins = [path for path in tree if path.endswith(name) and _fits(file, path, tree)]
    return twins[0] if len(twins) == 1 else None


def _fits(file: FileDiff, path: str, tree: Draft) -> bool:
    try:
        apply_diff(Draft(tree), [replace(file, paths=(path,))])
    except Misfit:
        return False
    return True
