"""Wheels that came without a report: what they are for, and what they need beside them."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.version import Version

from jaxbuild.checking.testbeds import with_stock
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog, release_in
from jaxbuild.formats.request import NO_PATCHES, Request
from jaxbuild.formats.wheel_set import WheelFile
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import sha256_of
from jaxbuild.support.host import Host, Python
from jaxbuild.tools.compatibility import pythons_for
from jaxbuild.tools.context import Context
from jaxbuild.tools.wheels.provenance import SBOM_GLOB, patches_in
from jaxbuild.tools.wheels.wheel import Wheel, headers_of
from jaxbuild.workflows.pipeline import make_set, plan_set


def read_wheel(path: Path) -> WheelFile:
    patches: list[str] = []
    with Wheel(path) as wheel:
        glob = f"{wheel.dist_info}/{SBOM_GLOB}"
        for member in wheel.paths():
            if fnmatchcase(member, glob):
                patches.extend(patches_in(wheel.read(member)))
        requires_python = headers_of(wheel.metadata).get("Requires-Python", "")
    file = WheelFile(path, sha256_of(path), patches=tuple(patches), requires_python=requires_python)
    return with_stock(file)


def platforms_for(wheels: Sequence[WheelFile], catalog: Catalog, host: Host) -> list[Platform]:
    """Those that take the first binary wheel; the audit objects if another disagrees."""
    for wheel in wheels:
        if all(tag.platform != "any" for tag in wheel.tags):
            return [platform for platform in catalog.platforms if platform.accepts_any(wheel.tags)]
    return [platform for platform in catalog.platforms if platform.runs_natively_on(host)]


def python_for(wheels: Sequence[WheelFile], wanted: Python | None, host: Host) -> Python:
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
) -> list[WheelFile]:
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
        plan = plan_set(request, catalog, context)
    except BadInput as error:
        raise BadInput(
            f"Cannot find the other wheels of the set. {error.message}", remedy
        ) from error
    if any(wheel.route == "source" for wheel in plan.wheels if wheel.name in missing):
        raise BadInput(f"Upstream publishes no such set for {recipe.platform}.", remedy)
    return [read_wheel(path) for path in make_set(plan, context, only=missing).paths]
