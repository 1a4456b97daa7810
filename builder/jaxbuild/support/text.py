"""Reading and parsing text as people really save it."""

import json
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from jaxbuild.support.errors import BadInput

if TYPE_CHECKING:  # `--help` does not need pydantic, which is slow to import.
    from pydantic import ValidationError

_LARGEST_MB = 100

T = TypeVar("T")

_DEEPEST = 64
_TOO_DEEP = f"it is nested more than {_DEEPEST} levels deep"


def encoding_of(start: bytes) -> str:
    """The Unicode encoding of a file that begins with `start`."""
    return json.detect_encoding(start)


def first_problem(error: "ValidationError") -> str:
    """Where a JSON file first differs from its model, and how."""
    problem = error.errors()[0]
    place = ".".join(str(key) for key in problem["loc"]) or "the file"
    return f"{place}: {problem['msg']}"


def unreadable(path: Path, error: OSError) -> BadInput:
    return BadInput(f"Cannot read {path}: {error.strerror}.", "Check the path and its permissions.")


def read_bytes(path: Path) -> bytes:
    """Read a file that the user named. It may be a pipe or a device, which has no size."""
    data = bytearray()
    try:
        with path.open("rb") as stream:
            while chunk := stream.read(1 << 18):
                data += chunk
                if len(data) > _LARGEST_MB * 1_000_000:
                    raise BadInput(
                        f"{path} is larger than {_LARGEST_MB} MB, the limit for such a file.",
                        "Check that it is the file that you meant.",
                    )
    except OSError as error:
        raise unreadable(path, error) from error
    return bytes(data)


def read_text(path: Path) -> str:
    """Read a user's text file, giving LF line endings and no byte order mark."""
    data = read_bytes(path)
    encoding = encoding_of(data)
    try:
        return data.decode(encoding).replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(
            f"{path}, line {line}: this is not {encoding} text.", "Save the file as UTF-8."
        ) from error


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError for any text that cannot be used."""
    return _parse_within_depth(lambda: tomllib.loads(text))


def parse_json(text: str | bytes) -> Any:
    """Raises ValueError for any text that cannot be used."""
    return _parse_within_depth(lambda: json.loads(text))


def _parse_within_depth(parse: Callable[[], T]) -> T:
    try:
        data = parse()
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    # A parser accepts some data that is still too deep, such as a TOML key with many dots.
    level: list[Any] = [data]
    for _ in range(_DEEPEST + 1):
        children: list[Any] = []
        for value in level:
            if isinstance(value, dict):
                children += value.values()
            elif isinstance(value, list):
                children += value
        if not children:
            return data
        level = children
    raise ValueError(_TOO_DEEP)
