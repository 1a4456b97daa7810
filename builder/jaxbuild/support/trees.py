"""Files that a patch can read, and the changes that it makes to them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Protocol


class Tree(Protocol):
    """A wheel's members or a folder's files. Paths are relative and use forward slashes."""

    def paths(self) -> Collection[str]: ...

    def read(self, path: str) -> bytes: ...


@dataclass(frozen=True)
class InMemory:
    files: Mapping[str, bytes]

    def paths(self) -> Collection[str]:
        return self.files.keys()

    def read(self, path: str) -> bytes:
        return self.files[path]


@dataclass(frozen=True)
class Content:
    data: bytes
    executable: bool | None = None
    """None keeps the file's mode, and makes a new file not executable."""


Changes = Mapping[str, Content | None]
"""New content by path; None deletes the file."""
