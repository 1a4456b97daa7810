"""A set's way from the job that built it to the job that publishes it."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from jaxbuild.automation.matrix import Job
from jaxbuild.errors import BadInput, DownloadFailed
from jaxbuild.fetching.artifacts import Artifact
from jaxbuild.fetching.fetcher import Fetcher
from jaxbuild.sets.folder import FAILED_REPORT, REPORT, write_report
from jaxbuild.sets.report import Check, Report
from jaxbuild.support.text import read_text

_MATRIX = "matrix.json"


def finish(job: Job, sets: Path, printed: Path) -> Report:
    """Make the job's folder fit to upload. `printed` is what `jaxbuild wheel --json` printed."""
    folder = sets / job.name
    why, remedy = "The job stopped before the build ended.", "If it ran out of time, run it again."
    with suppress(OSError, ValueError, LookupError):
        error = json.loads(printed.read_bytes())["error"]
        why, remedy = error["message"], error["remedy"]
    report = _report_or_failure(job, folder, why, remedy)
    # Anyone can download a public repository's artifacts.
    for wheel in report.wheels:
        if wheel.closed:
            (folder / wheel.file).unlink(missing_ok=True)
    return report


def gather(sets: Path, fetcher: Fetcher) -> None:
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
                    fetcher.progress.warn(error.message)
                else:
                    shutil.copyfile(cached, folder / wheel.file)


def _planned(path: Path) -> list[Job]:
    try:
        return TypeAdapter(dict[str, list[Job]]).validate_json(read_text(path))["include"]
    except (ValidationError, KeyError) as error:
        raise BadInput(f"{path} is not a matrix.", "`jaxbuild matrix` prints one.") from error


def _report_or_failure(job: Job, folder: Path, why: str, remedy: str) -> Report:
    for name in (FAILED_REPORT, REPORT):
        if (folder / name).is_file():
            return Report.read(folder / name)
    report = Report(
        platform=job.platform,
        jax=job.jax,
        python=job.python,
        status="failed",
        evidence=None,
        wheels=(),
        checks=(Check(name="build", status="failed", evidence=None, detail=why, remedy=remedy),),
    )
    write_report(folder / FAILED_REPORT, report)
    return report
