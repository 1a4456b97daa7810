"""Editing how a Linux binary is linked, in place.

patchelf and lief each need about 600 MB of memory for jaxlib's largest library. patchelf also
does not run on every host, and cannot change a symbol's binding or version. Here nothing moves:
a new segment at the end of the file holds the tables that have to grow.
"""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_D_TAG as TAGS
from elftools.elf.hash import ELFHashTable

from jaxbuild.making.conda.bundle import Linkage, Relinking
from jaxbuild.tools.wheels.limits import Damaged

MAGIC = b"\x7fELF"
EDITS = """\
- The bundled libraries have new names, and every binary has new search paths that find them.
- Symbols with the binding GNU_UNIQUE are now weak.
- The symbol versions of the bundled GCC and OpenSSL libraries begin with "BUNDLED.".
- No binary asks for an executable stack.
"""

_GLIBC = re.compile(r"ld-linux|ld64\.so|lib(c|m|mvec|dl|rt|pthread|util|resolv|anl)\.so\.")
# The loader gives a symbol to the first library in the process that has its name and version,
# whatever the file is called. zlib is not here: it has no version for most of its symbols, so new
# versions for the rest would split one stream's calls between two copies.
_PRIVATE_VERSIONS = re.compile(r"(GLIBCXX|CXXABI|GCC|OPENSSL)_")
_PRIVATE = "BUNDLED."

_DYNAMIC = struct.Struct("<qQ")
_SYMBOL_SIZE, _SYMBOL_INFO = 24, 4
_WEAK, _UNIQUE = 2, 10
_LARGEST_PAGE = 1 << 16


def linkage_of(path: Path) -> Linkage:
    with _opened(path, "rb") as elf:
        oldest_glibc = (0, 0)
        for _, _, versions in elf.version_needs():
            for _, version in versions:
                match = re.match(r"GLIBC_(\d+)\.(\d+)", elf.string(version["vna_name"]))
                if match:
                    oldest_glibc = max(oldest_glibc, (int(match[1]), int(match[2])))
        needs = [elf.string(value) for tag, value in elf.tags if tag == TAGS["DT_NEEDED"]]
        others = tuple(name for name in needs if not _GLIBC.match(name))
        return Linkage(others, oldest_glibc)


def relink(path: Path, relinking: Relinking) -> None:
    with _opened(path, "r+b") as elf:
        _rename_libraries(elf, relinking)
        _weaken_unique_symbols(elf)
        _privatise_versions(elf, relinking)
        elf.search_in([f"$ORIGIN/{folder}".removesuffix("/.") for folder in relinking.folders])
        for segment in elf.segments:
            if segment["p_type"] == "PT_GNU_STACK":
                segment["p_flags"] &= ~P_FLAGS.PF_X
        elf.save()


def _rename_libraries(elf: "_Elf", relinking: Relinking) -> None:
    for index, (tag, value) in enumerate(elf.tags):
        if tag != TAGS["DT_NEEDED"]:
            continue
        name = relinking.bundled.get(elf.string(value))
        if name:
            elf.tags[index] = tag, elf.add_string(name)
    if relinking.own_name:
        elf.set_tag("DT_SONAME", elf.add_string(relinking.own_name))
    for offset, library, _ in elf.version_needs():
        name = relinking.bundled.get(elf.string(library["vn_file"]))
        if name:
            library["vn_file"] = elf.add_string(name)
            elf.write(offset, elf.structs.Elf_Verneed.build(library))


def _weaken_unique_symbols(elf: "_Elf") -> None:
    """The loader keeps one copy of a unique symbol for the whole process.

    Two copies of libstdc++ would then share the numbers of their locale facets, but not the facets.
    """
    translation = bytes(_weak_if_unique(info) for info in range(256))
    for _, section in elf.sections_of("SHT_DYNSYM"):
        table = bytearray(elf.read(section["sh_offset"], section["sh_size"]))
        infos = slice(_SYMBOL_INFO, None, _SYMBOL_SIZE)
        table[infos] = table[infos].translate(translation)
        elf.write(section["sh_offset"], table)


def _weak_if_unique(info: int) -> int:
    """A symbol's `st_info` has its binding in the upper four bits, and its type in the lower."""
    binding, kind = divmod(info, 16)
    if binding == _UNIQUE:
        binding = _WEAK
    return binding * 16 + kind


def _privatise_versions(elf: "_Elf", relinking: Relinking) -> None:
    """Otherwise a libstdc++ that was loaded with RTLD_GLOBAL would answer for the bundled one."""

    def renamed(old: int) -> tuple[int, int]:
        name = elf.string(old)
        if _PRIVATE_VERSIONS.match(name):
            name = _PRIVATE + name
        return elf.add_string(name), ELFHashTable.elf_hash(name)

    for _, library, versions in elf.version_needs():
        if elf.string(library["vn_file"]) in relinking.bundled.values():
            for offset, version in versions:
                version["vna_name"], version["vna_hash"] = renamed(version["vna_name"])
                elf.write(offset, elf.structs.Elf_Vernaux.build(version))
    if not relinking.own_name:
        return
    for offset, version, names in elf.version_definitions():
        # The first name is the version's own, and any others are of those that it extends.
        for place, name in reversed(names):
            name["vda_name"], version["vd_hash"] = renamed(name["vda_name"])
            elf.write(place, elf.structs.Elf_Verdaux.build(name))
        elf.write(offset, elf.structs.Elf_Verdef.build(version))


@contextmanager
def _opened(path: Path, mode: str) -> Iterator["_Elf"]:
    with path.open(mode) as stream:
        try:
            yield _Elf(stream)
        except (ELFError, struct.error, ValueError) as error:
            raise Damaged("it is cut short or damaged") from error


_Located = tuple[int, Any]
"""A structure, after its offset in the file."""


class _Elf:
    """The tables that say how a file is linked. `save` writes those that have to grow."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        elf = ELFFile(stream)
        if elf.elfclass != 64 or not elf.little_endian:
            raise Damaged("it is not a 64-bit, little-endian binary")
        self.structs: Any = elf.structs
        self._header: Any = elf.header
        self.segments: list[Any] = [segment.header for segment in elf.iter_segments()]
        self._sections: list[_Located] = [
            (elf["e_shoff"] + index * elf["e_shentsize"], section.header)
            for index, section in enumerate(elf.iter_sections())
        ]
        self.tags: list[tuple[int, int]] = []
        self._strings = bytearray()
        for _, dynamic in self.sections_of("SHT_DYNAMIC"):
            tags = _DYNAMIC.iter_unpack(self.read(dynamic["sh_offset"], dynamic["sh_size"]))
            self.tags = [(tag, value) for tag, value in tags if tag != TAGS["DT_NULL"]]
            _, strings = self._sections[dynamic["sh_link"]]
            self._strings += self.read(strings["sh_offset"], strings["sh_size"])
        self._added: dict[str, int] = {}

    def read(self, offset: int, size: int) -> bytes:
        self._stream.seek(offset)
        return self._stream.read(size)

    def write(self, offset: int, data: bytes | bytearray) -> None:
        self._stream.seek(offset)
        self._stream.write(data)

    def sections_of(self, kind: str) -> list[_Located]:
        return [(offset, header) for offset, header in self._sections if header["sh_type"] == kind]

    def string(self, index: int) -> str:
        return self._strings[index : self._strings.index(0, index)].decode()

    def add_string(self, text: str) -> int:
        if text not in self._added:
            self._added[text] = len(self._strings)
            self._strings += text.encode() + b"\0"
        return self._added[text]

    def set_tag(self, name: str, value: int | None) -> None:
        self.tags = [entry for entry in self.tags if entry[0] != TAGS[name]]
        if value is not None:
            self.tags.append((TAGS[name], value))

    def search_in(self, folders: list[str]) -> None:
        """Unlike DT_RUNPATH, DT_RPATH comes before the user's LD_LIBRARY_PATH."""
        self.set_tag("DT_RUNPATH", None)
        search_path = self.add_string(":".join(folders)) if folders else None
        self.set_tag("DT_RPATH", search_path)

    def version_needs(self) -> list[tuple[int, Any, list[_Located]]]:
        structs = self.structs
        return self._versions("SHT_GNU_verneed", "vn", structs.Elf_Verneed, structs.Elf_Vernaux)

    def version_definitions(self) -> list[tuple[int, Any, list[_Located]]]:
        structs = self.structs
        return self._versions("SHT_GNU_verdef", "vd", structs.Elf_Verdef, structs.Elf_Verdaux)

    def _versions(
        self, kind: str, field: str, outer: Any, inner: Any
    ) -> list[tuple[int, Any, list[_Located]]]:
        """Both tables are a chain of entries, each with a chain of its own."""
        entries = []
        for _, section in self.sections_of(kind):
            for offset, entry in self._chain(outer, section["sh_offset"], f"{field}_next"):
                own_chain = self._chain(inner, offset + entry[f"{field}_aux"], f"{field}a_next")
                entries.append((offset, entry, own_chain))
        return entries

    def _chain(self, structure: Any, offset: int, link: str) -> list[_Located]:
        entries: list[_Located] = []
        while True:
            entry = structure.parse(self.read(offset, structure.sizeof()))
            entries.append((offset, entry))
            if entry[link] == 0:
                return entries
            offset += entry[link]

    def save(self) -> None:
        """Append a segment with the program headers, the dynamic section and its strings."""
        if not self.tags:
            return  # It is linked statically.
        loads = [segment for segment in self.segments if segment["p_type"] == "PT_LOAD"]
        page = min(max(load["p_align"] for load in loads), _LARGEST_PAGE)
        # Old kernels find a program's headers only if all of it has one shift from file to memory.
        shift = loads[0]["p_vaddr"] - loads[0]["p_offset"]
        used = max(load["p_vaddr"] + load["p_memsz"] - shift for load in loads)
        start = max(used, self._stream.seek(0, os.SEEK_END))
        start += -start % page  # Up to the next page.
        added = loads[-1].copy()
        self.segments.insert(self.segments.index(loads[-1]) + 1, added)
        dynamic = start + len(self.segments) * self.structs.Elf_Phdr.sizeof()
        strings = dynamic + (len(self.tags) + 1) * _DYNAMIC.size
        end = strings + len(self._strings)
        self.set_tag("DT_STRTAB", strings + shift)
        self.set_tag("DT_STRSZ", len(self._strings))

        added.update({"p_flags": P_FLAGS.PF_R | P_FLAGS.PF_W, "p_align": page})
        spans = {"PT_PHDR": (start, dynamic), "PT_DYNAMIC": (dynamic, strings)}
        for segment in self.segments:
            if segment is added:
                first, last = start, end
            elif segment["p_type"] in spans:
                first, last = spans[segment["p_type"]]
            else:
                continue
            segment["p_offset"] = first
            segment["p_vaddr"] = segment["p_paddr"] = first + shift
            segment["p_filesz"] = segment["p_memsz"] = last - first
        (dynamic_section,) = self.sections_of("SHT_DYNAMIC")
        strings_section = self._sections[dynamic_section[1]["sh_link"]]
        moved = ((dynamic_section, dynamic, strings), (strings_section, strings, end))
        for (offset, section), first, last in moved:
            section.update({"sh_offset": first, "sh_addr": first + shift, "sh_size": last - first})
            self.write(offset, self.structs.Elf_Shdr.build(section))
        self._header.update({"e_phoff": start, "e_phnum": len(self.segments)})
        self.write(0, self.structs.Elf_Ehdr.build(self._header))
        self.write(start, b"".join(map(self.structs.Elf_Phdr.build, self.segments)))
        tags = [*self.tags, (TAGS["DT_NULL"], 0)]
        self.write(dynamic, b"".join(_DYNAMIC.pack(tag, value) for tag, value in tags))
        self.write(strings, self._strings)
