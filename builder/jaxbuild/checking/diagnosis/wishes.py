"""From a failure in a known environment to a problem, with the changes that might cure it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.checking.compat.dependents import dependents_in, owner_of
from jaxbuild.checking.compat.fit import fit_of
from jaxbuild.checking.diagnosis.inventory import Copy, Inventory, Problem, Wish, problem
from jaxbuild.checking.diagnosis.probing import end_of
from jaxbuild.checking.user_tests import release_date
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.jax_names import load_names
from jaxbuild.tools.context import Context
from jaxbuild.tools.known_failures import Diagnosis, Examined, diagnose_log, filled, load_failures
from jaxbuild.tools.logs import Log, installed_file

_MOST_RELEASES = 8
_TIME_TO_CATCH_UP = timedelta(days=45)
"""How long after a release of jax its libraries are taken to work with it."""


def diagnose_in(inventory: Inventory, log: Log, patches: Iterable[Patch] = ()) -> Diagnosis:
    """With the environment's own installer, release of jax, and names of projects."""
    jax = inventory.current.get("jax")
    examined = Examined(
        commands={verb: inventory.pip(verb) for verb in ("install", "uninstall")},
        release=Version(jax.version.base_version) if jax else None,
        project_of=partial(_project_of, inventory),
    )
    return diagnose_log(log, patches, examined)


def _project_of(inventory: Inventory, frame: str) -> str | None:
    file = installed_file(frame)
    for copy in inventory.current.values():
        if file in copy.sizes:
            return copy.name
    # An editable install lists none of its files.
    path = re.search(r'File "(.+?)"', frame)
    owner = owner_of(Path(path[1]), inventory) if path else None
    return owner.name if owner else None


def other_version(copy: Copy, found: Diagnosis) -> str:
    """A requirement for a newer version, or for an older one if it is too new for this jax."""
    sign = "<" if found.missing and found.missing.jax_is_too_old else ">"
    return f"{copy.name}{sign}{copy.version.public}"


@dataclass(frozen=True)
class Wishes:
    inventory: Inventory
    recipe: Recipe
    patches: Sequence[Patch]
    context: Context

    def of_import(self, copy: Copy, module: str, output: str) -> Problem:
        """For a package whose module does not import."""
        found = diagnose_in(self.inventory, Log.of(output), self.patches)
        known = self.problem_of(found) or self._import_problem(found, copy)
        return replace(known, evidence=end_of(output), broken={copy.name: module})

    def problem_of(self, found: Diagnosis) -> Problem | None:
        if not (found.name and found.cause and found.remedy):
            return None
        known = Problem(found.name, found.cause, found.remedy, culprit=found.project)
        jax = self.inventory.current.get("jax")
        if found.missing and jax:
            if jax.is_from_conda and found.missing.wanted:
                command = self.inventory.conda("install", f"jax{found.missing.wanted}")
                return replace(known, remedy=f"Run `{command}`")
            return replace(known, wishes=self._for_a_name(found), missing=found.missing.name)
        return replace(known, wishes=self._from_the_catalog(found))

    def _import_problem(self, found: Diagnosis, copy: Copy) -> Problem:
        lacking = self.inventory.lacking_for(copy)
        if lacking:
            command = self.inventory.pip("install", *lacking)
            needs = f"{copy} does not import. It needs {', '.join(lacking)}."
            unmet = problem("unmet-requirement", needs=needs, command=command)
            return replace(unmet, wishes=(Wish(tuple(lacking)),), culprit=copy.name)
        culprit = self.inventory.current.get(found.project or "", copy)
        if culprit.name in self.recipe.wheels:
            culprit = copy
        command = self.inventory.separate(copy)
        failure = problem("package-fails", copy=copy, culprit=culprit, command=command)
        wishes = self._other_versions(culprit, found)
        return replace(failure, wishes=tuple(wishes), culprit=copy.name)

    def _from_the_catalog(self, found: Diagnosis) -> tuple[Wish, ...]:
        failure = load_failures().get(found.name or "")
        wishes = []
        for cure in failure.cures if failure else ():
            lines = [self._requirement(text, found) for text in cure.split()]
            if all(lines):
                wishes.append(Wish(tuple(lines)))
        return tuple(wishes)

    def _requirement(self, template: str, found: Diagnosis) -> str:
        """Empty if it names a package that is not known, or that must not be replaced."""
        accelerator = self.recipe.platform.accelerator
        cuda = self.recipe.extra if accelerator.startswith("cuda") else None
        text = filled(template, {**found.words, "cuda": cuda or "cuda12"})
        if "{project}" in text:
            return ""
        name = canonicalize_name(Requirement(filled(text, {"installed": "0"})).name)
        copy = self.inventory.current.get(name)
        if copy and (copy.is_from_conda or ("{project}" in template and not copy.is_from_an_index)):
            return ""
        return filled(text, {"installed": copy.version.public if copy else "0"})

    def _for_a_name(self, found: Diagnosis) -> tuple[Wish, ...]:
        """Changing the package is the smaller change, so changing jax comes last."""
        assert found.missing
        culprit = self.inventory.current.get(found.project or "")
        wishes = []
        if culprit:
            advice = ""
            if found.missing.wanted:
                advice = f"To keep {culprit} instead, you need jax{found.missing.wanted}."
            wishes = [replace(w, advice=advice) for w in self._other_versions(culprit, found)]
        for release in self._releases_for(found, culprit)[:_MOST_RELEASES]:
            wishes.append(self._at_release(release))
        return tuple(wishes)

    def _other_versions(self, copy: Copy, found: Diagnosis) -> list[Wish]:
        """Of this jax's own time, or else the nearest or newest that the metadata allows."""
        if not copy.is_from_an_index:
            return []
        line = other_version(copy, found)
        day = self._day_of(self.inventory.current[self.recipe.project])
        if not day:
            return [Wish((line,))]
        later = min(day + _TIME_TO_CATCH_UP, date.today())
        # Only a name that jax lacks shows in which direction to go.
        dated = [Wish((line if found.missing else copy.name,), before=d) for d in (later, day)]
        if found.missing and not found.missing.jax_is_too_old:
            return [*dated, Wish((line,))]
        return [Wish((line,)), *dated]

    def _day_of(self, copy: Copy) -> date | None:
        if self.context.settings.offline:
            return None
        return release_date(copy.name, Version(copy.version.public), self.context.fetcher)

    def _releases_for(self, found: Diagnosis, culprit: Copy | None) -> list[Version]:
        """Those that have the name and suit the package that uses it, the nearest first."""
        assert found.missing
        installed = self.inventory.current["jax"].version
        releases = list(found.missing.releases)
        if not releases and culprit and culprit.is_from_an_index:
            releases = self._releases_before(self._day_of(culprit))
        for dependent in dependents_in(self.inventory):
            if dependent.copy == culprit:
                fitting = set(fit_of(dependent.files).importable)
                releases = [release for release in releases if release in fitting] or releases
        for line in self.inventory.requirements_of(culprit) if culprit else ():
            if canonicalize_name(line.name) == "jax":
                releases = list(line.specifier.filter(releases))
        older = [release for release in reversed(releases) if release < installed]
        newer = [release for release in releases if release > installed]
        return newer if found.missing.jax_is_too_old else older + newer

    def _releases_before(self, day: date | None) -> list[Version]:
        if not day:
            return []
        files = self.context.fetcher.indexes.files("jax")
        published = {file.version for file in files if file.uploaded and file.uploaded <= str(day)}
        return [release for release in load_names().releases if release in published]

    def _at_release(self, release: Version) -> Wish:
        """jaxlib, the plugins and any of the vendor's libraries go with jax."""
        current, recipe = self.inventory.current, self.recipe
        extra = "cpu"  # Only through an extra does an old jax say which jaxlib it needs.
        for glob in recipe.checks.device_packages:
            if recipe.extra and any(fnmatchcase(name, glob) for name in current):
                extra = recipe.extra
        others = [name for name in recipe.wheels if name in current and name != "jax"]
        lines = [f"jax[{extra}]=={release}", *(f"{name}<={release}" for name in others)]
        advice = ""
        if current["jax"].version.local:
            advice = f"For patched wheels of that release, use `jaxbuild wheel --jax {release}`."
        return Wish(tuple(lines), release=release, advice=advice)
