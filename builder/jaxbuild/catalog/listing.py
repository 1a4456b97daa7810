"""The catalogue's platforms, as `jaxbuild list` and the README show them."""

from jaxbuild.catalog.catalog import Catalog
from jaxbuild.catalog.recipes import Recipe

HEADINGS = ("Platform", "Releases", "Made from", "Proof", "How far")


def platform_rows(catalog: Catalog) -> list[tuple[str, ...]]:
    return [
        (platform.name, str(r.releases), _made_from(r), r.proof.level, r.proof.note)
        for platform in catalog.platforms
        for r in catalog.recipes_for(platform)
    ]


def describe_platforms(catalog: Catalog) -> list[dict[str, object]]:
    return [
        {"name": platform.name, "recipes": list(map(_describe, catalog.recipes_for(platform)))}
        for platform in catalog.platforms
    ]


def _describe(recipe: Recipe) -> dict[str, object]:
    shown = {"summary", "project", "releases", "default_release", "pythons", "proof"}
    more = {"wheels": list(recipe.wheels), "made_from": _made_from(recipe)}
    return recipe.model_dump(mode="json", include=shown) | more


def _made_from(recipe: Recipe) -> str:
    if any(rule.third_party for rule in recipe.wheels.values()):
        return "third-party wheels"
    return "source" if any(map(recipe.builds_always, recipe.wheels)) else "published wheels"
