"""From what a build left behind to the planned wheels."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from jaxbuild.errors import BadInput, BuildFailed
from jaxbuild.fetching.artifacts import Artifact
from jaxbuild.patching.applying import apply_patches
from jaxbuild.planning.compatibility import Target
from jaxbuild.planning.plan import PlannedWheel
from jaxbuild.routes.repack import refuse_obsolete, write_planned
from jaxbuild.support.trees import Content
from jaxbuild.wheels.reading import Wheel


def find_built(planned: PlannedWheel, folder: Path, target: Target, log: Path) -> Path:
    """A build can succeed and yet make a dated version, another Python's wheel, or none."""
    version = Version(planned.version.public)
    built = [Artifact(path.name, None) for path in sorted(folder.glob("*.whl"))]
    fitting = [file for file in built if file.is_of(planned.name) and file.version == version]
    if file := target.best_file(fitting):
        return folder / file.file
    raise BuildFailed(
        f"The build made {', '.join(file.file for file in built) or 'no wheel'}, and the plan is "
        f"for {planned.name} {version} on {target.platform} and Python {target.python}.",
        "Check the source's version, and any Bazel option that sets a version, a platform or a "
        f"Python. The log is {log}.",
    )


def finish(planned: PlannedWheel, built: Path, pinned: Sequence[Artifact], out: Path) -> str:
    """Patch, tag and label the wheel. Returns the sha256 of `out`."""
    try:
        wheel = Wheel(built)
    except BadInput as error:
        raise BuildFailed(f"The build made a bad wheel: {error}", "Check its source.") from error
    with wheel:
        outcome = apply_patches(wheel, planned.patches, planned.name, wheel.version)
        refuse_obsolete(outcome.obsolete, built.name)
        path = f"{wheel.dist_info}/WHEEL"
        fields = (outcome.changes.get(path) or Content(wheel.read(path))).data
        tag = "-".join(planned.file.removesuffix(".whl").split("-")[-3:])
        changes = {**outcome.changes, path: Content(_tagged(fields, tag))}
        whole = replace(planned, inputs=(*planned.inputs, *pinned))
        return write_planned(whole, wheel, changes, out)


def _tagged(fields: bytes, tag: str) -> bytes:
    kept = [line for line in fields.splitlines() if line and not re.match(rb"(?i)tag:", line)]
    return b"\n".join([*kept, f"Tag: {tag}\n".encode()])
