"""What is found in a wheel. None of it depends on a recipe, so it is cached by the wheel's hash."""

import re
from dataclasses import dataclass
from functools import cached_property

from packaging.requirements import Requirement
from packaging.tags import Tag, parse_tag
from packaging.version import Version

from jaxbuild.tools.wheels.wheel import headers_of

_PLATFORM = re.compile(r"(?:many|musl)?(linux|win|mac)(?:osx)?\d*(?:_\d+_\d+)?_(\w+)")
_ARCHITECTURES = {"amd64": ["x86_64"], "arm64": ["aarch64"], "universal2": ["aarch64", "x86_64"]}


@dataclass(frozen=True)
class AuditIssue:
    check: str
    """The check's name, without `audit-`."""
    text: str
    """Users' recipes match this with `tolerated`, so do not reword a released failure."""
    fails: bool = True
    """If not, it is something that a user should know of a sound wheel."""
    judged: bool = True
    """If not, the text says why the check could not be made."""


@dataclass(frozen=True)
class Need:
    """A library that some of a wheel's binaries need, and that the wheel does not give them."""

    os: str
    library: str
    needed_by: str
    places: list[str]
    """Where the loader looks for it among installed files."""


@dataclass(frozen=True)
class Package:
    """A wheel or an installed project, as far as its fit with others goes."""

    project: str
    version_text: str
    tag_texts: list[str]
    requires_python: str
    requires: list[str]
    files: dict[str, str]
    """Paths as installed, from site-packages, each with the start of its hash."""

    @cached_property
    def version(self) -> Version:
        return Version(self.version_text)

    @cached_property
    def tags(self) -> frozenset[Tag]:
        tags: set[Tag] = set()
        for text in self.tag_texts:
            tags |= parse_tag(text)
        return frozenset(tags)

    @cached_property
    def requirements(self) -> list[Requirement]:
        return [Requirement(text) for text in self.requires]

    @cached_property
    def targets(self) -> set[tuple[str, str]]:
        """Each system and architecture that its tags name."""
        targets = set()
        for tag in self.tags:
            targets |= targets_of(tag.platform)
        return targets


@dataclass(frozen=True)
class Inspection(Package):
    binaries: list[str]
    needs: list[Need]
    imports: list[str]
    """The top-level packages that its Python files import."""
    gpu_code: dict[str, list[str]]
    cpu_features: list[str] | None
    """None if the wheel has no guard that states them."""
    stated_versions: dict[str, str]
    """What each version.py says."""
    findings: list[AuditIssue]


def targets_of(platform_tag: str) -> set[tuple[str, str]]:
    """Each system and architecture that a tag names, spelled as in platform names."""
    if platform_tag == "win32":
        platform_tag = "win_i686"
    match = _PLATFORM.fullmatch(platform_tag)
    if not match:
        return set()
    system, machine = match.groups()
    return {(system, arch) for arch in _ARCHITECTURES.get(machine, [machine])}


def is_requirement(line: str) -> bool:
    try:
        marker = Requirement(line).marker
        if marker:
            marker.evaluate()  # Some parse, and still cannot be judged.
    except (ValueError, KeyError):
        return False
    return True


def tags_in(wheel_file: bytes) -> set[Tag]:
    """What a WHEEL file lists, or nothing if one is not valid."""
    tags: set[Tag] = set()
    try:
        for line in headers_of(wheel_file).get_all("Tag", []):
            tags |= parse_tag(line.strip())
    except ValueError:
        return set()
    return tags
