"""The one place where jaxbuild starts a process."""

import math
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from jaxbuild.support.errors import MachineLacks
from jaxbuild.support.urls import redact

_TAIL_LINES = 200
_LONGEST_LINE = 1 << 20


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
    tail: deque[str] = deque(maxlen=_TAIL_LINES)
    sinks: list[Callable[[str], object]] = [tail.append, *([on_line] if on_line else [])]
    with ExitStack() as stack:
        if log:
            log.parent.mkdir(parents=True, exist_ok=True)
            stream = stack.enter_context(log.open("a", encoding="utf-8", buffering=1))
            sinks.append(lambda line: stream.write(line + "\n"))
        process = _start(command, cwd, env)
        faults: list[Exception] = []
        reader = threading.Thread(target=_drain, args=(process.stdout, sinks, faults), daemon=True)
        reader.start()
        try:
            timed_out = not _wait(process, timeout, cancel)
        finally:
            if process.poll() is None:
                _stop(process, grace)
            # A daemon that the process left behind may hold the pipe open for ever.
            reader.join(5)
    if faults:
        raise faults[0]
    return Finished(process.returncode, "\n".join(tail.copy()), timed_out)


def _start(
    command: Sequence[str | Path], cwd: Path, env: Mapping[str, str]
) -> subprocess.Popen[bytes]:
    try:
        # Python under Wine cannot start if a standard stream is a regular file.
        return subprocess.Popen(
            [str(word) for word in command],
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise MachineLacks(
            f"Cannot start {command[0]}: {error.strerror}.",
            "Check that it is installed, executable and made for this machine.",
        ) from error


def _wait(
    process: subprocess.Popen[bytes], timeout: float | None, cancel: threading.Event | None
) -> bool:
    """Whether the process ended by itself."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while time.monotonic() < deadline and not (cancel and cancel.is_set()):
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.05)
            return True
    return False


def _drain(
    pipe: IO[bytes], sinks: Sequence[Callable[[str], object]], faults: list[Exception]
) -> None:
    with pipe:
        while raw := pipe.readline(_LONGEST_LINE):
            line = redact(raw.decode(errors="replace").rstrip("\r\n"))
            try:
                for sink in sinks:
                    sink(line)
            except Exception as error:
                # Keep reading: a full pipe would block the process for ever.
                faults[:] = faults or [error]


def _stop(process: subprocess.Popen[bytes], grace: float) -> None:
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
