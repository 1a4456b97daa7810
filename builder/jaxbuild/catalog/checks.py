"""A recipe's `[checks]` table: what the smoke stage runs."""

from jaxbuild.catalog.fields import Model


class Checks(Model):
    """What the smoke stage runs."""
