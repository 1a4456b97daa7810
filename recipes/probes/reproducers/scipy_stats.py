"""Bugs in jax.scipy.stats."""

from __future__ import annotations

from typing import Any

import numpy as np
from jax import grad, jit
from jax.scipy import stats

from reproducers import Control, expect, normal

_COUNTS = np.arange(-2, 14, dtype="float32")
_PROBABILITIES = np.linspace(0.002, 0.998, 32, dtype="float32")
_POINTS = 3 * normal(32)
_POSITIVE = np.abs(normal(32, seed=1)) + 0.1


def expon_ppf_scale() -> None:
    q = np.float32(0.75)
    expect(jit(stats.expon.ppf)(q, 1.0, 4.0), 1 - 4 * np.log1p(-q))


def expon_ppf_scale_controls() -> list[Control]:
    return [Control(stats.expon.ppf, np.array([-1, 0, *_PROBABILITIES, 1, 2], "float32"))]


def multinomial_batch() -> None:
    draws = np.array([[2, 0], [1, 1], [0, 1]])
    expect(jit(stats.multinomial.pmf)(draws, 2, np.array([0.25, 0.75])), [1 / 16, 6 / 16, 0])


def multinomial_batch_controls() -> list[Control]:
    draw, p = np.array([3, 0, 4], "int32"), np.array([0.2, 0.3, 0.5], "float32")
    return [Control(stats.multinomial.logpmf, draw, np.int32(n), p) for n in (7, 8)]


def _uniform_betabinom(k: float, loc: float) -> Any:
    """With a = b = 1, each of the n + 1 outcomes has the same probability."""
    return jit(stats.betabinom.pmf)(k, 4.0, 1.0, 1.0, loc)


def betabinom_loc() -> None:
    expect(_uniform_betabinom(7.0, loc=3.0), 0.2)


def betabinom_loc_controls() -> list[Control]:
    return [Control(lambda k, a: stats.betabinom.logpmf(k, 4, a, 1.5), _COUNTS, np.float32(2.5))]


def betabinom_negative_loc() -> None:
    expect(_uniform_betabinom(-3.0, loc=-3.0), 0.2)


betabinom_negative_loc_controls = betabinom_loc_controls


def pmf_between_integers() -> None:
    def masses(k: Any) -> Any:
        return stats.bernoulli.pmf(k, 0.4), stats.geom.pmf(k, 0.4), stats.nbinom.pmf(k, 3, 0.4)

    expect(jit(masses)(0.25), [0, 0, 0])


def pmf_between_integers_controls() -> list[Control]:
    def without_n(k: Any, p: Any) -> Any:
        return stats.bernoulli.logpmf(k, p), stats.geom.logpmf(k, p, 1)

    def with_n(k: Any, p: Any) -> Any:
        return stats.binom.logpmf(k, 9, p), stats.nbinom.logpmf(k, 3, p, 1)

    p = _PROBABILITIES[::2]
    return [Control(without_n, _COUNTS, p), Control(with_n, _COUNTS, p), *betabinom_loc_controls()]


def poisson_fractional_loc() -> None:
    expect(jit(stats.poisson.pmf)(np.array([1.0, 1.5]), 2.0, 0.5), [0, 2 * np.exp(-2)])


def poisson_fractional_loc_controls() -> list[Control]:
    return [Control(lambda k, mu: stats.poisson.logpmf(k, mu, 1), _COUNTS / 2, _POSITIVE[:16])]


def t_large_df() -> None:
    expect(jit(stats.t.pdf)(1.0, 3e7), np.exp(-0.5) / np.sqrt(2 * np.pi))


def t_large_df_controls() -> list[Control]:
    return [Control(stats.t.logpdf, _POINTS, 40 * _POSITIVE, np.float32(1), _POSITIVE)]


def chi2_at_zero() -> None:
    expect(jit(stats.chi2.pdf)(1.0, 2.0, 1.0, 4.0), 1 / 8)


def chi2_at_zero_controls() -> list[Control]:
    return [Control(stats.chi2.logpdf, _POSITIVE, np.ceil(3 * _POSITIVE[::-1]))]


def vonmises_kappa_zero() -> None:
    expect(jit(stats.vonmises.logpdf)(2.0, 0.0), -np.log(2 * np.pi))


def vonmises_kappa_zero_controls() -> list[Control]:
    return [Control(stats.vonmises.logpdf, _POINTS, 5 * _POSITIVE)]


def norm_isf_tail() -> None:
    expect(jit(stats.norm.isf)(6.220961e-16), 8)


def norm_isf_tail_controls() -> list[Control]:
    return [Control(stats.norm.isf, _PROBABILITIES, _POINTS, _POSITIVE)]


def laplace_cdf_tail_gradient() -> None:
    expect(jit(grad(stats.laplace.cdf))(-200.0), 0, atol=1e-30)


def laplace_cdf_tail_gradient_controls() -> list[Control]:
    return [Control(stats.laplace.cdf, _COUNTS, np.float32(3), _POSITIVE[:16] + 1)]


def cauchy_cdf_tail() -> None:
    expect(jit(stats.cauchy.cdf)(-1e9), 1e-9 / np.pi)


def cauchy_cdf_tail_controls() -> list[Control]:
    return [Control(stats.cauchy.cdf, _POINTS**3, np.float32(1), _POSITIVE + 1)]


def cauchy_ppf_tail() -> None:
    expect(jit(stats.cauchy.ppf)(1e-9), -1e9 / np.pi)


def cauchy_ppf_tail_controls() -> list[Control]:
    functions = stats.cauchy.ppf, stats.cauchy.isf
    return [Control(function, _PROBABILITIES, _POINTS, _POSITIVE) for function in functions]


def gumbel_sf_tail() -> None:
    expect(jit(stats.gumbel_r.sf)(25.0), np.exp(-25))


def gumbel_sf_tail_controls() -> list[Control]:
    return [Control(stats.gumbel_r.sf, np.linspace(-3, 7, 32, dtype="float32"))]


def expon_logcdf_near_zero() -> None:
    expect(jit(stats.expon.logcdf)(1e-10), np.log(1e-10))


def expon_logcdf_near_zero_controls() -> list[Control]:
    return [Control(stats.expon.logcdf, 4 * _POSITIVE, np.float32(0.1), _POSITIVE[::-1])]


def rankdata_nan() -> None:
    expect(stats.rankdata(np.array([2, np.nan, 1], "float32")), [np.nan] * 3)
