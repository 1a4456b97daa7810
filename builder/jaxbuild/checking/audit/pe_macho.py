"""Windows (PE) and macOS (Mach-O) binaries, read by lief."""

import struct
from typing import IO

import lief

from jaxbuild.checking.audit.binaries import Binary, gpu_code_in
from jaxbuild.tools.wheels.limits import Damaged

_PE_ARCHITECTURES = {0x8664: "x86_64", 0xAA64: "aarch64", 0x14C: "i686"}
_HEADERS = 1 << 16
_AROUND_A_TABLE = 8 << 20
_SECTION_SIZE, _SECTION_NAME_SIZE, _FILE_HEADER_SIZE = 40, 8, 24
_FAT_MAGIC = b"\xca\xfe\xba\xbe"
_MACHO_ARCHITECTURES = {"X86_64": "x86_64", "ARM64": "aarch64"}
_FAT_ENTRY = struct.Struct(">8x2L4x")  # Offset and size.
# lief would hold a whole file three times over, and the load commands come first.
_LOAD_COMMANDS = 1 << 20

# It would complain of each part that we leave out.
lief.logging.disable()
# Its bindings would list, at exit, each of their own types that Python has not freed.
lief.disable_leak_warning()


def read_pe(stream: IO[bytes], size: int) -> list[Binary]:
    headers = stream.read(_HEADERS)
    outline = _parse_pe(headers)
    if any(s.pointerto_raw_data + s.sizeof_raw_data > size for s in outline.sections):
        raise Damaged("cut short")
    tables = _parse_pe(_only_tables(stream, headers, outline))
    sections = [(str(s.name), s.offset, s.size) for s in outline.sections]
    machine = outline.header.machine
    export = tables.get_export()
    exported = export.entries if export else ()
    imports: dict[str | None, frozenset[str]] = {}
    for library in tables.imports:
        names = [str(entry.name) for entry in library.entries if not entry.is_ordinal]
        imports[str(library.name)] = frozenset(names)
    binary = Binary(
        os="win",
        arch=_PE_ARCHITECTURES.get(int(getattr(machine, "value", machine)), str(machine)),
        is_program=not outline.header.has_characteristic(lief.PE.Header.CHARACTERISTICS.DLL),
        needs=tuple(str(library.name) for library in tables.imports),
        exports=frozenset(str(entry.name) for entry in exported),
        imports=imports,
        gpu_code=gpu_code_in(stream, sections),
    )
    return [binary]


def _parse_pe(data: bytes) -> lief.PE.Binary:
    config = lief.PE.ParserConfig()
    config.parse_signature = config.parse_rsrc = config.parse_reloc = False
    binary = lief.PE.parse(data, config)
    if binary is None:
        raise Damaged("cut short or damaged")
    return binary


def _only_tables(stream: IO[bytes], headers: bytes, outline: lief.PE.Binary) -> bytes:
    """A copy with each section cut down to what lies around the import and export tables.

    lief holds a file in memory twice over, and a library can be gigabytes long.
    """
    kinds = lief.PE.DataDirectory.TYPES
    table_edges = []
    for kind in (kinds.IMPORT_TABLE, kinds.EXPORT_TABLE):
        directory = outline.data_directory(kind)
        if directory:
            table_edges += [directory.rva, directory.rva + directory.size - 1]
    position = outline.dos_header.addressof_new_exeheader + _FILE_HEADER_SIZE
    position += outline.header.sizeof_optional_header + _SECTION_NAME_SIZE
    copy = bytearray(headers.ljust(_HEADERS, b"\0"))
    for index, section in enumerate(outline.sections):
        start, length = _part_to_keep(section, table_edges)
        offset = len(copy) if length else 0
        place = (length, section.virtual_address + start, length, offset)
        struct.pack_into("<4L", copy, position + index * _SECTION_SIZE, *place)
        stream.seek(section.pointerto_raw_data + start)
        padding = -length % _HEADERS
        copy += stream.read(length).ljust(length + padding, b"\0")
    return bytes(copy)


def _part_to_keep(section: lief.PE.Section, table_edges: list[int]) -> tuple[int, int]:
    """The start and the length of what lies around those addresses within the section."""
    offsets = [edge - section.virtual_address for edge in table_edges]
    inside = [offset for offset in offsets if 0 <= offset < section.sizeof_raw_data]
    if not inside:
        return 0, 0
    start = max(min(inside) - _AROUND_A_TABLE, 0)
    start -= start % _HEADERS  # lief rounds a section's address down to a page.
    end = min(max(inside) + _AROUND_A_TABLE, section.sizeof_raw_data)
    return start, end - start


def read_macho(stream: IO[bytes], size: int) -> list[Binary]:
    """One for each architecture of a universal binary."""
    magic, count = struct.unpack(">4sL", stream.read(8))
    slices = [(0, size)]
    if magic == _FAT_MAGIC:
        slices = [_FAT_ENTRY.unpack(stream.read(_FAT_ENTRY.size)) for _ in range(count)]
    binaries = []
    for start, length in slices:
        macho = _parse_macho(stream, start)
        if macho.header.file_type != lief.MachO.Header.FILE_TYPE.OBJECT:
            binaries.append(_describe_macho(macho, min(length, size - start)))
    return binaries


def _parse_macho(stream: IO[bytes], start: int) -> lief.MachO.Binary:
    stream.seek(start)
    fat = lief.MachO.parse(stream.read(_LOAD_COMMANDS), lief.MachO.ParserConfig.quick)
    binary = None if fat is None else fat.at(0)
    if binary is None:
        raise Damaged("cut short or damaged")
    return binary


def _describe_macho(macho: lief.MachO.Binary, size: int) -> Binary:
    cut = any(segment.file_offset + segment.file_size > size for segment in macho.segments)
    if cut or len(macho.segments) == 0 or len(macho.commands) < macho.header.nb_cmds:
        raise Damaged("cut short or damaged")
    kinds = lief.MachO.LoadCommand.TYPE
    cpu = str(macho.header.cpu_type).rpartition(".")[2]
    optional = (kinds.ID_DYLIB, kinds.LOAD_WEAK_DYLIB)
    faults = []
    if cpu == "ARM64" and not macho.has_code_signature:
        faults.append("has no signature, which Apple silicon requires")
    return Binary(
        os="mac",
        arch=_MACHO_ARCHITECTURES.get(cpu, cpu.lower()),
        is_program=macho.header.file_type == lief.MachO.Header.FILE_TYPE.EXECUTE,
        needs=tuple(lib.name for lib in macho.libraries if lib.command not in optional),
        search_paths=tuple(rpath.path for rpath in macho.rpaths),
        oldest_macos=_oldest_macos(macho),
        faults=tuple(faults),
    )


def _oldest_macos(macho: lief.MachO.Binary) -> tuple[int, ...]:
    if macho.build_version:
        return tuple(macho.build_version.minos[:2])
    if macho.version_min:
        return tuple(macho.version_min.version[:2])
    return ()
