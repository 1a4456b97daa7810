"""The conformance check: upstream's own test cases, compared with its stock CPU wheels."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field

from jaxbuild.cache import key_of, mark_used
from jaxbuild.catalog.checks import PROBES, Probe
from jaxbuild.catalog.loading import load_catalog
from jaxbuild.catalog.patches import RequirementsEdit
from jaxbuild.catalog.platforms import Platform
from jaxbuild.environments.venvs import Installer
from jaxbuild.errors import BadInput, CheckFailed, DownloadFailed, MachineLacks, NotFound
from jaxbuild.plan.planner import plan_for
from jaxbuild.resolve.releases import Request
from jaxbuild.routes.registry import make_wheels
from jaxbuild.runners.driver import SET, Job, Outcome
from jaxbuild.runners.runner import Local, drive, this_machine
from jaxbuild.sets.report import Check, ConformanceLevel, Evidence, strength
from jaxbuild.smoke.conformance_grading import NAME, ConformanceGrader
from jaxbuild.smoke.grading import describe_failure
from jaxbuild.smoke.testbeds import SmokePlan, Testbed
from jaxbuild.support.files import sha256_of
from jaxbuild.support.host import Host

_WEEK = 7 * 24 * 3600  # The probe stops a case that hangs, so the job needs no limit of its own.


@dataclass(frozen=True)
class ConformanceCases:
    """The part of a suite that runs the cases of one level."""

    level: ConformanceLevel = "none"
    obstacle: str | None = None
    """Why they cannot be run on any machine."""
    expected: Annotated[Path | None, Field(exclude=True)] = None
    """The folder of expected values."""

    @classmethod
    def find(cls, plan: SmokePlan, installer: Installer) -> Self:
        level, table = plan.conformance, plan.recipe.checks.conformance
        if level == "none":
            return cls()
        if not table.probes:
            return cls(level, f"The recipe for {plan.recipe.platform} has no [checks.conformance].")
        if table.releases and plan.release not in table.releases:
            return cls(level, f"Only the releases {table.releases} have upstream's test cases.")
        try:
            return cls(level, expected=_expected_values(plan, level, installer))
        except (BadInput, CheckFailed, DownloadFailed, MachineLacks) as error:
            network = isinstance(error, DownloadFailed) and not isinstance(error, NotFound)
            if network and plan.tests.conformance:  # The user asked, and a second try may work.
                raise
            cause = "Cannot compute the expected values with upstream's CPU wheels."
            return cls(level, f"{cause} {error.message}")

    def jobs(self, bed: Testbed) -> list[Job]:
        if not self.expected or self._obstacle(bed):
            return []
        job = _job(bed, self.level, self.expected, record=False)
        environment = bed.environment(bed.plan.recipe.checks.conformance.requires)
        return [replace(job, environment=environment, resumable=True)]

    def grade(self, bed: Testbed, outcome: Outcome) -> list[Check]:
        if self.level == "none":
            return []
        if obstacle := self._obstacle(bed):
            return [Check.not_run(NAME, obstacle, kind=NAME)]
        result = outcome.results[NAME]
        if not result.started:
            return [Check.not_run(NAME, result.tail, kind=NAME)]
        plan, can, (name, probe) = bed.plan, bed.capabilities, _probes(bed)[0]
        issues = {
            key: issue
            for key, issue in plan.recipe.checks.known_issues.items()
            if issue.holds_for(plan.recipe.platform, plan.release, name)
        }
        carried = [patch for patch in plan.patches if patch.name not in plan.remedies]
        limit = min(Evidence(probe.evidence), can.evidence, key=strength)
        check = ConformanceGrader(self.level, limit, issues, carried).check(result)
        detail = ": ".join(filter(None, (can.description, check.detail)))
        return [check.model_copy(update={"detail": detail})]

    def _obstacle(self, bed: Testbed) -> str | None:
        checks = bed.plan.recipe.checks
        if self.obstacle:
            return self.obstacle
        if not _probes(bed):
            missing = checks.device.name if checks.device else "probe that can run the cases"
            return f"There is no {missing}."
        if needs := bed.lacking(checks.conformance.requires):
            return f"It needs {', '.join(needs)}."
        return None


def _probes(bed: Testbed) -> list[tuple[str, Probe]]:
    """Those that run on this machine and can lend their settings to the cases, the best first."""
    running = bed.plan.probes(bed.capabilities.has_device)
    return [(n, running[n]) for n in bed.plan.recipe.checks.conformance.probes if n in running]


def _job(bed: Testbed, level: ConformanceLevel, expected: Path, *, record: bool) -> Job:
    plan, table = bed.plan, bed.plan.recipe.checks.conformance
    name, probe = _probes(bed)[0]
    changes = {
        "script": "probe_conformance.py",
        "reports": (NAME,),
        "options": probe.options | table.options,
    }
    job = bed.probe_job(NAME, probe.model_copy(update=changes))
    suite = {
        "level": level,
        "operations": table.operations,
        "record": record,
        "target": probe.path.name,
        "device_kind": table.device_kind,
        "comparisons": [
            rule.model_dump(exclude={"releases", "platforms", "probes"})
            for rule in table.comparisons.values()
            if rule.holds_for(plan.recipe.platform, plan.release, name)
        ],
        "timeout": job.timeout,
    }
    env = {
        **job.env,
        **(table.reference_env if record else {}),
        "JAXBUILD_SUITE": json.dumps(suite),
    }
    inputs = {"JAXBUILD_EXPECTED": str(expected)}
    return replace(job, env=env, inputs=inputs, timeout=_WEEK, alone=True)


def _expected_values(plan: SmokePlan, level: ConformanceLevel, installer: Installer) -> Path:
    """A folder with what the stock wheels compute. Only what the cache lacks is computed."""
    host, cache = Host.current(), installer.cache
    bed = _stock_testbed(plan, installer, host)
    key = key_of(sorted(bed.plan.wheels.values()), sha256_of(PROBES / "conformance_cases.py"))
    folder = cache.folder("expected-values") / key
    folder.mkdir(exist_ok=True)
    mark_used(folder)
    python = Local(bed.capabilities, host).interpreter(
        bed.contents(SET), bed.plan.python, installer
    )
    job = _job(bed, level, folder, record=True)
    title = "Computing the expected values with upstream's wheels"
    with cache.lock(str(folder)), installer.progress.task(title) as advance:
        outcome = drive([job], lambda _: python, bed.capabilities, cache, key, advance)
    if not (result := outcome.results[NAME]).ok:
        raise MachineLacks(describe_failure(result), "")
    return folder


def _stock_testbed(plan: SmokePlan, installer: Installer, host: Host) -> Testbed:
    """The release's CPU wheels for this machine. No recipe or patch of the user's changes them."""
    catalog, platform = load_catalog(), Platform.cpu_of(host)
    request = Request(
        catalog.platform(platform.name), str(plan.release), nightly_index=plan.tests.nightly_index
    )
    stock = plan_for(
        request, replace(catalog, patches={}), installer.fetcher, installer.cache, host
    )
    if any(wheel.route not in ("pin", "sdist") for wheel in stock.wheels):
        raise MachineLacks(f"Upstream publishes no {plan.release} for {platform}.", "")
    wheels = {made.path: made.sha256 for made in make_wheels(stock, installer)}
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
