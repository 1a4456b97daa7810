"""The `sdist` route: a published sdist, patched, then built by a pinned backend."""

import os
import sys
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.plan import PlannedWheel, Steps
from jaxbuild.making.pairing import Chosen
from jaxbuild.making.repack import plan_change, refuse_obsolete, write_planned
from jaxbuild.making.route import Outline, ReproducibleRoute
from jaxbuild.support.errors import BadInput, BuildFailed
from jaxbuild.support.host import Python
from jaxbuild.tools import processes
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.patching.edits import apply_patches
from jaxbuild.tools.patching.file_trees import Changes, Folder, write_changes
from jaxbuild.tools.wheels.archives import unpack
from jaxbuild.tools.wheels.wheel import Wheel

# What Python needs to start. PATH is not among them: jax's setup.py runs any protoc that it
# finds there, which would make the wheel depend on the host.
_KEPT_VARIABLES = ("SYSTEMROOT", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_REMEDY = "Check the patches to its build files, and the recipe's sdist_backend."


class SdistRoute(ReproducibleRoute[Steps]):
    steps_model = Steps

    def plan(self, wheel: Chosen, steps: Steps, outline: Outline, fetcher: Fetcher) -> PlannedWheel:
        sdist = wheel.artifact
        assert sdist
        tools = tuple(Artifact.pinned(pin) for pin in outline.recipe.sdist_backend)
        if not tools:
            raise BadInput(
                f"{sdist.file} must be built, and the recipe pins no build backend.",
                "List the backend's wheels under sdist_backend, as parts/jax.toml does.",
            )
        peers, maker = wheel.relabelled_peers, outline.recipe.wheels[wheel.name].third_party
        return plan_change(sdist, wheel.patches, peers, outline.revision, tools, maker)

    def write(
        self, wheel: PlannedWheel, inputs: Sequence[Path], out: Path, python: Python, cache: Cache
    ) -> str:
        sdist, *backend = inputs
        name, version = wheel.name, wheel.inputs[0].version
        with cache.scratch() as scratch:
            tree = unpack(sdist, scratch / "s")
            kinds = ("diff", "rewrite", "add")
            in_tree = apply_patches(
                Folder(tree), wheel.patches, name, version, kinds=kinds, python=python
            )
            added = {path: new for path, new in in_tree.changes.items() if path not in Folder(tree)}
            write_changes(tree, in_tree.changes)
            with Wheel(_build(tree, backend, scratch)) as built:
                _check_built(built, wheel)
                in_wheel = apply_patches(
                    built, wheel.patches, name, version, kinds=["requirements"]
                )
                applied = {*in_tree.applied, *in_wheel.applied}
                refuse_obsolete(
                    [p.name for p in wheel.patches if p.name not in applied], sdist.name
                )
                changes = {**_left_out(added, built), **in_wheel.changes}
                return write_planned(wheel, built, changes, out, canonical=True)


def _left_out(added: Changes, wheel: Wheel) -> Changes:
    """Files added to a package that the backend passed over, such as data that is not listed."""
    packages = {path.partition("/")[0] for path in wheel.paths() if "/" in path}
    return {
        path: content
        for path, content in added.items()
        if path not in wheel.paths() and path.partition("/")[0] in packages
    }


def _build(tree: Path, backend: Sequence[Path], scratch: Path) -> Path:
    import build

    for tool in backend:
        with zipfile.ZipFile(tool) as archive:
            archive.extractall(scratch / "backend")
    environment = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    for name in ("PATH", "HOME", "USERPROFILE", "TMPDIR", "TEMP"):
        environment[name] = str(scratch)
    environment |= {
        "PYTHONPATH": str(scratch / "backend"),
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "SOURCE_DATE_EPOCH": "315532800",
    }

    def runner(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        # -S hides jaxbuild's own packages, so that only the pinned backend takes part.
        command = [cmd[0], "-S", *cmd[1:]]
        finished = processes.run(command, cwd=tree, env={**environment, **(extra_environ or {})})
        if not finished.ok:
            ending = "\n".join(finished.tail.splitlines()[-15:])
            raise BuildFailed(f"Building {tree.name} failed:\n{ending}", _REMEDY)

    try:
        return Path(build.ProjectBuilder(tree, sys.executable, runner).build("wheel", scratch))
    except (build.BuildException, build.BuildBackendException) as error:
        cause = getattr(error, "exception", None)
        if isinstance(cause, BuildFailed):
            raise cause from None
        raise BuildFailed(f"Building {tree.name} failed: {error}", _REMEDY) from error


def _check_built(wheel: Wheel, planned: PlannedWheel) -> None:
    if (wheel.name, wheel.version) != (planned.name, planned.inputs[0].version):
        raise BuildFailed(f"{planned.inputs[0].file} built {wheel.path.name} instead.", _REMEDY)
    if "py3-none-any" not in map(str, wheel.tags):
        raise BadInput(
            f"{planned.inputs[0].file} has compiled code, and the sdist route is for pure Python.",
            "Give the recipe a [source] table.",
        )
