"""The sets that share a lock, and the pins and environment markers that give each machine its own.

Each wheel is pinned in full, because a looser pin gives stock jax with no warning.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.index_records import File, Listing, SetSummary, version_of
from jaxbuild.support.errors import BadInput
from jaxbuild.support.host import Python

Conditions = tuple[str, ...]
"""Environment markers that must all hold."""

_platform_named = cache(Platform.parse)
python_named = cache(Python.parse)


@dataclass(frozen=True)
class Pin:
    name: str
    version: str
    extra: str | None = None
    index: str | None = None
    """The name of the index that it must come from. None for the default index."""

    @property
    def specifier(self) -> str:
        # With ==, a version also matches every patched build of it, and an index may have one.
        could_be_patched = self.index and "+" not in self.version
        return f"==={self.version}" if could_be_patched else f"=={self.version}"

    def requirement(self, conditions: Conditions = ()) -> str:
        extra = f"[{self.extra}]" if self.extra else ""
        marker = f"; {marker_of(conditions)}" if conditions else ""
        return f"{self.name}{extra}{self.specifier}{marker}"


Marked = list[tuple[Pin, Conditions]]


@dataclass(frozen=True)
class Choice:
    """Sets of one release, at most one for each platform and Python."""

    sets: Sequence[SetSummary]
    root: str
    """The site's URL, in characters that need no quoting, with a / at its end."""
    constraints: bool = True
    pythons: Sequence[str] = ()
    """Those that the user named, if any."""
    withdrawn: Sequence[Listing] = ()
    """The release's sets that failed or are yanked."""
    all_from_index: bool = False
    """Whether a lock takes even the unchanged wheels from this index."""

    @cached_property
    def ordered(self) -> list[SetSummary]:
        """Linux on x86-64 comes first, and so does a platform's oldest Python."""
        return sorted(self.sets, key=_order)

    @cached_property
    def platforms(self) -> dict[str, list[SetSummary]]:
        platforms = defaultdict(list)
        for entry in self.ordered:
            platforms[entry.platform].append(entry)
        return platforms

    @cached_property
    def gaps(self) -> list[Listing]:
        """The withdrawn sets whose machines have none of these sets."""
        served = {(entry.platform, entry.python) for entry in self.sets}
        systems = {system_of(entry) for entry in self.sets}
        gaps = []
        for listing in self.withdrawn:
            has_rival = listing.platform not in self.platforms and system_of(listing) in systems
            if not has_rival and (listing.platform, listing.python) not in served:
                gaps.append(listing)
        return gaps

    def takes_from_index(self, file: File) -> bool:
        """Otherwise a lock takes it from the default index, which has every Python and system."""
        if not file.url:
            return False
        # In a gap, the default index would complete the very set that was withdrawn.
        if file.stored_as or file.other_index or self.all_from_index or self.gaps:
            return True
        version = version_of(file.version)
        return version.is_devrelease or bool(version.local)

    def pins_of(self, entry: SetSummary) -> list[Pin]:
        pins = []
        for file in entry.files:
            extra = entry.extra if file is entry.files[0] else None
            index = index_name(entry) if self.takes_from_index(file) else None
            pins.append(Pin(file.name, file.version, extra, index))
        return pins

    def index_url(self, entry: SetSummary) -> str:
        return f"{self.root}{entry.channel}/simple/"

    def constraints_of(self, entry: SetSummary) -> Mapping[str, str]:
        return entry.constraints if self.constraints else {}


def newest_builds(entries: Iterable[SetSummary]) -> list[SetSummary]:
    """For each platform, release and Python, the last build that is on offer."""
    offered = [entry for entry in entries if entry.on_offer]
    offered.sort(key=lambda entry: [version_of(file.version) for file in entry.files])
    return list({entry.key: entry for entry in offered}.values())


def sets_around(entry: SetSummary, newest: Iterable[SetSummary]) -> list[SetSummary]:
    """The set, with those of `newest` that can share its lock. They are of its release.

    Each other system brings its only platform, or else its plain CPU platform.
    """
    is_free_threaded = entry.python.endswith("t")
    peers = [peer for peer in newest if peer.python.endswith("t") == is_free_threaded]
    systems = defaultdict(set)
    for peer in peers:
        systems[system_of(peer)].add(peer.platform)
    systems[system_of(entry)] = {entry.platform}
    sets = [entry]
    for peer in peers:
        rivals = systems[system_of(peer)]
        platform = _platform_named(peer.platform)
        is_plain = platform.accelerator == "cpu" and not platform.variant
        is_chosen = peer.platform in rivals and (len(rivals) == 1 or is_plain)
        if is_chosen and peer.key != entry.key:
            sets.append(peer)
    return sets


def system_of(entry: SetSummary | Listing) -> tuple[str, str]:
    """All that an environment marker can tell about a platform."""
    platform = _platform_named(entry.platform)
    return platform.os, platform.arch


def index_name(entry: SetSummary) -> str:
    return f"jaxbuild-{entry.channel.replace('/', '-')}"


def _order(entry: SetSummary) -> tuple[object, ...]:
    system, arch = system_of(entry)
    return system, arch != "x86_64", entry.platform, python_named(entry.python).minor, entry.python


def refuse_rivals(choice: Choice) -> None:
    """Refuse sets that the same machine would match."""
    platforms = defaultdict(list)
    for platform, members in choice.platforms.items():
        platforms[system_of(members[0])].append(platform)
    for names in platforms.values():
        if len(names) > 1:
            raise BadInput(
                f"One lock cannot hold {' and '.join(names)}, because no environment marker "
                "tells their machines apart.",
                "Give --platform once for each system, with only one of these.",
            )
    for members in choice.platforms.values():
        pythons = {entry.python for entry in members}
        for python in sorted(pythons):
            if f"{python}t" in pythons:
                raise BadInput(
                    f"One lock cannot hold Python {python} and {python}t, because no "
                    "environment marker tells them apart.",
                    "Give --python once for each Python, with only one of these.",
                )


def marked_pins(choice: Choice) -> Marked:
    """A wheel that is patched for each Python has a version for each."""
    marked: Marked = []
    for platform, on_platform in _platform_conditions(choice).items():
        members = choice.platforms[platform]
        pins = [choice.pins_of(entry) for entry in members]
        for position, own in enumerate(pins):
            for pin in own:
                is_shared = all(pin in others for others in pins)
                if not is_shared:
                    marked.append((pin, on_platform + _python_conditions(members, position)))
                elif position == 0:
                    marked.append((pin, on_platform))
    return marked


def marked_constraints(choice: Choice) -> Marked:
    """Only for the set's own Python: another may have no wheel of that version."""
    on_platform = _platform_conditions(choice)
    platforms = defaultdict(list)
    for platform, members in choice.platforms.items():
        for entry in members:
            number = python_named(entry.python).number
            for name, version in choice.constraints_of(entry).items():
                platforms[name, number, version].append(platform)
    marked: Marked = []
    for (name, number, version), names in sorted(platforms.items()):
        pin, on_python = Pin(name, version), (f"python_version == '{number}'",)
        if len(names) == len(on_platform):
            marked.append((pin, on_python))
        else:
            marked += [(pin, on_platform[platform] + on_python) for platform in names]
    return marked


def marker_of(conditions: Conditions) -> str:
    return " and ".join(conditions)


def _platform_conditions(choice: Choice) -> dict[str, Conditions]:
    """Every machine meets those of exactly one platform, so none is left to get stock jax."""
    refuse_rivals(choice)
    platforms = [_platform_named(name) for name in choice.platforms]
    systems = [platform.sys_platform for platform in platforms]
    conditions = {}
    for platform in platforms:
        machines = [other.marker_machine for other in platforms if other.os == platform.os]
        conditions[platform.name] = (
            *_one_of("sys_platform", platform.sys_platform, systems),
            *_one_of("platform_machine", platform.marker_machine, machines),
        )
    return conditions


def _one_of(variable: str, value: str, values: Iterable[str]) -> Conditions:
    """The first of the values also stands for any that is not among them."""
    first, *others = dict.fromkeys(values)
    if value == first:
        return tuple(f"{variable} != '{other}'" for other in others)
    return (f"{variable} == '{value}'",)


def _python_conditions(members: Sequence[SetSummary], position: int) -> Conditions:
    """A set also stands for the Pythons up to the next set's, and the first for all older ones."""
    numbers = [python_named(entry.python).number for entry in members]
    conditions = []
    if position > 0:
        conditions.append(f"python_version >= '{numbers[position]}'")
    if position + 1 < len(numbers):
        conditions.append(f"python_version < '{numbers[position + 1]}'")
    return tuple(conditions)
