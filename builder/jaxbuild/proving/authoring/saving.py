"""The second step of `patch new`: a workspace's edits become a patch's, with their range."""

import hashlib
import itertools
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from jaxbuild.catalog.documents import validate
from jaxbuild.catalog.loading import load_patch
from jaxbuild.catalog.patches import Patch, PatchFile
from jaxbuild.errors import BadInput
from jaxbuild.patching.folders import write_changes
from jaxbuild.proving.authoring.differences import Difference, difference
from jaxbuild.proving.authoring.specs import SpecText, range_text
from jaxbuild.proving.authoring.standing import Trial
from jaxbuild.proving.authoring.workspace import REPRODUCER, Workspace
from jaxbuild.proving.published import Published
from jaxbuild.support.text import read_text
from jaxbuild.support.trees import Content


@dataclass(frozen=True)
class Saved:
    patch: Patch
    files: list[str]
    versions: str


def save_patch(workspace: Workspace, published: Published) -> Saved:
    """Saving again replaces what the last save wrote."""
    state, name = workspace.state, workspace.state.name
    original = workspace.original()
    changed = difference(original, workspace.edited(original))
    if not changed.paths:
        raise BadInput(
            f"No file of {state.target} in {workspace.root} has been edited.",
            "Edit one, then run this again. To start afresh, delete that folder.",
        )
    present = published.catalog.patches.get(name)
    if present:
        spec = SpecText(read_text(present.folder / "patch.toml"))
        spec.undo(state.written, state.narrowed)
    else:
        spec = SpecText.new(state.summary or f"Changes to {', '.join(changed.paths[:3])}")
    edits, files = _new_edits(changed, workspace, present)
    with published.fetcher.cache.scratch() as scratch:
        write_changes(scratch, files)
        new = _patch(name, scratch, {"schema": 1, "summary": "", "edits": edits})
        kept = (
            _patch(name, present.folder, spec.data) if present and spec.data.get("edits") else None
        )
        trial = Trial(new, kept, state.target, published)
        standing = trial.standing_at(state.release)
        with published.fetcher.progress.task("Finding the releases that it fits"):
            versions = trial.reach(state.release, standing)
    narrowed = spec.narrow(standing.failing, versions)
    for edit in edits:
        spec.add_edit(edit | {"versions": range_text(versions)})
    folder = state.patches / name
    if present and present.folder != folder.resolve():  # A shipped patch is replaced by a copy.
        shutil.copytree(present.folder, folder, ignore=shutil.ignore_patterns("__pycache__"))
    reproducer, digest = _reproducer(workspace, spec, folder)
    stale = dict.fromkeys(state.written)
    write_changes(folder, stale | files | reproducer | {"patch.toml": Content(str(spec).encode())})
    done = {"written": tuple(files), "narrowed": tuple(narrowed), "reproducer_sha256": digest}
    replace(workspace, state=state.model_copy(update=done)).remember()
    return Saved(load_patch(folder), changed.paths, range_text(versions))


def _patch(name: str, folder: Path, data: dict[str, object]) -> Patch:
    return Patch(name, folder, validate(PatchFile, data, folder / "patch.toml"))


def _new_edits(
    changed: Difference, workspace: Workspace, present: Patch | None
) -> tuple[list[dict[str, object]], dict[str, Content]]:
    """Edits for any version, and the files that they read."""
    state = workspace.state
    named = (file for edit in (present.spec.edits if present else ()) for file in edit.own_files)
    taken = {f.partition("/")[0].removesuffix(".diff") for f in named if f not in state.written}
    first = f"{state.target}-{state.release}"
    stems = itertools.chain([first], (f"{first}-{n}" for n in itertools.count(2)))
    stem = next(stem for stem in stems if stem not in taken)
    common: dict[str, object] = {"target": state.target, "versions": "*"}
    edits: list[dict[str, object]] = []
    files = {f"{stem}/{path}": Content(data) for path, data in changed.added.items()}
    if changed.added:
        edits.append({"kind": "add", **common, "files": {p: f"{stem}/{p}" for p in changed.added}})
    if changed.diff:
        edits.append({"kind": "diff", **common, "file": f"{stem}.diff"})
        files[f"{stem}.diff"] = Content(changed.diff)
    return edits, files


def _reproducer(
    workspace: Workspace, spec: SpecText, folder: Path
) -> tuple[dict[str, Content], str | None]:
    """The workspace's is copied when it has changed, so the user may edit either of the two."""
    data, last = workspace.reproducer(), workspace.state.reproducer_sha256
    if data is None:
        return {}, last
    spec.add_reproducer()
    digest, copy = hashlib.sha256(data).hexdigest(), folder / REPRODUCER
    if not copy.exists():
        return {REPRODUCER: Content(data)}, digest
    if digest == last:
        return {}, digest
    if hashlib.sha256(copy.read_bytes()).hexdigest() not in (last, digest):
        raise BadInput(
            f"Both {workspace.root / REPRODUCER} and {copy} have been edited.",
            "Delete the one that you do not want.",
        )
    return {REPRODUCER: Content(data)}, digest
