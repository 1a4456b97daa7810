"""Ranges of releases."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from packaging.specifiers import InvalidSpecifier, SpecifierSet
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
        try:
            if isinstance(texts, list) and texts and all(isinstance(text, str) for text in texts):
                return cls(tuple(map(_specifiers, texts)))
        except InvalidSpecifier:
            pass
        raise ValueError(
            f'{value!r} is not a range; write it as ">=0.4.13,<0.5", "==0.7.2", "*" '
            "or a list of those"
        )

    @property
    def is_endless(self) -> bool:
        """Whether it has no upper limit, and so holds releases that are yet to come."""
        return any(
            all(specifier.operator in (">", ">=", "!=") for specifier in specifiers)
            for specifiers in self.alternatives
        )

    def __contains__(self, version: Version) -> bool:
        release = release_of(version)
        return any(release in specifiers for specifiers in self.alternatives)

    def __str__(self) -> str:
        return " or ".join(
            ",".join(sorted(map(str, specifiers), key=lambda text: not text.startswith(">"))) or "*"
            for specifiers in self.alternatives
        )


def is_possible(*bounds: SpecifierSet) -> bool:
    return not SpecifierSet(",".join(map(str, bounds))).is_unsatisfiable()


def implies(tight: SpecifierSet, loose: SpecifierSet) -> bool:
    # packaging cannot compare `===` bounds. For a valid version, `==` admits the same release.
    first, second = (SpecifierSet(str(b).replace("===", "=="), True) for b in (tight, loose))
    return first.is_subset(second)


def simplified(bound: SpecifierSet) -> SpecifierSet:
    """The same bound, less each part that the others imply."""
    parts = sorted(map(str, bound))
    for part in list(parts):
        if implies(SpecifierSet(",".join(p for p in parts if p != part)), SpecifierSet(part)):
            parts.remove(part)
    return SpecifierSet(",".join(parts))
