"""Writing a diff without replacing anything that the user wrote."""

import hashlib
from itertools import count
from pathlib import Path

from jaxbuild.errors import BadInput
from jaxbuild.support.files import is_readable, write_text


def check_replaceable(path: Path) -> None:
    if not _is_replaceable(path):
        raise BadInput(
            f"{path} exists. It has been edited, or `jaxbuild bisect` did not write it.",
            "Move it, or name another file with --out.",
        )


def write_diff(wanted: Path, text: str) -> Path:
    """If `wanted` must be kept, the diff gets a number in its name."""
    path, numbers = wanted, count(2)
    while not _is_replaceable(path):
        path = wanted.with_stem(f"{wanted.stem}-{next(numbers)}")
    write_text(path, f"{_first_line(text.encode())}\n{text}")
    return path


def _is_replaceable(path: Path) -> bool:
    if path.is_symlink():
        return False
    if not is_readable(path):
        return not path.exists()
    first, _, rest = path.read_bytes().partition(b"\n")
    return first == _first_line(rest).encode()


def _first_line(rest: bytes) -> str:
    """Any edit makes it wrong."""
    return f"From: jaxbuild bisect (sha256 {hashlib.sha256(rest).hexdigest()[:16]})"
