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
    used = [packages[0], *(package for package in packages[1:] if package.file in givers)]
    texts = license_files(used, licenses)
    texts[NOTICE] = notice(used, bundle.libraries, binaries.EDITS).encode()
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
    return out, builder(used, bundle.libraries)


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


def license_files(packages: Sequence[CondaPackage], texts: Mapping[str, bytes]) -> dict[str, bytes]:
    """By their paths in the wheel's licenses folder.

    `texts` holds the licences that packages name but leave out, by the start of their SPDX names.
    """
    files: dict[str, bytes] = {}
    for package in packages:
        named = re.split(r"[\s()]+", _license(package))
        own = {
            name[match.end() :]: file.read_bytes()
            for name, file in package.files.items()
            if (match := LICENSES.match(name))
        } | {
            f"{spdx}.txt": text
            for spdx, text in texts.items()
            if any(word.startswith(spdx) for word in named)
        }
        # GCC's packages have only the exception to the GPL, which is a twentieth of its length.
        whole = any(b"GENERAL PUBLIC LICENSE" in text for text in own.values())
        if not own or (_COPYLEFT.search(_license(package)) and not whole):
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
        if _COPYLEFT.search(_license(package)) and not sources:
            raise BuildFailed(
                f"{package.file} does not say where its source is, as its licence requires.",
                "Choose another date for conda.as_of in the recipe.",
            )
        facts = [
            ("Package", f"{package.file} (sha256 {package.sha256})"),
            ("Licence", _license(package)),
            *(("Source", url) for url in sources),
            *(("Build recipe", url) for url in _feedstock(package)),
            *(("File", f"{f.path} (was {f.original})") for f in libraries if f.package is package),
        ]
        lines += [f"{package.name} {package.version}", *(f"  {k}: {v}" for k, v in facts), ""]
    return "\n".join(lines)


def builder(packages: Sequence[CondaPackage], libraries: Sequence[BundledLibrary]) -> Builder:
    return Builder(BUILDER, tuple(_component(package, libraries) for package in packages))


def _component(package: CondaPackage, libraries: Sequence[BundledLibrary]) -> dict[str, object]:
    """A package in CycloneDX's terms, with a component for each of its bundled files."""
    place = {"build": package.index["build"], "channel": BUILDER, "subdir": package.index["subdir"]}
    purl = f"pkg:conda/{package.name}@{quote(package.version, safe='')}?{urlencode(place)}"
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
        "externalReferences": [
            *({"type": "source-distribution", "url": url} for url in _sources(package)),
            *({"type": "build-meta", "url": url} for url in _feedstock(package)),
        ],
        "components": [
            {"type": "file", "name": library.path, "version": package.version}
            for library in libraries
            if library.package is package
        ],
    }


def _license(package: CondaPackage) -> str:
    return str(package.index.get("license") or package.about.get("license") or "not stated")


def _sources(package: CondaPackage) -> list[str]:
    recipes = (package.files[name] for name in RECIPES if name in package.files)
    text = next((file.read_text("utf-8", "replace") for file in recipes), "")
    block = _SOURCE_BLOCK.search(text)
    return list(dict.fromkeys(re.findall(r"(?:https?|ftp)://[^\s'\"]+", block[2] if block else "")))


def _feedstock(package: CondaPackage) -> list[str]:
    """Packages say which commit built them from 2023 on."""
    extra = package.about.get("extra") or {}
    if not (extra.get("remote_url") and extra.get("sha")):
        return []
    return [f"{extra['remote_url'].removesuffix('.git')}/tree/{extra['sha']}"]
