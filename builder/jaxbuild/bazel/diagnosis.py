"""Why a build failed, from its log."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Diagnosis:
    cause: str | None = None
    remedy: str | None = None
    first_error: str | None = None


def diagnose(log: Path) -> Diagnosis:
    return Diagnosis()
