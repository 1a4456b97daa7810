"""The `show` command, which prints a platform's recipes."""

import json
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import groupby, product
from operator import itemgetter
from pathlib import Path
from typing import Any

import click
from packaging.version import InvalidVersion, Version

from jaxbuild.cli.options import catalog_options, json_option, platform_named
from jaxbuild.cli.output import echo, print_json
from jaxbuild.formats.catalog.checks import Probe
from jaxbuild.formats.catalog.documents import RECIPES
from jaxbuild.formats.catalog.loading import NAMED_BY
from jaxbuild.formats.catalog.patches import SOURCE_PREFIX, Edit, Patch
from jaxbuild.formats.catalog.ranges import VersionRange, is_possible
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog, KeyPath, release_in
from jaxbuild.support.errors import BadInput
from jaxbuild.support.urls import redact

_WHEN = {"always": "always", "device": "with the device", "no-device": "without the device"}

_SUMMARY_COLUMNS = 100
_TITLE_COLUMNS = 14
_TEXT_COLUMNS = _SUMMARY_COLUMNS - _TITLE_COLUMNS
_FULL_COLUMNS = 80


@click.command("show")
@click.argument("platform")
@click.option("--jax", metavar="VERSION", help="Show only what applies to this release.")
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Print the whole recipe, and the file that each value came from.",
)
@json_option
@catalog_options
def show_command(
    platform: str, jax: str | None, everything: bool, as_json: bool, catalog: Catalog
) -> None:
    """Show a platform's wheels, patches and checks.

    Nothing is downloaded.
    """
    chosen = platform_named(platform, catalog, [jax])
    release = None
    recipes = catalog.recipes_for(chosen)
    if jax is not None:
        release = _parse_version(jax)
        recipes = [catalog.require_recipe(chosen, release)]
    if as_json:
        described = [_describe(recipe, release, catalog) for recipe in recipes]
        version = str(release) if release else None
        print_json({"platform": chosen.name, "jax": version, "recipes": described})
    elif everything:
        for recipe in recipes:
            _print_in_full(_describe(recipe, release, catalog))
    else:
        usual = _usual_recipe(recipes)
        _print_summary(usual, release, catalog, names_only=len(recipes) > 1)
        for recipe in recipes:
            if recipe is not usual:
                _print_sections(_outline(recipe, release))
        if not release:
            echo("--jax VERSION shows only what applies to one release.")
        echo("--all shows every value, and the full text of the known issues.")


def _parse_version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion as error:
        raise BadInput(f"'{text}' is not a version.", "Give one such as 0.7.2.") from error


def _usual_recipe(recipes: Sequence[Recipe]) -> Recipe:
    """The one that a build gets when it names no release."""
    for recipe in recipes:
        if recipe.default_release or recipe.releases.is_endless:
            return recipe
    return recipes[-1]


def _outline(recipe: Recipe, release: Version | None) -> dict[str, list[str]]:
    wheels = {name: _origin_of(name, recipe) for name in recipe.wheels}
    return {
        "Platform": _wrap(_platform_text(recipe)),
        "Releases": _wrap(_releases_text(recipe, release)),
        "Proof": _wrap(_proof_text(recipe)),
        "Wheels": _two_columns(wheels),
    }


def _print_summary(
    recipe: Recipe, release: Version | None, catalog: Catalog, *, names_only: bool
) -> None:
    """With `names_only`, patches and known issues share lines, to leave room for other recipes."""
    lay_out = _name_list if names_only else _summary_lines
    sections = {
        **_outline(recipe, release),
        "Patches": lay_out(_patch_summaries(recipe, release, catalog)),
        "Checks": _checks_lines(recipe, release),
        "Known issues": lay_out(_issue_summaries(recipe, release)),
        "Files": _wrap(_files_text(recipe, catalog)),
    }
    _print_sections(sections)


def _print_sections(sections: Mapping[str, Sequence[str]]) -> None:
    for title, lines in sections.items():
        first, *rest = lines or ["none"]
        echo(title.ljust(_TITLE_COLUMNS) + first)
        for line in rest:
            echo(" " * _TITLE_COLUMNS + line)
    echo()


def _platform_text(recipe: Recipe) -> str:
    if recipe.summary:
        return f"{recipe.platform}: {recipe.summary}"
    return recipe.platform.name


def _releases_text(recipe: Recipe, release: Version | None) -> str:
    text = f"{recipe.project} {recipe.releases}"
    if release:
        text += f" (shown for {release})"
    elif recipe.default_release:
        text += f" (by default {recipe.default_release})"
    if recipe.pythons:
        text += ", for Python " + ", ".join(str(python) for python in recipe.pythons)
    if recipe.extra:
        text += f", with the extra `{recipe.extra}`"
    return text


def _proof_text(recipe: Recipe) -> str:
    proof = recipe.proof
    text: str = proof.level
    if proof.evidence:
        text += f", with the evidence `{proof.evidence}`"
    if proof.note:
        text += f". {proof.note}"
    return text


def _origin_of(name: str, recipe: Recipe) -> str:
    """Where a wheel comes from when no option, such as --from-source, says otherwise."""
    rule = recipe.wheels[name]
    if recipe.builds_always(name):
        text = "compiled from source"
    elif recipe.converts(name):
        text = "made from conda-forge's packages"
    elif rule.route == "sdist":
        text = "built from the published sdist"
    elif rule.third_party:
        text = f"a third party's wheel, from {rule.third_party}"
    else:
        text = "the published wheel"
    if rule.index:
        text += f", on {rule.index}"
    if rule.files:
        text += ", pinned by its hash"
    if rule.closed:
        text += " (closed source)"
    if rule.if_deleted and not rule.route:
        places = []
        if rule.if_deleted.conda and recipe.can_convert:
            places.append("conda-forge's build")
        if rule.if_deleted.archive:
            places.append("the archive's with --allow-unhashed")
        if places:
            text += f"; if it was deleted, {', or else '.join(places)}"
    if rule.prebuilt:
        text += "; --prebuilt takes a third party's wheel"
    return text


def _patch_summaries(recipe: Recipe, release: Version | None, catalog: Catalog) -> dict[str, str]:
    """A patch that is only for releases which the recipe does not cover is left out.

    Those in groups are only counted.
    """
    summaries = {}
    grouped = set()
    for patch in catalog.patches_for(recipe):
        for edit in _edits_for(patch, recipe, release):
            if _has_own_versions(edit.target, recipe) or _overlap(edit.versions, recipe.releases):
                if patch.group:
                    grouped.add(patch.name)
                else:
                    summaries[patch.name] = patch.spec.summary
    if grouped:
        summaries[f"{len(grouped)} for known bugs"] = "`jaxbuild bugs` lists them"
    return summaries


def _issue_summaries(recipe: Recipe, release: Version | None) -> dict[str, str]:
    summaries = {}
    for name, issue in recipe.checks.known_issues.items():
        if release:
            holds = issue.holds_for(recipe.platform, release)
        else:
            on_platform = any(fnmatchcase(recipe.platform.name, glob) for glob in issue.platforms)
            in_range = issue.releases is None or _overlap(issue.releases, recipe.releases)
            holds = on_platform and in_range
        if holds and not issue.bug:  # `jaxbuild bugs` describes that.
            summaries[name] = issue.summary
    return summaries


def _overlap(first: VersionRange, second: VersionRange) -> bool:
    pairs = product(first.alternatives, second.alternatives)
    return any(is_possible(one, other) for one, other in pairs)


def _checks_lines(recipe: Recipe, release: Version | None) -> list[str]:
    """The checks, grouped by when they run."""
    checks: dict[str, list[str]] = {when: [] for when in _WHEN}
    checks["always"] += ["audit", "install"]
    for name, probe in _probes_for(recipe, release).items():
        if probe.prefix and len(probe.reports) > 1:
            checks[probe.when].append(f"{probe.prefix}* ({len(probe.reports)} checks)")
        else:
            checks[probe.when] += probe.check_names(name)
    checks["always"].append("the patches' reproducers")
    rows = {"always": ", ".join(checks["always"])}
    if recipe.checks.device:
        rows[f"with the {recipe.checks.device.name}"] = ", ".join(checks["device"]) or "no more"
        rows["without it"] = ", ".join(checks["no-device"]) or "no more"
    return _two_columns(rows)


def _files_text(recipe: Recipe, catalog: Catalog) -> str:
    """The recipe's own file, then each other file that gave it a value.

    A built-in one has the short name that `include` takes.
    """
    origins = catalog.origins_of(recipe)
    own = origins[("schema",)]
    included = []
    for file in sorted(set(origins.values()) - {own}):
        if RECIPES in file.parents:
            included.append(file.relative_to(RECIPES).with_suffix("").as_posix())
        else:
            included.append(str(file))
    if not included:
        return _file_name(own)
    return f"{_file_name(own)}, with values from {', '.join(included)}"


def _name_list(names: Iterable[str]) -> list[str]:
    return _wrap(", ".join(names))


def _summary_lines(summaries: Mapping[str, str]) -> list[str]:
    """Each name with its summary, which is cut after two lines."""
    lines = []
    for name, summary in summaries.items():
        first, *rest = _wrap(f"{name}: {summary}", _TEXT_COLUMNS - 2, max_lines=2)
        lines.append(first)
        lines += [f"  {line}" for line in rest]
    return lines


def _two_columns(texts: Mapping[str, str]) -> list[str]:
    margin = max(len(name) for name in texts) + 2
    width = max(_TEXT_COLUMNS - margin, _TEXT_COLUMNS // 2)
    lines = []
    for name, text in texts.items():
        first, *rest = _wrap(text, width)
        lines.append(name.ljust(margin) + first)
        lines += [" " * margin + line for line in rest]
    return lines


def _wrap(text: str, width: int = _TEXT_COLUMNS, max_lines: int | None = None) -> list[str]:
    """Names, paths and URLs stay whole, since people copy them."""
    return textwrap.wrap(
        redact(text),
        width,
        max_lines=max_lines,
        placeholder=" ...",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _describe(recipe: Recipe, release: Version | None, catalog: Catalog) -> dict[str, Any]:
    """All that --json and --all show of one recipe."""
    origins = catalog.origins_of(recipe)
    merged = recipe.model_dump(mode="json", by_alias=True, exclude_unset=True)
    values = []
    for key, value, file in _values(merged, origins):
        if not release or _is_used_by(release, key, recipe):
            values.append({"key": key, "value": _redacted(value), "file": _file_name(file)})
    patches = []
    for patch in catalog.patches_for(recipe):
        edits = _edits_for(patch, recipe, release)
        if edits:
            ranges = [{"target": edit.target, "versions": str(edit.versions)} for edit in edits]
            patches.append({"name": patch.name, "summary": patch.spec.summary, "edits": ranges})
    checks = []
    for name, probe in _probes_for(recipe, release).items():
        settings = _redacted(probe.model_dump(mode="json", exclude={"reports", "prefix"}))
        checks.append({"probe": name, "checks": probe.check_names(name), **settings})
    file_name = _file_name(origins[("schema",)])
    return {"file": file_name, "values": values, "patches": patches, "checks": checks}


def _is_used_by(release: Version, key: KeyPath, recipe: Recipe) -> bool:
    """False for the source trees and the eras of other releases."""
    if key[:-1] not in NAMED_BY:
        return True
    source = recipe.source
    assert source
    _, list_name, position = key
    entry = getattr(source, str(list_name))[position]
    return entry in (source.tree_for(release), source.era_for(release))


def _edits_for(patch: Patch, recipe: Recipe, release: Version | None) -> list[Edit]:
    edits = []
    for edit in patch.spec.edits:
        if edit.target.startswith(SOURCE_PREFIX):
            has_target = recipe.source is not None
        else:
            has_target = edit.target in recipe.wheels
        may_apply = not release or release in edit.versions
        if has_target and (may_apply or _has_own_versions(edit.target, recipe)):
            edits.append(edit)
    return edits


def _has_own_versions(target: str, recipe: Recipe) -> bool:
    """Only an index can tell the version of a wheel that is not numbered like the release."""
    any_version = Version("0")
    return target in recipe.wheels and release_in({target: any_version}, recipe) is None


def _probes_for(recipe: Recipe, release: Version | None) -> dict[str, Probe]:
    """Those that run with the device or without it. A release's rules are applied to them."""
    checks = recipe.checks
    if not release:
        return {name: probe for name, probe in checks.probes.items() if probe.when != "never"}
    with_device = checks.probes_for(recipe.platform, release, True)
    without_device = checks.probes_for(recipe.platform, release, False)
    return with_device | without_device


def _values(
    node: Any, origins: Mapping[KeyPath, Path], at: KeyPath = ()
) -> Iterator[tuple[KeyPath, Any, Path]]:
    """Each value with its key and its file. A table's own values come before its tables."""
    if at in origins:
        yield at, node, origins[at]
    elif isinstance(node, dict):
        own_values = [key for key in node if (*at, key) in origins]
        tables = [key for key in node if key not in own_values]
        for key in own_values + tables:
            yield from _values(node[key], origins, (*at, key))
    elif isinstance(node, list):
        for number, entry in enumerate(node):
            yield from _values(entry, origins, (*at, number))


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    if isinstance(value, str):
        return redact(value)
    return value


def _file_name(file: Path) -> str:
    if RECIPES in file.parents:
        return file.relative_to(RECIPES.parent).as_posix()
    return str(file)


def _print_in_full(described: Mapping[str, Any]) -> None:
    lines = [f"Recipe {described['file']}"]
    lines += _value_lines(described["values"])
    lines += _patch_lines(described["patches"])
    lines += _probe_lines(described["checks"])
    for line in lines:
        depth = len(line) - len(line.lstrip())
        indent = " " * (depth + 4)
        echo(textwrap.fill(line, _FULL_COLUMNS, subsequent_indent=indent, break_on_hyphens=False))
    echo()


def _value_lines(values: Iterable[Mapping[str, Any]]) -> list[str]:
    lines = []
    for table, in_table in groupby(values, lambda entry: entry["key"][:-1]):
        if table:
            lines += ["", f"[{'.'.join(table)}]"]
        for file, entries in groupby(in_table, itemgetter("file")):
            lines.append(f"  # from {file}")
            lines += _entry_lines(table, list(entries))
    return lines


def _entry_lines(table: Any, entries: Sequence[Mapping[str, Any]]) -> list[str]:
    """Several source trees, or several eras, are only named."""
    if table not in NAMED_BY:
        values = {entry["key"][-1]: entry["value"] for entry in entries}
    elif len(entries) == 1:
        values = entries[0]["value"]
    else:
        names = ", ".join(entry["value"][NAMED_BY[table]] for entry in entries)
        return [f"  {names} (--jax or --json shows the details)"]
    return [f"  {key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]


def _patch_lines(patches: Sequence[Mapping[str, Any]]) -> list[str]:
    if not patches:
        return ["", "No patch applies."]
    lines = ["", "Patches, in order"]
    for patch in patches:
        lines.append(f"  {patch['name']}: {patch['summary']}")
        ranges = [f"    {edit['target']} {edit['versions']}" for edit in patch["edits"]]
        lines += dict.fromkeys(ranges)
    return lines


def _probe_lines(probes: Iterable[Mapping[str, Any]]) -> list[str]:
    lines = ["", "Checks, besides the audit, the installation and the patches' reproducers"]
    for probe in probes:
        when = _WHEN[probe["when"]]
        lines.append(f"  {probe['probe']}: runs {when}; best evidence {probe['evidence']}")
        for key in ("checks", "requires", "leave_out"):
            if probe[key]:
                lines.append(f"    {key}: {', '.join(probe[key])}")
    return lines
