"""The folder in which one platform and version is built, and the source trees laid out in it."""

import hashlib
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from packaging.utils import canonicalize_name

from jaxbuild.formats.catalog.patches import SOURCE_PREFIX, Patch
from jaxbuild.formats.catalog.source_table import Origin, Repository, Source
from jaxbuild.formats.request import LocalTree
from jaxbuild.making.repack import refuse_obsolete
from jaxbuild.making.source.checkouts import WORKSPACE_FILES, copy_local_tree, extract, fetch_origin
from jaxbuild.making.source.pins import Pin, read_pin
from jaxbuild.making.source.source_build import SourceSteps, source_edits
from jaxbuild.support.errors import BadInput, MachineLacks
from jaxbuild.support.files import key_of
from jaxbuild.support.host import Python
from jaxbuild.support.progress import Progress
from jaxbuild.support.text import read_bytes
from jaxbuild.tools.cache import mark_used
from jaxbuild.tools.context import Context
from jaxbuild.tools.patching.diffs import apply_diff, parse_diff
from jaxbuild.tools.patching.edits import apply_patches
from jaxbuild.tools.patching.file_trees import Draft, Folder, Misfit, write_changes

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


@dataclass(frozen=True)
class Layout:
    steps: SourceSteps
    source: Source
    patches: Sequence[Patch]
    python: Python
    place: BuildFolder
    context: Context

    def lay_out_project(self, origin: Origin | LocalTree) -> None:
        place, own = self.place, self.steps.repository
        # Afresh each time, since builds write into it. Bazel goes by content, so no work is lost.
        if isinstance(origin, LocalTree):
            copy_local_tree(origin, place.tree)
        else:
            extract(fetch_origin(own, origin, self.context), place.tree)
        self._patch(own, place.tree)

    def lay_out_dependencies(self, pins: Sequence[Pin]) -> list[str]:
        """Returns the options with which Bazel uses the changed dependencies."""
        patched = self._patched_dependencies()
        changed: dict[str, Repository | Pin] = {**self.source.repositories}
        changed |= {pin.name: pin for pin in pins if canonicalize_name(pin.name) in patched}
        options = []
        for name, dependency in changed.items():
            self._lay_out_dependency(name, dependency)
            folder = self.place.repository(name)
            options.append(f"--override_repository={name}={folder.as_posix()}")
            # Bazel refuses to override a module that does not exist.
            if self.steps.bzlmod and (folder / "MODULE.bazel").is_file():
                options.append(f"--override_module={name}={folder.as_posix()}")
        return options

    def _patched_dependencies(self) -> set[str]:
        """Those that a patch edits, apart from the ones whose source the recipe gives."""
        patched = set()
        for patch in self.patches:
            for edit in source_edits(patch, self.steps.version):
                patched.add(edit.target.removeprefix(SOURCE_PREFIX))
        forks = set(map(canonicalize_name, self.source.repositories))
        return patched - forks - {self.steps.repository}

    def read_pins(self) -> list[Pin]:
        """The dependencies to patch or to record, as the project's tree pins them."""
        source, steps = self.source, self.steps
        patched = self._patched_dependencies()
        recorded = set(map(canonicalize_name, source.dependencies))
        forks = set(map(canonicalize_name, source.repositories))
        pins = []
        for name in sorted(patched | (recorded - forks)):
            pin = read_pin(self.place.tree, name, bzlmod=steps.bzlmod)
            if name in patched and (not pin or pin.further_steps):
                how = "in a form that jaxbuild cannot read"
                if pin:
                    how = f"with {', '.join(pin.further_steps)}"
                raise BadInput(
                    f"A patch edits {SOURCE_PREFIX}{name}, and jaxbuild cannot make a copy of "
                    f"that: {steps.repository} {steps.version} pins it {how}.",
                    "Check the name, or pin its source under [source.repositories] in a recipe.",
                )
            if pin:
                pins.append(pin)
        return pins

    def _lay_out_dependency(self, name: str, origin: Repository | Pin) -> None:
        """These trees are large, so one that was made from the same things is kept."""
        folder, version = self.place.repository(name), self.steps.version
        source_patches = [patch for patch in self.patches if source_edits(patch, version)]
        edits = [patch.fingerprint(_target(name), version) for patch in source_patches]
        key = key_of(_identity(origin, self.place.tree), edits).encode()
        stamp = folder.with_name(f"{name}.made")
        if folder.is_dir() and stamp.is_file() and stamp.read_bytes() == key:
            return
        stamp.unlink(missing_ok=True)
        with self.context.progress.task(f"Preparing {name}"):
            if isinstance(origin, Pin):
                extract(self.context.fetcher.fetch(origin.archive), folder, origin.strip_prefix)
                for file in origin.patches:
                    _apply_upstream_patch(file, name, folder)
            else:
                extract(fetch_origin(name, origin, self.context), folder)
                if origin.build_file:
                    shutil.copyfile(self.place.tree / origin.build_file, folder / "BUILD.bazel")
            if not any((folder / marker).is_file() for marker in WORKSPACE_FILES):
                (folder / "WORKSPACE").touch()
            self._patch(name, folder)
        stamp.write_bytes(key)

    def _patch(self, name: str, folder: Path) -> None:
        tree, version = Folder(folder), self.steps.version
        outcome = apply_patches(tree, self.patches, _target(name), version, python=self.python)
        refuse_obsolete(outcome.obsolete, f"the source of {name}")
        write_changes(folder, outcome.changes)


def _identity(origin: Repository | Pin, tree: Path) -> list[str | None]:
    if isinstance(origin, Pin):
        pinned, files = [origin.archive.sha256, origin.strip_prefix], origin.patches
    else:
        pinned = [origin.commit, origin.sha256]
        files = (tree / origin.build_file,) if origin.build_file else ()
    return [*pinned, *(hashlib.sha256(read_bytes(file)).hexdigest() for file in files)]


def _apply_upstream_patch(file: Path, name: str, folder: Path) -> None:
    data = read_bytes(file)
    if not re.search(rb"^(@@|diff) ", data, re.MULTILINE):
        return  # Upstream keeps empty patches in place, for the next time that it needs one.
    draft = Draft(Folder(folder))
    try:
        apply_diff(draft, parse_diff(data, file.name))
    except Misfit as misfit:
        raise BadInput(
            f"Upstream's own patch {file.name} does not fit its {name}: "
            f"{misfit.path}: {misfit.reason}.",
            f"Pin a {name} that has it applied, under [source.repositories] in a recipe.",
        ) from misfit
    write_changes(folder, draft.changes)


def _target(name: str) -> str:
    return SOURCE_PREFIX + canonicalize_name(name)
