"""The changes between two releases to the functions that a script ran, and diffs of them."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher, unified_diff
from itertools import takewhile
from operator import eq
from typing import Any, Self

from jaxbuild.tools.patching.file_trees import Installed
from jaxbuild.tools.patching.hunks import USUAL_CONTEXT, plain, split_lines
from jaxbuild.tools.wheels.wheel import Wheel
from jaxbuild.workflows.bisection.script_runs import Bench, Step

_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*")
_WORD = re.compile(r"[A-Za-z][a-z]{2,}")
_POSITION = re.compile(r"(?<=[-+])\d+")
_RAISED_HERE = 20
"""The weight of being the function that raised. A rare word in its name counts for about 5."""

_Function = tuple[str, str]
"""A file's path, and a name in it."""
_Block = tuple[int, int, int, int]
"""A slice of one text, and the slice of another that takes its place."""


@dataclass(frozen=True, order=True)
class Replacement:
    """New lines for a slice of the target's file."""

    start: int
    end: int
    origin: int
    """Where the lines start in the good release's file."""
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Change:
    """The change to one function, for the target: the release that the diff is for."""

    path: str
    function: str
    parts: tuple[frozenset[Replacement], ...]
    """Each is one run of changed lines, with the new definitions and imports that it uses."""

    def __str__(self) -> str:
        return f"{self.function} in {self.path}"


@dataclass(frozen=True)
class _Source:
    """One file of one release, with its outline from source_outline.py."""

    lines: Sequence[str]
    functions: Mapping[str, Any]
    statements: Sequence[Any]

    @classmethod
    def of(cls, data: bytes, outline: Any) -> Self:
        lines = [plain(line).decode(errors="replace") for line in split_lines(data)]
        return cls(lines, {f["name"]: f for f in outline["functions"]}, outline["statements"])

    def function_at(self, line: int) -> str | None:
        inside = (name for name, f in self.functions.items() if f["start"] < line <= f["end"])
        return next(inside, None)

    def text_of(self, name: str) -> Sequence[str]:
        return self.lines[self.functions[name]["start"] : self.functions[name]["end"]]


@dataclass(frozen=True)
class FunctionChanges:
    ranked: Sequence[Change]
    """The likeliest cause first."""
    files: Mapping[str, Sequence[str]]
    """The lines of the target."""
    absent: Sequence[str]
    """The functions that changed, and that the target does not have."""

    @classmethod
    def between(cls, bench: Bench, bad: Step, good: Step, target: Step) -> Self:
        """The changes from `bad` to its neighbour `good`, made in the bad release `target`."""
        old, new = _sources(bench, bad, good)
        calls: Counter[tuple[str, str]] = Counter()
        for step, sources in ((bad, old), (good, new)):
            for path, line, count in step.calls:
                if name := path in sources and sources[path].function_at(line):
                    calls[path, name] += count
        raised = [(p, f) for p, line in bad.raised if (f := p in old and old[p].function_at(line))]
        differing = [
            (path, name)
            for path, name in dict.fromkeys([*raised, *calls])
            if name in old[path].functions.keys() & new[path].functions.keys()
            and old[path].functions[name]["digest"] != new[path].functions[name]["digest"]
        ]
        script = bench.script.read_bytes().decode(errors="replace")
        ours = old if target is bad else _sources_with(bench, target, differing)
        comparisons: dict[tuple[str, str], _Comparison] = {}
        ranked: dict[_Function, Change] = {}
        absent = []
        for path, name in _likeliest_first(differing, calls, raised, script):
            home = _home_of((path, name), ours)
            if not home:
                absent.append(name)
                continue
            comparison = _Comparison(ours[home], old[path], new[path], {})
            if parts := comparisons.setdefault((home, path), comparison).parts(name):
                ranked.setdefault((home, name), Change(home, name, parts))
        files = {path: source.lines for path, source in ours.items()}
        return cls(list(ranked.values()), files, absent)

    def selections(self) -> Iterator[Sequence[Change]]:
        """What to try as a fix: each function in parts, then whole, then with all likelier ones."""
        for count, change in enumerate(self.ranked, 1):
            if len(change.parts) > 1:
                parts = (part for part in change.parts if self._acts(change, part))
                yield from ([replace(change, parts=(part,))] for part in parts)
            yield [change]
            if count > 1:
                yield self.ranked[:count]

    def texts(self, changes: Sequence[Change]) -> dict[str, str]:
        """The files that these changes touch, once they are made."""
        return {c.path: "".join(self._edited(c.path, changes)) for c in changes}

    def diff(self, changes: Sequence[Change]) -> str:
        """A section for each change. Each fits after those above, so the end can be cut off."""
        text = ""
        for done, change in enumerate(changes):
            before = self._edited(change.path, changes[:done])
            after = self._edited(change.path, changes[: done + 1])
            text += f"\n# {done + 1}. {change.function}\n"
            text += f"--- a/{change.path}\n+++ b/{change.path}\n{''.join(_hunks(before, after))}"
        return text

    def _edited(self, path: str, changes: Iterable[Change]) -> list[str]:
        lines = list(self.files[path])
        made = {one for c in changes if c.path == path for part in c.parts for one in part}
        for one in sorted(made, reverse=True):
            lines[one.start : one.end] = one.lines
        return lines

    def _acts(self, change: Change, part: Iterable[Replacement]) -> bool:
        """Whether it changes more than comments and blank lines."""
        old = self.files[change.path]
        lines = (line.strip() for one in part for line in (*old[one.start : one.end], *one.lines))
        return any(line and not line.startswith("#") for line in lines)


@dataclass(frozen=True)
class _Comparison:
    target: _Source
    old: _Source
    new: _Source
    brought: dict[int, Replacement]
    """New top-level statements by their first line, so that each is put in only one place."""

    def parts(self, name: str) -> tuple[frozenset[Replacement], ...]:
        start, origin = self.target.functions[name]["start"], self.new.functions[name]["start"]
        ours, old, new = (source.text_of(name) for source in (self.target, self.old, self.new))
        above = max(s["start"] for s in self.target.statements if s["start"] <= start)
        parts = []
        for a, b, c, d in _carried(_changed_blocks(old, new), old, ours) or _changed_blocks(
            ours, new
        ):
            own = Replacement(start + a, start + b, origin + c, tuple(new[c:d]))
            parts.append(frozenset(self._with_definitions(own, above)))
        return tuple(parts)

    def _with_definitions(self, replacement: Replacement, above: int) -> list[Replacement]:
        """It, and the top-level statements that define the new names which it needs."""
        known = {name for statement in self.target.statements for name in statement["names"]}
        needed = [replacement]
        for user in needed:
            code = "".join(line for line in user.lines if not line.lstrip().startswith("#"))
            names = set(_NAME.findall(code)) - known
            known |= names
            for statement in (s for s in self.new.statements if names.intersection(s["names"])):
                start, lines = statement["start"], self.new.lines
                added = Replacement(above, above, start, (*lines[start : statement["end"]], "\n"))
                needed.append(self.brought.setdefault(start, added))
        return needed


def _changed_blocks(old: Sequence[str], new: Sequence[str]) -> list[_Block]:
    steps = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return [(a, b, c, d) for step, a, b, c, d in steps if step != "equal"]


def _carried(blocks: list[_Block], old: Sequence[str], target: Sequence[str]) -> list[_Block]:
    """The same changes in the target, or none if it lacks some of the lines that they replace."""
    shared = SequenceMatcher(None, old, target, autojunk=False).get_matching_blocks()
    carried = []
    for a, b, c, d in blocks:
        shifts = [m.b - m.a for m in shared if m.size and m.a <= a and b <= m.a + m.size]
        if not shifts:
            return []
        carried.append((a + shifts[0], b + shifts[0], c, d))
    return carried


def _home_of(function: _Function, sources: Mapping[str, _Source]) -> str | None:
    """The file that has it. It may have been moved."""
    path, name = function
    homes = [home for home, source in sources.items() if name in source.functions]
    if path in homes:
        return path
    return homes[0] if len(homes) == 1 else None


def _sources(bench: Bench, bad: Step, good: Step) -> tuple[dict[str, _Source], dict[str, _Source]]:
    """For each release, the files that the script used and that differ."""
    used = _files_used(bad) | _files_used(good)
    old, new = _read(bad, used), _read(good, used)
    paths = sorted(path for path in old.keys() & new.keys() if old[path] != new[path])
    return _outlined(bench, bad, old, paths), _outlined(bench, good, new, paths)


def _sources_with(bench: Bench, step: Step, functions: Sequence[_Function]) -> dict[str, _Source]:
    """The files of one release that may have these functions."""
    files = _read(step, _files_used(step) | {path for path, _ in functions})
    starts = {f"def {name.rpartition('.')[2]}".encode() for _, name in functions}
    paths = sorted(path for path, data in files.items() if any(s in data for s in starts))
    return _outlined(bench, step, files, paths)


def _files_used(step: Step) -> set[str]:
    return {path for path, _, _ in step.calls} | {path for path, _ in step.raised}


def _read(step: Step, paths: Iterable[str]) -> dict[str, bytes]:
    assert step.installation
    with Wheel(step.installation.wheel) as wheel:
        tree = Installed(wheel)
        return {path: tree.read(path) for path in paths if path in tree.paths()}


def _outlined(
    bench: Bench, step: Step, files: Mapping[str, bytes], paths: Sequence[str]
) -> dict[str, _Source]:
    assert step.installation
    outlines = bench.outlines(step.installation, paths) if paths else []
    return {outline["path"]: _Source.of(files[outline["path"]], outline) for outline in outlines}


def _likeliest_first(
    functions: Sequence[tuple[str, str]],
    calls: Mapping[tuple[str, str], int],
    raised: Sequence[tuple[str, str]],
    script: str,
) -> list[tuple[str, str]]:
    """A likely function is near the error, shares words with the script, and is seldom called."""
    spread = Counter(word for _, name in functions for word in _words(name))
    mentioned = _words(script)

    def likelihood(function: tuple[str, str]) -> float:
        shared = _words(function[1]) & mentioned
        by_name = sum(math.log(1 + len(functions) / spread[word]) for word in shared)
        by_error = _RAISED_HERE / (1 + raised.index(function)) if function in raised else 0
        return by_error + by_name + 1 / (calls[function] or 1)

    return sorted(sorted(functions), key=likelihood, reverse=True)


def _words(text: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(text)}


def _shared_start(first: list[str], second: list[str]) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def _hunks(before: list[str], after: list[str]) -> Iterator[str]:
    """Only the part that differs is compared, since a file has thousands of lines."""
    same = _shared_start(before, after)
    same_at_end = _shared_start(before[same:][::-1], after[same:][::-1])
    head, tail = max(same - USUAL_CONTEXT, 0), max(same_at_end - USUAL_CONTEXT, 0)
    old, new = (lines[head : len(lines) - tail] for lines in (before, after))
    for line in list(unified_diff(old, new))[2:]:
        if line.startswith("@@"):
            yield _POSITION.sub(lambda number: str(int(number[0]) + head), line)
        else:
            yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
