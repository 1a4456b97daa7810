"""`jaxbuild cache`."""

import os
from collections import Counter

import click

from jaxbuild.cli.options import json_option
from jaxbuild.cli.output import echo, format_size, print_json, print_table
from jaxbuild.tools.cache import Cache, entries, prune_cache


@click.group("cache")
def cache_command() -> None:
    """Show or prune the cache. Set JAXBUILD_CACHE to use another folder."""


@cache_command.command()
@json_option
def info(as_json: bool) -> None:
    """Show the location and the size of the cache."""
    cache = Cache.locate(os.environ)
    sizes: Counter[str] = Counter()
    for entry in entries(cache):
        sizes[entry.section] += entry.size
    if as_json:
        print_json({"path": str(cache.root.parent), "bytes": sizes.total(), "sections": sizes})
        return
    echo(f"{cache.root.parent} holds {format_size(sizes.total())}.")
    if sizes:
        rows = [(section, format_size(size)) for section, size in sizes.most_common()]
        print_table(("Section", "Size"), rows)


@cache_command.command()
@click.option(
    "--older-than",
    "days",
    type=click.FloatRange(0),
    default=30,
    show_default=True,
    metavar="DAYS",
    help="Delete the entries that have not been used for DAYS days.",
)
@click.option("--all", "everything", is_flag=True, help="Empty the cache.")
@json_option
def prune(days: float, everything: bool, as_json: bool) -> None:
    """Delete the entries that have not been used recently."""
    if everything:
        days = 0
    removed = prune_cache(Cache.locate(os.environ), days)
    size = sum(entry.size for entry in removed)
    if as_json:
        print_json({"entries": len(removed), "bytes": size})
    else:
        echo(f"Deleted {len(removed)} entries, {format_size(size)}.")
