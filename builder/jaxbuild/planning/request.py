"""What the user asks for."""

from dataclasses import dataclass, field

from jaxbuild.catalog.platforms import Platform
from jaxbuild.planning.source_build import SourceOptions
from jaxbuild.support.host import Python


@dataclass(frozen=True)
class Request:
    platform: Platform
    release: str | None = None
    """A version, `latest` or `nightly`; None for the recipe's default."""
    python: Python | None = None
    """None for the running Python, or the nearest that has wheels."""
    revision: int | None = None
    skip_patches: frozenset[str] = frozenset()
    nightly_index: str | None = None
    source: SourceOptions = field(default_factory=SourceOptions)
