"""The commands that print the catalog and its formats: `list` and `schema`."""

import json
from collections.abc import Sequence
from typing import Any

import click

from jaxbuild.cli.options import catalog_options, json_option
from jaxbuild.cli.output import echo, print_json, print_table, say
from jaxbuild.formats.catalog.patches import PatchFile
from jaxbuild.formats.catalog.ranges import union
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.report import Evidence, strength

HEADINGS = ("Platform", "Releases", "Made from", "Proof", "What was run")
_BEST_FIRST = ("tested", "attested", "experimental")
_WIDEST_RANGE = 21


@click.command("list")
@click.option("--details", is_flag=True, help="Show every recipe, and how it was tested.")
@json_option
@catalog_options
def list_command(details: bool, as_json: bool, catalog: Catalog) -> None:
    """List the platforms, their releases, and how far each is proven."""
    for error in catalog.unfinished.values():
        raise error
    if as_json:
        print_json({"platforms": _platforms_as_json(catalog)})
    elif details:
        print_table(HEADINGS, platform_rows(catalog))
    else:
        rows = [_short_row(catalog.recipes_for(platform)) for platform in catalog.platforms]
        print_table(("Platform", "Releases", "Made from", "Evidence"), rows)
        say("\n* Only for some of the releases. --details shows which, and what was run.", err=True)


def platform_rows(catalog: Catalog) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for platform in catalog.platforms:
        for recipe in catalog.recipes_for(platform):
            releases, proof = str(recipe.releases), recipe.proof
            rows.append((platform.name, releases, _made_from(recipe), proof.level, proof.note))
    return rows


def best_proven(recipes: Sequence[Recipe]) -> Recipe:
    def weakness(recipe: Recipe) -> tuple[int, int]:
        proof = recipe.proof
        evidence = Evidence(proof.evidence) if proof.evidence else None
        return _BEST_FIRST.index(proof.level), -strength(evidence)

    return min(recipes, key=weakness)


def _short_row(recipes: Sequence[Recipe]) -> tuple[str, ...]:
    """One line for a platform, in 80 columns."""
    best = best_proven(recipes)
    made_from, evidence = _made_from(best).removesuffix(" wheels"), _evidence_of(best)
    if any(_made_from(recipe) != _made_from(best) for recipe in recipes):
        made_from += "*"
    if any(_evidence_of(recipe) != evidence for recipe in recipes):
        evidence += "*"
    return best.platform.name, _releases_of(recipes), made_from, evidence


def _evidence_of(recipe: Recipe) -> str:
    return recipe.proof.evidence or recipe.proof.level


def _releases_of(recipes: Sequence[Recipe]) -> str:
    """Single releases are counted if there is no room to name them."""
    parts = str(union(recipe.releases for recipe in recipes)).split(" or ")
    text = ", ".join(part.removeprefix("==") for part in parts)
    single = [part.removeprefix("==") for part in parts if part.startswith("==")]
    series = {release.rpartition(".")[0] for release in single}
    if len(text) <= _WIDEST_RANGE or len(single) < 2 or len(series) > 1:
        return text
    spans = [part for part in parts if not part.startswith("==")]
    return ", ".join([f"{len(single)} of {series.pop()}.x", *spans])


def _platforms_as_json(catalog: Catalog) -> list[dict[str, object]]:
    shown = {"summary", "project", "releases", "default_release", "pythons", "proof"}
    platforms: list[dict[str, object]] = []
    for platform in catalog.platforms:
        recipes = []
        for recipe in catalog.recipes_for(platform):
            fields = recipe.model_dump(mode="json", include=shown)
            fields["wheels"] = list(recipe.wheels)
            fields["made_from"] = _made_from(recipe)
            recipes.append(fields)
        platforms.append({"name": platform.name, "recipes": recipes})
    return platforms


def _made_from(recipe: Recipe) -> str:
    if any(rule.third_party for rule in recipe.wheels.values()):
        return "third-party wheels"
    if any(recipe.converts(name) for name in recipe.wheels):
        return "conda-forge"
    if any(rule.if_deleted and rule.if_deleted.is_usual for rule in recipe.wheels.values()):
        return "conda-forge"
    if any(recipe.builds_always(name) for name in recipe.wheels):
        return "source"
    return "published wheels"


@click.command("schema")
@click.argument("kind", type=click.Choice(["recipe", "patch", "project"]))
def schema_command(kind: str) -> None:
    """Print the JSON Schema of recipes, patches or project files, for an editor."""
    echo(json.dumps(schema_of(kind), indent=2))


def schema_of(kind: str) -> dict[str, Any]:
    if kind == "project":  # It needs the whole of a build, which `list` must not wait for.
        from jaxbuild.cli.project_commands import project_schema

        schema = project_schema()
    elif kind == "patch":
        schema = PatchFile.model_json_schema()
    else:
        schema = Recipe.model_json_schema()
        # An editor sees one file, and any other key may come from a part that it includes.
        for table in schema["$defs"].values():
            if table.get("title") != "PinnedFile":
                table.pop("required", None)
        schema["required"] = ["schema"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
