"""Measuring the cache, and deleting what has not been used lately."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jaxbuild.fetching.cache import BOOKKEEPING, Cache, remove

_DAY = 86400
_UNFINISHED = ("scratch", "partial")


@dataclass(frozen=True)
class Entry:
    section: str
    path: Path
    size: int
    last_used: float


def entries(cache: Cache) -> list[Entry]:
    """A file with several links counts once, for the first entry that has it."""
    seen: set[tuple[int, int]] = set()
    found = []
    for path in sorted(cache.root.glob("*/*")):
        if path.parent.name not in BOOKKEEPING:
            size, last_used = 0, 0.0
            for status in _statuses(path):
                size += 0 if (status.st_dev, status.st_ino) in seen else status.st_size
                seen.add((status.st_dev, status.st_ino))
                # Bazel dates some files years ahead.
                if status.st_mtime <= time.time():
                    last_used = max(last_used, status.st_mtime)
            found.append(Entry(path.parent.name, path, size, last_used))
    return found


def prune(cache: Cache, days: float) -> list[Entry]:
    """Delete what has not been used for `days`, and what killed runs left behind."""
    with cache.exclusively():
        limit = time.time() - days * _DAY
        stale = [e for e in entries(cache) if e.last_used <= limit or e.section in _UNFINISHED]
        for entry in stale:
            # Renamed first, so that a kill cannot leave half an entry under its own name.
            with cache.scratch() as scratch:
                remove(entry.path.rename(scratch / "pruned"))
    return stale


def _statuses(path: Path) -> Iterator[os.stat_result]:
    with suppress(OSError):  # Another run may delete it meanwhile.
        yield path.lstat()
        if not path.is_symlink():
            for child in path.iterdir():
                yield from _statuses(child)
