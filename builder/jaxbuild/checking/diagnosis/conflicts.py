"""Which requirements an environment does not meet, who imposes them, and one command for all."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.checking.diagnosis.inventory import Copy, Inventory, Problem, problem
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.tools.known_failures import bounds_of


@dataclass(frozen=True)
class Demand:
    """One package's requirement on another."""

    owner: Copy
    name: str
    versions: SpecifierSet
    optional: bool = False
    """It binds only if the package is installed, as the requirements of an extra do."""
    reason: str = ""
    """Why it holds, if the owner's metadata does not state it."""

    def __str__(self) -> str:
        return f"{self.owner} needs {self.name}{self.versions}{self.reason}"

    def admits(self, copy: Copy | None) -> bool:
        if not copy:
            return self.optional
        # Builds from source call themselves development versions of their release.
        return any(
            self.versions.contains(version, prereleases=True)
            for version in (copy.version, copy.version.base_version)
        )


@dataclass(frozen=True)
class Conflicts:
    inventory: Inventory
    recipe: Recipe
    patches: Sequence[Patch]
    """A bound that one of these would add is a requirement too."""

    @cached_property
    def used(self) -> list[Copy]:
        """The project, and all that is installed of what it needs."""
        names = [self.recipe.project, *(demand.name for demand in self._own)]
        return [self._current[name] for name in dict.fromkeys(names) if name in self._current]

    def problems(self) -> Iterator[Problem]:
        unmet = [demand for demand in self._own if not self._is_met(demand)]
        # Which version a package has is not known until it is installed only once.
        unmet = [demand for demand in unmet if not self.inventory.is_doubled(demand.name)]
        # What a package asks for no longer matters if that package has to be replaced.
        unmet = [d for d in unmet if all(d.owner.name != other.name for other in unmet)] or unmet
        hidden = {demand: found for demand in unmet if (found := self._hidden_copy(demand))}
        yield from {demand.name: found for demand, found in hidden.items()}.values()
        unmet = [demand for demand in unmet if demand not in hidden]
        others = [demand for demand in self._others if not self._is_met(demand)]
        # A package that rejects the project itself cannot be used with it.
        unmet += [demand for demand in others if demand.name in self.recipe.core_wheels]
        if unmet:
            yield self._problem(unmet, fails=not all(map(self._may_be_harmless, unmet)))
        elif others:
            yield self._problem(others, fails=False)

    def admitted(self, name: str, version: str) -> bool:
        demands = (demand for demand in self._own if demand.name == name)
        return all(demand.versions.contains(version, prereleases=True) for demand in demands)

    def rivals(self, families: Sequence[str]) -> Iterator[Problem]:
        """Of the packages that match these patterns, only one pattern's may stay."""
        groups = [[c for c in self._current.values() if fnmatchcase(c.name, f)] for f in families]
        groups = sorted(filter(None, groups), key=self._misfit)
        if len(groups) > 1:
            others = [copy for group in groups[1:] for copy in group]
            yield problem(
                "rival-packages",
                kept=groups[0][-1],
                others=", ".join(str(group[-1]) for group in groups[1:]),
                command=self.inventory.pip("uninstall", *(copy.name for copy in others)),
            )

    def _misfit(self, group: list[Copy]) -> tuple[bool, bool]:
        release = self._current[self.recipe.project].version.release[:3]
        return (
            all(copy.version.release[:3] != release for copy in group),
            all(copy.name not in self.recipe.wheels for copy in group),
        )

    @property
    def _current(self) -> dict[str, Copy]:
        return self.inventory.current

    def _is_met(self, demand: Demand) -> bool:
        return demand.admits(self._current.get(demand.name))

    @cached_property
    def _own(self) -> list[Demand]:
        """What the project needs, directly or through other packages."""
        demands: list[Demand] = []
        extras = ("", self.recipe.extra or "")
        wanted = [(name, "") for name in self.recipe.wheels]
        wanted = list(dict.fromkeys([*((self.recipe.project, e) for e in extras), *wanted]))
        for name, extra in wanted:  # The list grows until it holds every dependency.
            for line in self._lines(self._current.get(name), extra):
                target = canonicalize_name(line.name)
                optional = bool(extra) and target not in self.recipe.core_wheels
                demands.append(Demand(self._current[name], target, line.specifier, optional))
                wanted += [(target, e) for e in ("", *line.extras) if (target, e) not in wanted]
        unique = {str(demand): demand for demand in reversed(demands)}
        return [*reversed(unique.values()), *self._unstated(demands)]

    def _unstated(self, stated: Sequence[Demand]) -> Iterator[Demand]:
        """The bounds that patches would add, and that a plugin is of its host's release."""
        for copy in self._current.values():
            for line, patch in self._bounds(copy.name, copy.version):
                why = f" (the patch {patch.name} adds this limit)"
                yield Demand(copy, canonicalize_name(line.name), line.specifier, True, why)
        for copy in filter(None, map(self._current.get, self.recipe.wheels)):
            for promise in self.recipe.promises.made_of(copy.name, copy.version):
                host = self._current.get(promise.same_release_as or "")
                if host and all(map(self._is_met, (d for d in stated if d.name == host.name))):
                    release = ".".join(map(str, host.version.release[:3]))
                    yield Demand(host, copy.name, SpecifierSet(f"=={release}.*"), optional=True)

    def _bounds(self, name: str, version: Version) -> Iterator[tuple[Requirement, Patch]]:
        for patch in self.patches:
            for edit in bounds_of(patch) if patch.is_for(self.recipe.platform) else ():
                if edit.target == name and version in edit.versions:
                    yield from ((Requirement(line), patch) for line in edit.require)

    @cached_property
    def _others(self) -> list[Demand]:
        """What the rest of the environment asks of the packages that the project uses."""
        used = {copy.name for copy in self.used}
        return [
            Demand(copy, name, line.specifier)
            for copy in self._current.values()
            if copy.name not in used
            for line in self._lines(copy, "")
            if (name := canonicalize_name(line.name)) in used
        ]

    def _lines(self, copy: Copy | None, extra: str) -> Iterator[Requirement]:
        python = self.inventory.host.python.number
        markers = {"python_version": python, "python_full_version": f"{python}.99", "extra": extra}
        for line in copy.requirements if copy else ():
            with suppress(ValueError, KeyError):  # A marker that cannot be evaluated.
                if line.marker.evaluate(markers) if line.marker else not extra:
                    yield line

    def _may_be_harmless(self, demand: Demand) -> bool:
        """conda goes by its own metadata, and some distributions ship a package with none."""
        if copy := self._current.get(demand.name):
            return copy.is_condas and demand.owner.is_condas and not demand.reason
        module = demand.name.replace("-", "_")
        return any((site / module / "__init__.py").is_file() for site in self.inventory.sites)

    def _hidden_copy(self, demand: Demand) -> Problem | None:
        """A copy that would do lies behind the one that is imported."""
        first, *rest = self.inventory.copies.get(demand.name) or [demand.owner]
        hidden = next((c for c in rest if c.site != first.site and demand.admits(c)), None)
        if not hidden:
            return None
        on_path = first.site in [folder.resolve() for folder in self.inventory.python_path]
        return problem(
            "hidden-copy",
            copy=first,
            site=f"{first.site}" + ", which is on PYTHONPATH," * on_path,
            hidden=hidden,
            hidden_site=hidden.site,
            needs=f"{demand}.",
            command=self.inventory.set_variable("PYTHONPATH")
            if on_path
            else self.inventory.pip("uninstall", first.name),
        )

    def _problem(self, unmet: Sequence[Demand], *, fails: bool) -> Problem:
        wanted: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
        for demand in (demand for demand in unmet if demand in self._own):
            wanted[demand.name] &= demand.versions
        holders = [
            demand
            for demand in self._others
            if demand.name in wanted and (demand.versions & wanted[demand.name]).is_unsatisfiable()
        ]
        sentences = [
            f"{demand}, and {self._current.get(demand.name) or 'none'} is installed."
            for demand in {(d.owner.name, d.name): d for d in unmet}.values()
        ]
        sentences += [f"{d.owner} holds it back: it needs {d.name}{d.versions}." for d in holders]
        moved = sorted({d.owner.name for d in (*unmet, *holders) if d not in self._own})
        return problem(
            "conflicting-requirements" if moved else "unmet-requirement",
            fails=fails,
            modules=[name.replace("-", "_") for name in wanted],
            needs="\n".join(sentences),
            command=self._command(wanted, moved),
            project=self._current[self.recipe.project],
            others=", ".join(moved),
        )

    def _command(self, wanted: Mapping[str, SpecifierSet], moved: Sequence[str]) -> str:
        """The project keeps its version, and the installer moves all else to suit it."""
        project = self._current[self.recipe.project]
        limits = defaultdict(SpecifierSet, wanted)
        for name in self.recipe.core_wheels:
            version = (
                project.version if name in wanted else self._current.get(name, project).version
            )
            for line, _ in self._bounds(name, version):
                limits[canonicalize_name(line.name)] &= line.specifier
        # An installer does not keep to the limits of a package that the command does not name.
        for demand in self._others:
            if demand.name in wanted and demand.owner.name not in moved:
                limits[demand.name] &= demand.versions
        lines = [project.pin, *(f"{name}{versions}" for name, versions in limits.items()), *moved]
        changing = [self._current.get(name, project) for name in (*wanted, *moved)]
        if not all(copy.is_condas for copy in (project, *changing)):
            return self.inventory.pip("install", *lines)
        # conda writes some names with an underscore.
        names = {copy.name: copy.conda.name for copy in changing if copy.conda}
        renamed = (re.sub(r"^[\w-]+", lambda m: names.get(m[0], m[0]), line) for line in lines)
        return self.inventory.conda("install", *renamed)
