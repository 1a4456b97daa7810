"""A set's folder: its wheels, report.json, and the files that install it."""

import filecmp
import hashlib
import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from jaxbuild.errors import BadInput
from jaxbuild.sets.install_files import HEADER, INSTALL_FILES, install_files
from jaxbuild.sets.privacy import without_private_files
from jaxbuild.sets.report import Report, WheelRecord
from jaxbuild.support.files import remove_leftovers, replacing, sha256_of, write_text
from jaxbuild.support.text import read_text

REPORT = "report.json"
FAILED_REPORT = "failed-report.json"
# While a set is being replaced, this lists the wheels that a kill could leave in no report.
_JOURNAL = ".jaxbuild-writing.json"


def read_set(folder: Path) -> tuple[Report, list[Path]]:
    """A set's report and wheels, each checked against its hash."""
    if not (folder / REPORT).is_file():
        failed = (folder / FAILED_REPORT).is_file()
        raise BadInput(
            f"{folder} holds " + (f"only a {FAILED_REPORT}." if failed else f"no {REPORT}."),
            "Name a folder in which `jaxbuild wheel` has written a set.",
        )
    report = Report.read(folder / REPORT)
    if wrong := [
        wheel.file for wheel in report.wheels if not _holds(folder / wheel.file, wheel.sha256)
    ]:
        raise BadInput(
            f"In {folder}, these are missing or differ from {REPORT}: {', '.join(wrong)}.",
            "Copy the whole folder again, or build the set again.",
        )
    return report, [folder / wheel.file for wheel in report.wheels]


def holds_set(folder: Path, wheels: Mapping[str, str]) -> bool:
    """Whether the folder's report is for the wheels that have these names and hashes."""
    return _is_ours(folder / REPORT) and Report.parse(folder / REPORT).hashes == wheels


def is_complete(folder: Path, report: Report) -> bool:
    """Whether the set has its dependencies on record, and every file as it was written."""
    if report.dependencies is None or (folder / _JOURNAL).exists():
        return False
    return all(_holds(folder / name, sha256) for name, sha256 in report.files.items())


def check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise BadInput(f"{nearest} is a file, not a folder.", "Choose another --out.")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise BadInput(
            f"Cannot write in {nearest}: {error.strerror}.", "Choose another --out."
        ) from error


def check_destination(folder: Path, wheel_files: Sequence[str]) -> None:
    """Fail now, not after the build, if a set cannot go here or would replace a user's file."""
    check_writable(folder)
    recorded = {wheel.file for wheel in _written_before(folder)}
    # Even a wheel with the right bytes: once it is in a report, the next set would delete it.
    wheels = [name for name in wheel_files if name not in recorded]
    for name in (*INSTALL_FILES, REPORT, FAILED_REPORT, *wheels):
        if (folder / name).exists() and (name in wheels or not _is_ours(folder / name)):
            raise BadInput(
                f"{folder / name} would be replaced, but jaxbuild did not write it.",
                "Move it, or choose another --out.",
            )


def write_set(folder: Path, report: Report, wheels: Sequence[Path]) -> Report:
    """Replace any earlier set, and return the report as it is stored.

    All is written before anything is renamed, and the report is renamed last.
    """
    texts = install_files(report)
    hashes = {
        name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items() if text
    }
    report = without_private_files(report).model_copy(update={"files": report.files | hashes})
    check_destination(folder, [wheel.file for wheel in report.wheels])
    remove_leftovers(folder)
    ours = [*_written_before(folder), *report.wheels]
    write_report(folder / _JOURNAL, report.model_copy(update={"wheels": tuple(ours)}))
    with ExitStack() as renames:  # They happen in reverse order.
        renames.enter_context(replacing(folder / REPORT)).write_bytes(_as_text(report).encode())
        for name, text in texts.items():
            if text:
                renames.enter_context(replacing(folder / name)).write_bytes(text.encode())
            else:
                (folder / name).unlink(missing_ok=True)
        for record, wheel in zip(report.wheels, wheels, strict=True):
            # Comparing with a file whose hash is known is several times faster than hashing.
            there = folder / record.file
            if not (there.is_file() and filecmp.cmp(wheel, there, shallow=False)):
                shutil.copyfile(wheel, renames.enter_context(replacing(there)))
    current = {record.file for record in report.wheels}
    for record in ours:
        if record.file not in current and _holds(folder / record.file, record.sha256):
            (folder / record.file).unlink()
    (folder / FAILED_REPORT).unlink(missing_ok=True)
    (folder / _JOURNAL).unlink()
    return report


def write_report(path: Path, report: Report) -> None:
    write_text(path, _as_text(report))


def _written_before(folder: Path) -> list[WheelRecord]:
    reports = (folder / name for name in (REPORT, _JOURNAL))
    return [wheel for path in reports if _is_ours(path) for wheel in Report.parse(path).wheels]


def _as_text(report: Report) -> str:
    return json.dumps(report.as_json(), indent=2) + "\n"


def _holds(path: Path, sha256: str | None) -> bool:
    return path.is_file() and sha256_of(path) == sha256


def _is_ours(path: Path) -> bool:
    try:
        return (
            bool(Report.parse(path))
            if path.suffix == ".json"
            else read_text(path).startswith(HEADER)
        )
    except BadInput:
        return False
