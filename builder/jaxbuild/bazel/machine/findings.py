"""What was found of one need."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Finding:
    name: str
    status: Literal["found", "optional", "warning", "lacking"]
    """Only `lacking` stops a build. What is `optional` is absent, and would raise the evidence."""
    detail: str
    remedy: str | None = None
    placeholders: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
