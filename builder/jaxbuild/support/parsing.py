"""Parsing TOML and JSON that may be nested too deeply for code that walks it by recursion."""

import json
import tomllib
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_DEEPEST = 64
_TOO_DEEP = f"it is nested more than {_DEEPEST} levels deep"


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError for any text that cannot be used."""
    return _shallow(lambda: tomllib.loads(text))


def parse_json(text: str | bytes) -> Any:
    """Raises ValueError for any text that cannot be used."""
    return _shallow(lambda: json.loads(text))


def _shallow(parse: Callable[[], T]) -> T:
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
