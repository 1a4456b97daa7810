"""`jaxbuild compat`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
from packaging.version import Version

from jaxbuild.checking.compat.default_changes import DefaultChange, changes_for
from jaxbuild.checking.compat.fit import Breakage, Fit
from jaxbuild.cli.options import json_option
from jaxbuild.cli.output import echo, print_json, print_table
from jaxbuild.formats.jax_names import load_names
from jaxbuild.support.errors import BadInput, ExitCode
from jaxbuild.support.wording import counted, some
from jaxbuild.workflows.compat import Verdict, judge_environment, judge_paths

_MOST_ROWS = 15
_MOST_UNREAD = 5


@click.command("compat")
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]...")
@click.option(
    "--jax",
    "release",
    metavar="VERSION|latest",
    help="Print the lines that would break on this release.  [default with --env: its own jax]",
)
@click.option("--env", metavar="PYTHON", help="Read this environment's packages that use jax.")
@click.option("--all", "show_all", is_flag=True, help="Print every line, however many there are.")
@json_option
def compat_command(
    paths: tuple[Path, ...], release: str | None, env: str | None, show_all: bool, as_json: bool
) -> int:
    """Find the releases of jax that Python files, notebooks or folders fit.

    The code is read and not run, and no network is needed. It fits a release that has every name,
    parameter and option of jax that it uses outside a guard, such as a test of the version.
    Methods of arrays, jaxlib's own names and what is looked up at run time are not checked.

    It exits 1 if a line would break on the release, or if no release fits.
    """
    if env is not None and paths:
        raise BadInput("--env reads only the installed packages.", "Give either PATH or --env.")
    if env is not None:
        verdict = judge_environment(env, release)
    elif paths:
        verdict = judge_paths(paths, release)
    else:
        raise BadInput("There is nothing to read.", "Run `jaxbuild compat .`, or give --env.")
    if as_json:
        _print_json(verdict)
    else:
        _print_text(verdict, show_all, is_environment=env is not None)
    return ExitCode.DONE if verdict.passes else ExitCode.CHECK_FAILED


def _changes(verdict: Verdict) -> list[tuple[DefaultChange, str | None]]:
    release = verdict.release or verdict.fit.closest[-1]
    return [(each, each.how_to_restore(release)) for each in changes_for(verdict.fit, release)]


def _print_json(verdict: Verdict) -> None:
    release = verdict.release
    packages = []
    for copy, fit in verdict.packages:
        packages.append({"name": copy.name, "version": str(copy.version), **_ranges(fit)})
    problems = []
    fits: dict[str | None, Fit] = {copy.name: fit for copy, fit in verdict.packages}
    for package, fit in (fits or {None: verdict.fit}).items():
        for problem in fit.problems(release) if release else ():
            fields = {key: _plain(value) for key, value in vars(problem).items()}
            problems.append({**fields, "package": package})
    changes = []
    for change, restore in _changes(verdict):
        changes.append(
            {"release": str(change.release), "summary": change.summary, "restore": restore}
        )
    unread = [{"file": str(file), "reason": why} for file, why in verdict.fit.unread.items()]
    print_json(
        {
            "jax": _plain(release),
            **_ranges(verdict.fit),
            "problems": problems,
            "changes": changes,
            "unknown": sorted({use.name for _, use in verdict.fit.unknown}),
            "packages": packages,
            "files": verdict.fit.files,
            "unread": unread,
        }
    )


def _ranges(fit: Fit) -> dict[str, list[str]]:
    return {"releases": [*map(str, fit.releases)], "importable": [*map(str, fit.importable)]}


def _plain(value: object) -> object:
    return str(value) if isinstance(value, Path | Version) else value


def _print_text(verdict: Verdict, show_all: bool, is_environment: bool) -> None:
    fit, release = verdict.fit, verdict.release
    if not fit.uses_jax:
        if is_environment:
            echo("No package in this environment uses jax.")
        else:
            echo(f"Read {counted(fit.files, 'file')}, and found no use of jax.")
        _print_unread(fit, show_all)
        return
    if verdict.packages:
        _print_packages(verdict)
    # With no release that fits, the lines that break on the closest say why.
    shown = release or (None if fit.releases else fit.closest[-1])
    if shown:
        _print_problems(verdict, shown, show_all)
    for line in _summary(verdict):
        echo(line)
    changes = _changes(verdict)
    if changes:
        echo("\nThese changes in jax can alter the results, with no error:")
    for change, restore in changes:
        echo(f"  Since {change.release}, {change.summary}.")
        echo(f"    To undo it, {restore}." if restore else "    No setting undoes it any more.")
    _print_unread(fit, show_all)


def _print_packages(verdict: Verdict) -> None:
    rows = []
    for copy, fit in verdict.packages:
        row = [f"{copy.name} {copy.version}", _spans(fit.releases)]
        row.append("the same" if fit.importable == fit.releases else _spans(fit.importable))
        rows.append(row)
    print_table(("Package", "Fits jax", "Every file imports on"), rows)
    echo()


def _print_problems(verdict: Verdict, release: Version, show_all: bool) -> None:
    problems = verdict.fit.problems(release)
    if not problems:
        echo(f"No line was found that breaks on jax {release}.")
        return
    sites = {copy.site for copy, _ in verdict.packages}
    groups = [[problem] for problem in problems]
    if len(groups) > _MOST_ROWS and not show_all:
        groups = _by_name(problems)
    rows = []
    for first, *others in groups if show_all else groups[:_MOST_ROWS]:
        place = _place(first, sites) + (f" and {len(others)} more" if others else "")
        when = "on import" if first.on_import else "when called"
        rows.append((place, when, _what_happened(first)))
    print_table(("Where", "Fails", "Why"), rows)
    lines = {(each.file, each.cell, each.line) for each in problems}
    on_import = {(each.file, each.cell, each.line) for each in problems if each.on_import}
    hint = " --all prints each one." if len(rows) < len(problems) else ""
    count = counted(len(lines), "line")
    echo(f"\n{count} would break on jax {release}, {len(on_import)} on import.{hint}")


def _by_name(problems: Sequence[Breakage]) -> list[list[Breakage]]:
    """Those that fail on import come first."""
    groups = defaultdict(list)
    for problem in sorted(problems, key=lambda each: not each.on_import):
        groups[problem.name, problem.on_import].append(problem)
    return list(groups.values())


def _place(problem: Breakage, sites: set[Path]) -> str:
    file = problem.file
    for site in sites:
        if problem.file.is_relative_to(site):
            file = problem.file.relative_to(site)
    if problem.cell:
        return f"{file}:cell {problem.cell}:{problem.line}"
    return f"{file}:{problem.line}"


def _what_happened(problem: Breakage) -> str:
    if problem.removed_in and problem.added_in:
        text = f"was removed in {problem.removed_in}, and is back in {problem.added_in}."
    elif problem.removed_in:
        text = f"was removed in {problem.removed_in}."
    elif problem.added_in:
        text = f"was added in {problem.added_in}."
    else:
        text = f"is in no release up to {load_names().releases[-1]}."
    subject = f"The module {problem.name}" if problem.is_module else problem.name
    text = f"{subject} {text}"
    return f"{text} Use {problem.replacement}." if problem.replacement else text


def _summary(verdict: Verdict) -> Iterator[str]:
    fit = verdict.fit
    subject = counted(fit.files, "file")
    if verdict.packages:
        subject = counted(len(verdict.packages), "package")
    if fit.releases:
        yield f"The code in {subject} fits jax {_spans(fit.releases)}."
    else:
        yield f"No release of jax fits the code in {subject}. The closest: {_spans(fit.closest)}."
    if fit.releases and not verdict.release:
        yield from _limits(verdict)
    if fit.importable and fit.importable != fit.releases:
        yield f"No line would break on import with {_spans(fit.importable)}."
    if fit.unknown:
        places = {use.name: f"{file.name}:{use.line}" for file, use in reversed(fit.unknown)}
        unknown = some(f"{name} ({place})" for name, place in sorted(places.items()))
        yield f"These are in no release, and were not counted: {unknown}."


def _limits(verdict: Verdict) -> Iterator[str]:
    """What rules out the release on each side of those that fit."""
    fit, every = verdict.fit, load_names().releases
    sites = {copy.site for copy, _ in verdict.packages}
    for position in (every.index(fit.releases[0]) - 1, every.index(fit.releases[-1]) + 1):
        if 0 <= position < len(every):
            first, *others = fit.problems(every[position])
            yield f"  {_place(first, sites)}: {_what_happened(first)}"
            if names := [each.name for each in others if each.name != first.name]:
                yield f"    {every[position]} also lacks {some(names)}."


def _print_unread(fit: Fit, show_all: bool) -> None:
    if not fit.unread:
        return
    echo(f"\nNot checked, whole or in part: {counted(len(fit.unread), 'file')}.")
    lines = [f"  {file}: {why}." for file, why in fit.unread.items()]
    if len(lines) > _MOST_UNREAD and not show_all:
        lines[_MOST_UNREAD:] = ["  --all prints the others."]
    echo("\n".join(lines))


def _spans(releases: Sequence[Version]) -> str:
    return load_names().spans(releases) or "none"
