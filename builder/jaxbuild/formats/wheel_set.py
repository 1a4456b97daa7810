"""A set of wheels that exist, and what an environment for them holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

from jaxbuild.formats.artifacts import Artifact


@dataclass(frozen=True)
class EnvironmentSpec:
    """What an environment holds."""

    wheels: tuple[Artifact, ...]
    """Local files, with their hashes."""
    extra: str | None = None
    """Of the first wheel."""
    requires: tuple[str, ...] = ()
    indexes: tuple[str, ...] = ()
    """Searched besides the user's."""
    without: tuple[str, ...] = ()
    """Dependencies to leave out."""
    before: date | None = None
    """Dependencies that were published after this day are passed over."""
    locked: tuple[Artifact, ...] = ()
    """Any of these projects that is installed must be this file, by its hash."""
    pins: tuple[str, ...] = ()
    """Constraints, such as `numpy==2.0.2`."""
    preferred: Mapping[str, str] = field(default_factory=dict)
    """The version of a project to keep, unless a requirement rules it out."""
    beside: tuple[str, ...] = ()
    """Requirements that are not installed. The versions are chosen to fit them, if any can."""
    only_binary: tuple[str, ...] = (":all:",)
    """The projects that are never built from an sdist."""
