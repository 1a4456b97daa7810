"""Writing a zip whose every byte is decided here, and not by zipfile, zlib or the host."""

import hashlib
import struct
from collections.abc import Iterable
from typing import IO

from jaxbuild.wheels.unzipping import LOCAL_HEADER, LOCAL_SIGNATURE, UTF8_FLAG, Entry

# Some readers take 32-bit fields as signed, so zip64 starts at 2 GiB, as it does in zipfile.
ZIP64_BYTES = (1 << 31) - 1
ZIP64_MEMBERS = 0xFFFF

_CENTRAL_HEADER = struct.Struct("<4s6H3L5H2L")
_END = struct.Struct("<4s4H2LH")
_END64 = struct.Struct("<4sQ2H2L4Q")
_LOCATOR64 = struct.Struct("<4sLQL")
_SEE_ZIP64 = 0xFFFFFFFF
_UNIX = 3 << 8
_VERSION, _VERSION64 = 20, 45


class ZipWriter:
    """Sizes are known beforehand, so it never seeks, and hashes the file as it goes."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._hash = hashlib.sha256()
        self._offset = 0
        self._directory: list[bytes] = []

    def add(self, entry: Entry, stored: Iterable[bytes]) -> None:
        """`stored` is already deflated, if the entry says so."""
        name = entry.name.encode()
        large = max(entry.size, entry.stored_size) > ZIP64_BYTES
        far = self._offset > ZIP64_BYTES
        version = _VERSION64 if large or far else _VERSION
        year, month, day, hour, minute, second = entry.date_time
        shared = (
            version,
            0 if name.isascii() else UTF8_FLAG,
            8 if entry.deflated else 0,
            hour << 11 | minute << 5 | second // 2,
            (year - 1980) << 9 | month << 5 | day,
            entry.crc,
            *((_SEE_ZIP64, _SEE_ZIP64) if large else (entry.stored_size, entry.size)),
            len(name),
        )
        sizes = [entry.size, entry.stored_size] if large else []
        extra = _zip64_field([*sizes, self._offset] if far else sizes)
        place = (entry.mode << 16, _SEE_ZIP64 if far else self._offset)
        central = (b"PK\x01\x02", _UNIX | version, *shared, len(extra), 0, 0, 0, *place)
        self._directory.append(_CENTRAL_HEADER.pack(*central) + name + extra)
        extra = _zip64_field(sizes)
        self._write(LOCAL_HEADER.pack(LOCAL_SIGNATURE, *shared, len(extra)) + name + extra)
        for chunk in stored:
            self._write(chunk)

    def finish(self) -> str:
        """Write the directory, and return the whole file's sha256."""
        start, count = self._offset, len(self._directory)
        self._write(b"".join(self._directory))
        end, size = self._offset, self._offset - start
        if count >= ZIP64_MEMBERS or end > ZIP64_BYTES:
            head = (b"PK\x06\x06", _END64.size - 12, _VERSION64, _VERSION64, 0, 0)
            self._write(_END64.pack(*head, count, count, size, start))
            self._write(_LOCATOR64.pack(b"PK\x06\x07", 0, end, 1))
            count, start = min(count, 0xFFFF), min(start, _SEE_ZIP64)
        self._write(_END.pack(b"PK\x05\x06", 0, 0, count, count, size, start, 0))
        return self._hash.hexdigest()

    def _write(self, data: bytes) -> None:
        self._stream.write(data)
        self._hash.update(data)
        self._offset += len(data)


def _zip64_field(values: list[int]) -> bytes:
    return struct.pack(f"<2H{len(values)}Q", 1, 8 * len(values), *values) if values else b""
