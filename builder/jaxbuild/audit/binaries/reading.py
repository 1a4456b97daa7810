"""Telling a binary by its first bytes, and reading it with the right library."""

import errno
import struct
import warnings
from typing import IO

from jaxbuild.audit.binaries.binary import Binary, Unreadable

_ELF, _PE = b"\x7fELF", b"MZ"
_THIN_MACHO, _FAT_MACHO = b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe\0\0\0"
_OLDEST_JAVA = b"\x2d"


def is_binary(start: bytes) -> bool:
    if start.startswith(_PE):
        header = int.from_bytes(start[0x3C:0x40], "little")
        return start[header : header + 4] == b"PE\0\0"
    # A Java class starts like a universal binary, with its version for the number of parts.
    fat = start.startswith(_FAT_MACHO) and start[7:8] < _OLDEST_JAVA
    return fat or start.startswith((_ELF, _THIN_MACHO))


def read_binary(stream: IO[bytes]) -> list[Binary]:
    """Each reader is imported only for its own format: lief alone takes 45 MB."""
    size = stream.seek(0, 2)
    stream.seek(0)
    start = stream.read(4)
    stream.seek(0)
    if start == _ELF:
        from jaxbuild.audit.binaries.elf import read_elf as read
    elif start.startswith(_PE):
        from jaxbuild.audit.binaries.pe import read_pe as read
    else:
        from jaxbuild.audit.binaries.macho import read_macho as read
    try:
        # lief warns of each number that it has no name for.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return read(stream, size)
    except (struct.error, ArithmeticError, LookupError, ValueError, OSError) as error:
        # EINVAL is a seek to where a damaged header points.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise
        raise Unreadable("cut short or damaged") from error
