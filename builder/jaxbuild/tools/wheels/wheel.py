"""Opening a wheel, checking it against its RECORD, and refusing one that is broken or unsafe."""

import base64
import csv
import hashlib
import io
import re
import stat
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from email.parser import HeaderParser
from functools import cached_property
from pathlib import Path
from typing import IO, Self

from installer.records import InvalidRecordEntry, parse_record_file
from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from jaxbuild.support.errors import BadInput
from jaxbuild.support.text import unreadable
from jaxbuild.tools.wheels.limits import MAX_HEADER_BYTES, MAX_READ_BYTES, Damaged, size_text
from jaxbuild.tools.wheels.zip_format import ZipEntry, ZipReader

Watch = Callable[[str, Iterator[bytes]], Iterator[bytes]]

_REMEDY = "Download or build it again, or ask its maker for an undamaged copy."
SIGNATURES = ("RECORD.jws", "RECORD.p7s")
"""They sign RECORD, so it cannot list them."""

# The wheel format asks for sha256 or better.
ALGORITHMS = re.compile(r"sha(3_)?(256|384|512)|blake2[bs]")
_WORTH_A_THREAD = 1 << 18


@dataclass(frozen=True, slots=True)
class Row:
    """What RECORD says of one file."""

    algorithm: str
    digest: str
    size: int | None

    @classmethod
    def of(cls, data: bytes) -> Self:
        return cls("sha256", _encode(hashlib.sha256(data).digest()), len(data))

    def matches(self, content: Iterable[bytes], thread: Executor) -> bool:
        """Hash each piece on `thread`, while the next is being inflated."""
        hasher = hashlib.new(self.algorithm)
        size = 0
        pending: Future[None] | None = None
        for chunk in content:
            size += len(chunk)
            if pending:
                pending.result()
            if len(chunk) < _WORTH_A_THREAD:
                hasher.update(chunk)
            else:
                pending = thread.submit(hasher.update, chunk)
        if pending:
            pending.result()
        return self.size in (None, size) and self.digest == _encode(hasher.digest())


class Wheel:
    """An open wheel. With `stream`, which is closed with the wheel, `path` only gives its name."""

    def __init__(self, path: Path, stream: IO[bytes] | None = None) -> None:
        self.path = path
        self._verifying = threading.Lock()
        self._problems: list[str] | None = None
        with ExitStack() as on_failure, self._damage_as_bad_input():
            self._stream = on_failure.enter_context(stream or _open(path))
            self.name, self.version, self.tags = _parse_name(path)
            self._zip = ZipReader(self._stream)
            for entry in self.entries.values():
                if stat.S_ISLNK(entry.mode):
                    raise Damaged(f"{entry.name} is a link")
            self.dist_info = self._find_dist_info()
            self.metadata = self.read(f"{self.dist_info}/METADATA", MAX_HEADER_BYTES)
            self.metadata_version = self._declared_version()
            on_failure.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stream.close()

    @property
    def mislabelled(self) -> bool:
        """Whether the file name and METADATA differ in their label, so that pip refuses it."""
        return self.version != self.metadata_version

    @property
    def entries(self) -> Mapping[str, ZipEntry]:
        return self._zip.entries

    @cached_property
    def record(self) -> Mapping[str, Row]:
        with self._damage_as_bad_input():
            return parse_record(self.read(f"{self.dist_info}/RECORD", MAX_HEADER_BYTES))

    @property
    def unrecorded(self) -> Collection[str]:
        """The paths that RECORD cannot hold a hash for."""
        return [f"{self.dist_info}/{name}" for name in ("RECORD", *SIGNATURES)]

    def paths(self) -> Collection[str]:
        return self.entries.keys()

    def read(self, path: str, limit: int = MAX_READ_BYTES) -> bytes:
        if self.entries[path].size > limit:
            raise BadInput(
                f"{self.path.name}: {path} is over the limit of {size_text(limit)} for a file "
                "that is read into memory.",
                "A patch cannot edit such a file. If none tries to, the wheel is damaged.",
            )
        return b"".join(self.content(path))

    def is_executable(self, path: str) -> bool:
        return bool(self.entries[path].mode & stat.S_IXUSR)

    def content(self, path: str) -> Iterator[bytes]:
        """A member of any size, in pieces."""
        with self._damage_as_bad_input():
            yield from self._zip.content(self.entries[path])

    def stored(self, path: str) -> Iterator[bytes]:
        """A member in pieces, still compressed."""
        with self._damage_as_bad_input():
            yield from self._zip.stored(self.entries[path])

    def start_verifying(self) -> None:
        """Let the slowest part of a rewrite run beside other work. `verify` waits for it."""

        def quietly() -> None:
            with suppress(Exception):  # `verify` meets it again, and reports it.
                self.verify()

        threading.Thread(target=quietly, daemon=True).start()

    def verify(self) -> None:
        """Check every member against RECORD, and name all that are wrong."""
        with self._verifying:
            if self._problems is None:
                self._problems = self.record_problems()
        if self._problems:
            listed = "".join(f"\n  {problem}" for problem in self._problems)
            raise BadInput(f"{self.path.name} does not match its RECORD:{listed}", _REMEDY)

    def record_problems(self, watch: Watch = lambda path, content: content) -> list[str]:
        """Each member's content passes through `watch`, so that others need not inflate it too."""
        exempt = self.unrecorded
        paths = [path for path in self.entries if path not in exempt]
        absent = [path for path in self.record if path not in self.entries and path not in exempt]
        with ThreadPoolExecutor(1) as thread:
            found = [self._problem(path, watch, thread) for path in paths]
        problems = [problem for problem in found if problem]
        return problems + [f"{path} is in RECORD but missing" for path in absent]

    def _problem(self, path: str, watch: Watch, thread: Executor) -> str | None:
        row = self.record.get(path)
        content = watch(path, self._zip.content(self.entries[path]))
        try:
            if row and ALGORITHMS.fullmatch(row.algorithm):
                sound = row.matches(content, thread)
                return None if sound else f"{path} differs from its hash or size in RECORD"
            for _ in content:  # Reading it finds any damage, and lets `watch` see it.
                pass
        except Damaged as damage:
            return str(damage)
        if row:
            return f"{path} has no sha256 or stronger hash in RECORD"
        return f"{path} is not in RECORD"

    def _find_dist_info(self) -> str:
        tops = {path.partition("/")[0] for path in self.entries if "/" in path}
        found = sorted(top for top in tops if top.endswith(".dist-info"))
        if len(found) != 1:
            raise Damaged(f"it has {len(found)} .dist-info folders, and must have one")
        dist_info = found[0]
        project = dist_info.removesuffix(".dist-info").rpartition("-")[0]
        if canonicalize_name(project) != self.name:
            raise Damaged(f"it is named {self.name} but holds {dist_info}")
        for name in ("METADATA", "WHEEL", "RECORD"):
            if f"{dist_info}/{name}" not in self.entries:
                raise Damaged(f"it has no {dist_info}/{name}")
        return dist_info

    def _declared_version(self) -> Version:
        headers = headers_of(self.metadata)
        name = headers.get("Name", "").strip()
        text = headers.get("Version", "").strip()
        if canonicalize_name(name) != self.name:
            raise Damaged(f"it is named {self.name} but its METADATA says '{name}'")
        try:
            version = Version(text)
        except InvalidVersion:
            raise Damaged(f"its METADATA has no valid version ('{text}')") from None
        if Version(version.public) != Version(self.version.public):
            raise Damaged(f"it is named as version {self.version} but its METADATA says {text}")
        return version

    @contextmanager
    def _damage_as_bad_input(self) -> Iterator[None]:
        try:
            yield
        except Damaged as damage:
            message = f"{self.path.name} is not a usable wheel: {damage}."
            raise BadInput(message, _REMEDY) from damage


def headers_of(data: bytes) -> Message:
    """The fields of METADATA or WHEEL."""
    return HeaderParser().parsestr(data.decode("utf-8", "replace"))


def requirements_in(metadata: bytes) -> list[str]:
    return [" ".join(line.split()) for line in headers_of(metadata).get_all("Requires-Dist", [])]


def _open(path: Path) -> IO[bytes]:
    try:
        # Opening a pipe would wait for ever.
        if stat.S_ISREG(path.stat().st_mode):
            return path.open("rb")
    except OSError as error:
        raise unreadable(path, error) from error
    raise BadInput(f"{path} is not a file.", "Name the .whl files themselves.")


def _parse_name(path: Path) -> tuple[str, Version, frozenset[Tag]]:
    try:
        # packaging lets through what a browser makes of a second download: "...-any (1).whl".
        if not re.fullmatch(r"[\w.+!-]+", path.name, re.ASCII):
            raise ValueError(path.name)
        name, version, _, tags = parse_wheel_filename(path.name)
    except ValueError as error:
        raise BadInput(
            f"'{path.name}' is not a wheel's file name.",
            "If it was renamed, restore its name: project-version-python-abi-platform.whl",
        ) from error
    return name, version, tags


def parse_record(data: bytes) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    try:
        lines = io.StringIO(data.decode("utf-8-sig"), newline="")
        for path, hashed, size in parse_record_file(line for line in lines if line.strip("\r\n")):
            algorithm, _, digest = hashed.partition("=")
            row = Row(algorithm, digest.rstrip("="), int(size) if size else None)
            if rows.setdefault(path, row) != row:
                raise Damaged(f"RECORD has two different rows for {path}")
    except (ValueError, csv.Error, InvalidRecordEntry) as error:
        raise Damaged("RECORD is not UTF-8 rows of path, hash and size") from error
    return {path: row for path, row in rows.items() if not path.endswith("/")}


def format_record(rows: Mapping[str, Row], own_path: str) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for path, row in rows.items():
        writer.writerow((path, f"{row.algorithm}={row.digest}", row.size))
    writer.writerow((own_path, "", ""))
    return text.getvalue().encode()


def _encode(digest: bytes) -> str:
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
