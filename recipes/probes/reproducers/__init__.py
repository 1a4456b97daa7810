"""What the reproducers of all known bugs share.

`recipes/bugs/GROUP.toml` describes the bugs, and the module GROUP here shows them. The bug
`some-name` has a function `some_name`, which calls `expect`. If a patch fixes the bug, there is
also a function `some_name_controls`, which lists calls that were right without the patch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np


class Wrong(Exception):
    """The bug is present."""


class Control:
    """A call that a fix must leave as it is: the same bits, also under jit, vmap and grad.

    `gradient=False` is for a call whose derivative the fix changes, or which has none.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any, gradient: bool = True):
        self.function = function
        self.arguments = arguments
        self.gradient = gradient


def expect(found: Any, judged: Any, rtol: float = 1e-3, atol: float = 0.0) -> None:
    """`judged` must not come from jax: use NumPy, a closed form or `slope`.

    SciPy may be missing, since jax 0.12.2 does not require it.
    """
    found, judged = np.asarray(found), np.asarray(judged)
    if found.shape != judged.shape:
        raise Wrong(f"the result has the shape {found.shape}, not {judged.shape}")
    # NumPy 1 takes a complex infinity for NaN, so real numbers must stay real.
    wide = complex if np.iscomplexobj(found) or np.iscomplexobj(judged) else float
    with np.errstate(all="ignore"):
        close = np.isclose(found.astype(wide), judged.astype(wide), rtol, atol, True)
    if not close.all():
        first = np.flatnonzero(~close)[0]
        raise Wrong(f"jax gives {found.flat[first]!s}, not {judged.flat[first]!s}")


def normal(*shape: int, dtype: str = "float32", seed: int = 0) -> Any:
    """The same numbers on every machine."""
    draws = np.random.RandomState(seed)
    values = draws.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * draws.standard_normal(shape)
    return np.asarray(values, dtype)


def slope(function: Callable[[Any], Any], x: Any, direction: Any = 1.0) -> Any:
    """The derivative of a NumPy function in one direction, by central differences."""
    x = np.asarray(x, np.result_type(x, np.float64))
    step = 1e-6
    ahead, behind = function(x + step * direction), function(x - step * direction)
    return (np.asarray(ahead) - np.asarray(behind)) / (2 * step)


def gradient(function: Callable[[Any], Any], x: Any) -> Any:
    """The gradient of a real NumPy function of a real array, by central differences."""
    x = np.asarray(x, np.float64)
    directions = np.eye(x.size).reshape(x.size, *x.shape)
    return np.reshape([slope(function, x, direction) for direction in directions], x.shape)


@contextmanager
def float64() -> Iterator[None]:
    """Outside this, jax has its default of 32 bits."""
    jax.config.update("jax_enable_x64", True)
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", False)
