"""The user's own tests: packages to import beside the set, and scripts to run with it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import product
from typing import Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.checking.grading import ProbeLine, describe_failure, last_line
from jaxbuild.checking.testbeds import SmokePlan, Testbed, Tests
from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.formats.check_scripts import CheckScript
from jaxbuild.formats.privacy import HIDDEN, hide_private
from jaxbuild.formats.report import ELSEWHERE, Blame, Check, Option
from jaxbuild.support.errors import BadInput, DownloadFailed
from jaxbuild.support.text import some
from jaxbuild.target.driver import SKIPPED, Job, JobResult, Outcome
from jaxbuild.tools.context import Context
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.known_failures import machine_fault_in

_OUR_FAULT = (
    "Leave the patches out one at a time with --skip-patch, to find the one that causes it."
)
_ON_STOCK = " on the stock wheels"


@dataclass(frozen=True)
class _Test:
    """What grading needs to know of a package or a script."""

    requires: tuple[str, ...] = ()
    """What its environment has, without private URLs."""
    as_of: date | None = None
    options: tuple[Option, ...] = ()
    script: str | None = None
    code: str | None = None
    files: tuple[str, ...] = ()
    is_copy: bool = False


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
    about: dict[str, _Test] = field(default_factory=dict)
    """By the check's name. The first kits had none."""

    @classmethod
    def find(cls, plan: SmokePlan, context: Context) -> Self:
        tests, released = plan.tests, None
        if tests.packages and plan.wheels:
            released = release_date(plan.recipe.project, plan.release, context.fetcher)
        for script, wheel in product(tests.scripts, plan.artifacts):
            if (script.folder / wheel.project.replace("-", "_") / "__init__.py").is_file():
                raise BadInput(
                    f"--check: {script.path} would import the {wheel.project} beside it, not the "
                    "wheel.",
                    "Move the script to another folder.",
                )
        about = {}
        for text in tests.packages:
            about[f"with:{Tests.project_of(text)}"] = _described(_setting_of(text, plan))
        for script in tests.scripts:
            about[f"check:{script.stem}"] = _described(_setting_of(script, plan), script)
        return cls(
            packages=tuple(map(hide_private, tests.packages)),
            scripts=tuple(script.stem for script in tests.scripts),
            patched=bool(about) and bool(plan.stock),
            released=released,
            about=about,
        )

    @property
    def projects(self) -> list[str]:
        return list(dict.fromkeys(map(Tests.project_of, self.packages)))

    def jobs(self, bed: Testbed) -> list[Job]:
        needed = {text for test in self.about.values() for text in test.requires}
        if lacking := bed.lacking(sorted(map(_readable, needed))):
            raise BadInput(
                f"This environment lacks {', '.join(lacking)}, and jaxbuild does not change it.",
                "Install that there yourself, or leave out --with and --check.",
            )
        plan, jobs = bed.plan, []
        for project, text in {Tests.project_of(t): t for t in plan.tests.packages}.items():
            if wanted := self._requirements_for(project, bed):
                extras = sorted({extra for requirement in wanted for extra in requirement.extras})
                job = bed.job(f"with:{project}", PROBES / "probe_package.py", project, *extras)
                jobs += self._attempts(bed, job, _setting_of(text, plan).packages)
        for script in plan.tests.scripts:
            requires = _requires(_setting_of(script, plan), script)
            jobs += self._attempts(bed, _job_for(script, bed), requires)
        return jobs

    def _requirements_for(self, project: str, bed: Testbed) -> list[Requirement]:
        """Those whose markers hold on the target."""
        applying = map(Requirement, bed.unmet(list(map(_readable, self.packages)), {}))
        return [wanted for wanted in applying if canonicalize_name(wanted.name) == project]

    def _attempts(self, bed: Testbed, job: Job, requires: Sequence[str]) -> list[Job]:
        as_of = self.about[job.name].as_of
        attempts = [
            replace(job, environment=bed.environment(requires, before=as_of), decisive=True)
        ]
        if self.patched:
            stock = bed.environment(requires, stock=True, before=as_of)
            name = job.name + _ON_STOCK
            attempts.append(replace(job, name=name, environment=stock, unless_passed=job.name))
        return attempts

    def grade(self, bed: Testbed, outcome: Outcome) -> list[Check]:
        checks = []
        for project in self.projects:
            name = f"with:{project}"
            if self._requirements_for(project, bed):
                checks.append(self._check(name, bed, outcome))
            else:
                reason = "Its marker does not hold for this platform and Python."
                checks.append(Check.not_run(name, reason, kind="user"))
        return checks + [self._check(f"check:{stem}", bed, outcome) for stem in self.scripts]

    def _check(self, name: str, bed: Testbed, outcome: Outcome) -> Check:
        test = self.about.get(name, _Test(self.packages))
        if needs := ", ".join(bed.lacking(list(map(_readable, test.requires)))):
            return Check.not_run(name, f"It needs {needs}.", kind="user")
        result = outcome.results[name]
        known = set(test.files)
        files = tuple(sorted({file if file in known else _elsewhere(file) for file in result.read}))
        if reason := _why_not_run(result, is_copy=test.is_copy or bed.is_kit):
            return Check.not_run(name, reason, kind="user").model_copy(update={"files": files})
        installed = outcome.installed.get(bed.environment(test.requires, before=test.as_of), {})
        used = _versions(test, bed.plan, installed)
        blame = None
        if result.ok:
            said = last_line(result.tail) or "it exited with 0"
            line = ProbeLine(name=name, status="passed", detail=f"{used}{said.rstrip('.')}.")
        else:
            blame, cause, remedy = self._blame(result, outcome.results.get(name + _ON_STOCK), bed)
            if blame == "test" and not test.as_of:
                remedy = self._older_packages()
            detail = f"{used}{_why(result)} {cause}".strip()
            line = ProbeLine(name=name, status="failed", detail=detail, remedy=remedy)
        more = {
            "blame": blame,
            "script": test.script,
            "code": test.code,
            "files": files,
            "options": test.options,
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
            return "test", cause, None
        if not stock:
            cause = "No stock wheels were replaced, so our patches are not the cause."
            return "test", cause if bed.plan.wheels else "", None
        if stock.ok:
            cause = "It passes on the stock wheels, so our patches are the cause."
            return "wheels", cause, _OUR_FAULT
        if not stock.started or stock.returncode == SKIPPED:
            why = hide_private(last_line(stock.tail))
            return "test", f"It could not be tried on the stock wheels: {why}", None
        cause = "It fails on the stock wheels too, so our patches are not the cause."
        return "test", cause, None

    def _older_packages(self) -> str | None:
        """A new package often claims to accept an old release, and then fails with it."""
        if not self.released:
            return None
        return (
            "The newest packages may not fit this release. To take those of the day on which it "
            f"was published, add --as-of {self.released}"
        )


def is_users_job(name: str) -> bool:
    return name.startswith(("with:", "check:"))


def release_date(project: str, release: Version, fetcher: Fetcher) -> date | None:
    """The day on which a release was published, if one of the user's indexes says so."""
    with suppress(DownloadFailed):
        files = (file for file in fetcher.indexes.files(project) if file.version == release)
        return min((date.fromisoformat(f.uploaded) for f in files if f.uploaded), default=None)
    return None


def _setting_of(test: str | CheckScript, plan: SmokePlan) -> Tests:
    """The set's own tests keep its own packages and date, whatever else this run tries."""
    if plan.pins and test in (*plan.pins.tests.packages, *plan.pins.tests.scripts):
        return plan.pins.tests
    return plan.tests


def _requires(setting: Tests, script: CheckScript | None) -> tuple[str, ...]:
    has_pytest = "pytest" in map(Tests.project_of, setting.packages)
    if script and script.imports_pytest and not has_pytest:
        return (*setting.packages, "pytest")
    return setting.packages


def _described(setting: Tests, script: CheckScript | None = None) -> _Test:
    requires = tuple(map(hide_private, _requires(setting, script)))
    options = [("--with", hide_private(text)) for text in setting.packages]
    if setting.as_of:
        options.append(("--as-of", str(setting.as_of)))
    if not script:
        return _Test(requires, setting.as_of, tuple(options))
    is_copy = script.copy_of is not None
    options.append(("--check", str(script.path)))
    options += [("--check-data", str(path)) for path in ([script.root] if is_copy else script.data)]
    files = tuple(script.files or ())
    return _Test(
        requires, setting.as_of, tuple(options), script.origin, script.digest, files, is_copy
    )


def _job_for(script: CheckScript, bed: Testbed) -> Job:
    arguments = [f"--target={script.target.relative_to(script.root).as_posix()}"]
    if script.runs_as_script:
        arguments.append("--script")
    if script.uses_pytest:
        arguments.append("--pytest")
    if script.uses_pytest and script.pytest_settings:
        arguments.append(f"--settings={script.pytest_settings.relative_to(script.root).as_posix()}")
    if script.copy_of:
        arguments.append("--copy")
    job = bed.job(f"check:{script.stem}", PROBES / "probe_check.py", *arguments)
    return replace(job, inputs={"JAXBUILD_CHECK": str(script.root)})


def _why_not_run(result: JobResult, *, is_copy: bool) -> str | None:
    """A copy that looks beside its own files does not find there what the original would."""
    beside = [name.removeprefix("../") for name in result.read if name.startswith("../")]
    if is_copy and beside:
        return (
            f"It looked for {some(beside)} outside the files that were copied with it. Name all "
            "that it needs with --check-data."
        )
    if result.returncode == SKIPPED:
        return last_line(result.tail) or "It exited with 77."
    return None


def _versions(test: _Test, plan: SmokePlan, installed: dict[str, str]) -> str:
    """The start of a sentence that says which packages were used."""
    asked = [Tests.project_of(text) for option, text in test.options if option == "--with"]
    projects = dict.fromkeys(asked if test.options else map(Tests.project_of, test.requires))
    used = [f"{name} {installed.get(name, '')}".strip() for name in projects]
    for name, version in (plan.pins.versions if plan.pins else {}).items():
        if name not in projects and installed.get(name, version) != version:
            used.append(f"{name} {installed[name]} in place of the set's {version}")
    if not used:
        return ""
    when = f", as of {test.as_of}" if test.as_of else ""
    return f"With {', '.join(used)}{when}: "


def _readable(requirement: str) -> str:
    """A hidden URL would not parse."""
    return requirement.replace(HIDDEN, "file:private")


def _elsewhere(file: str) -> str:
    return ELSEWHERE + file.rpartition("/")[2]


def _why(result: JobResult) -> str:
    if result.started:
        return describe_failure(result).rstrip(".") + "."
    return f"It does not install: {hide_private(result.tail).rstrip('.')}."
