"""The recipes and patches of one run, and all decisions about which of them apply."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

from packaging.version import Version

from jaxbuild.formats.catalog.auto_rules import auto_rules, is_auto
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.platforms import Platform, is_slip_for
from jaxbuild.formats.catalog.ranges import release_of
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.support.errors import BadInput
from jaxbuild.support.wording import suggest

KeyPath = tuple[str | int, ...]
Origins = Mapping[KeyPath, Path]
"""The file that gave each of a recipe's values."""


@dataclass(frozen=True)
class RecipeEntry:
    """A recipe under its platform, so that the others need not be read to use one."""

    platform: Platform
    load: Callable[[], tuple[Recipe, Origins]]

    @classmethod
    def of(cls, recipe: Recipe, origins: Origins | None = None) -> Self:
        return cls(recipe.platform, lambda: (recipe, origins or {}))

    @property
    def recipe(self) -> Recipe:
        return self.load()[0]

    @property
    def origins(self) -> Origins:
        return self.load()[1]


@dataclass(frozen=True)
class Catalog:
    entries: tuple[RecipeEntry, ...]
    """Where two cover the same release of a platform, the earlier one is used."""
    patches: Mapping[str, Patch]
    revision: int
    warnings: tuple[str, ...] = ()
    unfinished: Mapping[Platform | None, BadInput] = field(default_factory=dict)
    """The error of each recipe that is not valid, by its platform. Using that raises it."""

    @property
    def recipes(self) -> tuple[Recipe, ...]:
        """Reading them all is slow, so use `recipes_for` where the platform is known."""
        return tuple(entry.recipe for entry in self.entries)

    @property
    def platforms(self) -> list[Platform]:
        return sorted({entry.platform for entry in self.entries}, key=str)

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
        if is_auto(text):
            raise BadInput(
                "The platform cannot be `auto` here, because the result must be the same on every "
                "machine.",
                "Name the platform. `jaxbuild doctor --platform auto` shows the one for a machine.",
            )
        raise BadInput(f"There is no recipe for the platform '{text}'.", self._advice_on(spelled))

    def _advice_on(self, name: str) -> str:
        """Only a slip of the keyboard is corrected. A similar name may be for another machine."""
        listing = "`jaxbuild list` describes them all."
        slips = [known for known in self.platform_names if is_slip_for(name, known)]
        if slips:
            quoted = " or ".join(f"'{known}'" for known in slips)
            return f"Did you mean {quoted}? {listing}"
        unserved = auto_rules().advice_for_unserved(name)
        return unserved or f"`--platform auto` chooses one for this machine, and {listing}"

    def recipes_for(self, platform: Platform) -> list[Recipe]:
        if platform in self.unfinished:
            raise self.unfinished[platform]
        return [entry.recipe for entry in self.entries if entry.platform == platform]

    def origins_of(self, recipe: Recipe) -> Origins:
        for entry in self.entries:
            if entry.platform == recipe.platform and entry.recipe == recipe:
                return entry.origins
        raise ValueError(f"This recipe for {recipe.platform} is not in the catalog.")

    def with_recipes(self, platform: Platform, recipes: Iterable[Recipe]) -> Self:
        """This catalog, with these in place of the platform's recipes."""
        rest = [entry for entry in self.entries if entry.platform != platform]
        return replace(self, entries=(*map(RecipeEntry.of, recipes), *rest))

    def recipe_for(self, platform: Platform, release: Version) -> Recipe | None:
        for recipe in self.recipes_for(platform):
            if release in recipe.releases:
                return recipe
        return None

    def require_recipe(self, platform: Platform, release: Version) -> Recipe:
        recipe = self.recipe_for(platform, release)
        if recipe:
            return recipe
        covered = "; ".join(str(other.releases) for other in self.recipes_for(platform))
        raise BadInput(f"{platform} has no recipe for {release}.", f"Its releases are {covered}.")

    def with_prebuilt(self, platform: Platform) -> Self:
        """This catalog, with a third party's builds in the platform's recipes that name some."""
        chosen = list(filter(_offers_prebuilt, self.recipes_for(platform)))
        if not chosen:
            offering = filter(_offers_prebuilt, self.recipes)
            others = " and ".join(sorted({recipe.platform.name for recipe in offering}))
            raise BadInput(
                f"No recipe for {platform} names prebuilt wheels.",
                f"Leave out --prebuilt. It is for {others}.",
            )
        return self.with_recipes(platform, map(_as_prebuilt, chosen))

    def recipe_for_wheels(
        self, platform: Platform, versions: Mapping[str, Version]
    ) -> Recipe | None:
        """The recipe that a build of these wheels would use, if they tell their release."""
        for recipe in self.recipes_for(platform):
            release = release_in(versions, recipe)
            if release:
                fits = release in recipe.releases
            else:
                fits = any(name in versions for name in recipe.wheels)
            if fits:
                return recipe
        return None

    def nearest_recipe(self, platform: Platform, versions: Mapping[str, Version]) -> Recipe:
        """The recipe to check these wheels against, even if no recipe covers their release."""
        covering = self.recipe_for_wheels(platform, versions)
        if covering:
            return covering
        return min(self.recipes_for(platform), key=lambda recipe: _misfit(recipe, versions))

    def patch(self, name: str) -> Patch:
        if name not in self.patches:
            raise BadInput(f"There is no patch '{name}'.", suggest(name, self.patches))
        return self.patches[name]

    def patch_names(self, texts: Iterable[str]) -> list[str]:
        """Each text is a patch's name, or else a group or a glob of built-in patches.

        One that matches nothing is kept, for `patch` to refuse.
        """
        names = []
        for text in texts:
            matching = []
            if text not in self.patches:
                matching = [name for name, patch in self.patches.items() if _is_meant(patch, text)]
            names += matching or [text]
        return list(dict.fromkeys(names))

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
        on_each = []
        for platform in platforms:
            recipe = self.recipe_for_wheels(platform, {name: version})
            on_each.append(self._patches_on(platform, recipe))
        if not on_each:
            on_each.append(self._patches_on(None, None))
        shared = on_each[0]
        for others in on_each[1:]:
            shared = [patch for patch in shared if patch in others]
        return [patch for patch in shared if patch.edits_for(name, version)]

    def _patches_on(self, platform: Platform | None, recipe: Recipe | None) -> list[Patch]:
        """The one rule for which patches apply: those for the platform, and those listed."""
        found = []
        for patch in self.patches.values():
            is_for_platform = patch.is_for(platform) if platform else "*" in patch.spec.platforms
            is_listed = recipe is not None and patch.name in recipe.patches
            if is_for_platform or is_listed:
                found.append(patch)
        return found


def _is_meant(patch: Patch, glob: str) -> bool:
    if not patch.is_built_in:
        return False
    return any(fnmatchcase(name, glob) for name in (patch.name, patch.group) if name)


def _offers_prebuilt(recipe: Recipe) -> bool:
    return any(rule.prebuilt for rule in recipe.wheels.values())


def _as_prebuilt(recipe: Recipe) -> Recipe:
    wheels = {name: rule.as_prebuilt() for name, rule in recipe.wheels.items()}
    return recipe.model_copy(update={"wheels": wheels})


def refuse_incomplete(
    patches: Collection[Patch], versions: Mapping[str, Version], skipped: Collection[str] = ()
) -> None:
    """Refuse to apply `patches` to these wheels if one of them lacks a patch that it requires."""
    for patch in patches:
        required = patch.lacks(patches, versions)
        if not required:
            continue
        name = required.patch
        wheel = f"{required.target} {versions[required.target]}"
        if name in skipped:
            cause = "is skipped"
            remedy = f"Remove --skip-patch {name}"
        else:
            cause = "does not cover that version on this platform"
            remedy = f"Widen `versions` or `platforms` in the patch.toml of {name}"
        raise BadInput(
            f"On {wheel}, the patch {patch.name} requires {name}, which {cause}.",
            f"{remedy}, or leave out both with --skip-patch {patch.name}.",
        )


def dependents_of(
    name: str, patches: Collection[Patch], versions: Mapping[str, Version]
) -> set[str]:
    """The patches that cannot be applied to these wheels without this one, however indirectly."""
    found = [name]
    for needed in found:  # It grows meanwhile.
        for patch in patches:
            required_names = [required.patch for required in patch.required_patches(versions)]
            if needed in required_names and patch.name not in found:
                found.append(patch.name)
    return set(found) - {name}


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
    known_platforms = []
    for entry in catalog.entries:
        if entry.platform in platforms and entry.platform not in known_platforms:
            known_platforms.append(entry.platform)
    recipes = [catalog.nearest_recipe(platform, versions) for platform in known_platforms]

    def misfit(recipe: Recipe) -> tuple[object, ...]:
        covered = catalog.recipe_for_wheels(recipe.platform, versions)
        return (*_misfit(recipe, versions), not covered)

    best = min(recipes, key=misfit, default=None)
    if best and any(name in versions for name in best.wheels):
        return best
    for error in catalog.unfinished.values():  # That may be the recipe for these wheels.
        raise error
    remedy = "`jaxbuild list` shows the recipes, and --recipes adds your own."
    if not recipes:
        raise BadInput("There is no recipe for the platform of these wheels.", remedy)
    projects = " or ".join(sorted({recipe.project for recipe in recipes}))
    raise BadInput(
        f"None of these wheels belongs to a recipe for {projects} on this platform.", remedy
    )


def release_in(versions: Mapping[str, Version], recipe: Recipe) -> Version | None:
    """The project's version, or else that of a wheel which is numbered like it."""
    alike = recipe.core_wheels
    for name, rule in recipe.wheels.items():
        if rule.matches in alike:
            alike.append(name)
    for name in alike:
        if name not in versions:
            continue
        if name == recipe.project:
            return Version(versions[name].public)
        return release_of(versions[name])
    return None


def patches_to_try(
    versions: Mapping[str, Version],
    carried: Collection[str],
    recipe: Recipe,
    release: Version,
    catalog: Catalog,
) -> list[Patch]:
    """The patches that these wheels carry, and those that a build of them would apply."""
    names = {patch.name for patch in catalog.patches_for(recipe) if patch.changes_any(versions)}
    for rule in recipe.checks.rules_for(recipe.platform, release):
        names.difference_update(rule.unneeded_patches)
    names.update(carried)
    return [patch for patch in catalog.patches.values() if patch.name in names]
