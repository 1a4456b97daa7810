"""Run the kernels on one backend, and check their values.

The kernels are float32. They must be within 1e-5 of NumPy's float64 answer, or within 1e-3 on an
accelerator. For values above 1, that tolerance is relative.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from protocol import ORDER, Failed, report, run_check
from startup import check_imports, start

if TYPE_CHECKING:
    import jax
    from kernels import Case

_SECONDS_FOR_A_COLLECTIVE = 180


def run(cases: Sequence[Case], device: jax.Device) -> float:
    import jax
    from kernels import compare, together

    function, arguments = together(cases)
    results = jax.jit(function)(*jax.device_put(arguments, device))
    for result in results:
        places = set(result.devices()) if hasattr(result, "devices") else {result.device()}
        if places != {device}:
            raise Failed(f"ran on {places}, not on {device}")
    return compare(cases, results)


def check(kernel: str, device: jax.Device) -> str:
    from kernels import attempt

    error, cases = attempt(kernel, partial(run, device=device))
    return f"{cases} on {device.device_kind}, largest error {error:.0e}"


def run_on_all(cases: Sequence[Case]) -> tuple[int, float]:
    """Return the number of devices, and the largest error."""
    from kernels import compare

    results = [case.function(*case.arguments) for case in cases]
    return len(results[0]), compare(cases, results)


def give_up_on_collective() -> None:
    """Devices that cannot reach each other wait for ever, in code that cannot be interrupted."""
    report("collective", "failed", "The devices did not finish a collective in time.")
    os._exit(0)


def check_collective(device: jax.Device) -> str:
    from kernels import attempt

    watchdog = threading.Timer(_SECONDS_FOR_A_COLLECTIVE, give_up_on_collective)
    watchdog.start()
    try:
        (count, error), cases = attempt("collective", run_on_all)
    finally:
        watchdog.cancel()
    return f"{cases} across {count} of {device.device_kind}, largest error {error:.0e}"


def main() -> None:
    device = start(ORDER["backend"])
    for name in ORDER["reports"] if device else ():
        if name == "import":
            run_check(name, check_imports)
        elif name == "collective":
            run_check(name, partial(check_collective, device))
        else:
            run_check(name, partial(check, name, device))


if __name__ == "__main__":
    main()
