"""Where files come from: the user's pip settings, with our own options on top."""

import configparser
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs

from jaxbuild.errors import BadInput
from jaxbuild.support.text import read_text


@dataclass(frozen=True)
class Settings:
    """Addresses here may hold credentials. A local folder is given as a file: address."""

    index_url: str | None = None
    """None stands for the default index."""
    index_was_given: bool = False
    """Whether `index_url` came from the command line."""
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    offline: bool = False
    proxy: str | None = None
    cert: str | None = None
    client_cert: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    timeout: float = 30
    retries: int = 5
    mirrors: tuple[tuple[str, str], ...] = ()
    """Pairs of an address's start and what to put in its place."""

    def mirrored(self, url: str) -> str:
        """Where `url` is really fetched from. The first matching mirror wins."""
        for start, replacement in self.mirrors:
            if url.startswith(start):
                return replacement + url.removeprefix(start)
        return url


def read_settings(
    environ: Mapping[str, str],
    index_url: str | None = None,
    find_links: Sequence[str] = (),
    offline: bool = False,
) -> Settings:
    pip = _pip_settings(environ)
    for location in filter(None, (index_url, *find_links)):
        if "://" not in location and not Path(location).expanduser().exists():
            raise BadInput(
                f"'{location}' is neither an address nor a folder.",
                "Check the path, or begin the address with https://.",
            )
    for key in ("cert", "client-cert"):
        if pip.get(key) and not Path(pip[key]).exists():
            raise BadInput(f"pip's {key} setting names {pip[key]}, which is not there.", _MEND)
    index = index_url or pip.get("index-url")
    return Settings(
        index_url=_as_url(index) if index else None,
        index_was_given=bool(index_url),
        extra_index_urls=tuple(map(_as_url, pip.get("extra-index-url", "").split())),
        find_links=tuple(map(_as_url, (*find_links, *pip.get("find-links", "").split()))),
        no_index=not index_url and pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        offline=offline,
        proxy=pip.get("proxy") or None,
        cert=pip.get("cert") or None,
        client_cert=pip.get("client-cert") or None,
        trusted_hosts=tuple(pip.get("trusted-host", "").split()),
        timeout=_number(pip, "timeout", Settings.timeout) or Settings.timeout,
        retries=int(_number(pip, "retries", Settings.retries)),
        mirrors=tuple(map(_mirror, environ.get("JAXBUILD_MIRRORS", "").split())),
    )


_MEND = "Mend the setting; `pip config debug` shows where it is made."


def _pip_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """pip's order: [install] over [global], later files over earlier, PIP_* over all."""
    parser = configparser.RawConfigParser(strict=False)
    for path in _pip_files(environ):
        if path.is_file():
            try:
                parser.read_string(read_text(path), str(path))
            except configparser.Error as error:
                raise BadInput(f"pip's settings in {path} cannot be read.", _MEND) from error
    pairs = [p for s in ("global", "install") if parser.has_section(s) for p in parser.items(s)]
    pairs += [(key[4:], value) for key, value in environ.items() if key.startswith("PIP_")]
    return {
        key.lower().replace("_", "-").strip("-").removeprefix("default-"): value
        for key, value in pairs
        if value
    }


def _pip_files(environ: Mapping[str, str]) -> list[Path]:
    chosen = environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    windows = sys.platform == "win32"
    name = "pip.ini" if windows else "pip.conf"
    system = platformdirs.site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep)
    user = [
        Path.home() / ("pip" if windows else ".pip"),
        Path.home() / ".config" / "pip",
        platformdirs.user_config_path("pip", appauthor=False, roaming=True),
    ]
    folders = [*map(Path, system), *([] if windows else [Path("/etc")])]
    folders += [] if chosen and Path(chosen).exists() else user
    files = [folder / name for folder in (*folders, Path(sys.prefix))]
    return [*files, Path(chosen)] if chosen else files


def _as_url(location: str) -> str:
    if "://" not in location:
        return Path(location).expanduser().resolve().as_uri()
    try:
        parts = urlsplit(location)
        if parts.scheme == "file" or (
            parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        ):
            return location
    except ValueError:
        pass
    # Only the end is shown: a malformed address may hold a password that redaction would miss.
    raise BadInput(
        f"The address that ends in '{location.rpartition('@')[2]}' is not valid.",
        "Use http, https or file, and percent-encode special characters in a password.",
    )


def _number(pip: Mapping[str, str], key: str, default: float) -> float:
    try:
        return max(0, float(pip.get(key, default)))
    except ValueError as error:
        raise BadInput(f"pip's {key} setting, '{pip[key]}', is not a number.", _MEND) from error


def _mirror(pair: str) -> tuple[str, str]:
    start, _, replacement = pair.partition("=")
    if not start or "://" not in replacement:
        raise BadInput(
            f"JAXBUILD_MIRRORS holds '{pair}'.",
            "Write pairs such as https://github.com/=https://mirror.example/github/, "
            "with spaces between them.",
        )
    return start, replacement
