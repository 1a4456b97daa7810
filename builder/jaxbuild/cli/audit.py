"""`jaxbuild audit`."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from jaxbuild.audit.auditing import audit_set
from jaxbuild.catalog.catalog import Catalog
from jaxbuild.catalog.recipes import Recipe
from jaxbuild.cli.options import catalog_options, json_option, platform_option
from jaxbuild.cli.output import print_checks, print_json
from jaxbuild.cli.terminal import stderr_progress
from jaxbuild.errors import ExitCode
from jaxbuild.fetching.cache import Cache
from jaxbuild.sets.report import Evidence
from jaxbuild.support.host import Host
from jaxbuild.wheels.reading import Wheel


@click.command("audit")
@click.argument(
    "wheels", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="WHEEL..."
)
@platform_option(help="Also hold them to this platform's recipe.")
@click.option("--offline", is_flag=True, hidden=True, expose_value=False)  # It always is.
@json_option
@catalog_options
def command(wheels: tuple[Path, ...], platform: str | None, as_json: bool, catalog: Catalog) -> int:
    """Inspect wheels without running them.

    The wheels may be for any platform. Those named together are judged as one set.
    """
    paths = list({path.resolve(): path for path in wheels}.values())
    recipe = _recipe_for(paths, catalog, platform) if platform else None
    cache = Cache.locate(os.environ)
    with cache.in_use():
        checks = audit_set(paths, recipe=recipe, cache=cache, progress=stderr_progress())
    checks = [check.model_copy(update={"host": str(Host.current())}) for check in checks]
    failed = any(check.status == "failed" for check in checks)
    if as_json:
        summary = {"status": "failed" if failed else "passed", "evidence": Evidence.INSPECTED}
        print_json({**summary, "checks": [check.as_json() for check in checks]})
    else:
        print_checks(checks)
    return ExitCode.CHECK_FAILED if failed else ExitCode.DONE


def _recipe_for(paths: Sequence[Path], catalog: Catalog, platform: str) -> Recipe:
    """The platform's recipe for these wheels' release, or its first if none covers that."""
    versions = {}
    for path in paths:
        with Wheel(path) as wheel:
            versions[wheel.name] = wheel.version
    recipes = catalog.recipes_for(catalog.platform(platform))
    for recipe in recipes:
        release = next((versions[name] for name in recipe.wheels if name in versions), None)
        if release and release in recipe.releases:
            return recipe
    return recipes[0]
