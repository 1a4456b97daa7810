"""The folder in which one platform and version is built, and built again."""

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from jaxbuild.support.errors import BadInput, MachineLacks
from jaxbuild.support.files import key_of
from jaxbuild.support.progress import Progress
from jaxbuild.tools.cache import mark_used

_ANOTHER = "Name another folder with --output-root or JAXBUILD_OUTPUT_ROOT."
_CACHE_TAG = b"Signature: 8a477f597d28d172789f06886806bc55\n"


def unusable_character(output_root: Path) -> str | None:
    """Bazel fails under spaces or accents, and some scripts give a shell this path unquoted."""
    match = re.search(r"[^A-Za-z0-9_./:@+~-]", output_root.as_posix())
    return match[0] if match else None


@dataclass(frozen=True)
class BuildFolder:
    """Every Python and every edition of the patches shares it, and so Bazel's work.

    Its names are short because MSVC cannot open a path of over 260 characters.
    """

    folder: Path

    @classmethod
    def under(cls, output_root: Path, *identity: str) -> Self:
        if character := unusable_character(output_root):
            raise BadInput(
                f"Bazel cannot build under {output_root}, which has {character!r} in it.",
                _ANOTHER,
            )
        return cls(output_root / key_of(*identity)[:6])

    @property
    def tree(self) -> Path:
        return self.folder / "src"

    @property
    def output_base(self) -> Path:
        return self.folder / "o"

    @property
    def wheels(self) -> Path:
        return self.folder / "wheels"

    @property
    def programs(self) -> Path:
        return self.folder / "bin"

    @property
    def log(self) -> Path:
        return self.folder / "build.log"

    def repository(self, name: str) -> Path:
        return self.folder / "r" / name

    def link_python(self, environment: Path) -> Path:
        """One path for every Python: CUDA's toolchain puts it in each compiler's command line."""
        link = self.folder / "py"
        try:
            link.unlink(missing_ok=True)
            link.symlink_to(environment, target_is_directory=True)
        except OSError:
            return environment
        return link if link.is_dir() else environment

    @contextmanager
    def held(self, progress: Progress) -> Iterator[None]:
        """One build at a time, whichever cache it uses."""
        _make_root(self.folder.parent)
        self.folder.mkdir(exist_ok=True)
        lock = FileLock(self.folder / "lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            progress.note(f"Waiting for another build in {self.folder}")
            lock.acquire()
        try:
            # Backup tools skip a folder with this file, and so does --source.
            (self.folder / "CACHEDIR.TAG").write_bytes(_CACHE_TAG)
            mark_used(self.folder)
            yield
        finally:
            lock.release()


def _make_root(root: Path) -> None:
    """In a folder that all can write to, another user could have prepared it, and the compiler."""
    root.mkdir(0o700, parents=True, exist_ok=True)
    if sys.platform != "win32" and root.parent.stat().st_mode & stat.S_IWOTH:
        owner = root.lstat().st_uid
        if owner not in (0, os.getuid()):
            raise MachineLacks(f"{root} belongs to another user.", _ANOTHER)
