"""A user's own source folder: known by its content, and only ever read."""

import hashlib
import os
import shutil
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from jaxbuild.errors import BadInput
from jaxbuild.fetching.cache import remove
from jaxbuild.support.files import sha256_of

WORKSPACE_FILES = ("WORKSPACE", "WORKSPACE.bazel", "MODULE.bazel")
_NOT_SOURCE = frozenset({".git", "__pycache__", ".jax_configure.bazelrc"})
# What marks a folder as a virtual environment, a cache, or a set that jaxbuild wrote.
_MARKS = (("pyvenv.cfg",), ("CACHEDIR.TAG",), ("report.json", "constraints.txt"))


@dataclass(frozen=True)
class LocalTree:
    root: Path
    entries: tuple[tuple[str, str], ...] = field(repr=False)
    """Each path, with its hash and executable bit, or with where it links to."""
    left_out: tuple[str, ...]
    """Links that lead out of the folder, to content that the label would not cover."""

    @classmethod
    def read(cls, folder: Path, skipped: Collection[Path] = ()) -> Self:
        root = folder.resolve()
        if not any((root / name).is_file() for name in WORKSPACE_FILES):
            raise BadInput(
                f"{folder} has no WORKSPACE or MODULE.bazel, so Bazel cannot build it.",
                "Give --source the top folder of a checkout.",
            )
        entries, left_out = [], []
        for path in _walk(root, {root / "dist", *skipped}):
            name = path.relative_to(root).as_posix()
            if not path.is_symlink() or Path(os.path.realpath(path)).is_relative_to(root):
                entries.append((name, _content(path)))
            elif not name.startswith("bazel-"):
                left_out.append(name)
        return cls(root, tuple(sorted(entries)), tuple(left_out))

    @property
    def sha256(self) -> str:
        listing = "".join(f"{path}\0{content}\0" for path, content in self.entries)
        return hashlib.sha256(os.fsencode(listing)).hexdigest()

    def copy_to(self, folder: Path) -> None:
        remove(folder)
        for name, content in self.entries:
            source, copy = self.root / name, folder / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if content.startswith("-> "):
                copy.symlink_to(Path(content[3:]), target_is_directory=source.is_dir())
                continue
            shutil.copyfile(source, copy)
            copy.chmod(0o755 if content.endswith("x") else 0o644)
            if _content(copy) != content:
                raise BadInput(f"{source} changed while it was read.", "Run the command again.")


def _walk(folder: Path, skipped: Collection[Path]) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name in _NOT_SOURCE or path in skipped:
            continue
        if path.is_symlink() or path.is_file():
            yield path
        # Bazel's links to its output are junctions on Windows, which are not symlinks.
        elif path.is_dir() and path.resolve() == path and not _is_marked(path):
            yield from _walk(path, skipped)


def _is_marked(folder: Path) -> bool:
    return any(all((folder / name).is_file() for name in names) for names in _MARKS)


def _content(path: Path) -> str:
    if path.is_symlink():
        return f"-> {Path(os.path.relpath(os.path.realpath(path), path.parent)).as_posix()}"
    executable = os.name != "nt" and path.stat().st_mode & stat.S_IXUSR
    return sha256_of(path) + ("x" if executable else "")
