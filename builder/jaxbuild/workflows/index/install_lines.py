"""What a user types, or adds to a project, to install published sets with pip, uv, Poetry or pixi.

The commands and the front page both show these lines. Each wheel is pinned in full, because a
looser line gives stock jax with no warning.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.index_records import File, Listing, SetSummary, version_of
from jaxbuild.support.errors import BadInput
from jaxbuild.support.host import Python

_Conditions = tuple[str, ...]
"""Environment markers that must all hold."""

_platform_named = cache(Platform.parse)
_python_named = cache(Python.parse)

_CONDA_PLATFORMS = {
    ("linux", "x86_64"): "linux-64",
    ("linux", "aarch64"): "linux-aarch64",
    ("mac", "x86_64"): "osx-64",
    ("mac", "aarch64"): "osx-arm64",
    ("win", "x86_64"): "win-64",
    ("win", "aarch64"): "win-arm64",
}


@dataclass(frozen=True)
class Step:
    say: str
    text: str
    file: str | None = None
    """The file that the text goes in. None for a command."""


@dataclass(frozen=True)
class Lines:
    sets: list[str]
    steps: list[Step]
    notes: list[str]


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

    @cached_property
    def platforms(self) -> dict[str, list[SetSummary]]:
        """Each platform's sets, the oldest Python first. Linux on x86-64 is the first platform."""
        platforms = defaultdict(list)
        for entry in sorted(self.sets, key=_order):
            platforms[entry.platform].append(entry)
        return platforms

    @cached_property
    def gaps(self) -> list[Listing]:
        """The withdrawn sets whose machines have none of these sets."""
        served = {(entry.platform, entry.python) for entry in self.sets}
        systems = {_system_of(entry) for entry in self.sets}
        gaps = []
        for listing in self.withdrawn:
            has_rival = listing.platform not in self.platforms and _system_of(listing) in systems
            if not has_rival and (listing.platform, listing.python) not in served:
                gaps.append(listing)
        return gaps

    def takes_from_index(self, file: File) -> bool:
        """Otherwise a lock takes it from the default index, which has every Python and system."""
        if not file.url:
            return False
        # In a gap, the default index would complete the very set that was withdrawn.
        if file.stored_as or file.other_index or self.gaps:
            return True
        version = version_of(file.version)
        return version.is_devrelease or bool(version.local)

    def pins_of(self, entry: SetSummary) -> list["_Pin"]:
        pins = []
        for file in entry.files:
            extra = entry.extra if file is entry.files[0] else None
            index = _index_name(entry) if self.takes_from_index(file) else None
            pins.append(_Pin(file.name, file.version, extra, index))
        return pins

    def index_url(self, entry: SetSummary) -> str:
        return f"{self.root}{entry.channel}/simple/"

    def constraints_of(self, entry: SetSummary) -> Mapping[str, str]:
        return entry.constraints if self.constraints else {}


@dataclass(frozen=True)
class _Pin:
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

    def requirement(self, conditions: _Conditions = ()) -> str:
        extra = f"[{self.extra}]" if self.extra else ""
        marker = f"; {_marker(conditions)}" if conditions else ""
        return f"{self.name}{extra}{self.specifier}{marker}"


_Marked = list[tuple[_Pin, _Conditions]]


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
        systems[_system_of(peer)].add(peer.platform)
    systems[_system_of(entry)] = {entry.platform}
    sets = [entry]
    for peer in peers:
        rivals = systems[_system_of(peer)]
        platform = _platform_named(peer.platform)
        is_plain = platform.accelerator == "cpu" and not platform.variant
        is_chosen = peer.platform in rivals and (len(rivals) == 1 or is_plain)
        if is_chosen and peer.key != entry.key:
            sets.append(peer)
    return sets


def _system_of(entry: SetSummary | Listing) -> tuple[str, str]:
    """All that an environment marker can tell about a platform."""
    platform = _platform_named(entry.platform)
    return platform.os, platform.arch


def constraints_page(entry: SetSummary) -> str:
    return f"records/{entry.name}.txt"


def constraints_text(entry: SetSummary) -> list[str]:
    versions = {file.name: file.version for file in entry.files} | entry.constraints
    return [f"{name}=={version}\n" for name, version in versions.items()]


def _order(entry: SetSummary) -> tuple[object, ...]:
    system, arch = _system_of(entry)
    return system, arch != "x86_64", entry.platform, _python_named(entry.python).minor, entry.python


def _pip(choice: Choice) -> Lines:
    """pip has no lock, so each set has its own line."""
    steps = []
    sets = sorted(choice.sets, key=_order)
    for entry in sets:
        words = ["pip install --extra-index-url", choice.index_url(entry)]
        if choice.constraints_of(entry):
            words += ["--constraint", choice.root + constraints_page(entry)]
        for pin in choice.pins_of(entry):
            # pip looks for every project in both indexes.
            words.append(f'"{replace(pin, index=_index_name(entry)).requirement()}"')
        steps.append(Step(f"On {entry.platform}, with Python {entry.python}:", " ".join(words)))
    return Lines([entry.name for entry in sets], steps, _notes(sets))


def _uv(choice: Choice) -> Lines:
    pins = _marked_pins(choice)
    sources = defaultdict(list)
    for pin, conditions in pins:
        if pin.index:
            sources[pin.name].append(_inline(index=pin.index, marker=_marker(conditions)))
    tables = []
    for name, url in _indexes(choice).items():
        tables.append(f'[[tool.uv.index]]\nname = "{name}"\nurl = "{url}"\nexplicit = true')
    if sources:
        tables.append(_table("tool.uv.sources", sources))
    constraints = [json.dumps(pin.requirement(when)) for pin, when in _marked_constraints(choice)]
    if constraints:
        tables.append(f"[tool.uv]\nconstraint-dependencies = {_array(constraints)}")
    requirements = " ".join(f'"{pin.requirement(conditions)}"' for pin, conditions in pins)
    return _for_a_lock(choice, "uv", "pyproject.toml", tables, f"uv add {requirements}")


def _poetry(choice: Choice) -> Lines:
    """`poetry add` cannot give a project two versions.

    Poetry ignores what only [tool.poetry.dependencies] names, if [project] has dependencies.
    It always reads a group. It locks an optional group and does not install it, as constraints.
    """
    tables = []
    for name, url in _indexes(choice).items():
        source = f'name = "{name}"\nurl = "{url}"\npriority = "explicit"'
        tables.append(f"[[tool.poetry.source]]\n{source}")
    tables.append(_poetry_group("jaxbuild", _marked_pins(choice)))
    constraints = _marked_constraints(choice)
    if constraints:
        tables.append("[tool.poetry.group.jaxbuild-constraints]\noptional = true")
        tables.append(_poetry_group("jaxbuild-constraints", constraints))
    lines = _for_a_lock(choice, "poetry", "pyproject.toml", tables, "poetry lock\npoetry install")
    lines.notes.append("If you install with --only, name the group too: --only main,jaxbuild.")
    return lines


def _poetry_group(name: str, pins: _Marked) -> str:
    entries = defaultdict(list)
    for pin, conditions in pins:
        extras = [pin.extra] if pin.extra else None
        version = pin.specifier
        if version.startswith("==="):  # Poetry lacks it. Every label of ours sorts above "a".
            version = f">={pin.version},<={pin.version}+a"
        marker = _marker(conditions)
        entry = _inline(version=version, extras=extras, source=pin.index, markers=marker)
        entries[pin.name].append(entry)
    return _table(f"tool.poetry.group.{name}.dependencies", entries)


def _pixi(choice: Choice) -> Lines:
    """An environment of pixi has one Python on each platform, so it gets the newest."""
    _refuse_rivals(choice)
    sets = [members[-1] for members in choice.platforms.values()]
    pythons = {entry.python for entry in sets}
    withdrawn = [listing for listing in choice.withdrawn if listing.python in pythons]
    choice = replace(choice, sets=sets, withdrawn=withdrawn)
    urls = _indexes(choice)

    def table(name: str, pins: Iterable[_Pin]) -> str:
        entries = {}
        for pin in pins:
            extras = [pin.extra] if pin.extra else None
            index = urls[pin.index] if pin.index else None
            entries[pin.name] = [_inline(version=pin.specifier, extras=extras, index=index)]
        return _table(name, entries)

    # These are for the workspace's other platforms. A target cannot take a plugin away again.
    everywhere = []
    for pin in choice.pins_of(sets[0]):
        if all(pin.name in _versions_in(entry) for entry in sets):
            everywhere.append(_Pin(pin.name, pin.version, index=pin.index))
    tables = [table("pypi-dependencies", everywhere)]
    targets = [_CONDA_PLATFORMS[_system_of(entry)] for entry in sets]
    for target, entry in zip(targets, sets, strict=True):
        python = _python_named(entry.python)
        package = "python-freethreading" if python.free_threaded else "python"
        tables.append(f'[target.{target}.dependencies]\n{package} = "{python.number}.*"')
        others = [_Pin(*pair) for pair in choice.constraints_of(entry).items()]
        tables.append(
            table(f"target.{target}.pypi-dependencies", [*choice.pins_of(entry), *others])
        )
    commands = f"pixi workspace platform add {' '.join(targets)}\npixi install"
    return _for_a_lock(choice, "pixi", "pixi.toml", tables, commands)


TOOLS: dict[str, Callable[[Choice], Lines]] = {
    "pip": _pip,
    "uv": _uv,
    "poetry": _poetry,
    "pixi": _pixi,
}


def _for_a_lock(choice: Choice, tool: str, file: str, tables: list[str], commands: str) -> Lines:
    sets = sorted(choice.sets, key=_order)
    text = "\n".join([f"# From: {_command(choice, tool)}", "\n\n".join(tables), "# End"])
    steps = [
        Step(f"Add this to {file}, in place of any earlier lines from this index:", text, file),
        Step("Then run:", commands),
    ]
    covered = []
    for platform, members in choice.platforms.items():
        covered.append(f"{platform} (Python {', '.join(entry.python for entry in members)})")
    notes = [f"One lock serves {', '.join(covered)}."]
    if choice.gaps:
        notes.append("Keep the project to these systems and Pythons, because:")
    else:
        notes.append("Another system or Python gets the same pins, which were not checked there.")
    for gap in choice.gaps:
        notes.append(f"{gap.name} {'failed' if gap.state == 'failed' else 'is yanked'}.")
    return Lines([entry.name for entry in sets], steps, [" ".join(notes), *_notes(sets)])


def _command(choice: Choice, tool: str) -> str:
    """It prints these lines again, with the newest builds."""
    first = choice.sets[0]
    release = "nightly" if first.is_nightly else first.release
    words = ["jaxbuild index lines", choice.root, "--tool", tool, "--jax", release]
    words += [f"--platform {platform}" for platform in choice.platforms]
    words += [f"--python {python}" for python in choice.pythons]
    if not choice.constraints:
        words.append("--no-constraints")
    return " ".join(words)


def _notes(sets: Sequence[SetSummary]) -> list[str]:
    notes = []
    for entry in sets:
        if not any("+" in file.version for file in entry.files):
            notes.append(f"{entry.name} has no patches. Its wheels are upstream's own.")
    return notes


def _index_name(entry: SetSummary) -> str:
    return f"jaxbuild-{entry.channel.replace('/', '-')}"


def _indexes(choice: Choice) -> dict[str, str]:
    firsts = [members[0] for members in choice.platforms.values()]
    return {_index_name(entry): choice.index_url(entry) for entry in firsts}


def _versions_in(entry: SetSummary) -> dict[str, str]:
    return {file.name: file.version for file in entry.files}


def _refuse_rivals(choice: Choice) -> None:
    """Refuse sets that the same machine would match."""
    platforms = defaultdict(list)
    for platform, members in choice.platforms.items():
        platforms[_system_of(members[0])].append(platform)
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


def _platform_conditions(choice: Choice) -> dict[str, _Conditions]:
    """Every machine meets those of exactly one platform, so none is left to get stock jax."""
    _refuse_rivals(choice)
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


def _one_of(variable: str, value: str, values: Iterable[str]) -> _Conditions:
    """The first of the values also stands for any that is not among them."""
    first, *others = dict.fromkeys(values)
    if value == first:
        return tuple(f"{variable} != '{other}'" for other in others)
    return (f"{variable} == '{value}'",)


def _python_conditions(members: Sequence[SetSummary], position: int) -> _Conditions:
    """A set also stands for the Pythons up to the next set's, and the first for all older ones."""
    numbers = [_python_named(entry.python).number for entry in members]
    conditions = []
    if position > 0:
        conditions.append(f"python_version >= '{numbers[position]}'")
    if position + 1 < len(numbers):
        conditions.append(f"python_version < '{numbers[position + 1]}'")
    return tuple(conditions)


def _marked_pins(choice: Choice) -> _Marked:
    """A wheel that is patched for each Python has a version for each."""
    marked: _Marked = []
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


def _marked_constraints(choice: Choice) -> _Marked:
    """Only for the set's own Python: another may have no wheel of that version."""
    on_platform = _platform_conditions(choice)
    platforms = defaultdict(list)
    for platform, members in choice.platforms.items():
        for entry in members:
            number = _python_named(entry.python).number
            for name, version in choice.constraints_of(entry).items():
                platforms[name, number, version].append(platform)
    marked: _Marked = []
    for (name, number, version), names in sorted(platforms.items()):
        pin, on_python = _Pin(name, version), (f"python_version == '{number}'",)
        if len(names) == len(on_platform):
            marked.append((pin, on_python))
        else:
            marked += [(pin, on_platform[platform] + on_python) for platform in names]
    return marked


def _marker(conditions: _Conditions) -> str:
    return " and ".join(conditions)


# tomlkit would take minutes for the pages of a large index. JSON spells these values as TOML does.


def _inline(**values: str | list[str] | None) -> str:
    pairs = [f"{key} = {json.dumps(value)}" for key, value in values.items() if value]
    return f"{{ {', '.join(pairs)} }}"


def _array(items: Iterable[str]) -> str:
    return "[\n" + "".join(f"  {item},\n" for item in items) + "]"


def _table(name: str, entries: Mapping[str, Sequence[str]]) -> str:
    lines = [f"[{name}]"]
    for key, values in entries.items():
        lines.append(f"{key} = {values[0] if len(values) == 1 else _array(values)}")
    return "\n".join(lines)
