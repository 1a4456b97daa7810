"""What the machine has: its resources, MSVC, MSYS2, a CUDA toolkit and cuDNN.

The machine is data that is passed in, so that one system's logic can be tested on another.
"""

import math
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

import psutil
from packaging.version import InvalidVersion, Version

from jaxbuild.formats.catalog.ranges import VersionRange
from jaxbuild.making.route import Prerequisite
from jaxbuild.support.errors import MachineLacks
from jaxbuild.support.host import Host, own_glibc
from jaxbuild.tools.processes import run

_PLAIN_VC_FOLDER = {"auxiliary", "redist", "tools"}


@dataclass(frozen=True)
class HostResources:
    host: Host
    environ: Mapping[str, str]
    root: Path
    """The top of the file system; on Windows, of the system drive."""
    cores: int
    memory: int
    """In bytes. Like `cores`, it is a container's share if that is less than the machine's."""
    glibc: Version | None = None

    @classmethod
    def current(cls) -> Self:
        host = Host.current()
        root = Path("/")
        if host.os == "win":
            root = Path(os.environ.get("SYSTEMDRIVE", "C:") + "/")
        allowed = getattr(os, "sched_getaffinity", None)
        cores = len(allowed(0)) if allowed else os.cpu_count() or 1
        memory = psutil.virtual_memory().total
        cores, memory = within_cgroups(root, cores, memory)
        return cls(host, dict(os.environ), root, cores, memory, own_glibc(host))

    def variable(self, name: str) -> str | None:
        """An environment variable, without the quotes that cmd's `set X="..."` leaves in it."""
        if self.host.os != "win":
            return self.environ.get(name) or None
        for key, value in self.environ.items():
            if key.upper() == name.upper():
                return value.strip().strip('"') or None
        return None

    def folders(self, *variables: str) -> list[Path]:
        """The paths in those of the variables that are set."""
        values = [self.variable(name) for name in variables]
        return [Path(value) for value in values if value]

    def program_files(self) -> list[Path]:
        named = self.folders("ProgramW6432", "ProgramFiles", "ProgramFiles(x86)")
        usual = [self.root / "Program Files", self.root / "Program Files (x86)"]
        return list(dict.fromkeys(named + usual))

    def executable(self, name: str) -> str:
        return f"{name}.exe" if self.host.os == "win" else name

    def which(self, program: str, path: str | None = None) -> Path | None:
        """A program or a DLL, on `path` or else on PATH."""
        path = path or self.variable("PATH") or ""
        if program.endswith(".dll"):
            for folder in path.split(os.pathsep):
                if folder and os.path.isfile(Path(folder, program)):  # noqa: PTH113
                    return Path(folder, program)
            return None
        found = shutil.which(self.executable(program), path=path)
        return Path(found).absolute() if found else None


def within_cgroups(root: Path, cores: int, memory: int) -> tuple[int, int]:
    """Lower a machine's cores and memory to the limits of this process's control groups."""
    for group in _cgroups(root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            memory = min([memory, *_numbers(group / name)])
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match _numbers(group / "cpu.max") or version_1:
            case [quota, period] if period:
                cores = min(cores, max(1, math.ceil(quota / period)))
    return cores, memory


def _cgroups(root: Path) -> Iterator[Path]:
    """The folders of this process's groups and of their parents, whose limits bind it too."""
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text("utf-8").splitlines():
            _, controllers, name = line.split(":", 2)
            group = PurePosixPath(name.lstrip("/"))
            for level in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / level


def _numbers(file: Path) -> list[int]:
    """No limit is written as `max` or `-1`."""
    try:
        return [int(word) for word in file.read_bytes().split() if word.isdigit()]
    except OSError:
        return []


def find_msvc(wanted: VersionRange, plain_vc_folder: bool, computer: HostResources) -> Prerequisite:
    """The newest toolset in range. BAZEL_VC and BAZEL_VC_FULL_VERSION narrow the choice."""
    chosen = computer.variable("BAZEL_VC_FULL_VERSION")
    folders = computer.folders("BAZEL_VC") or dict.fromkeys(_vc_folders(computer))
    toolsets: list[tuple[Version, str, Path]] = []
    for vc in folders:
        toolsets += _toolsets(vc)
    toolsets.sort(reverse=True)
    fitting = []
    for number, name, vc in toolsets:
        if number in wanted and chosen in (None, name):
            fitting.append((name, vc))
    if not fitting:
        return _no_msvc(wanted, [name for _, name, _ in toolsets], computer)
    usable = fitting
    if plain_vc_folder:
        usable = [(name, vc) for name, vc in fitting if not _extra_folders(vc)]
    version, vc = usable[0] if usable else fitting[0]
    if not usable:
        extras = ", ".join(_extra_folders(vc))
        return Prerequisite(
            "MSVC",
            "lacking",
            f"this release's Bazel does not find toolset {version}, "
            f"because {vc} also holds {extras}",
            f"Move {extras} out of {vc}. The Visual Studio Installer lists vcpkg as the "
            'component "vcpkg package manager".',
        )
    return Prerequisite(
        "MSVC",
        "found",
        f"toolset {version} in {vc}",
        placeholders={"msvc": vc.as_posix(), "msvc_version": version},
        environment={"BAZEL_VC": str(vc), "BAZEL_VC_FULL_VERSION": version},
    )


def _no_msvc(wanted: VersionRange, present: Sequence[str], computer: HostResources) -> Prerequisite:
    found = ", ".join(dict.fromkeys(present)) or "none"
    detail = f"needs a toolset {wanted}; found {found}"
    remedy = (
        'In the Visual Studio Installer, add "Desktop development with C++" and, under '
        f'"Individual components", x64/x86 build tools of a version {wanted}.'
    )
    for name in ("BAZEL_VC", "BAZEL_VC_FULL_VERSION"):
        if value := computer.variable(name):
            remedy += f" Or correct {name}, which limits the search to {value}."
    return Prerequisite("MSVC", "lacking", detail, remedy)


def _vc_folders(computer: HostResources) -> Iterator[Path]:
    yield from computer.folders("VCINSTALLDIR")
    for programs in computer.program_files():
        studio = programs / "Microsoft Visual Studio"
        yield from sorted(studio.glob("*/*/VC"))
        yield from _ask_vswhere(studio / "Installer/vswhere.exe", computer)


def _ask_vswhere(vswhere: Path, computer: HostResources) -> list[Path]:
    """Only the installer knows of a Visual Studio in a folder of the user's choice."""
    options = ["-all", "-prerelease", "-products", "*", "-property", "installationPath", "-utf8"]
    with suppress(MachineLacks):
        if vswhere.is_file():
            done = run([vswhere, *options], cwd=vswhere.parent, env=computer.environ, timeout=30)
            if done.ok:
                return [Path(line, "VC") for line in done.tail.splitlines() if line]
    return []


def _toolsets(vc: Path) -> Iterator[tuple[Version, str, Path]]:
    # An uninstalled toolset leaves its folder behind, so look for the compiler.
    for compiler in vc.glob("Tools/MSVC/*/bin/Host[xX]64/x64/cl.exe"):
        name = compiler.parents[3].name
        with suppress(InvalidVersion):
            yield Version(name), name, vc


def _extra_folders(vc: Path) -> list[str]:
    # https://github.com/bazelbuild/bazel/issues/18592
    return sorted(path.name for path in vc.iterdir() if path.name.lower() not in _PLAIN_VC_FOLDER)


def find_msys2(programs: Sequence[str], computer: HostResources) -> Prerequisite:
    """The folder of MSYS2's bash, which must hold `programs` too. BAZEL_SH names another."""
    shells = computer.folders("BAZEL_SH") or _usual_shells(computer)
    present = [shell for shell in shells if shell.is_file()]
    if not present:
        return Prerequisite(
            "MSYS2",
            "lacking",
            f"there is no {shells[0]}",
            "Install it with `winget install MSYS2.MSYS2`, or set BAZEL_SH to its bash.exe. "
            f"It must have: {', '.join(programs)}.",
        )
    shell = present[0]
    folder = shell.parent
    missing = [name for name in programs if not (folder / f"{name}.exe").is_file()]
    if missing:
        return Prerequisite(
            "MSYS2",
            "lacking",
            f"{folder} has no {', '.join(missing)}",
            "In an MSYS2 shell, `pacman -Fy PROGRAM.exe` names each one's package, and "
            "`pacman -S PACKAGE` installs it. JAX asks for `pacman -S patch coreutils`.",
        )
    own_path = computer.variable("PATH")
    path = f"{folder}{os.pathsep}{own_path}" if own_path else str(folder)
    return Prerequisite(
        "MSYS2",
        "found",
        str(folder),
        placeholders={"msys2": folder.as_posix()},
        environment={"BAZEL_SH": str(shell), "PATH": path},
    )


def _usual_shells(computer: HostResources) -> list[Path]:
    shells = [computer.root / top / "usr/bin/bash.exe" for top in ("msys64", "tools/msys64")]
    pacman = computer.which("pacman")
    if pacman:
        shells.append(pacman.with_name("bash.exe"))
    return shells


def find_cuda(wanted: VersionRange, computer: HostResources) -> Prerequisite:
    """Like XLA, this reads the version from the headers."""

    def version_in(folder: Path) -> Version | None:
        number = _defines(folder / "include/cuda.h").get("CUDA_VERSION")
        if not number or not (folder / "bin" / computer.executable("nvcc")).is_file():
            return None
        return Version(f"{number // 1000}.{number % 1000 // 10}")

    remedy = (
        "Install the toolkit from https://developer.nvidia.com/cuda-toolkit-archive "
        "(several can be installed side by side), or set CUDA_PATH to its folder."
    )
    return _first_in_range("CUDA", wanted, _toolkits(computer), version_in, remedy)


def find_cudnn(wanted: VersionRange, toolkit: Path | None, computer: HostResources) -> Prerequisite:
    """A cuDNN inside another toolkit than `toolkit` was made for another CUDA, and is not used."""
    folders = computer.folders("CUDNN_PATH", "CUDNN_INSTALL_PATH")
    if toolkit:
        folders.append(toolkit)
    else:
        folders += _toolkits(computer)
    for programs in computer.program_files():
        folders += _newest_first(programs, "NVIDIA/CUDNN/v*")
    folders.append(computer.root / "usr")
    remedy = (
        "Unpack the cuDNN for that CUDA, from https://developer.nvidia.com/cudnn-archive, "
        "over the toolkit's folder, or set CUDNN_PATH to the folder that has its `include`."
    )
    return _first_in_range("cuDNN", wanted, folders, _cudnn_in, remedy)


def _cudnn_in(folder: Path) -> Version | None:
    defines = _defines(folder / "include/cudnn_version.h")
    parts = [defines.get(f"CUDNN_{part}") for part in ("MAJOR", "MINOR", "PATCHLEVEL")]
    return None if None in parts else Version(".".join(map(str, parts)))


def _first_in_range(
    name: str,
    wanted: VersionRange,
    folders: Iterable[Path],
    version_in: Callable[[Path], Version | None],
    remedy: str,
) -> Prerequisite:
    others: dict[Path, str] = {}
    for folder in dict.fromkeys(folder.absolute() for folder in folders):
        version = version_in(folder)
        if version and version in wanted:
            values = {name.lower(): folder.as_posix(), f"{name.lower()}_version": str(version)}
            return Prerequisite(name, "found", f"{version} in {folder}", placeholders=values)
        if version:
            others.setdefault(folder.resolve(), f"{version} in {folder}")
    needed = "any version" if str(wanted) == "*" else wanted
    present = ", ".join(others.values()) or "none"
    return Prerequisite(name, "lacking", f"needs {needed}; found {present}", remedy)


def _toolkits(computer: HostResources) -> Iterator[Path]:
    """The user's choices first. NVIDIA's Windows installer sets CUDA_PATH_V12_1 and the like."""
    versioned = [name for name in computer.environ if name.upper().startswith("CUDA_PATH_V")]
    yield from computer.folders("CUDA_PATH", "CUDA_HOME", *sorted(versioned, reverse=True))
    if nvcc := computer.which("nvcc"):
        yield nvcc.resolve().parent.parent
    for programs in computer.program_files():
        yield from _newest_first(programs, "NVIDIA GPU Computing Toolkit/CUDA/v*")
    yield from _newest_first(computer.root, "usr/local/cuda*")


def _newest_first(folder: Path, pattern: str) -> list[Path]:
    def numbers(path: Path) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", path.name)]

    return sorted(folder.glob(pattern), key=numbers, reverse=True)


def _defines(header: Path) -> dict[str, int]:
    try:
        text = header.read_text("latin-1")
    except OSError:
        return {}
    return {name: int(value) for name, value in re.findall(r"#define\s+(\w+)\s+(\d+)\s", text)}
