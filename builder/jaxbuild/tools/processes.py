"""Running a command: the variables that it inherits, its redacted log, and its gentle stop."""

import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import IO

import psutil

from jaxbuild.formats.catalog.documents import RECIPES, read_toml
from jaxbuild.support.urls import redact
from jaxbuild.target import child_process

_PYTHONS = ("PYTHON*", "VIRTUAL_ENV*")
_PLAIN_OUTPUT = {"PYTHONIOENCODING": "utf-8:backslashreplace", "PYTHONUNBUFFERED": "1"}


@dataclass(frozen=True)
class Finished:
    returncode: int
    """Negative if a signal ended the process."""
    tail: str
    """The last lines of stdout and stderr together."""
    timed_out: bool

    @property
    def ok(self) -> bool:
        return self.returncode == 0 and not self.timed_out

    @property
    def last_words(self) -> str:
        """The end of the output as one line, for an error message."""
        return " ".join(self.tail.split())[-400:]


def run(
    command: Sequence[str | Path],
    *,
    cwd: Path,
    env: Mapping[str, str],
    timeout: float | None = None,
    log: Path | None = None,
    on_line: Callable[[str], None] | None = None,
    grace: float = 0,
    cancel: threading.Event | None = None,
) -> Finished:
    """Run `command` with no shell and no input, appending its redacted output to `log`.

    On a timeout or an interrupt the process is sent SIGINT, given `grace` seconds, and then
    killed with all that it started. Ctrl-C reaches only the main thread, so a call on another
    needs `cancel`, which acts as a timeout when it is set.
    """
    tail: deque[str] = deque(maxlen=child_process.TAIL_LINES)
    log_stream: IO[str] | None = None
    faults: list[Exception] = []

    def take_line(line: str) -> None:
        line = redact(line)
        tail.append(line)
        try:
            if on_line:
                on_line(line)
            if log_stream:
                log_stream.write(line + "\n")
        except Exception as error:  # Reading goes on: a full pipe would block the process for ever.
            if not faults:
                faults.append(error)

    with ExitStack() as stack:
        if log:
            log.parent.mkdir(parents=True, exist_ok=True)
            log_stream = stack.enter_context(log.open("a", encoding="utf-8", buffering=1))
        process = _start(command, cwd, env)
        stop = partial(_stop_gently, grace=grace)
        ended = child_process.follow(process, take_line, timeout=timeout, cancel=cancel, stop=stop)
    if faults:
        raise faults[0]
    return Finished(process.returncode, "\n".join(tail.copy()), timed_out=not ended)


def _start(
    command: Sequence[str | Path], cwd: Path, env: Mapping[str, str]
) -> subprocess.Popen[bytes]:
    try:
        return child_process.start(command, cwd, env)
    except BlockingIOError as error:
        raise child_process.cannot_start(command[0], error) from error


def _stop_gently(process: subprocess.Popen[bytes], grace: float) -> None:
    """It goes by descent, and so also kills a child that has left the process group."""
    descendants = []
    with suppress(psutil.Error):
        descendants = psutil.Process(process.pid).children(recursive=True)
    try:
        if grace:
            if sys.platform != "win32":  # There the console has already sent Ctrl-C to it.
                process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(grace)
    finally:
        process.kill()
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()
        process.wait()


def variables_for_scripts(environ: Mapping[str, str]) -> dict[str, str]:
    """For probes and reproducers. The variables of the libraries under test are data."""
    libraries = read_toml(RECIPES / "data" / "variables.toml")["unset"]
    kept = without_variables(environ, [*_PYTHONS, "WINE*", "QEMU_*", *libraries])
    return kept | _PLAIN_OUTPUT


def variables_for_kits() -> dict[str, object]:
    """The same rules as data, with the variables that a kit points into its own folder."""
    names = read_toml(RECIPES / "data" / "variables.toml")
    return {
        "unset": [*_PYTHONS, *names["unset"]],
        "set": _PLAIN_OUTPUT,
        "folders": names["folders"],
    }


def variables_for_uv(environ: Mapping[str, str]) -> dict[str, str]:
    return without_variables(environ, [*_PYTHONS, "UV_*", "CONDA_*"])


def without_variables(environ: Mapping[str, str], globs: Sequence[str]) -> dict[str, str]:
    kept = {}
    for name, value in environ.items():
        if not any(fnmatchcase(name, glob) for glob in globs):
            kept[name] = value
    return kept
