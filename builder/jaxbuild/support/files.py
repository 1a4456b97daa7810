"""Hashing, writing and deleting files, and finding out which disk is full."""

import errno
import hashlib
import io
import json
import os
import shutil
import stat
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

TEMPORARY = ".jaxbuild-{}.tmp"

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_WINDOWS_WORDS = "not enough space on the disk"

# Named for us, because JAXBUILD_CACHE may be a folder that holds other things, and pruning deletes.
CACHE_LAYOUT = "jaxbuild-1"


def with_home(text: str | Path) -> Path:
    """As in a shell, a `~name` that is no user's stays as it is. Path.expanduser would raise."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def is_readable(path: Path) -> bool:
    """Whether this is a file that the user may read. Path.is_file raises in a closed folder."""
    return os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`, which takes its place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(TEMPORARY.format(f"{os.getpid()}-{os.urandom(6).hex()}"))
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def remove_leftovers(folder: Path) -> None:
    """Delete what `replacing` left when it was killed. Call it before writing here.

    Another process that is still running keeps its files.
    """
    others = {str(pid) for pid in psutil.pids() if pid != os.getpid()}
    for leftover in folder.glob(TEMPORARY.format("*")):
        if leftover.name.split("-")[1] not in others:
            leftover.unlink(missing_ok=True)


def remove_with_empty_folders(root: Path, name: str | Path) -> None:
    (root / name).unlink(missing_ok=True)
    with suppress(OSError):  # The first folder that still holds something ends it.
        for folder in Path(name).parents[:-1]:
            (root / folder).rmdir()


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 with the line endings of `text`, whole or not at all."""
    with replacing(path) as temporary:
        temporary.write_bytes(text.encode())


def says_no_room(text: str) -> bool:
    """Whether a program's message has the system's words for a full disk or quota."""
    if _WINDOWS_WORDS in text:
        return True
    return any(os.strerror(code) in text for code in _NO_ROOM)


def is_no_room(error: OSError) -> bool:
    return error.errno in _NO_ROOM or _copy_without_room(error) is not None


def full_folder(error: OSError) -> Path | None:
    """The folder that had no room, if that can be told."""
    # A failed copy names its source first.
    file = error.filename2 or error.filename or _copy_without_room(error) or _open_file(error)
    if not isinstance(file, str | os.PathLike):
        return None
    return _nearest_existing(Path(file).absolute().parent)


@contextmanager
def unnamed_file(folder: Path) -> Iterator[IO[bytes]]:
    """A temporary file that no kill leaves behind. If it has no room, the error has its folder."""
    try:
        with tempfile.TemporaryFile(dir=folder) as stream:
            yield stream
    except OSError as error:
        if is_no_room(error) and not error.filename:
            error.filename = folder / "unnamed"
        raise


def on_same_disk(first: Path, second: Path) -> bool:
    try:
        return _nearest_existing(first).stat().st_dev == _nearest_existing(second).stat().st_dev
    except OSError:
        return False


def _nearest_existing(path: Path) -> Path:
    for candidate in (path, *path.parents):
        if os.path.exists(candidate):  # noqa: PTH110 (Path.exists raises in a closed folder)
            return candidate
    return path


def _copy_without_room(error: OSError) -> str | None:
    """shutil.copytree gathers its failures as text."""
    if isinstance(error, shutil.Error) and error.args and isinstance(error.args[0], list):
        for _, target, reason in error.args[0]:
            if says_no_room(reason):
                return str(target)
    return None


def _open_file(error: OSError) -> object:
    """A failed write names no file, so take the one that the failing code had open for writing."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in reversed(frames):
        for value in reversed(list(frame.f_locals.values())):
            stream = value.buffer if isinstance(value, io.TextIOWrapper) else value
            if isinstance(stream, io.BufferedWriter | io.BufferedRandom):
                return getattr(stream, "name", None)
    return None


def key_of(*parts: object) -> str:
    """An entry's name, from JSON data that determines its content."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def remove(path: Path) -> None:
    """Delete a file or a tree, with any read-only parts."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        _make_removable(path)
        shutil.rmtree(path)


def _make_removable(tree: Path) -> None:
    """Windows wants each file writable, and other systems each folder."""
    for folder, _, files in os.walk(tree):
        paths = [Path(folder)]
        if os.name == "nt":
            paths += [Path(folder, name) for name in files]
        for path in paths:
            with suppress(OSError):
                path.chmod(stat.S_IRWXU)
