"""What this machine has, and lacks, for building and testing a platform's set. Uses no network."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.version import Version

from jaxbuild.checking.runners import load_isolation, runner_for
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.request import Moving, Request
from jaxbuild.making.registry import assign_routes, by_route, route_notes
from jaxbuild.making.releases import recipe_for
from jaxbuild.making.route import Outline, Prerequisite
from jaxbuild.making.source.source_plan import read_source_folder
from jaxbuild.support.errors import BadInput, MachineLacks
from jaxbuild.support.host import Host
from jaxbuild.target.devices import ALLOW_NAMESPACES, CannotRun, namespace_command
from jaxbuild.tools.cache import Cache


@dataclass(frozen=True)
class Examination:
    release: Version | None
    """None if it is the newest, and the recipes do not say which that is."""
    routes: Mapping[str, str]
    """Of the wheels that need more than a published file and its patches."""
    notes: tuple[str, ...]
    findings: tuple[Prerequisite, ...]


def examine(request: Request, catalog: Catalog, cache: Cache, host: Host) -> Examination:
    """It asks the routes what a build would ask them, with what is known without an index."""
    request = read_source_folder(request, catalog, cache)
    recipe, release = _choose_recipe(request, catalog)
    outline = Outline.of(request, catalog, recipe, release, request.python or host.python)
    routes = assign_routes(outline)
    notes = route_notes(outline, routes)
    findings = []
    for route, names in by_route(routes).items():
        steps = route.steps(outline, names)
        findings += route.prerequisites(steps, recipe.platform, request.source, cache)
    lacking = {found.name for found in findings if found.status == "lacking"}
    advice = recipe.prebuilt_advice(release)
    if advice and lacking:
        notes.insert(0, advice)
    if "system" not in lacking:
        findings += _for_evidence(recipe, host)
    if sys.platform == "win32":
        findings.append(_check_long_paths())
    return Examination(release, routes, tuple(notes), tuple(findings))


def _choose_recipe(request: Request, catalog: Catalog) -> tuple[Recipe, Version | None]:
    recipes = catalog.recipes_for(request.platform)
    release = request.wanted(catalog)
    covering = recipe_for(catalog, request.platform, release)
    if isinstance(release, Moving):
        return (covering, None) if covering else _newest_with_source(recipes)
    if covering:
        return covering, release
    ranges = " and ".join(str(recipe.releases) for recipe in recipes)
    advice = [f"Its recipes cover {ranges}."]
    for recipe in recipes:
        if recipe.otherwise and recipe.otherwise not in advice:
            advice.append(recipe.otherwise)
    raise BadInput(f"There is no recipe for {release} on {request.platform}.", "\n".join(advice))


def _newest_with_source(recipes: Sequence[Recipe]) -> tuple[Recipe, Version | None]:
    """The newest release whose source a recipe pins, with that recipe."""
    newest_recipe, newest = recipes[0], None
    for recipe in recipes:
        if not recipe.source:
            continue
        for tree in recipe.source.trees:
            if tree.version in recipe.releases and (newest is None or tree.version > newest):
                newest_recipe, newest = recipe, tree.version
    return newest_recipe, newest


def _for_evidence(recipe: Recipe, host: Host) -> Iterator[Prerequisite]:
    """A set can be built without these, and is then less well tested."""
    platform, device = recipe.platform, recipe.checks.device
    try:
        runner = runner_for(recipe, host).capabilities
    except CannotRun as error:
        detail = f"{error.message} The evidence will be `inspected`."
        yield Prerequisite("runner", "optional", detail, error.remedy)
        return
    except MachineLacks as error:
        yield Prerequisite("device", "lacking", error.message, error.remedy)
        return
    where = f"under {runner.description}" if runner.description else "here"
    yield Prerequisite("runner", "found", f"the wheels run {where}")
    if device and runner.has_device:
        yield Prerequisite(device.name, "found", "the kernels run on it")
        return
    if device and device.emulation:
        detail = "this is a newer machine, so the evidence will be `inspected`"
        yield Prerequisite(device.name, "optional", detail, device.remedy)
    elif device:
        yield Prerequisite(
            device.name,
            "optional",
            "there is none, so the kernels can only be compiled or lowered for it",
            f"For `hardware` evidence, run `jaxbuild smoke` on a {platform} machine.",
        )
    for module in load_isolation():
        if any(name.startswith(module) for name in recipe.wheels):
            yield _check_namespace(module)


def _check_long_paths() -> Prerequisite:
    """jaxbuild does not need them, but pip does for some packages, such as orbax-checkpoint."""
    key = r"SYSTEM\CurrentControlSet\Control\FileSystem"
    if sys.platform == "win32":
        import winreg

        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key) as settings:
            if winreg.QueryValueEx(settings, "LongPathsEnabled")[0]:
                return Prerequisite("long paths", "found", "they are enabled")
    return Prerequisite(
        "long paths",
        "warning",
        "paths are limited to 260 characters, so pip cannot install some packages",
        rf"As an administrator: reg add HKLM\{key} /v LongPathsEnabled /t REG_DWORD /d 1 /f",
    )


def _check_namespace(module: str) -> Prerequisite:
    if namespace_command():
        return Prerequisite("network namespace", "found", f"{module} runs in an empty one")
    return Prerequisite(
        "network namespace",
        "optional",
        f"none can be made, so {module} is not run. The evidence will be `inspected`.",
        ALLOW_NAMESPACES,
    )
