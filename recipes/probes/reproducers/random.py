"""Bugs in jax.random. Each margin is many times the noise of its sample."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import jit, random

from reproducers import Control, expect

_SEED = np.int32(7)


def _seeded(sampler: Callable[..., Any]) -> Callable[..., Any]:
    return lambda seed, *parameters: sampler(random.PRNGKey(seed), *parameters)


def _draw(sampler: Callable[..., Any], *parameters: Any) -> Any:
    return np.asarray(jit(_seeded(sampler))(_SEED, *parameters), "float64")


def _stream(sampler: Callable[..., Any], *parameters: Any) -> Control:
    return Control(_seeded(sampler), _SEED, *parameters, gradient=False)


def randint_narrow_bias() -> None:
    samples = _draw(lambda key: random.randint(key, (10_000,), 0, 170, "uint8"))
    expect(np.mean(samples < 85), 0.5, atol=0.04)


def randint_narrow_bias_controls() -> list[Control]:
    def integers(dtype: str, *limits: int) -> Control:
        return _stream(
            lambda key: random.randint(key, (40, len(limits)), 0, np.array(limits), dtype)
        )

    return [integers("uint8", 3, 15, 64, 256), integers("int16", 255, 1024), integers("int32", 170)]


def randint_wide_bias() -> None:
    samples = _draw(lambda key: random.randint(key, (10_000,), 0, 1_700_000_000, "int32"))
    expect(np.mean(samples < 850_000_000), 0.5, atol=0.04)


def poisson_large_rate() -> None:
    # The error changes sign with the rate, so one rate alone could pass by chance.
    rates = np.array([2e7, 7e7, 2e8, 9e8], "float32")
    samples = _draw(lambda key, rates: random.poisson(key, rates, (5_000, 4)), rates)
    expect(samples.var(0), rates, rtol=0.1)


def poisson_large_rate_controls() -> list[Control]:
    return [_stream(random.poisson, np.geomspace(0.1, 1e5, 40, dtype="float32"))]


def geometric_zero_draw() -> None:
    samples = _draw(lambda key: random.geometric(key, np.float16(0.25), (20_000,)))
    expect(samples.mean(), 4, rtol=0.1)


def geometric_zero_draw_controls() -> list[Control]:
    return [_stream(random.geometric, np.linspace(0.01, 0.99, 40, dtype="float32"))]


def truncated_normal_tail() -> None:
    # Far out, the mean is close to lower + 1 / lower.
    samples = _draw(lambda key: random.truncated_normal(key, 7, 10, (500,), "float32"))
    expect(samples.mean(), 7 + 1 / 7, atol=0.06)


def bernoulli_narrow() -> None:
    samples = _draw(lambda key: random.bernoulli(key, np.float16(2**-14), (100_000,)))
    expect(samples.mean(), 2**-14, atol=3e-4)


def bernoulli_narrow_controls() -> list[Control]:
    on_the_grid = np.arange(33, dtype="float16") / 32
    anywhere = np.linspace(0, 1, 40, dtype="float32")
    return [_stream(random.bernoulli, on_the_grid), _stream(random.bernoulli, anywhere)]


def rayleigh_zero_draw() -> None:
    samples = _draw(lambda key: random.rayleigh(key, 1, (20_000,), "float16"))
    expect(samples.mean(), np.sqrt(np.pi / 2), rtol=0.05)


def rayleigh_zero_draw_controls() -> list[Control]:
    return [_stream(random.rayleigh, np.linspace(0.1, 9, 40, dtype="float32"))]
