"""The steps of `jaxbuild env`: read, choose, make the set, install, check, and put in place."""

import copy
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import date
from pathlib import Path
from typing import Self

from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.checking.diagnosis.inventory import Inventory
from jaxbuild.checking.diagnosis.packages import check_packages
from jaxbuild.checking.installed import InstalledEnvironment
from jaxbuild.formats.build_options import BuildOptions
from jaxbuild.formats.catalog.auto_rules import is_auto
from jaxbuild.formats.catalog.env_rules import env_rules
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.check_scripts import scripts_from
from jaxbuild.formats.plan import Plan, describe
from jaxbuild.formats.privacy import hide_private
from jaxbuild.formats.report import Check, Evidence, Report, any_failed
from jaxbuild.formats.wheel_set import Tests, WheelSet
from jaxbuild.making.auto import choose_request
from jaxbuild.support.errors import BadInput, CheckFailed, DownloadFailed, JaxbuildError
from jaxbuild.support.files import remove, with_home
from jaxbuild.support.host import Python
from jaxbuild.support.wording import some
from jaxbuild.target.devices import CannotRun
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.context import Context
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.download.settings import Settings
from jaxbuild.tools.venvs import InstallTarget, NotInstallable, venv_python, venv_site
from jaxbuild.workflows.env.choosing import Choice, Chooser, date_of
from jaxbuild.workflows.env.code import Code, code_of_packages
from jaxbuild.workflows.env.folder import draft_of, place_for, put_in_place, refuse_unless_ours
from jaxbuild.workflows.env.locking import WHEELS, Resolution
from jaxbuild.workflows.env.needs import Change, Needs, Pin
from jaxbuild.workflows.env.reading import read_project
from jaxbuild.workflows.env.sources import Unbuildable
from jaxbuild.workflows.pipeline import make_set, plan_set
from jaxbuild.workflows.set_checks import check_set, record_failures

_MOST_PYTHONS = 3


@dataclass(frozen=True)
class Environment:
    folder: Path
    as_of: date | None
    """None if the index gives no dates."""
    changes: Sequence[Change]
    report: Report
    """Of its set, with the checks that ran in it."""

    def as_json(self) -> dict[str, object]:
        report = self.report
        return {
            "folder": str(self.folder),
            "status": report.status,
            "evidence": report.evidence,
            "platform": report.platform,
            "python": report.python,
            "jax": report.jax,
            "wheels": {wheel.name: wheel.version for wheel in report.wheels},
            "as_of": self.as_of and str(self.as_of),
            "changes": [asdict(change) for change in self.changes],
            "notes": [*report.notes, *report.caveats],
            "checks": [check.as_json() for check in report.checks],
        }


def make_environment(
    project: str, without: Sequence[str], options: BuildOptions, catalog: Catalog, context: Context
) -> Environment:
    """`options.out` is the environment's folder."""
    out = with_home(options.out or ".venv").resolve()
    tests = Tests(scripts=scripts_from(options.check, ()))
    refuse_unless_ours(out)
    maker = _Maker.of(project, without, tests, options, catalog, context)
    out.parent.mkdir(parents=True, exist_ok=True)
    with context.cache.lock(str(out)), draft_of(out) as draft:
        with _hiding_private_urls():
            plan, wheel_set, resolution = maker.install(draft, out.name)
        installed = replace(wheel_set, wheels=(), tests=tests)
        checks = _check(draft, installed, resolution.own_projects, context)
        place = place_for(out, passed=not any_failed(checks))
        report = describe(plan).with_checks(_as_seen_from(check, draft, place) for check in checks)
        notes = (*report.notes, *_notes_on(maker.own_code, plan.release))
        changes = list(dict.fromkeys(resolution.needs.changes))
        made = Environment(
            place, resolution.day, changes, report.model_copy(update={"notes": notes})
        )
        put_in_place(draft, out, place, made.as_json())
    return made


@contextmanager
def _hiding_private_urls() -> Iterator[None]:
    """A project's URL may have a token in its path, which no rule could find."""
    try:
        yield
    except JaxbuildError as error:
        error.message, error.output = hide_private(error.message), hide_private(error.output)
        raise


@dataclass(frozen=True)
class _Maker:
    needs: Needs
    options: BuildOptions
    chooser: Chooser
    day: date | None
    own_code: Code
    context: Context
    may_go_back: bool = True
    """Whether the date may still give way to that of an older release."""

    @classmethod
    def of(
        cls,
        text: str,
        without: Sequence[str],
        tests: Tests,
        options: BuildOptions,
        catalog: Catalog,
        context: Context,
    ) -> Self:
        automatic = options.platform is None or is_auto(options.platform)
        named = options.model_copy(update={"platform": None}) if automatic else options
        request = replace(named.request(catalog, context.host), substitutes=True)
        if not request.platform.runs_natively_on(context.host):
            raise BadInput(
                f"An environment for {request.platform} cannot run on this machine.",
                "Leave out --platform. `jaxbuild wheel` makes wheels for another machine.",
            )
        recipe = catalog.recipes_for(request.platform)[0]
        managed = dict.fromkeys([recipe.project, *recipe.wheels, *env_rules().backends])
        needs = Needs(tuple(managed), tuple(map(canonicalize_name, without)))
        if recipe.wheels.keys() & needs.without:
            raise BadInput("--without cannot leave out the set.", "Choose its release with --jax.")
        read_project(text, needs, context.fetcher.indexes)
        day, origin = options.as_of, "as --as-of says"
        if not day:
            day, origin = date_of(needs, context.fetcher.indexes)
        for line in options.with_:
            needs.add(line, Path.cwd())
        if any(script.imports_pytest for script in tests.scripts):
            needs.add("pytest", Path.cwd())
        code = Code()
        if recipe.project == "jax":
            code = Code([*needs.code, *(script.target for script in tests.scripts)])
        needs.changes += [Change(name, name, None, "--without names it") for name in needs.without]
        _drop_dead_pages(needs, context)

        chooser = Chooser(request, automatic, recipe.project, day, needs.python, catalog, context)
        if any(chooser.days.values()):
            context.progress.note(f"Taking the packages of {day}, {origin}.")
            return cls(needs, options, chooser, day, code, context)
        if options.as_of:
            raise BadInput(
                "--as-of cannot be kept to, since the index does not say when its files came out.",
                "Name an index that does, with --index-url.",
            )
        reason = "the index does not say when its files came out"
        needs.changes.append(Change("as-of", f"The date {day}", None, reason))
        return cls(needs, options, chooser, None, code, context)

    def install(self, folder: Path, name: str) -> tuple[Plan, WheelSet, Resolution]:
        """On the first of a few Pythons for which all the packages can be had."""
        pins = [pin for pin in self.needs.pins if not pin.requirement.marker]
        choice = self.chooser.choose(pins, self.own_code, Code())
        waiting, tried = list(choice.pythons), []
        failures: list[NotInstallable] = []
        while waiting and len(failures) < _MOST_PYTHONS:
            python = waiting.pop(0)
            tried.append(python)
            try:
                with self._resolution(python) as resolution:
                    choice, earlier = self._choose_by_survey(resolution, choice)
                    if earlier:
                        break
                    if python in choice.pythons:
                        return *self._install(resolution, choice, folder, name), resolution
                waiting = [other for other in choice.pythons if other not in tried]
            except NotInstallable as error:
                failures.append(error)
                waiting = _worth_trying(waiting, error)
                if waiting and len(failures) < _MOST_PYTHONS:
                    cause = error.message.partition(":")[0]
                    self.context.progress.note(f"{cause} on Python {python}.")
        else:
            raise _most_telling(failures, tried, choice)
        return earlier.install(folder, name)

    @contextmanager
    def _resolution(self, python: Python) -> Iterator[Resolution]:
        context, needs = self.context, copy.deepcopy(self.needs)
        # The user's environment stops working if its Python is pruned from the cache.
        lasting = Cache(context.cache.root.with_name("jaxbuild-pythons"))
        interpreter = replace(context.installer, cache=lasting).interpreter(python, context.host)
        with context.cache.scratch() as scratch:
            (scratch / WHEELS).mkdir()
            settings = _with_places(context.settings, needs.places, scratch / WHEELS)
            with Fetcher(settings, context.cache, context.progress) as fetcher:
                yield Resolution(
                    needs,
                    self.chooser.project,
                    self.day,
                    may_move_day=not self.options.as_of,
                    target=InstallTarget(interpreter, python),
                    folder=scratch,
                    context=Context.of(fetcher, settings, context.cache, context.progress),
                )

    def _choose_by_survey(
        self, resolution: Resolution, first: Choice
    ) -> tuple[Choice, Self | None]:
        """Also gives a maker for an earlier date, if the packages of this one are too new.

        That is so when a project that is held on an old release has had a later commit.
        """
        survey = resolution.survey(max(first.release, first.ideal))
        python = resolution.target.python
        host = replace(self.context.host, python=python)
        installed = Inventory(venv_python(survey), host, [venv_site(survey, python)], {})
        code = code_of_packages(installed) if self.chooser.project == "jax" else Code()
        resolution.add_undeclared(Code([*self.own_code.paths, *code.paths]))
        chooser = replace(self.chooser, day=resolution.day or self.chooser.day)
        choice = chooser.choose(resolution.pins_in(survey), self.own_code, code)
        day = chooser.last_day_of(choice.ideal)
        is_held_back = self.day and day < chooser.day and self.may_go_back
        if not is_held_back or self.options.as_of:
            return choice, None
        broken = code.broken_by(choice.release, chooser.of_the_day)
        if not broken:
            return choice, None
        cause = "pins fit" if choice.ideal == choice.usual else "code fits"
        reason = (
            f"the project's {cause} {chooser.project} {choice.release}, and later packages use "
            f"what that lacks, such as {min(broken)}"
        )
        change = Change("as-of", f"The date {self.day}", str(day), reason)
        self.context.progress.note(str(change))
        needs = replace(self.needs, changes=[*self.needs.changes, change])
        chooser = replace(chooser, day=day)
        return choice, replace(self, needs=needs, chooser=chooser, day=day, may_go_back=False)

    def _install(
        self, resolution: Resolution, choice: Choice, folder: Path, name: str
    ) -> tuple[Plan, WheelSet]:
        chooser, context, python = self.chooser, self.context, resolution.target.python
        request = replace(chooser.request, release=str(choice.release), python=python)
        with chooser.offering_the_cpu():
            if chooser.is_auto:
                request = choose_request(request, chooser.catalog, context)
            plan = plan_set(request, chooser.catalog, context)
        wheel_set = make_set(plan, context)
        self._audit(wheel_set)
        remove(folder)  # Another Python may have got halfway.
        resolution.install(wheel_set, chooser.days[choice.release], folder, name)
        changes = _changes_to_the_set(resolution.pins_in(folder), choice, wheel_set, self.options)
        if f"{python.number}.99" not in self.needs.python:
            reason = "--python names it" if self.options.python else "that has no set"
            changes.append(Change("python", f"Python {self.needs.python}", str(python), reason))
        resolution.needs.changes[:0] = changes
        return plan, wheel_set

    def _audit(self, wheel_set: WheelSet) -> None:
        """Wheels that are unsound, or that have failed here before, are not installed."""
        checks = check_set(wheel_set, self.context, run=False)
        options = self.options.catalog_options
        for check in record_failures(checks, wheel_set, None, options, self.context):
            if check.status == "failed":
                raise CheckFailed(
                    f"The set of {wheel_set.release} fails its check {check.name}: {check.detail}",
                    check.remedy or "Choose another release with --jax.",
                )


def _worth_trying(pythons: Sequence[Python], error: NotInstallable) -> list[Python]:
    """None if the failure has nothing to do with the Python. First any that uv saw wheels for."""
    if not (isinstance(error, Unbuildable) or re.search("Python|wheel|build", error.output)):
        return []
    offered = error.output.partition("only found wheels")[2]
    return sorted(pythons, key=lambda python: f"`{python.abi}`" not in offered)


def _notes_on(code: Code, release: Version) -> list[str]:
    missing = sorted(code.missing_in(release))
    if not missing:
        return []
    return [
        f"The project's code uses what jax {release} lacks: {some(missing)}. "
        f"`jaxbuild compat . --jax {release}`, in its folder, shows the lines."
    ]


def _drop_dead_pages(needs: Needs, context: Context) -> None:
    """pip passes over a page of links that is gone, where uv would stop."""
    pages = needs.places.get("--find-links", [])
    for page in list(pages):
        if page.startswith("file:") or context.settings.offline:
            continue
        try:
            context.fetcher.http.get(page, lambda response: None)
        except DownloadFailed:
            pages.remove(page)
            asked = f"--find-links {hide_private(page)}"
            needs.changes.append(Change("--find-links", asked, None, "it cannot be fetched"))


def _with_places(settings: Settings, places: Mapping[str, list[str]], wheels: Path) -> Settings:
    """As in pip, a project's index replaces the usual one. --index-url replaces both."""
    index = settings.index_url
    if not settings.index_was_given:
        index = places.get("--index-url", [index])[-1]
    return replace(
        settings,
        index_url=index,
        extra_index_urls=(*settings.extra_index_urls, *places.get("--extra-index-url", ())),
        find_links=(wheels.as_uri(), *settings.find_links, *places.get("--find-links", ())),
    )


def _most_telling(
    failures: Sequence[NotInstallable], tried: Sequence[Python], choice: Choice
) -> NotInstallable:
    """A build that failed says more than a Python for which there was no wheel."""
    if not failures:
        return NotInstallable(
            f"The packages ask for {choice.release}, and on its own Python for another release.",
            "Choose one with --jax.",
        )
    builds = [error for error in failures if isinstance(error, Unbuildable)]
    error = (builds or failures)[0]
    remedy = error.remedy
    if len(failures) > 1:
        remedy = f"It was tried on Python {', '.join(map(str, tried))}. {remedy}"
    return NotInstallable(error.message, remedy, output=error.output)


def _changes_to_the_set(
    pins: Sequence[Pin], choice: Choice, wheel_set: WheelSet, options: BuildOptions
) -> list[Change]:
    """Each way in which the set is not what the project or its packages asked for."""
    project, platform = wheel_set.recipe.project, wheel_set.recipe.platform
    versions = {wheel.name: Version(wheel.version.public) for wheel in wheel_set.wheels}
    taken = f"{project} {choice.release}"
    if options.jax:
        why = "--jax names the release"
    elif choice.obstacle:
        why = f"{project} {choice.ideal} cannot be had ({choice.obstacle}), and this is the nearest"
    elif choice.ideal != choice.usual:
        why = "the project's code does not fit the other"
    else:
        why = f"no release meets all that is asked, and {taken} meets the most"
    if platform.accelerator != "cpu" or options.platform not in (None, "auto"):
        served = f"the set for {platform} takes its place"
    else:
        served = f"this machine gets the set for {platform}"
    changes: list[Change] = []
    harmless = {*env_rules().plain_extras, wheel_set.recipe.extra, platform.accelerator}
    for pin in pins:
        version = versions.get(pin.name)
        used = f"{pin.name} {version}" if version else None
        if version and not pin.allows(version):
            reason = why if pin.name == project else f"it is the one that can be had for {taken}"
            is_explained = any(change.name == project for change in changes)
            if pin.name != project and choice.obstacle and not is_explained:
                reason = why
            changes.append(Change(pin.name, str(pin), used, reason))
        elif not version or pin.names_a_build or pin.requirement.extras - harmless:
            changes.append(Change(pin.name, str(pin), used, served))
    is_said = any(change.reason == why for change in changes)
    if choice.release != choice.usual and not is_said:
        changes.insert(0, Change(project, f"{project} {choice.usual}", taken, why))
    return changes


def _check(
    folder: Path, wheel_set: WheelSet, own_projects: Collection[str], context: Context
) -> list[Check]:
    """They run in the environment itself, so what was tested is what is installed."""
    with context.cache.scratch() as scratch:
        existing = replace(InstalledEnvironment.find(str(folder)), bytecode=scratch)
        checks = check_set(wheel_set, context, existing)
    try:
        packages = check_packages(existing, context)
    except CannotRun as error:
        return [*checks, Check.not_run("packages", error.message, error.remedy, kind="package")]
    return [*(_graded(check, own_projects) for check in packages), *checks]


def _graded(check: Check, own_projects: Collection[str]) -> Check:
    """The project itself must import, though a package that it may never use need not."""
    is_own = check.name.partition(":")[2] in own_projects
    is_unimported = check.status == "not-run" and "lists no module" not in check.detail
    if check.status != "failed" and not (is_own and is_unimported):
        return check
    remedy = (
        "If a module is missing, add its package with --with. Otherwise try another --as-of or "
        "--jax."
    )
    failed = {"status": "failed", "evidence": Evidence.HARDWARE, "blame": "test", "remedy": remedy}
    return check.model_copy(update=failed)


def _as_seen_from(check: Check, draft: Path, place: Path) -> Check:
    texts = {"detail": check.detail, "output": check.output}
    moved = {key: text.replace(str(draft), str(place)) for key, text in texts.items() if text}
    return check.model_copy(update=moved)
