"""Whether a loader would find, in a wheel, each library and symbol that its binaries need.

On Linux and macOS, a library must be where the binary's search path leads. On Windows, a DLL counts
as bundled wherever it is in the set, since a package can load it first.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from posixpath import basename, dirname, join, normpath

from jaxbuild.checking.audit.binaries import Binaries, Binary
from jaxbuild.checking.audit.elf import is_the_systems
from jaxbuild.checking.audit.findings import AuditIssue, Need
from jaxbuild.support.wording import some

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
            if not own.isdisjoint(places):
                continue
            if binary.os == "linux" and is_the_systems(library):
                continue
            yield Need(binary.os, library, path, places)


def loading_findings(binaries: Binaries) -> list[AuditIssue]:
    culprits: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for path, binary in binaries:
        faults = list(binary.faults)
        faults += _module_faults(path, binary)
        faults += _missing_symbols(path, binary, binaries)
        for text in faults:
            culprits[text, True].append(path)
        for text in binary.cautions:
            culprits[text, False].append(path)
    findings = []
    for (text, fails), paths in culprits.items():
        findings.append(AuditIssue("loading", f"{some(paths)}: {text}", fails))
    return findings


def _places(library: str, path: str, binary: Binary, folders: Sequence[str]) -> list[str]:
    place = _beside(path, library)
    if place:
        return [place]
    is_searched_for = library.startswith("@rpath/") if binary.os == "mac" else "/" not in library
    if not is_searched_for:
        return []
    name = library.removeprefix("@rpath/")
    return sorted({normpath(join(folder, name)) for folder in folders})


def _search_folders(path: str, binary: Binary, binaries: Binaries, seen: set[str]) -> list[str]:
    """A library also gets what was found by the binaries that load it."""
    if binary.os == "win":
        return [dirname(path)]
    folders = []
    for entry in binary.search_paths:
        folder = _beside(path, entry)
        if folder:
            folders.append(folder)
    seen.add(path)
    for other, loader in binaries:
        if other not in seen and _loads(loader, path):
            folders += _search_folders(other, loader, binaries, seen)
    return folders


def _beside(path: str, entry: str) -> str | None:
    """The installed path of an entry that starts from the binary's own folder."""
    match = _OWN_FOLDER.match(entry)
    if not match:
        return None
    folder = dirname(path) or "."
    return normpath(folder + entry[match.end() :])


def _loads(loader: Binary, path: str) -> bool:
    return any(_is_named(path, library) for library in loader.needs)


def _is_named(path: str, library: str) -> bool:
    return basename(path).lower() == basename(library).lower()


def _entry_functions(binary: Binary) -> set[str]:
    if binary.exports is None:
        return set()
    return {name for name in binary.exports if name.startswith(("PyInit_", "PyModExport_"))}


def _module_faults(path: str, binary: Binary) -> Iterator[str]:
    """Python calls the function that is named for an extension module's file."""
    module = basename(path).partition(".")[0]
    if module == "__init__":
        module = basename(dirname(path))
    functions = _entry_functions(binary)
    is_library = module.startswith("lib") or path.lower().endswith(".dll")
    if functions & {f"PyInit_{module}", f"PyModExport_{module}"}:
        suffix = ".pyd" if binary.os == "win" else ".so"
        if not path.endswith(suffix) and not is_library:
            yield "is an extension module with a suffix that Python does not import there"
        return
    if binary.exports is None or binary.is_program:
        return
    is_named_as_a_module = _EXTENSION_NAME.search(path) is not None
    is_another_module = len(functions) > 0 and not is_library
    if is_named_as_a_module or is_another_module:
        yield f"cannot be imported: it has no PyInit_{module}"


def _missing_symbols(path: str, binary: Binary, binaries: Binaries) -> Iterator[str]:
    """Symbols that only the wheel's own libraries could give it, and that they lack."""
    for library, wanted in binary.imports.items():
        if library:
            givers = [other for name, other in binaries if _is_named(name, library)]
        else:
            wanted = frozenset(filter(_FROM_A_LIBRARY.match, wanted))
            if not wanted or not _is_bound_within(path, binary, binaries):
                continue
            givers = [other for _, other in binaries]
        exports = [giver.exports for giver in givers if giver.exports is not None]
        if not givers or len(exports) < len(givers):
            continue
        missing = sorted(wanted.difference(*exports))
        if missing:
            yield f"needs {some(missing)}, which {library or 'every library'} in the wheel lacks"


def _is_bound_within(path: str, binary: Binary, binaries: Binaries) -> bool:
    """Whether Python binds all its symbols on import, with no library from elsewhere to help."""
    if not _entry_functions(binary) and not any(_loads(other, path) for _, other in binaries):
        return False
    needs: set[str] = set()
    for _, other in binaries:
        needs.update(other.needs)
    for library in needs:
        is_bundled = any(_is_named(name, library) for name, _ in binaries)
        if not is_bundled and not _C_RUNTIME.match(library):
            return False
    return True
