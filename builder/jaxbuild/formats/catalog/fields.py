"""The base model and the field types that recipes and patches share."""

from collections.abc import Callable
from functools import cache
from pathlib import PurePosixPath, PureWindowsPath
from typing import Annotated, Any, Literal, TypeVar

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    StringConstraints,
    model_validator,
)

from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.ranges import VersionRange
from jaxbuild.support.errors import BadInput
from jaxbuild.support.host import Python
from jaxbuild.support.urls import check_address

T = TypeVar("T")


class Model(BaseModel):
    """Frozen, and refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Document(Model):
    """A whole file, which says which version of its format it follows."""

    format_version: Literal[1] = Field(
        alias="schema", description="The version of the file's format."
    )


class DocumentWithLists(Document):
    """A file that can name a list once, and use it in several places."""

    lists: dict[str, tuple[str, ...]] = Field(
        default_factory=dict,
        exclude=True,
        description='Lists by name. In any other list, "@NAME" stands for the items of one.',
    )

    @model_validator(mode="before")
    @classmethod
    def _expand_lists(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not isinstance(data.get("lists"), dict):
            return data
        references = {}
        for name, items in data["lists"].items():
            if isinstance(items, list):
                references[f"@{name}"] = items
        return _expand_references(data, references)


def _expand_references(value: Any, references: dict[str, list[Any]]) -> Any:
    if isinstance(value, dict):
        return {key: _expand_references(item, references) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    items = []
    for item in value:
        if not isinstance(item, str):
            items.append(_expand_references(item, references))
        elif item in references:
            items += references[item]
        else:
            items.append(item)
    return items


def _from_text(parse: Callable[[str], T]) -> PlainValidator:
    def validate(value: object) -> T:
        if not isinstance(value, str):
            raise ValueError(f"{value!r} must be in quotes")
        try:
            return parse(value)
        except BadInput as error:
            raise ValueError(f"{error.message} {error.remedy}") from error

    return PlainValidator(validate, json_schema_input_type=str)


@cache
def _requirement(text: str) -> str:
    try:
        Requirement(text)
    except InvalidRequirement as error:
        raise ValueError(f"'{text}' is not a requirement such as 'numpy<2'") from error
    return text


def _relative(text: str) -> str:
    if not text or "\\" in text or PureWindowsPath(text).anchor or ".." in text.split("/"):
        raise ValueError(f"'{text}' must be a relative path with forward slashes and no '..'")
    return PurePosixPath(text).as_posix()


_AS_TEXT = PlainSerializer(str, return_type=str)

RangeField = Annotated[
    VersionRange,
    PlainValidator(VersionRange.parse, json_schema_input_type=str | list[str]),
    _AS_TEXT,
]
VersionField = Annotated[Version, _from_text(Version), _AS_TEXT]
PlatformField = Annotated[Platform, _from_text(Platform.parse), _AS_TEXT]
PythonField = Annotated[Python, _from_text(Python.parse), _AS_TEXT]
Address = Annotated[str, _from_text(check_address), _AS_TEXT]
RequirementText = Annotated[str, AfterValidator(_requirement)]
RelativePath = Annotated[str, AfterValidator(_relative)]
FileName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._+!-]*$")]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{64}$", to_lower=True)]
ProjectName = Annotated[
    str,
    StringConstraints(pattern=r"^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$"),
    AfterValidator(lambda name: canonicalize_name(name)),
]
