"""Bugs in jax.scipy.fft."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from jax import jit
from jax.scipy import fft

from reproducers import Control, expect, float64, normal


def _cosines(size: int) -> Any:
    """The matrix of the transform, by its definition."""
    return 2 * np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)


def _transforms(**options: Any) -> list[Control]:
    def inverse(x: Any) -> Any:
        # In float64, old releases have the bug idct-float64.
        return fft.idctn(x.astype("float32"), **options)

    x = normal(3, 4, 5)
    return [Control(partial(fft.dctn, **options), x), Control(inverse, x)]


def dct_complex() -> None:
    z = normal(4, dtype="complex64")
    expect(jit(fft.dct)(z), _cosines(4) @ z)


def dct_complex_controls() -> list[Control]:
    return _transforms()


def dctn_negative_axes() -> None:
    x = normal(3, 3)
    found = jit(partial(fft.dctn, s=(2, 2), axes=(0, -1)))(x)
    expect(found, _cosines(2) @ x[:2, :2] @ _cosines(2).T)


def dctn_negative_axes_controls() -> list[Control]:
    return _transforms(axes=(-1, 0))


def dctn_short_s() -> None:
    x = normal(2, 3)
    expect(jit(partial(fft.dctn, s=(2,)))(x), x[:, :2] @ _cosines(2).T)


def dctn_short_s_controls() -> list[Control]:
    return _transforms(s=(2, 6, 5))


def dct_norm() -> None:
    x = normal(4)
    expect(jit(partial(fft.idct, norm="backward"))(_cosines(4) @ x), x)


def dct_norm_controls() -> list[Control]:
    return _transforms(norm="ortho")


def idct_float64() -> None:
    x = normal(4, dtype="float64")
    with float64():
        expect(jit(fft.idct)(_cosines(4) @ x), x, rtol=1e-11)


def idct_float64_controls() -> list[Control]:
    return _transforms(axes=(1,))[1:]
