"""Unpacking an sdist or a source archive, which may be a tar.gz or a zip."""

import gzip
import os
import shutil
import stat
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, Literal, cast

from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import temporary_folder
from jaxbuild.support.paths import rename
from jaxbuild.support.text import unreadable
from jaxbuild.tools.wheels.limits import (
    MAX_HEADER_BYTES,
    MAX_NAME_LENGTH,
    MAX_READ_BYTES,
    Admission,
    Damaged,
    Guarded,
    size_text,
)
from jaxbuild.tools.wheels.zip_format import CHUNK, ZipReader

# tarfile lets the last two through for a bad number, and for an endless chain of headers.
_BROKEN_TAR = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, RecursionError)


@dataclass(frozen=True)
class _Member:
    name: str
    kind: Literal["folder", "file", "symlink", "hardlink"]
    mode: int = 0
    content: Iterable[bytes] = ()
    target: str = ""


def unpack(archive: Path, folder: Path) -> Path:
    """Put the archive's one top folder in `folder`, whole or not at all, and return it."""
    with _open_archive(archive) as members:
        folder.mkdir(parents=True, exist_ok=True)
        with temporary_folder(folder, ".") as scratch:
            top = _extract(members, scratch.resolve())
            return rename(top, folder / top.name)


def files_in(archive: Path) -> dict[str, bytes]:
    """An sdist's regular files, by their paths from its top folder, without touching the disk."""
    files: dict[str, bytes] = {}
    total = 0
    with _open_archive(archive) as members:
        for member in members:
            if member.kind != "file":
                continue
            chunks = []
            for chunk in member.content:
                total += len(chunk)
                if total > MAX_READ_BYTES:
                    raise Damaged(f"it expands past {size_text(MAX_READ_BYTES)}, an sdist's limit")
                chunks.append(chunk)
            files[member.name.partition("/")[2]] = b"".join(chunks)
    return files


@contextmanager
def _open_archive(archive: Path) -> Iterator[Iterator[_Member]]:
    try:
        stream = archive.open("rb")
    except OSError as error:
        raise unreadable(archive, error) from error
    with stream:
        try:
            yield _members(stream)
        except (Damaged, *_BROKEN_TAR) as error:
            reason = error if isinstance(error, Damaged) else "it is cut short or damaged"
            raise BadInput(
                f"{archive.name} is not a usable archive: {reason}.",
                "Download it again, or ask its maker for an undamaged copy.",
            ) from error


def _members(stream: IO[bytes]) -> Iterator[_Member]:
    start = stream.read(2)
    stream.seek(0)
    if start == b"PK":
        return _zip_members(stream)
    if start == b"\x1f\x8b":
        return _tar_members(stream)
    raise Damaged("it is neither a tar.gz nor a zip")


def _zip_members(stream: IO[bytes]) -> Iterator[_Member]:
    reader = ZipReader(stream)
    for entry in reader.entries.values():
        if not stat.S_ISLNK(entry.mode):
            yield _Member(entry.name, "file", entry.mode, reader.content(entry))
        elif entry.size > MAX_NAME_LENGTH:
            raise Damaged(f"the link {entry.name} has no usable target")
        else:
            target = b"".join(reader.content(entry)).decode(errors="replace")
            yield _Member(entry.name, "symlink", target=target)


def _tar_members(stream: IO[bytes]) -> Iterator[_Member]:
    admission = Admission()
    sizes: dict[str, int] = {}
    with (
        gzip.GzipFile(fileobj=stream) as plain,
        tarfile.TarFile(
            fileobj=cast(IO[bytes], Guarded(cast(IO[bytes], plain))), encoding="utf-8"
        ) as tar,
    ):
        for info in tar:
            name = info.name.removeprefix("./")
            if name == "." and info.isdir():
                continue
            if info.islnk() and info.linkname not in sizes:
                raise Damaged(f"the link {name} does not lead to a file before it")
            size = sizes[info.linkname] if info.islnk() else info.size
            admission.admit(name, size, is_folder=info.isdir())
            if info.isdir():
                yield _Member(name, "folder")
            elif info.issym():
                yield _Member(name, "symlink", target=info.linkname)
            elif info.islnk():
                yield _Member(name, "hardlink", target=info.linkname.removeprefix("./"))
            else:
                source = tar.extractfile(info) if info.isreg() else None
                if not source:
                    raise Damaged(f"{name} is not a regular file")
                sizes[info.name] = size
                chunks = iter(partial(source.read, CHUNK), b"")
                yield _Member(name, "file", info.mode, chunks)
        # tarfile takes a broken header for the end, and gzip's checksum comes last.
        rest = plain.read(MAX_HEADER_BYTES)
        if rest.strip(b"\0") or plain.read(1):
            raise Damaged("it is cut short or damaged")


def _extract(members: Iterable[_Member], root: Path) -> Path:
    links: dict[Path, str] = {}
    for member in members:
        path = root / member.name
        folder = path if member.kind == "folder" else path.parent
        folder.mkdir(parents=True, exist_ok=True)
        if member.kind == "file":
            with path.open("xb") as stream:
                stream.writelines(member.content)
            is_executable = member.mode & stat.S_IXUSR
            path.chmod(0o755 if is_executable else 0o644)
        elif member.kind == "hardlink":
            shutil.copy(root / member.target, path)
        elif member.kind == "symlink":
            links[path] = member.target
    tops = list(root.iterdir())
    if len(tops) != 1 or not tops[0].is_dir():
        raise Damaged("it does not hold exactly one folder")
    _make_links(links, tops[0])
    return tops[0]


def _make_links(links: dict[Path, str], top: Path) -> None:
    """Links come last, so that nothing is ever written through one."""
    for path, target in links.items():
        if "\0" in target or PureWindowsPath(target).anchor or not path.is_relative_to(top):
            raise _link_leads_out(path, target, top)
    copies = set()
    for path, target in links.items():
        if not _try_symlink(path, target):
            copies.add(path)
    # One link can lead out by way of another, so each is followed once all are there.
    for path, target in links.items():
        source = Path(os.path.realpath(path.parent / target))
        if not source.is_relative_to(top):
            raise _link_leads_out(path, target, top)
        if path in copies and source.is_file():
            shutil.copy(source, path)
        elif path in copies and source.is_dir() and not path.is_relative_to(source):
            shutil.copytree(source, path)


def _try_symlink(path: Path, target: str) -> bool:
    """False where links take a right that the user lacks, as on Windows."""
    try:
        path.symlink_to(Path(target), target_is_directory=(path.parent / target).is_dir())
    except (OSError, NotImplementedError):
        return False
    return True


def _link_leads_out(path: Path, target: str, top: Path) -> Damaged:
    return Damaged(f"the link {path.relative_to(top.parent).as_posix()} leads out, to {target!r}")
