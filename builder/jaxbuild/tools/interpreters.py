"""Python interpreters: those that this machine has, and those from conda-forge."""

import json
import os
import shutil
import sys
from pathlib import Path

from jaxbuild.support.errors import MachineLacks
from jaxbuild.support.files import remove
from jaxbuild.support.host import Host, Python
from jaxbuild.support.paths import rename
from jaxbuild.tools import processes
from jaxbuild.tools.cache import seal
from jaxbuild.tools.integrity import note_digest

_MARK = "jaxbuild-python "
# One line, since on Windows a shim is a batch file.
_DESCRIBE = (
    "import json, platform, sys, sysconfig; "
    "suitable = sys.implementation.name == 'cpython' and sys.maxsize > 2**32; "
    "machine = sysconfig.get_platform()[4:] if sys.platform == 'win32' else platform.machine(); "
    "version = [*sys.version_info[:2], bool(sysconfig.get_config_var('Py_GIL_DISABLED'))]; "
    f"print({_MARK!r} + json.dumps([suitable, sys.platform, machine, version, sys.executable]))"
)


def move_prefix(draft: Path, prefix: Path) -> None:
    """Replace `prefix` with a new conda environment, and record what it holds."""
    note_digest(draft)
    seal(draft)
    remove(prefix)
    rename(draft, prefix)


def local_interpreter(python: Python, host: Host) -> Path | None:
    """The running interpreter if it is of this version, or else one on PATH."""
    if python == Host.current().python:
        return Path(sys.executable)
    wanted = Host(host.os, host.arch, python)
    for candidate in _all_on_path([f"python{python}", "python3", "python"]):
        identity = identify(Path(candidate).absolute())
        if not identity:
            continue
        found, executable = identity
        if found == wanted:
            return executable
    return None


def _all_on_path(names: list[str]) -> list[str]:
    """Every program that has one of these names, and not only the first."""
    folders = [folder for folder in os.get_exec_path() if folder]
    programs = []
    for name in names:
        for folder in folders:
            program = shutil.which(name, path=folder)
            if program and program not in programs:
                programs.append(program)
    return programs


def identify(candidate: Path) -> tuple[Host, Path] | None:
    """What a program really is, and its own path; None unless it is a 64-bit CPython that runs.

    A name proves nothing: it may be a shim for a version that is not selected.
    """
    try:
        finished = processes.run(
            [candidate, "-I", "-S", "-B", "-c", _DESCRIBE],
            cwd=Path.cwd(),
            env=os.environ,
            timeout=30,
        )
        answer = finished.tail.rpartition(_MARK)[2].partition("\n")[0]
        suitable, system, machine, version, executable = json.loads(answer)
    except (MachineLacks, ValueError, TypeError):
        return None
    if not suitable:
        return None
    return Host.of(system, machine, Python(*version)), Path(executable)
