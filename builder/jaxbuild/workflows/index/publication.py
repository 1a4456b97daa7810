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

from jaxbuild.formats.index_records import File, SetRecord, SetSummary, timestamp
from jaxbuild.formats.ledger import standing
from jaxbuild.formats.privacy import is_public, without_private_urls
from jaxbuild.formats.report import Check, Evidence, Report, asked_and_not_run, by_name, strength
from jaxbuild.formats.set_folder import dependency_versions, requirements
from jaxbuild.support.errors import JaxbuildError
from jaxbuild.support.progress import Progress
from jaxbuild.support.urls import public_url
from jaxbuild.workflows.index.admission import (
    Candidate,
    Offered,
    admit,
    failed_wheels_error,
    refuse_changed_file,
    refuse_lost_patches,
    refuse_unless_higher,
    regressions,
    reports_in,
)
from jaxbuild.workflows.index.site import Site
from jaxbuild.workflows.index.stores import FolderStore, Store

Outcome = Literal["added", "updated", "repaired", "unchanged", "failure recorded", "refused"]
_COPIED = {"evidence", "checks", "notes", "skipped_patches", "known_issues", "known_bugs"}
_FAILED = "These wheels failed a later check: "


@dataclass(frozen=True)
class Addition:
    folder: Path
    outcome: Outcome
    name: str | None = None
    error: JaxbuildError | None = None
    offer: SetSummary | None = None
    """The set, if it can now be installed."""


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
    reports = []
    for folder in folders:
        reports += reports_in(folder)
    for report in reports:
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
                outcome, name = writer.add(candidate)
                results.append(Addition(folder, outcome, name))
            except JaxbuildError as error:
                results.append(Addition(folder, "refused", error=error))
        site.write_pages(writer.entries.values())
    offers = {name: entry for name, entry in writer.entries.items() if entry.on_offer}
    results = [replace(result, offer=offers.get(result.name or "")) for result in results]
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
        same_wheels = failure.model_copy(update={"build": _build_of(report)})
        known = self.entries.get(same_wheels.name)
        if candidate.failures and report.wheels:
            ledger = self._site.ledger(failure, report.hashes.values())
            faults = ledger.record(candidate.failures)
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
        before = None
        if known and not known.pruned:
            before = self._site.record(known.name)
        ledger = self._site.ledger(record, report.hashes.values())
        failures = ledger.read()
        # A pass that the index has already came before any failure.
        old_checks = before.checks if before else ()
        new_checks = [check for check in record.checks if check not in old_checks]
        uncleared = standing(failures, new_checks)
        if uncleared:
            raise failed_wheels_error(uncleared, ledger.path, candidate.folder)
        earlier = [e for e in self.entries.values() if e.key == record.key and e.on_offer]
        if not before:
            refuse_unless_higher(report.wheels, earlier)
            refuse_lost_patches(report, earlier)
        update: dict[str, object] = {"files": self._place(candidate)}
        repaired = [self._repair(wheel) for wheel in candidate.wheels]
        if before:
            update |= _updates_from(record, before, cleared=bool(failures))
        record = (before or record).model_copy(update=update)
        if record != before:
            self._save(record)
        if not before:
            for warning in regressions(record, earlier):
                self._progress.warn(warning)
        is_offered_again = bool(before and before.yanked and not record.yanked)
        self._forget_failure(failure, record, has_recovered=bool(failures) or is_offered_again)
        ledger.record(new_checks)
        for sentence in asked_and_not_run(report.checks):
            self._progress.warn(f"{record.name}: {sentence}")
        if not before:
            return "added", record.name
        if record != before:
            return "updated", record.name
        if any(repaired):
            return "repaired", record.name
        return "unchanged", record.name

    def _forget_failure(self, name: str, record: SetRecord, *, has_recovered: bool) -> None:
        """A failure of other wheels that came after this build is news, and stays on the page."""
        failure = self.entries.get(name)
        if failure and (has_recovered or failure.added < record.added):
            self._site.forget(name)
            del self.entries[name]

    def _record(self, report: Report, build: str) -> SetRecord:
        has_failed = build == "failed"
        return SetRecord(
            platform=report.platform,
            release=report.jax,
            python=report.python,
            build=build,
            status="failed" if has_failed else "passed",
            conformance=_conformance_in(report.checks),
            added=self._now,
            pins=() if has_failed else tuple(requirements(report)),
            constraints={} if has_failed else dependency_versions(report),
            **without_private_urls(report).model_dump(include=_COPIED),
        )

    def _save(self, record: SetRecord) -> None:
        self._site.save(record)
        self.entries[record.name] = record

    def _place(self, candidate: Candidate) -> tuple[File, ...]:
        published = [self._find_published(wheel) for wheel in candidate.wheels]
        pairs = zip(candidate.wheels, published, strict=True)
        return tuple(self._place_one(wheel, old, candidate.report.jax) for wheel, old in pairs)

    def _find_published(self, wheel: Offered) -> File | None:
        """The same file in another record, a stored copy for choice."""
        name = wheel.record.file
        best: File | None = None
        for entry in self.entries.values():
            for file in entry.files:
                if file.file != name:
                    continue
                refuse_changed_file(wheel.record, file)
                # A prune that was killed may have deleted a pruned set's files already.
                is_usable = file.url and not entry.pruned
                has_stored_copy = best and best.stored_as
                if is_usable and not has_stored_copy:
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
            other_index=bool(link and is_public(link)),
        )
        if published and published.stored_as:
            return _stored(file, published.url, published.stored_as, published.metadata_sha256)
        if record.closed and not link:
            self._progress.warn(
                f"{record.file} is closed source and its URL is not known to be public, so the "
                "index does not list it. Installers must find it on their own index. If your "
                "readers may see that URL, add the set again with --link."
            )
        is_only_linked = record.closed or (link and not self._mirror)
        if is_only_linked:
            return file
        return self._upload(wheel, file, release)

    def _repair(self, wheel: Offered) -> bool:
        """Store a published wheel again if its copy is lost. Returns whether it was."""
        published = self._find_published(wheel)
        if not published or not published.stored_as:
            return False
        key = published.stored_as
        store = self._store_serving(key, published.url)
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

    def _store_serving(self, key: str, url: str | None) -> Store | None:
        for store in (self._store, FolderStore.inside(self._site)):
            if store.url(key) == url:
                return store
        return None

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


def _updates_from(record: SetRecord, before: SetRecord, *, cleared: bool) -> dict[str, object]:
    """What a second copy of a published set changes in its record."""
    if cleared or strength(record.evidence) > strength(before.evidence):
        kept, other = record, before
    else:
        kept, other = before, record
    checks = _with_best_conformance(kept.checks, other.checks)
    # The user's tests are those of the later run, in which one that once passed may have failed.
    later = record if _last_run(record.checks) >= _last_run(before.checks) else before
    checks = _with_user_tests(checks, later.checks)
    update: dict[str, object] = {
        "evidence": kept.evidence,
        "constraints": kept.constraints or other.constraints,
        "checks": checks,
        "conformance": _conformance_in(checks),
        "skipped_patches": by_name(*before.skipped_patches, *record.skipped_patches),
        "known_issues": by_name(*before.known_issues, *record.known_issues),
        "known_bugs": later.known_bugs or before.known_bugs or record.known_bugs,
    }
    if before.yanked and before.yanked.startswith(_FAILED):
        update["yanked"] = None
    return update


def _with_best_conformance(checks: tuple[Check, ...], others: Sequence[Check]) -> tuple[Check, ...]:
    """Either copy of a set may have the better results for the operations."""
    tested = [check for check in (*checks, *others) if check.conformance]
    best = max(tested, key=lambda check: check.rank, default=None)
    if not best or best in checks:
        return checks
    rest = [check for check in checks if check.key != best.key]
    return (*rest, best)


def _with_user_tests(checks: tuple[Check, ...], later: Sequence[Check]) -> tuple[Check, ...]:
    present = [check for check in checks if check.kind == "user"]
    wanted = [check for check in later if check.kind == "user"]
    if present == wanted:
        return checks
    rest = [check for check in checks if check.kind != "user"]
    return (*rest, *wanted)


def _last_run(checks: Iterable[Check]) -> float:
    return max((check.time.timestamp() for check in checks if check.time), default=0)


def _conformance_in(checks: Iterable[Check]) -> str | None:
    for check in checks:
        if check.conformance:
            return check.conformance.level
    return None


def _build_of(report: Report) -> str:
    hashes = " ".join(f"{wheel.file} {wheel.sha256}" for wheel in report.wheels)
    return hashlib.sha256(hashes.encode()).hexdigest()[:8]


def _upstream_link(wheel: Offered, even_private: bool) -> str | None:
    """Where these very bytes are served under this name."""
    record = wheel.record
    if record.route != "pin" or not record.inputs:
        return None
    source = record.inputs[0]
    url = source.url
    if not url:
        return None
    may_be_shown = even_private or source.public or is_public(url)
    if not may_be_shown:
        return None
    folder, _, name = public_url(url).rpartition("/")
    if url.startswith(("http://", "https://")) and unquote(name) == record.file:
        return f"{folder}/{quote(record.file)}"
    return None
