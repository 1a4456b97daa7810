"""A recipe's `[source]` table: how to build wheels with Bazel."""

from jaxbuild.catalog.fields import Model


class Source(Model):
    """How to build wheels with Bazel."""
