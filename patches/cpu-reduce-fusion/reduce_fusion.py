# SPDX-License-Identifier: Apache-2.0
"""Keeps XLA's CPU compiler from handing reductions to the YNNPACK library.

With some releases of jaxlib, those fused reductions give wrong values or crash.
"""

import functools
import os
from pathlib import Path

from jax._src import lib

_OPTION = "xla_cpu_experimental_ynn_fusion_type"
# XLA's default, without LIBRARY_FUSION_TYPE_REDUCE.
_SAFE_FUSIONS = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
# The option belongs to jaxlib, which refuses to compile with an option that it does not know.
_JAXLIB_HAS_THE_BUG = (0, 9, 1) <= lib.version < (0, 11, 1)


@functools.cache  # XLA too reads its flags only once.
def _is_set_by_flag():
    flags = os.environ.get("XLA_FLAGS", "").strip()
    is_file_name = not flags.startswith("--") and Path(flags).is_file()
    if is_file_name:
        flags = Path(flags).read_text(encoding="utf-8", errors="replace")
    return any(flag.startswith(f"--{_OPTION}=") for flag in flags.split())


def with_safe_default(options, backend):
    """The compiler options, and on the CPU also the safe fusions, unless the user chose others."""
    is_cpu = backend is not None and backend.platform == "cpu"
    if not is_cpu or not _JAXLIB_HAS_THE_BUG or _is_set_by_flag():
        return options
    return {_OPTION: _SAFE_FUSIONS, **(options or {})}
