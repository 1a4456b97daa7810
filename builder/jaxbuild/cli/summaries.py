"""A plan, and the wheels of a set, as people read them."""

from collections.abc import Sequence

from jaxbuild.cli.output import echo, print_table, say
from jaxbuild.formats.catalog.patches import count_built_in, name_briefly
from jaxbuild.formats.report import Report, WheelRecord
from jaxbuild.support.wording import quote


def print_title(report: Report) -> None:
    echo(f"{report.platform}, {report.wheels[0].name} {report.jax}, Python {report.python}")


def print_wheels(wheels: Sequence[WheelRecord], *, verbose: bool) -> None:
    name_patches = name_briefly if verbose else count_built_in
    rows = []
    for wheel in wheels:
        rows.append((wheel.name, wheel.version, wheel.route, name_patches(wheel.patches) or "-"))
    print_table(("Wheel", "Version", "Route", "Patches"), rows)


def print_plan(report: Report) -> None:
    print_title(report)
    echo()
    print_wheels(report.wheels, verbose=True)
    echo()
    for sentence in (*report.notes, *report.caveats, report.known_bugs):
        if sentence:
            say(sentence)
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
