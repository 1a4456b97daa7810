"""What the patch cpu-reduce-fusion costs: jitted programs on the 0.10.2 set, beside stock jax."""

import json
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from benchmarks.timing import JAXBUILD, cost, row

PROGRAMS = Path(__file__).with_name("jitted_programs.py")
RELEASE = "0.10.2"
ROUNDS = 5


def measure(scratch):
    out = scratch / "set"
    build = [JAXBUILD, "wheel", "--jax", RELEASE, "--no-smoke", "--out", out]
    cost(build, env={"JAXBUILD_CACHE": str(scratch / "cache")}, runs=1)
    patched = _environment(scratch / "patched", *out.glob("*.whl"))
    stock = _environment(scratch / "stock", f"jax=={RELEASE}", f"jaxlib=={RELEASE}")

    rounds = {patched: [], stock: []}
    for _ in range(ROUNDS):  # They take turns, so that other work on the machine slows both.
        for python, times in rounds.items():
            times.append(json.loads(subprocess.check_output([python, PROGRAMS])))
    rows = []
    for name in rounds[stock][0]:
        ours, peer = (min(times[name] for times in rounds[python]) for python in (patched, stock))
        rows.append(row(name, ours * 1e6, peer * 1e6, "Stock jax", unit="µs"))
    return rows


def _environment(folder, *requirements):
    uv, python = find_uv_bin(), folder / "bin/python"
    cost([uv, "venv", "--python", sys.executable, folder], runs=1)
    install = [uv, "pip", "install", "--python", python, *requirements]
    cost(install, env={"UV_SYSTEM_CERTS": "1"}, runs=1)
    return python
