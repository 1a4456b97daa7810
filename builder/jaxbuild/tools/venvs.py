"""Clean environments: installing them with uv, keeping them, and replacing damaged ones.

An environment is used for a day, or at any age with --offline. A new one is compared with the
hashes in its RECORD files. The sizes of its files are compared before each use, and their hashes
after a failed check. Only if a file really is damaged is it made again, and the checks run again.
"""

import os
import re
import ssl
import sys
import time
import tomllib
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import unquote, urlsplit

import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.wheel_set import EnvironmentSpec
from jaxbuild.support.disks import says_no_room
from jaxbuild.support.errors import CheckFailed, DownloadFailed, JaxbuildError, MachineLacks
from jaxbuild.support.files import key_of, remove, sha256_of
from jaxbuild.support.host import Host, Python
from jaxbuild.support.parallel import in_parallel
from jaxbuild.support.paths import rename
from jaxbuild.support.progress import Progress
from jaxbuild.tools import integrity, interpreters, processes
from jaxbuild.tools.cache import Cache, disk_is_full, is_intact, mark_used, seal
from jaxbuild.tools.download.conda_forge import subdir_of
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.download.settings import LIKE_PIP, Settings, network_variables
from jaxbuild.tools.wheels.wheel import Wheel

T = TypeVar("T")

_DAY = 24 * 60 * 60
_WRITTEN_BY_WINE = (
    *("*.reg", "*.log", "*.ini", ".update-timestamp", "drive_c/users/*"),
    *("dosdevices/com*", "dosdevices/lpt*", "dosdevices/*::"),
)
_TRIPLES = {"linux": "{}-manylinux_{}", "win": "{}-pc-windows-msvc", "mac": "{}-apple-darwin"}
_NETWORK_FAULT = re.compile(
    "Failed to (download|fetch)|network was disabled|Network connectivity is disabled"
    "|error sending request"
)
_NOT_FOUND = re.compile(r"([\w.-]+)\s+was\s+not\s+found\s+in\s+the\s+(?:package|provided)")
_UNAVAILABLE = re.compile(
    r"(is|are) available|(is no version|are no versions) of|ha(s|ve) no (usable )?wheels"
)
# uv says this of the wheel that it was given, when that is asked for with an extra.
_ONLY_THE_GIVEN = re.compile(r"only (\S+\])==\S+ is available and you require \1,")
_BUILD_FAULT = re.compile(r"[Bb]uild\s+backend\s+returned\s+an\s+error")
_UNFETCHED = re.compile(r"Failed\s+to\s+fetch:?\s+`?\S+/([\w.-]+)/[`\s]")
# uv's --target folder is no site directory, so its .pth files would be passed over.
_SITE_HOOK = "import os, site\nsite.addsitedir(os.path.dirname(__file__))\n"


class NotInstallable(CheckFailed):
    """The requirements cannot be met. That is not the network's fault."""

    @property
    def is_lack_of_files(self) -> bool:
        """Whether the indexes lack a project or a version, as opposed to a conflict."""
        text = _ONLY_THE_GIVEN.sub("", self.message)
        return bool(_NOT_FOUND.search(text) or _UNAVAILABLE.search(text))


@dataclass(frozen=True)
class InstallTarget:
    """With `foreign`, the environment is a folder for PYTHONPATH; otherwise it is a venv."""

    interpreter: Path
    """Runs on this machine."""
    python: Python
    foreign: Platform | None = None
    glibc: str | None = None
    """That of a foreign Linux, if it is an old one."""

    @property
    def options(self) -> list[str]:
        """For uv, to choose files for the foreign system."""
        if not self.foreign:
            return []
        glibc = (self.glibc or "2.36").replace(".", "_")
        triple = _TRIPLES[self.foreign.os].format(self.foreign.arch, glibc)
        return ["--python-platform", triple, "--python-version", self.python.number]


@dataclass(frozen=True)
class Installer:
    """Makes interpreters and environments, and keeps them in the cache."""

    fetcher: Fetcher
    settings: Settings
    cache: Cache
    progress: Progress
    _temporary: Path | None = None
    """Where environments go if they are not to be kept."""
    _used: dict[Path, bool] = field(default_factory=dict)
    """The cache's entries that it has handed out, each with whether it was there before."""

    def retrying_after_damage(
        self, attempt: Callable[[Self], T], has_failed: Callable[[T], bool]
    ) -> T:
        """Call `attempt`. Call it again only if it fails, and cached files really are damaged."""
        made_now = {entry: False for entry, was_cached in self._used.items() if not was_cached}
        first = replace(self, _used=made_now)
        try:
            result = attempt(first)
        except MachineLacks:  # Such as an interpreter that does not start.
            if not first._remove_damage():
                raise
        else:
            if not (has_failed(result) and first._remove_damage()):
                for entry in first._used:
                    integrity.note_bytecode(entry)
                return result
        return attempt(self)

    def _remove_damage(self) -> bool:
        """Returns whether anything that came from the cache was damaged."""
        found = False
        cached = [entry for entry, was_cached in self._used.items() if was_cached]
        if not cached:
            return False
        with self.progress.task("Verifying the cached environments"):
            for entry in cached:
                found |= integrity.remove_damaged_bytecode(entry)
                if integrity.is_damaged(entry):
                    found = True
                    with self.cache.scratch() as scratch, suppress(FileNotFoundError):
                        rename(entry, scratch / "damaged")
        if found:
            self.progress.warn("The cached environment was damaged. Running in a new one.")
        return found

    @contextmanager
    def disposable(self, projects: Sequence[str]) -> Iterator[Self]:
        """Its environments are deleted afterwards, with uv's unpacked copies of `projects`."""
        try:
            with self.cache.scratch() as scratch:
                yield replace(self, _temporary=scratch)
        finally:
            self._uv("cache", "clean", *projects)

    def cached_folder(self, section: str, name: str, make: Callable[[Path], None]) -> Path:
        """A folder that `make` creates once, such as a Wine prefix.

        A part of `name` in brackets tells folders apart, and is not shown.
        """
        folder = self.cache.folder(section) / key_of(name)[:16]
        with self.cache.lock(str(folder)):
            if not is_intact(folder):
                title = f"Setting up {name.partition(' (')[0]}"
                with self.cache.scratch() as scratch, self.progress.task(title):
                    make(scratch / "draft")
                    seal(scratch / "draft", changing=_WRITTEN_BY_WINE)
                    remove(folder)
                    rename(scratch / "draft", folder)
            mark_used(folder)
        return folder

    def interpreter(self, python: Python, host: Host) -> Path:
        """A CPython of this version that runs on this machine."""
        local = interpreters.local_interpreter(python, host)
        return local or self.conda_python(python, host.os, host.arch)

    def conda_python(
        self, python: Python, system: str, arch: str, glibc: str | None = None
    ) -> Path:
        """conda-forge's CPython for any system, with nothing in its site-packages."""
        specs = [f"python {python.number}.*", f"python_abi {python.number}.* *_{python.abi}"]
        if system == "linux":
            # Wheels count on the system for this, and an emulated system has none.
            specs.append("libstdcxx")
        prefix = self.conda(specs, subdir_of(system, arch), glibc)
        if system == "win":
            return prefix / "python.exe"
        return prefix / f"bin/python{python.number}"

    def conda(
        self, specs: Sequence[str], subdir: str | None = None, glibc: str | None = None
    ) -> Path:
        """The prefix of a conda environment that holds `specs`, by default for this machine."""
        host = Host.current()
        subdir = subdir or subdir_of(host.os, host.arch)
        system = [subdir]
        if glibc:
            system.append(glibc)
        # Packages embed their prefix, so a cache that has moved needs a new environment.
        key = key_of(sorted(specs), *system, str(self.cache.root))[:16]
        prefix = self.cache.folder("conda") / key
        with self.cache.lock(str(prefix)):
            was_cached = is_intact(prefix)
            self._used.setdefault(prefix, was_cached)
            if not was_cached:
                title = f"Fetching {specs[0]} for {subdir}"
                with self.cache.scratch() as scratch, self.progress.task(title):
                    draft = self.fetcher.conda_forge.install(specs, subdir, glibc, prefix, scratch)
                    interpreters.move_prefix(draft, prefix)
            mark_used(prefix)
        return prefix

    def environment(self, spec: EnvironmentSpec, target: InstallTarget) -> Path:
        """Online, one in the cache serves for a day, since dependencies move on."""
        settings = self.settings
        key = key_of(
            [(wheel.file, wheel.sha256) for wheel in spec.wheels],
            [spec.extra, sorted(spec.requires), spec.indexes, spec.without],
            [spec.beside, spec.preferred, spec.only_binary],
            *(*spec.overrides, *spec.bare, *spec.undated),
            [str(target.interpreter.resolve()), str(target.python), str(target.foreign)],
            [str(spec.before), target.options, [file.sha256 for file in spec.locked]],
            [settings.index_url, settings.extra_index_urls, settings.find_links, settings.no_index],
            *([] if settings.index_strategy == LIKE_PIP else [settings.index_strategy]),
        )[:16]
        shelf = self._temporary or self.cache.folder("environments")
        with self.cache.lock(f"environment {key}"):
            # The name holds its time of making, so a renewal never touches one that is in use.
            folder = max(shelf.glob(f"{key}-*"), default=None)
            if folder and not is_intact(folder):
                remove(folder)
            elif folder and (settings.offline or _age(folder) < _DAY):
                self._used.setdefault(folder, True)
                mark_used(folder)
                return folder
            with self.cache.scratch() as scratch:
                self._create(scratch / "env", self._with_exact_versions(spec, target), target)
                seal(scratch / "env")
                folder = rename(scratch / "env", shelf / f"{key}-{int(time.time()):x}")
        self._used[folder] = False
        return folder

    def _with_exact_versions(self, spec: EnvironmentSpec, target: InstallTarget) -> EnvironmentSpec:
        """With exact versions in place of `beside` and `preferred`, which uv cannot install by."""
        if not (spec.beside or spec.preferred):
            return spec
        whole = replace(spec, requires=(*spec.requires, *spec.beside))
        try:
            packages = self.compile(whole, target, hashes=False)
        except NotInstallable:
            if not spec.beside:
                raise
            return self._with_exact_versions(replace(spec, beside=()), target)
        pins = [f"{found['name']}=={found['version']}" for found in packages if "version" in found]
        return replace(spec, beside=(), preferred={}, pins=tuple(pins))

    def _create(self, folder: Path, spec: EnvironmentSpec, target: InstallTarget) -> None:
        """uv trusts its own cache, so what it installs is compared with each wheel's RECORD."""
        site = folder if target.foreign else venv_site(folder, target.python)
        with suppress(NotInstallable, MachineLacks):
            self._install(folder, spec, target)
            if not integrity.unlike_records(site):
                integrity.note_records(folder, site, [])
                return
        remove(folder)
        self._install(folder, spec, target, "--no-cache")
        differing = integrity.unlike_records(site)
        integrity.note_records(folder, site, differing)
        if not differing:
            self.progress.warn("uv's cache was damaged, and has been emptied.")
            self._uv("cache", "clean")

    def _install(
        self, folder: Path, spec: EnvironmentSpec, target: InstallTarget, *how: str
    ) -> None:
        # uv knows a wheel by its path, and would unpack it again for each place that it is met in.
        wanted = _requirements(spec, self.fetcher.fetch_all(spec.wheels))
        title = f"Installing {spec}" + (" again, without uv's cache" if how else "")
        with self.progress.task(title):
            if target.foreign:
                folder.mkdir()
                (folder / "sitecustomize.py").write_text(_SITE_HOOK, encoding="utf-8")
                where: list[str | Path] = ["--python", target.interpreter, "--target", folder]
            else:
                self._uv("venv", *how, "--relocatable", "--python", target.interpreter, folder)
                where = ["--python", venv_python(folder)]
            if wanted:
                options = [*how, *where, *target.options, *self._options(spec, folder)]
                # A requirement's URL may hold credentials, so it is not in the command line.
                listed = folder.with_name("requirements.in")
                listed.write_text("\n".join(wanted), encoding="utf-8")
                self._uv("pip", "install", *options, "-r", listed, indexes=spec.indexes)

    def foreign_target(
        self, platform: Platform, python: Python, host: Host, glibc: str | None = None
    ) -> InstallTarget:
        # uv can be told of another version, but not of free threading.
        usual = not python.free_threaded and not host.python.free_threaded
        helper = Path(sys.executable) if usual else self.interpreter(python, host)
        return InstallTarget(helper, python, platform, glibc)

    def resolve(self, spec: EnvironmentSpec, target: InstallTarget) -> list[Artifact]:
        """The files that `environment` would install, beginning with the given wheels."""
        chosen = spec
        if spec.beside:
            chosen = self._with_exact_versions(spec, target)
        packages = self._compile_with_preferences(chosen, target)
        given = {wheel.project for wheel in spec.wheels}
        others = [package for package in packages if package["name"] not in given]
        # Each further thread opens a connection, which costs more than a listing does.
        return [*spec.wheels, *in_parallel(lambda p: self._file_of(p, spec), others, threads=4)]

    def _compile_with_preferences(
        self, spec: EnvironmentSpec, target: InstallTarget
    ) -> list[dict[str, Any]]:
        """uv gives up a preferred version if the first index has it only for other systems.

        It does look in every index for a pinned one. So each version that it gave up is tried
        as a pin, with the other versions held.
        """
        packages = self.compile(spec, target, hashes=False)
        for name, version in spec.preferred.items():
            found = {each["name"]: each["version"] for each in packages if "version" in each}
            if found.get(name, version) == version:
                continue
            pins = [f"{project}=={held}" for project, held in (found | {name: version}).items()]
            pinned = replace(spec, preferred={}, pins=(*spec.pins, *pins))
            with suppress(NotInstallable):  # Then a requirement does rule it out.
                packages = self.compile(pinned, target, hashes=False)
        return packages

    def versions(self, spec: EnvironmentSpec, target: InstallTarget) -> dict[str, str]:
        """Of the projects that `environment` would install. It looks up no file."""
        chosen = spec
        if spec.beside:
            chosen = self._with_exact_versions(spec, target)
        packages = self.compile(chosen, target, hashes=False)
        return {found["name"]: found["version"] for found in packages if "version" in found}

    def compile(
        self, spec: EnvironmentSpec, target: InstallTarget, *, hashes: bool = True
    ) -> list[dict[str, Any]]:
        """The packages of the pylock.toml that uv writes.

        uv unpacks a given wheel to hash it. Without `hashes` it gets only their metadata, so
        their entries have a true name and version, and nothing else that is true.
        """
        paths = self.fetcher.fetch_all(spec.wheels)
        with self.cache.scratch() as scratch:
            if not hashes:
                paths = [_metadata_only(path, scratch) for path in paths]
            source, lock = scratch / "requirements.in", scratch / "pylock.toml"
            source.write_text("\n".join(_requirements(spec, paths)), encoding="utf-8")
            if spec.preferred:  # uv keeps what it finds in its output.
                earlier = [{"name": name, "version": v} for name, v in spec.preferred.items()]
                data = {"lock-version": "1.0", "created-by": "jaxbuild", "packages": earlier}
                lock.write_text(tomlkit.dumps(data), encoding="utf-8")
            options = [*target.options, *self._options(spec, scratch), "--quiet"]
            where: list[str | Path] = ["--python", target.interpreter, "-o", lock, source]
            self._uv("pip", "compile", *options, *where, indexes=spec.indexes)
            return list(tomllib.loads(lock.read_text(encoding="utf-8")).get("packages", ()))

    def make_empty(self, folder: Path, target: InstallTarget, prompt: str) -> None:
        """An environment of the user's, which may be renamed."""
        options = ["--relocatable", "--allow-existing", f"--prompt={prompt}"]
        self._uv("venv", *options, "--python", target.interpreter, folder)

    def install_lock(self, lock: Path, folder: Path, before: date | None, *, link: bool) -> None:
        """Without `link` the files are copies, so that an edit there cannot reach the cache."""
        options = [*_date_options(before), *([] if link else ["--link-mode", "copy"])]
        self._uv("pip", "sync", *options, "--allow-empty-requirements", "--python", folder, lock)

    def wheel_from(self, sdist: Artifact | Path, python: Path, before: date | None) -> Artifact:
        """Build an sdist or a folder on this machine, with the build tools of the day `before`."""
        source = sdist if isinstance(sdist, Path) else self.fetcher.fetch(sdist)
        with self.cache.scratch() as out, self.progress.task(f"Building {source.name}"):
            options = ["--python", str(python), "--out-dir", str(out), *_date_options(before)]
            self._uv("build", "--wheel", "--no-sources", *options, source)
            (wheel,) = out.glob("*.whl")
            return Artifact.local(self.cache.store(wheel, sha256_of(wheel), wheel.name))

    def _file_of(self, package: dict[str, Any], spec: EnvironmentSpec) -> Artifact:
        """It is looked up on our own side too, because uv leaves credentials out of URLs."""
        name = package["name"]
        if "directory" in package or "vcs" in package:
            raise NotInstallable(
                f"{name} comes from a folder or a repository, so it has no file to record.",
                "Build a wheel or an sdist of it, and name that.",
            )
        files = package.get("wheels") or [package.get("sdist") or package["archive"]]
        by_name = {_name_of(file): file for file in files}
        locked = [file.file for file in spec.locked if file.file in by_name]
        file = min(locked or by_name)  # The first is the one for the oldest systems.
        sha256 = by_name[file].get("hashes", {}).get("sha256")
        if "archive" in package:
            found = Artifact(file, sha256, _urls_of(name, spec.requires))
        else:
            found = self._on_an_index(file, name, spec.indexes) or Artifact(file, sha256)
        if not found.is_of(name):
            raise NotInstallable(
                f"{file} is not named as a wheel or an sdist of {name}, so it cannot be recorded.",
                "Build a wheel or an sdist of it, and name that.",
            )
        return found

    def _on_an_index(self, file: str, project: str, more: Sequence[str]) -> Artifact | None:
        indexes = self.fetcher.indexes
        every = [*indexes.usual, *more]
        if self.settings.index_strategy != LIKE_PIP:  # uv asks the default index last.
            every = every[1:] + every[:1]
        for listed in indexes.files(project, every):
            if listed.file == file:
                return listed
        return None

    def _options(self, spec: EnvironmentSpec, folder: Path) -> list[str]:
        """How uv is to choose dependencies. A file that it needs is written in `folder`."""
        options = []
        for name in spec.only_binary:
            options += ["--only-binary", name]
        if not self.fetcher.indexes.usual:
            options.append("--no-index")
        if spec.without:
            (folder / "left-out.txt").write_text("\n".join(spec.without), encoding="utf-8")
            options += ["--excludes", (folder / "left-out.txt").as_uri()]
        locked = [f"{f.project}=={f.version} --hash=sha256:{f.sha256}" for f in spec.locked]
        pins = [*locked, *spec.pins]
        if pins:
            (folder / "locked.txt").write_text("\n".join(pins), encoding="utf-8")
            options += ["--constraints", (folder / "locked.txt").as_uri()]
        if spec.overrides:
            (folder / "overrides.txt").write_text("\n".join(spec.overrides), encoding="utf-8")
            options += ["--overrides", (folder / "overrides.txt").as_uri()]
        if spec.bare:
            table = {"dependency-metadata": [{"name": name} for name in spec.bare]}
            (folder / "uv.toml").write_text(tomlkit.dumps(table), encoding="utf-8")
            options += ["--config-file", str(folder / "uv.toml")]
        for name in spec.undated:
            options += ["--exclude-newer-package", f"{name}=false"]
        return options + _date_options(spec.before)

    def _uv(self, *arguments: str | Path, indexes: Sequence[str] = ()) -> None:
        home, offline = self.cache.folder("uv"), self.settings.offline
        listings, links = self.fetcher.indexes, self.settings.find_links
        every = list(listings.usual)
        if not self.settings.no_index:
            every += indexes
        tried = None
        while True:
            # Each new try has one dead index less, or credentials from the keyring.
            places = listings.for_uv(every), listings.for_uv(links)
            if places == tried:
                break
            tried = places
            env = _uv_variables(self.settings, *places, home / "cache")
            finished = processes.run([find_uv_bin(), *arguments], cwd=home, env=env)
            if finished.ok:
                return
            lost = _NOT_FOUND.search(finished.tail) or _UNFETCHED.search(finished.tail)
            if lost and not offline:
                # uv takes refused credentials for a missing project. Our own client raises.
                listings.files(lost[1], every, afresh=True)
        if says_no_room(finished.tail):
            raise disk_is_full(self.cache.root, os.environ)
        failure = _failure(finished.tail, arguments[0] in ("pip", "build"), offline)
        failure.output = finished.tail
        raise failure


def venv_python(folder: Path) -> Path:
    program = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"
    return folder / program


def venv_site(folder: Path, python: Python) -> Path:
    library = "Lib" if sys.platform == "win32" else f"lib/python{python}"
    return folder / library / "site-packages"


def _requirements(spec: EnvironmentSpec, paths: Sequence[Path]) -> list[str]:
    """`paths` are those of its wheels."""
    names = [wheel.project for wheel in spec.wheels]
    if names and spec.extra:
        names[0] += f"[{spec.extra}]"
    lines = [f"{name} @ {path.as_uri()}" for name, path in zip(names, paths, strict=True)]
    return [*lines, *spec.requires]


def _metadata_only(path: Path, folder: Path) -> Path:
    """A wheel of the same name in `folder`, with only what a resolver reads. An sdist stays."""
    if path.suffix != ".whl":
        return path
    with Wheel(path) as wheel, zipfile.ZipFile(folder / path.name, "w") as copy:
        for name in ("METADATA", "WHEEL"):
            member = f"{wheel.dist_info}/{name}"
            copy.writestr(member, wheel.read(member))
        copy.writestr(f"{wheel.dist_info}/RECORD", "")
    return folder / path.name


def _date_options(before: date | None) -> list[str]:
    if not before:
        return []
    return ["--exclude-newer", f"{before}T23:59:59Z"]


def _urls_of(project: str, requirements: Sequence[str]) -> tuple[str, ...]:
    urls = []
    for wanted in map(Requirement, requirements):
        if wanted.url and canonicalize_name(wanted.name) == project:
            urls.append(wanted.url)
    return tuple(urls)


def _name_of(file: dict[str, Any]) -> str:
    """Of a file in a pylock.toml."""
    return unquote(urlsplit(file.get("url") or file["path"]).path).rpartition("/")[2]


def _age(folder: Path) -> float:
    return time.time() - int(folder.name.rpartition("-")[2], 16)


def _uv_variables(
    settings: Settings, indexes: Sequence[str], links: Sequence[str], cache: Path
) -> dict[str, str]:
    """The user's pip settings. URLs may hold credentials, so they are not in a command line."""
    first, *others = indexes or [""]
    system = ssl.get_default_verify_paths()
    ours = {
        "UV_CACHE_DIR": str(cache),
        "UV_NO_CONFIG": "1",
        "UV_NO_PROGRESS": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_INDEX_URL": first,
        "UV_EXTRA_INDEX_URL": " ".join(others),
        "UV_FIND_LINKS": ",".join(url.replace(",", "%2C") for url in links),
        "UV_INDEX_STRATEGY": settings.index_strategy,
        "UV_INSECURE_HOST": " ".join(settings.trusted_hosts),
        "UV_HTTP_TIMEOUT": str(max(1, round(settings.timeout))),
        "UV_HTTP_RETRIES": str(settings.retries),
        "NO_COLOR": "1",
    }
    if sys.platform != "linux" or system.cafile:  # As for pip.
        ours["UV_SYSTEM_CERTS"] = "1"
    if settings.offline:
        ours["UV_OFFLINE"] = "1"
    inherited = processes.variables_for_uv(os.environ) | network_variables(settings)
    return inherited | {name: text for name, text in ours.items() if text}


def _failure(output: str, installing: bool, offline: bool) -> JaxbuildError:
    text = " ".join(re.sub("[\u2500-\u25ff\xd7]", " ", output).split())
    text = re.sub(r"^.*?(error: |(?=No solution|Failed to))", "", text, count=1)[:700]
    if "Hash mismatch" in output:
        return DownloadFailed(
            f"A dependency is not the file that was expected: {text}",
            "Get the original from a mirror, with --index-url or --find-links.",
        )
    if _BUILD_FAULT.search(output):
        errors = re.findall(r"^\W*(\w*(?:Error|error): .*)", output, re.MULTILINE)
        cause = " ".join([text.partition("[std")[0].strip(), *errors[-1:]])
        return NotInstallable(cause, "Choose a version that has a wheel.")
    if _NETWORK_FAULT.search(" ".join(output.split())):
        remedy = "Check the network, the proxy and the index's credentials, then run it again."
        if offline:
            remedy = "Run the same command once without --offline."
        return DownloadFailed(f"Cannot fetch the wheels' dependencies: {text}", remedy)
    if not installing or "Permission denied" in output:
        return MachineLacks(
            f"uv cannot make an environment: {text}",
            "Check the cache's disk and permissions. Set JAXBUILD_CACHE to move the cache.",
        )
    return NotInstallable(text, "Fix the wheels' requirements, or name an index that meets them.")
