"""`jaxbuild doctor`."""

import os
from pathlib import Path

import click

from jaxbuild.bazel.machine.computer import Computer
from jaxbuild.bazel.machine.resources import output_root
from jaxbuild.catalog.catalog import Catalog
from jaxbuild.catalog.platforms import Platform
from jaxbuild.cli.options import FOLDER, catalog_options, json_option, platform_option
from jaxbuild.cli.output import print_json, print_table
from jaxbuild.errors import ExitCode
from jaxbuild.fetching.cache import Cache
from jaxbuild.pipeline.examining import Examination, examine
from jaxbuild.planning.request import Request
from jaxbuild.planning.source_build import SourceOptions
from jaxbuild.support.files import with_home


@click.command("doctor")
@platform_option(help="See `jaxbuild list`.  [default: this machine's CPU]")
@click.option("--jax", "release", metavar="VERSION", help="[default: the one that `wheel` builds]")
@click.option("--from-source", is_flag=True, help="For a build that compiles all that it can.")
@click.option("--output-root", "root", type=FOLDER, metavar="DIR", help="Where Bazel would work.")
@json_option
@catalog_options
def command(
    platform: str | None,
    release: str | None,
    from_source: bool,
    root: Path | None,
    as_json: bool,
    catalog: Catalog,
) -> int:
    """List what this machine lacks for a build, each with its remedy.

    It uses no network and changes nothing. It exits 3 if the build could not start.
    """
    computer = Computer.current()
    chosen = catalog.platform(Platform.cpu_of(computer.host).name if platform is None else platform)
    request = Request(chosen, release, source=SourceOptions(from_source=from_source))
    root = (
        with_home(root).resolve() if root else output_root(computer, Cache.locate(os.environ).root)
    )
    found = examine(request, catalog, computer, root)
    lacking = [finding.name for finding in found.findings if finding.status == "lacking"]
    if as_json:
        print_json(
            {"platform": chosen.name, "host": str(computer.host), **_as_json(found, lacking)}
        )
    else:
        _print(chosen, found, lacking)
    return ExitCode.MACHINE_LACKS if lacking else ExitCode.DONE


def _as_json(found: Examination, lacking: list[str]) -> dict[str, object]:
    return {
        "jax": found.release and str(found.release),
        "from_source": list(found.from_source),
        "ready": not lacking,
        "findings": [
            {"name": f.name, "status": f.status, "detail": f.detail, "remedy": f.remedy}
            for f in found.findings
        ],
    }


def _print(platform: Platform, found: Examination, lacking: list[str]) -> None:
    click.echo(f"{platform}, {found.release or 'the newest release'}")
    for name, reason in found.from_source.items():
        click.echo(f"{name} is built from source, as {reason}.")
    if not found.from_source:
        click.echo("It is made from published files, and needs no compiler.")
    click.echo()
    print_table(
        ("Need", "Status", "Detail"), ((f.name, f.status, f.detail) for f in found.findings)
    )
    for finding in found.findings:
        if finding.remedy:
            click.echo(f"\n{finding.name}: {finding.remedy}")
    click.echo(f"\nLacking: {', '.join(lacking)}." if lacking else "\nThis machine can build it.")
