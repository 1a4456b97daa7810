"""`jaxbuild env`."""

import os
from pathlib import Path

import click

from jaxbuild.cli.check_summary import name_the_log, print_failures, print_summary
from jaxbuild.cli.options import (
    SectionedCommand,
    catalog_folder_options,
    index_options,
    json_option,
    open_catalog,
    platform_option,
    skip_patch_option,
    verbose_option,
)
from jaxbuild.cli.output import echo, print_json, print_labelled, say, stderr_progress
from jaxbuild.formats.build_options import BuildOptions
from jaxbuild.formats.report import exit_code
from jaxbuild.formats.set_folder import PYLOCK
from jaxbuild.support.wording import quote
from jaxbuild.workflows.build import context_for
from jaxbuild.workflows.env.making import Environment, make_environment


@click.command("env", cls=SectionedCommand)
@click.argument("project", default=".")
@click.option(
    "--as-of",
    metavar="DATE",
    help="Take the packages of this day, such as 2023-06-22.  [default: the day of the project's "
    "last commit or release]",
)
@click.option("--python", metavar="X.Y", help="The Python version.  [default: that of the date]")
@click.option(
    "--jax", metavar="VERSION", help="The release.  [default: one that fits the pins and the code]"
)
@platform_option(help="A platform from `jaxbuild list`.  [default: auto]")
@click.option(
    "--with", "with_", multiple=True, metavar="REQUIREMENT", help="Also install this package."
)
@click.option(
    "--without", multiple=True, metavar="NAME", help="Leave out this package, whatever needs it."
)
@click.option(
    "--check",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="SCRIPT",
    help="Run this Python script in the environment. Tests are run with pytest.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False),
    metavar="DIR",
    help="Where to make the environment.  [default: .venv]",
)
@skip_patch_option
@verbose_option
@json_option
@catalog_folder_options
@index_options
def env_command(
    project: str, without: tuple[str, ...], verbose: bool, as_json: bool, **given: object
) -> int:
    """Make a virtual environment in which a project runs.

    PROJECT is a folder (by default this one), its requirements.txt, pyproject.toml, setup.py or
    environment.yml, or a requirement such as dreamerv3==1.5.0. Write extras as '.[train]'.

    The environment has the packages of the project's date, a tested set of JAX wheels, and a
    pylock.toml that makes it again. Every change to what the project asked for is printed.
    """
    options = BuildOptions.read(given, command="env")
    catalog = open_catalog(options.recipes, options.patches)
    with context_for(options, stderr_progress()) as context:
        made = make_environment(project, without, options, catalog, context)
    if as_json:
        print_json(made.as_json())
        name_the_log(made.report.checks, err=True)
    else:
        _print(made, verbose=verbose)
    return exit_code(made.report.checks)


def _print(made: Environment, *, verbose: bool) -> None:
    report, folder = made.report, _shortest(made.folder)
    print_failures(report.checks, verbose=verbose)
    wheels = ", ".join(f"{w.name} {w.version.partition('+')[0]}" for w in report.wheels)
    dated = f", packages of {made.as_of}" if made.as_of else ""
    say(f"{report.platform}, {wheels}, Python {report.python}{dated}\n")
    if made.changes:
        print_labelled([("Changed", str(change)) for change in made.changes])
        echo()
    print_summary(report, verbose=verbose)
    echo()
    if report.status == "failed":
        say(f"The environment has failed. It is kept in {folder}, for you to look at.")
        return
    say(f"The environment is in {folder}, and {folder / PYLOCK} makes it again. To use it:\n")
    if os.name == "nt":
        echo(quote([folder / "Scripts" / "activate"]))
    else:
        echo(quote(["source", folder / "bin" / "activate"]))


def _shortest(folder: Path) -> Path:
    return folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
