"""What some code needs: the names of jax that it uses, and the modules that it imports."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from jaxbuild.checking.compat.dependents import dependents_in
from jaxbuild.checking.compat.fit import Fit, fit_of
from jaxbuild.checking.compat.sources import files_in
from jaxbuild.checking.diagnosis.inventory import Inventory
from jaxbuild.formats.jax_names import load_names


@dataclass(frozen=True)
class Code:
    """It is read when it is first asked about, and never run."""

    paths: Sequence[Path] = ()
    only_imports: bool = False
    """Whether to pass over functions. A project calls few of those that its packages have."""

    @cached_property
    def _fit(self) -> Fit:
        return fit_of(self.paths)

    def missing_in(self, release: Version) -> set[str]:
        """A release that is newer than the table counts as the last one there."""
        if not self._fit.uses:
            return set()
        table = load_names()
        known = [each for each in table.releases if each <= release]
        bit = table.bit(max(known, default=table.releases[0]))
        failing = [use for _, use in self._fit.uses if use.fails_in & bit]
        return {use.name for use in failing if use.on_import or not self.only_imports}

    def broken_by(self, release: Version, usual: Version) -> set[str]:
        """A name that the usual release lacks too is in code that nobody ran."""
        return self.missing_in(release) - self.missing_in(usual)

    def imports_among(self, modules: Collection[str]) -> dict[str, Path]:
        """Those that a file imports under no condition, each with the first such file."""
        pattern = re.compile(rb"^(?:import|from) +(\w+)", re.MULTILINE)
        found: dict[str, Path] = {}
        for path in self.paths:
            for file in files_in(path, {}):
                with suppress(OSError):
                    for module in map(bytes.decode, pattern.findall(file.read_bytes())):
                        found.setdefault(module, file)
        return {module: file for module, file in found.items() if module in modules}


def code_of_packages(inventory: Inventory) -> Code:
    """Of those that use jax. An editable project counts as the user's own code."""
    files: list[Path] = []
    for dependent in dependents_in(inventory):
        files += [file for file in dependent.files if file.is_relative_to(dependent.copy.site)]
    return Code(files, only_imports=True)
