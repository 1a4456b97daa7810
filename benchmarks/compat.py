"""`compat` on 100,000 lines of real libraries, beside two tools that read code in the same way."""

import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from benchmarks.timing import JAXBUILD, cost, row

LIBRARIES = ("flax==0.8.5", "optax==0.2.2", "dm-haiku==0.0.12", "chex==0.1.86")
RUFF = Path(sys.executable).with_name("ruff")


def measure(scratch):
    code, tools = scratch / "code", scratch / "tools"
    install = [find_uv_bin(), "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
    subprocess.run([*install, "--target", code, *LIBRARIES], check=True)
    subprocess.run([*install, "--target", tools, "vermin"], check=True)
    lines = sum(file.read_bytes().count(b"\n") for file in code.rglob("*.py"))
    # `compat` exits 1 if no release fits them all, which is an answer too.
    ours = cost(["sh", "-c", '"$0" compat "$1"; test $? -le 1', JAXBUILD, code])
    run_vermin = [sys.executable, "-c", "import vermin; vermin.main()", "--processes=1", code]
    vermin = cost(run_vermin, env={"PYTHONPATH": str(tools)})
    options = ["--isolated", "--no-cache", "--exit-zero", "--select", "NPY201"]
    ruff = cost([RUFF, "check", *options, code])
    return [
        row(f"`compat` on {lines:,} lines", ours.seconds, vermin.seconds, "`vermin`, one process"),
        row("The same", ours.seconds, ruff.seconds, "`ruff check --select NPY201`"),
        row("Its peak memory", ours.megabytes, vermin.megabytes, "`vermin`", "MB"),
    ]
