"""Ask jax's metadata which cuDNN its extra cuda12_pip accepts. The control asks about 8.9."""

import re
import sys
from importlib import metadata

from packaging.requirements import Requirement


def accepts(version: str) -> bool:
    lines = metadata.requires("jax") or ()
    on_cudnn = [line for line in lines if re.search("cudnn.cu12.*cuda12.pip", line)]
    return bool(on_cudnn) and all(version in Requirement(line).specifier for line in on_cudnn)


if __name__ == "__main__":
    assert accepts("8.9.7.29"), "jax does not ask for cuDNN 8.9"
    if sys.argv[1] == "fault" and accepts("9.1.0.70"):
        sys.exit("FAULT: jax accepts cuDNN 9 for CUDA 12")
