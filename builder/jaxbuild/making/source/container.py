"""The `source` route inside cibuildwheel's manylinux container.

cibuildwheel builds only PEP 517 projects, one wheel at a time. So it is given a project that holds
a copy of jaxbuild as its backend, and the user's options; there jaxbuild makes the same plan.
"""

import os
import re
import shutil
import sys
from importlib import metadata, util
from pathlib import Path

import tomlkit

from jaxbuild.formats.catalog.documents import PATCHES, RECIPES
from jaxbuild.formats.plan import Plan, PlannedWheel
from jaxbuild.formats.wheel_set import WheelFile
from jaxbuild.making.source.source_build import SourceSteps
from jaxbuild.support.errors import BadInput, BuildFailed, MachineLacks
from jaxbuild.support.files import sha256_of, with_home
from jaxbuild.support.host import Host, Python
from jaxbuild.tools import processes
from jaxbuild.tools.context import Context
from jaxbuild.tools.download.settings import Settings
from jaxbuild.tools.wheels.provenance import revision_of

# jaxbuild itself needs this one, and builds for older ones from it.
_OLDEST_PYTHON = Python(3, 11)
# Bazel's work outlives the container in this volume, so a rerun or the next wheel continues.
_VOLUME = "jaxbuild"
_PASSED = (
    *("JAXBUILD_MIRRORS", "PIP_INDEX_URL", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    *("USE_BAZEL_VERSION", "BAZELISK_BASE_URL", "BAZELISK_VERIFY_SHA256"),
)
_BAZEL_FOLDER = re.compile(r"(--(?:disk_cache|repository_cache|distdir)=)(/.*)")
_SECONDS_TO_REMOVE_THE_CONTAINER = 45


def find_engine(steps: SourceSteps, settings: Settings, host: Host) -> str:
    """Docker or Podman. It also says whatever else stands in the way of a build in a container."""
    if steps.cpu_baseline == "native":
        raise BadInput(
            "--container cannot build for the CPU baseline `native`.",
            "Choose another baseline, or leave out --container.",
        )
    if settings.offline:
        raise BadInput(
            "--container cannot work offline: it pulls an image and installs packages in it.",
            "Leave out --offline or --container.",
        )
    engines = [name for name in ("docker", "podman") if shutil.which(name)]
    missing = []
    if host.os != "linux":
        missing.append("Linux")
    if not engines:
        missing.append("Docker or Podman")
    if not util.find_spec("cibuildwheel"):
        missing.append("cibuildwheel")
    if missing:
        raise MachineLacks(
            f"--container needs what this machine lacks: {'; '.join(missing)}.",
            'On Linux, install an engine, and in a checkout run: pip install ".[container]"',
        )
    return engines[0]


def build_in_container(
    wheel: PlannedWheel, steps: SourceSteps, plan: Plan, context: Context
) -> WheelFile:
    engine = find_engine(steps, context.settings, Host.current())
    with context.cache.scratch() as scratch:
        project, out = scratch / "project", scratch / "out"
        _copy_jaxbuild(project / "jaxbuild")
        pyproject = _pyproject(wheel, steps, plan, engine)
        (project / "pyproject.toml").write_text(pyproject, "utf-8")
        _run(project, out, wheel, plan, engine, context)
        built = out / wheel.file
        if not built.is_file():
            made = ", ".join(path.name for path in out.glob("*")) or "no wheel"
            raise BuildFailed(
                f"The container made {made}, and the plan is for {wheel.file}.",
                "If a recipe, a patch or the source changed meanwhile, run it again.",
            )
        sha256 = sha256_of(built)
        return WheelFile(context.cache.store(built, sha256, wheel.file), sha256)


def _pyproject(wheel: PlannedWheel, steps: SourceSteps, plan: Plan, engine: str) -> str:
    options = plan.source.container or {}
    settings = {key: _in_container(value) for key, value in options.items()}
    settings |= {"platform": plan.recipe.platform.name, "jax": str(plan.release)}
    settings |= {"python": str(plan.python), "revision": revision_of(wheel.version)}
    # The container makes its own plan, which must also leave out what a lock lacks.
    left_out = [patch.name for patch in plan.skipped if patch not in wheel.patches]
    if left_out:
        settings["skip-patch"] = left_out
    # The set is tested afterwards, out here, where any accelerator is.
    settings |= {"wheel": wheel.name, "no-smoke": True, "in-container": True}
    installs = [tool.in_container for tool in steps.machine.tools.values() if tool.in_container]
    cibuildwheel = {
        "container-engine": {"name": engine, "create-args": [f"--volume={_VOLUME}:/{_VOLUME}"]},
        f"manylinux-{plan.recipe.platform.arch}-image": "manylinux_2_28",
        "before-all": " && ".join(installs),
        "environment": {"JAXBUILD_CACHE": f"/{_VOLUME}"},
        "environment-pass": list(_PASSED),
        "build-frontend": "build",
        # Repairing would give the wheel other bytes under its label. The audit checks its tag.
        "repair-wheel-command": "",
    }
    requires = [line for line in metadata.requires("jaxbuild") or () if "extra ==" not in line]
    backend = {"requires": requires, "build-backend": "jaxbuild.backend", "backend-path": ["."]}
    tools = {"jaxbuild": settings, "cibuildwheel": cibuildwheel}
    return tomlkit.dumps({"build-system": backend, "tool": tools})


def _run(
    project: Path, out: Path, wheel: PlannedWheel, plan: Plan, engine: str, context: Context
) -> None:
    identifier = plan.recipe.platform.identifier(max(plan.python, _OLDEST_PYTHON))
    env = {name: text for name, text in os.environ.items() if not name.startswith("CIBW_")}
    index = context.settings.index_url or ""
    if index.startswith("http"):
        env["PIP_INDEX_URL"] = index
    log = context.cache.folder("logs") / f"{wheel.file}.log"
    log.unlink(missing_ok=True)
    context.progress.note(f"The log is {log}")
    with context.progress.task(f"Building {wheel.name} with cibuildwheel, {identifier}"):
        finished = processes.run(
            [sys.executable, "-m", "cibuildwheel", "--only", identifier, "--output-dir", out],
            cwd=project,
            env=env | {"PYTHONUNBUFFERED": "1"},
            log=log,
            grace=_SECONDS_TO_REMOVE_THE_CONTAINER,
        )
    if not finished.ok:
        lines = [line for line in finished.tail.splitlines() if line.strip()][-20:]
        raise BuildFailed(
            "\n  ".join(["The build in the container failed. Its last lines:", *lines]),
            f"Check that `{engine} version` reaches a server. The log is {log}.",
        )


def _copy_jaxbuild(target: Path) -> None:
    """In a checkout the catalogue is beside the package, so it is copied by itself."""
    ignore = shutil.ignore_patterns("__pycache__")
    for source, place in (
        (Path(__file__).parents[2], target),
        (RECIPES, target / "data/recipes"),
        (PATCHES, target / "data/patches"),
    ):
        shutil.copytree(source, place, ignore=ignore, dirs_exist_ok=True)


def _in_container(value: object) -> object:
    """cibuildwheel mounts this machine's files at /host."""
    match value:
        case tuple():
            return [_in_container(item) for item in value]
        case Path():
            return f"/host{with_home(value).resolve()}"
        case str():
            return _BAZEL_FOLDER.sub(r"\1/host\2", value)
    return value
