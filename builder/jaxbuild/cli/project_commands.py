"""`jaxbuild build` and `jaxbuild lock`, and the JSON Schema of the file that they read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from jaxbuild.cli.check_summary import (
    bug_line,
    limits_of,
    name_the_log,
    print_failures,
    print_summary,
)
from jaxbuild.cli.options import FOLDER, index_options, json_option, require_option, verbose_option
from jaxbuild.cli.output import (
    echo,
    error_as_json,
    explain_error,
    print_json,
    print_table,
    say,
    stderr_progress,
)
from jaxbuild.cli.wheel_command import wheel_command
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.project_file import KEYS, MULTIPLYING, PROJECT_FILE, Project
from jaxbuild.formats.report import describe_skipped, origins
from jaxbuild.support.wording import some
from jaxbuild.workflows.project.batch import Batch, SetResult
from jaxbuild.workflows.project.differences import TAKE_THEM, UPGRADE_PATCHES
from jaxbuild.workflows.project.locker import Locker, Update, Upgrade

_project_option = click.option(
    "--project",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    default=PROJECT_FILE,
    show_default=True,
    metavar="FILE",
    help="The project file.",
)


@click.command("build")
@_project_option
@click.option("--locked", is_flag=True, help="Never change the lock: build what it says, or fail.")
@click.option(
    "--out", type=FOLDER, metavar="DIR", help="Where to put the sets' folders.  [default: dist]"
)
@click.option("--set", "only", multiple=True, metavar="NAME", help="Build only this set.")
@click.option(
    "--bazel-option", multiple=True, metavar="OPTION", help="Pass this option to `bazel build`."
)
@require_option
@verbose_option
@json_option
@index_options
def build_command(
    path: Path,
    locked: bool,
    out: Path | None,
    only: tuple[str, ...],
    verbose: bool,
    as_json: bool,
    **given: Any,
) -> int:
    """Build every set of a project file that is not up to date.

    A set that fails does not stop the others. If there is a lock, it is updated and used.
    """
    locker = Locker(_read(path, given).writing_to(out), stderr_progress())
    results = list(Batch(locker, locked, only).results())
    if as_json:
        print_json({"sets": list(map(_describe, results))})
        for result in results:
            if result.report:
                name_the_log(result.report.checks, result.report.rerun, err=True)
    else:
        _print_results(results, verbose=verbose)
    return max(result.code for result in results)


@click.command("lock")
@_project_option
@click.option("--upgrade", is_flag=True, help="Take the newest releases that the project allows.")
@click.option("--upgrade-package", multiple=True, metavar="NAME", help="Upgrade only this package.")
@click.option(
    "--upgrade-patches", is_flag=True, help="Take jaxbuild's newer fixes, and keep the releases."
)
@json_option
@index_options
def lock_command(
    path: Path,
    upgrade: bool,
    upgrade_package: tuple[str, ...],
    upgrade_patches: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Record the exact inputs of a project's sets in a lock file.

    The lock is written beside the project file. What it already pins is kept.
    """
    project = _read(path, given)
    wanted = Upgrade(upgrade, upgrade_package, upgrade_patches)
    updates = Locker(project, stderr_progress(), wanted).lock_all()
    if as_json:
        sets = [
            {"name": u.name, "changes": u.changes, "missing_fixes": _fixes_as_json(u.missing_fixes)}
            for u in updates
        ]
        print_json({"lock": str(project.lock_path), "sets": sets})
        return
    _print_missing_fixes(updates)
    for update in updates:
        if len(update.changes) > 1:
            echo("\n  ".join([f"{update.name}:", *update.changes]))
        else:
            echo(f"{update.name}: {''.join(update.changes) or 'kept'}")
    echo(f"\nThe lock is {project.lock_path}. Commit it; `jaxbuild build --locked` builds from it.")


def project_schema() -> dict[str, Any]:
    """Made from the options of `jaxbuild wheel`, so that the two cannot differ."""
    keys = {}
    for option in wheel_command.params:
        key = option.opts[0].removeprefix("--")
        if isinstance(option, click.Option) and key in KEYS:
            keys[key] = _schema_of(option)
    keys["platform"]["description"] = (
        "A platform from `jaxbuild list`, but not `auto`. [default: this machine's CPU]"
    )
    table = {"type": "object", "additionalProperties": False}
    own = {
        "schema": {"const": 1, "description": "The version of the file's format."},
        "sets": {
            "description": "The sets to build. A key here replaces the same key at the top.",
            "type": "array",
            "minItems": 1,
            "items": table | {"properties": keys},
        },
        "out": {"type": "string", "description": "The folder that holds the sets' folders."},
    }
    return {
        "title": "jaxbuild.toml",
        **table,
        "properties": keys | own,
        "required": ["schema", "sets"],
    }


def _schema_of(option: click.Option) -> dict[str, Any]:
    value: dict[str, Any] = {"type": "boolean" if option.is_flag else "string"}
    if isinstance(option.type, click.Choice):
        value = {"enum": list(option.type.choices)}
    elif isinstance(option.type, click.IntRange):
        value = {"type": "integer", "minimum": option.type.min}
    if option.multiple or option.name in MULTIPLYING:
        value = {"anyOf": [value, {"type": "array", "items": value}]}
    return {"description": " ".join(str(option.help).split()), **value}


def _read(path: Path, given: dict[str, Any]) -> Project:
    return Project.read(path, {key.replace("_", "-"): value for key, value in given.items()})


def _describe(result: SetResult) -> dict[str, object]:
    return {
        "name": result.name,
        "status": result.status,
        "folder": str(result.folder) if result.folder else None,
        "report": result.report.as_json() if result.report else None,
        "error": error_as_json(result.error) if result.error else None,
        "missing_fixes": _fixes_as_json(result.missing_fixes),
    }


def _fixes_as_json(patches: Sequence[Patch]) -> list[dict[str, str]]:
    return [{"name": p.name, "bug": _bug_of(p), "command": UPGRADE_PATCHES} for p in patches]


def _bug_of(patch: Patch) -> str:
    return patch.spec.summary.rstrip(".") + "."


def _describe_fixes(patches: Sequence[Patch]) -> list[str]:
    lines = [f"{patch.name}: {_bug_of(patch)}" for patch in patches if not patch.group]
    grouped = [patch.name for patch in patches if patch.group]
    if grouped:
        lines.append(f"{some(grouped)}: wrong answers, which `jaxbuild bugs` describes.")
    return lines


def _print_missing_fixes(sets: Sequence[SetResult | Update]) -> None:
    lacking: dict[str, list[str]] = {}
    for found in sets:
        for fix in _describe_fixes(found.missing_fixes):
            lacking.setdefault(fix, []).append(found.name)
    if not lacking:
        return
    echo("The lock lacks these newer fixes, so their bugs stay:")
    for fix, names in lacking.items():
        echo(f"  {fix} ({', '.join(names)})")
    echo(f"{TAKE_THEM}\n")


def _caveats_of(result: SetResult) -> list[str]:
    """What a set's row leaves out, but for its missing fixes, which are shown apart."""
    report = result.report
    if not report:
        return []
    missing = {patch.name for patch in result.missing_fixes}
    skipped = [patch for patch in report.skipped_patches if patch.name not in missing]
    caveats = [*origins(report.wheels), *describe_skipped(skipped)]
    if not result.up_to_date:
        caveats += map(str, report.known_issues)
    if not result.code:
        caveats += [text for _, text in bug_line(report)]
        caveats += [f"{label}: {text}" for label, text in limits_of(report.checks) if label]
    return caveats


def _print_caveats(results: Sequence[SetResult]) -> None:
    """Each one once, under the names of the sets that have it."""
    sets_of: dict[str, list[str]] = {}
    for result in results:
        for caveat in _caveats_of(result):
            sets_of.setdefault(caveat, []).append(result.name)
    sections: dict[str, list[str]] = {}
    for caveat, names in sets_of.items():
        sections.setdefault(", ".join(names), []).append(caveat)
    for heading, caveats in sections.items():
        say(f"{heading}:")
        for caveat in caveats:
            say(caveat, indent=2)
    if sections:
        echo()


def _print_results(results: Sequence[SetResult], *, verbose: bool) -> None:
    """What went wrong comes first, so that the table is the last thing on the screen."""
    rows = []
    for result in results:
        report = result.report
        if report:
            print_failures(report.checks, verbose=verbose, build=report, of_set=result.name)
        if result.error:
            explain_error(result.error, f"{result.name}:", err=False)
            echo()
        evidence = report.evidence if report and not result.code else None
        rows.append((result.name, result.status, evidence or "-", str(result.folder or "-")))
    if verbose:
        for result in results:
            if result.report:
                echo(f"{result.name}\n")
                print_summary(result.report, verbose=True)
                echo()
    else:
        _print_caveats(results)
    _print_missing_fixes(results)
    print_table(("Set", "Status", "Evidence", "Folder"), rows)
