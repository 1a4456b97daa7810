"""`jaxbuild bisect`."""

import math
import os
import re
from dataclasses import asdict, replace
from pathlib import Path

import click
from packaging.version import Version

from jaxbuild.checking.user_tests import refuse_unknown_packages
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
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.request import PatchChoice, Request
from jaxbuild.formats.wheel_set import Tests
from jaxbuild.support.errors import BadInput
from jaxbuild.support.host import Python
from jaxbuild.support.wording import quote
from jaxbuild.tools import processes
from jaxbuild.tools.context import Context
from jaxbuild.workflows.bisection.backport import (
    MOST_TRIES,
    Backport,
    check_replaceable,
    write_backport,
)
from jaxbuild.workflows.bisection.outputs import Difference, Tolerance
from jaxbuild.workflows.bisection.script_runs import Bench, Verdict, check_script
from jaxbuild.workflows.bisection.search import (
    Boundary,
    Cause,
    changed_defaults,
    find_boundary,
    find_cause,
)

_FUNCTIONS_SHOWN = 5
_RELEASE = "VERSION|latest|nightly"
# Another order of additions moves a float32 result by less than this.
_TOLERANCE = Tolerance(relative=1e-4, absolute=1e-6)


@click.command("bisect", cls=SectionedCommand)
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--good", required=True, metavar=_RELEASE, help="A release on which the script exits with 0."
)
@click.option(
    "--bad",
    required=True,
    metavar=_RELEASE,
    help="An older or newer release on which the script fails. That failure is followed.",
)
@click.option(
    "--compare-output",
    is_flag=True,
    help="Take what the script prints on --good as right, and find where that changes.",
)
@click.option(
    "--rtol",
    type=click.FloatRange(0, 1, max_open=True),
    metavar="NUMBER",
    help=f"The relative tolerance of --compare-output.  [default: {_TOLERANCE.relative:g}]",
)
@click.option(
    "--atol",
    type=click.FloatRange(0),
    metavar="NUMBER",
    help=f"Its absolute tolerance.  [default: {_TOLERANCE.absolute:g}]",
)
@platform_option(help="The platform to test, or `auto`.  [default: this machine's CPU]")
@click.option(
    "--python",
    metavar="X.Y",
    help="Skip releases that lack this Python.  [default: the nearest that each release has]",
)
@click.option(
    "--with",
    "packages",
    multiple=True,
    metavar="REQUIREMENT",
    help="Install this package for the script.",
)
@click.option("--patched", is_flag=True, help="Test the patched sets instead of upstream's wheels.")
@click.option("--nightlies", is_flag=True, help="Search the nightlies between the two releases.")
@click.option(
    "--narrow",
    is_flag=True,
    help=f"Reduce the diff to a part that makes the script pass, in up to {MOST_TRIES} more runs.",
)
@click.option(
    "--timeout",
    type=click.IntRange(1),
    default=3600,
    metavar="SECONDS",
    help="Stop a run after this time, and count it as a hang.  [default: 3600]",
)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to write the diff.  [default: the script's name, with .diff]",
)
@nightly_index_option
@json_option
@catalog_options
@fetch_options
def bisect_command(
    script: Path,
    good: str,
    bad: str,
    compare_output: bool,
    rtol: float | None,
    atol: float | None,
    platform: str | None,
    python: str | None,
    packages: tuple[str, ...],
    patched: bool,
    nightlies: bool,
    narrow: bool,
    timeout: int,
    out: Path | None,
    nightly_index: str | None,
    as_json: bool,
    catalog: Catalog,
    context: Context,
) -> None:
    """Find the two releases between which the result of a Python script changes.

    A release is good if the script exits with 0, and bad if it fails as it does on --bad. If it
    fails in another way or exits with 125, the release is skipped.

    With --compare-output, a release is bad if its standard output differs from that of --good,
    and is skipped if the script fails. Integers and words must be equal. Spacing, durations,
    dates, versions, and values that differ between two runs of one release are ignored.
    """
    tolerance = _tolerance(compare_output, rtol, atol)
    check_script(script)
    chosen = platform_named(platform or Platform.cpu_of(context.host).name, catalog, [good, bad])
    request = Request(chosen, None, Python.parse(python) if python else None)
    request = replace(request, patches=PatchChoice(usual=patched), nightly_index=nightly_index)
    refuse_unknown_packages(Tests(packages), context)
    if out:
        check_replaceable(out)
    unset = sorted(os.environ.keys() - processes.variables_for_scripts(os.environ).keys())
    if unset:
        context.progress.note(f"The script does not get these variables: {', '.join(unset)}.")
    bench = Bench(script, request, catalog, context, packages, timeout, tolerance=tolerance)
    boundary = find_boundary(bench, good, bad, nightlies=nightlies)
    if not as_json:
        _print_boundary(boundary)
    bench = boundary.followed_by(bench)
    cause = find_cause(bench, boundary)
    defaults = changed_defaults(script, boundary)
    backport = None
    if cause.may_be_the_project:
        out = out or Path(f"{script.stem}.diff")
        backport = write_backport(bench, boundary, catalog, out, narrow=narrow)
    if as_json:
        print_json({**_as_json(chosen, boundary, cause, backport), "changed_defaults": defaults})
        return
    echo(cause.explanation)
    for sentence in defaults:
        echo(sentence)
    if backport and backport.path:
        _print_backport(backport, boundary.named_bad.release, narrow)
        command = _next_command(script, chosen, boundary, backport, backport.path)
        echo(f"To make a patch of it:\n    {quote(command)}")
    elif backport and backport.absent:
        echo(
            f"There is no diff, because {boundary.named_bad.release} lacks the functions that "
            f"changed. To get one for {boundary.bad.release}, give that release as --bad."
        )
    elif backport:
        echo("The script was not seen to run any function that differs, so there is no diff.")


def _tolerance(compare_output: bool, rtol: float | None, atol: float | None) -> Tolerance | None:
    if not compare_output:
        if rtol is not None or atol is not None:
            raise BadInput("--rtol and --atol are for comparing outputs.", "Add --compare-output.")
        return None
    relative = _TOLERANCE.relative if rtol is None else rtol
    absolute = _TOLERANCE.absolute if atol is None else atol
    if not math.isfinite(relative + absolute):
        raise BadInput("--rtol and --atol must be finite.", "Give a number such as 1e-3.")
    return Tolerance(relative, absolute)


def _as_json(
    platform: Platform, boundary: Boundary, cause: Cause, backport: Backport | None
) -> dict[str, object]:
    changes = backport.changes if backport else ()
    diff = backport.path if backport else None
    difference = boundary.bad.difference
    return {
        "platform": platform.name,
        "good": str(boundary.good.release),
        "bad": str(boundary.bad.release),
        "skipped": [str(release) for release in boundary.skipped],
        "candidates": [str(release) for release in boundary.candidates],
        "steps": [step.as_json() for step in boundary.steps],
        "difference": asdict(difference) if difference else None,
        "changes_again": boundary.changes_again,
        "cause": cause.name,
        "explanation": cause.explanation,
        "diff": str(diff) if diff else None,
        "diff_for": str(boundary.named_bad.release) if diff else None,
        "functions": [{"path": change.path, "name": change.function} for change in changes],
        "narrowed": bool(backport and backport.tested),
    }


def _print_boundary(boundary: Boundary) -> None:
    rows = []
    for step in sorted(boundary.steps, key=lambda step: step.release):
        python = str(step.installation.wheel_set.python) if step.installation else "-"
        rows.append([str(step.release), python, str(step.verdict), step.detail or "-"])
    print_table(["Release", "Python", "Verdict", "Detail"], rows)
    older, newer = boundary.oldest_first
    if boundary.skipped:
        echo(
            f"\n{older.release} is {older.verdict} and {newer.release} is {newer.verdict}. Every "
            "release between them was skipped, so the answer is open.\n"
            f"The change came in one of these: {', '.join(map(str, boundary.candidates))}."
        )
    else:
        echo(
            f"\nThe last {older.verdict} release is {older.release}. "
            f"The first {newer.verdict} release is {newer.release}."
        )
    unlike = [s.release for s in boundary.steps if s.failure and s.verdict == Verdict.SKIP]
    if unlike:
        names = ", ".join(map(str, sorted(unlike)))
        how = "" if boundary.expected else f" in another way than {boundary.named_bad.release}"
        echo(f"Skipped for failing{how}: {names}.")
    if boundary.bad.difference:
        _print_difference(boundary, boundary.bad.difference)


def _print_difference(boundary: Boundary, difference: Difference) -> None:
    bad, named_bad = boundary.bad.release, boundary.named_bad.release
    echo(f"\nThe first difference on {bad} is that {difference}:")
    sides = {str(boundary.steps[0].release): difference.expected, str(bad): difference.found}
    width = max(map(len, sides))
    for release, place in sides.items():
        echo(f"    {release:<{width}}  {place.text or '(no more output)'}")
    if boundary.changes_again:
        echo(f"{named_bad} prints something else again. To find that change, use --good {bad}.")
    echo("")


def _print_backport(backport: Backport, release: Version, narrow: bool) -> None:
    if backport.tested:
        echo(f"\nThe script passes with the changes in {backport.path}, to these functions:")
    else:
        echo(
            f"\n{backport.path} is for {release}. It has the changes to the functions that the "
            "script ran, the likeliest first:"
        )
    for change in backport.changes[:_FUNCTIONS_SHOWN]:
        echo(f"    {change}")
    rest = backport.changes[_FUNCTIONS_SHOWN:]
    if rest:
        echo(f"    and {len(rest)} more")
    if backport.absent and not backport.tested:
        echo(f"It leaves out {len(backport.absent)} more, which that release does not have.")
    if not backport.tested:
        more = "--narrow can look for the fix"
        if narrow:
            more = "--narrow found no part that makes the script pass"
        echo(f"Delete the changes that you do not need. {more}.")
    for name in backport.overlapping:
        echo(f"The patch {name} changes the same lines. It may fix this already: try --patched.")


def _next_command(
    script: Path, platform: Platform, boundary: Boundary, backport: Backport, diff: Path
) -> list[str | Path]:
    name = re.sub(r"[^A-Za-z0-9]+", "-", script.stem).strip("-") or "fix"
    command: list[str | Path] = ["jaxbuild", "patch", "new", name]
    command += ["--jax", str(boundary.named_bad.release), "--diff", diff]
    if not boundary.expected:  # A reproducer goes by its exit code.
        command += ["--script", script]
    given = click.get_current_context().params
    if given["platform"]:
        command += ["--platform", platform.name]
    for folder in given["recipes"]:
        command += ["--recipes", folder]
    if given["patches"]:
        command += ["--patches", given["patches"][-1]]
    for patch in backport.overlapping:
        command += ["--skip-patch", patch]
    return command
