"""Bugs in jax.scipy.linalg and jax.scipy.sparse.linalg."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from jax import grad, jit, jvp
from jax.scipy import linalg
from jax.scipy.sparse.linalg import bicgstab, cg, gmres

from reproducers import Control, expect, normal


def _positive_definite(size: int, dtype: str = "float32") -> Any:
    root = normal(size, size, dtype=dtype)
    return root @ root.conj().T + size * np.eye(size, dtype=dtype)


def solve_hermitian_gradient() -> None:
    a = np.array([[3, 1 + 2j], [1 - 2j, 4]], "complex64")
    first = grad(lambda b: linalg.solve(a, b, assume_a="pos")[0], holomorphic=True)
    expect(jit(first)(np.ones(2, "complex64")), np.linalg.inv(a)[0])


def solve_hermitian_gradient_controls() -> list[Control]:
    solve = partial(linalg.solve, assume_a="pos")
    hermitian, b = _positive_definite(4, "complex64"), normal(4, 2, dtype="complex64")
    return [
        Control(solve, _positive_definite(4), normal(4)),
        Control(solve, hermitian, b, gradient=False),
    ]


def gmres_gradient() -> None:
    first = grad(lambda b: gmres(lambda x: 4 * x, b)[0][0])
    expect(jit(first)(np.array([3e7], "float32")), [0.25])


def gmres_gradient_controls() -> list[Control]:
    a, b = normal(6, 6) + 5 * np.eye(6, dtype="float32"), normal(6)
    return [
        Control(lambda a, b: gmres(a, b)[0], a, b),
        Control(lambda b: gmres(a / 9, b, restart=3, solve_method="incremental")[0], b),
    ]


def warm_start_derivative() -> None:
    b = np.array([6e8], "float32")
    found = jit(lambda b: jvp(lambda b: cg(lambda x: 2 * x, b, x0=b / 2)[0], (b,), (b / b,)))(b)
    expect(found[1], [0.5])


def warm_start_derivative_controls() -> list[Control]:
    a, (b, guess) = _positive_definite(6), normal(2, 6)
    return [
        Control(lambda a, b: cg(a, b, x0=guess / 9)[0], a, b, gradient=False),
        Control(lambda a, b: bicgstab(a, b, x0=guess / 9)[0], a, b, gradient=False),
        Control(lambda a, b: cg(a, b)[0], a, b),
    ]


def gmres_small_rhs() -> None:
    expect(jit(lambda b: gmres(lambda x: 4 * x, b)[0])(np.array([2e-9], "float32")), [5e-10])


def gmres_small_rhs_controls() -> list[Control]:
    return gmres_gradient_controls()


def toeplitz_infinity() -> None:
    expect(jit(linalg.toeplitz)(np.array([1, np.inf], "float32")), [[1, np.inf], [np.inf, 1]])
