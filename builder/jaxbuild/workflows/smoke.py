"""`jaxbuild smoke`: audit, then test, a set, loose wheels or an existing environment."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from packaging.version import InvalidVersion, Version

from jaxbuild.checking.audit.set_audit import audit_installed, audit_set
from jaxbuild.checking.diagnosis.inventory import Problem
from jaxbuild.checking.installed import InstalledEnvironment
from jaxbuild.checking.kits import Kit, Results, earlier_kit_in
from jaxbuild.checking.runners import runner_for
from jaxbuild.checking.suite import Suite, not_installed, reblamed, smoke
from jaxbuild.checking.testbeds import SmokePlan, Testbed, Tests
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog, patches_to_try, recognize, release_in
from jaxbuild.formats.ledger import Ledger, failures_of, how_to_clear, joined, ledgers_in, settled
from jaxbuild.formats.own_checks import OwnChecks
from jaxbuild.formats.report import (
    Check,
    Evidence,
    KnownIssue,
    Option,
    Report,
    SkippedPatch,
    by_name,
    evidence_of,
    known_issues,
    origins,
)
from jaxbuild.formats.set_folder import FAILED_REPORT, REPORT, holds_set, read_set, write_report
from jaxbuild.support.errors import BadInput, DownloadFailed
from jaxbuild.support.files import sha256_of
from jaxbuild.support.host import Host, Python
from jaxbuild.support.text import quote
from jaxbuild.target.devices import CannotRun
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.context import Context
from jaxbuild.tools.venvs import NotInstallable
from jaxbuild.workflows.dependencies import changed_by_the_user, pins_of
from jaxbuild.workflows.environment_checks import diagnosed
from jaxbuild.workflows.loose_wheels import LooseWheel, companions, platforms_for, python_for
from jaxbuild.workflows.stock_values import expected_values


@dataclass(frozen=True)
class Verifier:
    """The audit and then the smoke stage, for `wheel` and `smoke` alike."""

    context: Context
    host: Host
    catalog_options: Sequence[Option] = ()
    """The user's --recipes and --patches, for the commands that remedies give."""

    def settled(self, plan: SmokePlan, checks: Sequence[Check], folder: Path | None) -> list[Check]:
        """Record the checks' failures, and add the earlier ones that they did not clear."""
        platform, python = plan.recipe.platform.name, str(plan.python)
        ledgers = ledgers_in(self.context.cache.root)
        ledger = Ledger.inside(ledgers, platform, python, plan.wheels.values())
        subject: list[str | Path] = [*plan.wheels, "--platform", platform, "--python", python]
        if folder and holds_set(folder, checks[0].wheels):
            subject = [folder]
        return settled([self._with_options(check) for check in checks], ledger, folder, subject)

    def _with_options(self, check: Check) -> Check:
        if check.blame != "wheels":
            return check
        return check.model_copy(update={"options": (*self.catalog_options, *check.options)})

    def verify(
        self,
        plan: SmokePlan,
        existing: InstalledEnvironment | None = None,
        *,
        run: bool = True,
        results: Results | None = None,
    ) -> list[Check]:
        """Check the plan's wheels, or else the `existing` environment. `results` replace a run."""
        recipe, wheels, host = plan.recipe, list(plan.wheels), str(self.host)
        if existing:
            found = [existing.installed[n] for n in recipe.wheels if n in existing.versions]
            checks = audit_installed(found, recipe=recipe)
        else:
            checks = audit_set(wheels, recipe=recipe, context=self.context, hashes=plan.wheels)
        stamp = {"host": host, "wheels": {path.name: sha for path, sha in plan.wheels.items()}}
        deciding, can_rerun = recipe.checks.deciding, results is None
        later: list[Check]
        try:
            # With a wrong dependency the wheels are sound, and loading them shows its effect.
            if _any_failed([check for check in checks if check.name != "audit-dependencies"]):
                # Wheels that do not fit together can crash in ways that explain nothing.
                reason = "The audit failed, so nothing was loaded."
                every = [*(Check.not_run(name, reason) for name in deciding), *plan.not_run(reason)]
                later = list({check.name: check for check in every}.values())
            elif not run:
                later = [Check.not_run(name, "--no-smoke was given") for name in deciding]
            elif results := results or self._run_remotely(plan):
                later, host = results.grade(plan), str(results.host)
            else:
                runner = (existing.runner if existing else runner_for)(recipe, self.host)
                borrowed = {n: str(v) for n, v in existing.versions.items()} if existing else None
                bed = Testbed(plan, runner.capabilities, borrowed)
                suite = Suite.find(plan, self.context, expected_values)
                later = smoke(bed, suite, runner, self.context)
                host = runner.capabilities.host
        except CannotRun as error:
            later = plan.not_run(error.message, error.remedy)
        except NotInstallable as error:
            later = not_installed(plan, error)
        later = self._unless_from_the_users_versions(plan, later, can_rerun=can_rerun)
        checks = [check.model_copy(update=stamp) for check in checks]
        return checks + [check.model_copy(update=stamp | {"host": host}) for check in later]

    def _unless_from_the_users_versions(
        self, plan: SmokePlan, checks: list[Check], *, can_rerun: bool
    ) -> list[Check]:
        """A package or a date that someone tries must not take good wheels off an index.

        As with the stock wheels, the second run only tells whose failure it is. The first stands.
        """
        failed = {check.key for check in failures_of(checks) if check.kind != "user"}
        if not (plan.wheels and failed):
            return checks
        with suppress(DownloadFailed):
            if not changed_by_the_user(plan, self.context):
                return checks
            tests = replace(plan.tests, packages=(), scripts=(), as_of=None)
            usual = self.verify(replace(plan, tests=tests, pins=None)) if can_rerun else []
            if failed & {check.key for check in failures_of(usual)}:
                return checks
        remedy = (
            "--with or --as-of has chosen other versions of the dependencies than usual, and this "
            "failure was not seen with the usual ones. Try another package version or date."
        )
        return reblamed(checks, "test", remedy)

    def _run_remotely(self, plan: SmokePlan) -> Results | None:
        if not (via := plan.tests.via):
            return None
        kit = Kit.of(plan, self.context, self.host, expected_values, changed_only=via.changed_only)
        text = via.run(kit.files, plan.recipe.platform.os == "win", self.context.progress)
        results = Results.parse(text, "What the other machine sent")
        # Its clock may be wrong.
        return results.model_copy(update={"finished": datetime.now(UTC)})


@dataclass(frozen=True)
class Smoked:
    recipe: Recipe
    release: Version
    python: Python
    patches: Sequence[str]
    """Those that the wheels carry."""
    checks: Sequence[Check]
    notes: Sequence[str] = ()
    skipped_patches: Sequence[SkippedPatch] = ()
    problems: Sequence[Problem] = ()
    """What is wrong with an environment, with the causes of its failure first."""

    @property
    def evidence(self) -> Evidence:
        return evidence_of(self.checks, self.recipe.checks.deciding)

    @property
    def known_issues(self) -> Sequence[KnownIssue]:
        return known_issues(self.recipe, self.release)


@dataclass(frozen=True)
class Smoker:
    catalog: Catalog
    verifier: Verifier
    platform: Platform | None = None
    """What the user says that the wheels are for."""
    python: Python | None = None
    tests: Tests = field(default_factory=Tests)

    @property
    def _cache(self) -> Cache:
        return self.verifier.context.cache

    def folder(self, folder: Path) -> Smoked:
        """A set, whose report this run's checks then join; or a plain folder of wheels."""
        plain = not any((folder / name).exists() for name in (REPORT, FAILED_REPORT))
        if plain and (found := sorted(folder.glob("*.whl"))):
            return self.wheels(found)
        return self.built_set(folder)

    def built_set(self, folder: Path, results: Results | None = None) -> Smoked:
        report, plan = self._open_set(folder)
        if results:
            results.check_fit(plan)
        recipe, release, python = plan.recipe, plan.release, plan.python
        checks = self.verifier.verify(plan, results=results)
        checks = self.verifier.settled(plan, checks, folder)
        joining = self._join(folder, checks, plan)
        carried = _patches_in(report)
        notes = [*origins(report.wheels), *_unknown(carried, plan), joining]
        return Smoked(recipe, release, python, carried, checks, notes, report.skipped_patches)

    def write_kit(self, folder: Path, out: Path, *, changed_only: bool) -> tuple[SmokePlan, Kit]:
        report, plan = self._open_set(folder)
        context = self.verifier.context
        earlier_kit_in(out)  # Refuse a bad --out before gigabytes are downloaded.
        self.tests.check_packages(context)
        for note in _unknown(_patches_in(report), plan):
            context.progress.warn(note)
        kit = Kit.of(plan, context, self.verifier.host, expected_values, changed_only=changed_only)
        with context.progress.task(f"Writing {out}"):
            kit.write(out)
        return plan, kit

    def _open_set(self, folder: Path) -> tuple[Report, SmokePlan]:
        report, wheels = read_set(folder)
        own = OwnChecks.recall(folder, report.hashes)
        catalog = own.added_to(self.catalog)
        platform, python = catalog.platform(report.platform), Python.parse(report.python)
        if (self.platform or platform, self.python or python) != (platform, python):
            raise BadInput(
                f"The set in {folder} is for {platform} and Python {python}.",
                "Leave out --platform and --python.",
            )
        release, versions = _versions_in(report, folder / REPORT)
        recipe = catalog.recipe_for(platform, release)
        recipe = _as_built(recipe or recognize(versions, [platform], catalog), report)
        known = [patch for name, patch in catalog.patches.items() if name in _patches_in(report)]
        hashes = {path: str(w.sha256) for path, w in zip(wheels, report.wheels, strict=True)}
        pins, built_with = pins_of(report, folder, own.scripts, self.tests)
        tests = self.tests.added_to(built_with)
        if pins and self.tests.as_of and not (tests.packages or tests.scripts):
            raise BadInput(
                "The set has its dependencies, so --as-of applies only to --with and --check.",
                "To choose the set's dependencies by date, give --as-of to `jaxbuild wheel`.",
            )
        return report, SmokePlan(recipe, release, python, hashes, known, tests=tests, pins=pins)

    def wheels(self, paths: Sequence[Path]) -> Smoked:
        loose = [
            LooseWheel.read(path) for path in {path.resolve(): path for path in paths}.values()
        ]
        versions = {wheel.name: wheel.version for wheel in loose}
        platforms = (
            [self.platform]
            if self.platform
            else platforms_for(loose, self.catalog, self.verifier.host)
        )
        recipe = recognize(versions, platforms, self.catalog)
        python = python_for(loose, self.python, self.verifier.host)
        added = companions(
            versions, recipe, python, self.catalog, self.verifier.context, self.verifier.host
        )
        every = sorted(
            [*loose, *map(LooseWheel.read, added)], key=lambda w: w.name != recipe.project
        )
        versions = {wheel.name: wheel.version for wheel in every}
        carried = list(dict.fromkeys(name for wheel in every for name in wheel.patches))
        trial = self._trial(recipe, versions, carried, python, every)
        checks = self.verifier.verify(trial)
        # A build may skip a patch on purpose, so its bug is not held against the wheels later.
        lacked = [c for c in checks if c.name in {f"patch:{name}" for name in trial.remedies}]
        own = [check for check in checks if check not in lacked]
        checks = self.verifier.settled(trial, own, None) + lacked
        notes = [f"Tested with the unpatched {path.name}." for path in added]
        return Smoked(
            recipe, trial.release, python, carried, checks, notes + _unknown(carried, trial)
        )

    def environment(self, text: str) -> Smoked:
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
        recipe = recognize(installed, [self.platform] if self.platform else native, self.catalog)
        versions = {name: installed[name] for name in recipe.wheels if name in installed}
        carried = list(dict.fromkeys(n for name in versions for n in existing.patches_of(name)))
        trial = self._trial(recipe, versions, carried, python, ())
        checks = self.verifier.verify(trial, existing)
        problems, checks = diagnosed(existing, trial, checks, self.catalog, self.verifier.host)
        found = ", ".join(f"{name} {version}" for name, version in versions.items())
        notes = [f"{existing.interpreter} has {found}.", *_unknown(carried, trial)]
        return Smoked(recipe, trial.release, python, carried, checks, notes, problems=problems)

    def _join(self, folder: Path, checks: Sequence[Check], plan: SmokePlan) -> str:
        with self._cache.lock(str(folder.resolve())):
            report = Report.read(folder / REPORT)
            if report.hashes != checks[0].wheels:
                return f"The set was replaced during the run, so {REPORT} is left as it is."
            issues = by_name(*report.known_issues, *known_issues(plan.recipe, plan.release))
            update = {"known_issues": issues, "deciding_checks": plan.recipe.checks.deciding}
            report = joined(report.model_copy(update=update), checks)
            try:
                write_report(folder / REPORT, report)
            except OSError as error:
                return f"These checks are not recorded in {folder / REPORT}: {error.strerror}."
        if failures := failures_of(report.checks):
            return f"{folder / REPORT} now says `failed`. {how_to_clear(failures, [folder])}"
        if _any_failed(checks):
            return f"The wheels are not at fault, so {folder / REPORT} records no failure."
        return f"{folder / REPORT} now says `passed`, with the evidence `{report.evidence}`."

    def _trial(
        self,
        recipe: Recipe,
        versions: Mapping[str, Version],
        carried: Collection[str],
        python: Python,
        loose: Sequence[LooseWheel],
    ) -> SmokePlan:
        release = release_in(versions, recipe)
        if not release or recipe.project not in versions:
            raise BadInput(f"{recipe.project} is missing.", f"Add {recipe.project} to the others.")
        patches = patches_to_try(versions, carried, recipe, release, self.catalog)
        lacking = [patch for patch in patches if patch.name not in carried]
        edited = [w.path for w in loose if any(p.edits_for(w.name, w.version) for p in lacking)]
        remedy = self._remedy(recipe, release, python, edited)
        hashes = {wheel.path: sha256_of(wheel.path) for wheel in loose}
        remedies = {patch.name: remedy for patch in lacking}
        return SmokePlan(recipe, release, python, hashes, patches, remedies, self.tests)

    def _remedy(
        self, recipe: Recipe, release: Version, python: Python, edited: Sequence[Path]
    ) -> str:
        own = [word for option in self.verifier.catalog_options for word in option]
        options = ["--platform", recipe.platform.name, *own]
        ways = ["There is a patch for this."]
        if release in recipe.releases:
            build = ["jaxbuild", "wheel", *options, "--jax", str(release), "--python", str(python)]
            ways.append(f"To get fixed wheels: {quote(build)}")
        if edited or len(ways) == 1:
            repack = ["jaxbuild", "repack", *options, *(list(map(str, edited)) or ["WHEEL..."])]
            ways.append(f"To patch the wheels that you have: {quote(repack)}")
        return "\n".join(ways)


def _patches_in(report: Report) -> list[str]:
    return list(dict.fromkeys(name for wheel in report.wheels for name in wheel.patches))


def _unknown(carried: Collection[str], plan: SmokePlan) -> list[str]:
    unknown = [name for name in carried if name not in {patch.name for patch in plan.patches}]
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


def _any_failed(checks: Sequence[Check]) -> bool:
    return any(check.status == "failed" for check in checks)
