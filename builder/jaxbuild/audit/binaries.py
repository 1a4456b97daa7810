"""What the audit needs to know of a binary in any format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


class Unreadable(Exception):
    """The file is too damaged for a loader."""


@dataclass(frozen=True)
class Binary:
    """One architecture's code. `os` and `arch` are spelled as in platform names."""

    os: str
    arch: str
    is_program: bool
    needs: tuple[str, ...]
    """The libraries without which it does not load."""
    search_paths: tuple[str, ...] = ()
    exports: frozenset[str] | None = None
    """None where symbols are not read."""
    imports: Mapping[str | None, frozenset[str]] = field(default_factory=dict)
    """By library, or under None where any may give the symbol."""
    symbol_versions: frozenset[str] = frozenset()
    """Such as GLIBC_2.27."""
    oldest_macos: tuple[int, ...] = ()
    gpu_code: frozenset[str] = frozenset()
    """Such as sm_80 or gfx942 for machine code, and compute_90 for PTX."""
    executable_stack: bool = False
    faults: tuple[str, ...] = ()
    """Why it never loads."""
    cautions: tuple[str, ...] = ()
    """Why it does not load on some machines."""


Binaries = Sequence[tuple[str, Binary]]
"""Those of one wheel, each with its installed path."""
