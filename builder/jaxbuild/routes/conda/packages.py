"""Unpacking the parts of a conda package that a wheel needs.

Nothing is installed: that would write this machine's paths into the binaries. Files are stored
under numbers and links are kept as data, so that the host's file system has no say in the result.
"""

import posixpath
import re
import shutil
import sys
import tarfile
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxbuild.errors import BadInput
from jaxbuild.support.files import sha256_of
from jaxbuild.support.parsing import parse_json
from jaxbuild.wheels.limits import Admission, Damaged
from jaxbuild.wheels.zip_format import CHUNK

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
            if member.issym() or member.islnk():
                start = posixpath.dirname(name) if member.issym() else ""
                links[name] = posixpath.normpath(posixpath.join(start, member.linkname))
            elif source := tar.extractfile(member):
                files[name] = folder / str(len(files))
                with files[name].open("wb") as stream:
                    shutil.copyfileobj(source, stream, CHUNK)
        index = parse_json(files["info/index.json"].read_bytes())
        about = files.get("info/about.json")
        described = parse_json(about.read_bytes()) if about else {}
    except (Damaged, *_BROKEN) as error:
        reason = error if isinstance(error, Damaged) else "it is cut short or damaged"
        raise BadInput(
            f"{archive.name} is not a usable conda package: {reason}.",
            TRY_OTHER_PACKAGES,
        ) from error
    return CondaPackage(archive.name, sha256_of(archive), index, described, files, links)


def _members(archive: Path) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    if archive.suffix != ".conda":
        with tarfile.open(archive, "r:bz2", encoding="utf-8") as tar:
            yield from ((tar, member) for member in tar)
        return
    with zipfile.ZipFile(archive) as outer:
        for part in (name for name in outer.namelist() if name.endswith(".tar.zst")):
            with (
                outer.open(part) as packed,
                zstd.ZstdFile(packed) as plain,
                tarfile.open(fileobj=plain, mode="r:", encoding="utf-8") as tar,
            ):
                yield from ((tar, member) for member in tar)
