"""The options of a build, whether they come from the command line, a backend or a container."""

import os
import re
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Self, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.catalog.source_table import CpuBaseline, bazel_option
from jaxbuild.formats.check_scripts import scripts_from
from jaxbuild.formats.report import ConformanceLevel, Evidence, Option
from jaxbuild.formats.request import PatchChoice, Request, SourceOptions
from jaxbuild.formats.wheel_set import Tests, Via
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import with_home
from jaxbuild.support.host import Host, Python

_LOCAL = object()
"""Marks an option that concerns only this machine, so it is not passed into a container."""

_TRUTH = {"true": True, "1": True, "": True, "false": False, "0": False}


def _long_option(field: str) -> str:
    return field.removesuffix("_").replace("_", "-")


def _flag(value: object) -> bool:
    word = str(value).lower()
    if word not in _TRUTH:
        raise ValueError(f"it must be true or false, not '{value}'")
    return _TRUTH[word]


def parse_date(value: object) -> date:
    try:
        return date.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f"'{value}' is not a date such as 2023-06-22") from None


def as_catalog_options(recipes: Sequence[Path], patches: Sequence[Path]) -> list[Option]:
    """For the commands that remedies give."""
    options = [("--recipes", str(folder)) for folder in recipes]
    return options + [("--patches", str(folder)) for folder in patches]


def _folder(path: Path) -> Path:
    if path.is_file():
        raise ValueError(f"{path} is a file, not a folder")
    return path


def _architectures(lists: tuple[str, ...]) -> tuple[str, ...]:
    names = []
    for text in lists:
        words = text.replace(",", " ").split()
        names += words or [text]  # An empty list is refused below.
    for name in names:  # The plan goes on to ask the recipe's accelerator.
        if not re.fullmatch(r"[A-Za-z_]*\d[\w.-]*", name):
            raise ValueError(f"'{name}' is not a GPU architecture such as sm_87, 8.7 or gfx942")
    return tuple(names)


def _variable(name: str) -> Any:
    """A field whose default is an environment variable. It may hold credentials."""
    return Field(
        default_factory=lambda: os.environ.get(name) or None, validate_default=True, repr=False
    )


_Flag = Annotated[bool, BeforeValidator(_flag)]
_Folder = Annotated[Path, AfterValidator(_folder)]
_BazelOption = Annotated[str, AfterValidator(bazel_option)]
_Python = Annotated[Python, PlainValidator(lambda text: Python.parse(str(text)))]
_Evidence = Annotated[Evidence, BeforeValidator(lambda text: str(text).lower())]


class BuildOptions(BaseModel):
    """One field for each long option of `jaxbuild wheel`, where each is described."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=_long_option,
        populate_by_name=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    platform: str | None = None
    jax: str | None = None
    python: Annotated[_Python | None, _LOCAL] = None
    out: Annotated[_Folder | None, _LOCAL] = None
    dry_run: Annotated[_Flag, _LOCAL] = False
    analyze: Annotated[_Flag, _LOCAL] = False
    no_smoke: _Flag = False
    require: Annotated[_Evidence | None, _LOCAL] = None
    revision: NonNegativeInt | None = None
    skip_patch: tuple[str, ...] = ()
    recipes: tuple[_Folder, ...] = ()
    patches: tuple[_Folder, ...] = ()

    conformance: ConformanceLevel | None = None
    with_: tuple[str, ...] = Field((), repr=False)
    check: tuple[Path, ...] = ()
    check_data: tuple[Path, ...] = ()
    as_of: Annotated[date | None, BeforeValidator(parse_date)] = None
    via: Annotated[str | None, _LOCAL] = Field(None, repr=False)
    via_python: Annotated[str | None, _LOCAL] = None
    changed_only: Annotated[_Flag, _LOCAL] = False

    index_url: str | None = Field(None, repr=False)
    find_links: tuple[str, ...] = Field((), repr=False)
    nightly_index: str | None = _variable("JAXBUILD_NIGHTLY_INDEX")
    offline: Annotated[_Flag, _LOCAL] = False
    allow_unhashed: _Flag = False

    prebuilt: _Flag = False
    from_source: _Flag = False
    source: _Folder | None = None
    gpu_arch: Annotated[tuple[str, ...], AfterValidator(_architectures)] = ()
    cpu_baseline: CpuBaseline | None = None
    bazel_option: tuple[_BazelOption, ...] = Field((), repr=False)
    bazel: Path | None = _variable("JAXBUILD_BAZEL")
    output_root: Annotated[_Folder | None, _LOCAL] = None
    remote_cache: str | None = _variable("JAXBUILD_REMOTE_CACHE")
    remote_executor: str | None = _variable("JAXBUILD_REMOTE_EXECUTOR")
    container: Annotated[_Flag, _LOCAL] = False
    in_container: _Flag = False

    @classmethod
    def read(cls, given: Mapping[str, object], prefix: str = "--", command: str = "wheel") -> Self:
        """Validate values that are keyed by long option. None stands for "not given".

        An error names each key after `prefix`, as the user wrote it.
        """
        try:
            return cls.model_validate({k: v for k, v in given.items() if v is not None})
        except ValidationError as error:
            problems = []
            for problem in error.errors():
                key = _long_option(str(problem["loc"][0]))
                problems.append(f"{prefix}{key}: {problem['msg'].removeprefix('Value error, ')}.")
            raise BadInput("\n".join(problems), f"See `jaxbuild {command} --help`.") from error

    @classmethod
    def repeatable(cls) -> dict[str, bool]:
        """For each long option, whether it takes several values."""
        return {str(f.alias): get_origin(f.annotation) is tuple for f in cls.model_fields.values()}

    @field_validator("*", mode="before")
    @classmethod
    def _as_written_in_toml(cls, value: object, info: ValidationInfo) -> object:
        values = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(item, float) for item in values):
            raise ValueError(f"{value} must be in quotes, since TOML reads 3.10 as 3.1")
        is_repeatable = cls.repeatable()[_long_option(str(info.field_name))]
        return values if is_repeatable else value

    def portable(self) -> dict[str, object]:
        """The given options that hold on another machine too. Local files are given as paths."""
        links = tuple(link if "://" in link else Path(link) for link in self.find_links if link)
        values = dict(self) | {"find_links": links}
        portable = {}
        for name, field in type(self).model_fields.items():
            value = values[name]
            is_given = value not in (None, (), "") and value is not False
            if is_given and _LOCAL not in field.metadata:
                portable[str(field.alias)] = value
        return portable

    def tests(self) -> Tests:
        """What the smoke stage is asked for."""
        if self.in_container:  # The set is tested afterwards, outside.
            return Tests()
        sample = self.conformance not in (None, "none")
        if self.no_smoke and (self.with_ or self.check or self.via is not None or sample):
            raise BadInput(
                "--no-smoke runs no tests.",
                "Leave it out, or leave out --conformance, --with, --check and --via.",
            )
        via = Via.given(self.via, self.via_python, changed_only=self.changed_only)
        scripts = scripts_from(self.check, self.check_data)
        return Tests(self.with_, scripts, via, self.conformance, self.nightly_index, self.as_of)

    @property
    def catalog_options(self) -> list[Option]:
        return as_catalog_options(self.recipes, self.patches)

    def request(self, catalog: Catalog, host: Host) -> Request:
        """What the planner is asked for."""
        platform = Platform.cpu_of(host).name if self.platform is None else self.platform
        source = SourceOptions(
            from_source=self.from_source,
            analyze=self.analyze,
            folder=with_home(self.source) if self.source else None,
            gpu_architectures=self.gpu_arch,
            cpu_baseline=self.cpu_baseline,
            bazel_options=self.bazel_option,
            bazel=self.bazel,
            output_root=self.output_root,
            remote_cache=self.remote_cache or None,
            remote_executor=self.remote_executor or None,
            container=self.portable() if self.container else None,
            in_container=self.in_container,
        )
        return Request(
            platform=catalog.platform(platform),
            release=self.jax,
            python=self.python,
            revision=self.revision,
            patches=PatchChoice(skipped=frozenset(catalog.patch_names(self.skip_patch))),
            nightly_index=self.nightly_index,
            prebuilt=self.prebuilt,
            source=source,
        )
