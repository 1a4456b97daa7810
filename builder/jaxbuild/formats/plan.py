"""A plan: frozen data that says all that a build will do, and its form as a report."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from packaging.version import Version

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.fields import Model
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.report import (
    InputRecord,
    Report,
    WheelRecord,
    known_bugs,
    known_issues,
    origins,
    skipped_patches,
)
from jaxbuild.formats.request import SourceOptions
from jaxbuild.support.host import Python
from jaxbuild.support.urls import public_url


class Steps(Model):
    """What a route will do with a wheel's inputs, apart from patching and labelling it.

    Steps are saved as JSON, so they hold no path, host name or credentials.
    """

    def describe(self, plan: "Plan") -> Mapping[str, object]:
        """Further fields of the wheel's record in the report."""
        return {}

    def refuse_outdated(self, plan: "Plan") -> None:
        """Stop before anything is downloaded, if saved steps would now give other wheels."""


@dataclass(frozen=True)
class PlannedWheel:
    name: str
    version: Version
    """With our label, if the wheel is changed."""
    file: str
    route: str
    inputs: tuple[Artifact, ...]
    """Files of any kind. The first is what the wheel is made from."""
    patches: tuple[Patch, ...] = ()
    relabelled_peers: tuple[str, ...] = ()
    """Projects of the set that get a new label, and that this wheel pins by their old one."""
    steps: Steps = field(default_factory=Steps)
    third_party: str | None = None
    """Who made what it starts from, if upstream did not."""


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    release: Version
    python: Python
    wheels: tuple[PlannedWheel, ...]
    notes: tuple[str, ...] = ()
    """Choices that the user should know of, such as another Python than the running one."""
    skipped: tuple[Patch, ...] = ()
    """The recipe's patches that the user left out, or that a lock lacks."""
    source: SourceOptions = field(default_factory=SourceOptions, repr=False)
    """The request's. They belong to this machine and this run, and are never saved."""

    @property
    def patches(self) -> list[Patch]:
        """Each one that a wheel carries, once."""
        by_name: dict[str, Patch] = {}
        for wheel in self.wheels:
            by_name |= {patch.name: patch for patch in wheel.patches}
        return list(by_name.values())

    @property
    def compiles(self) -> bool:
        return any(wheel.route == "source" for wheel in self.wheels)


def describe(plan: Plan) -> Report:
    """What a dry run prints: no checks, and no hashes of outputs."""
    wheels = []
    for wheel in plan.wheels:
        details = {
            "closed": plan.recipe.wheels[wheel.name].closed,
            "third_party": wheel.third_party,
            **wheel.steps.describe(plan),
        }
        wheels.append(describe_wheel(wheel).model_copy(update=details))
    versions = {wheel.name: Version(wheel.version.public) for wheel in plan.wheels}
    return Report(
        platform=plan.recipe.platform.name,
        jax=str(plan.release),
        python=str(plan.python),
        status="planned",
        evidence=None,
        wheels=tuple(wheels),
        extra=plan.recipe.extra,
        deciding_checks=plan.recipe.checks.deciding,
        notes=(*plan.notes, *origins(wheels)),
        skipped_patches=skipped_patches(plan.skipped, versions),
        known_issues=known_issues(plan.recipe, plan.release, plan.patches),
        known_bugs=known_bugs(plan.recipe, plan.release, plan.patches, plan.skipped),
    )


def describe_wheel(wheel: PlannedWheel, sha256: str | None = None) -> WheelRecord:
    return WheelRecord(
        name=wheel.name,
        version=str(wheel.version),
        file=wheel.file,
        sha256=sha256,
        route=wheel.route,
        patches=tuple(patch.name for patch in wheel.patches),
        inputs=tuple(map(_describe_input, wheel.inputs)),
    )


def _describe_input(artifact: Artifact) -> InputRecord:
    urls = [url for url in artifact.urls if url.startswith("http")]
    return InputRecord(
        file=artifact.file,
        sha256=artifact.sha256,
        url=public_url(urls[0]) if urls else None,
        hashed_on_first_use=artifact.hashed_on_first_use,
    )
