"""The steps of `jaxbuild env`: read, choose, make the set, install, check, and put in place."""

import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import date
from pathlib import Path
from typing import Self

from packaging.utils import canonicalize_name

from jaxbuild.checking.diagnosis.inventory import Inventory
from jaxbuild.formats.build_options import BuildOptions
from jaxbuild.formats.catalog.auto_rules import is_auto
from jaxbuild.formats.catalog.env_rules import env_rules
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.check_scripts import scripts_from
from jaxbuild.formats.plan import Plan, describe
from jaxbuild.formats.report import Report, any_failed
from jaxbuild.formats.wheel_set import Tests, WheelSet
from jaxbuild.making.auto import choose_request
from jaxbuild.support.errors import BadInput, CheckFailed
from jaxbuild.support.files import remove, with_home
from jaxbuild.support.host import Python
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.context import Context
from jaxbuild.tools.venvs import InstallTarget, NotInstallable, venv_python, venv_site
from jaxbuild.workflows.env.choosing import Choice, Chooser, date_of
from jaxbuild.workflows.env.code import Code, code_of_packages
from jaxbuild.workflows.env.findings import (
    as_seen_from,
    changes_to_the_set,
    check_installed,
    notes_on,
)
from jaxbuild.workflows.env.folder import draft_of, place_for, put_in_place, refuse_unless_ours
from jaxbuild.workflows.env.locking import WHEELS, Resolution
from jaxbuild.workflows.env.needs import Change, Needs
from jaxbuild.workflows.env.places import (
    context_of,
    drop_dead_pages,
    has_undated_index,
    refuse_namesakes,
)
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
        plan, wheel_set, resolution = maker.install(draft, out.name)
        checks = check_installed(
            draft, wheel_set, tests, resolution.own_projects, maker.own_code, context
        )
        place = place_for(out, passed=not any_failed(checks))
        report = describe(plan).with_checks(as_seen_from(check, draft, place) for check in checks)
        notes = (*report.notes, *notes_on(maker.own_code, plan.release))
        changes = list(dict.fromkeys(resolution.needs.changes))
        made = Environment(
            place, resolution.day, changes, report.model_copy(update={"notes": notes})
        )
        put_in_place(draft, out, place, made.as_json())
    return made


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
        drop_dead_pages(needs, context)
        refuse_namesakes(needs, context)

        chooser = Chooser(request, automatic, recipe.project, day, needs.python, catalog, context)
        if any(chooser.days.values()) and not has_undated_index(needs, context):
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
            with context_of(needs, scratch / WHEELS, context) as own_context:
                yield Resolution(
                    needs,
                    self.chooser.project,
                    self.day,
                    may_move_day=not self.options.as_of,
                    target=InstallTarget(interpreter, python),
                    folder=scratch,
                    context=own_context,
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
        pins = resolution.pins_in(folder)
        changes = changes_to_the_set(pins, choice, wheel_set, is_named=bool(self.options.jax))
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
