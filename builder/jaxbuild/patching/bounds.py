"""Comparing bounds on versions, by trying a version at each bound and in each gap."""

from collections.abc import Iterable
from contextlib import suppress

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version


def is_possible(*bounds: SpecifierSet) -> bool:
    return any(all(_meets(version, bound) for bound in bounds) for version in _landmarks(bounds))


def implies(tight: SpecifierSet, loose: SpecifierSet) -> bool:
    return all(_meets(v, loose) for v in _landmarks([tight, loose]) if _meets(v, tight))


def simplified(bound: SpecifierSet) -> SpecifierSet:
    """The same bound, less each part that the others imply."""
    parts = sorted(map(str, bound))
    for part in list(parts):
        if implies(SpecifierSet(",".join(p for p in parts if p != part)), SpecifierSet(part)):
            parts.remove(part)
    return SpecifierSet(",".join(parts))


def _meets(version: Version, bound: SpecifierSet) -> bool:
    return bound.contains(version, prereleases=True)


def _landmarks(bounds: Iterable[SpecifierSet]) -> set[Version]:
    found = {Version("0")}
    for specifier in (specifier for bound in bounds for specifier in bound):
        with suppress(InvalidVersion):
            version = Version(specifier.version.removesuffix(".*"))
            release = version.release
            bumped = [(*release[:at], number + 1) for at, number in enumerate(release)]
            for near in (release, *bumped):
                text = f"{version.epoch}!{'.'.join(map(str, near))}"
                found |= {version, Version(text), Version(text + ".0.0.0.0.1")}
    return found
