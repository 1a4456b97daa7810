"""The cache, which several processes can share: storing, checking and pruning its entries.

It is a folder of sections, each a folder of entries. An entry is a file or folder that appears
whole, by a rename, and can be deleted at any time when no run is active.
"""

import functools
import hashlib
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

import platformdirs
from filelock import FileLock, Timeout

from jaxbuild.support.disks import on_same_disk
from jaxbuild.support.errors import MachineLacks
from jaxbuild.support.files import (
    CACHE_LAYOUT,
    key_of,
    remove,
    sha256_of,
    temporary_folder,
    with_home,
    write_text,
)
from jaxbuild.support.paths import IS_WINDOWS, long_path, rename
from jaxbuild.support.text import parse_json

FIRST_USES = "first-uses"
"""The hashes of files that were trusted on first use. Pruning must not reset that trust."""
_BOOKKEEPING = ("locks", "runs", FIRST_USES)
_SEAL = ".jaxbuild-seal.json"
_DAY = 86400
_UNFINISHED = ("scratch", "partial")


@functools.cache
def code_version(*places: str) -> str:
    """For a key, so that no change to the code in these folders or files can meet an old result."""
    package = Path(__file__).parents[1]
    sources: list[Path] = []
    for place in places:
        path = package / place
        found = [path] if path.is_file() else sorted(path.rglob("*.py"))
        if not found:
            raise ValueError(f"jaxbuild has no code at {place}.")
        sources += found
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def mark_used(entry: Path) -> None:
    """Pruning goes by the last use."""
    with suppress(OSError):
        os.utime(entry)


@dataclass(frozen=True)
class Cache:
    root: Path

    @classmethod
    def locate(cls, environ: Mapping[str, str]) -> Self:
        try:
            chosen = environ.get("JAXBUILD_CACHE")
            base = with_home(chosen or platformdirs.user_cache_dir("jaxbuild", appauthor=False))
        except RuntimeError as error:
            raise MachineLacks(
                "This user has no home folder, so there is no place for the cache.",
                "Set JAXBUILD_CACHE to a folder that you can write in.",
            ) from error
        if IS_WINDOWS:
            # Python from the Microsoft Store keeps a new folder of AppData in a place of its own.
            # Other programs need that real place, and only a folder that exists resolves to it.
            with suppress(OSError):
                (base / CACHE_LAYOUT).mkdir(parents=True, exist_ok=True)
                return cls((base / CACHE_LAYOUT).resolve())
        return cls(base.resolve() / CACHE_LAYOUT)

    def folder(self, section: str) -> Path:
        path = self.root / section
        path.mkdir(parents=True, exist_ok=True)
        return path

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Exclude other threads and processes. The system frees the lock of one that is killed."""
        with FileLock(self.folder("locks") / key_of(name)):
            yield

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep pruning away. The first run to arrive clears up after any that were killed."""
        marker = self.folder("runs") / os.urandom(8).hex()
        with ExitStack() as stack:
            with self.lock("runs"):
                if not self._has_runs():
                    with suppress(OSError):
                        remove(self.root / "scratch")
                stack.enter_context(FileLock(marker))
            yield

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        with self.lock("runs"):
            if self._has_runs():
                raise MachineLacks(
                    "Another jaxbuild is using the cache.", "Run this again when it has finished."
                )
            yield

    def _has_runs(self) -> bool:
        for marker in self.folder("runs").iterdir():
            try:
                with FileLock(marker, blocking=False):
                    pass
            except Timeout:
                return True
            marker.unlink(missing_ok=True)
        return False

    def scratch(self) -> AbstractContextManager[Path]:
        """An empty folder on the cache's disk, deleted afterwards."""
        return temporary_folder(self.folder("scratch"))

    def recall(self, section: str, key: str) -> Any:
        """JSON data stored by `remember`, or None if it is absent or damaged."""
        path = self.root / section / f"{key}.json"
        try:
            check, data = parse_json(path.read_bytes())
        except (OSError, ValueError, TypeError):
            return None
        if check != key_of(data):
            return None
        mark_used(path)
        return data

    def remember(self, section: str, key: str, data: object) -> None:
        write_text(self.root / section / f"{key}.json", json.dumps([key_of(data), data]))

    def holds(self, sha256: str, name: str) -> bool:
        return self._path(sha256, name).is_file()

    def find(self, sha256: str, name: str) -> Path | None:
        """The stored file with this content and name. A damaged one counts as absent."""
        path = self._path(sha256, name)
        try:
            if sha256_of(path) != sha256:
                return None
        except OSError:
            return None
        mark_used(path.parent)
        return path

    def store(self, file: Path, sha256: str, name: str) -> Path:
        """Move `file`, which is on the cache's disk and has this hash, into the store."""
        path = self._path(sha256, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return rename(file, path)

    def _path(self, sha256: str, name: str) -> Path:
        # Half of the hash, since a wheel's name is long and Windows paths are short.
        return self.root / "files" / sha256[:32] / name


def disk_is_full(folder: Path | None, environ: Mapping[str, str]) -> MachineLacks:
    """The error for a folder that has no room. The cache is named only if it is on that disk."""
    if folder is None:
        return MachineLacks(
            "The disk is full.", "Free some space on it, and run the command again."
        )
    remedy = "Free some space there, or use a folder on another disk."
    with suppress(MachineLacks):
        cache = Cache.locate(environ)
        if on_same_disk(folder, cache.root):
            remedy = (
                "Free some space, run `jaxbuild cache prune`, or move the cache with "
                "JAXBUILD_CACHE."
            )
        if folder.is_relative_to(cache.root):
            folder = cache.root.parent
    return MachineLacks(f"The disk is full: there is no room in {folder}.", remedy)


def seal(folder: Path, changing: tuple[str, ...] = ()) -> None:
    """Record each file's size. Hashing half a gigabyte on each use would cost too much.

    `changing` has globs of the files that are written in normal use.
    """
    folder = long_path(folder)
    sizes = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for name in files + links:
            path = Path(parent, name)
            inside = path.relative_to(folder).as_posix()
            if not any(fnmatchcase(inside, glob) for glob in changing):
                sizes[inside] = path.lstat().st_size
    (folder / _SEAL).write_text(json.dumps(sizes), encoding="utf-8")


def is_intact(folder: Path) -> bool:
    """Files that have been added since, such as bytecode, do not count."""
    try:
        sizes = parse_json((folder / _SEAL).read_bytes())
        top = f"{long_path(folder)}{os.sep}"  # Joined as text, which is several times as fast.
        return all(
            os.lstat(top + name.replace("/", os.sep)).st_size == size
            for name, size in sizes.items()
        )
    except (OSError, ValueError, AttributeError):
        return False


@dataclass(frozen=True)
class CacheEntry:
    section: str
    path: Path
    size: int
    last_used: float


def entries(cache: Cache) -> list[CacheEntry]:
    """A file with several links counts once, for the first entry that has it."""
    seen: set[tuple[int, int]] = set()
    found = []
    for path in sorted(cache.root.glob("*/*")):
        section = path.parent.name
        if section in _BOOKKEEPING:
            continue
        size, last_used = 0, 0.0
        for status in _statuses(long_path(path)):
            inode = (status.st_dev, status.st_ino)
            if inode not in seen:
                seen.add(inode)
                size += status.st_size
            # Bazel dates some files years ahead.
            if status.st_mtime <= time.time():
                last_used = max(last_used, status.st_mtime)
        found.append(CacheEntry(section, path, size, last_used))
    return found


def prune_cache(cache: Cache, days: float) -> list[CacheEntry]:
    """Delete what has not been used for `days`, and what killed runs left behind."""
    with cache.exclusively():
        limit = time.time() - days * _DAY
        stale = [e for e in entries(cache) if e.last_used <= limit or e.section in _UNFINISHED]
        for entry in stale:
            # Renamed first, so that a kill cannot leave half an entry under its own name.
            with cache.scratch() as scratch:
                remove(rename(entry.path, scratch / "pruned"))
    return stale


def _statuses(path: Path) -> Iterator[os.stat_result]:
    with suppress(OSError):  # Another run may delete it meanwhile.
        yield path.lstat()
        if not path.is_symlink():
            for child in path.iterdir():
                yield from _statuses(child)
