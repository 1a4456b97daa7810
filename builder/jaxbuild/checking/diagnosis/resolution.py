"""The fewest changes to an environment that meet some requirements, as uv resolves them."""

import re
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxbuild.checking.diagnosis.conflicts import Conflicts
from jaxbuild.checking.diagnosis.inventory import Copy, Wish
from jaxbuild.formats.wheel_set import EnvironmentSpec
from jaxbuild.tools.context import Context
from jaxbuild.tools.venvs import InstallTarget, NotInstallable

Changes = dict[str, str]
"""The new version of each project that is added or replaced."""


@dataclass(frozen=True)
class Resolver:
    """uv sees each package that stays as a wheel with only its metadata.

    So that package may be a patched wheel, a checkout, or anything else that no index has.
    """

    conflicts: Conflicts
    context: Context

    @property
    def target(self) -> InstallTarget:
        inventory = self.conflicts.inventory
        return InstallTarget(inventory.interpreter, inventory.host.python)

    def changes_for(self, wish: Wish) -> Changes | None:
        """None if there are none that meet it. Raises what uv's other failures raise."""
        limits = self.conflicts.bounds_at(wish.release, replaced=wish.names)
        held = self.conflicts.held
        changes = self._with_limits(wish, [*limits, *held])
        if changes is None and held:
            return self._with_limits(wish, limits)
        return changes

    @property
    def _current(self) -> dict[str, Copy]:
        return self.conflicts.inventory.current

    def _with_limits(self, wish: Wish, limits: Sequence[str]) -> Changes | None:
        """Everything stays at first. A package is freed only when uv names it in a conflict."""
        freed: set[str] = set()
        while True:
            try:
                return self._tightened(wish, limits, freed)
            except NotInstallable as error:
                if "No solution found" not in error.output:
                    raise
                named = self._movable_in(error, wish) - freed - wish.names
                if not named:
                    return None
                freed |= named

    def _tightened(self, wish: Wish, limits: Sequence[str], freed: set[str]) -> Changes:
        """uv may move a freed package that could stay, to take a newer version of another."""
        changes = self._resolve(wish, limits, freed)
        freed = freed & changes.keys()
        for name in sorted(freed):
            if len(freed) == 1:
                break
            try:
                changes = self._resolve(wish, limits, freed - {name})
            except NotInstallable:
                continue
            freed = freed - {name}
        return changes

    def _movable_in(self, error: NotInstallable, wish: Wish) -> set[str]:
        named = {canonicalize_name(word) for word in re.findall(r"[\w.-]*\w", error.output)}
        copies = [copy for copy in self._current.values() if copy.name in named]
        # The project's wheels go together, and only its extras say how.
        has_extra = any(Requirement(line).extras for line in wish.requirements)
        own = [self.conflicts.recipe.project] if has_extra else list(self.conflicts.recipe.wheels)
        return {copy.name for copy in copies if copy.is_from_an_index and copy.name not in own}

    def _resolve(self, wish: Wish, limits: Sequence[str], freed: Collection[str]) -> Changes:
        moving = {*freed, *self._replaced_by(wish)}
        with self.context.cache.scratch() as folder:
            staying = []
            for copy in self._current.values():
                if copy.name not in moving:
                    stub = self._write_stub(copy, moving, folder)
                    staying.append(f"{copy.name} @ {stub.as_uri()}")
            spec = EnvironmentSpec(
                (),
                requires=(*wish.requirements, *sorted(freed), *staying),
                before=wish.before,
                pins=tuple(limits),
                preferred={name: str(self._current[name].version) for name in freed},
            )
            versions = self.context.installer.versions(spec, self.target)
        changes = {}
        for name, version in sorted(versions.items()):
            old = self._current.get(name)
            if not old or (name in moving and str(old.version) != version):
                changes[name] = version
        return changes

    def _replaced_by(self, wish: Wish) -> set[str]:
        """A package stays if the wish only asks for one of its extras."""
        names: set[str] = set()
        for line in map(Requirement, wish.requirements):
            copy = self._current.get(canonicalize_name(line.name))
            if not (copy and line.extras and copy.meets(line.specifier)):
                names.add(canonicalize_name(line.name))
        return names

    def _write_stub(self, copy: Copy, moving: Collection[str], folder: Path) -> Path:
        # Builds from source call themselves development versions of their release.
        version = copy.version.base_version if copy.version.is_devrelease else copy.version
        lines = ["Metadata-Version: 2.1", f"Name: {copy.name}", f"Version: {version}"]
        lines += [f"Provides-Extra: {extra}" for extra in copy.extras]
        for requirement in copy.requirements:
            if self._still_binds(requirement, copy, moving):
                lines.append(f"Requires-Dist: {requirement}")
        stem = f"{copy.name.replace('-', '_')}-{version}"
        path = folder / f"{stem}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
        return path

    def _still_binds(self, requirement: Requirement, owner: Copy, moving: Collection[str]) -> bool:
        """A conflict that another package already lives with is not this remedy's to settle."""
        name = canonicalize_name(requirement.name)
        if requirement.url:
            return False
        if "extra" in str(requirement.marker):
            return True
        if name not in moving:
            return False
        if owner in self.conflicts.used or name not in self._current:
            return True
        return self._current[name].meets(requirement.specifier)
