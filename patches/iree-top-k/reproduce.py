"""Find the largest and smallest numbers on IREE's CPU backend.

The fault asks for the smallest, and for the largest beside a NaN. The control only takes
a maximum.
"""

from __future__ import annotations

import sys
from typing import Any, Callable

import jax
import numpy as np
from jax import export, lax

try:
    from iree import compiler, runtime
except ImportError as error:
    print(f"IREE's compiler and runtime are not both installed: {error}")
    sys.exit(77)

NUMBERS = np.float32([3, -1, 4, 1.5, -5, 9])
WITH_NAN = np.float32([3, -1, np.nan, 1.5, -5, 9])
ON_THE_CPU = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=generic",
]


def expect(function: Callable[..., Any], numbers: Any, expected: list[float]) -> None:
    text = export.export(jax.jit(function), platforms=["iree"])(numbers).mlir_module()
    binary = compiler.compile_str(text, input_type="stablehlo", extra_args=ON_THE_CPU)
    module = runtime.load_vm_flatbuffer(binary, driver="local-sync")
    found = np.array(module.main(numbers).to_host())
    if not np.array_equal(found, expected, equal_nan=True):
        sys.exit(f"IREE gives the wrong values: {found}, and not {expected}")


def control() -> None:
    expect(lambda x: x.max(keepdims=True), NUMBERS, [9])


def fault() -> None:
    expect(lambda x: lax.top_k(x, 2)[0], WITH_NAN, [np.nan, 9])
    expect(lambda x: lax.approx_min_k(x, 2)[0], NUMBERS, [-5, -1])


if __name__ == "__main__":
    {"control": control, "fault": fault}[sys.argv[1]]()
