"""Windows (PE) and macOS (Mach-O) binaries, read by lief."""

import struct
from typing import IO

import lief

from jaxbuild.checking.audit.binaries import Binary, Unreadable, gpu_code_in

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
        raise Unreadable("cut short")
    tables = _parse_pe(_only_tables(stream, headers, outline))
    sections = [(str(s.name), s.offset, s.size) for s in outline.sections]
    machine = outline.header.machine
    export = tables.get_export()
    binary = Binary(
        os="win",
        arch=_PE_ARCHITECTURES.get(int(getattr(machine, "value", machine)), str(machine)),
        is_program=not outline.header.has_characteristic(lief.PE.Header.CHARACTERISTICS.DLL),
        needs=tuple(str(library.name) for library in tables.imports),
        exports=frozenset(str(entry.name) for entry in (export.entries if export else ())),
        imports={
            str(library.name): frozenset(str(e.name) for e in library.entries if not e.is_ordinal)
            for library in tables.imports
        },
        gpu_code=gpu_code_in(stream, sections),
    )
    return [binary]


def _parse_pe(data: bytes) -> lief.PE.Binary:
    config = lief.PE.ParserConfig()
    config.parse_signature = config.parse_rsrc = config.parse_reloc = False
    if (binary := lief.PE.parse(data, config)) is None:
        raise Unreadable("cut short or damaged")
    return binary


def _only_tables(stream: IO[bytes], headers: bytes, outline: lief.PE.Binary) -> bytes:
    """A copy with each section cut down to what lies around the import and export tables.

    lief holds a file in memory twice over, and a library can be gigabytes long.
    """
    kinds = lief.PE.DataDirectory.TYPES
    directories = [outline.data_directory(k) for k in (kinds.IMPORT_TABLE, kinds.EXPORT_TABLE)]
    tables = [edge for d in directories if d for edge in (d.rva, d.rva + d.size - 1)]
    position = outline.dos_header.addressof_new_exeheader + _FILE_HEADER_SIZE
    position += outline.header.sizeof_optional_header + _SECTION_NAME_SIZE
    copy = bytearray(headers.ljust(_HEADERS, b"\0"))
    for index, section in enumerate(outline.sections):
        address, length = section.virtual_address, section.sizeof_raw_data
        inside = [table - address for table in tables if 0 <= table - address < length]
        # lief rounds a section's address down to a page.
        start = max(min(inside) - _AROUND_A_TABLE, 0) & -_HEADERS if inside else 0
        length = min(max(inside) + _AROUND_A_TABLE, length) - start if inside else 0
        place = (length, address + start, length, len(copy) if length else 0)
        struct.pack_into("<4L", copy, position + index * _SECTION_SIZE, *place)
        stream.seek(section.pointerto_raw_data + start)
        copy += stream.read(length).ljust(length + -length % _HEADERS, b"\0")
    return bytes(copy)


def read_macho(stream: IO[bytes], size: int) -> list[Binary]:
    """One for each architecture of a universal binary."""
    magic, count = struct.unpack(">4sL", stream.read(8))
    slices = [(0, size)]
    if magic == _FAT_MAGIC:
        slices = [_FAT_ENTRY.unpack(stream.read(_FAT_ENTRY.size)) for _ in range(count)]
    parsed = [(_parse_macho(stream, start), min(length, size - start)) for start, length in slices]
    kinds = lief.MachO.Header.FILE_TYPE
    return [
        _describe_macho(m, length) for m, length in parsed if m.header.file_type != kinds.OBJECT
    ]


def _parse_macho(stream: IO[bytes], start: int) -> lief.MachO.Binary:
    stream.seek(start)
    fat = lief.MachO.parse(stream.read(_LOAD_COMMANDS), lief.MachO.ParserConfig.quick)
    if fat is None or (binary := fat.at(0)) is None:
        raise Unreadable("cut short or damaged")
    return binary


def _describe_macho(macho: lief.MachO.Binary, size: int) -> Binary:
    cut = any(segment.file_offset + segment.file_size > size for segment in macho.segments)
    if cut or not len(macho.segments) or len(macho.commands) < macho.header.nb_cmds:
        raise Unreadable("cut short or damaged")
    kinds = lief.MachO.LoadCommand.TYPE
    cpu = str(macho.header.cpu_type).rpartition(".")[2]
    optional = (kinds.ID_DYLIB, kinds.LOAD_WEAK_DYLIB)
    built, oldest = macho.build_version, macho.version_min
    unsigned = cpu == "ARM64" and not macho.has_code_signature
    return Binary(
        os="mac",
        arch=_MACHO_ARCHITECTURES.get(cpu, cpu.lower()),
        is_program=macho.header.file_type == lief.MachO.Header.FILE_TYPE.EXECUTE,
        needs=tuple(lib.name for lib in macho.libraries if lib.command not in optional),
        search_paths=tuple(rpath.path for rpath in macho.rpaths),
        oldest_macos=tuple((built.minos if built else oldest.version if oldest else [])[:2]),
        faults=("has no signature, which Apple silicon requires",) if unsigned else (),
    )
