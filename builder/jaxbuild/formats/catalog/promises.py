"""A recipe's `[promises]` table: what the audit expects of the wheels."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from typing import Annotated, Literal, Self

from packaging.version import Version
from pydantic import Field, StringConstraints, model_validator

from jaxbuild.formats.catalog.documents import RECIPES, read_toml, validate
from jaxbuild.formats.catalog.fields import Model, ProjectName, RangeField

_Gpu = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z_]*\d[\w-]*$")]
_Upper = Annotated[str, StringConstraints(to_upper=True)]


class WheelPromise(Model):
    """What the audit expects of some wheels. A wheel must meet every entry that matches it."""

    projects: tuple[str, ...] = Field(min_length=1, description="Globs of the wheels' projects.")
    versions: RangeField | None = Field(
        None, description="The versions of those wheels. By default, all."
    )
    members: tuple[str, ...] = Field((), description="Globs that must each match a file.")
    binaries: tuple[str, ...] = Field((), description="Globs that must each match a binary.")
    version_file: str | None = Field(None, description="A glob of the version.py that jax reads.")
    same_release_as: ProjectName | None = Field(
        None, description="Another wheel of the set, which must have the same release."
    )
    gpu_architectures: tuple[_Gpu, ...] = Field(
        (), description="The GPUs that the wheel must run on, such as sm_75 or gfx942."
    )
    cpu_features: tuple[_Upper, ...] | None = Field(
        None, description="The only CPU features that the wheel may need, such as AVX."
    )
    tolerated: tuple[re.Pattern[str], ...] = Field(
        (),
        description="Regular expressions for known problems, which are reported but fail no check.",
    )

    def is_made_of(self, project: str, version: Version) -> bool:
        in_range = self.versions is None or version in self.versions
        return in_range and any(fnmatchcase(project, pattern) for pattern in self.projects)


class Libraries(Model):
    """Libraries that a binary may need though no wheel bundles them."""

    os: tuple[Literal["linux", "win", "mac"], ...] = Field(
        min_length=1, description="The systems on which they may be needed."
    )
    names: tuple[str, ...] = Field(description="Globs of their names, in any letter case.")
    part_of: str | None = Field(
        None, description="What a user must install to have them. Leave out for the system's own."
    )
    project: str | None = Field(None, description="A glob of the requirement that brings them.")
    accelerator: str | None = Field(
        None, description="Only sets for this accelerator, such as cuda, may need them."
    )


class GpuCode(Model):
    """A kind of compiled code that runs on other GPUs than the one that it is named for."""

    names: re.Pattern[str] = Field(description="A regular expression for the code's names.")
    runs_on: str = Field(
        description="A regular expression for the GPUs that run it, unless they are older. "
        "It may use the groups of `names`."
    )
    portable: bool = Field(False, description="The driver compiles it, as it does PTX.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        _check_template(self.names, self.runs_on, is_pattern=True)
        return self


class GpuNames(Model):
    """How one vendor's GPU architectures are named in `--gpu-arch` and in a recipe."""

    spellings: dict[re.Pattern[str], str] = Field(
        description="For each regular expression that is accepted, the name that it stands for."
    )
    examples: str = Field(description="Some names, for error messages.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for form, name in self.spellings.items():
            _check_template(form, name, is_pattern=False)
        return self

    def name_of(self, text: str) -> str | None:
        for form, name in self.spellings.items():
            match = form.fullmatch(text.lower())
            if match:
                return match.expand(name)
        return None


class Promises(Model):
    """What the audit expects of the wheels, in addition to recipes/data/promises.toml."""

    wheels: dict[str, WheelPromise] = Field(
        default_factory=dict, description="What wheels must contain, under names of your choice."
    )
    libraries: dict[str, Libraries] = Field(
        default_factory=dict, description="Libraries that need not be bundled."
    )
    gpu_code: dict[str, GpuCode] = Field(
        default_factory=dict, description="Which GPUs run which compiled code."
    )
    gpu_names: dict[str, GpuNames] = Field(
        default_factory=dict, description="How each accelerator's GPUs are named."
    )
    embedded_gpus: tuple[_Gpu, ...] = Field(
        (), description="GPUs that run only their own machine code, such as a Jetson's."
    )

    def on_top_of(self, base: Self) -> Self:
        """An entry replaces the one of the same name in `base`."""
        merged = {
            "wheels": base.wheels | self.wheels,
            "libraries": base.libraries | self.libraries,
            "gpu_code": base.gpu_code | self.gpu_code,
            "gpu_names": base.gpu_names | self.gpu_names,
            "embedded_gpus": base.embedded_gpus + self.embedded_gpus,
        }
        return self.model_copy(update=merged)

    def waiving(self, *, gpus: bool, cpu: bool) -> Self:
        """Without what is promised of upstream's binaries, where a build chose for itself."""
        waived: dict[str, object] = {}
        if gpus:
            waived["gpu_architectures"] = ()
        if cpu:
            waived["cpu_features"] = None
        wheels = {name: promise.model_copy(update=waived) for name, promise in self.wheels.items()}
        return self.model_copy(update={"wheels": wheels})

    def made_of(self, project: str, version: Version) -> list[WheelPromise]:
        return [p for p in self.wheels.values() if p.is_made_of(project, version)]

    def runs_on(self, code: str, gpu: str) -> bool:
        if code == gpu:
            return True
        if _number(code) > _number(gpu):
            return False
        involves_embedded_gpu = code in self.embedded_gpus or gpu in self.embedded_gpus
        must_be_portable = involves_embedded_gpu and _number(code) != _number(gpu)
        for kind in self._kinds_of(code):
            if must_be_portable and not kind.portable:
                continue
            gpus_that_run_it = kind.names.sub(kind.runs_on, code)
            if re.fullmatch(gpus_that_run_it, gpu):
                return True
        return False

    def in_order(self, architectures: Iterable[str]) -> list[str]:
        """The oldest first, and machine code before portable code."""

        def position(name: str) -> tuple[bool, int, str]:
            is_portable = any(kind.portable for kind in self._kinds_of(name))
            return is_portable, _number(name), name

        return sorted(set(architectures), key=position)

    def _kinds_of(self, code: str) -> list[GpuCode]:
        return [kind for kind in self.gpu_code.values() if kind.names.fullmatch(code)]


def _check_template(pattern: re.Pattern[str], template: str, *, is_pattern: bool) -> None:
    """Try it on a match in which every group is empty."""
    try:
        expanded = re.compile(f"{pattern.pattern}|", pattern.flags).sub(template, "", count=1)
        if is_pattern:
            re.compile(expanded)
    except (re.error, IndexError) as error:
        raise ValueError(f"'{template}' cannot be used with '{pattern.pattern}': {error}") from None


@cache
def common_promises() -> Promises:
    path = RECIPES / "data" / "promises.toml"
    return validate(Promises, read_toml(path)["promises"], path)


def _number(architecture: str) -> int:
    digits = re.search(r"\d+", architecture)
    return int(digits[0]) if digits else 0
