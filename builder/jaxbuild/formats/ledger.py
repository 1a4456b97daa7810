"""A failure of the wheels belongs to their bytes, until a later run of that check passes on them.

A failure of the machine or of a user's test is never recorded.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock
from pydantic import Field, ValidationError

from jaxbuild.formats.privacy import HIDDEN, without_private_urls
from jaxbuild.formats.report import Check, Option, Record, Report
from jaxbuild.formats.set_folder import FAILED_REPORT, REPORT
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import write_text
from jaxbuild.support.wording import quote, some

FAILED_EARLIER = "These same wheels failed in an earlier run."
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class _Failures(Record):
    format_version: Literal[1] = Field(default=1, alias="schema")
    checks: tuple[Check, ...] = ()
    passes: tuple[Check, ...] = ()
    """Those that cleared a failure. An old copy of the set's folder may still hold it."""


@dataclass(frozen=True)
class Ledger:
    """The file that holds one set's failures, whatever folder the set is copied to."""

    path: Path

    @classmethod
    def inside(cls, folder: Path, platform: str, python: str, hashes: Iterable[str]) -> Self:
        digest = hashlib.sha256(" ".join(sorted(hashes)).encode()).hexdigest()
        return cls(folder / f"{platform}-{python}-{digest[:16]}.json")

    @classmethod
    def of(cls, report: Report, folder: Path) -> Self:
        return cls.inside(folder, report.platform, report.python, report.hashes.values())

    def read(self, elsewhere: Iterable[Check] = ()) -> list[Check]:
        """The failures that stand, with those from `elsewhere` that have not been cleared."""
        stored = self._load()
        return failures_of(stored.checks) + _arriving(elsewhere, stored.passes)

    def record(self, checks: Sequence[Check], elsewhere: Iterable[Check] = ()) -> list[Check]:
        """Take in a run's checks, and return the failures that stand after it."""
        stored, earlier = self._load(), self.read(elsewhere)
        kept = standing(earlier, checks)
        passes = list(stored.passes)
        for failure in earlier:
            if failure not in kept:
                passes += _runs_of(failure, checks)
        failures = _strongest([*kept, *_arriving(failures_of(checks), stored.passes)])
        updated = _Failures(checks=tuple(failures), passes=tuple(_strongest(passes)))
        if updated != stored:
            text = without_private_urls(updated).model_dump_json(by_alias=True, indent=1)
            write_text(self.path, text + "\n")
        return failures

    def _load(self) -> _Failures:
        try:
            return _Failures.model_validate_json(self.path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return _Failures()
        except ValidationError as error:
            raise BadInput(
                f"{self.path} records a failure of these wheels, and cannot be read.",
                "Restore it, or delete it and test the wheels again.",
            ) from error


def ledgers_in(cache_root: Path) -> Path:
    """The folder of this machine's ledgers. It is beside the cache, so that pruning spares it."""
    return Path(os.environ.get("JAXBUILD_FAILURES") or cache_root.with_name("jaxbuild-failures"))


def with_earlier_failures(
    checks: Sequence[Check], ledger: Ledger, folder: Path | None, subject: Sequence[str | Path]
) -> list[Check]:
    """A run's checks, with each earlier failure of the same wheels that the run did not clear.

    The earlier ones come from the ledger, which is brought up to date, and from the reports in
    `folder`. `subject` is how `jaxbuild smoke` is told of these wheels.
    """
    wheels, now = checks[0].wheels, datetime.now(UTC)
    checks = [check.model_copy(update={"time": check.time or now}) for check in checks]
    ledger.path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(ledger.path.parent / ".lock"):
        reported = failures_in(folder, ledger) if folder else []
        failures = ledger.record(checks, reported)
    earlier = [failure for failure in failures if failure not in checks]
    if not earlier:
        return checks
    remedy = f"{FAILED_EARLIER} {how_to_clear(earlier, subject)}"
    carried = {
        old.key: old.model_copy(update={"remedy": remedy, "wheels": wheels}) for old in earlier
    }
    return [check for check in checks if check.key not in carried] + list(carried.values())


def how_to_clear(failures: Sequence[Check], subject: Sequence[str | Path]) -> str:
    """The command that runs these checks again, and what it must show."""
    options: list[Option] = []
    files: list[str] = []
    for failure in failures:
        options += failure.options
        files += failure.files
    command = ["jaxbuild", "smoke", *subject]
    for option in dict.fromkeys(options):  # Each one once.
        command += option
    strongest = max(failures, key=lambda failure: failure.rank)
    lines = [
        f"The failure stays until {some(failure.name for failure in failures)} passes with the "
        f"evidence `{strongest.evidence}`. To clear it, run this on a machine like the one where "
        f"it failed ({strongest.host or 'unknown'}):",
        f"    {quote(command)}",
    ]
    if HIDDEN in lines[-1]:
        lines.append(f"Put the package's URL in place of {HIDDEN}.")
    if files:
        lines.append(
            f"The check must still read {some(files)}. If it no longer can, build new wheels with "
            "a higher --revision."
        )
    return "\n".join(lines)


def failures_of_set(report: Report, cache_root: Path, folder: Path) -> list[Check]:
    """What this machine's ledger and the reports in `folder` hold against the set's wheels."""
    ledger = Ledger.of(report, ledgers_in(cache_root))
    return ledger.read(failures_in(folder, ledger))


def failures_in(folder: Path, ledger: Ledger) -> list[Check]:
    """What the reports in `folder` hold against the set that `ledger` is for."""
    failures = []
    for path in (folder / REPORT, folder / FAILED_REPORT):
        with suppress(BadInput):
            report = Report.parse(path)
            if Ledger.of(report, ledger.path.parent) != ledger:
                continue
            written = datetime.fromtimestamp(path.stat().st_mtime, UTC)
            for check in failures_of(report.checks):
                failures.append(check.model_copy(update={"time": check.time or written}))
    return failures


def failures_of(checks: Iterable[Check]) -> list[Check]:
    """Those that say something against the wheels."""
    return [check for check in checks if check.blame == "wheels"]


def standing(failures: Iterable[Check], checks: Sequence[Check]) -> list[Check]:
    """Those of the failures that no later pass among `checks` has cleared."""
    return [failure for failure in failures if not _is_cleared(failure, checks)]


def joined(report: Report, new: Sequence[Check]) -> Report:
    """The report with a run's checks and earlier failures. An old pass stays if it shows more."""
    checks = {}
    for check in without_passes_ended_by(report, new).checks:
        if check.wheels == report.hashes and check.status != "failed":
            checks[check.key] = check
    for check in new:
        old = checks.get(check.key, check)
        passed_with_new_code = check.status == "passed" and check.code != old.code
        is_better = check.rank >= old.rank or passed_with_new_code
        if check.blame == "wheels" or (is_better and not check.blame):
            checks[check.key] = check
    return report.with_checks(checks.values())


def without_passes_ended_by(report: Report, new: Iterable[Check]) -> Report:
    """A user's test that fails now has not passed, even if the wheels are not at fault."""
    ended = {check.key for check in new if check.kind == "user" and check.blame == "test"}
    return report.with_checks(
        check for check in report.checks if check.key not in ended or check.blame == "wheels"
    )


def _arriving(failures: Iterable[Check], passes: Sequence[Check]) -> list[Check]:
    """Those that count. A kit's results, or a report, can arrive after a newer pass.

    For a failure that has no time, the order of arrival decides.
    """
    return [failure for failure in failures if not failure.time or not _is_cleared(failure, passes)]


def _strongest(checks: Iterable[Check]) -> list[Check]:
    """One for each check. Otherwise a weak failure and then a weak pass would hide a strong one."""
    found: dict[tuple[str, str], Check] = {}
    for check in sorted(checks, key=lambda check: (check.rank, _time_of(check))):
        weaker = found.get(check.key)
        if weaker and check.blame:
            check = _merge_failures(check, weaker)
        found[check.key] = check
    return list(found.values())


def _merge_failures(stronger: Check, weaker: Check) -> Check:
    """A failure that only a pass which clears both of these would clear."""
    newer = max(stronger, weaker, key=_time_of)
    files = tuple(sorted({*stronger.files, *weaker.files}))
    return stronger.model_copy(update={"time": newer.time, "files": files})


def _time_of(check: Check) -> datetime:
    return check.time or _LONG_AGO


def _runs_of(failure: Check, checks: Sequence[Check]) -> list[Check]:
    """The later runs of the check that failed."""
    later = [check for check in checks if _time_of(check) >= _time_of(failure)]
    same = [check for check in later if check.key == failure.key]
    if same:
        return same
    # A crash after a probe's last line has the probe's name, which a sound run does not report.
    return [c for c in later if c.probe == failure.name and c.kind == failure.kind]


def _is_cleared(failure: Check, checks: Sequence[Check]) -> bool:
    runs = _runs_of(failure, checks)
    if any(run.status == "failed" for run in runs):
        return False
    return any(run.status == "passed" and _shows_as_much(run, failure) for run in runs)


def _shows_as_much(run: Check, failure: Check) -> bool:
    is_as_strong = all(ours >= theirs for ours, theirs in zip(run.rank, failure.rank, strict=True))
    is_the_same_code = failure.code is not None and failure.code == run.code
    is_the_same_script = failure.script in (None, run.script) or is_the_same_code
    return is_as_strong and is_the_same_script and _file_names(failure) <= _file_names(run)


def _file_names(check: Check) -> Counter[str]:
    """Without their folders, which are others in a kit or with --check-data."""
    return Counter(file.rpartition("/")[2] for file in check.files)
