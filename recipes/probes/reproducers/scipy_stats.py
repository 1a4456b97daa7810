"""Bugs in jax.scipy.stats."""

from __future__ import annotations

import numpy as np
from jax import jit
from jax.scipy import stats

from reproducers import Control, expect


def expon_ppf_scale() -> None:
    q = np.float32(0.75)
    expect(jit(stats.expon.ppf)(q, 1.0, 4.0), 1 - 4 * np.log1p(-q))


def expon_ppf_scale_controls() -> list[Control]:
    return [Control(stats.expon.ppf, np.array([0, 0.2, 0.9, 1], "float32"))]
