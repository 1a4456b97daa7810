"""`jaxbuild repack`."""

from collections.abc import Sequence
from pathlib import Path

import click

from jaxbuild.cli.options import (
    FOLDER,
    catalog_folder_options,
    json_option,
    open_catalog,
    platform_option,
    revision_option,
    skip_patch_option,
)
from jaxbuild.cli.output import echo, print_json, stderr_progress
from jaxbuild.cli.summaries import print_wheels
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.selection import Catalog, release_in
from jaxbuild.formats.report import (
    KnownIssue,
    Record,
    SkippedPatch,
    by_name,
    known_issues,
    skipped_patches,
)
from jaxbuild.support.text import quote
from jaxbuild.tools.wheels.wheel import Wheel

_PATH = click.Path(path_type=Path)


@click.command("repack")
@click.argument("wheels", nargs=-1, required=True, type=_PATH, metavar="WHEEL...")
@click.option(
    "--patch", "diffs", multiple=True, type=_PATH, metavar="DIFF", help="Also apply this diff."
)
@click.option(
    "--out",
    type=FOLDER,
    default="dist",
    show_default=True,
    metavar="DIR",
    help="Where to write the wheels.",
)
@platform_option(help="Also apply the patches that are specific to this platform.")
@click.option("--offline", is_flag=True, hidden=True, expose_value=False)  # It always is.
@revision_option
@skip_patch_option
@json_option
@catalog_folder_options
@click.pass_context
def repack_command(
    context: click.Context,
    wheels: tuple[Path, ...],
    diffs: tuple[Path, ...],
    out: Path,
    platform: str | None,
    revision: int | None,
    skip_patch: tuple[str, ...],
    as_json: bool,
    recipes: tuple[Path, ...],
    patches: tuple[Path, ...],
) -> None:
    """Patch wheels that you already have.

    Applies the known patches that fit each wheel, then each DIFF, which may have been made
    in a wheel, an sdist or a checkout. The wheels that you name are left as they are.
    """
    distinct = {path.resolve(): path for path in wheels}.values()
    opened = [context.with_resource(Wheel(path)) for path in distinct]
    # Checking a large wheel takes longest, so the imports and the recipes load while it runs.
    opened[0].start_verifying()
    from jaxbuild.workflows.repack_files import Repacking, repack_wheels

    catalog = open_catalog(recipes, patches)
    skipped = [catalog.patch(name).name for name in skip_patch]
    chosen = catalog.platform(platform) if platform else None
    how = Repacking(catalog, diffs, chosen, skipped, revision)
    result = repack_wheels(opened, out, how, stderr_progress())
    left, issues = _caveats(opened, catalog, chosen, skipped)
    if as_json:
        records: dict[str, Sequence[Record]] = {
            "wheels": result.written,
            "skipped_patches": left,
            "known_issues": issues,
        }
        listed = {key: [record.as_json() for record in each] for key, each in records.items()}
        print_json({**listed, "notes": result.notes})
        return
    for note in (*result.notes, *left, *issues):
        echo(note)
    if result.written:
        files = [out / wheel.file for wheel in result.written]
        print_wheels(result.written)
        echo("\nNothing was run; `jaxbuild smoke` tests wheels. To install:\n")
        echo(quote(["pip", "install", *files]))


def _caveats(
    wheels: Sequence[Wheel], catalog: Catalog, chosen: Platform | None, skipped: Sequence[str]
) -> tuple[Sequence[SkippedPatch], Sequence[KnownIssue]]:
    """Without --platform, the known issues are those of the CPU platforms that the wheels fit."""
    versions = {wheel.name: wheel.version for wheel in wheels}
    platforms = [chosen] if chosen else list(catalog.platforms)
    for wheel in wheels:
        platforms = [p for p in platforms if any(p.accepts(tag.platform) for tag in wheel.tags)]
    issues: list[KnownIssue] = []
    for platform in (p for p in platforms if chosen or p.accelerator == "cpu"):
        recipe = catalog.recipe_for_wheels(platform, versions)
        if recipe and (release := release_in(versions, recipe)):
            issues += known_issues(recipe, release)
    return skipped_patches(map(catalog.patch, dict.fromkeys(skipped)), versions), by_name(*issues)
