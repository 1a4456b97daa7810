"""Linux binaries, and what every Linux of a given glibc provides for them.

They are read as auditwheel reads them: in place, where lief would load them whole.
"""

import re
import struct
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import IO, Any

from auditwheel.architecture import Architecture
from auditwheel.elfutils import elf_find_versioned_symbols
from auditwheel.libc import Libc
from auditwheel.policy import Policy, WheelPolicies
from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from jaxbuild.checking.audit.binaries import Binary, gpu_code_in
from jaxbuild.tools.wheels.limits import Damaged

_ARCHITECTURES = {
    "EM_386": "i686",
    "EM_ARM": "armv7l",
    "EM_PPC64": "ppc64le",
    "EM_RISCV": "riscv64",
    "EM_S390": "s390x",
}
_ACCELERATORS = ("EM_CUDA", "EM_AMDGPU")
_UNVERSIONED = ("VER_NDX_LOCAL", "VER_NDX_GLOBAL")
_SMALLEST_PAGE, _LARGEST_ARM_PAGE = 1 << 12, 1 << 16
_ALIASES = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
_LOADER_OR_MUSL = re.compile(r"ld-linux|ld64\.so|ld-musl|libc\.musl|libc\.so$")


def read_elf(stream: IO[bytes], size: int) -> list[Binary]:
    """Nothing for an object file or a GPU's code, which no loader of the system sees."""
    try:
        elf = ELFFile(stream)
        if elf["e_type"] not in ("ET_DYN", "ET_EXEC") or elf["e_machine"] in _ACCELERATORS:
            return []
        return [_describe(elf, size)]
    except (ELFError, AssertionError, AttributeError) as error:
        raise Damaged("cut short or damaged") from error


def gpu_code_of(path: Path) -> frozenset[str]:
    """It reads only headers, so it is quick even for a library of a gigabyte."""
    try:
        with path.open("rb") as stream:
            return _gpu_code(ELFFile(stream))
    except (ELFError, struct.error) as error:
        raise Damaged("cut short or damaged") from error


def _gpu_code(elf: ELFFile) -> frozenset[str]:
    sections = [(s.name, s["sh_offset"], s["sh_size"]) for s in elf.iter_sections("SHT_PROGBITS")]
    return gpu_code_in(elf.stream, sections)


def _describe(elf: ELFFile, size: int) -> Binary:
    segments: list[Any] = list(elf.iter_segments())
    loaded = [segment for segment in segments if segment["p_type"] == "PT_LOAD"]
    if any(segment["p_offset"] + segment["p_filesz"] > size for segment in loaded):
        raise Damaged("cut short")
    tags = []
    for segment in segments:
        if segment["p_type"] == "PT_DYNAMIC":
            tags += segment.iter_tags()

    def values(name: str) -> tuple[str, ...]:
        return tuple(getattr(tag, name) for tag in tags if tag["d_tag"] == f"DT_{name.upper()}")

    machine = str(elf["e_machine"])
    arch = _ARCHITECTURES.get(machine, machine.removeprefix("EM_").lower())
    exports, imports = _symbols(elf)
    has_loader = any(segment["p_type"] == "PT_INTERP" for segment in segments)
    is_program = elf["e_type"] == "ET_EXEC" or (has_loader and not values("soname"))
    search_paths = values("runpath") or values("rpath")
    return Binary(
        os="linux",
        arch=arch,
        is_program=is_program,
        needs=values("needed"),
        search_paths=tuple(":".join(search_paths).split(":")),
        exports=exports,
        imports={None: imports},
        symbol_versions=frozenset(version for _, version in elf_find_versioned_symbols(elf)),
        gpu_code=_gpu_code(elf),
        executable_stack=_asks_for_executable_stack(segments),
        faults=tuple(_faults(loaded)),
        cautions=tuple(_cautions(arch, segments)),
    )


def _symbols(elf: ELFFile) -> tuple[frozenset[str] | None, frozenset[str]]:
    """What it defines, and what it must find with no version to name the library that has it."""
    table: Any = elf.get_section_by_name(".dynsym")
    versions: Any = elf.get_section_by_name(".gnu.version")
    if table is None:
        return None, frozenset()
    exports, imports = set(), set()
    for index, symbol in enumerate(table.iter_symbols()):
        if symbol["st_shndx"] != "SHN_UNDEF":
            exports.add(symbol.name)
        elif symbol["st_info"]["bind"] == "STB_GLOBAL":
            has_version = versions is not None and (
                versions.get_symbol(index)["ndx"] not in _UNVERSIONED
            )
            if not has_version:
                imports.add(symbol.name)
    return frozenset(exports), frozenset(imports)


def _asks_for_executable_stack(segments: list[Any]) -> bool:
    return any(s["p_type"] == "PT_GNU_STACK" and s["p_flags"] & P_FLAGS.PF_X for s in segments)


def _faults(loaded: list[Any]) -> Iterator[str]:
    # strip after patchelf is known to do this.
    shifts = [segment["p_vaddr"] - segment["p_offset"] for segment in loaded]
    if any(shift % _SMALLEST_PAGE != 0 for shift in shifts):
        yield "has a segment that is not aligned to a page"


def _cautions(arch: str, segments: list[Any]) -> Iterator[str]:
    if _asks_for_executable_stack(segments):
        yield "asks for an executable stack, which glibc 2.41 and later refuse"
    alignments = [s["p_align"] for s in segments if s["p_type"] == "PT_LOAD"]
    if arch == "aarch64" and any(alignment < _LARGEST_ARM_PAGE for alignment in alignments):
        yield "does not load on a kernel with 64 KiB pages"


def glibc_of(platform_tag: str) -> tuple[int, int] | None:
    """The oldest glibc that a manylinux tag promises to run on."""
    match = re.match(r"manylinux_(\d+)_(\d+)_", platform_tag)
    if match:
        return int(match[1]), int(match[2])
    return _ALIASES.get(platform_tag.partition("_")[0])


def is_the_systems(library: str) -> bool:
    known = any(library in policy.whitelist for policy in _policies("x86_64").values())
    return known or bool(_LOADER_OR_MUSL.match(library))


def too_new(symbol_versions: Collection[str], glibc: tuple[int, int], arch: str) -> list[str]:
    """The versions of the C and C++ libraries that a system with this glibc may lack."""
    policies = _policies(arch)
    # A tag between two policies gets the later one, so that nothing sound is refused.
    nearest = min((number for number in policies if number >= glibc), default=None)
    allowed = policies[nearest].symbol_versions if nearest else {}
    found = []
    for name in sorted(symbol_versions):
        family, _, version = name.partition("_")
        needed = re.fullmatch(r"GLIBC_(\d+)\.(\d+)[.\d]*", name)
        if needed:
            if (int(needed[1]), int(needed[2])) > glibc:
                found.append(name)
        elif family in allowed and version not in allowed[family]:
            found.append(name)
    return found


def newest(symbol_versions: Iterable[str]) -> list[str]:
    """The last of each family, such as GLIBC and GLIBCXX."""
    by_family = {}
    for name in sorted(symbol_versions, key=_numbers_in):
        family = name.partition("_")[0]
        by_family[family] = name
    return sorted(by_family.values())


def _numbers_in(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", name)]


@cache
def _policies(arch: str) -> dict[tuple[int, int], Policy]:
    try:
        policies = WheelPolicies(libc=Libc.GLIBC, arch=Architecture(arch))
    except ValueError:
        return {}
    by_glibc = {}
    for policy in policies:
        glibc = glibc_of(policy.name)
        if glibc:
            by_glibc[glibc] = policy
    return by_glibc
