"""What this machine can run: its C library, its CPU's features and its accelerators."""

import ctypes
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from packaging.version import Version

from jaxbuild.formats.catalog.auto_rules import GpuRule, auto_rules
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.support.errors import MachineLacks
from jaxbuild.support.files import is_readable
from jaxbuild.support.host import Host, own_glibc
from jaxbuild.target import devices

CPUINFO = Path("/proc/cpuinfo")

_SYSTEMS = {"linux": "Linux", "win": "Windows", "mac": "macOS"}
# The names of jaxlib's guard, and each system's own.
_LINUX_FLAGS = {
    "AVX": "avx",
    "AVX2": "avx2",
    "BMI": "bmi1",
    "BMI2": "bmi2",
    "F16C": "f16c",
    "FMA": "fma",
}
_MAC_KEYS = {"AVX": "hw.optional.avx1_0", "AVX2": "hw.optional.avx2_0"}
_WINDOWS_FEATURES = {"AVX": 39, "AVX2": 40}
_WINDOWS_SSE4_2 = 38


@dataclass(frozen=True)
class Accelerator:
    """A machine's devices of one kind."""

    name: str
    gpus: tuple[tuple[str, str], ...] = ()
    """Each one's model and architecture, if they can be told."""
    driver_version: int | None = None
    rule: GpuRule | None = None

    @property
    def toolkit_version(self) -> Version | None:
        file = self.rule.toolkit_file if self.rule else None
        if not file or not is_readable(file):
            return None
        number = re.match(rb"\d+\.\d+", file.read_bytes())
        return Version(number[0].decode()) if number else None

    def __str__(self) -> str:
        names = [f"{model} ({architecture})" for model, architecture in self.gpus]
        counted = []
        for name in dict.fromkeys(names):
            count = names.count(name)
            counted.append(f"{count} x {name}" if count > 1 else name)
        text = " and ".join(counted) or self.name
        if self.rule and self.driver_version:
            text += f" with a driver for {self.rule.version_name(self.driver_version)}"
        return text


@dataclass
class Hardware:
    host: Host
    glibc: Version | None
    """None on Linux means another C library, which is nearly always musl."""
    cpu_lacks: frozenset[str]
    """The x86-64 features that the CPU is known not to have."""
    emulator: str = ""
    faults: list[MachineLacks] = field(default_factory=list)
    """Of each device that is present, and whose driver cannot describe it."""
    _seen: dict[str, Accelerator | None] = field(default_factory=dict)

    @classmethod
    def current(cls) -> Self:
        host = Host.current()
        lacks = _missing_features(host.os) if host.arch == "x86_64" else ()
        return cls(host, own_glibc(host), frozenset(lacks), devices.own_emulator())

    def accelerator_for(self, recipe: Recipe) -> Accelerator | None:
        """The recipe's device, if this machine has it. Each driver is asked once."""
        device = recipe.checks.device
        if not device:
            return None
        key = repr((device.name, device.driver and device.driver.libraries))
        if key not in self._seen:
            self._seen[key] = None
            try:
                self._seen[key] = _look_for(recipe)
            except MachineLacks as fault:
                self.faults.append(fault)
        return self._seen[key]

    @property
    def accelerators(self) -> list[Accelerator]:
        """One of each kind, of those that were asked for."""
        by_kind: dict[str, Accelerator] = {}
        for found in self._seen.values():
            if found:
                by_kind.setdefault(found.rule.driver if found.rule else found.name, found)
        return list(by_kind.values())

    @property
    def name(self) -> str:
        """Spelled like a platform's name."""
        library = "musl" if self.host.os == "linux" and not self.glibc else ""
        return "-".join(filter(None, (str(self.host), library, self.emulator)))

    def __str__(self) -> str:
        system = _SYSTEMS.get(self.host.os, self.host.os)
        facts = [f"{system} on {self.host.arch}"]
        if self.emulator:
            facts[0] += f" ({self.emulator})"
        if self.host.os == "linux":
            facts.append(f"glibc {self.glibc}" if self.glibc else "no glibc")
        if "AVX" in self.cpu_lacks:
            facts.append("no AVX")
        elif self.host.arch == "x86_64":
            facts.append("AVX but no AVX2" if "AVX2" in self.cpu_lacks else "AVX2")
        return ", ".join([*facts, *map(str, self.accelerators)])


def _look_for(recipe: Recipe) -> Accelerator | None:
    assert recipe.checks.device
    device = recipe.checks.device.model_dump(mode="json")
    rule = auto_rules().gpus.get(recipe.platform.accelerator.rstrip("0123456789"))
    listed = []
    if rule and rule.architectures:
        listing = devices.output_of(device["command"]) or ""
        listed = [(device["name"], found) for found in rule.architectures.findall(listing)]
        if not listed:
            return None
    answer = devices.describe(device, rule.functions if rule else {})
    if not answer:
        return None
    gpus = listed or [(model, architecture) for model, architecture in answer.gpus]
    return Accelerator(device["name"], tuple(gpus), answer.version, rule)


def _missing_features(system: str) -> Iterable[str]:
    """A system that does not say is taken to have them. The checks then show the truth."""
    if system == "win":
        has = ctypes.WinDLL("kernel32").IsProcessorFeaturePresent  # type: ignore[attr-defined]
        if not has(_WINDOWS_SSE4_2):  # Before 2020, Windows denies this and all later features.
            return []
        return [name for name, number in _WINDOWS_FEATURES.items() if not has(number)]
    if system == "mac":
        command = ["/usr/sbin/sysctl", "-n"]
        return [
            name for name, key in _MAC_KEYS.items() if devices.output_of([*command, key]) == "0"
        ]
    try:
        text = CPUINFO.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return []
    line = re.search(r"^flags\s*:(.*)", text, re.MULTILINE)
    if not line:
        return []
    return [name for name, flag in _LINUX_FLAGS.items() if flag not in line[1].split()]
