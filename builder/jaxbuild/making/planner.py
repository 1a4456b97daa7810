"""From a request to a plan, by the cheapest route that carries each wheel's patches."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.formats.catalog.patches import Patch, PatchFile
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog, refuse_incomplete
from jaxbuild.formats.plan import Plan, PlannedWheel
from jaxbuild.formats.request import Request
from jaxbuild.making.candidates import Candidates
from jaxbuild.making.pairing import Chosen
from jaxbuild.making.registry import assign_routes, by_route, route_named, route_notes
from jaxbuild.making.releases import Resolver
from jaxbuild.making.route import Outline
from jaxbuild.making.source.source_plan import (
    read_source_folder,
    wheels_to_build,
    with_built_promises,
)
from jaxbuild.support.errors import BadInput
from jaxbuild.support.host import Host, Python
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.compatibility import parse_requirements
from jaxbuild.tools.download.fetcher import Fetcher


def plan_for(
    request: Request, catalog: Catalog, fetcher: Fetcher, cache: Cache, host: Host
) -> Plan:
    if request.prebuilt:
        catalog = catalog.with_prebuilt(request.platform)
    request = read_source_folder(request, catalog, cache)
    resolver = resolver_for(request, catalog, fetcher, cache, host)
    outline, notes = resolver.resolve()
    assert outline.release
    release, recipe = outline.release, outline.recipe
    requirements = _read_requirements(outline, resolver.candidates)
    for wheel in outline.wheels:
        if wheel.unmet_pin is not None:
            outline = replace(outline, patches=(*outline.patches, _override_patch(recipe, wheel)))
            notes.append(_override_note(recipe, wheel))
    refuse_incomplete(outline.patches, outline.versions, request.patches.skipped)
    if request.prebuilt:
        _refuse_compiling(outline)
    wheels = _plan_wheels(outline, requirements, fetcher)
    notes += route_notes(outline, {wheel.name: wheel.route for wheel in wheels})
    return Plan(
        recipe=with_built_promises(recipe, wheels),
        release=release,
        python=outline.python,
        wheels=wheels,
        notes=tuple(notes),
        skipped=request.patches.left_out(recipe, catalog),
        source=request.source,
    )


def resolver_for(
    request: Request, catalog: Catalog, fetcher: Fetcher, cache: Cache, host: Host
) -> Resolver:
    def made(recipe: Recipe, name: str, python: Python | None) -> Collection[Version] | None:
        route = "source" if recipe.builds_always(name) else recipe.wheels[name].route
        if not route:
            return None
        return route_named(route).versions(recipe, name, python, fetcher)

    candidates = Candidates(fetcher, cache, made, request.nightly_index, request.pins)
    platform = request.platform
    recipes = [_as_requested(recipe, request, host) for recipe in catalog.recipes_for(platform)]
    return Resolver(request, catalog.with_recipes(platform, recipes), candidates, host)


def _as_requested(recipe: Recipe, request: Request, host: Host) -> Recipe:
    """A wheel that the user asks to compile is not limited to the releases of conda-forge."""
    converts = any(recipe.converts(name) for name in recipe.wheels)
    if not (converts and recipe.source):
        return recipe
    routes = assign_routes(Outline(recipe, None, host.python, (), 0, request.source))
    for name, route in routes.items():
        if route == "source":
            recipe = recipe.with_route(name, None)
    return recipe


def _read_requirements(outline: Outline, candidates: Candidates) -> dict[str, tuple[str, ...]]:
    """By wheel. They are read only if a wheel has a label, which its peers may pin."""
    rules = outline.recipe.wheels
    if not any(wheel.version.local and not rules[wheel.name].closed for wheel in outline.wheels):
        return {}
    return {w.name: candidates.requirements(w.artifact) for w in outline.wheels if w.artifact}


def _plan_wheels(
    outline: Outline, requirements: Mapping[str, Sequence[str]], fetcher: Fetcher
) -> tuple[PlannedWheel, ...]:
    assigned, rules = assign_routes(outline), outline.recipe.wheels
    wheels = _with_changes(outline, assigned, requirements)
    routes = {}
    for name, wheel in wheels.items():
        routes[name] = assigned.get(name) or _cheapest_route(wheel)
        if rules[name].closed and routes[name] != "pin":
            raise refuse_closed(name, wheel.patches)
    planned = {}
    for route, names in by_route(routes).items():
        steps = route.steps(outline, names)
        for name in names:
            planned[name] = route.plan(wheels[name], steps, outline, fetcher)
    return tuple(replace(planned[name], third_party=rules[name].third_party) for name in wheels)


def _with_changes(
    outline: Outline, routes: Mapping[str, str], requirements: Mapping[str, Sequence[str]]
) -> dict[str, Chosen]:
    """Each wheel by its name, with its own patches and the peers whose pins it must correct."""
    wheels, changed = {}, set()
    for wheel in outline.wheels:
        patches = tuple(p for p in outline.patches if p.edits_for(wheel.name, wheel.version))
        wheels[wheel.name] = replace(wheel, patches=patches)
        if patches or routes.get(wheel.name, "pin") != "pin":
            changed.add(wheel.name)
    for name, peers in stale_pins(requirements, changed).items():
        wheels[name] = replace(wheels[name], relabelled_peers=peers)
    return wheels


def _refuse_compiling(outline: Outline) -> None:
    for name, why in wheels_to_build(outline).items():
        raise BadInput(
            f"--prebuilt compiles nothing, and {name} would be built from source: {why}.",
            "Leave out --prebuilt, or remove the option or patch that needs that build.",
        )


def _cheapest_route(wheel: Chosen) -> str:
    if wheel.artifact and not wheel.artifact.is_wheel:
        return "sdist"
    if wheel.patches or wheel.relabelled_peers:
        return "repack"
    return "pin"


def stale_pins(
    requirements: Mapping[str, Sequence[str]], changed: set[str]
) -> dict[str, tuple[str, ...]]:
    """For each wheel, the peers that it pins by a label which they are about to lose.

    Correcting such a pin relabels that wheel in turn, so this goes on until nothing is added.
    """
    pinned = {name: _pinned_by_label(lines) for name, lines in requirements.items()}
    while True:
        stale = {name for name, peers in pinned.items() if peers & changed}
        if stale <= changed:
            break
        changed = changed | stale
    return {name: tuple(sorted(peers & changed)) for name, peers in pinned.items()}


def _pinned_by_label(lines: Sequence[str]) -> set[str]:
    projects = set()
    for requirement in parse_requirements(lines):
        if "+" in str(requirement.specifier):
            projects.add(str(canonicalize_name(requirement.name)))
    return projects


def refuse_closed(name: str, patches: Sequence[Patch]) -> BadInput:
    if patches:
        edits = ", ".join(patch.name for patch in patches)
        remedy = f"Leave out the edits to it ({edits})."
    else:
        remedy = f"Remove `route` under [wheels.{name}], or skip the patches to the wheels it pins."
    return BadInput(f"{name} is closed source, so jaxbuild never changes it.", remedy)


def override_name(project: str) -> str:
    """That of the patch which the planner writes to change the pin on this project."""
    return f"override-{project}"


def _override_patch(recipe: Recipe, wheel: Chosen) -> Patch:
    """Without this change to the pin, no installer would accept the set."""
    leader = recipe.wheels[wheel.name].follows
    requirement = f"{wheel.name}=={wheel.version}"
    if recipe.extra and leader == recipe.project:
        requirement += f"; extra == '{recipe.extra}'"
    edit = {
        "kind": "requirements",
        "target": leader,
        "versions": "*",
        "remove": [wheel.name] if wheel.unmet_pin else [],
        "require": [requirement],
    }
    spec = {"schema": 1, "summary": f"Require {wheel.name} {wheel.version}", "edits": [edit]}
    return Patch(override_name(wheel.name), Path(), PatchFile.model_validate(spec))


def _override_note(recipe: Recipe, wheel: Chosen) -> str:
    if wheel.replaces:
        return (
            f"{wheel.replaces}. So the set has {wheel.name} {wheel.version}, which this "
            f"{recipe.wheels[wheel.name].follows} accepts. {wheel.replaces.remedy}"
        ).strip()
    return (
        f"The recipe overrides {recipe.wheels[wheel.name].follows}'s pin, {wheel.name}"
        f"{wheel.unmet_pin}, with {wheel.version}. That pairing is untested unless the "
        "evidence is `hardware`."
    )
