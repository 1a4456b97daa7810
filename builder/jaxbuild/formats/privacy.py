"""Telling public URLs from private ones, which must not leave the user's machine.

No rule can find a token in a path, or tell that a host is internal. So every URL is private unless
jaxbuild's own recipes or patches name it, or a public index lists it (`Artifact.is_public_at`).
"""

import functools
import json
import re
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from jaxbuild.formats.catalog.documents import PATCHES, RECIPES, read_toml
from jaxbuild.formats.report import Report
from jaxbuild.support.text import read_text
from jaxbuild.support.urls import redact

M = TypeVar("M", bound=BaseModel)

_URL = re.compile(r"\b[a-z][a-z0-9+]*://[^\s\"]*[^\s.,:;'\")\]>]", re.IGNORECASE)
HIDDEN = "<private URL>"


@functools.cache
def _shipped_files() -> dict[Path, str]:
    paths = [*RECIPES.rglob("*.toml"), *PATCHES.rglob("*.toml")]
    return {path: read_text(path) for path in paths}


@functools.cache
def _shipped(origin: str) -> tuple[str, ...]:
    """The URLs in the files that name this scheme and host. Parsing them all is slow."""
    urls: set[str] = set()
    for path, written in _shipped_files().items():
        if origin in written:
            text = json.dumps(read_toml(path)).replace("\\n", " ")
            urls.update(f"{url.rstrip('/')}/" for url in _URL.findall(text))
    return tuple(urls)


def is_public(url: str) -> bool:
    origin = "/".join(url.split("/")[:3])
    return "?" not in url and f"{url}/".startswith(_shipped(origin))


def hide_private(text: str) -> str:
    return _URL.sub(_unless_private, redact(text))


def _unless_private(url: re.Match[str]) -> str:
    return url[0] if is_public(url[0]) else HIDDEN


def without_private_urls(model: M) -> M:
    return model.model_validate(_hidden(model.model_dump(mode="json", by_alias=True)))


def without_private_files(report: Report) -> Report:
    """The report as it is printed and stored: a file's URL is in it only if that is public."""
    wheels = []
    for wheel in report.wheels:
        inputs = tuple(map(without_private_urls, wheel.inputs))
        wheels.append(wheel.model_copy(update={"inputs": inputs}))
    others = report.dependencies
    if others:
        others = tuple(map(without_private_urls, others))
    return report.model_copy(update={"wheels": tuple(wheels), "dependencies": others})


def _hidden(data: Any) -> Any:
    match data:
        case str():
            return hide_private(data)
        case list():
            return [_hidden(item) for item in data]
        case {"url": str(url), "file": _}:
            if data.get("public") or is_public(url):
                return data
            return {**data, "url": None}
        case dict():
            return {key: _hidden(value) for key, value in data.items()}
    return data
