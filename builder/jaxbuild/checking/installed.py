"""An environment that the user already has. It is read and run, and never written to."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Self

from packaging.version import InvalidVersion, Version

from jaxbuild.checking.grading import last_line
from jaxbuild.checking.runners import Runner, this_machine
from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.wheel_set import EnvironmentSpec
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import with_home
from jaxbuild.support.host import Host, Python
from jaxbuild.target.driver import Interpreter, distributions_in
from jaxbuild.tools import processes
from jaxbuild.tools.interpreters import identify
from jaxbuild.tools.venvs import Installer
from jaxbuild.tools.wheels.provenance import SBOM_GLOB, patches_in

_INSIDE = ("bin/python", "Scripts/python.exe", "python.exe")
_USER_SITE = ("PYTHONNOUSERSITE", "PYTHONUSERBASE")
_NAME_ONE = "Give --env an environment's folder or its interpreter, such as .venv/bin/python."


@dataclass(frozen=True)
class InstalledEnvironment:
    interpreter: Path
    host: Host
    """The system and the Python that the interpreter is."""
    sites: tuple[Path, ...]
    installed: dict[str, metadata.Distribution]
    bytecode: Path | None = None
    """A folder in which its jobs share their bytecode, if it has none of its own yet."""

    @classmethod
    def find(cls, text: str) -> Self:
        """`text` is an interpreter's path or name, or an environment's folder."""
        program = _find_program(text)
        if not program:
            raise BadInput(f"There is no Python at {text}.", _NAME_ONE)
        # Not resolved: a venv's interpreter is a link to one that knows nothing of the venv.
        found = identify(Path(program).absolute())
        if not found:
            raise BadInput(f"{text} is not a 64-bit CPython that runs here.", _NAME_ONE)
        host, interpreter = found
        sites = _site_folders(interpreter)
        return cls(interpreter, host, sites, distributions_in(sites))

    @property
    def versions(self) -> dict[str, Version]:
        versions = {}
        for name, distribution in self.installed.items():
            with suppress(InvalidVersion, TypeError):  # Some unrelated package of long ago.
                versions[name] = Version(distribution.version)
        return versions

    def patches_of(self, project: str) -> list[str]:
        """The patches that the project's SBOMs name."""
        names: list[str] = []
        for file in self.installed[project].files or ():
            if not file.match(SBOM_GLOB):
                continue
            sbom = Path(str(file.locate()))
            if sbom.is_file():
                names.extend(patches_in(sbom.read_bytes()))
        return names

    def runner(self, recipe: Recipe, machine: Host) -> Runner:
        # binfmt_misc and Rosetta start another system's interpreter as if it were native.
        emulator = ""
        if str(self.host) != str(machine):
            emulator = f"{self.host} emulated on {machine}"
        return _InPlace(this_machine(recipe, machine, emulator), self)


@dataclass(frozen=True)
class _InPlace(Runner):
    """It installs nothing."""

    environment: InstalledEnvironment

    def interpreter(
        self, spec: EnvironmentSpec, python: Python, installer: Installer
    ) -> Interpreter:
        found = self.environment
        env = {**_user_site(), "PYTHONDONTWRITEBYTECODE": "1"}
        if found.bytecode:
            env = {**_user_site(), "PYTHONPYCACHEPREFIX": str(found.bytecode)}
        return Interpreter([found.interpreter], found.sites, env)


def _find_program(text: str) -> str | None:
    path = with_home(text)
    places = [text, str(path)]
    if path.is_dir():
        places = [str(path / name) for name in _INSIDE]
    for place in places:
        program = shutil.which(place)
        if program:
            return program
    return None


def _user_site() -> dict[str, str]:
    """These variables decide whether packages of `pip install --user` are in the environment."""
    return {name: os.environ[name] for name in _USER_SITE if name in os.environ}


def _site_folders(interpreter: Path) -> tuple[Path, ...]:
    finished = processes.run(
        [interpreter, "-S", "-B", PROBES / "site_folders.py"],
        cwd=Path.cwd(),
        env=processes.variables_for_scripts(os.environ) | _user_site(),
        timeout=60,
    )
    if not finished.ok:
        raise BadInput(
            f"Cannot list the packages of {interpreter}: {last_line(finished.tail)}",
            "It must be Python 3.8 or newer.",
        )
    return tuple(map(Path, json.loads(finished.tail.strip().rpartition("\n")[2])))
