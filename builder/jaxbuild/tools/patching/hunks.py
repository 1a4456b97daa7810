"""Placing a diff's hunks in a file: anywhere that they match exactly, and nowhere else."""

import codecs
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from jaxbuild.tools.patching.file_trees import Misfit
from jaxbuild.tools.patching.notices import line_ending

USUAL_CONTEXT = 3
_OPPOSITE = {" ": " ", "+": "-", "-": "+"}


@dataclass(frozen=True)
class Hunk:
    old_start: int
    new_start: int
    lines: tuple[tuple[str, bytes], ...]
    """Each a sign and a text, which ends in LF unless it ends a file that has no final newline."""
    cut_short: bool = False
    """Whether the last lines were missing, and are taken for blank ones that an editor trimmed."""

    @property
    def old(self) -> list[bytes]:
        return [text for sign, text in self.lines if sign != "+"]

    @property
    def new(self) -> list[bytes]:
        return [text for sign, text in self.lines if sign != "-"]

    @property
    def context(self) -> tuple[int, int]:
        """How many unchanged lines come before the first change, and how many after the last."""
        signs = "".join(sign for sign, _ in self.lines)
        return len(signs) - len(signs.lstrip()), len(signs) - len(signs.rstrip())

    def reversed(self) -> Self:
        lines = tuple((_OPPOSITE[sign], text) for sign, text in self.lines)
        return replace(self, old_start=self.new_start, new_start=self.old_start, lines=lines)

    def __str__(self) -> str:
        header = f"@@ -{self.old_start},{len(self.old)} +{self.new_start},{len(self.new)} @@"
        lines = [sign + _as_text(text) for sign, text in self.lines]
        return "\n".join([header, *lines])


def split_lines(data: bytes) -> list[bytes]:
    """Lines with their endings. Only LF ends one, as in diff."""
    pieces = data.split(b"\n")
    rest = pieces.pop()
    lines = [piece + b"\n" for piece in pieces]
    if rest:
        lines.append(rest)
    return lines


def plain(line: bytes) -> bytes:
    """A line as it is compared: with LF, and with no byte order mark."""
    line = line.removeprefix(codecs.BOM_UTF8)
    if not line.endswith(b"\n"):
        return line
    return line.rstrip(b"\r\n") + b"\n"


def apply_hunks(path: str, data: bytes, hunks: Sequence[Hunk]) -> bytes:
    """The file keeps its line endings and its byte order mark."""
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    lines = split_lines(data.removeprefix(mark))
    ending = line_ending(data)
    places = _place_all(path, [plain(line) for line in lines], hunks)
    last_first = sorted(zip(places, hunks, strict=True), key=lambda pair: -pair[0])
    for start, hunk in last_first:
        end = start + len(hunk.old)
        old = iter(lines[start:end])
        new = []
        for sign, text in hunk.lines:
            if sign == "+":
                new.append(text.replace(b"\n", ending))
            elif sign == "-":
                next(old)
            else:
                new.append(next(old))
        lines[start:end] = new
    if not lines:
        return b""
    return mark + b"".join(lines)


def _place_all(path: str, lines: list[bytes], hunks: Sequence[Hunk]) -> list[int]:
    places: list[int] = []
    taken: set[int] = set()
    moved_by = 0
    for hunk in hunks:
        size, stated = len(hunk.old), max(hunk.old_start - 1, 0)
        if not size and (lines or places):
            raise Misfit(
                path, "a hunk has no context lines, so its position cannot be checked", str(hunk)
            )
        fits = [at for at in _matches(lines, hunk) if taken.isdisjoint(range(at, at + size))]
        if len(fits) > 1:
            # Line numbers decide only where they agree with how far the last hunk had moved.
            expected = {stated, stated + moved_by}.intersection(fits)
            if expected != {stated + moved_by}:
                where = ", ".join(str(at + 1) for at in fits[:5])
                reason = f"a hunk has moved, and fits in several places (lines {where})"
                raise Misfit(path, reason, str(hunk), _excerpt(lines, fits[0], size))
            fits = [stated + moved_by]
        if not fits:
            reason = "the diff is cut short" if hunk.cut_short else "a hunk does not fit"
            if not hunk.cut_short and _fits_with_fuzz(lines, hunk):
                reason += ": its context differs, so it needs fuzz, which jaxbuild never uses"
            raise Misfit(path, reason, str(hunk), _excerpt(lines, _nearest(lines, hunk), size))
        places.append(fits[0])
        taken.update(range(fits[0], fits[0] + size))
        moved_by = fits[0] - stated
    return places


def _matches(lines: list[bytes], hunk: Hunk) -> list[int]:
    old, new = hunk.old, hunk.new
    if not old:
        return [0]
    before, after = hunk.context
    found = [at for at, line in enumerate(lines) if line == old[0] and _holds(lines, at, old)]
    # A diff tool leaves out the context on one side only at the edge of the file.
    is_at_start = after >= USUAL_CONTEXT and not before and hunk.old_start == 1
    is_at_end = before >= USUAL_CONTEXT and not after
    lacks_last_newline = new and not new[-1].endswith(b"\n")
    if is_at_end or lacks_last_newline:
        found = [at for at in found if at + len(old) == len(lines)]
    if is_at_start:
        found = [at for at in found if at == 0]
    # Context on one side alone still matches once the lines have been added.
    only_adds = all(sign != "-" for sign, _ in hunk.lines)
    if only_adds and not after:
        found = [at for at in found if not _holds(lines, at, new)]
    elif only_adds and not before:
        found = [at for at in found if not _holds(lines, at + len(old) - len(new), new)]
    return found


def _fits_with_fuzz(lines: list[bytes], hunk: Hunk) -> bool:
    """Whether GNU patch would apply it, by ignoring up to two lines of context at each end."""
    old = hunk.old
    before, after = hunk.context
    core = old[min(before, 2) : len(old) - min(after, 2)]
    if not core or core == old:
        return False
    return any(_holds(lines, at, core) for at in range(len(lines)))


def _holds(lines: list[bytes], start: int, wanted: list[bytes]) -> bool:
    return start >= 0 and lines[start : start + len(wanted)] == wanted


def _nearest(lines: list[bytes], hunk: Hunk) -> int:
    """Where the hunk most likely belongs. A rare line counts for more than a common one."""
    places = defaultdict(list)
    for at, line in enumerate(lines):
        places[line.strip()].append(at)
    votes = Counter({min(hunk.old_start - 1, len(lines) - len(hunk.old)): 1})
    for offset, line in enumerate(hunk.old):
        same = places[line.strip()]
        for at in same:
            votes[at - offset] += 100 // len(same)
    return votes.most_common(1)[0][0]


def _excerpt(lines: list[bytes], start: int, size: int) -> str:
    span = range(max(start - 1, 0), min(start + size + 2, len(lines)))
    return "\n".join(f"{at + 1:>5} {_as_text(lines[at])}".rstrip() for at in span)


def _as_text(line: bytes) -> str:
    text = line.decode(errors="replace")
    return text[:-1] if text.endswith("\n") else text + "  (no newline)"
