"""Bugs in jax.nn."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from jax import jit, nn, vmap

from reproducers import Control, expect, normal


def attention_window() -> None:
    # Each query sees only its own position, so it gets that position's value.
    query, key, value = normal(3, 1, 4, 1, 2)
    attend = partial(nn.dot_product_attention, local_window_size=(0, 0))
    expect(jit(attend)(query, key, value), value, rtol=1e-2)


def attention_window_controls() -> list[Control]:
    causal = partial(nn.dot_product_attention, is_causal=True, local_window_size=(1, 0))
    return [Control(f, *normal(3, 1, 5, 2, 3)) for f in (nn.dot_product_attention, causal)]


def one_hot_named_axis() -> None:
    encode = vmap(lambda _, label: nn.one_hot(label, 3, axis="i"), (0, None), axis_name="i")
    expect(jit(encode)(np.zeros(3), 2), [0, 0, 1])


def one_hot_named_axis_controls() -> list[Control]:
    return [Control(partial(nn.one_hot, num_classes=5), np.arange(-1, 7, dtype="int32"))]


def one_hot_narrow_labels() -> None:
    expect(jit(partial(nn.one_hot, num_classes=300))(np.uint8(9)), np.arange(300) == 9)


def one_hot_narrow_labels_controls() -> list[Control]:
    return [Control(partial(nn.one_hot, num_classes=20), np.arange(-3, 23, dtype="int8"))]


def standardize_offset() -> None:
    expect(jit(nn.standardize)(np.array([29_999, 30_001], "float32")), [-1, 1])


_exact_gelu = partial(nn.gelu, approximate=False)


def gelu_negative_tail() -> None:
    expect(jit(_exact_gelu)(np.float32(-7)), -3.5 * math.erfc(7 / math.sqrt(2)))


def squareplus_negative_tail() -> None:
    expect(jit(nn.squareplus)(np.float32(-20_000)), 1 / 20_000)


def squareplus_negative_tail_controls() -> list[Control]:
    return [Control(nn.squareplus, 10 * normal(40))]
