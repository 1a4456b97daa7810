"""Bringing a lock up to date: keeping its pins, and raising the revision of what has changed."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.utils import canonicalize_name

from jaxbuild import VERSION
from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.build_options import BuildOptions
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.patches import Patch, name_briefly
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.lock_file import Lock, LockedSet
from jaxbuild.formats.plan import Plan
from jaxbuild.formats.project_file import Project, ProjectSet
from jaxbuild.formats.wheel_set import WheelSet
from jaxbuild.making.replay import located, save_plan
from jaxbuild.support.errors import BadInput, JaxbuildError
from jaxbuild.support.files import remove_leftovers
from jaxbuild.support.progress import Progress
from jaxbuild.support.wording import suggest
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.context import Context
from jaxbuild.workflows.build import context_for
from jaxbuild.workflows.dependencies import resolve_dependencies
from jaxbuild.workflows.pipeline import make_set, plan_set
from jaxbuild.workflows.project.conditions import conditions_of
from jaxbuild.workflows.project.differences import (
    TAKE_THEM,
    differences_of,
    fixes_to_withhold,
    is_in_doubt,
    missing_fixes,
    read_entry,
)

_MOST_LISTED = 5


@dataclass(frozen=True)
class Upgrade:
    everything: bool = False
    projects: Collection[str] = ()
    patches: bool = False
    """Whether to take the built-in patches that a set lacks. Upgrading its project does too."""

    def frees(self, project: str) -> bool:
        return self.everything or any(project == canonicalize_name(name) for name in self.projects)


@dataclass(frozen=True)
class Update:
    """What `jaxbuild lock` did to one set."""

    name: str
    changes: Sequence[str]
    missing_fixes: Sequence[Patch] = ()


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
        entry = self._old_entry(wanted)
        if not entry:
            return ["the lock does not have this set"]
        return differences_of(entry, wanted.options, self.catalog(wanted.options))

    def valid_entry(self, wanted: ProjectSet) -> LockedSet:
        """The set's entry, which must still hold."""
        entry, differences = self._old_entry(wanted), self.differences(wanted)
        if differences or not entry:
            raise BadInput(
                f"{self.project.lock_path} is out of date: {'; '.join(differences)}.",
                "Undo that change, or run `jaxbuild lock` and commit the result.",
            )
        if is_in_doubt(entry, self.catalog(wanted.options)):
            self.progress.warn(
                f"{wanted.asked}: your recipe or a built-in part of it has changed, and the lock's "
                "old format cannot tell which. The set is built as it was locked. Run "
                "`jaxbuild lock` to take any edit of yours, and to update the format."
            )
        return entry

    def missing(self, entry: LockedSet, options: BuildOptions) -> list[Patch]:
        return missing_fixes(entry.plan, options.skip_patch, self.catalog(options))

    def plan_of(self, entry: LockedSet, options: BuildOptions) -> Plan:
        """It states the fixes that the entry lacks. Its inputs are not located yet."""
        plan = read_entry(entry, options, self.catalog(options))
        missing = self.missing(entry, options)
        if not missing:
            return plan
        names = name_briefly([patch.name for patch in missing])
        note = f"The set's lock lacks these newer fixes: {names}. {TAKE_THEM}"
        return replace(plan, skipped=(*plan.skipped, *missing), notes=(*plan.notes, note))

    def plan_afresh(self, wanted: ProjectSet) -> Plan:
        """As `jaxbuild wheel` would, for a project that has no lock."""
        with context_for(wanted.options, self.progress) as context:
            return self._plan(wanted.options, None, wanted.options.revision, context)

    def lock_all(self) -> list[Update]:
        """Write the lock, or nothing if any set fails."""
        updates = []
        for wanted in self.project.sets:
            try:
                reasons, entry = self.differences(wanted), self.lock(wanted)
            except JaxbuildError as error:
                error.message = f"{wanted.asked}: {error.message}"
                raise
            old = self._old_entry(wanted)
            changes = ["added"]
            if old:
                changes = [*reasons, *_changes(old, entry)]
            updates.append(Update(entry.name, changes, self.missing(entry, wanted.options)))
        known: set[str] = set()
        for entry in self._new.values():
            known.update(map(_project_of, entry.files))
        for name in self.upgrade.projects:
            if canonicalize_name(name) not in known:
                raise BadInput(f"No set has a package named {name}.", suggest(name, known))
        self.write()
        kept = [self._old_entry(wanted) for wanted in self.project.sets]
        by_name = {}
        if self.old:
            for entry in self.old.sets:
                if entry not in kept:
                    by_name[entry.name] = Update(entry.name, ["removed"])
        for update in updates:
            by_name[update.name] = update
        return list(by_name.values())

    def lock(self, wanted: ProjectSet) -> LockedSet:
        """Make the set's entry. Its wheels are made too, but for any that must be compiled."""
        old = self._old_entry(wanted)
        with context_for(wanted.options, self.progress) as context:
            if old and self._can_keep(old, wanted, context):
                entry = self._renew_entry(old, wanted)
            else:
                entry = self._resolve_entry(wanted, old, context)
        self._new[wanted.asked] = entry
        return entry

    def write(self) -> None:
        """Add this run's changes to the lock as it is now, which another run may have changed."""
        path = self.project.lock_path
        with Cache.locate(os.environ).lock(str(path.resolve())):
            remove_leftovers(path.parent)
            current = Lock.read(path) if path.exists() else None
            sets = []
            for wanted in self.project.sets:
                entry = self._new.get(wanted.asked)
                if current and entry in (None, self._old_entry(wanted)):
                    entry = current.entry(wanted, self.project.sets) or entry
                if entry:
                    sets.append(entry.model_copy(update={"asked": wanted.asked}))
            if current and current.sets == tuple(sets):
                return
            revisions = [entry.revision for entry in sets]
            if current:
                revisions.append(current.revision)
            revision = max(revisions, default=0)
            Lock(schema=2, jaxbuild=VERSION, revision=revision, sets=tuple(sets)).write(path)

    def _old_entry(self, wanted: ProjectSet) -> LockedSet | None:
        return self.old.entry(wanted, self.project.sets) if self.old else None

    def _can_keep(self, entry: LockedSet, wanted: ProjectSet, context: Context) -> bool:
        """Whether nothing asks for another plan, and the entry still gives its bytes."""
        options = wanted.options
        if self.upgrade != Upgrade() or self.differences(wanted):
            return False
        if is_in_doubt(entry, self.catalog(options)):
            return False
        with suppress(BadInput):
            plan = located(self.plan_of(entry, options), context.fetcher, options.nightly_index)
            return _make_uncompiled(plan, options, context).hashes == entry.outputs
        return False

    def _renew_entry(self, entry: LockedSet, wanted: ProjectSet) -> LockedSet:
        """The same wheels and dependencies, described as a new entry would describe them."""
        plan, options = entry.plan, wanted.options
        update = {
            "asked": wanted.asked,
            "name": wanted.name(plan.platform, plan.release, plan.python.abi),
            "conditions": conditions_of(plan, options, self.catalog(options)),
            "schema_1": None,
        }
        return entry.model_copy(update=update)

    def _resolve_entry(
        self, wanted: ProjectSet, old: LockedSet | None, context: Context
    ) -> LockedSet:
        options, catalog = wanted.options, self.catalog(wanted.options)
        least = catalog.revision if options.revision is None else options.revision
        raised = least
        if self.old:
            raised = max(least, self.old.revision + 1)
        revision = raised
        if old:  # A higher built-in revision is no reason to rename wheels that stay the same.
            revision = max(options.revision or 0, old.revision)
        plan = self._plan(options, old, revision, context)
        made = _make_uncompiled(plan, options, context)
        if old and revision < raised and not _is_same(plan, made, old):
            revision = raised
            plan = self._plan(options, old, revision, context)
            made = _make_uncompiled(plan, options, context)
        saved = save_plan(plan)
        pins = []
        if old:
            pins = [f for f in old.dependency_files if not self.upgrade.frees(f.project)]
        found = resolve_dependencies(made, {f.project: str(f.version) for f in pins}, context)
        # A file that has been replaced on the index keeps its hash, and so fails the build.
        known = {file.file: file.sha256 for file in pins}
        hashes = {f.file: known.get(f.file) or context.fetcher.with_hash(f)[1] for f in found}
        return LockedSet(
            asked=wanted.asked,
            name=wanted.name(plan.recipe.platform, plan.release, plan.python.abi),
            revision=revision,
            conditions=conditions_of(saved, options, catalog),
            outputs=made.hashes,
            dependencies=hashes,
            plan=saved,
        )

    def _plan(
        self,
        options: BuildOptions,
        old: LockedSet | None,
        revision: int | None,
        context: Context,
    ) -> Plan:
        catalog = self.catalog(options)
        request = replace(options.request(catalog, context.host), revision=revision)
        if old:
            request = replace(request, platform=old.plan.platform, python=old.plan.python)
        if old and not self.upgrade.frees(old.plan.wheels[0].name):
            request = replace(request, release=str(old.plan.release))
            if not self.upgrade.patches:
                withheld = fixes_to_withhold(old.plan, options.skip_patch, catalog)
                request = replace(request, patches=replace(request.patches, withheld=withheld))
            pins = {f: h for f, h in old.files.items() if not self.upgrade.frees(_project_of(f))}
            with suppress(BadInput):  # The recipe may no longer accept those files.
                pinned = replace(request, pins=pins)
                return plan_set(pinned, catalog, context)
        return plan_set(request, catalog, context)


def _make_uncompiled(plan: Plan, options: BuildOptions, context: Context) -> WheelSet:
    """The wheels that need no compiler."""
    names = [wheel.name for wheel in plan.wheels if wheel.route != "source"]
    return replace(make_set(plan, context, only=names), tests=options.tests())


def _is_same(plan: Plan, made: WheelSet, old: LockedSet) -> bool:
    same_names = [wheel.file for wheel in plan.wheels] == [wheel.file for wheel in old.plan.wheels]
    return same_names and made.hashes == old.outputs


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
    added = sorted(new.plan.patch_names - old.plan.patch_names)
    if len(added) > _MOST_LISTED:
        yield f"applies {name_briefly(added)}"
    else:
        for name in added:
            yield f"applies the patch {name}"
    if old.revision != new.revision:
        yield f"revision {old.revision} -> {new.revision}"


def _by_project(files: Mapping[str, object]) -> dict[str, str]:
    return {_project_of(file): file for file in files}
