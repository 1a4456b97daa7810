"""Which files and requirements apply to a platform and Python other than our own."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, compatible_tags, cpython_tags

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.support.errors import BadInput
from jaxbuild.support.host import Python

_MARKER_NAMES = {
    "linux": {"os_name": "posix", "platform_system": "Linux"},
    "mac": {"os_name": "posix", "platform_system": "Darwin"},
    "win": {"os_name": "nt", "platform_system": "Windows"},
}
_PYTHONS = [
    *(Python(3, minor) for minor in range(7, 30)),
    *(Python(3, minor, free_threaded=True) for minor in range(13, 30)),
]


@dataclass(frozen=True)
class Target:
    platform: Platform
    python: Python

    def best_file(self, files: Iterable[Artifact]) -> Artifact | None:
        """The most specific wheel that installs here, else an sdist, else None."""
        by_rank: dict[int, list[Artifact]] = {}
        for file in sorted(files, key=lambda file: file.file):
            rank = self._rank(file)
            if rank is not None:
                by_rank.setdefault(rank, []).append(file)
        if not by_rank:
            return None
        most_specific = by_rank[min(by_rank)]
        # As in pip, the highest build tag decides between equals.
        return max(most_specific, key=lambda file: file.build)

    def needs(self, requirement: Requirement, extra: str | None) -> bool:
        """Whether installing with this extra brings in the requirement."""
        machine = self.platform.machine
        environment = {
            **_MARKER_NAMES[self.platform.os],
            "sys_platform": self.platform.sys_platform,
            "platform_machine": machine.upper() if self.platform.os == "win" else machine,
            "python_version": self.python.number,
            "python_full_version": _last_patch_release(self.python),
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
            "extra": extra or "",
        }
        return not requirement.marker or requirement.marker.evaluate(environment)

    def _rank(self, file: Artifact) -> int | None:
        if not _allows(file.requires_python or "", self.python):
            return None
        ranks = _ranks(self.python)
        if not file.is_wheel:
            return max(ranks.values()) + 1
        fitting = []
        for tag in file.tags:
            pair = (tag.interpreter, tag.abi)
            if pair in ranks and self.platform.accepts(tag.platform):
                fitting.append(ranks[pair])
        return min(fitting, default=None)


def pythons_for(tags: Collection[Tag], requires_python: str) -> list[Python]:
    """On whatever platform the wheel is for. The oldest comes first."""
    pairs = {(tag.interpreter, tag.abi.removesuffix("m")) for tag in tags}
    tagged = [python for python in _PYTHONS if pairs & _ranks(python).keys()]
    return [python for python in tagged if _allows(requires_python, python)]


@cache
def _ranks(python: Python) -> dict[tuple[str, str], int]:
    """Each interpreter and ABI tag that this Python takes. The most specific has rank 0."""
    version = (python.major, python.minor)
    tags = [
        *cpython_tags(version, [python.abi], ["any"]),
        *compatible_tags(version, python.abi.removesuffix("t"), ["any"]),
    ]
    ranks: dict[tuple[str, str], int] = {}
    for rank, tag in enumerate(tags):
        ranks.setdefault((tag.interpreter, tag.abi), rank)
    return ranks


def _allows(requires_python: str, python: Python) -> bool:
    try:
        return _last_patch_release(python) in SpecifierSet(requires_python)
    except InvalidSpecifier:
        return True  # pip ignores a malformed one too.


def _last_patch_release(python: Python) -> str:
    """Markers and Requires-Python compare three numbers, and no Python has 99 patch releases."""
    return f"{python.number}.99"


def parse_requirements(lines: Sequence[str]) -> list[Requirement]:
    try:
        return [Requirement(line) for line in lines]
    except InvalidRequirement as error:
        raise BadInput(
            f"A wheel has a malformed requirement: {error}",
            "Choose another release; pip refuses this one too.",
        ) from error
