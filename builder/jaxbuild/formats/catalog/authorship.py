"""Which parts of a recipe the user wrote, as against those that jaxbuild ships."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from jaxbuild.formats.catalog.documents import RECIPES, read_toml
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog, KeyPath, Origins
from jaxbuild.support.files import key_of
from jaxbuild.support.text import read_bytes

RECIPE = "the recipe"
CHECKS = "the recipe's checks"
DESCRIPTIVE_KEYS = frozenset(
    {"summary", "proof", "runner", "otherwise", "releases", "default_release"}
)
"""A recipe's keys that decide nothing about a set whose release has been chosen."""


@dataclass(frozen=True)
class Authorship:
    recipe: Recipe
    origins: Origins

    @classmethod
    def of(cls, recipe: Recipe, catalog: Catalog) -> Self:
        return cls(recipe, catalog.origins_of(recipe))

    def is_own(self, *key: str) -> bool:
        """Whether the user gave any value under this key. With no key, any value at all."""
        return any(not is_built_in(file) for file in self._files_under(key))

    def has_built_in(self, *key: str) -> bool:
        return any(map(is_built_in, self._files_under(key)))

    def own_files(self, folders: Sequence[Path]) -> list[Path]:
        """The user's recipe, and each part in these folders that it includes, however deeply."""
        if not self.is_own():
            return []
        found = [self.origins[("schema",)]]
        for file in found:  # It grows meanwhile.
            for name in read_toml(file).get("include", ()):
                for folder in folders:
                    part = folder / f"{name.removesuffix('.toml')}.toml"
                    if part.is_file() and part not in found:
                        found.append(part)
        return found

    def own_probes(self) -> dict[str, Path]:
        probes = self.recipe.checks.probes
        return {name: probe.path for name, probe in probes.items() if not is_built_in(probe.path)}

    def _files_under(self, key: KeyPath) -> set[Path]:
        return {file for at, file in self.origins.items() if at[: len(key)] == key}


def is_built_in(file: Path) -> bool:
    return file.is_relative_to(RECIPES)


def text_digest(path: Path) -> str:
    """The same whichever line endings git has given the file."""
    return key_of(read_bytes(path).replace(b"\r\n", b"\n").hex())
