"""`jaxbuild bugs`."""

import click

from jaxbuild.cli.options import (
    SectionedCommand,
    catalog_options,
    fetch_options,
    json_option,
    nightly_index_option,
    platform_named,
    platform_option,
)
from jaxbuild.cli.output import echo, print_json, print_table
from jaxbuild.formats.build_options import as_catalog_options
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.report import KnownBug
from jaxbuild.formats.request import Request
from jaxbuild.formats.wheel_set import Tests
from jaxbuild.support.errors import BadInput, ExitCode
from jaxbuild.support.wording import counted
from jaxbuild.tools.context import Context
from jaxbuild.workflows.bugs import Survey, survey_environment, survey_release
from jaxbuild.workflows.smoke import Smoker


@click.command("bugs", cls=SectionedCommand)
@click.option(
    "--jax",
    "release",
    metavar="VERSION|latest|nightly",
    help="The release. A version needs no network.  [default: the one that `wheel` builds]",
)
@platform_option(help="The platform, or `auto`.  [default: this machine's CPU]")
@click.option(
    "--env",
    metavar="PYTHON",
    help="Run the reproducers in this Python environment, without changing it.",
)
@nightly_index_option
@json_option
@catalog_options
@fetch_options
def bugs_command(
    release: str | None,
    platform: str | None,
    env: str | None,
    nightly_index: str | None,
    as_json: bool,
    catalog: Catalog,
    context: Context,
) -> int:
    """List a release's known wrong answers, or look for them in an environment.

    With --env, it exits 1 if a bug that jaxbuild can fix is present.
    """
    if env is None:
        chosen = platform_named(platform or Platform.cpu_of(context.host).name, catalog, [release])
        request = Request(chosen, release, nightly_index=nightly_index)
        survey = survey_release(request, catalog, context)
    elif release is not None or platform is not None:
        raise BadInput(
            "--env tries the release that is installed.", "Leave out --jax and --platform."
        )
    else:
        given = click.get_current_context().params
        folders = as_catalog_options(given["recipes"], given["patches"])
        survey = survey_environment(env, Smoker(catalog, context, Tests(), catalog_options=folders))
    if as_json:
        _print_json(survey)
    else:
        _print_text(survey)
    return _exit_code(survey)


def _exit_code(survey: Survey) -> ExitCode:
    if survey.results is None:
        return ExitCode.DONE
    if any(bug.patch for bug in survey.seen_as(True)):
        return ExitCode.CHECK_FAILED
    if any(bug.patch for bug in survey.seen_as(None)):
        return ExitCode.MACHINE_LACKS
    return ExitCode.DONE


def _with_status(survey: Survey) -> list[tuple[KnownBug, str]]:
    fixed = [(bug, "fixed") for bug in survey.bugs.fixed]
    return fixed + [(bug, "open") for bug in survey.bugs.open]


def _print_json(survey: Survey) -> None:
    bugs = []
    for bug, status in _with_status(survey):
        described = {**bug.as_json(), "status": status}
        if survey.results is not None:
            described["present"] = survey.is_present(bug)
            described["detail"] = survey.results[bug.name].detail
        bugs.append(described)
    print_json(
        {
            "platform": survey.recipe.platform.name,
            "jax": str(survey.release),
            "measured": survey.bugs.measured,
            "bugs": bugs,
            "remedy": survey.remedy,
        }
    )


def _print_text(survey: Survey) -> None:
    echo(f"{survey.recipe.platform}, {survey.recipe.project} {survey.release}\n")
    if survey.results is not None:
        _print_results(survey)
        return
    rows = [(bug.name, status, _about(bug)) for bug, status in _with_status(survey)]
    if rows:
        print_table(("Bug", "In our wheels", "What is wrong"), rows)
        echo()
    echo(survey.bugs)


def _print_results(survey: Survey) -> None:
    assert survey.results is not None
    present, absent, unknown = survey.seen_as(True), survey.seen_as(False), survey.seen_as(None)
    rows = [(bug.name, "present", "yes" if bug.patch else "no", _about(bug)) for bug in present]
    for bug in unknown:
        reason = f"Its reproducer gave no answer. {survey.results[bug.name].detail}"
        rows.append((bug.name, "unknown", "yes" if bug.patch else "no", reason))
    if rows:
        print_table(("Bug", "Here", "Fixable", "What is wrong"), rows)
        echo()
    if not survey.bugs.measured:
        echo("The known bugs have not been measured on this release.")
    if survey.results:
        counts = f"{len(present)} present, {len(absent)} absent, {len(unknown)} unknown"
        tried = counted(len(survey.results), "known bug")
        echo(f"Tried {tried} on the CPU: {counts}. There may be others.")
    if survey.remedy:
        fixable = [bug for bug in present if bug.patch]
        echo(f"jaxbuild can fix {len(fixable)} of them.\n{survey.remedy}")


def _about(bug: KnownBug) -> str:
    return f"{bug.function}: {bug.summary}"
