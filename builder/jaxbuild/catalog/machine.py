"""A recipe's `[source.machine]` table: what a build from source needs of the machine."""

from typing import Annotated, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    model_validator,
)

from jaxbuild.catalog.fields import FileName, Model, RangeField

HostName = Annotated[str, StringConstraints(pattern=r"^(linux|mac|win)-(x86_64|aarch64)$")]
Placeholder = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")]


class Tool(Model):
    """A program that must be on PATH."""

    programs: tuple[FileName, ...] = Field(min_length=1, description="Any one of these will do.")
    remedy: str = Field(description="How to install it.")


class Machine(Model):
    """What a build from source needs of the machine. What is left out is not looked for."""

    hosts: tuple[HostName, ...] = Field(
        (), description="Where it builds, such as win-x86_64. If empty, on the platform itself."
    )
    elsewhere: tuple[str, ...] = Field((), description="The ways on for a user of another host.")
    msvc: RangeField | None = Field(None, description="MSVC toolsets, such as >=14.29,<14.40.")
    plain_vc_folder: bool = Field(
        False, description="Bazel is one that overlooks a VC folder with vcpkg in it (before 6.3)."
    )
    cuda: RangeField | None = Field(None, description="Versions of an installed CUDA toolkit.")
    cudnn: RangeField | None = Field(None, description="Versions of an installed cuDNN.")
    msys2: tuple[FileName, ...] = Field((), description="MSYS2's programs, such as patch.")
    symlinks: bool = Field(False, description="The user must have the right to make symlinks.")
    longest_output_root: PositiveInt | None = Field(
        None, description="Warn if the path of Bazel's output root has more characters."
    )
    tools: dict[Placeholder, Tool] = Field(
        default_factory=dict, description="Each one's path fills the {placeholder} of its key."
    )
    disk_gb: NonNegativeFloat = Field(0, description="Free space for a first build.")
    memory_gb: NonNegativeFloat = Field(0, description="The least memory that can build it.")
    memory_per_job_gb: PositiveFloat = Field(2, description="Sizes the number of jobs.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.plain_vc_folder and not self.msvc:
            raise ValueError("'plain_vc_folder' means nothing without 'msvc'")
        return self

    @property
    def placeholders(self) -> frozenset[str]:
        """The names that a machine which meets these needs gives values for."""
        kits = {"msvc": self.msvc, "cuda": self.cuda, "cudnn": self.cudnn}
        names = {name + end for name in kits if kits[name] for end in ("", "_version")}
        return frozenset({"jobs", *names, *self.tools, *(["msys2"] if self.msys2 else [])})
