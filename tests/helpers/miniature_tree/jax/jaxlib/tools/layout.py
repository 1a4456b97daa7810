"""The files of upstream's wheels that the audit looks for, and those that our patches edit."""

LAPACK = """import numpy as np
import jaxlib.mlir.ir as ir

def layout(n):
  return ir.DenseIntElementsAttr.get(np.arange(n), type=ir.IndexType.get())
"""
GPU_SPARSE = "def gtsv2_layout():\n  return [1, 0]\n"


def members_of(project, version, suffix, guard, kernels):
    """Each binary is a copy of `guard`, or of `kernels` where upstream's holds GPU code."""
    stated = {f"{project}/version.py": f'__version__ = "{version}"\n'.encode()}
    gpu_modules = [f"{name}{suffix}" for name in ("_linalg", "_prng", "_solver", "_sparse")]
    if project.endswith("_pjrt"):
        folder = f"jax_plugins/xla_{project.split('_')[1]}"
        return {f"{folder}/__init__.py": b"", f"{folder}/xla_cuda_plugin.so": kernels}
    if project.endswith("_plugin"):
        return stated | {f"{project}/{name}": kernels for name in gpu_modules}
    split = tuple(map(int, version.split(".")[:3])) >= (0, 6, 1)
    binaries = ["cpu_feature_guard", "cpu/_lapack", "mlir/_mlir_libs/_mlir"]
    binaries += ["_jax", "libjax_common"] if split else ["xla_extension"]
    return {
        **stated,
        "jaxlib/xla_client.py": b"",
        "jaxlib/lapack.py": LAPACK.encode(),
        "jaxlib/gpu_sparse.py": GPU_SPARSE.encode(),
        **{f"jaxlib/{name}{suffix}": guard for name in binaries},
        **{f"jaxlib/cuda/{name}": kernels for name in gpu_modules if kernels},
    }
