"""The changes between two releases to the functions that a script ran, and diffs of them."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import Match, SequenceMatcher, unified_diff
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
        functions = {function["name"]: function for function in outline["functions"]}
        return cls(lines, functions, outline["statements"])

    def function_at(self, line: int) -> str | None:
        for name, function in self.functions.items():
            if function["start"] < line <= function["end"]:
                return name
        return None

    def text_of(self, name: str) -> Sequence[str]:
        function = self.functions[name]
        return self.lines[function["start"] : function["end"]]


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
        calls = _count_calls(bad, old)
        calls.update(_count_calls(good, new))
        raised = _functions_that_raised(bad, old)
        differing = []
        for path, name in dict.fromkeys([*raised, *calls]):
            before, after = old[path].functions.get(name), new[path].functions.get(name)
            if before and after and before["digest"] != after["digest"]:
                differing.append((path, name))
        script = bench.script.read_bytes().decode(errors="replace")
        ours = old if target is bad else _sources_with(bench, target, differing)
        comparisons: dict[tuple[str, str], _Comparison] = {}
        ranked: dict[_Function, Change] = {}
        absent = []
        for path, name in _likeliest_first(differing, calls, raised, script):
            home = _file_with((path, name), ours)
            if not home:
                absent.append(name)
                continue
            if (home, path) not in comparisons:
                comparisons[home, path] = _Comparison(ours[home], old[path], new[path], {})
            parts = comparisons[home, path].parts(name)
            if parts:
                ranked.setdefault((home, name), Change(home, name, parts))
        files = {path: source.lines for path, source in ours.items()}
        return cls(list(ranked.values()), files, absent)

    def selections(self) -> Iterator[Sequence[Change]]:
        """What to try as a fix: each function in parts, then whole, then with all likelier ones."""
        for count, change in enumerate(self.ranked, 1):
            if len(change.parts) > 1:
                for part in change.parts:
                    if self._changes_code(change, part):
                        yield [replace(change, parts=(part,))]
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
        replacements: set[Replacement] = set()
        for change in changes:
            if change.path == path:
                for part in change.parts:
                    replacements |= part
        for replacement in sorted(replacements, reverse=True):
            lines[replacement.start : replacement.end] = replacement.lines
        return lines

    def _changes_code(self, change: Change, part: Iterable[Replacement]) -> bool:
        """Whether it changes more than comments and blank lines."""
        old = self.files[change.path]
        for replacement in part:
            removed = old[replacement.start : replacement.end]
            for line in (*removed, *replacement.lines):
                text = line.strip()
                if text and not text.startswith("#"):
                    return True
        return False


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
        blocks = _blocks_in_target(_changed_blocks(old, new), old, ours)
        if not blocks:
            blocks = _changed_blocks(ours, new)
        parts = []
        for first, last, new_first, new_last in blocks:
            lines = tuple(new[new_first:new_last])
            own = Replacement(start + first, start + last, origin + new_first, lines)
            parts.append(frozenset(self._with_definitions(own, above)))
        return tuple(parts)

    def _with_definitions(self, replacement: Replacement, above: int) -> list[Replacement]:
        """It, and the top-level statements that define the new names which it needs."""
        known: set[str] = set()
        for statement in self.target.statements:
            known.update(statement["names"])
        needed = [replacement]
        for user in needed:  # The list grows, since a definition may need others.
            code = "".join(line for line in user.lines if not line.lstrip().startswith("#"))
            names = set(_NAME.findall(code)) - known
            known |= names
            for statement in self.new.statements:
                if names.isdisjoint(statement["names"]):
                    continue
                start = statement["start"]
                lines = self.new.lines[start : statement["end"]]
                added = Replacement(above, above, start, (*lines, "\n"))
                needed.append(self.brought.setdefault(start, added))
        return needed


def _changed_blocks(old: Sequence[str], new: Sequence[str]) -> list[_Block]:
    steps = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return [(a, b, c, d) for step, a, b, c, d in steps if step != "equal"]


def _blocks_in_target(
    blocks: list[_Block], old: Sequence[str], target: Sequence[str]
) -> list[_Block]:
    """The same changes in the target, or none if it lacks some of the lines that they replace."""
    shared = SequenceMatcher(None, old, target, autojunk=False).get_matching_blocks()
    carried = []
    for start, end, new_start, new_end in blocks:
        shift = _shift_of(start, end, shared)
        if shift is None:
            return []
        carried.append((start + shift, end + shift, new_start, new_end))
    return carried


def _shift_of(start: int, end: int, shared: Iterable[Match]) -> int | None:
    """How far these lines have moved in the target, if it has all of them together."""
    for match in shared:
        if match.size and match.a <= start and end <= match.a + match.size:
            return match.b - match.a
    return None


def _count_calls(step: Step, sources: Mapping[str, _Source]) -> Counter[_Function]:
    calls: Counter[_Function] = Counter()
    for path, line, count in step.calls:
        name = sources[path].function_at(line) if path in sources else None
        if name:
            calls[path, name] += count
    return calls


def _functions_that_raised(step: Step, sources: Mapping[str, _Source]) -> list[_Function]:
    functions = []
    for path, line in step.raised:
        name = sources[path].function_at(line) if path in sources else None
        if name:
            functions.append((path, name))
    return functions


def _file_with(function: _Function, sources: Mapping[str, _Source]) -> str | None:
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
    paths = []
    for path, data in files.items():
        if any(start in data for start in starts):
            paths.append(path)
    return _outlined(bench, step, files, sorted(paths))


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
    if not paths:
        return {}
    sources = {}
    for outline in bench.outlines(step.installation, paths):
        path = outline["path"]
        sources[path] = _Source.of(files[path], outline)
    return sources


def _likeliest_first(
    functions: Sequence[tuple[str, str]],
    calls: Mapping[tuple[str, str], int],
    raised: Sequence[tuple[str, str]],
    script: str,
) -> list[tuple[str, str]]:
    """A likely function is near the error, shares words with the script, and is seldom called."""
    spread: Counter[str] = Counter()
    for _, name in functions:
        spread.update(_words(name))
    mentioned = _words(script)

    def likelihood(function: tuple[str, str]) -> float:
        shared = _words(function[1]) & mentioned
        by_name = sum(math.log(1 + len(functions) / spread[word]) for word in shared)
        by_error = 0.0
        if function in raised:
            by_error = _RAISED_HERE / (1 + raised.index(function))
        by_rarity = 1 / max(calls[function], 1)
        return by_error + by_name + by_rarity

    return sorted(sorted(functions), key=likelihood, reverse=True)


def _words(text: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(text)}


def _shared_start(first: list[str], second: list[str]) -> int:
    """How many lines at the start are the same."""
    for position, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return position
    return min(len(first), len(second))


def _hunks(before: list[str], after: list[str]) -> Iterator[str]:
    """Only the part that differs is compared, since a file has thousands of lines."""
    same = _shared_start(before, after)
    same_at_end = _shared_start(before[same:][::-1], after[same:][::-1])
    head, tail = max(same - USUAL_CONTEXT, 0), max(same_at_end - USUAL_CONTEXT, 0)
    old = before[head : len(before) - tail]
    new = after[head : len(after) - tail]
    for line in list(unified_diff(old, new))[2:]:
        if line.startswith("@@"):
            yield _POSITION.sub(lambda number: str(int(number[0]) + head), line)
        elif line.endswith("\n"):
            yield line
        else:
            yield f"{line}\n\\ No newline at end of file\n"
