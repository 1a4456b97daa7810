"""Fingerprints of a bug's controls. jaxbuild compares those with and without the patch."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import numpy as np
from reproducers import Control, float64

_BACKENDS = ("cuda", "rocm", "tpu")


def fingerprints(controls: Sequence[Control]) -> dict[str, str]:
    """By control and by the way of calling it. A way that this release refuses is left out."""
    found = {}
    for number, control in enumerate(controls, 1):
        found[f"control {number} under jit"] = _bits(_jitted(control))
        for way, work in _other_ways(control).items():
            with suppress(Exception):
                found[f"control {number} {way}"] = _bits(work(control))
    return found


def _other_ways(control: Control) -> dict[str, Callable[[Control], Any]]:
    ways: dict[str, Callable[[Control], Any]] = {
        "without jit": _eager,
        "under vmap": _batched,
        "with 64 bits": _with_64_bits,
    }
    if control.gradient:
        ways["under grad"] = _pulled_back
    for backend in _BACKENDS:
        ways[f"lowered for {backend}"] = partial(_lower, backend=backend)
    return ways


def _eager(control: Control) -> Any:
    return control.function(*map(jax.numpy.asarray, control.arguments))


def _jitted(control: Control) -> Any:
    return jax.jit(control.function)(*control.arguments)


def _batched(control: Control) -> Any:
    pairs = [np.stack([argument, argument]) for argument in control.arguments]
    return jax.jit(jax.vmap(control.function))(*pairs)


def _with_64_bits(control: Control) -> Any:
    wider = {"float32": "float64", "complex64": "complex128", "int32": "int64"}
    arguments = []
    for argument in map(np.asarray, control.arguments):
        arguments.append(argument.astype(wider.get(argument.dtype.name, argument.dtype)))
    with float64():
        return jax.jit(control.function)(*arguments)


def _pulled_back(control: Control) -> Any:
    def pull_back(*arguments: Any) -> Any:
        result, backward = jax.vjp(control.function, *arguments)
        return [part for part in backward(result) if part.dtype != jax.dtypes.float0]

    return jax.jit(pull_back)(*control.arguments)


def _lower(control: Control, backend: str) -> None:
    """It has no result: a patch may change the program, but that must still lower."""
    jax.jit(control.function).trace(*control.arguments).lower(lowering_platforms=(backend,))


def _bits(result: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree_util.tree_leaves(result):
        array = np.asarray(leaf)
        is_weak = getattr(leaf, "weak_type", False)
        digest.update(f"{array.dtype} {array.shape} {is_weak}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()[:12]
