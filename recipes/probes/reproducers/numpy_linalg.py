"""Bugs in jax.numpy.linalg."""

from __future__ import annotations

from functools import partial

import numpy as np
from jax import jit
from jax.numpy import linalg

from reproducers import Control, expect, normal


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
