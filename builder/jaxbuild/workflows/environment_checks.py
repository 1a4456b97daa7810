"""`jaxbuild smoke --env`: the causes that lie behind the checks of an environment."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.checking.diagnosis.checkup import Checkup, last_words_of
from jaxbuild.checking.diagnosis.cures import Cures
from jaxbuild.checking.diagnosis.inventory import Inventory, Problem, load_knowledge
from jaxbuild.checking.diagnosis.packages import import_packages
from jaxbuild.checking.diagnosis.probing import Prober
from jaxbuild.checking.diagnosis.resolution import Resolver
from jaxbuild.checking.diagnosis.wishes import diagnose_in
from jaxbuild.checking.installed import InstalledEnvironment
from jaxbuild.checking.testbeds import Testbed
from jaxbuild.checking.user_tests import UserTests
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.report import Check, Evidence
from jaxbuild.formats.wheel_set import WheelSet
from jaxbuild.target.devices import CannotRun
from jaxbuild.target.driver import SET
from jaxbuild.tools.context import Context
from jaxbuild.tools.known_failures import Diagnosis, bounds_of
from jaxbuild.tools.logs import Log
from jaxbuild.workflows.pipeline import run_jobs


def excusing_known_bugs(plan: WheelSet) -> WheelSet:
    """The kernels' cases that fail for want of a patch become known issues."""
    recipe, issues, excused = plan.recipe, {}, set()
    for name, issue in load_knowledge().unpatched.items():
        if issue.patch in plan.remedies and issue.holds_for(recipe.platform, plan.release):
            summary = f"{issue.summary} The wheels that jaxbuild makes have a fix."
            issues[name] = issue.model_copy(update={"summary": summary})
            excused.add(issue.patch)
    checks = recipe.checks.model_copy(update={"known_issues": recipe.checks.known_issues | issues})
    patches = [patch for patch in plan.patches if patch.name not in excused or patch.spec.fixes]
    return replace(plan, recipe=recipe.model_copy(update={"checks": checks}), patches=patches)


def diagnose_environment(
    existing: InstalledEnvironment,
    plan: WheelSet,
    checks: Sequence[Check],
    catalog: Catalog,
    context: Context,
) -> tuple[list[Problem], list[Check]]:
    """The problems, with the causes first, and the checks.

    They gain one that is named `environment`, and one for each package that uses jax.
    """
    # The patches that the environment lacks, by the name of the check that tries each.
    lacking = {f"patch:{p.name}": p for p in plan.patches if p.name in plan.remedies}
    checks = [check for check in checks if _counts(check, lacking.get(check.name), existing)]
    failed = [check for check in checks if check.status == "failed"]
    bugs = []
    for check in failed:
        if check.name in lacking:
            patch = lacking[check.name]
            bugs.append(Problem(patch.name, f"{patch.spec.summary}.", plan.remedies[patch.name]))

    checkup = _checkup(existing, plan, catalog, context)
    with _prober_for(checkup) as prober:
        problems = _find_problems(checkup, failed, prober)
        problems = [found for found in problems if found.name not in {bug.name for bug in bugs}]
        causes = [found for found in problems if found.fails]
        summary = _environment_check(causes, like=checks[0])
        if causes:
            unrelated = {name for name, patch in lacking.items() if not bounds_of(patch)}
            checks = [_beside_a_cause(check, check.name in unrelated) for check in checks]
        else:
            more, checks = _examine_further(checkup, checks, bugs, prober)
            problems += more
        rerun = partial(_rerun_users_checks, existing, plan, context)
        cures = Cures(Resolver(checkup.conflicts, context), prober, rerun)
        problems = _with_remedies(sorted(problems, key=lambda found: not found.fails), cures)
    if causes:
        summary = summary.model_copy(update={"remedy": problems[0].remedy})
    remedies = {name: found.remedy for found in problems if found.fails for name in found.checks}
    for position, check in enumerate(checks):
        if check.name in remedies:
            checks[position] = check.model_copy(update={"remedy": remedies[check.name]})
    return problems, [summary, *checks]


def explain_in_environment(
    log: Log, existing: InstalledEnvironment, plan: WheelSet, catalog: Catalog, context: Context
) -> Diagnosis:
    """The log's failure, with a remedy for the environment that it came from."""
    checkup = _checkup(existing, plan, catalog, context)
    found = diagnose_in(checkup.inventory, log, catalog.patches.values())
    known = checkup.wishes.problem_of(found)
    if not known:
        return found
    with _prober_for(checkup) as prober:
        if prober and known.wishes:
            known = replace(known, broken=_broken_as(known, checkup, prober))
        cured = Cures(Resolver(checkup.conflicts, context), prober).apply(known)
    return replace(found, remedy=cured.remedy)


def _broken_as(known: Problem, checkup: Checkup, prober: Prober) -> Mapping[str, str]:
    """The projects whose import fails for the same cause, so that a trial can show the cure."""
    problems = checkup.try_first_use([], [], prober)
    if not any(found.fails for found in problems):
        problems = checkup.of_packages(import_packages(prober))
    return next((found.broken for found in problems if found.cause == known.cause), {})


def _checkup(
    existing: InstalledEnvironment, plan: WheelSet, catalog: Catalog, context: Context
) -> Checkup:
    inventory = Inventory(existing.interpreter, existing.host, existing.sites, os.environ)
    lacking = [patch for patch in plan.patches if patch.name in plan.remedies]
    return Checkup(inventory, plan.recipe, lacking, catalog.patches_for(plan.recipe), context)


@contextmanager
def _prober_for(checkup: Checkup) -> Iterator[Prober | None]:
    """None if nothing may be run in the environment."""
    with ExitStack() as stack:
        prober = None
        with suppress(CannotRun):
            prober = stack.enter_context(Prober.open(checkup.inventory, checkup.context.cache))
        yield prober


def _counts(check: Check, lacking: Patch | None, existing: InstalledEnvironment) -> bool:
    """A known bug does not fail an environment. The report counts it as open."""
    if not lacking:
        return True
    if lacking.spec.fixes and check.status == "failed":
        return False
    return not _only_adds_kept_bounds(lacking, existing.versions)


def _examine_further(
    checkup: Checkup, checks: Sequence[Check], bugs: Sequence[Problem], prober: Prober | None
) -> tuple[list[Problem], list[Check]]:
    """The project starts. Returns the problems of all that fails, and the checks with more."""
    problems = list(bugs)
    failed = [check for check in checks if check.status == "failed"]
    imported = []
    if prober and not any(check.kind == "audit" for check in failed):
        with checkup.context.progress.task("Importing the packages that use jax"):
            imported = import_packages(prober)
        problems += checkup.of_packages(imported)

    # A bug that has a patch accounts for the kernels that fail beside it, and any one for the rest.
    users = [check for check in failed if check.kind == "user"]
    others = [check for check in failed if check.kind != "user"]
    for check in users if bugs else others[:1] + users:
        found = checkup.of_check(check)
        same = [n for n, other in enumerate(problems) if other.cause == found.cause]
        if same:
            found = problems.pop(same[0])
        problems.append(replace(found, checks=(*found.checks, check.name)))
    seen = {"host": checks[0].host, "wheels": checks[0].wheels}
    return problems, [*checks, *(found.check.model_copy(update=seen) for found in imported)]


def _rerun_users_checks(
    existing: InstalledEnvironment,
    plan: WheelSet,
    context: Context,
    names: Collection[str],
    overlay: Path,
) -> dict[str, str | None]:
    """With the packages in `overlay` first. A check that fails gives its output."""
    if not (plan.tests.packages or plan.tests.scripts):
        return {}
    runner = existing.runner(plan.recipe, context.host)
    versions = {name: str(version) for name, version in existing.versions.items()}
    bed = Testbed(plan, runner.capabilities, versions)
    jobs = [job for job in UserTests.find(plan, context).jobs(bed) if job.name in names]
    usual = runner.interpreter(bed.spec_of(SET), plan.python, context.installer)
    env = {**usual.env, "PYTHONPATH": str(overlay)}
    python = replace(usual, sites=(overlay, *usual.sites), env=env)
    outcome = run_jobs(jobs, bed, runner, context, None, python)
    return {name: None if run.ok else run.tail for name, run in outcome.results.items()}


def _with_remedies(problems: Sequence[Problem], cures: Cures) -> list[Problem]:
    """Packages that fail side by side get one command if there is one, since two could disagree."""
    together = [found for found in problems if found.fails and found.broken and found.wishes]
    joint = cures.apply_jointly(together) if len(together) > 1 else None
    cured = []
    for found in problems:
        if joint and found in together:
            cured.append(replace(found, remedy=joint.remedy, verified=joint.verified))
        else:
            cured.append(cures.apply(found))
    return cured


def _only_adds_kept_bounds(patch: Patch, installed: Mapping[str, Version]) -> bool:
    """A missing bound can spoil a later install. It is no fault of an environment that keeps it."""
    edits = bounds_of(patch)
    if not edits:
        return False
    for edit in edits:
        for line in edit.require:
            bound = Requirement(line)
            version = installed.get(canonicalize_name(bound.name))
            if version is not None and not bound.specifier.contains(version, prereleases=True):
                return False
    return True


def _find_problems(
    checkup: Checkup, failed: Sequence[Check], prober: Prober | None
) -> list[Problem]:
    """Those that stop the project itself, and warnings."""
    problems = checkup.inspect_files()
    files_show_a_cause = any(found.fails for found in problems)
    audit_failed = any(check.kind == "audit" for check in failed)
    if files_show_a_cause or audit_failed or not prober:
        return problems
    details = [last_words_of(check) for check in failed if check.kind == "probe"]
    return checkup.try_first_use(problems, details, prober)


def _beside_a_cause(check: Check, tries_a_patch: bool) -> Check:
    """Once the cause is known, other advice would lead away from it."""
    is_passed_audit = check.kind == "audit" and check.status == "passed"
    if tries_a_patch or is_passed_audit:
        not_run = {
            "status": "not-run",
            "detail": "This is not checked until the environment is repaired.",
            "evidence": None,
            "remedy": None,
            "blame": None,
        }
        return check.model_copy(update=not_run)
    blame = "machine" if check.blame else None
    return check.model_copy(update={"remedy": None, "blame": blame})


def _environment_check(causes: Sequence[Problem], like: Check) -> Check:
    if not causes:
        return Check(
            name="environment",
            kind="environment",
            status="passed",
            evidence=Evidence.INSPECTED,
            detail="No problem was found that stops it from starting.",
            host=like.host,
            wheels=like.wheels,
        )
    words = []
    for found in causes:
        words += found.cause.split()
    return Check(
        name="environment",
        kind="environment",
        status="failed",
        blame="machine",
        evidence=Evidence.INSPECTED,
        detail=" ".join(words),
        remedy=causes[0].remedy,
        host=like.host,
        wheels=like.wheels,
    )
