"""Ranges of releases."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from packaging.specifiers import InvalidSpecifier, Specifier, SpecifierSet
from packaging.version import Version


def release_of(version: Version) -> Version:
    """The release that a nightly, a candidate or a labelled build belongs to."""
    return Version(version.base_version)


@cache  # Every recipe repeats the ranges of the parts that it includes.
def _specifiers(text: str) -> SpecifierSet:
    specifiers = SpecifierSet("" if text == "*" else text)
    for specifier in specifiers:
        exact = specifier.operator in ("==", "===", "!=")
        if exact and not re.fullmatch(r"v?[\d.!*]+", specifier.version):
            raise ValueError(
                f"'{specifier}' would have no effect, since a nightly or a local version counts "
                "as its release; name the release, or in a recipe pin the wheel under 'files'"
            )
    return specifiers


@dataclass(frozen=True)
class VersionRange:
    """The versions that match any one of some specifier sets.

    By PEP 440 a nightly of 0.7.2 is in neither `<0.7.2` nor `>=0.7.2`. Here it counts as 0.7.2,
    so adjacent ranges leave no hole.
    """

    alternatives: tuple[SpecifierSet, ...]

    @classmethod
    def parse(cls, value: object) -> Self:
        """It also reads the form in which it is printed and saved, with `or` in it."""
        texts: Any = value.split(" or ") if isinstance(value, str) else value
        is_list_of_texts = isinstance(texts, list) and all(isinstance(text, str) for text in texts)
        if is_list_of_texts and texts:
            with suppress(InvalidSpecifier):
                return cls(tuple(map(_specifiers, texts)))
        raise ValueError(
            f'{value!r} is not a range; write it as ">=0.4.13,<0.5", "==0.7.2", "*" '
            "or a list of those"
        )

    @property
    def is_endless(self) -> bool:
        """Whether it has no upper limit, and so holds releases that are yet to come."""
        for specifiers in self.alternatives:
            if all(specifier.operator in (">", ">=", "!=") for specifier in specifiers):
                return True
        return False

    def __contains__(self, version: Version) -> bool:
        release = release_of(version)
        return any(release in specifiers for specifiers in self.alternatives)

    def __str__(self) -> str:
        return " or ".join(_lower_bound_first(specifiers) for specifiers in self.alternatives)


def union(ranges: Iterable[VersionRange]) -> VersionRange:
    """The oldest part comes first. A part that ends where the next one starts is joined to it."""
    parts: list[SpecifierSet] = []
    for one in ranges:
        parts += one.alternatives
    joined: list[SpecifierSet] = []
    for part in sorted(dict.fromkeys(parts), key=_start_of):
        whole = _continued(joined[-1], part) if joined else None
        if whole is None:
            joined.append(part)
        else:
            joined[-1] = whole
    return VersionRange(tuple(joined))


def _start_of(specifiers: SpecifierSet) -> Version:
    starts = [s.version for s in specifiers if s.operator in (">", ">=", "==", "~=")]
    return max((Version(text.removesuffix(".*")) for text in starts), default=Version("0"))


def _continued(earlier: SpecifierSet, later: SpecifierSet) -> SpecifierSet | None:
    border = _start_of(later)
    end, start = Specifier(f"<{border}"), Specifier(f">={border}")
    if end not in set(earlier) or start not in set(later):
        return None
    kept = (set(earlier) - {end}) | (set(later) - {start})
    return SpecifierSet(",".join(sorted(map(str, kept))))


def _lower_bound_first(specifiers: SpecifierSet) -> str:
    texts = [str(specifier) for specifier in specifiers]
    if not texts:
        return "*"
    lower = [text for text in texts if text.startswith(">")]
    others = [text for text in texts if not text.startswith(">")]
    return ",".join(lower + others)


def is_possible(*bounds: SpecifierSet) -> bool:
    return not SpecifierSet(",".join(map(str, bounds))).is_unsatisfiable()


def implies(tight: SpecifierSet, loose: SpecifierSet) -> bool:
    # packaging cannot compare `===` bounds. For a valid version, `==` admits the same release.
    first = SpecifierSet(str(tight).replace("===", "=="), prereleases=True)
    second = SpecifierSet(str(loose).replace("===", "=="), prereleases=True)
    return first.is_subset(second)


def simplified(bound: SpecifierSet) -> SpecifierSet:
    """The same bound, less each part that the others imply."""
    parts = sorted(map(str, bound))
    for part in list(parts):
        others = [other for other in parts if other != part]
        if implies(SpecifierSet(",".join(others)), SpecifierSet(part)):
            parts.remove(part)
    return SpecifierSet(",".join(parts))
