"""Lower kernels for an accelerator, and run that very module on the CPU.

A module that compiles can still give wrong values, as one that does not pivot does.
"""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from protocol import ORDER, NotRun, describe, run_check
from startup import start

if TYPE_CHECKING:
    import jax
    import numpy as np
    from jaxlib.mlir import ir
    from kernels import Case


def execute(
    module: ir.Module, arguments: Sequence[np.ndarray], device: jax.Device
) -> list[jax.Array]:
    import jax

    try:
        from jax._src import xla_bridge
        from jax._src.lib import xla_client

        compiler = xla_bridge  # Up to 0.4.14.
        if not hasattr(compiler, "get_compile_options"):
            compiler = importlib.import_module("jax._src.compiler")
        options = compiler.get_compile_options(1, 1)
    except (ImportError, AttributeError) as error:
        raise NotRun(f"this release has moved what runs a module: {describe(error)}") from error
    backend = device.client
    if hasattr(backend, "compile_and_load"):
        executable = backend.compile_and_load(
            str(module), xla_client.DeviceList((device,)), options
        )
    else:
        executable = backend.compile(str(module), options)
    return list(executable.execute([jax.device_put(argument, device) for argument in arguments]))


def run(cases: Sequence[Case], device: jax.Device) -> set[str]:
    from contracts import check_contracts, library_calls
    from cusparse_stand_in import LIBRARIES, lower_without_the_library, substitute
    from kernels import compare, together
    from lowering import lower_for

    function, arguments = together(cases)
    if ORDER.get("workspace_stand_in"):
        module = lower_without_the_library(function, arguments)
    else:
        module = lower_for(ORDER["platform"], function, arguments)
    check_contracts(module)
    others = {target for target, _ in library_calls(module.operation)} - set(LIBRARIES)
    if others:
        raise NotRun(f"there is no stand-in for {', '.join(sorted(others))}")
    stand_ins = substitute(module)
    compare(cases, execute(module, arguments, device))
    return stand_ins


def check(kernel: str, device: jax.Device) -> str:
    from kernels import attempt

    stand_ins, cases = attempt(kernel, partial(run, device=device))
    how = f"lowered for {ORDER['platform'].upper()} and run on the CPU"
    return f"{cases} {how}" + "".join(f", with a stand-in for {name}" for name in stand_ins)


def main() -> None:
    device = start("cpu")
    for name in ORDER["reports"] if device else ():
        run_check(name, partial(check, name, device))


if __name__ == "__main__":
    main()
