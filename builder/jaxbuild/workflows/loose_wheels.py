"""Wheels that came without a report: what they are for, and what they need beside them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

from packaging.tags import Tag
from packaging.version import Version

from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog, release_in
from jaxbuild.formats.request import NO_PATCHES, Request
from jaxbuild.making.planner import plan_for
from jaxbuild.making.registry import make_wheels
from jaxbuild.support.errors import BadInput
from jaxbuild.support.host import Host, Python
from jaxbuild.tools.compatibility import pythons_for
from jaxbuild.tools.context import Context
from jaxbuild.tools.wheels.provenance import SBOM_GLOB, patches_in
from jaxbuild.tools.wheels.wheel import Wheel, headers_of


@dataclass(frozen=True)
class LooseWheel:
    path: Path
    name: str
    version: Version
    tags: frozenset[Tag]
    requires_python: str
    patches: tuple[str, ...]
    """Those that its SBOMs name."""

    @classmethod
    def read(cls, path: Path) -> Self:
        with Wheel(path) as wheel:
            glob = f"{wheel.dist_info}/{SBOM_GLOB}"
            sboms = [wheel.read(member) for member in wheel.paths() if fnmatchcase(member, glob)]
            patches = tuple(name for sbom in sboms for name in patches_in(sbom))
            requires_python = headers_of(wheel.metadata).get("Requires-Python", "")
            return cls(path, wheel.name, wheel.version, wheel.tags, requires_python, patches)


def platforms_for(wheels: Sequence[LooseWheel], catalog: Catalog, host: Host) -> list[Platform]:
    """Those that take the first binary wheel; the audit objects if another disagrees."""
    binary = next((w for w in wheels if all(tag.platform != "any" for tag in w.tags)), None)
    if binary:
        return [p for p in catalog.platforms if any(p.accepts(t.platform) for t in binary.tags)]
    return [platform for platform in catalog.platforms if platform.runs_natively_on(host)]


def python_for(wheels: Sequence[LooseWheel], wanted: Python | None, host: Host) -> Python:
    """The one wanted, else the running one or the nearest that takes the wheels."""
    each = [set(pythons_for(wheel.tags, wheel.requires_python)) for wheel in wheels]
    common = set.intersection(*each)
    if wanted and common and wanted not in common:
        nearest = wanted.nearest_first(common)[0]
        raise BadInput(f"These wheels are not for Python {wanted}.", f"Try --python {nearest}.")
    # If they have none in common, the audit says so.
    return wanted or host.python.nearest_first(common or {host.python})[0]


def companions(
    versions: Mapping[str, Version],
    recipe: Recipe,
    python: Python,
    catalog: Catalog,
    context: Context,
    host: Host,
) -> list[Path]:
    """Unpatched wheels for the core of the set, and for those on which the given ones rest.

    A later wheel is not made up for: a CUDA set whose plugin was left out must not pass.
    """
    names = list(recipe.wheels)
    last = max(position for position, name in enumerate(names) if name in versions)
    missing = [name for name in names[: max(last, 2)] if name not in versions]
    if not missing:
        return []

    remedy = f"Name the wheel of {' and '.join(missing)} too."
    release = release_in(versions, recipe)
    request = Request(
        recipe.platform, str(release) if release else None, python, patches=NO_PATCHES
    )
    try:
        plan = plan_for(request, catalog, context.fetcher, context.cache, host)
    except BadInput as error:
        raise BadInput(
            f"Cannot find the other wheels of the set. {error.message}", remedy
        ) from error
    if any(wheel.route == "source" for wheel in plan.wheels if wheel.name in missing):
        raise BadInput(f"Upstream publishes no such set for {recipe.platform}.", remedy)
    return [made.path for made in make_wheels(plan, context, only=missing)]
