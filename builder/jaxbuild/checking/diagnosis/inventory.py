"""What an environment holds, read from its files, and the commands that would change it."""

import csv
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.support.host import Host
from jaxbuild.support.text import parse_json, quote
from jaxbuild.tools.known_failures import filled, load_failures

_METADATA_FOLDER = re.compile(r"site-packages/([^/]+\.(?:dist|egg)-info)\b")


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
    modules: tuple[str, ...] = field(default=(), repr=False)
    """A warning becomes the cause if the traceback leads to one of these."""

    def as_json(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "modules"}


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
        return f"{self.name} {self.version}" + " (from conda)" * self.is_condas

    @property
    def site(self) -> Path:
        return self.folder.parent

    @property
    def pin(self) -> str:
        return f"{self.name}=={self.version}"

    @property
    def is_condas(self) -> bool:
        return self.conda is not None and self.conda.folder_name == self.folder.name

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
        return {row[0]: int(row[2]) for row in rows if len(row) == 3 and row[2].isdigit()}

    @cached_property
    def code(self) -> list[str]:
        """The files that an import can need. Slim images delete the others, and tests."""
        return [path for path in self.sizes if is_code(path)]

    @cached_property
    def missing(self) -> list[str]:
        return [path for path in self.code if not (self.site / path).is_file()]

    @cached_property
    def changed(self) -> list[str]:
        present = (path for path in self.code if (self.site / path).is_file())
        return [path for path in present if (self.site / path).stat().st_size != self.sizes[path]]

    @property
    def modules(self) -> list[str]:
        """The names by which it is imported, apart from namespaces that it shares."""
        found = (re.fullmatch(r"(\w+)(?:/__init__)?\.py", path) for path in self.code)
        return [match[1] for match in found if match]


def is_code(path: str) -> bool:
    return bool(re.search(r"\.(py|pyd|dll|dylib|so(\.\d+)*)$", path)) and not re.search(
        r"^\.\./|(^|/)(tests?|_?examples|docs?)/", path
    )


@dataclass(frozen=True)
class Inventory:
    interpreter: Path
    host: Host
    own_sites: Sequence[Path]
    variables: Mapping[str, str]
    """The user's environment variables."""

    @cached_property
    def python_path(self) -> list[Path]:
        folders = self.variables.get("PYTHONPATH", "").split(os.pathsep)
        found = [Path(folder).absolute() for folder in folders if folder]
        # Path.is_dir raises for a folder inside one that the user may not read.
        return [f for f in found if os.path.isdir(f) and f not in self.own_sites]  # noqa: PTH112

    @property
    def sites(self) -> list[Path]:
        return [*self.python_path, *self.own_sites]

    @cached_property
    def copies(self) -> dict[str, list[Copy]]:
        """By project, with the copy that Python imports first."""
        found: dict[str, list[Copy]] = defaultdict(list)
        for site in dict.fromkeys(site.resolve() for site in self.sites):
            here = defaultdict(list)
            for folder in sorted((*site.glob("*.dist-info"), *site.glob("*.egg-info"))):
                if copy := self._copy_in(folder):
                    here[copy.name].append(copy)
            for name, copies in here.items():
                if len(copies) > 1:  # The one that was installed last has overwritten the others.
                    copies.sort(key=lambda copy: len(copy.missing + copy.changed))
                found[name] += copies
        return dict(found)

    @cached_property
    def current(self) -> dict[str, Copy]:
        return {name: copies[0] for name, copies in self.copies.items()}

    def is_doubled(self, name: str) -> bool:
        """Whether the copy that is imported shares its folder with another version."""
        copies = self.copies.get(name, [])
        return len({copy.version for copy in copies if copy.site == copies[0].site}) > 1

    def _copy_in(self, folder: Path) -> Copy | None:
        name = _project_of(folder.name)
        try:
            version = Version(metadata.Distribution.at(folder).metadata["Version"])
        except (ValueError, TypeError, KeyError, OSError):
            return None  # It is damaged, or of long ago. Either way no installer counts it.
        in_conda = self.conda_prefix and folder.is_relative_to(self.conda_prefix)
        return Copy(name, version, folder, self._conda_records.get(name) if in_conda else None)

    @cached_property
    def conda_prefix(self) -> Path | None:
        folders = (folder.resolve() for folder in self.interpreter.parents[:2])
        return next((folder for folder in folders if (folder / "conda-meta").is_dir()), None)

    @cached_property
    def _conda_records(self) -> dict[str, CondaRecord]:
        records = {}
        for path in self.conda_prefix.glob("conda-meta/*.json") if self.conda_prefix else ():
            with suppress(OSError, ValueError, KeyError, TypeError):
                record = parse_json(path.read_bytes())
                for folder in set(_METADATA_FOLDER.findall("\n".join(record["files"]))):
                    found = CondaRecord(record["name"], record["version"], folder)
                    records[_project_of(folder)] = found
        return records

    def pip(self, verb: str, *words: str) -> str:
        """An environment that uv made has no pip."""
        if "pip" not in self.current:
            return quote(["uv", "pip", verb, "--python", self.interpreter, *words])
        return quote([self.interpreter, "-m", "pip", verb, *["-y"] * (verb == "uninstall"), *words])

    def conda(self, verb: str, *words: str) -> str:
        program = next(filter(shutil.which, ("conda", "mamba", "micromamba")), "conda")
        return quote([program, verb, "-y", "-p", str(self.conda_prefix), *words])

    def reinstall(self, *copies: Copy) -> str:
        if all(copy.is_condas for copy in copies):
            records = [f"{copy.conda.name}=={copy.conda.version}" for copy in copies if copy.conda]
            return self.conda("install", "--force-reinstall", *records)
        # No index has a version with a local label.
        links = ["--find-links", "FOLDER_OF_ITS_WHEEL"] * any(
            copy.version.local is not None for copy in copies
        )
        return self.pip(
            "install", "--force-reinstall", "--no-deps", *links, *(c.pin for c in copies)
        )

    def set_variable(self, name: str, value: str = "") -> str:
        if self.host.os == "win":
            return f'set "{name}={value}"'
        return f"export {name}={quote([value])}" if value else f"unset {name}"


def _project_of(folder_name: str) -> str:
    return canonicalize_name(Path(folder_name).stem.partition("-")[0])
