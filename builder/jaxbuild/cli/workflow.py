"""`jaxbuild workflow`: steps of our own workflows, which run the jaxbuild of their commit."""

from pathlib import Path

import click

from jaxbuild.automation import artifacts
from jaxbuild.automation.matrix import Job
from jaxbuild.automation.summary import summarise
from jaxbuild.cli.options import FOLDER, fetch_options
from jaxbuild.fetching.fetcher import Fetcher


@click.group("workflow")
def command() -> None:
    """Steps of jaxbuild's own GitHub workflows. They may change in any release."""


@command.command()
@click.argument("job", type=Job.model_validate_json)
@click.argument("sets", type=FOLDER)
@click.argument("printed", type=click.Path(path_type=Path))
def finish(job: Job, sets: Path, printed: Path) -> None:
    """Make the folder of a matrix's JOB fit to upload, and print its summary."""
    click.echo(summarise(artifacts.finish(job, sets, printed)))


@command.command()
@click.argument("sets", type=FOLDER)
@fetch_options
def gather(sets: Path, fetcher: Fetcher) -> None:
    """Make the downloaded artifacts fit to publish."""
    artifacts.gather(sets, fetcher)
