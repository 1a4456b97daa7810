"""A stand-in for the device probe, which words a driver that does not start in the same way."""

import json
import os
import shutil


def report(name, status, detail=""):
    print("jaxbuild-check", json.dumps({"name": name, "status": status, "detail": detail}))


first, *rest = json.loads(os.environ["JAXBUILD_PROBE"])["reports"]
if shutil.which("nvidia-smi"):
    cause = "RuntimeError: Unable to initialize backend 'cuda': CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"
    report(first, "failed", f"the cuda backend does not start: {cause}")
    for name in rest:
        report(name, "failed", f"jax does not start on cuda: see {first}.")
else:
    for name in (first, *rest):
        report(name, "passed")
