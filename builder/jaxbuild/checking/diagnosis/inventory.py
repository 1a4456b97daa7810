"""What an environment holds, read from its files, and the commands that would change it."""

import csv
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import date
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

from jaxbuild.formats.artifacts import local_path
from jaxbuild.formats.catalog.checks import IssueRule
from jaxbuild.formats.catalog.documents import RECIPES, read_toml, validate
from jaxbuild.formats.catalog.fields import Document, Model
from jaxbuild.support.host import Host
from jaxbuild.support.text import parse_json
from jaxbuild.support.wording import quote
from jaxbuild.tools.known_failures import filled, load_failures

_METADATA_FOLDER = re.compile(r"site-packages/([^/]+\.(?:dist|egg)-info)\b")
_CODE_SUFFIX = re.compile(r"\.(py|pyd|dll|dylib|so(\.\d+)*)$")
_NEVER_IMPORTED = re.compile(r"^\.\./|(^|/)(tests?|_?examples|docs?)/")


class _FirstUse(Model):
    probes: dict[str, str]
    variables: tuple[str, ...]
    withheld: tuple[str, ...]
    env: dict[str, str]
    harmless: tuple[str, ...]


class _Remedies(Model):
    held: tuple[str, ...]
    never_tried: tuple[str, ...]


class _Unpatched(IssueRule):
    patch: str


class _Knowledge(Document):
    """recipes/data/environment.toml, which explains each key."""

    rivals: tuple[tuple[str, ...], ...]
    library_version: str
    first_use: _FirstUse
    remedies: _Remedies
    unpatched: dict[str, _Unpatched]


@cache
def load_knowledge() -> _Knowledge:
    path = RECIPES / "data" / "environment.toml"
    return validate(_Knowledge, read_toml(path), path)


@dataclass(frozen=True)
class Wish:
    """Requirements that might cure a problem, if they can be met."""

    requirements: tuple[str, ...]
    before: date | None = None
    """Versions that were published after this day are passed over."""
    release: Version | None = None
    """The release of the project that it asks for, if that is not the installed one."""
    advice: str = ""
    """What to add to its remedy."""

    @property
    def names(self) -> set[str]:
        return {canonicalize_name(Requirement(line).name) for line in self.requirements}


@dataclass(frozen=True)
class Problem:
    name: str
    """The name of a failure in the catalogue, or of a patch."""
    cause: str
    remedy: str
    fails: bool = True
    """Otherwise it is a warning: many environments work in spite of it."""
    evidence: str = ""
    """The end of the output that shows it."""
    verified: str | None = None
    """`resolved` if uv has resolved the remedy's command, and `tried` if a trial then passed."""
    modules: tuple[str, ...] = field(default=(), repr=False)
    """A warning becomes the cause if the traceback leads to one of these."""
    wishes: tuple[Wish, ...] = field(default=(), repr=False)
    """The best first."""
    broken: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The projects that a remedy must make importable, each with the module that fails."""
    culprit: str | None = field(default=None, repr=False)
    """The project that does not fit."""
    missing: str | None = field(default=None, repr=False)
    """The name that it needs, and that jax lacks."""
    checks: tuple[str, ...] = field(default=(), repr=False)
    """The names of the failed checks that it accounts for."""
    is_in_metadata: bool = field(default=False, repr=False)
    """Then meeting the requirements cures it, whatever else is wrong."""

    def as_json(self) -> dict[str, object]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.repr}


def problem(
    kind: str, *, fails: bool = True, modules: Iterable[str] = (), **values: object
) -> Problem:
    failure = load_failures()[kind]
    cause, remedy = filled(failure.cause, values), filled(failure.remedy, values)
    return Problem(kind, cause, remedy, fails, modules=tuple(modules))


@dataclass(frozen=True)
class CondaRecord:
    """conda's own note of a Python package that it installed."""

    name: str
    version: str
    folder_name: str


@dataclass(frozen=True)
class Copy:
    """One installed copy of a project."""

    name: str
    version: Version
    folder: Path
    """Its dist-info or egg-info."""
    conda: CondaRecord | None
    """What conda has installed of the same project in the same place."""

    def __str__(self) -> str:
        if self.is_from_conda:
            return f"{self.name} {self.version} (from conda)"
        return f"{self.name} {self.version}"

    @property
    def site(self) -> Path:
        return self.folder.parent

    @property
    def pin(self) -> str:
        return f"{self.name}=={self.version}"

    @property
    def is_from_conda(self) -> bool:
        return self.conda is not None and self.conda.folder_name == self.folder.name

    @property
    def is_from_an_index(self) -> bool:
        """If not, an index's project of that name may be another one, or lack the user's work."""
        is_direct = (self.folder / "direct_url.json").exists() or self.folder.suffix == ".egg-info"
        return not (is_direct or self.is_from_conda or self.version.local)

    @property
    def origin(self) -> str:
        """What installs it again: the folder that it came from, or else its pin."""
        with suppress(ValueError, KeyError, TypeError):
            folder = local_path(parse_json(self.read("direct_url.json"))["url"])
            if folder:
                return str(folder)
        return self.pin

    def meets(self, versions: SpecifierSet) -> bool:
        if versions.contains(self.version, prereleases=True):
            return True
        # Builds from source call themselves development versions of their release.
        return versions.contains(self.version.base_version, prereleases=True)

    @property
    def extras(self) -> list[str]:
        return metadata.Distribution.at(self.folder).metadata.get_all("Provides-Extra") or []

    def read(self, file: str) -> str:
        with suppress(OSError):
            return (self.folder / file).read_text(encoding="utf-8", errors="replace")
        return ""

    @cached_property
    def requirements(self) -> list[Requirement]:
        found = []
        for line in metadata.Distribution.at(self.folder).requires or ():
            with suppress(InvalidRequirement):
                found.append(Requirement(line))
        return found

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The files in its RECORD. `Distribution.files` would leave out those that are missing."""
        rows = csv.reader(self.read("RECORD").replace("\0", "").splitlines())
        sizes = {}
        for row in rows:
            if len(row) != 3:
                continue
            path, _, size = row
            if size.isdigit():
                sizes[path] = int(size)
        return sizes

    @cached_property
    def code(self) -> list[str]:
        """The files that an import can need. Slim images delete the others, and tests."""
        return [path for path in self.sizes if is_code(path)]

    @cached_property
    def missing(self) -> list[str]:
        return [path for path in self.code if not (self.site / path).is_file()]

    @cached_property
    def changed(self) -> list[str]:
        found = []
        for path in self.code:
            file = self.site / path
            if file.is_file() and file.stat().st_size != self.sizes[path]:
                found.append(path)
        return found

    @property
    def modules(self) -> list[str]:
        """The names by which it is imported, apart from namespaces that it shares."""
        names = []
        for path in self.code:
            match = re.fullmatch(r"(\w+)(?:/__init__)?\.py", path)
            if match:
                names.append(match[1])
        return names


def is_code(path: str) -> bool:
    return bool(_CODE_SUFFIX.search(path)) and not _NEVER_IMPORTED.search(path)


@dataclass(frozen=True)
class Inventory:
    interpreter: Path
    host: Host
    own_sites: Sequence[Path]
    variables: Mapping[str, str]
    """The user's environment variables."""

    @cached_property
    def python_path(self) -> list[Path]:
        folders = []
        for entry in self.variables.get("PYTHONPATH", "").split(os.pathsep):
            if not entry:
                continue
            folder = Path(entry).absolute()
            # Path.is_dir raises for a folder inside one that the user may not read.
            if os.path.isdir(folder) and folder not in self.own_sites:  # noqa: PTH112
                folders.append(folder)
        return folders

    @property
    def sites(self) -> list[Path]:
        return [*self.python_path, *self.own_sites]

    @cached_property
    def copies(self) -> dict[str, list[Copy]]:
        """By project, with the copy that Python imports first."""
        found: dict[str, list[Copy]] = defaultdict(list)
        seen = set()
        for site in self.sites:
            real_site = site.resolve()
            if real_site in seen:
                continue
            seen.add(real_site)
            for name, copies in self._copies_in(real_site).items():
                found[name] += copies
        return dict(found)

    def _copies_in(self, site: Path) -> dict[str, list[Copy]]:
        found = defaultdict(list)
        for folder in sorted((*site.glob("*.dist-info"), *site.glob("*.egg-info"))):
            copy = self._read_copy(folder)
            if copy:
                found[copy.name].append(copy)
        for copies in found.values():
            if len(copies) > 1:  # The one that was installed last has overwritten the others.
                copies.sort(key=lambda copy: len(copy.missing + copy.changed))
        return found

    @cached_property
    def current(self) -> dict[str, Copy]:
        return {name: copies[0] for name, copies in self.copies.items()}

    def is_doubled(self, name: str) -> bool:
        """Whether the copy that is imported shares its folder with another version."""
        copies = self.copies.get(name, [])
        versions = {copy.version for copy in copies if copy.site == copies[0].site}
        return len(versions) > 1

    def _read_copy(self, folder: Path) -> Copy | None:
        name = _project_of(folder.name)
        try:
            version = Version(metadata.Distribution.at(folder).metadata["Version"])
        except (ValueError, TypeError, KeyError, OSError):
            return None  # It is damaged, or of long ago. Either way no installer counts it.
        conda = None
        if self.conda_prefix and folder.is_relative_to(self.conda_prefix):
            conda = self._conda_records.get(name)
        return Copy(name, version, folder, conda)

    @cached_property
    def conda_prefix(self) -> Path | None:
        for parent in self.interpreter.parents[:2]:
            folder = parent.resolve()
            if (folder / "conda-meta").is_dir():
                return folder
        return None

    @cached_property
    def _conda_records(self) -> dict[str, CondaRecord]:
        if not self.conda_prefix:
            return {}
        records = {}
        for path in self.conda_prefix.glob("conda-meta/*.json"):
            with suppress(OSError, ValueError, KeyError, TypeError):
                record = parse_json(path.read_bytes())
                for folder in set(_METADATA_FOLDER.findall("\n".join(record["files"]))):
                    found = CondaRecord(record["name"], record["version"], folder)
                    records[_project_of(folder)] = found
        return records

    def requirements_of(self, copy: Copy, extra: str = "") -> Iterator[Requirement]:
        """Those that apply to this Python: its plain ones, or else those of an extra."""
        python = self.host.python.number
        markers = {"python_version": python, "python_full_version": f"{python}.99", "extra": extra}
        for requirement in copy.requirements:
            if not requirement.marker:
                if not extra:
                    yield requirement
                continue
            try:
                applies = requirement.marker.evaluate(markers)
            except (ValueError, KeyError):  # A marker that cannot be evaluated.
                continue
            if applies:
                yield requirement

    def lacking_for(self, copy: Copy) -> list[str]:
        """What it requires, itself or through other packages, that is not installed at all."""
        lacking = []
        needed = [copy]
        for owner in needed:  # The list grows until it holds every dependency.
            for line in self.requirements_of(owner):
                found = self.current.get(canonicalize_name(line.name))
                if not found and not line.url:
                    lacking.append(f"{line.name}{line.specifier}")
                elif found and found not in needed:
                    needed.append(found)
        return list(dict.fromkeys(lacking))

    @property
    def has_pip(self) -> bool:
        return "pip" in self.current

    def separate(self, copy: Copy) -> str:
        """The command that makes a new environment for this package."""
        return quote(["jaxbuild", "env", copy.origin, "--out", f"{copy.name}-env"])

    def pip(self, verb: str, *words: str) -> str:
        """An environment that uv made has no pip. If uv is not on PATH, jaxbuild's own serves."""
        if not self.has_pip:
            uv = "uv" if shutil.which("uv") else find_uv_bin()
            return quote([uv, "pip", verb, "--python", self.interpreter, *words])
        if verb == "uninstall":
            words = ("-y", *words)
        return quote([self.interpreter, "-m", "pip", verb, *words])

    def conda(self, verb: str, *words: str) -> str:
        return quote([_conda_program(), verb, "-y", "-p", str(self.conda_prefix), *words])

    def reinstall(self, *copies: Copy) -> str:
        if all(copy.is_from_conda for copy in copies):
            records = [f"{copy.conda.name}=={copy.conda.version}" for copy in copies if copy.conda]
            return self.conda("install", "--force-reinstall", *records)
        options = ["--force-reinstall", "--no-deps"]
        # No index has a version with a local label.
        if any(copy.version.local is not None for copy in copies):
            options += ["--find-links", "FOLDER_OF_ITS_WHEEL"]
        pins = [copy.pin for copy in copies]
        return self.pip("install", *options, *pins)

    def set_variable(self, name: str, value: str = "") -> str:
        if self.host.os == "win":
            return f'set "{name}={value}"'
        if not value:
            return f"unset {name}"
        return f"export {name}={quote([value])}"


def _conda_program() -> str:
    for program in ("conda", "mamba", "micromamba"):
        if shutil.which(program):
            return program
    return "conda"


def _project_of(folder_name: str) -> str:
    return canonicalize_name(Path(folder_name).stem.partition("-")[0])
