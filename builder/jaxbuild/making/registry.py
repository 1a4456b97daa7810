"""The routes by name: which of them makes each wheel of a set, and making the wheels."""

from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import chain
from typing import Any

from jaxbuild.formats.plan import Plan, Steps
from jaxbuild.formats.wheel_set import WheelFile
from jaxbuild.making.conda.conda_route import CondaRoute, conda_notes
from jaxbuild.making.repack import PinRoute, RepackRoute
from jaxbuild.making.route import Outline, Route, refuse_lacking
from jaxbuild.making.sdist import SdistRoute
from jaxbuild.making.source.source_build import SourceSteps
from jaxbuild.making.source.source_plan import source_notes, wheels_to_build
from jaxbuild.making.source.source_route import SourceRoute, require_machine
from jaxbuild.support.errors import BadInput, MachineLacks
from jaxbuild.support.parallel import in_parallel
from jaxbuild.support.wording import suggest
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
    """The route of each wheel that must be compiled, or for which the recipe names one.

    The other wheels take the cheapest route that carries their patches.
    """
    compiled = wheels_to_build(outline)
    routes = {}
    for name, rule in outline.recipe.wheels.items():
        if name in compiled:
            routes[name] = "source"
        elif rule.route:
            routes[name] = rule.route
    return routes


def route_notes(outline: Outline, routes: Mapping[str, str]) -> list[str]:
    """What the user should know about how the wheels are made."""
    converted = [name for name, route in routes.items() if route == "conda"]
    compiled = [name for name, route in routes.items() if route == "source"]
    return conda_notes(converted) + source_notes(outline, compiled)


def by_route(routes: Mapping[str, str]) -> dict[Route[Any], list[str]]:
    """The wheels of each route, from the route of each wheel."""
    grouped: dict[Route[Any], list[str]] = {}
    for wheel, name in routes.items():
        grouped.setdefault(route_named(name), []).append(wheel)
    return grouped


def make_wheels(
    plan: Plan,
    context: Context,
    only: Collection[str] | None = None,
    on_made: Callable[[WheelFile], object] = lambda wheel: None,
) -> list[WheelFile]:
    """The plan's wheels, or those that `only` names, in the plan's order.

    One wheel is patched while the others download. `on_made` gets each as soon as it is ready.
    """
    planned = {wheel.name: wheel for wheel in plan.wheels if only is None or wheel.name in only}
    groups = by_route({name: wheel.route for name, wheel in planned.items()})
    quick: list[list[str]] = []
    slow: list[list[str]] = []
    for route, names in groups.items():
        _require(route, planned[names[0]].steps, plan, context)
        if route.slow:
            slow.append(names)
        else:
            quick += [[name] for name in names]

    def build(names: list[str]) -> Iterable[tuple[str, WheelFile]]:
        wheels = [planned[name] for name in names]
        files = route_named(wheels[0].route).build(wheels, plan, context)
        for file in files:
            on_made(file)
        return zip(names, files, strict=True)

    made = in_parallel(build, quick)
    made += map(build, slow)
    by_name = dict(chain.from_iterable(made))
    return [by_name[name] for name in planned]


def _require(route: Route[Any], steps: Steps, plan: Plan, context: Context) -> None:
    """Say what stands in the way of a route's wheels, before anything is downloaded."""
    steps.refuse_outdated(plan)
    platform = plan.recipe.platform
    try:
        if isinstance(steps, SourceSteps):
            require_machine(steps, plan, context)
        else:
            found = route.prerequisites(steps, platform, plan.source, context.cache)
            refuse_lacking(found, f"build {platform}")
    except MachineLacks as error:
        ways = (plan.recipe.prebuilt_advice(plan.release), error.remedy)
        raise MachineLacks(error.message, "\n".join(way for way in ways if way)) from error
