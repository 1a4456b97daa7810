"""What this machine has, and lacks, for building and testing a platform's set. Uses no network."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from packaging.version import Version

from jaxbuild.checking.runners import load_isolation, runner_for
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.request import Moving, Request
from jaxbuild.making.planner import outline_of, prepared
from jaxbuild.making.registry import assign_routes, by_route
from jaxbuild.making.releases import recipe_for
from jaxbuild.making.route import Prerequisite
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
    request = prepared(request, catalog, cache)
    recipe, release = _choose(request, catalog)
    outline = outline_of(request, catalog, recipe, release, request.python or host.python)
    routes, notes, findings = assign_routes(outline), [], []
    for route, names in by_route(routes).items():
        steps = route.steps(outline, names)
        notes += route.notes(outline, names)
        findings += route.prerequisites(steps, recipe.platform, request.source, cache)
    advice = recipe.prebuilt_advice(release)
    if advice and any(found.status == "lacking" for found in findings):
        notes.insert(0, advice)
    if not any(found.name == "system" and found.status == "lacking" for found in findings):
        findings += _for_evidence(recipe, host)
    return Examination(release, routes, tuple(notes), tuple(findings))


def _choose(request: Request, catalog: Catalog) -> tuple[Recipe, Version | None]:
    recipes = catalog.recipes_for(request.platform)
    release = request.wanted(catalog)
    if recipe := recipe_for(catalog, request.platform, release):
        return recipe, release if isinstance(release, Version) else None
    if isinstance(release, Moving):
        trees = ((r, tree.version) for r in recipes if r.source for tree in r.source.trees)
        known = [(recipe, version) for recipe, version in trees if version in recipe.releases]
        return max(known, key=lambda pair: pair[1], default=(recipes[0], None))
    covered = f"Its recipes cover {' and '.join(str(recipe.releases) for recipe in recipes)}."
    raise BadInput(
        f"There is no recipe for {release} on {request.platform}.",
        "\n".join(dict.fromkeys([covered, *(r.otherwise for r in recipes if r.otherwise)])),
    )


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


def _check_namespace(module: str) -> Prerequisite:
    if namespace_command():
        return Prerequisite("network namespace", "found", f"{module} runs in an empty one")
    return Prerequisite(
        "network namespace",
        "optional",
        f"none can be made, so {module} is not run. The evidence will be `inspected`.",
        ALLOW_NAMESPACES,
    )
