"""Runs in a patched jax: small tridiagonal systems, against NumPy.

From 0.5 the solver is exported for CUDA, and that module is run on the CPU. Before, the CPU backend
itself takes the patched rule.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax.linalg import tridiagonal_solve
from running import case, main

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

RELEASE = jax.__version_info__


def exported(function, *args, platform="cuda"):
    from jax import export

    anywhere = [export.DisabledSafetyCheck.platform()]
    return export.export(jax.jit(function), platforms=[platform], disabled_checks=anywhere)(*args)


def run(function, *args, platform="cuda"):
    if RELEASE < (0, 5):
        return jax.jit(function)(*args)
    module = exported(function, *args, platform=platform)
    assert "custom_call" not in module.mlir_module()
    assert "while" not in module.mlir_module()
    return module.call(*args)


def diagonals(a):
    """The corners that are not part of the matrix hold NaN, so that reading them shows."""
    corner = np.full((*a.shape[:-2], 1), np.nan, a.dtype)
    below, on, above = (np.diagonal(a, offset, -2, -1) for offset in (-1, 0, 1))
    return np.concatenate([corner, below], -1), on, np.concatenate([above, corner], -1)


def solve(a, b, **options):
    return np.asarray(run(tridiagonal_solve, *diagonals(a), b, **options))


def random_system(batch, m, n, dtype):
    generator = np.random.default_rng(0)

    def draw(*shape):
        real, imaginary = generator.normal(size=(2, *batch, *shape))
        return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)

    return draw(m, m), draw(m, n)


def assert_solves(a, x, b):
    """The residual is at the level of rounding, which no condition number excuses."""
    assert (x.shape, x.dtype) == (b.shape, b.dtype)
    eps, x = np.finfo(b.dtype).eps, np.asarray(x, np.complex128)
    scale = abs(a).max((-2, -1), keepdims=True) * abs(x).max(-2, keepdims=True)
    assert np.all(abs(a @ x - b) <= 8 * eps * scale)


@case()
def zero_and_tiny_pivots():
    for a, x in [([[0, 1], [1, 0]], [2, 1]), ([[1e-8, 1], [1, 1]], [1, 1]), ([[4]], [0.25])]:
        b = np.float32([[1], [2]][: len(a)])
        np.testing.assert_allclose(solve(np.float32(a), b)[:, 0], x, rtol=1e-6)


@case()
def float64():
    a, b = random_system((), 2, 3, np.float64)
    assert_solves(a, solve(a, b), b)


@case()
def extreme_scales():
    for scale in (1e-30, 1e30, 1e38):
        a, b = np.float32([[1, 2], [2, 1]]) * scale, np.float32([[1, 2], [2, 1]]) * scale
        np.testing.assert_allclose(solve(a, b), np.eye(2), atol=1e-6)


@case()
def singular_systems_give_nan():
    for a in ([[1, 2], [2, 4]], [[0, 1], [0, 1]], [[0]]):
        assert np.isnan(solve(np.float32(a), np.ones((len(a), 2), np.float32))).all()


@case()
def no_right_hand_sides():
    for m in (2, 3):
        assert solve(np.eye(m), np.ones((m, 0))).shape == (m, 0)


@case(since=(0, 4, 15))
def batches():
    for m in (1, 2):
        a, b = random_system((100, 50), m, 1, np.float32)
        assert_solves(a, solve(a, b), b)


@case(since=(0, 4, 15))
def a_singular_system_spares_its_batch():
    x = solve(np.float32([[[1, 1], [1, 1]], [[0, 1], [1, 0]]]), np.ones((2, 2, 1), np.float32))
    np.testing.assert_array_equal(x[..., 0], [[np.nan, np.nan], [1, 1]])


@case(since=(0, 4, 15))
def vmap():
    a, b = random_system((7,), 2, 3, np.float32)
    assert_solves(a, run(jax.vmap(tridiagonal_solve), *diagonals(a), b), b)
    over_b = jax.vmap(tridiagonal_solve, (None, None, None, 0))
    assert_solves(a[0], run(over_b, *diagonals(a[0]), b), b)


def tridiagonal_system(batch, m, n, dtype):
    a, b = random_system(batch, m, n, dtype)
    return np.triu(np.tril(a, 1), -1) + 4 * np.eye(m, dtype=dtype), b


def transposed_solve(dl, d, du, b):
    return jax.linear_transpose(lambda x: tridiagonal_solve(dl, d, du, x), b)(b)[0]


@jax.custom_jvp
def linear_in_b(bands, b):
    """How users differentiate the solver before 0.5, when it has no rule of its own."""
    return tridiagonal_solve(*bands, b)


linear_in_b.defjvp(lambda x, dx: (linear_in_b(*x), tridiagonal_solve(*x[0], dx[1])))


@case(since=(0, 4, 15))
def gradient_through_a_custom_jvp():
    for bands, expected in [
        ([[0, 1], [4, 5], [3, 0]], [4 / 17, 1 / 17]),
        ([[0, 1, 2], [4, 5, 6], [3, -1, 0]], [14 / 55, -1 / 55, 9 / 55]),
    ]:
        gradient = jax.grad(lambda b, bands=bands: linear_in_b(np.float32(bands), b).sum())
        found = gradient(np.ones((len(expected), 1), np.float32))
        np.testing.assert_allclose(found[:, 0], expected, rtol=1e-5)


@case(since=(0, 4, 15))
def transposes_of_batches():
    for m, batch in [(1, (2, 3)), (2, (2, 3)), (3, ()), (5, (2, 3))]:
        a, b = tridiagonal_system(batch, m, 2, np.float64)
        execute = run if m < 3 else lambda function, *args: jax.jit(function)(*args)
        assert_solves(a.swapaxes(-1, -2), execute(transposed_solve, *diagonals(a), b), b)


@case(since=(0, 4, 15))
def transposes_under_vmap_and_of_transposes():
    def all_ways(dl, d, du, b):
        over_b = jax.vmap(lambda x: transposed_solve(dl[0], d[0], du[0], x))
        mapped = jax.linear_transpose(lambda x: jax.vmap(tridiagonal_solve)(dl, d, du, x), b)
        twice = jax.linear_transpose(lambda x: transposed_solve(dl, d, du, x), b)
        return jax.vmap(transposed_solve)(dl, d, du, b), mapped(b)[0], over_b(b), twice(b)[0]

    for m, execute in [(2, run), (4, lambda function, *args: jax.jit(function)(*args))]:
        a, b = tridiagonal_system((3,), m, 2, np.float64)
        at, found = a.swapaxes(-1, -2), execute(all_ways, *diagonals(a), b)
        for matrices, x in zip((at, at, at[0], a), found, strict=True):
            assert_solves(matrices, x, b)


@case(since=(0, 5))
def derivatives_by_every_operand():
    """Differentiating A x = b gives A dx = db - dA x. jax's vjp transposes without conjugating."""

    def derivatives(primals, tangents, cotangent):
        by_operands = jax.vjp(jax.vmap(tridiagonal_solve), *primals)[1](cotangent)
        return jax.jvp(tridiagonal_solve, primals, tangents)[1], by_operands

    for m, dtype in [(1, np.float64), (2, np.float64), (1, np.complex128), (2, np.complex128)]:
        (a, da), (b, db) = random_system((2, 4), m, 3, dtype)
        if m == 2:
            a[0, 0, 0] = 0
        w, x = b[::-1] + 1, np.linalg.solve(a, b)
        dx, (*by_bands, by_b) = run(derivatives, (*diagonals(a), b), (*diagonals(da), db), w)
        expected = np.linalg.solve(a.swapaxes(-1, -2), w)
        by_a = -expected @ x.swapaxes(-1, -2)
        np.testing.assert_allclose(dx, np.linalg.solve(a, db - da @ x), rtol=1e-9)
        np.testing.assert_allclose(by_b, expected, rtol=1e-9)
        np.testing.assert_allclose(by_bands, np.nan_to_num(diagonals(by_a)), rtol=1e-9)


@case(since=(0, 5))
def second_derivatives():
    a, b = np.float64([[0, 2], [3, 1]]), np.float64([[1], [2]])
    dl, d, du = diagonals(a)
    found = run(jax.hessian(lambda d: tridiagonal_solve(dl, d, du, b).sum()), d)
    inverse = np.linalg.inv(a)
    half = inverse.sum(0)[:, None] * inverse * (inverse @ b).T
    np.testing.assert_allclose(found, half + half.T, atol=1e-13)


# From 0.11.1, stock jax refuses these types for a system of any size.
@case(since=(0, 5), before=(0, 11, 1))
def half_precision():
    for dtype in (jnp.float16, jnp.bfloat16):
        x = solve(np.array([[0, 2], [4, 1]], dtype), np.array([[2], [9]], dtype))
        assert (x.dtype, x.astype(float).tolist()) == (dtype, [[2], [1]])


@case(since=(0, 5))
def empty_batch_and_no_equations():
    assert solve(np.ones((0, 2, 2)), np.ones((0, 2, 1))).shape == (0, 2, 1)
    assert run(tridiagonal_solve, *np.ones((3, 0)), np.ones((0, 1))).shape == (0, 1)


@case(since=(0, 5))
def complex_numbers():
    for dtype in (np.complex64, np.complex128):
        a, b = random_system((200,), 2, 2, dtype)
        a[0, 0, 0] = 0
        assert_solves(a, solve(a, b), b)


@case(since=(0, 5))
def gradient_at_a_zero_pivot():
    a, b = np.float64([[0, 2], [3, 1]]), np.float64([[1], [2]])
    gradient = jax.grad(lambda *args: tridiagonal_solve(*args).sum(), argnums=(0, 1, 2, 3))
    *by_diagonals, by_b = run(gradient, *diagonals(a), b)
    expected = np.linalg.solve(a.T, np.ones((2, 1)))
    by_a = -expected @ np.linalg.solve(a, b).T
    np.testing.assert_allclose(by_b, expected, atol=1e-14)
    np.testing.assert_allclose(by_diagonals, np.nan_to_num(diagonals(by_a)), atol=1e-14)


@case(since=(0, 5))
def tpu_and_rocm_pivot_too():
    a, b = np.float32([[0, 1], [1, 0]]), np.float32([[1], [2]])
    for platform in ("tpu", "rocm"):
        assert_solves(a, solve(a, b, platform=platform), b)


@case(since=(0, 5))
def symbolic_shapes():
    def shapes(text):
        *rows, n = jax.export.symbolic_shape(text)
        return [jax.ShapeDtypeStruct(s, np.float32) for s in (rows, rows, rows, (*rows, n))]

    a, b = random_system((5,), 2, 3, np.float32)
    module = exported(tridiagonal_solve, *shapes("batch, 2, n"))
    assert_solves(a, module.call(*diagonals(a), b), b)
    assert "cusparse" in exported(tridiagonal_solve, *shapes("m + 3, 1")).mlir_module()


@case(since=(0, 6, 2))
def larger_systems_stay_with_cusparse():
    traced = jax.jit(tridiagonal_solve).trace(*jnp.ones((3, 3)), jnp.ones((3, 1)))
    assert "cusparse_gtsv2" in traced.lower(lowering_platforms=("cuda",)).as_text()


@case(since=(0, 10))
def perturb_singular_stays_upstreams():
    perturbed = jax.jit(lambda *args: tridiagonal_solve(*args, perturb_singular=True))
    args = (*jnp.ones((3, 2)), jnp.ones((2, 1)))
    assert np.isfinite(perturbed(*args)).all()
    text = perturbed.trace(*args).lower(lowering_platforms=("cuda",)).as_text()
    assert "tridiagonal_solve_perturbed" in text


main()
