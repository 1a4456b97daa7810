"""Editing how a macOS binary is linked, with lief."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import lief

from jaxbuild.making.conda.bundle import Linkage, Relinking
from jaxbuild.tools.wheels.limits import Damaged

MAGIC = b"\xcf\xfa\xed\xfe"
EDITS = """\
- The bundled libraries have new names, and every binary has new search paths that find them.
- Code signatures, which those changes would break, are removed.
"""

_OWN_NAME = lief.MachO.LoadCommand.TYPE.ID_DYLIB
_SYSTEM = ("/usr/lib/", "/System/")

lief.disable_leak_warning()  # Otherwise its bindings print a report when Python exits.


def linkage_of(path: Path) -> Linkage:
    with _opened(path, lief.MachO.ParserConfig.quick) as binary:
        needs = tuple(library.name for library in _needs(binary))
        return Linkage(needs, _oldest_macos(binary))


def _oldest_macos(binary: lief.MachO.Binary) -> tuple[int, int]:
    if binary.build_version:
        version = binary.build_version.minos
    elif binary.version_min:
        version = binary.version_min.version
    else:
        return 0, 0
    return version[0], version[1]


def relink(path: Path, relinking: Relinking) -> None:
    with _opened(path, lief.MachO.ParserConfig.deep) as binary:
        for library in _needs(binary):
            name = relinking.bundled.get(library.name, posixpath.basename(library.name))
            library.name = f"@rpath/{name}"
        for library in binary.libraries:
            if library.command == _OWN_NAME and relinking.own_name:
                library.name = f"@rpath/{relinking.own_name}"
        binary.remove(lief.MachO.LoadCommand.TYPE.RPATH)
        for folder in relinking.folders:
            command = lief.MachO.RPathCommand.create(f"@loader_path/{folder}".removesuffix("/."))
            assert command
            binary.add(command)
        # An Intel Mac loads a library with no signature, but not one with a wrong signature.
        binary.remove_signature()
        binary.write(path)
    with _opened(path, lief.MachO.ParserConfig.deep) as binary:
        is_sound, problem = lief.MachO.check_layout(binary)
        if not is_sound:
            raise Damaged(f"macOS would refuse the result ({problem})")


def _needs(binary: lief.MachO.Binary) -> list[lief.MachO.DylibCommand]:
    return [
        library
        for library in binary.libraries
        if library.command != _OWN_NAME and not library.name.startswith(_SYSTEM)
    ]


@contextmanager
def _opened(path: Path, config: lief.MachO.ParserConfig) -> Iterator[lief.MachO.Binary]:
    with lief.logging.level_scope(lief.logging.LEVEL.OFF):
        fat = lief.MachO.parse(path, config)
        binary = None if fat is None else fat.at(0)
        if binary is None:
            raise Damaged("it is cut short or damaged")
        if binary.header.cpu_type != lief.MachO.Header.CPU_TYPE.X86_64:
            raise Damaged("it is for Apple silicon, whose binaries jaxbuild cannot sign")
        yield binary
