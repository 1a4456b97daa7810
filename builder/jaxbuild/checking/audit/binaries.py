"""What the audit needs to know of a binary in any format, with its GPU architectures.

Those are read from the headers of nvcc's fat binaries and of clang's bundles, because the vendors'
own readers do not run on every host.
"""

import re
import struct
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO

from jaxbuild.tools.wheels.limits import Damaged

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<L2xHQ")  # Magic, header size, size of the entries.
_ENTRY = struct.Struct("<H2xLQ12xL8xQ")  # Kind, header size, payload size, architecture, flags.
_KINDS = {1: "compute", 2: "sm"}
_ONE_ARCHITECTURE, _ONE_FAMILY = 1 << 20, 1 << 21
_ALIGNMENT = 8

# https://clang.llvm.org/docs/ClangOffloadBundler.html
_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED_BUNDLE = struct.Struct("<4s2H")  # Magic, version, method.
_COMPRESSED_HEADER_SIZES = {1: 20, 2: 24, 3: 32}
_BUNDLE_ALIGNMENT = 1 << 12
_BUNDLE_START = 1 << 18  # Enough for the first compressed block, which has the list of targets.
_TARGET = re.compile(rb"hip(?:v\d)?-\w+-\w+-\w+--?([a-z][a-z0-9-]+)")


@dataclass(frozen=True)
class Binary:
    """One architecture's code. `os` and `arch` are spelled as in platform names."""

    os: str
    arch: str
    is_program: bool
    needs: tuple[str, ...]
    """The libraries without which it does not load."""
    search_paths: tuple[str, ...] = ()
    exports: frozenset[str] | None = None
    """None where symbols are not read."""
    imports: Mapping[str | None, frozenset[str]] = field(default_factory=dict)
    """By library, or under None where any may give the symbol."""
    symbol_versions: frozenset[str] = frozenset()
    """Such as GLIBC_2.27."""
    oldest_macos: tuple[int, ...] = ()
    gpu_code: frozenset[str] = frozenset()
    """Such as sm_80 or gfx942 for machine code, and compute_90 for PTX."""
    executable_stack: bool = False
    faults: tuple[str, ...] = ()
    """Why it never loads."""
    cautions: tuple[str, ...] = ()
    """Why it does not load on some machines."""


Binaries = Sequence[tuple[str, Binary]]
"""Those of one wheel, each with its installed path."""


def gpu_code_in(stream: IO[bytes], sections: Iterable[tuple[str, int, int]]) -> frozenset[str]:
    """Each section has a name, an offset and a size. Windows cuts the name to eight letters."""
    readers = {".nv_fatb": _in_fat_binaries, ".hip_fat": _in_bundles}
    found: set[str] = set()
    for name, start, size in sections:
        read = readers.get(name[:8])
        if read:
            found.update(read(stream, start, start + size))
    return frozenset(found)


def _in_fat_binaries(stream: IO[bytes], start: int, end: int) -> Iterator[str]:
    while start + _CONTAINER.size <= end:
        stream.seek(start)
        magic, header, length = _CONTAINER.unpack(stream.read(_CONTAINER.size))
        if magic != _MAGIC or header < _CONTAINER.size:
            start += _ALIGNMENT
            continue
        yield from _entries(stream, start + header, min(start + header + length, end))
        padding = -(header + length) % _ALIGNMENT
        start += header + length + padding


def _entries(stream: IO[bytes], start: int, end: int) -> Iterator[str]:
    while start + _ENTRY.size <= end:
        stream.seek(start)
        kind, header, payload, number, flags = _ENTRY.unpack(stream.read(_ENTRY.size))
        if header < _ENTRY.size:
            return
        if kind in _KINDS:
            yield f"{_KINDS[kind]}_{number}{_suffix_for(flags)}"
        start += header + payload


def _suffix_for(flags: int) -> str:
    if flags & _ONE_ARCHITECTURE:
        return "a"
    if flags & _ONE_FAMILY:
        return "f"
    return ""


def _in_bundles(stream: IO[bytes], start: int, end: int) -> Iterator[str]:
    for position in range(start, end - len(_BUNDLE), _BUNDLE_ALIGNMENT):
        stream.seek(position)
        data = stream.read(min(_BUNDLE_ALIGNMENT, end - position))
        magic, version, method = _COMPRESSED_BUNDLE.unpack_from(data)
        if magic == b"CCOB" and version in _COMPRESSED_HEADER_SIZES:
            stream.seek(position + _COMPRESSED_HEADER_SIZES[version])
            decompressor = zstd.ZstdDecompressor() if method else zlib.decompressobj()
            try:
                data = decompressor.decompress(stream.read(_BUNDLE_START), _BUNDLE_ALIGNMENT)
            except (zstd.ZstdError, zlib.error) as error:
                raise Damaged("its GPU code is damaged") from error
        if data.startswith(_BUNDLE):
            for target in _TARGET.findall(data):
                yield target.decode()
