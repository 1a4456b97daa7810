"""A plan in the form of a report."""

from jaxbuild.fetching.artifacts import Artifact
from jaxbuild.planning.plan import Plan, PlannedWheel
from jaxbuild.sets.report import InputRecord, Report, WheelRecord
from jaxbuild.support.redaction import public_url


def describe(plan: Plan) -> Report:
    """What a dry run prints: no checks, and no hashes of outputs."""
    built = {"source": plan.source.describe()} if plan.source else {}
    wheels = [
        describe_wheel(wheel).model_copy(
            update=plan.recipe.wheels[wheel.name].model_dump(include={"closed", "third_party"})
            | (built if wheel.route == "source" else {})
        )
        for wheel in plan.wheels
    ]
    return Report(
        platform=plan.recipe.platform.name,
        jax=str(plan.release),
        python=str(plan.python),
        status="planned",
        evidence=None,
        wheels=tuple(wheels),
        extra=plan.recipe.extra,
        notes=plan.notes,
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
        command=wheel.command,
    )


def _describe_input(artifact: Artifact) -> InputRecord:
    url = next((public_url(url) for url in artifact.urls if url.startswith("http")), None)
    return InputRecord(file=artifact.file, sha256=artifact.sha256, url=url)
