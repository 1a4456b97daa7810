"""What has changed since a set was locked: the user's own files, and the built-in patches."""

import os
from collections.abc import Collection
from dataclasses import replace

from jaxbuild.formats import migrations
from jaxbuild.formats.build_options import BuildOptions
from jaxbuild.formats.catalog.authorship import CHECKS, RECIPE, Authorship
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.lock_file import LockedSet
from jaxbuild.formats.plan import Plan
from jaxbuild.formats.saved_plan import SavedPlan, changed_patches, recipe_of
from jaxbuild.making.pairing import Chosen
from jaxbuild.making.replay import read_plan
from jaxbuild.making.route import Outline
from jaxbuild.making.source.source_build import SourceSteps, source_edits
from jaxbuild.making.source.source_plan import wheels_to_build
from jaxbuild.support.host import Host
from jaxbuild.tools.cache import Cache
from jaxbuild.workflows.project.conditions import changes, conditions_of, names_for

UPGRADE_PATCHES = "jaxbuild lock --upgrade-patches"
TAKE_THEM = f"Run `{UPGRADE_PATCHES}` to take them, and commit the result."


def missing_fixes(plan: SavedPlan, skipped: Collection[str], catalog: Catalog) -> list[Patch]:
    """Those that a new lock of the same wheels would apply. `skipped` are left out on purpose."""
    recipe = recipe_of(plan, catalog)
    if not recipe:
        return []
    skipped = catalog.patch_names(skipped)
    missing = []
    for patch in catalog.patches_for(recipe):
        is_skipped = patch.name in skipped or patch.name in plan.skipped
        if patch.is_built_in and not is_skipped and _is_lacking(patch, plan, recipe):
            missing.append(patch)
    return missing


def fixes_to_withhold(
    plan: SavedPlan, skipped: Collection[str], catalog: Catalog
) -> frozenset[str]:
    """Those to leave out when the set is locked again, so that only the user's change is taken."""
    recipe = recipe_of(plan, catalog)
    if not recipe:
        return frozenset()
    skipped = catalog.patch_names(skipped)
    withheld = {patch.name for patch in missing_fixes(plan, skipped, catalog)} - plan.patch_names
    if Authorship.of(recipe, catalog).is_own("patches"):
        withheld -= set(recipe.patches)
    applied = [patch for patch in catalog.patches_for(recipe) if patch.name not in withheld]
    for patch in applied:  # It grows meanwhile.
        for required in patch.required_patches(plan.versions):
            if required.patch in withheld and patch.name not in skipped:
                withheld.remove(required.patch)
                applied.append(catalog.patch(required.patch))
    return frozenset(withheld)


def _is_lacking(patch: Patch, plan: SavedPlan, recipe: Recipe) -> bool:
    for wheel in plan.wheels:
        carried = [entry.name for entry in wheel.patches]
        if patch.name not in carried and patch.edits_for(wheel.name, wheel.version):
            return True
    buildable = recipe.source.buildable(plan.versions) if recipe.source else []
    if not buildable or patch.name in plan.patch_names:
        return False
    return bool(source_edits(patch, plan.versions[buildable[0]]))


def differences_of(entry: LockedSet, options: BuildOptions, catalog: Catalog) -> list[str]:
    """It asks no index."""
    recipe = recipe_of(entry.plan, catalog)
    if not recipe:
        return [f"no recipe for {entry.plan.platform} has the wheels of the lock"]
    authorship = Authorship.of(recipe, catalog)
    if authorship.is_own("releases") and entry.plan.release not in recipe.releases:
        return [f"{RECIPE} no longer covers {entry.plan.release}"]
    old, new = dict(entry.conditions), conditions_of(entry.plan, options, catalog)
    found = []
    if entry.schema_1:
        found += migrations.compare_old_digests(entry.schema_1, entry.plan, authorship).changes
        found += _newly_listed(entry, options, catalog, authorship)
        new = {name: new[name] for name in new if name not in (RECIPE, CHECKS)}
        for patch in catalog.patches.values():
            if patch.is_built_in:
                for name in names_for(patch.name):
                    old.pop(name, None)
    found += changes(old, new)
    if found:
        return found
    changed = changed_patches(entry.plan, catalog)
    if changed:
        return [f"the patch {name} has changed" for name in changed]
    return _source_differences(entry, options, catalog, authorship)


def is_in_doubt(entry: LockedSet, catalog: Catalog) -> bool:
    """Whether the user's recipe may have an edit that `differences_of` cannot see."""
    recipe = recipe_of(entry.plan, catalog)
    if not (recipe and entry.schema_1):
        return False
    authorship = Authorship.of(recipe, catalog)
    return not migrations.compare_old_digests(entry.schema_1, entry.plan, authorship).is_certain


def read_entry(entry: LockedSet, options: BuildOptions, catalog: Catalog) -> Plan:
    """The entry's plan, whose inputs have no private URLs yet."""
    request = options.request(catalog, Host.current())
    if request.prebuilt:
        catalog = catalog.with_prebuilt(request.platform)
    return read_plan(entry.plan, catalog, Cache.locate(os.environ), request.source)


def _newly_listed(
    entry: LockedSet, options: BuildOptions, catalog: Catalog, authorship: Authorship
) -> list[str]:
    """Built-in patches that the set would get only because the user's recipe now lists them."""
    if not authorship.is_own("patches"):
        return []
    missing = missing_fixes(entry.plan, options.skip_patch, catalog)
    return [f"the patch {p.name} is new" for p in missing if not p.is_for(entry.plan.platform)]


def _source_differences(
    entry: LockedSet, options: BuildOptions, catalog: Catalog, authorship: Authorship
) -> list[str]:
    """The conditions leave out what only a build from source depends on."""
    plan = read_entry(entry, options, catalog)
    compiled = {w.name: w.steps for w in plan.wheels if isinstance(w.steps, SourceSteps)}
    pins: set[str] = set()
    for steps in compiled.values():
        pins.update(steps.changed_pins(plan))
    found = [f"{name} has changed" for name in sorted(pins)]
    request = options.request(catalog, Host.current())
    outline = Outline.of(request, catalog, plan.recipe, plan.release, plan.python)
    own_patches = tuple(patch for patch in outline.patches if not patch.is_built_in)
    locked = tuple(Chosen(name, version, None) for name, version in entry.plan.versions.items())
    outline = replace(outline, patches=own_patches, wheels=locked)
    for name, why in wheels_to_build(outline).items():
        users_choice = authorship.is_own("source") or authorship.is_own("wheels", name)
        our_choice = plan.recipe.builds_always(name) and not users_choice
        if name not in compiled and not our_choice:
            found.append(f"{name} must now be built from source, because {why}")
    return found
