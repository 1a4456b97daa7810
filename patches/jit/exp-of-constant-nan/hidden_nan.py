# SPDX-License-Identifier: Apache-2.0
"""Keeps LLVM from seeing that the argument of an exponential is NaN (jax-ml/jax#29537).

Importing this module adds lowering rules for the CPU. They change the argument, and not the
result, so that XLA still simplifies expressions such as log(exp(x)).
"""

import functools

import numpy as np
from jax._src.interpreters import mlir
from jax._src.lax import lax, special
from jax._src.lib.mlir.dialects import hlo

# Those that XLA computes with its exponential. `logistic` is lowered through `exp`.
_PRIMITIVES = (lax.exp_p, lax.exp2_p, lax.expm1_p, lax.sinh_p, lax.cosh_p, special.erfc_p)


def _hide(ctx, x, aval):
    # XLA would evaluate the root of a constant. LLVM only moves this one out of the loop.
    nan = hlo.MulOp(x, mlir.full_like_aval(ctx, np.nan, aval)).result
    is_nan = hlo.CompareOp(x, x, hlo.ComparisonDirectionAttr.get("NE")).result
    return hlo.SelectOp(is_nan, hlo.SqrtOp(nan).result, x).result


def _lower(upstream_rule, ctx, x, **parameters):
    (aval,) = ctx.avals_in
    if aval.dtype.kind == "c":
        part = aval.update(dtype=np.finfo(aval.dtype).dtype)
        x = hlo.ComplexOp(_hide(ctx, hlo.RealOp(x).result, part), hlo.ImagOp(x).result).result
    else:
        x = _hide(ctx, x, aval)
    return upstream_rule(ctx, x, **parameters)


for _primitive in _PRIMITIVES:
    _rule = functools.partial(_lower, mlir._lowerings[_primitive])
    mlir.register_lowering(_primitive, _rule, platform="cpu")
