"""Telling whether the files of an environment, an interpreter or a Wine prefix are damaged."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from installer.records import InvalidRecordEntry, RecordEntry, parse_record_file

from jaxbuild.support.files import sha256_of, write_text
from jaxbuild.support.paths import long_path
from jaxbuild.tools.cache import is_intact

_DIGEST = ".jaxbuild-digest"
_RECORDS = ".jaxbuild-records.json"
_BYTECODE = ".jaxbuild-bytecode.json"


def is_damaged(entry: Path) -> bool:
    """Whether a file differs from what was installed. It reads them all, so it is slow."""
    try:
        if (entry / _DIGEST).exists() and (entry / _DIGEST).read_bytes() != _digest_of(entry):
            return True
        if (entry / _RECORDS).exists():
            site, always_differed = json.loads((entry / _RECORDS).read_bytes())
            if unlike_records(entry / site) != always_differed:
                return True
    except (OSError, ValueError):
        return True
    return not is_intact(entry)


def note_digest(prefix: Path) -> None:
    """For `is_damaged`, in a new folder that has no RECORD files."""
    (prefix / _DIGEST).write_bytes(_digest_of(prefix))


def note_records(environment: Path, site: Path, differing: list[str]) -> None:
    """For `is_damaged`, in a new environment. Some published wheels have a wrong RECORD."""
    data = [site.relative_to(environment).as_posix(), differing]
    write_text(environment / _RECORDS, json.dumps(data))


def unlike_records(site: Path) -> list[str]:
    """The installed files that are not as any RECORD says. Two packages may both claim a path."""
    site = long_path(site)
    sound: dict[str, bool] = {}
    for info in site.glob("*.dist-info"):
        try:
            rows = list(parse_record_file((info / "RECORD").read_text("utf-8").splitlines()))
        except (OSError, ValueError, InvalidRecordEntry):
            sound[f"{info.name}/RECORD"] = False
            continue
        for path, digest, size in rows:
            if digest and not path.startswith("..") and not sound.get(path):
                sound[path] = _is_as_recorded(site, path, digest, size)
    return sorted(path for path in sound if not sound[path])


def note_bytecode(entry: Path) -> None:
    """Record the bytecode that a run has just written, since no RECORD has its hashes."""
    entry = long_path(entry)
    known = _known_bytecode(entry)
    with suppress(OSError):  # Another run may have pruned the entry.
        new = {name: sha256_of(entry / name) for name in _bytecode_in(entry) if name not in known}
        if new:
            write_text(entry / _BYTECODE, json.dumps(known | new))


def remove_damaged_bytecode(entry: Path) -> bool:
    """Returns whether there was any. Python writes it again."""
    entry = long_path(entry)
    known = _known_bytecode(entry)
    sound = {}
    damaged = []
    for name, sha256 in known.items():
        with suppress(FileNotFoundError):
            if sha256_of(entry / name) == sha256:
                sound[name] = sha256
            else:
                damaged.append(entry / name)
    for file in damaged:
        file.unlink(missing_ok=True)
    if sound != known:
        write_text(entry / _BYTECODE, json.dumps(sound))
    return bool(damaged)


def _known_bytecode(entry: Path) -> dict[str, str]:
    try:
        return dict(json.loads((entry / _BYTECODE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _bytecode_in(entry: Path) -> Iterator[str]:
    for parent, _, files in os.walk(entry):
        if parent.endswith("__pycache__"):
            folder = Path(parent).relative_to(entry).as_posix()
            for name in files:
                if name.endswith(".pyc"):
                    yield f"{folder}/{name}"


def _is_as_recorded(site: Path, path: str, digest: str, size: str) -> bool:
    try:
        with (site / path).open("rb") as file:
            return RecordEntry.from_elements(path, digest, size).validate_stream(file)
    except (OSError, ValueError, InvalidRecordEntry):
        return False


def _digest_of(prefix: Path) -> bytes:
    prefix = long_path(prefix)
    digest = hashlib.sha256()
    for path in sorted(prefix.rglob("*")):
        name = path.relative_to(prefix)
        if "__pycache__" not in name.parts and not path.name.startswith(".jaxbuild"):
            digest.update(ascii([name.parts, path.lstat().st_mode]).encode())
            if path.is_symlink():
                digest.update(bytes(path.readlink()))
            elif path.is_file():
                digest.update(sha256_of(path).encode())
    return digest.digest()
