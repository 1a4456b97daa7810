"""The smoke stage: install a set, run its recipe's probes, then its patches' reproducers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from packaging.version import Version

from jaxbuild.catalog.patches import Patch
from jaxbuild.catalog.recipes import Recipe
from jaxbuild.fetching.artifacts import Artifact
from jaxbuild.fetching.environments import NotInstallable
from jaxbuild.fetching.fetcher import Fetcher
from jaxbuild.sets.report import Check, Evidence
from jaxbuild.smoke.probing import check_names, run_probe
from jaxbuild.smoke.reproducers import Outcome, Verdict, reproduce
from jaxbuild.smoke.runners import CannotRun
from jaxbuild.smoke.testbeds import Testbed, testbed_for
from jaxbuild.support.host import Host, Python


def smoke_set(
    wheels: Sequence[Path],
    *,
    recipe: Recipe,
    release: Version,
    python: Python,
    patches: Sequence[Patch],
    fetcher: Fetcher,
    host: Host,
) -> list[Check]:
    """Test a whole set, the project's wheel first, and look for the faults of `patches`."""
    artifacts = [Artifact.local(wheel) for wheel in wheels]

    def testbed(requires: Sequence[str]) -> AbstractContextManager[Testbed]:
        return testbed_for(
            artifacts,
            recipe=recipe,
            release=release,
            python=python,
            fetcher=fetcher,
            host=host,
            requires=requires,
        )

    try:
        with testbed(()) as bed, fetcher.progress.task("Running the checks"):
            checks = [_installed(bed, [artifact.project for artifact in artifacts])]
            for name, probe in recipe.checks.probes_for(
                recipe.platform, release, bed.has_device
            ).items():
                checks += run_probe(name, probe, bed)
            checks += [_patch_check(p, bed, testbed) for p in patches if p.spec.reproducer]
    except CannotRun as error:
        checks = not_run(recipe, release, patches, error.message, error.remedy)
    except NotInstallable as error:
        checks = [
            Check(
                name="install",
                status="failed",
                evidence=Evidence.INSPECTED,
                detail=error.message,
                remedy=error.remedy,
            ),
            *not_run(recipe, release, patches, "The set does not install."),
        ]
    stamp = {"host": str(host), "wheels": {wheel.file: wheel.sha256 for wheel in artifacts}}
    return [check.model_copy(update=stamp) for check in checks]


def not_run(
    recipe: Recipe,
    release: Version,
    patches: Sequence[Patch],
    reason: str,
    remedy: str | None = None,
) -> list[Check]:
    """The checks that the target's own machine would run, each as `not-run`."""
    probes = recipe.checks.probes_for(recipe.platform, release, device=True)
    names = [check for name, probe in probes.items() for check in check_names(name, probe)]
    names += [f"patch:{patch.name}" for patch in patches if patch.spec.reproducer]
    return [Check.not_run(name, reason, remedy) for name in names or ["install"]]


def _installed(bed: Testbed, own: Sequence[str]) -> Check:
    others = [f"{name} {d.version}" for name, d in sorted(bed.installed.items()) if name not in own]
    detail = f"with {', '.join(others)}" if others else "with no other package"
    return Check(name="install", status="passed", evidence=Evidence.INSPECTED, detail=detail)


def _patch_check(
    patch: Patch,
    bed: Testbed,
    testbed: Callable[[Sequence[str]], AbstractContextManager[Testbed]],
) -> Check:
    requires = patch.spec.reproducer.requires if patch.spec.reproducer else ()
    if bed.satisfies(requires):
        outcome = reproduce(patch, bed, always_control=False)
    else:
        try:
            with testbed(requires) as wider:
                outcome = reproduce(patch, wider, always_control=False)
        except (CannotRun, NotInstallable) as error:
            outcome = Outcome(Verdict.CANNOT_RUN, error.message)
    name = f"patch:{patch.name}"
    if outcome.verdict is Verdict.CANNOT_RUN:
        return Check.not_run(name, outcome.detail)
    return Check(
        name=name,
        status="passed" if outcome.verdict is Verdict.ABSENT else "failed",
        evidence=bed.evidence,
        detail=": ".join(filter(None, (bed.description, outcome.detail))),
    )
