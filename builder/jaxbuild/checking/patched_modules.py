"""The check that each module which a patch added, renamed or edited can still be imported.

A module that also fails in the unpatched wheel does not fail the check. Neither does a new module
that needs a package which is not installed. If there is no unpatched wheel, as in a build from
source, any other failed import fails it. `smoke --env` does not run it.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field

from jaxbuild.checking.grading import ProbeLine, findings_in
from jaxbuild.checking.testbeds import Testbed
from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.checks import Probe
from jaxbuild.formats.catalog.patches import SOURCE_PREFIX, Patch
from jaxbuild.formats.report import Check
from jaxbuild.formats.wheel_set import WheelSet
from jaxbuild.support.errors import DownloadFailed
from jaxbuild.support.wording import some
from jaxbuild.target.driver import Job, JobResult, Outcome
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.patching.edits import paths_named
from jaxbuild.tools.patching.notices import split_notices
from jaxbuild.tools.wheels.wheel import Wheel

NAME = "patched-modules"
_STOCK = f"{NAME} stock"
_MODULE = re.compile(r"(?:[^/]+\.data/(?:pure|plat)lib/)?((?:\w+/)*?\w+)(?:/__init__)?\.py")
_MISSING = re.compile(r"ModuleNotFoundError: No module named '(\w+)'")


@dataclass(frozen=True)
class PatchedModules:
    modules: dict[str, bool] = field(default_factory=dict)
    """For each, whether one of the `stock` wheels has it too."""
    stock: Annotated[list[Path], Field(exclude=True)] = field(default_factory=list)
    """The wheels that were patched, where they can be had."""
    packages: set[str] = field(default_factory=set)
    """The top-level names in the patched wheels."""

    @classmethod
    def find(cls, wheel_set: WheelSet, fetcher: Fetcher) -> Self:
        found = cls()
        for file in wheel_set.wheels:
            if file.is_ours:
                with Wheel(file.path) as wheel:
                    found._add(wheel, _fetched(file.stock, fetcher), wheel_set.carried_patches)
        return found

    def _add(self, wheel: Wheel, stock: Path | None, patches: Sequence[Patch]) -> None:
        names = {}
        for path in wheel.paths():
            module = _MODULE.fullmatch(path)
            if module:
                names[path] = module[1]
        self.packages.update(name.partition("/")[0] for name in names.values())
        if stock:
            self.stock.append(stock)
            with Wheel(stock) as before:
                old = before.record
            changed = {path for path in names if wheel.record.get(path) != old.get(path)}
        else:  # An edited file says so itself. Only its patch knows of an added one.
            old = {}
            changed = _named_by_patches(wheel, patches)
            changed |= {path for path in names if split_notices(wheel.read(path))[1]}
        for path in sorted(changed & names.keys()):
            if not path.endswith("__main__.py"):  # Importing it would run a program.
                self.modules[names[path].replace("/", ".")] = path in old

    def jobs(self, bed: Testbed) -> list[Job]:
        if not self.modules:
            return []
        job = bed.probe_job(NAME, Probe(script="probe_imports.py", reports=tuple(self.modules)))
        wheels = {f"JAXBUILD_STOCK_{n}": str(path) for n, path in enumerate(self.stock)}
        if not wheels:
            return [job]
        return [job, replace(job, name=_STOCK, inputs=wheels, unless_passed=NAME)]

    def grade(self, bed: Testbed, outcome: Outcome) -> list[Check]:
        if not self.modules:
            return []
        return [bed.grader.on_the_cpu(self._line(outcome.results), "import")]

    def _line(self, results: Mapping[str, JobResult]) -> ProbeLine:
        """A module may fail as it does on stock, or if it is new and needs an optional package."""
        modules = tuple(self.modules)
        lines = findings_in(results[NAME], NAME, modules)
        if results[NAME].returncode == 1 and any(lines[m].status == "failed" for m in modules):
            lines.pop(NAME, None)  # The exit code says nothing more.
        stock = findings_in(results[_STOCK], NAME, modules) if _STOCK in results else {}
        imported, excused, broken = [], [], []
        for name, line in lines.items():
            missing = _MISSING.match(line.detail)
            optional = missing and missing[1] not in self.packages
            before = stock.get(name) if self.modules.get(name) else None
            if line.status == "passed":
                imported.append(name)
            elif line.status == "not-run":
                excused.append(f"{name} ({line.detail})")
            elif before and before.status == "failed" and (optional or _are_alike(before, line)):
                excused.append(f"{name} (it fails without the patches too)")
            elif not self.modules.get(name) and missing and optional:
                excused.append(f"{name} (it needs {missing[1]})")
            else:
                broken.append(f"{name}: {line.detail}")
        if broken:
            remedy = "Fix the patch that changes this module, or leave it out with --skip-patch."
            return ProbeLine(name=NAME, status="failed", detail="; ".join(broken), remedy=remedy)
        parts = []
        if imported:
            parts.append(f"imported {some(imported, 6)}")
        if excused:
            parts.append(f"not imported: {', '.join(excused)}")
        detail = "; ".join(parts)
        if not imported:
            return ProbeLine(name=NAME, status="not-run", detail=detail)
        return ProbeLine(name=NAME, status="passed", detail=detail)


def _named_by_patches(wheel: Wheel, patches: Sequence[Patch]) -> set[str]:
    paths: set[str] = set()
    for patch in patches:
        for edit in patch.spec.edits:
            edits_source = edit.target.startswith(SOURCE_PREFIX)
            applies = edits_source or edit in patch.edits_for(wheel.name, wheel.version)
            if applies and edit.kind != "rewrite":
                paths.update(paths_named(wheel, patch, edit))
    return paths


def _are_alike(one: ProbeLine, other: ProbeLine) -> bool:
    """By the kind of error alone, since its text may hold a path."""
    return _error_of(one) == _error_of(other)


def _error_of(line: ProbeLine) -> str:
    """The stored results of the first kits have the kind only at the start of the detail."""
    return line.error_kind or line.detail.partition(":")[0]


def _fetched(stock: Artifact | None, fetcher: Fetcher) -> Path | None:
    if not stock:
        return None
    try:
        return fetcher.fetch(stock)
    except DownloadFailed:
        return None
