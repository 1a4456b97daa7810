"""Platform names: `<os>[-<arch>][-<variant>]-<accelerator>`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Self

from packaging.tags import Tag

from jaxbuild.support.host import Host, Python

_SYSTEMS = {
    "linux": "linux",
    "manylinux": "linux",
    "win": "win",
    "windows": "win",
    "win64": "win",
    "mac": "mac",
    "macos": "mac",
    "macosx": "mac",
    "osx": "mac",
    "darwin": "mac",
}
_ARCHITECTURES = {"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64", "aarch64": "aarch64"}


@dataclass(frozen=True)
class Platform:
    os: str
    arch: str
    variant: str | None
    accelerator: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read any common spelling. Raises ValueError if `text` is not of the right form."""
        spelled = re.sub(r"x86[-_]64", "x64", text.strip().lower())
        spelled = re.sub(r"\b(?:cuda|cu)[-_]?(\d+)$", r"cuda\1", spelled.replace("_", "-"))
        system, *words = spelled.split("-")
        arch = "x86_64"
        if words and words[0] in _ARCHITECTURES:
            arch = _ARCHITECTURES[words.pop(0)]
        plain = all(re.fullmatch("[a-z0-9]+", word) for word in words)
        if system not in _SYSTEMS or len(words) not in (1, 2) or not plain:
            raise ValueError(f"'{text}' is not of the form <os>[-<arch>][-<variant>]-<accelerator>")
        variant = words[0] if len(words) == 2 else None
        return cls(_SYSTEMS[system], arch, variant, accelerator=words[-1])

    @classmethod
    def cpu_of(cls, host: Host) -> Self:
        return cls(host.os, host.arch, None, "cpu")

    @property
    def name(self) -> str:
        words = [self.os]
        if self.os == "mac":
            words.append(self.machine)
        elif self.arch != "x86_64":
            words.append(self.arch)
        if self.variant:
            words.append(self.variant)
        words.append(self.accelerator)
        return "-".join(words)

    @property
    def machine(self) -> str:
        """The architecture as this system's wheel tags spell it."""
        if self.os == "win":
            return {"x86_64": "amd64", "aarch64": "arm64"}.get(self.arch, self.arch)
        if self.os == "mac" and self.arch == "aarch64":
            return "arm64"
        return self.arch

    @property
    def sys_platform(self) -> str:
        """What Python's `sys.platform` is there."""
        return {"win": "win32", "mac": "darwin"}.get(self.os, self.os)

    @property
    def marker_machine(self) -> str:
        """What the environment marker `platform_machine` is there."""
        return self.machine.upper() if self.os == "win" else self.machine

    def identifier(self, python: Python) -> str:
        """cibuildwheel's name for this Python and system, such as cp312-manylinux_x86_64."""
        system = {"linux": "manylinux", "mac": "macosx"}.get(self.os, self.os)
        return f"{python.abi}-{system}_{self.machine}"

    def accepts(self, platform_tag: str) -> bool:
        """Whether a wheel with this platform tag is meant for this system and architecture."""
        system = {"linux": r"(many)?linux[\d_]*", "mac": r"macosx[\d_]*", "win": "win"}.get(self.os)
        machine = f"({self.machine}|universal2)" if self.os == "mac" else self.machine
        return platform_tag == "any" or bool(re.fullmatch(f"{system}_{machine}", platform_tag))

    def accepts_any(self, tags: Iterable[Tag]) -> bool:
        return any(self.accepts(tag.platform) for tag in tags)

    def runs_natively_on(self, host: Host) -> bool:
        return (self.os, self.arch) == (host.os, host.arch)

    def __str__(self) -> str:
        return self.name


def is_slip_for(typed: str, name: str) -> bool:
    """Whether each word is that of the platform `name`, or a misspelling of it."""
    words, known = typed.strip().lower().split("-"), name.split("-")
    return len(words) == len(known) and all(map(_is_slip, words, known))


def _is_slip(typed: str, word: str) -> bool:
    if sorted(typed) == sorted(word):
        return True
    typed_digits, digits = (re.sub(r"\D", "", text) for text in (typed, word))
    if typed_digits not in ("", digits):  # Another number means another machine.
        return False
    typed_letters, letters = (re.sub(r"\d", "", text) for text in (typed, word))
    return SequenceMatcher(None, typed_letters, letters).ratio() >= 0.75
