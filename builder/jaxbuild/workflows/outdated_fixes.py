"""The built-in fixes that no longer fit, in a release that has not been measured.

Upstream mends a few known bugs in each release. That must not stop a build of it, or of a nightly.
"""

from collections.abc import Collection, Sequence

from packaging.version import Version

from jaxbuild.formats.catalog.bugs import load_bugs
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.plan import Plan
from jaxbuild.support.wording import some
from jaxbuild.tools.context import Context
from jaxbuild.tools.patching.edits import PatchConflict, apply_patches
from jaxbuild.tools.patching.file_trees import Draft, Installed, Tree
from jaxbuild.tools.wheels.provenance import is_ours
from jaxbuild.tools.wheels.wheel import Wheel
from jaxbuild.workflows.patch.published import Members


def outdated_fixes(plan: Plan, context: Context) -> set[str]:
    names: set[str] = set()
    for wheel in plan.wheels:
        if wheel.route in ("repack", "sdist") and _may_be_outdated(wheel.patches, plan.release):
            stock = wheel.inputs[0]
            with Members(stock, context.fetcher, context.cache) as tree:
                names |= _outdated_in(tree, wheel.patches, wheel.name, stock.version)
    return names


def outdated_in_wheel(wheel: Wheel, patches: Sequence[Patch]) -> set[str]:
    if not _may_be_outdated(patches, wheel.version):
        return set()
    return _outdated_in(wheel, patches, wheel.name, wheel.version)


def note_on_outdated(names: Collection[str], release: Version) -> str:
    return (
        f"These patches do not fit {release}, so they are left out: {some(sorted(names))}. "
        "Upstream may have fixed their bugs, and `jaxbuild bugs --env` shows whether it has."
    )


def _may_be_outdated(patches: Sequence[Patch], release: Version) -> bool:
    """On a measured release every fix is known to fit, so nothing need be read."""
    if not any(patch.group for patch in patches):
        return False
    return Version(release.public) not in load_bugs().measured


def _outdated_in(tree: Tree, patches: Sequence[Patch], name: str, version: Version) -> set[str]:
    draft = Draft(Installed(tree))
    names = set()
    for patch in patches:
        if not patch.group:
            continue
        try:
            outcome = apply_patches(draft, [patch], name, version, check_syntax=False)
        except PatchConflict:
            names.add(patch.name)
            continue
        if not is_ours(version):  # Otherwise, a fix that changes nothing is there already.
            names.update(outcome.obsolete)
        draft.take(outcome.changes)
    return names
