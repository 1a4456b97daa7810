"""A search from 0.4.13 to 0.10.2, beside the script alone in the same environments."""

import sys

from benchmarks.timing import JAXBUILD, cost, row

SCRIPT = """\
import jax
import numpy as np

dl, d, du = np.float32([[0, 1], [4, 5], [3, 0]])
x = jax.lax.linalg.tridiagonal_solve(dl, d, du, np.ones((2, 1), np.float32))
np.testing.assert_allclose(x[:, 0], [2 / 17, 3 / 17], rtol=1e-5)
"""


def measure(scratch):
    script, env = scratch / "two.py", {"JAXBUILD_CACHE": str(scratch / "cache")}
    script.write_text(SCRIPT)
    bisect = [JAXBUILD, "bisect", script, "--good", "0.10.2", "--bad", "0.4.13"]
    bisect += ["--python", "3.11", "--out", scratch / "two.diff"]
    cold, warm = cost(bisect, env=env, runs=1), cost(bisect, env=env, runs=1)
    pythons = sorted(scratch.glob("cache/*/environments/*/bin/python"))
    again = (
        "import subprocess, sys\nfor python in sys.argv[2:]: subprocess.run([python, sys.argv[1]])"
    )
    floor = cost([sys.executable, "-c", again, script, *pythons], runs=1)
    alone = f"The script alone, {len(pythons)} times"
    return [
        row("`bisect` from 0.4.13 to 0.10.2, from an empty cache", cold.seconds),
        row("The same, with a filled cache", warm.seconds, floor.seconds, alone),
    ]
