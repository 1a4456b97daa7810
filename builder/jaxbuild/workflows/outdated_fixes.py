"""The built-in fixes that no longer fit, in a release that is newer than our measurements.

Upstream mends a few known bugs in each release. That must not stop a build of it, or of a nightly.
"""

from collections.abc import Iterator

from jaxbuild.formats.catalog.bugs import load_bugs
from jaxbuild.formats.plan import Plan, PlannedWheel
from jaxbuild.tools.context import Context
from jaxbuild.tools.patching.edits import PatchConflict, apply_patches
from jaxbuild.tools.patching.file_trees import Draft, Installed
from jaxbuild.workflows.patch.published import Members


def outdated_fixes(plan: Plan, context: Context) -> set[str]:
    """On a measured release every fix is known to fit, so nothing is read."""
    if plan.release in load_bugs().measured:
        return set()
    names: set[str] = set()
    for wheel in plan.wheels:
        if wheel.route == "repack" and any(patch.group for patch in wheel.patches):
            names.update(_outdated_in(wheel, context))
    return names


def _outdated_in(wheel: PlannedWheel, context: Context) -> Iterator[str]:
    stock = wheel.inputs[0]
    with Members(stock, context.fetcher, context.cache) as tree:
        draft = Draft(Installed(tree))
        for patch in wheel.patches:
            if not patch.group:
                continue
            try:
                outcome = apply_patches(
                    draft, [patch], wheel.name, stock.version, check_syntax=False
                )
            except PatchConflict:
                yield patch.name
                continue
            yield from outcome.obsolete
            draft.take(outcome.changes)
