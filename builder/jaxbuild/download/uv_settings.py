"""The user's settings for uv, translated into pip's, for those who have set up only uv."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict

from jaxbuild.errors import BadInput
from jaxbuild.support.files import is_readable, with_home
from jaxbuild.support.parsing import parse_toml
from jaxbuild.support.text import read_text

LISTS = ("extra-index-url", "find-links", "trusted-host")
_NAMED = re.compile(r"(?:([\w.-]+)=)?(.*)")


class _Index(BaseModel):
    url: str
    name: str | None = None
    default: bool = False
    explicit: bool = False
    format: str = "simple"


class _Table(BaseModel):
    """The keys of uv.toml that say where packages come from. Others are ignored."""

    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))

    index: tuple[_Index, ...] = ()
    index_url: str | None = None
    extra_index_url: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    allow_insecure_host: tuple[str, ...] = ()
    keyring_provider: str | None = None
    pip: "_Table | None" = None


def uv_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """By pip's keys. As in uv, the first source to give a value wins, and lists are joined."""
    found: dict[str, str] = {}
    for table, folder in _tables(environ):
        for key, value in _as_pip(table, folder, environ):
            if key in found and key in LISTS:
                found[key] += f" {value}"
            found.setdefault(key, value)
    return found


def _as_pip(table: _Table, folder: Path, environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    def place(text: str) -> str:
        # With an @ it may be a URL that has lost its https://, which the caller refuses unseen.
        return text if re.search("://|@", text) else (folder / with_home(text)).resolve().as_uri()

    for index in table.index:
        url = _with_credentials(place(index.url), index.name, environ)
        if index.format == "flat" and not index.explicit:
            yield "find-links", url
        elif not index.explicit:  # An explicit index serves only the packages that name it.
            yield "index-url" if index.default else "extra-index-url", url
    if table.index_url:
        yield "index-url", place(table.index_url)
    if table.no_index:
        yield "no-index", "true"
    if table.keyring_provider:
        yield "keyring-provider", table.keyring_provider
    yield from (("extra-index-url", place(text)) for text in table.extra_index_url)
    yield from (("find-links", place(text)) for text in table.find_links)
    yield from (("trusted-host", host.split("://")[-1]) for host in table.allow_insecure_host)


def _with_credentials(url: str, name: str | None, environ: Mapping[str, str]) -> str:
    prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', (name or '').upper())}_"
    user, password = (quote(environ.get(prefix + key, ""), "") for key in ("USERNAME", "PASSWORD"))
    if not (user or password):
        return url
    return re.sub(r"://([^/]*@)?", f"://{user}:{password}@", url, count=1)


def _tables(environ: Mapping[str, str]) -> Iterator[tuple[_Table, Path]]:
    """Each source, the strongest first, with the folder from which its paths start."""
    yield _from_variables(environ), Path()
    for path in _files(environ):
        table = _read(path) or _Table()
        yield from ((part, path.parent) for part in (table.pip, table) if part)


def _from_variables(environ: Mapping[str, str]) -> _Table:
    def words(name: str) -> list[str]:
        return environ.get(name, "").split()

    indexes = [
        {"name": match[1], "url": match[2], "default": name == "UV_DEFAULT_INDEX"}
        for name in ("UV_DEFAULT_INDEX", "UV_INDEX")
        for match in filter(None, map(_NAMED.match, words(name)))
    ]
    return _Table.model_validate(
        {
            "index": indexes,
            "index-url": environ.get("UV_INDEX_URL"),
            "extra-index-url": words("UV_EXTRA_INDEX_URL"),
            "find-links": list(filter(None, environ.get("UV_FIND_LINKS", "").split(","))),
            "allow-insecure-host": words("UV_INSECURE_HOST"),
            "keyring-provider": environ.get("UV_KEYRING_PROVIDER"),
        }
    )


def _files(environ: Mapping[str, str]) -> list[Path]:
    if chosen := environ.get("UV_CONFIG_FILE"):
        return [with_home(chosen)]
    if environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        return []
    project: list[Path] = []
    with suppress(FileNotFoundError):  # The working folder has been deleted.
        folders = (Path.cwd(), *Path.cwd().parents)
        files = (folder / name for folder in folders for name in ("uv.toml", "pyproject.toml"))
        project = next(([file] for file in files if is_readable(file) and _read(file)), [])
    if sys.platform == "win32":
        homes = [environ.get("APPDATA"), environ.get("PROGRAMDATA")]
    else:
        shared = (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
        homes = [environ.get("XDG_CONFIG_HOME") or "~/.config", *shared, "/etc"]
    return [*project, *filter(is_readable, (with_home(h) / "uv" / "uv.toml" for h in homes if h))]


def _read(path: Path) -> _Table | None:
    """None for a pyproject.toml that has nothing for uv. Like uv, this skips a broken one."""
    try:
        data = parse_toml(read_text(path))
        if path.name == "pyproject.toml":
            data = data["tool"]["uv"]
        return _Table.model_validate(data)
    except (BadInput, ValueError, LookupError, TypeError) as error:
        if path.name == "pyproject.toml":
            return None
        raise BadInput(
            f"uv's settings in {path} cannot be read.",
            "Fix that file, or name the index with --index-url.",
        ) from error
