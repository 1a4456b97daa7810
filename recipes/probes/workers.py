"""Processes that run cases for a probe, so that the probe outlives a crash or a hang."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from protocol import MARK, ORDER

ANSWER = "jaxbuild-answer "

_MEMORY_PER_WORKER = 2**30
_CRASH = re.compile(r"Fatal Python error|Windows fatal exception|Check failed|LLVM ERROR")


class WorkerDied(Exception):
    pass


class Worker:
    """A process that has imported jax, and answers one request at a time."""

    def __init__(self, script: str, timeout: float) -> None:
        path = str(Path(__file__).resolve().with_name(script))
        # Under QEMU, a process cannot start another of its own architecture without help.
        given = "[]" if sys.platform == "win32" else os.environ.get("JAXBUILD_PROBE_PYTHON", "[]")
        python = json.loads(given) or [sys.executable]
        self.process = subprocess.Popen(
            [*python, "-X", "faulthandler", path],
            cwd=tempfile.mkdtemp(prefix="worker-", dir=Path.cwd()),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        self.timeout = timeout
        self.requests = 0
        self.target = self._answer()["target"]

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        assert self.process.stdin
        self.requests += 1
        with suppress(OSError):  # If it has died, its output says how.
            self.process.stdin.write(json.dumps(request) + "\n")
            self.process.stdin.flush()
        return self._answer()

    def _answer(self) -> dict[str, Any]:
        assert self.process.stdout
        said: deque[str] = deque(maxlen=200)
        alarm = threading.Timer(self.timeout, self.process.kill)
        alarm.daemon = True
        alarm.start()
        try:
            for line in self.process.stdout:
                if line.startswith(ANSWER):
                    return dict(json.loads(line[len(ANSWER) :]))
                if line.startswith(MARK):  # jax does not start, and this says why.
                    raise WorkerDied(json.loads(line[len(MARK) :])["detail"])
                said.extend(filter(None, [line.strip()]))
            code = self.process.wait()
            if code and not alarm.finished.wait(0.1):
                last = next(filter(_CRASH.search, said), said[-1] if said else "no message")
                raise WorkerDied(f"the process ended with status {code}: {last[:600]}")
            if code:
                raise WorkerDied(f"it hung, and was stopped after {self.timeout:g} s")
            raise WorkerDied("the process exited without an answer")
        finally:
            alarm.cancel()

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


def worker_count(most: int, device_kind: str) -> int:
    """One for each core that this process may use, as far as the memory goes."""
    # A TPU serves one process at a time, and a GPU may be small.
    if ORDER["device"] and device_kind != "cpu":
        return 1
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [len(affinity(0)) if affinity else os.cpu_count() or 1, most]
    if sys.platform != "win32":
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        limits.append(memory // _MEMORY_PER_WORKER)
    return max(1, min(limits))
