"""Preparing a source build's trees: the project's, and each dependency that is changed."""

import hashlib
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.patches import SOURCE_PREFIX, Patch
from jaxbuild.formats.catalog.source_table import Origin, Repository, Source
from jaxbuild.formats.request import LocalTree
from jaxbuild.making.repack import refuse_obsolete
from jaxbuild.making.source.build_folder import BuildFolder
from jaxbuild.making.source.checkouts import WORKSPACE_FILES, copy_local_tree, extract, fetch_origin
from jaxbuild.making.source.pins import Pin, read_pin
from jaxbuild.making.source.source_build import SourceSteps, source_edits
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import key_of
from jaxbuild.support.host import Python
from jaxbuild.support.text import read_bytes
from jaxbuild.tools.context import Context
from jaxbuild.tools.patching.diffs import apply_diff, parse_diff
from jaxbuild.tools.patching.edits import apply_patches
from jaxbuild.tools.patching.file_trees import Draft, Folder, Misfit, write_changes


@dataclass(frozen=True)
class Dependencies:
    options: tuple[str, ...]
    """For Bazel to use the changed dependencies."""
    pinned: tuple[Artifact, ...]
    """The archives of dependencies, as the project's tree pins them."""


@dataclass(frozen=True)
class Layout:
    steps: SourceSteps
    source: Source
    patches: Sequence[Patch]
    python: Python
    place: BuildFolder
    context: Context

    def lay_out(self, origin: Origin | LocalTree) -> Dependencies:
        place, own, forks = self.place, self.steps.repository, self.source.repositories
        # Afresh each time, since builds write into it. Bazel goes by content, so no work is lost.
        if isinstance(origin, LocalTree):
            copy_local_tree(origin, place.tree)
        else:
            extract(fetch_origin(own, origin, self.context), place.tree)
        self._patch(own, place.tree)
        edits = (e for patch in self.patches for e in source_edits(patch, self.steps.version))
        patched = {edit.target.removeprefix(SOURCE_PREFIX) for edit in edits}
        patched -= {own, *map(canonicalize_name, forks)}
        pins = list(self._pins(patched))
        changed: dict[str, Repository | Pin] = {**forks}
        changed |= {pin.name: pin for pin in pins if canonicalize_name(pin.name) in patched}
        for name, dependency in changed.items():
            self._lay_out_dependency(name, dependency)
        kinds = ("repository", "module") if self.steps.bzlmod else ("repository",)
        options = (
            f"--override_{kind}={name}={place.repository(name).as_posix()}"
            for name in changed
            for kind in kinds
            # Bazel refuses to override a module that does not exist.
            if kind == "repository" or (place.repository(name) / "MODULE.bazel").is_file()
        )
        return Dependencies(tuple(options), tuple(pin.archive for pin in pins))

    def _pins(self, patched: set[str]) -> Iterator[Pin]:
        source, steps = self.source, self.steps
        recorded = set(map(canonicalize_name, source.dependencies))
        for name in sorted(patched | recorded - set(map(canonicalize_name, source.repositories))):
            pin = read_pin(self.place.tree, name, bzlmod=steps.bzlmod)
            if name in patched and (not pin or pin.further_steps):
                how = (
                    f"with {', '.join(pin.further_steps)}"
                    if pin
                    else "in a form that jaxbuild cannot read"
                )
                raise BadInput(
                    f"A patch edits {SOURCE_PREFIX}{name}, and jaxbuild cannot make a copy of "
                    f"that: {steps.repository} {steps.version} pins it {how}.",
                    "Check the name, or pin its source under [source.repositories] in a recipe.",
                )
            if pin:
                yield pin

    def _lay_out_dependency(self, name: str, origin: Repository | Pin) -> None:
        """These trees are large, so one that was made from the same things is kept."""
        folder, version = self.place.repository(name), self.steps.version
        edits = [
            p.fingerprint(_target(name), version) for p in self.patches if source_edits(p, version)
        ]
        key = key_of(_identity(origin, self.place.tree), edits).encode()
        stamp = folder.with_name(f"{name}.made")
        if folder.is_dir() and stamp.is_file() and stamp.read_bytes() == key:
            return
        stamp.unlink(missing_ok=True)
        with self.context.progress.task(f"Preparing {name}"):
            if isinstance(origin, Pin):
                extract(self.context.fetcher.fetch(origin.archive), folder, origin.strip_prefix)
                for file in origin.patches:
                    _apply_upstreams(file, name, folder)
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


def _apply_upstreams(file: Path, name: str, folder: Path) -> None:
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
