"""The trees that patches edit: a draft in memory, a wheel by its installed paths, and a folder."""

import os
import re
import stat
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Protocol

from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import remove_with_empty_folders, replacing
from jaxbuild.support.text import read_bytes

_LIBRARY = re.compile(r"^[^/]+\.data/(purelib|platlib)/")


class Tree(Protocol):
    """A wheel's members or a folder's files. Paths are relative and use forward slashes."""

    def paths(self) -> Collection[str]: ...

    def read(self, path: str) -> bytes: ...


@dataclass(frozen=True)
class InMemory:
    files: Mapping[str, bytes]

    def paths(self) -> Collection[str]:
        return self.files.keys()

    def read(self, path: str) -> bytes:
        return self.files[path]


@dataclass(frozen=True)
class Content:
    data: bytes
    executable: bool | None = None
    """None keeps the file's mode, and makes a new file not executable."""


Changes = Mapping[str, Content | None]
"""New content by path; None deletes the file."""


@dataclass
class Misfit(Exception):
    """Raised by code that knows the file, but not the patch that it is working for."""

    path: str | None
    reason: str
    hunk: str = ""
    found: str = ""
    remedy: str = ""
    """If adapting the patch to the release would not help."""


def is_inside(path: str) -> bool:
    """Whether `path` names a file of a tree, and nothing beyond it, on every system."""
    parts = {part.rstrip(". ").lower() for part in path.split("/")}
    if "" in parts or ".git" in parts:  # "." and ".." have become empty too.
        return False
    if any(character in path for character in "\\:\0\n"):
        return False
    return not PureWindowsPath(path).anchor


class Draft:
    """A tree as it would be after some changes. It is a `Tree` too, so drafts stack."""

    def __init__(self, base: Tree) -> None:
        self.base = base
        self.changes: dict[str, Content | None] = {}
        self._base_paths = base.paths()

    def paths(self) -> "Draft":
        return self

    def __contains__(self, path: object) -> bool:
        if isinstance(path, str) and path in self.changes:
            return self.changes[path] is not None
        return path in self._base_paths

    def __iter__(self) -> Iterator[str]:
        for path in self._base_paths:
            if path not in self.changes:
                yield path
        for path, content in self.changes.items():
            if content:
                yield path

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def read(self, path: str) -> bytes:
        content = self.changes.get(path)
        return content.data if content else self.base.read(path)

    def is_executable(self, path: str) -> bool | None:
        """None where the tree does not know its modes."""
        content = self.changes.get(path)
        if content and content.executable is not None:
            return content.executable
        ask = getattr(self.base, "is_executable", None)
        if not ask or path not in self._base_paths:
            return None
        executable: bool | None = ask(path)
        return executable

    def write(self, path: str, data: bytes, executable: bool | None = None) -> None:
        """Writing what the base already holds is no change."""
        if path not in self:
            self._check_new(path)
        earlier = self.changes.pop(path, None)
        if earlier and executable is None:
            executable = earlier.executable
        if path in self._base_paths:
            if executable == self.is_executable(path):
                executable = None
            if executable is None and data == self.base.read(path):
                return
        self.changes[path] = Content(data, executable)

    def delete(self, path: str) -> None:
        self.changes.pop(path, None)
        if path in self._base_paths:
            self.changes[path] = None

    def take(self, changes: Changes) -> None:
        """Adopt changes that were made on top of this draft."""
        deleted = [path for path, content in changes.items() if content is None]
        for path in deleted:
            self.delete(path)
        for path, content in changes.items():
            if content:
                self.write(path, content.data, content.executable)

    def _check_new(self, path: str) -> None:
        if not is_inside(path):
            raise Misfit(path, "this path is not inside the tree")
        for parent in PurePosixPath(path).parents[:-1]:
            if str(parent) in self:
                raise Misfit(path, f"{parent} is a file, not a folder")


def installed_path(path: str) -> str:
    return _LIBRARY.sub("", path)


class Installed:
    """Windows jaxlib alone keeps its package in `*.data/purelib/`, and one edit must fit all."""

    def __init__(self, wheel: Tree) -> None:
        self._wheel = Draft(wheel)
        self._stored = {installed_path(path): path for path in wheel.paths()}

    def paths(self) -> Collection[str]:
        return self._stored.keys()

    def read(self, path: str) -> bytes:
        return self._wheel.read(self._stored[path])

    def is_executable(self, path: str) -> bool | None:
        return self._wheel.is_executable(self._stored[path])

    def stored_path(self, path: str) -> str:
        """Where the wheel keeps a file. A new one goes with the rest of its package."""
        if path in self._stored:
            return self._stored[path]
        package = path.partition("/")[0] + "/"
        for sibling, stored in self._stored.items():
            if sibling.startswith(package):
                return stored.removesuffix(sibling) + path
        return path


class Folder:
    """The files below `root`. Source trees are huge, so only iterating lists them."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()

    def paths(self) -> "Folder":
        return self

    def __contains__(self, path: object) -> bool:
        return isinstance(path, str) and is_inside(path) and os.path.isfile(self.root / path)  # noqa: PTH113

    def __iter__(self) -> Iterator[str]:
        for folder, folders, names in os.walk(self.root):
            folders[:] = sorted(name for name in folders if name != ".git")
            prefix = "".join(f"{part}/" for part in Path(folder).relative_to(self.root).parts)
            for name in sorted(names):
                if name != ".git" and not Path(folder, name).is_symlink():
                    yield prefix + name

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def read(self, path: str) -> bytes:
        return read_bytes(_locate(self.root, path))

    def is_executable(self, path: str) -> bool | None:
        if os.name == "nt":
            return None
        return bool(_locate(self.root, path).stat().st_mode & stat.S_IXUSR)


def write_changes(root: Path, changes: Changes) -> None:
    """Every path is checked before the first is written."""
    root = root.resolve()
    files = {_locate(root, path): content for path, content in changes.items()}
    deleted = [file for file, content in files.items() if content is None]
    for file in files:
        if not file.is_dir():
            continue
        inside = {path for path in file.rglob("*") if not path.is_dir()}
        if not inside.issubset(deleted):
            raise BadInput(f"{file} is a folder.", "Give the patch's file another name.")
    for file in deleted:
        remove_with_empty_folders(root, file.relative_to(root))
    for file, content in files.items():
        if content:
            _write(file, content)


def _write(file: Path, content: Content) -> None:
    mode = stat.S_IMODE(file.stat().st_mode) if file.exists() else 0o644
    if content.executable is not None:
        mode = 0o755 if content.executable else 0o644
    # A new file takes the name, so a hard link into a cache or a checkout is not written through.
    with replacing(file) as temporary:
        temporary.write_bytes(content.data)
        temporary.chmod(mode)


def _locate(root: Path, path: str) -> Path:
    if not is_inside(path):
        raise BadInput(f"{path} is not inside {root}.", "Give paths from the tree's root.")
    file = root / path
    if file.is_symlink() or not file.resolve().is_relative_to(root):
        raise BadInput(
            f"{path} is a symbolic link, or lies behind one that leaves {root}.",
            "Patch the file that the link points to, in the tree that holds it.",
        )
    return file
