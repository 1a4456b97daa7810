"""The site's folder: its lock, its records, and bringing its pages up to date."""

import fnmatch
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from pydantic import ValidationError

from jaxbuild.formats.index_records import SetRecord, SetSummary
from jaxbuild.formats.ledger import Ledger, failures_of
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import TEMPORARY, remove_with_empty_folders, replacing, write_text
from jaxbuild.support.text import first_problem, parse_json
from jaxbuild.support.urls import redact
from jaxbuild.workflows.index.pages import OLDER_SETS, PAGE_PATTERNS, Page, is_stamped, render_pages

E = TypeVar("E", bound=SetSummary)

_MARKER = "jaxbuild-index.json"


@dataclass(frozen=True)
class Site:
    root: Path

    @property
    def exists(self) -> bool:
        return (self.root / _MARKER).is_file()

    def create(self) -> None:
        """Make an empty index, unless there is one. Somebody else's files are never taken over."""
        self.root.mkdir(parents=True, exist_ok=True)
        foreign = [path.name for path in self.root.iterdir() if not path.name.startswith(".")]
        # The marker is written before all else, so this order is safe beside another writer.
        if self.exists:
            return
        if foreign:
            raise BadInput(
                f"{self.root} is not an index, and already holds {min(foreign)}.",
                "Name a new or empty folder. SITE comes before the sets' folders.",
            )
        with self._lock():
            # Without this, GitHub Pages runs a branch through Jekyll.
            (self.root / ".nojekyll").touch()
            write_text(self.root / _MARKER, '{"schema": 1}\n')

    def require(self) -> None:
        if not self.exists:
            raise BadInput(
                f"{self.root} is not an index: it has no {_MARKER}.",
                "Check the path. `jaxbuild index add` makes a new index.",
            )
        with suppress(ValueError, TypeError, KeyError):
            if parse_json((self.root / _MARKER).read_bytes())["schema"] == 1:
                return
        raise BadInput(
            f"{self.root / _MARKER} is not of the format that this jaxbuild reads.",
            "Upgrade jaxbuild, or restore that file.",
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Exclude other writers. The system frees the lock of one that is killed."""
        self.require()
        with self._lock():
            yield

    def entries(self) -> dict[str, SetSummary]:
        """Every record by its name, pruned ones too."""
        paths = (self.root / "records").glob("*/[!.]*.json")
        names = sorted(f"{path.parent.name}/{path.stem}" for path in paths)
        return {name: self._read(SetSummary, name) for name in names}

    def record(self, name: str) -> SetRecord:
        return self._read(SetRecord, name)

    def save(self, record: SetRecord) -> None:
        data = record.model_dump(mode="json", by_alias=True)
        if record.yanked:
            data["yanked"] = redact(record.yanked)
        write_text(self._path(record.name), json.dumps(data, indent=1) + "\n")

    def ledger(self, entry: SetSummary, hashes: Iterable[str]) -> Ledger:
        return Ledger.inside(self.root / "failures", entry.platform, entry.python, hashes)

    def migrate_failure(self, name: str) -> None:
        """The first release kept a failure only in its record, which the next one replaces."""
        record = self.record(name)
        failures = [
            check for check in failures_of(record.checks) if check.wheels and not check.time
        ]
        if not failures:
            return
        ledger = self.ledger(record, failures[0].wheels.values())
        if not ledger.read():
            ledger.record(failures)

    def forget(self, name: str) -> None:
        self._path(name).unlink()

    def write_pages(self, entries: Iterable[SetSummary], *, thorough: bool = False) -> None:
        """Make every page match `entries`, and clear up after any writer that was killed.

        Unless `thorough`, a page that has the right stamp is taken to be right.
        """
        strays = self.page_names()
        for name, page in render_pages(self.root, entries):
            strays.discard(name)
            if not self.has_page(name, page, by_stamp=is_stamped(name) and not thorough):
                with replacing(self.root / name) as temporary, temporary.open("wb") as stream:
                    stream.writelines(map(str.encode, page()))
        for name in strays:
            remove_with_empty_folders(self.root, name)
        for folder, inner, files in os.walk(self.root):
            inner[:] = [name for name in inner if not name.startswith(".")]
            for file in fnmatch.filter(files, TEMPORARY.format("*")):
                Path(folder, file).unlink(missing_ok=True)

    def has_page(self, name: str, page: Page, *, by_stamp: bool = False) -> bool:
        try:
            # As text, because a checkout on Windows may have changed the line endings.
            with (self.root / name).open(encoding="utf-8", errors="replace") as stream:
                for piece in page():
                    if stream.read(len(piece)) != piece:
                        return False
                    if by_stamp:
                        return True
                return not stream.read(1)
        except FileNotFoundError:
            return False

    def page_names(self) -> set[str]:
        """The pages that are there, of the platforms that have or had records."""
        patterns = [OLDER_SETS, "records/*/*.js", "records/*/*.txt"]
        for platform in (self.root / "records").glob("*/"):
            patterns += [f"{platform.name}/{page}" for page in PAGE_PATTERNS]
        names = set()
        for pattern in patterns:
            for page in self.root.glob(pattern):
                names.add(page.relative_to(self.root).as_posix())
        return names

    def _lock(self) -> FileLock:
        return FileLock(self.root / ".lock")

    def _path(self, name: str) -> Path:
        return self.root / "records" / f"{name}.json"

    def _read(self, model: type[E], name: str) -> E:
        path = self._path(name)
        remedy = "Restore it from a backup, or upgrade jaxbuild if a newer one wrote it."
        try:
            record = model.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise BadInput(f"{path} is damaged ({first_problem(error)}).", remedy) from error
        if record.name != name:
            raise BadInput(f"{path} holds the record of {record.name}.", remedy)
        return record
