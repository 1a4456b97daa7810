"""Running a probe in the user's environment, with their variables and without writing to it."""

import os
import signal
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from jaxbuild.checking.diagnosis.inventory import Inventory, load_knowledge
from jaxbuild.checking.runners import load_isolation
from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.target.devices import Enclosure, enclosure_for
from jaxbuild.tools import processes
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.logs import quoted

_TRACEBACK_LINES = 12
_TIMEOUT = 120


@dataclass(frozen=True)
class Prober:
    inventory: Inventory
    enclosure: Enclosure
    bytecode: Path | None
    """Where Python keeps what it compiles, if the installer has not compiled the packages."""
    overlay: Path | None = None
    """A folder whose packages hide the installed ones."""

    @classmethod
    @contextmanager
    def open(cls, inventory: Inventory, cache: Cache) -> Iterator[Self]:
        """Raises CannotRun if the environment must be isolated, and cannot be."""
        enclosure = enclosure_for(inventory.sites, load_isolation())
        is_compiled = any((site / "jax" / "__pycache__").is_dir() for site in inventory.sites)
        with cache.scratch() as scratch:
            yield cls(inventory, enclosure, None if is_compiled else scratch)

    def with_overlay(self, site: Path) -> Self:
        inventory = replace(self.inventory, own_sites=(site, *self.inventory.own_sites))
        return replace(self, inventory=inventory, overlay=site)

    def run(
        self,
        script: str,
        arguments: Sequence[str] = (),
        *,
        without: Collection[str] = (),
        on_line: Callable[[str], None] | None = None,
    ) -> processes.Finished:
        """It gets the user's variables, apart from those in `without`."""
        known = load_knowledge().first_use
        env = processes.without_variables(self.inventory.variables, [*without, *known.withheld])
        # It runs in a folder of its own, where a relative path would mean something else.
        folders = list(self.inventory.python_path) if "PYTHONPATH" in env else []
        if self.overlay:
            folders.append(self.overlay)
        env["PYTHONPATH"] = os.pathsep.join(map(str, folders))
        env["PYTHONDONTWRITEBYTECODE"] = "" if self.bytecode else "1"
        if self.bytecode:
            env["PYTHONPYCACHEPREFIX"] = str(self.bytecode)
        env |= {**known.env, **self.enclosure.env}
        python = [*self.enclosure.command, str(self.inventory.interpreter)]
        with tempfile.TemporaryDirectory(prefix="jaxbuild-") as folder:
            return processes.run(
                [*python, PROBES / script, *arguments],
                cwd=Path(folder),
                env=env,
                timeout=_TIMEOUT,
                on_line=on_line,
            )

    def first_use(self, project: str, without: Collection[str] = ()) -> processes.Finished | None:
        """None if there is no such probe for this project."""
        script = load_knowledge().first_use.probes.get(project)
        return self.run(script, without=without) if script else None


def output_of(finished: processes.Finished) -> str:
    """With the ending that the process could not print itself."""
    if finished.timed_out:
        return f"{finished.tail}\nIt hung, and was stopped after {_TIMEOUT} seconds."
    if finished.returncode < 0:
        return f"{finished.tail}\nIt crashed: {signal.strsignal(-finished.returncode)}."
    return finished.tail


def end_of(output: str) -> str:
    """Its last lines, safe to print."""
    lines = [line for line in output.splitlines() if line.strip(" ^~")]
    lines = [line for line in lines if "<frozen importlib" not in line]
    shown = []
    for line in lines[-_TRACEBACK_LINES:]:
        indent = len(line) - len(line.lstrip(" "))
        shown.append(" " * indent + quoted(line)[:400])
    return "\n".join(shown)
