"""The values that the conformance check expects, computed with upstream's stock CPU wheels."""

from pathlib import Path

from jaxbuild.checking.conformance import NAME, conformance_job
from jaxbuild.checking.grading import describe_failure
from jaxbuild.checking.runners import Local, this_machine
from jaxbuild.checking.testbeds import Testbed
from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.patches import RequirementsEdit
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.plan import Plan
from jaxbuild.formats.report import ConformanceLevel
from jaxbuild.formats.request import NO_PATCHES, Request
from jaxbuild.formats.wheel_set import WheelSet
from jaxbuild.support.errors import MachineLacks
from jaxbuild.support.files import key_of, sha256_of
from jaxbuild.tools.cache import mark_used
from jaxbuild.tools.context import Context
from jaxbuild.workflows.pipeline import make_set, plan_set, run_jobs


def expected_values(tested: WheelSet, level: ConformanceLevel, context: Context) -> Path:
    """A folder with what the stock wheels compute. Only what the cache lacks is computed."""
    catalog = load_catalog()  # No recipe or patch of the user's changes the stock wheels.
    plan = _plan_stock_set(tested, catalog, context)
    stock = make_set(plan, context)
    runner = Local(this_machine(stock.recipe, context.host), context.host)
    requires = [*stock.recipe.checks.conformance.requires, *_bounds_for(plan, catalog)]
    bed = Testbed(stock, runner.capabilities, requires=requires)

    key = key_of(sorted(stock.hashes.values()), sha256_of(PROBES / "conformance_cases.py"))
    folder = context.cache.folder("expected-values") / key
    folder.mkdir(exist_ok=True)
    mark_used(folder)
    operations = tested.recipe.checks.conformance.operations
    job = conformance_job(bed, level, operations, folder, record=True)
    title = "Computing the expected values with upstream's wheels"
    with context.cache.lock(str(folder)):
        result = run_jobs([job], bed, runner, context, title).results[NAME]
    if not result.ok:
        raise MachineLacks(describe_failure(result), "")
    return folder


def _plan_stock_set(tested: WheelSet, catalog: Catalog, context: Context) -> Plan:
    """The release's CPU wheels for this machine."""
    platform = Platform.cpu_of(context.host)
    request = Request(
        catalog.platform(platform.name),
        str(tested.release),
        patches=NO_PATCHES,
        nightly_index=tested.tests.nightly_index,
    )
    plan = plan_set(request, catalog, context)
    if any(wheel.route not in ("pin", "sdist") for wheel in plan.wheels):
        raise MachineLacks(f"Upstream publishes no {tested.release} for {platform}.", "")
    return plan


def _bounds_for(plan: Plan, catalog: Catalog) -> list[str]:
    """An old release does not start with today's NumPy, so it needs the bounds that patches add."""
    bounds: list[str] = []
    for patch in catalog.patches_for(plan.recipe):
        for wheel in plan.wheels:
            for edit in patch.edits_for(wheel.name, wheel.version):
                if isinstance(edit, RequirementsEdit):
                    bounds.extend(edit.require)
    return bounds
