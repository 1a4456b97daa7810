"""Runs cases of `numerics` on a stand-in for a GPU: the CPU, with less exact operations.

Products round their factors to 10 bits as TensorFloat-32 does, whatever precision was asked for.
Each result of a transcendental function or a division is off by a few units in the last place.
"""

import importlib
import json
import os
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
from jax import lax
from jax._src.interpreters import mlir

sys.path.insert(0, os.environ["PROBES"])
os.environ["JAXBUILD_PROBE"] = "{}"
os.environ["JAXBUILD_SUITE"] = "{}"
tables = importlib.import_module("numerics_cases")
trials = importlib.import_module("numerics_trials")
probe = importlib.import_module("probe_numerics")


def rounded(x):
    if x.dtype == np.complex64:
        return lax.complex(rounded(lax.real(x)), rounded(lax.imag(x)))
    return lax.reduce_precision(x, 8, 10) if x.dtype == np.float32 else x


def perturbed(x):
    if x.dtype != np.float32:
        return x
    ulps = lax.convert_element_type(lax.bitcast_convert_type(x, np.int32) % 5 - 2, np.float32)
    return lax.select(x == lax.floor(x), x, x * (1 + ulps * np.float32(2**-23)))


def change(primitive, before=None, after=None):
    table = mlir._platform_specific_lowerings["cpu"]
    if primitive not in table:
        table = mlir._lowerings
    usual = table[primitive]

    def through(function, ctx, aval, value):
        own = ctx.replace(primitive=None, avals_in=[aval], avals_out=[aval], tokens_out=None)
        (result,) = mlir.lower_fun(function, multiple_results=False)(own, value)
        return result[0] if isinstance(result, (list, tuple)) else result

    def rule(ctx, *values, **parameters):
        if before:
            values = [
                through(before, ctx, *pair) for pair in zip(ctx.avals_in, values, strict=True)
            ]
        (result,) = usual(ctx, *values, **parameters)
        return [through(after, ctx, ctx.avals_out[0], result) if after else result]

    table[primitive] = rule


for name in ("dot_general", "conv_general_dilated"):
    change(getattr(lax, f"{name}_p"), before=rounded)
for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sqrt", "rsqrt", "pow", "div"):
    change(getattr(lax, f"{name}_p"), after=perturbed)

third = np.full((2, 2), 1 / 3, "float32")
assert 1e-5 < abs(jax.numpy.dot(third, third)[0, 0] - 2 / 9) < 1e-3, "products are not rounded"
warnings.simplefilter("ignore")
bench = trials.Bench(jax.devices()[0], "gpu")
cases = list(tables.all_cases().values())
outcomes = {}
for batch in probe.batches_of(cases):
    outcomes.update(bench.run(batch))
failed = {name: found["detail"] for name, found in outcomes.items() if found["status"] == "failed"}
passed = sum(found["status"] == "passed" for found in outcomes.values())
Path(os.environ["RESULTS"]).write_text(json.dumps({"passed": passed, "failed": failed}))
