"""What the GitHub workflows decide: one job for each set, and what each job hands on."""

import re
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.fields import FileName
from jaxbuild.formats.catalog.patches import name_briefly
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.plan import Plan
from jaxbuild.formats.privacy import hide_private, without_private_urls
from jaxbuild.formats.report import Blame, Check, Report, WheelRecord
from jaxbuild.formats.request import Moving, Request, parse_release
from jaxbuild.formats.set_folder import FAILED_REPORT, PYLOCK, REPORT, pylock, write_report
from jaxbuild.making.releases import recipe_for
from jaxbuild.making.replay import save_plan
from jaxbuild.support.errors import BadInput, DownloadFailed, ExitCode, JaxbuildError
from jaxbuild.support.files import write_text
from jaxbuild.support.host import Python
from jaxbuild.support.parallel import in_parallel
from jaxbuild.support.progress import Progress
from jaxbuild.support.text import parse_json, read_text
from jaxbuild.tools.context import Context
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.workflows.pipeline import plan_set
from jaxbuild.workflows.project.locker import Locker

_MOST_JOBS = 256
_MATRIX = "matrix.json"
_SPECIAL_CHARACTER = re.compile(r"[\\`*_\[\]<>|&~$#@]|[^\0-~]")


class MatrixJob(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    platform: str
    python: str
    jax: str
    runner: str | list[str]
    identifier: str
    """cibuildwheel's name for this Python and system."""
    name: FileName
    """Of the set's folder."""
    compiles: bool


def project_jobs(
    locker: Locker, runners: Sequence[str], published: Collection[tuple[str, ...]]
) -> list[MatrixJob]:
    """A job for each set of a project. With a lock, which must hold, no index is asked."""
    jobs = []
    for wanted in locker.project.sets:
        catalog = locker.catalog(wanted.options)
        plan = (
            locker.valid_entry(wanted).plan if locker.old else save_plan(locker.plan_afresh(wanted))
        )
        name = wanted.name(plan.platform, plan.release, plan.python.abi)
        files = [wheel.file for wheel in plan.wheels]
        if (plan.platform.name, str(plan.python), *files) in published:
            locker.progress.note(f"{name} is already published.")
            continue
        labels = parse_runners(runners, catalog)
        job = _job(catalog, labels, plan.platform, str(plan.release), plan.python, plan.compiles)
        jobs.append(job.model_copy(update={"name": name}))
    return _within_limit(jobs)


def _within_limit(every: Iterable[MatrixJob]) -> list[MatrixJob]:
    jobs = {job.name: job for job in every}
    if len(jobs) > _MOST_JOBS:
        raise BadInput(
            f"That is {len(jobs)} jobs, and GitHub runs at most {_MOST_JOBS} in one matrix.",
            "Name fewer platforms, releases or Pythons.",
        )
    return list(jobs.values())


def parse_runners(pairs: Iterable[str], catalog: Catalog) -> dict[Platform, list[str]]:
    runners = {}
    for pair in pairs:
        platform, _, labels = pair.partition("=")
        if not all(labels.split(",")):
            raise BadInput(
                f"'{pair}' does not name a platform's runner.",
                "Write it as linux-cuda12=LABEL, or linux-cuda12=self-hosted,gpu.",
            )
        runners[catalog.platform(platform)] = labels.split(",")
    return runners


@dataclass(frozen=True)
class Matrix:
    """The sets that CI is asked to build."""

    catalog: Catalog
    context: Context
    platforms: Sequence[Platform] = ()
    """If empty, every platform that has a runner and such a set."""
    releases: Sequence[str] = ()
    pythons: Sequence[Python] = ()
    runners: Mapping[Platform, list[str]] = field(default_factory=dict)
    revision: int | None = None
    nightly_index: str | None = None
    keep_going: bool = False
    """Give a platform that cannot be planned a job all the same, which fails by itself."""
    published: frozenset[tuple[str, ...]] = frozenset()
    """Sets to leave out, each as its platform, its Python and its files."""

    def jobs(self) -> list[MatrixJob]:
        requests = self._requests()
        outcomes = list(zip(requests, in_parallel(self._plan, requests), strict=True))
        plans = [(request, plan) for request, plan in outcomes if isinstance(plan, Plan)]
        jobs = []
        for request, outcome in outcomes:
            if isinstance(outcome, Plan):
                jobs += self._job_unless_published(outcome)
            elif plans:
                peers = [plan for other, plan in plans if other.release == request.release]
                jobs += self._jobs_after_error(request, outcome, peers)
            else:
                raise outcome
        return _within_limit(jobs)

    def _requests(self) -> list[Request]:
        platforms = self.platforms
        if not platforms:
            platforms = [each for each in self.catalog.platforms if self._has_runner(each)]
        pythons: Sequence[Python | None] = self.pythons or [None]
        releases: Sequence[str | None] = self.releases or [None]
        revision, nightlies = self.revision, self.nightly_index
        requests = []
        for release, platform, python in product(releases, platforms, pythons):
            requests.append(Request(platform, release, python, revision, nightly_index=nightlies))
        return requests

    def _plan(self, request: Request) -> Plan | JaxbuildError:
        try:
            return plan_set(request, self.catalog, self.context)
        except (BadInput, DownloadFailed) as error:
            return error

    def _job_unless_published(self, plan: Plan) -> list[MatrixJob]:
        job = self._job(plan.recipe.platform, str(plan.release), plan.python, plan.compiles)
        files = [wheel.file for wheel in plan.wheels]
        if (job.platform, job.python, *files) in self.published:
            self.context.progress.note(f"{job.name} is already published.")
            return []
        return [job]

    def _jobs_after_error(
        self, request: Request, error: JaxbuildError, peers: list[Plan]
    ) -> list[MatrixJob]:
        """Upstream does not serve every Python, so a gap beside a set is no failure.

        `peers` are the plans of the same release. With none, as when the nightlies' index is down,
        the job has to settle `nightly` itself.
        """
        if not peers and not (self.keep_going and self._is_moving(request)):
            raise error
        served = any(plan.recipe.platform == request.platform for plan in peers)
        expected = served or not self.platforms or self._lacks_nightlies(request)
        if isinstance(error, BadInput) and expected:
            self.context.progress.warn(f"Left out: {error.message}")
            return []
        if not self.keep_going:
            raise error
        self.context.progress.warn(f"The job for this set will fail: {error.message}")
        release = str(request.release)
        if peers:
            release = str(max(plan.release for plan in peers))
        python = request.python or self.context.host.python
        return [self._job(request.platform, release, python, compiles=False)]

    def _is_moving(self, request: Request) -> bool:
        return bool(request.release) and isinstance(request.wanted(self.catalog), Moving)

    def _lacks_nightlies(self, request: Request) -> bool:
        """A platform that is compiled, converted or held on some releases has no nightlies."""
        recipe = recipe_for(self.catalog, request.platform, Moving.NIGHTLY)
        nightly = request.wanted(self.catalog) is Moving.NIGHTLY
        if not self.keep_going or not nightly:
            return False
        if not recipe:
            return True
        return any(recipe.converts(name) or recipe.builds_always(name) for name in recipe.wheels)

    def _has_runner(self, platform: Platform) -> bool:
        if platform in self.runners:
            return True
        return any(recipe.runner for recipe in self.catalog.recipes_for(platform))

    def _job(self, platform: Platform, release: str, python: Python, compiles: bool) -> MatrixJob:
        return _job(self.catalog, self.runners, platform, release, python, compiles)


def _job(
    catalog: Catalog,
    runners: Mapping[Platform, list[str]],
    platform: Platform,
    release: str,
    python: Python,
    compiles: bool,
) -> MatrixJob:
    own = recipe_for(catalog, platform, parse_release(release))
    labels = runners.get(platform)
    for recipe in (own, *catalog.recipes_for(platform)):
        if not labels and recipe and recipe.runner:
            labels = [recipe.runner]
    if not labels:
        raise BadInput(
            f"The recipe for {platform} names no runner.",
            f'Give one with --runner {platform}=LABEL, or runner = "LABEL" in the recipe.',
        )
    return MatrixJob(
        platform=platform.name,
        python=str(python),
        jax=release,
        runner=labels if len(labels) > 1 else labels[0],
        identifier=platform.identifier(python),
        name=f"{platform}-{release}-{python.abi}",
        compiles=compiles,
    )


def finish(job: MatrixJob, sets: Path, printed: Path) -> Report:
    """Make the job's folder fit to upload. `printed` is the JSON of `wheel` or `build`."""
    folder = sets / job.name
    why, remedy = "The job stopped before the build ended.", "If it ran out of time, run it again."
    blame: Blame = "machine"
    with suppress(OSError, ValueError, LookupError):
        result = parse_json(printed.read_bytes())
        # `build` prints a list of sets, and `wheel` prints one.
        outcomes = result.get("sets", [result])
        error = outcomes[0]["error"] or {}
        why, remedy = error["message"], error["remedy"]
        blame = _blame_for(error["code"], job)
    report = _report_or_failure(job, folder, why, remedy, blame)
    # Anyone can download a public repository's artifacts.
    for path in (folder / REPORT, folder / FAILED_REPORT):
        if path.is_file():
            write_report(path, without_private_urls(Report.read(path)))
    if (folder / REPORT).is_file():
        (folder / PYLOCK).unlink(missing_ok=True)
        public = pylock(Report.read(folder / REPORT))
        if public:
            write_text(folder / PYLOCK, public)
    for wheel in report.wheels:
        if wheel.closed:
            (folder / wheel.file).unlink(missing_ok=True)
    return report


def gather(sets: Path, fetcher: Fetcher, progress: Progress) -> None:
    """Give every planned job a report, and every set its closed wheels again."""
    for job in _read_matrix(sets / _MATRIX):
        folder = sets / job.name
        report = _report_or_failure(job, folder, "The job left no result.", "See the job's log.")
        if report.status != "passed":
            continue
        for wheel in report.wheels:
            if wheel.closed:
                _download_into(folder, wheel, fetcher, progress)


def _download_into(folder: Path, wheel: WheelRecord, fetcher: Fetcher, progress: Progress) -> None:
    urls = tuple(source.url for source in wheel.inputs if source.url)
    try:
        cached = fetcher.fetch(Artifact(wheel.file, wheel.sha256, urls))
    except DownloadFailed as error:
        # `index add` then holds back this one set, and names the gap.
        progress.warn(error.message)
    else:
        shutil.copyfile(cached, folder / wheel.file)


def _read_matrix(path: Path) -> list[MatrixJob]:
    try:
        return TypeAdapter(dict[str, list[MatrixJob]]).validate_json(read_text(path))["include"]
    except (ValidationError, KeyError) as error:
        raise BadInput(f"{path} is not a matrix.", "`jaxbuild matrix` prints one.") from error


def _blame_for(code: int, job: MatrixJob) -> Blame:
    """Of a build that left no wheels, so nothing is recorded against any bytes."""
    did_not_compile = code == ExitCode.WORK_FAILED and job.compiles
    if code == ExitCode.CHECK_FAILED or did_not_compile:
        return "wheels"
    if code == ExitCode.BAD_INPUT:
        return "test"
    return "machine"


def _report_or_failure(
    job: MatrixJob, folder: Path, why: str, remedy: str, blame: Blame = "machine"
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
    wheels = [(w.name, w.version, w.route, name_briefly(w.patches)) for w in report.wheels]
    checks = [(c.name, c.status, c.evidence or "", c.detail) for c in report.checks]
    remedies = dict.fromkeys(check.remedy for check in report.checks if check.remedy)
    title = f"{report.platform}, {report.jax}, Python {report.python}: {verdict}"
    parts = [f"### {_escape_markdown(title)}"]
    if wheels:
        parts.append(_markdown_table(("Wheel", "Version", "Route", "Patches"), wheels))
    if checks:
        parts.append(_markdown_table(("Check", "Status", "Evidence", "Detail"), checks))
    for sentence in (*report.caveats, report.bug_counts, *report.notes, *remedies):
        paragraph = _escape_markdown(sentence)
        if paragraph:
            parts.append(paragraph)
    return "\n\n".join(parts)


def _markdown_table(headings: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    lines = [headings, ["---"] * len(headings)]
    for row in rows:
        lines.append([_escape_markdown(cell) for cell in row])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _escape_markdown(text: str) -> str:
    """A detail can be any program's output. As entities it is also safe in any console encoding."""
    escaped = _SPECIAL_CHARACTER.sub(lambda match: f"&#{ord(match[0])};", hide_private(text))
    return "<br>".join(escaped.splitlines())
