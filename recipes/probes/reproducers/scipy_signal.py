"""Bugs in jax.scipy.signal."""

from __future__ import annotations

from typing import Any

import numpy as np
from jax import eval_shape, jit
from jax.scipy import signal

from reproducers import Control, expect, normal


def welch_default_segment() -> None:
    frequencies, _ = eval_shape(signal.welch, normal(600))
    expect(frequencies.size, 256 // 2 + 1)


def welch_default_segment_controls() -> list[Control]:
    return [
        Control(signal.welch, normal(40)),
        Control(lambda x: signal.welch(x, nperseg=64), normal(300)),
    ]


def istft_no_overlap() -> None:
    def restore(spectra: Any) -> Any:
        return signal.istft(spectra, noverlap=0, boundary=False)[1]

    # Three segments of four samples, side by side.
    expect(eval_shape(restore, normal(3, 3, dtype="complex64")).size, 12)


def istft_no_overlap_controls() -> list[Control]:
    spectra = normal(5, 6, dtype="complex64")
    return [Control(signal.istft, spectra), Control(lambda z: signal.istft(z, noverlap=6), spectra)]


def welch_detrend_function() -> None:
    def spectra(x: Any) -> Any:
        return signal.stft(x, nperseg=2, detrend=start_at_zero, boundary=None)[2]

    def start_at_zero(segments: Any) -> Any:
        return segments - segments[..., :1]

    # The window is (0, 1), so the spectra hold the step from each sample to the next.
    x = normal(4)
    expect(jit(spectra)(x), [np.diff(x), -np.diff(x)], atol=1e-5)


def welch_detrend_function_controls() -> list[Control]:
    def density(x: Any) -> Any:
        return signal.welch(x, nperseg=8, axis=0, detrend=lambda part: part - part.mean(0))

    return [Control(density, normal(32))]
