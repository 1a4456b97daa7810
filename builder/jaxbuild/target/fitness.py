"""Whether a machine is fit to judge wheels. Each fault is raised as MachineLacks, with its cure.

Before the jobs, a machine is refused only for what no job could survive. After a job has failed
the standard is higher, because that failure is about to count against the wheels.

Every kit has a copy of this module, so it needs only Python 3.8's standard library.
"""

from __future__ import annotations

import errno
import os
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxbuild.support.errors import MachineLacks
from jaxbuild.support.paths import try_writing

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_LEAST_ROOM = 1 << 16
# No bug raises these in its own process. Windows has no such signals.
_SENT_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGXCPU")
_THREAD_REFUSED = re.compile(r"pthread_create|start new thread|Resource temporarily unavailable")
_THREADS_TO_FOLLOW_A_JOB = 2
_COUNT_THREADS = """
import _thread, os, sys
_thread.stack_size(1 << 18)
held, count = _thread.allocate_lock(), 1
held.acquire()
try:
    while count < int(sys.argv[1]):
        _thread.start_new_thread(held.acquire, ())
        count += 1
finally:
    os.write(1, b"%d" % count)
    os._exit(0)
"""


@dataclass(frozen=True)
class Storage:
    """A folder that jobs depend on."""

    root: Path
    moved_by: str
    """How the user moves it: words that "a folder on another disk" completes."""

    def require_room(self) -> None:
        """It writes a file, because the free space of a disk does not show a quota."""
        try:
            try_writing(self.root, os.urandom(_LEAST_ROOM))
        except OSError as error:
            if is_lack_of_room(error):
                raise self.full(error) from error

    def full(self, error: OSError) -> MachineLacks:
        return MachineLacks(
            f"There is no room in {self.root}: {error.strerror}.",
            f"Free some space there. Or else, {self.moved_by} a folder on another disk.",
        )


def is_lack_of_room(error: OSError) -> bool:
    return error.errno in _NO_ROOM


def require_loadable(sites: Sequence[Path], storage: Storage) -> None:
    """Refuse an environment none of whose libraries can be loaded. Pure Python needs none."""
    refusing = [site for site in sites if _is_noexec(site)]
    others = [site for site in sites if site not in refusing]
    blocked = [site for site in refusing if _has_library(site)]
    if blocked and not any(_has_library(site) for site in others):
        raise _noexec_error(blocked[0], storage)


def require_loaded(output: str, sites: Sequence[Path], storage: Storage) -> None:
    """For a failed job of an environment that lies on several disks."""
    if "failed to map segment" not in output:
        return
    for site in sites:
        if _is_noexec(site):
            raise _noexec_error(site, storage)


def _is_noexec(folder: Path) -> bool:
    if sys.platform != "linux" or not os.access(folder, os.R_OK):
        return False
    return bool(os.statvfs(folder).f_flag & os.ST_NOEXEC)


def _has_library(folder: Path) -> bool:
    return any(folder.rglob("*.so"))


def _noexec_error(site: Path, storage: Storage) -> MachineLacks:
    if storage.root in site.parents:
        folder, move = storage.root, storage.moved_by
    else:
        folder, move = site, "make the environment in"
    return MachineLacks(
        f"Libraries cannot be loaded from {folder}, because its disk is mounted noexec.",
        f"To run the checks, {move} a folder on another disk.",
    )


def jobs_that_fit(wanted: int, has_xla: bool) -> int:
    """How many of `wanted` jobs can run at once within the limit on threads. At least one must."""
    usual = _usual_threads() if has_xla else 1
    fewest = _fewest_threads() if has_xla else 1
    each = _THREADS_TO_FOLLOW_A_JOB + usual
    least = _THREADS_TO_FOLLOW_A_JOB + fewest
    allowed = _threads_allowed(wanted * each)
    if allowed < least:
        raise too_few_threads(f"only {allowed} more threads")
    return max(1, allowed // each)


def require_threads_after(output: str) -> None:
    """For a failed job. Its words are not enough, since a bug can start threads without end."""
    if not _THREAD_REFUSED.search(output):
        return
    usual = _usual_threads()
    allowed = _threads_allowed(usual)
    if allowed < usual:
        raise too_few_threads(f"only {allowed} more threads")


def too_few_threads(allowed: str) -> MachineLacks:
    return MachineLacks(
        f"This machine allows {allowed}, and a check can need about {_usual_threads()}.",
        "Raise the limit (`ulimit -u`, or a container's --pids-limit), use fewer cores with "
        "`taskset -c 0 COMMAND`, or run on a compute node.",
    )


# A small jitted solve takes 4 threads on one core and 8 on two with jax 0.4.30. With jax 0.10.2
# it takes 14 and 20. Both estimates follow from that.
def _fewest_threads() -> int:
    size_is_chosen = "NPROC" in os.environ  # XLA sizes its pools by this variable.
    pool = 1 if size_is_chosen else min(_cores(), 32)
    return 3 + pool


def _usual_threads() -> int:
    return 10 + 6 * _cores()


def _cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _threads_allowed(most: int) -> int:
    """How many a new process can have, up to `most`. Trying covers every kind of limit."""
    if sys.platform == "win32":
        return most
    command = [sys.executable, "-I", "-S", "-c", _COUNT_THREADS, str(most)]
    try:
        return int(subprocess.run(command, input=b"", capture_output=True, timeout=60).stdout)
    except BlockingIOError:
        return 0
    except (OSError, ValueError, subprocess.SubprocessError):
        return most


def require_not_killed(job: str, returncode: int) -> None:
    """For a job that jaxbuild did not stop itself."""
    for name in _SENT_FROM_OUTSIDE:
        if -returncode == getattr(signal, name, None):
            raise MachineLacks(
                f"'{job}' was killed from outside by {name}, which says nothing of the wheels.",
                "The usual cause is a lack of memory, or a scheduler's limit on memory or time. "
                "Close other programs or ask for more, and run the command again.",
            )
