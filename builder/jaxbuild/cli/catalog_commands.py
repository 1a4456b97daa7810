"""The commands that print recipes: `list`, `schema` and `show`."""

import json
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import click
from packaging.version import InvalidVersion, Version

from jaxbuild.cli.options import catalog_options, json_option
from jaxbuild.cli.output import echo, print_json, print_table
from jaxbuild.formats.catalog.documents import RECIPES
from jaxbuild.formats.catalog.loading import NAMED_BY
from jaxbuild.formats.catalog.patches import SOURCE_PREFIX, PatchFile
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog, KeyPath, release_in
from jaxbuild.support.errors import BadInput
from jaxbuild.support.urls import redact

HEADINGS = ("Platform", "Releases", "Made from", "Proof", "What was run")
_BEST_FIRST = ("tested", "attested", "experimental")
_WHEN = {"always": "always", "device": "with the device", "no-device": "without the device"}


def schema_of(kind: str) -> dict[str, Any]:
    if kind == "project":  # It needs the whole of a build, which `list` must not wait for.
        from jaxbuild.cli.project_commands import project_schema

        schema = project_schema()
    else:
        schema = (Recipe if kind == "recipe" else PatchFile).model_json_schema()
    if kind == "recipe":
        # An editor sees one file, and any other key may come from a part that it includes.
        for table in schema["$defs"].values():
            if table.get("title") != "PinnedFile":
                table.pop("required", None)
        schema["required"] = ["schema"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def platform_rows(catalog: Catalog) -> list[tuple[str, ...]]:
    return [
        (platform.name, str(r.releases), _made_from(r), r.proof.level, r.proof.note)
        for platform in catalog.platforms
        for r in catalog.recipes_for(platform)
    ]


def describe_platforms(catalog: Catalog) -> list[dict[str, object]]:
    return [
        {"name": platform.name, "recipes": list(map(_summarise, catalog.recipes_for(platform)))}
        for platform in catalog.platforms
    ]


def _summarise(recipe: Recipe) -> dict[str, object]:
    shown = {"summary", "project", "releases", "default_release", "pythons", "proof"}
    more = {"wheels": list(recipe.wheels), "made_from": _made_from(recipe)}
    return recipe.model_dump(mode="json", include=shown) | more


def _made_from(recipe: Recipe) -> str:
    if any(rule.third_party for rule in recipe.wheels.values()):
        return "third-party wheels"
    if any(map(recipe.converts, recipe.wheels)):
        return "conda-forge"
    return "source" if any(map(recipe.builds_always, recipe.wheels)) else "published wheels"


def best_proven(recipes: Sequence[Recipe]) -> Recipe:
    return min(recipes, key=lambda recipe: _BEST_FIRST.index(recipe.proof.level))


def _short_row(recipes: Sequence[Recipe]) -> tuple[str, ...]:
    """One line for a platform, in 80 columns."""
    best = best_proven(recipes)
    releases = str(best.releases).replace("==", "").replace(" or ", ", ")
    more = f" (+{len(recipes) - 1})" if len(recipes) > 1 else ""
    made_from = _made_from(best).removesuffix(" wheels")
    return best.platform.name, releases + more, made_from, best.proof.evidence or best.proof.level


@click.command("list")
@click.option("--details", is_flag=True, help="Show every recipe, and how it was tested.")
@json_option
@catalog_options
def list_command(details: bool, as_json: bool, catalog: Catalog) -> None:
    """List the platforms and how far each is proven."""
    for error in catalog.unfinished.values():
        raise error
    if as_json:
        print_json({"platforms": describe_platforms(catalog)})
    elif details:
        print_table(HEADINGS, platform_rows(catalog))
    else:
        rows = (_short_row(catalog.recipes_for(platform)) for platform in catalog.platforms)
        print_table((*HEADINGS[:3], "Evidence"), rows)
        if sys.stdout.isatty():
            echo("\n--details says what was run, and shows the other recipes (+N).", err=True)


@click.command("schema")
@click.argument("kind", type=click.Choice(["recipe", "patch", "project"]))
def schema_command(kind: str) -> None:
    """Print the JSON Schema of recipes, patches or project files, for an editor."""
    echo(json.dumps(schema_of(kind), indent=2))


@click.command("show")
@click.argument("platform")
@click.option("--jax", metavar="VERSION", help="Show only what applies to this release.")
@json_option
@catalog_options
def show_command(platform: str, jax: str | None, as_json: bool, catalog: Catalog) -> None:
    """Print a platform's merged recipe, with its patches and checks.

    Each value is shown under the file that it came from. Nothing is downloaded.
    """
    chosen = catalog.platform(platform)
    recipes = catalog.recipes_for(chosen)
    try:
        release = None if jax is None else Version(jax)
    except InvalidVersion as error:
        raise BadInput(f"'{jax}' is not a version.", "Give one such as 0.7.2.") from error
    if release:
        if not (recipe := catalog.recipe_for(chosen, release)):
            covered = "; ".join(str(recipe.releases) for recipe in recipes)
            raise BadInput(f"{chosen} has no recipe for {release}.", f"Its releases are {covered}.")
        recipes = [recipe]
    shown = [_describe(recipe, release, catalog) for recipe in recipes]
    if as_json:
        print_json({"platform": chosen.name, "jax": release and str(release), "recipes": shown})
        return
    for line in (line for recipe in shown for line in _lines(recipe)):
        indent = " " * (len(line) - len(line.lstrip()) + 4)
        echo(textwrap.fill(line, 80, subsequent_indent=indent, break_on_hyphens=False))


def _describe(recipe: Recipe, release: Version | None, catalog: Catalog) -> dict[str, Any]:
    origins = catalog.origins[catalog.recipes.index(recipe)]
    source, applying = recipe.source, []
    if source and release:
        applying = [source.tree_for(release), source.era_for(release)]
    merged = recipe.model_dump(mode="json", by_alias=True, exclude_unset=True)
    values = [
        {"key": at, "value": _redacted(value), "file": _file_name(file)}
        for at, value, file in _values(merged, origins)
        if not release or at[:-1] not in NAMED_BY or getattr(source, str(at[1]))[at[2]] in applying
    ]
    probes = recipe.checks.probes
    if release:
        folded = [recipe.checks.probes_for(recipe.platform, release, on) for on in (True, False)]
        probes = folded[0] | folded[1]
    checks = [
        {"probe": name, "checks": [probe.prefix + check for check in probe.reports or [name]]}
        | _redacted(probe.model_dump(mode="json", exclude={"reports", "prefix"}))
        for name, probe in probes.items()
        if probe.when != "never"
    ]
    # Only an index can tell the version of a wheel that is not numbered like the release.
    unnumbered = [
        name for name in recipe.wheels if release and not release_in({name: release}, recipe)
    ]
    patches = []
    for patch in catalog.patches_for(recipe):
        edits = [
            {"target": edit.target, "versions": str(edit.versions)}
            for edit in patch.spec.edits
            if (
                recipe.source
                if edit.target.startswith(SOURCE_PREFIX)
                else edit.target in recipe.wheels
            )
            if not release or release in edit.versions or edit.target in unnumbered
        ]
        if edits:
            patches.append({"name": patch.name, "summary": patch.spec.summary, "edits": edits})
    file = _file_name(origins[("schema",)])
    return {"file": file, "values": values, "patches": patches, "checks": checks}


def _values(
    node: Any, origins: Mapping[KeyPath, Path], at: KeyPath = ()
) -> Iterator[tuple[KeyPath, Any, Path]]:
    """Each value with its key and its file. A table's own values come before its tables."""
    if at in origins:
        yield at, node, origins[at]
    elif isinstance(node, dict):
        for key in sorted(node, key=lambda key: (*at, key) not in origins):
            yield from _values(node[key], origins, (*at, key))
    elif isinstance(node, list):
        for number, entry in enumerate(node):
            yield from _values(entry, origins, (*at, number))


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_redacted, value))
    return redact(value) if isinstance(value, str) else value


def _file_name(file: Path) -> str:
    return file.relative_to(RECIPES.parent).as_posix() if RECIPES in file.parents else str(file)


def _lines(recipe: Mapping[str, Any]) -> Iterator[str]:
    yield f"Recipe {recipe['file']}"
    for table, in_table in groupby(recipe["values"], lambda entry: entry["key"][:-1]):
        if table:
            yield from ("", f"[{'.'.join(table)}]")
        for file, group in groupby(in_table, itemgetter("file")):
            yield f"  # from {file}"
            entries = [(entry["key"][-1], entry["value"]) for entry in group]
            if table in NAMED_BY and len(entries) > 1:
                names = ", ".join(value[NAMED_BY[table]] for _, value in entries)
                yield f"  {names} (--jax or --json shows the details)"
                continue
            for key, value in entries[0][1].items() if table in NAMED_BY else entries:
                yield f"  {key} = {json.dumps(value, ensure_ascii=False)}"
    yield from ("", "Patches, in order" if recipe["patches"] else "No patch applies.")
    for patch in recipe["patches"]:
        yield f"  {patch['name']}: {patch['summary']}"
        yield from dict.fromkeys(f"    {e['target']} {e['versions']}" for e in patch["edits"])
    yield from ("", "Checks, besides the audit, the installation and the patches' reproducers")
    for probe in recipe["checks"]:
        yield f"  {probe['probe']}: runs {_WHEN[probe['when']]}; best evidence {probe['evidence']}"
        for key in ("checks", "requires", "leave_out"):
            if probe[key]:
                yield f"    {key}: {', '.join(probe[key])}"
    yield ""
