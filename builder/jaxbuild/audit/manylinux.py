"""What every Linux of a given glibc provides, by auditwheel's policies."""

import re
from collections.abc import Collection, Iterable
from functools import cache

from auditwheel.architecture import Architecture
from auditwheel.libc import Libc
from auditwheel.policy import Policy, WheelPolicies

_ALIASES = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
_LOADER_OR_MUSL = re.compile(r"ld-linux|ld64\.so|ld-musl|libc\.musl|libc\.so$")


def glibc_of(platform_tag: str) -> tuple[int, int] | None:
    """The oldest glibc that a manylinux tag promises to run on."""
    if match := re.match(r"manylinux_(\d+)_(\d+)_", platform_tag):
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
        if needed := re.fullmatch(r"GLIBC_(\d+)\.(\d+)[.\d]*", name):
            found += [name] if (int(needed[1]), int(needed[2])) > glibc else []
        elif family in allowed and version not in allowed[family]:
            found.append(name)
    return found


def newest(symbol_versions: Iterable[str]) -> list[str]:
    """The last of each family, such as GLIBC and GLIBCXX."""
    ordered = sorted(symbol_versions, key=lambda name: [int(n) for n in re.findall(r"\d+", name)])
    return sorted({name.partition("_")[0]: name for name in ordered}.values())


@cache
def _policies(arch: str) -> dict[tuple[int, int], Policy]:
    try:
        policies = WheelPolicies(libc=Libc.GLIBC, arch=Architecture(arch))
    except ValueError:
        return {}
    return {glibc: policy for policy in policies if (glibc := glibc_of(policy.name))}
