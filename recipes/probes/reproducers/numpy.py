"""Bugs in jax.numpy."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import grad, jit

from reproducers import Control, expect, normal


def _integers(*shape: int, dtype: str = "int32") -> Any:
    return (normal(*shape) * 20).astype("int32").astype(dtype)


def _partitions(x: Any) -> Any:
    return jnp.partition(x, 2), jnp.argpartition(x, 2)


def _expect_third_smallest(x: Any) -> None:
    values, places = map(np.asarray, jit(_partitions)(x))
    expect([values[2], x[places[2]]], [np.sort(x)[2]] * 2)


def partition_unsigned() -> None:
    _expect_third_smallest(np.array([30, 10, 0, 50, 20], "uint32"))


def partition_unsigned_controls() -> list[Control]:
    return [Control(_partitions, _integers(3, 9, dtype="uint8") | 1, gradient=False)]


def partition_int_min() -> None:
    _expect_third_smallest(np.array([30, 10, -(2**31), 50, 20], "int32"))


def partition_int_min_controls() -> list[Control]:
    return [
        Control(_partitions, _integers(3, 9), gradient=False),
        Control(partial(jnp.partition, kth=2), normal(3, 9)),
    ]


def unravel_index_unsigned() -> None:
    index = np.uint32(13)
    expect(jit(partial(jnp.unravel_index, shape=(4, 5)))(index), divmod(13, 5))


def unravel_index_unsigned_controls() -> list[Control]:
    indices = np.arange(-30, 30, dtype="int32")
    return [Control(partial(jnp.unravel_index, shape=(4, 5)), indices, gradient=False)]


def sort_complex_2d() -> None:
    x = np.array([[4, 3], [2, 1]], "float32")
    expect(jnp.sort_complex(x), np.sort(x))


def sort_complex_2d_controls() -> list[Control]:
    return [Control(jnp.sort_complex, normal(24, dtype="complex64"))]


def polyfit_cov_columns() -> None:
    x, y = normal(6), normal(6, 3, seed=1)
    expect(jnp.polyfit(x, y, 1, cov=True)[1], np.polyfit(x, y, 1, cov=True)[1], rtol=0.01)


def polyfit_cov_columns_controls() -> list[Control]:
    fit = partial(jnp.polyfit, deg=2, cov=True)
    return [Control(fit, normal(12), y) for y in (normal(12, seed=1), normal(12, 1, seed=1))]


def grad_ldexp() -> None:
    expect(jit(grad(jnp.ldexp))(0.7, 5), 32)


def grad_ldexp_controls() -> list[Control]:
    x = np.append(normal(20), np.array([0, -0.0, np.inf, np.nan], "float32"))
    return [Control(jnp.ldexp, x, _integers(24), gradient=False)]


def grad_frexp() -> None:
    expect(jit(grad(lambda x: jnp.frexp(x)[0]))(12.0), 1 / 16)


def grad_frexp_controls() -> list[Control]:
    x = np.append(normal(20) * 100, np.array([0, -0.0, np.inf, np.nan], "float32"))
    return [Control(jnp.frexp, x, gradient=False)]


def grad_ldexp_at_zero() -> None:
    expect(jit(grad(jnp.ldexp))(0.0, -2), 0.25)


grad_ldexp_at_zero_controls = grad_ldexp_controls


def ldexp_large_exponent() -> None:
    expect(jnp.ldexp(np.float32(2.0**-40), 150), 2.0**110)


def ldexp_large_exponent_controls() -> list[Control]:
    return [Control(jnp.ldexp, normal(24), _integers(24))]
