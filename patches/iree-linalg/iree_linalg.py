# SPDX-License-Identifier: Apache-2.0
"""Cholesky and triangular solve for the platform "iree", which cannot compile StableHLO's own.

Importing this module registers the rules. Each solver is one loop over the columns, whose steps
are elementwise over the whole batch. Entries are masked by selection, never by multiplication, so
whatever lies in the unused triangle stays out of the result.
"""

import jax
from jax._src.interpreters import mlir
from jax._src.lax.linalg import cholesky_p, triangular_solve_p
from jax._src.lax.slicing import scatter_add_p


def _row(matrices, index):
    return jax.lax.dynamic_index_in_dim(matrices, index, matrices.ndim - 2)


def _column(matrices, index):
    return jax.lax.dynamic_index_in_dim(matrices, index, matrices.ndim - 1)


def _row_numbers(matrices):
    """0, 1, ... down one column, with the rank of the matrices."""
    shape = (*[1] * (matrices.ndim - 2), matrices.shape[-2], 1)
    return jax.lax.broadcasted_iota("int32", shape, matrices.ndim - 2)


def _for_each_row(matrices, step, start):
    return jax.lax.fori_loop(jax.numpy.int32(0), jax.numpy.int32(matrices.shape[-2]), step, start)


def _cholesky(a):
    jnp = jax.numpy
    if 0 in a.shape:
        return a
    rows = _row_numbers(a)
    columns = rows.swapaxes(-1, -2)

    def eliminate(j, state):
        a, positive = state
        column = _column(a, j)
        pivot = _row(column, j).real
        root = jnp.sqrt(pivot).astype(a.dtype)
        below = jnp.where(rows > j, column / root, 0)
        rest = a - below * below.conj().swapaxes(-1, -2)
        return jnp.where(columns == j, jnp.where(rows == j, root, below), rest), positive & (
            pivot > 0
        )

    factor, positive = _for_each_row(a, eliminate, (a, jnp.ones_like(a[..., :1, :1], bool)))
    return jnp.where(positive, factor, float("nan"))


def _triangular_solve(a, b, *, left_side, lower, transpose_a, conjugate_a, unit_diagonal):
    jnp = jax.numpy
    if 0 in b.shape:
        return b
    if conjugate_a:
        a = a.conj()
    # X A = B is solved as A' X' = B', so a right side and a transposed A cancel out.
    if transpose_a == left_side:
        a, lower = a.swapaxes(-1, -2), not lower
    if not left_side:
        b = b.swapaxes(-1, -2)
    rows = _row_numbers(a)

    def substitute(step, x):
        j = step if lower else jnp.int32(a.shape[-1] - 1) - step
        column, solved = _column(a, j), _row(x, j)
        if not unit_diagonal:
            solved = solved / _row(column, j)
        unsolved = rows > j if lower else rows < j
        return jnp.where(unsolved, x - column * solved, jnp.where(rows == j, solved, x))

    x = _for_each_row(a, substitute, b)
    return x if left_side else x.swapaxes(-1, -2)


def _lower_scatter_add(ctx, *operands, dimension_numbers, **parameters):
    """Move the indexed axes to the front, where IREE needs them.

    They come last in the gradient of a batch's diagonals, and so of its log-determinants.
    """
    operand_rank, updates_rank = ctx.avals_in[0].ndim, ctx.avals_in[2].ndim
    indexed = tuple(dimension_numbers.scatter_dims_to_operand_dims)
    windows = tuple(dimension_numbers.update_window_dims)
    leading = tuple(range(len(indexed)))
    is_plain = sorted(indexed) == list(dimension_numbers.inserted_window_dims)
    if indexed == leading or not is_plain or dimension_numbers.operand_batching_dims:
        general = mlir._lowerings[scatter_add_p]
        rule = getattr(general, "rule", general)
        return rule(ctx, *operands, dimension_numbers=dimension_numbers, **parameters)

    def scatter_add(operand, indices, updates):
        order = [*indexed, *(axis for axis in range(operand_rank) if axis not in indexed)]
        others = [axis for axis in range(updates_rank) if axis not in windows]
        trailing = tuple(range(len(others), updates_rank))
        result = scatter_add_p.bind(
            operand.transpose(order),
            indices,
            updates.transpose([*others, *windows]),
            dimension_numbers=jax.lax.ScatterDimensionNumbers(trailing, leading, leading),
            **parameters,
        )
        return result.transpose([order.index(axis) for axis in range(operand_rank)])

    return mlir.lower_fun(scatter_add, multiple_results=False)(ctx, *operands)


for _primitive, _rule in {
    cholesky_p: mlir.lower_fun(_cholesky, multiple_results=False),
    triangular_solve_p: mlir.lower_fun(_triangular_solve, multiple_results=False),
    scatter_add_p: _lower_scatter_add,
}.items():
    mlir.register_lowering(_primitive, _rule, platform="iree")
