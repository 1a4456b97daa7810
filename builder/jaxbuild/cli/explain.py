"""`jaxbuild explain`."""

import sys
import textwrap
from dataclasses import asdict
from pathlib import Path

import click

from jaxbuild.bazel.diagnosis import Diagnosis, diagnose, diagnose_stream
from jaxbuild.cli.options import json_option
from jaxbuild.cli.output import print_json


@click.command("explain")
@click.argument("log", type=click.Path(allow_dash=True, readable=False))
@json_option
def command(log: str, as_json: bool) -> None:
    """Name the cause of a failed build from its log. With - for LOG, read standard input.

    The log may be jaxbuild's, Bazel's, build.py's or a CI job's.
    """
    found = diagnose_stream(sys.stdin.buffer) if log == "-" else diagnose(Path(log))
    if as_json:
        print_json(asdict(found))
    else:
        click.echo("\n".join(_describe(found)))


def _describe(found: Diagnosis) -> list[str]:
    if found.succeeded:
        return ["The last build in this log succeeded."]
    if not found.first_error:
        return ["This log shows no error. If the build failed, save its stderr as well (2>&1)."]
    lines = ["First error:", textwrap.indent(found.first_error, "  ")]
    if not found.line:
        return [*lines, "This is not a failure that jaxbuild knows."]
    if found.line not in found.first_error:
        lines += ["Recognised by:", f"  {found.line}"]
    return [*lines, f"Cause:  {found.cause}", f"Remedy: {found.remedy}"]
