"""Bugs in jax.numpy.linalg."""

from __future__ import annotations

from functools import partial

import numpy as np
from jax import grad, jit
from jax.numpy import linalg

from reproducers import Control, expect, gradient, normal


def vector_norm_axis_tuple() -> None:
    expect(jit(partial(linalg.vector_norm, axis=(0, 1)))(np.eye(4, dtype="float32")), 2)


def vector_norm_axis_tuple_controls() -> list[Control]:
    return [
        Control(partial(linalg.vector_norm, axis=(1,), ord=3), normal(4, 6)),
        Control(partial(linalg.vector_norm, axis=(0, 2), ord=None), normal(3, 2, 5)),
    ]


def vector_norm_integers() -> None:
    norms = jit(lambda x: [linalg.vector_norm(x, ord=3), linalg.vector_norm(x)])
    expect(norms(np.array([30, 40, 50], "uint8")), [60, np.sqrt(5000)])


def vector_norm_integers_controls() -> list[Control]:
    integers = (normal(4, 9) * 5000).astype("int32")
    return [
        Control(partial(linalg.vector_norm, axis=1), integers, gradient=False),
        Control(partial(linalg.vector_norm, ord=1), integers, gradient=False),
        Control(partial(linalg.vector_norm, ord=3), normal(4, 9)),
    ]


def matrix_rank_rtol() -> None:
    matrix = np.diag(np.array([500, 200, 2], "float32"))
    expect(linalg.matrix_rank(matrix, rtol=0.1), 2)


def matrix_rank_rtol_controls() -> list[Control]:
    matrices = normal(3, 4, 4)
    return [
        Control(linalg.matrix_rank, matrices, gradient=False),
        Control(linalg.matrix_rank, matrices, np.float32(0.9), gradient=False),
        Control(partial(linalg.matrix_rank, tol=0.9), matrices, gradient=False),
    ]


def tensorsolve_axes() -> None:
    a, b = normal(2, 3, 6), normal(6, seed=1)
    solve = jit(partial(linalg.tensorsolve, axes=(1, 0)))
    expect(solve(a, b), np.linalg.tensorsolve(a, b, axes=(1, 0)), atol=0.01)


def tensorsolve_axes_controls() -> list[Control]:
    return [Control(partial(linalg.tensorsolve, axes=(0, 1)), normal(2, 3, 6), normal(6, seed=1))]


def svd_hermitian_singular() -> None:
    vh = np.asarray(linalg.svd(np.diag(np.array([0, -3], "float32")), hermitian=True)[2])
    expect(vh @ vh.T, np.eye(2), atol=0.01)


def svd_hermitian_singular_controls() -> list[Control]:
    return [Control(partial(linalg.svd, hermitian=True), normal(5, 5) + normal(5, 5).T)]


def lstsq_zero_matrix() -> None:
    expect(linalg.lstsq(np.zeros((2, 1), "float32"), normal(2))[0], [0])


def lstsq_zero_matrix_controls() -> list[Control]:
    return [Control(linalg.lstsq, normal(7, 4), normal(7, 2, seed=1))]


def cond_zero_matrix() -> None:
    expect(jit(linalg.cond)(np.zeros((3, 3), "float32")), np.inf)


def cond_zero_matrix_controls() -> list[Control]:
    return [Control(linalg.cond, normal(2, 4, 4))]


def slogdet_2x2_range() -> None:
    matrices = np.array([1e-25, 1e25], "float32")[:, None, None] * normal(2, 2)
    expect(linalg.slogdet(matrices), np.linalg.slogdet(matrices.astype(float)))


def slogdet_2x2_range_controls() -> list[Control]:
    return [
        Control(linalg.slogdet, normal(8, 2, 2)),
        Control(linalg.slogdet, normal(8, 2, 2, dtype="complex64")),
        Control(linalg.slogdet, np.array([[3, 5], [9, 15]], "float32"), gradient=False),
    ]


def det_3x3_cancellation() -> None:
    matrix = 3000 + np.diag(np.array([1, 2, 3], "float32"))
    expect(linalg.det(matrix), np.linalg.det(matrix.astype(float)), rtol=0.003)


def grad_det_singular() -> None:
    matrix = normal(4, 4)
    matrix[:, 0] = 0
    expect(jit(grad(linalg.det))(matrix), gradient(np.linalg.det, matrix), atol=0.01)


def grad_lstsq_orthogonal() -> None:
    # For the identity, the solution changes by -dA @ b.
    b = np.array([2, 5], "float32")
    found = jit(grad(lambda a: linalg.lstsq(a, b)[0].sum()))(np.eye(2, dtype="float32"))
    expect(found, [-b, -b])
