"""Turning conda packages into one self-contained wheel, before any patch or local version."""

import base64
import hashlib
import os
import re
import stat
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import IO

from packaging.tags import Tag
from packaging.version import Version
from zlib_ng import zlib_ng

from jaxbuild.errors import BuildFailed
from jaxbuild.routes.conda import attribution
from jaxbuild.routes.conda.bundle import BinaryFormat, Bundle, make_bundle
from jaxbuild.routes.conda.packages import CondaPackage
from jaxbuild.wheels.provenance import Builder
from jaxbuild.wheels.wheel import Row, format_record, headers_of
from jaxbuild.wheels.writer import is_program
from jaxbuild.wheels.zip_format import FIXED_DATE, ZipEntry, ZipWriter

_LEVEL = 4
_PIECE = 2 << 20
_THREADS = min(os.cpu_count() or 1, 8)


def convert(
    packages: Sequence[CondaPackage],
    licenses: Mapping[str, bytes],
    tag: Tag,
    oldest_system: tuple[int, int],
    folder: Path,
) -> tuple[Path, Builder]:
    """Write a wheel in `folder`, and say what its SBOM is to hold.

    The first package is the project's own. Their unpacked files are edited.
    """
    binaries = _binary_format(tag)
    bundle = make_bundle(packages, binaries)
    for path, needed in bundle.oldest_systems.items():
        if needed > oldest_system:
            raise BuildFailed(
                f"{path} needs version {needed[0]}.{needed[1]} of the system, although its "
                f"package says that it runs on {tag.platform}.",
                "Choose another release, or raise conda.oldest_systems in the recipe.",
            )
    dist_info = _dist_info(bundle, packages[0])
    givers = {library.package.file for library in bundle.libraries}
    used = [packages[0], *(package for package in packages[1:] if package.file in givers)]
    texts = attribution.license_files(used, licenses)
    texts[attribution.NOTICE] = attribution.notice(used, bundle.libraries, binaries.EDITS).encode()
    metadata = bundle.files[f"{dist_info}/METADATA"].read_bytes()
    # The package's own WHEEL file has the tag that upstream's build scripts assume.
    wheel = f"Wheel-Version: 1.0\nGenerator: jaxbuild\nRoot-Is-Purelib: false\nTag: {tag}\n"
    members: dict[str, Path | bytes] = {
        **bundle.files,
        **{f"{dist_info}/licenses/{name}": text for name, text in texts.items()},
        f"{dist_info}/METADATA": _with_license_files(metadata, sorted(texts)),
        f"{dist_info}/WHEEL": wheel.encode(),
    }
    out = folder / f"{dist_info.removesuffix('.dist-info')}-{tag}.whl"
    write_compressed(members, dist_info, out)
    return out, attribution.builder(used, bundle.libraries)


def _binary_format(tag: Tag) -> BinaryFormat:
    if tag.platform.startswith("macosx"):
        from jaxbuild.routes.conda import macho_edits

        return macho_edits
    from jaxbuild.routes.conda import elf_edits

    return elf_edits


def _dist_info(bundle: Bundle, main: CondaPackage) -> str:
    found = [path for path in bundle.files if re.fullmatch(r"[^/]+\.dist-info/METADATA", path)]
    if len(found) != 1:
        raise BuildFailed(
            f"{main.file} has {len(found)} .dist-info folders, and a wheel must have one.",
            "Choose another release.",
        )
    return found[0].removesuffix("/METADATA")


def _with_license_files(metadata: bytes, names: Sequence[str]) -> bytes:
    """Before version 2.4 of the format, this field did not refer to the licenses folder."""
    if Version(headers_of(metadata).get("Metadata-Version", "1.0")) < Version("2.4"):
        return metadata
    fields = "".join(f"License-File: {name}\n" for name in names).encode()
    headers, gap, description = metadata.partition(b"\n\n")
    return headers.rstrip(b"\n") + b"\n" + fields + gap[1:] + description


def write_compressed(members: Mapping[str, Path | bytes], dist_info: str, out: Path) -> None:
    """Write the members in sorted order, and then their RECORD.

    zlib-ng is pinned, and gives the same bytes on every host. The system's zlib may be any version
    of several libraries, and isal's output depends on the CPU.
    """
    rows: dict[str, Row] = {}
    with out.open("wb") as stream, ThreadPoolExecutor(_THREADS) as threads:
        writer = ZipWriter(stream)
        for name, source in sorted(members.items()):
            with source.open("rb") if isinstance(source, Path) else BytesIO(source) as content:
                rows[name] = _add(writer, name, content, threads)
        record = f"{dist_info}/RECORD"
        _add(writer, record, BytesIO(format_record(rows, record)), threads)
        writer.finish()


def _add(writer: ZipWriter, name: str, content: IO[bytes], threads: Executor) -> Row:
    mode = stat.S_IFREG | (0o755 if is_program(content.read(4)) else 0o644)
    content.seek(0)
    sha256, crc = hashlib.sha256(), 0
    pieces: list[Future[bytes]] = []
    for piece in iter(partial(content.read, _PIECE), b""):
        pieces.append(threads.submit(_deflate, piece))
        sha256.update(piece)
        crc = zlib_ng.crc32(piece, crc)
        if len(pieces) > _THREADS:  # Read no further ahead than the threads can take.
            pieces[-_THREADS - 1].result()
    stored = [*(piece.result() for piece in pieces), _deflate(b"", zlib_ng.Z_FINISH)]
    size = content.tell()
    writer.add(ZipEntry(name, size, sum(map(len, stored)), crc, True, mode, FIXED_DATE), stored)
    return Row("sha256", base64.urlsafe_b64encode(sha256.digest()).rstrip(b"=").decode(), size)


def _deflate(piece: bytes, flush: int = zlib_ng.Z_SYNC_FLUSH) -> bytes:
    """Pieces that end on a byte can be joined, so the number of threads changes nothing."""
    compressor = zlib_ng.compressobj(_LEVEL, zlib_ng.DEFLATED, -zlib_ng.MAX_WBITS)
    return compressor.compress(piece) + compressor.flush(flush)
