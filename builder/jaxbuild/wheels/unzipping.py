"""A zip's members, as stored or inflated. zipfile reads the directory but has no raw access."""

import stat
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, cast

from jaxbuild.wheels.limits import Admission, Damaged, Guarded

CHUNK = 1 << 20
LOCAL_HEADER = struct.Struct("<4s5H3L2H")
LOCAL_SIGNATURE = b"PK\x03\x04"
UTF8_FLAG = 0x800

_ENCRYPTED_FLAGS = 0x41

_inflater: Any
try:
    # Over twice as fast as zlib. It only reads, so no output depends on which one is there.
    from isal import isal_zlib as _inflater
except ImportError:
    _inflater = zlib


@dataclass(frozen=True, slots=True)
class Entry:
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
        self.entries: dict[str, Entry] = {}
        self._spans: dict[str, tuple[int, int]] = {}
        try:
            with zipfile.ZipFile(cast(IO[bytes], Guarded(stream))) as archive:
                infos, end = archive.infolist(), archive.start_dir
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OverflowError) as error:
            stream.seek(0)
            cut = stream.read(4) == LOCAL_SIGNATURE
            raise Damaged("it is cut short or damaged" if cut else "it is not a zip") from error
        admission = Admission()
        for info in infos:
            # `filename` depends on the host's path separator and on Python's version.
            name = info.orig_filename
            admission.admit(name.removesuffix("/"), info.file_size, is_folder=name.endswith("/"))
            if not name.endswith("/"):
                self.entries[name] = _entry(name, info)
        for info in sorted(infos, key=lambda info: -info.header_offset):
            if not 0 <= info.header_offset <= end - info.compress_size - LOCAL_HEADER.size:
                raise Damaged(f"{info.orig_filename} overlaps another member")
            self._spans[info.orig_filename] = (info.header_offset, end)
            end = info.header_offset

    def stored(self, entry: Entry) -> Iterator[bytes]:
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

    def content(self, entry: Entry) -> Iterator[bytes]:
        """The member's content, in bounded pieces, and never more than it was declared to be."""
        size = crc = 0
        for chunk in self._inflated(entry) if entry.deflated else self.stored(entry):
            size += len(chunk)
            if size > entry.size:
                raise Damaged(f"{entry.name} expands past its declared size")
            crc = _inflater.crc32(chunk, crc)
            yield chunk
        if (size, crc) != (entry.size, entry.crc):
            raise Damaged(f"{entry.name} does not match its checksum")

    def _inflated(self, entry: Entry) -> Iterator[bytes]:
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
            raise Damaged(f"{entry.name} cannot be inflated") from error
        if entry.stored_size and not inflater.eof:
            raise Damaged(f"{entry.name} is cut short")

    def _read(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._stream.seek(offset)
            data = self._stream.read(size)
            while len(data) < size and (more := self._stream.read(size - len(data))):
                data += more
        if len(data) < size:
            raise Damaged("it is cut short")
        return data


def _entry(name: str, info: zipfile.ZipInfo) -> Entry:
    mode = info.external_attr >> 16
    if info.flag_bits & _ENCRYPTED_FLAGS:
        raise Damaged(f"{name} is encrypted")
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Damaged(f"{name} is compressed by a method other than deflate")
    if stat.S_IFMT(mode) not in (0, stat.S_IFREG, stat.S_IFLNK):
        raise Damaged(f"{name} is not a regular file")
    deflated = info.compress_type == zipfile.ZIP_DEFLATED
    return Entry(name, info.file_size, info.compress_size, info.CRC, deflated, mode, info.date_time)
