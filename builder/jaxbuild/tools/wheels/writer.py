"""Writing a changed copy of a wheel.

Untouched members are copied as they lie in the zip, and new ones are not compressed. That is
what makes it fast, and keeps the host's zlib out of the result.
"""

import re
import stat
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import replacing
from jaxbuild.tools.patching.file_trees import Changes, Content
from jaxbuild.tools.wheels.provenance import Provenance, sbom_of, sbom_path, with_version
from jaxbuild.tools.wheels.wheel import Row, Wheel, format_record
from jaxbuild.tools.wheels.zip_format import FIXED_DATE, ZipEntry, ZipWriter

_PLAIN, _EXECUTABLE = stat.S_IFREG | 0o644, stat.S_IFREG | 0o755
_VERSION_FIELD = re.compile(rb"^(Version:)\s*\S+", re.IGNORECASE | re.MULTILINE)


def rewrite_wheel(
    wheel: Wheel,
    out: Path,
    *,
    version: Version,
    changes: Changes,
    provenance: Provenance,
    canonical: bool = False,
) -> str:
    """Write `out`, whole or not at all, and return its sha256.

    `changes` is keyed by the input's paths. `canonical` also removes all that the host which
    built the input left in it: compression, order, dates, modes and line endings.
    """
    members = _members(wheel, version, changes, provenance, canonical)
    file_name = with_version(wheel.path.name, version)
    stem = "-".join(file_name.split("-")[:2])
    with replacing(out) as temporary:
        # Inflating takes longest, so the copy is made meanwhile, and dropped if the input is bad.
        with temporary.open("wb") as stream, ThreadPoolExecutor(1) as thread:
            writing = thread.submit(_write, ZipWriter(stream), wheel, members, stem, canonical)
            wheel.verify()
            sha256 = writing.result()
        _check_result(temporary, file_name)
    return sha256


def _write(
    writer: ZipWriter, wheel: Wheel, members: dict[str, Content | None], stem: str, canonical: bool
) -> str:
    rows: dict[str, Row] = {}
    for path, content in members.items():
        name = _new_path(path, wheel, stem)
        mode = _mode(wheel, path, content, canonical)
        if content:
            writer.add(_new_entry(name, content.data, mode), [content.data])
            rows[name] = Row.of(content.data)
        else:
            entry, chunks = _copy(wheel, path, name, mode, canonical)
            writer.add(entry, chunks)
            rows[name] = replace(wheel.record[path], size=wheel.entries[path].size)
    record = format_record(rows, f"{stem}.dist-info/RECORD")
    writer.add(_new_entry(f"{stem}.dist-info/RECORD", record, _PLAIN), [record])
    return writer.finish()


def _members(
    wheel: Wheel, version: Version, changes: Changes, provenance: Provenance, canonical: bool
) -> dict[str, Content | None]:
    """What to write, in order and by the input's paths. None is a member left as it is."""
    forbidden = sorted(changes.keys() & wheel.unrecorded)
    if forbidden:
        raise BadInput(
            f"A patch changes {forbidden[0]}, which jaxbuild writes itself.",
            "Leave it out of the patch.",
        )
    prefix = f"{wheel.dist_info}/"
    deleted = {path for path, content in changes.items() if not content}
    dropped = deleted.union(wheel.unrecorded)
    added = sorted(changes.keys() - wheel.paths())
    paths = list(wheel.paths()) + added
    members = {path: changes.get(path) for path in paths if path not in dropped}
    for path in [path for path in members if path.startswith(prefix)]:
        if canonical or path == f"{prefix}METADATA":
            content = members[path] or Content(wheel.read(path))
            data = content.data
            if canonical and b"\0" not in data:
                data = data.replace(b"\r\n", b"\n")
            if path == f"{prefix}METADATA":
                data = _VERSION_FIELD.sub(rb"\1 " + str(version).encode(), data, count=1)
            members[path] = replace(content, data=data)
    sbom = sbom_of(wheel.name, version, provenance)
    members[sbom_path(wheel.dist_info, members)] = Content(sbom)
    order = sorted(members) if canonical else list(members)
    # The .dist-info folder goes last, where a reader by ranges gets it with the directory.
    order.sort(key=lambda path: path.startswith(prefix))
    return {path: members[path] for path in order}


def _new_path(path: str, wheel: Wheel, stem: str) -> str:
    """Two folders carry the version in their names."""
    match = re.fullmatch(r"([^/]+)-[^/-]+(\.(?:dist-info|data)/.+)", path)
    if match and canonicalize_name(match[1]) == wheel.name:
        return stem + match[2]
    return path


def _mode(wheel: Wheel, path: str, content: Content | None, canonical: bool) -> int:
    if content and content.executable is not None:
        return _EXECUTABLE if content.executable else _PLAIN
    if path not in wheel.entries:
        return _PLAIN
    if not canonical:
        return wheel.entries[path].mode or _PLAIN
    start = content.data if content else next(wheel.content(path), b"")
    is_script = re.match(r"[^/]+\.data/scripts/", path)
    return _EXECUTABLE if is_script or is_program(start) else _PLAIN


def is_program(start: bytes) -> bool:
    """Windows has no executable bit, so only the content can decide alike on every host."""
    return start.startswith((b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe"))


def _new_entry(name: str, data: bytes, mode: int) -> ZipEntry:
    return ZipEntry(name, len(data), len(data), zlib.crc32(data), False, mode, FIXED_DATE)


def _copy(
    wheel: Wheel, path: str, name: str, mode: int, canonical: bool
) -> tuple[ZipEntry, Iterable[bytes]]:
    entry = replace(wheel.entries[path], name=name, mode=mode)
    if not canonical:
        return entry, wheel.stored(path)
    entry = replace(entry, stored_size=entry.size, deflated=False, date_time=FIXED_DATE)
    return entry, wheel.content(path)


def _check_result(written: Path, file_name: str) -> None:
    """Hold the result to the rules for any input, which a patch's changes may have broken."""
    try:
        Wheel(Path(file_name), written.open("rb")).close()
    except BadInput as error:
        raise BadInput(
            f"With these changes, {error.message}", "Fix the patch that makes that change."
        ) from error
