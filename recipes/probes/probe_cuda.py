"""With no GPU: lower the kernels for CUDA, check their library calls, and have the set's own
plugin compile them for each architecture.

Compiling is not enough, since a wrong call compiles too. So each call is held to its documented
shapes and layouts, and the tridiagonal module is run on the CPU with a stand-in for cuSPARSE. None
of this shows what the real libraries or the driver do.

Older releases need a GPU at an earlier step. Before 0.8.0, `cholesky` and `gp-gradient` stop at
`lowered`. Before 0.6.1, `tridiagonal` is `not-run`, so the set is `inspected`. Before 0.4.38 the
plugin compiles nothing, and before 0.4.30 nothing else is lowered.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from protocol import ORDER, Failed, NotRun, describe, run_check
from startup import complaints, start
from windows_dlls import load_all, stand_in_for

if TYPE_CHECKING:
    import jax
    import numpy as np
    from kernels import Case, Function

# The compiler wants a whole description. These limits hold for every architecture since sm_70,
# and the other figures only steer its tuning.
_GPU = """
platform_name: "CUDA" device_description_str: "{name}" dnn_version_info {{ major: 9 minor: 8 }}
gpu_device_info {{
  cuda_compute_capability {{ major: {major} minor: {minor} }}
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 1024
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 65536
  shared_memory_per_core: 65536 {more}
  core_count: 40 fpus_per_core: 64 clock_rate_ghz: 1.5
  device_memory_size: 16000000000 memory_bandwidth: 300000000000 l2_cache_size: 4194304
}}
"""


@lru_cache(maxsize=None)
def described_gpu(name: str) -> jax.Device:
    from jax.experimental import topologies

    major, minor = divmod(int(name.partition("_")[2]), 10)
    config = _GPU.format(name=name, major=major, minor=minor, more=ORDER.get("gpu_limits", ""))
    try:
        topology = topologies.get_topology_desc(
            name, "cuda", target_config=config, topology="1x1x1"
        )
    except Exception as error:
        why = " ".join([describe(error), *complaints()])
        if ORDER["plugin"] == "optional":
            raise NotRun(f"the plugin was not loaded: {why}") from error
        raise Failed(f"the CUDA plugin does not load: {why}") from error
    return topology.devices[0]


def skip_if_older_recipe_gives_a_reason() -> None:
    """Older recipes skip the plugin by giving the reason as its option, in place of a choice."""
    if ORDER["plugin"] not in ("required", "optional", "skip"):
        raise NotRun(f"the plugin was not loaded: {ORDER['plugin']}")


def compile_everywhere(function: Function, arguments: Sequence[np.ndarray]) -> None:
    from lowering import compile_for

    if ORDER["plugin"] == "skip":
        raise NotRun(
            f"the plugin was not loaded: {ORDER.get('skip_reason', 'the recipe skips it')}"
        )
    skip_if_older_recipe_gives_a_reason()
    if ORDER["emulated"] and os.name != "nt":  # Wine can.
        raise NotRun("the plugin was not loaded: under an emulator it cannot start ptxas")
    if ORDER["lacks"]:
        raise NotRun(f"the plugin was not loaded: it needs {', '.join(ORDER['lacks'])}")
    for name in ORDER["architectures"]:
        compile_for(described_gpu(name), function, arguments)


def lower_and_compile(cases: Sequence[Case]) -> tuple[str, str]:
    from contracts import check_contracts
    from kernels import together
    from lowering import lower_for

    function, arguments = together(cases)
    calls = check_contracts(lower_for("cuda", function, arguments))
    try:
        compile_everywhere(function, arguments)
    except NotRun as reason:
        return f"lowered for CUDA; {calls}; not compiled, since {reason}", "lowered"
    return f"compiled for {', '.join(ORDER['architectures'])}; {calls}", "compiled"


def check(kernel: str) -> tuple[str, str]:
    from kernels import attempt

    (what, evidence), cases = attempt(kernel, lower_and_compile)
    return f"{cases} {what}", evidence


def check_loading(stand_ins: Sequence[str]) -> str:
    loaded = load_all(ORDER["dlls"])
    described_gpu(ORDER["architectures"][0])
    instead = f", with stand-ins for the driver's {' and '.join(stand_ins)}" if stand_ins else ""
    return f"the plugin's {loaded} libraries load and it registers itself{instead}"


def main() -> None:
    # A plugin for Windows looks for the driver as jax starts.
    stand_ins = stand_in_for(ORDER.get("driver_stand_ins", {}))
    for name in ORDER["reports"] if start("cpu") else ():
        if name == "load":
            run_check(name, partial(check_loading, stand_ins), "compiled")
        else:
            run_check(name, partial(check, name), "lowered")


if __name__ == "__main__":
    main()
