"""A recipe: for one platform and a range of releases, the wheels and where each comes from."""

from typing import Literal, Self

from packaging.utils import parse_wheel_filename
from packaging.version import Version
from pydantic import Field, field_validator, model_validator

from jaxbuild.formats.catalog.checks import Checks, EvidenceName
from jaxbuild.formats.catalog.conda_table import Conda
from jaxbuild.formats.catalog.fields import (
    Address,
    DocumentWithLists,
    FileName,
    Model,
    PlatformField,
    ProjectName,
    PythonField,
    RangeField,
    Sha256,
    VersionField,
)
from jaxbuild.formats.catalog.promises import Promises
from jaxbuild.formats.catalog.source_table import Source
from jaxbuild.support.wording import suggest


class PublishedFile(Model):
    """One wheel or sdist."""

    file: FileName = Field(description="The file's name, as it is published.")
    sha256: Sha256 | None = Field(
        None, description="The file's hash. If left out, the first download is trusted."
    )
    url: Address | None = Field(
        None, description="The file's URL. If left out, it is looked up on the index."
    )


class PinnedFile(PublishedFile):
    """One wheel or sdist, fixed by its hash."""

    sha256: Sha256 = Field(description="The hash that its download must have.")


class Prebuilt(Model):
    """A third party's builds of a wheel, which `--prebuilt` takes in place of compiling it."""

    third_party: str = Field(description="Who made them.")
    files: tuple[PublishedFile, ...] = Field(min_length=1, description="The published wheels.")

    @property
    def releases(self) -> set[Version]:
        return {Version(parse_wheel_filename(file.file)[1].public) for file in self.files}

    @field_validator("files")
    @classmethod
    def _are_wheels(cls, files: tuple[PublishedFile, ...]) -> tuple[PublishedFile, ...]:
        for file in files:
            parse_wheel_filename(file.file)
        return files


class IfDeleted(Model):
    """What takes the place of a version that no index has."""

    is_usual: bool = Field(
        False, description="All of the recipe's versions were deleted. `jaxbuild list` says so."
    )
    conda: bool = Field(False, description="Convert conda-forge's build, on Linux and macOS.")
    archive: Address | None = Field(
        None, description="A page of links to try next. It is read only with --allow-unhashed."
    )
    substitutes: bool = Field(
        False,
        description="Last, take the nearest version that the wheel in `follows` accepts. "
        "`jaxbuild env` always does.",
    )
    oldest_in_extra: ProjectName | None = Field(
        None,
        description="The extra of that wheel which pins the oldest version that it accepts. "
        "Its own version is the newest.",
    )


class WheelRule(Model):
    """How one wheel's version is chosen, and where it is found."""

    follows: ProjectName | None = Field(
        None,
        description="Take the version that this earlier wheel requires: its own version if that "
        "is allowed, or else the newest that is.",
    )
    matches: ProjectName | None = Field(
        None, description="Take this earlier wheel's version, or its newest post-release."
    )
    accepts: ProjectName | None = Field(
        None,
        description="Take the newest version that accepts this earlier wheel. "
        "It suits a plugin with version numbers of its own.",
    )
    versions: RangeField | None = Field(None, description="Take the newest version in this range.")
    files: tuple[PinnedFile, ...] = Field((), description="Choose only among these files.")
    override: bool = Field(
        False,
        description="Allow `files` or `versions` to override the pin of the wheel in `follows`.",
    )
    index: Address | None = Field(None, description="The only index that has this project.")
    archives: tuple[Address, ...] = Field(
        (), description="Other indexes to try if the usual ones do not have it."
    )
    if_deleted: IfDeleted | None = Field(None, description="What to do if no index has a version.")
    route: str | None = Field(
        None,
        description="`pin`, `repack`, `sdist`, `conda` or `source`. By default, "
        "the quickest that can apply its patches.",
    )
    closed: bool = Field(
        False, description="The wheel is closed source, so it is never changed or rehosted."
    )
    third_party: str | None = Field(
        None, description="Who made it, if upstream did not. Every report says so."
    )
    prebuilt: Prebuilt | None = Field(None, description="What `--prebuilt` takes instead.")

    def as_prebuilt(self) -> Self:
        if not self.prebuilt:
            return self
        # Repacking also gives METADATA the local version that only the file's name may have.
        update = dict(self.prebuilt)
        update["route"] = "repack"
        return self.model_copy(update=update)


class Proof(Model):
    """How far the recipe is proven."""

    level: Literal["tested", "attested", "experimental"] = Field(
        "experimental",
        description="`tested` if the recipe's author has built and checked it, or `attested` if "
        "a named public build used the same inputs.",
    )
    evidence: EvidenceName | None = Field(
        None, description="The strongest evidence that one of its sets has reached."
    )
    note: str = Field("", description="What was run, or which public build attests it.")


class Recipe(DocumentWithLists):
    """The wheels of one platform, for a range of releases."""

    include: tuple[str, ...] = Field((), description="Parts to start from, such as parts/jax.")
    without: tuple[str, ...] = Field(
        (), description="Included keys to leave out, such as extra or checks.probes.compile."
    )
    platform: PlatformField = Field(
        description="`<os>[-<arch>][-<variant>]-<accelerator>`. The default arch is x86-64."
    )
    summary: str = Field("", description="One line that says who the recipe is for.")
    project: ProjectName = Field("jax", description="The wheel whose version is the release.")
    core: tuple[ProjectName, ...] = Field(
        (), description="The wheels that are numbered like the release. By default, the first two."
    )
    releases: RangeField = Field(
        description="The releases that it covers. A nightly counts as the release that it leads to."
    )
    default_release: VersionField | None = Field(
        None, description="The release to build without --jax. By default, the newest."
    )
    pythons: tuple[PythonField, ...] = Field(
        (), description="The Python versions to allow. If empty, all that have wheels."
    )
    extra: ProjectName | None = Field(
        None, description="The extra that installs the vendor's libraries, such as cuda12."
    )
    nightly_index: Address | None = Field(None, description="The index that `--jax nightly` uses.")
    wheels: dict[ProjectName, WheelRule] = Field(
        min_length=1, description="The wheels of the set, by project. They are chosen in order."
    )
    patches: tuple[str, ...] = Field(
        (), description="Patches to apply in addition to those for this platform."
    )
    sdist_backend: tuple[PinnedFile, ...] = Field(
        (), description="The wheels of the build backend that builds an sdist."
    )
    runner: str | None = Field(None, description="The GitHub Actions runner that builds it.")
    proof: Proof = Field(default_factory=Proof, description="What `jaxbuild list` says of it.")
    promises: Promises = Field(default_factory=Promises, description="What the audit expects.")
    checks: Checks = Field(default_factory=Checks, description="How its sets are tested.")
    conda: Conda | None = Field(None, description="How the `conda` route chooses packages.")
    source: Source | None = Field(None, description="How to build wheels with Bazel.")
    otherwise: str = Field("", description="Advice for a user who asks for another release.")

    @property
    def core_wheels(self) -> list[str]:
        """The wheels that every platform of the project needs, such as jax and jaxlib."""
        named = [name for name in self.core if name in self.wheels]
        if named:
            return named
        return list(self.wheels)[:2]

    def converts(self, name: str) -> bool:
        """Whether this wheel is made from conda-forge's packages."""
        return name in self.wheels and self.wheels[name].route == "conda"

    @property
    def can_convert(self) -> bool:
        return self.conda is not None and self.platform.os != "win"

    def with_route(self, name: str, route: str | None) -> Self:
        rule = self.wheels[name].model_copy(update={"route": route})
        return self.model_copy(update={"wheels": {**self.wheels, name: rule}})

    def builds_always(self, name: str) -> bool:
        """Whether this wheel comes from source whatever the user's options are."""
        route = self.wheels[name].route
        if route:
            return route == "source"
        if not self.source or name not in self.source.wheels:
            return False
        return not self.source.wheels[name].published

    def prebuilt_advice(self, release: Version | None) -> str:
        """The command that needs no compiler: for this release, or else for the newest one."""
        for name, rule in self.wheels.items():
            if rule.prebuilt:
                known = rule.prebuilt.releases
                offered = release if release in known else max(known)
                return (
                    f"To skip compiling, use a third party's {name}: jaxbuild wheel --platform "
                    f"{self.platform} --jax {offered} --prebuilt"
                )
        return ""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        first = next(iter(self.wheels))
        if first != self.project:
            raise ValueError(f"the first of 'wheels' must be the project, '{self.project}'")
        earlier: list[str] = []
        for name, rule in self.wheels.items():
            for other in (rule.follows, rule.matches, rule.accepts):
                if other and other not in earlier:
                    raise ValueError(
                        f"wheels.{name}: '{other}' is not an earlier wheel. "
                        + suggest(other, earlier)
                    )
            if rule.follows and not rule.matches and self.builds_always(rule.follows):
                raise ValueError(f"wheels.{name}: '{rule.follows}' is not built yet; use 'matches'")
            can_compile = self.source is not None and name in self.source.wheels
            if rule.route == "source" and not can_compile:
                raise ValueError(
                    f"wheels.{name}: its route is 'source', and it is not under source.wheels"
                )
            if rule.route == "conda" and not self.can_convert:
                raise ValueError(
                    f"wheels.{name}: the route 'conda' needs a [conda] table, and is for Linux and "
                    "macOS. parts/conda has such a table"
                )
            earlier.append(name)
        if self.default_release and self.default_release not in self.releases:
            raise ValueError(f"default_release is outside releases ({self.releases})")
        return self
