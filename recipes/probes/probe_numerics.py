"""Compare jax's public functions with NumPy and SciPy, and print what happened to each case.

This process never imports jax, so it outlives a case that crashes or hangs. jaxbuild grades the
lines that it prints, since it knows which bugs are open.
"""

from __future__ import annotations

import json
import os
import sys
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from typing import Any, TypedDict

from numerics_cases import Case, all_cases, is_sampled, quick_cases
from protocol import MARK, ORDER, say
from workers import Worker, WorkerDied, worker_count


class Suite(TypedDict):
    """Which cases to run."""

    level: str
    share: int
    """One in this many of the level's cases is run."""
    operations: list[str]
    """Globs of the functions' own names, such as tanh. If empty, all."""
    timeout: float


SUITE: Suite = json.loads(os.environ["JAXBUILD_SUITE"])
_CASES_PER_PROGRAM = 24
_LEAST_CASES_PER_WORKER = 200  # A worker takes seconds to start.


def is_chosen(case: Case) -> bool:
    own_name = case.functions[0].rpartition(".")[2]
    is_wanted = any(fnmatchcase(own_name, glob) for glob in SUITE["operations"] or ["*"])
    return is_wanted and is_sampled(f"share of {case.name}", SUITE["share"])


def batches_of(cases: Sequence[Case]) -> list[list[Case]]:
    """The cases of a batch are compiled together. Having 64 bits is a setting of the process."""
    batches: list[list[Case]] = []
    narrow: list[Case] = []
    wide: list[Case] = []
    for case in cases:
        if "alone" in case.words or "eager" in case.words:
            batches.append([case])
        else:
            (wide if case.variant == "float64" else narrow).append(case)
    for group in (narrow, wide):
        for start in range(0, len(group), _CASES_PER_PROGRAM):
            batches.append(group[start : start + _CASES_PER_PROGRAM])
    return batches


class Runner:
    """A worker, which is replaced when it dies."""

    def __init__(self) -> None:
        self._worker: Worker | None = None

    @property
    def worker(self) -> Worker:
        if not self._worker:
            self._worker = Worker("numerics_worker.py", SUITE["timeout"])
        return self._worker

    def outcomes(self, batch: Sequence[Case]) -> dict[str, Any]:
        worker = self.worker
        try:
            return worker.ask({"cases": [case.name for case in batch]})
        except WorkerDied as error:
            self._worker = None
            crash = {"status": "failed", "error_kind": "crash", "detail": str(error)}
        alone: dict[str, Any] = {}
        if len(batch) > 1:
            for case in batch:
                alone.update(self.outcomes([case]))
        if any(outcome.get("error_kind") == "crash" for outcome in alone.values()):
            return alone
        return {case.name: crash for case in batch}  # No single case is the cause.

    def stop(self) -> None:
        if self._worker:
            self._worker.stop()


class Schedule:
    def __init__(self, cases: Sequence[Case]) -> None:
        self.remaining = deque(batches_of(cases))
        self._lock = threading.Lock()
        self._finished, self._total = 0, len(cases)

    def work(self, runner: Runner) -> None:
        try:
            for batch in iter(self._take, []):
                self._finish(batch, runner.outcomes(batch))
        finally:
            self.remaining.clear()
            runner.stop()

    def _take(self) -> list[Case]:
        with self._lock:
            return self.remaining.popleft() if self.remaining else []

    def _finish(self, batch: Sequence[Case], outcomes: dict[str, Any]) -> None:
        with self._lock:
            for case in batch:
                say(MARK, {"name": case.name, "function": case.functions[0], **outcomes[case.name]})
            self._finished += len(batch)
            print(f"jaxbuild-progress {self._finished} {self._total}", flush=True)


def main() -> None:
    cases = list(all_cases().values())
    if SUITE["level"] == "quick":
        cases = list(quick_cases(cases))
    cases = list(filter(is_chosen, cases))
    count = worker_count(len(cases) // _LEAST_CASES_PER_WORKER, ORDER["backend"])
    runners = [Runner() for _ in range(count)]
    say(MARK, {"total": len(cases), "target": runners[0].worker.target})
    schedule = Schedule(cases)
    with ThreadPoolExecutor(count) as pool:
        try:
            list(pool.map(schedule.work, runners))
        finally:
            schedule.remaining.clear()


if __name__ == "__main__":
    try:
        main()
    except WorkerDied as error:
        sys.exit(f"a worker does not start: {error}")
