"""`jaxbuild wheel`. Each option but --json and --verbose is a field of `BuildOptions`."""

from typing import get_args

import click

from jaxbuild.cli.check_summary import name_the_log, print_set
from jaxbuild.cli.options import (
    SectionedCommand,
    catalog_folder_options,
    index_options,
    json_option,
    nightly_index_option,
    platform_option,
    require_option,
    revision_option,
    skip_patch_option,
    suite_options,
    verbose_option,
    via_options,
)
from jaxbuild.cli.output import print_json, stderr_progress
from jaxbuild.cli.summaries import print_plan
from jaxbuild.formats.build_options import BuildOptions
from jaxbuild.formats.catalog.source_table import CpuBaseline
from jaxbuild.formats.report import exit_code
from jaxbuild.workflows.build import build, folder_of

_FOLDER = click.Path(file_okay=False)


@click.command("wheel", cls=SectionedCommand)
@platform_option(
    help="One from `jaxbuild list`, or `auto` for the best that runs here.  "
    "[default: this machine's CPU]"
)
@click.option(
    "--jax",
    metavar="VERSION|latest|nightly",
    help="The release.  [default: usually the newest]",
)
@click.option(
    "--python",
    metavar="X.Y[t]",
    help="The Python to build for.  [default: the running one, or the nearest]",
)
@click.option(
    "--out",
    type=_FOLDER,
    metavar="DIR",
    help="Where to write the set.  [default: dist/PLATFORM-RELEASE-cpXY]",
)
@click.option("--dry-run", is_flag=True, help="Print the plan, and build nothing.")
@click.option("--analyze", is_flag=True, help="Only check that Bazel can start the build.")
@click.option("--no-smoke", is_flag=True, help="Do not install and run the wheels.")
@require_option
@suite_options
@via_options
@revision_option
@skip_patch_option
@nightly_index_option
@click.option("--prebuilt", is_flag=True, help="Take a third party's wheel instead of compiling.")
@click.option(
    "--from-source",
    is_flag=True,
    help="Compile with Bazel, even if a wheel is published.",
)
@click.option(
    "--source",
    type=_FOLDER,
    metavar="DIR",
    help="Build from this JAX checkout, without changing it.",
)
@click.option(
    "--gpu-arch", multiple=True, metavar="LIST", help="Compile for these GPUs, such as sm_86,sm_89."
)
@click.option(
    "--cpu-baseline",
    type=click.Choice(get_args(CpuBaseline)),
    help="Compile for upstream's CPUs, this CPU, or any CPU.",
)
@click.option(
    "--bazel-option", multiple=True, metavar="OPTION", help="Pass this option to `bazel build`."
)
@click.option(
    "--bazel",
    type=click.Path(),
    metavar="PROGRAM",
    help="The Bazel to run.  [default: the pinned version]",
)
@click.option(
    "--output-root",
    type=_FOLDER,
    metavar="DIR",
    help="The folder that Bazel builds in.  [default: the cache; C:/jb on Windows]",
)
@click.option("--remote-cache", metavar="URL", help="The URL of Bazel's remote cache.")
@click.option(
    "--remote-executor", metavar="URL", help="The URL of Bazel's remote execution service."
)
@click.option("--container", is_flag=True, help="Compile in cibuildwheel's manylinux container.")
@click.option("--in-container", is_flag=True, hidden=True)
@verbose_option
@json_option
@catalog_folder_options
@index_options
def wheel_command(as_json: bool, verbose: bool, **given: object) -> int:
    """Build, patch and test the wheels for a platform.

    These wheels, which install together, are called a set. If it passes its checks, the last line
    is the command that installs it.
    """
    options = BuildOptions.read(given)
    report = build(options, stderr_progress())
    if as_json:
        print_json(report.as_json())
        name_the_log(report.checks, report.rerun, err=True)
    elif options.dry_run or options.analyze:
        print_plan(report)
    else:
        print_set(report, folder_of(report, options), verbose=verbose)
    return exit_code(report.checks)
