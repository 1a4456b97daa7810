"""The jobs of a build: one for each set, with its release already chosen."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.version import Version
from pydantic import BaseModel, ConfigDict

from jaxbuild.catalog.catalog import Catalog
from jaxbuild.catalog.fields import FileName
from jaxbuild.catalog.platforms import Platform
from jaxbuild.errors import BadInput, DownloadFailed, JaxbuildError
from jaxbuild.fetching.fetcher import Fetcher, in_parallel
from jaxbuild.planning.plan import Plan
from jaxbuild.planning.planner import plan_for
from jaxbuild.planning.request import Request
from jaxbuild.support.host import Host, Python

_MOST_JOBS = 256


class Job(BaseModel):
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


@dataclass(frozen=True)
class Wanted:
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


def plan_jobs(wanted: Wanted, catalog: Catalog, fetcher: Fetcher, host: Host) -> list[Job]:
    planner = _Planner(wanted, catalog, fetcher, host)
    releases: Sequence[str | None] = wanted.releases or [None]
    jobs = {job.name: job for release in releases for job in planner.jobs_for(release)}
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
class _Planner:
    wanted: Wanted
    catalog: Catalog
    fetcher: Fetcher
    host: Host

    def jobs_for(self, release: str | None) -> list[Job]:
        named = self.wanted.platforms
        platforms = named or [p for p in self.catalog.platforms if self._has_runner(p)]
        pythons: Sequence[Python | None] = self.wanted.pythons or [None]
        revision, nightlies = self.wanted.revision, self.wanted.nightly_index
        requests = [
            Request(platform, release, python, revision, nightly_index=nightlies)
            for platform in platforms
            for python in pythons
        ]
        outcomes = in_parallel(self._plan, requests)
        plans = [plan for plan in outcomes if isinstance(plan, Plan)]
        jobs = []
        for request, outcome in zip(requests, outcomes, strict=True):
            if isinstance(outcome, Plan):
                jobs += self._unless_published(outcome)
            else:
                jobs += self._in_place_of(request, outcome, plans)
        return jobs

    def _plan(self, request: Request) -> Plan | JaxbuildError:
        try:
            return plan_for(request, self.catalog, self.fetcher, self.host)
        except (BadInput, DownloadFailed) as error:
            return error

    def _unless_published(self, plan: Plan) -> list[Job]:
        job = self._job(plan.recipe.platform, plan.release, plan.python, bool(plan.source))
        if (job.platform, job.python, *(w.file for w in plan.wheels)) in self.wanted.published:
            self.fetcher.progress.note(f"{job.name} is published already.")
            return []
        return [job]

    def _in_place_of(self, request: Request, error: JaxbuildError, plans: list[Plan]) -> list[Job]:
        """Upstream does not serve every Python, so a gap beside a set is no failure."""
        if not plans:
            raise error
        served = any(plan.recipe.platform == request.platform for plan in plans)
        if isinstance(error, BadInput) and (served or not self.wanted.platforms):
            self.fetcher.progress.warn(f"Left out: {error.message}")
            return []
        if not self.wanted.keep_going:
            raise error
        self.fetcher.progress.warn(f"This will fail its own job: {error.message}")
        release = max(plan.release for plan in plans)
        return [self._job(request.platform, release, request.python or self.host.python, False)]

    def _has_runner(self, platform: Platform) -> bool:
        return platform in self.wanted.runners or any(
            recipe.runner for recipe in self.catalog.recipes_for(platform)
        )

    def _job(self, platform: Platform, release: Version, python: Python, compiles: bool) -> Job:
        recipes = [self.catalog.recipe_for(platform, release), *self.catalog.recipes_for(platform)]
        labels = (
            self.wanted.runners.get(platform) or [r.runner for r in recipes if r and r.runner][:1]
        )
        if not labels:
            raise BadInput(
                f"The recipe for {platform} names no runner.",
                f'Give one with --runner {platform}=LABEL, or runner = "LABEL" in the recipe.',
            )
        return Job(
            platform=platform.name,
            python=str(python),
            jax=str(release),
            runner=labels if len(labels) > 1 else labels[0],
            identifier=platform.identifier(python),
            name=f"{platform}-{release}-{python.abi}",
            compiles=compiles,
        )
