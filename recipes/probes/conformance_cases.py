"""Upstream's test cases, read from the jax wheel under test, as programs that can be compiled.

The expected values depend on this file, so jaxbuild computes them again when it changes.
"""

from __future__ import annotations

import hashlib
import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

ASPECTS = ("value", "derivative", "transpose")
"""What is checked of a case: f(x), its forward derivative (JVP), and its reverse one (VJP)."""

_DEVICES = ("cpu", "gpu", "tpu")
_LARGE_GROUP = 60
"""`quick` has one float32 case of each group, and a second type for groups of this many cases."""
_GOOD_SIZE = 60
"""The number of elements that `quick` prefers in a case's largest argument."""

# A TPU, and a GPU with TensorFloat-32, would otherwise multiply with fewer bits.
jax.config.update("jax_default_matmul_precision", "float32")


def load_harnesses() -> dict[str, Any]:
    """Upstream's cases, by `group/name`."""
    np.random.seed(0)  # One group draws its input on import.
    from jax._src.internal_test_util.test_harnesses import all_harnesses

    return {f"{harness.group_name}/{harness.name}": harness for harness in all_harnesses}


def list_cases(harnesses: dict[str, Any]) -> list[dict[str, Any]]:
    """Each case's name, the devices that upstream supports it on, and whether `quick` has it."""
    devices = {name: [d for d in _DEVICES if h.filter(d)] for name, h in harnesses.items()}
    groups = defaultdict(list)
    for name, harness in harnesses.items():
        groups[harness.group_name].append(name)

    def rank(name: str) -> tuple[Any, ...]:
        """Best first: it runs everywhere, and is neither too small to show a bug nor slow."""
        harness, supported = harnesses[name], devices[name]
        misfit = round(abs(math.log10(max(*_sizes(harness), 1) / _GOOD_SIZE)))
        draw = zlib.crc32(name.encode())
        return "cpu" not in supported, -len(supported), _is_trivial(harness), misfit, draw

    quick = set()
    for names in groups.values():
        usual = [name for name in names if np.dtype(harnesses[name].dtype) == np.float32]
        others = [name for name in names if np.dtype(harnesses[name].dtype) != np.float32]
        quick.add(min(usual or others, key=rank))
        if others and len(names) >= _LARGE_GROUP:
            quick.add(min(others, key=rank))
    return [{"name": n, "devices": devices[n], "quick": n in quick} for n in sorted(harnesses)]


def _sizes(harness: Any) -> list[int]:
    shapes = [argument.shape for argument in harness.arg_descriptors if hasattr(argument, "shape")]
    return [math.prod(shape) for shape in shapes or [harness.params.get("shape", ())]]


def _is_trivial(harness: Any) -> bool:
    """It has an empty argument, or is a power that needs no multiplication."""
    is_power = harness.group_name == "integer_pow"
    return 0 in _sizes(harness) or (is_power and abs(harness.params["y"]) < 2)


def is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


class Case:
    """One of upstream's cases, with inputs that are the same on every machine."""

    def __init__(self, name: str, harness: Any) -> None:
        self.name = name
        self._harness = harness
        seed = hashlib.sha256(name.encode()).digest()[:4]
        random = np.random.RandomState(int.from_bytes(seed, "big"))
        self.inputs = [_canonical(array) for array in harness.dyn_args_maker(random)]
        self.tangents: list[Any] = []
        self.cotangents: list[Any] = []
        if any(map(is_inexact, self.inputs)):
            outputs = jax.eval_shape(self._value, *self.inputs)
            self.cotangents = [_direction(random, a) for a in outputs if is_inexact(a)]
        if self.cotangents:
            self.tangents = [_direction(random, a) for a in self.inputs if is_inexact(a)]
        self.arguments = [*self.inputs, *self.tangents, *self.cotangents]
        self.aspects = ASPECTS if self.cotangents else ASPECTS[:1]

    def program(self, aspects: Sequence[str]) -> Callable[..., list[Any]]:
        """A function of `arguments` that gives the results of these aspects in one flat list."""

        def conformance(*arguments: Any) -> list[Any]:
            inputs, rest = arguments[: len(self.inputs)], arguments[len(self.inputs) :]
            tangents, cotangents = rest[: len(self.tangents)], rest[len(self.tangents) :]
            varying = tuple(array for array in inputs if is_inexact(array))

            def smooth(*varied: Any) -> list[Any]:
                given = iter(varied)
                outputs = self._value(*(next(given) if is_inexact(a) else a for a in inputs))
                return [output for output in outputs if is_inexact(output)]

            results = []
            if "derivative" in aspects:
                results += jax.jvp(smooth, varying, tangents)[1]
            if "transpose" in aspects:
                results += jax.vjp(smooth, *varying)[1](list(cotangents))
            return results + (self._value(*inputs) if "value" in aspects else [])

        return conformance

    def split(self, aspects: Sequence[str], results: list[Any]) -> dict[str, list[Any]]:
        """The results of `program`, by aspect."""
        first = len(self.cotangents) * ("derivative" in aspects)
        second = first + len(self.tangents) * ("transpose" in aspects)
        parts = zip(ASPECTS, (results[second:], results[:first], results[first:second]))
        return {aspect: part for aspect, part in parts if aspect in aspects}

    def _value(self, *inputs: Any) -> list[Any]:
        outputs = jax.tree_util.tree_leaves(_function_of(self._harness)(*inputs))
        unique = _UNIQUE_FORMS.get(self._harness.group_name)
        return unique(inputs[0], *outputs) if unique else list(outputs)


def _function_of(harness: Any) -> Any:
    """Upstream's cases of one argument call the primitive, but patches edit the public function."""
    is_elementwise = harness.params.keys() == {"prim", "shape"}
    if is_elementwise and len(harness.arg_descriptors) == 1:
        return getattr(jax.lax, harness.params["prim"].name, harness.dyn_fun)
    return harness.dyn_fun


def _canonical(array: Any) -> Any:
    array = np.asarray(array)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype))


def _direction(random: Any, like: Any) -> Any:
    real, imaginary = random.uniform(-1, 1, (2, *like.shape))
    is_complex = jnp.issubdtype(like.dtype, jnp.complexfloating)
    return np.asarray(real + 1j * imaginary if is_complex else real).astype(like.dtype)


# Two right implementations may give different factors: in sign, phase or order. These functions
# take the input and the factors, and give what every right implementation agrees on.


def _adjoint(matrix: Any) -> Any:
    return jnp.conj(jnp.swapaxes(matrix, -1, -2))


def _cholesky(_: Any, factor: Any) -> list[Any]:
    return [jnp.tril(factor)]


def _qr(_: Any, q: Any, r: Any) -> list[Any]:
    return [_beside(q @ r, _adjoint(q) @ q, jnp.tril(r, -1))]


def _lu(matrix: Any, lu: Any, pivots: Any, permutation: Any) -> list[Any]:
    if not jnp.iscomplexobj(matrix):
        return [lu, pivots, permutation]
    # Libraries measure a complex pivot in different ways.
    m, k = lu.shape[-2], min(lu.shape[-2:])
    lower = jnp.tril(lu[..., :k], -1) + jnp.eye(m, k, dtype=lu.dtype)
    rows = (permutation[..., None, :] == jnp.arange(m)[:, None]).astype(lu.dtype)
    return [rows @ lower @ jnp.triu(lu[..., :k, :])]


def _svd(_: Any, s: Any, *vectors: Any) -> list[Any]:
    if not vectors:
        return [s]
    (u, vh), k = vectors, s.shape[-1]
    product = (u[..., :k] * s[..., None, :].astype(u.dtype)) @ vh[..., :k, :]
    return [s, _beside(product, _adjoint(u) @ u, vh @ _adjoint(vh))]


def _eigh(_: Any, v: Any, w: Any) -> list[Any]:
    """With the adjoint first, the second product's derivative would depend on the signs in v."""
    return [w, _beside((v * w[..., None, :].astype(v.dtype)) @ _adjoint(v), v @ _adjoint(v))]


def _eig(matrix: Any, w: Any, *vectors: Any) -> list[Any]:
    results = [_beside(jnp.sort(w.real), jnp.sort(w.imag), jnp.sort(w.real + w.imag))]
    matrix = matrix.astype(w.dtype)
    for v in vectors:
        # A case may ask for the left vectors, the right ones, or both.
        right = jnp.abs(matrix @ v - v * w[..., None, :]).sum(-2)
        left = jnp.abs(_adjoint(matrix) @ v - v * jnp.conj(w)[..., None, :]).sum(-2)
        results.append((jnp.abs(v) ** 2).sum(-2) + jnp.minimum(left, right))
    return results


def _top_k(operand: Any, values: Any, indices: Any) -> list[Any]:
    """Any of several equal elements may be chosen."""
    return [values, jnp.take_along_axis(operand, indices, -1)]


def _beside(*arrays: Any) -> Any:
    """One array, so that parts which should be zero are measured against the others."""
    return jnp.concatenate([array.ravel() for array in arrays])


_UNIQUE_FORMS: dict[str, Callable[..., list[Any]]] = {
    "cholesky": _cholesky,
    "qr": _qr,
    "lu": _lu,
    "svd": _svd,
    "eigh": _eigh,
    "eig": _eig,
    "approx_top_k": _top_k,
}
