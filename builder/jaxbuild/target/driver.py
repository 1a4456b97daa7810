"""Running jobs, here and inside a kit. It does not judge: jobs and results are plain JSON data.

Every kit has a copy of this module, so it needs only Python 3.8's standard library.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from jaxbuild.target import child_process, devices, fitness
from jaxbuild.target.devices import CannotRun, Enclosure, enclosure_for

MARK = "jaxbuild-check "
"""What comes before each check that a probe reports."""
SKIPPED = 77
"""The exit code of a script that cannot run here. Its last line says why."""
SET = "set"
"""The name of the environment that holds the wheels under test, and nothing special."""

_PROGRESS = re.compile(r"jaxbuild-progress (\d+) (\d+)$")
_FAILED = re.compile(r'"status":\s*"failed"')
_MOST_AT_ONCE = 4  # Each takes half a gigabyte.


@dataclass(frozen=True)
class Job:
    """One run of a Python script, in an empty working folder."""

    name: str
    script: str
    timeout: float
    arguments: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    unless_passed: str | None = None
    """It is left out if the earlier job of this name exits with 0, or is itself left out."""
    environment: str = SET
    inputs: Mapping[str, str] = field(default_factory=dict)
    """Variables that name files or folders to read. Those travel with a kit."""
    alone: bool = False
    """Whether it uses every core, so that nothing runs beside it."""
    resumable: bool = False
    """Whether it gets JAXBUILD_STATE, a folder that is kept if the job is stopped."""
    decisive: bool = False
    """Whether no grading can excuse a failure in it. A kit's exit code goes by these."""
    may_be_killed: bool = False
    """Whether a kill from outside is its result, as when the bug is that memory runs out."""


@dataclass(frozen=True)
class JobResult:
    returncode: int
    """Negative if a signal ended it."""
    tail: str
    """The last lines of its output."""
    reported: Sequence[str] = ()
    """What followed MARK, on each line that had it."""
    stopped_after: float | None = None
    """Its timeout, if it reached that."""
    started: bool = True
    """If not, its environment could not be made, and `tail` says why."""
    read: Sequence[str] = ()
    """The files that a user's script has read."""

    @property
    def ok(self) -> bool:
        return self.returncode == 0 and self.stopped_after is None


@dataclass(frozen=True)
class Outcome:
    results: dict[str, JobResult] = field(default_factory=dict)
    """By the names of the jobs that were not left out."""
    installed: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each environment that was used, the version of each project."""
    refusals: dict[str, str] = field(default_factory=dict)
    """For each environment that could not be made, all that the installer printed."""


@dataclass(frozen=True)
class Interpreter:
    """The Python of one environment."""

    command: Sequence[str | Path]
    sites: Sequence[Path]
    """The folders that hold its packages."""
    env: Mapping[str, str] = field(default_factory=dict)

    @property
    def installed(self) -> dict[str, str]:
        return {name: found.version or "" for name, found in distributions_in(self.sites).items()}


@dataclass(frozen=True)
class _Place:
    interpreter: Interpreter
    enclosure: Enclosure
    falls_back: bool = False
    """Whether a script would run on the CPU there, though the device is present."""


@dataclass(frozen=True)
class Driver:
    enter: Callable[[str], Interpreter]
    """Makes the environment of this name when it is first needed, or raises CannotRun."""
    env: Mapping[str, str]
    """The variables that every job inherits."""
    isolation: Mapping[str, Any]
    """The `modules` table of isolation.toml."""
    has_device: bool
    scratch: Path
    state: Path
    """Where resumable jobs keep their folders. It must be for these wheels alone."""
    on_progress: Callable[[Job, int, int], None] = lambda job, done, total: None
    on_result: Callable[[Job, JobResult], None] = lambda job, result: None
    storage: fitness.Storage | None = None
    """What holds `scratch` and the environments, if the user can move it."""
    device: Mapping[str, Any] | None = None
    """The recipe's [checks.device] table, whether or not the device is present."""

    def run(self, jobs: Sequence[Job]) -> Outcome:
        """Raises CannotRun if the set's own environment cannot be used.

        Raises MachineLacks if the machine is not fit, before the jobs or after one has failed.
        """
        try:
            return self._run_in_order(jobs)
        except BlockingIOError as error:
            raise fitness.too_few_threads("no more processes") from error
        except RuntimeError as error:
            if "start new thread" not in str(error):
                raise
            raise fitness.too_few_threads("no more threads") from error

    def _run_in_order(self, jobs: Sequence[Job]) -> Outcome:
        outcome = Outcome()
        self._storage.require_room()
        places: dict[str, _Place | CannotRun] = {SET: self._prepare_place(SET, jobs, outcome)}
        # A TPU serves one process at a time, and a GPU may be small.
        wanted = 1 if self.has_device else min(os.cpu_count() or 1, _MOST_AT_ONCE)
        at_once = fitness.jobs_that_fit(wanted, has_xla="jaxlib" in outcome.installed[SET])
        waiting = list(jobs)
        while waiting:
            unfinished = {job.name for job in waiting}
            ready = [job for job in waiting if job.unless_passed not in unfinished]
            waiting = [job for job in waiting if job.unless_passed in unfinished]
            due = [job for job in ready if _is_due(job, outcome.results)]
            needed = {job.environment for job in due}
            for name in sorted(needed - places.keys()):
                try:
                    places[name] = self._prepare_place(name, jobs, outcome)
                except CannotRun as refusal:
                    places[name] = refusal
                    outcome.refusals[name] = refusal.output
            side_by_side = [job for job in due if not job.alone]
            outcome.results.update(self._run_all(side_by_side, places, at_once))
            one_by_one = [job for job in due if job.alone]
            outcome.results.update(self._run_all(one_by_one, places, 1))
        return outcome

    @property
    def _storage(self) -> fitness.Storage:
        return self.storage or fitness.Storage(self.scratch, "use")

    def _prepare_place(self, name: str, jobs: Sequence[Job], outcome: Outcome) -> _Place:
        interpreter = self.enter(name)
        fitness.require_loadable(interpreter.sites, self._storage)
        outcome.installed[name] = interpreter.installed
        place = _Place(interpreter, enclosure_for(interpreter.sites, self.isolation))
        scripts = [job for job in jobs if job.environment == name and not _is_probe(job)]
        if scripts and self._falls_back(place, scripts[0]):
            return replace(place, falls_back=True)
        return place

    def _falls_back(self, place: _Place, like: Job) -> bool:
        """Some releases of jax pass over a backend in silence, even if it was asked for."""
        if not (self.has_device and self.device and self.device["falls_back"]):
            return False
        job = Job("backend", "-c", like.timeout, [self.device["falls_back"]], like.env)
        with self._working_folder() as folder:
            result = self._run_in(folder, job, place, threading.Event())
        if result.stopped_after is None:
            fitness.require_not_killed(job.name, result.returncode)
        return result.ok

    def _run_all(
        self, jobs: list[Job], places: Mapping[str, _Place | CannotRun], threads: int
    ) -> dict[str, JobResult]:
        cancel = threading.Event()  # Ctrl-C reaches only the main thread.

        def run_one(job: Job) -> JobResult:
            place = places[job.environment]
            if cancel.is_set():
                raise KeyboardInterrupt
            if isinstance(place, CannotRun):
                return JobResult(1, place.message, started=False)
            if self.device and place.falls_back and not _is_probe(job):
                unused = (
                    f"It would run on the CPU: the wheels do not use the {self.device['name']}."
                )
                return JobResult(SKIPPED, unused)
            return self._run(job, place, cancel)

        results = {}
        with ThreadPoolExecutor(threads) as pool:
            try:
                for job, result in zip(jobs, pool.map(run_one, jobs)):
                    results[job.name] = result
                    self.on_result(job, result)
            finally:
                cancel.set()
        return results

    def _run(self, job: Job, place: _Place, cancel: threading.Event) -> JobResult:
        with self._working_folder() as folder:
            result = self._run_in(folder, job, place, cancel)
            if has_failed(result) and not cancel.is_set():
                # This is done while the job's files still take their room.
                self._require_still_fit(job, result, place)
        return result

    @contextmanager
    def _working_folder(self) -> Iterator[str]:
        folder = tempfile.mkdtemp(dir=self.scratch)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _require_still_fit(self, job: Job, result: JobResult, place: _Place) -> None:
        if result.stopped_after is None and not job.may_be_killed:
            fitness.require_not_killed(job.name, result.returncode)
        self._storage.require_room()
        if sys.platform != "win32":
            temporary = Path(self.env.get("TMPDIR") or "/tmp")
            fitness.Storage(temporary, "set TMPDIR to").require_room()
        fitness.require_loaded(result.tail, place.interpreter.sites, self._storage)
        fitness.require_threads_after(result.tail)
        if self.has_device and self.device:
            devices.require_still_usable(self.device)

    def _run_in(self, folder: str, job: Job, place: _Place, cancel: threading.Event) -> JobResult:
        python = [str(word) for word in place.interpreter.command]
        env = self._variables_for(job, place)
        env["JAXBUILD_PROBE_PYTHON"] = json.dumps(python)
        order = json.dumps([job.name, job.arguments, job.env], sort_keys=True)
        state = self.state / hashlib.sha256(order.encode()).hexdigest()[:16]
        if job.resumable:
            state.mkdir(parents=True, exist_ok=True)
            env["JAXBUILD_STATE"] = str(state)
        reads = Path(f"{folder}.reads")
        env["JAXBUILD_READS"] = str(reads)
        tail: deque[str] = deque(maxlen=child_process.TAIL_LINES)
        reported: list[str] = []

        def on_line(line: str) -> None:
            progress = _PROGRESS.search(line)
            if progress:
                self.on_progress(job, int(progress[1]), int(progress[2]))
                return
            tail.append(line)
            if MARK in line:
                reported.append(line.partition(MARK)[2])

        script = ["-X", "faulthandler", job.script, *job.arguments]
        command = [*place.enclosure.command, *python, *script]
        process = child_process.start(command, folder, {**env, **place.enclosure.env})
        ended = child_process.follow(
            process, on_line, timeout=job.timeout, cancel=cancel, stop=child_process.kill_group
        )
        if ended and process.returncode >= 0:
            shutil.rmtree(state, ignore_errors=True)
        stopped_after = None if ended else job.timeout
        output = "\n".join(tail.copy())
        read = []
        if reads.exists():
            read = reads.read_text("utf-8", "replace").splitlines()
        return JobResult(process.returncode, output, reported, stopped_after, read=read)

    def _variables_for(self, job: Job, place: _Place) -> dict[str, str]:
        env = {**self.env, **place.interpreter.env, **job.env, **job.inputs}
        if self.device:
            for variable, flags in devices.kept_flags(self.device).items():
                env[variable] = f"{flags} {env.get(variable, '')}".strip()
        return env


def _is_probe(job: Job) -> bool:
    """A probe chooses its backend itself, and fails if it gets another."""
    return "JAXBUILD_PROBE" in job.env


def has_failed(result: JobResult) -> bool:
    """A probe that reports a failed check still exits with 0."""
    if any(_FAILED.search(line) for line in result.reported):
        return True
    return not result.ok and result.returncode != SKIPPED


def _is_due(job: Job, results: Mapping[str, JobResult]) -> bool:
    if not job.unless_passed:
        return True
    if job.unless_passed not in results:  # That job was left out too.
        return False
    return not results[job.unless_passed].ok


def distributions_in(sites: Sequence[Path]) -> dict[str, metadata.Distribution]:
    """By project. As on import, an earlier folder hides a later one."""
    found: dict[str, metadata.Distribution] = {}
    for site in sites:
        for folder in sorted((*site.glob("*.dist-info"), *site.glob("*.egg-info"))):
            distribution = metadata.Distribution.at(folder)
            if distribution.read_text("METADATA") or distribution.read_text("PKG-INFO"):
                project = re.sub(r"[_.]+", "-", folder.stem.partition("-")[0]).lower()
                found.setdefault(project, distribution)
    return found
