"""The user's own tests: packages to import beside the set, and scripts to run with it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import product
from typing import Annotated, Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import Field

from jaxbuild.catalog.checks import PROBES
from jaxbuild.diagnosis.causes import machine_fault_in
from jaxbuild.download.fetcher import Fetcher
from jaxbuild.environments.venvs import Installer
from jaxbuild.errors import BadInput, DownloadFailed
from jaxbuild.runners.driver import SKIPPED, Job, JobResult, Outcome
from jaxbuild.sets.privacy import HIDDEN, hide_private
from jaxbuild.sets.report import ELSEWHERE, Blame, Check, Option
from jaxbuild.smoke.check_scripts import CheckScript
from jaxbuild.smoke.grading import ProbeLine, describe_failure, last_line
from jaxbuild.smoke.testbeds import SmokePlan, Testbed, Tests

_OUR_FAULT = (
    "Leave the patches out one at a time with --skip-patch, to find the one that causes it."
)
_ON_STOCK = " on the stock wheels"


@dataclass(frozen=True)
class _Script:
    """What grading needs to know of a script."""

    code: str | None = None
    """See `CheckScript.digest`."""
    files: tuple[str, ...] = ()
    uses_pytest: bool = False
    options: tuple[Option, ...] = ()


@dataclass(frozen=True)
class UserTests:
    """After a failure, a test is tried on the stock wheels, to see whose failure it is."""

    packages: tuple[str, ...] = ()
    """The requirements, without private URLs."""
    scripts: tuple[str, ...] = ()
    """Their stems."""
    patched: bool = False
    released: date | None = None
    """When the release was published, if that is known and there are packages to choose."""
    as_of: date | None = None
    about: dict[str, _Script] = field(default_factory=dict)
    sources: Annotated[tuple[CheckScript, ...], Field(exclude=True)] = ()

    @classmethod
    def find(cls, plan: SmokePlan, installer: Installer) -> Self:
        tests, released = plan.tests, None
        if tests.packages and plan.wheels:
            released = release_date(plan.recipe.project, plan.release, installer.fetcher)
        for script, wheel in product(tests.scripts, plan.artifacts):
            if (script.folder / wheel.project.replace("-", "_") / "__init__.py").is_file():
                raise BadInput(
                    f"--check: {script.path} would import the {wheel.project} beside it, not the "
                    "wheel.",
                    "Move the script to another folder.",
                )
        return cls(
            packages=tuple(map(hide_private, tests.packages)),
            scripts=tuple(script.stem for script in tests.scripts),
            patched=bool(tests.scripts or tests.packages) and bool(plan.stock),
            released=released,
            as_of=tests.as_of,
            about={script.stem: _described(script) for script in tests.scripts},
            sources=tests.scripts,
        )

    @property
    def projects(self) -> list[str]:
        return list(dict.fromkeys(map(Tests.project_of, self.packages)))

    def jobs(self, bed: Testbed) -> list[Job]:
        packages = bed.plan.tests.packages
        tools = ["pytest"] if any(script.uses_pytest for script in self.sources) else []
        if lacking := bed.lacking([*packages, *tools]):
            raise BadInput(
                f"This environment lacks {', '.join(lacking)}, and jaxbuild does not change it.",
                "Install that there yourself, or leave out --with and --check.",
            )
        jobs = []
        for project in self.projects:
            if wanted := self._requirements_for(project, bed):
                extras = sorted({extra for requirement in wanted for extra in requirement.extras})
                job = bed.job(f"with:{project}", PROBES / "probe_package.py", project, *extras)
                jobs += self._attempts(bed, job, packages)
        for script in self.sources:
            requires = _with_tools(packages, self.about[script.stem])
            jobs += self._attempts(bed, _job_for(script, bed), requires)
        return jobs

    def _requirements_for(self, project: str, bed: Testbed) -> list[Requirement]:
        """Those whose markers hold on the target."""
        applying = map(Requirement, bed.unmet(list(map(_readable, self.packages)), {}))
        return [wanted for wanted in applying if canonicalize_name(wanted.name) == project]

    def _attempts(self, bed: Testbed, job: Job, requires: Sequence[str]) -> list[Job]:
        ours = bed.environment(requires, before=self.as_of)
        attempts = [replace(job, environment=ours, decisive=True)]
        if self.patched:
            stock = bed.environment(requires, stock=True, before=self.as_of)
            name = job.name + _ON_STOCK
            attempts.append(replace(job, name=name, environment=stock, unless_passed=job.name))
        return attempts

    def grade(self, bed: Testbed, outcome: Outcome) -> list[Check]:
        checks = []
        for project in self.projects:
            name = f"with:{project}"
            if self._requirements_for(project, bed):
                checks.append(self._check(name, _Script(), bed, outcome))
            else:
                reason = "Its marker does not hold for this platform and Python."
                checks.append(Check.not_run(name, reason, kind="user"))
        for stem in self.scripts:
            checks.append(
                self._check(f"check:{stem}", self.about.get(stem, _Script()), bed, outcome)
            )
        return checks

    def _check(self, name: str, script: _Script, bed: Testbed, outcome: Outcome) -> Check:
        requires = _with_tools(self.packages, script)
        if needs := ", ".join(bed.lacking(list(map(_readable, requires)))):
            return Check.not_run(name, f"It needs {needs}.", kind="user")
        result = outcome.results[name]
        if result.returncode == SKIPPED:
            return Check.not_run(name, last_line(result.tail), kind="user")
        installed = outcome.installed.get(bed.environment(requires, before=self.as_of), {})
        used = self._versions(bed.plan, installed)
        blame = None
        if result.ok:
            said = last_line(result.tail) or "it exited with 0"
            line = ProbeLine(name=name, status="passed", detail=f"{used}{said.rstrip('.')}.")
        else:
            blame, cause, remedy = self._blame(result, outcome.results.get(name + _ON_STOCK), bed)
            detail = f"{used}{_why(result)} {cause}".strip()
            line = ProbeLine(name=name, status="failed", detail=detail, remedy=remedy)
        known = set(script.files)
        files = {file if file in known else _elsewhere(file) for file in result.read}
        more = {
            "blame": blame,
            "code": script.code,
            "files": tuple(sorted(files)),
            "options": (*self._options, *script.options),
            "packages": installed if name.startswith("with:") else {},
        }
        return bed.grader.on_the_cpu(line, "user").model_copy(update=more)

    def _blame(
        self, result: JobResult, stock: JobResult | None, bed: Testbed
    ) -> tuple[Blame, str, str | None]:
        """Whose failure it is, why, and what to do."""
        if cure := machine_fault_in(result.tail):
            return "machine", "", cure
        if not result.started:
            cause = "It installs with the stock wheels." if stock and stock.started else ""
            return "test", cause, self._older_packages()
        if not stock:
            cause = "No stock wheels were replaced, so our patches are not the cause."
            return "test", cause if bed.plan.wheels else "", self._older_packages()
        if stock.ok:
            cause = "It passes on the stock wheels, so our patches are the cause."
            return "wheels", cause, _OUR_FAULT
        if not stock.started or stock.returncode == SKIPPED:
            why = hide_private(last_line(stock.tail))
            return "test", f"It could not be tried on the stock wheels: {why}", None
        cause = "It fails on the stock wheels too, so our patches are not the cause."
        return "test", cause, self._older_packages()

    def _older_packages(self) -> str | None:
        """A new package often claims to accept an old release, and then fails with it."""
        if not self.released or self.as_of:
            return None
        return (
            "The newest packages may not fit this release. To take those of the day on which it "
            f"was published, add --as-of {self.released}"
        )

    @property
    def _options(self) -> list[Option]:
        options = [("--with", text) for text in self.packages]
        return [*options, ("--as-of", str(self.as_of))] if self.as_of else options

    def _versions(self, plan: SmokePlan, installed: dict[str, str]) -> str:
        """The start of a sentence that says which packages were used."""
        used = [f"{name} {installed.get(name, '')}".strip() for name in self.projects]
        for name, version in (plan.pins.versions if plan.pins else {}).items():
            if name not in self.projects and installed.get(name, version) != version:
                used.append(f"{name} {installed[name]} in place of the set's {version}")
        if not used:
            return ""
        when = f", as of {self.as_of}" if self.as_of else ""
        return f"With {', '.join(used)}{when}: "


def is_users_job(name: str) -> bool:
    return name.startswith(("with:", "check:"))


def release_date(project: str, release: Version, fetcher: Fetcher) -> date | None:
    """The day on which a release was published, if one of the user's indexes says so."""
    with suppress(DownloadFailed):
        files = (file for file in fetcher.indexes.files(project) if file.version == release)
        return min((date.fromisoformat(f.uploaded) for f in files if f.uploaded), default=None)
    return None


def _described(script: CheckScript) -> _Script:
    options = [("--check", str(script.path))]
    data = [script.root] if script.is_copy else script.data
    options += [("--check-data", str(path)) for path in data]
    return _Script(script.digest, tuple(script.files or ()), script.uses_pytest, tuple(options))


def _with_tools(packages: Sequence[str], script: _Script) -> list[str]:
    if script.uses_pytest and "pytest" not in map(Tests.project_of, packages):
        return [*packages, "pytest"]
    return list(packages)


def _job_for(script: CheckScript, bed: Testbed) -> Job:
    paths = [script.target]
    if script.uses_pytest and script.pytest_settings:
        paths.append(script.pytest_settings)
    how = "pytest" if script.uses_pytest else "script"
    arguments = [path.relative_to(script.root).as_posix() for path in paths]
    job = bed.job(f"check:{script.stem}", PROBES / "probe_check.py", how, *arguments)
    return replace(job, inputs={"JAXBUILD_CHECK": str(script.root)})


def _readable(requirement: str) -> str:
    """A hidden URL would not parse."""
    return requirement.replace(HIDDEN, "file:private")


def _elsewhere(file: str) -> str:
    return ELSEWHERE + file.rpartition("/")[2]


def _why(result: JobResult) -> str:
    if result.started:
        return describe_failure(result).rstrip(".") + "."
    return f"It does not install: {hide_private(result.tail).rstrip('.')}."
