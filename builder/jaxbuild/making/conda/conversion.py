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
from urllib.parse import quote, urlencode

from packaging.tags import Tag
from packaging.version import Version
from zlib_ng import zlib_ng

from jaxbuild.making.conda.bundle import (
    LICENSES,
    RECIPES,
    BinaryFormat,
    Bundle,
    BundledLibrary,
    CondaPackage,
    make_bundle,
)
from jaxbuild.support.errors import BuildFailed
from jaxbuild.tools.wheels.provenance import Builder
from jaxbuild.tools.wheels.wheel import Row, format_record, headers_of
from jaxbuild.tools.wheels.writer import is_program
from jaxbuild.tools.wheels.zip_format import FIXED_DATE, ZipEntry, ZipWriter

_LEVEL = 4
_PIECE = 2 << 20
_THREADS = min(os.cpu_count() or 1, 8)

BUILDER = "conda-forge"
NOTICE = "NOTICE-jaxbuild.txt"

_COPYLEFT = re.compile(r"\b[AL]?GPL")
# The lines that are indented under `source:`, or are items of its list.
_SOURCE_BLOCK = re.compile(r"^( *)source:\n((?:\1[ -].*\n)+)", re.MULTILINE)

_PREFACE = """\
{builder} compiled this wheel's binaries, and jaxbuild made a wheel of them. It is not an official
release of {project} or of {builder}.

jaxbuild changed how the binaries are linked, and none of their machine code:

{edits}
Each package that they come from is listed below. Its licence is in the folder of its name, beside
this file. Its build recipe holds the patches and scripts that {builder} applied to the source. The
package itself has a copy of that recipe in info/recipe.
"""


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
    used = [packages[0]]
    used += [package for package in packages[1:] if package.file in givers]
    texts = license_files(used, licenses)
    texts[NOTICE] = notice(used, bundle.libraries, binaries.EDITS).encode()
    metadata = bundle.files[f"{dist_info}/METADATA"].read_bytes()
    # The package's own WHEEL file has the tag that upstream's build scripts assume.
    wheel = f"Wheel-Version: 1.0\nGenerator: jaxbuild\nRoot-Is-Purelib: false\nTag: {tag}\n"
    members: dict[str, Path | bytes] = dict(bundle.files)
    for name, text in texts.items():
        members[f"{dist_info}/licenses/{name}"] = text
    members[f"{dist_info}/METADATA"] = _with_license_files(metadata, sorted(texts))
    members[f"{dist_info}/WHEEL"] = wheel.encode()
    out = folder / f"{dist_info.removesuffix('.dist-info')}-{tag}.whl"
    write_compressed(members, dist_info, out)
    components = tuple(_component(package, bundle.libraries) for package in used)
    return out, Builder(BUILDER, components)


def _binary_format(tag: Tag) -> BinaryFormat:
    if tag.platform.startswith("macosx"):
        from jaxbuild.making.conda import macho_edits

        return macho_edits
    from jaxbuild.making.conda import elf_edits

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
            content = source.open("rb") if isinstance(source, Path) else BytesIO(source)
            with content:
                rows[name] = _add(writer, name, content, threads)
        record = f"{dist_info}/RECORD"
        _add(writer, record, BytesIO(format_record(rows, record)), threads)
        writer.finish()


def _add(writer: ZipWriter, name: str, content: IO[bytes], threads: Executor) -> Row:
    permissions = 0o755 if is_program(content.read(4)) else 0o644
    content.seek(0)
    sha256 = hashlib.sha256()
    crc = 0
    pieces: list[Future[bytes]] = []
    for piece in iter(partial(content.read, _PIECE), b""):
        pieces.append(threads.submit(_deflate, piece))
        sha256.update(piece)
        crc = zlib_ng.crc32(piece, crc)
        if len(pieces) > _THREADS:  # Read no further ahead than the threads can take.
            pieces[-_THREADS - 1].result()
    stored = [piece.result() for piece in pieces]
    stored.append(_deflate(b"", zlib_ng.Z_FINISH))
    size = content.tell()
    stored_size = sum(map(len, stored))
    mode = stat.S_IFREG | permissions
    writer.add(ZipEntry(name, size, stored_size, crc, True, mode, FIXED_DATE), stored)
    digest = base64.urlsafe_b64encode(sha256.digest()).rstrip(b"=").decode()
    return Row("sha256", digest, size)


def _deflate(piece: bytes, flush: int = zlib_ng.Z_SYNC_FLUSH) -> bytes:
    """Pieces that end on a byte can be joined, so the number of threads changes nothing."""
    compressor = zlib_ng.compressobj(_LEVEL, zlib_ng.DEFLATED, -zlib_ng.MAX_WBITS)
    return compressor.compress(piece) + compressor.flush(flush)


def license_files(packages: Sequence[CondaPackage], texts: Mapping[str, bytes]) -> dict[str, bytes]:
    """By their paths in the wheel's licenses folder.

    `texts` holds the licences that packages name but leave out, by the start of their SPDX names.
    """
    files: dict[str, bytes] = {}
    for package in packages:
        own = {}
        for name, file in package.files.items():
            match = LICENSES.match(name)
            if match:
                own[name[match.end() :]] = file.read_bytes()
        named = re.split(r"[\s()]+", _license(package))
        for spdx, text in texts.items():
            if any(word.startswith(spdx) for word in named):
                own[f"{spdx}.txt"] = text
        # GCC's packages have only the exception to the GPL, which is a twentieth of its length.
        has_the_gpl = any(b"GENERAL PUBLIC LICENSE" in text for text in own.values())
        if not own or (_is_copyleft(package) and not has_the_gpl):
            raise BuildFailed(
                f"{package.file} does not hold the text of its licence ({_license(package)}).",
                "Name a package that has the text under conda.licenses in the recipe.",
            )
        files |= {f"{package.name}/{name}": text for name, text in own.items()}
    return files


def notice(
    packages: Sequence[CondaPackage], libraries: Sequence[BundledLibrary], edits: str
) -> str:
    """The first package is the project's own."""
    lines = [_PREFACE.format(builder=BUILDER, project=packages[0].name, edits=edits)]
    for package in packages:
        sources = _sources(package)
        if _is_copyleft(package) and not sources:
            raise BuildFailed(
                f"{package.file} does not say where its source is, as its licence requires.",
                "Choose another date for conda.as_of in the recipe.",
            )
        lines.append(f"{package.name} {package.version}")
        lines.append(f"  Package: {package.file} (sha256 {package.sha256})")
        lines.append(f"  Licence: {_license(package)}")
        for url in sources:
            lines.append(f"  Source: {url}")
        feedstock = _feedstock_url(package)
        if feedstock:
            lines.append(f"  Build recipe: {feedstock}")
        for library in libraries:
            if library.package is package:
                lines.append(f"  File: {library.path} (was {library.original})")
        lines.append("")
    return "\n".join(lines)


def _component(package: CondaPackage, libraries: Sequence[BundledLibrary]) -> dict[str, object]:
    """A package in CycloneDX's terms, with a component for each of its bundled files."""
    place = {"build": package.index["build"], "channel": BUILDER, "subdir": package.index["subdir"]}
    purl = f"pkg:conda/{package.name}@{quote(package.version, safe='')}?{urlencode(place)}"
    references = [{"type": "source-distribution", "url": url} for url in _sources(package)]
    feedstock = _feedstock_url(package)
    if feedstock:
        references.append({"type": "build-meta", "url": feedstock})
    files = []
    for library in libraries:
        if library.package is package:
            files.append({"type": "file", "name": library.path, "version": package.version})
    return {
        "type": "library",
        "bom-ref": purl,
        "name": package.name,
        "version": package.version,
        "purl": purl,
        "supplier": {"name": BUILDER},
        "hashes": [{"alg": "SHA-256", "content": package.sha256}],
        # By name, because old packages have licences that are not valid SPDX expressions.
        "licenses": [{"license": {"name": _license(package)}}],
        "externalReferences": references,
        "components": files,
    }


def _license(package: CondaPackage) -> str:
    return str(package.index.get("license") or package.about.get("license") or "not stated")


def _is_copyleft(package: CondaPackage) -> bool:
    return _COPYLEFT.search(_license(package)) is not None


def _sources(package: CondaPackage) -> list[str]:
    recipes = [package.files[name] for name in RECIPES if name in package.files]
    if not recipes:
        return []
    block = _SOURCE_BLOCK.search(recipes[0].read_text("utf-8", "replace"))
    if not block:
        return []
    urls = re.findall(r"(?:https?|ftp)://[^\s'\"]+", block[2])
    return list(dict.fromkeys(urls))


def _feedstock_url(package: CondaPackage) -> str | None:
    """Packages say which commit built them from 2023 on."""
    extra = package.about.get("extra") or {}
    if not extra.get("remote_url") or not extra.get("sha"):
        return None
    return f"{extra['remote_url'].removesuffix('.git')}/tree/{extra['sha']}"
