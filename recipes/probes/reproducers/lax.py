"""Bugs in jax.lax and jax.lax.linalg."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import jit, lax
from jax._src import core
from jax._src.interpreters import mlir
from jax.lax.linalg import tridiagonal_solve, tridiagonal_solve_p

from reproducers import Control, expect, normal, slope


def _derivative(function: Callable[[Any], Any], x: Any) -> Any:
    return jit(lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))[1])(x)


def complex_sign_gradient() -> None:
    z = np.complex64(3 - 4j)
    expect(_derivative(lax.sign, z), slope(lambda z: z / abs(z), z))


def complex_sign_gradient_controls() -> list[Control]:
    return [
        Control(lambda x: x * lax.sign(x), normal(20).round()),
        Control(lax.sign, normal(20, dtype="complex64").round(), gradient=False),
    ]


def complex_acosh_gradient() -> None:
    z = np.array([-3 + 2j, -0.5 - 1j], "complex64")
    expect(_derivative(jnp.arccosh, z), slope(np.arccosh, z))


def complex_acosh_gradient_controls() -> list[Control]:
    right_half = normal(20, dtype="complex64") + 3
    return [Control(lax.acosh, right_half), Control(lax.acosh, 1.5 + abs(normal(20)))]


def _bands(matrix: Any) -> list[Any]:
    """The arguments of tridiagonal_solve, with 1, 2, ... as the right-hand side."""
    below, diagonal, above = (np.diag(matrix, offset) for offset in (-1, 0, 1))
    b = np.arange(1, len(matrix) + 1)[:, None]
    return [np.array(band, "float32") for band in ([0, *below], diagonal, [*above, 0], b)]


def _dominant(size: int) -> Any:
    return normal(size, size) + 6 * np.eye(size)


def _expect_solved(solve: Callable[..., Any], matrix: Any) -> None:
    bands = _bands(matrix)
    expect(jit(solve)(*bands), np.linalg.solve(matrix, bands[-1]))


def _solve_as_on(platform: str, *bands: Any) -> Any:
    """Solve on this machine with the lowering rule that another platform gets."""

    def lower(context: Any, *operands: Any) -> Any:
        rules = mlir._platform_specific_lowerings
        own = rules["cpu"]
        rules["cpu"] = {key: rule for key, rule in own.items() if key is not tridiagonal_solve_p}
        if tridiagonal_solve_p in rules[platform]:
            rules["cpu"][tridiagonal_solve_p] = rules[platform][tridiagonal_solve_p]
        try:
            return mlir.lower_fun(tridiagonal_solve, multiple_results=False)(context, *operands)
        finally:
            rules["cpu"] = own

    primitive = core.Primitive("solve_as_on_another_platform")
    primitive.def_abstract_eval(lambda dl, d, du, b: b)
    mlir.register_lowering(primitive, lower)
    return primitive.bind(*bands)


def _solve_transposed(dl: Any, d: Any, du: Any, b: Any) -> Any:
    return jax.linear_transpose(partial(tridiagonal_solve, dl, d, du), b)(b)[0]


def tridiagonal_transpose() -> None:
    matrix = np.array([[6, 1, 0], [-3, 5, 2], [0, 4, 9]])
    bands = _bands(matrix)
    expect(jit(_solve_transposed)(*bands), np.linalg.solve(matrix.T, bands[-1]))


def tridiagonal_transpose_controls() -> list[Control]:
    return [Control(_solve_transposed, *_bands(_dominant(6) + _dominant(6).T))]


_TINY_PIVOT = np.array([[1e-9, 2, 0], [3, 1, 1], [0, 1, 4]])


def tridiagonal_pivoting_cpu() -> None:
    _expect_solved(tridiagonal_solve, _TINY_PIVOT)


def tridiagonal_pivoting_cpu_controls() -> list[Control]:
    # Partial pivoting would exchange the first two rows of this one, which needs no exchange.
    positive_definite = np.array([[1.1, 2.3, 0], [2.3, 9.7, 1.3], [0, 1.3, 4.1]])
    return [Control(tridiagonal_solve, *_bands(a)) for a in (_dominant(7), positive_definite)]


def tridiagonal_pivoting_generic() -> None:
    _expect_solved(partial(_solve_as_on, "tpu"), _TINY_PIVOT)


def tridiagonal_pivoting_generic_controls() -> list[Control]:
    on_the_cpu = tridiagonal_pivoting_cpu_controls()
    return [Control(partial(_solve_as_on, "tpu"), *control.arguments) for control in on_the_cpu]


def tridiagonal_two_equations_gpu() -> None:
    if jax.__version_info__ < (0, 10):
        return  # These releases refuse the system, or hand it to cuSPARSE, which reports an error.
    _expect_solved(partial(_solve_as_on, "cuda"), _TINY_PIVOT[:2, :2])


def tridiagonal_two_equations_gpu_controls() -> list[Control]:
    return [Control(tridiagonal_solve, *_bands(_dominant(5)))]


def expm1_gradient() -> None:
    expect(_derivative(lax.expm1, np.float32(-25)), np.exp(-25))


def expm1_gradient_controls() -> list[Control]:
    return [Control(lax.expm1, 2 * normal(40)), Control(lax.expm1, normal(20, dtype="complex64"))]


def cholesky_triangle_derivative() -> None:
    def factor(t: Any) -> Any:
        lower = jnp.array([[1, 0], [t, 2]])
        return lax.linalg.cholesky(lower, symmetrize_input=False)[1, 1]

    expect(_derivative(factor, np.float32(1)), slope(lambda t: np.sqrt(2 - t**2), 1))


def eigh_gradient_large() -> None:
    def component(t: Any) -> Any:
        vectors, _ = lax.linalg.eigh(1e9 * jnp.array([[1, t], [t, 3]]))
        return vectors[1, 0] * vectors[0, 0]

    # To first order the first eigenvector is (1, -t / 2), or its negative.
    expect(_derivative(component, np.float32(0)), -0.5)


def eigh_gradient_large_controls() -> list[Control]:
    return [Control(lax.linalg.eigh, normal(5, 5, dtype=dtype)) for dtype in ("f4", "c8")]


def _total_taken(x: Any, indices: Any) -> Any:
    return jnp.take(x, indices, mode="clip").sum()


def scatter_clip_unsigned() -> None:
    indices = np.array([1, 1, 9], "uint32")
    expect(jit(jax.grad(_total_taken))(normal(4), indices), [0, 2, 0, 1])


def scatter_clip_unsigned_controls() -> list[Control]:
    indices = [np.array([1, 1, 9], dtype) for dtype in ("int32", "uint8")]
    return [Control(_total_taken, normal(4), some) for some in indices]
