"""Loading our recipes, the parts that they include, and our patches, with a user's own on top."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import filter as matching
from functools import cache, partial
from pathlib import Path
from typing import Any

from jaxbuild.formats.catalog.bugs import load_bugs
from jaxbuild.formats.catalog.checks import anchor_scripts
from jaxbuild.formats.catalog.documents import PATCHES, RECIPES, read_any_toml, read_toml, validate
from jaxbuild.formats.catalog.patches import Patch, PatchFile
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog, KeyPath, Origins, RecipeEntry
from jaxbuild.support.errors import BadInput
from jaxbuild.support.wording import suggest

NAMED_BY: dict[KeyPath, str] = {("source", "trees"): "version", ("source", "eras"): "name"}
"""The lists that grow when merged, and the key that tells their entries apart."""


def load_catalog(
    recipes: Sequence[Path] = (), patches: Sequence[Path] = (), *, keep_going: bool = False
) -> Catalog:
    """A user's recipe wins for the releases it covers; a user's patch replaces ours by name.

    With `keep_going`, a recipe that is not valid blocks only the platform that it says it is for.
    A file that is not TOML says nothing, so it is always an error.

    All of a user's files are validated now. A recipe of ours is validated when it is first used.
    """
    users_folders = list(reversed(recipes))
    includes = Includes(users_folders)
    files = []
    for folder in users_folders:
        files += _recipe_files(folder)
    patch_folders = []
    for folder in patches:
        patch_folders += _patch_folders(folder)
    by_name = _load_patches(patch_folders)

    entries = []
    warnings = []
    unfinished: dict[Platform | None, BadInput] = {}
    for file in files:
        try:
            entries.append(RecipeEntry.of(*_load_recipe(file, includes, by_name)))
        except BadInput as error:
            if not keep_going:
                raise
            platform = _platform_of(file, includes, error)
            unfinished.setdefault(platform, error)
            effect = f"{platform} cannot be used" if platform else "it is left out"
            warnings.append(f"{file} is not valid, so {effect}. `jaxbuild list` says why.")
    for file in includes.unused_copies():
        warnings.append(
            f"{file} is not used: no recipe of yours includes it, and jaxbuild's own recipes "
            "include only its own parts. To use it, add it to `include` in a recipe of yours."
        )

    catalog = Catalog(
        entries=(*entries, *_built_in_recipes()),
        patches=by_name,
        revision=read_toml(RECIPES / "data" / "revision.toml")["revision"],
        warnings=tuple(warnings),
        unfinished=unfinished,
    )
    platform_names = catalog.platform_names
    platform_names += [platform.name for platform in unfinished if platform]
    for patch in by_name.values():
        if not patch.is_built_in:
            _check_platforms(patch, platform_names)
            _check_fixes(patch)
    return catalog


@cache
def _built_in_recipes() -> tuple[RecipeEntry, ...]:
    includes, patches = Includes(()), _built_in_patches(PATCHES)
    entries = []
    for file in _recipe_files(RECIPES):
        load = cache(partial(_load_recipe, file, includes, patches))
        platform = None
        with suppress(ValueError):  # Loading it says what is wrong.
            platform = _stated_platform(file, includes)
        entries.append(RecipeEntry(platform or load()[0].platform, load))
    return tuple(entries)


@cache
def _built_in_patches(folder: Path) -> Mapping[str, Patch]:
    return {patch.name: patch for patch in map(load_patch, _patch_folders(folder))}


def _stated_platform(recipe: Path, includes: "Includes") -> Platform | None:
    """Without validating the recipe. Raises ValueError if the name is not that of a platform."""
    table = read_any_toml(recipe)
    if "platform" not in table and table.get("include"):
        table, _ = includes.merged(recipe)
    if "platform" not in table:
        return None
    return Platform.parse(str(table["platform"]))


def _platform_of(recipe: Path, includes: "Includes", error: BadInput) -> Platform | None:
    """What a recipe that is not valid is for. Raises its `error` if that could be any platform."""
    try:
        return _stated_platform(recipe, includes)
    except (BadInput, ValueError):
        raise error from None


def _load_patches(folders: Sequence[Path]) -> dict[str, Patch]:
    """Ours, and then those in these folders."""
    patches = dict(_built_in_patches(PATCHES))
    for folder in folders:
        patch = load_patch(folder)
        if patch.name in patches:
            patch = patch.replacing(patches[patch.name])
        patches[patch.name] = patch
    for patch in patches.values():
        for required in patch.spec.requires:
            name = required.patch
            if name not in patches:
                raise BadInput(
                    f"{patch.folder / 'patch.toml'}: requires: there is no patch '{name}'.",
                    suggest(name, patches),
                )
    return patches


def load_patch(folder: Path) -> Patch:
    folder = folder.resolve()
    path = folder / "patch.toml"
    spec = validate(PatchFile, read_toml(path), path)
    named: list[str] = []
    for edit in spec.edits:
        named += edit.own_files
    if spec.reproducer:
        named.append(spec.reproducer.script)
    for file in named:
        if not (folder / file).is_file():
            present = [p.relative_to(folder).as_posix() for p in folder.rglob("*") if p != path]
            raise BadInput(f"{path} names '{file}', which is not there.", suggest(file, present))
    return Patch(folder.name, folder, spec)


def _check_platforms(patch: Patch, names: Sequence[str]) -> None:
    """A mistyped platform would otherwise leave the patch out without a word."""
    for pattern in patch.spec.platforms:
        if not matching(names, pattern):
            raise BadInput(
                f"{patch.folder / 'patch.toml'}: platforms: '{pattern}' matches no platform.",
                suggest(pattern, names),
            )


def _check_fixes(patch: Patch) -> None:
    for name in patch.spec.fixes:
        bugs = load_bugs().bugs
        if name not in bugs:
            raise BadInput(
                f"{patch.folder / 'patch.toml'}: fixes: there is no known bug '{name}'.",
                suggest(name, bugs),
            )


def _visible(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder.", "Check the path.")
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__")))


def _recipe_files(folder: Path) -> list[Path]:
    files = [path for path in _visible(folder) if path.suffix.lower() == ".toml"]
    if not files and not (folder / "parts").is_dir():
        raise BadInput(f"{folder} contains no recipe.", "Name the folder that has the .toml files.")
    return files


def _patch_folders(folder: Path) -> list[Path]:
    if (folder / "patch.toml").is_file():
        return [folder]
    entries = _visible(folder)
    for path in entries:
        if path.suffix in (".diff", ".patch"):
            raise BadInput(
                f"{path} is only a diff. A patch is a folder that contains a patch.toml.",
                "Make one with `jaxbuild patch new`, or pass it to `jaxbuild repack --patch`.",
            )
    found = []
    for path in entries:
        if (path / "patch.toml").is_file():
            found.append(path)
        elif any(path.glob("*/patch.toml")):  # A group of patches.
            found += _patch_folders(path)
        elif path.is_dir() and any(path.iterdir()):
            found.append(path)
    _refuse_same_names(found)
    return found


def _refuse_same_names(folders: Sequence[Path]) -> None:
    by_name: dict[str, Path] = {}
    for folder in folders:
        first = by_name.setdefault(folder.name, folder)
        if first != folder:
            raise BadInput(f"The patches {first} and {folder} have the same name.", "Rename one.")


def _load_recipe(
    file: Path, includes: "Includes", patches: Collection[str]
) -> tuple[Recipe, Origins]:
    data, origins = includes.merged(file)
    where = str(file)
    if data.get("include"):
        where += f" (with {', '.join(data['include'])})"
    recipe = validate(Recipe, data, where)
    for name in recipe.patches:
        if name not in patches:
            raise BadInput(f"{file}: patches: there is no patch '{name}'.", suggest(name, patches))
    return recipe, origins


@dataclass(frozen=True)
class _Written:
    """A value, and the file that gave it."""

    value: Any
    file: Path


class Includes:
    """Looks for parts in the user's folders and then in ours. Our files include only our own."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders
        self._read = cache(_read)  # Most parts are included by every recipe.
        self._retired_parts = _read_retired_parts()
        self._used: set[Path] = set()

    def merged(self, file: Path) -> tuple[dict[str, Any], dict[KeyPath, Path]]:
        """The recipe's values, and the file that gave each."""
        origins: dict[KeyPath, Path] = {}

        def unmark(node: Any, at: KeyPath) -> Any:
            if isinstance(node, dict):
                return {key: unmark(value, (*at, key)) for key, value in node.items()}
            if isinstance(node, list):
                return [unmark(entry, (*at, index)) for index, entry in enumerate(node)]
            origins[at] = node.file
            return node.value

        values = unmark(self._with_parts((file,)), ())
        return values, origins

    def unused_copies(self) -> Iterator[Path]:
        """A user's files that are named like a part of ours, and that no recipe has included."""
        for folder in self._folders:
            for file in sorted(folder.glob("*/*.toml")):
                ours = RECIPES / file.relative_to(folder)
                if file not in self._used and self._exists(ours):
                    yield file

    def _exists(self, part: Path) -> bool:
        return part.is_file() or part in self._retired_parts

    def _with_parts(self, chain: tuple[Path, ...]) -> dict[str, Any]:
        """The last file of `chain` on top of its parts. Each file there includes the next."""
        file = chain[-1]
        self._used.add(file)
        own = self._retired_parts[file] if file in self._retired_parts else self._read(file)
        merged: dict[str, Any] = {}
        for name in _names(own, "include", file):
            part = self._find(name, chain)
            included = self._with_parts((*chain, part))
            not_inherited = ["include", "without"]
            if part.is_relative_to(RECIPES):
                # Our tests prove our recipe, and not one that is built on it.
                not_inherited.append("proof")
            inherited = {key: value for key, value in included.items() if key not in not_inherited}
            merged = _merge(merged, inherited)
        for key in _names(own, "without", file):
            merged = _without(merged, key, f"{file}: without")
        return dict(_merge(merged, own))

    def _find(self, name: str, chain: tuple[Path, ...]) -> Path:
        """Files in `chain` are passed over, so a user's file can include ours of the same name."""
        including = chain[-1]
        folders = [RECIPES] if including.is_relative_to(RECIPES) else [*self._folders, RECIPES]
        paths = [folder / f"{name.removesuffix('.toml')}.toml" for folder in folders]
        found = [path for path in paths if self._exists(path)]
        for path in found:
            if path not in chain:
                return path
        if found:
            start = chain.index(found[0])
            circle = [*chain[start:], found[0]]
            names = " -> ".join(path.name for path in circle)
            raise BadInput(
                f"{including}: include: '{name}' includes itself.",
                f"Remove the circular include: {names}.",
            )
        known = []
        for folder in folders:
            for path in folder.rglob("*.toml"):
                known.append(path.relative_to(folder).with_suffix("").as_posix())
        raise BadInput(f"{including}: include: there is no '{name}'.", suggest(name, known))


def _read_retired_parts() -> dict[Path, Any]:
    """The parts that older recipes include and that no longer have a file, by their old paths."""
    file = RECIPES / "data" / "aliases.toml"
    parts = {}
    for name, table in read_toml(file)["aliases"].items():
        parts[RECIPES / f"{name}.toml"] = _marked(table, file)
    return parts


def _read(file: Path) -> Any:
    return _marked(anchor_scripts(read_toml(file), file.parent), file)


def _marked(value: Any, file: Path, at: KeyPath = ()) -> Any:
    """The same tables, with the file beside every value that merging keeps or replaces whole."""
    if isinstance(value, dict) and value:
        return {key: _marked(item, file, (*at, key)) for key, item in value.items()}
    if at in NAMED_BY and _is_list_of_tables(value):
        return [_Written(entry, file) for entry in value]
    return _Written(value, file)


def _is_list_of_tables(value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return all(isinstance(entry, dict) for entry in value)


def _names(table: dict[str, Any], key: str, file: Path) -> list[str]:
    if key not in table:
        return []
    names = table[key].value if isinstance(table[key], _Written) else None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        example = "parts/jax" if key == "include" else "extra"
        raise BadInput(f"{file}: {key} must be a list.", f'Write: {key} = ["{example}"]')
    return names


def _merge(base: Any, top: Any, at: KeyPath = ()) -> Any:
    """Tables merge key by key, and trees and eras entry by entry. Any other value replaces."""
    if isinstance(base, dict) and isinstance(top, dict):
        merged = dict(base)
        for key, value in top.items():
            merged[key] = _merge(base.get(key), value, (*at, key))
        return merged
    if isinstance(base, list) and isinstance(top, list):
        name_key = NAMED_BY[at]
        replaced = [entry.value.get(name_key) for entry in top]
        kept = [entry for entry in base if entry.value.get(name_key) not in replaced]
        return top + kept
    is_empty_table = isinstance(top, _Written) and top.value == {}
    if is_empty_table and isinstance(base, dict):
        return base
    return top


def _without(table: dict[str, Any], dotted: str, where: str) -> dict[str, Any]:
    if dotted in table:
        return {key: value for key, value in table.items() if key != dotted}
    key, _, rest = dotted.partition(".")
    if not isinstance(table.get(key), dict):
        missing = dotted if key in table else key
        raise BadInput(f"{where}: no included file sets '{missing}'.", suggest(missing, table))
    return table | {key: _without(table[key], rest, where)}
