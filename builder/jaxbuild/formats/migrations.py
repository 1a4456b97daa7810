"""Reading what earlier releases stored: a report's checks, and a lock of the first format.

Such a lock's digests of the recipe mix what the user wrote with what jaxbuild shipped, and with the
defaults of that time. lock_schema_1.json has those defaults, and the digests of its recipes.
"""

import json
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from jaxbuild.formats.catalog.authorship import (
    CHECKS,
    DESCRIPTIVE_KEYS,
    RECIPE,
    Authorship,
    text_digest,
)
from jaxbuild.formats.catalog.fields import Model
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.saved_plan import SavedPlan, SavedWheel
from jaxbuild.support.files import key_of

_KIND_IN_NAME = re.compile(r"audit(?=-)|patch(?=:)|(install|build|require)$")
_PASSED_ON_STOCK = "It passes on the stock wheels"
_NOT_INSTALLED = "It does not install"
# Those releases never asked whether the machine was fit, so these prove nothing about the wheels.
_UNFIT_MACHINE = re.compile(
    r"backend does not start|jax does not start on|Unable to initialize backend|CUDA_ERROR_"
    r"|failed to map segment|No space left|quota exceeded|Too many open files"
    r"|pthread_create|can't start new thread|Resource temporarily unavailable"
    r"|MemoryError|Cannot allocate memory|RESOURCE_EXHAUSTED|It crashed: Killed"
    r"|was not found in the package"
)


def migrate_check(check: dict[str, Any]) -> dict[str, Any]:
    check = dict(check)
    if "kind" not in check:
        found = _KIND_IN_NAME.match(str(check.get("name")))
        check["kind"] = found[0] if found else "probe"
    if check.get("status") == "failed" and not check.get("blame"):
        check["blame"] = _blame_for(check["kind"], str(check.get("detail")))
    if check["kind"] == "unrelated":
        check["kind"] = "user"
    return check


def _blame_for(kind: object, detail: str) -> str:
    if kind in ("require", "build") or _UNFIT_MACHINE.search(detail):
        return "machine"
    if kind not in ("user", "unrelated"):
        return "wheels"
    was_compared = _PASSED_ON_STOCK in detail and _NOT_INSTALLED not in detail
    return "wheels" if was_compared else "test"


class OldDigests(Model):
    recipe: str
    checks: str


@dataclass(frozen=True)
class DigestComparison:
    changes: list[str] = field(default_factory=list)
    is_certain: bool = True
    """False if the user's recipe or probes may have an edit that the lock cannot show."""


def migrate_lock(lock: dict[str, Any]) -> dict[str, Any]:
    """The same lock in today's format. What is damaged is left for validation to name."""
    sets = lock.get("sets")
    if isinstance(sets, list):
        for entry in sets:
            _move_old_digests(entry)
    return lock | {"schema": 2}


def _move_old_digests(entry: Any) -> None:
    if isinstance(entry, dict) and isinstance(entry.get("conditions"), dict):
        entry["schema_1"] = {
            "recipe": entry["conditions"].pop(RECIPE, ""),
            "checks": entry["conditions"].pop(CHECKS, ""),
        }


def compare_old_digests(
    old: OldDigests, plan: SavedPlan, authorship: Authorship
) -> DigestComparison:
    """What the user has changed in the recipe. A change that jaxbuild made does not count."""
    was_built_in = old.recipe in _stored()["built-in recipes"]
    if not authorship.is_own():
        return DigestComparison([] if was_built_in else [f"{RECIPE} was removed"])
    is_same = _recipe_digest(authorship.recipe, plan.compiles) == old.recipe
    if not is_same and (not authorship.has_built_in() or _rules_out(authorship, plan)):
        return DigestComparison([f"{RECIPE} has changed"])
    has_same_checks = _checks_digest(authorship.recipe) == old.checks
    if not has_same_checks and _has_only_own_checks(authorship):
        return DigestComparison([f"{CHECKS} has changed"])
    return DigestComparison(is_certain=is_same and has_same_checks)


def _has_only_own_checks(authorship: Authorship) -> bool:
    own_scripts = authorship.own_probes().keys() == authorship.recipe.checks.probes.keys()
    return own_scripts and not authorship.has_built_in("checks")


def _rules_out(authorship: Authorship, plan: SavedPlan) -> bool:
    """Whether a value that the user wrote in the recipe could not have given this plan."""
    recipe = authorship.recipe
    if authorship.is_own("pythons") and recipe.pythons and plan.python not in recipe.pythons:
        return True
    for name in recipe.wheels.keys() - plan.versions.keys():
        if authorship.is_own("wheels", name):
            return True
    for wheel in plan.wheels:
        for key, fits in _fit_of(wheel, plan, recipe).items():
            if not fits and authorship.is_own("wheels", wheel.name, key):
                return True
        if wheel.route == "sdist" and authorship.is_own("sdist_backend"):
            locked = [file.sha256 for file in wheel.inputs[1:]]
            if locked != [file.sha256 for file in recipe.sdist_backend]:
                return True
    return False


def _fit_of(wheel: SavedWheel, plan: SavedPlan, recipe: Recipe) -> dict[str, bool]:
    """Whether each key of the wheel's rule allows it."""
    rule = recipe.wheels[wheel.name]
    if rule.prebuilt and wheel.third_party == rule.prebuilt.third_party:
        rule = rule.as_prebuilt()
    leader = plan.versions.get(rule.matches or wheel.name, wheel.version)
    hashes = [file.sha256 for file in rule.files]
    return {
        "versions": rule.versions is None or wheel.version in rule.versions,
        "files": not hashes or None in hashes or wheel.inputs[0].sha256 in hashes,
        "matches": leader.release == wheel.version.release,
        "route": not rule.route or wheel.route in (rule.route, "source"),
        "closed": not rule.closed or wheel.route == "pin",
        "third_party": rule.third_party == wheel.third_party,
    }


def _recipe_digest(recipe: Recipe, compiles: bool) -> str:
    unused = {"include", "without", "checks", *DESCRIPTIVE_KEYS}
    if not compiles:
        unused.add("source")
    data = _as_it_was(recipe)
    return key_of({key: data[key] for key in data.keys() - unused})


def _checks_digest(recipe: Recipe) -> str:
    checks = _as_it_was(recipe)["checks"]
    for name, probe in recipe.checks.probes.items():
        checks["probes"][name]["script"] = text_digest(probe.path)
    return key_of(checks)


def _as_it_was(recipe: Recipe) -> Any:
    given = recipe.model_dump(mode="json", exclude_unset=True)
    return _with_old_defaults(given, "recipe")


def _with_old_defaults(value: Any, at: str) -> Any:
    """In `at`, a star stands for a position in a list, or for a name that the author chose."""
    if isinstance(value, list):
        return [_with_old_defaults(item, f"{at}.*") for item in value]
    if not isinstance(value, dict):
        return value
    defaults = _stored()["defaults"]
    filled = {}
    for key, item in (defaults.get(at, {}) | value).items():
        step = "*" if f"{at}.*" in defaults else key
        filled[key] = _with_old_defaults(item, f"{at}.{step}")
    return filled


@cache
def _stored() -> Any:
    return json.loads(Path(__file__).with_name("lock_schema_1.json").read_bytes())
