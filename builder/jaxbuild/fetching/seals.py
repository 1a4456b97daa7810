"""Noticing that a folder in the cache has lost a file, or a part of one, since it was made."""

import json
import os
from pathlib import Path

_SEAL = ".jaxbuild-seal.json"


def seal(folder: Path) -> None:
    """Record each file's size. Hashing half a gigabyte on each use would cost too much."""
    sizes = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for path in (Path(parent, name) for name in files):
            sizes[path.relative_to(folder).as_posix()] = path.lstat().st_size
    (folder / _SEAL).write_text(json.dumps(sizes), encoding="utf-8")


def is_intact(folder: Path) -> bool:
    """Files that have been added since, such as bytecode, do not count."""
    try:
        sizes = json.loads((folder / _SEAL).read_bytes())
        return all(os.lstat(f"{folder}/{name}").st_size == size for name, size in sizes.items())
    except (OSError, ValueError, AttributeError):
        return False
