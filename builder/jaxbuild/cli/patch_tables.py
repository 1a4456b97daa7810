"""The results of checking patches, as people read them."""

import shutil
from collections.abc import Sequence
from itertools import groupby, zip_longest
from pathlib import Path

import click
from packaging.version import Version

from jaxbuild.catalog.documents import PATCHES
from jaxbuild.catalog.patches import SOURCE_PREFIX, Patch
from jaxbuild.cli.output import echo, print_table
from jaxbuild.patches.apply.edits import SOURCE_REMEDY
from jaxbuild.patches.check.quick_check import PatchResult, PatchVerdict
from jaxbuild.support.processes import quote
from jaxbuild.support.text import inert

_MARKS = {
    PatchVerdict.PROVEN: "#",
    PatchVerdict.APPLIES: "+",
    PatchVerdict.OBSOLETE: "o",
    PatchVerdict.UNAVAILABLE: ".",
    PatchVerdict.CONFLICT: "C",
    PatchVerdict.INEFFECTIVE: "I",
    PatchVerdict.NEEDED: "N",
}
_REMEDIES = {
    PatchVerdict.CONFLICT: "Add an edit for this release: {}",
    PatchVerdict.OBSOLETE: "Remove these releases from `versions` in patch.toml.",
    PatchVerdict.INEFFECTIVE: "Fix the edits, or add one: {}",
    PatchVerdict.NEEDED: "Widen the range in patch.toml, or add an edit: {}",
}
_BROKEN_REPRODUCER = "Fix the reproducer, or its signature in patch.toml."


def home_of(patch: Patch) -> Path:
    """What to give --patches for this patch."""
    folder, here = patch.folder.parent, Path.cwd().resolve()
    return folder.relative_to(here) if folder.is_relative_to(here) else folder


def given_recipes() -> list[str]:
    """This run's --recipes options, for a command that is suggested next."""
    folders = click.get_current_context().params["recipes"]
    return [word for folder in folders for word in ("--recipes", str(folder))]


def print_results(results: Sequence[PatchResult], patches: Sequence[Patch]) -> None:
    by_name = {patch.name: patch for patch in patches}
    if len(results) > 1:
        click.echo("\n".join(_grid(results)) + "\n")  # noqa: TID251 (it has colours)
    runs = [list(run) for _, run in groupby(results, _likeness)]
    print_table(
        ("Patch", "Releases", "Verdict", "Detail"),
        ((r[0].patch, _span(r), r[0].finding.verdict, r[0].finding.detail) for r in runs),
    )
    for run in runs:
        first = run[0]
        if first.needs_action:
            echo(f"\n{first.patch}, {_span(run)}: {first.finding.verdict}.")
            print_beside(first.finding.hunk, first.finding.found)
            echo(_remedy(first, by_name[first.patch]))


def _remedy(result: PatchResult, patch: Patch) -> str:
    verdict = result.finding.verdict
    in_source = any(edit.target.startswith(SOURCE_PREFIX) for edit in patch.spec.edits)
    if in_source and verdict == PatchVerdict.CONFLICT:
        return SOURCE_REMEDY
    new = ["jaxbuild", "patch", "new", patch.name, "--jax", str(result.release)]
    own = [] if patch.folder.parent == PATCHES else ["--patches", str(home_of(patch))]
    return _REMEDIES.get(verdict, _BROKEN_REPRODUCER).format(quote([*new, *own, *given_recipes()]))


def print_beside(hunk: str, found: str) -> None:
    """A hunk beside the code that is there now, or above it where the screen is too narrow."""
    blocks = [
        [title, *code.expandtabs().splitlines()]
        for title, code in (("The hunk", hunk), ("The code there now", found))
        if code
    ]
    widths = [max(map(len, block)) for block in blocks]
    if len(blocks) == 2 and sum(widths) + 5 <= shutil.get_terminal_size((200, 0)).columns:
        blocks = [[f"{a:{widths[0]}} | {b}" for a, b in zip_longest(*blocks, fillvalue="")]]
    for line in (line for block in blocks for line in block):
        echo(f"  {line}".rstrip())


def _likeness(result: PatchResult) -> tuple[object, ...]:
    """Neighbours that are outside the range share no line: releases may lie between them."""
    finding = result.finding
    apart = None if result.in_range else result.release
    return result.patch, finding.verdict, finding.detail, finding.hunk, apart


def _span(run: Sequence[PatchResult]) -> str:
    if len(run) <= 2:
        return ", ".join(str(result.release) for result in run)
    return f"{run[0].release} to {run[-1].release} ({len(run)})"


def _grid(results: Sequence[PatchResult]) -> list[str]:
    """One column for each release. Its last number reads downwards, under its series."""
    releases = sorted({result.release for result in results})
    series = {name: list(group) for name, group in groupby(releases, _series)}
    margin = max(len(result.patch) for result in results)

    def row(title: str, cells: dict[Version, str]) -> str:
        groups = (
            "".join(cells.get(release, " ") for release in group) + " " * (len(name) - len(group))
            for name, group in series.items()
        )
        return f"{inert(title):{margin}}  {' '.join(groups)}".rstrip()

    names = " ".join(f"{name:{len(group)}}" for name, group in series.items())
    lines = [f"{'':{margin}}  {names}".rstrip()]
    depth = max(len(str(release.micro)) for release in releases)
    lines += [row("", {r: f"{r.micro:{depth}}"[at] for r in releases}) for at in range(depth)]
    for patch, own in groupby(results, lambda result: result.patch):
        lines.append(row(patch, {result.release: _mark(result) for result in own}))
    seen = {result.finding.verdict for result in results}
    return [*lines, "", "  ".join(f"{mark} {v}" for v, mark in _MARKS.items() if v in seen)]


def _series(release: Version) -> str:
    return f"{release.major}.{release.minor}"


def _mark(result: PatchResult) -> str:
    verdict = result.finding.verdict
    colour = "red" if result.needs_action else "green" if verdict == PatchVerdict.PROVEN else None
    return click.style(_MARKS[verdict], fg=colour)
