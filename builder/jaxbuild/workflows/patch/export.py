"""The second step of `patch new`: a workspace's edits become a patch's, with their range."""

import hashlib
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import tomlkit
from packaging.specifiers import SpecifierSet

from jaxbuild.formats.catalog.authorship import text_digest
from jaxbuild.formats.catalog.documents import validate
from jaxbuild.formats.catalog.loading import load_patch
from jaxbuild.formats.catalog.patches import Patch, PatchFile
from jaxbuild.formats.catalog.ranges import VersionRange, is_possible, simplified
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import temporary_folder
from jaxbuild.support.paths import rename
from jaxbuild.support.text import encoding_of, read_text
from jaxbuild.tools.patching.file_trees import Content, write_changes
from jaxbuild.tools.patching.hunks import USUAL_CONTEXT, plain, split_lines
from jaxbuild.workflows.patch.published import Published
from jaxbuild.workflows.patch.quick_check import EditTrial
from jaxbuild.workflows.patch.workspace import REPRODUCER, Narrowed, State, Workspace

_NO_NEWLINE = b"\n\\ No newline at end of file\n"
_CROWDED_TABLE = re.compile(r"^(\S+ = .+\n)(?=\[\[edits]]|\[reproducer])", re.MULTILINE)
_OUTSIDE = {">=": "<", "<": ">="}


@dataclass(frozen=True)
class Difference:
    diff: bytes
    added: dict[str, bytes]
    paths: list[str]
    """Of all the files that differ."""


def difference(original: Mapping[str, bytes], edited: Mapping[str, bytes]) -> Difference:
    """An editor's change of line endings or of encoding is no difference."""
    added = {path: data for path, data in edited.items() if path not in original}
    diffs = {}
    for path, data in sorted(original.items()):
        if data == edited.get(path):
            continue
        diff = _file_diff(path, data, edited.get(path))
        if diff:
            diffs[path] = diff
    return Difference(b"".join(diffs.values()), added, sorted({*diffs, *added}))


def _file_diff(path: str, before: bytes, after: bytes | None) -> bytes:
    old, new = _lines(path, before), _lines(path, after or b"")
    if after is not None and old == new:
        return b""
    if after is None and not old:
        return f"diff --git a/{path} b/{path}\ndeleted file mode 100644\n".encode()
    new_name = "/dev/null" if after is None else f"b/{path}"
    names = f"--- a/{path}\n+++ {new_name}\n"
    return names.encode() + b"".join(_hunks(old, new))


def _lines(path: str, data: bytes) -> list[bytes]:
    encoding = encoding_of(data)
    if not encoding.startswith("utf-8"):
        data = data.decode(encoding, errors="replace").encode()
    if b"\0" in data:
        raise BadInput(
            f"{path} is binary, so a diff cannot change it.", "Restore the original file."
        )
    return [plain(line) for line in split_lines(data)]


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    """Context is the least that tells the place, since each further line narrows the range."""
    for context in range(1, USUAL_CONTEXT + 1):
        groups = list(SequenceMatcher(None, old, new).get_grouped_opcodes(context))
        if all(_tells_its_place(group, old) for group in groups):
            break
    # difflib.unified_diff cannot mark a last line that has no newline.
    for group in groups:
        _, old_start, _, new_start, _ = group[0]
        _, _, old_end, _, new_end = group[-1]
        yield b"@@ -%s +%s @@\n" % (_span(old_start, old_end), _span(new_start, new_end))
        for step, old_from, old_to, new_from, new_to in group:
            if step == "equal":
                yield from _with_sign(b" ", old[old_from:old_to])
            else:
                yield from _with_sign(b"-", old[old_from:old_to])
                yield from _with_sign(b"+", new[new_from:new_to])


def _with_sign(sign: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield sign + line
        if not line.endswith(b"\n"):
            yield _NO_NEWLINE


def _tells_its_place(group: Sequence[tuple[str, int, int, int, int]], old: list[bytes]) -> bool:
    first_step, start, _, _, _ = group[0]
    last_step, _, end, _, _ = group[-1]
    lines = old[start:end]
    has_context_on_both_sides = first_step == last_step == "equal"
    places = [at for at in range(len(old)) if old[at : at + len(lines)] == lines]
    not_blank = [line for line in lines if line.strip()]
    return has_context_on_both_sides and len(places) == 1 and len(not_blank) > 1


def _span(start: int, end: int) -> bytes:
    """A diff counts lines from 1, and places an empty span at the line before it."""
    if start == end:
        return b"%d,0" % start
    return b"%d,%d" % (start + 1, end - start)


class SpecText:
    def __init__(self, text: str) -> None:
        # Without a final newline, tomlkit would add a table to the last line.
        self._document: Any = tomlkit.parse(text if text.endswith("\n") else text + "\n")

    @classmethod
    def new(cls, summary: str) -> "SpecText":
        keys = {"schema": 1, "summary": summary, "why": "", "license": "Apache-2.0"}
        return cls(tomlkit.dumps(keys | {"platforms": ["*"]}))

    @property
    def data(self) -> dict[str, Any]:
        return dict(self._document.unwrap())

    @property
    def _edits(self) -> Any:
        return self._document.setdefault("edits", tomlkit.aot())

    def add_edit(self, edit: Mapping[str, object], position: int | None = None) -> None:
        if position is None:
            position = len(self._edits)
        self._edits.insert(position, dict(edit))

    def add_reproducer(self) -> None:
        self._document.setdefault("reproducer", {"script": REPRODUCER, "signature": "(?m)^FAULT: "})

    def narrow(self, positions: Sequence[int], taken: SpecifierSet) -> list[Narrowed]:
        """Take versions from these edits. One that is left with none goes."""
        done = []
        for position in sorted(positions, reverse=True):
            edit = self._edits[position]
            before = edit.unwrap()
            rest = _ranges_without(VersionRange.parse(before["versions"]), taken)
            if rest:
                edit["versions"] = rest if len(rest) > 1 else rest[0]
                after = edit.unwrap()
            else:
                del self._edits[position]
                after = None
            done.append(Narrowed(before=before, after=after, position=position))
        return done[::-1]

    def undo(self, written: Sequence[str], narrowed: Sequence[Narrowed]) -> None:
        """Take back an earlier save: drop the edits that read its files, and widen the others."""
        for position, edit in reversed(list(enumerate(self._edits))):
            files = {edit.get("file"), *edit.get("files", {}).values()}
            if not files.isdisjoint(written):
                del self._edits[position]
        for change in narrowed:
            if change.after is None and change.before not in self._edits.unwrap():
                self.add_edit(change.before, min(change.position, len(self._edits)))
            for edit in self._edits:
                if edit.unwrap() == change.after:
                    edit["versions"] = change.before["versions"]

    def __str__(self) -> str:
        text = _CROWDED_TABLE.sub(r"\1\n", tomlkit.dumps(self._document))
        return text.rstrip("\n") + "\n"


def range_text(versions: SpecifierSet) -> str:
    return str(VersionRange((versions,)))


def _ranges_without(versions: VersionRange, taken: SpecifierSet) -> list[str]:
    sides = sorted(f"{_OUTSIDE[bound.operator]}{bound.version}" for bound in taken)
    ranges = []
    for alternative in versions.alternatives:
        for side in sides:
            piece = alternative & side
            if is_possible(piece):
                ranges.append(range_text(simplified(piece)))
    return ranges


@dataclass(frozen=True)
class Saved:
    patch: Patch
    files: list[str]
    versions: str
    left_out: list[str]
    """New files in the workspace that are not in the patch."""


def save_patch(workspace: Workspace, published: Published) -> Saved:
    """Saving again replaces what the last save wrote."""
    state, name = workspace.state, workspace.state.name
    original = workspace.original()
    edited, left_out = workspace.edited(original)
    changed = difference(original, edited)
    if not changed.paths:
        message = f"No file of {state.target} in {workspace.root} has been edited."
        if left_out:
            message += f" Left out: {', '.join(left_out)}."
        raise BadInput(
            message,
            "Edit one, then run this again. To start again, delete that folder.",
        )
    present = published.catalog.patches.get(name)
    if present:
        _refuse_if_edited(present, workspace)
        spec = SpecText(read_text(present.folder / "patch.toml"))
        spec.undo(state.written, state.narrowed)
    else:
        spec = SpecText.new(state.summary or f"Changes to {', '.join(changed.paths[:3])}")
    edits, files = _new_edits(changed, workspace, present)
    with published.cache.scratch() as scratch:
        write_changes(scratch, files)
        hashes = tuple(_hashes_on_disk(scratch, list(files)).values())
        new = _patch(name, scratch, {"schema": 1, "summary": "", "edits": edits})
        kept = None
        if present and spec.data.get("edits"):
            kept = _patch(name, present.folder, spec.data)
        trial = EditTrial(new, kept, state.target, published)
        standing = trial.standing_at(state.release)
        with published.progress.task("Finding the releases that it fits"):
            versions = trial.reach(state.release, standing)
    narrowed = spec.narrow(standing.failing, versions)
    for edit in edits:
        spec.add_edit(edit | {"versions": range_text(versions)})
    folder = state.patches / name
    if present and present.folder.is_relative_to(state.patches):  # It may lie in a group.
        folder = present.folder
    # Whenever this is stopped, the patch's folder is valid and the state names what to take back.
    either = {
        "written": (*state.written, *files),
        "written_sha256": (*_hashes_on_disk(folder, state.written).values(), *hashes),
        "narrowed": (*state.narrowed, *narrowed),
    }
    replace(workspace, state=state.model_copy(update=either)).remember()
    with _writing_folder(folder, present) as draft:
        reproducer, digest = _reproducer(workspace, spec, draft)
        write_changes(draft, files | reproducer | {"patch.toml": Content(str(spec).encode())})
    write_changes(folder, {path: None for path in state.written if path not in files})
    done = {
        "written": tuple(files),
        "written_sha256": hashes,
        "narrowed": tuple(narrowed),
        "reproducer_sha256": digest,
    }
    replace(workspace, state=state.model_copy(update=done)).remember()
    return Saved(load_patch(folder), changed.paths, range_text(versions), left_out)


def _refuse_if_edited(patch: Patch, workspace: Workspace) -> None:
    """This save would replace the files of the last one, and lose what was typed into them."""
    known = workspace.state.written_sha256
    for path, digest in _hashes_on_disk(patch.folder, workspace.state.written).items():
        if known and digest not in known:
            raise BadInput(
                f"{path} has been edited since it was saved from {workspace.root}.",
                "To keep that edit, delete the work folder and start again. Otherwise undo it.",
            )


def _hashes_on_disk(folder: Path, names: Sequence[str]) -> dict[Path, str]:
    paths = [folder / name for name in names]
    return {path: text_digest(path) for path in paths if path.is_file()}


@contextmanager
def _writing_folder(folder: Path, present: Patch | None) -> Iterator[Path]:
    """Yield where to write the patch. A new folder gets its name only when it is complete."""
    if folder.exists():
        yield folder
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with temporary_folder(folder.parent, ".jaxbuild-") as scratch:
        draft = scratch / "patch"
        if present:  # A shipped patch is replaced by a copy.
            shutil.copytree(present.folder, draft, ignore=shutil.ignore_patterns("__pycache__"))
        yield draft
        rename(draft, folder)


def _patch(name: str, folder: Path, data: dict[str, object]) -> Patch:
    return Patch(name, folder, validate(PatchFile, data, folder / "patch.toml"))


def _new_edits(
    changed: Difference, workspace: Workspace, present: Patch | None
) -> tuple[list[dict[str, object]], dict[str, Content]]:
    """Edits for any version, and the files that they read."""
    state = workspace.state
    stem = _free_stem(state, present)
    common: dict[str, object] = {"target": state.target, "versions": "*"}
    edits: list[dict[str, object]] = []
    files = {f"{stem}/{path}": Content(data) for path, data in changed.added.items()}
    if changed.added:
        stored = {path: f"{stem}/{path}" for path in changed.added}
        edits.append({"kind": "add", **common, "files": stored})
    if changed.diff:
        edits.append({"kind": "diff", **common, "file": f"{stem}.diff"})
        files[f"{stem}.diff"] = Content(changed.diff)
    return edits, files


def _free_stem(state: State, present: Patch | None) -> str:
    """A name for the new edits' diff and folder that no other edit of the patch uses."""
    taken = set()
    if present:
        for edit in present.spec.edits:
            for file in edit.own_files:
                if file not in state.written:
                    taken.add(file.partition("/")[0].removesuffix(".diff"))
    first = f"{state.target}-{state.release}"
    stem, number = first, 1
    while stem in taken:
        number += 1
        stem = f"{first}-{number}"
    return stem


def _reproducer(
    workspace: Workspace, spec: SpecText, folder: Path
) -> tuple[dict[str, Content], str | None]:
    """The workspace's is copied when it has changed, so the user may edit either of the two."""
    data, last = workspace.reproducer(), workspace.state.reproducer_sha256
    if data is None:
        return {}, last
    spec.add_reproducer()
    digest, copy = hashlib.sha256(data).hexdigest(), folder / REPRODUCER
    if not copy.exists():
        return {REPRODUCER: Content(data)}, digest
    if digest == last:
        return {}, digest
    if hashlib.sha256(copy.read_bytes()).hexdigest() not in (last, digest):
        raise BadInput(
            f"Both {workspace.root / REPRODUCER} and {copy} have been edited.",
            "Delete the one that you do not want.",
        )
    return {REPRODUCER: Content(data)}, digest
