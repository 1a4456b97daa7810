"""A digest of all that a set is built and tested from, which tells whether it is up to date."""

from functools import cache
from pathlib import Path

from jaxbuild import VERSION
from jaxbuild.cache import code_version, key_of
from jaxbuild.catalog.checks import PROBES
from jaxbuild.catalog.documents import RECIPES
from jaxbuild.catalog.patches import Patch
from jaxbuild.catalog.recipes import Recipe
from jaxbuild.commands.options import BuildOptions
from jaxbuild.plan.model import Plan
from jaxbuild.project.conditions import DESCRIPTIVE_KEYS, PLACES, digests_of_options
from jaxbuild.project.own_recipe import is_built_in
from jaxbuild.smoke.check_scripts import files_below, scripts_from
from jaxbuild.support.files import is_readable, sha256_of

_CHECKING_CODE = ("audit", "runners", "smoke")
_CHECKING_DATA = ("isolation.toml", "variables.toml", "promises.toml")


def build_key(pinned: object, plan: Plan, options: BuildOptions, lock_path: Path) -> str:
    """`pinned` is JSON data that fixes the wheels, and their dependencies if those are locked."""
    patches = {patch.name: patch for wheel in plan.wheels for patch in wheel.patches}
    parts = {
        "pinned": pinned,
        "jaxbuild": _built_in_checks(),
        "recipe": _recipe(plan.recipe),
        "own probes": _own_probes(plan.recipe, lock_path),
        "patches": {name: _patch(patch, lock_path) for name, patch in patches.items()},
        "bugs that stay": {patch.name: patch.spec.summary for patch in plan.skipped},
        "scripts": [script.digest for script in scripts_from(options.check, options.check_data)],
        "options": digests_of_options(options, PLACES | {"check-data"}),
    }
    return key_of(parts)


@cache
def _built_in_checks() -> str:
    data = [sha256_of(RECIPES / "data" / name) for name in _CHECKING_DATA]
    return key_of(VERSION, code_version(*_CHECKING_CODE), folder_digest(PROBES), data)


def _recipe(recipe: Recipe) -> object:
    """Without the paths of its scripts, so that the project's folder can move."""
    data = recipe.model_dump(mode="json", exclude={"source", *DESCRIPTIVE_KEYS})
    for name, probe in recipe.checks.probes.items():
        data["checks"]["probes"][name]["script"] = probe.path.name
    return data


def _own_probes(recipe: Recipe, lock_path: Path) -> dict[str, str]:
    """A probe can find files by a pattern or a computed name, so its whole folder counts."""
    probes = recipe.checks.probes.items()
    folders = {name: probe.path.parent for name, probe in probes if not is_built_in(probe.path)}
    digests = {folder: folder_digest(folder, lock_path) for folder in set(folders.values())}
    return {name: digests[folder] for name, folder in folders.items()}


def _patch(patch: Patch, lock_path: Path) -> object:
    spec = patch.spec.model_dump(mode="json")
    return [spec, folder_digest(patch.folder, lock_path) if patch.spec.reproducer else None]


def folder_digest(folder: Path, lock_path: Path | None = None) -> str:
    """The lock is left out, because the build itself may write it."""
    lock = lock_path and lock_path.resolve()
    hashes = {}
    for file in files_below(folder):
        if file.resolve() != lock and is_readable(file):
            hashes[file.relative_to(folder).as_posix()] = sha256_of(file)
    return key_of(hashes)
