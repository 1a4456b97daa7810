"""What supplies each library that a set needs: the set, the system, or a declared dependency.

A dependency is judged in the version that an installer would choose today, by its list of files.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from posixpath import basename, join, normpath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxbuild.checking.audit.expectations import target_for
from jaxbuild.checking.audit.findings import AuditIssue, Inspection, Need
from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.promises import Libraries, Promises
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.wheel_set import EnvironmentSpec
from jaxbuild.support.errors import DownloadFailed
from jaxbuild.support.files import key_of
from jaxbuild.support.parallel import in_parallel
from jaxbuild.support.wording import some
from jaxbuild.tools.compatibility import Target
from jaxbuild.tools.context import Context
from jaxbuild.tools.patching.file_trees import installed_path
from jaxbuild.tools.venvs import NotInstallable
from jaxbuild.tools.wheels.wheel import Wheel

_SITE_PACKAGES = "lib/python3/site-packages"
_DATA_FOLDER = re.compile(r"[^/]+\.data/data/")


class Dependencies:
    """The wheels that an installer would add to a set. No index is asked until one is needed."""

    def __init__(
        self, wheels: Sequence[Inspection], recipe: Recipe | None, context: Context
    ) -> None:
        self._wheels = wheels
        self._recipe = recipe
        self._context = context
        self.trouble = ""
        """Why they cannot be read, once that has been found."""

    def declares(self, pattern: str) -> bool:
        for wheel in self._wheels:
            for line in wheel.requirements:
                if fnmatchcase(canonicalize_name(line.name), pattern):
                    return True
        return False

    def files(self, pattern: str = "*") -> dict[str, list[str]]:
        """The installed paths of each one whose project matches, by its name and version."""
        if self.trouble:
            return {}
        try:
            chosen = [wheel for wheel in self._chosen if fnmatchcase(wheel.project, pattern)]
            names = [f"{wheel.project} {wheel.version}" for wheel in chosen]
            return dict(zip(names, in_parallel(self._paths_in, chosen), strict=True))
        except (DownloadFailed, NotInstallable) as error:
            self.trouble = error.message
            return {}

    @cached_property
    def _chosen(self) -> Sequence[Artifact]:
        target = target_for(self._wheels)
        if not target:
            return []
        lines = self._requirements(target)
        if not lines:
            return []
        where = self._context.installer.foreign_target(
            target.platform, target.python, self._context.host
        )
        return self._context.installer.resolve(EnvironmentSpec((), requires=lines), where)

    def _requirements(self, target: Target) -> tuple[str, ...]:
        """What the set asks of other projects, with the extras that it asks of its own."""
        own = {wheel.project: wheel for wheel in self._wheels}
        wanted: list[tuple[str, str | None]] = [(project, None) for project in own]
        if not self._recipe:
            for wheel in own.values():
                if wheel.binaries:
                    wanted += [(wheel.project, extra) for extra in _extras_of(wheel)]
        elif self._recipe.project in own:
            wanted.append((self._recipe.project, self._recipe.extra))
        lines = set()
        for project, extra in wanted:  # It grows as the set's wheels ask for each other's extras.
            for line in own[project].requirements:
                name = canonicalize_name(line.name)
                if not target.needs(line, extra):
                    continue
                if name in own:
                    wanted += [(name, e) for e in line.extras if (name, e) not in wanted]
                elif not line.url:  # A wheel under audit does not choose which hosts we ask.
                    lines.add(_without_marker(line))
        return tuple(sorted(lines))

    def _paths_in(self, artifact: Artifact) -> list[str]:
        cache, key = self._context.cache, key_of(artifact.file, artifact.sha256)
        paths: list[str] | None = cache.recall("members", key)
        if paths is None:
            stream = self._context.fetcher.open_remote(artifact)
            with Wheel(Path(artifact.file), stream) as wheel:
                paths = [installed_path(path) for path in wheel.paths()]
            if artifact.sha256:
                cache.remember("members", key, paths)
        return paths


def _extras_of(wheel: Inspection) -> set[str]:
    markers = " ".join(str(line.marker) for line in wheel.requirements)
    return set(re.findall(r'extra == "([^"]+)"', markers))


def _without_marker(line: Requirement) -> str:
    if not line.extras:
        return f"{line.name}{line.specifier}"
    return f"{line.name}[{','.join(sorted(line.extras))}]{line.specifier}"


def library_findings(
    wheels: Sequence[Inspection], promises: Promises, recipe: Recipe | None, context: Context
) -> Iterator[AuditIssue]:
    bundled: set[str] = set()
    needs: list[tuple[Need, Inspection]] = []
    for wheel in wheels:
        bundled.update(wheel.binaries)
        needs += [(need, wheel) for need in wheel.needs]
    dependencies = Dependencies(wheels, recipe, context)
    # Loose wheels have no platform, and show their accelerator in a name or a label.
    labels = " ".join(wheel.project + wheel.version_text for wheel in wheels)
    purpose = recipe.platform.accelerator if recipe else labels
    needed_by: dict[AuditIssue, list[str]] = defaultdict(list)
    to_install: dict[str, list[str]] = defaultdict(list)
    for need, wheel in needs:
        if _loader_finds(need, bundled):
            continue
        known = _known_libraries(need, promises)
        is_for_another_accelerator = (
            known and known.accelerator and known.accelerator not in purpose
        )
        if not known or is_for_another_accelerator:
            issue = _judge_unexpected(need, wheel, known, bundled, dependencies)
            needed_by[issue].append(need.needed_by)
            continue
        found = _look_in_its_project(need, known, dependencies)
        if found:
            needed_by[found].append(need.needed_by)
        elif known.part_of:
            to_install[known.part_of].append(need.library)
    for issue, paths in needed_by.items():
        if issue.fails:
            issue = replace(issue, text=f"{issue.text} (needed by {some(paths)})")
        yield issue
    for package, names in to_install.items():
        yield AuditIssue("libraries", f"needs {package} ({some(sorted(names))})", fails=False)


def _look_in_its_project(
    need: Need, known: Libraries, dependencies: Dependencies
) -> AuditIssue | None:
    """None if the set does not bring the project that is known for this library."""
    if not known.project or not dependencies.declares(known.project):
        return None
    files = dependencies.files(known.project)
    if dependencies.trouble:
        text = f"The dependencies could not be read: {dependencies.trouble}"
        return AuditIssue("dependencies", text, fails=False, judged=False)
    if not files:
        return None
    for name, paths in files.items():
        # A plugin loads these by their paths before it needs them, so the name is enough.
        if _namesakes(need, paths):
            return AuditIssue("dependencies", f"{name} has {need.library}", fails=False)
    text = f"{need.library} is not in {some(files)}, which an installer chooses today"
    return AuditIssue("dependencies", text)


def _judge_unexpected(
    need: Need,
    wheel: Inspection,
    known: Libraries | None,
    bundled: Collection[str],
    dependencies: Dependencies,
) -> AuditIssue:
    """A library that the recipes do not expect is sound only if a dependency provides it."""
    files = dependencies.files()
    for name, paths in files.items():
        if _loader_finds(need, paths):
            return AuditIssue("dependencies", f"{name} has {need.library}", fails=False)
    for name, held in {"the set": bundled, **files}.items():
        package = _imported_holder(need, wheel, held)
        if package and not known:
            text = f"{name} has {need.library}, which is found only if importing {package} loads it"
            return AuditIssue("dependencies", text, fails=False)
    elsewhere = _namesakes(need, bundled)
    for name, paths in files.items():
        elsewhere += [f"{path} of {name}" for path in _namesakes(need, paths)]
    if known:
        text = f"{need.library} is allowed only in a set for {known.accelerator}"
    elif elsewhere:
        text = f"{elsewhere[0]} is not where the loader looks for it"
    elif dependencies.trouble:
        text = (
            f"{need.library} is not bundled or part of the system, and the dependencies could not "
            f"be read: {dependencies.trouble}"
        )
    else:
        text = f"{need.library} is not bundled, declared or part of the system"
    return AuditIssue("libraries", text)


def _loader_finds(need: Need, paths: Collection[str]) -> bool:
    """Windows goes by name alone, once a package has loaded the DLL or added its folder."""
    namesakes = _namesakes(need, paths)
    if need.os == "win":
        return bool(namesakes)
    places = set(map(_from_prefix, need.places))
    return any(_from_prefix(path) in places for path in namesakes)


def _from_prefix(path: str) -> str:
    """A path from the top of the environment, where a wheel's `.data/data` folder is unpacked."""
    data_folder = _DATA_FOLDER.match(path)
    if data_folder:
        return path[data_folder.end() :]
    return normpath(join(_SITE_PACKAGES, path))


def _imported_holder(need: Need, wheel: Inspection, paths: Collection[str]) -> str | None:
    """Another wheel's package that has the library and is imported, so it can load it first."""
    for path in _namesakes(need, paths):
        package = path.partition("/")[0]
        if package in wheel.imports and path not in wheel.files:
            return package
    return None


def _namesakes(need: Need, paths: Collection[str]) -> list[str]:
    name = basename(need.library).lower()
    return sorted(path for path in paths if basename(path).lower() == name)


def _known_libraries(need: Need, promises: Promises) -> Libraries | None:
    name = need.library.lower()
    for libraries in promises.libraries.values():
        if need.os not in libraries.os:
            continue
        if any(fnmatchcase(name, pattern.lower()) for pattern in libraries.names):
            return libraries
    return None
