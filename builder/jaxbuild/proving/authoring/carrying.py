"""Making as much of an edit as fits a release, and saying what is left for the user."""

from collections.abc import Sequence
from dataclasses import replace

from jaxbuild.catalog.patches import DiffEdit, Edit, Patch, RequirementsEdit
from jaxbuild.patching.applying import apply_edit
from jaxbuild.patching.conflicts import Misfit
from jaxbuild.patching.diff_parsing import FileDiff, parse_diff
from jaxbuild.patching.diffs import apply_diff
from jaxbuild.patching.drafts import Draft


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
