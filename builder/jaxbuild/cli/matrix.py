"""`jaxbuild matrix`."""

import json
from collections.abc import Iterable
from pathlib import Path

import click

from jaxbuild.automation.matrix import Wanted, parse_runners, plan_jobs
from jaxbuild.catalog.catalog import Catalog
from jaxbuild.cli.options import (
    catalog_options,
    fetch_options,
    nightly_index_option,
    platform_option,
    revision_option,
)
from jaxbuild.fetching.fetcher import Fetcher
from jaxbuild.index.site import Site
from jaxbuild.support.host import Host, Python


@click.command("matrix")
@platform_option("platforms", multiple=True, help="[default: all]")
@click.option("--jax", "releases", multiple=True, metavar="VERSION|latest|nightly")
@click.option("--python", "pythons", multiple=True, metavar="X.Y[t]")
@click.option(
    "--runner", "runners", multiple=True, metavar="P=LABEL[,LABEL]", help="[default: the recipe's]"
)
@click.option(
    "--skip-published",
    "site",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="SITE",
    help="Leave out the sets that this index has.",
)
@click.option(
    "--keep-going", is_flag=True, help="Keep a job for a platform that cannot be planned."
)
@click.option("--json", is_flag=True, expose_value=False, help="Print an error as JSON too.")
@revision_option
@nightly_index_option
@catalog_options
@fetch_options
def command(
    platforms: tuple[str, ...],
    releases: tuple[str, ...],
    pythons: tuple[str, ...],
    runners: tuple[str, ...],
    site: Path | None,
    keep_going: bool,
    revision: int | None,
    nightly_index: str | None,
    catalog: Catalog,
    fetcher: Fetcher,
) -> None:
    """Print a GitHub Actions matrix, with one job for each set.

    The first four options can be repeated, or hold several values with spaces between them.
    """
    wanted = Wanted(
        platforms=[catalog.platform(name) for name in _words(platforms)],
        releases=_words(releases),
        pythons=[Python.parse(text) for text in _words(pythons)],
        runners=parse_runners(" ".join(runners).split(), catalog),
        revision=revision,
        nightly_index=nightly_index,
        keep_going=keep_going,
        published=_published(Site(site)) if site else frozenset(),
    )
    jobs = plan_jobs(wanted, catalog, fetcher, Host.current())
    # One line, for $GITHUB_OUTPUT; and no other key, since each would multiply the jobs.
    click.echo(json.dumps({"include": [job.model_dump() for job in jobs]}))


def _words(values: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(" ".join(values).replace(",", " ").split()))


def _published(site: Site) -> frozenset[tuple[str, ...]]:
    return frozenset(
        (entry.platform, entry.python, *(file.file for file in entry.files))
        for entry in site.entries().values()
        if not entry.pruned
    )
