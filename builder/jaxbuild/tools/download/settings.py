"""Where files come from: the user's settings for pip or uv, with our own options on top."""

import configparser
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import platformdirs
from pydantic import BaseModel, ConfigDict

from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import is_readable, with_home
from jaxbuild.support.text import parse_toml, read_text
from jaxbuild.support.urls import check_address

LISTS = ("extra-index-url", "find-links", "trusted-host")
LIKE_PIP = "unsafe-best-match"
_NAMED = re.compile(r"(?:([\w.-]+)=)?(.*)")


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
    index_strategy: str = LIKE_PIP
    """How dependencies are chosen among several indexes, in uv's words."""
    offline: bool = False
    allow_unhashed: bool = False
    """Whether a file that is listed with no hash may be trusted on first use."""
    proxy: str | None = None
    cert: str | None = None
    client_cert: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    keyring_provider: str = "auto"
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
    allow_unhashed: bool = False,
) -> Settings:
    pip = _pip_settings(environ)
    tool, strategy = "pip", LIKE_PIP
    no_index = pip.get("no-index", "").lower() in _TRUE
    if not (index_url or no_index or "index-url" in pip):
        uv = uv_settings(environ)
        tool = "uv"
        no_index = "no-index" in uv
        if "extra-index-url" in uv:  # Its user counts on a private index to hide a public one.
            strategy = uv.get("index-strategy", "first-index")
        joined = {key: f"{uv.get(key, '')} {pip.get(key, '')}" for key in LISTS}
        pip = uv | pip | joined
    index = None
    if index_url:
        index = given_place(index_url, "--index-url")
    elif "index-url" in pip:
        index = _as_url(pip["index-url"], f"{tool}'s index-url setting")
    links = (given_place(place, "--find-links") for place in find_links if place)
    if "cert" not in pip:  # requests then reads these.
        _existing_file(environ.get("REQUESTS_CA_BUNDLE"), "REQUESTS_CA_BUNDLE")
    return Settings(
        index_url=index,
        index_was_given=bool(index_url),
        extra_index_urls=_places(pip, "extra-index-url"),
        find_links=(*links, *_places(pip, "find-links")),
        no_index=not index_url and no_index,
        index_strategy=strategy,
        offline=offline,
        allow_unhashed=allow_unhashed,
        proxy=_proxy(pip["proxy"]) if "proxy" in pip else None,
        cert=_existing_file(pip.get("cert"), "pip's cert setting"),
        client_cert=_existing_file(pip.get("client-cert"), "pip's client-cert setting"),
        trusted_hosts=tuple(pip.get("trusted-host", "").split()),
        keyring_provider=pip.get("keyring-provider", Settings.keyring_provider),
        timeout=_number(pip, "timeout", Settings.timeout) or Settings.timeout,
        retries=int(_number(pip, "retries", Settings.retries)),
        mirrors=tuple(map(_mirror, environ.get("JAXBUILD_MIRRORS", "").split())),
    )


def given_place(location: str, option: str) -> str:
    """The address of what an option names. Unlike in pip's settings, a folder must be there."""
    url = _as_url(location, option)
    if "://" not in location and not with_home(location).exists():
        raise BadInput(
            f"'{location}' is not a URL or a folder.",
            "Check the path, or begin the URL with https://.",
        )
    return url


_FIX = "Fix the setting; `pip config debug` shows where it is made."
_LOGIN = re.compile(r"[^/\\]*@|[^/\\]{2,}:.*@")
_PROXY_SCHEMES = ("http", "https", "socks4", "socks4a", "socks5", "socks5h")
_LARGEST_NUMBER = 1_000_000
_TRUE = ("1", "true", "yes", "on", "y", "t")


def _pip_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """pip's order: [install] over [global], later files over earlier, PIP_* over all."""
    parser = configparser.RawConfigParser(strict=False)
    for path in _pip_files(environ):
        if is_readable(path):
            try:
                parser.read_string(read_text(path), str(path))
            except configparser.Error as error:
                raise BadInput(f"pip's settings in {path} cannot be read.", _FIX) from error
    pairs = []
    for section in ("global", "install"):
        if parser.has_section(section):
            pairs += parser.items(section)
    for variable, value in environ.items():
        if variable.startswith("PIP_"):
            pairs.append((variable.removeprefix("PIP_"), value))
    return {_pip_key(key): value for key, value in pairs if value}


def _pip_key(spelling: str) -> str:
    return spelling.lower().replace("_", "-").strip("-").removeprefix("default-")


def _pip_files(environ: Mapping[str, str]) -> list[Path]:
    chosen = environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    windows = sys.platform == "win32"
    name = "pip.ini" if windows else "pip.conf"
    system = platformdirs.site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep)
    folders = [Path(folder) for folder in system]
    if not windows:
        folders.append(Path("/etc"))
    replaces_users_files = chosen and is_readable(Path(chosen))
    if not replaces_users_files:
        legacy = "~/pip" if windows else "~/.pip"
        folders += [with_home(legacy), with_home("~/.config/pip")]
        with suppress(RuntimeError):  # The user has no home.
            folders.append(platformdirs.user_config_path("pip", appauthor=False, roaming=True))
    folders.append(Path(sys.prefix))
    files = [folder / name for folder in folders]
    if chosen:
        files.append(Path(chosen))
    return files


def _places(pip: Mapping[str, str], key: str) -> tuple[str, ...]:
    return tuple(_as_url(place, f"The {key} setting") for place in pip.get(key, "").split())


def _as_url(location: str, what: str) -> str:
    if "://" not in location:
        path = with_home(location)
        # With a login, it is an address that has lost its https://.
        if not _LOGIN.match(location) or os.path.exists(path):  # noqa: PTH110
            return path.resolve().as_uri()
    return check_address(location, what)


def _proxy(text: str) -> str:
    url = text if "://" in text else f"http://{text}"
    return check_address(url, "pip's proxy setting", _PROXY_SCHEMES)


def _existing_file(text: str | None, what: str) -> str | None:
    if not text:
        return None
    path = with_home(text)
    if not path.exists():
        raise BadInput(f"{what} names {text}, which is not there.", _FIX)
    return str(path)


def _number(pip: Mapping[str, str], key: str, default: float) -> float:
    try:
        return min(max(0, float(pip.get(key, default))), _LARGEST_NUMBER)
    except ValueError as error:
        raise BadInput(f"pip's {key} setting, '{pip[key]}', is not a number.", _FIX) from error


def _mirror(pair: str) -> tuple[str, str]:
    start, _, replacement = pair.partition("=")
    if not start or "://" not in replacement:
        raise BadInput(
            "JAXBUILD_MIRRORS contains something that is not a pair of URLs.",
            "Write pairs such as https://github.com/=https://mirror.example/github/, "
            "with spaces between them.",
        )
    return start, check_address(replacement, "A mirror in JAXBUILD_MIRRORS")


def network_variables(settings: Settings) -> dict[str, str]:
    """The user's proxy and certificates, as the variables that uv and rattler read."""
    variables: dict[str, str] = {}
    if settings.proxy:
        for name in ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
            variables[name] = settings.proxy
    cert = settings.cert or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    if cert:
        name = "SSL_CERT_DIR" if Path(cert).is_dir() else "SSL_CERT_FILE"
        variables[name] = str(Path(cert).resolve())
    if settings.client_cert:
        variables["SSL_CLIENT_CERT"] = str(Path(settings.client_cert).resolve())
    return variables


class _UvIndex(BaseModel):
    url: str
    name: str | None = None
    default: bool = False
    explicit: bool = False
    format: str = "simple"


class _UvTable(BaseModel):
    """The keys of uv.toml that say where packages come from. Others are ignored."""

    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))

    index: tuple[_UvIndex, ...] = ()
    index_url: str | None = None
    extra_index_url: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    allow_insecure_host: tuple[str, ...] = ()
    keyring_provider: str | None = None
    index_strategy: str | None = None
    pip: "_UvTable | None" = None


def uv_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """By pip's keys. As in uv, the first source to give a value wins, and lists are joined."""
    found: dict[str, str] = {}
    for table, folder in _uv_tables(environ):
        for key, value in _as_pip(table, folder, environ):
            if key not in found:
                found[key] = value
            elif key in LISTS:
                found[key] += f" {value}"
    return found


def _as_pip(table: _UvTable, folder: Path, environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    def place(text: str) -> str:
        # With an @ it may be a URL that has lost its https://, which the caller refuses unseen.
        if "://" in text or "@" in text:
            return text
        return (folder / with_home(text)).resolve().as_uri()

    for index in table.index:
        if index.explicit:  # It serves only the packages that name it.
            continue
        url = _with_credentials(place(index.url), index.name, environ)
        if index.format == "flat":
            yield "find-links", url
        elif index.default:
            yield "index-url", url
        else:
            yield "extra-index-url", url
    if table.index_url:
        yield "index-url", place(table.index_url)
    if table.no_index:
        yield "no-index", "true"
    if table.index_strategy:
        yield "index-strategy", table.index_strategy
    if table.keyring_provider:
        yield "keyring-provider", table.keyring_provider
    for text in table.extra_index_url:
        yield "extra-index-url", place(text)
    for text in table.find_links:
        yield "find-links", place(text)
    for host in table.allow_insecure_host:
        yield "trusted-host", host.split("://")[-1]


def _with_credentials(url: str, name: str | None, environ: Mapping[str, str]) -> str:
    word = re.sub(r"[^A-Z0-9]", "_", (name or "").upper())
    user = quote(environ.get(f"UV_INDEX_{word}_USERNAME", ""), safe="")
    password = quote(environ.get(f"UV_INDEX_{word}_PASSWORD", ""), safe="")
    if not (user or password):
        return url
    return re.sub(r"://([^/]*@)?", f"://{user}:{password}@", url, count=1)


def _uv_tables(environ: Mapping[str, str]) -> Iterator[tuple[_UvTable, Path]]:
    """Each source, the strongest first, with the folder from which its paths start."""
    yield _from_variables(environ), Path()
    for path in _uv_files(environ):
        table = _read_uv_table(path) or _UvTable()
        if table.pip:
            yield table.pip, path.parent
        yield table, path.parent


def _from_variables(environ: Mapping[str, str]) -> _UvTable:
    def words(name: str) -> list[str]:
        return environ.get(name, "").split()

    indexes = []
    for variable in ("UV_DEFAULT_INDEX", "UV_INDEX"):
        is_default = variable == "UV_DEFAULT_INDEX"
        for word in words(variable):
            match = _NAMED.match(word)
            if match:
                indexes.append({"name": match[1], "url": match[2], "default": is_default})
    links = environ.get("UV_FIND_LINKS", "").split(",")
    return _UvTable.model_validate(
        {
            "index": indexes,
            "index-url": environ.get("UV_INDEX_URL"),
            "extra-index-url": words("UV_EXTRA_INDEX_URL"),
            "find-links": [link for link in links if link],
            "allow-insecure-host": words("UV_INSECURE_HOST"),
            "index-strategy": environ.get("UV_INDEX_STRATEGY"),
            "keyring-provider": environ.get("UV_KEYRING_PROVIDER"),
        }
    )


def _uv_files(environ: Mapping[str, str]) -> list[Path]:
    chosen = environ.get("UV_CONFIG_FILE")
    if chosen:
        return [with_home(chosen)]
    if environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        return []
    project = _uv_project_file()
    files = [project] if project else []
    if sys.platform == "win32":
        homes = [environ.get("APPDATA"), environ.get("PROGRAMDATA")]
    else:
        shared = (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
        homes = [environ.get("XDG_CONFIG_HOME") or "~/.config", *shared, "/etc"]
    candidates = [with_home(home) / "uv" / "uv.toml" for home in homes if home]
    return files + [file for file in candidates if is_readable(file)]


def _uv_project_file() -> Path | None:
    """The nearest file with settings for uv, from the working folder upwards."""
    with suppress(FileNotFoundError):  # The working folder has been deleted.
        for folder in (Path.cwd(), *Path.cwd().parents):
            for name in ("uv.toml", "pyproject.toml"):
                if is_readable(folder / name) and _read_uv_table(folder / name):
                    return folder / name
    return None


def _read_uv_table(path: Path) -> _UvTable | None:
    """None for a pyproject.toml that has nothing for uv. Like uv, this skips a broken one."""
    try:
        data = parse_toml(read_text(path))
        if path.name == "pyproject.toml":
            data = data["tool"]["uv"]
        return _UvTable.model_validate(data)
    except (BadInput, ValueError, LookupError, TypeError) as error:
        if path.name == "pyproject.toml":
            return None
        raise BadInput(
            f"uv's settings in {path} cannot be read.",
            "Fix that file, or name the index with --index-url.",
        ) from error
