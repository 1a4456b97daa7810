"""The recipes and patches of one run, and all decisions about which of them apply."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from packaging.version import Version

from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.ranges import release_of
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.support.errors import BadInput
from jaxbuild.support.text import suggest

KeyPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Catalog:
    recipes: tuple[Recipe, ...]
    """Where two cover the same release of a platform, the earlier one is used."""
    patches: Mapping[str, Patch]
    revision: int
    origins: tuple[Mapping[KeyPath, Path], ...] = ()
    """For each recipe, the file that gave each of its values."""
    warnings: tuple[str, ...] = ()
    unfinished: Mapping[Platform | None, BadInput] = field(default_factory=dict)
    """The error of each recipe that is not valid, by its platform. Using that raises it."""

    @property
    def platforms(self) -> list[Platform]:
        return sorted({recipe.platform for recipe in self.recipes}, key=str)

    @property
    def platform_names(self) -> list[str]:
        return [platform.name for platform in self.platforms]

    def platform(self, text: str) -> Platform:
        """The platform that `text` names, in any common spelling."""
        try:
            platform = Platform.parse(text)
        except ValueError:
            spelled = text
        else:
            if self.recipes_for(platform):
                return platform
            spelled = platform.name
        raise BadInput(
            f"There is no recipe for the platform '{text}'.",
            f"{suggest(spelled, self.platform_names)} `jaxbuild list` describes them all.",
        )

    def recipes_for(self, platform: Platform) -> list[Recipe]:
        if platform in self.unfinished:
            raise self.unfinished[platform]
        return [recipe for recipe in self.recipes if recipe.platform == platform]

    def recipe_for(self, platform: Platform, release: Version) -> Recipe | None:
        return next((r for r in self.recipes_for(platform) if release in r.releases), None)

    def with_prebuilt(self, platform: Platform) -> Self:
        """This catalog, with a third party's builds in the platform's recipes that name some."""
        offering = [r for r in self.recipes if any(rule.prebuilt for rule in r.wheels.values())]
        chosen = [
            r.model_copy(update={"wheels": {n: w.as_prebuilt() for n, w in r.wheels.items()}})
            for r in offering
            if r.platform == platform
        ]
        if not chosen:
            others = " and ".join(sorted({recipe.platform.name for recipe in offering}))
            raise BadInput(
                f"No recipe for {platform} names prebuilt wheels.",
                f"Leave out --prebuilt. It is for {others}.",
            )
        rest = [recipe for recipe in self.recipes if recipe.platform != platform]
        return replace(self, recipes=(*chosen, *rest), origins=())

    def recipe_for_wheels(
        self, platform: Platform, versions: Mapping[str, Version]
    ) -> Recipe | None:
        """The recipe that a build of these wheels would use, if they tell their release."""
        for recipe in self.recipes_for(platform):
            release = release_in(versions, recipe)
            if release in recipe.releases if release else recipe.wheels.keys() & versions.keys():
                return recipe
        return None

    def nearest_recipe(self, platform: Platform, versions: Mapping[str, Version]) -> Recipe:
        """The recipe to check these wheels against, even if no recipe covers their release."""
        return self.recipe_for_wheels(platform, versions) or min(
            self.recipes_for(platform), key=lambda recipe: _misfit(recipe, versions)
        )

    def patch(self, name: str) -> Patch:
        if name not in self.patches:
            raise BadInput(f"There is no patch '{name}'.", suggest(name, self.patches))
        return self.patches[name]

    def patches_for(self, recipe: Recipe) -> list[Patch]:
        """The patches of a recipe, in the order in which they apply: ours, then a user's."""
        return self._patches_on(recipe.platform, recipe)

    def recipes_with(self, patch: Patch) -> list[Recipe]:
        """The recipes that would get this patch, which need not be in the catalog yet."""
        catalog = replace(self, patches={**self.patches, patch.name: patch})
        return [recipe for recipe in self.recipes if patch in catalog.patches_for(recipe)]

    def patches_for_wheel(
        self, name: str, version: Version, platforms: Collection[Platform]
    ) -> list[Patch]:
        """The patches that one wheel gets on all of `platforms`.

        A wheel for a system that has no recipe gets the patches that are for every platform.
        """
        on_each = [
            self._patches_on(platform, self.recipe_for_wheels(platform, {name: version}))
            for platform in platforms
        ] or [self._patches_on(None, None)]
        shared = (patch for patch in on_each[0] if all(patch in others for others in on_each))
        return [patch for patch in shared if patch.edits_for(name, version)]

    def _patches_on(self, platform: Platform | None, recipe: Recipe | None) -> list[Patch]:
        """The one rule for which patches apply: those for the platform, and those listed."""
        return [
            patch
            for patch in self.patches.values()
            if (patch.is_for(platform) if platform else "*" in patch.spec.platforms)
            or (recipe and patch.name in recipe.patches)
        ]


def refuse_incomplete(
    patches: Collection[Patch], versions: Mapping[str, Version], skipped: Collection[str] = ()
) -> None:
    """Refuse to apply `patches` to these wheels if one of them lacks a patch that it requires."""
    for patch in patches:
        if required := patch.lacks(patches, versions):
            name, target, version = required.patch, required.target, versions[required.target]
            if name in skipped:
                cause, remedy = "is skipped", f"Remove --skip-patch {name}"
            else:
                cause = "does not cover that version on this platform"
                remedy = f"Widen `versions` or `platforms` in the patch.toml of {name}"
            raise BadInput(
                f"On {target} {version}, the patch {patch.name} requires {name}, which {cause}.",
                f"{remedy}, or leave out both with --skip-patch {patch.name}.",
            )


def dependents_of(
    name: str, patches: Collection[Patch], versions: Mapping[str, Version]
) -> set[str]:
    """The patches that cannot be applied to these wheels without this one, however indirectly."""
    found = {name}
    while more := {
        patch.name
        for patch in patches
        if patch.name not in found
        and any(required.patch in found for required in patch.required_patches(versions))
    }:
        found |= more
    return found - {name}


def _misfit(recipe: Recipe, versions: Mapping[str, Version]) -> tuple[int, bool, int, bool]:
    """Among recipes that account for as many wheels, the plainest wins: jaxlib is for the CPU."""
    return (
        -len(recipe.wheels.keys() & versions.keys()),
        recipe.platform.accelerator != "cpu",
        len(recipe.wheels.keys() - versions.keys()),
        recipe.platform.variant is not None,
    )


def recognize(
    versions: Mapping[str, Version], platforms: Collection[Platform], catalog: Catalog
) -> Recipe:
    """The recipe of one of `platforms` that accounts for most of these projects."""
    known_platforms = dict.fromkeys(r.platform for r in catalog.recipes if r.platform in platforms)
    recipes = [catalog.nearest_recipe(platform, versions) for platform in known_platforms]

    def misfit(recipe: Recipe) -> tuple[object, ...]:
        covered = catalog.recipe_for_wheels(recipe.platform, versions)
        return (*_misfit(recipe, versions), not covered)

    best = min(recipes, key=misfit, default=None)
    if not best or not best.wheels.keys() & versions.keys():
        for error in catalog.unfinished.values():  # That may be the recipe for these wheels.
            raise error
        known = sorted({recipe.project for recipe in recipes or catalog.recipes})
        raise BadInput(
            f"None of these wheels belongs to a recipe for {' or '.join(known)} on this platform."
            if best
            else "There is no recipe for the platform of these wheels.",
            "`jaxbuild list` shows the recipes, and --recipes adds your own.",
        )
    return best


def release_in(versions: Mapping[str, Version], recipe: Recipe) -> Version | None:
    """The project's version, or else that of a wheel which is numbered like it."""
    alike = recipe.core_wheels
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
    fitting = {patch.name for patch in catalog.patches_for(recipe) if patch.changes_any(versions)}
    return [p for p in catalog.patches.values() if p.name in {*carried, *(fitting - unneeded)}]
