"""Comparing what a script prints on two releases, as values and not as text."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import zip_longest
from typing import NamedTuple, Self

_UNSIGNED = r"\d+(?:\.\d*)?(?:e-?\d+)?"
_RATE = r"(?:it|steps?|samples|tokens|examples|batches|images)/s(?:ec)?"
# Before a value, `s` is that value's name.
_TIME_UNIT = rf"(?:{_RATE}|[nuµμm]?s|secs?|seconds|minutes)\b(?! *[=:\[]| +[-+.\d])"
_NOT_RESULTS = (
    r"\x1b\[[0-9;]*[A-Za-z]",  # Colours.
    r"(?<=\bat )0x[0-9a-fA-F]+",
    r"(?<![\w.])\d{4}-\d\d-\d\d\b",
    r"(?<![\w.:])\d+:\d\d:\d\d(?:[.,]\d+)?",
    rf"(?<![\w.]){_UNSIGNED} ?{_TIME_UNIT}",
    r"(?<![\w.])v?\d+\.\d+\.\d[\w.+]*",  # Versions.
    r"\S*[/\\]site-packages\b\S*",
)
_RESPELLINGS = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        ("|".join(_NOT_RESULTS), " "),
        (rf"(?i)(time|elapsed|duration)[ :=]+{_UNSIGNED}", r"\1 "),
        # NumPy 2 shows the type of a scalar, and the shape of an array that it cuts short.
        (r"\bnp\.(?:u?int\d+|float\d+|complex\d+|c?longdouble|str_|bytes_)\(([^()]*)\)", r"\1"),
        (r"\bnp\.(True|False)_", r"\1"),
        (r"(?<=\]),(\s+)shape=\([\d, ]+\)", r"\1"),
        (r"\(([-+.\w]+j)\)", r"\1"),
        (r"\b(?:Sharded)?DeviceArray\(", "Array("),
    )
)
_NUMBER = r"[-+]?(?:\d+\.\d*|\.\d+|\d+(?![a-df-ik-z_]))(?:e[-+]?\d+)?|[-+]?(?:nan|inf)(?=j?\b)"
# Only a whole word can be a number, so that a hash such as 12e4ab is compared exactly.
_TOKEN = re.compile(rf"(?P<number>(?>{_NUMBER}))(?![a-f\d_])|\w+|\S", re.IGNORECASE)
_INTEGER = re.compile(r"[-+]?\d+")
_FEWEST_DIGITS = 3
_LONGEST_LINE = 200


class _Token(NamedTuple):
    text: str
    line: int
    is_number: bool


@dataclass(frozen=True)
class Output:
    lines: Sequence[str]
    tokens: Sequence[_Token]
    """Spaces and line breaks are not among them, since NumPy pads and wraps an array by width."""
    version: str
    """That of the project, which the script may have printed."""

    @classmethod
    def of(cls, text: str, version: str = "") -> Self:
        lines = text.split("\n")
        for pattern, replacement in _RESPELLINGS:
            text = pattern.sub(replacement, text)
        tokens = []
        for number, line in enumerate(text.split("\n")):
            for match in _TOKEN.finditer(line):
                tokens.append(_Token(match[0], number, match["number"] is not None))
        return cls(lines, tokens, version)


@dataclass(frozen=True)
class Tolerance:
    relative: float
    absolute: float

    def allows(self, first: str, second: str) -> bool:
        """Integers count things, or are random bits, so they must be equal."""
        if _INTEGER.fullmatch(first) and _INTEGER.fullmatch(second):
            return Decimal(first) == Decimal(second)
        one, other = float(first), float(second)
        if math.isnan(one) or math.isnan(other):
            return math.isnan(one) and math.isnan(other)
        if math.isclose(one, other, rel_tol=self.relative, abs_tol=self.absolute):
            return True
        if not (self.relative and math.isfinite(one) and math.isfinite(other)):
            return False
        return _may_be_rounded_apart(Decimal(first), Decimal(second))


def _may_be_rounded_apart(one: Decimal, other: Decimal) -> bool:
    """Numbers that are as near as can be may still print as 0.123 and 0.124. 0.5 and 0.6 differ."""
    _, digits, last_place = one.as_tuple()
    if not isinstance(last_place, int) or last_place != other.as_tuple().exponent:
        return False
    if min(len(digits), -last_place) < _FEWEST_DIGITS:
        return False
    return abs(one - other) == Decimal(1).scaleb(last_place)


@dataclass(frozen=True)
class Place:
    """One side of a difference."""

    value: str | None
    """None if the output has ended."""
    line: int
    """The first is 1."""
    text: str
    """That line."""

    @classmethod
    def of(cls, output: Output, token: _Token | None) -> Self:
        if not token:
            return cls(None, len(output.lines), "")
        text = output.lines[token.line].strip()
        if len(text) > _LONGEST_LINE:
            start = max(text.find(token.text) - _LONGEST_LINE // 2, 0)
            text = f"... {text[start : start + _LONGEST_LINE]} ..."
        return cls(token.text, token.line + 1, text)


@dataclass(frozen=True)
class Difference:
    expected: Place
    found: Place

    def __str__(self) -> str:
        if self.found.value is None:
            return f"its output ends where line {self.expected.line} has {self.expected.value}"
        if self.expected.value is None:
            return f"its output goes on in line {self.found.line}, with {self.found.value}"
        return f"line {self.found.line} has {self.found.value} in place of {self.expected.value}"


@dataclass(frozen=True)
class Expected:
    """An output that is taken as right."""

    output: Output
    tolerance: Tolerance
    unsteady: frozenset[int] = frozenset()
    """The positions of the tokens that differ between two runs of one release."""

    def first_difference(self, found: Output) -> Difference | None:
        pairs = zip_longest(self.output.tokens, found.tokens)
        for position, (ours, theirs) in enumerate(pairs):
            if ours and theirs and position in self.unsteady:
                continue
            if not (ours and theirs and self._are_alike(ours, theirs, found)):
                return Difference(Place.of(self.output, ours), Place.of(found, theirs))
        return None

    def without_noise(self, first: Output, second: Output) -> Self | None:
        """Ignoring what differs between these two runs. None if they do not even line up."""
        if len(first.tokens) != len(second.tokens):
            return None
        if len(first.tokens) != len(self.output.tokens):
            return self  # Their positions say nothing about ours.
        unsteady = set(self.unsteady)
        for position, (one, other) in enumerate(zip(first.tokens, second.tokens, strict=True)):
            if not self._are_alike(one, other, second):
                unsteady.add(position)
        return replace(self, unsteady=frozenset(unsteady))

    def of_another(self, output: Output) -> Self:
        """For comparing with another release's output in the same way."""
        lines_up = len(output.tokens) == len(self.output.tokens)
        return replace(self, output=output, unsteady=self.unsteady if lines_up else frozenset())

    @property
    def unsteady_lines(self) -> list[int]:
        return sorted({self.output.tokens[position].line + 1 for position in self.unsteady})

    def _are_alike(self, ours: _Token, theirs: _Token, found: Output) -> bool:
        if ours.text == theirs.text:
            return True
        if (ours.text, theirs.text) == (self.output.version, found.version):
            return True
        are_numbers = ours.is_number and theirs.is_number
        return are_numbers and self.tolerance.allows(ours.text, theirs.text)
