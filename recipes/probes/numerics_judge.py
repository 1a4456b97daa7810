"""What NumPy and SciPy say of a case, and how close jax must come to it. It never imports jax."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numerics_cases import MODULES, Case
from numerics_inputs import Draw

_TOLERANCES = {"float64": 1e-9, "float16": 2e-2, "bfloat16": 1e-1}
_OF_32_BITS = 2e-4
# Enough even for products that round their factors to 10 bits, as TensorFloat-32 does.
_OF_32_BITS_ON_AN_ACCELERATOR = 1e-2
_OF_ROUGH_64_BITS = 1e-5
_OF_ROUGH_32_BITS = 5e-3
_LEAST_SCALE = 0.25  # The inputs are near 1, so a smaller result may come from cancellation.
_STEP = 1e-6


def adjoint(matrix: Any) -> Any:
    return matrix.conj().swapaxes(-1, -2)


HELPERS: dict[str, Any] = {
    "np": np,
    "adjoint": adjoint,
    # A finite difference changes one element, and the matrix must stay Hermitian.
    "hermitian": lambda matrix: (matrix + adjoint(matrix)) / 2,
    # Right factors can differ in sign and order, so their product is compared.
    "product": lambda left, right: left @ right,
    "from_svd": lambda left, values, right: (left * values[..., None, :]) @ right,
    "from_eigh": lambda values, vectors: (vectors * values[..., None, :]) @ adjoint(vectors),
    "similar": lambda form, basis: basis @ form @ adjoint(basis),
    "moments": lambda values: [(values**power).sum(-1) + 0j for power in (1, 2, 3)],
}


def names_in(expression: str) -> list[str]:
    code = compile(expression, "<case>", "eval")
    inner = [name for constant in code.co_consts for name in getattr(constant, "co_names", ())]
    return sorted({*code.co_names, *inner})


def leaves(result: Any) -> Iterator[Any]:
    if isinstance(result, (tuple, list)):
        for part in result:
            yield from leaves(part)
    else:
        yield result


def weighted_sum(results: Sequence[Any]) -> Any:
    """One real number that depends on every result. Its gradient is what a case compares."""
    total = 0.0
    for place, result in enumerate(results):
        weights = Draw(f"weights {place}", is_complex=True).normal(*result.shape)
        if result.dtype.kind == "c":
            total += (result * np.complex64(weights)).real.sum()
        elif result.dtype.kind == "f":
            total += (result * np.float32(np.real(weights))).sum()
    return total


def _function_of(case: Case) -> Callable[[dict[str, Any]], list[Any]]:
    # The programs treat only their last axis, so NumPy needs no loop over the rows.
    scope = {**HELPERS, "vmap": lambda each: each, "apply": lambda matrix, row: row @ matrix.T}
    for name in MODULES.keys() & names_in(case.judge):
        scope[name] = importlib.import_module(MODULES[name][1])
    code = compile(case.judge, "<judge>", "eval")

    def function(arrays: dict[str, Any]) -> list[Any]:
        copies = {name: array.copy() for name, array in arrays.items()}
        return [np.asarray(leaf) for leaf in leaves(eval(code, {**scope, **copies}))]

    return function


def _widened(array: Any) -> Any:
    if array.dtype.kind in "biu":
        return array
    return array.astype("complex128" if array.dtype.kind == "c" else "float64")


def expected_of(case: Case, inputs: dict[str, Any]) -> list[Any]:
    function = _function_of(case)
    arrays = {name: _widened(array) for name, array in inputs.items()}
    if case.variant == "vmap":
        rows = [function({name: array[n] for name, array in arrays.items()}) for n in (0, 1)]
        return [np.stack(pair) for pair in zip(*rows)]
    if case.variant.endswith("grad"):
        varying = [name for name, array in arrays.items() if array.dtype.kind in "fc"]
        return [_gradient(function, arrays, name) for name in varying]
    return function(arrays)


def _gradient(function: Callable[..., list[Any]], arrays: dict[str, Any], name: str) -> Any:
    """By central differences. For z = x + iy, jax defines it as d/dx - i d/dy."""
    point = arrays[name]
    gradient = np.zeros_like(point)
    directions = (1, 1j) if point.dtype.kind == "c" else (1,)
    for place in np.ndindex(point.shape):
        for direction in directions:
            step = np.zeros_like(point)
            step[place] = _STEP * direction
            ahead = function({**arrays, name: point + step})
            behind = function({**arrays, name: point - step})
            # The sum comes last, or a large result would swallow the change of a small one.
            changes = [after - before for after, before in zip(ahead, behind)]
            slope = weighted_sum(changes) / (2 * _STEP)
            gradient[place] += slope * np.conj(direction)
    return gradient


def tolerance_of(case: Case, on_accelerator: bool) -> float:
    """It follows the inputs, so a result in a narrower type than theirs gets no allowance."""
    is_rough = "rough" in case.words
    if case.variant == "float64" and is_rough:
        return _OF_ROUGH_64_BITS
    if case.variant in _TOLERANCES:
        return _TOLERANCES[case.variant]
    if on_accelerator:
        return _OF_32_BITS_ON_AN_ACCELERATOR
    return _OF_ROUGH_32_BITS if is_rough else _OF_32_BITS


def difference(
    found: Sequence[Any], expected: Sequence[Any], tolerance: float, *, is_tail: bool = False
) -> str | None:
    """How the results differ from the judge's, or None if they are close enough."""
    shapes = [[list(array.shape) for array in side] for side in (found, expected)]
    if shapes[0] != shapes[1]:
        return f"gives the shapes {shapes[0]}, not {shapes[1]}"
    for ours, theirs in zip(found, expected):
        if theirs.dtype.kind in "biu" and ours.dtype.kind in "biu":
            wrong = np.asarray(ours != theirs)
        else:
            sizes = np.abs(theirs[np.isfinite(theirs)].astype(complex))
            scale = max(np.median(sizes), _LEAST_SCALE) if sizes.size else 0
            near_zero = 0 if is_tail else tolerance * scale
            wrong = ~np.isclose(_widened(ours), theirs, tolerance, near_zero, equal_nan=True)
        if wrong.any():
            first, right = ours[wrong][0], theirs[wrong][0]
            return f"gives {first!s}, not {right!s} ({wrong.sum()} of {wrong.size} elements differ)"
    return None
