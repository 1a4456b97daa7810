"""`jaxbuild smoke`, `jaxbuild kit` and `jaxbuild audit`."""

import textwrap
from collections.abc import Sequence
from datetime import date
from itertools import groupby
from pathlib import Path

import click

from jaxbuild.checking.audit.set_audit import audit_set
from jaxbuild.checking.diagnosis.inventory import Problem
from jaxbuild.checking.kits import Results
from jaxbuild.checking.testbeds import Tests
from jaxbuild.checking.via import Via
from jaxbuild.cli.options import (
    FOLDER,
    catalog_options,
    changed_only_option,
    fetch_options,
    json_option,
    nightly_index_option,
    platform_option,
    require_option,
    suite_options,
    via_options,
)
from jaxbuild.cli.output import echo, format_size, print_checks, print_json
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.check_scripts import scripts_from
from jaxbuild.formats.report import (
    Check,
    ConformanceLevel,
    Evidence,
    asked_and_not_run,
    exit_code,
    shortfall,
)
from jaxbuild.support.errors import BadInput, ExitCode
from jaxbuild.support.host import Host, Python
from jaxbuild.support.text import quote
from jaxbuild.tools.context import Context
from jaxbuild.workflows.build_options import as_catalog_options
from jaxbuild.workflows.loose_wheels import LooseWheel
from jaxbuild.workflows.smoke import Smoked, Smoker, Verifier


@click.command("smoke")
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[SET_DIR | WHEEL...]")
@click.option(
    "--env",
    metavar="PYTHON",
    help="Test and diagnose this Python environment, without changing it.",
)
@platform_option(help="The platform to test as.  [default: detected from the wheels]")
@click.option(
    "--python",
    metavar="X.Y[t]",
    help="The Python version to test with, if the wheels support several.",
)
@click.option(
    "--results",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Add a kit's results to the set's report, instead of running the checks.",
)
@require_option
@suite_options
@via_options
@nightly_index_option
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
    as_json: bool,
    catalog: Catalog,
    context: Context,
) -> int:
    """Test a set, wheel files or an installed environment.

    jaxbuild uses the best method that this machine has: the hardware, Wine or QEMU, or the
    accelerator's compiler. For a set, stronger evidence is added to its report.json.
    """
    given = click.get_current_context().params
    own = as_catalog_options(given["recipes"], given["patches"])
    host, remote = Host.current(), Via.given(via, via_python, changed_only=changed_only)
    smoker = Smoker(
        catalog,
        Verifier(context, host, own),
        platform=None if platform is None else catalog.platform(platform),
        python=None if python is None else Python.parse(python),
        tests=Tests(
            with_, scripts_from(check, check_data), remote, conformance, nightly_index, as_of
        ),
    )
    smoked = _smoke(smoker, paths, env, results)
    seen = {"host": str(host), "wheels": smoked.checks[0].wheels}
    lacking = [check.model_copy(update=seen) for check in shortfall(smoked.evidence, require)]
    checks = [*smoked.checks, *lacking]
    failed = any(check.status == "failed" for check in checks)
    (_print_json if as_json else _print_text)(smoked, checks, "failed" if failed else "passed")
    if failed and env is not None:  # Finding what is wrong with this machine is the job of --env.
        return ExitCode.CHECK_FAILED
    return exit_code(checks)


def _smoke(
    smoker: Smoker, paths: tuple[Path, ...], env: str | None, results: Path | None
) -> Smoked:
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
        return smoker.built_set(folders[0], Results.read(results))
    if env is not None:
        if tests.via:
            raise BadInput("--env tests an environment on this machine.", "Leave out --via.")
        if tests.as_of:
            raise BadInput("--env installs nothing.", "Leave out --as-of.")
        return smoker.environment(env)
    tests.check_packages(smoker.verifier.context)
    return smoker.folder(folders[0]) if folders else smoker.wheels(paths)


def _print_json(smoked: Smoked, checks: list[Check], status: str) -> None:
    first = next((problem for problem in smoked.problems if problem.fails), None)
    print_json(
        {
            "platform": smoked.recipe.platform.name,
            "jax": str(smoked.release),
            "python": str(smoked.python),
            "status": status,
            "evidence": smoked.evidence,
            "patches": list(smoked.patches),
            "checks": [check.as_json() for check in checks],
            "notes": list(smoked.notes),
            "skipped_patches": [patch.as_json() for patch in smoked.skipped_patches],
            "known_issues": [issue.as_json() for issue in smoked.known_issues],
            "cause": first and first.cause,
            "remedy": first and first.remedy,
            "problems": [problem.as_json() for problem in smoked.problems],
        }
    )


def _print_text(smoked: Smoked, checks: list[Check], status: str) -> None:
    _print_problems(smoked.problems)
    recipe = smoked.recipe
    echo(f"{recipe.platform}, {recipe.project} {smoked.release}, Python {smoked.python}")
    echo(f"Patches: {', '.join(smoked.patches) or 'none of ours'}\n")
    print_checks(checks, given=[problem.remedy for problem in smoked.problems])
    passed = f"This run passed, with the evidence `{smoked.evidence}`."
    echo("\n" + (passed if status == "passed" else "This run failed."))
    missed = asked_and_not_run(checks)
    for note in (*missed, *smoked.skipped_patches, *smoked.known_issues, *smoked.notes):
        echo(note)


def _print_problems(problems: Sequence[Problem]) -> None:
    """Problems that one command fixes are printed together."""
    for (fails, remedy), same in groupby(problems, lambda found: (found.fails, found.remedy)):
        group = list(same)
        parts = {
            "Cause:" if fails else "Warning:": "\n".join(found.cause for found in group),
            "Remedy:": remedy,
            "Output:": group[0].evidence,
        }
        width = max(map(len, parts)) + 1
        for label, text in parts.items():
            if text:
                echo(label.ljust(width) + textwrap.indent(text, " " * width).lstrip())
        echo()


@click.command("kit")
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
    smoker = Smoker(catalog, Verifier(context, Host.current()), tests=tests)
    plan, kit = smoker.write_kit(folder, out, changed_only=changed_only)
    platform = plan.recipe.platform.name
    if as_json:
        about = {"platform": platform, "jax": str(plan.release), "python": str(plan.python)}
        print_json({**about, "folder": str(out), "size": kit.size})
        return
    echo(f"The kit is in {out} ({format_size(kit.size)}).")
    echo(f"Copy it to a {platform} machine, and run it with Python {plan.python}:\n")
    echo(quote(["python", f"{out.resolve().name}/run.py"]))
    echo("\nThen bring results.json back, and add it to the set's report:\n")
    echo(quote(["jaxbuild", "smoke", folder, "--results", "results.json"]))


@click.command("audit")
@click.argument(
    "wheels", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="WHEEL..."
)
@platform_option(help="Also check this platform's requirements.")
@json_option
@catalog_options
@fetch_options
def audit_command(
    wheels: tuple[Path, ...],
    platform: str | None,
    as_json: bool,
    catalog: Catalog,
    context: Context,
) -> int:
    """Inspect wheels without running them.

    The wheels may be for any platform. Wheels that are named together are checked as one set.
    An index is asked only if a library must come from a dependency.
    """
    paths = list({path.resolve(): path for path in wheels}.values())
    recipe = None
    if platform:
        versions = {wheel.name: wheel.version for wheel in map(LooseWheel.read, paths)}
        recipe = catalog.nearest_recipe(catalog.platform(platform), versions)
    checks = audit_set(paths, recipe=recipe, context=context)
    checks = [check.model_copy(update={"host": str(Host.current())}) for check in checks]
    failed = any(check.status == "failed" for check in checks)
    if as_json:
        summary = {"status": "failed" if failed else "passed", "evidence": Evidence.INSPECTED}
        print_json({**summary, "checks": [check.as_json() for check in checks]})
    else:
        print_checks(checks)
    return ExitCode.CHECK_FAILED if failed else ExitCode.DONE
