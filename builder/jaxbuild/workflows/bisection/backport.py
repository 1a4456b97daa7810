"""The diff that `jaxbuild bisect` writes, and the search for the part of it that is a fix."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from packaging.version import Version

from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import is_readable, write_text
from jaxbuild.tools.patching.diffs import apply_diff, parse_diff
from jaxbuild.tools.patching.file_trees import Misfit
from jaxbuild.tools.patching.syntax import syntax_error
from jaxbuild.tools.wheels.wheel import Wheel
from jaxbuild.workflows.bisection.function_changes import Change, FunctionChanges
from jaxbuild.workflows.bisection.script_runs import Bench, Installation, Verdict
from jaxbuild.workflows.bisection.search import Boundary
from jaxbuild.workflows.patch.quick_check import after_patches

MOST_TRIES = 30


@dataclass(frozen=True)
class Backport:
    path: Path | None
    """None if there are no changes."""
    changes: Sequence[Change]
    tested: bool
    """Whether the script was seen to pass with these changes made in the user's bad release."""
    overlapping: Sequence[str]
    """The catalogue's patches that change the same lines as the first change does."""
    absent: Sequence[str]
    """The functions that changed, and that the user's bad release does not have."""


def write_backport(
    bench: Bench, boundary: Boundary, catalog: Catalog, path: Path, *, narrow: bool
) -> Backport:
    """The change between the two neighbours, for the release that the user called bad."""
    bad, good, target = boundary.bad, boundary.good, boundary.named_bad
    assert target.installation
    with bench.context.progress.task("Comparing the functions that the script ran"):
        found = FunctionChanges.between(bench, bad, good, target)
    if not found.ranked:
        return Backport(None, (), False, (), found.absent)
    enough = _smallest_fix(bench, target.installation, found) if narrow else None
    changes = enough or found.ranked
    project = target.installation.wheel_set.recipe.project
    symptom = "prints another result" if boundary.expected else "fails"
    written = write_diff(
        path,
        f"Subject: {bench.script.name} {symptom} on {project} {target.release}\n\n"
        f"Changes from {project} {bad.release} to {good.release} in functions that the script ran, "
        f"the likeliest cause first.\n{found.diff(changes)}",
    )
    if written != path:
        bench.context.progress.note(f"{path} is kept as it is. The new diff is {written}.")
    overlapping = _overlapping(found.diff(changes[:1]), target.installation, catalog)
    return Backport(written, changes, bool(enough), overlapping, found.absent)


def _smallest_fix(
    bench: Bench, bad: Installation, found: FunctionChanges
) -> Sequence[Change] | None:
    """The first selection of changes with which the script passes on the bad release."""
    for changes in islice(found.selections(), MOST_TRIES):
        texts = found.texts(changes)
        if any(syntax_error(text.encode(), bad.wheel_set.python) for text in texts.values()):
            continue
        step = bench.run(bad, texts)
        names = ", ".join(change.function for change in changes)
        bench.context.progress.note(f"With changes to {names}: {step.detail}")
        if step.verdict == Verdict.GOOD:
            return changes
    return None


def _overlapping(diff: str, bad: Installation, catalog: Catalog) -> list[str]:
    """`patch new` applies the catalogue's patches first, so the diff must fit after them."""
    files = parse_diff(diff.encode(), "the diff")
    names = []
    with Wheel(bad.wheel) as wheel:
        for patch in catalog.patches_for(bad.wheel_set.recipe):
            tree = after_patches(wheel, [patch], wheel.name, Version(wheel.version.public))
            try:
                apply_diff(tree, files)
            except Misfit:
                names.append(patch.name)
    return names


def check_replaceable(path: Path) -> None:
    if not _is_replaceable(path):
        raise BadInput(
            f"{path} exists. It has been edited, or `jaxbuild bisect` did not write it.",
            "Move it, or name another file with --out.",
        )


def write_diff(wanted: Path, text: str) -> Path:
    """If `wanted` must be kept, the diff gets a number in its name."""
    path = wanted
    number = 1
    while not _is_replaceable(path):
        number += 1
        path = wanted.with_stem(f"{wanted.stem}-{number}")
    write_text(path, f"{_first_line(text.encode())}\n{text}")
    return path


def _is_replaceable(path: Path) -> bool:
    if path.is_symlink():
        return False
    if not is_readable(path):
        return not path.exists()
    first, _, rest = path.read_bytes().partition(b"\n")
    return first == _first_line(rest).encode()


def _first_line(rest: bytes) -> str:
    """Any edit makes it wrong."""
    return f"From: jaxbuild bisect (sha256 {hashlib.sha256(rest).hexdigest()[:16]})"
