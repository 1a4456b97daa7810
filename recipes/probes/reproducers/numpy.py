"""Bugs in jax.numpy."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import grad, jit

from reproducers import Control, expect, normal


def _integers(*shape: int, dtype: str = "int32") -> Any:
    return (normal(*shape) * 20).astype("int32").astype(dtype)


def _partitions(x: Any) -> Any:
    return jnp.partition(x, 2), jnp.argpartition(x, 2)


def _expect_third_smallest(x: Any) -> None:
    values, places = map(np.asarray, jit(_partitions)(x))
    expect([values[2], x[places[2]]], [np.sort(x)[2]] * 2)


def partition_unsigned() -> None:
    _expect_third_smallest(np.array([30, 10, 0, 50, 20], "uint32"))


def partition_unsigned_controls() -> list[Control]:
    return [Control(_partitions, _integers(3, 9, dtype="uint8") | 1, gradient=False)]


def partition_int_min() -> None:
    _expect_third_smallest(np.array([30, 10, -(2**31), 50, 20], "int32"))


def partition_int_min_controls() -> list[Control]:
    return [
        Control(_partitions, _integers(3, 9), gradient=False),
        Control(partial(jnp.partition, kth=2), normal(3, 9)),
    ]


def unravel_index_unsigned() -> None:
    index = np.uint32(13)
    expect(jit(partial(jnp.unravel_index, shape=(4, 5)))(index), divmod(13, 5))


def unravel_index_unsigned_controls() -> list[Control]:
    indices = np.arange(-30, 30, dtype="int32")
    return [Control(partial(jnp.unravel_index, shape=(4, 5)), indices, gradient=False)]


def sort_complex_2d() -> None:
    x = np.array([[4, 3], [2, 1]], "float32")
    expect(jnp.sort_complex(x), np.sort(x))


def sort_complex_2d_controls() -> list[Control]:
    return [Control(jnp.sort_complex, normal(24, dtype="complex64"))]


def polyfit_cov_columns() -> None:
    x, y = normal(6), normal(6, 3, seed=1)
    expect(jnp.polyfit(x, y, 1, cov=True)[1], np.polyfit(x, y, 1, cov=True)[1], rtol=0.01)


def polyfit_cov_columns_controls() -> list[Control]:
    fit = partial(jnp.polyfit, deg=2, cov=True)
    return [Control(fit, normal(12), y) for y in (normal(12, seed=1), normal(12, 1, seed=1))]


def grad_ldexp() -> None:
    expect(jit(grad(jnp.ldexp))(0.7, 5), 32)


def grad_ldexp_controls() -> list[Control]:
    x = np.append(normal(20), np.array([0, -0.0, np.inf, np.nan], "float32"))
    return [Control(jnp.ldexp, x, _integers(24), gradient=False)]


def grad_frexp() -> None:
    expect(jit(grad(lambda x: jnp.frexp(x)[0]))(12.0), 1 / 16)


def grad_frexp_controls() -> list[Control]:
    x = np.append(normal(20) * 100, np.array([0, -0.0, np.inf, np.nan], "float32"))
    return [Control(jnp.frexp, x, gradient=False)]


def grad_ldexp_at_zero() -> None:
    expect(jit(grad(jnp.ldexp))(0.0, -2), 0.25)


grad_ldexp_at_zero_controls = grad_ldexp_controls


def ldexp_large_exponent() -> None:
    expect(jnp.ldexp(np.float32(2.0**-40), 150), 2.0**110)


def ldexp_large_exponent_controls() -> list[Control]:
    had_gradient = jax.__version_info__ >= (0, 4, 34)
    return [Control(jnp.ldexp, normal(24), _integers(24), gradient=had_gradient)]


def cumsum_bool_dtype() -> None:
    expect(jnp.cumsum(np.array([3, -3], "int32"), dtype=bool), [True, True])


def cumsum_bool_dtype_controls() -> list[Control]:
    return [
        Control(partial(jnp.cumsum, axis=1, dtype=bool), _integers(4, 6).clip(0), gradient=False),
        Control(partial(jnp.cumprod, dtype=bool), normal(24) < 2, gradient=False),
        Control(jnp.cumsum, normal(24)),
    ]


def any_imaginary() -> None:
    expect(jnp.any(np.array([0, 2j], "complex64")), True)


def any_imaginary_controls() -> list[Control]:
    x = normal(12, 2, dtype="complex64") * (normal(12, 2, seed=1) > 0)
    return [Control(partial(f, axis=1), x, gradient=False) for f in (jnp.any, jnp.all)]


def packbits_negative() -> None:
    x = np.array([1, -5, 0, 2], "int32")
    expect(jnp.packbits(x), np.packbits(x))


def packbits_negative_controls() -> list[Control]:
    return [
        Control(jnp.packbits, x, gradient=False) for x in (_integers(30).clip(0), normal(30) > 0)
    ]


def take_narrow_indices() -> None:
    expect(jnp.take(np.arange(1000, dtype="int32"), np.int8(-2)), 998)


def take_narrow_indices_controls() -> list[Control]:
    indices = _integers(30, dtype="int8")
    return [Control(partial(jnp.take, mode=mode), normal(20), indices) for mode in ("fill", "wrap")]


def nan_to_num_infinite() -> None:
    expect(jnp.nan_to_num(np.float32(np.nan), nan=-np.inf), -np.inf)


def nan_to_num_infinite_controls() -> list[Control]:
    x = np.append(normal(20), np.array([np.nan, np.inf, -np.inf], "float32"))
    return [Control(partial(jnp.nan_to_num, nan=2.0, posinf=3.0), x)]


def trapezoid_dx_array() -> None:
    y, widths = normal(3, 2), np.array([[1], [5]], "float32")
    expect(jnp.trapezoid(y, dx=widths, axis=0), (widths * (y[1:] + y[:-1]) / 2).sum(0))


def trapezoid_dx_array_controls() -> list[Control]:
    return [
        Control(lambda y, dx: jnp.trapezoid(y, dx=dx), normal(4, 6), normal(4, 5, seed=1)),
        Control(partial(jnp.trapezoid, dx=0.3, axis=0), normal(4, 6)),
    ]


def heaviside_nan() -> None:
    expect(jnp.heaviside(np.float32(np.nan), np.float32(1)), np.nan)


def heaviside_nan_controls() -> list[Control]:
    return [Control(jnp.heaviside, normal(24).round(), normal(24, seed=1))]


def _sums(x: Any, dtype: str | None = None) -> Any:
    return jnp.frompyfunc(jnp.add, 2, 1).reduceat(x, jnp.array([0, 2]), dtype=dtype)


def reduceat_dtype() -> None:
    expect(jit(partial(_sums, dtype="int32"))(np.array([200, 90, 7], "uint8")), [290, 7])


def reduceat_dtype_controls() -> list[Control]:
    return [Control(_sums, normal(24))]


def grad_sinc_near_zero() -> None:
    x = 3e-6
    expect(jit(grad(jnp.sinc))(x), -(np.pi**2) * x / 3)


def grad_sinc_near_zero_controls() -> list[Control]:
    return [
        Control(jnp.sinc, np.arange(-12, 12, dtype="float32") * 0.3),
        Control(jnp.sinc, normal(24) / 100, gradient=False),
    ]


def hessian_numpy_i0_at_zero() -> None:
    expect(jit(grad(grad(jnp.i0)))(0.0), 0.5)


def hessian_numpy_i0_at_zero_controls() -> list[Control]:
    return [Control(jnp.i0, np.arange(-12, 12, dtype="float32") * 0.3)]


def round_many_decimals() -> None:
    expect(jnp.round(np.float32(0.375), 50), 0.375)


def round_many_decimals_controls() -> list[Control]:
    return [Control(partial(jnp.round, decimals=n), normal(24) * 100) for n in (-1, 2, 30)]


def modf_inf() -> None:
    expect(jnp.modf(np.float32(-np.inf)), [0, -np.inf])


def modf_inf_controls() -> list[Control]:
    return [Control(jnp.modf, normal(24) * 5)]


def floor_divide_by_zero() -> None:
    expect(jnp.floor_divide(np.float32(-3), np.float32(0)), -np.inf)


def floor_divide_by_zero_controls() -> list[Control]:
    return [Control(jnp.divmod, normal(24) * 5, normal(24, seed=1))]


def _as_complex(x: Any) -> Any:
    return x.view(jnp.result_type(x, "complex64"))


def view_complex_inf() -> None:
    found = jit(_as_complex)(np.array([2, np.inf], "float32"))
    expect(np.asarray(found).real, [2])


def view_complex_inf_controls() -> list[Control]:
    return [Control(_as_complex, normal(4, 6))]


def ravel_multi_index_narrow() -> None:
    ravel = jit(partial(jnp.ravel_multi_index, dims=(50, 40), mode="clip"))
    # Later releases refuse such coordinates.
    with suppress(ValueError):
        expect(ravel((np.uint8(45), np.uint8(7))), 45 * 40 + 7)


def interp_close_points() -> None:
    times, values = np.array([[0, 4e-15], [0, 8]], "float32")
    expect(jnp.interp(np.float32(1e-15), times, values), 2)


def complex_arcsin_large() -> None:
    z = np.array([3e21 - 1e21j, -5e4 + 0.01j], "complex64")
    expect(jnp.arcsin(z), np.arcsin(z.astype(complex)))


def pad_constant_corners() -> None:
    x = normal(1, 1)
    pad = jit(partial(jnp.pad, pad_width=1, constant_values=(4, 7)))
    expect(pad(x), np.pad(x, 1, constant_values=(4, 7)))


def pad_constant_corners_controls() -> list[Control]:
    return [
        Control(partial(jnp.pad, pad_width=(2, 3), constant_values=(4, 7)), normal(24)),
        Control(partial(jnp.pad, pad_width=2, constant_values=(4,)), normal(4, 6)),
    ]


def repeat_narrow_counts() -> None:
    x, counts = normal(3), np.array([150, 150, 2], "uint8")
    expect(jit(partial(jnp.repeat, total_repeat_length=302))(x, counts), np.repeat(x, counts))


def repeat_narrow_counts_controls() -> list[Control]:
    counts = _integers(24, dtype="uint8") % 4
    return [Control(partial(jnp.repeat, total_repeat_length=30), normal(24), counts)]
