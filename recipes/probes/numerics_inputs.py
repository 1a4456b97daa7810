"""The arrays that the cases of `numerics` name. They are the same on every machine.

Matrices are well conditioned, and drawn values have no ties and are far from denormal, so that a
right result does not depend on how a backend rounds.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

_OF_ANY_SHAPE = re.compile(r"r\d+(x\d+)*")
_SHAPE = (3, 5)


class Draw:
    def __init__(self, name: str, is_complex: bool = False) -> None:
        self.random = np.random.RandomState(zlib.crc32(name.encode()))
        self.is_complex = is_complex

    def normal(self, *shape: int) -> Any:
        values = self.random.standard_normal(shape)
        if self.is_complex:
            return values + 1j * self.random.standard_normal(shape)
        return values

    def between(self, low: float, high: float, shape: tuple[int, ...] = _SHAPE) -> Any:
        return self.random.uniform(low, high, shape)

    def whole(self, low: int, high: int, dtype: str = "int32") -> Any:
        return self.random.randint(low, high + 1, _SHAPE, "int64").astype(dtype)

    def matrix(self, *shape: int) -> Any:
        """Its singular values are spread from 1 to 3."""
        left, values, right = np.linalg.svd(self.normal(*shape), full_matrices=False)
        return (left * np.linspace(3, 1, values.shape[-1])) @ right

    def positive_definite(self, *shape: int) -> Any:
        root = self.matrix(*shape)
        square = root @ np.conj(np.swapaxes(root, -1, -2))
        return (square + np.conj(np.swapaxes(square, -1, -2))) / 4

    def with_gaps(self) -> Any:
        values = self.normal(*_SHAPE)
        values[0, 1] = values[2, 3] = values[2, 0] = np.nan
        return values


INPUTS: dict[str, Callable[[Draw], Any]] = {
    # These have the shape (3, 5). `r4x2` is a normal array of the shape (4, 2), and so on.
    "x": lambda draw: draw.normal(*_SHAPE),
    "y": lambda draw: draw.normal(*_SHAPE),
    "p": lambda draw: draw.between(0.3, 4),
    "q": lambda draw: draw.between(0.3, 4),
    "u": lambda draw: draw.between(0.05, 0.95),
    "s": lambda draw: draw.between(-0.9, 0.9),
    "far": lambda draw: draw.between(5, 8),
    "tiny": lambda draw: draw.between(1e-7, 1e-6),
    "gaps": Draw.with_gaps,
    "i": lambda draw: draw.whole(-20, 20),
    "j": lambda draw: draw.whole(1, 6) * (2 * draw.whole(0, 1) - 1),
    "k": lambda draw: draw.whole(0, 4),
    "n": lambda draw: draw.whole(5, 12),
    "i8": lambda draw: draw.whole(-127, 127, "int8"),
    "u8": lambda draw: draw.whole(0, 255, "uint8"),
    "mask": lambda draw: np.arange(15).reshape(_SHAPE) % 4 != 1,
    "flags": lambda draw: draw.whole(0, 1, "bool"),
    # Vectors.
    "v": lambda draw: draw.normal(7),
    "w": lambda draw: draw.between(0.5, 2, (7,)),
    "rising": lambda draw: np.cumsum(draw.between(0.3, 0.9, (7,))) - 2,
    "index": lambda draw: np.array([2, 0, 1, 2], "int32"),
    "counts": lambda draw: np.array([3, 0, 5, 3, 1, 0, 3], "uint8"),
    "halves": lambda draw: np.arange(-6, 7) / 2,
    "edges": lambda draw: np.array([-np.inf, -2, -1, -0.0, 0, 0.5, 1, np.inf, np.nan]),
    # A cube, and matrices.
    "c": lambda draw: draw.normal(2, 3, 4),
    "a": lambda draw: draw.matrix(4, 4),
    "a2": lambda draw: draw.matrix(2, 2),
    "a3": lambda draw: draw.matrix(3, 3),
    "tall": lambda draw: draw.matrix(5, 3),
    "wide": lambda draw: draw.matrix(3, 5),
    "batch": lambda draw: draw.matrix(2, 4, 4),
    "spd": lambda draw: draw.positive_definite(4, 4),
    "spds": lambda draw: draw.positive_definite(2, 4, 4),
}


def is_input(name: str) -> bool:
    return name in INPUTS or bool(_OF_ANY_SHAPE.fullmatch(name))


def make_input(name: str, dtype: Any, seed: str = "") -> Any:
    """`dtype` is for floating-point arrays. If it is complex, only normal draws become so."""
    draw = Draw(name + seed, np.dtype(dtype).kind == "c")
    if name in INPUTS:
        values = INPUTS[name](draw)
    else:
        values = draw.normal(*map(int, name[1:].split("x")))
    if values.dtype.kind not in "fc":
        return values
    if draw.is_complex and values.dtype.kind == "f":
        return values.astype("float32")
    return values.astype(dtype)
