"""The built-in patches that a locked set lacks, because they came after its lock."""

from collections.abc import Collection
from dataclasses import replace

from jaxbuild.catalog.patches import Patch
from jaxbuild.catalog.recipes import Recipe
from jaxbuild.catalog.selection import Catalog
from jaxbuild.plan.saved import SavedPlan, recipe_of
from jaxbuild.project.own_recipe import Authorship
from jaxbuild.routes.source.source_build import source_edits

UPGRADE_PATCHES = "jaxbuild lock --upgrade-patches"
TAKE_THEM = f"Run `{UPGRADE_PATCHES}` to take them, and commit the result."


def missing_fixes(plan: SavedPlan, skipped: Collection[str], catalog: Catalog) -> list[Patch]:
    """Those that a new lock of the same wheels would apply. `skipped` are left out on purpose."""
    recipe = recipe_of(plan, catalog)
    if not recipe:
        return []
    missing = []
    for patch in catalog.patches_for(recipe):
        is_skipped = patch.name in skipped or patch.name in plan.skipped
        if patch.is_built_in and not is_skipped and _is_lacking(patch, plan, recipe):
            missing.append(patch)
    return missing


def without_missing_fixes(plan: SavedPlan, skipped: Collection[str], catalog: Catalog) -> Catalog:
    """The catalog with which to lock the set again, so that only the user's change is taken."""
    recipe = recipe_of(plan, catalog)
    if not recipe:
        return catalog
    withheld = {patch.name for patch in missing_fixes(plan, skipped, catalog)} - plan.patch_names
    if Authorship.of(recipe, catalog).is_own("patches"):
        withheld -= set(recipe.patches)
    applied = [patch for patch in catalog.patches_for(recipe) if patch.name not in withheld]
    for patch in applied:  # It grows meanwhile.
        for required in patch.required_patches(plan.versions):
            if required.patch in withheld and patch.name not in skipped:
                withheld.remove(required.patch)
                applied.append(catalog.patch(required.patch))
    kept = {name: patch for name, patch in catalog.patches.items() if name not in withheld}
    return replace(catalog, patches=kept)


def _is_lacking(patch: Patch, plan: SavedPlan, recipe: Recipe) -> bool:
    for wheel in plan.wheels:
        carried = [entry.name for entry in wheel.patches]
        if patch.name not in carried and patch.edits_for(wheel.name, wheel.version):
            return True
    buildable = recipe.source.buildable(plan.versions) if recipe.source else []
    if not buildable or patch.name in plan.patch_names:
        return False
    return bool(source_edits(patch, plan.versions[buildable[0]]))
