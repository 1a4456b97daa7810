"""Resolving a project's packages on one Python, and writing the pylock.toml that installs them.

The survey comes first. It leaves the set out, and shows what the packages ask of it and which of
its names they use. Then the set is made, and the packages are resolved again, together with it.
"""

import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.checking.testbeds import environment_for, requirements_of
from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.env_rules import env_rules
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.set_folder import PYLOCK, pylock_text
from jaxbuild.formats.wheel_set import EnvironmentSpec, WheelSet
from jaxbuild.support.errors import BadInput, DownloadFailed
from jaxbuild.support.files import sha256_of
from jaxbuild.support.urls import public_url
from jaxbuild.target.driver import distributions_in
from jaxbuild.tools.compatibility import Target
from jaxbuild.tools.context import Context
from jaxbuild.tools.venvs import InstallTarget, NotInstallable, venv_site
from jaxbuild.tools.wheels.wheel import Wheel, requirements_in
from jaxbuild.workflows.env.code import Code
from jaxbuild.workflows.env.needs import PROJECT, Change, Needs, Pin, host_of, parsed
from jaxbuild.workflows.env.sources import Unbuildable, wheel_of_file, wheel_of_source

WHEELS = "wheels"
"""The folder, beside the lock, of the wheels that no index has."""

Package = dict[str, Any]
"""An entry of a pylock.toml."""

_NEEDS_BUILDING = re.compile(
    r"Failed to (?:download and )?build `([\w.-]+)==([^`]+)`"
    r"|(?:The structure of|Metadata for) `([\w.-]+)` \(v([^)]+)\) (?:was invalid|could not be)"
)
_TOO_NEW = re.compile(
    r"`([\w.-]+)` was filtered by `exclude-newer`[^`]*"
    r"The requested version, \S+ was published at (\d{4}-\d\d-\d\d)"
)
_LACKING = re.compile(
    r"Because (?:there (?:is|are) no versions? of |only |all versions of )?([\w.-]+)[^,]*?"
    r" (?:was not found|ha(?:s|ve) no (?:usable )?wheels|(?:is|are) available)"
    r"|there (?:is|are) no versions? of ([\w.-]+)"
    r"|Failed to (?:download and )?build `([\w.-]+)"
)
_DAYS_LATER = (0, 180, 540)
"""A set's binaries can need a later NumPy than there was when its release came out."""


@dataclass
class Resolution:
    needs: Needs
    """Its own copy, to which it adds."""
    project: str
    day: date | None
    may_move_day: bool
    target: InstallTarget
    folder: Path
    """Empty but for WHEELS, where `context` looks for wheels."""
    context: Context
    _built: dict[str, str] = field(default_factory=dict)
    """For each project from a folder or a repository, the requirement that names its wheel."""
    _own: set[str] = field(default_factory=set)
    """Those of them that are in the project's folder."""
    _surveyed: dict[str, str] = field(default_factory=dict)
    _undated: set[str] = field(default_factory=set)

    @property
    def _machine(self) -> Target:
        return Target(Platform.cpu_of(self.context.host), self.target.python)

    @property
    def own_projects(self) -> set[str]:
        """Those that the user asked to run, as opposed to their dependencies."""
        release = self.needs.release
        return {canonicalize_name(release.name)} if release else self._own

    def applies(self, wanted: Requirement, extra: str | None = None) -> bool:
        return self._machine.needs(wanted, extra)

    def survey(self, newest: Version) -> Path:
        """Install all but the set, in packages that fit a release up to `newest` if there are any.

        Returns the environment.
        """
        self._build_sources()
        needs = self.needs
        pins = [p for p in needs.pins if p.name == self.project and self.applies(p.requirement)]
        lines = [f"{self.project}{pin.versions}" for pin in pins if pin.allows(newest)]
        alone = replace(self._spec(), without=(*needs.without, *needs.managed))
        fitting = replace(
            alone,
            requires=(*alone.requires, *lines, f"{self.project}<={newest}"),
            without=tuple(name for name in alone.without if name != self.project),
            bare=(self.project,),
        )
        specs = [alone] if any(pin.requirement.url for pin in pins) else [fitting, alone]
        with self.context.progress.task(f"Choosing the packages for Python {self.target.python}"):
            for spec in specs:
                try:
                    packages = self._resolve(spec)
                    break
                except NotInstallable as error:
                    if spec is alone or not _mentions(error, self.project):
                        raise self._explained(error) from error
        packages = [package for package in packages if package["name"] != self.project]
        self._surveyed = {p["name"]: p["version"] for p in packages if "version" in p}
        self._install(packages, self.folder, self.folder / "survey", "survey", link=True)
        return self.folder / "survey"

    def add_undeclared(self, code: Code) -> None:
        """Add the common packages that the code imports, and that nothing has asked for."""
        known = {*self._surveyed, *self.needs.without}
        lacking = {m: name for m, name in env_rules().undeclared.items() if name not in known}
        for module, file in code.imports_among(lacking).items():
            name = lacking[module]
            if name not in self.needs.requirements and self.context.fetcher.indexes.files(name):
                self.needs.requirements.append(name)
                importer = file.as_posix().rpartition("/site-packages/")[2]
                shown = file.name if importer == file.as_posix() else importer
                reason = f"{shown} imports it, but nothing requires it"
                self.needs.changes.append(Change(name, None, name, reason))

    def install(self, wheel_set: WheelSet, released: date | None, folder: Path, name: str) -> None:
        """Make the environment `folder` from a lock, which is left in it."""
        self.needs.preferred |= self._surveyed
        packages = self._resolve_with(wheel_set, released)
        self._install(packages, folder, folder, name, link=False)

    def pins_in(self, environment: Path) -> list[Pin]:
        """All that the project and the installed packages ask of the set."""
        needs = self.needs
        pins = [pin for pin in needs.pins if self.applies(pin.requirement)]
        installed = distributions_in([venv_site(environment, self.target.python)])
        asked = [*needs.named, *map(Requirement, self._built.values())]
        waiting = [(name, "") for name in installed]
        for wanted in filter(self.applies, asked):
            waiting += [(canonicalize_name(wanted.name), extra) for extra in wanted.extras]
        seen = set()
        while waiting:
            name, extra = waiting.pop()
            if (name, extra) in seen or name not in installed or name in needs.managed:
                continue
            seen.add((name, extra))
            for wanted in self._requirements_of(installed[name], extra):
                other = canonicalize_name(wanted.name)
                waiting += [(other, more) for more in wanted.extras]
                if other in needs.managed:
                    pins.append(Pin(wanted, PROJECT if name in self._own else name))
        return list({str(pin): pin for pin in pins}.values())

    def _requirements_of(self, found: metadata.Distribution, extra: str) -> Iterator[Requirement]:
        for wanted in filter(None, map(parsed, found.requires or ())):
            if self.applies(wanted, extra):
                yield wanted

    def _build_sources(self) -> None:
        """One may require another by its URL, so the list can grow meanwhile."""
        needs, done = self.needs, {}
        for source in needs.sources:
            marker = parsed(f"any ; {source.marker}") if source.marker else None
            if source.name in needs.without or (marker and not self.applies(marker)):
                continue
            if source.name in self._built and not source.extras:
                continue
            if source.place not in done:
                wheels, python = self.folder / WHEELS, self.target.interpreter
                done[source.place] = wheel_of_source(
                    source, needs, python, self.day, wheels, self.context
                )
            with Wheel(done[source.place]) as wheel:
                name, lines = wheel.name, requirements_in(wheel.metadata)
            if name in needs.managed:
                raise BadInput(
                    f"The project builds {name} itself, and the set has that already.",
                    "To build a checkout of it, use `jaxbuild wheel --source`.",
                )
            needs.requirements.append(name + source.extras)
            if name in self._built:
                continue
            self._built[name] = f"{name} @ {done[source.place].as_uri()}"
            if source.place == needs.folder:
                self._own.add(name)
            known = {each.name for each in needs.sources}
            for wanted in filter(None, map(parsed, lines)):
                other = canonicalize_name(wanted.name)
                is_remote = wanted.url and not wanted.url.startswith("file:")
                if is_remote and other not in known and self.applies(wanted):
                    needs.add(str(wanted), self.folder)

    def _spec(self) -> EnvironmentSpec:
        needs = self.needs
        overrides = []
        for name, line in self._built.items():  # An override also replaces the extras.
            extras = set()
            for wanted in needs.named:
                if canonicalize_name(wanted.name) == name:
                    extras |= wanted.extras
            overrides.append(line.replace(" @", f"[{','.join(sorted(extras))}] @", 1))
        seeds = [name for name in env_rules().seeds if self.context.fetcher.indexes.files(name)]
        return EnvironmentSpec(
            wheels=(),
            requires=(*needs.requirements, *seeds),
            without=tuple(needs.without),
            pins=tuple(needs.constraints),
            preferred=needs.preferred,
            only_binary=env_rules().never_compiled,
            overrides=tuple(overrides),
        )

    def _resolve_with(self, wheel_set: WheelSet, released: date | None) -> list[Package]:
        """The surveyed versions stay, unless the set cannot do with them."""
        needs = self.needs
        failure: NotInstallable | None = None
        days: list[date | None] = [None]
        if self.day:
            first = max(self.day, released or self.day)
            days = [first + timedelta(later) for later in _DAYS_LATER]
        while not failure or self._loosen(wheel_set):
            for day in days:
                try:
                    packages = self._resolve(self._spec_with(wheel_set), day)
                except Unbuildable:
                    raise
                except NotInstallable as error:
                    failure = error
                    continue
                if day != self.day:
                    reason = f"{self.project} {wheel_set.release} is newer, or needs newer packages"
                    asked, used = f"The date {self.day}", f"{day} for the set's dependencies"
                    needs.changes.append(Change("as-of", asked, used, reason))
                return packages
        raise self._explained(failure) from failure

    def _spec_with(self, wheel_set: WheelSet) -> EnvironmentSpec:
        spec, own = self._spec(), environment_for(wheel_set, device=True)
        extras = {wheel_set.recipe.extra} - {None}
        for pin in self.needs.pins:
            extras |= pin.requirement.extras.intersection(env_rules().plain_extras)
        overrides = []
        for wheel in wheel_set.wheels:
            copy = self.folder / WHEELS / wheel.path.name
            if not copy.exists():
                shutil.copyfile(wheel.path, copy)
            asked = ",".join(sorted(map(str, extras))) if wheel.name == self.project else ""
            overrides.append(f"{wheel.name}[{asked}] @ {copy.as_uri()}")
        names = [wheel.name for wheel in wheel_set.wheels]
        return replace(
            spec,
            requires=(*spec.requires, *names, *own.requires),
            indexes=own.indexes,
            without=(*spec.without, *(name for name in self.needs.managed if name not in names)),
            overrides=(*spec.overrides, *overrides),
        )

    def _loosen(self, wheel_set: WheelSet) -> bool:
        """Drop the project's pins on what the set needs in another version. Returns if any were."""
        needs, found = self.needs, False
        for name, lines in requirements_of(wheel_set).items():
            version = self._surveyed.get(name)
            bounds = [wanted for wanted in map(Requirement, lines) if self.applies(wanted)]
            if not version or all(version in wanted.specifier for wanted in bounds):
                continue
            for listed in (needs.requirements, needs.constraints):
                for position, line in enumerate(listed):
                    wanted = parsed(line)
                    if wanted and wanted.specifier and canonicalize_name(wanted.name) == name:
                        listed[position], found = name, True
                        used = name + ",".join(
                            sorted({str(each.specifier) for each in bounds} - {""})
                        )
                        needs.changes.append(Change(name, line, used, "the set needs that"))
                        needs.hashes.pop(name, None)
        return found

    def _resolve(self, spec: EnvironmentSpec, day: date | None = None) -> list[Package]:
        """Ask uv, and again after each thing that is mended.

        uv forgets a preference if two indexes have the project. So the preferred versions are
        constraints, until a failure names them.
        """
        mended: set[object] = set()
        held = {n: v for n, v in spec.preferred.items() if n not in self.needs.managed}
        while True:
            dated = replace(
                spec,
                pins=(*spec.pins, *(f"{name}=={version}" for name, version in held.items())),
                before=day or self.day,
                undated=tuple(sorted(self._undated)),
            )
            try:
                return self.context.installer.compile(dated, self.target)
            except NotInstallable as error:
                fault = self._mend(" ".join(error.output.split()), mended, moves_day=day is None)
                kept = {name: held[name] for name in held if not _mentions(error, name)}
                if fault:
                    mended.add(fault)
                elif kept != held:
                    held = kept
                else:
                    raise

    def _mend(self, output: str, mended: set[object], *, moves_day: bool) -> object:
        """Returns what it has mended, if anything."""
        for found in _NEEDS_BUILDING.finditer(output):
            name, version = canonicalize_name(found[1] or found[3]), Version(found[2] or found[4])
            files = [f for f in self.context.fetcher.indexes.files(name) if f.version == version]
            file = self._machine.best_file(self._allowed(name, files))
            if file and file.file not in mended:
                self._wheel_of(file, has_failed=bool(found[1]))
                return file.file
        for name, published in _TOO_NEW.findall(output):
            day = date.fromisoformat(published)
            is_asked = name in {canonicalize_name(wanted.name) for wanted in self.needs.named}
            if self.day and day > self.day and self.may_move_day and moves_day and is_asked:
                reason = f"the {name} that the project asks for came out then"
                self.needs.changes.append(Change("as-of", f"The date {self.day}", str(day), reason))
                self.day = day
                return day
        for name in map(canonicalize_name, _lacking_in(output)):
            if self.day and name not in self._undated and self._has_no_dates(name):
                self._undated.add(name)
                reason, used = "its index gives no dates", f"the newest {name} that fits"
                self.needs.changes.append(Change(name, f"The {name} of {self.day}", used, reason))
                return name
        return None

    def _has_no_dates(self, name: str) -> bool:
        """uv passes over such files, as on most private indexes."""
        files = self.context.fetcher.indexes.files(name)
        for wanted in self.needs.named:
            if canonicalize_name(wanted.name) == name:
                files = [file for file in files if file.version in wanted.specifier]
        return bool(files) and not any(file.uploaded for file in files)

    def _explained(self, error: NotInstallable) -> NotInstallable:
        if isinstance(error, Unbuildable):
            return error
        lacking = [n for n in _lacking_in(" ".join(error.output.split())) if n != self.project]
        otherwise = "Another --python or --as-of may also help."
        cause = error.message.rpartition("dependencies cause: ")[2].partition(" hint: ")[0]
        if lacking:
            message = f"{lacking[0]} cannot be installed: {cause}"
            remedy = f"To go on without it, add `--without {lacking[0]}`. {otherwise}"
        else:
            message = f"The requirements cannot be met: {cause}"
            remedy = f"Change one of them, or leave it out with `--without NAME`. {otherwise}"
        return NotInstallable(message, remedy, output=error.output)

    def _allowed(self, name: str, files: Sequence[Artifact]) -> list[Artifact]:
        """Those that have one of the hashes that the project gives."""
        hashes = self.needs.hashes.get(name)
        if not hashes:
            return list(files)
        known = [self.context.fetcher.with_hash(file)[0] for file in files]
        allowed = [file for file in known if file.sha256 in hashes]
        if files and not allowed:
            raise DownloadFailed(
                f"No file of {name} for Python {self.target.python} has a hash that the project "
                "allows.",
                "Name the Python that the hashes are for with --python. If it is this one, find "
                "out why the index has other files.",
            )
        return allowed

    def _wheel_of(self, file: Artifact, *, has_failed: bool = False) -> Path:
        """An sdist gets the tools of the project's day, and those of its own if that fails."""
        own_day = date.fromisoformat(file.uploaded) if file.uploaded else self.day
        days = [own_day] if has_failed else [self.day, own_day]
        python, wheels = self.target.interpreter, self.folder / WHEELS
        wheel, changes = wheel_of_file(file, python, days, wheels, self.context)
        self.needs.changes += [change for change in changes if change not in self.needs.changes]
        return wheel

    def _install(
        self, packages: Sequence[Package], home: Path, environment: Path, name: str, *, link: bool
    ) -> None:
        """From a lock in `home`. It needs no build tool and no credentials, but for git's."""
        entries = [self._entry(package) for package in packages]
        installer = self.context.installer
        installer.make_empty(environment, self.target, name)
        (home / WHEELS).mkdir(exist_ok=True)
        for entry in entries:
            for file in entry.get("wheels", ()):
                if "path" in file and not (home / file["path"]).exists():
                    shutil.copyfile(self.folder / file["path"], home / file["path"])
        text = pylock_text(self._machine.platform, self.target.python, entries)
        (home / PYLOCK).write_text(text, encoding="utf-8")
        title = "Installing the packages, to read them" if link else "Installing the environment"
        try:
            with self.context.progress.task(title):
                installer.install_lock(home / PYLOCK, environment, self.day, link=link)
        except NotInstallable as error:
            raise self._explained(error) from error

    def _entry(self, package: Package) -> Package:
        """It names wheels by their plain URLs where it can, and otherwise one in WHEELS."""
        name = package["name"]
        entry = {key: package[key] for key in ("name", "version") if key in package}
        if "vcs" in package:
            vcs = package["vcs"]
            url = vcs["url"] if vcs["url"].startswith("ssh:") else public_url(vcs["url"])
            return {"name": name, "vcs": {**vcs, "url": url}}
        if "directory" in package:
            raise NotInstallable(
                f"{name} cannot be installed: a package requires it as a folder.",
                "Name that folder with --with.",
            )
        listed = package.get("wheels") or [package.get("sdist") or package["archive"]]
        files = [_artifact_of(file, self.folder) for file in listed]
        ours = [f for f in files if f.is_wheel and (self.folder / WHEELS / f.file).exists()]
        if ours:
            return entry | {"wheels": [_local(self.folder / WHEELS / ours[0].file)]}
        if "wheels" in package and all(map(self._is_plain, files)):
            wheels = []
            for file in self._allowed(name, files):
                wheels.append({"url": file.urls[0], "hashes": {"sha256": file.sha256}})
            return entry | {"wheels": wheels}
        files = self._allowed(name, [self._with_access(name, file) for file in files])
        if not files[0].is_of(name):  # Such as an archive of a repository.
            renamed = f"{name.replace('-', '_')}-{package['version']}{_ending_of(files[0].file)}"
            files = [replace(files[0], file=renamed)]
        # The first by name is the one for the oldest systems.
        return entry | {"wheels": [_local(self._wheel_of(min(files, key=lambda f: f.file)))]}

    def _is_plain(self, file: Artifact) -> bool:
        """A token can be anywhere in a URL, so none that the project's files gave is kept."""
        url = file.urls[0]
        is_remote = url.startswith(("https:", "http:")) and host_of(url) not in self.needs.hosts
        return bool(file.sha256) and is_remote and url == public_url(url)

    def _with_access(self, name: str, file: Artifact) -> Artifact:
        """uv leaves the credentials out of a URL, and the date of an upload too."""
        for listed in self.context.fetcher.indexes.files(name):
            if listed.file == file.file and file.sha256 in (None, listed.sha256):
                return listed
        return replace(file, hashed_on_first_use=True)  # A package has named its URL.


def _artifact_of(file: Mapping[str, Any], folder: Path) -> Artifact:
    url = file.get("url") or (folder / file["path"]).resolve().as_uri()
    name = unquote(urlsplit(url).path).rpartition("/")[2]
    return Artifact(name, file.get("hashes", {}).get("sha256"), (url,))


def _ending_of(file: str) -> str:
    return ".zip" if file.endswith(".zip") else ".tar.gz"


def _local(wheel: Path) -> dict[str, object]:
    return {"path": f"{WHEELS}/{wheel.name}", "hashes": {"sha256": sha256_of(wheel)}}


def _lacking_in(output: str) -> list[str]:
    """The projects of which uv found no file that it could use."""
    return ["".join(names) for names in _LACKING.findall(output)]


def _mentions(error: NotInstallable, project: str) -> bool:
    return project in re.findall(r"[\w.-]*\w", error.output)
