"""Run every known bug's reproducer on releases without our fixes, and compare with its range.

When a release agrees with recipes/bugs/, add it to `measured` in recipes/data/bugs.toml.

Exit status: 0 if all agree, and otherwise 1.
"""

import argparse
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace

from packaging.version import Version

from jaxbuild.checking.grading import BugState, ProbeLine
from jaxbuild.checking.known_bugs import state_of
from jaxbuild.checking.runners import runner_for
from jaxbuild.checking.testbeds import Testbed
from jaxbuild.formats.catalog.bugs import load_bugs
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.selection import dependents_of
from jaxbuild.formats.request import PatchChoice, Request
from jaxbuild.support.errors import JaxbuildError
from jaxbuild.support.progress import Progress
from jaxbuild.tools.context import Context, open_context
from jaxbuild.workflows.bugs import run_reproducers
from jaxbuild.workflows.pipeline import make_set, plan_set


def measure(text: str, context: Context) -> tuple[Version, dict[str, ProbeLine]]:
    """The other patches stay, since an old release cannot be imported without its bounds."""
    catalog = load_catalog()
    request = Request(Platform.cpu_of(context.host), text)
    usual = plan_set(request, catalog, context)
    versions = {wheel.name: wheel.version for wheel in usual.wheels}
    skipped: set[str] = set()
    for patch in usual.patches:
        if patch.spec.fixes:
            skipped |= {patch.name, *dependents_of(patch.name, usual.patches, versions)}
    request = replace(request, patches=PatchChoice(skipped=frozenset(skipped)))
    wheel_set = make_set(plan_set(request, catalog, context), context)
    bugs = list(load_bugs().bugs.values())
    runner = runner_for(wheel_set.recipe, context.host)
    bed = Testbed(wheel_set, runner.capabilities)
    with context.installer.disposable(list(versions)) as installer:
        results = run_reproducers(bugs, bed, runner, replace(context, installer=installer))
    return wheel_set.release, results


def disagreements(release: Version, results: Mapping[str, ProbeLine]) -> Iterator[str]:
    for name, line in results.items():
        releases = load_bugs().bugs[name].spec.releases
        is_present = state_of(line) is BugState.PRESENT
        if is_present != (release in releases):
            yield f"{name} is listed for {releases}, but on {release}: {line.detail}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="+", help="such as 0.12.2 or latest")
    agrees = True
    with open_context(Progress(), None, (), offline=False) as context:
        for text in parser.parse_args().releases:
            release, results = measure(text, context)
            found = list(disagreements(release, results))
            print(f"{release}: {len(results) - len(found)} of {len(results)} agree")
            for sentence in found:
                print(f"  {sentence}")
                agrees = False
    return 0 if agrees else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except JaxbuildError as error:
        sys.exit(f"{error.message}\n{error.remedy}")
