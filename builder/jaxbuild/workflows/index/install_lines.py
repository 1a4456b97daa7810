"""What a user types, or adds to a project, to install published sets with pip, uv, Poetry or pixi.

The commands and the front page both show these lines.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from jaxbuild.formats.index_records import SetSummary
from jaxbuild.support.errors import BadInput
from jaxbuild.workflows.index.pins import (
    Choice,
    Marked,
    Pin,
    index_name,
    marked_constraints,
    marked_pins,
    marker_of,
    python_named,
    refuse_rivals,
    system_of,
)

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


def constraints_page(entry: SetSummary) -> str:
    return f"records/{entry.name}.txt"


def constraints_text(entry: SetSummary) -> list[str]:
    versions = {file.name: file.version for file in entry.files} | entry.constraints
    return [f"{name}=={version}\n" for name, version in versions.items()]


def _pip(choice: Choice) -> Lines:
    """pip has no lock, so each set has its own line."""
    steps = []
    sets = choice.ordered
    for entry in sets:
        words = ["pip install --extra-index-url", choice.index_url(entry)]
        if choice.constraints_of(entry):
            words += ["--constraint", choice.root + constraints_page(entry)]
        for pin in choice.pins_of(entry):
            # pip looks for every project in both indexes.
            words.append(f'"{replace(pin, index=index_name(entry)).requirement()}"')
        steps.append(Step(f"On {entry.platform}, with Python {entry.python}:", " ".join(words)))
    return Lines([entry.name for entry in sets], steps, _notes(sets))


def _uv(choice: Choice) -> Lines:
    pins = marked_pins(choice)
    sources = defaultdict(list)
    for pin, conditions in pins:
        if pin.index:
            sources[pin.name].append(_inline(index=pin.index, marker=marker_of(conditions)))
    tables = []
    for name, url in _indexes(choice).items():
        tables.append(f'[[tool.uv.index]]\nname = "{name}"\nurl = "{url}"\nexplicit = true')
    if sources:
        tables.append(_table("tool.uv.sources", sources))
    constraints = [json.dumps(pin.requirement(when)) for pin, when in marked_constraints(choice)]
    if constraints:
        tables.append(f"[tool.uv]\nconstraint-dependencies = {_array(constraints)}")
    requirements = " ".join(f'"{pin.requirement(conditions)}"' for pin, conditions in pins)
    lines = _for_a_lock(choice, "uv", "pyproject.toml", tables, f"uv add {requirements}")
    # `uv add` replaces only a requirement that has the same marker.
    lines.notes.append("If an earlier pin conflicts, delete it from the project's dependencies.")
    return lines


def _poetry(choice: Choice) -> Lines:
    """`poetry add` cannot give a project two versions.

    Poetry ignores what only [tool.poetry.dependencies] names, if [project] has dependencies.
    It always reads a group. It locks an optional group and does not install it, as constraints.
    """
    if choice.root.startswith("file:"):
        raise BadInput(
            "Poetry cannot install from an index in a folder.",
            "Serve the folder, as with `python -m http.server`, and give its URL with --url.",
        )
    # Poetry resolves the platforms apart only if a project without extras differs between them.
    # Otherwise it merges their entries of jax, and drops the extra with the GPU's libraries.
    # So each platform's jaxlib comes from its own index.
    choice = replace(choice, all_from_index=len(choice.platforms) > 1)
    tables = []
    for name, url in _indexes(choice).items():
        source = f'name = "{name}"\nurl = "{url}"\npriority = "explicit"'
        tables.append(f"[[tool.poetry.source]]\n{source}")
    tables.append(_poetry_group("jaxbuild", marked_pins(choice)))
    constraints = marked_constraints(choice)
    if constraints:
        tables.append("[tool.poetry.group.jaxbuild-constraints]\noptional = true")
        tables.append(_poetry_group("jaxbuild-constraints", constraints))
    lines = _for_a_lock(choice, "poetry", "pyproject.toml", tables, "poetry lock\npoetry install")
    lines.notes.append("If you install with --only, name the group too: --only main,jaxbuild.")
    return lines


def _poetry_group(name: str, pins: Marked) -> str:
    entries = defaultdict(list)
    for pin, conditions in pins:
        extras = [pin.extra] if pin.extra else None
        version = pin.specifier
        if version.startswith("==="):  # Poetry lacks it. Every label of ours sorts above "a".
            version = f">={pin.version},<={pin.version}+a"
        marker = marker_of(conditions)
        entry = _inline(version=version, extras=extras, source=pin.index, markers=marker)
        entries[pin.name].append(entry)
    return _table(f"tool.poetry.group.{name}.dependencies", entries)


def _pixi(choice: Choice) -> Lines:
    """An environment of pixi has one Python on each platform, so it gets the newest."""
    refuse_rivals(choice)
    sets = [members[-1] for members in choice.platforms.values()]
    pythons = {entry.python for entry in sets}
    withdrawn = [listing for listing in choice.withdrawn if listing.python in pythons]
    choice = replace(choice, sets=sets, withdrawn=withdrawn)
    urls = _indexes(choice)

    def table(name: str, pins: Iterable[Pin]) -> str:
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
            everywhere.append(Pin(pin.name, pin.version, index=pin.index))
    tables = [table("pypi-dependencies", everywhere)]
    targets = [_CONDA_PLATFORMS[system_of(entry)] for entry in sets]
    for target, entry in zip(targets, sets, strict=True):
        python = python_named(entry.python)
        package = "python-freethreading" if python.free_threaded else "python"
        tables.append(f'[target.{target}.dependencies]\n{package} = "{python.number}.*"')
        others = [Pin(*pair) for pair in choice.constraints_of(entry).items()]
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
    sets = choice.ordered
    text = "\n".join([f"# From: {_command(choice, tool)}", "\n\n".join(tables), "# End"])
    say = f"Merge this into {file}, in place of any earlier lines from this index:"
    steps = [Step(say, text, file), Step("Then run:", commands)]
    covered = []
    for platform, members in choice.platforms.items():
        covered.append(f"{platform} (Python {', '.join(entry.python for entry in members)})")
    notes = [f"One lock serves {', '.join(covered)}."]
    if choice.gaps:
        notes.append("Keep the project to these systems and Pythons, because:")
    else:
        notes.append("Elsewhere it installs these versions untested, or fails to install.")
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


def _indexes(choice: Choice) -> dict[str, str]:
    firsts = [members[0] for members in choice.platforms.values()]
    return {index_name(entry): choice.index_url(entry) for entry in firsts}


def _versions_in(entry: SetSummary) -> dict[str, str]:
    return {file.name: file.version for file in entry.files}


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
