"""What a project asks for, sorted into what the set gives, what we build, and what uv resolves.

A line that needs no special care goes to uv as it was written.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.formats.artifacts import Artifact, local_path
from jaxbuild.formats.catalog.env_rules import env_rules
from jaxbuild.formats.privacy import hide_private
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import with_home
from jaxbuild.support.text import read_text
from jaxbuild.support.urls import check_address

PROJECT = "the project"

_SHORT_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-f": "--find-links",
    "-i": "--index-url",
}
_PLACES = ("--find-links", "--index-url", "--extra-index-url")
_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_LINKS_AFTER = re.compile(r"\s(?:-f|--find-links|--extra-index-url)[\s=]+\S+")
_HASH = re.compile(r"\s--hash[\s=]+(\w+):(\w+)")
_NAMED_PLACE = re.compile(r"([\w.-]+)\s*(\[[^\]]*\])?\s*@\s*(.+)")
_WITH_EXTRAS = re.compile(r"(.+?)(\[[^\]/]*\])?")
_URL = re.compile(r"://(?:[^/\s]*@)?([^/\s?#`]+)/[^\s`]*[^\s`.,:;)'\"]")
_COMMIT = re.compile(r"(://[^/]*/.*)@[^@]*$")
_GIT_SCHEMES = ("https", "http", "ssh", "git", "file")
_ARCHIVES = (".whl", ".tar.gz", ".zip")


@dataclass(frozen=True)
class Change:
    """A way in which the environment differs from what was asked for."""

    name: str
    asked: str | None
    """None if it is added."""
    used: str | None
    """None if it is left out."""
    reason: str

    def __str__(self) -> str:
        if self.asked is None:
            return f"{self.used} is added: {self.reason}."
        if self.used is None:
            return f"{self.asked} is left out: {self.reason}."
        return f"{self.asked} becomes {self.used}: {self.reason}."


@dataclass(frozen=True)
class Pin:
    """A requirement on something that the set gives."""

    requirement: Requirement
    by: str = PROJECT

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)

    @property
    def _file_version(self) -> Version | None:
        file = _file_at(self.requirement.url or "")
        return file.version if file.is_of(self.name) else None

    @property
    def versions(self) -> SpecifierSet:
        """Without the label of a build, such as +cuda11.cudnn82."""
        if self._file_version:
            return SpecifierSet(f"=={self._file_version.public}")
        return SpecifierSet(re.sub(r"\+[\w.]+", "", str(self.requirement.specifier)))

    @property
    def names_a_build(self) -> bool:
        return bool(self.requirement.url) or "+" in str(self.requirement.specifier)

    def allows(self, version: Version) -> bool:
        return self.versions.contains(version.public, prereleases=True)

    def __str__(self) -> str:
        """It has no URL, since that may hold credentials."""
        wanted = self.requirement
        extras = f"[{','.join(sorted(wanted.extras))}]" if wanted.extras else ""
        text = f"{self.name}{extras}{wanted.specifier}"
        if self._file_version:
            text += f"=={self._file_version}"
        if wanted.url:
            text += " from a URL"
        return text if self.by == PROJECT else f"{text} (for {self.by})"


@dataclass(frozen=True)
class Source:
    """A project that comes from a folder, a file or a git repository, and not from an index."""

    name: str
    """The folder's or the repository's, if the requirement gives none."""
    place: Path | str = field(repr=False)
    """A path, or a URL as pip takes it."""
    extras: str = ""
    marker: str = ""
    editable: bool = False


@dataclass
class Needs:
    managed: Sequence[str]
    """The projects that the set gives or takes the place of. The first gives its release."""
    without: Collection[str] = ()
    folder: Path | None = None
    """The project's own, unless it is a requirement."""
    code: list[Path] = field(default_factory=list)
    """That folder, unless a lone file was named in it: ~/Downloads is no project."""
    release: Requirement | None = None
    """The project, if it is a requirement."""
    files: list[Path] = field(default_factory=list)
    """Those that were read."""
    requirements: list[str] = field(default_factory=list, repr=False)
    constraints: list[str] = field(default_factory=list, repr=False)
    pins: list[Pin] = field(default_factory=list, repr=False)
    sources: list[Source] = field(default_factory=list)
    places: dict[str, list[str]] = field(default_factory=dict, repr=False)
    """The URLs of indexes and pages, by pip's option."""
    tied: dict[str, list[str]] = field(default_factory=dict, repr=False)
    """For a project that must come from certain indexes, their URLs."""
    hashes: dict[str, set[str]] = field(default_factory=dict)
    """For a project, the sha256 of each file that is allowed."""
    preferred: dict[str, str] = field(default_factory=dict)
    """The versions in the project's own lock."""
    python: SpecifierSet = field(default_factory=SpecifierSet)
    changes: list[Change] = field(default_factory=list)

    @property
    def named(self) -> list[Requirement]:
        """The requirements, without the options among them."""
        return list(filter(None, map(parsed, self.requirements)))

    @property
    def hosts(self) -> set[str]:
        """Of the URLs that the project gives."""
        urls = [source.place for source in self.sources if isinstance(source.place, str)]
        for places in self.places.values():
            urls += places
        return set(map(host_of, urls)) - {""}

    def hide(self, text: str) -> str:
        """Keep only the host of those URLs. No rule could find a token in their paths."""

        def shorten(url: re.Match[str]) -> str:
            return f"://{url[1]}/..." if url[1] in self.hosts else url[0]

        return _URL.sub(shorten, text)

    def tie(self, name: str, index: str | None) -> None:
        if index and name not in (*self.managed, *self.without):
            self.tied.setdefault(name, []).append(index)

    def read(self, path: Path, *, constrains: bool = False) -> None:
        """Add a file in the format of requirements.txt."""
        if path.resolve() in self.files:
            return
        self.files.append(path.resolve())
        for number, line in _logical_lines(read_text(path)):
            try:
                self.add(line, path.parent, constrains=constrains)
            except BadInput as error:
                raise BadInput(f"{path}, line {number}: {error.message}", error.remedy) from error

    def add(self, line: str, base: Path, *, constrains: bool = False) -> None:
        """Add one line of such a file. `base` is the file's folder."""
        line = re.sub(r"\$\{(\w+)\}", _variable, line.strip())
        option = _OPTION.fullmatch(line)
        if option:
            self._add_option(_SHORT_OPTIONS.get(option[1], option[1]), option[2], base, constrains)
            return
        # pip ignores these after a requirement, but guides to JAX have put them there.
        for trailing in _LINKS_AFTER.findall(line):
            self.add(trailing, base)
        hashes = {digest for kind, digest in _HASH.findall(line) if kind == "sha256"}
        line = _unquoted(_HASH.sub("", _LINKS_AFTER.sub("", line)))
        if not parsed(line) and parsed(mended(line)):
            line = mended(line)
        wanted = parsed(line)
        if not wanted or wanted.url or line.endswith(_ARCHIVES):
            name = self._add_by_place(line, base)
        else:
            name = self._add_by_name(wanted, line, constrains)
        if hashes:
            self.hashes.setdefault(name, set()).update(hashes)

    def _add_by_name(self, wanted: Requirement, line: str, constrains: bool) -> str:
        name = canonicalize_name(wanted.name)
        if name in self.managed:
            self.pins.append(Pin(wanted))
        elif name in env_rules().phantoms:
            self.changes.append(Change(name, name, None, "there is no such project"))
        elif constrains:
            self.constraints.append(line)
        else:
            self.requirements.append(line)
        return name

    def _add_option(self, option: str, value: str, base: Path, constrains: bool) -> None:
        value = _unquoted(value)
        if option in ("--requirement", "--constraint"):
            if "://" in value:
                raise BadInput(
                    f"{option} names a URL.", "Download that file, and name it by its path."
                )
            self.read(base / with_home(value), constrains=constrains or option == "--constraint")
        elif option == "--editable":
            self._add_by_place(value, base, editable=True)
        elif option in _PLACES:
            self._add_place(option, value, base)
        elif option != "--require-hashes":  # The hashes that are given are checked in any case.
            self.requirements.append(f"{option} {value}".strip())

    def _add_place(self, option: str, place: str, base: Path) -> None:
        if env_rules().backend_pages.search(place):
            page = f"{option} {place.partition('?')[0].rstrip('/').rpartition('/')[2]}"
            self.changes.append(Change(option, page, None, "the set has jaxlib already"))
        elif "://" in place:
            self.places.setdefault(option, []).append(check_address(place, f"The {option}"))
        else:
            self.places.setdefault(option, []).append(self._path(place, base).as_uri())

    def _add_by_place(self, line: str, base: Path, *, editable: bool = False) -> str:
        """Add a requirement that names a folder, a file or a repository. Returns its name."""
        line, _, marker = re.sub(r"\s+;|;\s+", "\n", line, count=1).partition("\n")
        given, extras, place = _split(line.strip())
        is_remote = place.startswith("git+") or ("://" in place and not place.startswith("file:"))
        path = None if is_remote else self._path(place, base)
        url = path.as_uri() if path else _checked(place)
        file = _file_at(url)
        with suppress(ValueError):
            given = given or file.project
        name = canonicalize_name(given or file.file.removesuffix(".git"))
        ending = f" ; {marker.strip()}" if marker else ""
        if name in self.without:
            return name
        if name in self.managed and (given or is_remote):
            self.pins.append(Pin(_valid(f"{name}{extras} @ {url}{ending}")))
        elif is_remote or (path and os.path.exists(path)):  # noqa: PTH110
            self.sources.append(Source(name, path or url, extras, marker, editable))
        elif given and _is_from_condas_builder(place):
            self.requirements.append(name + extras + ending)
            reason = "its path is of the machine that built it for conda"
            self.changes.append(Change(name, f"{name} from a file", f"the index's {name}", reason))
        else:
            raise BadInput(
                f"'{hide_private(line)}' is neither a requirement, nor a file or folder.",
                "Fix it, or remove it. A git submodule may have to be checked out first.",
            )
        return name

    def _path(self, place: str, base: Path) -> Path:
        """pip starts from where it is run, which is usually the project's folder."""
        relative = local_path(place) or with_home(place)
        for start in (self.folder or base, base):
            if os.path.exists(start / relative):  # noqa: PTH110 (a line may be too long for a path)
                return (start / relative).resolve()
        return (base / relative).absolute()


def parsed(line: str) -> Requirement | None:
    try:
        return Requirement(line)
    except InvalidRequirement:
        return None


def mended(requirement: str) -> str:
    """Old tools took versions such as `>=3.` and `>=1.9.*`, which are now refused."""
    without_dots = re.sub(r"(?<=\d)\.(?=[\s,);]|$)", "", requirement)
    return re.sub(r"([<>]=?\s*[\d.]*\d)\.\*", r"\1", without_dots)


def host_of(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def _valid(line: str) -> Requirement:
    wanted = parsed(line)
    if not wanted:
        raise BadInput(f"'{hide_private(line)}' is not a requirement.", "Write it as for pip.")
    return wanted


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments, and with continued lines joined."""
    pending = ""
    for number, line in enumerate([*text.splitlines(), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if line.endswith("\\"):
            pending += line[:-1]
        elif pending or line:
            yield number, pending + line
            pending = ""


def _split(line: str) -> tuple[str, str, str]:
    """The name if one is given, the extras, and the place."""
    named = _NAMED_PLACE.fullmatch(line)
    if named:
        return named[1], named[2] or "", named[3]
    egg = parse_qs(line.partition("#")[2]).get("egg")
    parts = _WITH_EXTRAS.fullmatch(egg[0] if egg else line)
    if not parts:
        raise BadInput("An option lacks its value.", "Fix that line, or remove it.")
    if egg:
        place = line if "://" in line else line.partition("#")[0]
        return re.split(r"[=<>]|-\d", parts[1])[0], parts[2] or "", place
    return "", parts[2] or "", parts[1]


def _checked(url: str) -> str:
    """In a form that still works. GitHub has closed the unencrypted protocol."""
    url = re.sub(r"^(git\+)?git://github\.com/", "git+https://github.com/", url)
    url = re.sub(r"^git\+(\w+@[\w.-]+):", r"git+ssh://\1/", url)
    address = _COMMIT.sub(r"\1", url.removeprefix("git+").partition("#")[0])
    check_address(address, "The URL", _GIT_SCHEMES if url.startswith("git+") else ("https", "http"))
    return url


def _file_at(url: str) -> Artifact:
    if url.startswith("git+"):
        url = _COMMIT.sub(r"\1", url.partition("#")[0])
    return Artifact(unquote(urlsplit(url).path).rstrip("/").rpartition("/")[2], None)


def _is_from_condas_builder(place: str) -> bool:
    """`pip freeze` prints such a path for each package that conda has installed."""
    return bool(re.match(r"file:.*/work(/dist/[^/]+)?(#.*)?$", place))


def _unquoted(text: str) -> str:
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", text.strip())


def _variable(found: re.Match[str]) -> str:
    return os.environ.get(found[1], found[0])
