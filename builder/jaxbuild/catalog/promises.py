"""A recipe's `[promises]` table: what the audit holds the wheels to."""

from pydantic import Field

from jaxbuild.catalog.fields import Model


class Promises(Model):
    """What the audit holds the wheels to."""

    gpu_architectures: tuple[str, ...] = Field((), description="Such as sm_75.")
