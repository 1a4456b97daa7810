"""Why an existing environment does not work: what its files show, and what a first use shows."""

import os
import re
import signal
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from jaxbuild.checking.diagnosis import damage
from jaxbuild.checking.diagnosis.conflicts import Conflicts
from jaxbuild.checking.diagnosis.inventory import Inventory, Problem, problem
from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.formats.catalog.documents import RECIPES, read_toml, validate
from jaxbuild.formats.catalog.fields import Document, Model
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.support.host import Host
from jaxbuild.tools import processes
from jaxbuild.tools.known_failures import Diagnosis, diagnose_log, load_failures
from jaxbuild.tools.logs import Log, quoted

_TRACEBACK_LINES = 12
_TIMEOUT = 120


class _FirstUse(Model):
    probes: dict[str, str]
    variables: tuple[str, ...]
    withheld: tuple[str, ...]
    env: dict[str, str]
    harmless: tuple[str, ...]


class _Knowledge(Document):
    """recipes/data/environment.toml, which explains each key."""

    rivals: tuple[tuple[str, ...], ...]
    library_version: str
    first_use: _FirstUse


@dataclass(frozen=True)
class Checkup:
    inventory: Inventory
    recipe: Recipe
    patches: Sequence[Patch]
    """Those that fit the installed wheels, and that they lack."""
    bounds: Sequence[Patch]
    """Those for every release, since a remedy can install another version."""
    machine: Host

    @cached_property
    def _known(self) -> _Knowledge:
        path = RECIPES / "data" / "environment.toml"
        return validate(_Knowledge, read_toml(path), path)

    def inspect_files(self) -> list[Problem]:
        """The problems that the environment's files show. Nothing in it is run."""
        inventory = self.inventory
        if self.recipe.project not in inventory.current:
            return []
        conflicts = Conflicts(inventory, self.recipe, self.bounds)
        problems: list[Problem] = []
        problems += damage.hidden_modules(inventory, conflicts.used, Path.cwd())
        problems += damage.foreign_builds(inventory, conflicts.used, self.machine)
        problems += damage.damaged_packages(conflicts)
        for families in self._known.rivals:
            problems += conflicts.rivals(families)
        problems += conflicts.problems()
        problems += damage.hidden_libraries(inventory, conflicts.used, self._known.library_version)
        return problems

    def try_first_use(
        self,
        suspects: Sequence[Problem],
        failed: Sequence[str],
        prefix: Sequence[str],
        env: Mapping[str, str],
    ) -> list[Problem]:
        """Use the project once, and return `suspects` with the cause of any failure before them.

        `failed` is what the failed checks said. `prefix` and `env` isolate the process.
        """
        finished = self._run_probe(prefix, env)
        output = finished.tail if finished else ""
        crash = None
        if finished and not finished.ok:
            crash = Log.of(output)
            found = self._diagnose(crash)
            evidence = _end_of(finished)
        else:
            found = self._diagnose(Log.of("\n".join([output, *failed])))
            evidence = found.line or ""

        causes = [suspect for suspect in suspects if _accounts_for(suspect, found, crash)]
        rest = [suspect for suspect in suspects if suspect not in causes]
        known = _as_problem(found)
        if not causes and crash is not None:
            causes = [self._cause_of_crash(found, prefix, env)]
        elif not causes and known:
            # The run went on, so this is a failure only if a check failed in a known way too.
            if diagnose_log(Log.of("\n".join(failed)), self.patches).name:
                causes = [known]
            elif known.name not in self._known.first_use.harmless:
                rest.append(replace(known, fails=False, evidence=evidence))
        failures = [replace(cause, fails=True, evidence=evidence) for cause in causes]
        return failures + rest

    def _diagnose(self, log: Log) -> Diagnosis:
        commands = {verb: self.inventory.pip(verb) for verb in ("install", "uninstall")}
        return diagnose_log(log, self.patches, commands)

    def _cause_of_crash(
        self, found: Diagnosis, prefix: Sequence[str], env: Mapping[str, str]
    ) -> Problem:
        if _is_vague(found):
            variable = self._variable_at_fault(prefix, env)
            if variable:
                return variable
        known = _as_problem(found)
        if known:
            return known
        where = f" The error was raised in {found.package}." if found.package else ""
        return problem("unknown", project=self.recipe.project, where=where)

    def _run_probe(
        self, prefix: Sequence[str], env: Mapping[str, str], without: Collection[str] = ()
    ) -> processes.Finished | None:
        known = self._known.first_use
        if self.recipe.project not in known.probes:
            return None
        variables = dict(self.inventory.variables)
        # It runs in a folder of its own, where a relative path would mean something else.
        variables["PYTHONPATH"] = os.pathsep.join(map(str, self.inventory.python_path))
        unset = {*without, *_matching(variables, known.withheld)}
        kept = {name: value for name, value in variables.items() if name not in unset}
        command: list[str | Path] = [
            *prefix,
            self.inventory.interpreter,
            "-B",
            PROBES / known.probes[self.recipe.project],
        ]
        with tempfile.TemporaryDirectory(prefix="jaxbuild-") as folder:
            return processes.run(
                command, cwd=Path(folder), env={**kept, **known.env, **env}, timeout=_TIMEOUT
            )

    def _variable_at_fault(self, prefix: Sequence[str], env: Mapping[str, str]) -> Problem | None:
        def works_without(names: Collection[str]) -> bool:
            finished = self._run_probe(prefix, env, without=names)
            return finished is not None and finished.ok

        names = _matching(self.inventory.variables, self._known.first_use.variables)
        if not names or not works_without(names):
            return None
        for name in list(names):
            others = [other for other in names if other != name]
            if others and works_without(others):
                names = others
        return problem(
            "variable",
            project=self.recipe.project,
            variable=" and ".join(names),
            command=" && ".join(map(self.inventory.set_variable, names)),
        )


def _matching(names: Iterable[str], globs: Sequence[str]) -> list[str]:
    found = []
    for name in names:
        if any(fnmatchcase(name, glob) for glob in globs):
            found.append(name)
    return found


def _accounts_for(suspect: Problem, found: Diagnosis, crash: Log | None) -> bool:
    """Whether the failure is one that the suspect leads to, or its traceback names the suspect."""
    if found.name in load_failures()[suspect.name].explains:
        return True
    if not crash or not _is_vague(found):
        return False
    last_error = crash.errors[-1] if crash.errors else ""
    named = {found.package, *re.findall(r"\w+", last_error)}
    return not named.isdisjoint(suspect.modules)


def _is_vague(found: Diagnosis) -> bool:
    """Whether the failure is unknown, or is one that has many causes."""
    if not found.name:
        return True
    failure = load_failures().get(found.name)
    return failure is not None and failure.general


def _as_problem(found: Diagnosis) -> Problem | None:
    if not (found.name and found.cause and found.remedy):
        return None
    return Problem(found.name, found.cause, found.remedy)


def _end_of(finished: processes.Finished) -> str:
    lines = [line for line in finished.tail.splitlines() if line.strip(" ^~")]
    if finished.timed_out:
        lines.append(f"It hung, and was stopped after {_TIMEOUT} seconds.")
    elif finished.returncode < 0:
        lines.append(f"It crashed: {signal.strsignal(-finished.returncode)}.")
    shown = []
    for line in lines[-_TRACEBACK_LINES:]:
        indent = len(line) - len(line.lstrip(" "))
        shown.append(" " * indent + quoted(line)[:400])
    return "\n".join(shown)
