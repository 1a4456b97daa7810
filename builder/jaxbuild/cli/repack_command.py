"""`jaxbuild repack`."""

from collections.abc import Sequence
from pathlib import Path

import click

from jaxbuild.cli.options import (
    FOLDER,
    catalog_folder_options,
    json_option,
    open_catalog,
    platform_named,
    platform_option,
    revision_option,
    skip_patch_option,
)
from jaxbuild.cli.output import echo, print_json, say, stderr_progress
from jaxbuild.cli.summaries import print_wheels
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.selection import Catalog, release_in
from jaxbuild.formats.report import (
    KnownIssue,
    by_name,
    describe_skipped,
    known_issues,
    patches_of,
    skipped_patches,
)
from jaxbuild.support.wording import quote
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
@platform_option(help="Also apply this platform's own patches.")
@revision_option
@skip_patch_option
@click.option("-v", "--verbose", is_flag=True, help="Say more about the patches that were applied.")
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
    verbose: bool,
    as_json: bool,
    recipes: tuple[Path, ...],
    patches: tuple[Path, ...],
) -> None:
    """Patch wheels that you already have.

    It writes copies, with the known patches that fit and then each DIFF. A diff may have been made
    in a wheel, an sdist or a checkout.
    """
    distinct = {path.resolve(): path for path in wheels}.values()
    opened = [context.with_resource(Wheel(path)) for path in distinct]
    # Checking a large wheel takes longest, so the imports and the recipes load while it runs.
    opened[0].start_verifying()
    from jaxbuild.workflows.repack_files import repack_wheels

    catalog = open_catalog(recipes, patches)
    skipped = [catalog.patch(name).name for name in catalog.patch_names(skip_patch)]
    versions = {wheel.name: wheel.version for wheel in opened}
    chosen = platform_named(platform, catalog, wheels=versions) if platform else None
    repacked = repack_wheels(
        opened,
        out,
        catalog,
        stderr_progress(),
        diffs=diffs,
        platform=chosen,
        skip_patches=skipped,
        revision=revision,
    )
    written, notes = repacked.written, repacked.notes
    skipped += repacked.outdated
    applied = [catalog.patches[name] for name in patches_of(written) if name in catalog.patches]
    issues = _known_issues(opened, catalog, chosen, applied)
    left_out = skipped_patches([catalog.patch(name) for name in skipped], versions)
    if as_json:
        print_json(
            {
                "wheels": [wheel.as_json() for wheel in written],
                "skipped_patches": [patch.as_json() for patch in left_out],
                "known_issues": [issue.as_json() for issue in issues],
                "notes": notes,
            }
        )
        return
    sentences = [*notes, *describe_skipped(left_out), *issues]
    if written:
        print_wheels(written, verbose=verbose)
    if written and sentences:
        echo()
    for sentence in sentences:
        say(sentence)
    if written:
        echo("\nNothing was run; `jaxbuild smoke` tests wheels. To install:\n")
        echo(quote(["pip", "install", *(out / wheel.file for wheel in written)]))


def _known_issues(
    wheels: Sequence[Wheel], catalog: Catalog, chosen: Platform | None, applied: Sequence[Patch]
) -> Sequence[KnownIssue]:
    """Without --platform, the known issues are those of the CPU platforms that the wheels fit."""
    if chosen:
        platforms = [chosen]
    else:
        platforms = [platform for platform in catalog.platforms if platform.accelerator == "cpu"]
    versions = {wheel.name: wheel.version for wheel in wheels}
    issues: list[KnownIssue] = []
    for platform in platforms:
        if not all(platform.accepts_any(wheel.tags) for wheel in wheels):
            continue
        recipe = catalog.recipe_for_wheels(platform, versions)
        if not recipe:
            continue
        release = release_in(versions, recipe)
        if release:
            issues += known_issues(recipe, release, applied)
    return by_name(*issues)
