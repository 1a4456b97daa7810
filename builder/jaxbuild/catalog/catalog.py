"""All the recipes and patches of one run, and looking things up among them."""

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.version import Version

from jaxbuild.catalog.patches import Patch
from jaxbuild.catalog.platforms import Platform
from jaxbuild.catalog.recipes import Recipe
from jaxbuild.errors import BadInput
from jaxbuild.support.text import suggest


@dataclass(frozen=True)
class Catalog:
    recipes: tuple[Recipe, ...]
    """Where two cover the same release of a platform, the earlier one is used."""
    patches: Mapping[str, Patch]
    revision: int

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
            if platform in self.platforms:
                return platform
            spelled = platform.name
        raise BadInput(
            f"There is no recipe for the platform '{text}'.",
            f"{suggest(spelled, self.platform_names)} `jaxbuild list` describes them all.",
        )

    def recipes_for(self, platform: Platform) -> list[Recipe]:
        return [recipe for recipe in self.recipes if recipe.platform == platform]

    def recipe_for(self, platform: Platform, release: Version) -> Recipe | None:
        return next((r for r in self.recipes_for(platform) if release in r.releases), None)

    def patch(self, name: str) -> Patch:
        if name not in self.patches:
            raise BadInput(f"There is no patch '{name}'.", suggest(name, self.patches))
        return self.patches[name]

    def patches_for(self, recipe: Recipe) -> list[Patch]:
        """The patches of a recipe, in the order in which they apply: ours, then a user's."""
        return [
            patch
            for patch in self.patches.values()
            if patch.is_for(recipe.platform) or patch.name in recipe.patches
        ]
