"""The difference between a release's files and a user's, as a diff and added files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from jaxbuild.errors import BadInput
from jaxbuild.patching.hunks import USUAL_CONTEXT, plain, split_lines
from jaxbuild.support.text import encoding_of

_NO_NEWLINE = b"\n\\ No newline at end of file\n"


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
        raise BadInput(f"{path} is binary, so a diff cannot change it.", "Put it back as it was.")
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
