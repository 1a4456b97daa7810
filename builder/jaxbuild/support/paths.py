"""Renaming, long paths and new folders, done so that they work on Windows too.

Every kit has a copy of this module, so it needs only Python 3.8's standard library.
"""

from __future__ import annotations

import ntpath
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

IS_WINDOWS = sys.platform == "win32"
_SECONDS_OF_PATIENCE = 10
_NO_LIMIT = "\\\\?\\"
_NOT_EMPTY = 145  # Windows' error for a folder whose deleted files are still open somewhere.


def patiently(action: Callable[[], object]) -> None:
    """Windows refuses to move or delete a file while a virus scanner has it open, so wait."""
    deadline = time.monotonic() + _SECONDS_OF_PATIENCE
    pause = 0.01
    while True:
        try:
            action()
            return
        except OSError as error:
            is_held = (
                isinstance(error, PermissionError) or getattr(error, "winerror", 0) == _NOT_EMPTY
            )
            if not (IS_WINDOWS and is_held) or time.monotonic() > deadline:
                raise
        time.sleep(pause)
        pause = min(2 * pause, 0.5)


def rename(source: Path, target: Path) -> Path:
    """Every rename goes through this. It replaces a file that is at `target`."""
    patiently(lambda: source.replace(target))
    return target


def long_path(path: Path) -> Path:
    """The same place, spelled so that what lies under it may pass Windows' 260 characters.

    It is only for this process's own use, since many programs do not take that spelling.
    """
    return Path(without_limit(str(path))) if IS_WINDOWS else path


def without_limit(windows_path: str) -> str:
    if windows_path.startswith(_NO_LIMIT):
        return windows_path
    whole = ntpath.abspath(windows_path)
    if whole.startswith("\\\\"):
        return f"{_NO_LIMIT}UNC{whole[1:]}"
    return _NO_LIMIT + whole


def new_folder(parent: Path, prefix: str = "") -> Path:
    """Unlike `tempfile`, this tries once. On Windows that one retries a refusal for hours."""
    folder = parent / f"{prefix}{os.urandom(5).hex()}"
    # On Windows, a private folder would shut out other users from what is later moved out of it.
    folder.mkdir(mode=0o777 if IS_WINDOWS else 0o700)
    return folder


def try_writing(folder: Path, data: bytes = b"") -> None:
    """Raises OSError unless a file with this data can be made in the folder. It leaves nothing."""
    trial = folder / f".jaxbuild-{os.getpid()}-{os.urandom(6).hex()}.tmp"
    file = trial.open("xb")
    try:
        with file:
            file.write(data)
    finally:
        patiently(lambda: trial.unlink(missing_ok=True))
