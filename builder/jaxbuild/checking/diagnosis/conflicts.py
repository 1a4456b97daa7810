"""Which requirements an environment does not meet, who imposes them, and one command for all."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.checking.diagnosis.inventory import (
    Copy,
    Inventory,
    Problem,
    Wish,
    load_knowledge,
    problem,
)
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
        return copy.meets(self.versions) if copy else self.optional


@dataclass(frozen=True)
class Conflicts:
    inventory: Inventory
    recipe: Recipe
    patches: Sequence[Patch]
    """A bound that one of these would add is a requirement too."""

    @cached_property
    def used(self) -> list[Copy]:
        """The project, and all that is installed of what it needs."""
        names = [self.recipe.project]
        for demand in self._project_demands:
            if demand.name not in names:
                names.append(demand.name)
        return [self._current[name] for name in names if name in self._current]

    def problems(self) -> Iterator[Problem]:
        unmet = []
        hidden_copies: dict[str, Problem] = {}
        for demand in self._unmet_project_demands():
            hidden_copy = self._hidden_copy_problem(demand)
            if hidden_copy:
                hidden_copies[demand.name] = hidden_copy
            else:
                unmet.append(demand)
        yield from hidden_copies.values()

        others = [demand for demand in self._other_demands if not self._is_met(demand)]
        # A package that rejects the project itself cannot be used with it.
        unmet += [demand for demand in others if demand.name in self.recipe.core_wheels]
        if unmet:
            may_be_harmless = all(self._may_be_harmless(demand) for demand in unmet)
            yield self._unmet_problem(unmet, fails=not may_be_harmless)
        elif others:
            yield self._unmet_problem(others, fails=False)

    def _unmet_project_demands(self) -> list[Demand]:
        unmet = []
        for demand in self._project_demands:
            # Which version a package has is not known until it is installed only once.
            if not self._is_met(demand) and not self.inventory.is_doubled(demand.name):
                unmet.append(demand)
        # What a package asks for no longer matters if that package has to be replaced.
        to_replace = {demand.name for demand in unmet}
        lasting = [demand for demand in unmet if demand.owner.name not in to_replace]
        if lasting:
            return lasting
        return unmet

    def project_accepts(self, copy: Copy) -> bool:
        """Whether this version meets all that the project and its dependencies ask of it."""
        for demand in self._project_demands:
            if demand.name != copy.name:
                continue
            if not demand.versions.contains(str(copy.version), prereleases=True):
                return False
        return True

    @property
    def held(self) -> list[str]:
        """The limits that the environment keeps to now, and that a remedy should keep to."""
        kept = []
        for line in map(Requirement, load_knowledge().remedies.held):
            copy = self._current.get(canonicalize_name(line.name))
            if copy and copy.meets(line.specifier):
                kept.append(str(line))
        return kept

    def bounds_at(self, release: Version | None, replaced: Collection[str] = ()) -> list[str]:
        """The limits that patches add to this release, by default to the installed one.

        A wheel that is to be `replaced` is taken to be of the project's release.
        """
        lines = []
        for name in self.recipe.core_wheels:
            stays = name in self._current and name not in replaced
            installed = self._current[name if stays else self.recipe.project].version
            lines += [str(bound) for bound, _ in self._patch_bounds(name, release or installed)]
        return lines

    def rivals(self, families: Sequence[str]) -> Iterator[Problem]:
        """Of the packages that match these patterns, only one pattern's may stay."""
        groups = []
        for family in families:
            group = [copy for copy in self._current.values() if fnmatchcase(copy.name, family)]
            if group:
                groups.append(group)
        if len(groups) < 2:
            return
        kept, *unwanted = sorted(groups, key=self._misfit)
        to_remove = []
        for group in unwanted:
            to_remove += [copy.name for copy in group]
        yield problem(
            "rival-packages",
            kept=kept[-1],
            others=", ".join(str(group[-1]) for group in unwanted),
            command=self.inventory.pip("uninstall", *to_remove),
        )

    def _misfit(self, group: list[Copy]) -> tuple[bool, bool]:
        """A key that sorts first the group which suits the project best."""
        release = self._current[self.recipe.project].version.release[:3]
        is_of_another_release = all(copy.version.release[:3] != release for copy in group)
        is_outside_the_recipe = all(copy.name not in self.recipe.wheels for copy in group)
        return is_of_another_release, is_outside_the_recipe

    @property
    def _current(self) -> dict[str, Copy]:
        return self.inventory.current

    def _is_met(self, demand: Demand) -> bool:
        return demand.admits(self._current.get(demand.name))

    @cached_property
    def _project_demands(self) -> list[Demand]:
        """What the project needs, directly or through other packages."""
        stated = self._stated_demands()
        unique: dict[str, Demand] = {}
        for demand in stated:
            # Of those that read the same, the first is kept, in the place of the last.
            text = str(demand)
            unique[text] = unique.pop(text, demand)
        return [*unique.values(), *self._demands_of_patches(), *self._demands_on_plugins(stated)]

    def _stated_demands(self) -> list[Demand]:
        """Those in the packages' metadata."""
        to_visit: list[tuple[str, str]] = []

        def visit(name: str, extra: str = "") -> None:
            if (name, extra) not in to_visit:
                to_visit.append((name, extra))

        visit(self.recipe.project)
        if self.recipe.extra:
            visit(self.recipe.project, self.recipe.extra)
        for name in self.recipe.wheels:
            visit(name)

        demands = []
        for name, extra in to_visit:  # The list grows until it holds every dependency.
            owner = self._current.get(name)
            if not owner:
                continue
            for requirement in self.inventory.requirements_of(owner, extra):
                target = canonicalize_name(requirement.name)
                optional = extra != "" and target not in self.recipe.core_wheels
                demands.append(Demand(owner, target, requirement.specifier, optional))
                visit(target)
                for target_extra in requirement.extras:
                    visit(target, target_extra)
        return demands

    def _demands_of_patches(self) -> Iterator[Demand]:
        for copy in self._current.values():
            for bound, patch in self._patch_bounds(copy.name, copy.version):
                name = canonicalize_name(bound.name)
                reason = f" (the patch {patch.name} adds this limit)"
                yield Demand(copy, name, bound.specifier, optional=True, reason=reason)

    def _demands_on_plugins(self, stated: Sequence[Demand]) -> Iterator[Demand]:
        """A plugin must be of its host's release, unless the host itself has to be replaced."""
        for name in self.recipe.wheels:
            plugin = self._current.get(name)
            if not plugin:
                continue
            for promise in self.recipe.promises.made_of(plugin.name, plugin.version):
                if promise.same_release_as not in self._current:
                    continue
                host = self._current[promise.same_release_as]
                on_host = [demand for demand in stated if demand.name == host.name]
                if all(self._is_met(demand) for demand in on_host):
                    release = ".".join(map(str, host.version.release[:3]))
                    yield Demand(host, plugin.name, SpecifierSet(f"=={release}.*"), optional=True)

    def _patch_bounds(self, name: str, version: Version) -> Iterator[tuple[Requirement, Patch]]:
        """The requirements that patches would add to this wheel."""
        for patch in self.patches:
            if not patch.is_for(self.recipe.platform):
                continue
            for edit in bounds_of(patch):
                if edit.target == name and version in edit.versions:
                    for line in edit.require:
                        yield Requirement(line), patch

    @cached_property
    def _other_demands(self) -> list[Demand]:
        """What the rest of the environment asks of the packages that the project uses."""
        used = {copy.name for copy in self.used}
        demands = []
        for copy in self._current.values():
            if copy.name in used:
                continue
            for requirement in self.inventory.requirements_of(copy):
                name = canonicalize_name(requirement.name)
                if name in used:
                    demands.append(Demand(copy, name, requirement.specifier))
        return demands

    def _may_be_harmless(self, demand: Demand) -> bool:
        """conda goes by its own metadata, and some distributions ship a package with none."""
        copy = self._current.get(demand.name)
        if copy:
            return copy.is_from_conda and demand.owner.is_from_conda and not demand.reason
        module = demand.name.replace("-", "_")
        return any((site / module / "__init__.py").is_file() for site in self.inventory.sites)

    def _hidden_copy_problem(self, demand: Demand) -> Problem | None:
        """A copy that would do lies behind the one that is imported."""
        imported = self._current.get(demand.name)
        if not imported:
            return None
        behind = [copy for copy in self.inventory.copies[demand.name] if copy.site != imported.site]
        suitable = [copy for copy in behind if demand.admits(copy)]
        if not suitable:
            return None
        python_path = [folder.resolve() for folder in self.inventory.python_path]
        if imported.site in python_path:
            site = f"{imported.site}, which is on PYTHONPATH,"
            command = self.inventory.set_variable("PYTHONPATH")
        else:
            site = str(imported.site)
            command = self.inventory.pip("uninstall", imported.name)
        return problem(
            "hidden-copy",
            copy=imported,
            site=site,
            hidden=suitable[0],
            hidden_site=suitable[0].site,
            needs=f"{demand}.",
            command=command,
        )

    def _unmet_problem(self, unmet: Sequence[Demand], *, fails: bool) -> Problem:
        wanted: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
        for demand in unmet:
            if demand in self._project_demands:
                wanted[demand.name] &= demand.versions

        blocking = []
        for demand in self._other_demands:
            if demand.name in wanted and (demand.versions & wanted[demand.name]).is_unsatisfiable():
                blocking.append(demand)

        # The packages outside the project that need another version too.
        owners = set()
        for demand in (*unmet, *blocking):
            if demand not in self._project_demands:
                owners.add(demand.owner.name)
        moved = sorted(owners)

        kind = "conflicting-requirements" if moved else "unmet-requirement"
        found = problem(
            kind,
            fails=fails,
            modules=[name.replace("-", "_") for name in wanted],
            needs=self._describe(unmet, blocking),
            command=self._install_command(wanted, moved),
            project=self._current[self.recipe.project],
            others=", ".join(moved),
        )
        is_replaceable = all(self._current[name].is_from_an_index for name in moved)
        wishes: tuple[Wish, ...] = ()
        if not self._is_all_from_conda([*wanted, *moved]):
            lines = [f"{name}{versions}" for name, versions in wanted.items()]
            wishes = (
                (Wish((*lines, *moved)),) if is_replaceable else self._wishes_to_suit(unmet, lines)
            )
        culprit = moved[0] if moved else None
        broken = {self.recipe.project: ""}
        return replace(found, wishes=wishes, broken=broken, culprit=culprit, is_in_metadata=True)

    def _wishes_to_suit(self, unmet: Sequence[Demand], wanted: Sequence[str]) -> tuple[Wish, ...]:
        """A checkout cannot be replaced, so what it asks for has to change, even the project."""
        lines = [*wanted, *(f"{demand.name}{demand.versions}" for demand in unmet)]
        wish = Wish(tuple(lines))
        if not wish.names.isdisjoint(self.recipe.core_wheels):
            wish = Wish((*lines, *(name for name in self.recipe.wheels if name in self._current)))
        return (wish,)

    def _is_all_from_conda(self, names: Sequence[str]) -> bool:
        project = self._current[self.recipe.project]
        copies = [project, *(self._current.get(name, project) for name in names)]
        return all(copy.is_from_conda for copy in copies)

    def _describe(self, unmet: Sequence[Demand], blocking: Sequence[Demand]) -> str:
        one_for_each_pair = {(demand.owner.name, demand.name): demand for demand in unmet}
        sentences = []
        for demand in one_for_each_pair.values():
            installed = self._current.get(demand.name, "none")
            sentences.append(f"{demand}, and {installed} is installed.")
        for demand in blocking:
            needed = f"{demand.name}{demand.versions}"
            sentences.append(f"{demand.owner} holds it back: it needs {needed}.")
        return "\n".join(sentences)

    def _install_command(self, wanted: Mapping[str, SpecifierSet], moved: Sequence[str]) -> str:
        """The project keeps its version, and the installer moves all else to suit it."""
        project = self._current[self.recipe.project]
        lines = [project.pin]
        for name, versions in self._limits(wanted, moved).items():
            lines.append(f"{name}{_tightest(versions)}")
        lines += moved

        if not self._is_all_from_conda([*wanted, *moved]):
            return self.inventory.pip("install", *lines)
        changing = [self._current.get(name, project) for name in (*wanted, *moved)]
        conda_names = {copy.name: copy.conda.name for copy in changing if copy.conda}
        conda_lines = [_with_conda_name(line, conda_names) for line in lines]
        return self.inventory.conda("install", *conda_lines)

    def _limits(
        self, wanted: Mapping[str, SpecifierSet], moved: Sequence[str]
    ) -> dict[str, SpecifierSet]:
        """`wanted`, with the bounds of patches and those of the packages that stay as they are."""
        limits = defaultdict(SpecifierSet, wanted)
        for bound in map(Requirement, self.bounds_at(None, replaced=wanted)):
            limits[canonicalize_name(bound.name)] &= bound.specifier
        # An installer does not keep to the limits of a package that the command does not name.
        for demand in self._other_demands:
            if demand.name in wanted and demand.owner.name not in moved:
                limits[demand.name] &= demand.versions
        for line in map(Requirement, self.held):
            name = canonicalize_name(line.name)
            both = limits.get(name, SpecifierSet()) & line.specifier
            if not both.is_unsatisfiable():
                limits[name] = both
        return limits


def _tightest(versions: SpecifierSet) -> SpecifierSet:
    """Of several lower or upper bounds, only the one that counts."""
    kept = [each for each in versions if each.operator not in (">=", "<")]
    for operator, choose in ((">=", max), ("<", min)):
        bounds = [each for each in versions if each.operator == operator]
        if bounds:
            kept.append(choose(bounds, key=lambda each: Version(each.version)))
    return SpecifierSet(",".join(map(str, kept)))


def _with_conda_name(line: str, conda_names: Mapping[str, str]) -> str:
    """conda writes some names with an underscore."""
    return re.sub(r"^[\w-]+", lambda name: conda_names.get(name[0], name[0]), line)
