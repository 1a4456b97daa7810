"""Write recipes/data/jax-names.json from every release of jax on the package index.

Run it when jax has a new release. Use the newest Python, which can parse all of them.
"""

import gc
import json
import sys
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from packaging.version import Version
from read_jax_release import Function, Module, Namespace, Other, Release

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.jax_names import CONFIG, TABLE, is_private, load_names, runs_in
from jaxbuild.support.errors import JaxbuildError
from jaxbuild.support.progress import Progress
from jaxbuild.tools.context import open_context

_FIRST = Version("0.1")  # 0.0 only reserved the name.


def sources_in(archive: Path, is_wheel: bool) -> dict[str, str]:
    files = {}
    if is_wheel:
        with zipfile.ZipFile(archive) as wheel:
            files = {name: wheel.read(name) for name in wheel.namelist() if _is_module(name)}
    else:
        with tarfile.open(archive) as sdist:
            for member in sdist:
                name = member.name.partition("/")[2]
                if _is_module(name) and (stream := sdist.extractfile(member)):
                    files[name] = stream.read()
    return {name: data.decode().replace("\r\n", "\n") for name, data in files.items()}


def _is_module(path: str) -> bool:
    # The data of jax's own tests is a third of its size.
    return path.startswith("jax/") and path.endswith(".py") and "_test_data/" not in path


class Facts:
    """One module through all releases. Each number has a bit for each release."""

    def __init__(self) -> None:
        self.flags: dict[str, int] = defaultdict(int)
        self.names: dict[str, int] = defaultdict(int)
        self.own: set[str] = set()
        """The names that were ever more than the import of a module, or from another project."""
        self.aliases: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        self.signatures: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))

    def add(self, name: str, module: Module, release: Release, bit: int) -> None:
        self.flags["releases"] |= bit
        if module.is_open:
            self.flags["open"] |= bit
        if module.has_stubs:
            self.flags["stubs"] |= bit
        for member, unresolved in module.names.items():
            value = release.resolve(unresolved)
            if value == Namespace(f"{name}.{member}"):
                continue  # A submodule has its own entry.
            self.names[member] |= bit
            if isinstance(value, Namespace) and (value.name == CONFIG or not is_private(name)):
                self.aliases[member][value.name] |= bit
                self.own.add(member)
            elif isinstance(value, Function) and value.signature is not None and member[0] != "_":
                self.signatures[member][value.signature] |= bit
            if isinstance(value, Function) or value == Other():
                self.own.add(member)


class Table:
    def __init__(self) -> None:
        self.releases: list[str] = []
        self.modules: dict[str, Facts] = defaultdict(Facts)
        self.replacements: dict[str, str] = {}

    def add(self, version: Version, release: Release) -> None:
        """Oldest first, so that a later deprecation has the last word."""
        bit = 1 << len(self.releases)
        self.releases.append(str(version))
        for name, module in release.modules.items():
            self.modules[name].add(name, module, release, bit)
            self.replacements |= _replacements(name, module, release)

    def as_json(self) -> str:
        """With a line for each fact, so that a new release gives a short diff."""
        document = {
            "schema": 1,
            "releases": " ".join(self.releases),
            "replacements": self.replacements,
            "modules": {name: self._entry(name) for name in self.modules},
        }
        return json.dumps(document, indent=0, separators=(",", ":"), sort_keys=True) + "\n"

    def _entry(self, module: str) -> dict[str, Any]:
        facts = self.modules[module]
        names, signatures = facts.names, facts.signatures
        if is_private(module):
            # Nobody imports `functools` from a private module of jax, though many take jaxlib's
            # names from its `lib`. Only parameters that have changed are worth their space.
            if not module.startswith("jax._src.lib"):
                kept = facts.own | {name for name in names if f"{module}.{name}" in self.modules}
                names = {name: bits for name, bits in names.items() if name in kept}
            signatures = {name: each for name, each in signatures.items() if len(each) > 1}
        grouped = defaultdict(list)
        for name in sorted(names):
            if not (name.startswith("__") and name.endswith("__")) or "version" in name:
                grouped[self._ranges(names[name])].append(name)
        entry: dict[str, Any] = {key: self._ranges(bits) for key, bits in facts.flags.items()}
        entry["names"] = {ranges: " ".join(group) for ranges, group in grouped.items()}
        entry["aliases"] = self._by_range(facts.aliases)
        entry["signatures"] = self._by_range(signatures)
        return {key: value for key, value in entry.items() if value}

    def _by_range(self, values: Mapping[str, Mapping[str, int]]) -> dict[str, str]:
        described = {}
        for name, variants in values.items():
            parts = [f"{self._ranges(bits)}:{value}" for value, bits in variants.items()]
            described[name] = ";".join(parts)
        return described

    def _ranges(self, bits: int) -> str:
        ranges = []
        for first, last in runs_in(bits):
            end = "" if last == len(self.releases) - 1 else self.releases[last]
            ranges.append(f"{self.releases[first]}-{end}")
        return ",".join(ranges)


def _replacements(name: str, module: Module, release: Release) -> dict[str, str]:
    found = {}
    messages = {name: module.warning}
    for member, unresolved in module.names.items():
        value = release.resolve(unresolved)
        if isinstance(value, Function) and not is_private(f"{name}.{member}"):
            messages[f"{name}.{member}"] = value.warning
            for old, new in value.renamed:
                found[f"{name}.{member}({old}=)"] = f"{name}.{member}({new}=)"
    for member, (message, _) in module.deprecated.items():
        messages[f"{name}.{member}"] = message
    for deprecated, message in messages.items():
        if message and (replacement := release.replacement_in(message, deprecated)):
            found[deprecated] = replacement
    return found


def one_file_each(files: Iterable[Artifact]) -> dict[Version, Artifact]:
    """A wheel where there is one. Yanked releases count too, because a pin still gets them."""
    chosen = {}
    for file in sorted(files, key=lambda file: (file.version, file.is_wheel)):
        if file.version >= _FIRST and not (file.version.is_prerelease or file.version.local):
            chosen[file.version] = file
    return chosen


def main() -> None:
    gc.disable()  # Searching millions of syntax nodes for garbage would double the time.
    table = Table()
    with open_context(Progress(), None, (), offline=False) as context:
        files = one_file_each(context.fetcher.indexes.files("jax"))
        known = load_names().releases if TABLE.exists() else ()
        if lost := [str(version) for version in known if version not in files]:
            sys.exit(f"The table would lose jax {', '.join(lost)}, which this index lacks.")
        for version, file in files.items():
            print(version, "" if version in known else "is new", flush=True)
            table.add(version, Release(sources_in(context.fetcher.fetch(file), file.is_wheel)))
    TABLE.write_text(table.as_json(), encoding="utf-8", newline="\n")


if __name__ == "__main__":
    try:
        main()
    except JaxbuildError as error:
        sys.exit(f"{error.message}\n{error.remedy}")
