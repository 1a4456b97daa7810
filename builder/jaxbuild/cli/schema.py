"""`jaxbuild schema`."""

import json

import click

from jaxbuild.catalog.schemas import schema_of


@click.command("schema")
@click.argument("kind", type=click.Choice(["recipe", "patch"]))
def command(kind: str) -> None:
    """Print the JSON Schema of recipes or patches, for an editor."""
    click.echo(json.dumps(schema_of(kind), indent=2))
