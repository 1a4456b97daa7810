"""The routes that start from a published wheel: `pin` keeps its bytes, and `repack` patches it."""

from collections.abc import Sequence
from pathlib import Path

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.plan import Plan, PlannedWheel, Steps
from jaxbuild.formats.wheel_set import WheelFile
from jaxbuild.making.pairing import Chosen
from jaxbuild.making.route import Outline, ReproducibleRoute, Route
from jaxbuild.support.errors import BadInput
from jaxbuild.support.host import Python
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.context import Context
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.patching.edits import apply_patches
from jaxbuild.tools.patching.file_trees import Changes, Content
from jaxbuild.tools.patching.requirements import drop_labels
from jaxbuild.tools.wheels.provenance import Builder, Provenance, labelled, with_version
from jaxbuild.tools.wheels.wheel import Wheel
from jaxbuild.tools.wheels.writer import rewrite_wheel


class PinRoute(Route[Steps]):
    steps_model = Steps

    def plan(self, wheel: Chosen, steps: Steps, outline: Outline, fetcher: Fetcher) -> PlannedWheel:
        if wheel.patches or wheel.relabelled_peers:
            names = [patch.name for patch in wheel.patches] or wheel.relabelled_peers
            raise BadInput(
                f"The recipe's route for {wheel.name} is `pin`, which changes nothing, "
                f"and the wheel must be changed for {', '.join(names)}.",
                f"Remove `route` under [wheels.{wheel.name}], or pass --skip-patch.",
            )
        assert wheel.artifact
        return PlannedWheel(
            wheel.name, wheel.version, wheel.artifact.file, "pin", (wheel.artifact,)
        )

    def build(
        self, wheels: Sequence[PlannedWheel], plan: Plan, context: Context
    ) -> list[WheelFile]:
        pinned = [context.fetcher.with_hash(wheel.inputs[0]) for wheel in wheels]
        paths = context.fetcher.fetch_all([artifact for artifact, _ in pinned])
        return [WheelFile(path, sha256) for path, (_, sha256) in zip(paths, pinned, strict=True)]


class RepackRoute(ReproducibleRoute[Steps]):
    steps_model = Steps

    def plan(self, wheel: Chosen, steps: Steps, outline: Outline, fetcher: Fetcher) -> PlannedWheel:
        assert wheel.artifact
        maker = outline.recipe.wheels[wheel.name].third_party
        return plan_change(
            wheel.artifact,
            wheel.patches,
            wheel.relabelled_peers,
            outline.revision,
            third_party=maker,
        )

    def write(
        self, wheel: PlannedWheel, inputs: Sequence[Path], out: Path, python: Python, cache: Cache
    ) -> str:
        with Wheel(inputs[0]) as published:
            outcome = apply_patches(
                published, wheel.patches, wheel.name, published.version, python=python
            )
            refuse_obsolete(outcome.obsolete, inputs[0].name)
            return write_planned(wheel, published, outcome.changes, out)


def plan_change(
    artifact: Artifact,
    patches: Sequence[Patch],
    peers: tuple[str, ...],
    revision: int,
    tools: tuple[Artifact, ...] = (),
    third_party: str | None = None,
) -> PlannedWheel:
    """A wheel made by patching a wheel, or by patching an sdist and building it with `tools`."""
    name, inputs = artifact.project, (artifact, *tools)
    ingredients: dict[str, object] = {
        "inputs": [[file.file, file.sha256] for file in inputs],
        "patches": [patch.fingerprint(name, artifact.version) for patch in patches],
        "peers": peers,
    }
    unhashed = [file.file for file in inputs if file.hashed_on_first_use]
    if unhashed:
        ingredients["unhashed"] = [unhashed, third_party]  # The SBOM then names these.
    version = labelled(artifact.version, revision, ingredients)
    if artifact.is_wheel:
        file = with_version(artifact.file, version)
        return PlannedWheel(name, version, file, "repack", inputs, tuple(patches), peers)
    file = f"{name.replace('-', '_')}-{version}-py3-none-any.whl"
    return PlannedWheel(name, version, file, "sdist", inputs, tuple(patches), peers)


def write_planned(
    planned: PlannedWheel,
    wheel: Wheel,
    changes: Changes,
    out: Path,
    *,
    canonical: bool = False,
    builder: Builder | None = None,
) -> str:
    """Write `wheel` with these changes, under the plan's label and with its provenance."""
    if planned.relabelled_peers:
        path = f"{wheel.dist_info}/METADATA"
        patched = changes.get(path)
        metadata = patched.data if patched else wheel.metadata
        changes = {**changes, path: Content(drop_labels(metadata, planned.relabelled_peers))}
    inputs = tuple((file.file, file.sha256 or "") for file in planned.inputs)
    trust = "It has no published hash, and was trusted on first use."
    if planned.third_party:
        trust = f"A third party's binary, from {planned.third_party}. {trust}"
    unhashed = {file.file: trust for file in planned.inputs if file.hashed_on_first_use}
    return rewrite_wheel(
        wheel,
        out,
        version=planned.version,
        changes=changes,
        provenance=Provenance(inputs, planned.patches, unhashed, builder),
        canonical=canonical,
    )


def refuse_obsolete(patches: Sequence[str], file: str) -> None:
    """The plan's label says that these patches are in the wheel, so each must change it."""
    if patches:
        raise BadInput(
            f"The patch {patches[0]} changes nothing in {file}: it is obsolete there.",
            f"Narrow its range of versions, or pass --skip-patch {patches[0]}.",
        )
