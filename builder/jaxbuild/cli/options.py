"""Options that several commands share. A group of them arrives as one ready object."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any, get_args

import click
from packaging.version import Version

from jaxbuild.cli.output import stderr_progress
from jaxbuild.formats.catalog.auto_rules import AUTO, is_auto
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.report import ConformanceLevel, Evidence

Callback = Callable[..., int | None]
"""A command's function. It returns the exit code, or None for success."""

FOLDER = click.Path(file_okay=False, path_type=Path)

# Under each heading, the options that go there. Any other stays at the top, under "Options".
_SECTIONS = {
    "Patches and recipes": "--skip-patch --patches --recipes --revision",
    "Testing": "--with --without --check --check-data --conformance --require --no-smoke",
    "Testing on another machine": "--via --via-python --changed-only --results",
    "Downloads": "--index-url --find-links --nightly-index --offline --allow-unhashed --prebuilt",
    "Building from source": "--from-source --source --analyze --gpu-arch --cpu-baseline --bazel "
    "--bazel-option --output-root --remote-cache --remote-executor --container",
}


class SectionedCommand(click.Command):
    """Its help has the options that most people need first, and the others under headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {}
        for parameter in self.get_params(ctx):
            row = parameter.get_help_record(ctx)
            if row and isinstance(parameter, click.Option):
                rows[parameter.opts[-1]] = row
        sections = {}
        for heading, names in _SECTIONS.items():
            present = [name for name in names.split() if name in rows]
            if len(present) > 1:
                sections[heading] = [rows.pop(name) for name in present]
        for heading, section in {"Options": list(rows.values()), **sections}.items():
            with formatter.section(heading):
                formatter.write_dl(section, col_max=21)


def _as_evidence(
    _context: click.Context, _option: click.Parameter, value: str | None
) -> Evidence | None:
    return Evidence(value) if value else None


def _as_date(
    _context: click.Context, _option: click.Parameter, value: datetime | None
) -> date | None:
    return value.date() if value else None


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")

verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Show every check, and all output of a failure."
)

require_option = click.option(
    "--require",
    type=click.Choice([level.value for level in reversed(Evidence)], case_sensitive=False),
    callback=_as_evidence,
    help="Fail if the evidence is weaker than this.",
)

revision_option = click.option(
    "--revision",
    type=click.IntRange(0),
    metavar="N",
    help="The N in the version +jb.N. Raise it to publish a rebuild.",
)

skip_patch_option = click.option(
    "--skip-patch",
    multiple=True,
    metavar="NAME",
    help="Leave out this patch. For built-in patches, a group (scipy-stats) or a glob ('*') "
    "works too.",
)

nightly_index_option = click.option(
    "--nightly-index",
    metavar="URL",
    envvar="JAXBUILD_NIGHTLY_INDEX",
    help="The index of nightly builds.  [default: upstream's, unless --index-url is given]",
)


def platform_option(
    *name: str, help: str, multiple: bool = False
) -> Callable[[Callback], Callback]:
    """--platform, whose values a shell can complete."""

    def complete(_context: click.Context, _option: click.Parameter, start: str) -> list[str]:
        names = load_catalog().platform_names
        if not multiple:
            names.insert(0, AUTO)
        return [name for name in names if name.startswith(start.lower())]

    return click.option(
        "--platform", *name, metavar="P", help=help, multiple=multiple, shell_complete=complete
    )


def platform_named(
    text: str,
    catalog: Catalog,
    releases: Sequence[str | None] = (),
    wheels: Mapping[str, Version] | None = None,
) -> Platform:
    """The value of --platform. `auto` gives one that serves these releases, or these wheels."""
    if not is_auto(text):
        return catalog.platform(text)
    # Only `auto` pays for importing this.
    from jaxbuild.making.auto import choose

    choice = choose(catalog, [release for release in releases if release], wheels=wheels)
    choice.announce(stderr_progress())
    return choice.platform


def _together(*options: Callable[[Callback], Callback]) -> Callable[[Callback], Callback]:
    """One decorator that adds these options, in this order."""

    def add_options(callback: Callback) -> Callback:
        for add_option in reversed(options):
            callback = add_option(callback)
        return callback

    return add_options


catalog_folder_options = _together(
    click.option(
        "--recipes",
        multiple=True,
        type=FOLDER,
        metavar="DIR",
        help="A folder with your own recipes.",
    ),
    click.option(
        "--patches",
        multiple=True,
        type=FOLDER,
        metavar="DIR",
        help="A folder with your own patches.",
    ),
)

index_options = _together(
    click.option("--index-url", metavar="URL", help="The package index.  [default: pip's]"),
    click.option(
        "--find-links",
        multiple=True,
        metavar="DIR|URL",
        help="Also look for wheels in this folder or web page.",
    ),
    click.option("--offline", is_flag=True, help="Use only the cache and local files."),
    click.option(
        "--allow-unhashed",
        is_flag=True,
        help="Accept a file that has no published hash, and trust its first download.",
    ),
)

suite_options = _together(
    click.option(
        "--conformance",
        type=click.Choice(get_args(ConformanceLevel)),
        help="Compare with upstream's test cases, NumPy and SciPy; quick is a sample. For CUDA, it "
        "downloads gigabytes.  [default: quick if jaxbuild made a binary, or else none]",
    ),
    click.option(
        "--with",
        "with_",
        multiple=True,
        metavar="REQUIREMENT",
        help="Install this package beside the set, and import it.",
    ),
    click.option(
        "--check",
        multiple=True,
        type=click.Path(path_type=Path),
        metavar="SCRIPT",
        help="Run this Python script, or these pytest tests.",
    ),
    click.option(
        "--check-data",
        multiple=True,
        type=click.Path(path_type=Path),
        metavar="PATH",
        help="A file or folder that the scripts need.  [default: each script's folder]",
    ),
    click.option(
        "--as-of",
        type=click.DateTime(["%Y-%m-%d"]),
        callback=_as_date,
        metavar="DATE",
        help="Take no package newer than this day (YYYY-MM-DD).",
    ),
)

changed_only_option = click.option(
    "--changed-only",
    is_flag=True,
    help="Send only the changed wheels. The other machine must have the rest.",
)

via_options = _together(
    click.option(
        "--via",
        metavar="COMMAND",
        help="Run the checks through a command, as in 'ssh gpu1'.",
    ),
    click.option(
        "--via-python",
        metavar="PROGRAM",
        help="The Python that --via starts.  [default: python3, or python on Windows]",
    ),
    changed_only_option,
)


def catalog_options(callback: Callback) -> Callback:
    """Add --recipes and --patches, and pass `catalog`."""

    @catalog_folder_options
    @functools.wraps(callback)
    def wrapper(recipes: tuple[Path, ...], patches: tuple[Path, ...], **rest: Any) -> int | None:
        return callback(catalog=open_catalog(recipes, patches), **rest)

    return wrapper


def open_catalog(recipes: tuple[Path, ...], patches: tuple[Path, ...]) -> Catalog:
    catalog = load_catalog(recipes, patches, keep_going=True)
    for warning in catalog.warnings:
        stderr_progress().warn(warning)
    return catalog


def fetch_options(callback: Callback) -> Callback:
    """Add the options that say where files come from.

    The command is given each of these that it names as a parameter: `fetcher`, `context`,
    `settings`, `cache` and `progress`.
    """
    # Only the commands that download pay for importing this.
    from jaxbuild.tools.context import open_context

    wanted = inspect.signature(callback).parameters

    @index_options
    @functools.wraps(callback)
    def wrapper(
        index_url: str | None,
        find_links: tuple[str, ...],
        offline: bool,
        allow_unhashed: bool,
        **rest: Any,
    ) -> int | None:
        progress = stderr_progress()
        with open_context(progress, index_url, find_links, offline, allow_unhashed) as context:
            offered = {"context": context, **vars(context)}
            given = {name: value for name, value in offered.items() if name in wanted}
            return callback(**given, **rest)

    return wrapper
