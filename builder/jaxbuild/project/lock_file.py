"""jaxbuild.lock: for each set, all that decides its bytes and its tests.

A file is named with its hash and not by its URL, so the lock holds no credentials or local paths,
and works with any mirror.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import tomlkit
from packaging.utils import parse_wheel_filename
from pydantic import AfterValidator, NonNegativeInt

from jaxbuild.cache import key_of
from jaxbuild.catalog.documents import read_toml, validate
from jaxbuild.catalog.fields import Document, FileName, Model, Sha256
from jaxbuild.catalog.patches import SOURCE_PREFIX, Patch
from jaxbuild.catalog.recipes import Recipe
from jaxbuild.catalog.selection import Catalog
from jaxbuild.commands.options import BuildOptions
from jaxbuild.download.artifacts import Artifact
from jaxbuild.errors import BadInput
from jaxbuild.plan.saved import SavedPlan, edits_digest
from jaxbuild.support.files import write_text
from jaxbuild.support.text import read_bytes

_HEADER = "# Written by `jaxbuild lock`. Commit this file, and do not edit it.\n"
# These say which set is meant, where files are or where the work is done. They decide nothing.
_NOT_CONDITIONS = {
    *("platform", "jax", "python", "out", "recipes", "patches", "require", "allow-unhashed"),
    *("index-url", "find-links", "nightly-index", "offline", "via"),
    *("bazel", "output-root", "remote-cache", "remote-executor"),
    # These matter only to a build from source: see `Locker.differences`.
    *("bazel-option", "source"),
}


def _wheel_name(name: str) -> str:
    parse_wheel_filename(name)
    return name


class LockedSet(Model):
    asked: str
    """See `ProjectSet.asked`."""
    name: FileName
    revision: NonNegativeInt
    conditions: dict[str, str]
    """See `conditions_of`."""
    outputs: dict[FileName, Sha256]
    """The wheels that it gives. One that Bazel compiles has no fixed hash, and is left out."""
    dependencies: dict[Annotated[FileName, AfterValidator(_wheel_name)], Sha256]
    plan: SavedPlan

    @property
    def files(self) -> dict[str, str | None]:
        """The hash of each input and dependency."""
        inputs = {file.file: file.sha256 for wheel in self.plan.wheels for file in wheel.inputs}
        return inputs | self.dependencies

    @property
    def dependency_files(self) -> tuple[Artifact, ...]:
        return tuple(Artifact(file, sha256) for file, sha256 in self.dependencies.items())

    def differences(self, options: BuildOptions, catalog: Catalog) -> list[str]:
        """What has changed in the project since this was locked."""
        return list(_changes(self.conditions, conditions_of(self.plan, options, catalog)))


class Lock(Document):
    jaxbuild: str
    """The version that wrote it."""
    revision: NonNegativeInt
    """The highest that any set has had."""
    sets: tuple[LockedSet, ...]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return validate(cls, read_toml(path), path)
        except BadInput as error:
            raise BadInput(
                error.message,
                "Restore it from version control (after a merge conflict, keep either version), "
                "then run `jaxbuild lock`. To start a new lock, delete the file first.",
            ) from error

    def write(self, path: Path) -> None:
        data = self.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        write_text(path, _HEADER + tomlkit.dumps(_without_nulls(data)))

    def entry(self, asked: str) -> LockedSet | None:
        return next((entry for entry in self.sets if entry.asked == asked), None)


def conditions_of(plan: SavedPlan, options: BuildOptions, catalog: Catalog) -> dict[str, str]:
    """What the project and the catalogue contribute to a set, each thing by its name."""
    recipe = catalog.recipe_for(plan.platform, plan.release)
    if not recipe:
        return {}
    unused = {"include", "without", "summary", "proof", "runner", "otherwise", "checks"}
    unused |= {"releases", "default_release"} | (set() if plan.compiles else {"source"})
    found = {
        "the recipe": key_of(recipe.model_dump(mode="json", exclude=unused)),
        "the recipe's checks": _checks_digest(recipe),
    }
    for patch in catalog.patches_for(recipe):
        edits = [edits_digest(patch, wheel.name, wheel.version) for wheel in plan.wheels]
        applies = any(patch.edits_for(wheel.name, wheel.version) for wheel in plan.wheels)
        if patch.name not in options.skip_patch and (
            applies or (plan.compiles and _edits_source(patch))
        ):
            found[f"the patch {patch.name}"] = key_of(edits)
            if reproducer := patch.spec.reproducer:
                about = [
                    reproducer.model_dump(mode="json"),
                    _digest(patch.folder / reproducer.script),
                ]
                found[f"the reproducer of {patch.name}"] = key_of(about)
    return found | dict(_options(options))


def _edits_source(patch: Patch) -> bool:
    return any(edit.target.startswith(SOURCE_PREFIX) for edit in patch.spec.edits)


def _checks_digest(recipe: Recipe) -> str:
    checks = recipe.checks.model_dump(mode="json")
    for name, probe in recipe.checks.probes.items():
        checks["probes"][name]["script"] = _digest(probe.path)
    return key_of(checks)


def _options(options: BuildOptions) -> Iterator[tuple[str, str]]:
    for name, field in type(options).model_fields.items():
        value = getattr(options, name)
        if field.alias in _NOT_CONDITIONS or value == field.default:
            continue
        values = value if isinstance(value, tuple) else (value,)
        if isinstance(values[0], Path):
            yield from ((f"the {field.alias} {path.name}", _digest(path)) for path in values)
        else:
            text = " ".join(map(str, values))
            # A URL or a path, as in `with = "x @ https://..."`, stays out of the lock.
            yield f"the option {field.alias}", key_of(text) if re.search(r"[/\\]", text) else text


def _digest(path: Path) -> str:
    """The same whichever line endings git has given the file."""
    return key_of(read_bytes(path).replace(b"\r\n", b"\n").hex())


def _changes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    for name in {**old, **new}:
        if name not in new:
            yield f"{name} was removed"
        elif name not in old:
            yield f"{name} is new"
        elif old[name] != new[name]:
            yield f"{name} has changed"


def _without_nulls(data: Any) -> Any:
    """TOML has none. Reading a saved plan puts them back."""
    if isinstance(data, dict):
        return {key: _without_nulls(value) for key, value in data.items() if value is not None}
    return [_without_nulls(item) for item in data] if isinstance(data, list) else data
