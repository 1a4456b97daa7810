"""Reading and applying a unified diff. What it asks and we cannot do is refused, not ignored."""

import codecs
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NoReturn, Self

from jaxbuild.support.errors import BadInput
from jaxbuild.support.wording import nearest
from jaxbuild.tools.patching.file_trees import Draft, Misfit, installed_path, is_inside
from jaxbuild.tools.patching.hunks import Hunk, apply_hunks, plain
from jaxbuild.tools.patching.notices import join_notices, split_notices

_QUOTED = rb'"(?:[^"\\]|\\.)*"'
_TIME = re.compile(rb"\t.*| +\d{4}-\d\d-\d\d \d\d:\d\d.*")
_EPOCH = re.compile(rb"\b19(69|70)\b")
_GIT_PREFIX = re.compile(r"^[abciow12]/")
_HUNK = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_GIT_FIELD = re.compile(
    rb"((?:old|new|new file|deleted file) mode|(?:rename|copy) (?:from|to)"
    rb"|(?:dis)?similarity index|index) (.+)"
)
_BINARY = re.compile(rb"GIT binary patch|(Binary files|Files) .+ and .+ differ$")
_LEFT_OUT = re.compile(rb"Only in .+: .|File .+ is a .+ while file |Symbolic links .+ differ$")
_GIT_ESCAPED = re.compile(rb'(?:[^\\]|\\(?:[0-3][0-7]{2}|[abtnvfr"\\]))*')
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
_MOST_BLANKS_TRIMMED = 2
_AGAIN = "Make it again with `git diff` or `diff -ruN`, and do not edit it."


def unquote(name: bytes) -> str:
    if re.fullmatch(_QUOTED, name):
        name = name[1:-1]
        if _GIT_ESCAPED.fullmatch(name):  # Other programs quote a Windows path as it is.
            name = codecs.escape_decode(name)[0]
    parts = name.decode(errors="replace").replace("\\", "/").split("/")
    kept = [part for part in parts if part not in ("", ".")]
    if not parts[0]:  # An absolute path stays one.
        kept.insert(0, "")
    return "/".join(kept)


def header_name(text: bytes) -> tuple[str | None, bool]:
    """The name after `---` or `+++`, and whether its date is the one that `diff -N` gives to a
    file that is not there."""
    time = _TIME.search(text)
    if time:
        name = unquote(text[: time.start()])
        is_absent = bool(_EPOCH.search(time[0]))
    else:
        name = unquote(text.rstrip())
        is_absent = False
    if name == "/dev/null":
        return None, is_absent
    return name, is_absent


def git_path(text: bytes) -> str | None:
    """The path that follows `diff --git` twice. It may hold spaces and have no quotes."""
    for space in re.finditer(b" ", text):
        old, new = unquote(text[: space.start()]), unquote(text[space.end() :])
        if old == new:
            return new
        if "/" in new and old.partition("/")[2] == new.partition("/")[2]:
            return new.partition("/")[2]
    return None


def _possible_paths(old: str | None, new: str | None) -> list[str]:
    """The paths that a pair of names may mean, the likeliest first."""
    names = [name for name in (new, old) if name]
    if all(_GIT_PREFIX.match(name) for name in names):
        names = [name[2:] for name in names]
    elif old and new and old != new:  # Two copies of a tree, or a file and its backup.
        shared = _shared_end(old, new)
        if shared:
            names.insert(0, "/".join(shared))
    return list(dict.fromkeys(names))


def _shared_end(old: str, new: str) -> list[str]:
    """The parts with which both paths end."""
    old_parts, new_parts = old.split("/"), new.split("/")
    shared: list[str] = []
    while old_parts and new_parts and old_parts[-1] == new_parts[-1]:
        shared.insert(0, old_parts.pop())
        new_parts.pop()
    return shared


@dataclass(frozen=True)
class FileDiff:
    """What a diff does to one file."""

    paths: tuple[str, ...]
    """The file. Only the tree can tell which is meant where `diff -u` gave two unlike names."""
    hunks: tuple[Hunk, ...] = ()
    creates: bool = False
    deletes: bool = False
    source: str | None = None
    """The file that this one is renamed or copied from."""
    keeps_source: bool = False
    executable: bool | None = None
    commit: int = 0
    """Which of a series of commits it belongs to."""

    def reversed(self) -> Self:
        undo = replace(self, hunks=tuple(hunk.reversed() for hunk in self.hunks), executable=None)
        if self.source and self.keeps_source:
            return replace(undo, source=None, keeps_source=False)
        if self.source:
            return replace(undo, paths=(self.source,), source=self.paths[0])
        return replace(undo, creates=self.deletes, deletes=self.creates)


def parse_diff(data: bytes, name: str) -> list[FileDiff]:
    """`name` is for messages."""
    if re.search(rb"^\x1b\[[0-9;]*m(diff|---) ", data, re.MULTILINE):
        data = _COLOUR.sub(b"", data)
    return _Parser(data, name).parse()


class _Parser:
    def __init__(self, data: bytes, name: str) -> None:
        self.name = name
        self.lines = [line.rstrip(b"\r") for line in data.removesuffix(b"\n").split(b"\n")]
        self.ends_in_newline = data.endswith(b"\n")
        self.at = 0

    def parse(self) -> list[FileDiff]:
        files: list[FileDiff] = []
        commit = 0
        from_git = any(line.startswith(b"diff --git ") for line in self.lines)
        while self.at < len(self.lines):
            if self.line.startswith(b"diff --git "):
                files.append(replace(self._git_file(), commit=commit))
            elif self._at_names():
                files.append(self._plain_file())
            else:
                if re.match(rb"(From|commit) [0-9a-f]{7,}\b", self.line):
                    commit += 1
                self._pass_prose(from_git)
        if not files:
            raise BadInput(f"{self.name} holds no unified diff.", _AGAIN)
        return files

    @property
    def line(self) -> bytes:
        return self.lines[self.at] if self.at < len(self.lines) else b""

    def _refuse(self, problem: str, remedy: str = _AGAIN) -> NoReturn:
        line = min(self.at + 1, len(self.lines))
        raise BadInput(f"{self.name}, line {line}: {problem}.", remedy)

    def _at_names(self) -> bool:
        return [line[:4] for line in self.lines[self.at : self.at + 2]] == [b"--- ", b"+++ "]

    def _at_names_of(self, path: str | None) -> bool:
        """In diffs that were joined by hand, the names may be those of the next file."""
        if not self._at_names():
            return False
        if not path:
            return True
        return any(name.endswith(path) for name, _ in self._names() if name)

    def _names(self) -> list[tuple[str | None, bool]]:
        return [header_name(line[4:]) for line in self.lines[self.at : self.at + 2]]

    def _pass_prose(self, from_git: bool) -> None:
        if self.line.startswith((b"diff --cc ", b"diff --combined ", b"@@@ ")):
            self._refuse("this is the diff of a merge", "Diff the merge against one parent.")
        if _HUNK.match(self.line):
            self._refuse("this hunk has no `---` and `+++` lines before it")
        if self.line.startswith(b"--- ") and self.at + 1 == len(self.lines):
            self._refuse("the diff is cut short")
        if not from_git:  # A commit's message may say anything.
            self._refuse_binary()
            if _LEFT_OUT.match(self.line):
                self._refuse("the diff names a file here, and leaves out its contents")
        self.at += 1

    def _refuse_binary(self) -> None:
        if _BINARY.match(self.line):
            self._refuse("a diff cannot change a binary file", "Use an edit of the kind 'add'.")

    def _git_file(self) -> FileDiff:
        path = git_path(self.line.removeprefix(b"diff --git ").rstrip())
        self.at += 1
        fields: dict[bytes, bytes] = {}
        while match := _GIT_FIELD.fullmatch(self.line):
            if re.search(rb"(mode|index \S+) 1[26]0000$", self.line):
                self._refuse(
                    "a diff cannot change a symbolic link or a submodule", "Leave that file out."
                )
            fields[match[1]] = match[2]
            self.at += 1
        self._refuse_binary()
        source = fields.get(b"rename from") or fields.get(b"copy from")
        moved_to = fields.get(b"rename to") or fields.get(b"copy to")
        if bool(source) != bool(moved_to):
            self._refuse("the diff is cut short")
        if moved_to:
            path = unquote(moved_to)
        if self._at_names_of(path):
            file = self._plain_file(path)
        else:
            empty = re.search(rb"\b(e69de29|473a0f4)", fields.get(b"index", b"e69de29"))
            if not (fields and empty):  # The index line shows that the contents change.
                self._refuse("the diff is cut short")
            file = FileDiff(self._paths_inside_tree([path] if path else []))
        mode = fields.get(b"new mode") or fields.get(b"new file mode")
        executable = mode.endswith(b"755") if mode else None
        source_path = self._paths_inside_tree([unquote(source)])[0] if source else None
        return replace(
            file,
            creates=file.creates or b"new file mode" in fields,
            deletes=file.deletes or b"deleted file mode" in fields,
            source=source_path,
            keeps_source=b"copy from" in fields,
            executable=executable,
        )

    def _plain_file(self, path: str | None = None) -> FileDiff:
        (old, old_absent), (new, new_absent) = self._names()
        candidates = [path] if path else _possible_paths(old, new)
        paths = self._paths_inside_tree(candidates)
        self.at += 2
        hunks = []
        while header := _HUNK.match(self.line):
            hunks.append(self._hunk(header))
        if not hunks:
            self._refuse("a hunk must follow the file's names")
        if all(hunk.old == hunk.new for hunk in hunks):
            self._refuse(
                f"the diff changes only the line endings of {paths[0]}",
                "Leave that file out: a patched file keeps its own endings.",
            )
        creates = old is None or (old_absent and not hunks[0].old)
        deletes = new is None or (new_absent and not hunks[0].new)
        return FileDiff(paths, tuple(hunks), creates, deletes)

    def _paths_inside_tree(self, paths: list[str]) -> tuple[str, ...]:
        safe = tuple(installed_path(path) for path in paths if is_inside(path))
        if not safe:
            problem = f"'{paths[0]}' is not inside the tree" if paths else "the file has no name"
            self._refuse(problem, "Give paths from the tree's root, such as a/jax/version.py.")
        return safe

    def _hunk(self, header: re.Match[bytes]) -> Hunk:
        # A count that is left out is 1.
        old_start, old_left, new_start, new_left = map(int, header.groups(default=b"1"))
        lines: list[tuple[str, bytes]] = []
        self.at += 1
        while (old_left or new_left) and self.at < len(self.lines):
            sign = chr(self.line[0]) if self.line else " "  # Editors strip the lone space.
            if sign != "+":
                old_left -= 1
            if sign != "-":
                new_left -= 1
            if sign not in " +-" or old_left < 0 or new_left < 0:
                self._refuse("the hunk has fewer lines than its @@ line says")
            text = self.line[1:]
            self.at += 1
            if self.line.startswith(b"\\"):
                self.at += 1
            elif sign == "+" and self.at == len(self.lines) and not self.ends_in_newline:
                self._refuse("the diff is cut short", "If it is whole, end it with a newline.")
            else:
                text += b"\n"
            lines.append((sign, plain(text)))
        has_changes = any(sign != " " for sign, _ in lines)
        most_missing = _MOST_BLANKS_TRIMMED if has_changes else 0
        if old_left != new_left or old_left > most_missing:
            self._refuse("the diff is cut short")
        trimmed_blanks = [(" ", b"\n")] * old_left
        hunk = Hunk(old_start, new_start, tuple(lines + trimmed_blanks), cut_short=old_left > 0)
        if not all(text.endswith(b"\n") for text in hunk.old[:-1] + hunk.new[:-1]):
            self._refuse("the hunk goes on after the end of its file")
        self._end_hunk()
        return hunk

    def _end_hunk(self) -> None:
        while self.at < len(self.lines) and not self.line.strip():
            self.at += 1
        signature = self.line.rstrip() == b"--"
        if self.line[:1] in (b" ", b"+", b"-") and not signature and not self._at_names():
            self._refuse("the hunk has more lines than its @@ line says")


def apply_diff(draft: Draft, files: Sequence[FileDiff]) -> None:
    """Apply all of a diff, or nothing if the tree shows that it has been applied already."""
    try:
        draft.take(_draft_with(draft, files).changes)
    except Misfit:
        with suppress(Misfit):
            undoing = [file.reversed() for file in reversed(files)]
            if _draft_with(draft, undoing).changes:
                return
        raise


def _draft_with(base: Draft, files: Sequence[FileDiff]) -> Draft:
    result = Draft(base)
    for _, group in groupby(files, lambda file: file.commit):
        # Within a commit, renames and copies read the files as they were before it.
        commit, draft = list(group), Draft(result)
        for file in commit:
            if file.source and not file.keeps_source:
                draft.delete(file.source)
        deletions_first = sorted(commit, key=lambda file: not file.deletes)
        for file in deletions_first:
            _apply_file(draft, result, file)
        result.take(draft.changes)
    return result


def _apply_file(draft: Draft, before: Draft, file: FileDiff) -> None:
    path = _choose(draft, file.paths)
    if (file.creates or file.source) and path in draft:
        raise Misfit(path, "the diff creates this file, but it already exists")
    executable = file.executable
    if file.source:
        data = _read(before, file.source)
        if executable is None:
            executable = before.is_executable(file.source)
    elif file.creates:
        data = b""
    else:
        data = _read(draft, path)
    body, notices = split_notices(data)
    try:
        body = apply_hunks(path, body, file.hunks)
    except Misfit:
        if not notices:
            raise
        # A diff made from an installed, patched file may have a notice for context.
        body, notices = split_notices(apply_hunks(path, data, file.hunks))
    if not file.deletes:
        draft.write(path, join_notices(body, notices), executable)
    elif body:
        raise Misfit(path, "the diff deletes this file, which holds more than the diff shows")
    else:
        draft.delete(path)


def _choose(draft: Draft, paths: tuple[str, ...]) -> str:
    """The reading of a name that is in the tree, or else whose top folder is."""
    for path in paths:
        if path in draft or len(paths) == 1:
            return path
    folders = {path.partition("/")[0] for path in draft if "/" in path}
    for path in paths:
        if path.partition("/")[0] in folders:
            return path
    return paths[0]


def _read(draft: Draft, path: str) -> bytes:
    if path in draft:
        return draft.read(path)
    name = "/" + path.rpartition("/")[2]
    match = nearest(path, [other for other in draft if other.endswith(name)])
    if match:
        raise Misfit(path, f"there is no such file, but there is {match}")
    raise Misfit(path, "there is no such file")
