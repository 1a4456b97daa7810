"""`jaxbuild smoke --env`: the causes that lie behind the checks of an environment."""

import os
from collections.abc import Mapping, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.checking.diagnosis.checkup import Checkup
from jaxbuild.checking.diagnosis.inventory import Inventory, Problem
from jaxbuild.checking.installed import InstalledEnvironment
from jaxbuild.checking.runners import load_isolation
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.report import Check, Evidence
from jaxbuild.formats.wheel_set import WheelSet
from jaxbuild.support.host import Host
from jaxbuild.target.devices import CannotRun, enclosure_for
from jaxbuild.tools.known_failures import bounds_of


def diagnose_environment(
    existing: InstalledEnvironment,
    plan: WheelSet,
    checks: Sequence[Check],
    catalog: Catalog,
    machine: Host,
) -> tuple[list[Problem], list[Check]]:
    """The problems, with the causes first, and the checks with one more, named `environment`."""
    # The patches that the environment lacks, by the name of the check that tries each.
    lacking = {}
    for patch in plan.patches:
        if patch.name in plan.remedies:
            lacking[f"patch:{patch.name}"] = patch
    needless = set()
    for name, patch in lacking.items():
        if _only_adds_kept_bounds(patch, existing.versions):
            needless.add(name)
    checks = [check for check in checks if check.name not in needless]
    failed = [check for check in checks if check.status == "failed"]
    # A known bug does not fail an environment that works. The report counts it as open.
    only_known = {name for name, patch in lacking.items() if patch.spec.fixes}
    if only_known.issuperset(check.name for check in failed):
        checks = [check for check in checks if check not in failed]
        failed = []
    inventory = Inventory(existing.interpreter, existing.host, existing.sites, os.environ)
    bounds = catalog.patches_for(plan.recipe)
    checkup = Checkup(inventory, plan.recipe, list(lacking.values()), bounds, machine)

    bugs = []
    for check in failed:
        if check.name in lacking:
            patch = lacking[check.name]
            bugs.append(Problem(patch.name, f"{patch.spec.summary}.", plan.remedies[patch.name]))
    bug_names = {bug.name for bug in bugs}

    problems = [found for found in _find_problems(checkup, failed) if found.name not in bug_names]
    causes = [found for found in problems if found.fails]
    warnings = [found for found in problems if not found.fails]
    summary = _environment_check(causes, like=checks[0])
    if not causes:
        return bugs + warnings, [summary, *checks]
    unrelated = {name for name, patch in lacking.items() if not bounds_of(patch)}
    checks = [_beside_a_cause(check, check.name in unrelated) for check in checks]
    return causes + warnings, [summary, *checks]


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


def _find_problems(checkup: Checkup, failed: Sequence[Check]) -> list[Problem]:
    problems = checkup.inspect_files()
    files_show_a_cause = any(found.fails for found in problems)
    audit_failed = any(check.kind == "audit" for check in failed)
    if files_show_a_cause or audit_failed:
        return problems
    details = [check.detail for check in failed if check.kind != "patch"]
    try:
        enclosure = enclosure_for(checkup.inventory.sites, load_isolation())
        return checkup.try_first_use(problems, details, enclosure.command, enclosure.env)
    except CannotRun:
        return problems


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
            detail="No problem was found that stops it from working.",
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
