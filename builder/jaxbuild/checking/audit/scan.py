"""One pass over a wheel, which inflates each member once and holds none in memory."""

import errno
import re
import struct
import warnings
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from posixpath import basename
from typing import IO

from jaxbuild.checking.audit.binaries import Binary
from jaxbuild.checking.audit.elf import read_elf
from jaxbuild.checking.audit.findings import AuditIssue, Inspection, is_requirement
from jaxbuild.checking.audit.libraries import loading_findings, needs_of
from jaxbuild.checking.audit.structure import (
    layout_findings,
    metadata_findings,
    requires_python_of,
    tag_findings,
)
from jaxbuild.support.disks import unnamed_file
from jaxbuild.support.progress import Advance
from jaxbuild.tools.patching.file_trees import installed_path
from jaxbuild.tools.wheels.limits import Damaged
from jaxbuild.tools.wheels.wheel import Wheel, requirements_in

_ELF, _PE = b"\x7fELF", b"MZ"
_THIN_MACHO, _FAT_MACHO = b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe\0\0\0"
_OLDEST_JAVA = b"\x2d"
_LIBRARY_NAME = re.compile(r"\.(so(\.\d+)*|pyd|dll|dylib)$", re.IGNORECASE)
# jaxlib's guard is compiled with the flags of the rest, and names each feature that they turn on.
_GUARD = "cpu_feature_guard."
_FEATURE = re.compile(rb"(?<!\w)(AVX[\w-]*|BMI2?|F16C|FMA)\0")
_IMPORT = re.compile(rb"^[ \t]*(?:import (\w+)|from (\w+)[\w.]* import )", re.MULTILINE)
_VERSION_NAMES = (b"_release_version", b"__version__", b"_version")


def is_binary(start: bytes) -> bool:
    if start.startswith(_PE):
        header = int.from_bytes(start[0x3C:0x40], "little")
        return start[header : header + 4] == b"PE\0\0"
    # A Java class starts like a universal binary, with its version for the number of parts.
    fat = start.startswith(_FAT_MACHO) and start[7:8] < _OLDEST_JAVA
    return fat or start.startswith((_ELF, _THIN_MACHO))


def read_binary(stream: IO[bytes]) -> list[Binary]:
    size = stream.seek(0, 2)
    stream.seek(0)
    start = stream.read(4)
    stream.seek(0)
    read = read_elf
    if start != _ELF:
        from jaxbuild.checking.audit.pe_macho import read_macho, read_pe  # lief alone takes 45 MB.

        read = read_pe if start.startswith(_PE) else read_macho
    try:
        # lief warns of each number that it has no name for.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return read(stream, size)
    except (struct.error, ArithmeticError, LookupError, ValueError, OSError) as error:
        # EINVAL is a seek to where a damaged header points.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise
        raise Damaged("cut short or damaged") from error


def inspect_wheel(wheel: Wheel, scratch: Path, advance: Advance) -> Inspection:
    seen = _Members(wheel, scratch, advance)
    findings = [AuditIssue("record", problem) for problem in wheel.record_problems(seen.watch)]
    findings += chain(
        metadata_findings(wheel),
        layout_findings(wheel, seen.programs),
        tag_findings(wheel.tags, seen.binaries),
        seen.findings,
        loading_findings(seen.binaries),
    )
    members = [path for path in wheel.paths() if not path.startswith(f"{wheel.dist_info}/")]
    hashes = {path: row.digest[:12] for path, row in wheel.record.items()}
    return Inspection(
        project=wheel.name,
        version_text=str(wheel.version),
        tag_texts=sorted(map(str, wheel.tags)),
        requires_python=requires_python_of(wheel) or "",
        requires=list(filter(is_requirement, requirements_in(wheel.metadata))),
        files={installed_path(path): hashes.get(path, "") for path in members},
        binaries=sorted({path for path, _ in seen.binaries}),
        needs=list(needs_of(seen.binaries)),
        imports=sorted(seen.imports),
        gpu_code={path: sorted(b.gpu_code) for path, b in seen.binaries if b.gpu_code},
        cpu_features=seen.cpu_features,
        stated_versions=seen.stated_versions,
        findings=findings,
    )


def _first_bytes(chunks: Iterator[bytes]) -> bytes:
    """Takes the first chunk that is not empty."""
    for chunk in chunks:
        if chunk:
            return chunk
    return b""


class _Members:
    """Gathers what the members' contents say, as they pass on their way to be hashed."""

    def __init__(self, wheel: Wheel, scratch: Path, advance: Advance) -> None:
        self._scratch = scratch
        self._advance = advance
        self._done = 0
        self._total = sum(entry.size for entry in wheel.entries.values())
        self.binaries: list[tuple[str, Binary]] = []
        self.programs: list[str] = []
        self.imports: set[str] = set()
        self.cpu_features: list[str] | None = None
        self.stated_versions: dict[str, str] = {}
        self.findings: list[AuditIssue] = []

    def watch(self, member: str, content: Iterator[bytes]) -> Iterator[bytes]:
        path = installed_path(member)
        start = _first_bytes(content)
        chunks = self._counted(chain([start], content))
        if not is_binary(start):
            self._read_other(path, start)
            yield from chunks
            return
        if basename(path).startswith(_GUARD):
            self.cpu_features = sorted({name.decode() for name in _FEATURE.findall(start)})
        with unnamed_file(self._scratch) as copy:
            for chunk in chunks:
                copy.write(chunk)
                yield chunk
            try:
                binaries = read_binary(copy)
            except Damaged as error:
                self.findings.append(AuditIssue("loading", f"{path}: {error}"))
                return
        self.binaries += [(path, binary) for binary in binaries]
        if any(binary.is_program and binary.os != "win" for binary in binaries):
            self.programs.append(member)

    def _counted(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._done += len(chunk)
            self._advance(self._done, self._total)
            yield chunk

    def _read_other(self, path: str, start: bytes) -> None:
        if path.endswith(".py"):
            self.imports.update((whole or part).decode() for whole, part in _IMPORT.findall(start))
        if _LIBRARY_NAME.search(path):
            # Such as a link that was packed as text, or a Git LFS pointer.
            self.findings.append(AuditIssue("loading", f"{path}: named as a library, but is none"))
        elif basename(path) == "version.py":
            for name in _VERSION_NAMES:
                match = re.search(rb"(?m)^%s\b[^=\n]*= *['\"]([!-~]+?)['\"]" % name, start)
                if match:
                    self.stated_versions[path] = match[1].decode()
                    break
