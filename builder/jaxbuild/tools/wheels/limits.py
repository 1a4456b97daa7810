"""What any archive may hold. The limits are well above real use."""

import re
import unicodedata
from typing import IO

MAX_MEMBERS = 500_000
MAX_MEMBER_BYTES = 8 << 30
MAX_TOTAL_BYTES = 16 << 30
MAX_HEADER_BYTES = 32 << 20
"""For what must be held in memory: a zip's directory, a tar header, METADATA or RECORD."""
MAX_READ_BYTES = 256 << 20
"""For a member that is read whole, as a patch does."""
MAX_NAME_LENGTH = 1024

# Absolute, on a drive, with a backslash or a control character, or with an empty or dotted part.
_UNSAFE = re.compile(r"[\\\x00-\x1f]|(?:^|/)(?:[A-Za-z]:|(?:\.|\.\. *|)(?:/|$))")


class Damaged(Exception):
    """An archive, or a binary in one, cannot be used. The text says why, such as "it has ..."."""


def size_text(size: int) -> str:
    if size >= 1 << 30:
        return f"{size / (1 << 30):.3g} GiB"
    return f"{size / (1 << 20):.3g} MiB"


class Admission:
    """Admits an archive's members one by one, and raises Damaged at the first that is unsafe."""

    def __init__(self) -> None:
        self._files: dict[str, str] = {}
        self._folders: set[str] = set()
        self._members = 0
        self._total = 0

    def admit(self, name: str, size: int, *, is_folder: bool = False) -> None:
        if len(name) > MAX_NAME_LENGTH:
            raise Damaged(f"the name {name[:60]!r}... is over {MAX_NAME_LENGTH} characters long")
        if _UNSAFE.search(name):
            raise Damaged(f"the name {name!r} is not a plain path inside it")
        self._count(name, size)
        # Windows and macOS would put names that differ only in case or accent form in one file.
        key = unicodedata.normalize("NFC", name).lower()
        if not is_folder:
            if key in self._files:
                other = self._files[key]
                if other == name:
                    raise Damaged(f"it has {name} twice")
                raise Damaged(f"it has both {other} and {name}")
            if key in self._folders:
                raise Damaged(f"it has {name} as both a file and a folder")
            self._files[key] = name
            key = key.rpartition("/")[0]
        while key and key not in self._folders:
            if key in self._files:
                raise Damaged(f"it has {self._files[key]} as both a file and a folder")
            self._folders.add(key)
            key = key.rpartition("/")[0]

    def _count(self, name: str, size: int) -> None:
        self._members += 1
        self._total += size
        if max(self._members, len(self._folders)) > MAX_MEMBERS:
            raise Damaged(f"it has more than {MAX_MEMBERS:,} files")
        if not 0 <= size <= MAX_MEMBER_BYTES:
            raise Damaged(f"{name} unpacks to more than the limit of {size_text(MAX_MEMBER_BYTES)}")
        if self._total > MAX_TOTAL_BYTES:
            raise Damaged(f"it unpacks to more than the limit of {size_text(MAX_TOTAL_BYTES)}")


class Guarded:
    """A stream for zipfile and tarfile, which read as much as a header tells them to."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.seek = stream.seek
        self.seekable = stream.seekable
        self.tell = stream.tell

    def read(self, size: int = -1) -> bytes:
        if size > MAX_HEADER_BYTES:
            raise Damaged(f"its headers are over the limit of {size_text(MAX_HEADER_BYTES)}")
        return self._stream.read(size)
