"""The folder in which one platform and version is built, and built again."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from jaxbuild.errors import BadInput
from jaxbuild.fetching.cache import key_of
from jaxbuild.support.progress import Progress

# Build scripts put this path between double quotes, in a bazelrc and in a shell's command.
_UNQUOTABLE = re.compile(r"""["'`$%!^&|<>;\\{}*?\x00-\x1f]""")
_CACHE_TAG = b"Signature: 8a477f597d28d172789f06886806bc55\n"


@dataclass(frozen=True)
class Workplace:
    """Every Python and every edition of the patches shares it, and so Bazel's work.

    Its names are short because MSVC cannot open a path of over 260 characters.
    """

    folder: Path

    @classmethod
    def under(cls, output_root: Path, *identity: str) -> Self:
        if character := _UNQUOTABLE.search(output_root.as_posix()):
            raise BadInput(
                f"Bazel cannot build under {output_root}, which has {character[0]!r} in it.",
                "Name a plainer folder with --output-root or JAXBUILD_OUTPUT_ROOT.",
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
        from filelock import FileLock, Timeout

        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / "lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            progress.note(f"Waiting for another build in {self.folder}")
            lock.acquire()
        try:
            # Backup tools skip a folder with this file, and so does --source.
            (self.folder / "CACHEDIR.TAG").write_bytes(_CACHE_TAG)
            os.utime(self.folder)  # Pruning goes by the last use.
            yield
        finally:
            lock.release()
