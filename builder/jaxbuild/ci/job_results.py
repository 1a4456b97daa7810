"""What a build job hands on: its set, ready to upload and publish, and its summary."""

import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from jaxbuild.ci.matrix import Job
from jaxbuild.download.artifacts import Artifact
from jaxbuild.download.fetcher import Fetcher
from jaxbuild.errors import BadInput, DownloadFailed, ExitCode
from jaxbuild.sets.folder import FAILED_REPORT, REPORT, write_report
from jaxbuild.sets.install_files import PYLOCK, pylock
from jaxbuild.sets.privacy import hide_private, without_private_urls
from jaxbuild.sets.report import Blame, Check, Report
from jaxbuild.support.files import write_text
from jaxbuild.support.parsing import parse_json
from jaxbuild.support.progress import Progress
from jaxbuild.support.text import read_text

_MATRIX = "matrix.json"


def finish(job: Job, sets: Path, printed: Path) -> Report:
    """Make the job's folder fit to upload. `printed` is the JSON of `wheel` or `build`."""
    folder = sets / job.name
    why, remedy = "The job stopped before the build ended.", "If it ran out of time, run it again."
    blame: Blame = "machine"
    with suppress(OSError, ValueError, LookupError):
        result = parse_json(printed.read_bytes())
        error = result.get("sets", [result])[0]["error"] or {}
        why, remedy = error["message"], error["remedy"]
        blame = _blame_for(error["code"], job)
    report = _report_or_failure(job, folder, why, remedy, blame)
    # Anyone can download a public repository's artifacts.
    for path in filter(Path.is_file, (folder / REPORT, folder / FAILED_REPORT)):
        write_report(path, without_private_urls(Report.read(path)))
    if (folder / REPORT).is_file():
        (folder / PYLOCK).unlink(missing_ok=True)
        if public := pylock(Report.read(folder / REPORT)):
            write_text(folder / PYLOCK, public)
    for wheel in report.wheels:
        if wheel.closed:
            (folder / wheel.file).unlink(missing_ok=True)
    return report


def gather(sets: Path, fetcher: Fetcher, progress: Progress) -> None:
    """Give every planned job a report, and every set its closed wheels again."""
    for job in _planned(sets / _MATRIX):
        folder = sets / job.name
        report = _report_or_failure(job, folder, "The job left no result.", "See the job's log.")
        for wheel in report.wheels if report.status == "passed" else ():
            if wheel.closed:
                urls = tuple(source.url for source in wheel.inputs if source.url)
                try:
                    cached = fetcher.fetch(Artifact(wheel.file, wheel.sha256, urls))
                except DownloadFailed as error:
                    # `index add` then holds back this one set, and names the gap.
                    progress.warn(error.message)
                else:
                    shutil.copyfile(cached, folder / wheel.file)


def _planned(path: Path) -> list[Job]:
    try:
        return TypeAdapter(dict[str, list[Job]]).validate_json(read_text(path))["include"]
    except (ValidationError, KeyError) as error:
        raise BadInput(f"{path} is not a matrix.", "`jaxbuild matrix` prints one.") from error


def _blame_for(code: int, job: Job) -> Blame:
    """Of a build that left no wheels, so nothing is recorded against any bytes."""
    if code == ExitCode.CHECK_FAILED or (code == ExitCode.WORK_FAILED and job.compiles):
        return "wheels"
    return "test" if code == ExitCode.BAD_INPUT else "machine"


def _report_or_failure(
    job: Job, folder: Path, why: str, remedy: str, blame: Blame = "machine"
) -> Report:
    for name in (FAILED_REPORT, REPORT):
        if (folder / name).is_file():
            return Report.read(folder / name)
    failure = Check(
        name="build",
        kind="build",
        status="failed",
        blame=blame,
        evidence=None,
        detail=why,
        remedy=remedy,
    )
    named = job.model_dump(include={"platform", "jax", "python"})
    report = Report(**named, status="failed", evidence=None, wheels=(), checks=(failure,))
    write_report(folder / FAILED_REPORT, report)
    return report


def summarise(report: Report) -> str:
    verdict = f"passed, {report.evidence}" if report.status == "passed" else "failed"
    wheels = [(w.name, w.version, w.route, ", ".join(w.patches)) for w in report.wheels]
    checks = [(c.name, c.status, c.evidence or "", c.detail) for c in report.checks]
    remedies = dict.fromkeys(check.remedy for check in report.checks if check.remedy)
    parts = [
        f"### {_text(f'{report.platform}, {report.jax}, Python {report.python}: {verdict}')}",
        _table(("Wheel", "Version", "Route", "Patches"), wheels),
        _table(("Check", "Status", "Evidence", "Detail"), checks),
        *map(_text, (*report.caveats, *report.notes, *remedies)),
    ]
    return "\n\n".join(filter(None, parts))


def _table(headings: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *(map(_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _text(text: str) -> str:
    """A detail can be any program's output. As entities it is also safe in any console encoding."""
    escaped = re.sub(
        r"[\\`*_\[\]<>|&~$#@]|[^\0-~]", lambda m: f"&#{ord(m[0])};", hide_private(text)
    )
    return "<br>".join(escaped.splitlines())
