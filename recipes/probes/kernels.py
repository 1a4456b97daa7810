"""The kernels, as cases with answers that do not come from jax."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from statistics import NormalDist
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from protocol import ORDER, Failed, NotRun, describe

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    Function = Callable[..., Any]

T = TypeVar("T")


class Case(NamedTuple):
    name: str
    function: Function
    arguments: tuple[np.ndarray, ...]
    expected: np.ndarray


# A TPU, and a GPU with TensorFloat-32, would otherwise multiply with fewer bits.
jax.config.update("jax_default_matmul_precision", "float32")


def _wavy(*shape: int) -> np.ndarray:
    """Numbers in [-1, 1] with no symmetry, so that a transposed operand shows."""
    return np.sin(np.arange(1, np.prod(shape) + 1) ** 1.5).reshape(shape).astype(np.float32)


def _case(name: str, function: Function, reference: Function, *given: ArrayLike) -> Case:
    arguments = tuple(np.asarray(argument, np.float32) for argument in given)
    return Case(name, function, arguments, reference(*(a.astype(float) for a in arguments)))


def _solve() -> Iterator[Case]:
    solve = jnp.linalg.solve, np.linalg.solve
    yield _case("2x2", *solve, [[1, 2], [3, 5]], [1, 2])
    # The large entries are off the diagonal, so rows must be exchanged.
    yield _case("batch", *solve, _wavy(2, 5, 5) + 6 * np.eye(5)[::-1], _wavy(2, 5, 3))


def _random() -> Iterator[Case]:
    uniform = np.array(ORDER["uniform"])
    normal = np.array([NormalDist().inv_cdf(value) for value in uniform])
    for name, expected in (("uniform", uniform), ("normal", normal)):

        def draw(seed: int, name: str = name) -> jax.Array:
            return getattr(jax.random, name)(jax.random.PRNGKey(seed), uniform.shape)

        yield Case(name, draw, (np.int32(0),), expected)


def _tridiagonal_case(name: str, matrices: ArrayLike, right_sides: int = 1) -> Case:
    a = np.asarray(matrices, np.float32)
    corner = np.zeros((*a.shape[:-2], 1), np.float32)
    below, diagonal, above = (np.diagonal(a, offset, -2, -1) for offset in (-1, 0, 1))
    b = _wavy(*a.shape[:-1], right_sides) + np.float32(2)
    bands = np.concatenate([corner, below], -1), diagonal, np.concatenate([above, corner], -1)
    expected = np.linalg.solve(a.astype(float), b.astype(float))
    return Case(name, lax.linalg.tridiagonal_solve, (*bands, b), expected)


def _transposed_solve(dl: jax.Array, d: jax.Array, du: jax.Array, b: jax.Array) -> jax.Array:
    """What reverse-mode differentiation makes of a solve."""
    return jax.linear_transpose(lambda x: lax.linalg.tridiagonal_solve(dl, d, du, x), b)(b)[0]


def _transposed_case(name: str, matrices: ArrayLike) -> Case:
    arguments = _tridiagonal_case(name, matrices).arguments
    expected = np.linalg.solve(np.swapaxes(matrices, -1, -2), arguments[-1].astype(float))
    return Case(name, _transposed_solve, arguments, expected)


def _banded(m: int, *batch: int) -> np.ndarray:
    return np.triu(np.tril(_wavy(*batch, m, m), 1), -1) + 4 * np.eye(m)


def _tridiagonal() -> Iterator[Case]:
    for m in (1, 2, 3):
        yield _tridiagonal_case(f"m{m}", _banded(m))
    yield _tridiagonal_case("m64", _banded(64), right_sides=2)
    yield _tridiagonal_case("zero-pivot-m2", [[0, 1], [1, 0]])
    yield _tridiagonal_case("tiny-pivot-m2", [[1e-8, 1], [1, 1]])
    yield _tridiagonal_case("zero-pivot-m3", [[0, 1, 0], [1, 0, 2], [0, 1, 3]])
    yield _tridiagonal_case("batch-m2", [[[0, 1], [1, 0]], [[4, 1], [2, 5]], [[1e-8, 1], [1, 1]]])
    yield _tridiagonal_case("batch-m5", _banded(5, 3))
    yield _transposed_case("transpose-m2", _banded(2))
    yield _transposed_case("transpose-batch-m3", _banded(3, 2))


def _cholesky() -> Iterator[Case]:
    for name, shape in (("3x3", (3, 3)), ("batch", (2, 4, 4))):
        root = _wavy(*shape)
        matrix = np.einsum("...ik,...jk->...ij", root, root) + 2 * np.eye(shape[-1])
        yield _case(name, jnp.linalg.cholesky, np.linalg.cholesky, matrix)


def _covariance(xp: ModuleType, parameters: ArrayLike, x: ArrayLike) -> ArrayLike:
    scale, length, noise = xp.exp(parameters)
    return scale * xp.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + noise * xp.eye(len(x))


def _gp_loss(parameters: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    """A Gaussian process's negative log likelihood, less its constant."""
    factor = jnp.linalg.cholesky(_covariance(jnp, parameters, x))
    white = lax.linalg.triangular_solve(factor, y[:, None], left_side=True, lower=True)
    return 0.5 * jnp.sum(white**2) + jnp.sum(jnp.log(jnp.diagonal(factor)))


def _gp_gradient_by_differences(parameters: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    def loss(at: np.ndarray) -> np.ndarray:
        covariance = _covariance(np, at, x)
        return 0.5 * (y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(covariance)[1])

    return np.array([loss(parameters + h) - loss(parameters - h) for h in 1e-5 * np.eye(3)]) / 2e-5


def _gp_gradient() -> Iterator[Case]:
    x = np.linspace(-3, 3, 7)
    functions = jax.grad(_gp_loss), _gp_gradient_by_differences
    yield _case("7-points", *functions, [0.1, -0.2, -1], x, np.sin(x))


def _coarse(*shape: int) -> np.ndarray:
    """Multiples of 1/16, which a GPU multiplies exactly even with TensorFloat-32."""
    return np.round(_wavy(*shape) * 16) / 16


def _convolve(images: jax.Array, filters: jax.Array) -> jax.Array:
    return lax.conv(images, filters, (1, 1), "VALID")


def _gradient_for_filters(images: jax.Array, filters: jax.Array, weights: jax.Array) -> jax.Array:
    return jax.grad(lambda filters: jnp.sum(_convolve(images, filters) * weights))(filters)


def _convolution() -> Iterator[Case]:
    images, filters, weights = _coarse(2, 8, 12, 10), _coarse(16, 8, 3, 3), _coarse(2, 16, 10, 8)
    windows = np.lib.stride_tricks.sliding_window_view(images.astype(float), (3, 3), axis=(2, 3))
    forward = np.einsum("ncyxij,ocij->noyx", windows, filters)
    yield Case("3x3", _convolve, (images, filters), forward)
    # cuDNN keeps what training needs in libraries of their own.
    gradient = np.einsum("ncyxij,noyx->ocij", windows, weights)
    yield Case("gradient", _gradient_for_filters, (images, filters, weights), gradient)


def _spectrum(xp: ModuleType, x: ArrayLike) -> ArrayLike:
    """A real transform along the rows, and then a complex one along the columns."""
    spectrum = xp.fft.fft(xp.fft.rfft(x, axis=1), axis=0)
    return xp.stack([spectrum.real, spectrum.imag])


def _fft() -> Iterator[Case]:
    yield _case("24x64", partial(_spectrum, jnp), partial(_spectrum, np), _wavy(24, 64))


def _product() -> Iterator[Case]:
    # XLA multiplies small matrices itself, and calls the vendor's library for large ones.
    yield _case("1024x768x512", jnp.matmul, np.matmul, _coarse(1024, 768), _coarse(768, 512))


def _collective() -> Iterator[Case]:
    first, *_ = devices = jax.local_devices()
    alike = [device for device in devices if device.device_kind == first.device_kind]
    if len(alike) < 2:
        raise NotRun(f"It needs two devices, and there is one {first.device_kind}.")
    shares = _wavy(len(alike), 1024)
    add_up = jax.pmap(lambda share: lax.psum(share, "devices"), "devices", devices=alike)
    yield Case("sum", add_up, (shares,), np.broadcast_to(shares.sum(0, float), shares.shape))


_KERNELS = {
    "solve": _solve,
    "random": _random,
    "tridiagonal": _tridiagonal,
    "cholesky": _cholesky,
    "gp-gradient": _gp_gradient,
    "convolution": _convolution,
    "fft": _fft,
    "product": _product,
    "collective": _collective,
}


def together(cases: Sequence[Case]) -> tuple[Function, list[np.ndarray]]:
    """One function and its flat arguments for all the cases, so that they compile as one."""

    def function(*arguments: jax.Array) -> list[jax.Array]:
        rest = iter(arguments)
        return [case.function(*(next(rest) for _ in case.arguments)) for case in cases]

    return function, [argument for case in cases for argument in case.arguments]


def compare(cases: Sequence[Case], results: Sequence[ArrayLike]) -> float:
    """The largest error, relative where an answer is above 1. Fails beyond the tolerance."""
    if len(results) != len(cases):
        raise Failed(f"{len(results)} results came back for {len(cases)} cases")
    largest = 0.0
    for index, case in enumerate(cases):
        found, expected = np.asarray(results[index]), case.expected
        if found.shape != expected.shape or found.dtype != np.float32:
            raise Failed(f"gives {found.dtype}{found.shape}, not float32{expected.shape}")
        errors = np.abs(found - expected) / np.maximum(1, np.abs(expected))
        wrong = ~(errors <= ORDER["tolerance"])
        if wrong.any():
            shown = (np.round(a[wrong][:4].astype(float), 7).tolist() for a in (found, expected))
            raise Failed("gives {}, not {}".format(*shown))
        largest = max(largest, errors.max())
    return largest


def attempt(kernel: str, work: Callable[[Sequence[Case]], T]) -> tuple[T, str]:
    """Call `work` on a kernel's cases. Return its result, and a phrase that counts the cases."""
    every = list(_KERNELS[kernel]())
    left_out = [
        case.name
        for case in every
        if any(fnmatchcase(f"{kernel}/{case.name}", glob) for glob in ORDER["leave_out"])
    ]
    cases = [case for case in every if case.name not in left_out]
    if not cases:
        raise NotRun("The recipe leaves out all of its cases.")
    try:
        result = work(cases)
    except NotRun:
        raise
    except Exception as error:
        raise Failed(_blame(cases, work) or describe(error)) from error
    count = f"{len(cases)} case" + "s" * (len(cases) > 1)
    return result, count + (f" (not {', '.join(left_out)})" if left_out else "")


def _blame(cases: Sequence[Case], work: Callable[[Sequence[Case]], object]) -> str:
    """Name the cases that fail alone, and say how the first two different failures go."""
    failing: dict[str, list[str]] = {}
    for case in cases if len(cases) > 1 else ():
        try:
            work([case])
        except Exception as error:
            failing.setdefault(describe(error), []).append(case.name)
    said = [f"{', '.join(names)}: {how}" for how, names in list(failing.items())[:2]]
    others = [name for names in list(failing.values())[2:] for name in names]
    return "; ".join(said + [f"also {', '.join(others)}"] * bool(others))
