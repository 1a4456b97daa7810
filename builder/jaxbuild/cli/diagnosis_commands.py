"""`jaxbuild doctor` and `jaxbuild explain`."""

import os
import sys
import textwrap
from pathlib import Path
from typing import Any

import click

from jaxbuild.cli.options import (
    FOLDER,
    catalog_options,
    index_options,
    json_option,
    platform_named,
    platform_option,
)
from jaxbuild.cli.output import echo, print_json, print_table, stderr_progress
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.request import Request, SourceOptions
from jaxbuild.formats.wheel_set import Tests
from jaxbuild.making.auto import hint_at_gpu
from jaxbuild.making.source.machine import HostResources
from jaxbuild.support.errors import ExitCode
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.context import open_context
from jaxbuild.tools.known_failures import Diagnosis, diagnose_log
from jaxbuild.tools.logs import Log
from jaxbuild.workflows.doctor import Examination, examine


@click.command("doctor")
@platform_option(
    help="A platform from `jaxbuild list`, or `auto` for the best that this machine can run.  "
    "[default: this machine's CPU]"
)
@click.option(
    "--jax",
    "release",
    metavar="VERSION",
    help="The release to check for.  [default: the one that `wheel` builds]",
)
@click.option("--from-source", is_flag=True, help="Check what `wheel --from-source` needs.")
@click.option(
    "--output-root",
    "root",
    type=FOLDER,
    metavar="DIR",
    help="The folder that Bazel would build in.",
)
@json_option
@catalog_options
def doctor_command(
    platform: str | None,
    release: str | None,
    from_source: bool,
    root: Path | None,
    as_json: bool,
    catalog: Catalog,
) -> int:
    """List what this machine lacks for a build, and how to install it.

    It uses no network and changes nothing. It exits 3 if the build could not start.
    """
    computer = HostResources.current()
    if platform is None:
        platform = Platform.cpu_of(computer.host).name
        hint_at_gpu(catalog, release, stderr_progress())
    chosen = platform_named(platform, catalog, [release])
    source = SourceOptions(from_source=from_source, output_root=root)
    request = Request(chosen, release, source=source)
    found = examine(request, catalog, Cache.locate(os.environ), computer.host)
    lacking = [finding.name for finding in found.findings if finding.status == "lacking"]
    if as_json:
        print_json(
            {
                "platform": chosen.name,
                "host": str(computer.host),
                **_examination_as_json(found, lacking),
            }
        )
    else:
        _print_examination(chosen, found, lacking)
    return ExitCode.MACHINE_LACKS if lacking else ExitCode.DONE


def _examination_as_json(found: Examination, lacking: list[str]) -> dict[str, object]:
    return {
        "jax": str(found.release) if found.release else None,
        "from_source": [name for name, route in found.routes.items() if route == "source"],
        "ready": not lacking,
        "findings": [
            {"name": f.name, "status": f.status, "detail": f.detail, "remedy": f.remedy}
            for f in found.findings
        ],
    }


def _print_examination(platform: Platform, found: Examination, lacking: list[str]) -> None:
    echo(f"{platform}, {found.release or 'the newest release'}")
    for note in found.notes:
        echo(note)
    if "source" not in found.routes.values():
        echo("It is made from published files, and needs no compiler.")
    echo()
    rows = [(finding.name, finding.status, finding.detail) for finding in found.findings]
    print_table(("Need", "Status", "Detail"), rows)
    for finding in found.findings:
        if finding.remedy:
            echo(f"\n{finding.name}: {finding.remedy}")
    if lacking:
        echo(f"\nLacking: {', '.join(lacking)}.")
    else:
        echo("\nThis machine can build it.")


@click.command("explain")
@click.argument("log", type=click.Path(allow_dash=True, readable=False))
@click.option(
    "--env",
    metavar="PYTHON",
    help="The environment that the log came from. The remedy is then resolved and tried for it.",
)
@json_option
@catalog_options
@index_options
def explain_command(
    log: str, env: str | None, as_json: bool, catalog: Catalog, **places: Any
) -> None:
    """Name the cause of a failure from its log. With - for LOG, read standard input.

    The log may be a Python traceback, or the output of pip, a build or a CI job. It uses the
    network only with --env, and never changes the environment.
    """
    text = Log.read(sys.stdin.buffer) if log == "-" else Log.load(Path(log))
    if env is None:
        found = diagnose_log(text, catalog.patches.values())
    else:
        from jaxbuild.workflows.smoke import Smoker  # It is slow to import.

        with open_context(stderr_progress(), **places) as context:
            found = Smoker(catalog, context, Tests()).explain(text, env)
    if as_json:
        print_json(found.as_json())
    else:
        echo("\n".join(_describe(found)))


def _describe(found: Diagnosis) -> list[str]:
    if found.succeeded:
        return ["The last build in this log succeeded."]
    if not found.first_error:
        lines = ["jaxbuild cannot tell from this log whether anything failed."]
        if found.last_lines:
            lines += ["It ends with:", textwrap.indent(found.last_lines, "  ")]
        return [*lines, "If an error is missing from it, save stderr as well (2>&1)."]
    error = ["First error:", textwrap.indent(found.first_error, "  ")]
    if not found.line:
        if found.package:
            error.append(f"The traceback ends in the package {found.package}.")
        return [*error, "jaxbuild does not recognize this failure."]
    if found.line not in found.first_error:
        error += ["Recognized by:", f"  {found.line}"]
    lines = [f"Cause:  {found.cause}", "Remedy: " + str(found.remedy).replace("\n", "\n" + " " * 8)]
    if found.source:
        lines.append(f"Report: {found.source}")
    return [*lines, "", *error]
