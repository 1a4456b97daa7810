"""The `source` route: patched source trees, built by Bazel."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from jaxbuild.bazel import bazelrc, launcher
from jaxbuild.bazel.commands import fill
from jaxbuild.bazel.console import Console
from jaxbuild.bazel.diagnosis import diagnose
from jaxbuild.bazel.machine.computer import Computer
from jaxbuild.bazel.machine.resources import output_root
from jaxbuild.bazel.machine.survey import require_machine
from jaxbuild.bazel.server import stop_server
from jaxbuild.bazel.workplace import Workplace
from jaxbuild.errors import BuildFailed
from jaxbuild.fetching import environments
from jaxbuild.fetching.cache import remove
from jaxbuild.fetching.fetcher import Fetcher
from jaxbuild.fetching.interpreters import find_interpreter
from jaxbuild.planning.compatibility import Target
from jaxbuild.planning.plan import Plan, PlannedWheel
from jaxbuild.routes.made import Made
from jaxbuild.routes.source_trees import Trees, lay_out
from jaxbuild.routes.source_wheels import find_built, finish
from jaxbuild.support import processes
from jaxbuild.support.files import with_home

_FOREIGN_VARIABLES = (
    "JAXBUILD_*",
    "PYTHONPATH",
    "PYTHONHOME",
    "VIRTUAL_ENV",
    "GIT_DIR",
    "GIT_WORK_TREE",
)


@dataclass(frozen=True)
class _Run:
    command: tuple[str, ...]
    options: tuple[str, ...]
    env: Mapping[str, str]


class SourceRoute:
    """Making one says all that the machine lacks, before anything is downloaded."""

    def __init__(self, plan: Plan, fetcher: Fetcher, computer: Computer) -> None:
        assert plan.source
        self._plan, self._build = plan, plan.source
        self._fetcher, self._computer = fetcher, computer
        site, platform = plan.source.site, plan.recipe.platform
        chosen = site.output_root and with_home(site.output_root).resolve()
        root = chosen or output_root(computer, fetcher.cache.root)
        self._toolchain = require_machine(plan.source.machine, platform, computer, root)
        for warning in self._toolchain.warnings:
            fetcher.progress.warn(warning)
        self._bazel = site.bazel and launcher.find_named(site.bazel, computer)
        self._logins = [*site.addresses, *(mirror for _, mirror in fetcher.settings.mirrors)]
        identity = (platform.name, plan.source.repository, str(plan.source.version))
        self._place = Workplace.under(root, *identity)

    def make(self, wheels: Sequence[PlannedWheel]) -> list[Made]:
        place, progress = self._place, self._fetcher.progress
        with place.held(progress):
            stop_server(place.output_base)  # One of a run that was killed.
            for stale in (place.wheels, place.log):
                remove(stale)
            place.wheels.mkdir()
            trees = lay_out(self._build, place, self._fetcher)
            run = self._prepare(trees)
            program = place.programs / self._computer.executable("bazel")
            bazel = launcher.check_version(
                program, place.tree, self._build.source, run.env, progress
            )
            progress.note(f"The log is {place.log}")
            names = ", ".join(wheel.name for wheel in wheels)
            actions = self._execute(run, f"Building {names} with Bazel {bazel}")
            record = self._build.describe().model_copy(
                update={"bazel": str(bazel), "actions": actions}
            )
            seen = {"command": run.command, "source": record}
            return [self._store(wheel, trees, seen) for wheel in wheels]

    def _prepare(self, trees: Trees) -> _Run:
        build, place, computer = self._build, self._place, self._computer
        python, library = self._python()
        paths = {
            "python": python,
            "python_lib": library,
            "output_root": place.folder.parent,
            "output_base": place.output_base,
            "output_path": place.wheels,
        }
        values = {**self._toolchain.placeholders, **{n: p.as_posix() for n, p in paths.items()}}
        downloads = bazelrc.download_options(self._fetcher.settings, place.folder)
        options = (*fill(build.templates, values), *downloads, *trees.options, *build.user_options)
        variables = launcher.install(
            place.programs, self._bazel, place.tree, build.source, computer, self._fetcher
        )
        return _Run(fill(build.command, values), options, self._environment(python) | variables)

    def _python(self) -> tuple[Path, Path]:
        """The interpreter that runs the command, and where its packages really are."""
        if self._build.packages is None:
            return Path(sys.executable), Path(sys.prefix)
        python = self._plan.python
        interpreter = find_interpreter(python, self._fetcher, self._computer.host)
        folder = environments.cached_environment(
            environments.Contents((), requires=self._build.packages),
            environments.Target(interpreter, python),
            self._fetcher,
        )
        link = self._place.link_python(folder)
        return environments.venv_python(link), environments.venv_site(folder, python)

    def _environment(self, python: Path) -> dict[str, str]:
        unwanted = (*_FOREIGN_VARIABLES, *self._build.source.unset)
        env = {
            name: value
            for name, value in {**self._computer.environ, **self._toolchain.environment}.items()
            if not any(fnmatchcase(name, pattern) for pattern in unwanted)
        }
        path = [str(self._place.programs), str(python.parent), *os.get_exec_path(env)]
        return {
            **env,
            **self._build.environment,
            "PATH": os.pathsep.join(path),
            "PYTHONUNBUFFERED": "1",
            # A script asks git for the commit, and must not get that of a folder above.
            "GIT_CEILING_DIRECTORIES": str(self._place.folder),
        }

    def _execute(self, run: _Run, title: str) -> dict[str, int]:
        place, progress = self._place, self._fetcher.progress
        with (
            bazelrc.configured(place.tree, run.options),
            bazelrc.logged_in(self._logins, place.folder / "netrc", run.env) as login,
            progress.task(title) as advance,
        ):
            console = Console(progress, advance)
            try:
                finished = processes.run(
                    run.command,
                    cwd=place.tree,
                    env={**run.env, **login},
                    log=place.log,
                    on_line=console.read,
                )
            finally:
                stop_server(place.output_base)
        if not finished.ok:
            raise _failure(finished, place.log)
        return dict(console.actions)

    def _store(self, wheel: PlannedWheel, trees: Trees, seen: Mapping[str, object]) -> Made:
        target = Target(self._plan.recipe.platform, self._plan.python)
        built = find_built(wheel, self._place.wheels, target, self._place.log)
        cache = self._fetcher.cache
        with cache.scratch() as scratch:
            sha256 = finish(wheel, built, trees.pinned, scratch / wheel.file)
            return Made(cache.store(scratch / wheel.file, sha256, wheel.file), sha256, seen)


def _failure(finished: processes.Finished, log: Path) -> BuildFailed:
    if finished.returncode < 0:
        with log.open("a", encoding="utf-8") as stream:
            stream.write(f"ERROR: The build script was killed by signal {-finished.returncode}.\n")
    found = diagnose(log)
    cause = found.cause or "The cause is not one that jaxbuild knows."
    shown = found.line or found.first_error or "\n".join(finished.tail.splitlines()[-10:])
    remedy = found.remedy or "Mend that error."
    return BuildFailed(
        "\n  ".join([f"The build failed. {cause}", *shown.splitlines()]),
        f"{remedy}\nThe log is {log}. The same command carries on from where this stopped.",
    )
