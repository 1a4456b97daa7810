"""Unpacking a project's conda packages and every library that they need, and linking them.

Nothing is installed: that would write this machine's paths into the binaries. Files are stored
under numbers and links are kept as data, so that the host's file system has no say in the result.
"""

import posixpath
import re
import shutil
import sys
import tarfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from jaxbuild.support.errors import BadInput, BuildFailed
from jaxbuild.support.files import key_of, sha256_of
from jaxbuild.support.text import parse_json
from jaxbuild.tools.wheels.limits import Admission, Damaged
from jaxbuild.tools.wheels.zip_format import CHUNK

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SITE_PACKAGES = re.compile(r"lib/python[^/]+/site-packages/")
LICENSES = re.compile(r"(info|share)/licenses/|info/(?=LICENSE)")
RECIPES = ("info/recipe/rendered_recipe.yaml", "info/recipe/meta.yaml")
"""As rattler-build and conda-build write them, with every variable filled in."""

_WANTED = re.compile(
    rf"{SITE_PACKAGES.pattern}|{LICENSES.pattern}|info/(index|about)\.json$"
    rf"|lib/[^/]+\.(so(\.[^/]+)?|dylib)$|({'|'.join(RECIPES)})$"
)
TRY_OTHER_PACKAGES = "Choose another release, or another date for conda.as_of in the recipe."
_BROKEN = (tarfile.TarError, zipfile.BadZipFile, zstd.ZstdError, EOFError, ValueError, KeyError)

_INSTALLERS_OWN = re.compile(
    r"(.*/)?__pycache__/|[^/]+\.dist-info/(INSTALLER|REQUESTED|RECORD|direct_url\.json)$"
)
_MOST_LINKS = 40


@dataclass(frozen=True)
class CondaPackage:
    file: str
    sha256: str
    index: Mapping[str, Any]
    """info/index.json: its name, version, build, subdir and licence."""
    about: Mapping[str, Any]
    files: Mapping[str, Path]
    """Where each file was unpacked, by its path in the package."""
    links: Mapping[str, str]
    """The path in an environment that each link leads to, which may be in another package."""

    @property
    def name(self) -> str:
        return str(self.index["name"])

    @property
    def version(self) -> str:
        return str(self.index["version"])


def unpack_package(archive: Path, folder: Path) -> CondaPackage:
    """`archive` is a .conda or a .tar.bz2, and `folder` does not exist yet."""
    folder.mkdir(parents=True)
    files: dict[str, Path] = {}
    links: dict[str, str] = {}
    admission = Admission()
    try:
        for tar, member in _members(archive):
            name = member.name.removeprefix("./")
            if member.isdir() or not _WANTED.match(name):
                continue
            admission.admit(name, member.size)
            if member.issym():
                target = posixpath.join(posixpath.dirname(name), member.linkname)
                links[name] = posixpath.normpath(target)
                continue
            if member.islnk():
                links[name] = posixpath.normpath(member.linkname)
                continue
            source = tar.extractfile(member)
            if source:
                files[name] = folder / str(len(files))
                with files[name].open("wb") as stream:
                    shutil.copyfileobj(source, stream, CHUNK)
        index = parse_json(files["info/index.json"].read_bytes())
        about = {}
        if "info/about.json" in files:
            about = parse_json(files["info/about.json"].read_bytes())
    except (Damaged, *_BROKEN) as error:
        reason = error if isinstance(error, Damaged) else "it is cut short or damaged"
        raise BadInput(
            f"{archive.name} is not a usable conda package: {reason}.",
            TRY_OTHER_PACKAGES,
        ) from error
    return CondaPackage(archive.name, sha256_of(archive), index, about, files, links)


def _members(archive: Path) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    if archive.suffix != ".conda":
        with tarfile.open(archive, "r:bz2", encoding="utf-8") as tar:
            for member in tar:
                yield tar, member
        return
    with zipfile.ZipFile(archive) as outer:
        parts = [name for name in outer.namelist() if name.endswith(".tar.zst")]
        for part in parts:
            with (
                outer.open(part) as packed,
                zstd.ZstdFile(packed) as plain,
                tarfile.open(fileobj=plain, mode="r:", encoding="utf-8") as tar,
            ):
                for member in tar:
                    yield tar, member


@dataclass(frozen=True)
class Linkage:
    needs: tuple[str, ...]
    """The libraries that are not the system's, as the binary spells them."""
    oldest_system: tuple[int, int]
    """The oldest glibc or macOS that it loads on."""


@dataclass(frozen=True)
class Relinking:
    own_name: str | None
    """The new file name of a bundled library. None for a file of the project itself."""
    bundled: Mapping[str, str]
    """The new file name of each of `Linkage.needs` that is bundled."""
    folders: tuple[str, ...]
    """Where to look for all that it needs, from its own folder."""


class BinaryFormat(Protocol):
    """The modules `elf_edits` and `macho_edits`."""

    MAGIC: bytes
    EDITS: str
    """What `relink` does, for the notice in the wheel."""

    def linkage_of(self, path: Path) -> Linkage: ...

    def relink(self, path: Path, relinking: Relinking) -> None: ...


@dataclass(frozen=True)
class BundledLibrary:
    path: str
    """In the wheel."""
    original: str
    """In its package."""
    package: CondaPackage


@dataclass(frozen=True)
class Bundle:
    files: dict[str, Path]
    """By their paths in the wheel."""
    libraries: list[BundledLibrary]
    oldest_systems: dict[str, tuple[int, int]]
    """The oldest glibc or macOS for each binary."""


def make_bundle(packages: Sequence[CondaPackage], binaries: BinaryFormat) -> Bundle:
    """Edit the unpacked files. The first package is the project's own."""
    folder = f"{packages[0].name.replace('-', '_')}.libs"
    # A loader takes any library that it already has under a name, so no other wheel may use ours.
    mark = f"jb{key_of([package.sha256 for package in packages])[:8]}"
    files = _own_files(packages)
    own = [path for path in files if _starts_with(files[path], binaries.MAGIC)]
    libraries: dict[str, BundledLibrary] = {}
    oldest_systems: dict[str, tuple[int, int]] = {}
    waiting = list(own)
    for path in waiting:  # It grows as libraries are found.
        with _editing(path):
            linkage = binaries.linkage_of(files[path])
        oldest_systems[path] = linkage.oldest_system
        places = []
        bundled = {}
        for need in linkage.needs:
            name = posixpath.basename(need)
            place = _nearest_namesake(name, path, own)
            if place:
                places.append(place)
                continue
            package, original = _provider(f"lib/{name}", packages, needed_by=path)
            if original not in libraries:
                stem, dot, ending = posixpath.basename(original).partition(".")
                place = f"{folder}/{stem}-{mark}{dot}{ending}"
                libraries[original] = BundledLibrary(place, original, package)
                files[place] = package.files[original]
                waiting.append(place)
            places.append(libraries[original].path)
            bundled[need] = posixpath.basename(places[-1])
        folders = tuple(sorted({_relative_folder(path, place) for place in places}))
        own_name = None if path in own else posixpath.basename(path)
        with _editing(path):
            binaries.relink(files[path], Relinking(own_name, bundled, folders))
    in_order = sorted(libraries.values(), key=lambda library: library.path)
    return Bundle(files, in_order, oldest_systems)


def _own_files(packages: Sequence[CondaPackage]) -> dict[str, Path]:
    main = packages[0]
    files = {}
    for number, name in enumerate(sorted({*main.files, *main.links})):
        match = SITE_PACKAGES.match(name)
        if not match:
            continue
        path = name[match.end() :]
        if _INSTALLERS_OWN.match(path):
            continue
        package, original = _provider(name, packages, needed_by=main.file)
        file = package.files[original]
        # A wheel has no links, and each copy is edited for its own place.
        if name in main.links:
            file = shutil.copyfile(file, file.with_name(f"copy-{number}"))
        files[path] = file
    return files


def _provider(
    path: str, packages: Sequence[CondaPackage], needed_by: str
) -> tuple[CondaPackage, str]:
    """The package that has this path of an environment, and the file that any links lead to."""
    target = path
    for _ in range(_MOST_LINKS):
        for package in packages:
            if target in package.files:
                return package, target
        linking = [package for package in packages if target in package.links]
        if not linking:
            break
        target = linking[0].links[target]
    raise BuildFailed(
        f"{needed_by} needs {posixpath.basename(path)}, which is neither part of the system nor "
        f"in {packages[0].file} or its dependencies.",
        TRY_OTHER_PACKAGES,
    )


def _nearest_namesake(name: str, needed_by: str, own: Sequence[str]) -> str | None:
    namesakes = [path for path in own if posixpath.basename(path) == name]
    return min(namesakes, key=lambda path: len(_relative_folder(needed_by, path)), default=None)


def _relative_folder(start: str, end: str) -> str:
    """From one file's folder to another's."""
    return posixpath.relpath(posixpath.dirname(f"/{end}"), posixpath.dirname(f"/{start}"))


def _starts_with(file: Path, magic: bytes) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(magic)) == magic


@contextmanager
def _editing(path: str) -> Iterator[None]:
    try:
        yield
    except Damaged as reason:
        raise BuildFailed(f"Cannot edit {path}: {reason}.", TRY_OTHER_PACKAGES) from reason
