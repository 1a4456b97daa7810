"""The `source` route: patched source trees, built by Bazel into the planned wheels."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.plan import Plan, PlannedWheel
from jaxbuild.formats.report import Report
from jaxbuild.formats.request import SourceOptions
from jaxbuild.formats.wheel_set import EnvironmentSpec, WheelFile
from jaxbuild.making.pairing import Chosen
from jaxbuild.making.repack import refuse_obsolete, write_planned
from jaxbuild.making.route import Outline, Prerequisite, Route, refuse_lacking
from jaxbuild.making.source import analysis, bazel, bazelrc
from jaxbuild.making.source.build_folder import BuildFolder, Layout
from jaxbuild.making.source.container import build_in_container, find_engine
from jaxbuild.making.source.machine import HostResources
from jaxbuild.making.source.prerequisites import output_root, survey
from jaxbuild.making.source.source_build import SourceSteps, origins_of, source_of
from jaxbuild.making.source.source_plan import plan_steps, plan_wheel
from jaxbuild.support.errors import BadInput, BuildFailed
from jaxbuild.support.files import remove, with_home
from jaxbuild.support.host import Host, Python
from jaxbuild.tools import processes, venvs
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.compatibility import Target
from jaxbuild.tools.context import Context
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.known_failures import diagnose
from jaxbuild.tools.patching.edits import apply_patches
from jaxbuild.tools.patching.file_trees import Content
from jaxbuild.tools.wheels.wheel import Wheel

_FOREIGN_VARIABLES = (
    "JAXBUILD_*",
    "PYTHONPATH",
    "PYTHONHOME",
    "VIRTUAL_ENV",
    "GIT_DIR",
    "GIT_WORK_TREE",
)
_ONLY_FOR_COMPILING = ("disk", "memory", "glibc")


class SourceRoute(Route[SourceSteps]):
    steps_model = SourceSteps
    slow = True

    def versions(
        self, recipe: Recipe, name: str, python: Python | None, fetcher: Fetcher
    ) -> list[Version]:
        return [tree.version for tree in source_of(recipe).trees]

    def steps(self, outline: Outline, names: Sequence[str]) -> SourceSteps:
        return plan_steps(outline, names)

    def plan(
        self, wheel: Chosen, steps: SourceSteps, outline: Outline, fetcher: Fetcher
    ) -> PlannedWheel:
        return plan_wheel(wheel, steps, outline)

    def prerequisites(
        self,
        steps: SourceSteps,
        platform: Platform,
        options: SourceOptions,
        cache: Cache,
    ) -> list[Prerequisite]:
        computer = HostResources.current()
        root = _output_root(options, computer, cache)
        found = _find_prerequisites(steps, platform, options, computer, root)
        try:
            BuildFolder.under(root)
        except BadInput as error:
            found.append(Prerequisite("output root", "lacking", error.message, error.remedy))
        return found

    def build(
        self, wheels: Sequence[PlannedWheel], plan: Plan, context: Context
    ) -> list[WheelFile]:
        steps = wheels[0].steps
        assert isinstance(steps, SourceSteps)
        if plan.source.container is not None:
            return [build_in_container(wheel, steps, plan, context) for wheel in wheels]
        return _BazelBuild(steps, plan, context).make(wheels)


def require_machine(steps: SourceSteps, plan: Plan, context: Context) -> None:
    """Say all that the machine lacks, before anything is downloaded."""
    if plan.source.container is None:
        _check_machine(steps, plan, context.cache)
    else:
        find_engine(steps, context.settings, Host.current())


def analyze(plan: Plan, report: Report, context: Context) -> Report:
    """Have Bazel analyze the build. Returns the plan's `report`, with what was seen."""
    wheels = [wheel for wheel in plan.wheels if isinstance(wheel.steps, SourceSteps)]
    if not wheels:
        raise BadInput(
            f"This {plan.recipe.platform} set has no build from source to analyze.",
            "Add --from-source, or leave out --analyze.",
        )
    if plan.source.container is not None:
        raise BadInput("--analyze runs on this machine only.", "Leave out --container.")
    steps = wheels[0].steps
    assert isinstance(steps, SourceSteps)
    seen = _BazelBuild(steps, plan, context).analyze(wheels)
    records = (w.model_copy(update=seen) if w.source else w for w in report.wheels)
    return report.model_copy(update={"wheels": tuple(records)})


def _output_root(options: SourceOptions, computer: HostResources, cache: Cache) -> Path:
    chosen = options.output_root
    return with_home(chosen).resolve() if chosen else output_root(computer, cache.root)


def _find_prerequisites(
    steps: SourceSteps,
    platform: Platform,
    options: SourceOptions,
    computer: HostResources,
    root: Path,
) -> list[Prerequisite]:
    found = survey(
        steps.machine, platform, computer, root, (*steps.options, *options.bazel_options)
    )
    if options.analyze:
        for position, need in enumerate(found):
            if need.name in _ONLY_FOR_COMPILING and need.remedy:
                found[position] = replace(need, status="warning")
    return found


def _check_machine(
    steps: SourceSteps, plan: Plan, cache: Cache
) -> tuple[list[Prerequisite], BuildFolder, Path | None]:
    """What the build is to use, where it runs, and the user's own Bazel."""
    options, platform = plan.source, plan.recipe.platform
    computer = HostResources.current()
    root = _output_root(options, computer, cache)
    found = _find_prerequisites(steps, platform, options, computer, root)
    refuse_lacking(found, f"build {platform} from source")
    named = bazel.find_named(options.bazel, computer) if options.bazel else None
    place = BuildFolder.under(root, platform.name, steps.repository, str(steps.version))
    return found, place, named


def find_built(planned: PlannedWheel, folder: Path, target: Target, log: Path) -> Path:
    """A build can succeed and yet make a dated version, another Python's wheel, or none."""
    version = Version(planned.version.public)
    built = [Artifact(path.name, None) for path in sorted(folder.glob("*.whl"))]
    fitting = [file for file in built if file.is_of(planned.name) and file.version == version]
    best = target.best_file(fitting)
    if best:
        return folder / best.file
    made = ", ".join(file.file for file in built) or "no wheel"
    raise BuildFailed(
        f"The build made {made}, and the plan is "
        f"for {planned.name} {version} on {target.platform} and Python {target.python}.",
        "Check the source's version, and any Bazel option that sets a version, a platform or a "
        f"Python. The log is {log}.",
    )


def finish(
    planned: PlannedWheel, built: Path, pinned: Sequence[Artifact], out: Path, python: Python
) -> str:
    """Patch, tag and label the wheel. Returns the sha256 of `out`."""
    try:
        wheel = Wheel(built)
    except BadInput as error:
        raise BuildFailed(f"The build made a bad wheel: {error}", "Check its source.") from error
    with wheel:
        outcome = apply_patches(wheel, planned.patches, planned.name, wheel.version, python=python)
        refuse_obsolete(outcome.obsolete, built.name)
        path = f"{wheel.dist_info}/WHEEL"
        patched = outcome.changes.get(path)
        fields = patched.data if patched else wheel.read(path)
        tag = "-".join(planned.file.removesuffix(".whl").split("-")[-3:])
        changes = {**outcome.changes, path: Content(_with_tag(fields, tag))}
        whole = replace(planned, inputs=(*planned.inputs, *pinned))
        return write_planned(whole, wheel, changes, out)


def _with_tag(fields: bytes, tag: str) -> bytes:
    kept = [line for line in fields.splitlines() if line and not re.match(rb"(?i)tag:", line)]
    return b"\n".join([*kept, f"Tag: {tag}\n".encode()])


@dataclass(frozen=True)
class _Run:
    command: Sequence[str]
    options: Sequence[str]
    env: dict[str, str]
    bazel: Version
    pinned: Sequence[Artifact]


class _BazelBuild:
    def __init__(self, steps: SourceSteps, plan: Plan, context: Context) -> None:
        self._steps, self._plan, self._context = steps, plan, context
        self._source, self._computer = source_of(plan.recipe), HostResources.current()
        self._options = plan.source
        self._found, self._place, self._named_bazel = _check_machine(steps, plan, context.cache)
        self._launcher = self._place.programs / self._computer.executable("bazel")

    def make(self, wheels: Sequence[PlannedWheel]) -> list[WheelFile]:
        with self._prepare(wheels) as run:
            names = ", ".join(wheel.name for wheel in wheels)
            finished, actions = self._execute(run, f"Building {names} with Bazel {run.bazel}")
            if not finished.ok:
                raise _failure(finished, self._place.log)
            seen = self._record_fields(run, actions=actions)
            return [self._store(wheel, run.pinned, seen) for wheel in wheels]

    def analyze(self, wheels: Sequence[PlannedWheel]) -> Mapping[str, object]:
        with self._prepare(wheels) as run:
            record = self._place.folder / "analyzed"
            env = analysis.install(self._launcher, record, run.env)
            finished, _ = self._execute(replace(run, env=env), f"Analyzing with Bazel {run.bazel}")
            targets = analysis.analyzed_targets(record)
            # A build backend goes on to pack the files that were not made, and fails there.
            if not targets or (self._steps.era and not finished.ok):
                raise _failure(finished, self._place.log)
            return self._record_fields(run, analyzed=targets)

    def _record_fields(self, run: _Run, **fields: object) -> Mapping[str, object]:
        update = {"bazel": str(run.bazel), **fields}
        record = self._steps.record(self._plan).model_copy(update=update)
        return {"command": run.command, "source": record}

    @contextmanager
    def _prepare(self, wheels: Sequence[PlannedWheel]) -> Iterator[_Run]:
        """Hold the build's folder, with the patched source and Bazel in it."""
        steps, place, progress = self._steps, self._place, self._context.progress
        for need in self._found:
            if need.status == "warning":
                progress.warn(f"{need.name}: {need.detail}. {need.remedy}")
        with place.held(progress):
            bazel.stop_server(place.output_base)  # One of a run that was killed.
            for stale in (place.wheels, place.log):
                remove(stale)
            place.wheels.mkdir()
            origin = origins_of(self._plan.recipe, steps.version, self._options)[steps.repository]
            # Every wheel of the build lists all the patches to the source.
            plan, patches = self._plan, wheels[0].patches
            layout = Layout(steps, self._source, patches, plan.python, place, self._context)
            layout.lay_out_project(origin)
            pins = layout.read_pins()
            overrides = layout.lay_out_dependencies(pins)
            python, library = self._python()
            command, options = self._command_and_options(python, library, overrides)
            env = self._environment(python) | bazel.install(
                place, self._named_bazel, self._source, self._computer, self._context
            )
            version = bazel.check_version(self._launcher, place.tree, self._source, env, progress)
            progress.note(f"The log is {place.log}")
            yield _Run(command, options, env, version, tuple(pin.archive for pin in pins))

    def _python(self) -> tuple[Path, Path]:
        """The interpreter that runs the command, and where its packages really are."""
        if self._steps.packages is None:
            return Path(sys.executable), Path(sys.prefix)
        python, context = self._plan.python, self._context
        target = venvs.InstallTarget(
            context.installer.interpreter(python, self._computer.host), python
        )
        folder = context.installer.environment(
            EnvironmentSpec((), requires=self._steps.packages), target
        )
        return venvs.venv_python(self._place.link_python(folder)), venvs.venv_site(folder, python)

    def _command_and_options(
        self, python: Path, library: Path, overrides: Sequence[str]
    ) -> tuple[Sequence[str], Sequence[str]]:
        """The command and Bazel's options, with this machine's values."""
        steps, place = self._steps, self._place
        paths = {
            "python": python,
            "python_lib": library,
            "output_root": place.folder.parent,
            "output_base": place.output_base,
            "output_path": place.wheels,
        }
        values: dict[str, str] = {}
        for need in self._found:
            values.update(need.placeholders)
        values |= {name: path.as_posix() for name, path in paths.items()}
        options = (
            *bazelrc.fill(steps.templates(self._options), values),
            *bazelrc.download_options(self._context.settings, place.folder),
            *overrides,
            *self._options.bazel_options,
        )
        return bazelrc.fill(steps.command, values), options

    def _environment(self, python: Path) -> dict[str, str]:
        unwanted = (*_FOREIGN_VARIABLES, *self._source.unset)
        inherited = dict(self._computer.environ)
        for need in self._found:
            inherited.update(need.environment)
        env = processes.without_variables(inherited, unwanted)
        path = [str(self._place.programs), str(python.parent), *os.get_exec_path(env)]
        return {
            **env,
            **self._steps.environment,
            "PATH": os.pathsep.join(path),
            "PYTHONUNBUFFERED": "1",
            # A script asks git for the commit, and must not get that of a folder above.
            "GIT_CEILING_DIRECTORIES": str(self._place.folder),
        }

    def _execute(self, run: _Run, title: str) -> tuple[processes.Finished, dict[str, int]]:
        """Returns how the command ended, and how many actions Bazel did in each way."""
        place, progress = self._place, self._context.progress
        mirrors = [mirror for _, mirror in self._context.settings.mirrors]
        addresses = [*self._options.remote_addresses, *mirrors]
        with (
            bazelrc.configured(place.tree, run.options),
            bazelrc.logged_in(addresses, place.folder / "netrc", run.env) as login,
            progress.task(title) as advance,
        ):
            console = bazel.Console(progress, advance)
            try:
                finished = processes.run(
                    run.command,
                    cwd=place.tree,
                    env=run.env | login,
                    log=place.log,
                    on_line=console.read,
                )
            finally:
                bazel.stop_server(place.output_base)
        return finished, dict(console.actions)

    def _store(
        self, wheel: PlannedWheel, pinned: Sequence[Artifact], seen: Mapping[str, object]
    ) -> WheelFile:
        target, cache = Target(self._plan.recipe.platform, self._plan.python), self._context.cache
        built = find_built(wheel, self._place.wheels, target, self._place.log)
        with cache.scratch() as scratch:
            sha256 = finish(wheel, built, pinned, scratch / wheel.file, self._plan.python)
            return WheelFile(cache.store(scratch / wheel.file, sha256, wheel.file), sha256, seen)


def _failure(finished: processes.Finished, log: Path) -> BuildFailed:
    if finished.returncode < 0:
        with log.open("a", encoding="utf-8") as stream:
            stream.write(f"ERROR: The build script was killed by signal {-finished.returncode}.\n")
    found = diagnose(log)
    cause = found.cause or "jaxbuild does not recognize the cause."
    shown = found.line or found.first_error or "\n".join(finished.tail.splitlines()[-10:])
    remedy = found.remedy or "Fix that error."
    return BuildFailed(
        "\n  ".join([f"The build failed. {cause}", *shown.splitlines()]),
        f"{remedy}\nThe log is {log}. Run the same command to continue the build.",
    )
