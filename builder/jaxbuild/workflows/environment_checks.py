"""`jaxbuild smoke --env`: the causes that lie behind the checks of an environment."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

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


def diagnosed(
    existing: InstalledEnvironment,
    plan: WheelSet,
    checks: Sequence[Check],
    catalog: Catalog,
    machine: Host,
) -> tuple[list[Problem], list[Check]]:
    """The problems, with the causes first, and the checks with one more, named `environment`."""
    lacking = {f"patch:{p.name}": p for p in plan.patches if p.name in plan.remedies}
    kept = {
        name for name, patch in lacking.items() if _only_adds_kept_bounds(patch, existing.versions)
    }
    checks = [check for check in checks if check.name not in kept]
    failed = [check for check in checks if check.status == "failed"]
    inventory = Inventory(existing.interpreter, existing.host, existing.sites, os.environ)
    bounds = catalog.patches_for(plan.recipe)
    checkup = Checkup(inventory, plan.recipe, list(lacking.values()), bounds, machine)
    problems = _problems(checkup, failed)

    bugs = [
        Problem(patch.name, f"{patch.spec.summary}.", plan.remedies[patch.name])
        for check in failed
        if (patch := lacking.get(check.name))
    ]
    problems = [found for found in problems if all(found.name != bug.name for bug in bugs)]
    causes = [found for found in problems if found.fails]
    warnings = [found for found in problems if not found.fails]
    if causes:
        unrelated = {name for name, patch in lacking.items() if not bounds_of(patch)}
        checks = [_beside_a_cause(check, check.name in unrelated) for check in checks]
    return [*(causes or bugs), *warnings], [_summary(causes, checks[0]), *checks]


def _only_adds_kept_bounds(patch: Patch, installed: Mapping[str, Version]) -> bool:
    """A missing bound can spoil a later install. It is no fault of an environment that keeps it."""
    edits = bounds_of(patch)
    return bool(edits) and all(
        line.specifier.contains(installed[name], prereleases=True)
        for edit in edits
        for line in map(Requirement, edit.require)
        if (name := canonicalize_name(line.name)) in installed
    )


def _problems(checkup: Checkup, failed: Sequence[Check]) -> list[Problem]:
    problems = checkup.read()
    if not any(found.fails for found in problems) and all(c.kind != "audit" for c in failed):
        with suppress(CannotRun):
            enclosure = enclosure_for(checkup.inventory.sites, load_isolation())
            said = [check.detail for check in failed if check.kind != "patch"]
            return checkup.run(problems, said, enclosure.command, enclosure.env)
    return problems


def _beside_a_cause(check: Check, tries_a_patch: bool) -> Check:
    """Once the cause is known, other advice would lead away from it."""
    unjudged = tries_a_patch or (check.kind == "audit" and check.status == "passed")
    if not unjudged:
        return check.model_copy(update={"remedy": None, "blame": check.blame and "machine"})
    detail = "This is not checked until the environment is repaired."
    unset = dict.fromkeys(("evidence", "remedy", "blame"))
    return check.model_copy(update={"status": "not-run", "detail": detail, **unset})


def _summary(causes: Sequence[Problem], like: Check) -> Check:
    fine = "No problem was found that stops it from working."
    return Check(
        name="environment",
        kind="environment",
        status="failed" if causes else "passed",
        blame="machine" if causes else None,
        evidence=Evidence.INSPECTED,
        detail=" ".join(" ".join(found.cause for found in causes).split()) or fine,
        remedy=causes[0].remedy if causes else None,
        host=like.host,
        wheels=like.wheels,
    )
