"""Reading and writing a zip's members as they are stored, which zipfile cannot do."""

import hashlib
import stat
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any, cast

from jaxbuild.tools.wheels.limits import Admission, Damaged, Guarded

CHUNK = 1 << 20
LOCAL_HEADER = struct.Struct("<4s5H3L2H")
LOCAL_SIGNATURE = b"PK\x03\x04"
UTF8_FLAG = 0x800
FIXED_DATE = (1980, 1, 1, 0, 0, 0)
"""The earliest that a zip can hold. Our own members have it, so that a rebuild is the same."""

_ENCRYPTED_FLAGS = 0x41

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

_inflater: Any
try:
    # Over twice as fast as zlib. It only reads, so no output depends on which one is there.
    from isal import isal_zlib as _inflater
except ImportError:
    _inflater = zlib


@dataclass(frozen=True, slots=True)
class ZipEntry:
    """What a zip's directory says of one file."""

    name: str
    size: int
    stored_size: int
    crc: int
    deflated: bool
    mode: int
    """As from stat, or 0 if the zip gives none."""
    date_time: tuple[int, int, int, int, int, int]


class ZipReader:
    """Raises Damaged for a zip that is broken or unsafe. Threads may share one."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._lock = threading.Lock()
        self.entries: dict[str, ZipEntry] = {}
        self._spans: dict[str, tuple[int, int]] = {}
        try:
            with zipfile.ZipFile(cast(IO[bytes], Guarded(stream))) as archive:
                infos, end = archive.infolist(), archive.start_dir
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OverflowError) as error:
            stream.seek(0)
            if stream.read(4) == LOCAL_SIGNATURE:
                raise Damaged("it is cut short or damaged") from error
            raise Damaged("it is not a zip") from error
        admission = Admission()
        for info in infos:
            # `filename` depends on the host's path separator and on Python's version.
            name = info.orig_filename
            admission.admit(name.removesuffix("/"), info.file_size, is_folder=name.endswith("/"))
            if not name.endswith("/"):
                self.entries[name] = _entry(name, info)
        for info in sorted(infos, key=lambda info: -info.header_offset):
            if not 0 <= info.header_offset <= end - info.compress_size - LOCAL_HEADER.size:
                raise Damaged(f"{info.orig_filename} overlaps another file")
            self._spans[info.orig_filename] = (info.header_offset, end)
            end = info.header_offset

    def stored(self, entry: ZipEntry) -> Iterator[bytes]:
        """The member's bytes as they lie in the zip."""
        offset, limit = self._spans[entry.name]
        header = LOCAL_HEADER.unpack(self._read(offset, LOCAL_HEADER.size))
        signature, _, flags, *_, name_size, extra_size = header
        offset += LOCAL_HEADER.size
        name = self._read(offset, name_size) if signature == LOCAL_SIGNATURE else b""
        start = offset + name_size + extra_size
        end = start + entry.stored_size
        encoding = "utf-8" if flags & UTF8_FLAG else "cp437"
        if name.decode(encoding, "replace") != entry.name or end > limit:
            raise Damaged(f"{entry.name} is not where the zip's directory puts it")
        for position in range(start, end, CHUNK):
            yield self._read(position, min(CHUNK, end - position))

    def content(self, entry: ZipEntry) -> Iterator[bytes]:
        """The member's content, in bounded pieces, and never more than it was declared to be."""
        size = crc = 0
        chunks = self._inflated(entry) if entry.deflated else self.stored(entry)
        for chunk in chunks:
            size += len(chunk)
            if size > entry.size:
                raise Damaged(f"{entry.name} expands past its declared size")
            crc = _inflater.crc32(chunk, crc)
            yield chunk
        if (size, crc) != (entry.size, entry.crc):
            raise Damaged(f"{entry.name} does not match its checksum")

    def _inflated(self, entry: ZipEntry) -> Iterator[bytes]:
        inflater = _inflater.decompressobj(-zlib.MAX_WBITS)
        try:
            for pending in self.stored(entry):
                while not inflater.eof:
                    chunk = inflater.decompress(pending, 4 * CHUNK)
                    pending = inflater.unconsumed_tail
                    yield chunk
                    if not pending and len(chunk) < 4 * CHUNK:
                        break
        except _inflater.error as error:
            raise Damaged(f"{entry.name} cannot be decompressed") from error
        if entry.stored_size and not inflater.eof:
            raise Damaged(f"{entry.name} is cut short")

    def _read(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._stream.seek(offset)
            data = self._stream.read(size)
            while len(data) < size:
                more = self._stream.read(size - len(data))
                if not more:
                    raise Damaged("it is cut short")
                data += more
        return data


def _entry(name: str, info: zipfile.ZipInfo) -> ZipEntry:
    mode = info.external_attr >> 16
    if info.flag_bits & _ENCRYPTED_FLAGS:
        raise Damaged(f"{name} is encrypted")
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Damaged(f"{name} is compressed by a method other than deflate")
    if stat.S_IFMT(mode) not in (0, stat.S_IFREG, stat.S_IFLNK):
        raise Damaged(f"{name} is not a regular file")
    deflated = info.compress_type == zipfile.ZIP_DEFLATED
    return ZipEntry(
        name, info.file_size, info.compress_size, info.CRC, deflated, mode, info.date_time
    )


class ZipWriter:
    """Sizes are known beforehand, so it never seeks, and hashes the file as it goes."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._hash = hashlib.sha256()
        self._offset = 0
        self._directory: list[bytes] = []

    def add(self, entry: ZipEntry, stored: Iterable[bytes]) -> None:
        """`stored` is already deflated, if the entry says so."""
        name = entry.name.encode()
        # A number that is too large for its field moves to the header's zip64 field.
        size, stored_size, offset = entry.size, entry.stored_size, self._offset
        large_sizes = []
        if max(size, stored_size) > ZIP64_BYTES:
            large_sizes = [size, stored_size]
            size = stored_size = _SEE_ZIP64
        large_offset = []
        if offset > ZIP64_BYTES:
            large_offset = [offset]
            offset = _SEE_ZIP64
        version = _VERSION64 if large_sizes or large_offset else _VERSION
        flags = 0 if name.isascii() else UTF8_FLAG
        method = zipfile.ZIP_DEFLATED if entry.deflated else zipfile.ZIP_STORED
        year, month, day, hour, minute, second = entry.date_time
        time = hour << 11 | minute << 5 | second // 2
        date = (year - 1980) << 9 | month << 5 | day
        shared = (version, flags, method, time, date, entry.crc, stored_size, size, len(name))

        extra = _zip64_field(large_sizes + large_offset)
        attributes = entry.mode << 16
        central = _CENTRAL_HEADER.pack(
            b"PK\x01\x02", _UNIX | version, *shared, len(extra), 0, 0, 0, attributes, offset
        )
        self._directory.append(central + name + extra)

        extra = _zip64_field(large_sizes)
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
    if not values:
        return b""
    return struct.pack(f"<2H{len(values)}Q", 1, 8 * len(values), *values)
