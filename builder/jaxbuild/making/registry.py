"""The routes by name: which of them makes each wheel of a set, and making the wheels."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from jaxbuild.formats.plan import Plan
from jaxbuild.making.conda.conda_route import CondaRoute
from jaxbuild.making.repack import PinRoute, RepackRoute
from jaxbuild.making.route import BuiltWheel, Outline, Route
from jaxbuild.making.sdist import SdistRoute
from jaxbuild.making.source.source_route import SourceRoute
from jaxbuild.support.errors import BadInput, MachineLacks
from jaxbuild.support.parallel import in_parallel
from jaxbuild.support.text import suggest
from jaxbuild.tools.context import Context

ROUTES: dict[str, Route[Any]] = {
    "pin": PinRoute(),
    "repack": RepackRoute(),
    "sdist": SdistRoute(),
    "conda": CondaRoute(),
    "source": SourceRoute(),
}


def route_named(name: str) -> Route[Any]:
    if name not in ROUTES:
        raise BadInput(f"There is no route '{name}'.", suggest(name, ROUTES))
    return ROUTES[name]


def assign_routes(outline: Outline) -> dict[str, str]:
    """The route of each wheel that a route claims, or for which the recipe names one.

    The other wheels take the cheapest route that carries their patches.
    """
    claimed = {wheel: name for name, route in ROUTES.items() for wheel in route.claims(outline)}
    chosen = {w: claimed.get(w, rule.route) for w, rule in outline.recipe.wheels.items()}
    return {wheel: name for wheel, name in chosen.items() if name}


def by_route(routes: Mapping[str, str]) -> dict[Route[Any], list[str]]:
    """The wheels of each route, from the route of each wheel."""
    grouped: dict[Route[Any], list[str]] = {}
    for wheel, name in routes.items():
        grouped.setdefault(route_named(name), []).append(wheel)
    return grouped


def make_wheels(
    plan: Plan, context: Context, only: Collection[str] | None = None
) -> list[BuiltWheel]:
    """The plan's wheels, or those that `only` names, in the plan's order.

    One wheel is patched while the others download.
    """
    planned = {wheel.name: wheel for wheel in plan.wheels if only is None or wheel.name in only}
    groups = by_route({name: wheel.route for name, wheel in planned.items()})
    for route, names in groups.items():
        try:
            route.require(planned[names[0]].steps, plan, context.cache, context.settings)
        except MachineLacks as error:
            ways = filter(None, (plan.recipe.prebuilt_advice(plan.release), error.remedy))
            raise MachineLacks(error.message, "\n".join(ways)) from error

    def build(route: Route[Any]) -> Iterable[tuple[str, BuiltWheel]]:
        wheels = [planned[name] for name in groups[route]]
        return zip(groups[route], route.build(wheels, plan, context), strict=True)

    made = in_parallel(build, [route for route in groups if not route.slow])
    made += [build(route) for route in groups if route.slow]
    by_name = dict(pair for pairs in made for pair in pairs)
    return [by_name[name] for name in planned]
