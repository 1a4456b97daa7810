"""`jaxbuild bugs`: a release's known bugs, and running their reproducers one after another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from jaxbuild.checking.grading import BugState, ProbeLine, findings_in
from jaxbuild.checking.known_bugs import IMPORT, reproducers_job, state_of
from jaxbuild.checking.runners import Runner
from jaxbuild.checking.testbeds import Testbed
from jaxbuild.formats.catalog.bugs import Bug, load_bugs
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.report import KNOWN_BUGS, KnownBug, KnownBugs, known_bugs
from jaxbuild.formats.request import Request
from jaxbuild.support.errors import BadInput, MachineLacks
from jaxbuild.support.wording import counted, quote
from jaxbuild.target.devices import CannotRun
from jaxbuild.tools.context import Context
from jaxbuild.workflows.pipeline import plan_set, run_jobs
from jaxbuild.workflows.smoke import Smoker


@dataclass(frozen=True)
class Survey:
    """The known bugs of a release, or of an environment."""

    recipe: Recipe
    release: Version
    bugs: KnownBugs
    results: dict[str, ProbeLine] | None = None
    """In an environment, what each bug's reproducer showed."""
    remedy: str | None = None
    """How to get wheels that have the fixes."""

    def is_present(self, bug: KnownBug) -> bool | None:
        """None if its reproducer gave no answer."""
        assert self.results is not None
        state = state_of(self.results[bug.name])
        return {BugState.PRESENT: True, BugState.ABSENT: False}.get(state)

    def seen_as(self, present: bool | None) -> list[KnownBug]:
        every = (*self.bugs.fixed, *self.bugs.open)
        return [bug for bug in every if self.is_present(bug) is present]


def survey_release(request: Request, catalog: Catalog, context: Context) -> Survey:
    """Of the set that `wheel` would build. Only `latest` and `nightly` are looked up."""
    release = request.wanted(catalog)
    if not isinstance(release, Version):
        plan = plan_set(request, catalog, context)
        bugs = known_bugs(plan.recipe, plan.release, plan.patches, plan.skipped)
        return Survey(plan.recipe, plan.release, _required(bugs, plan.recipe))
    recipe = catalog.require_recipe(request.platform, release)
    carried = [patch for patch in catalog.patches_for(recipe) if patch.is_for_release(release)]
    return Survey(recipe, release, _required(known_bugs(recipe, release, carried), recipe))


def survey_environment(text: str, smoker: Smoker) -> Survey:
    """A bug counts as fixed there only if the patch is installed and the answer is right."""
    existing, wheel_set, _ = smoker.open_environment(text)
    recipe, release, context = wheel_set.recipe, wheel_set.release, smoker.context
    listed = _required(smoker.known_bugs_of(wheel_set), recipe)
    earlier = load_bugs().suspected_in(recipe, release)
    try:
        runner = existing.runner(recipe, context.host)
        versions = {name: str(version) for name, version in existing.versions.items()}
        bed = Testbed(wheel_set, runner.capabilities, versions)
        tried = [*load_bugs().of(recipe, release), *earlier]
        results = run_reproducers(tried, bed, runner, context)
    except CannotRun as error:
        diagnose = quote(["jaxbuild", "smoke", "--env", text])
        raise MachineLacks(error.message, f"To find the cause: {diagnose}") from error
    fixed = tuple(bug for bug in listed.fixed if results[bug.name].status == "passed")
    unproven = [bug for bug in listed.fixed if bug not in fixed]
    suspects = [KnownBug.of(bug, None) for bug in earlier]
    still_open = (*unproven, *listed.open, *suspects)
    bugs = listed.model_copy(update={"fixed": fixed, "open": still_open})
    survey = Survey(recipe, release, bugs, results)
    if any(bug.patch for bug in survey.seen_as(True)):
        return replace(survey, remedy=smoker.how_to_fix(recipe, release, wheel_set.python, ()))
    return survey


def _required(bugs: KnownBugs | None, recipe: Recipe) -> KnownBugs:
    if not bugs:
        raise BadInput(
            f"Bugs are listed only for {load_bugs().project}, and {recipe.platform} is for "
            f"{recipe.project}.",
            "Name another platform with --platform.",
        )
    return bugs


def run_reproducers(
    bugs: Sequence[Bug], bed: Testbed, runner: Runner, context: Context, **options: str | bool
) -> dict[str, ProbeLine]:
    """In one process, and in a new one after each crash. Raises CannotRun if jax does not load."""
    results = {}
    waiting = {bug.name: bug.group for bug in bugs}
    while waiting:
        title = f"Running {counted(len(waiting), 'reproducer')}"
        outcome = run_jobs([reproducers_job(bed, waiting, **options)], bed, runner, context, title)
        lines = findings_in(outcome.results[KNOWN_BUGS], KNOWN_BUGS, (IMPORT, *waiting))
        if lines[IMPORT].status != "passed":
            raise CannotRun(f"No reproducer could run. {lines[IMPORT].detail}", "")
        for position, name in enumerate(list(waiting)):
            if position and lines[name].status == "not-run":  # The process ended before it.
                break
            results[name] = lines[name]
            del waiting[name]
    return results
