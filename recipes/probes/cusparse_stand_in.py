"""A stand-in for gtsv2 of cuSPARSE and hipSPARSE, from their documentation. It is written in jax,
and takes the place of each call in a lowered module, so it needs no compiler and no GPU."""

from __future__ import annotations

import functools
import types
from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from contracts import library_calls, shapes_of
from jax import lax
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo

if TYPE_CHECKING:
    from kernels import Function

LIBRARIES = {
    "cusparse_gtsv2_f32": "cuSPARSE",
    "cusparse_gtsv2_f32_ffi": "cuSPARSE",
    "cusparse_gtsv2_ffi": "cuSPARSE",
    "hipsparse_gtsv2_ffi": "hipSPARSE",
}
_WORKSPACE_BYTES = 128


def lower_without_the_library(function: Function, arguments: Sequence[np.ndarray]) -> ir.Module:
    """For releases that ask cuSPARSE for a size as they lower, and so would need a GPU.

    Some cannot lower for an absent device at all, so the CPU is lent CUDA's rule for the solve.
    """
    from jax._src.interpreters.mlir import _platform_specific_lowerings as rules
    from jaxlib import gpu_sparse

    answers = types.SimpleNamespace(
        gtsv2_f32_buffer_size=lambda *sizes: _WORKSPACE_BYTES,
        build_gtsv2_descriptor=lambda *sizes: b"",
    )
    gpu_sparse._cusparse = answers
    lowering = getattr(gpu_sparse, "cuda_gtsv2", None)
    if isinstance(lowering, functools.partial):
        # jax already holds this very object, so its arguments must change in place.
        state = (lowering.func, ("cu", answers), None, None)
        lowering.__setstate__(state)  # type: ignore[attr-defined]
    solve = lax.linalg.tridiagonal_solve_p
    rules["cpu"][solve] = rules["cuda"][solve]
    return jax.jit(function, keep_unused=True).lower(*arguments).compiler_ir("stablehlo")


def gtsv2(target: str, dl: jax.Array, d: jax.Array, du: jax.Array, b: jax.Array) -> jax.Array:
    m = d.shape[-1]
    matrix = sum(band[..., None] * jnp.eye(m, k=k) for k, band in ((-1, dl), (0, d), (1, du)))
    # For a batch with one right-hand side, the newest call uses gtsv2StridedBatch: no pivoting.
    strided = target.endswith("gtsv2_ffi") and d.size > m and b.shape[-1] == 1
    x = _without_pivoting(matrix, b) if strided else jnp.linalg.solve(matrix, b)
    # The two entries that fall outside the matrix must be zero.
    return jnp.where(((dl[..., 0] == 0) & (du[..., -1] == 0))[..., None, None], x, jnp.nan)


def _without_pivoting(matrix: jax.Array, b: jax.Array) -> jax.Array:
    m = matrix.shape[-1]

    def eliminate(k: int, rows: jax.Array) -> jax.Array:
        pivot_row = rows[..., k, :] / rows[..., k, k, None]
        return (rows - rows[..., :, k, None] * pivot_row[..., None, :]).at[..., k, :].set(pivot_row)

    return lax.fori_loop(0, m, eliminate, jnp.concatenate([matrix, b], -1))[..., m:]


def substitute(module: ir.Module) -> set[str]:
    """Replace each call of gtsv2 in `module`, and return the libraries that were called."""
    calls = [found for found in library_calls(module.operation) if found[0] in LIBRARIES]
    for number, (target, call) in enumerate(calls):
        shapes = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes_of(call)]
        text = jax.jit(functools.partial(gtsv2, target)).lower(*shapes).as_text()
        with module.context, ir.Location.unknown(), ir.InsertionPoint(call):
            name = mlir.merge_mlir_modules(module, f"stand_in_{number}", ir.Module.parse(text))
            solution = func.CallOp([call.operands[3].type], name, list(call.operands)).results[0]
            _replace(call, solution)
    return {LIBRARIES[target] for target, _ in calls}


def _replace(call: ir.OpView, solution: ir.Value) -> None:
    """Older calls also return a workspace, which nothing reads. The oldest return a tuple."""
    if str(call.results[0].type).startswith("tuple"):
        workspace = mlir.ir_constant(np.zeros(_WORKSPACE_BYTES, np.int8))
        solution = stablehlo.TupleOp([solution, workspace]).result
    call.results[0].replace_all_uses_with(solution)
    call.operation.erase()
