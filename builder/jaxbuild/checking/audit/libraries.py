"""Whether a loader would find, in a wheel, each library and symbol that its binaries need."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from posixpath import basename, dirname, join, normpath

from jaxbuild.checking.audit.binaries import Binaries, Binary
from jaxbuild.checking.audit.elf import is_the_systems
from jaxbuild.checking.audit.findings import AuditIssue, Need
from jaxbuild.support.text import some

_OWN_FOLDER = re.compile(r"(\$ORIGIN|\$\{ORIGIN\}|@loader_path|@executable_path)(?=/|$)")
_C_RUNTIME = re.compile(r"ld-|lib(c|m|dl|rt|pthread|util|gcc_s|stdc\+\+)\.so")
# C++ or camel case: neither Python nor the C runtime, which are always loaded, has such a name.
_FROM_A_LIBRARY = re.compile(r"_Z|[a-z]\w*[A-Z]")
_EXTENSION_NAME = re.compile(r"\.pyd$|\.(abi3t?|cpython-[\w-]+)\.so$")


def needs_of(binaries: Binaries) -> Iterator[Need]:
    own = {path for path, _ in binaries}
    for path, binary in binaries:
        folders = _search_folders(path, binary, binaries, set())
        for library in binary.needs:
            places = _places(library, path, binary, folders)
            if own.isdisjoint(places) and not (binary.os == "linux" and is_the_systems(library)):
                yield Need(binary.os, library, path, places)


def loading_findings(binaries: Binaries) -> list[AuditIssue]:
    culprits: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for path, binary in binaries:
        faults = (*binary.faults, *_module_faults(path, binary), *_lost(path, binary, binaries))
        for text in (*faults, *binary.cautions):
            culprits[text, text in faults].append(path)
    return [
        AuditIssue("loading", f"{some(paths)}: {text}", fails)
        for (text, fails), paths in culprits.items()
    ]


def _places(library: str, path: str, binary: Binary, folders: Sequence[str]) -> list[str]:
    if place := _beside(path, library):
        return [place]
    name = library.removeprefix("@rpath/")
    searched = name != library if binary.os == "mac" else "/" not in library
    return sorted({normpath(join(f, name)) for f in folders if searched})


def _search_folders(path: str, binary: Binary, binaries: Binaries, seen: set[str]) -> list[str]:
    """A library also gets what was found by the binaries that load it."""
    if binary.os == "win":
        return [dirname(path)]
    folders = [folder for entry in binary.search_paths if (folder := _beside(path, entry))]
    seen.add(path)
    for other, loader in binaries:
        if other not in seen and _loads(loader, path):
            folders += _search_folders(other, loader, binaries, seen)
    return folders


def _beside(path: str, entry: str) -> str | None:
    """The installed path of an entry that starts from the binary's own folder."""
    match = _OWN_FOLDER.match(entry)
    folder = dirname(path) or "."
    return normpath(folder + entry[match.end() :]) if match else None


def _loads(loader: Binary, path: str) -> bool:
    return any(_is_named(path, library) for library in loader.needs)


def _is_named(path: str, library: str) -> bool:
    return basename(path).lower() == basename(library).lower()


def _entry_functions(binary: Binary) -> set[str]:
    return {name for name in binary.exports or () if name.startswith(("PyInit_", "PyModExport_"))}


def _module_faults(path: str, binary: Binary) -> Iterator[str]:
    """Python calls the function that is named for an extension module's file."""
    module = basename(path).partition(".")[0]
    module = basename(dirname(path)) if module == "__init__" else module
    functions = _entry_functions(binary)
    is_library = module.startswith("lib") or path.lower().endswith(".dll")
    if functions & {f"PyInit_{module}", f"PyModExport_{module}"}:
        if not path.endswith(".pyd" if binary.os == "win" else ".so") and not is_library:
            yield "is an extension module with a suffix that Python does not import there"
        return
    is_module = _EXTENSION_NAME.search(path) or (functions and not is_library)
    if is_module and binary.exports is not None and not binary.is_program:
        yield f"cannot be imported: it has no PyInit_{module}"


def _lost(path: str, binary: Binary, binaries: Binaries) -> Iterator[str]:
    """Symbols that only the wheel's own libraries could give it, and that they lack."""
    for library, wanted in binary.imports.items():
        if library:
            givers = [other for name, other in binaries if _is_named(name, library)]
        else:
            wanted = frozenset(filter(_FROM_A_LIBRARY.match, wanted))
            whole = wanted and _is_bound_within(path, binary, binaries)
            givers = [other for _, other in binaries] if whole else []
        if givers and all(giver.exports is not None for giver in givers):
            lost = sorted(wanted.difference(*(giver.exports or () for giver in givers)))
            if lost:
                yield f"needs {some(lost)}, which {library or 'every library'} in the wheel lacks"


def _is_bound_within(path: str, binary: Binary, binaries: Binaries) -> bool:
    """Whether Python binds all its symbols on import, with no library from elsewhere to help."""
    imported = _entry_functions(binary) or any(_loads(other, path) for _, other in binaries)
    needs = {library for _, other in binaries for library in other.needs}
    outside = [n for n in needs if not any(_is_named(name, n) for name, _ in binaries)]
    return bool(imported) and all(map(_C_RUNTIME.match, outside))
