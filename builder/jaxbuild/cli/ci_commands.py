"""`jaxbuild matrix`, and `jaxbuild workflow`, which holds the steps of our own workflows."""

import json
from collections.abc import Iterable
from pathlib import Path

import click

from jaxbuild.cli.options import (
    FOLDER,
    SectionedCommand,
    catalog_options,
    fetch_options,
    nightly_index_option,
    platform_option,
    revision_option,
)
from jaxbuild.cli.output import echo
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.project_file import Project
from jaxbuild.support.errors import BadInput
from jaxbuild.support.host import Python
from jaxbuild.support.progress import Progress
from jaxbuild.tools.context import Context
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.workflows import ci
from jaxbuild.workflows.ci import Matrix, MatrixJob, parse_runners, project_jobs
from jaxbuild.workflows.index.site import Site
from jaxbuild.workflows.project.locker import Locker

_INDEX_OPTIONS = ("index_url", "find_links", "nightly_index", "offline", "allow_unhashed")


@click.command("matrix", cls=SectionedCommand)
@platform_option("platforms", multiple=True, help="The platforms to build.  [default: all]")
@click.option(
    "--jax",
    "releases",
    multiple=True,
    metavar="VERSION|latest|nightly",
    help="The releases to build.",
)
@click.option(
    "--python", "pythons", multiple=True, metavar="X.Y[t]", help="The Python versions to build for."
)
@click.option(
    "--runner",
    "runners",
    multiple=True,
    metavar="P=LABEL[,LABEL]",
    help="The runner's labels for a platform.  [default: the recipe's]",
)
@click.option(
    "--project",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Take the sets from this project file, and from its lock if it has one.",
)
@click.option(
    "--skip-published",
    "site",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="SITE",
    help="Skip the sets that this index already has.",
)
@click.option(
    "--keep-going",
    is_flag=True,
    help="If a platform cannot be planned, keep its job. It has no effect with --project.",
)
@click.option("--json", is_flag=True, expose_value=False, help="Print an error as JSON too.")
@revision_option
@nightly_index_option
@catalog_options
@fetch_options
def matrix_command(
    platforms: tuple[str, ...],
    releases: tuple[str, ...],
    pythons: tuple[str, ...],
    runners: tuple[str, ...],
    project: Path | None,
    site: Path | None,
    keep_going: bool,
    revision: int | None,
    nightly_index: str | None,
    catalog: Catalog,
    context: Context,
) -> None:
    """Print a GitHub Actions matrix, with one job for each set.

    --platform, --jax, --python and --runner can be repeated, or hold several values with spaces
    between them.
    """
    labels = " ".join(runners).split()
    published = _published_sets(Site(site)) if site else frozenset()
    if project:
        given = click.get_current_context().params
        changes_catalog = given["recipes"] or given["patches"] or revision is not None
        names_sets = _words([*platforms, *releases, *pythons])
        if changes_catalog or names_sets:
            raise BadInput(
                "With --project, the platforms, releases, Pythons, recipes, patches and revision "
                "all come from the project file.",
                f"Move them into {project}, or leave out --project.",
            )
        overrides = {key.replace("_", "-"): given[key] for key in _INDEX_OPTIONS}
        jobs = project_jobs(
            Locker(Project.read(project, overrides), context.progress), labels, published
        )
    else:
        matrix = Matrix(
            catalog,
            context,
            platforms=[catalog.platform(name) for name in _words(platforms)],
            releases=_words(releases),
            pythons=[Python.parse(text) for text in _words(pythons)],
            runners=parse_runners(labels, catalog),
            revision=revision,
            nightly_index=nightly_index,
            keep_going=keep_going,
            published=published,
        )
        jobs = matrix.jobs()
    # One line, for $GITHUB_OUTPUT; and no other key, since each would multiply the jobs.
    echo(json.dumps({"include": [job.model_dump() for job in jobs]}))


def _words(values: Iterable[str]) -> list[str]:
    """Each once. A value may hold several, with spaces or commas between them."""
    words = " ".join(values).replace(",", " ").split()
    return list(dict.fromkeys(words))


def _published_sets(site: Site) -> frozenset[tuple[str, ...]]:
    sets = set()
    for entry in site.entries().values():
        if not entry.pruned:
            files = [file.file for file in entry.files]
            sets.add((entry.platform, entry.python, *files))
    return frozenset(sets)


@click.group("workflow")
def workflow_command() -> None:
    """Steps of jaxbuild's own GitHub workflows. They may change in any release."""


@workflow_command.command()
@click.argument("job", type=MatrixJob.model_validate_json)
@click.argument("sets", type=FOLDER)
@click.argument("printed", type=click.Path(path_type=Path))
def finish(job: MatrixJob, sets: Path, printed: Path) -> None:
    """Prepare the results of a matrix job for upload, and print its summary."""
    echo(ci.summarise(ci.finish(job, sets, printed)))


@workflow_command.command()
@click.argument("sets", type=FOLDER)
@fetch_options
def gather(sets: Path, fetcher: Fetcher, progress: Progress) -> None:
    """Prepare the downloaded artifacts for publishing."""
    ci.gather(sets, fetcher, progress)
