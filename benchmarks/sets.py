"""A whole set without the smoke stage, beside `pip download` and `sha256sum` of its wheels."""

import sys

from benchmarks.timing import JAXBUILD, NO_SHA, cost, row

PROJECTS = ("jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda12-pjrt")


def measure(scratch):
    cache, out = scratch / "cache", scratch / "out"
    build = [JAXBUILD, "wheel", "--platform", "linux-cuda12", "--jax", "0.7.2", "--no-smoke"]
    build += ["--python", "3.11", "--out", out]
    env = {"JAXBUILD_CACHE": str(cache)}
    download = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-cache-dir"]
    download += ["--platform", "manylinux_2_27_x86_64", "--python-version", "3.11", "--dest", out]
    pip = cost([*download, *(f"{project}==0.7.2" for project in PROJECTS)], clear=[out])
    cold = cost(build, clear=[cache, out], env=env)
    warm = cost(build, env=env, runs=5)
    work = "The linux-cuda12 0.7.2 set, audited, from an empty cache"
    sha256sum = ["sha256sum", *out.glob("*.whl")]
    floor = cost(sha256sum, runs=5)
    slow = cost(build, env=env | NO_SHA, runs=5), cost(sha256sum, env=NO_SHA, runs=5)
    return [
        row(work, cold.seconds, pip.seconds, "`pip download`"),
        row(
            "The same, with a filled cache",
            warm.seconds,
            floor.seconds,
            "`sha256sum` of its wheels",
        ),
        row("The same, without SHA instructions", *(one.seconds for one in slow), "The same"),
    ]
