"""What a check says of one patch on one release."""

from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any

from packaging.version import Version


class Verdict(StrEnum):
    APPLIES = "applies"
    PROVEN = "proven"
    OBSOLETE = "obsolete"
    CONFLICT = "conflict"
    INEFFECTIVE = "ineffective"
    NEEDED = "needed"
    UNAVAILABLE = "unavailable"


@dataclass(frozen=True)
class Finding:
    """Plain data, so that it can be cached."""

    verdict: Verdict
    detail: str = ""
    hunk: str = ""
    """With `found`, for a conflict: what did not fit, and the code that is there now."""
    found: str = ""
    broken_reproducer: bool = False

    @classmethod
    def recalled(cls, data: Any) -> "Finding | None":
        """None if `data` is not what `asdict` gave."""
        try:
            return replace(cls(**data), verdict=Verdict(data["verdict"]))
        except (KeyError, TypeError, ValueError):
            return None


@dataclass(frozen=True)
class Result:
    patch: str
    release: Version
    platform: str
    in_range: bool
    finding: Finding

    @property
    def needs_action(self) -> bool:
        """Just outside its range, a patch is meant to be obsolete."""
        verdict = self.finding.verdict
        if verdict in (Verdict.CONFLICT, Verdict.INEFFECTIVE, Verdict.NEEDED):
            return True
        return self.in_range and (verdict == Verdict.OBSOLETE or self.finding.broken_reproducer)

    def as_json(self) -> dict[str, object]:
        return {
            "patch": self.patch,
            "release": str(self.release),
            **asdict(self.finding),
            "platform": self.platform,
            "in_range": self.in_range,
            "needs_action": self.needs_action,
        }
