"""Installed packages whose files are missing, mixed, hidden or built for another Python."""

import mmap
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.tags import Tag, parse_tag
from packaging.version import Version

from jaxbuild.checking.diagnosis.conflicts import Conflicts
from jaxbuild.checking.diagnosis.inventory import Copy, Inventory, Problem, is_code, problem
from jaxbuild.support.files import is_readable
from jaxbuild.support.host import Host
from jaxbuild.support.text import quote, some

_LIBRARY_PATHS = {"linux": "LD_LIBRARY_PATH", "mac": "DYLD_LIBRARY_PATH"}
_TAG_WORDS = {
    "linux": "linux",
    "mac": "macosx",
    "win": "win",
    "x86_64": "x86_64|amd64|universal|intel",
    "aarch64": "aarch64|arm64|universal2",
}


def damaged_packages(conflicts: Conflicts) -> Iterator[Problem]:
    """At most one problem for each package, since its remedy replaces all of its files."""
    inventory = conflicts.inventory
    for copy in conflicts.used:
        found = _doubled(copy, conflicts) or _overwritten(copy, inventory)
        if found := found or _altered(copy, inventory):
            yield found


def _doubled(copy: Copy, conflicts: Conflicts) -> Problem | None:
    inventory = conflicts.inventory
    here = [other for other in inventory.copies[copy.name] if other.site == copy.site]
    twice = inventory.is_doubled(copy.name)
    # pip removes one copy each time.
    removal = [inventory.pip("uninstall", copy.name)] * len(here)
    pips = next((other for other in here if not other.is_condas), None)
    if pips and (conda := pips.conda):
        if conflicts.admitted(copy.name, str(pips.version)):
            steps = [inventory.conda("remove", "--force", conda.name), inventory.reinstall(pips)]
        else:
            steps = [*removal, inventory.conda("install", "--force-reinstall", conda.name)]
        return problem(
            "conda-and-pip",
            fails=twice or bool(copy.missing),
            modules=copy.modules,
            name=copy.name,
            conda=conda.version,
            pip=pips.version,
            command=" && ".join(steps),
        )
    if not twice:
        return None
    keep = next((c for c in here if conflicts.admitted(c.name, str(c.version))), copy)
    return problem(
        "installed-twice",
        name=copy.name,
        site=copy.site,
        versions=" and ".join(str(other.version) for other in here),
        command=" && ".join([*removal, inventory.reinstall(keep)]),
    )


def _overwritten(copy: Copy, inventory: Inventory) -> Problem | None:
    """Two projects can install files of the same name, as the builds of cuDNN for two CUDAs do."""
    for other in inventory.current.values() if copy.changed else ():
        shared = [path for path in copy.changed if path in other.sizes]
        if shared and other.name != copy.name and other.site == copy.site:
            return problem(
                "shared-files",
                fails=False,
                modules=copy.modules,
                copy=copy,
                other=other,
                files=some(shared),
                command=f"{inventory.pip('uninstall', other.name)} && {inventory.reinstall(copy)}",
            )
    return None


def _altered(copy: Copy, inventory: Inventory) -> Problem | None:
    command = inventory.reinstall(copy)
    # Uninstalling one of NVIDIA's wheels removes the empty __init__.py that they all list.
    missing = [path for path in copy.missing if copy.sizes[path]]
    # Packagers edit, move and strip files after RECORD is written.
    changed = [] if copy.is_condas else copy.changed
    if missing:
        kind, files = "missing-files", missing
    elif leftovers := _leftovers(copy, inventory):
        kind, files = "leftover-files", leftovers
        remove = ["rmdir", "/s", "/q"] if inventory.host.os == "win" else ["rm", "-r"]
        folders = dict.fromkeys(copy.site / path.partition("/")[0] for path in leftovers)
        command = f"{quote([*remove, *folders])} && {command}"
    elif changed:
        kind, files = "changed-files", changed
    else:
        return None
    fails = bool(missing) and not copy.is_condas
    return problem(
        kind, fails=fails, modules=copy.modules, copy=copy, files=some(files), command=command
    )


def _leftovers(copy: Copy, inventory: Inventory) -> list[str]:
    """Code in the package's own folders that no installed package lists."""
    paths = (
        path.relative_to(copy.site).as_posix()
        for module in ([] if copy.is_condas else copy.modules)
        for path in (copy.site / module).rglob("*")
    )
    strays = [path for path in paths if path not in copy.sizes and is_code(path)]
    others = inventory.current.values()
    return [] if any(path in other.sizes for other in others for path in strays) else sorted(strays)


def foreign_builds(inventory: Inventory, used: Sequence[Copy], machine: Host) -> Iterator[Problem]:
    """Packages for another Python than this one, and a Python for another machine than this."""
    host = inventory.host
    # conda cross-compiles, and leaves the tags of the machine that did it.
    foreign = [
        (copy, tags[0])
        for copy in used
        if (tags := _tags_of(copy)) and not copy.is_condas
        if not any(_suits(tag, host) for tag in tags)
    ]
    if foreign:
        yield problem(
            "other-python",
            python=host.python,
            host=host,
            copies=", ".join(f"{copy} ({tag})" for copy, tag in foreign),
            command=inventory.reinstall(*(copy for copy, _ in foreign)),
        )
    if host.os == machine.os and host.arch != machine.arch:
        system = {"mac": "macos", "win": "windows"}.get(machine.os, machine.os)
        command = f"uv venv --python cpython-{host.python.number}-{system}-{machine.arch}"
        yield problem("emulated-python", fails=False, host=host, machine=machine, command=command)


def _tags_of(copy: Copy) -> list[Tag]:
    lines = re.findall(r"^Tag: *([\w.]+-[\w.]+-[\w.]+)\s*$", copy.read("WHEEL"), re.MULTILINE)
    return sorted((tag for line in lines for tag in parse_tag(line)), key=str)


def _suits(tag: Tag, host: Host) -> bool:
    words = (_TAG_WORDS.get(word, word) for word in (host.os, host.arch))
    runs_here = tag.platform == "any" or all(re.search(word, tag.platform) for word in words)
    return runs_here and tag.abi in ("none", "abi3", host.python.abi)


def hidden_modules(inventory: Inventory, used: Sequence[Copy], folder: Path) -> Iterator[Problem]:
    """Python looks in the working `folder` and on PYTHONPATH before it looks in its own."""
    for place in (folder, *inventory.python_path):
        for copy in used:
            for module in copy.modules if copy.site != place.resolve() else ():
                if is_readable(path := place / f"{module}.py"):
                    renamed = path.with_name(f"my_{path.name}")
                    move = "move" if inventory.host.os == "win" else "mv"
                    advice = f"Rename it: `{quote([move, path, renamed])}`"
                    yield problem("hidden-module", path=path, name=copy, advice=advice)
                elif is_readable(place / module / "__init__.py"):
                    # A checkout may be there on purpose.
                    unset = f"Run `{inventory.set_variable('PYTHONPATH')}`"
                    yield problem(
                        "hidden-module",
                        fails=False,
                        modules=[module],
                        path=place / module,
                        name=copy,
                        advice="Start Python in another folder." if place == folder else unset,
                    )


def hidden_libraries(
    inventory: Inventory, used: Sequence[Copy], version_pattern: str
) -> Iterator[Problem]:
    """The loader searches its variable before the folders that a wheel's libraries name."""
    variable = _LIBRARY_PATHS.get(inventory.host.os, "")
    folders = [f for f in inventory.variables.get(variable, "").split(os.pathsep) if f]
    sentences, hiding = [], set()
    for copy in used:
        for own in (copy.site / path for path in copy.code if Path(path).name.startswith("lib")):
            others = [folder for folder in folders if _differs(Path(folder, own.name), own)]
            first = next(
                (folder for folder in folders if is_readable(Path(folder, own.name))), None
            )
            if first not in others:
                continue
            version = _version_of(Path(first, own.name), copy, version_pattern)
            if not version or version < copy.version:
                hiding.update(others)
                sentences.append(
                    f"\n{own.name} in {first} is {version or 'another build'}, "
                    f"and is loaded instead of the one from {copy}."
                )
                break
    if sentences:
        rest = os.pathsep.join(folder for folder in folders if folder not in hiding)
        yield problem(
            "hidden-library",
            fails=False,
            variable=variable,
            libraries="".join(sentences),
            command=inventory.set_variable(variable, rest),
        )


def _differs(other: Path, own: Path) -> bool:
    return is_readable(other) and own.is_file() and other.stat().st_size != own.stat().st_size


def _version_of(library: Path, like: Copy, pattern: str) -> Version | None:
    """From the name of its real file, from the wheel that it came in, or from its own text."""
    real = library.resolve()
    if named := re.search(r"\.so\.(\d+(?:\.\d+){2,})$", real.name):
        return Version(named[1])
    project = like.folder.name.partition("-")[0]
    with suppress(OSError, ValueError):
        for site in real.parents[:4]:
            for folder in site.glob(f"{project}-*.dist-info"):
                return Version(folder.stem.partition("-")[2])
        with real.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            stated = re.search(pattern.encode(), data)
            return Version(stated[1].decode()) if stated else None
    return None
