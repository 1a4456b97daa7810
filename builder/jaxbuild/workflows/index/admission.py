"""Reading a set's folder, and refusing what must not be published."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from jaxbuild.formats.catalog.patches import name_briefly
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.index_records import File, SetSummary, version_of
from jaxbuild.formats.ledger import Ledger, failures_in, failures_of, how_to_clear, standing
from jaxbuild.formats.report import Check, Evidence, Report, WheelRecord, strength
from jaxbuild.formats.set_folder import FAILED_REPORT, REPORT, read_set, urls_in
from jaxbuild.support.errors import BadInput, CheckFailed
from jaxbuild.support.host import Python
from jaxbuild.support.wording import quote
from jaxbuild.tools.wheels.wheel import Wheel, headers_of

_REBUILD = "Build the set again with `jaxbuild wheel`; do not rename or edit its files."


@dataclass(frozen=True)
class Offered:
    """A wheel that matches its report."""

    record: WheelRecord
    path: Path
    metadata: bytes

    @property
    def requires_python(self) -> str | None:
        return headers_of(self.metadata).get("Requires-Python", "").strip() or None


@dataclass(frozen=True)
class Candidate:
    folder: Path
    report: Report
    wheels: tuple[Offered, ...] = ()
    """Empty if the set failed."""
    failures: Sequence[Check] = ()
    """What this machine holds against its wheels."""
    refusal: CheckFailed | None = None
    """Set if its report has passed, and its wheels have failed since."""


def reports_in(folder: Path) -> list[Path]:
    """A folder has both if a build failed after a good one. With neither, reading says so."""
    found = [folder / name for name in (REPORT, FAILED_REPORT) if (folder / name).is_file()]
    return found or [folder / REPORT]


def admit(path: Path, require: Evidence | None, ledgers: Path) -> Candidate:
    folder = path.parent
    paths: Sequence[Path] = ()
    if path.name == FAILED_REPORT:
        report = Report.read(path)
    else:
        report, paths = read_set(folder)
    report = _with_normal_names(report, path)
    ledger = Ledger.of(report, ledgers)
    if report.status == "failed":
        return _failed_candidate(report, path, ledger)
    if not report.wheels:
        raise BadInput(f"{path} lists no wheels.", _REBUILD)
    for short in report.shortfall(require):
        raise CheckFailed(
            f"{folder} was not published: {short.detail}.",
            "Test it with `jaxbuild smoke` on the target's own hardware, or lower --require.",
        )
    recorded = ledger.read(failures_in(folder, ledger))
    failures = standing(recorded, report.checks)
    if failures:
        kept_in = ledger.path if ledger.read() else folder / FAILED_REPORT
        refusal = failed_wheels_error(failures, kept_in, folder)
        return Candidate(folder, report, failures=failures, refusal=refusal)
    platform, urls = Platform.parse(report.platform), urls_in(folder)
    wheels = []
    for record, wheel in zip(report.wheels, paths, strict=True):
        wheels.append(_check_wheel(_with_urls(record, urls), wheel, platform))
    return Candidate(folder, report, tuple(wheels))


def _failed_candidate(report: Report, path: Path, ledger: Ledger) -> Candidate:
    """A failure that has been cleared since, on this machine, is not held against the wheels."""
    failures = ledger.read(failures_of(report.checks))
    if path.name == REPORT and not failures:
        raise CheckFailed(
            f"{path} records a failure that is not, or is no longer, a failure of the wheels.",
            f"To bring the report up to date, run: {quote(['jaxbuild', 'smoke', path.parent])}",
        )
    return Candidate(path.parent, report, failures=failures)


def _with_urls(record: WheelRecord, urls: Mapping[str, str]) -> WheelRecord:
    inputs = []
    for source in record.inputs:
        url = source.url or urls.get(source.file)
        inputs.append(source.model_copy(update={"url": url}))
    return record.model_copy(update={"inputs": tuple(inputs)})


def failed_wheels_error(
    failures: Sequence[Check], kept_in: Path, folder: str | Path
) -> CheckFailed:
    named = {}
    for failure in failures:
        host = failure.host or "an unknown host"
        named[f"`{failure.name}` ({failure.evidence}, on {host})"] = failure
    return CheckFailed(
        f"The set was not published: its wheels failed {', '.join(named)}, as {kept_in} records.",
        f"{how_to_clear(list(named.values()), [folder])}\nThen add the set again.",
    )


def refuse_changed_file(wheel: WheelRecord, published: File | None) -> None:
    if published and published.sha256 != wheel.sha256:
        raise BadInput(
            f"{wheel.file} is already published with other content, and a published file "
            "never changes.",
            "Build it again with a higher --revision.",
        )


def refuse_unless_higher(wheels: Sequence[WheelRecord], earlier: Iterable[SetSummary]) -> None:
    """Installers take the highest label, so a rebuild that sorts lower would never be chosen."""
    versions = {wheel.name: version_of(wheel.version) for wheel in wheels}
    for entry in earlier:
        old = _not_superseded(entry, versions)
        if old:
            raise BadInput(
                f"This rebuild does not have a higher version than {entry.name}: it has "
                f"{old.name} {versions[old.name]}, and that has {old.version}.",
                "Build it again with a higher --revision, or yank the earlier one with "
                "`jaxbuild index yank`.",
            )


def refuse_lost_patches(report: Report, earlier: Iterable[SetSummary]) -> None:
    """Users would upgrade to this rebuild, and lose a fix that nobody chose to leave out."""
    last = max(earlier, key=lambda entry: entry.added, default=None)
    if not last:
        return
    skipped = {patch.name for patch in report.skipped_patches}
    lost = sorted(last.patches - set(report.patches) - skipped)
    if lost:
        raise BadInput(
            f"This rebuild lacks patches that {last.name} has: {name_briefly(lost)}.",
            "Build it with those, as with --patches. To publish it without them, first yank the "
            "earlier set with `jaxbuild index yank`.",
        )


def _not_superseded(entry: SetSummary, versions: Mapping[str, Version]) -> File | None:
    """Its first file with a higher version than these. If all are equal, its first file."""
    shared = [file for file in entry.files if file.name in versions]
    for file in shared:
        if versions[file.name] < version_of(file.version):
            return file
    if shared and all(versions[file.name] == version_of(file.version) for file in shared):
        return shared[0]
    return None


def regressions(record: SetSummary, earlier: Iterable[SetSummary]) -> Iterator[str]:
    """What users lose when installers choose this rebuild in place of the newest before it."""
    last = max(earlier, key=lambda entry: entry.added, default=None)
    if not last:
        return
    start = f"{record.name} has a higher version than {last.name}, but"
    lost = sorted(last.patches - record.patches)
    if lost:
        yield f"{start} has lost these patches: {name_briefly(lost)}."
    if strength(record.evidence) < strength(last.evidence):
        yield f"{start} has weaker evidence: `{record.evidence}` in place of `{last.evidence}`."


def _with_normal_names(report: Report, path: Path) -> Report:
    """These three become parts of paths."""
    try:
        names = {
            "platform": Platform.parse(report.platform).name,
            "jax": Version(report.jax).public,
            "python": str(Python.parse(report.python)),
        }
    except (ValueError, BadInput) as error:
        raise BadInput(f"{path} does not name a set: {error}", _REBUILD) from error
    return report.model_copy(update=names)


def _check_wheel(record: WheelRecord, path: Path, platform: Platform) -> Offered:
    if record.closed and record.route != "pin":
        raise BadInput(f"{path.name} is closed source, and was changed.", _REBUILD)
    with Wheel(path) as wheel:
        if wheel.mislabelled:
            raise BadInput(
                f"{path.name} has the version {wheel.metadata_version} in its METADATA, "
                "so pip would discard it.",
                "Run `jaxbuild repack` to fix the wheel.",
            )
        if (wheel.name, str(wheel.version)) != (record.name, record.version):
            raise BadInput(f"{path.name} is not {record.name} {record.version}.", _REBUILD)
        if not platform.accepts_any(wheel.tags):
            raise BadInput(f"{path.name} is not a wheel for {platform}.", _REBUILD)
        return Offered(record, path, wheel.metadata)
