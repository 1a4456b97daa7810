"""The known bugs: wrong answers of upstream's releases, each with its measured range."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from packaging.version import Version
from pydantic import Field, StringConstraints

from jaxbuild.formats.catalog.documents import RECIPES, read_toml, validate
from jaxbuild.formats.catalog.fields import (
    Address,
    Document,
    Model,
    ProjectName,
    RangeField,
    VersionField,
)
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.support.errors import BadInput

_Name = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9]*(-[a-z0-9]+)*$")]


class BugEntry(Model):
    """One wrong answer."""

    function: str = Field(description='Its name in the module. Write several as "a, b".')
    summary: str = Field(description="One sentence that says what is wrong, and for which input.")
    reach: Literal["ordinary", "special", "not-finite"] = Field(
        description="Whether ordinary input gets a wrong number, only special input does, or the "
        "result is NaN or infinite."
    )
    releases: RangeField = Field(description="The releases that have it, as measured.")
    link: Address | None = Field(None, description="The URL of upstream's bug report or fix.")
    platforms: tuple[str, ...] = Field(
        ("*",),
        description="Globs of the platforms that have it. Its reproducer must show it on any CPU.",
    )
    cases: tuple[str, ...] = Field(
        (), description="Globs of the cases of `numerics` that may fail while it is open."
    )


class BugFile(Document):
    """A file in recipes/bugs/."""

    module: str = Field(description="The public module that has these bugs, such as jax.numpy.")
    bugs: dict[_Name, BugEntry] = Field(default_factory=dict, description="The bugs, by name.")


class _Measurements(Document):
    """recipes/data/bugs.toml."""

    project: ProjectName
    measured: tuple[VersionField, ...] = Field(min_length=1)


@dataclass(frozen=True)
class Bug:
    name: str
    group: str
    """The name of its file, and of the module that has its reproducer."""
    module: str
    spec: BugEntry

    @property
    def functions(self) -> list[str]:
        """With their module, such as jax.numpy.partition."""
        return [f"{self.module}.{name.strip()}" for name in self.spec.function.split(",")]

    def is_for(self, platform: Platform) -> bool:
        return any(fnmatchcase(platform.name, glob) for glob in self.spec.platforms)

    def fixed_by(self, patches: Iterable[Patch]) -> Patch | None:
        for patch in patches:
            if self.name in patch.spec.fixes:
                return patch
        return None


@dataclass(frozen=True)
class BugList:
    project: str
    measured: tuple[Version, ...]
    """For any other release, a bug's range is only a guess."""
    bugs: Mapping[str, Bug]
    probe: Path
    """The script that runs their reproducers."""

    def of(self, recipe: Recipe, release: Version) -> list[Bug]:
        """Those that upstream's wheels have."""
        if recipe.project != self.project:
            return []
        in_release = [bug for bug in self.bugs.values() if release in bug.spec.releases]
        return [bug for bug in in_release if bug.is_for(recipe.platform)]

    def suspected_in(self, recipe: Recipe, release: Version) -> list[Bug]:
        """Before the first measured release: its bugs, since nobody knows when they began."""
        first = min(self.measured)
        if release >= first:
            return []
        return [bug for bug in self.of(recipe, first) if release not in bug.spec.releases]


def load_bugs() -> BugList:
    return _load(RECIPES)


@cache
def _load(recipes: Path) -> BugList:
    path = recipes / "data" / "bugs.toml"
    about = validate(_Measurements, read_toml(path), path)
    bugs: dict[str, Bug] = {}
    for path in sorted(recipes.glob("bugs/*.toml")):
        file = validate(BugFile, read_toml(path), path)
        for name, entry in file.bugs.items():
            if name in bugs:
                raise BadInput(
                    f"{path}: {bugs[name].group}.toml has a bug '{name}' too.", "Rename one."
                )
            bugs[name] = Bug(name, path.stem, file.module, entry)
    return BugList(about.project, about.measured, bugs, recipes / "probes" / "probe_bugs.py")
