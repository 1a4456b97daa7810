"""What was found of one need."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Finding:
    name: str
    status: Literal["found", "warning", "lacking"]
    """Only `lacking` stops a build."""
    detail: str
    remedy: str | None = None
    placeholders: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
