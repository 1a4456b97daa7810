"""Bugs in jax.scipy.spatial.transform."""

from __future__ import annotations

from typing import Any

import numpy as np
from jax import jit, vjp
from jax.scipy.spatial.transform import Rotation

from reproducers import Control, expect, normal


def _concatenate(*quaternions: Any) -> Any:
    return Rotation.concatenate([Rotation(quaternion) for quaternion in quaternions]).as_quat()


def rotation_concatenate_single() -> None:
    quaternions = np.eye(4, dtype="float32")[:2]
    expect(jit(_concatenate)(*quaternions), quaternions)


def rotation_concatenate_single_controls() -> list[Control]:
    return [Control(_concatenate, normal(3, 4), normal(2, 4, seed=1))]


def _to_quaternion(vector: Any) -> Any:
    return Rotation.from_rotvec(vector).as_quat()


def rotvec_gradient_at_zero() -> None:
    def pull_back(vector: Any) -> Any:
        return vjp(_to_quaternion, vector)[1](np.ones(4, "float32"))[0]

    expect(jit(pull_back)(np.zeros(3, "float32")), [0.5, 0.5, 0.5])


def rotvec_gradient_at_zero_controls() -> list[Control]:
    vectors = normal(12, 3) * np.logspace(-5, 0, 12, dtype="float32")[:, None]
    quaternions = normal(12, 4) / np.linalg.norm(normal(12, 4), axis=1, keepdims=True)
    return [
        Control(_to_quaternion, vectors),
        Control(lambda quaternion: Rotation(quaternion).as_rotvec(), quaternions),
    ]
