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
from jaxbuild.support.wording import quote, some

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
        found = (
            _doubled(copy, conflicts) or _overwritten(copy, inventory) or _altered(copy, inventory)
        )
        if found:
            yield found


def _doubled(copy: Copy, conflicts: Conflicts) -> Problem | None:
    inventory = conflicts.inventory
    here = [other for other in inventory.copies[copy.name] if other.site == copy.site]
    twice = inventory.is_doubled(copy.name)
    # pip removes one copy each time.
    removal = [inventory.pip("uninstall", copy.name)] * len(here)
    not_from_conda = [other for other in here if not other.is_from_conda]
    if not_from_conda and not_from_conda[0].conda:
        from_pip = not_from_conda[0]
        conda = not_from_conda[0].conda
        if conflicts.project_accepts(from_pip):
            steps = [
                inventory.conda("remove", "--force", conda.name),
                inventory.reinstall(from_pip),
            ]
        else:
            steps = [*removal, inventory.conda("install", "--force-reinstall", conda.name)]
        return problem(
            "conda-and-pip",
            fails=twice or bool(copy.missing),
            modules=copy.modules,
            name=copy.name,
            conda=conda.version,
            pip=from_pip.version,
            command=" && ".join(steps),
        )
    if not twice:
        return None
    accepted = [other for other in here if conflicts.project_accepts(other)]
    keep = accepted[0] if accepted else copy
    return problem(
        "installed-twice",
        name=copy.name,
        site=copy.site,
        versions=" and ".join(str(other.version) for other in here),
        command=" && ".join([*removal, inventory.reinstall(keep)]),
    )


def _overwritten(copy: Copy, inventory: Inventory) -> Problem | None:
    """Two projects can install files of the same name, as the builds of cuDNN for two CUDAs do."""
    if not copy.changed:
        return None
    for other in inventory.current.values():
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
    reinstall = inventory.reinstall(copy)

    def files_problem(kind: str, files: list[str], command: str, *, fails: bool) -> Problem:
        return problem(
            kind, fails=fails, modules=copy.modules, copy=copy, files=some(files), command=command
        )

    # Uninstalling one of NVIDIA's wheels removes the empty __init__.py that they all list.
    missing = [path for path in copy.missing if copy.sizes[path] > 0]
    if missing:
        return files_problem("missing-files", missing, reinstall, fails=not copy.is_from_conda)
    # Packagers edit, move and strip files after RECORD is written.
    if copy.is_from_conda:
        return None
    leftovers = _leftovers(copy, inventory)
    if leftovers:
        command = f"{_remove_folders_command(leftovers, copy.site, inventory.host)} && {reinstall}"
        return files_problem("leftover-files", leftovers, command, fails=False)
    if copy.changed:
        return files_problem("changed-files", copy.changed, reinstall, fails=False)
    return None


def _remove_folders_command(files: Sequence[str], site: Path, host: Host) -> str:
    """Removes the top folder of each of these files."""
    folders = []
    for path in files:
        folder = site / path.partition("/")[0]
        if folder not in folders:
            folders.append(folder)
    if host.os == "win":
        return quote(["rmdir", "/s", "/q", *folders])
    return quote(["rm", "-r", *folders])


def _leftovers(copy: Copy, inventory: Inventory) -> list[str]:
    """Code in the package's own folders that no installed package lists."""
    strays = []
    for module in copy.modules:
        for file in (copy.site / module).rglob("*"):
            path = file.relative_to(copy.site).as_posix()
            if path not in copy.sizes and is_code(path):
                strays.append(path)
    for other in inventory.current.values():
        if any(path in other.sizes for path in strays):
            return []
    return sorted(strays)


def foreign_builds(inventory: Inventory, used: Sequence[Copy], machine: Host) -> Iterator[Problem]:
    """Packages for another Python than this one, and a Python for another machine than this."""
    host = inventory.host
    foreign = []
    descriptions = []
    for copy in used:
        # conda cross-compiles, and leaves the tags of the machine that did it.
        if copy.is_from_conda:
            continue
        tags = _tags_of(copy)
        if tags and not any(_suits(tag, host) for tag in tags):
            foreign.append(copy)
            descriptions.append(f"{copy} ({tags[0]})")
    if foreign:
        yield problem(
            "other-python",
            python=host.python,
            host=host,
            copies=", ".join(descriptions),
            command=inventory.reinstall(*foreign),
        )
    if host.os == machine.os and host.arch != machine.arch:
        system = {"mac": "macos", "win": "windows"}.get(machine.os, machine.os)
        command = f"uv venv --python cpython-{host.python.number}-{system}-{machine.arch}"
        yield problem("emulated-python", fails=False, host=host, machine=machine, command=command)


def _tags_of(copy: Copy) -> list[Tag]:
    lines = re.findall(r"^Tag: *([\w.]+-[\w.]+-[\w.]+)\s*$", copy.read("WHEEL"), re.MULTILINE)
    tags: list[Tag] = []
    for line in lines:
        tags += parse_tag(line)
    return sorted(tags, key=str)


def _suits(tag: Tag, host: Host) -> bool:
    if tag.abi not in ("none", "abi3", host.python.abi):
        return False
    if tag.platform == "any":
        return True
    fits_system = re.search(_TAG_WORDS.get(host.os, host.os), tag.platform)
    fits_architecture = re.search(_TAG_WORDS.get(host.arch, host.arch), tag.platform)
    return bool(fits_system and fits_architecture)


def hidden_modules(inventory: Inventory, used: Sequence[Copy], folder: Path) -> Iterator[Problem]:
    """Python looks in the working `folder` and on PYTHONPATH before it looks in its own."""
    move = "move" if inventory.host.os == "win" else "mv"
    for place in (folder, *inventory.python_path):
        if place == folder:
            how_to_avoid = "Start Python in another folder."
        else:
            how_to_avoid = f"Run `{inventory.set_variable('PYTHONPATH')}`"
        for copy in used:
            if copy.site == place.resolve():
                continue
            for module in copy.modules:
                path = place / f"{module}.py"
                if is_readable(path):
                    renamed = path.with_name(f"my_{path.name}")
                    advice = f"Rename it: `{quote([move, path, renamed])}`"
                    yield problem("hidden-module", path=path, name=copy, advice=advice)
                elif is_readable(place / module / "__init__.py"):
                    # A checkout may be there on purpose.
                    yield problem(
                        "hidden-module",
                        fails=False,
                        modules=[module],
                        path=place / module,
                        name=copy,
                        advice=how_to_avoid,
                    )


def hidden_libraries(
    inventory: Inventory, used: Sequence[Copy], version_pattern: str
) -> Iterator[Problem]:
    """The loader searches its variable before the folders that a wheel's libraries name."""
    variable = _LIBRARY_PATHS.get(inventory.host.os, "")
    folders = [f for f in inventory.variables.get(variable, "").split(os.pathsep) if f]
    sentences = []
    hiding = set()
    for copy in used:
        libraries = [copy.site / path for path in copy.code if Path(path).name.startswith("lib")]
        for own in libraries:
            holders = [folder for folder in folders if is_readable(Path(folder, own.name))]
            others = [folder for folder in holders if _differs_in_size(Path(folder, own.name), own)]
            if not holders or holders[0] not in others:
                continue
            first = holders[0]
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


def _differs_in_size(other: Path, own: Path) -> bool:
    return own.is_file() and other.stat().st_size != own.stat().st_size


def _version_of(library: Path, like: Copy, pattern: str) -> Version | None:
    """From the name of its real file, from the wheel that it came in, or from its own text."""
    real = library.resolve()
    named = re.search(r"\.so\.(\d+(?:\.\d+){2,})$", real.name)
    if named:
        return Version(named[1])
    project = like.folder.name.partition("-")[0]
    with suppress(OSError, ValueError):
        for site in real.parents[:4]:
            for folder in site.glob(f"{project}-*.dist-info"):
                return Version(folder.stem.partition("-")[2])
        with real.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            stated = re.search(pattern.encode(), data)
            if stated:
                return Version(stated[1].decode())
    return None
