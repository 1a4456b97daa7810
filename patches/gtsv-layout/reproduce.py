"""Solve a tridiagonal system for two right-hand sides. The control has one.

With no GPU, jaxlib's own lowering says in which order XLA is to store the right-hand sides and read
the solutions. A stand-in for cuSPARSE then works on that memory as the library's manual describes.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import re
import sys
import types
from typing import Any, Callable

import jax
import numpy as np
from jax.interpreters import mlir
from jaxlib.mlir import ir

MATRIX = np.array([[4, 1, 0, 0], [2, 5, -1, 0], [0, 3, 6, 2], [0, 0, 1, 7]], np.float32)
BANDS = [
    np.asarray(band, np.float32)
    for band in ([0, *np.diag(MATRIX, -1)], np.diag(MATRIX), [*np.diag(MATRIX, 1), 0])
]
# Lowering asks cuSPARSE only for the size of its workspace, and that needs a GPU.
WORKSPACE_STAND_IN = types.SimpleNamespace(
    gtsv2_f32_buffer_size=lambda *sizes: 128, build_gtsv2_descriptor=lambda *sizes: b""
)
SKIPPED = 77


def jaxlibs_lowering() -> Callable[..., Any]:
    for name in ("jaxlib.gpu_sparse", "jaxlib.cusparse"):
        try:
            names = vars(importlib.import_module(name))
        except ImportError:
            continue
        if "cuda_gtsv2" in names:
            return functools.partial(names["cuda_gtsv2"].func, "cu", WORKSPACE_STAND_IN)
        if "gtsv2_mhlo" in names:
            names["_cusparse"] = WORKSPACE_STAND_IN
            return functools.partial(names["gtsv2_mhlo"])
    print("This jaxlib has no lowering for cuSPARSE that can be imported here.")
    sys.exit(SKIPPED)


def orders_in_memory(b: Any) -> list[Any]:
    """NumPy's letters for the layouts of the right-hand sides and of the solutions."""
    lowering, (m, n) = jaxlibs_lowering(), b.shape
    takes_batches = "b_shape_vals" in inspect.signature(lowering).parameters
    later = {"b_shape_vals": b.shape} if takes_batches else {}
    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            operands = [mlir.ir_constant(operand) for operand in (*BANDS, b)]
            lowering(*operands, m=m, n=n, ldb=m, t=np.float32, **later)
        fastest_axes = re.findall(r"dense<\[(\d), \d\]> : tensor<2xindex>", str(module))
    return [{"0": "F", "1": "C"}[axis] for axis in fastest_axes]


def gtsv2_stand_in(memory: Any) -> Any:
    """The manual's B is column-major: one right-hand side after another, each then overwritten."""
    columns = np.split(memory, len(memory) // len(MATRIX))
    return np.concatenate([np.linalg.solve(MATRIX, column) for column in columns])


def check(right_hand_sides: int) -> None:
    b = np.arange(1, 1 + len(MATRIX) * right_hand_sides, dtype=np.float32).reshape(len(MATRIX), -1)
    if jax.default_backend() == "cpu":
        stored, read = orders_in_memory(b)
        found = gtsv2_stand_in(b.ravel(stored)).reshape(b.shape, order=read)
    else:
        found = np.asarray(jax.jit(jax.lax.linalg.tridiagonal_solve)(*BANDS, b))
    expected = np.linalg.solve(MATRIX, b)
    if not np.allclose(found, expected, rtol=1e-4, atol=1e-5):
        said = f"give {found.round(3).ravel()}, not {expected.round(3).ravel()}"
        sys.exit(f"FAULT: {right_hand_sides} right-hand sides {said}")


if __name__ == "__main__":
    check({"control": 1, "fault": 2}[sys.argv[1]])
