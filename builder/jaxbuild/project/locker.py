"""Bringing a lock up to date: keeping its pins, and raising the revision of what has changed."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild import VERSION
from jaxbuild.cache import Cache
from jaxbuild.catalog.loading import load_catalog
from jaxbuild.catalog.selection import Catalog
from jaxbuild.commands.build import installer_for, smoke_plan
from jaxbuild.commands.dependencies import resolve_dependencies
from jaxbuild.commands.options import BuildOptions
from jaxbuild.download.artifacts import Artifact
from jaxbuild.environments.venvs import Installer
from jaxbuild.errors import BadInput, JaxbuildError
from jaxbuild.plan.model import Plan
from jaxbuild.plan.planner import outline_of, plan_for
from jaxbuild.plan.saved import located, read_plan, save_plan
from jaxbuild.project.lock_file import Lock, LockedSet, conditions_of
from jaxbuild.project.project_file import Project, ProjectSet
from jaxbuild.routes.base import Outline
from jaxbuild.routes.registry import make_wheels
from jaxbuild.routes.source.source_build import SourceSteps
from jaxbuild.routes.source.source_plan import wheels_to_build
from jaxbuild.smoke.testbeds import SmokePlan
from jaxbuild.support.host import Host
from jaxbuild.support.progress import Progress
from jaxbuild.support.text import suggest


@dataclass(frozen=True)
class Upgrade:
    everything: bool = False
    projects: Collection[str] = ()

    def frees(self, project: str) -> bool:
        return self.everything or any(project == canonicalize_name(name) for name in self.projects)


@dataclass
class Locker:
    project: Project
    progress: Progress
    upgrade: Upgrade = field(default_factory=Upgrade)
    _new: dict[str, LockedSet] = field(default_factory=dict)
    _catalogs: dict[object, Catalog] = field(default_factory=dict)

    @cached_property
    def old(self) -> Lock | None:
        """The lock as this run found it."""
        path = self.project.lock_path
        return Lock.read(path) if path.exists() else None

    def catalog(self, options: BuildOptions) -> Catalog:
        folders = options.recipes, options.patches
        if folders not in self._catalogs:
            self._catalogs[folders] = load_catalog(*folders, keep_going=True)
            for warning in self._catalogs[folders].warnings:
                self.progress.warn(warning)
        return self._catalogs[folders]

    def differences(self, wanted: ProjectSet) -> list[str]:
        """Why the lock does not hold for this set. It asks no index."""
        if not (entry := self._old_entry(wanted)):
            return ["the lock does not have this set"]
        differences = entry.differences(wanted.options, self.catalog(wanted.options))
        return differences or self._source_differences(entry, wanted.options)

    def held(self, wanted: ProjectSet) -> LockedSet:
        """The set's entry, which must still hold."""
        entry, differences = self._old_entry(wanted), self.differences(wanted)
        if differences or not entry:
            raise BadInput(
                f"{self.project.lock_path} is out of date: {'; '.join(differences)}.",
                "Undo that change, or run `jaxbuild lock` and commit the result.",
            )
        return entry

    def plan_of(self, entry: LockedSet, options: BuildOptions, installer: Installer) -> Plan:
        return located(self._read(entry, options)[0], installer.fetcher, options.nightly_index)

    def plan_afresh(self, wanted: ProjectSet) -> Plan:
        """As `jaxbuild wheel` would, for a project that has no lock."""
        with installer_for(wanted.options, self.progress) as installer:
            return self._plan(wanted.options, None, wanted.options.revision, installer)

    def lock_all(self) -> dict[str, list[str]]:
        """Write the lock, or nothing if any set fails. Returns the changes, by set."""
        changes = {}
        for wanted in self.project.sets:
            try:
                reasons, entry = self.differences(wanted), self.lock(wanted)
            except JaxbuildError as error:
                error.message = f"{wanted.asked}: {error.message}"
                raise
            old = self._old_entry(wanted)
            changes[entry.name] = [*reasons, *_changes(old, entry)] if old else ["added"]
        known = {p for entry in self._new.values() for p in map(_project_of, entry.files)}
        for name in self.upgrade.projects:
            if canonicalize_name(name) not in known:
                raise BadInput(f"No set has a package named {name}.", suggest(name, known))
        self.write()
        gone = (
            [entry for entry in self.old.sets if entry.asked not in self._new] if self.old else []
        )
        return {entry.name: ["removed"] for entry in gone} | changes

    def lock(self, wanted: ProjectSet) -> LockedSet:
        """Make the set's entry. Its wheels are made too, but for any that must be compiled."""
        old, upgrading = self._old_entry(wanted), self.upgrade != Upgrade()
        with installer_for(wanted.options, self.progress) as installer:
            if (
                old
                and not (upgrading or self.differences(wanted))
                and self._holds(wanted, installer)
            ):
                self._new[wanted.asked] = old
            else:
                self._new[wanted.asked] = self._resolved(wanted, old, installer)
        return self._new[wanted.asked]

    def write(self) -> None:
        entries = [self._new.get(s.asked) or self._old_entry(s) for s in self.project.sets]
        sets = tuple(filter(None, entries))
        revision = max(self.old.revision if self.old else 0, *(entry.revision for entry in sets))
        lock = Lock(schema=1, jaxbuild=VERSION, revision=revision, sets=sets)
        if lock != self.old:
            lock.write(self.project.lock_path)

    def _old_entry(self, wanted: ProjectSet) -> LockedSet | None:
        return self.old.entry(wanted.asked) if self.old else None

    def _read(self, entry: LockedSet, options: BuildOptions) -> tuple[Plan, Outline]:
        """The entry's plan, and the outline that today's project gives for the same versions."""
        catalog = self.catalog(options)
        request = options.request(catalog, Host.current())
        catalog = catalog.with_prebuilt(request.platform) if request.prebuilt else catalog
        plan = read_plan(entry.plan, catalog, Cache.locate(os.environ), request.route_options)
        outline = outline_of(request, catalog, plan.recipe, plan.release, plan.python)
        versions = {wheel.name: Version(wheel.version.public) for wheel in plan.wheels}
        return plan, replace(outline, versions=versions)

    def _source_differences(self, entry: LockedSet, options: BuildOptions) -> list[str]:
        """The conditions leave out what only a build from source depends on."""
        plan, outline = self._read(entry, options)
        compiled = {w.name: w.steps for w in plan.wheels if isinstance(w.steps, SourceSteps)}
        pins = sorted({name for steps in compiled.values() for name in steps.changed_pins(plan)})
        return [f"{name} has changed" for name in pins] + [
            f"{name} must now be built from source, because {why}"
            for name, why in wheels_to_build(outline).items()
            if name not in compiled
        ]

    def _holds(self, wanted: ProjectSet, installer: Installer) -> bool:
        """Whether the entry still gives its bytes. Only a new plan can tell for a compiled set."""
        entry = self.held(wanted)
        with suppress(BadInput):
            plan = self.plan_of(entry, wanted.options, installer)
            return (
                not plan.compiles
                and _outputs(_made(plan, wanted.options, installer)) == entry.outputs
            )
        return False

    def _resolved(
        self, wanted: ProjectSet, old: LockedSet | None, installer: Installer
    ) -> LockedSet:
        options, catalog = wanted.options, self.catalog(wanted.options)
        least = catalog.revision if options.revision is None else options.revision
        raised = max(least, self.old.revision + 1 if self.old else 0)
        revision = max(least, old.revision) if old else raised
        plan = self._plan(options, old, revision, installer)
        made = _made(plan, options, installer)
        if old and revision < raised and not _is_same(plan, made, old):
            plan = self._plan(options, old, revision := raised, installer)
            made = _made(plan, options, installer)
        saved = save_plan(plan)
        pins = [f for f in old.dependency_files if not self.upgrade.frees(f.project)] if old else []
        found = resolve_dependencies(made, {f.project: str(f.version) for f in pins}, installer)
        # A file that has been replaced on the index keeps its hash, and so fails the build.
        known = {file.file: file.sha256 for file in pins}
        hashes = {f.file: known.get(f.file) or installer.fetcher.with_hash(f)[1] for f in found}
        return LockedSet(
            asked=wanted.asked,
            name=wanted.name(plan.recipe.platform, plan.release, plan.python.abi),
            revision=revision,
            conditions=conditions_of(saved, options, catalog),
            outputs=_outputs(made),
            dependencies=hashes,
            plan=saved,
        )

    def _plan(
        self,
        options: BuildOptions,
        old: LockedSet | None,
        revision: int | None,
        installer: Installer,
    ) -> Plan:
        catalog, host = self.catalog(options), Host.current()
        request = replace(options.request(catalog, host), revision=revision)
        if old:
            request = replace(request, platform=old.plan.platform, python=old.plan.python)
        if old and not self.upgrade.frees(old.plan.wheels[0].name):
            request = replace(request, release=str(old.plan.release))
            pins = {f: h for f, h in old.files.items() if not self.upgrade.frees(_project_of(f))}
            with suppress(BadInput):  # The recipe may no longer accept those files.
                pinned = replace(request, pins=pins)
                return plan_for(pinned, catalog, installer.fetcher, installer.cache, host)
        return plan_for(request, catalog, installer.fetcher, installer.cache, host)


def _made(plan: Plan, options: BuildOptions, installer: Installer) -> SmokePlan:
    """The wheels that need no compiler."""
    wheels = tuple(wheel for wheel in plan.wheels if wheel.route != "source")
    made = make_wheels(replace(plan, wheels=wheels), installer)
    return smoke_plan(plan, made, options)


def _outputs(made: SmokePlan) -> dict[str, str]:
    return {path.name: sha256 for path, sha256 in made.wheels.items()}


def _is_same(plan: Plan, made: SmokePlan, old: LockedSet) -> bool:
    same_names = [wheel.file for wheel in plan.wheels] == [wheel.file for wheel in old.plan.wheels]
    return same_names and _outputs(made) == old.outputs


def _project_of(file: str) -> str:
    try:
        return Artifact(file, None).project
    except ValueError:  # Such as a conda package, whose name ends in its version and its build.
        return file.rsplit("-", 2)[0]


def _changes(old: LockedSet, new: LockedSet) -> Iterator[str]:
    before, after = _by_project(old.files), _by_project(new.files)
    for project in {**before, **after}:
        if before.get(project) != after.get(project):
            yield f"{before.get(project, 'nothing')} -> {after.get(project, 'nothing')}"
    if old.revision != new.revision:
        yield f"revision {old.revision} -> {new.revision}"


def _by_project(files: Mapping[str, object]) -> dict[str, str]:
    return {_project_of(file): file for file in files}
