"""A patch: why it exists, its edits by range of versions, and its reproducer."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal, Self

from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import AfterValidator, Field, StringConstraints, model_validator

from jaxbuild.formats.catalog.documents import PATCHES, validate
from jaxbuild.formats.catalog.fields import (
    Address,
    Document,
    Model,
    PlatformField,
    RangeField,
    RelativePath,
    RequirementText,
)
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.support.errors import BadInput
from jaxbuild.support.text import encoding_of, read_bytes

SOURCE_PREFIX = "source:"
_MOST_NAMED = 3
# Without this test, an array of small 16-bit numbers would pass for UTF-16.
_NOT_TEXT = re.compile(r"[\x00-\x06\x0e-\x19]")

_Target = Annotated[
    str,
    StringConstraints(pattern=r"^(source:)?[A-Za-z0-9][A-Za-z0-9._-]*$"),
    AfterValidator(lambda name: canonicalize_name(name)),
]
_KIND = Field(description="The kind of edit.")


class _Edit(Model):
    target: _Target = Field(description="A wheel's project, or a repository such as source:xla.")
    versions: RangeField = Field(description="The target's versions that get this edit.")

    @property
    def own_files(self) -> tuple[str, ...]:
        """The files in the patch's folder that the edit reads."""
        return ()

    @property
    def written(self) -> dict[str, object]:
        """What its author gave it. Wheels' names hash this, so no default may be part of it."""
        given = self.model_dump(mode="json", exclude={"versions"}, exclude_unset=True)
        return {key: value for key, value in given.items() if value not in (None, [])}


class DiffEdit(_Edit):
    """A unified diff."""

    kind: Literal["diff"] = _KIND
    file: RelativePath = Field(description="The diff, with a/ and b/ before the target's paths.")

    @property
    def own_files(self) -> tuple[str, ...]:
        return (self.file,)


class RewriteEdit(_Edit):
    """A rewrite of Python files' syntax trees."""

    kind: Literal["rewrite"] = _KIND
    script: RelativePath = Field(
        description="A Python file that defines rewrite(module), "
        "which takes and returns a libcst.Module."
    )
    paths: tuple[str, ...] = Field(
        min_length=1, description="Globs of the files to rewrite. A * also matches a /."
    )
    containing: str | None = Field(
        None, description="Files that do not contain this text are skipped."
    )

    @property
    def own_files(self) -> tuple[str, ...]:
        return (self.script,)


class AddEdit(_Edit):
    """New files."""

    kind: Literal["add"] = _KIND
    files: dict[RelativePath, RelativePath] = Field(
        min_length=1, description="Each path in the target, and the patch's file that goes there."
    )

    @property
    def own_files(self) -> tuple[str, ...]:
        return tuple(self.files.values())


class RequirementsEdit(_Edit):
    """A change to what a wheel requires."""

    kind: Literal["requirements"] = _KIND
    remove: tuple[RequirementText, ...] = Field(
        (),
        description="Requirements to remove. With an `extra` marker, only the lines of that extra.",
    )
    require: tuple[RequirementText, ...] = Field(
        (), description="Each tightens the requirements of the same name and extra, or is added."
    )

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not self.remove and not self.require:
            raise ValueError("give 'require', 'remove' or both")
        return self


Edit = Annotated[DiffEdit | RewriteEdit | AddEdit | RequirementsEdit, Field(discriminator="kind")]


class Reproducer(Model):
    """A script that shows the bug. It is run with the argument `control`, then with `fault`."""

    script: RelativePath = Field(description="A Python file in the patch's folder.")
    signature: re.Pattern[str] = Field(
        description="A regular expression for the output of a `fault` run that shows the bug."
    )
    platform: PlatformField | None = Field(
        None, description="The platform on which the patch is proven."
    )
    requires: tuple[RequirementText, ...] = Field(
        (), description="Packages to install for the script."
    )


class RequiredPatch(Model):
    """Another patch, without which this one would do harm."""

    patch: str = Field(description="The name of the required patch.")
    target: _Target = Field(description="The wheel's project that the required patch must edit.")
    versions: RangeField = Field(description="The target's versions for which it is required.")


class PatchFile(Document):
    """The contents of patch.toml."""

    summary: str = Field(description="One line that describes the bug which the patch fixes.")
    why: str = Field("", description="A paragraph about the bug and the fix.")
    upstream: Address | None = Field(None, description="The URL of upstream's bug report or fix.")
    license: str = Field("Apache-2.0", description="The patch's license, as an SPDX expression.")
    platforms: tuple[str, ...] = Field(
        ("*",), description="Globs of platform names. If empty, only recipes that list the patch."
    )
    edits: tuple[Edit, ...] = Field(
        min_length=1, description="Each edit whose target and versions fit is applied, in order."
    )
    requires: tuple[RequiredPatch, ...] = Field(
        (), description="Patches that must be applied whenever this one is."
    )
    fixes: tuple[str, ...] = Field(
        (), description="The known bugs that it fixes. Their reproducers prove the patch."
    )
    changes_results: tuple[str, ...] = Field(
        (), description="Globs of the conformance cases whose results it changes on purpose."
    )
    reproducer: Reproducer | None = Field(None, description="The script that proves the patch.")


@dataclass(frozen=True)
class Patch:
    name: str
    folder: Path
    spec: PatchFile
    places: tuple[tuple[str, str | None], ...] = ()
    """For a loose diff, its paths that differ in the wheel. None leaves the file out."""

    @classmethod
    def from_diff(cls, diff: Path, target: str) -> Self:
        """A patch whose one edit is a loose diff file."""
        if diff.exists() and not diff.is_file():  # A pipe can be read only once.
            raise BadInput(f"{diff} is not a regular file.", "Save the diff, and name that file.")
        edit = {"kind": "diff", "target": target, "versions": "*", "file": diff.name}
        name = re.sub(r"[^\w.-]+", "-", diff.stem)
        spec = {"schema": 1, "summary": f"The changes in {name}", "edits": [edit]}
        return cls(name, diff.parent, validate(PatchFile, spec, f"The name of {diff}"))

    @property
    def is_built_in(self) -> bool:
        return self.folder.is_relative_to(PATCHES)

    @property
    def has_folder(self) -> bool:
        """One that the planner wrote has none."""
        return self.folder != Path()

    @property
    def group(self) -> str | None:
        """The folder that a built-in patch shares with the other fixes to its module."""
        parent = self.folder.parent
        return parent.name if parent.parent == PATCHES else None

    def is_for(self, platform: Platform) -> bool:
        return any(fnmatchcase(platform.name, pattern) for pattern in self.spec.platforms)

    def is_for_release(self, release: Version) -> bool:
        """Without asking an index, so it takes every target to be numbered like the release."""
        return any(release in edit.versions for edit in self.spec.edits)

    def edits_for(self, target: str, version: Version) -> tuple[Edit, ...]:
        on_target = [edit for edit in self.spec.edits if edit.target == target]
        return tuple(edit for edit in on_target if version in edit.versions)

    def changes_any(self, versions: Mapping[str, Version]) -> bool:
        return any(self.edits_for(name, version) for name, version in versions.items())

    def required_patches(self, versions: Mapping[str, Version]) -> list[RequiredPatch]:
        """What the patch requires when it is applied to these wheels."""
        if not self.changes_any(versions):
            return []
        found = []
        for required in self.spec.requires:
            if required.target in versions and versions[required.target] in required.versions:
                found.append(required)
        return found

    def lacks(
        self, others: Collection["Patch"], versions: Mapping[str, Version]
    ) -> RequiredPatch | None:
        """The first patch that it requires on these wheels, and that none of `others` supplies."""
        for required in self.required_patches(versions):
            version = versions[required.target]
            named = [other for other in others if other.name == required.patch]
            if not any(other.edits_for(required.target, version) for other in named):
                return required
        return None

    def replacing(self, other: "Patch") -> Self:
        """This patch in place of another of its name, whose required patches stay required."""
        inherited = [r for r in other.spec.requires if r not in self.spec.requires]
        spec = self.spec.model_copy(update={"requires": (*self.spec.requires, *inherited)})
        return replace(self, spec=spec)

    def read(self, file: str) -> bytes:
        """One of the patch's files. Text comes as UTF-8 with LF, however it was saved."""
        data = read_bytes(self.folder / file)
        try:
            text = data.decode(encoding_of(data))
        except UnicodeDecodeError:
            return data
        if _NOT_TEXT.search(text):
            return data
        return text.replace("\r\n", "\n").encode()

    def fingerprint(self, target: str, version: Version) -> list[object]:
        """All that the patch contributes to one wheel's bytes, as JSON data."""
        edits = []
        for edit in self.edits_for(target, version):
            digests = [hashlib.sha256(self.read(file)).hexdigest() for file in edit.own_files]
            edits.append([edit.written, digests])
        about = [self.name, self.spec.summary, self.spec.upstream, self.spec.license]
        return [*about, edits, *self.places]


def fixes_of(patches: Iterable[Patch]) -> set[str]:
    """The names of the known bugs that these patches fix."""
    names: set[str] = set()
    for patch in patches:
        names.update(patch.spec.fixes)
    return names


def name_briefly(names: Collection[str]) -> str:
    """A set has dozens of built-in patches in groups, so those are only counted."""
    grouped = {file.parent.name for file in PATCHES.glob("*/*/patch.toml")}.intersection(names)
    if len(grouped) <= _MOST_NAMED:
        return ", ".join(names)
    others = [name for name in names if name not in grouped]
    return ", ".join([*others, f"{len(grouped)} patches for known bugs"])


def count_built_in(names: Collection[str]) -> str:
    """Shorter still: only the user's own patches are named."""
    built_in = {file.parent.name for file in PATCHES.glob("**/patch.toml")}.intersection(names)
    if len(built_in) <= 1:
        return ", ".join(names)
    own = [name for name in names if name not in built_in]
    return ", ".join([*own, f"{len(built_in)} built-in"])
