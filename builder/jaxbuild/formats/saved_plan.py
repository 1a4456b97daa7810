"""A plan as a lock stores it.

The recipe and the patches are named, not copied, and a URL that could be private is left out.
"""

from pathlib import Path
from typing import Any

from packaging.version import Version

from jaxbuild.formats.catalog.fields import (
    FileName,
    Model,
    PlatformField,
    PythonField,
    Sha256,
    VersionField,
)
from jaxbuild.formats.catalog.patches import SOURCE_PREFIX, Patch, PatchFile
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.support.files import key_of


class SavedInput(Model):
    file: str
    sha256: Sha256 | None = None
    urls: tuple[str, ...] = ()
    hashed_on_first_use: bool = False


class SavedPatch(Model):
    name: str
    digest: str
    spec: PatchFile | None = None
    """Of a patch that the planner wrote, which no catalog has."""

    def found_in(self, catalog: Catalog) -> Patch | None:
        if self.spec:
            return Patch(self.name, Path(), self.spec)
        return catalog.patches.get(self.name)


class SavedWheel(Model):
    name: str
    version: VersionField
    file: FileName
    route: str
    inputs: tuple[SavedInput, ...]
    patches: tuple[SavedPatch, ...] = ()
    relabelled_peers: tuple[str, ...] = ()
    steps: dict[str, Any]
    third_party: str | None = None


class SavedPlan(Model):
    platform: PlatformField
    release: VersionField
    python: PythonField
    wheels: tuple[SavedWheel, ...]
    notes: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()

    @property
    def compiles(self) -> bool:
        return any(wheel.route == "source" for wheel in self.wheels)

    @property
    def patch_names(self) -> set[str]:
        names: set[str] = set()
        for wheel in self.wheels:
            names.update(patch.name for patch in wheel.patches)
        return names

    @property
    def versions(self) -> dict[str, Version]:
        """Of each wheel, without its label."""
        return {wheel.name: Version(wheel.version.public) for wheel in self.wheels}


def recipe_of(saved: SavedPlan, catalog: Catalog) -> Recipe | None:
    """The recipe that checks these wheels, even if it no longer offers their release."""
    names = {wheel.name for wheel in saved.wheels}
    covering = catalog.recipe_for(saved.platform, saved.release)
    for recipe in (covering, *catalog.recipes_for(saved.platform)):
        if recipe and names <= recipe.wheels.keys():
            return recipe
    return None


def changed_patches(saved: SavedPlan, catalog: Catalog) -> list[str]:
    """The names of the plan's patches that are gone, or would now make other edits."""
    changed = []
    for wheel in saved.wheels:
        for entry in wheel.patches:
            patch = entry.found_in(catalog)
            if not patch or edits_digest(patch, wheel.name, wheel.version) != entry.digest:
                changed.append(entry.name)
    return list(dict.fromkeys(changed))


def edits_digest(patch: Patch, name: str, version: Version) -> str:
    sources = {edit.target for edit in patch.spec.edits if edit.target.startswith(SOURCE_PREFIX)}
    return key_of([patch.fingerprint(target, version) for target in (name, *sorted(sources))])
