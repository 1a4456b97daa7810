"""Run upstream's test cases in worker processes, and print what happened to each.

This process never imports jax, so it outlives a case that crashes or hangs. It keeps a journal,
from which an interrupted run goes on. jaxbuild grades the lines that it prints.

JAXBUILD_EXPECTED names the folder of expected values, and JAXBUILD_STATE the journal's folder.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
import threading
import zipfile
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypedDict

from protocol import MARK, say
from workers import Worker, WorkerDied, worker_count


class Suite(TypedDict):
    """Which cases to run, and how."""

    level: str
    operations: list[str]
    """If empty, all."""
    record: bool
    """Whether to save the results as the expected values, instead of checking them."""
    target: str
    device_kind: str
    comparisons: list[dict[str, Any]]
    timeout: float


SUITE: Suite = json.loads(os.environ["JAXBUILD_SUITE"])
EXPECTED = Path(os.environ["JAXBUILD_EXPECTED"])

_CASES_PER_WORKER = 500  # A process never gives back all that its compilations took.
_LEAST_CASES_PER_WORKER = 10  # A worker takes seconds to start.


def report_case(outcome: dict[str, Any]) -> None:
    """`status` and `detail` are for a kit to print. Grading also weighs the known issues."""
    problems = [f"{p['aspect']}: {p['detail']}" for p in outcome.get("problems", ())]
    status = "failed" if problems else "not-run" if "skipped" in outcome else "passed"
    say(MARK, {**outcome, "status": status, "detail": "; ".join(problems)})


def expected_file(name: str) -> Path:
    return EXPECTED / f"{hashlib.sha256(name.encode()).hexdigest()[:20]}.npz"


def start_worker() -> Worker:
    return Worker("conformance_worker.py", SUITE["timeout"])


class Schedule:
    """The cases that remain, and the journal of those that have passed."""

    def __init__(self, names: list[str]) -> None:
        self._journal = Path(os.environ.get("JAXBUILD_STATE", "."), "journal.jsonl")
        self._lock = threading.Lock()
        done = _read_journal(self._journal)
        self.resumed = [done[name] for name in names if name in done]
        self.remaining = deque(name for name in names if name not in done)
        self._finished, self._total = len(self.resumed), len(names)

    def take(self) -> list[str]:
        """Neighbours often share a compiled module, so they go to the same worker."""
        with self._lock:
            count = min(len(self.remaining), 1 + len(self.remaining) // 100, 32)
            return [self.remaining.popleft() for _ in range(count)]

    def finish(self, outcome: dict[str, Any]) -> None:
        with self._lock:
            # What interrupts a run may reach a worker or its compiler first, and look like a bug.
            if not outcome.get("problems"):
                with self._journal.open("a", encoding="utf-8") as journal:
                    journal.write("\n" + json.dumps(outcome))
            report_case(outcome)
            self._finished += 1
            print(f"jaxbuild-progress {self._finished} {self._total}", flush=True)


def _read_journal(path: Path) -> dict[str, dict[str, Any]]:
    done = {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):  # An interruption may have cut it short.
            outcome = json.loads(line)
            done[outcome["name"]] = outcome
    return done


def work(schedule: Schedule, worker: Worker | None) -> None:
    try:
        for names in iter(schedule.take, []):
            for name in names:
                worker = worker or start_worker()
                try:
                    schedule.finish({"name": name, **worker.ask({"case": name})})
                except WorkerDied as error:
                    crash = {"aspect": "value", "kind": "crash", "detail": str(error)}
                    schedule.finish({"name": name, "problems": [crash]})
                    worker = None
                if worker and worker.requests >= _CASES_PER_WORKER:
                    worker.stop()
                    worker = None
    finally:
        schedule.remaining.clear()
        if worker:
            worker.stop()


def has_expected_values(name: str) -> bool:
    """Whether the case has values that `save_expected` marked as final.

    A damaged file is deleted, so that it is computed again and not blamed on the wheels.
    """
    path = expected_file(name)
    with suppress(Exception), zipfile.ZipFile(path) as saved:
        if saved.testzip() is None:
            return "final.npy" in saved.namelist()
    path.unlink(missing_ok=True)
    return False


def listed_cases(workers: list[Worker]) -> list[dict[str, Any]]:
    """The stock wheels say which cases there are. A worker that starts for it joins `workers`."""
    listing = EXPECTED / "cases.json"
    try:
        return list(json.loads(listing.read_bytes()))
    except (OSError, ValueError):
        if not SUITE["record"]:
            raise
    workers.append(start_worker())
    cases = list(workers[0].ask({"list": "cases"})["cases"])
    draft = EXPECTED / f"cases.{os.getpid()}.part"
    draft.write_text(json.dumps(cases), encoding="utf-8")
    draft.replace(listing)
    return cases


def is_chosen(case: dict[str, Any]) -> bool:
    operation = case["name"].partition("/")[0]
    wanted = any(fnmatchcase(operation, glob) for glob in SUITE["operations"] or ["*"])
    return wanted and (case["quick"] or SUITE["level"] == "full")


def main() -> None:
    workers: list[Worker] = []
    cases = list(filter(is_chosen, listed_cases(workers)))
    kind = SUITE["device_kind"]
    names = [case["name"] for case in cases if kind in case["devices"]]
    unsupported = [case["name"] for case in cases if kind not in case["devices"]]
    if SUITE["record"]:
        names, unsupported = [name for name in names if not has_expected_values(name)], []
        if not names:
            return
    first = workers[0] if workers else start_worker()
    schedule = Schedule(names)
    total = len(names) + len(unsupported)
    say(MARK, {"total": total, "resumed": len(schedule.resumed), "target": first.target})
    for name in unsupported:
        report_case(
            {"name": name, "skipped": "upstream does not support it on this kind of device"}
        )
    for outcome in schedule.resumed:
        report_case(outcome)
    count = worker_count(len(schedule.remaining) // _LEAST_CASES_PER_WORKER, kind)
    with ThreadPoolExecutor(count) as pool:
        jobs = [pool.submit(work, schedule, None if n else first) for n in range(count)]
        try:
            for job in jobs:
                job.result()
        finally:
            schedule.remaining.clear()


if __name__ == "__main__":
    try:
        main()
    except WorkerDied as error:
        sys.exit(f"a worker does not start: {error}")
