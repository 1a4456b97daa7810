"""All the checks of a set, for `wheel` and `smoke` alike: the audit, the suite, and the ledger."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from jaxbuild.checking.audit.set_audit import audit_installed, audit_set, audit_vendor_libraries
from jaxbuild.checking.conformance import ConformanceCases
from jaxbuild.checking.installed import InstalledEnvironment
from jaxbuild.checking.kits import Results, incomplete_results, pack_kit
from jaxbuild.checking.numerics import NumericsCases
from jaxbuild.checking.runners import Local, Runner, runner_for, this_machine
from jaxbuild.checking.suite import Suite, move_blame, not_installed
from jaxbuild.checking.testbeds import Testbed
from jaxbuild.checking.vendor_libraries import LOADING_OPTIONS, WITH_LIBRARIES
from jaxbuild.checking.via import run_kit
from jaxbuild.formats.ledger import Ledger, failures_of, ledgers_in, with_earlier_failures
from jaxbuild.formats.report import NUMERICS, Check, Option, any_failed
from jaxbuild.formats.set_folder import holds_set
from jaxbuild.formats.wheel_set import Via, WheelSet
from jaxbuild.support.errors import DownloadFailed
from jaxbuild.target.devices import CannotRun
from jaxbuild.target.driver import SET, Outcome, distributions_in
from jaxbuild.tools.context import Context
from jaxbuild.tools.venvs import Installer, NotInstallable
from jaxbuild.workflows.dependencies import changed_by_the_user
from jaxbuild.workflows.pipeline import grade, run_jobs
from jaxbuild.workflows.stock_values import expected_values


def check_set(
    wheel_set: WheelSet,
    context: Context,
    existing: InstalledEnvironment | None = None,
    *,
    run: bool = True,
    results: Results | None = None,
) -> list[Check]:
    """Check the set's wheels, or else the `existing` environment. `results` replace a run."""
    audit = _audit(wheel_set, existing, context)
    # With a wrong dependency the wheels are sound, and loading them shows its effect.
    is_unsound = any_failed(check for check in audit if check.name != "audit-dependencies")
    can_rerun, host = results is None, str(context.host)
    try:
        if is_unsound:  # Wheels that do not fit together can crash in ways that explain nothing.
            later = _none_run(wheel_set, "The audit failed, so nothing was loaded.")
        elif not run:
            deciding = wheel_set.recipe.checks.deciding
            later = [Check.not_run(name, "--no-smoke was given") for name in deciding]
        else:
            if wheel_set.tests.via and not results:
                results = _run_remotely(wheel_set, wheel_set.tests.via, context)
            if results:
                later, host = _grade_kit(results, wheel_set), str(results.host)
            else:
                later, host = _run_here(wheel_set, existing, context)
    except CannotRun as error:
        later = wheel_set.not_run(error.message, error.remedy)
    except NotInstallable as error:
        later = not_installed(wheel_set, error)
    later = _blame_the_users_versions(later, wheel_set, context, can_rerun=can_rerun)
    return _seen_on(audit, str(context.host), wheel_set) + _seen_on(later, host, wheel_set)


def install_early(wheel_set: WheelSet, context: Context) -> None:
    """Make the set's environment while the audit runs. `check_set` reports any failure."""
    with suppress(CannotRun, NotInstallable, DownloadFailed):
        runner = runner_for(wheel_set.recipe, context.host)
        spec = Testbed(wheel_set, runner.capabilities).spec_of(SET)
        runner.interpreter(spec, wheel_set.python, context.installer)


def record_failures(
    checks: Sequence[Check],
    wheel_set: WheelSet,
    folder: Path | None,
    catalog_options: Sequence[Option],
    context: Context,
) -> list[Check]:
    """Enter the checks' failures in the ledger, and add the earlier ones that they did not clear.

    `catalog_options` are the user's --recipes and --patches, for the commands that remedies give.
    """
    platform, python = wheel_set.recipe.platform.name, str(wheel_set.python)
    hashes = [wheel.sha256 for wheel in wheel_set.wheels]
    ledger = Ledger.inside(ledgers_in(context.cache.root), platform, python, hashes)
    subject: list[str | Path] = [*wheel_set.paths, "--platform", platform, "--python", python]
    if folder and holds_set(folder, checks[0].wheels):
        subject = [folder]
    repeatable = []
    for check in checks:
        if check.blame == "wheels":
            check = check.model_copy(update={"options": (*catalog_options, *check.options)})
        repeatable.append(check)
    return with_earlier_failures(repeatable, ledger, folder, subject)


def _audit(
    wheel_set: WheelSet, existing: InstalledEnvironment | None, context: Context
) -> list[Check]:
    recipe = wheel_set.recipe
    if existing:
        versions = existing.versions
        found = [existing.installed[name] for name in recipe.wheels if name in versions]
        return audit_installed(found, recipe=recipe)
    hashes = {wheel.path: wheel.sha256 for wheel in wheel_set.wheels}
    return audit_set(wheel_set.paths, recipe=recipe, context=context, hashes=hashes)


def _none_run(wheel_set: WheelSet, reason: str) -> list[Check]:
    checks = {name: Check.not_run(name, reason) for name in wheel_set.recipe.checks.deciding}
    for check in wheel_set.not_run(reason):
        checks[check.name] = check
    return list(checks.values())


def _run_here(
    wheel_set: WheelSet, existing: InstalledEnvironment | None, context: Context
) -> tuple[list[Check], str]:
    """The checks, and the host that they ran on. Raises CannotRun or NotInstallable."""
    if existing:
        runner = existing.runner(wheel_set.recipe, context.host)
        borrowed = {name: str(version) for name, version in existing.versions.items()}
        bed = Testbed(wheel_set, runner.capabilities, borrowed)
    else:
        runner = runner_for(wheel_set.recipe, context.host)
        bed = Testbed(wheel_set, runner.capabilities)
    suite = Suite.find(wheel_set, context, expected_values)
    # The conformance cases are slow, so they run apart, and a repair does not repeat them.
    left_out = {"conformance": ConformanceCases(), "numerics": NumericsCases()}
    others = suite.model_copy(update=left_out)

    def attempt(installer: Installer) -> list[Check]:
        outcome = run_jobs(others.jobs(bed), bed, runner, replace(context, installer=installer))
        checks = grade(others, bed, outcome)
        if wheel_set.wheels and WITH_LIBRARIES.name in outcome.installed:
            checks += _audit_libraries(bed, runner, installer)
        return checks

    checks = context.installer.retrying_after_damage(attempt, any_failed)
    checks += _run_cases("conformance", suite.conformance, suite, bed, runner, context)
    checks += _run_cases(NUMERICS, suite.numerics, suite, bed, runner, context)
    return checks, runner.capabilities.host


def _audit_libraries(bed: Testbed, runner: Runner, installer: Installer) -> list[Check]:
    """They are read where they were just loaded, so that they are not downloaded twice."""
    spec = bed.spec_of(WITH_LIBRARIES.name)
    sites = runner.interpreter(spec, bed.wheel_set.python, installer).sites
    checks = audit_vendor_libraries(list(distributions_in(sites).values()), bed.wheel_set)
    return [c.model_copy(update={"options": LOADING_OPTIONS}) if c.blame else c for c in checks]


def _run_cases(
    name: str,
    cases: ConformanceCases | NumericsCases,
    suite: Suite,
    bed: Testbed,
    runner: Runner,
    context: Context,
) -> list[Check]:
    recipe = bed.wheel_set.recipe
    if runner.capabilities.behind_emulator and recipe.platform.runs_natively_on(context.host):
        native = this_machine(recipe, context.host)
        runner = Local(replace(native, description="Without the emulator"), context.host)
        bed = Testbed(bed.wheel_set, runner.capabilities)
    jobs = cases.jobs(bed)
    if not jobs:
        return grade(suite, bed, Outcome(), only=cases)

    def attempt(installer: Installer) -> list[Check]:
        title = f"Running the {name} cases ({cases.level})"
        outcome = run_jobs(jobs, bed, runner, replace(context, installer=installer), title)
        return grade(suite, bed, outcome, only=cases)

    try:
        return context.installer.retrying_after_damage(attempt, any_failed)
    except CannotRun as error:
        return [Check.not_run(name, error.message, error.remedy, kind="conformance")]


def _run_remotely(wheel_set: WheelSet, via: Via, context: Context) -> Results:
    files = pack_kit(wheel_set, context, expected_values, changed_only=via.changed_only)
    is_windows = wheel_set.recipe.platform.os == "win"
    text = run_kit(via, files, is_windows, context.progress)
    results = Results.parse(text, "What the other machine sent")
    # Its clock may be wrong.
    return results.model_copy(update={"finished": datetime.now(UTC)})


def _grade_kit(results: Results, wheel_set: WheelSet) -> list[Check]:
    try:
        bed, outcome = results.as_a_run_of(wheel_set)
        checks = grade(results.kit.suite, bed, outcome)
    except KeyError as gap:
        raise incomplete_results(gap) from gap
    # Old results must not clear a failure that came after them.
    time = min(results.finished, datetime.now(UTC))
    return [check.model_copy(update={"time": time}) for check in checks]


def _blame_the_users_versions(
    checks: list[Check], wheel_set: WheelSet, context: Context, *, can_rerun: bool
) -> list[Check]:
    """A package or a date that someone tries must not take good wheels off an index.

    As with the stock wheels, the second run only tells whose failure it is. The first stands.
    """
    failed = {check.key for check in failures_of(checks) if check.kind != "user"}
    if not (wheel_set.wheels and failed):
        return checks
    with suppress(DownloadFailed):
        if not changed_by_the_user(wheel_set, context):
            return checks
        if can_rerun:
            tests = replace(wheel_set.tests, packages=(), scripts=(), as_of=None)
            usual = check_set(replace(wheel_set, tests=tests, pins=None), context)
            if any(check.key in failed for check in failures_of(usual)):
                return checks
    remedy = (
        "--with or --as-of has chosen other versions of the dependencies than usual, and this "
        "failure was not seen with the usual ones. Try another package version or date."
    )
    return move_blame(checks, "test", remedy)


def _seen_on(checks: Sequence[Check], host: str, wheel_set: WheelSet) -> list[Check]:
    stamp = {"host": host, "wheels": wheel_set.hashes}
    return [check.model_copy(update=stamp) for check in checks]
