"""`jaxbuild patch list`, `patch check` and `patch new`."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, zip_longest
from pathlib import Path

import click
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.cli.options import (
    FOLDER,
    SectionedCommand,
    catalog_options,
    fetch_options,
    json_option,
    nightly_index_option,
    open_catalog,
    platform_named,
    platform_option,
)
from jaxbuild.cli.output import echo, print_json, print_table
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.patches import SOURCE_PREFIX, Patch
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.support.errors import BadInput, ExitCode
from jaxbuild.support.host import Host
from jaxbuild.support.wording import inert, quote, suggest
from jaxbuild.tools.context import Context
from jaxbuild.tools.patching.edits import SOURCE_REMEDY
from jaxbuild.tools.patching.file_trees import Misfit
from jaxbuild.workflows.patch.checker import PatchTrial, check_patches, plan_trials
from jaxbuild.workflows.patch.checkout import Start, choose_platform, start_patch
from jaxbuild.workflows.patch.export import Saved, save_patch
from jaxbuild.workflows.patch.published import Published
from jaxbuild.workflows.patch.quick_check import PatchResult, PatchVerdict
from jaxbuild.workflows.patch.workspace import REPRODUCER, TEMPLATE, Workspace

_skip_patch_option = click.option(
    "--skip-patch",
    "skipped",
    multiple=True,
    metavar="NAME",
    help="Do not apply this other patch, or any patch that requires it.",
)

_MARKS = {
    PatchVerdict.PROVEN: "#",
    PatchVerdict.APPLIES: "+",
    PatchVerdict.OBSOLETE: "o",
    PatchVerdict.UNAVAILABLE: ".",
    PatchVerdict.CONFLICT: "C",
    PatchVerdict.INEFFECTIVE: "I",
    PatchVerdict.HARMFUL: "H",
    PatchVerdict.NEEDED: "N",
}
_REMEDIES = {
    PatchVerdict.CONFLICT: "Add an edit for this release: {}",
    PatchVerdict.OBSOLETE: "Remove these releases from `versions` in patch.toml.",
    PatchVerdict.INEFFECTIVE: "Fix the edits, or add one: {}",
    PatchVerdict.HARMFUL: "Fix the edits, so that they change only results that were wrong.",
    PatchVerdict.NEEDED: "Widen the range in patch.toml, or add an edit: {}",
}
_BROKEN_REPRODUCER = "Fix the reproducer, or its signature in patch.toml."


@click.group("patch")
def patch_command() -> None:
    """List, check and write patches."""


@patch_command.command("list")
@json_option
@catalog_options
def list_patches(as_json: bool, catalog: Catalog) -> None:
    """List the patches, with their platforms and ranges."""
    patches = catalog.patches.values()
    if as_json:
        print_json({"patches": [_as_json(patch) for patch in patches]})
        return
    rows = []
    for patch in patches:
        platforms = ", ".join(patch.spec.platforms) or "by recipe"
        rows.append((patch.name, platforms, _ranges(patch), patch.spec.summary))
    print_table(("Patch", "Platforms", "Edits", "Bug"), rows)


def _as_json(patch: Patch) -> dict[str, object]:
    spec = patch.spec.model_dump(mode="json", exclude={"format_version"})
    return {"name": patch.name, "folder": str(patch.folder), **spec}


def _ranges(patch: Patch) -> str:
    lines = [f"{edit.target} {edit.versions}" for edit in patch.spec.edits]
    return "\n".join(dict.fromkeys(lines))


@patch_command.command("check", cls=SectionedCommand)
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option(
    "--jax",
    "releases",
    multiple=True,
    metavar="VERSION|latest|nightly",
    help="The release to check.  [default: all in the range, and the nearest on each side]",
)
@click.option(
    "--ends",
    is_flag=True,
    help="Check only the first and last release of each edit that can be run.",
)
@click.option("--prove", is_flag=True, help="Also run the reproducer without and with the patch.")
@click.option(
    "--source",
    "sources",
    multiple=True,
    metavar="NAME=DIR",
    help="The source checkout for edits whose target is source:NAME.",
)
@_skip_patch_option
@nightly_index_option
@json_option
@catalog_options
@fetch_options
def check(
    names: tuple[str, ...],
    releases: tuple[str, ...],
    ends: bool,
    prove: bool,
    sources: tuple[str, ...],
    skipped: tuple[str, ...],
    nightly_index: str | None,
    as_json: bool,
    catalog: Catalog,
    context: Context,
) -> int:
    """Check patches against every release in their range.

    It exits 1 if one needs attention. A NAME may also be a group or a glob of built-in patches.
    """
    catalog = _without_patches(catalog, skipped)
    if names:
        patches = [catalog.patch(name) for name in catalog.patch_names(names)]
    else:
        patches = list(catalog.patches.values())
    trees = dict(_source_tree(text, patches) for text in sources)
    if trees and len(releases) != 1:
        raise BadInput(
            "--source needs --jax, because a source checkout belongs to one release.",
            "Name that release with --jax.",
        )
    trials = plan_trials(patches, releases, catalog, context, nightly_index, ends=ends)
    results = check_patches(trials, trees, context.progress, prove=prove)
    if as_json:
        print_json({"results": [result.as_json() for result in results]})
    else:
        _print_results(results, patches)
    needs_action = any(result.needs_action for result in results)
    return ExitCode.CHECK_FAILED if needs_action else ExitCode.DONE


def _source_tree(text: str, patches: list[Patch]) -> tuple[str, Path]:
    name, _, folder = text.partition("=")
    if not folder or not Path(folder).is_dir():
        raise BadInput(f"--source {text} names no folder.", "Write it as: --source xla=../xla")
    target = SOURCE_PREFIX + canonicalize_name(name.removeprefix(SOURCE_PREFIX))
    edited: set[str] = set()
    for patch in patches:
        edited.update(edit.target for edit in patch.spec.edits)
    if target not in edited:
        known = [t.removeprefix(SOURCE_PREFIX) for t in edited if t.startswith(SOURCE_PREFIX)]
        raise BadInput(f"None of these patches edits {target}.", suggest(name, known))
    return target, Path(folder)


@patch_command.command("new", cls=SectionedCommand)
@click.argument("name")
@click.option(
    "--jax",
    "release",
    metavar="VERSION|latest|nightly",
    help="The release to edit.  [default: latest]",
)
@click.option("--target", metavar="WHEEL", help="The wheel to edit.  [default: jax]")
@platform_option(
    help="The platform of the wheel.  [default: this machine's CPU, if it has the wheel]"
)
@click.option(
    "--diff",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Start from this diff, which may have the paths of upstream's repository.",
)
@click.option(
    "--script",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Make the reproducer from this script, which is written as for `jaxbuild bisect`.",
)
@_skip_patch_option
@click.option(
    "--work",
    type=FOLDER,
    metavar="DIR",
    help="The folder to unpack the release into.  [default: NAME-work]",
)
@click.option(
    "--patches",
    type=FOLDER,
    metavar="DIR",
    help="The folder to save the patch in.  [default: patches]",
)
@click.option(
    "--recipes", multiple=True, type=FOLDER, metavar="DIR", help="A folder with your own recipes."
)
@nightly_index_option
@json_option
@fetch_options
def new(
    name: str,
    release: str | None,
    target: str | None,
    platform: str | None,
    diff: Path | None,
    script: Path | None,
    skipped: tuple[str, ...],
    work: Path | None,
    patches: Path | None,
    recipes: tuple[Path, ...],
    nightly_index: str | None,
    as_json: bool,
    context: Context,
) -> int:
    """Write a patch by editing a release's files.

    The first run unpacks the release. Edit it, and run this again to save the patch and prove it.
    If the patch exists, this adds an edit to it.
    """
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
        raise BadInput(
            f"'{name}' is not a valid name for a patch.", "Use letters, digits and hyphens."
        )
    host = Host.current()
    if work is None:
        work = Path(f"{name}-work")
    if target:
        target = canonicalize_name(target)
    workspace = None
    if work.exists() and any(work.iterdir()):
        workspace = Workspace.open(work)
        # Options that are not given again are those of the first run.
        patches = patches or workspace.state.patches
        skipped = skipped or workspace.state.skipped
        platform = platform or workspace.state.platform.name
    if patches is None:
        patches = Path("patches")
    catalog = _without_patches(open_catalog(recipes, _own_patches(patches)), skipped)
    if not platform:
        platform = choose_platform(name, target, catalog, host).name
    home = platform_named(platform, catalog, [release])
    published = Published(home, catalog, context, host, nightly_index)
    misfits: list[Misfit] = []
    needs_editing = False
    if workspace:
        version = published.release_named(release) if release else None
        workspace = workspace.resume(name, home, version, target, diff, patches)
    else:
        version = published.release_named(release or "latest")
        start = Start(name, version, target, diff, work, patches)
        workspace, misfits = start_patch(start, published)
        # A diff that fitted whole needs no editing, so it is saved at once.
        needs_editing = bool(misfits) or not diff
    workspace = workspace.record_skipped(skipped)
    if script:
        workspace.use_script(script, published.project)
    if needs_editing:
        _print_started(name, workspace, misfits, as_json)
        return ExitCode.DONE
    saved = save_patch(workspace, published)
    whole = load_catalog(recipes, [patches], keep_going=True)
    published = Published(home, _without_patches(whole, skipped), context, host, nightly_index)
    trial = PatchTrial(saved.patch, workspace.state.release, published)
    result = trial.proven(trial.quick({}))
    gone = whole.patches.keys() - published.catalog.patches.keys()
    left_out = sorted({*skipped, *gone.difference(whole.patch_names(skipped))})
    _print_saved(workspace, saved, result, left_out, as_json)
    return ExitCode.CHECK_FAILED if result.needs_action else ExitCode.DONE


def _own_patches(patches: Path) -> tuple[Path, ...]:
    if (patches / "patch.toml").exists():
        raise BadInput(f"{patches} is one patch's folder.", "Pass its parent folder to --patches.")
    return (patches,) if patches.exists() else ()


def _without_patches(catalog: Catalog, names: Sequence[str]) -> Catalog:
    """The catalog less these patches, and less any that require one of them."""
    gone = {catalog.patch(name).name for name in catalog.patch_names(names)}
    kept = {name: patch for name, patch in catalog.patches.items() if name not in gone}
    dependents = []
    for name, patch in kept.items():
        if any(required.patch in gone for required in patch.spec.requires):
            dependents.append(name)
    rest = replace(catalog, patches=kept)
    if dependents:
        return _without_patches(rest, dependents)
    return rest


def _workspace_as_json(workspace: Workspace) -> dict[str, object]:
    state = workspace.state
    return {"work": str(workspace.root), "target": state.target, "release": str(state.release)}


def _print_started(name: str, workspace: Workspace, misfits: list[Misfit], as_json: bool) -> None:
    state = workspace.state
    if as_json:
        left = [vars(misfit) for misfit in misfits]
        print_json(
            {"patch": name, "step": "unpacked", **_workspace_as_json(workspace), "misfits": left}
        )
        return
    echo(f"Unpacked {state.target} of release {state.release} into {workspace.root}")
    for misfit in misfits:
        echo(f"\nNot applied, and left for you to edit in {misfit.path}: {misfit.reason}.")
        _print_misfit(misfit.hunk, misfit.found)
    echo("\nEdit the files there.")
    if workspace.reproducer() == TEMPLATE.encode():
        echo(f"Fill in {workspace.root / REPRODUCER}, so that the patch can be proven.")
    echo("Then run the same command again (with no --diff) to save the patch.")


def _print_saved(
    workspace: Workspace, saved: Saved, result: PatchResult, skipped: list[str], as_json: bool
) -> None:
    patch, state = saved.patch, workspace.state
    if as_json:
        print_json(
            {
                "patch": patch.name,
                "step": "saved",
                **_workspace_as_json(workspace),
                "folder": str(patch.folder),
                "files": saved.files,
                "versions": saved.versions,
                "left_out": saved.left_out,
                "results": [result.as_json()],
            }
        )
        return
    folder = _patches_folder(patch)
    echo(f"Saved {', '.join(saved.files)} in {folder / patch.name}")
    if saved.left_out:
        echo(f"Left out, as they are not part of a package: {', '.join(saved.left_out)}")
    echo(f"It fits {state.target} {saved.versions}.\n")
    _print_results([result], [patch])
    check = ["jaxbuild", "patch", "check", patch.name, "--patches", str(folder), "--prove"]
    build = ["jaxbuild", "wheel", "--platform", state.platform.name, "--jax", str(state.release)]
    rest = _recipes_options()
    for name in skipped:
        rest += ["--skip-patch", name]
    echo(f"\nBuild it:         {quote([*build, '--patches', folder, *rest])}")
    echo(f"Prove its range:  {quote([*check, *rest])}")


def _patches_folder(patch: Patch) -> Path:
    """What to give --patches for this patch."""
    folder, here = patch.folder.parent, Path.cwd().resolve()
    return folder.relative_to(here) if folder.is_relative_to(here) else folder


def _recipes_options() -> list[str]:
    """This run's --recipes options, for a command that is suggested next."""
    folders = click.get_current_context().params["recipes"]
    words = []
    for folder in folders:
        words += ["--recipes", str(folder)]
    return words


def _print_results(results: Sequence[PatchResult], patches: Sequence[Patch]) -> None:
    by_name = {patch.name: patch for patch in patches}
    if len(results) > 1:
        click.echo("\n".join(_grid(results)) + "\n")  # noqa: TID251 (it has colours)
    runs = [list(run) for _, run in groupby(results, _row_key)]
    rows = []
    for run in runs:
        first = run[0]
        rows.append((first.patch, _span(run), first.finding.verdict, first.finding.detail))
    print_table(("Patch", "Releases", "Verdict", "Detail"), rows)
    for run in runs:
        first = run[0]
        if first.needs_action:
            echo(f"\n{first.patch}, {_span(run)}: {first.finding.verdict}.")
            _print_misfit(first.finding.hunk, first.finding.found)
            echo(_remedy(first, by_name[first.patch]))


def _remedy(result: PatchResult, patch: Patch) -> str:
    if result.finding.remedy:
        return result.finding.remedy
    verdict = result.finding.verdict
    in_source = any(edit.target.startswith(SOURCE_PREFIX) for edit in patch.spec.edits)
    if in_source and verdict == PatchVerdict.CONFLICT:
        return SOURCE_REMEDY
    command = ["jaxbuild", "patch", "new", patch.name, "--jax", str(result.release)]
    if not patch.is_built_in:
        command += ["--patches", str(_patches_folder(patch))]
    command += _recipes_options()
    return _REMEDIES.get(verdict, _BROKEN_REPRODUCER).format(quote(command))


def _print_misfit(hunk: str, found: str) -> None:
    """A hunk beside the code that is there now, or above it where the screen is too narrow."""
    left = _titled_lines("The hunk", hunk)
    right = _titled_lines("The code there now", found)
    lines = left + right
    if left and right:
        left_width, right_width = max(map(len, left)), max(map(len, right))
        needed = left_width + right_width + 5  # For the indent and the bar between them.
        if needed <= shutil.get_terminal_size((200, 0)).columns:
            pairs = zip_longest(left, right, fillvalue="")
            lines = [f"{old:{left_width}} | {new}" for old, new in pairs]
    for line in lines:
        echo(f"  {line}".rstrip())


def _titled_lines(title: str, code: str) -> list[str]:
    if not code:
        return []
    return [title, *code.expandtabs().splitlines()]


def _row_key(result: PatchResult) -> tuple[object, ...]:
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
        groups = []
        for name, group in series.items():
            marks = "".join(cells.get(release, " ") for release in group)
            # A mark may hold colour codes, so its length is not its width.
            padding = " " * (len(name) - len(group))
            groups.append(marks + padding)
        return f"{inert(title):{margin}}  {' '.join(groups)}".rstrip()

    names = " ".join(name.ljust(len(group)) for name, group in series.items())
    lines = [f"{'':{margin}}  {names}".rstrip()]
    depth = max(len(str(release.micro)) for release in releases)
    for position in range(depth):
        digits = {release: str(release.micro).rjust(depth)[position] for release in releases}
        lines.append(row("", digits))
    for patch, own in groupby(results, lambda result: result.patch):
        lines.append(row(patch, {result.release: _mark(result) for result in own}))
    seen = {result.finding.verdict for result in results}
    legend = [f"{mark} {verdict}" for verdict, mark in _MARKS.items() if verdict in seen]
    return [*lines, "", "  ".join(legend)]


def _series(release: Version) -> str:
    return f"{release.major}.{release.minor}"


def _mark(result: PatchResult) -> str:
    verdict = result.finding.verdict
    colour = None
    if result.needs_action:
        colour = "red"
    elif verdict == PatchVerdict.PROVEN:
        colour = "green"
    return click.style(_MARKS[verdict], fg=colour)
