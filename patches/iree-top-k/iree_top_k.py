# SPDX-License-Identifier: Apache-2.0
"""top_k, approx_max_k and approx_min_k for the platform "iree", whose own give wrong answers.

Importing this module registers the rules. They compare integers, and take one maximum at a time.
"""

import jax
import numpy as np
from jax._src.interpreters import mlir
from jax._src.lax.ann import approx_top_k_p
from jax._src.lax.lax import top_k_p


def _flip_negatives(bits):
    """A float's bits rise with its magnitude, so those of negative floats must be reversed."""
    return jax.lax.select(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _to_keys(numbers):
    """Integers in the same order, with NaN above infinity."""
    if numbers.dtype == bool:
        return numbers.astype(np.int32)
    if not jax.numpy.issubdtype(numbers.dtype, np.floating):
        return numbers
    integer = np.dtype(f"int{8 * numbers.dtype.itemsize}")
    return _flip_negatives(jax.lax.bitcast_convert_type(numbers, integer))


def _from_keys(keys, dtype):
    if not jax.numpy.issubdtype(dtype, np.floating):
        return keys.astype(dtype)
    return jax.lax.bitcast_convert_type(_flip_negatives(keys), dtype)


def _largest(keys, count):
    """Along the last axis. Of equal keys, the one with the lower index comes first."""
    jnp = jax.numpy
    shape = (*keys.shape[:-1], count)
    found = jnp.zeros(shape, keys.dtype), jnp.zeros(shape, np.int32)
    if 0 in shape:
        return found
    places = jax.lax.broadcasted_iota(np.int32, keys.shape, keys.ndim - 1)
    ranks = jax.lax.broadcasted_iota(np.int32, shape, keys.ndim - 1)
    lowest, nowhere = keys.dtype.type(jnp.iinfo(keys.dtype).min), np.iinfo(np.int32).max

    def take_one(rank, state):
        is_left, values, indices = state
        best = jnp.where(is_left, keys, lowest).max(-1, keepdims=True)
        place = jnp.where(is_left & (keys == best), places, nowhere).min(-1, keepdims=True)
        values = jnp.where(ranks == rank, best, values)
        indices = jnp.where(ranks == rank, place, indices)
        return is_left & (places != place), values, indices

    start = jnp.ones(keys.shape, bool), *found
    return jax.lax.fori_loop(jnp.int32(0), jnp.int32(count), take_one, start)[1:]


def _lower(ctx, operand, axis, *, wants_largest):
    count = ctx.avals_out[0].shape[axis]

    def pick(numbers):
        keys = _to_keys(numbers.swapaxes(axis, -1))
        if wants_largest:
            keys, indices = _largest(keys, count)
        else:
            reversed_keys, indices = _largest(~keys, count)
            keys = ~reversed_keys
        values = _from_keys(keys, numbers.dtype)
        return values.swapaxes(axis, -1), indices.swapaxes(axis, -1)

    return mlir.lower_fun(pick, multiple_results=True)(ctx, operand)


def _lower_top_k(ctx, operand, *, axis=-1, **_):
    return _lower(ctx, operand, axis, wants_largest=True)


def _lower_approx_top_k(ctx, operand, *, reduction_dimension, is_max_k, **_):
    """The exact answer meets every target for the recall."""
    return _lower(ctx, operand, reduction_dimension, wants_largest=is_max_k)


mlir.register_lowering(top_k_p, _lower_top_k, platform="iree")
mlir.register_lowering(approx_top_k_p, _lower_approx_top_k, platform="iree")
