"""The machine that jaxbuild runs on."""

import platform
import re
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from packaging.version import Version

from jaxbuild.support.errors import BadInput

_SYSTEMS = {"win32": "win", "darwin": "mac"}


@dataclass(frozen=True, order=True)
class Python:
    """A CPython version, such as 3.12, or 3.13t for the free-threaded build."""

    major: int
    minor: int
    free_threaded: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(?:cp|py|python)?3\.?(\d{1,2})(?:\.\d+)?(t?)", text.strip().lower())
        if not match:
            raise BadInput(
                f"'{text}' is not a Python version.", "Write it as 3.12, or 3.13t if free-threaded."
            )
        return cls(3, int(match[1]), bool(match[2]))

    @property
    def number(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def abi(self) -> str:
        return "cp" + str(self).replace(".", "")

    def nearest_first(self, pythons: Iterable["Python"]) -> list["Python"]:
        """Builds of this one's kind come first, and the newer of two that are equally near."""

        def distance(other: Python) -> tuple[bool, int, int]:
            is_other_kind = other.free_threaded != self.free_threaded
            return is_other_kind, abs(other.minor - self.minor), -other.minor

        return sorted(pythons, key=distance)

    def __str__(self) -> str:
        return f"{self.number}t" if self.free_threaded else self.number


@dataclass(frozen=True)
class Host:
    """`os` and `arch` are spelled as in platform names, with `aarch64` for all 64-bit Arm."""

    os: str
    arch: str
    python: Python

    @classmethod
    def current(cls) -> Self:
        if sys.platform == "win32":  # There platform.machine() queries WMI, which can hang.
            machine = sysconfig.get_platform().removeprefix("win-")
        else:
            machine = platform.machine()
        free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
        python = Python(sys.version_info[0], sys.version_info[1], free_threaded)
        return cls.of(sys.platform, machine, python)

    @classmethod
    def of(cls, sys_platform: str, machine: str, python: Python) -> Self:
        """From an interpreter's own words for its system and architecture."""
        arch = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
        return cls(_SYSTEMS.get(sys_platform, sys_platform), arch, python)

    def __str__(self) -> str:
        return f"{self.os}-{self.arch}"


def own_glibc(host: Host) -> Version | None:
    """Of the machine that this runs on. None on Linux means another C library."""
    if host.os != "linux":
        return None
    library, version = platform.libc_ver()
    number = re.match(r"\d+\.\d+", version)  # Some vendors add to it.
    return Version(number[0]) if library == "glibc" and number else None
