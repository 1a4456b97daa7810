"""Call AWS NKI's `zeros` with each buffer, in every way that this machine can run a kernel.

`nki-zeros` runs on the device, or else in NKI's simulator and tracer. The control is the known
workaround: `nl.ndarray`, then `nisa.memset`. Where that fails too, the buffer or the way of running
is unusable here, and says nothing about `zeros`. The default index has only placeholders of AWS's
packages, and with those the check is `not-run`.
"""

from __future__ import annotations

import importlib
import sys
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from protocol import ORDER, describe, report

if TYPE_CHECKING:
    import numpy as np
    from kernels import Function

NAME = "nki-zeros"
WORKAROUND = (
    "Workaround: allocate with nl.ndarray(shape, dtype, buffer=...), "
    "then clear with nisa.memset(dst=tile, value=0)."
)
ZEROS = "tile = nl.zeros(x.shape, nl.float32, buffer=nl.{buffer})"
CONTROL = (
    "tile = nl.ndarray(x.shape, nl.float32, buffer=nl.{buffer})\n    nisa.memset(dst=tile, value=0)"
)
# NKI compiles a kernel from its source text, so each one must be in a file.
KERNEL = """\
import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(x):
    {make}
    staged = nl.ndarray(x.shape, nl.float32, buffer=nl.sbuf)
    nisa.{copy}(dst=staged, src=tile)
    result = nl.ndarray(x.shape, nl.float32, buffer=nl.shared_hbm)
    nisa.dma_copy(dst=result, src=staged)
    return result
"""


def why_unavailable() -> str | None:
    try:
        nki = metadata.distribution("nki")
    except metadata.PackageNotFoundError:
        return "nki is not installed."
    if not any(file.as_posix().startswith("nki/language") for file in nki.files or ()):
        return f"nki {nki.version} is a placeholder with no nki.language, not the vendor's package."
    return None


def load_kernel(name: str, make: str, buffer: str) -> Function:
    copy = "dma_copy" if "hbm" in buffer else "tensor_copy"
    source = KERNEL.format(make=make.format(buffer=buffer), copy=copy)
    Path(f"{name}_{buffer}.py").write_text(source, encoding="utf-8")
    importlib.invalidate_caches()
    kernel: Function = importlib.import_module(f"{name}_{buffer}").kernel
    return kernel


def expect_zeros(result: np.ndarray, x: np.ndarray) -> None:
    import numpy as np

    if np.shape(result) != x.shape or np.any(np.asarray(result)):
        raise ValueError("the result is not all zeros")


def on_the_device(kernel: Function, x: np.ndarray) -> None:
    import jax

    expect_zeros(kernel(jax.device_put(x, jax.devices("neuron")[0])), x)


def in_the_simulator(kernel: Function, x: np.ndarray) -> None:
    import nki

    newer = hasattr(nki, "simulate")
    expect_zeros(nki.simulate(kernel)(x) if newer else nki.simulate_kernel(kernel, x), x)


def in_the_tracer(kernel: Function, x: np.ndarray) -> None:
    """The simulator runs a kernel as plain Python, and so misses a bug in the front end."""
    import jax

    jax.eval_shape(kernel, x)


def error_of(way: Function, name: str, make: str, buffer: str) -> str | None:
    import numpy as np

    try:
        way(load_kernel(name, make, buffer), np.ones((128, 4), np.float32))
    except Exception as error:
        return describe(error)
    return None


def main() -> None:
    reason = why_unavailable()
    if reason:
        return report(NAME, "not-run", reason, remedy="Take nki from AWS's own package index.")
    sys.path.insert(0, str(Path.cwd()))
    sound: list[str] = []
    unusable: list[str] = []
    evidence = "hardware" if ORDER["device"] else "lowered"
    for way in [on_the_device] if ORDER["device"] else [in_the_simulator, in_the_tracer]:
        for buffer in ORDER["buffers"]:
            where = f"nl.{buffer} {way.__name__.replace('_', ' ')}"
            control = error_of(way, "control", CONTROL, buffer)
            error = error_of(way, "zeros", ZEROS, buffer)
            if error and (not control or "argument 'buffer'" in error):
                detail = f"zeros with {where}: {error}"
                return report(NAME, "failed", detail, remedy=WORKAROUND, evidence=evidence)
            (unusable if error else sound).append(f"{where} ({control})" if error else where)
    if not sound:
        return report(
            NAME, "not-run", f"The workaround fails too, so zeros was not tested: {unusable[0]}"
        )
    skipped = f"; not usable: {', '.join(unusable)}" if unusable else ""
    return report(NAME, "passed", f"zeros with {', '.join(sound)}{skipped}", evidence=evidence)


if __name__ == "__main__":
    main()
