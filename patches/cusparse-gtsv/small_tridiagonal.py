# SPDX-License-Identifier: Apache-2.0
"""Pivoted `tridiagonal_solve` for at most two equations (jax-ml/jax#32487).

Importing this module wraps the primitive's lowering rules. Batching and differentiation happen
before lowering, so they stay upstream's, and no gradient passes through the choice of pivot.
"""

import dataclasses
import numbers

import jax
from jax._src.interpreters import mlir
from jax._src.lax.linalg import tridiagonal_solve_p

# Before jax 0.5 the primitive's parameters repeat its operands' shapes and type.
_SHAPE_PARAMETERS = ("m", "n", "ldb", "t")


def _at_most(size, limit):
    """Whether a dimension is known to be this small. A symbolic one is not."""
    return isinstance(size, numbers.Integral) and size <= limit


def _is_empty(array):
    return any(_at_most(size, 0) for size in array.shape)


def _divide(values, pivot):
    """A zero pivot gives NaN, which spreads to the whole solution, as on the CPU backend."""
    # Testing the values changes no result. It keeps XLA from multiplying by the reciprocal of a
    # broadcast pivot, which rounds twice, and is flushed to zero for the largest pivots.
    undefined = (pivot == 0) | jax.numpy.isnan(values)
    return values / jax.numpy.where(undefined, float("nan"), pivot)


def _swap_if(condition, first, second):
    return jax.numpy.where(condition, second, first), jax.numpy.where(condition, first, second)


def _solve(dl, d, du, b):
    """Eliminate with partial pivoting. Cramer's rule would overflow in the determinant."""
    if _is_empty(d) or _is_empty(b):
        return b
    m = d.shape[-1]
    # Every entry and row keeps the rank of b. The corners dl[0] and du[m-1] are never read.
    dl, d, du = dl[..., None], d[..., None], du[..., None]
    first, second = (..., slice(0, 1), slice(None)), (..., slice(1, 2), slice(None))
    if m == 1:
        rows = [_divide(b[first], d)]
    else:
        swap = abs(dl[second]) > abs(d[first])
        a00, a10 = _swap_if(swap, d[first], dl[second])
        a01, a11 = _swap_if(swap, du[first], d[second])
        b0, b1 = _swap_if(swap, b[first], b[second])
        factor = _divide(a10, a00)
        x1 = _divide(b1 - factor * b0, a11 - factor * a01)
        rows = [_divide(b0 - a01 * x1, a00), x1]
    if b.shape[-2] > m:  # Allowed before jax 0.5; cuSPARSE leaves the spare rows as they are.
        rows.append(b[..., m:, :])
    return jax.numpy.concatenate(rows, axis=-2)


def _with_small_systems(upstream_rule):
    def rule(ctx, *operands, **parameters):
        _, d, _, b = ctx.avals_in
        # An option that is on, such as perturb_singular, keeps upstream's meaning.
        plain = not any(on for name, on in parameters.items() if name not in _SHAPE_PARAMETERS)
        if plain and (_at_most(d.shape[-1], 2) or _is_empty(b)):
            return mlir.lower_fun(_solve, multiple_results=False)(ctx, *operands)
        return upstream_rule(ctx, *operands, **parameters)

    return rule


def _install():
    # The CPU's own rule, where it has one, calls LAPACK, which pivots at every size.
    tables = [rules for name, rules in mlir._platform_specific_lowerings.items() if name != "cpu"]
    for rules in (mlir._lowerings, *tables):
        entry = rules.get(tridiagonal_solve_p)
        if dataclasses.is_dataclass(entry):
            entry = dataclasses.replace(entry, rule=_with_small_systems(entry.rule))
            rules[tridiagonal_solve_p] = entry
        elif entry is not None:
            rules[tridiagonal_solve_p] = _with_small_systems(entry)


_install()
