"""The known ways in which a build fails, and the phrases that show each in a log."""

from pydantic import Field

from jaxbuild.catalog.documents import read_toml, validate
from jaxbuild.catalog.fields import Document, Model
from jaxbuild.catalog.loading import RECIPES


class Failure(Model):
    phrases: tuple[str, ...] = Field(min_length=1, description="Any one of these shows it.")
    general: bool = Field(False, description="Named only if no other failure is recognised.")
    cause: str
    remedy: str
    source: str | None = Field(None, description="A public report of it.")


class _Failures(Document):
    failures: dict[str, Failure]


def load_failures() -> dict[str, Failure]:
    path = RECIPES / "parts" / "failures.toml"
    return validate(_Failures, read_toml(path), path).failures
