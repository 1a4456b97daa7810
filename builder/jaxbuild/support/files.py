"""Hashing, writing and deleting files."""

import hashlib
import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from jaxbuild.support.paths import long_path, new_folder, patiently, rename

TEMPORARY = ".jaxbuild-{}.tmp"

# Named for us, because JAXBUILD_CACHE may be a folder that holds other things, and pruning deletes.
CACHE_LAYOUT = "jaxbuild-1"
_PIECE = 1 << 17


def with_home(text: str | Path) -> Path:
    """As in a shell, a `~name` that is no user's stays as it is. Path.expanduser would raise."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def is_readable(path: Path) -> bool:
    """Whether this is a file that the user may read. Path.is_file raises in a closed folder."""
    return os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def have_same_bytes(first: Path, second: Path) -> bool:
    """As filecmp does it, but in larger pieces, and never from a memory of earlier answers."""
    with first.open("rb") as one, second.open("rb") as other:
        while True:
            piece = one.read(_PIECE)
            if piece != other.read(_PIECE):
                return False
            if not piece:
                return True


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`, which takes its place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(TEMPORARY.format(f"{os.getpid()}-{os.urandom(6).hex()}"))
    try:
        yield temporary
        rename(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def temporary_folder(parent: Path, prefix: str = "") -> Iterator[Path]:
    """An empty folder in `parent`, deleted afterwards."""
    folder = new_folder(parent, prefix)
    try:
        yield folder
    finally:
        with suppress(OSError):
            remove(folder)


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


def key_of(*parts: object) -> str:
    """An entry's name, from JSON data that determines its content."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def remove(path: Path) -> None:
    """Delete a file or a tree, with any read-only parts."""
    path = long_path(path)
    if path.is_symlink() or not path.is_dir():
        patiently(lambda: path.unlink(missing_ok=True))
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        _make_removable(path)
        patiently(lambda: shutil.rmtree(path))


def _make_removable(tree: Path) -> None:
    """Windows wants each file writable, and other systems each folder."""
    for folder, _, files in os.walk(tree):
        paths = [Path(folder)]
        if os.name == "nt":
            paths += [Path(folder, name) for name in files]
        for path in paths:
            with suppress(OSError):
                path.chmod(stat.S_IRWXU)
