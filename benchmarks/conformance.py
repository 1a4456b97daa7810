"""Quick conformance, beside a plain loop that runs the same cases and compares nothing."""

import json

from benchmarks.timing import JAXBUILD, cost, row

LOOP = """\
import sys
import jax
import numpy as np
from jax._src.internal_test_util.test_harnesses import all_harnesses

for case in all_harnesses:
    if f"{case.group_name}/{case.name}" in sys.argv:
        arguments = case.dyn_args_maker(np.random.RandomState(0))
        jax.block_until_ready(jax.jit(case.dyn_fun)(*arguments))
"""


def measure(scratch):
    cache, out = scratch / "cache", scratch / "set"
    env = {"JAXBUILD_CACHE": str(cache)}
    cost([JAXBUILD, "wheel", "--jax", "0.10.2", "--out", out], env=env, runs=1)
    smoke = [JAXBUILD, "smoke", out, "--conformance", "quick"]
    first, again = cost(smoke, env=env, runs=1), cost(smoke, env=env, runs=1)

    (listing,) = cache.glob("*/expected-values/*/cases.json")
    cases = json.loads(listing.read_bytes())
    names = [case["name"] for case in cases if case["quick"] and "cpu" in case["devices"]]
    ready = next(cache.glob("*/environments/*/lib/*/site-packages/absl")).parents[3]
    floor = cost([ready / "bin/python", "-c", LOOP, *names], runs=1)
    peer = f"Its {len(names)} cases in one process, with no derivatives or comparison"
    return [
        row("`smoke --conformance quick` of the 0.10.2 set, the first time", first.seconds),
        row("The same, with the expected values in the cache", again.seconds, floor.seconds, peer),
    ]
