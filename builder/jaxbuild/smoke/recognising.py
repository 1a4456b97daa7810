"""Which recipe, release and patches go with wheels that came without a report."""

from collections.abc import Collection, Mapping

from packaging.version import Version

from jaxbuild.catalog.catalog import Catalog
from jaxbuild.catalog.patches import Patch
from jaxbuild.catalog.platforms import Platform
from jaxbuild.catalog.ranges import release_of
from jaxbuild.catalog.recipes import Recipe
from jaxbuild.errors import BadInput


def recognise(
    versions: Mapping[str, Version], platforms: Collection[Platform], catalog: Catalog
) -> Recipe:
    """The recipe of one of `platforms` that accounts for most of these projects.

    Among equals, the plainest wins: jax and jaxlib alone are a CPU set.
    """

    def misfit(recipe: Recipe) -> tuple[int, bool, int, bool, bool]:
        release = release_in(versions, recipe)
        return (
            -len(recipe.wheels.keys() & versions.keys()),
            recipe.platform.accelerator != "cpu",
            len(recipe.wheels.keys() - versions.keys()),
            recipe.platform.variant is not None,
            not (release and release in recipe.releases),
        )

    recipes = [r for r in catalog.recipes if r.platform in platforms]
    best = min(recipes, key=misfit, default=None)
    if not best or not best.wheels.keys() & versions.keys():
        known = sorted({recipe.project for recipe in recipes or catalog.recipes})
        raise BadInput(
            f"None of these is a wheel of a recipe for {' or '.join(known)} on this platform."
            if best
            else "No recipe is for the platform of these wheels.",
            "`jaxbuild list` shows the recipes, and --recipes adds your own.",
        )
    return best


def release_in(versions: Mapping[str, Version], recipe: Recipe) -> Version | None:
    """The project's version, or else that of a wheel which is numbered like it."""
    alike = list(recipe.wheels)[:2]
    for name, rule in recipe.wheels.items():
        alike += [name] if rule.matches in alike else []
    found = next((name for name in alike if name in versions), None)
    if found == recipe.project:
        return Version(versions[found].public)
    return release_of(versions[found]) if found else None


def patches_to_try(
    versions: Mapping[str, Version],
    carried: Collection[str],
    recipe: Recipe,
    release: Version,
    catalog: Catalog,
) -> list[Patch]:
    """The patches that these wheels carry, and those that a build of them would apply."""
    rules = recipe.checks.rules_for(recipe.platform, release)
    unneeded = {name for rule in rules for name in rule.unneeded_patches}
    fitting = {
        patch.name
        for patch in catalog.patches_for(recipe)
        if any(patch.edits_for(name, version) for name, version in versions.items())
    }
    return [p for p in catalog.patches.values() if p.name in {*carried, *(fitting - unneeded)}]
