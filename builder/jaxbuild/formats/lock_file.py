"""jaxbuild.lock: for each set, all that decides its bytes, and the user's own files.

A file is named with its hash and not by its URL, so the lock holds no credentials or local paths,
and works with any mirror.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomlkit
from pydantic import AfterValidator, Field, NonNegativeInt

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.documents import validate
from jaxbuild.formats.catalog.fields import FileName, Model, Sha256
from jaxbuild.formats.migrations import OldDigests, migrate_lock
from jaxbuild.formats.project_file import ProjectSet, without_place
from jaxbuild.formats.saved_plan import SavedPlan
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import write_text
from jaxbuild.support.text import parse_toml, read_text
from jaxbuild.support.urls import redact

_HEADER = "# Written by `jaxbuild lock`. Commit this file, and do not edit it.\n"
_RESTORE = (
    "Restore it from version control (after a merge conflict, keep either version), "
    "then run `jaxbuild lock`. To start a new lock, delete the file first."
)


def _wheel_or_sdist(name: str) -> str:
    _ = Artifact(name, None).project  # It raises ValueError for any other file.
    return name


class LockedSet(Model):
    asked: str
    """See `ProjectSet.asked`."""
    name: FileName
    revision: NonNegativeInt
    conditions: dict[str, str]
    """See `conditions_of`."""
    schema_1: OldDigests | None = None
    """Of an entry that comes from a lock of the first format, until `jaxbuild lock` renews it."""
    outputs: dict[FileName, Sha256]
    """The wheels that it gives. One that Bazel compiles has no fixed hash, and is left out."""
    dependencies: dict[Annotated[FileName, AfterValidator(_wheel_or_sdist)], Sha256]
    plan: SavedPlan

    @property
    def files(self) -> dict[str, str | None]:
        """The hash of each input and dependency."""
        inputs = {}
        for wheel in self.plan.wheels:
            for file in wheel.inputs:
                inputs[file.file] = file.sha256
        return inputs | self.dependencies

    @property
    def dependency_files(self) -> tuple[Artifact, ...]:
        return tuple(Artifact(file, sha256) for file, sha256 in self.dependencies.items())


class Lock(Model):
    format_version: Literal[2] = Field(alias="schema")
    jaxbuild: str
    """The version that wrote it."""
    revision: NonNegativeInt
    """The highest that any set has had."""
    sets: tuple[LockedSet, ...]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            data = parse_toml(read_text(path))
        except ValueError as error:
            raise BadInput(f"{path} is not valid TOML: {error}.", _RESTORE) from error
        version = data.get("schema")
        if isinstance(version, int) and version > 2:
            raise BadInput(
                f"{path} has schema = {version}, and this jaxbuild reads only 1 and 2.",
                "Upgrade jaxbuild.",
            )
        if version == 1:
            data = migrate_lock(data)
        try:
            return validate(cls, data, path)
        except BadInput as error:
            raise BadInput(error.message, _RESTORE) from error

    def write(self, path: Path) -> None:
        data = self.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        text = tomlkit.dumps(_without_nulls(data))
        for line in text.splitlines():
            if redact(line) != line:
                raise BadInput(
                    f"A lock is meant to be committed, and would hold a secret: {redact(line)}",
                    "Take it out of your recipe. Give a Bazel option with a secret on the command "
                    "line, or by name alone, as in --repo_env=TOKEN.",
                )
        write_text(path, _HEADER + text)

    def entry(self, wanted: ProjectSet, sets: Sequence[ProjectSet]) -> LockedSet | None:
        """A set keeps its entry when its folder changes. `sets` are all of the project's."""
        exact = self._exact_entry(wanted)
        if exact:
            return exact
        asked = without_place(wanted.asked)
        claimed = [self._exact_entry(other) for other in sets]
        left = [entry for entry in self.sets if without_place(entry.asked) == asked]
        left = [entry for entry in left if entry not in claimed]
        moved = [other for other in sets if without_place(other.asked) == asked]
        moved = [other for other in moved if not self._exact_entry(other)]
        # Folders that kept their names go together, and the others follow the project's order.
        for entry in left:
            if entry.name == wanted.own_name:
                return entry
        old_names = {entry.name for entry in left}
        new_names = {other.own_name for other in moved}
        entries = [entry for entry in left if entry.name not in new_names]
        renamed = [other.asked for other in moved if other.own_name not in old_names]
        return dict(zip(renamed, entries, strict=False)).get(wanted.asked)

    def _exact_entry(self, wanted: ProjectSet) -> LockedSet | None:
        """The set that was asked for in these words. The first format used other words."""
        for entry in self.sets:
            if entry.asked == wanted.asked:
                return entry
        for entry in self.sets:
            if entry.schema_1 and entry.asked == wanted.asked_in_schema_1:
                return entry
        return None


def _without_nulls(data: Any) -> Any:
    """TOML has none. Reading a saved plan puts them back."""
    if isinstance(data, dict):
        return {key: _without_nulls(value) for key, value in data.items() if value is not None}
    if isinstance(data, list):
        return [_without_nulls(item) for item in data]
    return data
