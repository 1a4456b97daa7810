"""The table of jax's names and their parameters in every release, and questions put to it.

scripts/generate_names.py writes it. Each module has the `releases` that have it, and its `names`,
grouped by their releases. A range such as `0.4.1-0.5.3` includes both ends, and `0.4.1-` goes on
to the newest. The other keys of a module are:

- `open`: the releases in which it may have any other name, such as one from jaxlib.
- `stubs`: those in which it has NumPy's other functions, which fail when they are called.
- `aliases`: the names that stand for another module.
- `signatures`: the parameters of its functions and classes, where they are known. `_` is one that
  has no keyword. `*` and `**` are as in Python, and `...` is Python's `*args`. `!` is a function
  that only raises an error, which says that it has been removed.

A private module lacks the names that it only imports for its own use.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from packaging.version import Version

from jaxbuild.formats.catalog.documents import RECIPES

TABLE = RECIPES / "data" / "jax-names.json"
CONFIG = "Config"
"""The object `jax.config` is listed under this name like a module, with its options."""

Releases = int
"""A set of the table's releases, with one bit for each, and the oldest in the lowest."""


def is_private(name: str) -> bool:
    return "._" in name or name == CONFIG


def runs_in(releases: Releases) -> Iterator[tuple[int, int]]:
    """The first and the last position of each unbroken run."""
    position = 0
    for ones in f"{releases:b}"[::-1].split("0"):
        if ones:
            yield position, position + len(ones) - 1
        position += len(ones) + 1


@dataclass(frozen=True)
class Reference:
    """What a piece of code asks of jax."""

    parts: tuple[str, ...]
    modules: int = 1
    """How many of the first parts an import statement needs to be modules."""
    is_called: bool = False
    positional: int = 0
    keywords: tuple[str, ...] = ()


@dataclass(frozen=True)
class Gap:
    """The part of a reference at which some releases fail."""

    name: str
    """Such as `jax.lib.xla_bridge` or `jax.numpy.clip(a_min=)`."""
    lacking: Releases
    """The releases that have what comes before it, and fail here."""
    having: Releases
    """None of them, if no release surely has it."""


@dataclass(frozen=True)
class History:
    name: str
    releases: tuple[Version, ...]
    """Those that have it."""
    replacement: str | None
    """What upstream's deprecation says to use."""
    every: tuple[Version, ...] = field(repr=False)

    def removed_in(self, release: Version) -> Version | None:
        """If `release` is too new for the name, the release that dropped it."""
        earlier = [each for each in self.releases if each <= release]
        if not earlier:
            return None
        return next((each for each in self.every if earlier[-1] < each <= release), None)

    def added_in(self, release: Version) -> Version | None:
        """If `release` is too old for the name, the next release that has it."""
        if Version(release.base_version) in self.releases:
            return None
        return next((each for each in self.releases if each > release), None)


@dataclass
class _Walk:
    """What following one reference through all releases has found."""

    reference: Reference
    lacking: list[Releases]
    """For each of its parts."""
    found: list[Releases]
    """Where each part surely exists."""
    signatures: list[tuple[Releases, list[str]]] = field(default_factory=list)
    """Of its last part."""

    def signed(self, test: Callable[[list[str]], bool]) -> Releases:
        """The releases in which its signature is known, and passes the test."""
        return sum(releases for releases, words in self.signatures if test(words))


class NameTable:
    def __init__(self, document: dict[str, Any]) -> None:
        texts = document["releases"].split()
        self.releases = tuple(map(Version, texts))
        self.everything: Releases = (1 << len(texts)) - 1
        self._positions = {text: position for position, text in enumerate(texts)}
        self._positions[""] = len(texts) - 1
        self._modules: dict[str, dict[str, Any]] = document["modules"]
        self._replacements: dict[str, str] = document["replacements"]
        self._names: dict[str, dict[str, Releases]] = {}
        self._gaps: dict[Reference, list[Gap]] = {}

    def history(
        self, name: str, *, module: bool = False, keyword: str | None = None
    ) -> History | None:
        """Of a dotted name, or of one of its parameters. None if no release surely has it.

        With `module`, an attribute of that name does not count.
        """
        parts = tuple(name.split("."))
        if parts[0] != "jax":
            return None
        keywords = (keyword,) if keyword else ()
        reference = Reference(parts, len(parts) if module else 1, bool(keyword), 0, keywords)
        *_, last = self._steps(reference)
        return self.history_of(last.name, last.having) if last.having else None

    def history_of(self, name: str, having: Releases) -> History:
        return History(name, tuple(self.versions(having)), self.replacement(name), self.releases)

    def replacement(self, name: str, release: Version | None = None) -> str | None:
        """What upstream's deprecation says to use, if `release` has that."""
        found = self._replacements.get(name.removesuffix("()"))
        if not found and "(" not in name:
            owner, _, last = name.rpartition(".")
            moved = owner and self.replacement(owner)
            if moved and self.history(f"{moved}.{last}"):
                found = f"{moved}.{last}"
        if not found or not release:
            return found
        function, _, keyword = found.removesuffix("=)").partition("(")
        history = self.history(function, keyword=keyword or None)
        if history and release not in history.releases:
            return None
        return found

    def bit(self, release: Version) -> Releases:
        return 1 << self.releases.index(release)

    def versions(self, releases: Releases) -> list[Version]:
        return [each for position, each in enumerate(self.releases) if releases >> position & 1]

    def spans(self, releases: Iterable[Version]) -> str:
        """Such as "0.3.25, and 0.4.1 to 0.5.3"."""
        spans = []
        for first, last in runs_in(sum(map(self.bit, set(releases)))):
            ends = dict.fromkeys((self.releases[first], self.releases[last]))
            spans.append(" to ".join(map(str, ends)))
        if len(spans) > 1:
            spans[-1] = f"and {spans[-1]}"
        return ", ".join(spans)

    def lacking(self, reference: Reference) -> Releases:
        lacking = 0
        for gap in self.gaps(reference):
            lacking |= gap.lacking
        return lacking

    def gaps(self, reference: Reference) -> list[Gap]:
        """Where the table cannot know, there is no gap."""
        if reference not in self._gaps:
            self._gaps[reference] = [gap for gap in self._steps(reference) if gap.lacking]
        return self._gaps[reference]

    def _steps(self, reference: Reference) -> Iterator[Gap]:
        """One for each part, and then for each thing that a call asks."""
        count = len(reference.parts)
        walk = _Walk(reference, [0] * count, [self.everything] + [0] * (count - 1))
        self._follow(walk, "jax", 1, self.everything)
        left = self.everything
        for position, lacking in enumerate(walk.lacking):
            left &= ~lacking
            name = ".".join(reference.parts[: position + 1])
            yield Gap(name, lacking, _around(walk.found[position], left))
        if not reference.is_called:
            return
        removed = walk.signed(lambda words: words == ["!"])
        left &= ~removed
        yield Gap(f"{name}()", removed, _around(walk.found[-1], left))
        takes = walk.signed(partial(_takes, reference.positional))
        lacking = walk.signed(lambda _: True) & left & ~takes
        label = f"{name}(positional argument {reference.positional})"
        yield Gap(label, lacking, _around(takes, left & ~lacking))
        for keyword in reference.keywords:
            takes = walk.signed(partial(_has, keyword))
            lacking = walk.signed(lambda words: "**" not in words) & left & ~takes
            yield Gap(f"{name}({keyword}=)", lacking, _around(takes, left & ~lacking))

    def _follow(self, walk: _Walk, module: str, position: int, within: Releases) -> None:
        """Look up the part at `position` in a module, for the releases that got this far."""
        reference = walk.reference
        if position == len(reference.parts):
            return
        name, is_last = reference.parts[position], position + 1 == len(reference.parts)
        submodule = self._flag(f"{module}.{name}", "releases")
        if position < reference.modules:
            attribute = unknown = 0
            is_listed = bool(submodule or self._names_in(module).get(name))
        else:
            attribute = self._names_in(module).get(name, 0)
            unknown = self._flag(module, "open")
            if not (is_last and reference.is_called):
                unknown |= self._flag(module, "stubs")
            is_listed = bool(submodule or attribute)
        if not is_listed and (is_private(module) or name.startswith("__")):
            return
        walk.lacking[position] |= within & ~(submodule | attribute | unknown)
        walk.found[position] |= within & (submodule | attribute)
        if within & submodule & ~attribute:
            self._follow(walk, f"{module}.{name}", position + 1, within & submodule & ~attribute)
        within &= attribute
        for releases, target in self._variants(module, "aliases", name):
            self._follow(walk, target, position + 1, within & releases)
        if is_last:
            for releases, signature in self._variants(module, "signatures", name):
                walk.signatures.append((within & releases, signature.split()))

    def _flag(self, module: str, key: str) -> Releases:
        return self._parse(self._modules.get(module, {}).get(key, ""))

    def _names_in(self, module: str) -> dict[str, Releases]:
        if module not in self._names:
            self._names[module] = {}
            for ranges, names in self._modules[module].get("names", {}).items():
                self._names[module] |= dict.fromkeys(names.split(), self._parse(ranges))
        return self._names[module]

    def _variants(self, module: str, key: str, name: str) -> Iterator[tuple[Releases, str]]:
        text = self._modules[module].get(key, {}).get(name, "")
        for variant in filter(None, text.split(";")):
            ranges, _, value = variant.partition(":")
            yield self._parse(ranges), value

    def _parse(self, ranges: str) -> Releases:
        releases = 0
        for text in filter(None, ranges.split(",")):
            first, last = (self._positions[end] for end in text.split("-"))
            releases |= (2 << last) - (1 << first)
        return releases


def _around(sure: Releases, possible: Releases) -> Releases:
    """The runs of possible releases that have a sure one. The others prove nothing."""
    runs = ((2 << last) - (1 << first) for first, last in runs_in(possible))
    return sum(run for run in runs if run & sure)


def _has(keyword: str, words: Sequence[str]) -> bool:
    return keyword in words


def _takes(count: int, words: Sequence[str]) -> bool:
    """Whether a function takes so many positional arguments."""
    if "..." in words:
        return True
    return count <= len(words) and not {"*", "**"} & {*words[:count]}


@cache
def load_names() -> NameTable:
    return NameTable(json.loads(TABLE.read_bytes()))
