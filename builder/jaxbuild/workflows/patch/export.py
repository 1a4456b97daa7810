"""The second step of `patch new`: a workspace's edits become a patch's, with their range."""

import hashlib
import itertools
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import tomlkit
from packaging.specifiers import SpecifierSet

from jaxbuild.formats.catalog.documents import validate
from jaxbuild.formats.catalog.loading import load_patch
from jaxbuild.formats.catalog.patches import Patch, PatchFile
from jaxbuild.formats.catalog.ranges import VersionRange, is_possible, simplified
from jaxbuild.support.errors import BadInput
from jaxbuild.support.text import encoding_of, read_text
from jaxbuild.tools.patching.file_trees import Content, write_changes
from jaxbuild.tools.patching.hunks import USUAL_CONTEXT, plain, split_lines
from jaxbuild.workflows.patch.published import Published
from jaxbuild.workflows.patch.quick_check import EditTrial
from jaxbuild.workflows.patch.workspace import REPRODUCER, Narrowed, Workspace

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
    diffs = {
        path: diff
        for path, data in sorted(original.items())
        if data != edited.get(path) and (diff := _file_diff(path, data, edited.get(path)))
    }
    return Difference(b"".join(diffs.values()), added, sorted({*diffs, *added}))


def _file_diff(path: str, before: bytes, after: bytes | None) -> bytes:
    old, new = _lines(path, before), _lines(path, after or b"")
    if after is not None and old == new:
        return b""
    if after is None and not old:
        return f"diff --git a/{path} b/{path}\ndeleted file mode 100644\n".encode()
    names = f"--- a/{path}\n+++ {'/dev/null' if after is None else f'b/{path}'}\n"
    return names.encode() + b"".join(_hunks(old, new))


def _lines(path: str, data: bytes) -> list[bytes]:
    if not (encoding := encoding_of(data)).startswith("utf-8"):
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
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        yield b"@@ -%s +%s @@\n" % (_span(old_start, old_end), _span(new_start, new_end))
        for step, a, b, c, d in group:
            sides = [(b" ", old[a:b])] if step == "equal" else [(b"-", old[a:b]), (b"+", new[c:d])]
            for sign, lines in sides:
                for line in lines:
                    yield sign + line + (b"" if line.endswith(b"\n") else _NO_NEWLINE)


def _tells_its_place(group: Sequence[tuple[str, int, int, int, int]], old: list[bytes]) -> bool:
    lines = old[group[0][1] : group[-1][2]]
    enclosed = group[0][0] == group[-1][0] == "equal"
    places = sum(old[at : at + len(lines)] == lines for at in range(len(old)))
    return enclosed and places == 1 and sum(bool(line.strip()) for line in lines) > 1


def _span(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)


class SpecText:
    def __init__(self, text: str) -> None:
        self._document: Any = tomlkit.parse(text)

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
        self._edits.insert(len(self._edits) if position is None else position, dict(edit))

    def add_reproducer(self) -> None:
        self._document.setdefault("reproducer", {"script": REPRODUCER, "signature": "(?m)^FAULT: "})

    def narrow(self, positions: Sequence[int], taken: SpecifierSet) -> list[Narrowed]:
        """Take versions from these edits. One that is left with none goes."""
        done = []
        for position in sorted(positions, reverse=True):
            edit = self._edits[position]
            before = edit.unwrap()
            if rest := _without(VersionRange.parse(before["versions"]), taken):
                edit["versions"] = rest if len(rest) > 1 else rest[0]
            else:
                del self._edits[position]
            done.append(
                Narrowed(before=before, after=edit.unwrap() if rest else None, position=position)
            )
        return done[::-1]

    def undo(self, written: Sequence[str], narrowed: Sequence[Narrowed]) -> None:
        """Take back an earlier save: drop the edits that read its files, and widen the others."""
        for position, edit in reversed(list(enumerate(self._edits))):
            if {edit.get("file"), *edit.get("files", {}).values()} & set(written):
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


def _without(versions: VersionRange, taken: SpecifierSet) -> list[str]:
    sides = sorted(f"{_OUTSIDE[bound.operator]}{bound.version}" for bound in taken)
    pieces = (alternative & side for alternative in versions.alternatives for side in sides)
    return [range_text(simplified(piece)) for piece in pieces if is_possible(piece)]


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
        raise BadInput(
            f"No file of {state.target} in {workspace.root} has been edited."
            + (f" Left out: {', '.join(left_out)}." if left_out else ""),
            "Edit one, then run this again. To start again, delete that folder.",
        )
    present = published.catalog.patches.get(name)
    if present:
        spec = SpecText(read_text(present.folder / "patch.toml"))
        spec.undo(state.written, state.narrowed)
    else:
        spec = SpecText.new(state.summary or f"Changes to {', '.join(changed.paths[:3])}")
    edits, files = _new_edits(changed, workspace, present)
    with published.cache.scratch() as scratch:
        write_changes(scratch, files)
        new = _patch(name, scratch, {"schema": 1, "summary": "", "edits": edits})
        kept = (
            _patch(name, present.folder, spec.data) if present and spec.data.get("edits") else None
        )
        trial = EditTrial(new, kept, state.target, published)
        standing = trial.standing_at(state.release)
        with published.progress.task("Finding the releases that it fits"):
            versions = trial.reach(state.release, standing)
    narrowed = spec.narrow(standing.failing, versions)
    for edit in edits:
        spec.add_edit(edit | {"versions": range_text(versions)})
    folder = state.patches / name
    # Whenever this is stopped, the patch's folder is valid and the state names what to take back.
    either = {"written": (*state.written, *files), "narrowed": (*state.narrowed, *narrowed)}
    replace(workspace, state=state.model_copy(update=either)).remember()
    with _appearing_whole(folder, present) as draft:
        reproducer, digest = _reproducer(workspace, spec, draft)
        write_changes(draft, files | reproducer | {"patch.toml": Content(str(spec).encode())})
    write_changes(folder, {path: None for path in state.written if path not in files})
    done = {"written": tuple(files), "narrowed": tuple(narrowed), "reproducer_sha256": digest}
    replace(workspace, state=state.model_copy(update=done)).remember()
    return Saved(load_patch(folder), changed.paths, range_text(versions), left_out)


@contextmanager
def _appearing_whole(folder: Path, present: Patch | None) -> Iterator[Path]:
    """Yield where to write the patch. A new folder gets its name only when it is complete."""
    if folder.exists():
        yield folder
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".jaxbuild-") as scratch:
        draft = Path(scratch, "patch")
        if present:  # A shipped patch is replaced by a copy.
            shutil.copytree(present.folder, draft, ignore=shutil.ignore_patterns("__pycache__"))
        yield draft
        draft.rename(folder)


def _patch(name: str, folder: Path, data: dict[str, object]) -> Patch:
    return Patch(name, folder, validate(PatchFile, data, folder / "patch.toml"))


def _new_edits(
    changed: Difference, workspace: Workspace, present: Patch | None
) -> tuple[list[dict[str, object]], dict[str, Content]]:
    """Edits for any version, and the files that they read."""
    state = workspace.state
    named = (file for edit in (present.spec.edits if present else ()) for file in edit.own_files)
    taken = {f.partition("/")[0].removesuffix(".diff") for f in named if f not in state.written}
    first = f"{state.target}-{state.release}"
    stems = itertools.chain([first], (f"{first}-{n}" for n in itertools.count(2)))
    stem = next(stem for stem in stems if stem not in taken)
    common: dict[str, object] = {"target": state.target, "versions": "*"}
    edits: list[dict[str, object]] = []
    files = {f"{stem}/{path}": Content(data) for path, data in changed.added.items()}
    if changed.added:
        edits.append({"kind": "add", **common, "files": {p: f"{stem}/{p}" for p in changed.added}})
    if changed.diff:
        edits.append({"kind": "diff", **common, "file": f"{stem}.diff"})
        files[f"{stem}.diff"] = Content(changed.diff)
    return edits, files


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
