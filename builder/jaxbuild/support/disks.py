"""Finding out whether a disk is full, and which one."""

import errno
import io
import os
import shutil
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_WINDOWS_WORDS = "not enough space on the disk"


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
