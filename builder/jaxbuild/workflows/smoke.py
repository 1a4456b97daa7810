"""`jaxbuild smoke`: audit, then test, a set, loose wheels or an existing environment."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from jaxbuild.checking.diagnosis.inventory import Problem
from jaxbuild.checking.installed import InstalledEnvironment
from jaxbuild.checking.kits import Results, earlier_kit_in, pack_kit, size_of_kit, write_kit
from jaxbuild.checking.runners import is_for_other_machines
from jaxbuild.checking.testbeds import with_stock
from jaxbuild.checking.user_tests import refuse_unknown_packages
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog, patches_to_try, recognize, release_in
from jaxbuild.formats.ledger import failures_of, how_to_clear, joined
from jaxbuild.formats.own_checks import OwnChecks
from jaxbuild.formats.report import (
    Check,
    KnownBugs,
    Option,
    Report,
    WheelRecord,
    any_failed,
    by_name,
    known_bugs,
    known_issues,
    origins,
    patches_of,
)
from jaxbuild.formats.set_folder import FAILED_REPORT, REPORT, read_set, write_report
from jaxbuild.formats.wheel_set import Tests, WheelFile, WheelSet
from jaxbuild.making.planner import override_name
from jaxbuild.support.errors import BadInput
from jaxbuild.support.host import Python
from jaxbuild.support.wording import quote
from jaxbuild.tools.context import Context
from jaxbuild.tools.known_failures import Diagnosis
from jaxbuild.tools.logs import Log
from jaxbuild.workflows.dependencies import pins_of
from jaxbuild.workflows.environment_checks import (
    diagnose_environment,
    excusing_known_bugs,
    explain_in_environment,
)
from jaxbuild.workflows.loose_wheels import companions, platforms_for, python_for, read_wheel
from jaxbuild.workflows.set_checks import check_set, record_failures
from jaxbuild.workflows.stock_values import expected_values


@dataclass(frozen=True)
class Smoker:
    """What the user has given to `smoke` or `kit`, apart from the thing to test.

    Each report that it returns has only the checks of this run, and is printed but never stored.
    """

    catalog: Catalog
    context: Context
    tests: Tests
    platform: Platform | None = None
    """What the user says that the wheels are for."""
    python: Python | None = None
    catalog_options: Sequence[Option] = ()
    """The user's --recipes and --patches, for the commands that remedies give."""

    def check_folder(self, folder: Path) -> Report:
        """A set, whose report this run's checks then join; or a plain folder of wheels."""
        has_report = (folder / REPORT).exists() or (folder / FAILED_REPORT).exists()
        wheels = sorted(folder.glob("*.whl"))
        if wheels and not has_report:
            return self.check_wheels(wheels)
        return self.check_built_set(folder)

    def check_built_set(self, folder: Path, results: Results | None = None) -> Report:
        stored, wheel_set = self._open_set(folder)
        if results:
            results.check_fit(wheel_set)
        checks = check_set(wheel_set, self.context, results=results)
        checks = record_failures(checks, wheel_set, folder, self.catalog_options, self.context)
        joining = self._add_to_report(folder, checks, wheel_set)
        notes = [*origins(stored.wheels), *_notes_on_unknown(stored.patches, wheel_set), joining]
        report = self._report_of(wheel_set, stored.wheels, checks, notes)
        return report.model_copy(update={"skipped_patches": stored.skipped_patches})

    def make_kit(self, folder: Path, out: Path, *, changed_only: bool) -> tuple[WheelSet, int]:
        """Returns the set, and the size of its kit in bytes."""
        stored, wheel_set = self._open_set(folder)
        earlier_kit_in(out)  # Refuse a bad --out before gigabytes are downloaded.
        refuse_unknown_packages(self.tests, self.context)
        for note in _notes_on_unknown(stored.patches, wheel_set):
            self.context.progress.warn(note)
        files = pack_kit(wheel_set, self.context, expected_values, changed_only=changed_only)
        with self.context.progress.task(f"Writing {out}"):
            write_kit(files, out)
        return wheel_set, size_of_kit(files)

    def _open_set(self, folder: Path) -> tuple[Report, WheelSet]:
        report, wheels = read_set(folder)
        own = OwnChecks.recall(folder, report.hashes)
        catalog = own.added_to(self.catalog)
        platform, python = catalog.platform(report.platform), Python.parse(report.python)
        if self.platform not in (None, platform) or self.python not in (None, python):
            raise BadInput(
                f"The set in {folder} is for {platform} and Python {python}.",
                "Leave out --platform and --python.",
            )
        release, versions = _versions_in(report, folder / REPORT)
        recipe = catalog.recipe_for(platform, release)
        if not recipe:
            recipe = recognize(versions, [platform], catalog)
        recipe = _as_built(recipe, report)
        known = [patch for name, patch in catalog.patches.items() if name in report.patches]
        pins, built_with = pins_of(report, folder, own.scripts, self.tests)
        tests = self.tests.added_to(built_with)
        if pins and self.tests.as_of and not (tests.packages or tests.scripts):
            raise BadInput(
                "The set has its dependencies, so --as-of applies only to --with and --check.",
                "To choose the set's dependencies by date, give --as-of to `jaxbuild wheel`.",
            )
        files = []
        for path, record in zip(wheels, report.wheels, strict=True):
            files.append(with_stock(WheelFile(path, str(record.sha256), patches=record.patches)))
        return report, WheelSet(
            recipe, release, python, tuple(files), known, tests=tests, pins=pins
        )

    def check_wheels(self, paths: Sequence[Path]) -> Report:
        distinct = {path.resolve(): path for path in paths}
        given = [read_wheel(path) for path in distinct.values()]
        versions = {wheel.name: wheel.version for wheel in given}
        if self.platform:
            platforms = [self.platform]
        else:
            platforms = platforms_for(given, self.catalog, self.context.host)
        recipe = self._recognize(versions, platforms)
        python = python_for(given, self.python, self.context.host)
        added = companions(versions, recipe, python, self.catalog, self.context)

        wheels = sorted([*given, *added], key=lambda wheel: wheel.name != recipe.project)
        versions = {wheel.name: wheel.version for wheel in wheels}
        records = [_record(w.name, w.version, w.patches) for w in wheels]
        carried = patches_of(records)
        wheel_set = self._loose_set(recipe, versions, carried, python, wheels)
        checks = check_set(wheel_set, self.context)
        # A build may skip a patch on purpose, so its bug is not held against the wheels later.
        lacked_names = {f"patch:{name}" for name in wheel_set.remedies}
        lacked = [check for check in checks if check.name in lacked_names]
        own = [check for check in checks if check.name not in lacked_names]
        checks = record_failures(own, wheel_set, None, self.catalog_options, self.context) + lacked
        notes = [f"Tested with the unpatched {wheel.path.name}." for wheel in added]
        return self._report_of(
            wheel_set, records, checks, notes + _notes_on_unknown(carried, wheel_set)
        )

    def open_environment(
        self, text: str
    ) -> tuple[InstalledEnvironment, WheelSet, list[WheelRecord]]:
        """The environment, the set that it holds, and that set's projects."""
        existing = InstalledEnvironment.find(text)
        python, installed = existing.host.python, existing.versions
        native = [p for p in self.catalog.platforms if p.runs_natively_on(existing.host)]
        if (self.platform and self.platform not in native) or self.python not in (None, python):
            raise BadInput(
                f"{text} is Python {python} for {existing.host}.",
                "Leave out --platform and --python.",
            )
        projects = sorted({recipe.project for recipe in self.catalog.recipes})
        if not installed.keys() & projects:
            raise BadInput(
                f"{existing.interpreter} has no {' or '.join(projects)} installed.",
                "Give --env the interpreter of the environment that has it.",
            )
        platforms = [self.platform] if self.platform else native
        recipe = self._recognize(installed, platforms)
        versions = {name: installed[name] for name in recipe.wheels if name in installed}
        records = [_record(name, versions[name], existing.patches_of(name)) for name in versions]
        wheel_set = self._loose_set(recipe, versions, patches_of(records), python, ())
        return existing, wheel_set, records

    def check_environment(self, text: str) -> tuple[Report, list[Problem]]:
        """With what is wrong with the environment, the causes of its failure first."""
        existing, wheel_set, records = self.open_environment(text)
        wheel_set, carried = excusing_known_bugs(wheel_set), patches_of(records)
        checks = check_set(wheel_set, self.context, existing)
        problems, checks = diagnose_environment(
            existing, wheel_set, checks, self.catalog, self.context
        )
        found = ", ".join(f"{record.name} {record.version}" for record in records)
        notes = [f"{existing.interpreter} has {found}.", *_notes_on_unknown(carried, wheel_set)]
        return self._report_of(wheel_set, records, checks, notes), problems

    def explain(self, log: Log, text: str) -> Diagnosis:
        """A log, with a remedy for the environment that `text` names."""
        existing, wheel_set, _ = self.open_environment(text)
        return explain_in_environment(log, existing, wheel_set, self.catalog, self.context)

    def _recognize(self, versions: Mapping[str, Version], platforms: Sequence[Platform]) -> Recipe:
        """The same wheels can belong to several platforms, and then this machine's GPU decides."""
        plainest = recognize(versions, platforms, self.catalog)
        if not is_for_other_machines(plainest):
            return plainest
        for platform in platforms:
            if replace(platform, variant=None) == plainest.platform:
                other = self.catalog.recipe_for_wheels(platform, versions)
                if other and not is_for_other_machines(other):
                    return other
        return plainest

    def _add_to_report(self, folder: Path, checks: Sequence[Check], wheel_set: WheelSet) -> str:
        """Returns a sentence that says what became of the stored report."""
        with self.context.cache.lock(str(folder.resolve())):
            report = Report.read(folder / REPORT)
            if report.hashes != checks[0].wheels:
                return f"The set was replaced during the run, so {REPORT} is left as it is."
            issues = by_name(
                *report.known_issues,
                *known_issues(wheel_set.recipe, wheel_set.release, wheel_set.carried_patches),
            )
            update = {
                "known_issues": issues,
                "known_bugs": self.known_bugs_of(wheel_set),
                "deciding_checks": wheel_set.recipe.checks.deciding,
            }
            report = joined(report.model_copy(update=update), checks)
            try:
                write_report(folder / REPORT, report)
            except OSError as error:
                return f"These checks are not recorded in {folder / REPORT}: {error.strerror}."
        failures = failures_of(report.checks)
        if failures:
            return f"{folder / REPORT} now says `failed`. {how_to_clear(failures, [folder])}"
        if any_failed(checks):
            return f"The wheels are not at fault, so {folder / REPORT} records no failure."
        return f"{folder / REPORT} now says `passed`, with the evidence `{report.evidence}`."

    def _loose_set(
        self,
        recipe: Recipe,
        versions: Mapping[str, Version],
        carried: Collection[str],
        python: Python,
        wheels: Sequence[WheelFile],
    ) -> WheelSet:
        """It also has the patches that the wheels lack, so that their bugs are looked for."""
        release = release_in(versions, recipe)
        if not release or recipe.project not in versions:
            raise BadInput(f"{recipe.project} is missing.", f"Add {recipe.project} to the others.")
        patches = patches_to_try(versions, carried, recipe, release, self.catalog)
        lacking = [patch for patch in patches if patch.name not in carried]
        edited = []
        for wheel in wheels:
            if any(patch.edits_for(wheel.name, wheel.version) for patch in lacking):
                edited.append(wheel.path)
        remedy = f"There is a patch for this.\n{self.how_to_fix(recipe, release, python, edited)}"
        remedies = {patch.name: remedy for patch in lacking}
        return WheelSet(recipe, release, python, tuple(wheels), patches, remedies, self.tests)

    def how_to_fix(
        self, recipe: Recipe, release: Version, python: Python, edited: Sequence[Path]
    ) -> str:
        options = ["--platform", recipe.platform.name]
        for option in self.catalog_options:
            options += option
        ways = []
        can_build = release in recipe.releases
        if can_build:
            build = ["jaxbuild", "wheel", *options, "--jax", str(release), "--python", str(python)]
            ways.append(f"To get fixed wheels: {quote(build)}")
        if edited or not can_build:
            files = [str(path) for path in edited] or ["WHEEL..."]
            repack = ["jaxbuild", "repack", *options, *files]
            ways.append(f"To patch the wheels that you have: {quote(repack)}")
        return "\n".join(ways)

    def _report_of(
        self,
        wheel_set: WheelSet,
        wheels: Sequence[WheelRecord],
        checks: Iterable[Check],
        notes: Sequence[str],
    ) -> Report:
        report = Report(
            platform=wheel_set.recipe.platform.name,
            jax=str(wheel_set.release),
            python=str(wheel_set.python),
            status="planned",
            evidence=None,
            wheels=tuple(wheels),
            notes=tuple(notes),
            known_issues=known_issues(
                wheel_set.recipe, wheel_set.release, wheel_set.carried_patches
            ),
            known_bugs=self.known_bugs_of(wheel_set),
            deciding_checks=wheel_set.recipe.checks.deciding,
        )
        return report.with_checks(checks)

    def known_bugs_of(self, wheel_set: WheelSet) -> KnownBugs | None:
        offered = self.catalog.patches_for(wheel_set.recipe)
        return known_bugs(wheel_set.recipe, wheel_set.release, wheel_set.carried_patches, offered)


def _record(name: str, version: Version, patches: Iterable[str]) -> WheelRecord:
    """Of a project that was given or found installed. It is never stored, and names no file."""
    return WheelRecord(
        name=name,
        version=str(version),
        file="unknown",
        sha256=None,
        route="unknown",
        patches=tuple(patches),
    )


def _notes_on_unknown(carried: Collection[str], wheel_set: WheelSet) -> list[str]:
    known = {patch.name for patch in wheel_set.patches}
    known.update(override_name(name) for name in wheel_set.recipe.wheels)
    unknown = [name for name in carried if name not in known]
    return [
        f"No reproducer was run for {name}, because that patch was not found." for name in unknown
    ]


def _versions_in(report: Report, path: Path) -> tuple[Version, dict[str, Version]]:
    """The release, and each wheel's version."""
    remedy = "Build the set again with `jaxbuild wheel`."
    if not report.wheels:
        raise BadInput(f"{path} lists no wheels.", remedy)
    try:
        return Version(report.jax), {wheel.name: Version(wheel.version) for wheel in report.wheels}
    except InvalidVersion as error:
        raise BadInput(f"{path} is damaged: {error}", remedy) from error


def _as_built(recipe: Recipe, report: Report) -> Recipe:
    """A source build chooses its own GPUs and CPU, and these bytes were audited for those."""
    if not any(wheel.route == "source" for wheel in report.wheels):
        return recipe
    promises = recipe.promises.waiving(gpus=True, cpu=True)
    return recipe.model_copy(update={"promises": promises})
