"""The values that the conformance check expects, computed with upstream's stock CPU wheels."""

from pathlib import Path

from jaxbuild.checking.conformance import NAME, conformance_job
from jaxbuild.checking.grading import describe_failure
from jaxbuild.checking.runners import Local, drive, this_machine
from jaxbuild.checking.testbeds import SmokePlan, Testbed
from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.patches import RequirementsEdit
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.report import ConformanceLevel
from jaxbuild.formats.request import NO_PATCHES, Request
from jaxbuild.making.planner import plan_for
from jaxbuild.making.registry import make_wheels
from jaxbuild.support.errors import MachineLacks
from jaxbuild.support.files import key_of, sha256_of
from jaxbuild.support.host import Host
from jaxbuild.target.driver import SET
from jaxbuild.tools.cache import mark_used
from jaxbuild.tools.context import Context


def expected_values(plan: SmokePlan, level: ConformanceLevel, context: Context) -> Path:
    """A folder with what the stock wheels compute. Only what the cache lacks is computed."""
    host, cache = Host.current(), context.cache
    bed = _stock_testbed(plan, context, host)
    key = key_of(sorted(bed.plan.wheels.values()), sha256_of(PROBES / "conformance_cases.py"))
    folder = cache.folder("expected-values") / key
    folder.mkdir(exist_ok=True)
    mark_used(folder)
    python = Local(bed.capabilities, host).interpreter(
        bed.contents(SET), bed.plan.python, context.installer
    )
    job = conformance_job(bed, level, folder, record=True)
    title = "Computing the expected values with upstream's wheels"
    with cache.lock(str(folder)), context.progress.task(title) as advance:
        outcome = drive([job], lambda _: python, bed.capabilities, cache, key, advance)
    if not (result := outcome.results[NAME]).ok:
        raise MachineLacks(describe_failure(result), "")
    return folder


def _stock_testbed(plan: SmokePlan, context: Context, host: Host) -> Testbed:
    """The release's CPU wheels for this machine. No recipe or patch of the user's changes them."""
    catalog, platform = load_catalog(), Platform.cpu_of(host)
    request = Request(
        catalog.platform(platform.name),
        str(plan.release),
        patches=NO_PATCHES,
        nightly_index=plan.tests.nightly_index,
    )
    stock = plan_for(request, catalog, context.fetcher, context.cache, host)
    if any(wheel.route not in ("pin", "sdist") for wheel in stock.wheels):
        raise MachineLacks(f"Upstream publishes no {plan.release} for {platform}.", "")
    wheels = {made.path: made.sha256 for made in make_wheels(stock, context)}
    # An old release does not start with today's NumPy, so it needs the bounds that patches add.
    bounds = [
        line
        for patch in catalog.patches_for(stock.recipe)
        for wheel in stock.wheels
        for edit in patch.edits_for(wheel.name, wheel.version)
        if isinstance(edit, RequirementsEdit)
        for line in edit.require
    ]
    checks, operations = stock.recipe.checks, plan.recipe.checks.conformance.operations
    table = checks.conformance.model_copy(update={"operations": operations})
    checks = checks.model_copy(update={"conformance": table})
    recipe = stock.recipe.model_copy(update={"checks": checks})
    return Testbed(
        SmokePlan(recipe, stock.release, stock.python, wheels),
        this_machine(recipe, host),
        requires=[*table.requires, *bounds],
    )
