"""The folder in which a user edits a release's files."""

import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from string import Template
from typing import Self

from packaging.version import Version
from pydantic import ValidationError

from jaxbuild.formats.catalog.fields import Document, Model, PlatformField, VersionField
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import sha256_of, temporary_folder, write_text
from jaxbuild.support.paths import rename
from jaxbuild.support.text import read_bytes, read_text
from jaxbuild.tools.patching.file_trees import Changes, Content, write_changes

REPRODUCER = "reproduce.py"
TEMPLATE = resources.files(__package__).joinpath("reproducer.txt").read_text(encoding="utf-8")
_STATE, _ORIGINAL = ".jaxbuild/state.json", ".jaxbuild/original.zip"
# What editors, shells and `patch` leave behind.
_LITTER = re.compile(
    r"(\.?#.*|\._.*|\.DS_Store|Thumbs\.db|nohup\.out|.*(~|\.(bak|orig|rej|pyc|sw[a-p])))"
)
_OURS = (".jaxbuild", REPRODUCER)


class Narrowed(Model):
    """An earlier edit that gave up some of its range to the new one."""

    before: dict[str, object]
    after: dict[str, object] | None
    position: int


class State(Document):
    name: str
    platform: PlatformField
    release: VersionField
    target: str
    patches: Path
    """The folder that holds the patch's folder."""
    summary: str | None = None
    diff_sha256: str | None = None
    """Of the diff that it started from, if all of that fitted."""
    carried: tuple[str, ...] = ()
    """The new files that it started with."""
    skipped: tuple[str, ...] = ()
    """The patches that the user left out, so its files are without them."""
    # What the last save did, so that the next can take its place.
    written: tuple[str, ...] = ()
    written_sha256: tuple[str, ...] = ()
    narrowed: tuple[Narrowed, ...] = ()
    reproducer_sha256: str | None = None


@dataclass(frozen=True)
class Workspace:
    root: Path
    state: State

    @classmethod
    def create(
        cls, root: Path, state: State, files: Mapping[str, bytes], head_start: Changes
    ) -> Self:
        """`head_start` is changes that count as the user's. The folder appears whole."""
        parent = root.resolve().parent
        parent.mkdir(parents=True, exist_ok=True)
        with temporary_folder(parent, ".jaxbuild-") as scratch:
            draft = scratch / "work"
            write_changes(draft, {path: Content(data) for path, data in files.items()})
            write_changes(draft, head_start)
            cls(draft, state).remember()
            with zipfile.ZipFile(draft / _ORIGINAL, "w") as archive:
                for path, data in files.items():
                    archive.writestr(path, data)
            if root.exists():  # It is empty, and may be a shell's working directory.
                for entry in draft.iterdir():
                    rename(entry, root / entry.name)
            else:
                rename(draft, root)
        return cls(root, state)

    @classmethod
    def open(cls, root: Path) -> Self:
        try:
            return cls(root, State.model_validate_json((root / _STATE).read_bytes()))
        except (OSError, ValidationError) as error:
            raise _not_a_workspace(root) from error

    def resume(
        self,
        name: str,
        platform: Platform,
        release: Version | None,
        target: str | None,
        diff: Path | None,
        patches: Path,
    ) -> Self:
        """Refuse options that ask for another start than this one, rather than ignore them."""
        state = self.state
        asked = (name, platform, release or state.release, target or state.target)
        other_diff = diff and sha256_of(diff) != state.diff_sha256
        if other_diff or asked != (state.name, state.platform, state.release, state.target):
            raise BadInput(
                f"{self.root} already holds {state.target} of {state.release} ({state.platform}), "
                f"for the patch {state.name}.",
                "To save its edits, give only the patch's name. "
                "To start again, delete it or choose another folder with --work.",
            )
        return replace(self, state=state.model_copy(update={"patches": patches.resolve()}))

    def remember(self) -> None:
        write_text(self.root / _STATE, self.state.model_dump_json(by_alias=True, indent=2))

    def original(self) -> dict[str, bytes]:
        try:
            with zipfile.ZipFile(self.root / _ORIGINAL) as archive:
                return {path: archive.read(path) for path in archive.namelist()}
        except (OSError, zipfile.BadZipFile) as error:
            raise _not_a_workspace(self.root) from error

    def edited(self, original: Mapping[str, bytes]) -> tuple[dict[str, bytes], list[str]]:
        """The files to save, and the paths that are left out. A link stands for its content."""
        known = {*original, *self.state.carried} - {REPRODUCER}
        folders: set[str] = set()
        files = {}
        for path in known:
            folders.update(f"{parent.as_posix()}/" for parent in Path(path).parents)
            if os.path.lexists(self.root / path):
                files[path] = read_bytes(self.root / path)
        left_out = []
        for path, wanted in _new_paths(self.root, "", known | folders, ()):
            if wanted:
                files[path] = read_bytes(self.root / path)
            else:
                left_out.append(path)
        return files, left_out

    def record_skipped(self, names: Sequence[str]) -> Self:
        workspace = replace(self, state=self.state.model_copy(update={"skipped": tuple(names)}))
        workspace.remember()
        return workspace

    def use_script(self, script: Path, project: str) -> None:
        """Make the reproducer from a script that was written for `jaxbuild bisect`."""
        template = resources.files(__package__).joinpath("script_reproducer.txt").read_text("utf-8")
        quoted = read_text(script).replace("\\", "\\\\").replace("'''", r"\'\'\'").rstrip() + "\n"
        text = Template(template).substitute(script=quoted, package=project.replace("-", "_"))
        write_text(self.root / REPRODUCER, text)

    def reproducer(self) -> bytes | None:
        file = self.root / REPRODUCER
        return read_bytes(file) if file.is_file() else None


def _new_paths(
    folder: Path, prefix: str, known: set[str], above: tuple[Path, ...]
) -> Iterator[tuple[str, bool]]:
    """Each new file, or folder that is not searched, with whether it belongs in the wheel."""
    above = (*above, folder.resolve())
    for entry in sorted(folder.iterdir()):
        path = prefix + entry.name
        if path in known or path in _OURS or entry.name in (".git", "__pycache__"):
            continue
        if not entry.is_dir():
            is_in_package = prefix != ""
            yield path, is_in_package and entry.is_file() and not _LITTER.fullmatch(entry.name)
        elif entry.resolve() not in above and (f"{path}/" in known or _is_code(entry, prefix)):
            yield from _new_paths(entry, f"{path}/", known, above)
        else:
            yield f"{path}/", False


def _is_code(folder: Path, prefix: str) -> bool:
    """Whether a new folder is a package or a part of one, and not an environment or a tool's."""
    if folder.name.startswith("."):
        return False
    if (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists():
        return False
    if prefix:
        return True
    return any(folder.glob("__init__.py")) or any(folder.glob("*/__init__.py"))


def _not_a_workspace(root: Path) -> BadInput:
    return BadInput(
        f"{root} is not a folder that `jaxbuild patch new` made, or it is damaged.",
        "Move it, or choose another with --work.",
    )
