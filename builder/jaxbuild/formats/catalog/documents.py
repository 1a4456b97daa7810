"""Reading a TOML file into a model, with errors that name the file, the key and the fix."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from jaxbuild.support.errors import BadInput
from jaxbuild.support.text import parse_toml, read_text
from jaxbuild.support.wording import suggest

_PACKAGE = Path(__file__).resolve().parents[2]
_DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[1]
RECIPES = _DATA / "recipes"
PATCHES = _DATA / "patches"

M = TypeVar("M", bound=BaseModel)


def read_any_toml(path: Path) -> dict[str, Any]:
    try:
        return parse_toml(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise BadInput(
            f"{path} is not valid TOML: {error}.",
            "Fix that line. Put text in straight quotes, and a Windows path in 'single' quotes.",
        ) from error
    except ValueError as error:
        raise BadInput(
            f"{path} cannot be read: {error}.", "Check that it is the file that you meant."
        ) from error


def read_toml(path: Path) -> dict[str, Any]:
    """A file in one of our own formats, which states its version."""
    data = read_any_toml(path)
    version = data.get("schema")
    if version is None:
        raise BadInput(
            f"{path} does not state the version of its format.", "Begin it with: schema = 1"
        )
    if version != 1 or version is True:
        raise BadInput(
            f"{path} has schema = {version!r}, and this jaxbuild reads only 1.",
            "Upgrade jaxbuild, or write: schema = 1",
        )
    return data


def validate(model: type[M], data: Mapping[str, Any], where: str | Path) -> M:
    """Build `model`, reporting every problem at once."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = ""
        for problem in _causes(error):
            problems += f"\n  {_describe(model, problem)}"
        raise BadInput(f"{where} is not valid:{problems}", "Fix those keys.") from error


def _causes(error: ValidationError) -> list[ErrorDetails]:
    """Leave out "too short" where a list is short only because its items were refused."""
    problems = error.errors()
    parents: set[tuple[int | str, ...]] = set()
    for problem in problems:
        location = problem["loc"]
        parents.update(location[:length] for length in range(len(location)))
    causes = []
    for problem in problems:
        is_consequence = problem["type"] == "too_short" and problem["loc"] in parents
        if not is_consequence:
            causes.append(problem)
    return causes


def _describe(model: type[BaseModel], problem: ErrorDetails) -> str:
    location = problem["loc"]
    key = ""
    for part in location:
        if isinstance(part, int):
            key += f"[{part}]"
        else:
            key += f".{part}"
    match problem["type"]:
        case "extra_forbidden":
            text = "unknown key. " + suggest(str(location[-1]), _keys_at(model, location[:-1]))
        case "missing":
            text = "this key is required."
        case "tuple_type":
            text = "this must be a list, in square brackets."
        case _:
            text = problem["msg"].removeprefix("Value error, ")
    return f"{key.lstrip('.')}: {text}" if key else text


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> set[str]:
    """The keys that are valid in the table at `location`."""
    models = [model]
    for part in location:
        inner: list[type[BaseModel]] = []
        for outer in models:
            if part in outer.model_fields:
                inner += _models_in(outer.model_fields[str(part)].annotation)
        # Any other part is a list position, a table's name or the kind of an edit.
        if inner:
            models = inner
    keys = set()
    for table in models:
        for name, field in table.model_fields.items():
            keys.add(field.alias or name)
    return keys


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
