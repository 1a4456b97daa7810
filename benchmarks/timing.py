"""Timing whole commands, as a user waits for them."""

import os
import shutil
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

JAXBUILD = Path(sys.executable).with_name("jaxbuild")
RUNS = 3
# On x86-64, this makes OpenSSL work as it does on a CPU that has no SHA instructions.
NO_SHA = {"OPENSSL_ia32cap": ":~0x20000000"}


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def cost(*commands, clear=(), env=None, runs=RUNS):
    """The median time of the commands together, and their peak memory.

    The folders in `clear` are deleted before each run.
    """
    times, peak = [], 0
    for _ in range(runs):
        for folder in clear:
            shutil.rmtree(folder, ignore_errors=True)
        costs = [_run(command, env) for command in commands]
        peak = max(peak, *(one.megabytes for one in costs))
        times.append(sum(one.seconds for one in costs))
    return Cost(statistics.median(times), peak)


def row(work, ours, peer=None, peer_name="", unit="s"):
    return {"work": work, "ours": ours, "peer": peer, "peer_name": peer_name, "unit": unit}


def _run(command, env):
    # Through a small parent: a child's peak memory starts at that of the process that forked it.
    parent = (
        "import resource, subprocess, sys, time\n"
        "start = time.perf_counter()\n"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)\n"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    words = [sys.executable, "-S", "-c", parent, *map(str, command)]
    done = subprocess.run(words, env=os.environ | (env or {}), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    seconds, memory = map(float, done.stdout.split())
    return Cost(seconds, memory * (1 if sys.platform == "darwin" else 1024) / 1e6)
