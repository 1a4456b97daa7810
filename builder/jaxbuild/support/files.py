"""Hashing files, and writing them so that a reader never sees half of one."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

TEMPORARY = ".jaxbuild-{}.tmp"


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
