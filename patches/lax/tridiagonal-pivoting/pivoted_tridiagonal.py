# SPDX-License-Identifier: Apache-2.0
"""Partial pivoting for the generic lowering of `tridiagonal_solve`.

Upstream's solution is kept wherever it satisfies its equations. Batching and differentiation happen
before lowering, so no gradient passes through that choice, or through the choice of a pivot.
"""

import functools
import numbers

import jax
from jax._src.interpreters import mlir

# In units of the dtype's epsilon. A stable elimination and its check stay well below this.
_LARGEST_BACKWARD_ERROR = 16
# Other compilers may have no branches or loops. They always compute both solutions.
_PLATFORMS_WITH_CONTROL_FLOW = {"cpu", "oneapi", "tpu"}


def _as_rows(dl, d, du, b):
    """With the equations on the first axis, the rank of b, and zero in the two unused corners."""
    jnp = jax.numpy
    dl, d, du, b = (jnp.moveaxis(a, -2, 0) for a in (dl[..., None], d[..., None], du[..., None], b))
    zero = jnp.zeros_like(d[:1])
    return jnp.concatenate([zero, dl[1:]]), d, jnp.concatenate([du[:-1], zero]), b


def _backward_error(rows, x):
    """For each right-hand side, the largest residual relative to the size of its equation."""
    jnp = jax.numpy
    dl, d, du, b = rows
    zero = jnp.zeros_like(x[:1])
    previous, following = jnp.concatenate([zero, x[:-1]]), jnp.concatenate([x[1:], zero])
    residual = abs(dl * previous + d * x + du * following - b)
    size = (abs(dl) + abs(d) + abs(du)) * abs(x).max(0, keepdims=True) + abs(b)
    error = residual / jnp.where(size == 0, 1, size)
    # Not every backend's maximum passes a NaN on.
    return jnp.where(jnp.isnan(error), float("inf"), error).max(0, keepdims=True)


def _eliminate(row, next_row):
    """Of two rows that start in the same column, the one with the larger entry clears the other."""
    jnp = jax.numpy
    diagonal, above, right_side = row
    row = (diagonal, above, jnp.zeros_like(above), right_side)
    swap = abs(next_row[0]) > abs(diagonal)
    pivot_row = [jnp.where(swap, next_row[i], row[i]) for i in range(4)]
    other_row = [jnp.where(swap, row[i], next_row[i]) for i in range(4)]
    factor = other_row[0] / pivot_row[0]
    cleared = tuple(other_row[i] - factor * pivot_row[i] for i in range(1, 4))
    return cleared, pivot_row


def _substitute(known, row):
    pivot, above, fill_in, right_side = row
    x = (right_side - above * known[0] - fill_in * known[1]) / pivot
    return (x, known[0]), x


def _solve_with_pivoting(rows, unroll):
    _, d, du, b = rows
    later_rows = tuple(band[1:] for band in rows)
    last_row, triangle = jax.lax.scan(_eliminate, (d[0], du[0], b[0]), later_rows, unroll=unroll)
    last = last_row[2] / last_row[0]
    known = (last, jax.numpy.zeros_like(last))
    _, others = jax.lax.scan(_substitute, known, triangle, reverse=True, unroll=unroll)
    return jax.numpy.concatenate([others, last[None]])


def _solve(upstream_solve, has_control_flow, dl, d, du, b, **parameters):
    jnp = jax.numpy
    solution = upstream_solve(dl, d, du, b, **parameters)
    m = d.shape[-1]
    if (isinstance(m, numbers.Integral) and m < 3) or d.shape != b.shape[:-1]:
        return solution
    rows, x = _as_rows(dl, d, du, b), jnp.moveaxis(solution, -2, 0)
    error = _backward_error(rows, x)
    is_unstable = error > _LARGEST_BACKWARD_ERROR * float(jnp.finfo(b.dtype).eps)

    def repaired():
        # Upstream unrolls as much, so a system that needed no loop still needs none.
        pivoted = _solve_with_pivoting(rows, unroll=1 if has_control_flow else 32)
        is_better = _backward_error(rows, pivoted) < error
        return jnp.moveaxis(jnp.where(is_unstable & is_better, pivoted, x), 0, -2)

    if has_control_flow:
        return jax.lax.cond(is_unstable.any(), repaired, lambda: solution)
    return repaired()


def lowering(upstream_solve):
    def rule(ctx, *operands, **parameters):
        module = ctx.module_context
        platforms = module.platforms if hasattr(module, "platforms") else [module.platform]
        has_control_flow = _PLATFORMS_WITH_CONTROL_FLOW.issuperset(platforms)
        solve = functools.partial(_solve, upstream_solve, has_control_flow)
        return mlir.lower_fun(solve, multiple_results=False)(ctx, *operands, **parameters)

    return rule
