"""Ask jax's metadata which of NVIDIA's releases its extra accepts. The control uses good ones."""

import sys
from importlib import metadata

from packaging.requirements import Requirement

GOOD = {"nvidia-cusolver-cu12": ["11.7.3.90"]}
BAD = {"nvidia-cusolver-cu12": "11.7.5.82"}


def accepts(project: str, version: str) -> bool:
    for line in map(Requirement, metadata.requires("jax") or ()):
        applies = not line.marker or line.marker.evaluate({"extra": "cuda12"})
        if applies and line.name == project and not line.specifier.contains(version):
            return False
    return True


if __name__ == "__main__":
    for project, versions in GOOD.items():
        assert any(accepts(project, version) for version in versions), f"no good {project} fits"
    if sys.argv[1] == "fault":
        for project, version in BAD.items():
            if accepts(project, version):
                sys.exit(f"FAULT: jax accepts {project} {version}, which needs cuBLAS 12.9")
