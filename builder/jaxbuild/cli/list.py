"""`jaxbuild list`."""

import click

from jaxbuild.catalog.catalog import Catalog
from jaxbuild.catalog.listing import HEADINGS, describe_platforms, platform_rows
from jaxbuild.cli.options import catalog_options, json_option
from jaxbuild.cli.output import print_json, print_table


@click.command("list")
@json_option
@catalog_options
def command(as_json: bool, catalog: Catalog) -> None:
    """List the platforms and how far each is proven."""
    if as_json:
        print_json({"platforms": describe_platforms(catalog)})
    else:
        print_table(HEADINGS, platform_rows(catalog))
