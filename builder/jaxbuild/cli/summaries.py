"""A plan or a set, as people read it."""

from collections.abc import Sequence
from pathlib import Path

from jaxbuild.cli.output import echo, print_checks, print_table
from jaxbuild.formats.catalog.patches import name_briefly
from jaxbuild.formats.ledger import failures_of
from jaxbuild.formats.report import Report, WheelRecord
from jaxbuild.formats.set_folder import FAILED_REPORT, install_line, install_notes
from jaxbuild.support.wording import quote


def print_wheels(wheels: Sequence[WheelRecord]) -> None:
    rows = []
    for wheel in wheels:
        patches = name_briefly(wheel.patches) or "-"
        rows.append((wheel.name, wheel.version, wheel.route, patches))
    print_table(("Wheel", "Version", "Route", "Patches"), rows)


def print_plan(report: Report) -> None:
    _print_contents(report)
    _print_known_bugs(report)
    for wheel in report.wheels:
        echo(f"\n{wheel.file}")
        for source in wheel.inputs:
            if source.sha256:
                echo(f"  from {source.file}  {source.sha256}")
            else:
                echo(f"  from {source.file}")
    analyzed: Sequence[str] = ()
    for wheel in report.wheels:
        if wheel.source:  # One build makes all the wheels that are compiled.
            _print_source_build(wheel, windows=report.platform.startswith("win-"))
            analyzed = wheel.source.analyzed or ()
            break
    if analyzed:
        echo(f"\nBazel analyzed {', '.join(analyzed)}. The build can start; nothing was compiled.")
    else:
        echo("\nThis is a dry run: nothing was built.")


def print_set(report: Report, folder: Path) -> None:
    _print_contents(report)
    echo()
    print_checks(report.checks)
    if report.status == "failed":
        echo(f"\nThe set failed, so no wheel was written. See {folder / FAILED_REPORT}.")
        failures = failures_of(report.checks)
        if failures and all((folder / file).exists() for file in report.hashes):
            echo("The set that is already in that folder has these wheels. Do not use it.")
        return
    echo(f"\nThe set is in {folder}, with the evidence `{report.evidence}`.")
    _print_known_bugs(report)
    for note in install_notes(report):
        echo(note)
    echo(f"Install it on {report.platform}, with Python {report.python}:\n")
    echo(install_line(report, folder))


def _print_known_bugs(report: Report) -> None:
    if report.known_bugs:
        echo(report.known_bugs)


def _print_source_build(wheel: WheelRecord, *, windows: bool) -> None:
    assert wheel.source and wheel.command
    build = wheel.source
    variables = [f"{name}={value}" for name, value in build.environment.items()]
    packages = [", ".join(build.packages)] if build.packages else []
    sections = {
        "Sources": [f"{name}: {place}" for name, place in build.repositories.items()],
        "The machine needs": [f"{name}: {need}" for name, need in build.needs.items()],
        "Bazel": [build.bazel or "the version in the source's .bazelversion"],
        "Python packages": packages,
        "Environment": variables,
        "Added to .bazelrc": build.bazelrc,
        "Command": [quote(wheel.command, windows)],
    }
    echo()
    for title, lines in sections.items():
        if lines:
            echo("\n  ".join([f"{title}:", *lines]))


def _print_contents(report: Report) -> None:
    project = report.wheels[0].name
    echo(f"{report.platform}, {project} {report.jax}, Python {report.python}\n")
    print_wheels(report.wheels)
    sentences = [*report.notes, *report.caveats]
    if sentences:
        echo("\n" + "\n".join(sentences))
