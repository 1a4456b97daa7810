"""Runs in a patched jax: Cholesky and triangular solve on IREE's CPU backend, against NumPy."""

import itertools
from functools import partial

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from iree import compiler, runtime
from jax.lax import linalg
from running import case, main

OPTIONS = ("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal")
GENERATOR = np.random.default_rng(0)


def run_on_iree(function, *args):
    module = jax.export.export(jax.jit(function), platforms=["iree"])(*args)
    flags = [
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=generic",
    ]
    binary = compiler.compile_str(module.mlir_module(), input_type="stablehlo", extra_args=flags)
    results = runtime.load_vm_flatbuffer(binary, driver="local-sync").main(*args)
    return [np.array(result.to_host()) for result in results]


def run_rules_on_cpu(function, *args):
    """The module that IREE would get, compiled by XLA, which is far quicker."""
    anywhere = [jax.export.DisabledSafetyCheck.platform()]
    exporter = jax.export.export(jax.jit(function), platforms=["iree"], disabled_checks=anywhere)
    module = exporter(*args)
    assert "stablehlo.cholesky" not in module.mlir_module()
    assert "stablehlo.triangular_solve" not in module.mlir_module()
    return module.call(*args)


def draw(*shape, dtype=np.float32):
    real, imaginary = GENERATOR.uniform(-0.5, 0.5, (2, *shape))
    return (real + 1j * imaginary if dtype == np.complex64 else real).astype(dtype)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def positive_definite(*batch, n=4, dtype=np.float32):
    a = draw(*batch, n, n, dtype=dtype)
    return a @ adjoint(a) + np.eye(n, dtype=dtype)


def check_triangular_solve(run, dtype, combinations):
    """Every entry that the options say is unused holds NaN."""
    full, right = (
        draw(2, 4, 4, dtype=dtype) + 2 * np.eye(4, dtype=dtype),
        draw(2, 4, 3, dtype=dtype),
    )
    inputs, expected = [], []
    for left_side, lower, transpose_a, conjugate_a, unit_diagonal in combinations:
        used = np.tri(4, k=-unit_diagonal, dtype=bool)
        used = used if lower else used.T
        a = np.where(used, full, np.eye(4))
        a = a.swapaxes(-1, -2) if transpose_a else a
        inverse = np.linalg.inv(a.conj() if conjugate_a else a)
        b = right if left_side else right.swapaxes(-1, -2).copy()
        inputs += [np.where(used, full, np.nan), b]
        expected.append(inverse @ b if left_side else b @ inverse)

    def solve_all(*inputs):
        return [
            linalg.triangular_solve(
                *inputs[2 * i : 2 * i + 2], **dict(zip(OPTIONS, values, strict=True))
            )
            for i, values in enumerate(combinations)
        ]

    for values, found, wanted in zip(combinations, run(solve_all, *inputs), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5, err_msg=str(values))


@case()
def triangular_solve_with_every_real_option():
    combinations = [c for c in itertools.product((False, True), repeat=5) if not c[3]]
    check_triangular_solve(run_on_iree, np.float32, combinations)


@case()
def complex_rules_with_every_option():
    combinations = list(itertools.product((False, True), repeat=5))
    check_triangular_solve(run_rules_on_cpu, np.complex64, combinations)
    a = positive_definite(3, dtype=np.complex64)
    found = run_rules_on_cpu(jnp.linalg.cholesky, a)
    np.testing.assert_allclose(found, np.linalg.cholesky(a), atol=1e-5)


@case()
def cholesky_of_batches_and_failures():
    def factors(a, lower_only, single):
        return (
            jnp.linalg.cholesky(a),
            jax.vmap(jax.scipy.linalg.cholesky)(a),
            linalg.cholesky(lower_only, symmetrize_input=False),
            jnp.linalg.cholesky(single),
        )

    a = positive_definite(3)
    expected = np.linalg.cholesky(a)
    a[1, 3, 3] = -1
    expected[1] = np.where(np.tri(4), np.nan, 0)
    found = run_on_iree(factors, a, np.where(np.tri(4), a, np.nan), np.float32([[9]]))
    for factor, wanted in zip(found, (expected, adjoint(expected), expected, [[3]]), strict=True):
        np.testing.assert_allclose(factor, wanted, atol=1e-5)


@case()
def gradient_of_a_gaussian_likelihood():
    def loss(k, y):
        factor = jnp.linalg.cholesky(k)
        white = linalg.triangular_solve(factor, y, left_side=True, lower=True)
        return (white**2).sum() / 2 + jnp.log(jnp.diagonal(factor, 0, -2, -1)).sum()

    k, y = positive_definite(2), draw(2, 4, 1)
    by_k, by_y = run_on_iree(jax.grad(loss, (0, 1)), k, y)
    alpha = np.linalg.solve(k, y)
    np.testing.assert_allclose(by_k, (np.linalg.inv(k) - alpha @ adjoint(alpha)) / 2, atol=1e-5)
    np.testing.assert_allclose(by_y, alpha, atol=1e-5)


def check_derivatives(run, functions, references, *args):
    """The jvp against central differences of NumPy in float64, and the vjp against that jvp."""
    directions = tuple(draw(*x.shape, dtype=x.dtype) for x in args)
    wide = [(x + np.zeros(x.shape), 1e-6 * dx) for x, dx in zip(args, directions, strict=True)]
    ahead, behind = ([x + sign * step for x, step in wide] for sign in (1, -1))
    expected = [(reference(*ahead) - reference(*behind)) / 2e-6 for reference in references]
    weights = [draw(*slope.shape, dtype=args[0].dtype) for slope in expected]

    # No input is a constant: with a constant complex tangent, stock XLA gives a wrong Cholesky
    # derivative on the CPU (seen on 0.5.3 to 0.8.0).
    def derivatives(*inputs):
        count, results = len(args), []
        primals, tangents = inputs[:count], inputs[count : 2 * count]
        for function, cotangent in zip(functions, inputs[2 * count :], strict=True):
            results += [jax.jvp(function, primals, tangents)[1]]
            results += jax.vjp(function, *primals)[1](cotangent)
        return results

    found = iter(run(derivatives, *args, *directions, *weights))
    for slope, weight in zip(expected, weights, strict=True):
        np.testing.assert_allclose(next(found), slope, atol=1e-4)
        pulled_back = sum((next(found) * direction).sum() for direction in directions)
        np.testing.assert_allclose(pulled_back.real, (weight * slope).sum().real, atol=1e-4)


@case()
def derivatives_of_batched_factors_and_solves():
    def factor(xp):
        return lambda a, b: xp.linalg.cholesky((a + adjoint(a)) / 2) @ b

    for run, dtype in [(run_on_iree, np.float32), (run_rules_on_cpu, np.complex64)]:
        a, b = positive_definite(2, dtype=dtype), draw(2, 4, 3, dtype=dtype)
        check_derivatives(run, [factor(jnp), jax.vmap(factor(jnp))], [factor(np)] * 2, a, b)
        check_derivatives(run, [jnp.linalg.solve], [np.linalg.solve], a[:, ::-1].copy(), b)


@case()
def derivatives_of_triangular_solve_with_every_option():
    def reference(a, b, *, left_side, lower, transpose_a, conjugate_a, unit_diagonal):
        used = np.tri(3, k=-unit_diagonal, dtype=bool)
        a = np.where(used if lower else used.T, a, np.eye(3))
        a = a.swapaxes(-1, -2) if transpose_a else a
        inverse = np.linalg.inv(a.conj() if conjugate_a else a)
        return inverse @ b if left_side else b @ inverse

    every = [dict(zip(OPTIONS, c, strict=True)) for c in itertools.product((False, True), repeat=5)]
    a, b = draw(2, 2, 3, 3, dtype=np.complex64)
    functions = [partial(linalg.triangular_solve, **options) for options in every]
    references = [partial(reference, **options) for options in every]
    check_derivatives(run_rules_on_cpu, functions, references, a + 2 * np.eye(3, dtype=a.dtype), b)


@case()
def scatter_add_drops_or_clips_what_is_out_of_bounds():
    a, updates, columns = draw(2, 3), draw(2, 3), np.int32([1, 7, 1])
    for mode, kept in [("drop", [0, 2]), ("clip", [0, 1, 2])]:
        expected = a.copy()
        np.add.at(expected, np.s_[:, columns.clip(0, 2)[kept]], updates[:, kept])
        found = run_rules_on_cpu(lambda a, u, m=mode: a.at[:, columns].add(u, mode=m), a, updates)
        np.testing.assert_allclose(found, expected, atol=1e-6)


@case()
def scatter_add_keeps_its_meaning():
    a, i, j = draw(2, 3, 4, 5), np.int32([0, 2, 2]), np.int32([4, 1, 1])
    for index in (np.s_[:, i, :, j], np.s_[..., i, j], np.s_[i % 2], np.s_[:, i, 1:3]):
        updates, expected = draw(*a[index].shape), a.copy()
        np.add.at(expected, index, updates)
        found = run_rules_on_cpu(lambda a, u, index=index: a.at[index].add(u), a, updates)
        np.testing.assert_allclose(found, expected, atol=1e-6)


@case()
def empty_and_symbolic_shapes():
    def solve(a, b):
        return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(a), True), b)

    empty = np.ones((0, 0), np.float32)
    assert run_rules_on_cpu(solve, empty, empty).shape == (0, 0)
    (n,) = jax.export.symbolic_shape("n")
    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((n, n), (n, 1))]
    anywhere = [jax.export.DisabledSafetyCheck.platform()]
    exporter = jax.export.export(jax.jit(solve), platforms=["iree"], disabled_checks=anywhere)
    a, b = positive_definite(), draw(4, 1)
    np.testing.assert_allclose(exporter(*shapes).call(a, b), np.linalg.solve(a, b), atol=1e-5)


@case()
def the_largest_and_smallest_numbers_are_those_of_the_cpu():
    def pick(numbers, special, whole):
        halves = special.astype(jnp.float16)
        return (
            *jax.lax.approx_min_k(numbers, 3, reduction_dimension=0),
            *jax.lax.approx_max_k(numbers, 2),
            *jax.lax.top_k(special, 7),
            *jax.lax.top_k(halves, 7),
            *jax.lax.top_k(whole, 5),
            *jax.lax.top_k(whole.astype(jnp.uint32), 3),
            jax.grad(lambda x: jax.lax.approx_min_k(x, 2)[0].sum())(numbers[0]),
        )

    special = np.float32([2, np.nan, -np.inf, -1, np.inf, 2, -3, 0.5])
    inputs = draw(5, 6), special, np.int32([4, -(2**31), 4, 9, 0])
    for found, expected in zip(run_on_iree(pick, *inputs), pick(*inputs), strict=True):
        np.testing.assert_array_equal(found.view(expected.dtype), expected)


@case()
def other_platforms_keep_their_lowering():
    def solve(a):
        return linalg.triangular_solve(linalg.cholesky(a), a)

    traced = jax.jit(solve).trace(positive_definite())
    cpu, tpu = (traced.lower(lowering_platforms=(p,)).as_text() for p in ("cpu", "tpu"))
    assert "lapack_spotrf" in cpu
    assert "stablehlo.cholesky" in tpu
    assert "stablehlo.triangular_solve" in tpu


main()
