"""Starting a process, reading its output line by line, and stopping it when its time is up.

The driver runs its jobs with this, and tools/processes.py every other command. Every kit has a
copy of this module, so it needs only Python 3.8's standard library.
"""

from __future__ import annotations

import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from jaxbuild.support.errors import MachineLacks

TAIL_LINES = 200
"""How many of the last lines of a process's output are worth keeping."""
_LONGEST_LINE = 1 << 20


def start(
    command: Sequence[str | Path], cwd: str | Path, env: Mapping[str, str]
) -> subprocess.Popen[bytes]:
    """With no shell and no input. Raises BlockingIOError if no more processes are allowed."""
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
    except BlockingIOError:
        raise
    except OSError as error:
        raise cannot_start(command[0], error) from error


def cannot_start(program: str | Path, error: OSError) -> MachineLacks:
    return MachineLacks(
        f"Cannot start {program}: {error.strerror}.",
        "Check that it is installed, executable and made for this machine.",
    )


def follow(
    process: subprocess.Popen[bytes],
    on_line: Callable[[str], None],
    *,
    timeout: float | None,
    cancel: threading.Event | None,
    stop: Callable[[subprocess.Popen[bytes]], None],
) -> bool:
    """Give each line of the output to `on_line`, and return whether the process ended by itself.

    After a timeout or an interrupt, or once `cancel` is set, `stop` must end it.
    """
    reader = threading.Thread(target=read_lines, args=(process.stdout, on_line), daemon=True)
    try:
        reader.start()
        _wait(process, timeout, cancel)
    finally:
        ended = process.poll() is not None
        if not ended:
            stop(process)
        if reader.is_alive():
            reader.join(5)  # A daemon that the process left behind may hold the pipe open for ever.
    return ended


def _wait(
    process: subprocess.Popen[bytes], timeout: float | None, cancel: threading.Event | None
) -> None:
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    while process.poll() is None and time.monotonic() < deadline:
        if cancel and cancel.is_set():
            return
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.05)


def kill_group(process: subprocess.Popen[bytes]) -> None:
    """Kill the process and its group, or on Windows its tree."""
    with suppress(OSError):
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
        else:
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def read_lines(pipe: IO[bytes], on_line: Callable[[str], None]) -> None:
    with pipe:
        while True:
            raw = pipe.readline(_LONGEST_LINE)
            if not raw:
                return
            on_line(raw.decode(errors="replace").rstrip("\r\n"))
