"""`jaxbuild index`."""

import functools
import os
import re
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click
from packaging.version import InvalidVersion, Version

from jaxbuild.cli.options import FOLDER, Callback, fetch_options, json_option, require_option
from jaxbuild.cli.output import echo, error_as_json, print_error, print_json, stderr_progress
from jaxbuild.formats.artifacts import local_path
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.ledger import ledgers_in
from jaxbuild.formats.report import Evidence
from jaxbuild.support.errors import BadInput, ExitCode
from jaxbuild.support.host import Python
from jaxbuild.support.wording import quote
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.context import open_context
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.download.settings import Settings
from jaxbuild.workflows.index import verification, withdrawal
from jaxbuild.workflows.index.install_lines import TOOLS, Lines
from jaxbuild.workflows.index.offers import LATEST, NIGHTLY, Published, choose_sets, root_of
from jaxbuild.workflows.index.pins import Choice
from jaxbuild.workflows.index.publication import Addition, add_sets
from jaxbuild.workflows.index.site import Site
from jaxbuild.workflows.index.stores import FolderStore, GithubStore, Store

site_argument = click.argument(
    "site", type=FOLDER, callback=lambda _context, _argument, folder: Site(folder)
)

url_option = click.option(
    "--url",
    metavar="URL",
    callback=lambda _context, _option, url: None if url is None else root_of(url, "--url"),
    help="The URL at which SITE is served, for the install lines.  [default: SITE itself]",
)


def store_options(callback: Callback) -> Callback:
    """Add the options that say where the wheels live, and pass `store`."""

    @click.option(
        "--files-dir",
        type=FOLDER,
        metavar="DIR",
        help="The folder that holds the wheels, if that is not SITE.",
    )
    @click.option("--files-url", metavar="URL", help="The URL at which --files-dir is served.")
    @click.option(
        "--github",
        metavar="OWNER/REPO",
        help="The GitHub repository whose releases hold the wheels. This needs gh.",
    )
    @functools.wraps(callback)
    def wrapper(
        files_dir: Path | None, files_url: str | None, github: str | None, **rest: Any
    ) -> int | None:
        return callback(store=_store(rest["site"], files_dir, files_url, github), **rest)

    return wrapper


def _store(site: Site, folder: Path | None, url: str | None, github: str | None) -> Store:
    names_folder = folder is not None or url is not None
    if not names_folder and github is None:
        return FolderStore.inside(site)
    if folder and url and github is None:
        return FolderStore.served_at(folder, url)
    if not names_folder and github and re.fullmatch(r"\w[\w-]*/[\w.-]+", github):
        return GithubStore(github, os.environ)
    raise BadInput(
        "These options do not name one place for the wheels.",
        "Give --files-dir with --files-url, or --github OWNER/REPO, or none of them.",
    )


@click.group("index")
def index_command() -> None:
    """Publish sets as a static package index."""


@index_command.command()
@site_argument
@click.argument("folders", metavar="SET_DIR...", nargs=-1, required=True, type=FOLDER)
@click.option(
    "--mirror", is_flag=True, help="Store a copy of each unchanged wheel instead of a link."
)
@click.option(
    "--link",
    is_flag=True,
    help="Link to unchanged wheels even if their index is not known to be public. This publishes "
    "their URLs, with any token in the path.",
)
@require_option
@store_options
@url_option
@json_option
def add(
    site: Site,
    folders: tuple[Path, ...],
    mirror: bool,
    link: bool,
    require: Evidence | None,
    store: Store,
    url: str | None,
    as_json: bool,
) -> int:
    """Publish the sets that passed, and record those that failed.

    SITE is the index's folder. Each SET_DIR is a folder that `jaxbuild wheel` has written.
    """
    now, progress = datetime.now(UTC), stderr_progress()
    ledgers = ledgers_in(Cache.locate(os.environ).root)
    results = add_sets(
        site,
        folders,
        store,
        now,
        progress,
        ledgers=ledgers,
        require=require,
        mirror=mirror,
        link=link,
    )
    errors = [result.error for result in results if result.error]
    worst = max(errors, key=lambda error: error.code, default=None)
    root = url or _folder_url(site)
    if as_json:
        document: dict[str, object] = {"results": [_result_as_json(r, root) for r in results]}
        if worst:
            document["error"] = error_as_json(worst)
        print_json(document)
    else:
        for result in results:
            echo(f"{result.name or result.folder}: {result.outcome}")
        _print_how_to_install(results, site, url)
    for error in errors:
        print_error(error, as_json=False)
    return worst.code if worst else ExitCode.DONE


def _result_as_json(result: Addition, root: str) -> dict[str, object]:
    install = None
    if result.offer:
        install = TOOLS["pip"](Choice([result.offer], root)).steps[0].text
    return {
        "folder": str(result.folder),
        "set": result.name,
        "outcome": result.outcome,
        "install": install,
        "error": error_as_json(result.error) if result.error else None,
    }


def _print_how_to_install(results: list[Addition], site: Site, url: str | None) -> None:
    offers = list({result.name: result.offer for result in results if result.offer}.values())
    if not offers:
        return
    echo()
    _print_lines(TOOLS["pip"](Choice(offers, url or _folder_url(site))))
    command = ["jaxbuild", "index", "lines", url or str(site.root), "--jax", offers[0].release]
    echo(f"\nFor a project of uv, poetry or pixi, name the tool: {quote(command)} --tool uv")
    if not url:
        echo("For lines that work on other machines, add --url with the URL that serves the site.")


def _folder_url(site: Site) -> str:
    return site.root.resolve().as_uri().rstrip("/") + "/"


def _print_lines(lines: Lines) -> None:
    blocks = [f"{step.say}\n\n{step.text}" for step in lines.steps]
    if lines.notes:
        blocks.append("\n".join(lines.notes))
    echo("\n\n".join(blocks))


def _as_release(_context: click.Context, _option: click.Parameter, text: str) -> Version | str:
    if text.lower() in (LATEST, NIGHTLY):
        return text.lower()
    try:
        return Version(text)
    except InvalidVersion:
        raise click.BadParameter(f"'{text}' is not a version, latest or nightly.") from None


def _as_platforms(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> list[str]:
    try:
        return [Platform.parse(text).name for text in texts]
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None


@index_command.command()
@click.argument("site")
@click.option(
    "--tool",
    type=click.Choice(list(TOOLS), case_sensitive=False),
    default="pip",
    show_default=True,
    help="The installer. The lines for uv, Poetry and pixi give one lock for every platform.",
)
@click.option(
    "--jax",
    "release",
    metavar="VERSION|latest|nightly",
    default=LATEST,
    show_default=True,
    callback=_as_release,
    help="The release. The lines name its newest builds.",
)
@click.option(
    "--platform",
    "platforms",
    metavar="P",
    multiple=True,
    callback=_as_platforms,
    help="A platform that the project needs.  [default: all that have the release]",
)
@click.option(
    "--python",
    "pythons",
    metavar="X.Y",
    multiple=True,
    callback=lambda _context, _option, texts: [str(Python.parse(text)) for text in texts],
    help="A Python that the project needs.  [default: all that have the release]",
)
@click.option(
    "--no-constraints",
    is_flag=True,
    help="Do not hold NumPy and the other dependencies at the versions that were tested.",
)
@url_option
@json_option
def lines(
    site: str,
    tool: str,
    release: Version | str,
    platforms: list[str],
    pythons: list[str],
    no_constraints: bool,
    url: str | None,
    as_json: bool,
) -> None:
    """Print the install lines for pip, uv, Poetry or pixi.

    SITE is a folder or a URL.
    """
    progress = stderr_progress()
    path = local_path(site) if "://" in site else Path(site)
    if path is None:
        root = url or root_of(site, "SITE")
        with open_context(progress, None, (), offline=False) as context:
            published = Published.at(site, context.fetcher.http)
            sets = choose_sets(published, release, platforms, pythons)
    else:
        folder = Site(path)
        root = url or _folder_url(folder)
        published = Published.in_folder(folder)
        sets = choose_sets(published, release, platforms, pythons)
    withdrawn = published.withdrawn(sets[0].release)
    found = TOOLS[tool](Choice(sets, root, not no_constraints, pythons, withdrawn))
    if root.startswith("file:"):
        progress.warn("These lines name a folder of this machine. For others, give --url.")
    if as_json:
        print_json({"tool": tool, "release": sets[0].release, **asdict(found)})
    else:
        _print_lines(found)


@index_command.command()
@site_argument
@click.option(
    "--keep",
    type=click.IntRange(1),
    default=14,
    show_default=True,
    metavar="N",
    help="The number of nightlies to keep for each platform.",
)
@click.option(
    "--grace",
    type=click.IntRange(0, 100_000),
    default=0,
    metavar="HOURS",
    help="Remove the links now. Delete the files in a later run, after this many hours.",
)
@store_options
@json_option
def prune(site: Site, keep: int, grace: int, store: Store, as_json: bool) -> None:
    """Remove old nightlies.

    Releases stay, and so do files that another set uses.
    """
    pruned = withdrawal.prune(site, store, keep, timedelta(hours=grace), datetime.now(UTC))
    if as_json:
        print_json(asdict(pruned))
        return
    for name in pruned.sets:
        echo(f"{name}: pruned")
    echo(f"Sets pruned: {len(pruned.sets)}. Wheels deleted: {len(pruned.files)}.")


@index_command.command()
@site_argument
@click.argument("patterns", metavar="SET...", nargs=-1, required=True)
@click.option(
    "--reason", metavar="TEXT", help="Why the sets are yanked. Installers show this text."
)
@click.option("--undo", is_flag=True, help="Undo an earlier yank.")
@json_option
def yank(
    site: Site, patterns: tuple[str, ...], reason: str | None, undo: bool, as_json: bool
) -> None:
    """Yank sets, so that installers pass them over.

    Name each as `add` prints it, or with a glob such as 'linux-cpu/0.7.2-*'.
    """
    has_both = undo and reason
    has_neither = not undo and not reason
    if has_both or has_neither:
        raise BadInput(
            "Give exactly one of --reason and --undo.",
            "Use --reason TEXT to yank a set, or --undo to offer it again.",
        )
    if undo:
        names = withdrawal.yank(site, patterns, reason=None)
    else:
        names = withdrawal.yank(site, patterns, reason)
    if as_json:
        print_json({"sets": names})
        return
    outcome = "restored" if undo else "yanked"
    for name in names:
        echo(f"{name}: {outcome}")


@index_command.command()
@site_argument
def refresh(site: Site) -> None:
    """Write the pages again, as after an upgrade of jaxbuild."""
    with site.locked():
        site.write_pages(site.entries().values(), thorough=True)


@index_command.command()
@site_argument
@click.option("--quick", is_flag=True, help="For a wheel on another host, check only its size.")
@json_option
@fetch_options
def verify(site: Site, quick: bool, as_json: bool, fetcher: Fetcher, settings: Settings) -> int:
    """Check the pages, the files and their hashes."""
    seen = verification.verify(site, fetcher, quick=quick, offline=settings.offline)
    if as_json:
        print_json(asdict(seen))
    else:
        lines = [problem.detail for problem in seen.problems]
        lines += dict.fromkeys(problem.remedy for problem in seen.problems)
        summary = f"Pages: {seen.pages}. Files: {seen.files}. Problems: {len(seen.problems)}."
        if seen.not_checked:
            summary += f" Files on other hosts, not checked: {seen.not_checked}."
        echo("\n".join([*lines, summary]))
    return ExitCode.CHECK_FAILED if seen.problems else ExitCode.DONE
