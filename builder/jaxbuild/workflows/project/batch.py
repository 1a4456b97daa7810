"""`jaxbuild build`: every set of a project, skipping those that are up to date."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from jaxbuild import VERSION
from jaxbuild.formats.build_options import BuildOptions
from jaxbuild.formats.catalog.authorship import DESCRIPTIVE_KEYS, is_built_in
from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.formats.catalog.documents import RECIPES
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.check_scripts import files_below, scripts_from
from jaxbuild.formats.ledger import failures_of_set
from jaxbuild.formats.lock_file import LockedSet
from jaxbuild.formats.plan import Plan
from jaxbuild.formats.project_file import ProjectSet
from jaxbuild.formats.report import Report, exit_code
from jaxbuild.formats.saved_plan import SavedPlan
from jaxbuild.formats.set_folder import FAILED_REPORT, is_complete, read_set
from jaxbuild.formats.wheel_set import Tests
from jaxbuild.making.replay import located, save_plan
from jaxbuild.support.errors import BadInput, ExitCode, Interrupted, JaxbuildError
from jaxbuild.support.files import is_readable, key_of, sha256_of
from jaxbuild.support.wording import suggest
from jaxbuild.tools.cache import Cache, code_version
from jaxbuild.workflows.build import build_plan, context_for
from jaxbuild.workflows.project.conditions import PLACES, digests_of_options
from jaxbuild.workflows.project.locker import Locker

_CHECKING_CODE = (
    "checking",
    "target",
    "formats/check_scripts.py",
    "formats/own_checks.py",
    "formats/wheel_set.py",
    "workflows/pipeline.py",
    "workflows/set_checks.py",
    "workflows/stock_values.py",
)
_CHECKING_DATA = ("bugs.toml", "isolation.toml", "numerics.toml", "variables.toml", "promises.toml")


@dataclass(frozen=True)
class SetResult:
    name: str
    folder: Path | None = None
    report: Report | None = None
    error: JaxbuildError | None = None
    """What stopped it before there was a report."""
    up_to_date: bool = False
    missing_fixes: Sequence[Patch] = ()
    """The built-in patches that came after the set's lock."""

    @property
    def code(self) -> ExitCode:
        if self.error:
            return self.error.code
        assert self.report
        return exit_code(self.report.checks)

    @property
    def status(self) -> str:
        if self.code:
            return "failed"
        return "up-to-date" if self.up_to_date else "passed"


@dataclass
class Batch:
    locker: Locker
    locked: bool
    """Whether a lock that is out of date is an error. Otherwise it is brought up to date."""
    only: Collection[str] = ()
    """The names of the sets to build. If empty, all."""
    _keys: dict[Path, str] = field(default_factory=dict)
    _names: list[str] = field(default_factory=list)

    def results(self) -> Iterator[SetResult]:
        lock, path = self.locker.old, self.locker.project.lock_path
        if self.locked and not lock:
            raise BadInput(f"--locked was given, and there is no {path}.", "Run `jaxbuild lock`.")
        errors = []
        for wanted in self.locker.project.sets:
            self._names.append(wanted.asked)
            try:
                result = self._from_lock(wanted) if lock else self._from_indexes(wanted)
                if result:
                    yield result
            except Interrupted:
                raise
            except JaxbuildError as error:
                failed = SetResult(self._names[-1], error=error)
                if self.only and failed.name not in self.only:
                    errors.append(failed)
                else:
                    yield failed
        missing = [name for name in self.only if name not in self._names]
        if missing:
            if not errors:
                names = suggest(missing[0], self._names)
                raise BadInput(f"The project has no set named {missing[0]}.", names)
            yield from errors  # One of these may be the set that was meant.

    def _from_lock(self, wanted: ProjectSet) -> SetResult | None:
        locker = self.locker
        assert locker.old
        old = locker.old.entry(wanted, locker.project.sets)
        if old and not self._is_chosen(_name_of(wanted, old.plan)):
            return None
        differences = [] if self.locked else locker.differences(wanted)
        if not differences:
            entry = locker.valid_entry(wanted)
        else:
            locker.progress.note(f"Locking {wanted.asked}, since {'; '.join(differences)}.")
            entry = locker.lock(wanted)
            locker.write()
        name = _name_of(wanted, entry.plan)
        if not self._is_chosen(name):
            return None
        plan = locker.plan_of(entry, wanted.options)
        pinned = entry.model_dump(mode="json", include={"plan", "outputs", "dependencies"})
        options, key = self._claim(wanted, name, plan, pinned)
        result = self._build(name, plan, options, key, entry)
        return replace(result, missing_fixes=locker.missing(entry, options))

    def _from_indexes(self, wanted: ProjectSet) -> SetResult | None:
        plan = self.locker.plan_afresh(wanted)
        saved = save_plan(plan)
        name = _name_of(wanted, saved)
        if not self._is_chosen(name):
            return None
        options, key = self._claim(wanted, name, plan, saved.model_dump(mode="json"))
        return self._build(name, plan, options, key, None)

    def _build(
        self, name: str, plan: Plan, options: BuildOptions, key: str, entry: LockedSet | None
    ) -> SetResult:
        report = _up_to_date(options, key)
        if report:
            return SetResult(name, options.out, report, up_to_date=True)
        self.locker.progress.note(f"Building {name}")
        with context_for(options, self.locker.progress) as context:
            if entry:  # A lock holds no private URLs.
                plan = located(plan, context.fetcher, options.nightly_index)
            report = build_plan(plan, options, context, key, entry)
        return SetResult(name, options.out, report)

    def _is_chosen(self, name: str) -> bool:
        """From now on, the set in hand goes by this name."""
        self._names[-1] = name
        return not self.only or name in self.only

    def _claim(
        self, wanted: ProjectSet, name: str, plan: Plan, pinned: object
    ) -> tuple[BuildOptions, str]:
        """The set's options with its folder, and the key that tells whether it is up to date."""
        folder = self.locker.project.folder_of(wanted, name)
        key = build_key(pinned, plan, wanted.options, self.locker.project.lock_path)
        if self._keys.setdefault(folder.resolve(), key) != key:
            raise BadInput(
                f"An earlier set, which differs from this one, is also written to {folder}.",
                "Give one of them a folder of its own with `out`.",
            )
        return wanted.options.model_copy(update={"out": folder}), key


def _name_of(wanted: ProjectSet, plan: SavedPlan) -> str:
    return wanted.name(plan.platform, plan.release, plan.python.abi)


def _up_to_date(options: BuildOptions, key: str | None) -> Report | None:
    """The set in the folder, if it is whole, was built from `key`, and has not failed since."""
    folder = options.out
    assert folder
    try:
        report, _ = read_set(folder)
    except BadInput:
        return None
    if report.build_key != key or not is_complete(folder, report):
        return None
    if (folder / FAILED_REPORT).exists() or report.requiring(options.require).status != "passed":
        return None
    if failures_of_set(report, Cache.locate(os.environ).root, folder):
        return None
    return report if _has_results_of(options.tests(), report) else None


def _has_results_of(tests: Tests, report: Report) -> bool:
    """A later `jaxbuild smoke` may have removed a pass, or put another script's in its place."""
    checks = {check.name: check for check in report.checks}
    if any(f"with:{tests.project_of(text)}" not in checks for text in tests.packages):
        return False
    for script in tests.scripts:
        check = checks.get(f"check:{script.stem}")
        if not check or not script.digest or check.read_other_files or check.unwatched:
            return False
        if check.status == "passed" and check.code != script.digest:
            return False
    return True


def build_key(pinned: object, plan: Plan, options: BuildOptions, lock_path: Path) -> str:
    """`pinned` is JSON data that fixes the wheels, and their dependencies if those are locked."""
    parts = {
        "pinned": pinned,
        "jaxbuild": _built_in_checks(),
        "recipe": _recipe(plan.recipe),
        "own probes": _own_probes(plan.recipe, lock_path),
        "patches": {patch.name: _patch(patch, lock_path) for patch in plan.patches},
        "bugs that stay": {patch.name: patch.spec.summary for patch in plan.skipped},
        "scripts": [script.digest for script in scripts_from(options.check, options.check_data)],
        "options": digests_of_options(options, PLACES | {"check-data"}),
    }
    return key_of(parts)


@cache
def _built_in_checks() -> str:
    data = [sha256_of(RECIPES / "data" / name) for name in _CHECKING_DATA]
    data.append(folder_digest(RECIPES / "bugs"))
    return key_of(VERSION, code_version(*_CHECKING_CODE), folder_digest(PROBES), data)


def _recipe(recipe: Recipe) -> object:
    """Without the paths of its scripts, so that the project's folder can move."""
    data = recipe.model_dump(mode="json", exclude={"source", *DESCRIPTIVE_KEYS})
    for name, probe in recipe.checks.probes.items():
        data["checks"]["probes"][name]["script"] = probe.path.name
    return data


def _own_probes(recipe: Recipe, lock_path: Path) -> dict[str, str]:
    """A probe can find files by a pattern or a computed name, so its whole folder counts."""
    folders = {}
    for name, probe in recipe.checks.probes.items():
        if not is_built_in(probe.path):
            folders[name] = probe.path.parent
    digests = {folder: folder_digest(folder, lock_path) for folder in set(folders.values())}
    return {name: digests[folder] for name, folder in folders.items()}


def _patch(patch: Patch, lock_path: Path) -> object:
    spec = patch.spec.model_dump(mode="json")
    if not patch.spec.reproducer:
        return [spec, None]
    return [spec, folder_digest(patch.folder, lock_path)]


def folder_digest(folder: Path, lock_path: Path | None = None) -> str:
    """The lock is left out, because the build itself may write it."""
    lock = lock_path.resolve() if lock_path else None
    hashes = {}
    for file in files_below(folder):
        if file.resolve() != lock and is_readable(file):
            hashes[file.relative_to(folder).as_posix()] = sha256_of(file)
    return key_of(hashes)
