"""The one way from a request to graded checks. Every command takes some of these four steps.

plan = plan_set(request, catalog, context)
wheel_set = make_set(plan, context)
bed = Testbed(wheel_set, runner.capabilities)
outcome = run_jobs(suite.jobs(bed), bed, runner, context)
checks = grade(suite, bed, outcome)
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from jaxbuild.checking.grading import with_output
from jaxbuild.checking.runners import Runner, drive
from jaxbuild.checking.suite import Suite, blame_an_unfit_machine
from jaxbuild.checking.testbeds import Part, Testbed, with_stock
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.plan import Plan
from jaxbuild.formats.report import Check
from jaxbuild.formats.request import Request
from jaxbuild.formats.wheel_set import WheelFile, WheelSet
from jaxbuild.making.planner import plan_for
from jaxbuild.making.registry import make_wheels
from jaxbuild.support.errors import DownloadFailed
from jaxbuild.support.files import key_of
from jaxbuild.target.driver import SET, Interpreter, Job, Outcome
from jaxbuild.tools.context import Context
from jaxbuild.tools.venvs import NotInstallable
from jaxbuild.tools.wheels.provenance import is_ours
from jaxbuild.workflows.outdated_fixes import note_on_outdated, outdated_fixes


def plan_set(request: Request, catalog: Catalog, context: Context) -> Plan:
    """Choose the release, the Python, and each wheel's inputs, patches and route."""
    plan = plan_for(request, catalog, context.fetcher, context.cache, context.host)
    choice = request.patches
    outdated = outdated_fixes(plan, context) - {patch.name for patch in choice.added}
    if not outdated:
        return plan
    request = replace(request, patches=replace(choice, skipped=choice.skipped | outdated))
    plan = plan_for(request, catalog, context.fetcher, context.cache, context.host)
    return replace(plan, notes=(*plan.notes, note_on_outdated(outdated, plan.release)))


def make_set(
    plan: Plan,
    context: Context,
    only: Collection[str] | None = None,
    on_made: Callable[[WheelFile], object] = lambda wheel: None,
) -> WheelSet:
    """Make the plan's wheels, or those that `only` names. They are left in the cache."""
    wanted = [wheel for wheel in plan.wheels if only is None or wheel.name in only]
    files = []
    for planned, file in zip(wanted, make_wheels(plan, context, only, on_made), strict=True):
        file = replace(file, patches=tuple(patch.name for patch in planned.patches))
        if is_ours(planned.version):
            file = with_stock(file)
        files.append(file)
    return WheelSet(plan.recipe, plan.release, plan.python, tuple(files), plan.patches)


def run_jobs(
    jobs: Sequence[Job],
    bed: Testbed,
    runner: Runner,
    context: Context,
    title: str | None = "Running the checks",
    installed: Interpreter | None = None,
) -> Outcome:
    """Install the environments that the jobs name, and run the jobs in them.

    `installed` takes the place of the set's own environment. With no `title`, no progress is
    shown. Raises CannotRun or NotInstallable if the set's own environment cannot be made.
    """

    def install(name: str) -> Interpreter:
        return runner.interpreter(bed.spec_of(name), bed.wheel_set.python, context.installer)

    own = installed or install(SET)

    def enter(name: str) -> Interpreter:
        if bed.is_served_by(name, own.installed):
            return own
        try:
            return install(name)
        except (NotInstallable, DownloadFailed) as error:
            raise bed.refusal(name, error) from error

    key = key_of(sorted(bed.wheel_set.hashes.values()), own.installed, str(runner.capabilities))
    if title is None:
        return drive(jobs, enter, runner.capabilities, context.cache, key, lambda *_: None)
    with context.progress.task(title) as advance:
        return drive(jobs, enter, runner.capabilities, context.cache, key, advance)


def grade(suite: Suite, bed: Testbed, outcome: Outcome, only: Part | None = None) -> list[Check]:
    """The checks that a run gives, of the suite or of one part, each failure with its blame.

    It runs nothing, so the results of a kit are graded just as those of this machine are.
    """
    part = only or suite
    checks = blame_an_unfit_machine(part.grade(bed, outcome), outcome, suite.user_tests.job_names)
    return with_output(checks, outcome)
