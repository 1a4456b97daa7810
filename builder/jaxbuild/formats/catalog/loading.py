"""Loading our recipes, the parts that they include, and our patches, with a user's own on top."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import filter as matching
from functools import cache
from pathlib import Path
from typing import Any

from jaxbuild.formats.catalog.checks import anchor_scripts
from jaxbuild.formats.catalog.documents import PATCHES, RECIPES, read_toml, validate
from jaxbuild.formats.catalog.patches import Patch, PatchFile
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog, KeyPath
from jaxbuild.support.errors import BadInput
from jaxbuild.support.text import parse_toml, read_text, suggest

_ALIASES = RECIPES / "data" / "aliases.toml"
NAMED_BY: dict[KeyPath, str] = {("source", "trees"): "version", ("source", "eras"): "name"}
"""The lists that grow when merged, and the key that tells their entries apart."""


def load_catalog(
    recipes: Sequence[Path] = (), patches: Sequence[Path] = (), *, keep_going: bool = False
) -> Catalog:
    """A user's recipe wins for the releases it covers; a user's patch replaces ours by name.

    With `keep_going`, a recipe that is not valid blocks only the platform that it says it is for.
    """
    includes = _Includes(recipes[::-1])
    files = [file for folder in (*reversed(recipes), RECIPES) for file in _recipe_files(folder)]
    by_name = _load_patches([found for top in (PATCHES, *patches) for found in _patch_folders(top)])
    loaded, warnings = [], []
    unfinished: dict[Platform | None, BadInput] = {}
    for file in files:
        try:
            loaded.append(_load_recipe(file, includes, by_name))
        except BadInput as error:
            if not keep_going:
                raise
            platform = _platform_of(file, includes, error)
            unfinished.setdefault(platform, error)
            effect = f"{platform} cannot be used" if platform else "it is left out"
            warnings.append(f"{file} is not valid, so {effect}. `jaxbuild list` says why.")
    warnings += [
        f"{file} is not used: no recipe of yours includes it, and jaxbuild's own recipes "
        "include only its own parts. To use it, add it to `include` in a recipe of yours."
        for file in includes.unused_copies()
    ]
    catalog = Catalog(
        recipes=tuple(recipe for recipe, _ in loaded),
        patches=by_name,
        revision=read_toml(RECIPES / "data" / "revision.toml")["revision"],
        origins=tuple(origins for _, origins in loaded),
        warnings=tuple(warnings),
        unfinished=unfinished,
    )
    for patch in by_name.values():
        if not patch.folder.is_relative_to(PATCHES):
            _check_platforms(patch, [*catalog.platform_names, *(p.name for p in unfinished if p)])
    return catalog


def _platform_of(recipe: Path, includes: "_Includes", error: BadInput) -> Platform | None:
    """What a recipe that is not valid is for. Raises its `error` if that could be any platform."""
    try:
        name = _line_value(recipe, "platform")
        if name is None and _line_value(recipe, "include"):
            name = includes.merged(recipe)[0].get("platform")
        return None if name is None else Platform.parse(str(name))
    except (BadInput, ValueError):
        raise error from None


def _line_value(file: Path, key: str) -> Any:
    """The value of a key that is set on one line, even if the rest of the file is not TOML."""
    line = re.search(rf"^\s*{key}\s*=.*", read_text(file), re.MULTILINE)
    return parse_toml(line[0])[key] if line else None


def _load_patches(folders: Sequence[Path]) -> dict[str, Patch]:
    patches: dict[str, Patch] = {}
    for patch in map(load_patch, folders):
        replaced = patches.get(patch.name)
        patches[patch.name] = patch.replacing(replaced) if replaced else patch
    for patch in patches.values():
        for name in (required.patch for required in patch.spec.requires):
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
    named = [file for edit in spec.edits for file in edit.own_files]
    for file in named + ([spec.reproducer.script] if spec.reproducer else []):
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
    return [path for path in entries if path.is_dir() and any(path.iterdir())]


def _load_recipe(
    file: Path, includes: "_Includes", patches: Collection[str]
) -> tuple[Recipe, dict[KeyPath, Path]]:
    data, origins = includes.merged(file)
    parts = f" (with {', '.join(data['include'])})" if data.get("include") else ""
    recipe = validate(Recipe, data, f"{file}{parts}")
    for name in recipe.patches:
        if name not in patches:
            raise BadInput(f"{file}: patches: there is no patch '{name}'.", suggest(name, patches))
    return recipe, origins


@dataclass(frozen=True)
class _Written:
    value: Any
    file: Path


class _Includes:
    """Looks for parts in the user's folders and then in ours. Our files include only our own."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders
        self._read = cache(_read)  # Most parts are included by every recipe.
        self._aliases = {
            RECIPES / f"{k}.toml": v for k, v in read_toml(_ALIASES)["aliases"].items()
        }
        self._used: set[Path] = set()

    def merged(self, file: Path) -> tuple[dict[str, Any], dict[KeyPath, Path]]:
        """The recipe's values, and the file that gave each."""
        origins: dict[KeyPath, Path] = {}

        def plain(node: Any, at: KeyPath) -> Any:
            if isinstance(node, dict):
                return {key: plain(value, (*at, key)) for key, value in node.items()}
            if isinstance(node, list):
                return [plain(entry, (*at, n)) for n, entry in enumerate(node)]
            origins[at] = node.file
            return node.value

        return plain(self._with_parts((file,)), ()), origins

    def unused_copies(self) -> Iterator[Path]:
        """A user's files that are named like a part of ours, and that no recipe has included."""
        for folder in self._folders:
            for file in sorted(folder.glob("*/*.toml")):
                ours = RECIPES / file.relative_to(folder)
                if file not in self._used and (ours.is_file() or ours in self._aliases):
                    yield file

    def _with_parts(self, chain: tuple[Path, ...]) -> dict[str, Any]:
        file = chain[-1]
        self._used.add(file)
        own = _marked(self._aliases[file], _ALIASES) if file in self._aliases else self._read(file)
        merged: dict[str, Any] = {}
        for name in _names(own, "include", file):
            part = self._find(name, chain)
            included = self._with_parts((*chain, part))
            # Our tests prove our recipe, and not one that is built on it.
            private = ("include", "without", *(["proof"] if part.is_relative_to(RECIPES) else []))
            merged = _merge(merged, {k: v for k, v in included.items() if k not in private})
        for key in _names(own, "without", file):
            merged = _without(merged, key, f"{file}: without")
        return dict(_merge(merged, own))

    def _find(self, name: str, chain: tuple[Path, ...]) -> Path:
        """Files in `chain` are passed over, so a user's file can include ours of the same name."""
        folders = [RECIPES] if chain[-1].is_relative_to(RECIPES) else [*self._folders, RECIPES]
        paths = (folder / f"{name.removesuffix('.toml')}.toml" for folder in folders)
        found = [path for path in paths if path.is_file() or path in self._aliases]
        if fresh := [path for path in found if path not in chain]:
            return fresh[0]
        if found:
            circle = " -> ".join(path.name for path in (*chain[chain.index(found[0]) :], found[0]))
            raise BadInput(
                f"{chain[-1]}: include: '{name}' includes itself.",
                f"Remove the circular include: {circle}.",
            )
        known = [p.relative_to(f).as_posix()[:-5] for f in folders for p in f.rglob("*.toml")]
        raise BadInput(f"{chain[-1]}: include: there is no '{name}'.", suggest(name, known))


def _read(file: Path) -> Any:
    return _marked(anchor_scripts(read_toml(file), file.parent), file)


def _marked(value: Any, file: Path, at: KeyPath = ()) -> Any:
    """The same tables, with the file beside every value that merging keeps or replaces whole."""
    if isinstance(value, dict) and value:
        return {key: _marked(item, file, (*at, key)) for key, item in value.items()}
    if at in NAMED_BY and isinstance(value, list) and set(map(type, value)) == {dict}:
        return [_Written(entry, file) for entry in value]
    return _Written(value, file)


def _names(table: dict[str, Any], key: str, file: Path) -> list[str]:
    names = getattr(table[key], "value", None) if key in table else []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        example = "parts/jax" if key == "include" else "extra"
        raise BadInput(f"{file}: {key} must be a list.", f'Write: {key} = ["{example}"]')
    return names


def _merge(base: Any, top: Any, at: KeyPath = ()) -> Any:
    """Tables merge key by key, and trees and eras entry by entry. Any other value replaces."""
    if isinstance(base, dict) and isinstance(top, dict):
        return base | {key: _merge(base.get(key), top[key], (*at, key)) for key in top}
    if isinstance(base, list) and isinstance(top, list):
        taken = [entry.value.get(NAMED_BY[at]) for entry in top]
        return top + [entry for entry in base if entry.value.get(NAMED_BY[at]) not in taken]
    return base if isinstance(base, dict) and getattr(top, "value", None) == {} else top


def _without(table: dict[str, Any], dotted: str, where: str) -> dict[str, Any]:
    if dotted in table:
        return {key: value for key, value in table.items() if key != dotted}
    key, _, rest = dotted.partition(".")
    if not isinstance(table.get(key), dict):
        missing = dotted if key in table else key
        raise BadInput(f"{where}: no included file sets '{missing}'.", suggest(missing, table))
    return table | {key: _without(table[key], rest, where)}
