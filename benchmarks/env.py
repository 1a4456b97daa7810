"""`env` of an old release, beside uv's install of the same day, which tests nothing."""

import sys

from uv import find_uv_bin

from benchmarks.timing import JAXBUILD, cost, row
from jaxbuild.tools.venvs import venv_python

# The index still has the jaxlib of this day, so uv alone gets it running too.
RELEASE, DAY = "blackjax==1.1.1", "2024-02-21"


def measure(scratch):
    cache, out = scratch / "cache", scratch / "env"
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    ours = [JAXBUILD, "env", RELEASE, "--python", python, "--out", out]
    uv = [find_uv_bin(), "--no-config", "--system-certs", "--cache-dir", cache / "uv"]
    dated = ["--exclude-newer", f"{DAY}T23:59:59Z"]
    theirs = (
        [*uv, "venv", "--python", sys.executable, out],
        [*uv, "pip", "install", "--python", out, *dated, RELEASE],
        [venv_python(out), "-c", "import blackjax"],
    )
    rows = []
    variables = {"JAXBUILD_CACHE": str(cache / "jaxbuild")}
    name = "`uv venv`, `uv pip install --exclude-newer` and one import, with no other test"
    for state, runs in (("an empty cache", 1), ("a filled cache", 3)):
        peer = cost(*theirs, clear=[out], runs=runs)
        own = cost(ours, clear=[out], env=variables, runs=runs)
        rows.append(row(f"`env {RELEASE}`, with {state}", own.seconds, peer.seconds, name))
    return rows
