"""`jaxbuild index`."""

import functools
import os
import re
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click

from jaxbuild.cli.options import FOLDER, Callback, fetch_options, json_option, require_option
from jaxbuild.cli.output import echo, error_as_json, print_error, print_json, stderr_progress
from jaxbuild.formats.ledger import ledgers_in
from jaxbuild.formats.report import Evidence
from jaxbuild.support.errors import BadInput, ExitCode
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.download.settings import Settings
from jaxbuild.workflows.index import verification, withdrawal
from jaxbuild.workflows.index.publication import Addition, add_sets
from jaxbuild.workflows.index.site import Site
from jaxbuild.workflows.index.stores import FolderStore, GithubStore, Store

site_argument = click.argument(
    "site", type=FOLDER, callback=lambda _context, _argument, folder: Site(folder)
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
@json_option
def add(
    site: Site,
    folders: tuple[Path, ...],
    mirror: bool,
    link: bool,
    require: Evidence | None,
    store: Store,
    as_json: bool,
) -> int:
    """Publish the sets that passed, and record those that failed."""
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
    if as_json:
        document: dict[str, object] = {"results": [_result_as_json(result) for result in results]}
        if worst:
            document["error"] = error_as_json(worst)
        print_json(document)
    else:
        for result in results:
            echo(f"{result.name or result.folder}: {result.outcome}")
    for error in errors:
        print_error(error, as_json=False)
    return worst.code if worst else ExitCode.DONE


def _result_as_json(result: Addition) -> dict[str, object]:
    return {
        "folder": str(result.folder),
        "set": result.name,
        "outcome": result.outcome,
        "error": error_as_json(result.error) if result.error else None,
    }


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
    """Remove old nightlies. Releases stay, and so do files that another set uses."""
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
    """Yank sets. Name each as `add` prints it, or with a glob such as 'linux-cpu/0.7.2-*'."""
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
    """Regenerate the pages from the records, for example after an upgrade of jaxbuild."""
    with site.locked():
        site.write_pages(site.entries().values())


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
