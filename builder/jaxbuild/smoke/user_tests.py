"""The user's own tests: packages to import beside the set, and scripts to run with it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import product
from pathlib import Path
from typing import Annotated, Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import Field

from jaxbuild.catalog.checks import PROBES
from jaxbuild.download.fetcher import Fetcher
from jaxbuild.environments.venvs import Installer
from jaxbuild.errors import BadInput, DownloadFailed
from jaxbuild.runners.driver import SKIPPED, Job, JobResult, Outcome
from jaxbuild.sets.report import Check
from jaxbuild.sets.verdicts import UNRELATED
from jaxbuild.smoke.grading import ProbeLine, describe_failure, last_line
from jaxbuild.smoke.testbeds import SmokePlan, Testbed
from jaxbuild.support.urls import redact

_OUR_FAULT = (
    "Leave the patches out one at a time with --skip-patch, to find the one that causes it."
)


@dataclass(frozen=True)
class UserTests:
    """Each test is tried with the newest packages, and then with those of the release's time.

    After each failure it is tried on the stock wheels, to see whether the patches are the cause.
    """

    packages: tuple[str, ...] = ()
    """The requirements, without any credentials."""
    scripts: tuple[str, ...] = ()
    """Their stems."""
    patched: bool = False
    released: date | None = None
    """When the release was published, if that is known and there are packages to choose."""
    paths: Annotated[dict[str, Path], Field(exclude=True)] = field(default_factory=dict)

    @classmethod
    def find(cls, plan: SmokePlan, installer: Installer) -> Self:
        tests, released = plan.tests, None
        if tests.packages and plan.wheels:
            released = release_date(plan.recipe.project, plan.release, installer.fetcher)
        paths = {path.stem: path.absolute() for path in tests.scripts}
        for path, wheel in product(tests.scripts, plan.artifacts):
            if (path.parent / wheel.project.replace("-", "_") / "__init__.py").is_file():
                raise BadInput(
                    f"--check: {path} would import the {wheel.project} beside it, not the wheel.",
                    "Move the script to another folder.",
                )
        patched = bool(paths or tests.packages) and bool(plan.stock)
        return cls(tuple(map(redact, tests.packages)), tuple(paths), patched, released, paths)

    @property
    def projects(self) -> list[str]:
        return list(dict.fromkeys(canonicalize_name(Requirement(t).name) for t in self.packages))

    def jobs(self, bed: Testbed) -> list[Job]:
        if lacking := bed.lacking(self.packages):
            raise BadInput(
                f"This environment lacks {', '.join(lacking)}, and jaxbuild does not change it.",
                "Install that there yourself, or leave out --with.",
            )
        tests = [bed.job(f"with:{p}", PROBES / "probe_package.py", p) for p in self.projects]
        tests += [bed.job(f"check:{stem}", path) for stem, path in self.paths.items()]
        return [job for test in tests for job in self._attempts(bed, test)]

    def _attempts(self, bed: Testbed, test: Job) -> Iterator[Job]:
        earlier, dates = None, [None, *filter(None, [self.released])]
        for before in dates:
            for stock in (False, True)[: 1 + self.patched]:
                yield replace(
                    test,
                    name=_job_name(test.name, before, stock=stock),
                    environment=bed.environment(bed.plan.tests.packages, stock, before),
                    unless_passed=earlier,
                    decisive=not stock and before == dates[-1],
                )
                earlier = _job_name(test.name, before, stock=False)

    def grade(self, bed: Testbed, outcome: Outcome) -> list[Check]:
        names = [*(f"with:{p}" for p in self.projects), *(f"check:{s}" for s in self.scripts)]
        if needs := ", ".join(bed.lacking(self.packages)):
            return [Check.not_run(name, f"It needs {needs}.", kind="user") for name in names]
        return [self._check(name, bed, outcome) for name in names]

    def _check(self, name: str, bed: Testbed, outcome: Outcome) -> Check:
        def graded(status: str, *sentences: str, remedy: str | None = None) -> Check:
            detail = " ".join(filter(None, sentences))
            line = {"name": name, "status": status, "detail": detail, "remedy": remedy}
            return bed.grader.on_the_cpu(ProbeLine.model_validate(line), "user")

        failures: list[str] = []
        for before in (None, *filter(None, [self.released])):
            result = outcome.results[_job_name(name, before, stock=False)]
            stock = outcome.results.get(_job_name(name, before, stock=True))
            used = self._versions(bed, outcome, before)
            if result.returncode == SKIPPED:
                return graded("not-run", last_line(result.tail))
            if result.ok:
                said = last_line(result.tail) or "it exited with 0"
                return graded("passed", f"{used}{said.rstrip('.')}.", *failures)
            failures.append(f"{used}{_why(result)}")
            if stock and stock.ok:
                cause = "It passes on the stock wheels, so our patches are the cause."
                return graded("failed", failures[-1], cause, remedy=_OUR_FAULT)
        if stock and (not stock.started or stock.returncode == SKIPPED):
            unknown = f"It could not be tried on the stock wheels: {last_line(stock.tail)}"
            return graded("failed", *failures, unknown)
        cause = "It fails on the stock wheels too" if stock else "No stock wheels were replaced"
        cause = f"{cause}, so our patches are not the cause." if bed.plan.wheels else ""
        return graded("failed", *failures, cause).model_copy(update={"kind": UNRELATED})

    def _versions(self, bed: Testbed, outcome: Outcome, before: date | None) -> str:
        """The start of a sentence that says which packages were used."""
        if not self.packages:
            return ""
        installed = outcome.installed.get(bed.environment(self.packages, before=before), {})
        used = ", ".join(f"{p} {installed.get(p, '')}".strip() for p in self.projects)
        when = f" and the other packages as of {before}, the release's date" if before else ""
        return f"With {used}{when}: "


def release_date(project: str, release: Version, fetcher: Fetcher) -> date | None:
    """The day on which a release was published, if one of the user's indexes says so."""
    with suppress(DownloadFailed):
        files = (file for file in fetcher.indexes.files(project) if file.version == release)
        return min((date.fromisoformat(f.uploaded) for f in files if f.uploaded), default=None)
    return None


def _job_name(name: str, before: date | None, *, stock: bool) -> str:
    return name + " on the stock wheels" * stock + (f" as of {before}" if before else "")


def _why(result: JobResult) -> str:
    why = describe_failure(result) if result.started else f"It does not install: {result.tail}"
    return f"{why.rstrip('.')}."
