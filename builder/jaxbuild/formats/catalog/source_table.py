"""A recipe's `[source]` table: how to build wheels with Bazel, and what the machine needs."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal, Self

from packaging.version import Version
from pydantic import (
    AfterValidator,
    AliasChoices,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    field_validator,
    model_validator,
)

from jaxbuild.formats.catalog.fields import (
    FileName,
    Model,
    ProjectName,
    RangeField,
    RelativePath,
    RequirementText,
    Sha256,
    VersionField,
)

HostName = Annotated[str, StringConstraints(pattern=r"^(linux|mac|win)-(x86_64|aarch64)$")]
Placeholder = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")]
CpuBaseline = Literal["release", "native", "default"]
"""In upstream's words: what its wheels need, all of this machine's CPU, or the compiler's least."""


class Tool(Model):
    """A program, or on Windows a DLL, that must be on PATH."""

    programs: tuple[FileName, ...] = Field(
        min_length=1, description="The program's possible names. Any one is enough."
    )
    remedy: str = Field(description="How to install it.")
    check: tuple[str, ...] = Field((), description="Arguments with which it must run and succeed.")
    for_actions: bool = Field(
        False, description="Bazel's actions start it by name, so it must be on their fixed PATH."
    )
    required: bool = Field(True, description="If false, a machine without it only gets a warning.")
    in_container: str | None = Field(
        None, description="The shell command that installs it in the manylinux container."
    )


class HostRequirements(Model):
    """What a build from source needs of the machine. What is left out is not looked for."""

    hosts: tuple[HostName, ...] = Field(
        (), description="Where it builds, such as win-x86_64. If empty, on the platform itself."
    )
    elsewhere: tuple[str, ...] = Field(
        (), description="Advice for a user whose machine is not one of `hosts`."
    )
    msvc: RangeField | None = Field(None, description="MSVC toolsets, such as >=14.29,<14.40.")
    plain_vc_folder: bool = Field(
        False,
        description="The VC folder must not contain vcpkg, which hides it from Bazel before 6.3.",
    )
    cuda: RangeField | None = Field(None, description="Versions of an installed CUDA toolkit.")
    cudnn: RangeField | None = Field(None, description="Versions of an installed cuDNN.")
    glibc: RangeField | None = Field(
        None, description="Versions of the machine's glibc, which the wheels will then need."
    )
    msys2: tuple[FileName, ...] = Field((), description="MSYS2's programs, such as patch.")
    symlinks: bool = Field(False, description="The user must be allowed to make symlinks.")
    longest_output_root: PositiveInt | None = Field(
        None, description="Warn if the path of Bazel's output root has more characters."
    )
    tools: dict[Placeholder, Tool] = Field(
        default_factory=dict,
        description="Programs that must be on PATH. "
        "Each key becomes a placeholder for the program's path.",
    )
    disk_gb: NonNegativeFloat = Field(0, description="Free space for a first build, in GB.")
    memory_gb: NonNegativeFloat = Field(0, description="The least memory that can build it, in GB.")
    memory_per_job_gb: PositiveFloat = Field(
        2, description="The memory that one job needs, which limits the number of jobs."
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.plain_vc_folder and not self.msvc:
            raise ValueError("'plain_vc_folder' has no effect without 'msvc'")
        return self

    @property
    def placeholders(self) -> frozenset[str]:
        """The names that a machine which meets these needs gives values for."""
        names = {"jobs"}
        kits = {"msvc": self.msvc, "cuda": self.cuda, "cudnn": self.cudnn}
        for name, versions in kits.items():
            if versions:
                names |= {name, f"{name}_version"}
        names |= {name for name, tool in self.tools.items() if tool.required}
        if self.msys2:
            names.add("msys2")
        return frozenset(names)

    def on_top_of(self, base: Self) -> Self:
        """Tools and MSYS2's programs add up. Any other key that is set here wins."""
        own = {key: getattr(self, key) for key in self.model_fields_set}
        both = {"tools": base.tools | self.tools, "msys2": (*base.msys2, *self.msys2)}
        return base.model_copy(update=own | both)


def bazel_option(text: str) -> str:
    if not re.fullmatch(r"--[^\s=]+(=[^\0\r\n]*)?", text):
        # Only the name is shown: the value may be a secret.
        name = re.split(r"[\s=]", text.strip())[0]
        raise ValueError(f"'{name}' must be one option on one line, as --name or --name=value")
    return text


_Option = Annotated[str, AfterValidator(bazel_option)]
_Dotted = Annotated[str, StringConstraints(pattern=r"^\d+(\.\d+)*$")]
_Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9._-]*$")]
_Address = Annotated[str, StringConstraints(pattern=r"^(https?|file|ssh)://\S+$")]
_Commit = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{40}$")]
_PlatformTag = Annotated[str, StringConstraints(pattern=r"^[a-z0-9_]+$")]


class Origin(Model):
    """A commit of a git repository, or a file with its sha256."""

    git: _Address | None = Field(None, description="The URL of a git repository.")
    commit: _Commit | None = Field(None, description="The whole hash of a commit in it.")
    url: _Address | None = Field(None, description="The URL of an archive or a program.")
    file: FileName | None = Field(None, description="Without `url`, an sdist on the index.")
    sha256: Sha256 | None = Field(None, description="The hash of that file.")

    @model_validator(mode="after")
    def _is_pinned(self) -> Self:
        is_archive = bool(self.url or self.file)
        if is_archive:
            is_pinned = self.sha256 and not self.git and not self.commit
        else:
            is_pinned = self.git and self.commit and not self.sha256
        if not is_pinned:
            raise ValueError("give 'git' and a whole 'commit', or 'url' (or 'file') and 'sha256'")
        return self


class SourceTree(Origin):
    """The project's own source, for one version."""

    version: VersionField = Field(description="The version that this source has.")


class Repository(Origin):
    """A source that takes the place of one of the project's dependencies."""

    build_file: RelativePath | None = Field(
        None, description="A file of the project's tree, to be this repository's BUILD."
    )


class CompiledWheel(Model):
    """A wheel that Bazel can make."""

    part: _Name | None = Field(
        None, description="The name that the build script uses for it, if that differs."
    )
    published: bool = Field(
        True,
        description="If false, upstream has no such wheel for this platform, "
        "so it is always compiled.",
    )
    accelerator: Placeholder | None = Field(
        None, description="The kind of GPU code that it contains, such as cuda or rocm."
    )
    cuda: bool | None = Field(None, description='True is short for accelerator = "cuda".')
    any_python: bool = Field(
        False, description="The wheel works on any Python, and has the tag py3-none."
    )

    @property
    def gpu_family(self) -> str | None:
        if self.cuda is None:
            return self.accelerator
        return "cuda" if self.cuda else None


class Reach(Model):
    """Source files that go into only some of the wheels."""

    repository: ProjectName = Field(description="The repository that holds them, such as xla.")
    paths: tuple[str, ...] = Field(description="Globs of their paths.")
    gpu: bool = Field(
        validation_alias=AliasChoices("gpu", "cuda"),
        description="Whether they reach the wheels with GPU code, or the others.",
    )


class Packages(Model):
    """What the Python that runs the build must hold."""

    versions: RangeField | None = Field(
        None, description="The versions that need them. By default, all."
    )
    packages: tuple[RequirementText, ...] = Field(description="Requirements, such as numpy<2.")


class Era(Model):
    """How the build script is driven, for a range of versions."""

    name: str = Field(description="An era of the same name in an included file is replaced.")
    versions: RangeField = Field(description="The versions whose script takes these arguments.")
    arguments: dict[str, tuple[str, ...]] = Field(
        default_factory=dict,
        description="The script's arguments. Each key is a condition, "
        "such as 'cuda !nccl' or 'always'. It is required unless `arguments_from` is set.",
    )
    # A loaded era holds all its arguments, so a dump needs no other era.
    arguments_from: str | None = Field(
        None, exclude=True, description="The name of an era whose arguments this one starts from."
    )
    environment: dict[str, str] = Field(default_factory=dict, description="Variables to set.")
    own_python: bool = Field(False, description="Bazel fetches the Python that it builds for.")
    own_cuda: bool = Field(False, description="Bazel fetches CUDA and cuDNN.")
    own_compiler: dict[HostName, _PlatformTag] = Field(
        default_factory=dict,
        description="The hosts on which Bazel downloads a compiler, "
        "and the platform tag that the wheels get there.",
    )
    clang: bool = Field(False, description="On other hosts, the compiler is an installed clang.")
    bzlmod: bool = Field(False, description="Dependencies are in MODULE.bazel.")

    @model_validator(mode="after")
    def _has_arguments(self) -> Self:
        if self.arguments_from is None and "arguments" not in self.model_fields_set:
            raise ValueError("an era needs 'arguments' or 'arguments_from'")
        return self


def _all_arguments(era: Era, others: Mapping[str, Era]) -> dict[str, tuple[str, ...]]:
    name = era.arguments_from
    if name is None:
        return era.arguments
    if name not in others:
        raise ValueError(f"arguments_from: '{name}' is not another era, or leads back here")
    remaining = {key: other for key, other in others.items() if key != name}
    return _all_arguments(others[name], remaining) | era.arguments


class BuildRule(Model):
    """Additions to the build, for some versions and systems."""

    versions: RangeField | None = Field(
        None, description="The versions that it applies to. By default, all."
    )
    when: str = Field(
        "always", description="The condition under which it applies, such as 'linux cuda'."
    )
    options: tuple[_Option, ...] = Field((), description="Further options of `bazel build`.")
    own_compiler: _PlatformTag | None = Field(
        None, description="Bazel downloads a compiler, and the wheels get this platform tag."
    )
    platform_tag: _PlatformTag | None = Field(None, description="The tag that the wheels get.")
    machine: HostRequirements = Field(
        default_factory=HostRequirements,
        description="More needs. Tools add up. For other keys, `[source.machine]` wins, "
        "and then the last rule.",
    )


class Source(Model):
    """How to build wheels with Bazel."""

    driver: Literal["script", "pep517"] = Field(
        "pep517",
        description="Run `script` with the arguments in `eras`, "
        "or run the project's build backend.",
    )
    wheels: dict[ProjectName, CompiledWheel] = Field(
        min_length=1, description="The wheels that Bazel can make, by project."
    )
    repository: ProjectName | None = Field(
        None, description="The tree's name in a patch's `source:` target. By default, the project."
    )
    trees: tuple[SourceTree, ...] = Field((), description="The project's source, for each version.")
    version_files: tuple[RelativePath, ...] = Field(
        (), description="The files of the source that state its version."
    )
    dependencies: tuple[_Name, ...] = Field((), description="Repositories whose pin is recorded.")
    repositories: dict[_Name, Repository] = Field(
        default_factory=dict,
        description="Sources that replace dependencies, by Bazel's name for each.",
    )
    reach: tuple[Reach, ...] = Field(
        (), description="Files that affect only some wheels. Any other file affects all of them."
    )
    script: RelativePath = Field("build/build.py", description="The project's build script.")
    eras: tuple[Era, ...] = Field((), description="The script's arguments, by version.")
    rules: dict[str, BuildRule] = Field(
        default_factory=dict, description="Additions to the build, under names of your choice."
    )
    arguments: tuple[str, ...] = Field((), description="Further arguments of the command.")
    requires: tuple[Packages, ...] = Field((), description="Packages for the build's Python.")
    unset: tuple[str, ...] = Field(
        (), description="Globs of the environment variables to hide from the build."
    )
    bazel: _Dotted | None = Field(None, description="Bazel's version, if not `.bazelversion`.")
    bazel_sha256: dict[FileName, Sha256] = Field(
        default_factory=dict, description="The hash of each file of a Bazel release, by file name."
    )
    bazel_pins: tuple[RelativePath, ...] = Field(
        (), description="Files of the tree that list such hashes, and the oldest usable Bazel."
    )
    bazelisk: dict[HostName, Origin] = Field(
        default_factory=dict, description="The bazelisk program for each host."
    )
    options: tuple[_Option, ...] = Field((), description="Options of `bazel build`.")
    cpu_baseline: CpuBaseline = Field("release", description="The default of --cpu-baseline.")
    release_options: tuple[_Option, ...] = Field(
        (), description="Options that are used only with the CPU baseline `release`."
    )
    cuda_version: _Dotted | None = Field(None, description="The CUDA to build with.")
    cudnn_version: _Dotted | None = Field(None, description="The cuDNN to build with.")
    gpu_architectures: tuple[str, ...] = Field(
        (), description="The GPUs to compile for. If empty, upstream's defaults."
    )
    nccl: bool = Field(True, description="Whether to build with NCCL.")
    platform_tag: _PlatformTag | None = Field(None, description="The tag that the wheels get.")
    machine: HostRequirements = Field(
        default_factory=HostRequirements, description="What the build needs of the machine."
    )

    @field_validator("eras")
    @classmethod
    def _share_arguments(cls, eras: tuple[Era, ...]) -> tuple[Era, ...]:
        named = {era.name: era for era in eras}
        complete = []
        for era in eras:
            arguments = _all_arguments(era, named)
            complete.append(era.model_copy(update={"arguments": arguments}))
        return tuple(complete)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.driver == "script" and not self.eras:
            raise ValueError("the driver 'script' needs 'eras'; parts/jax has JAX's")
        return self

    def tree_for(self, version: Version) -> SourceTree | None:
        for tree in self.trees:
            if tree.version == version:
                return tree
        return None

    def era_for(self, version: Version) -> Era | None:
        for era in self.eras:
            if version in era.versions:
                return era
        return None

    def packages_for(self, version: Version) -> list[str]:
        packages: list[str] = []
        for entry in self.requires:
            if entry.versions is None or version in entry.versions:
                packages += entry.packages
        return packages

    def buildable(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.wheels]
