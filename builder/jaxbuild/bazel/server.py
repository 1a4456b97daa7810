"""Ending Bazel's server, which outlives its client by design."""

import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

_PATIENCE = 20


def stop_server(output_base: Path) -> None:
    """End the server of this output base and all that it started, keeping its caches."""
    if server := _find(output_base):
        processes = [server]
        try:
            with suppress(psutil.Error):
                processes += server.children(recursive=True)
                if sys.platform != "win32":
                    server.terminate()
                    _wait([server], _PATIENCE)
        finally:
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
            _wait(processes, _PATIENCE)
    # These repeat Bazel's options, and so any secret among them.
    for log in (*output_base.glob("java.log*"), *output_base.glob("command*.log")):
        with suppress(OSError):
            log.unlink()


def _find(output_base: Path) -> psutil.Process | None:
    try:
        process = psutil.Process(int((output_base / "server" / "server.pid.txt").read_bytes()))
        # The number may be that of an earlier server, and since have gone to another process.
        named = (word.partition("=") for word in process.cmdline())
        bases = [value for name, _, value in named if name == "--output_base"]
        return process if any(output_base.samefile(base) for base in bases) else None
    except (OSError, ValueError, psutil.Error):
        return None


def _wait(processes: list[psutil.Process], seconds: float) -> None:
    """psutil's own wait would hang on a zombie, which nobody reaps in many containers."""
    deadline = time.monotonic() + seconds
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
