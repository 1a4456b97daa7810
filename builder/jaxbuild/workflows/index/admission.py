"""Reading a set's folder, and refusing what must not be published."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.index_records import File, SetSummary, version_of
from jaxbuild.formats.ledger import Ledger, failures_in, failures_of, how_to_clear, standing
from jaxbuild.formats.report import Check, Evidence, Report, WheelRecord, strength
from jaxbuild.formats.set_folder import FAILED_REPORT, REPORT, read_set, urls_in
from jaxbuild.support.errors import BadInput, CheckFailed
from jaxbuild.support.host import Python
from jaxbuild.support.text import quote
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
    """None, if the set failed."""
    failures: Sequence[Check] = ()
    """What this machine holds against its wheels."""
    refusal: CheckFailed | None = None
    """Set if its report has passed, and its wheels have failed since."""


def reports_in(folder: Path) -> list[Path]:
    """A folder has both if a build failed after a good one. With neither, reading says so."""
    found = [folder / name for name in (REPORT, FAILED_REPORT) if (folder / name).is_file()]
    return found or [folder / REPORT]


def admit(path: Path, require: Evidence | None, ledgers: Path) -> Candidate:
    report, paths = (Report.read(path), []) if path.name == FAILED_REPORT else read_set(path.parent)
    report = _normalised(report, path)
    ledger = Ledger.of(report, ledgers)
    if report.status == "failed":
        return _failed(report, path, ledger)
    if not report.wheels:
        raise BadInput(f"{path} lists no wheels.", _REBUILD)
    for short in report.shortfall(require):
        raise CheckFailed(
            f"{path.parent} was not published: {short.detail}.",
            "Test it with `jaxbuild smoke` on the target's own hardware, or lower --require.",
        )
    folder = path.parent
    if failures := standing(ledger.read(failures_in(folder, ledger)), report.checks):
        kept_in = ledger.path if ledger.read() else folder / FAILED_REPORT
        refusal = held_back(failures, kept_in, folder)
        return Candidate(folder, report, failures=failures, refusal=refusal)
    platform, urls = Platform.parse(report.platform), urls_in(folder)
    wheels = []
    for record, wheel in zip(report.wheels, paths, strict=True):
        wheels.append(_offered(_with_urls(record, urls), wheel, platform))
    return Candidate(folder, report, tuple(wheels))


def _failed(report: Report, path: Path, ledger: Ledger) -> Candidate:
    """A failure that has been cleared since, on this machine, is not held against the wheels."""
    failures = ledger.read(failures_of(report.checks))
    if path.name == REPORT and not failures:
        raise CheckFailed(
            f"{path} records a failure that is not, or is no longer, a failure of the wheels.",
            f"To bring the report up to date, run: {quote(['jaxbuild', 'smoke', path.parent])}",
        )
    return Candidate(path.parent, report, failures=failures)


def _with_urls(record: WheelRecord, urls: Mapping[str, str]) -> WheelRecord:
    inputs = [f.model_copy(update={"url": f.url or urls.get(f.file)}) for f in record.inputs]
    return record.model_copy(update={"inputs": tuple(inputs)})


def held_back(failures: Sequence[Check], kept_in: Path, folder: str | Path) -> CheckFailed:
    named = {f"`{f.name}` ({f.evidence}, on {f.host or 'an unknown host'})": f for f in failures}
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
        pairs = [(f, versions[f.name]) for f in entry.files if f.name in versions]
        lower = [(f, new) for f, new in pairs if new < version_of(f.version)]
        if lower or (pairs and all(new == version_of(f.version) for f, new in pairs)):
            old, new = (lower or pairs)[0]
            raise BadInput(
                f"This rebuild does not have a higher version than {entry.name}: it has "
                f"{old.name} {new}, "
                f"and that has {old.version}.",
                "Build it again with a higher --revision, or yank the earlier one with "
                "`jaxbuild index yank`.",
            )


def regressions(record: SetSummary, earlier: Iterable[SetSummary]) -> Iterator[str]:
    """What users lose when installers choose this rebuild in place of the newest before it."""
    if not (last := max(earlier, key=lambda entry: entry.added, default=None)):
        return
    start = f"{record.name} has a higher version than {last.name}, but"
    if lost := sorted(last.patches - record.patches):
        yield f"{start} has lost these patches: {', '.join(lost)}."
    if strength(record.evidence) < strength(last.evidence):
        yield f"{start} has weaker evidence: `{record.evidence}` in place of `{last.evidence}`."


def _normalised(report: Report, path: Path) -> Report:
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


def _offered(record: WheelRecord, path: Path, platform: Platform) -> Offered:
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
        if not any(platform.accepts(tag.platform) for tag in wheel.tags):
            raise BadInput(f"{path.name} is not a wheel for {platform}.", _REBUILD)
        return Offered(record, path, wheel.metadata)
