"""The user's own tests: packages to import beside the set, and scripts to run with it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import product
from typing import Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.checking.grading import ProbeLine, describe_failure, last_line
from jaxbuild.checking.testbeds import Testbed, Variant
from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.formats.check_scripts import CheckScript
from jaxbuild.formats.privacy import HIDDEN, hide_private
from jaxbuild.formats.report import ELSEWHERE, Blame, Check, Option
from jaxbuild.formats.wheel_set import Tests, WheelSet
from jaxbuild.support.errors import BadInput, DownloadFailed
from jaxbuild.support.wording import quote, some
from jaxbuild.target.driver import SKIPPED, Job, JobResult, Outcome
from jaxbuild.tools.context import Context
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.known_failures import machine_fault_in

_OUR_FAULT = (
    "Leave the patches out one at a time with --skip-patch, to find the one that causes it."
)
_ON_STOCK = " on the stock wheels"
_RELATIVE_FILE = re.compile(r"No such file or directory: '([^'/\\:]+(?:[/\\][^':]*)?)'")
_UNWATCHED = "//"  # Among the files that a script read: see probes/watching/sitecustomize.py.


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
    def find(cls, wheel_set: WheelSet, context: Context) -> Self:
        tests, released = wheel_set.tests, None
        if tests.packages and wheel_set.wheels:
            released = release_date(wheel_set.recipe.project, wheel_set.release, context.fetcher)
        for script, wheel in product(tests.scripts, wheel_set.artifacts):
            if (script.folder / wheel.project.replace("-", "_") / "__init__.py").is_file():
                raise BadInput(
                    f"--check: {script.path} would import the {wheel.project} beside it, not the "
                    "wheel.",
                    "Move the script to another folder.",
                )
        about = {}
        for text in tests.packages:
            about[f"with:{Tests.project_of(text)}"] = _describe_test(_setting_of(text, wheel_set))
        for script in tests.scripts:
            about[f"check:{script.stem}"] = _describe_test(_setting_of(script, wheel_set), script)
        return cls(
            packages=tuple(map(hide_private, tests.packages)),
            scripts=tuple(script.stem for script in tests.scripts),
            patched=bool(about) and bool(wheel_set.changed_projects),
            released=released,
            about=about,
        )

    @property
    def projects(self) -> list[str]:
        return list(dict.fromkeys(map(Tests.project_of, self.packages)))

    @property
    def job_names(self) -> set[str]:
        """Of every job that the results of these tests may have."""
        names = {f"with:{project}" for project in self.projects}
        names |= {f"check:{stem}" for stem in self.scripts}
        names |= {name + _ON_STOCK for name in names}
        if self.released:  # The first kits also ran each job with the packages of that day.
            names |= {f"{name} as of {self.released}" for name in names}
        return names

    def jobs(self, bed: Testbed) -> list[Job]:
        needed: set[str] = set()
        for test in self.about.values():
            needed.update(test.requires)
        lacking = bed.lacking(sorted(map(_readable, needed)))
        if lacking:
            raise BadInput(
                f"This environment lacks {', '.join(lacking)}, and jaxbuild does not change it.",
                "Install that there yourself, or leave out --with and --check.",
            )
        wheel_set, jobs = bed.wheel_set, []
        by_project = {Tests.project_of(text): text for text in wheel_set.tests.packages}
        for project, text in by_project.items():
            requirements = self._requirements_for(project, bed)
            if not requirements:
                continue
            extras: set[str] = set()
            for requirement in requirements:
                extras |= requirement.extras
            job = bed.job(f"with:{project}", PROBES / "probe_package.py", project, *sorted(extras))
            jobs += self._attempts(bed, job, _setting_of(text, wheel_set).packages)
        for script in wheel_set.tests.scripts:
            requires = _requires(_setting_of(script, wheel_set), script)
            jobs += self._attempts(bed, _job_for(script, bed), requires)
        return jobs

    def _requirements_for(self, project: str, bed: Testbed) -> list[Requirement]:
        """Those whose markers hold on the target."""
        applying = map(Requirement, bed.unmet(list(map(_readable, self.packages)), {}))
        return [wanted for wanted in applying if canonicalize_name(wanted.name) == project]

    def _attempts(self, bed: Testbed, job: Job, requires: Sequence[str]) -> list[Job]:
        variant = Variant(tuple(requires), before=self.about[job.name].as_of)
        attempts = [bed.placed_in(variant, replace(job, decisive=True))]
        if self.patched:
            on_stock = replace(job, name=job.name + _ON_STOCK, unless_passed=job.name)
            attempts.append(bed.placed_in(replace(variant, stock=True), on_stock))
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
        lacking = bed.lacking([_readable(text) for text in test.requires])
        if lacking:
            return Check.not_run(name, f"It needs {', '.join(lacking)}.", kind="user")
        result = outcome.results[name]
        files = _files_read(result, test)
        reason = _why_not_run(result, is_copy=test.is_copy or bed.is_kit)
        if reason:
            return Check.not_run(name, reason, kind="user").model_copy(update={"files": files})
        installed = outcome.installed.get(Variant(test.requires, before=test.as_of).name, {})
        used = _versions(test, bed.wheel_set, installed)
        blame = None
        if result.ok:
            said = last_line(result.tail) or "it exited with 0"
            line = ProbeLine(name=name, status="passed", detail=f"{used}{said.rstrip('.')}.")
        else:
            blame, cause, remedy = self._blame(result, outcome.results.get(name + _ON_STOCK), bed)
            if blame == "test" and not test.as_of:
                remedy = self._older_packages()
            if blame == "test" and test.script:
                remedy = _for_a_relative_path(result, test) or remedy
            detail = f"{used}{_why(result)} {cause}".strip()
            line = ProbeLine(name=name, status="failed", detail=detail, remedy=remedy)
        is_package = name in {f"with:{project}" for project in self.projects}
        more = {
            "blame": blame,
            "script": test.script,
            "code": test.code,
            "files": files,
            "unwatched": _UNWATCHED in result.read,
            "options": test.options,
            "packages": installed if is_package else {},
        }
        return bed.grader.on_the_cpu(line, "user").model_copy(update=more)

    def _blame(
        self, result: JobResult, stock: JobResult | None, bed: Testbed
    ) -> tuple[Blame, str, str | None]:
        """Whose failure it is, why, and what to do."""
        remedy = machine_fault_in(result.tail, passes_on_stock=bool(stock and stock.ok))
        if remedy:
            return "machine", "", remedy
        if not result.started:
            if stock and stock.started:
                return "test", "It installs with the stock wheels.", None
            return "test", "", None
        if not stock:
            if not bed.wheel_set.wheels:
                return "test", "", None
            return "test", "No stock wheels were replaced, so our patches are not the cause.", None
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


def refuse_unknown_packages(tests: Tests, context: Context) -> None:
    """A misspelt name is bad input, and should not wait for the end of a long build."""
    if context.settings.offline:
        return
    for wanted in map(Requirement, tests.packages):
        name = canonicalize_name(wanted.name)
        if not wanted.url and not context.fetcher.indexes.files(name):
            raise BadInput(
                f"--with: no index has a project named {wanted.name}.",
                "Check the name, or say where it is with --index-url or --find-links.",
            )


def release_date(project: str, release: Version, fetcher: Fetcher) -> date | None:
    """The day on which a release was published, if one of the user's indexes says so."""
    try:
        files = fetcher.indexes.files(project)
    except DownloadFailed:
        return None
    days = []
    for file in files:
        if file.version == release and file.uploaded:
            days.append(date.fromisoformat(file.uploaded))
    return min(days, default=None)


def _setting_of(test: str | CheckScript, wheel_set: WheelSet) -> Tests:
    """The set's own tests keep its own packages and date, whatever else this run tries."""
    if wheel_set.pins and test in (*wheel_set.pins.tests.packages, *wheel_set.pins.tests.scripts):
        return wheel_set.pins.tests
    return wheel_set.tests


def _requires(setting: Tests, script: CheckScript | None) -> tuple[str, ...]:
    has_pytest = "pytest" in map(Tests.project_of, setting.packages)
    if script and script.imports_pytest and not has_pytest:
        return (*setting.packages, "pytest")
    return setting.packages


def _describe_test(setting: Tests, script: CheckScript | None = None) -> _Test:
    requires = tuple(map(hide_private, _requires(setting, script)))
    options = [("--with", hide_private(text)) for text in setting.packages]
    if setting.as_of:
        options.append(("--as-of", str(setting.as_of)))
    if not script:
        return _Test(requires, setting.as_of, tuple(options))
    is_copy = script.copy_of is not None
    options.append(("--check", str(script.path)))
    data = (script.root,) if is_copy else script.data
    options += [("--check-data", str(path)) for path in data]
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
    if script.copy_of or bed.is_kit:
        arguments.append("--copy")
        arguments += [f"--folder={name}" for name in script.empty_folders]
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


def _for_a_relative_path(result: JobResult, test: _Test) -> str | None:
    """Such a script works for its owner, who starts it in its own folder."""
    missing = _RELATIVE_FILE.search(last_line(result.tail))
    if not missing:
        return None
    return (
        "A script starts in an empty folder, so that it does not write among your files. Make it "
        f"find {missing[1]} from __file__, or leave out --check {quote([str(test.script)])} and "
        "run it yourself."
    )


def _versions(test: _Test, wheel_set: WheelSet, installed: dict[str, str]) -> str:
    """The start of a sentence that says which packages were used."""
    asked = test.requires
    if test.options:
        asked = tuple(text for option, text in test.options if option == "--with")
    projects = dict.fromkeys(map(Tests.project_of, asked))
    used = [f"{name} {installed.get(name, '')}".strip() for name in projects]
    pinned = wheel_set.pins.versions if wheel_set.pins else {}
    for name, version in pinned.items():
        if name not in projects and installed.get(name, version) != version:
            used.append(f"{name} {installed[name]} in place of the set's {version}")
    if not used:
        return ""
    when = f", as of {test.as_of}" if test.as_of else ""
    return f"With {', '.join(used)}{when}: "


def _readable(requirement: str) -> str:
    """A hidden URL would not parse."""
    return requirement.replace(HIDDEN, "file:private")


def _files_read(result: JobResult, test: _Test) -> tuple[str, ...]:
    """A file that is not one of the script's own keeps only its name."""
    known, files = set(test.files), set()
    for file in result.read:
        if file in known:
            files.add(file)
        elif file != _UNWATCHED:
            files.add(ELSEWHERE + file.rpartition("/")[2])
    return tuple(sorted(files))


def _why(result: JobResult) -> str:
    if result.started:
        return describe_failure(result).rstrip(".") + "."
    return f"It does not install: {hide_private(result.tail).rstrip('.')}."
