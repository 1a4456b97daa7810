"""What is said of a new environment: its checks, and how its set differs from the request."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from jaxbuild.checking.compat.dependents import dependents_in
from jaxbuild.checking.diagnosis.inventory import Inventory
from jaxbuild.checking.diagnosis.packages import check_packages
from jaxbuild.checking.installed import InstalledEnvironment
from jaxbuild.checking.suite import move_blame
from jaxbuild.formats.catalog.env_rules import env_rules
from jaxbuild.formats.ledger import failures_of
from jaxbuild.formats.report import Check, Evidence, any_failed
from jaxbuild.formats.wheel_set import Tests, WheelSet
from jaxbuild.support.wording import some
from jaxbuild.target.devices import CannotRun
from jaxbuild.tools.context import Context
from jaxbuild.workflows.env.choosing import Choice
from jaxbuild.workflows.env.code import Code
from jaxbuild.workflows.env.needs import Change, Pin
from jaxbuild.workflows.set_checks import check_set


def check_installed(
    folder: Path,
    wheel_set: WheelSet,
    tests: Tests,
    own_projects: Collection[str],
    own_code: Code,
    context: Context,
) -> list[Check]:
    """They run in the environment itself, so what was tested is what is installed."""
    with context.cache.scratch() as scratch:
        existing = replace(InstalledEnvironment.find(str(folder)), bytecode=scratch)
        checks = check_set(replace(wheel_set, wheels=(), tests=tests), context, existing)
        try:
            packages = check_packages(existing, context)
        except CannotRun as error:
            packages = [Check.not_run("packages", error.message, error.remedy, kind="package")]
    # This second run only tells whose failure it is. The first stands.
    if failures_of(checks) and not any_failed(check_set(wheel_set, context)):
        remedy = (
            "The set passes alone, without the project's packages. Try another --as-of or --jax."
        )
        checks = move_blame(checks, "test", remedy)
    needed = set(own_projects)
    if any(check.status == "not-run" for check in packages):
        needed |= _imported_by(own_code, existing)
    return [*(_graded(check, needed) for check in packages), *checks]


def _imported_by(code: Code, existing: InstalledEnvironment) -> set[str]:
    """Of the projects that use jax."""
    projects: dict[str, str] = {}
    inventory = Inventory(existing.interpreter, existing.host, existing.sites, {})
    for dependent in dependents_in(inventory):
        projects |= dict.fromkeys(dependent.modules, dependent.copy.name)
    return {projects[module] for module in code.imports_among(projects)}


def _graded(check: Check, needed: Collection[str]) -> Check:
    """The project and what it imports must import. A package that it may never use need not."""
    is_needed = check.name.partition(":")[2] in needed
    is_unimported = check.status == "not-run" and "lists no module" not in check.detail
    if check.status != "failed" and not (is_needed and is_unimported):
        return check
    remedy = (
        "If a module is missing, add its package with --with. Otherwise try another --as-of or "
        "--jax."
    )
    failed = {"status": "failed", "evidence": Evidence.HARDWARE, "blame": "test", "remedy": remedy}
    return check.model_copy(update=failed)


def as_seen_from(check: Check, draft: Path, place: Path) -> Check:
    texts = {"detail": check.detail, "output": check.output}
    moved = {key: text.replace(str(draft), str(place)) for key, text in texts.items() if text}
    return check.model_copy(update=moved)


def notes_on(code: Code, release: Version) -> list[str]:
    missing = sorted(code.missing_in(release))
    if not missing:
        return []
    return [
        f"The project's code uses what jax {release} lacks: {some(missing)}. "
        f"`jaxbuild compat . --jax {release}`, in its folder, shows the lines."
    ]


def changes_to_the_set(
    pins: Sequence[Pin], choice: Choice, wheel_set: WheelSet, *, is_named: bool
) -> list[Change]:
    """Each way in which the set is not what was asked for. `is_named` stands for --jax."""
    project, platform = wheel_set.recipe.project, wheel_set.recipe.platform
    taken = f"{project} {choice.release}"
    why = f"no release meets all that is asked, and {taken} meets the most"
    if is_named:
        why = "--jax names the release"
    elif choice.obstacle:
        why = f"{project} {choice.ideal} cannot be had ({choice.obstacle}), and this is the nearest"
    elif choice.ideal != choice.usual:
        why = "it fits the project's code better"
    versions = {wheel.name: Version(wheel.version.public) for wheel in wheel_set.wheels}
    harmless = {*env_rules().plain_extras, wheel_set.recipe.extra, platform.accelerator}
    changes = []
    for pin in pins:
        version = versions.get(pin.name)
        used = f"{pin.name} {version}" if version else None
        if version and not pin.allows(version):
            reason = why if pin.name == project else f"the set of {taken} has that one"
            changes.append(Change(pin.name, str(pin), used, reason))
        elif not version or pin.names_a_build or pin.requirement.extras - harmless:
            changes.append(Change(pin.name, str(pin), used, f"the set is for {platform}"))
    if choice.release != choice.usual and not any(change.reason == why for change in changes):
        changes.insert(0, Change(project, f"{project} {choice.usual}", taken, why))
    return changes
