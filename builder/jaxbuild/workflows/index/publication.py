"""Adding sets: first their files, then their records, and last the pages.

Each step is a rename, so a kill leaves at most files that no page links to yet.
"""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from datetime import datetime
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

from jaxbuild.formats.index_records import File, SetRecord, timestamp
from jaxbuild.formats.ledger import standing
from jaxbuild.formats.privacy import is_public, without_private_urls
from jaxbuild.formats.report import Check, Evidence, Report, asked_and_not_run, by_name, strength
from jaxbuild.formats.set_folder import requirements
from jaxbuild.support.errors import JaxbuildError
from jaxbuild.support.progress import Progress
from jaxbuild.support.urls import public_url
from jaxbuild.workflows.index.admission import (
    Candidate,
    Offered,
    admit,
    held_back,
    refuse_changed_file,
    refuse_unless_higher,
    regressions,
    reports_in,
)
from jaxbuild.workflows.index.site import Site
from jaxbuild.workflows.index.stores import FolderStore, Store

Outcome = Literal["added", "updated", "repaired", "unchanged", "failure recorded", "refused"]
_COPIED = {"evidence", "checks", "notes", "skipped_patches", "known_issues"}
_FAILED = "These wheels failed a later check: "


@dataclass(frozen=True)
class Addition:
    folder: Path
    outcome: Outcome
    name: str | None = None
    error: JaxbuildError | None = None


def add_sets(
    site: Site,
    folders: Sequence[Path],
    store: Store,
    now: datetime,
    progress: Progress,
    *,
    ledgers: Path,
    require: Evidence | None = None,
    mirror: bool = False,
    link: bool = False,
) -> list[Addition]:
    """A refused set does not stop the others. `ledgers` has this machine's known failures."""
    results = []
    candidates = []
    for report in (report for folder in folders for report in reports_in(folder)):
        try:
            candidate = admit(report, require, ledgers)
            if candidate.refusal and not site.exists:
                raise candidate.refusal
            candidates.append(candidate)
        except JaxbuildError as error:
            results.append(Addition(report.parent, "refused", error=error))
    if not candidates:
        return results
    site.create()
    with site.locked():
        writer = _Writer(site, store, now, mirror, link, progress)
        # Failures go first, so that the order of the folders cannot let their wheels through.
        for candidate in sorted(candidates, key=lambda candidate: bool(candidate.wheels)):
            folder = candidate.folder
            try:
                results.append(Addition(folder, *writer.add(candidate)))
            except JaxbuildError as error:
                results.append(Addition(folder, "refused", error=error))
        site.write_pages(writer.entries.values())
    return sorted(results, key=lambda result: folders.index(result.folder))


@dataclass
class _Writer:
    _site: Site
    _store: Store
    _now: datetime
    _mirror: bool
    _link: bool
    _progress: Progress

    def __post_init__(self) -> None:
        self.entries = self._site.entries()

    def add(self, candidate: Candidate) -> tuple[Outcome, str]:
        report = candidate.report
        failure = self._record(report, "failed")
        if failure.name in self.entries:
            self._site.migrate_failure(failure.name)
        if candidate.wheels:
            return self._publish(candidate, failure.name)
        known = self.entries.get(failure.name.removesuffix("failed") + _build_of(report))
        if candidate.failures and report.wheels:
            faults = self._site.ledger(failure, report.hashes.values()).record(candidate.failures)
            if faults and known and known.on_offer:
                self._yank(known.name, faults)
        if candidate.refusal:
            raise candidate.refusal
        if known and not known.pruned:
            self._drop_passes(self._site.record(known.name), report.checks)
        self._save(failure)
        return "failure recorded", failure.name

    def _yank(self, name: str, faults: Sequence[Check]) -> None:
        reason = _FAILED + ", ".join(check.name for check in faults)
        self._save(self._site.record(name).model_copy(update={"yanked": reason}))
        self._progress.warn(
            f"The wheels that failed were published as {name}. They are now withdrawn, as by "
            "`jaxbuild index yank`, until they pass again."
        )

    def _drop_passes(self, record: SetRecord, later: Sequence[Check]) -> None:
        ended = {check.key for check in later if check.kind == "user" and check.blame == "test"}
        checks = tuple(check for check in record.checks if check.key not in ended)
        if checks != record.checks and _last_run(later) >= _last_run(record.checks):
            self._save(record.model_copy(update={"checks": checks}))

    def _publish(self, candidate: Candidate, failure: str) -> tuple[Outcome, str]:
        report = candidate.report
        record = self._record(report, _build_of(report))
        known = self.entries.get(record.name)
        before = self._site.record(known.name) if known and not known.pruned else None
        ledger = self._site.ledger(record, report.hashes.values())
        failures = ledger.read()
        # A pass that the index has already came before any failure.
        news = [check for check in record.checks if not before or check not in before.checks]
        if uncleared := standing(failures, news):
            raise held_back(uncleared, ledger.path, candidate.folder)
        earlier = [e for e in self.entries.values() if e.key == record.key and e.on_offer]
        if not before:
            refuse_unless_higher(report.wheels, earlier)
        update: dict[str, object] = {"files": self._place(candidate)}
        repaired = [self._repair(wheel) for wheel in candidate.wheels]
        if before:
            update |= _news_in(record, before, cleared=bool(failures))
        record = (before or record).model_copy(update=update)
        if record != before:
            self._save(record)
        for warning in regressions(record, () if before else earlier):
            self._progress.warn(warning)
        # A failure of other wheels that came after this build is news, and stays on the page.
        has_recovered = bool(failures or (before and before.yanked and not record.yanked))
        if failure in self.entries and (
            has_recovered or self.entries[failure].added < record.added
        ):
            self._site.forget(failure)
            del self.entries[failure]
        ledger.record(news)
        for sentence in asked_and_not_run(report.checks):
            self._progress.warn(f"{record.name}: {sentence}")
        if record == before:
            return "repaired" if any(repaired) else "unchanged", record.name
        return "updated" if before else "added", record.name

    def _record(self, report: Report, build: str) -> SetRecord:
        return SetRecord(
            platform=report.platform,
            release=report.jax,
            python=report.python,
            build=build,
            status="failed" if build == "failed" else "passed",
            conformance=_conformance_in(report.checks),
            added=self._now,
            pins=() if build == "failed" else tuple(requirements(report)),
            **without_private_urls(report).model_dump(include=_COPIED),
        )

    def _save(self, record: SetRecord) -> None:
        self._site.save(record)
        self.entries[record.name] = record

    def _place(self, candidate: Candidate) -> tuple[File, ...]:
        published = [self._published(wheel) for wheel in candidate.wheels]
        pairs = zip(candidate.wheels, published, strict=True)
        return tuple(self._place_one(wheel, old, candidate.report.jax) for wheel, old in pairs)

    def _published(self, wheel: Offered) -> File | None:
        """The same file in another record, a stored copy for choice."""
        name, best = wheel.record.file, None
        for entry in self.entries.values():
            for file in entry.files:
                if file.file == name:
                    refuse_changed_file(wheel.record, file)
                    # A prune that was killed may have deleted a pruned set's files already.
                    if not entry.pruned and file.url and not (best and best.stored_as):
                        best = file
        return best

    def _place_one(self, wheel: Offered, published: File | None, release: str) -> File:
        record, link = wheel.record, _upstream_link(wheel, self._link)
        file = File(
            **without_private_urls(record).model_dump(include={f.name for f in fields(File)}),
            size=wheel.path.stat().st_size,
            requires_python=wheel.requires_python,
            uploaded=published.uploaded if published else timestamp(self._now),
            url=link,
        )
        only_link = record.closed or (link and not self._mirror)
        if published and published.stored_as:
            return _stored(file, published.url, published.stored_as, published.metadata_sha256)
        if record.closed and not link:
            self._progress.warn(
                f"{record.file} is closed source and its URL is not known to be public, so the "
                "index does not list it. Installers must find it on their own index. If your "
                "readers may see that URL, add the set again with --link."
            )
        return file if only_link else self._upload(wheel, file, release)

    def _repair(self, wheel: Offered) -> bool:
        """Store a published wheel again if its copy is lost. Returns whether it was."""
        published = self._published(wheel)
        if not published or not published.stored_as:
            return False
        key = published.stored_as
        stores = (self._store, FolderStore.inside(self._site))
        store = next((store for store in stores if store.url(key) == published.url), None)
        if not store:
            self._progress.warn(
                f"{published.url} was stored with other options, so it was not checked. To check "
                "it, give the same --github, or --files-dir and --files-url, as when it was added."
            )
            return False
        release = key.partition("/")[0]
        with _files_to_store(wheel) as files:
            lost = store.lacks(release, files)
            if not lost:
                return False
            with self._progress.task(f"Storing {published.file}"):
                store.put(release, lost)
        for file in lost:
            self._progress.warn(f"{file.name} was missing or damaged, and has been stored again.")
        return True

    def _upload(self, wheel: Offered, file: File, release: str) -> File:
        key = f"{release}/{file.file}"
        with _files_to_store(wheel) as files, self._progress.task(f"Storing {file.file}"):
            self._store.put(release, files)
        return _stored(file, self._store.url(key), key, hashlib.sha256(wheel.metadata).hexdigest())


@contextmanager
def _files_to_store(wheel: Offered) -> Iterator[list[Path]]:
    """The wheel, and its METADATA under the name that PEP 658 gives it."""
    with tempfile.TemporaryDirectory() as scratch:
        metadata = Path(scratch, f"{wheel.record.file}.metadata")
        metadata.write_bytes(wheel.metadata)
        yield [wheel.path, metadata]


def _stored(file: File, url: str | None, key: str, metadata_sha256: str | None) -> File:
    return replace(file, url=url, stored_as=key, metadata_sha256=metadata_sha256)


def _news_in(record: SetRecord, before: SetRecord, *, cleared: bool) -> dict[str, object]:
    """What a second copy of a published set changes in its record."""
    stronger = cleared or strength(record.evidence) > strength(before.evidence)
    kept, other = (record, before) if stronger else (before, record)
    # Either copy may have the better results for the operations.
    tested = [c for c in (*kept.checks, *other.checks) if c.conformance]
    best = max(tested, key=lambda check: check.rank, default=None)
    checks = kept.checks
    if best and best not in checks:
        checks = (*(check for check in checks if check.key != best.key), best)
    # The user's tests are those of the later run, in which one that once passed may have failed.
    later = record if _last_run(record.checks) >= _last_run(before.checks) else before
    users = [check for check in later.checks if check.kind == "user"]
    if users != [check for check in checks if check.kind == "user"]:
        checks = (*(check for check in checks if check.kind != "user"), *users)
    update: dict[str, object] = {
        "evidence": kept.evidence,
        "checks": checks,
        "conformance": _conformance_in(checks),
    }
    if (before.yanked or "").startswith(_FAILED):
        update["yanked"] = None
    return update | {
        "skipped_patches": by_name(*before.skipped_patches, *record.skipped_patches),
        "known_issues": by_name(*before.known_issues, *record.known_issues),
    }


def _last_run(checks: Iterable[Check]) -> float:
    return max((check.time.timestamp() for check in checks if check.time), default=0)


def _conformance_in(checks: Iterable[Check]) -> str | None:
    return next((check.conformance.level for check in checks if check.conformance), None)


def _build_of(report: Report) -> str:
    hashes = " ".join(f"{wheel.file} {wheel.sha256}" for wheel in report.wheels)
    return hashlib.sha256(hashes.encode()).hexdigest()[:8]


def _upstream_link(wheel: Offered, even_private: bool) -> str | None:
    """Where these very bytes are served under this name."""
    record = wheel.record
    if record.route != "pin" or not record.inputs or not (url := record.inputs[0].url):
        return None
    if not (even_private or record.inputs[0].public or is_public(url)):
        return None
    folder, _, name = public_url(url).rpartition("/")
    if url.startswith(("http://", "https://")) and unquote(name) == record.file:
        return f"{folder}/{quote(record.file)}"
    return None
