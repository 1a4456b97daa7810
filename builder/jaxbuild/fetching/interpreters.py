"""Finding a Python: the running one, else one on PATH, else conda-forge's."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from jaxbuild.errors import MachineLacks
from jaxbuild.fetching.conda import conda_environment, subdir_of
from jaxbuild.fetching.fetcher import Fetcher
from jaxbuild.support import processes
from jaxbuild.support.host import Host, Python

_MARK = "jaxbuild-python "
# One line, since on Windows a shim is a batch file.
_DESCRIBE = (
    "import json, platform, sys, sysconfig; "
    "suitable = sys.implementation.name == 'cpython' and sys.maxsize > 2**32; "
    "machine = sysconfig.get_platform()[4:] if sys.platform == 'win32' else platform.machine(); "
    "version = [*sys.version_info[:2], bool(sysconfig.get_config_var('Py_GIL_DISABLED'))]; "
    f"print({_MARK!r} + json.dumps([suitable, sys.platform, machine, version, sys.executable]))"
)


def find_interpreter(python: Python, fetcher: Fetcher, host: Host) -> Path:
    """A CPython of this version that runs on this machine."""
    if python == Host.current().python:
        return Path(sys.executable)
    for candidate in _on_path(python):
        found = identify(candidate)
        if found and found[0] == Host(host.os, host.arch, python):
            return found[1]
    return conda_interpreter(python, host.os, host.arch, fetcher)


def conda_interpreter(python: Python, system: str, arch: str, fetcher: Fetcher) -> Path:
    """conda-forge's CPython for any system, with nothing in its site-packages."""
    specs = [f"python {python.number}.*", f"python_abi {python.number}.* *_{python.abi}"]
    # Wheels count on the system for this, and an emulated system has none.
    specs += ["libstdcxx"] if system == "linux" else []
    prefix = conda_environment(fetcher, specs, subdir_of(system, arch))
    return prefix / ("python.exe" if system == "win" else f"bin/python{python.number}")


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
    return (Host.of(system, machine, Python(*version)), Path(executable)) if suitable else None


def _on_path(python: Python) -> Iterator[Path]:
    seen = set()
    for name in (f"python{python}", "python3", "python"):
        for folder in filter(None, os.get_exec_path()):
            found = shutil.which(name, path=folder)
            if found and Path(found).resolve() not in seen:
                seen.add(Path(found).resolve())
                yield Path(found).absolute()
