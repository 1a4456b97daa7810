"""Patching wheels that the user already has."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.selection import Catalog, refuse_incomplete
from jaxbuild.formats.plan import PlannedWheel, describe_wheel
from jaxbuild.formats.report import WheelRecord
from jaxbuild.formats.set_folder import check_writable
from jaxbuild.making.planner import refuse_closed, stale_pins
from jaxbuild.making.repack import plan_change, write_planned
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import remove_leftovers, replacing
from jaxbuild.support.progress import Progress
from jaxbuild.tools.patching.diff_paths import (
    is_for_developers,
    places_in,
    refuse_unfit,
    relocated,
)
from jaxbuild.tools.patching.diffs import FileDiff, parse_diff
from jaxbuild.tools.patching.edits import Patched, apply_patches
from jaxbuild.tools.patching.file_trees import Draft, Installed
from jaxbuild.tools.wheels.wheel import Wheel, requirements_in
from jaxbuild.workflows.outdated_fixes import note_on_outdated, outdated_in_wheel


@dataclass(frozen=True)
class Repacked:
    written: list[WheelRecord]
    notes: list[str]
    """Why a wheel or a patch was passed over."""
    outdated: list[str]
    """The built-in fixes that were left out, because they do not fit this release."""


def repack_wheels(
    wheels: Sequence[Wheel],
    out: Path,
    catalog: Catalog,
    progress: Progress,
    *,
    diffs: Sequence[Path],
    platform: Platform | None,
    skip_patches: Collection[str],
    revision: int | None,
) -> Repacked:
    """Write each wheel that changes into `out`. If any cannot be patched, none is written.

    `platform` brings in the patches for that platform alone, which a wheel's tags cannot ask for.
    """
    check_writable(out)
    remove_leftovers(out)
    patches = {wheel: _catalog_patches(wheel, catalog, platform, skip_patches) for wheel in wheels}
    outdated: set[str] = set()
    notes = []
    for wheel in wheels:
        names = outdated_in_wheel(wheel, patches[wheel])
        if names:
            outdated |= names
            notes.append(note_on_outdated(names, wheel.version))
    for wheel in wheels:
        patches[wheel] = [patch for patch in patches[wheel] if patch.name not in outdated]
        refuse_incomplete(patches[wheel], {wheel.name: wheel.version}, {*skip_patches, *outdated})
    for diff in diffs:
        notes += _add_diff_to_wheels(diff, patches)
    outcomes = {w: apply_patches(w, patches[w], w.name, w.version) for w in wheels}
    plans = _plan(patches, outcomes, catalog, revision)
    written = []
    with ExitStack() as renames:
        for wheel in wheels:
            planned = plans.get(wheel)
            if not planned:
                wheel.verify()
                continue
            with progress.task(f"Making {planned.file}"):
                temporary = renames.enter_context(replacing(out / planned.file))
                sha256 = write_planned(planned, wheel, outcomes[wheel].changes, temporary)
            written.append(describe_wheel(planned, sha256))
    return Repacked(written, notes + _notes(outcomes, plans), sorted(outdated))


def _catalog_patches(
    wheel: Wheel, catalog: Catalog, chosen: Platform | None, skip_patches: Collection[str]
) -> list[Patch]:
    """The patches that the wheel would get on every platform on which it can be installed."""
    candidates = [chosen] if chosen else catalog.platforms
    platforms = [platform for platform in candidates if platform.accepts_any(wheel.tags)]
    if chosen and not platforms:
        raise BadInput(f"{wheel.path.name} is not a wheel for {chosen}.", "Leave out --platform.")
    patches = catalog.patches_for_wheel(wheel.name, wheel.version, platforms)
    return [patch for patch in patches if patch.name not in skip_patches]


def _add_diff_to_wheels(diff: Path, patches: dict[Wheel, list[Patch]]) -> list[str]:
    """Add to each wheel's patches its part of a diff. Returns notes on what no wheel takes."""
    wheels = list(patches)
    files = parse_diff(Patch.from_diff(diff, wheels[0].name).read(diff.name), str(diff))
    trees = {wheel: Draft(Installed(wheel)) for wheel in wheels}
    places = {wheel: places_in(trees[wheel], files) for wheel in wheels}

    def holds(wheel: Wheel, file: FileDiff) -> bool:
        placed = relocated(file, places[wheel])
        if not placed:
            return False
        return any(path in trees[wheel] for path in _paths_in(placed))

    refuse_unfit(diff, files, list(trees.values()))
    targets = []
    for wheel in wheels:
        if any(holds(wheel, file) for file in files):
            targets.append(wheel)
    if not targets and len(wheels) > 1:
        raise BadInput(
            f"{diff} names no file of these wheels, so it is not clear which it is for.",
            "Check its paths. If it only adds files, repack that wheel alone.",
        )
    if not targets:
        targets = wheels
    notes = []
    for file in files:
        path = file.paths[0]
        if any(relocated(file, places[wheel]) for wheel in targets):
            continue
        if is_for_developers(path):
            notes.append(f"{path} of {diff.name} was left out, as no wheel holds such a file.")
        else:  # It is added as it stands, or gives the error that the file is missing.
            places[targets[0]].pop(path, None)
    for wheel in targets:
        patch = replace(Patch.from_diff(diff, wheel.name), places=tuple(places[wheel].items()))
        while patch.name in {other.name for other in patches[wheel]}:
            patch = replace(patch, name=f"{patch.name}-{len(patches[wheel])}")
        patches[wheel].append(patch)
    return notes


def _paths_in(file: FileDiff) -> tuple[str, ...]:
    return (*file.paths, file.source) if file.source else file.paths


def _plan(
    patches: dict[Wheel, list[Patch]],
    outcomes: dict[Wheel, Patched],
    catalog: Catalog,
    revision: int | None,
) -> dict[Wheel, PlannedWheel]:
    changed = {wheel for wheel in outcomes if outcomes[wheel].applied or wheel.mislabelled}
    requirements = {wheel.name: requirements_in(wheel.metadata) for wheel in outcomes}
    peers = stale_pins(requirements, {wheel.name for wheel in changed})
    closed: set[str] = set()
    for recipe in catalog.recipes:
        closed.update(name for name, rule in recipe.wheels.items() if rule.closed)
    if revision is None:
        revision = catalog.revision
    plans = {}
    for wheel, outcome in outcomes.items():
        if wheel in changed or peers[wheel.name]:
            applied = [patch for patch in patches[wheel] if patch.name in outcome.applied]
            if wheel.name in closed:
                raise refuse_closed(wheel.name, applied)
            artifact = Artifact.local(wheel.path)
            plans[wheel] = plan_change(artifact, applied, peers[wheel.name], revision)
    return plans


def _notes(outcomes: dict[Wheel, Patched], plans: dict[Wheel, PlannedWheel]) -> list[str]:
    notes = []
    for wheel, outcome in outcomes.items():
        name = wheel.path.name
        for patch in outcome.obsolete:
            notes.append(f"{patch} is obsolete for {name}: it changes nothing.")
        if wheel.mislabelled:
            notes.append(f"{name} had a different local version in its metadata. They now match.")
        if wheel not in plans:
            notes.append(f"No patch applies to {name}, so nothing was written for it.")
    return notes
