"""What the user has changed in a project since one of its sets was locked."""

import os
from dataclasses import replace

from jaxbuild.cache import Cache
from jaxbuild.catalog.selection import Catalog
from jaxbuild.commands.options import BuildOptions
from jaxbuild.plan.model import Plan
from jaxbuild.plan.planner import outline_of
from jaxbuild.plan.saved import changed_patches, read_plan, recipe_of
from jaxbuild.project import schema_1
from jaxbuild.project.conditions import CHECKS, RECIPE, changes, conditions_of, names_for
from jaxbuild.project.lock_file import LockedSet
from jaxbuild.project.missing_fixes import missing_fixes
from jaxbuild.project.own_recipe import Authorship
from jaxbuild.routes.source.source_build import SourceSteps
from jaxbuild.routes.source.source_plan import wheels_to_build
from jaxbuild.support.host import Host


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
        found += schema_1.compare(entry.schema_1, entry.plan, authorship).changes
        found += _newly_listed(entry, options, catalog, authorship)
        new = {name: new[name] for name in new if name not in (RECIPE, CHECKS)}
        for patch in catalog.patches.values():
            for name in names_for(patch.name) if patch.is_built_in else ():
                old.pop(name, None)
    found += changes(old, new)
    if found:
        return found
    if changed := changed_patches(entry.plan, catalog):
        return [f"the patch {name} has changed" for name in changed]
    return _source_differences(entry, options, catalog, authorship)


def is_in_doubt(entry: LockedSet, catalog: Catalog) -> bool:
    """Whether the user's recipe may have an edit that `differences_of` cannot see."""
    recipe = recipe_of(entry.plan, catalog)
    if not (recipe and entry.schema_1):
        return False
    authorship = Authorship.of(recipe, catalog)
    return not schema_1.compare(entry.schema_1, entry.plan, authorship).is_certain


def read_entry(entry: LockedSet, options: BuildOptions, catalog: Catalog) -> Plan:
    """The entry's plan, whose inputs have no private URLs yet."""
    request = options.request(catalog, Host.current())
    if request.prebuilt:
        catalog = catalog.with_prebuilt(request.platform)
    return read_plan(entry.plan, catalog, Cache.locate(os.environ), request.route_options)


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
    pins = sorted({name for steps in compiled.values() for name in steps.changed_pins(plan)})
    found = [f"{name} has changed" for name in pins]
    request = options.request(catalog, Host.current())
    outline = outline_of(request, catalog, plan.recipe, plan.release, plan.python)
    own_patches = tuple(patch for patch in outline.patches if not patch.is_built_in)
    outline = replace(outline, patches=own_patches, versions=entry.plan.versions)
    for name, why in wheels_to_build(outline).items():
        users_choice = authorship.is_own("source") or authorship.is_own("wheels", name)
        our_choice = plan.recipe.builds_always(name) and not users_choice
        if name not in compiled and not our_choice:
            found.append(f"{name} must now be built from source, because {why}")
    return found
