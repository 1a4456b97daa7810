"""Which releases of jax some code fits, and the lines that break on the others."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from jaxbuild.checking.compat.sources import files_in, read_source
from jaxbuild.checking.compat.uses import Scanner, Use
from jaxbuild.formats.jax_names import Releases, load_names
from jaxbuild.support.errors import BadInput


@dataclass(frozen=True)
class Breakage:
    """A line that fails on one release."""

    file: Path
    cell: int | None
    """In a notebook. The line is then counted within the cell."""
    line: int
    name: str
    is_module: bool
    """The line imports it as a module. An attribute of the same name may be left."""
    on_import: bool
    """Otherwise it fails only when the function or script around it is run."""
    removed_in: Version | None
    added_in: Version | None
    replacement: str | None


@dataclass
class Fit:
    uses: list[tuple[Path, Use]] = field(default_factory=list)
    """The places that fail in some release."""
    unknown: list[tuple[Path, Use]] = field(default_factory=list)
    """Names that no release has, in code that may never be called. They rule out no release."""
    mentioned: set[str] = field(default_factory=set)
    """Every name of jax that the code has."""
    files: int = 0
    """How many were read, whole or in part."""
    unread: dict[Path, str] = field(default_factory=dict)
    """The files that could not be read whole, and why."""

    @property
    def uses_jax(self) -> bool:
        return bool(self.mentioned)

    @cached_property
    def releases(self) -> list[Version]:
        """Those on which no line breaks, oldest first."""
        return _without(use.fails_in for _, use in self.uses)

    @cached_property
    def importable(self) -> list[Version]:
        """Those on which no line breaks when its file is imported."""
        return _without(use.fails_in for _, use in self.uses if use.on_import)

    @cached_property
    def closest(self) -> list[Version]:
        """Those that lack the fewest names on import, and then the fewest names in all."""
        if self.releases:
            return self.releases
        table = load_names()
        costs = {}
        for release in table.releases:
            bit = table.bit(release)
            failing = [use for _, use in self.uses if use.fails_in & bit]
            on_import = {use.reference.parts for use in failing if use.on_import}
            costs[release] = (len(on_import), len({use.reference.parts for use in failing}))
        lowest = min(costs.values())
        return [release for release, cost in costs.items() if cost == lowest]

    def problems(self, release: Version) -> list[Breakage]:
        """By file and line. `release` must be one of the table's."""
        bit = load_names().bit(release)
        found = [_breakage(file, use, release) for file, use in self.uses if use.fails_in & bit]
        return sorted(dict.fromkeys(found), key=lambda each: (each.file, each.cell or 0, each.line))


def fit_of(paths: Iterable[Path], *, parse_all: bool = False) -> Fit:
    """Of Python files, notebooks and folders. A file that cannot be read is named in `unread`.

    Only with `parse_all` are the files parsed that never import jax.
    """
    fit = Fit()
    uses = []
    assigned: set[str] = set()
    files: dict[str, Path] = {}
    for path in paths:
        for file in files_in(path, fit.unread):
            files.setdefault(os.path.realpath(file), file)
    for file in files.values():
        scanner = Scanner(load_names())
        try:
            source = read_source(file, parse_all)
            scanner.run(source.cells)
        except BadInput as error:
            fit.unread[file] = error.message.removesuffix(".")
            continue
        except RecursionError:
            fit.unread[file] = "It is nested too deeply"
            continue
        if source.fault:
            fit.unread[file] = source.fault
        fit.files += bool(source.cells or not source.fault)
        uses += [(file, use) for use in scanner.uses]
        fit.mentioned |= scanner.mentioned
        assigned |= scanner.assigned
    for file, use in uses:
        if use.name in assigned:
            continue
        says_nothing = not (use.having or use.on_import or use.name.endswith(")"))
        (fit.unknown if says_nothing else fit.uses).append((file, use))
    return fit


def together(fits: Iterable[Fit]) -> Fit:
    whole = Fit()
    for fit in fits:
        whole.uses += fit.uses
        whole.unknown += fit.unknown
        whole.mentioned |= fit.mentioned
        whole.files += fit.files
        whole.unread |= fit.unread
    return whole


def _without(failures: Iterable[Releases]) -> list[Version]:
    table = load_names()
    left = table.everything
    for failing in failures:
        left &= ~failing
    return table.versions(left)


def _breakage(file: Path, use: Use, release: Version) -> Breakage:
    table = load_names()
    history = table.history_of(use.name, use.having)
    # A whole module may be gone, while upstream names a replacement for each thing in it.
    names = [use.name]
    parts = use.reference.parts
    if not use.name.endswith(")"):
        names = [".".join(parts[:end]) for end in range(len(parts), use.name.count("."), -1)]
    replacements = (table.replacement(name, release) for name in names)
    replacement = next(filter(None, replacements), None)
    removed_in, added_in = history.removed_in(release), history.added_in(release)
    is_module = use.name.count(".") < use.reference.modules and not use.name.endswith(")")
    place = (file, use.cell, use.line)
    return Breakage(*place, use.name, is_module, use.on_import, removed_in, added_in, replacement)
