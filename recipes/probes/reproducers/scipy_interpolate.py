"""Bugs in jax.scipy.interpolate."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from jax import jit
from jax.scipy.interpolate import RegularGridInterpolator

from reproducers import Control, expect, normal


def _interpolate(grid: Any, values: Any, points: Any, method: str = "linear") -> Any:
    return RegularGridInterpolator((grid,), values, method, fill_value=0.0)(points)


def grid_descending() -> None:
    grid = np.array([4, 2, 1], "float32")
    expect(jit(_interpolate)(grid, grid**2, np.array([1.5, 3, 5], "float32")), [2.5, 10, 0])


def grid_descending_controls() -> list[Control]:
    arguments = np.arange(6, dtype="float32"), normal(6), np.arange(-1, 7, 0.25, dtype="float32")
    return [Control(partial(_interpolate, method=way), *arguments) for way in ("linear", "nearest")]
