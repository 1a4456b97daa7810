"""From a resolution to a plan, by the cheapest route that carries each wheel's patches."""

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
from jaxbuild.making.registry import ROUTES, assign_routes, by_route, route_named
from jaxbuild.making.releases import Resolution, Resolver
from jaxbuild.making.route import Order, Outline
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
    request = prepared(request, catalog, cache)
    found = resolver_for(request, catalog, fetcher, cache, host).resolve()
    recipe, overridden = found.recipe, [w for w in found.wheels if w.unmet_pin is not None]
    outline = replace(
        outline_of(request, catalog, recipe, found.release, found.python),
        patches=(*found.patches, *(_override(recipe, wheel) for wheel in overridden)),
        versions={wheel.name: wheel.version for wheel in found.wheels},
    )
    refuse_incomplete(outline.patches, outline.versions, request.patches.skipped)
    if request.prebuilt:
        _refuse_compiling(outline)
    wheels = _plan_wheels(outline, found, fetcher)
    notes = [*found.notes, *(_override_note(recipe, wheel) for wheel in overridden)]
    for name, route in ROUTES.items():
        notes += route.notes(outline, [wheel.name for wheel in wheels if wheel.route == name])
    skipped = request.patches.left_out(recipe, catalog)
    recipe, options = amended(recipe, wheels), request.source
    return Plan(recipe, found.release, found.python, wheels, tuple(notes), skipped, options)


def resolver_for(
    request: Request, catalog: Catalog, fetcher: Fetcher, cache: Cache, host: Host
) -> Resolver:
    def made(recipe: Recipe, name: str, python: Python | None) -> Collection[Version] | None:
        route = "source" if recipe.builds_always(name) else recipe.wheels[name].route
        return route_named(route).versions(recipe, name, python, fetcher) if route else None

    candidates = Candidates(fetcher, cache, made, request.nightly_index, request.pins)
    recipes = (_as_requested(recipe, request, host) for recipe in catalog.recipes)
    return Resolver(request, replace(catalog, recipes=tuple(recipes)), candidates, host)


def _as_requested(recipe: Recipe, request: Request, host: Host) -> Recipe:
    """A wheel that the user asks to compile is not limited to the releases of conda-forge."""
    if not (recipe.conda and recipe.source and recipe.platform == request.platform):
        return recipe
    routes = assign_routes(Outline(recipe, None, host.python, (), 0, request.source))
    wheels = {
        name: rule.model_copy(update={"route": None}) if routes.get(name) == "source" else rule
        for name, rule in recipe.wheels.items()
    }
    return recipe.model_copy(update={"wheels": wheels})


def prepared(request: Request, catalog: Catalog, cache: Cache) -> Request:
    for route in ROUTES.values():
        request = route.prepare(request, catalog, cache)
    return request


def outline_of(
    request: Request, catalog: Catalog, recipe: Recipe, release: Version | None, python: Python
) -> Outline:
    revision = catalog.revision if request.revision is None else request.revision
    patches = request.patches.applied(recipe, catalog)
    return Outline(recipe, release, python, patches, revision, request.source)


def amended(recipe: Recipe, wheels: Sequence[PlannedWheel]) -> Recipe:
    for wheel in wheels:
        recipe = route_named(wheel.route).amend(recipe, wheel.steps)
    return recipe


def _plan_wheels(outline: Outline, found: Resolution, fetcher: Fetcher) -> tuple[PlannedWheel, ...]:
    assigned = assign_routes(outline)
    own = {
        name: tuple(patch for patch in outline.patches if patch.edits_for(name, version))
        for name, version in outline.versions.items()
    }
    changed = {name for name in own if own[name] or assigned.get(name, "pin") != "pin"}
    peers = stale_pins(found.requirements, changed)
    orders = {
        w.name: Order(w.name, w.version, w.artifact, own[w.name], peers.get(w.name, ()))
        for w in found.wheels
    }
    routes = {name: assigned.get(name) or _cheapest(order) for name, order in orders.items()}
    for name, order in orders.items():
        if outline.recipe.wheels[name].closed and routes[name] != "pin":
            raise refuse_closed(name, order.patches)
    planned: dict[str, PlannedWheel] = {}
    for route, names in by_route(routes).items():
        steps = route.steps(outline, names)
        planned |= {name: route.plan(orders[name], steps, outline, fetcher) for name in names}
    rules = outline.recipe.wheels
    return tuple(replace(planned[name], third_party=rules[name].third_party) for name in orders)


def _refuse_compiling(outline: Outline) -> None:
    for route in ROUTES.values():
        for name, why in route.claims(outline).items():
            raise BadInput(
                f"--prebuilt compiles nothing, and {name} would be built from source: {why}.",
                "Leave out --prebuilt, or remove the option or patch that needs that build.",
            )


def _cheapest(order: Order) -> str:
    if order.published and not order.published.is_wheel:
        return "sdist"
    return "repack" if order.patches or order.relabelled_peers else "pin"


def stale_pins(
    requirements: Mapping[str, Sequence[str]], changed: set[str]
) -> dict[str, tuple[str, ...]]:
    """For each wheel, the peers that it pins by a label which they are about to lose.

    Correcting such a pin relabels that wheel in turn, so this goes on until nothing is added.
    """
    pinned = {
        name: {
            str(canonicalize_name(requirement.name))
            for requirement in parse_requirements(lines)
            if "+" in str(requirement.specifier)
        }
        for name, lines in requirements.items()
    }
    while more := {name for name in pinned if pinned[name] & changed} - changed:
        changed = changed | more
    return {name: tuple(sorted(peers & changed)) for name, peers in pinned.items()}


def refuse_closed(name: str, patches: Sequence[Patch]) -> BadInput:
    edits = ", ".join(patch.name for patch in patches)
    return BadInput(
        f"{name} is closed source, so jaxbuild never changes it.",
        f"Leave out the edits to it ({edits})."
        if edits
        else f"Remove `route` under [wheels.{name}], or skip the patches to the wheels it pins.",
    )


def _override(recipe: Recipe, wheel: Chosen) -> Patch:
    """Without this change to the pin, no installer would accept the set."""
    leader = recipe.wheels[wheel.name].follows
    marker = f"; extra == '{recipe.extra}'" if recipe.extra and leader == recipe.project else ""
    edit = {
        "kind": "requirements",
        "target": leader,
        "versions": "*",
        "remove": [wheel.name] if wheel.unmet_pin else [],
        "require": [f"{wheel.name}=={wheel.version}{marker}"],
    }
    spec = {"schema": 1, "summary": f"Require {wheel.name} {wheel.version}", "edits": [edit]}
    return Patch(f"override-{wheel.name}", Path(), PatchFile.model_validate(spec))


def _override_note(recipe: Recipe, wheel: Chosen) -> str:
    return (
        f"The recipe overrides {recipe.wheels[wheel.name].follows}'s pin, {wheel.name}"
        f"{wheel.unmet_pin}, with {wheel.version}. That pairing is untested unless the "
        "evidence is `hardware`."
    )
