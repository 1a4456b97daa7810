"""Bugs in jax.scipy.special."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from jax import grad, jit
from jax.scipy import special

from reproducers import Control, expect, float64, normal, slope

_POINTS = 3 * normal(32)
_POSITIVE = 2 * np.abs(normal(32, seed=1)) + 0.1


def logsumexp_zero_weight_gradient() -> None:
    a = np.array([0.5, -1, 3], "float32")
    found = jit(grad(lambda b: special.logsumexp(a, b=b)))(np.array([2, 0, 0], "float32"))
    expect(found, np.exp(a - 0.5) / 2)


def logsumexp_zero_weight_gradient_controls() -> list[Control]:
    a, b = _POINTS.reshape(4, 8), _POSITIVE.reshape(4, 8)
    masked = np.array([[1, 2, 3, 1e4, np.inf, np.nan], [1, 2, 3, 4, 5, 6]], "float32")
    mask = np.array([[1, 2, 0, 0, 0, 0], [0] * 6], "float32")
    return [
        Control(lambda a, b: special.logsumexp(a, 1, b), a, b),
        Control(lambda a: special.logsumexp(a, 1, mask), masked),
    ]


def logsumexp_where_gradient() -> None:
    keep = np.array([True, False, True])
    found = jit(grad(lambda a: special.logsumexp(a, where=keep)))(np.array([3, 500, 3], "float32"))
    expect(found, [0.5, 0, 0.5])


def logsumexp_where_gradient_controls() -> list[Control]:
    # Squaring removes the sign of a gradient that is zero.
    return [Control(lambda a: special.logsumexp(a, where=_POSITIVE > 1) ** 2, _POINTS)]


def _harmonic(n: Any, m: Any, polar: Any, azimuth: Any, n_max: int = 1) -> Any:
    if hasattr(special, "sph_harm_y"):
        return special.sph_harm_y(n, m, polar, azimuth, n_max=n_max)
    return special.sph_harm(m, n, azimuth, polar, n_max=n_max)


def sph_harm_broadcast() -> None:
    polar = np.array([0.5, 2], "float32")
    found = jit(_harmonic)(np.array([1]), np.array([0]), polar, polar)
    expect(found, np.sqrt(3 / (4 * np.pi)) * np.cos(polar))


def sph_harm_broadcast_controls() -> list[Control]:
    def harmonics(polar: Any, azimuth: Any) -> Any:
        return _harmonic(np.array([0, 1, 2, 2]), np.array([0, -1, 1, 2]), polar, azimuth, 2)

    return [Control(harmonics, _POSITIVE[:size] / 2, _POINTS[:4]) for size in (1, 4)]


def betaln_hessian_equal() -> None:
    # The trigamma function of 2, minus that of 4.
    expect(jit(grad(grad(special.betaln)))(2.0, 2.0), 1 / 2**2 + 1 / 3**2)


def betaln_hessian_equal_controls() -> list[Control]:
    return [Control(special.betaln, _POSITIVE, _POSITIVE[::-1])]


def sici_large() -> None:
    t = (np.arange(3000) + 0.5) / 100
    sine, cosine = np.sum(np.sin(t) / t) / 100, np.sum((np.cos(t) - 1) / t) / 100
    expect(special.sici(np.float32(30)), [sine, np.euler_gamma + np.log(30) + cosine], atol=1e-4)


def sici_large_controls() -> list[Control]:
    return [Control(special.sici, np.array([*np.linspace(-4, 4, 33), np.inf], "float32"))]


def gamma_sign() -> None:
    expect(jit(special.gamma)(-0.5), -2 * np.sqrt(np.pi))


def gamma_sign_controls() -> list[Control]:
    # The result is also the cotangent. Without the 1, XLA merges exp(y) * exp(y) into exp(2 y).
    x = np.array([*_POSITIVE, -1.5, -3.25], "float32")
    return [Control(lambda x: special.gamma(x) + 1, x)]


def rel_entr_zero() -> None:
    expect(jit(special.rel_entr)(0.0, 0.5), 0)


def rel_entr_zero_controls() -> list[Control]:
    return [Control(special.rel_entr, _POINTS, _POSITIVE)]


def i0_derivatives_at_zero() -> None:
    expect(jit(grad(grad(special.i0)))(0.0), 0.5)


def i0_derivatives_at_zero_controls() -> list[Control]:
    return [Control(special.i0, 4 * _POINTS), Control(special.i1, 4 * _POINTS)]


def i0_early_overflow() -> None:
    expect(jit(special.i0)(-91.0), np.i0(91.0))


def i0_early_overflow_controls() -> list[Control]:
    x = np.array([0, -1, 60, 88, -88.5], "float32")
    return [Control(lambda x: (special.i0(x), special.i1(x)), x, gradient=False)]


def erfcx_band() -> None:
    expect(jit(special.erfcx)(9.35), math.exp(9.35**2) * math.erfc(9.35))


def erfcx_band_controls() -> list[Control]:
    return [Control(special.erfcx, np.arange(-4, 40, dtype="float32"))]


def expn_at_zero() -> None:
    expect(jit(special.expn)(np.float32(5), np.float32(0)), 1 / 4)


def expn_at_zero_controls() -> list[Control]:
    return [Control(lambda x: special.expn(3, x), np.float32(x)) for x in (0.5, 2.5)]


def gammainc_a_zero() -> None:
    expect(jit(special.gammaincc)(0.0, 2.5), 0)


def gammainc_a_zero_controls() -> list[Control]:
    functions = special.gammainc, special.gammaincc
    return [Control(function, _POSITIVE, _POSITIVE[::-1]) for function in functions]


def xlogy_nan() -> None:
    found = jit(lambda x, y: (special.xlogy(x, y), special.xlog1py(x, y)))(0.0, np.nan)
    expect(found, [np.nan, np.nan])


def xlogy_nan_controls() -> list[Control]:
    functions = special.xlogy, special.xlog1py
    return [Control(function, np.round(_POINTS), _POSITIVE) for function in functions]


def betaln_negative_integer() -> None:
    expect(jit(special.betaln)(-4.0, 1.0), np.log(1 / 4))


def betaln_negative_integer_controls() -> list[Control]:
    a = np.linspace(-4.1, 5, 32, dtype="float32")
    return [Control(special.beta, a, _POSITIVE), Control(special.betaln, a, np.ceil(_POSITIVE))]


def betaln_float64() -> None:
    with float64():
        expect(jit(special.betaln)(2.0, 8.0), -np.log(8 * 9), rtol=1e-11)


def betaln_float64_controls() -> list[Control]:
    def in_float32(a: Any, b: Any) -> Any:
        return special.betaln(a.astype("float32"), b.astype("float32"))

    return [Control(in_float32, _POSITIVE, 8 * _POSITIVE[::-1])]


def poch_large() -> None:
    expect(jit(special.poch)(500.0, 3.0), 500 * 501 * 502)


def poch_large_controls() -> list[Control]:
    return [Control(special.poch, _POINTS, _POSITIVE)]


def log_ndtr_tail_gradient() -> None:
    x = np.array([-1e4, -3e4, -1e5], "float32")
    expect(jit(grad(lambda x: special.log_ndtr(x).sum()))(x), -x)


def log_ndtr_tail_gradient_controls() -> list[Control]:
    return [Control(special.log_ndtr, np.linspace(-40, 10, 32, dtype="float32"))]


def _kummer_series(a: float, b: float, x: float) -> Any:
    """hyp1f1 from its definition, which is exact for positive arguments."""
    k = np.arange(500)
    return 1 + np.cumprod((a + k) / (b + k) * x / (k + 1)).sum()


def hyp1f1_negative_x() -> None:
    # hyp1f1(1, 2, x) is expm1(x) / x.
    expect(jit(special.hyp1f1)(1.0, 2.0, -40.0), 1 / 40)


def hyp1f1_negative_x_controls() -> list[Control]:
    x = np.linspace(-3, 30, 32, dtype="float32")
    return [Control(special.hyp1f1, _POSITIVE, _POSITIVE + 2, x)]


def hyp1f1_large_x() -> None:
    expect(jit(special.hyp1f1)(20.0, 120.0, 110.0), _kummer_series(20, 120, 110), rtol=0.01)


def hyp1f1_large_x_controls() -> list[Control]:
    # With 64 bits, the last two are finite.
    x = np.array([-1, 20, 105, 300], "float32")
    return [Control(lambda x: special.hyp1f1(2.0, 3.0, x), x, gradient=False)]


def hyp1f1_gradient_a_zero() -> None:
    # With b = 1, the derivative is the sum of x^k / (k k!).
    judged = sum(0.5**k / (k * math.factorial(k)) for k in range(1, 20))
    expect(jit(grad(special.hyp1f1))(0.0, 1.0, 0.5), judged)


def hyp1f1_gradient_a_zero_controls() -> list[Control]:
    return [Control(special.hyp1f1, _POINTS, _POSITIVE + 1, _POSITIVE[::-1])]


def hyp1f1_gradient_negative_x() -> None:
    judged = slope(lambda b: np.exp(-40) * _kummer_series(b - 1.5, b, 40), 4)
    expect(jit(grad(special.hyp1f1, 1))(1.5, 4.0, -40.0), judged)


def hyp2f1_near_one() -> None:
    x = 1 - 2.0**-12
    expect(jit(special.hyp2f1)(1.0, 1.0, 1.5, x), np.arcsin(np.sqrt(x)) / np.sqrt(x * (1 - x)))


def hyp2f1_below_minus_one() -> None:
    # hyp2f1(1, 1, 2, x) is -log1p(-x) / x.
    expect(jit(special.hyp2f1)(1.0, 1.0, 2.0, -1.25), np.log1p(1.25) / 1.25)


def poch_negative_integer() -> None:
    expect(jit(special.poch)(-5.0, 2.0), -5 * -4)
