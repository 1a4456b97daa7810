"""The user's own recipe, probes, patches and scripts, as a set's folder remembers them."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal, Self

from pydantic import Field, ValidationError

from jaxbuild.formats.catalog.authorship import is_built_in
from jaxbuild.formats.catalog.checks import PROBES, anchor_scripts
from jaxbuild.formats.catalog.documents import validate
from jaxbuild.formats.catalog.fields import Model, RelativePath
from jaxbuild.formats.catalog.loading import load_catalog, load_patch
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog, RecipeEntry
from jaxbuild.formats.check_scripts import CheckScript, files_in, files_of
from jaxbuild.formats.report import Report
from jaxbuild.formats.set_folder import REPORT
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import remove, sha256_of, write_text
from jaxbuild.support.paths import rename
from jaxbuild.support.text import read_text
from jaxbuild.support.urls import public_url

FOLDER = "jaxbuild-checks"
_INDEX = "checks.json"
_REMEDY = "Copy the whole set again. Or delete that folder, and give --recipes and --patches."


class _Script(Model):
    path: RelativePath
    files: list[RelativePath]
    copy_of: str
    empty_folders: list[RelativePath]


class _Index(Model):
    format_version: Literal[1, 2] = Field(alias="schema")
    """Version 2 added `scripts`."""
    wheels: dict[str, str]
    recipe: dict[str, Any] | None
    patches: list[RelativePath]
    scripts: list[_Script] = Field(default_factory=list)
    files: dict[RelativePath, str]
    """The sha256 of each, so that a damaged script does not count against the wheels."""


@dataclass(frozen=True)
class OwnChecks:
    """What jaxbuild ships is not copied, so that a later jaxbuild brings its better checks."""

    recipe: Recipe | None = None
    patches: Sequence[Patch] = ()
    scripts: Sequence[CheckScript] = ()

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        patches: Sequence[Patch],
        scripts: Sequence[CheckScript],
        *,
        own_recipes: bool,
    ) -> Self:
        """`own_recipes` is whether --recipes was given. The recipe may still be one of ours."""
        own = own_recipes and recipe not in load_catalog().recipes_for(recipe.platform)
        return cls(recipe if own else None, patches, scripts)

    @classmethod
    def recall(cls, set_folder: Path, wheels: dict[str, str]) -> Self:
        folder = set_folder.resolve() / FOLDER
        if not folder.exists():
            return cls()
        index = _read_index(folder)
        if index.wheels != wheels:
            return cls()
        for name, sha256 in index.files.items():
            if not (folder / name).is_file() or sha256_of(folder / name) != sha256:
                raise BadInput(f"{folder / name} is missing or has been changed.", _REMEDY)
        recipe = None
        if index.recipe:
            recipe = validate(Recipe, anchor_scripts(index.recipe, folder), folder / _INDEX)
        patches = [load_patch(folder / "patches" / name) for name in index.patches]
        place = set_folder / FOLDER
        scripts = []
        for script in index.scripts:
            files = tuple(place / name for name in script.files)
            folders = tuple(script.empty_folders)
            scripts.append(CheckScript(place / script.path, files, script.copy_of, folders))
        return cls(recipe, patches, scripts)

    def added_to(self, catalog: Catalog) -> Catalog:
        """These win over what jaxbuild ships, and lose to --recipes and --patches."""
        entries = []
        if self.recipe:
            for entry in catalog.entries:
                if entry.platform == self.recipe.platform and _is_the_users(entry):
                    entries.append(entry)
            entries.append(RecipeEntry.of(self.recipe))
        entries += catalog.entries
        named = {n: p for n, p in catalog.patches.items() if not p.is_built_in}
        patches = {**catalog.patches, **{patch.name: patch for patch in self.patches}, **named}
        return Catalog(tuple(entries), patches, catalog.revision)

    def remember(self, set_folder: Path, wheels: dict[str, str]) -> dict[str, str]:
        """Replace what an earlier set in this folder remembered. Returns each file's sha256."""
        folder, files = set_folder / FOLDER, dict[str, Path]()
        recipe = _portable(self.recipe, files) if self.recipe else None
        patches = [patch for patch in self.patches if patch.has_folder and not patch.is_built_in]
        for patch in patches:
            for file in files_in(patch.folder):
                files[f"patches/{patch.name}/{file.relative_to(patch.folder).as_posix()}"] = file
        scripts = [_place_script(script, files) for script in self.scripts]
        check_replaceable(set_folder)
        # The folder only ever changes by a rename, so that a kill cannot leave half of it.
        draft, old = set_folder / f".{FOLDER}", set_folder / f".{FOLDER}-old"
        remove(draft)
        remove(old)
        hashes = {}
        for name, file in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            hashes[name] = sha256_of(shutil.copyfile(file, draft / name))
        if recipe or patches or scripts:
            names = [patch.name for patch in patches]
            index = _Index(
                schema=2, wheels=wheels, recipe=recipe, patches=names, scripts=scripts, files=hashes
            )
            write_text(draft / _INDEX, index.model_dump_json(by_alias=True, indent=1) + "\n")
            hashes[_INDEX] = sha256_of(draft / _INDEX)
        with suppress(FileNotFoundError):
            rename(folder, old)
        if hashes:
            rename(draft, folder)
        remove(old)
        return {f"{FOLDER}/{name}": sha256 for name, sha256 in hashes.items()}


def _is_the_users(entry: RecipeEntry) -> bool:
    return not all(map(is_built_in, entry.origins.values()))


def _place_script(script: CheckScript, files: dict[str, Path]) -> _Script:
    """Its files are added to `files`. Their folder keeps its name, since it may be a package."""
    assert script.files is not None
    place = PurePosixPath("scripts", script.stem, script.root.name)
    own = {str(place / name): file for name, file in script.files.items()}
    files.update(own)
    path = place / script.target.relative_to(script.root).as_posix()
    return _Script(
        path=str(path), files=list(own), copy_of=script.origin, empty_folders=script.empty_folders
    )


def check_replaceable(set_folder: Path) -> None:
    """Raises BadInput if the folder holds a file that jaxbuild did not write."""
    folder = set_folder / FOLDER
    ours: set[Path] = set()
    with suppress(BadInput):
        ours |= {folder / name for name in (_INDEX, *_read_index(folder).files)}
    with suppress(BadInput):  # The report knows them too, in case the index is lost.
        ours |= {set_folder / name for name in Report.parse(set_folder / REPORT).files}
    present = [folder] if folder.is_file() else files_in(folder)
    for file in present:
        if file not in ours:
            raise BadInput(
                f"{file} would be deleted, but jaxbuild did not write it.",
                "Move it, or choose another --out.",
            )


def _read_index(folder: Path) -> _Index:
    try:
        return _Index.model_validate_json(read_text(folder / _INDEX))
    except ValidationError as error:
        raise BadInput(f"{folder / _INDEX} is damaged.", _REMEDY) from error


def _portable(recipe: Recipe, files: dict[str, Path]) -> dict[str, Any]:
    """As much as testing needs, without credentials. Its own scripts are added to `files`."""
    rule_keys = {"follows", "matches", "versions", "index", "closed", "third_party"}
    keys = ("format_version", "platform", "project", "core", "releases", "extra", "promises")
    include: Any = {**dict.fromkeys((*keys, "checks"), True), "wheels": {"__all__": rule_keys}}
    data = recipe.model_dump(mode="json", by_alias=True, include=include, exclude_unset=True)
    for rule in data["wheels"].values():
        index = rule.get("index")
        rule["index"] = public_url(index) if index else index
    for number, (name, probe) in enumerate(recipe.checks.probes.items()):
        place = ""
        if probe.path.parent != PROBES:
            place = f"probes/{number}/"
            for file in files_of(probe.path):
                files[place + file.relative_to(probe.path.parent).as_posix()] = file
        data["checks"]["probes"][name]["script"] = place + probe.path.name
    return data
