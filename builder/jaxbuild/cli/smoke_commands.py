"""`jaxbuild smoke`, `jaxbuild kit` and `jaxbuild audit`."""

from collections.abc import Sequence
from datetime import date
from itertools import groupby
from pathlib import Path

import click

from jaxbuild.checking.audit.set_audit import audit_set
from jaxbuild.checking.diagnosis.inventory import Problem
from jaxbuild.checking.kits import Results
from jaxbuild.checking.user_tests import refuse_unknown_packages
from jaxbuild.cli.check_summary import (
    name_the_log,
    print_blame,
    print_checks,
    print_failures,
    print_summary,
)
from jaxbuild.cli.options import (
    FOLDER,
    SectionedCommand,
    catalog_options,
    changed_only_option,
    fetch_options,
    json_option,
    nightly_index_option,
    platform_named,
    platform_option,
    require_option,
    suite_options,
    verbose_option,
    via_options,
)
from jaxbuild.cli.output import echo, format_size, print_json, print_labelled
from jaxbuild.cli.summaries import print_title
from jaxbuild.formats.build_options import as_catalog_options
from jaxbuild.formats.catalog.auto_rules import is_auto
from jaxbuild.formats.catalog.patches import count_built_in, name_briefly
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.check_scripts import scripts_from
from jaxbuild.formats.ledger import FAILED_EARLIER
from jaxbuild.formats.report import (
    Check,
    ConformanceLevel,
    Evidence,
    Report,
    any_failed,
    exit_code,
)
from jaxbuild.formats.wheel_set import Tests, Via
from jaxbuild.support.errors import BadInput, ExitCode
from jaxbuild.support.host import Python
from jaxbuild.support.wording import quote
from jaxbuild.tools.context import Context
from jaxbuild.tools.wheels.wheel import Wheel
from jaxbuild.workflows.smoke import Smoker


@click.command("smoke", cls=SectionedCommand)
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[SET_DIR | WHEEL...]")
@click.option(
    "--env",
    metavar="PYTHON",
    help="Test and diagnose this environment. It is not changed.",
)
@platform_option(help="The platform to test as.  [default: the wheels' own]")
@click.option(
    "--python",
    metavar="X.Y[t]",
    help="The Python to test with, if the wheels fit several.",
)
@click.option(
    "--results",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Add a kit's results to the set's report, and run nothing.",
)
@require_option
@suite_options
@via_options
@nightly_index_option
@verbose_option
@json_option
@catalog_options
@fetch_options
def smoke_command(
    paths: tuple[Path, ...],
    env: str | None,
    platform: str | None,
    python: str | None,
    results: Path | None,
    require: Evidence | None,
    conformance: ConformanceLevel | None,
    with_: tuple[str, ...],
    check: tuple[Path, ...],
    check_data: tuple[Path, ...],
    as_of: date | None,
    via: str | None,
    via_python: str | None,
    changed_only: bool,
    nightly_index: str | None,
    verbose: bool,
    as_json: bool,
    catalog: Catalog,
    context: Context,
) -> int:
    """Test an installed environment, a set or wheel files.

    The checks run on the hardware if they can, or else under Wine or QEMU, or with the
    accelerator's compiler. Stronger evidence is added to a set's report.json.
    """
    given = click.get_current_context().params
    remote = Via.given(via, via_python, changed_only=changed_only)
    smoker = Smoker(
        catalog,
        context,
        platform=None if platform is None or is_auto(platform) else catalog.platform(platform),
        python=None if python is None else Python.parse(python),
        tests=Tests(
            with_, scripts_from(check, check_data), remote, conformance, nightly_index, as_of
        ),
        catalog_options=as_catalog_options(given["recipes"], given["patches"]),
    )
    report, problems = _smoke(smoker, paths, env, results)
    seen = {"host": str(context.host), "wheels": report.checks[0].wheels}
    shortfall = [check.model_copy(update=seen) for check in report.shortfall(require)]
    report = report.with_checks([*report.checks, *shortfall])
    if as_json:
        _print_json(report, problems)
        name_the_log(report.checks, err=True)
    else:
        _print_text(report, problems, verbose=verbose)
    if report.status == "failed" and env is not None:
        return ExitCode.CHECK_FAILED  # Finding what is wrong with this machine is the job of --env.
    return exit_code(report.checks)


def _smoke(
    smoker: Smoker, paths: tuple[Path, ...], env: str | None, results: Path | None
) -> tuple[Report, list[Problem]]:
    folders = [path for path in paths if path.is_dir()]
    if bool(paths) == (env is not None) or (folders and len(paths) > 1):
        raise BadInput(
            "Name one thing to test: a set's folder, some wheels, or --env.",
            "See `jaxbuild smoke --help`.",
        )
    tests = smoker.tests
    if results:
        asked = (tests.packages, tests.scripts, tests.via, tests.conformance, tests.as_of)
        if not folders or any(asked):
            raise BadInput(
                "--results goes with a set's folder, and runs no tests.",
                "Give --conformance, --with and --check to `jaxbuild kit`, and leave out --via.",
            )
        return smoker.check_built_set(folders[0], Results.read(results)), []
    if env is not None:
        if tests.via:
            raise BadInput("--env tests an environment on this machine.", "Leave out --via.")
        if tests.as_of:
            raise BadInput("--env installs nothing.", "Leave out --as-of.")
        return smoker.check_environment(env)
    refuse_unknown_packages(tests, smoker.context)
    if folders:
        return smoker.check_folder(folders[0]), []
    return smoker.check_wheels(paths), []


def _print_json(report: Report, problems: Sequence[Problem]) -> None:
    cause = remedy = None
    causes = [problem for problem in problems if problem.fails]
    if causes:
        cause, remedy = causes[0].cause, causes[0].remedy
    print_json(
        {
            "platform": report.platform,
            "jax": report.jax,
            "python": report.python,
            "status": report.status,
            "evidence": report.evidence,
            "patches": report.patches,
            "checks": [check.as_json() for check in report.checks],
            "notes": list(report.notes),
            "skipped_patches": [patch.as_json() for patch in report.skipped_patches],
            "known_issues": [issue.as_json() for issue in report.known_issues],
            "known_bugs": report.known_bugs.as_json() if report.known_bugs else None,
            "cause": cause,
            "remedy": remedy,
            "problems": [problem.as_json() for problem in problems],
        }
    )


def _print_text(report: Report, problems: Sequence[Problem], *, verbose: bool) -> None:
    causes = [problem for problem in problems if problem.fails]
    explained = [check for check in report.checks if _is_explained(check, causes)]
    print_blame(explained)
    _print_problems(causes)
    print_failures(report.checks, verbose=verbose, explained=explained)
    print_title(report)
    name_patches = name_briefly if verbose else count_built_in
    echo(f"Patches: {name_patches(report.patches) or 'none of ours'}\n")
    print_summary(report.model_copy(update={"notes": _notes_of(report)}), verbose=verbose)
    echo()
    _print_problems([problem for problem in problems if not problem.fails])
    if report.status == "passed":
        echo(f"This run passed, with the evidence `{report.evidence}`.")
    else:
        echo("This run failed.")


def _is_explained(check: Check, causes: Sequence[Problem]) -> bool:
    """Once the cause of a broken environment is known, the other failures follow from it."""
    follows = bool(causes) and check.blame == "machine" and not check.remedy
    return follows or check.remedy in [cause.remedy for cause in causes]


def _notes_of(report: Report) -> list[str]:
    """Without the way to clear a failure, if that failure's remedy has given it."""
    notes = list(report.notes)
    for check in report.checks:
        if check.remedy and check.remedy.startswith(FAILED_EARLIER):
            way = check.remedy.removeprefix(FAILED_EARLIER)
            notes = [note.removesuffix(way) for note in notes]
    return notes


def _print_problems(problems: Sequence[Problem]) -> None:
    """Problems that one command fixes are printed together."""
    for (fails, remedy), same in groupby(problems, lambda found: (found.fails, found.remedy)):
        group = list(same)
        parts = {
            "Cause" if fails else "Warning": "\n".join(found.cause for found in group),
            "Remedy": remedy,
            "Output": group[0].evidence,
        }
        print_labelled([(label, text) for label, text in parts.items() if text])
        echo()


@click.command("kit", cls=SectionedCommand)
@click.argument("folder", type=FOLDER, metavar="SET_DIR")
@click.option("--out", type=FOLDER, required=True, metavar="DIR", help="Where to write the kit.")
@changed_only_option
@suite_options
@nightly_index_option
@json_option
@catalog_options
@fetch_options
def kit_command(
    folder: Path,
    out: Path,
    changed_only: bool,
    conformance: ConformanceLevel | None,
    with_: tuple[str, ...],
    check: tuple[Path, ...],
    check_data: tuple[Path, ...],
    as_of: date | None,
    nightly_index: str | None,
    as_json: bool,
    catalog: Catalog,
    context: Context,
) -> None:
    """Pack a set and its checks for a machine with no network.

    Copy the kit there, and run `python run.py` in it. Then bring results.json back, and give it to
    `jaxbuild smoke SET_DIR --results`.
    """
    tests = Tests(with_, scripts_from(check, check_data), None, conformance, nightly_index, as_of)
    smoker = Smoker(catalog, context, tests)
    wheel_set, size = smoker.make_kit(folder, out, changed_only=changed_only)
    platform = wheel_set.recipe.platform.name
    if as_json:
        about = {
            "platform": platform,
            "jax": str(wheel_set.release),
            "python": str(wheel_set.python),
        }
        print_json({**about, "folder": str(out), "size": size})
        return
    echo(f"The kit is in {out} ({format_size(size)}).")
    echo(f"Copy it to a {platform} machine, and run it with Python {wheel_set.python}:\n")
    echo(quote(["python", f"{out.resolve().name}/run.py"]))
    echo("\nThen bring results.json back, and add it to the set's report:\n")
    echo(quote(["jaxbuild", "smoke", folder, "--results", "results.json"]))


@click.command("audit")
@click.argument(
    "wheels", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="WHEEL..."
)
@platform_option(help="Also check this platform's requirements.")
@verbose_option
@json_option
@catalog_options
@fetch_options
def audit_command(
    wheels: tuple[Path, ...],
    platform: str | None,
    verbose: bool,
    as_json: bool,
    catalog: Catalog,
    context: Context,
) -> int:
    """Inspect wheels without running them.

    They may be for any platform, and are checked as one set. An index is asked only if a library
    must come from a dependency.
    """
    paths = list({path.resolve(): path for path in wheels}.values())
    recipe = None
    if platform:
        versions = {}
        for path in paths:
            with Wheel(path) as wheel:
                versions[wheel.name] = wheel.version
        recipe = catalog.nearest_recipe(
            platform_named(platform, catalog, wheels=versions), versions
        )
    checks = audit_set(paths, recipe=recipe, context=context)
    checks = [check.model_copy(update={"host": str(context.host)}) for check in checks]
    failed = any_failed(checks)
    if as_json:
        status = "failed" if failed else "passed"
        summary = {"status": status, "evidence": Evidence.INSPECTED}
        print_json({**summary, "checks": [check.as_json() for check in checks]})
    else:
        print_checks(checks, verbose=verbose)
        echo("\nThe files were only inspected. `jaxbuild smoke` runs them.")
    return ExitCode.CHECK_FAILED if failed else ExitCode.DONE
