"""The first step of `patch new`: a release, unpacked with as much of the patch as fits it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from email import message_from_bytes, policy
from pathlib import Path

from packaging.version import Version

from jaxbuild.formats.catalog.patches import DiffEdit, Edit, Patch, RequirementsEdit
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import sha256_of
from jaxbuild.support.host import Host
from jaxbuild.support.wording import suggest
from jaxbuild.tools.patching.diff_paths import may_be_shipped, places_in, refuse_unfit, relocated
from jaxbuild.tools.patching.diffs import FileDiff, apply_diff, parse_diff
from jaxbuild.tools.patching.edits import apply_edit
from jaxbuild.tools.patching.file_trees import Content, Draft, InMemory, Misfit
from jaxbuild.tools.patching.notices import split_notices
from jaxbuild.workflows.patch.published import Members, Published, home_platform, nearest_platform
from jaxbuild.workflows.patch.quick_check import (
    Standing,
    after_patches,
    apply_fitting,
    edits_at,
    nearest_in_range,
)
from jaxbuild.workflows.patch.workspace import REPRODUCER, TEMPLATE, State, Workspace

_NOT_EDITABLE = re.compile(r"\.(a|dll|dylib|exe|lib|pyd|so(\.\d+)*)$|^[^/]+\.(dist|egg)-info/")


def carry_edit(tree: Draft, patch: Patch, edit: Edit) -> list[Misfit]:
    if isinstance(edit, DiffEdit):
        return carry_diff(tree, parse_diff(patch.read(edit.file), edit.file))
    if isinstance(edit, RequirementsEdit):
        return [Misfit("patch.toml", "an edit to requirements is written there by hand")]
    try:
        apply_edit(tree, patch, edit)
    except Misfit as misfit:
        return [replace(misfit, path=misfit.path or "patch.toml")]
    return []


def carry_diff(tree: Draft, files: Sequence[FileDiff]) -> list[Misfit]:
    misfits = []
    for file in files:
        try:
            apply_diff(tree, [file])
        except Misfit as misfit:
            if len(file.hunks) > 1 and misfit.hunk and not file.source:
                misfits += carry_diff(tree, [replace(file, hunks=(hunk,)) for hunk in file.hunks])
            else:
                misfits.append(misfit)
    return misfits


def subject_of(diff: bytes) -> str | None:
    """The first subject in the output of `git format-patch`."""
    subject = message_from_bytes(diff, policy=policy.default)["Subject"]
    if not subject:
        return None
    return re.sub(r"^\[PATCH[^]]*\] *", "", str(subject))


def in_wheel(files: Sequence[FileDiff], tree: Draft) -> list[FileDiff | None]:
    """Each file's diff by the wheel's path for it, or None if this wheel does not hold it."""
    places = places_in(tree, files)
    return [relocated(file, places) for file in files]


@dataclass(frozen=True)
class Start:
    name: str
    release: Version
    target: str | None
    """None for the wheel that the diff or the patch is about, or else the project's own."""
    diff: Path | None
    work: Path
    patches: Path


def choose_platform(name: str, target: str | None, catalog: Catalog, host: Host) -> Platform:
    if name in catalog.patches and not target:
        return home_platform(catalog.patches[name], catalog, host)
    targets = [target] if target else []
    return nearest_platform(catalog.recipes, targets, host)


def start_patch(start: Start, published: Published) -> tuple[Workspace, list[Misfit]]:
    """Returns the workspace, and what could not be carried over from a diff or an earlier edit."""
    present = published.catalog.patches.get(start.name)
    if not published.file(published.project, start.release):
        raise published.no_such(start.release)
    text = b""
    given: Sequence[FileDiff] = []
    if start.diff:
        text = Patch.from_diff(start.diff, "diff").read(start.diff.name)
        given = parse_diff(text, str(start.diff))
        _refuse_unfit(start.diff, given, start.release, published)
    target = _choose_target(start, given, present, published)
    with _open_release(start, target, published) as tree:
        version = published.version(target, start.release)
        standing = apply_fitting(tree, present, target, version)
        files = _editable_files(tree)
        head_start = Draft(InMemory(files))
    misfits = []
    if start.diff:
        carried = _diffs_to_carry(given, head_start, target, published, chosen=bool(start.target))
        misfits = carry_diff(head_start, carried)
        if not misfits and not head_start.changes:
            raise BadInput(
                f"{target} {version} has the changes of {start.diff} already.",
                "Name an older release with --jax.",
            )
    elif present:
        for edit in _edits_to_replace(present, standing, target, start.release, published):
            misfits += carry_edit(head_start, present, edit)
    if not (present and (present.spec.reproducer or present.spec.fixes)):
        head_start.changes[REPRODUCER] = Content(TEMPLATE.encode())
    state = State.model_validate(
        {
            "schema": 1,
            "name": start.name,
            "platform": published.platform.name,
            "release": str(start.release),
            "target": target,
            "patches": start.patches.resolve(),
            "summary": subject_of(text),
            "diff_sha256": sha256_of(start.diff) if start.diff and not misfits else None,
            "carried": [path for path in head_start.changes if path not in files],
        }
    )
    return Workspace.create(start.work, state, files, head_start.changes), misfits


def _refuse_unfit(
    diff: Path, given: Sequence[FileDiff], release: Version, published: Published
) -> None:
    """Before a wheel is chosen, since no --target helps a diff that no wheel can take."""
    if all(may_be_shipped(file.paths[0]) for file in given):
        return
    trees = []
    with ExitStack() as opened:
        for name, rule in published.recipe(release).wheels.items():
            file = None if rule.closed else published.file(name, release)
            if file:
                members = opened.enter_context(Members(file, published.fetcher, published.cache))
                trees.append(after_patches(members, [], name, file.version))
        refuse_unfit(diff, given, trees)


def _editable_files(tree: Draft) -> dict[str, bytes]:
    """Without the notices that earlier patches have put in them."""
    files = {}
    for path in tree:
        if not _NOT_EDITABLE.search(path):
            files[path] = split_notices(tree.read(path))[0]
    return files


@contextmanager
def _open_release(start: Start, target: str, published: Published) -> Iterator[Draft]:
    file = published.file(target, start.release)
    if not file:
        raise BadInput(
            f"The index has no {target} for {published.platform} in release {start.release}.",
            "Choose another with --jax or --platform.",
        )
    with Members(file, published.fetcher, published.cache, whole=True) as members:
        earlier = published.patches_before(start.name, start.release)
        yield after_patches(members, earlier, target, file.version)


def _choose_target(
    start: Start, given: Sequence[FileDiff], present: Patch | None, published: Published
) -> str:
    wheels = published.recipe(start.release).wheels
    editable = [name for name, rule in wheels.items() if not rule.closed]
    wanted = start.target
    if not wanted and present and not given:
        wanted = present.spec.edits[0].target
    if wanted and wanted not in editable:
        raise BadInput(
            f"'{wanted}' is not a wheel of {published.platform} that can be unpacked and patched.",
            suggest(wanted, editable),
        )
    if wanted:
        return wanted
    if not given:
        return published.project
    touched = [name for name in editable if _holds_any(given, name, start.release, published)]
    if len(touched) > 1:
        raise BadInput(
            f"The diff changes {' and '.join(touched)}.",
            "Run this once for each, with --target and a --work folder of its own.",
        )
    return touched[0] if touched else published.project


def _holds_any(
    given: Sequence[FileDiff], target: str, release: Version, published: Published
) -> bool:
    file = published.file(target, release)
    if not file:
        return False
    with Members(file, published.fetcher, published.cache) as members:
        return any(in_wheel(given, after_patches(members, [], target, file.version)))


def _diffs_to_carry(
    given: Sequence[FileDiff], tree: Draft, target: str, published: Published, *, chosen: bool
) -> list[FileDiff]:
    mapped = in_wheel(given, tree)
    if not any(mapped):
        raise BadInput(
            f"The diff changes no file of {target}: it begins with {given[0].paths[0]}.",
            "Name the wheel that holds its files with --target and --platform.",
        )
    progress = published.progress
    carried = []
    for file, found in zip(given, mapped, strict=True):
        path = file.paths[0]
        if found:
            carried.append(found)
            if found.paths != file.paths:
                progress.note(f"{path} is {found.paths[0]} in the wheel.")
        elif may_be_shipped(path) and not chosen:
            # Code that has no place is for the user to judge, unless they chose one wheel.
            carried.append(replace(file, creates=False))
        else:
            progress.warn(f"{path} is left out: it is not in {target}'s wheel.")
    return carried


def _edits_to_replace(
    patch: Patch, standing: Standing, target: str, release: Version, published: Published
) -> list[Edit]:
    """The edits that fail on this release, or if it has none, those of the nearest release."""
    if standing.fitting or standing.failing:
        return [patch.spec.edits[position] for position in standing.failing]
    nearest = nearest_in_range(patch, release, published)
    if not nearest:
        return []
    return [edit for edit in edits_at(patch, nearest, published) if edit.target == target]
