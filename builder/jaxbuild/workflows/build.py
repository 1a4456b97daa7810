"""A build: plan it, make the wheels, audit them, smoke-test them, write the set."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxbuild import VERSION
from jaxbuild.checking.audit.set_audit import early_audit
from jaxbuild.checking.user_tests import refuse_unknown_packages
from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.build_options import BuildOptions
from jaxbuild.formats.catalog.auto_rules import is_auto
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.check_scripts import CheckScript
from jaxbuild.formats.ledger import without_passes_ended_by
from jaxbuild.formats.lock_file import LockedSet
from jaxbuild.formats.own_checks import OwnChecks, check_replaceable
from jaxbuild.formats.plan import Plan, describe
from jaxbuild.formats.privacy import hide_private, without_private_files
from jaxbuild.formats.report import ELSEWHERE, Report
from jaxbuild.formats.set_folder import (
    FAILED_REPORT,
    REPORT,
    check_destination,
    default_folder,
    write_report,
    write_set,
)
from jaxbuild.formats.wheel_set import Pins, Tests, WheelSet
from jaxbuild.making.auto import choose_request, hint_at_gpu
from jaxbuild.making.registry import route_named
from jaxbuild.making.source.source_route import analyze
from jaxbuild.support.errors import BadInput, CheckFailed
from jaxbuild.support.host import Host
from jaxbuild.support.progress import Progress
from jaxbuild.support.urls import public_url
from jaxbuild.support.wording import some
from jaxbuild.tools.context import Context, open_context
from jaxbuild.workflows.dependencies import look_up_early, with_dependencies
from jaxbuild.workflows.pipeline import make_set, plan_set
from jaxbuild.workflows.set_checks import check_set, install_early, record_failures


def build(options: BuildOptions, progress: Progress) -> Report:
    """Build the set that `options` describe. With `dry_run`, only say what would be built."""
    host, catalog = Host.current(), load_catalog(options.recipes, options.patches, keep_going=True)
    for warning in catalog.warnings:
        progress.warn(warning)
    if is_auto(options.platform):
        with context_for(options, progress) as context:
            options = with_chosen_platform(options, catalog, context)
    request = options.request(catalog, host)
    if options.platform is None and options.via is None and not options.in_container:
        hint_at_gpu(catalog, options.jax, progress)
    with context_for(options, progress) as context:
        plan = plan_set(request, catalog, context)
        return build_plan(plan, options, context)


def with_chosen_platform(options: BuildOptions, catalog: Catalog, context: Context) -> BuildOptions:
    """The options that `--platform auto` stands for on this machine."""
    if options.via is not None:
        raise BadInput(
            "`--platform auto` looks at this machine, and --via tests the set on another.",
            "Name the other machine's platform. `jaxbuild doctor --platform auto` shows it there.",
        )
    # Any platform will do until one is chosen.
    placeholder = options.model_copy(update={"platform": catalog.platform_names[0]})
    chosen = choose_request(placeholder.request(catalog, context.host), catalog, context)
    return options.model_copy(update={"platform": chosen.platform.name, "jax": chosen.release})


def context_for(options: BuildOptions, progress: Progress) -> AbstractContextManager[Context]:
    return open_context(
        progress, options.index_url, options.find_links, options.offline, options.allow_unhashed
    )


def build_plan(
    plan: Plan,
    options: BuildOptions,
    context: Context,
    build_key: str | None = None,
    locked: LockedSet | None = None,
) -> Report:
    """A set that fails leaves only its report in its folder; its wheels stay in the cache.

    A project gives `build_key`, which tells a later run whether the set is up to date, and the
    set's entry if it has a lock.
    """
    report = _with_origins(describe(plan), plan)
    tests = options.tests()
    if options.dry_run:
        return without_private_files(report)
    if options.analyze:
        return without_private_files(analyze(plan, report, context))
    cache, out = context.cache, folder_of(report, options)
    with cache.lock(str(out.resolve())):
        check_destination(out, [wheel.file for wheel in plan.wheels])
        check_replaceable(out)
    refuse_unknown_packages(tests, context)
    _refuse_unrecordable(tests)

    with early_audit(context) as audit:
        wheel_set = replace(make_set(plan, context, on_made=audit.add), tests=tests)
        if locked:
            _refuse_other_bytes(wheel_set, locked.outputs)
            wheel_set = replace(wheel_set, pins=Pins(locked.dependency_files, tests))
        if audit.has_started:
            _prepare_meanwhile(wheel_set, options, context)
    report = _with_outputs(report, wheel_set, build_key)

    checks = check_set(wheel_set, context, run=not options.no_smoke)
    checks = record_failures(checks, wheel_set, out, options.catalog_options, context)
    report = report.with_checks(checks).requiring(options.require).seen_on(context.host)
    if report.status == "passed":
        report = with_dependencies(report, wheel_set, context)

    with cache.lock(str(out.resolve())):
        if report.status == "passed":
            return _write_passed(report, wheel_set, options, context.progress)
        rerun = _command_to_rerun(report, wheel_set, options)
        return _write_failed(report.model_copy(update={"rerun": rerun}), out)


def _command_to_rerun(
    report: Report, wheel_set: WheelSet, options: BuildOptions
) -> tuple[str, ...]:
    """Empty if no check but --require has failed."""
    failed = [c for c in report.checks if c.status == "failed" and c.kind != "require"]
    if not failed:
        return ()
    given = [("--platform", report.platform), ("--python", report.python), *options.catalog_options]
    for check in failed:
        given += check.options
    if options.via:
        given.append(("--via", "COMMAND"))  # The command itself may hold a password.
    command = ["jaxbuild", "smoke", *map(str, wheel_set.paths)]
    for option in dict.fromkeys(given):  # Each one once.
        command += option
    return tuple(command)


def _prepare_meanwhile(wheel_set: WheelSet, options: BuildOptions, context: Context) -> None:
    """The audit keeps the CPU busy, so this is the time to wait for the index."""
    if options.no_smoke:
        look_up_early(wheel_set, context)
    elif not wheel_set.tests.via:
        install_early(wheel_set, context)


def _refuse_unrecordable(tests: Tests) -> None:
    """Now, and not after a long build."""
    for wanted in map(Requirement, tests.packages):
        file = Artifact(unquote(urlsplit(wanted.url or "").path).rpartition("/")[2], None)
        if wanted.url and not file.is_of(canonicalize_name(wanted.name)):
            raise BadInput(
                f"--with: the URL of {wanted.name} is not that of a wheel or an sdist, so the set "
                "could not record what was tested.",
                "Build a wheel of it and name that, or give it to `jaxbuild smoke` afterwards.",
            )
    for script in tests.scripts:
        if tests.via and script.files is None:
            raise script.too_large()


def _write_passed(
    report: Report, wheel_set: WheelSet, options: BuildOptions, progress: Progress
) -> Report:
    out, tests = folder_of(report, options), wheel_set.tests
    scripts = [script for script in tests.scripts if _can_be_copied(script, report, progress)]
    own = OwnChecks.of(
        wheel_set.recipe, wheel_set.patches, scripts, own_recipes=bool(options.recipes)
    )
    remembered = {
        "packages": tuple(map(hide_private, tests.packages)),
        "as_of": tests.as_of,
        "files": own.remember(out, report.hashes),
    }
    return write_set(out, report.model_copy(update=remembered), wheel_set.paths)


def _can_be_copied(script: CheckScript, report: Report, progress: Progress) -> bool:
    """A copy that lacks some of its files could pass where the script would fail."""
    (check,) = (check for check in report.checks if check.key == ("user", f"check:{script.stem}"))
    if script.files is None:
        error = script.too_large()
        progress.warn(f"The set does not keep {check.name}. {error.message} {error.remedy}")
        return False
    if check.read_other_files:
        others = some(name for name in check.files if name.startswith(ELSEWHERE))
        progress.warn(
            f"The set does not keep {check.name}, because it read files that jaxbuild would not "
            f"copy: {others}. To keep it, name all that it needs with --check-data."
        )
        return False
    if len(script.files) > 1 and not script.data:
        progress.note(f"For {check.name}, the set keeps a copy of {some(script.files, 10)}.")
    return True


def _write_failed(report: Report, out: Path) -> Report:
    report = without_private_files(report)
    write_report(out / FAILED_REPORT, report)
    with suppress(BadInput):  # There is no earlier set.
        earlier = Report.read(out / REPORT)
        updated = without_passes_ended_by(earlier, report.checks)
        if earlier.hashes == report.hashes and updated.checks != earlier.checks:
            write_report(out / REPORT, updated)
    return report


def _with_outputs(planned: Report, wheel_set: WheelSet, build_key: str | None) -> Report:
    records = []
    for record, wheel in zip(planned.wheels, wheel_set.wheels, strict=True):
        records.append(record.model_copy(update={"sha256": wheel.sha256, **wheel.seen}))
    update = {"wheels": tuple(records), "jaxbuild": VERSION, "build_key": build_key}
    return planned.model_copy(update=update)


def _refuse_other_bytes(wheel_set: WheelSet, hashes: Mapping[str, str]) -> None:
    problems = []
    for wheel in wheel_set.wheels:
        locked = hashes.get(wheel.path.name, wheel.sha256)
        if locked != wheel.sha256:
            problems.append(
                f"{wheel.path} has the sha256 {wheel.sha256}, and the lock says {locked}."
            )
    if problems:
        raise CheckFailed(
            "\n".join(problems),
            "Its inputs and patches are those of the lock. Use the version of jaxbuild that the "
            "lock names, or run `jaxbuild lock` to give these bytes a new revision.",
        )


def _public_urls(plan: Plan) -> set[str]:
    found = set()
    for wheel in plan.wheels:
        all_are_public = route_named(wheel.route).public_inputs
        for file in wheel.inputs:
            found |= {public_url(u) for u in file.urls if all_are_public or file.is_public_at(u)}
    return found


def _with_origins(report: Report, plan: Plan) -> Report:
    public = _public_urls(plan)
    # Without its signature, which is a secret, such a URL is a dead link.
    signed = set()
    for wheel in plan.wheels:
        for file in wheel.inputs:
            signed |= {public_url(url) for url in file.urls if "?" in url}
    data = report.as_json()
    for record in data["wheels"]:
        for source in record["inputs"]:
            if source["url"] in signed:
                source["url"] = None
            source["public"] = source["url"] in public
    return Report.model_validate(data)


def folder_of(report: Report, options: BuildOptions) -> Path:
    """Where the set is written."""
    return options.out or default_folder(report)
