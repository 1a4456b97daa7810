"""Bugs in jax.jit: in its dispatch, and in the compiler."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import jit

from reproducers import Control, Wrong, expect, float64, normal


def negative_static_argnums() -> None:
    shift = jit(lambda x, step: x + step, static_argnums=-1)
    shift(np.float32(1), 10)
    try:
        found = shift(np.float32(1), 20)
    except Exception as error:
        # jaxlib reads one bit past the end of a list, which decides between the two symptoms.
        if "buffers" not in str(error) and "arguments" not in str(error):
            raise
        raise Wrong("the second call runs the program of the first, and fails") from error
    expect(found, 21)


def negative_static_argnums_controls() -> list[Control]:
    power = jit(lambda x, n: x**n, static_argnums=1)
    return [Control(lambda x: power(x, 2) + power(x, 3), normal(20))]


def indexed_constant() -> None:
    table, columns = normal(3, 4), np.array([3, 0, 1])
    expect(jit(lambda: jnp.asarray(table)[:, columns] + 1)(), table[:, columns] + 1)


def indexed_constant_controls() -> list[Control]:
    return [
        Control(lambda x: jnp.sin(x[:, np.array([3, 0, 1])]) + 1, normal(6, 4)),
        Control(lambda x, y: (x.T * y.T).sum(0) + x.reshape(5, 6).sum(0), *normal(2, 6, 5)),
    ]


def _hermitian(matrix: Any) -> Any:
    return (matrix + matrix.conj().T) / 2


def transposed_constant() -> None:
    weights, x = normal(3, 3), normal(3, 3, seed=1)
    found = jit(lambda x: x * jax.nn.relu(jnp.asarray(weights).T))(x)
    expect(found, x * np.maximum(weights.T, 0))

    direction = normal(3, 3, dtype="complex64")

    def derivative(a: Any) -> Any:
        return jax.jvp(lambda a: jnp.linalg.cholesky(_hermitian(a)), (a,), (direction,))[1]

    # At the identity, the factor moves by the lower triangle, with half of the diagonal.
    judged = np.tril(_hermitian(direction)) / (1 + np.eye(3))
    expect(jit(derivative)(np.eye(3, dtype="complex64")), judged, rtol=1e-2, atol=1e-2)


def transposed_constant_controls() -> list[Control]:
    weights = normal(4, 4)

    def layer(x: Any, w: Any) -> Any:
        return jnp.tanh(x @ w)

    return [
        Control(lambda x: jit(layer)(x, jnp.exp(jnp.asarray(weights).T)), normal(5, 4)),
        Control(lambda x: jax.lax.fori_loop(0, 3, lambda _, y: layer(y, weights.T), x), normal(4)),
    ]


def _expect_nan_from_exp(dtype: str) -> None:
    # The result reuses the argument's memory, so what is left unwritten is never NaN by chance.
    x = jnp.array(normal(64, dtype=dtype))
    expect(jit(lambda x: jnp.exp(x + np.nan), donate_argnums=0)(x), np.full(64, np.nan))


def exp_of_constant_nan() -> None:
    with float64():
        _expect_nan_from_exp("float64")


def exp_of_constant_nan_float32() -> None:
    _expect_nan_from_exp("float32")


def exp_of_constant_nan_controls() -> list[Control]:
    def family(x: Any) -> Any:
        return [f(x) for f in (jnp.exp, jnp.exp2, jnp.expm1, jnp.sinh, jnp.cosh, jax.nn.sigmoid)]

    return [
        Control(family, 5 * normal(40)),
        Control(jnp.exp, normal(20, dtype="complex64")),
        Control(lambda x: jnp.log(jnp.exp(x)), 100 * normal(20), gradient=False),
    ]


def exp_of_constant_nan_float32_controls() -> list[Control]:
    return [Control(jax.nn.softmax, 5 * normal(4, 10))]


def _row_energies(matrix: Any, rows: Any) -> Any:
    return jax.vmap(lambda row: jnp.sum((matrix @ row) ** 2))(rows)


def cpu_reduce_fusion() -> None:
    matrix, rows = normal(3, 3, seed=1), normal(40_000, 3)
    found = jit(lambda rows: _row_energies(jnp.asarray(matrix), rows))(rows)
    expect(found, ((rows @ matrix.T) ** 2).sum(1), rtol=1e-2, atol=1e-2)
    # Which of the two is wrong depends on the release.
    found = jit(jax.vmap(lambda row: jnp.sum(jnp.asarray(matrix) @ row)))(rows)
    expect(found, (rows @ matrix.T).sum(1), rtol=1e-2, atol=1e-2)


def cpu_reduce_fusion_controls() -> list[Control]:
    return [Control(_row_energies, normal(3, 3, seed=1), normal(10, 3))]
