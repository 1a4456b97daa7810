"""Text as people really save and type it: reading, parsing and quoting it."""

import difflib
import json
import os
import re
import shlex
import tomllib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from jaxbuild.support.errors import BadInput

if TYPE_CHECKING:  # `--help` does not need pydantic, which is slow to import.
    from pydantic import ValidationError

_LARGEST_MB = 100
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# GitHub Actions obeys a line that starts with ::, and it and other CI services obey ##name[.
_CI_COMMAND = re.compile(r"^\s*:(?=:)|#(?=#\w*\[)", re.MULTILINE)

T = TypeVar("T")

_DEEPEST = 64
_TOO_DEEP = f"it is nested more than {_DEEPEST} levels deep"


def encoding_of(start: bytes) -> str:
    """The Unicode encoding of a file that begins with `start`."""
    return json.detect_encoding(start)


def inert(text: str) -> str:
    """Text that neither a terminal nor a CI service takes for a command. Lines are kept."""
    text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
    return _CI_COMMAND.sub(r"\g<0> ", text)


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


def some(names: Iterable[str], most: int = 3) -> str:
    """A list short enough for one line."""
    unique = list(dict.fromkeys(names))
    shown = ", ".join(unique[:most])
    if len(unique) > most:
        return f"{shown} and {len(unique) - most} more"
    return shown


def nearest(name: str, valid: Iterable[str]) -> str | None:
    matches = difflib.get_close_matches(name.lower(), sorted(valid), n=1, cutoff=0.5)
    return matches[0] if matches else None


def suggest(name: str, valid: Iterable[str]) -> str:
    """A remedy for a name that is not among the valid ones."""
    names = sorted(set(valid))
    if not names:
        return "There are none to choose from."
    match = nearest(name, names)
    if match:
        return f"Did you mean '{match}'?"
    return f"Choose from: {', '.join(names)}."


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


def quote(command: Sequence[str | Path], windows: bool = os.name == "nt") -> str:
    """The command as a person would type it in that system's shell."""
    words = [str(word) for word in command]
    if not windows:
        return shlex.join(words)
    return " ".join(_quote_for_windows(word) for word in words)


def _quote_for_windows(word: str) -> str:
    with_slashes = word.replace("\\", "/")  # A backslash needs no quotes there.
    needs_quotes = shlex.quote(with_slashes) != with_slashes
    return f'"{word}"' if needs_quotes else word
