"""Why an existing environment does not work: what its files show, and what using it shows."""

import re
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from jaxbuild.checking.diagnosis import damage
from jaxbuild.checking.diagnosis.conflicts import Conflicts
from jaxbuild.checking.diagnosis.inventory import Inventory, Problem, load_knowledge, problem
from jaxbuild.checking.diagnosis.packages import Imported
from jaxbuild.checking.diagnosis.probing import Prober, end_of, output_of
from jaxbuild.checking.diagnosis.wishes import Wishes, diagnose_in
from jaxbuild.checking.grading import output_of_jobs
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.report import Check
from jaxbuild.support.wording import quote
from jaxbuild.tools.context import Context
from jaxbuild.tools.known_failures import Diagnosis, diagnose_log, load_failures
from jaxbuild.tools.logs import Log, fatal_lines

_USUAL_STACK = 8192
"""In KiB, as ulimit counts."""


@dataclass(frozen=True)
class Checkup:
    inventory: Inventory
    recipe: Recipe
    patches: Sequence[Patch]
    """Those that fit the installed wheels, and that they lack."""
    bounds: Sequence[Patch]
    """Those for every release, since a remedy can install another version."""
    context: Context

    @cached_property
    def conflicts(self) -> Conflicts:
        return Conflicts(self.inventory, self.recipe, self.bounds)

    @cached_property
    def wishes(self) -> Wishes:
        return Wishes(self.inventory, self.recipe, self.bounds, self.context)

    def inspect_files(self) -> list[Problem]:
        """The problems that the environment's files show. Nothing in it is run."""
        inventory, conflicts, known = self.inventory, self.conflicts, load_knowledge()
        if self.recipe.project not in inventory.current:
            return []
        problems: list[Problem] = []
        problems += damage.hidden_modules(inventory, conflicts.used, Path.cwd())
        problems += damage.foreign_builds(inventory, conflicts.used, self.context.host)
        problems += damage.damaged_packages(conflicts)
        for families in known.rivals:
            problems += conflicts.rivals(families)
        problems += conflicts.problems()
        problems += damage.hidden_libraries(inventory, conflicts.used, known.library_version)
        return problems

    def try_first_use(
        self, suspects: Sequence[Problem], failed: Sequence[str], prober: Prober
    ) -> list[Problem]:
        """Use the project once, and return `suspects` with the cause of any failure before them.

        `failed` is what the failed checks said.
        """
        finished = prober.first_use(self.recipe.project)
        output = output_of(finished) if finished else ""
        crash = None
        if finished and not finished.ok:
            crash = Log.of(output)
            found = diagnose_in(self.inventory, crash, self.patches)
            evidence = end_of(output)
        else:
            found = diagnose_in(self.inventory, Log.of("\n".join([output, *failed])), self.patches)
            evidence = found.line or ""

        causes = [suspect for suspect in suspects if _accounts_for(suspect, found, crash)]
        rest = [suspect for suspect in suspects if suspect not in causes]
        known = self.wishes.problem_of(found)
        if not causes and (crash is not None or failed):
            causes = self._limit_at_fault(found)
        if not causes and crash is not None:
            cause = self._cause_of_crash(found, known, prober)
            causes = [replace(cause, broken={self.recipe.project: ""})]
        elif not causes and known:
            # The run went on, so this is a failure only if a check failed in a known way too.
            if diagnose_log(Log.of("\n".join(failed)), self.patches).name:
                causes = [known]
            elif known.name not in load_knowledge().first_use.harmless:
                rest.append(replace(known, fails=False, evidence=evidence))
        failures = [replace(cause, fails=True, evidence=evidence) for cause in causes]
        return failures + rest

    def of_packages(self, imported: Iterable[Imported]) -> list[Problem]:
        """A package that fails through another one shares that one's problem."""
        by_cause: dict[str, Problem] = {}
        for package in imported:
            if not package.output:
                continue
            if package.status == "passed":
                found = self._optional_module(package)
            else:
                found = self.wishes.of_import(package.copy, package.module, package.output)
            earlier = by_cause.get(found.cause, found)
            checks = (*earlier.checks, package.check.name)
            broken = {**earlier.broken, **found.broken}
            by_cause[found.cause] = replace(earlier, broken=broken, checks=checks)
        return list(by_cause.values())

    def _optional_module(self, package: Imported) -> Problem:
        found = diagnose_in(self.inventory, Log.of(package.output))
        values = {"module": package.module, "cause": found.cause}
        return problem("optional-module", fails=False, modules=(), **values)

    def of_check(self, check: Check) -> Problem:
        """For a failed check that nothing else accounts for."""
        said = last_words_of(check)
        known = self.wishes.problem_of(diagnose_in(self.inventory, Log.of(said), self.patches))
        evidence = end_of(said) if check.kind == "user" else ""
        if known:
            return replace(known, evidence=evidence)
        advice = check.remedy
        if check.script:
            command = quote([self.inventory.interpreter, check.script])
            advice = f"To see all of its output, run `{command}`"
        elif not advice:
            advice = f"To get a tested environment with the same release, run `{self._anew}`"
        found = problem("check-fails", name=check.name, detail=check.detail, advice=advice)
        return replace(found, evidence=evidence)

    @property
    def _anew(self) -> str:
        copy = self.inventory.current.get(self.recipe.project)
        pin = f"{copy.name}=={copy.version.base_version}" if copy else self.recipe.project
        return quote(["jaxbuild", "env", pin, "--out", f"{self.recipe.project}-env"])

    def _cause_of_crash(self, found: Diagnosis, known: Problem | None, prober: Prober) -> Problem:
        has_command = known is not None and "`" in known.remedy
        variable = None
        if _is_vague(found) or not has_command:
            variable = self._variable_at_fault(prober)
        if variable and known and not _is_vague(found):
            return replace(known, remedy=f"{variable.remedy} {known.remedy}")
        if variable:
            return variable
        if known and has_command:
            return known
        if known:
            anew = f"To get a tested environment with the same release, run `{self._anew}`"
            return replace(known, remedy=f"{known.remedy} {anew}")
        place = found.project or found.package
        where = f" The error was raised in {place}." if place else ""
        return problem("unknown", project=self.recipe.project, where=where, command=self._anew)

    def _limit_at_fault(self, found: Diagnosis) -> list[Problem]:
        if sys.platform == "win32" or found.name not in load_failures()["address-space"].explains:
            return []
        import resource  # Windows has no such module.

        space, stack = (
            resource.getrlimit(r)[0] for r in (resource.RLIMIT_AS, resource.RLIMIT_STACK)
        )
        if space == resource.RLIM_INFINITY:
            return []
        # A stack with no limit gives each thread a small one.
        stack = 2048 if stack == resource.RLIM_INFINITY else stack // 1024
        command = f"ulimit -s {_USUAL_STACK}" if stack > _USUAL_STACK else "ulimit -v unlimited"
        values = {"space": space // 1024, "stack": stack, "command": command}
        return [
            problem("address-space", modules=(), fails=True, project=self.recipe.project, **values)
        ]

    def _variable_at_fault(self, prober: Prober) -> Problem | None:
        def works_without(names: Collection[str]) -> bool:
            finished = prober.first_use(self.recipe.project, without=names)
            return finished is not None and finished.ok

        names = _matching(self.inventory.variables, load_knowledge().first_use.variables)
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


def last_words_of(check: Check) -> str:
    """What may say why it failed, without the errors that its process only logged."""
    if check.kind != "user":
        return "\n".join([check.detail, *fatal_lines(output_of_jobs(check, "probe "))])
    output = output_of_jobs(check, f"{check.name} (")
    _, start, frames = output.rpartition("Traceback (most recent call last)")
    return start + frames or check.detail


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
