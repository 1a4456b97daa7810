import io
import struct
import zlib

import pytest

from jaxbuild.checking.audit.binaries import gpu_code_in, zstd
from jaxbuild.tools.wheels.limits import Damaged


def bundle(*targets):
    """A stand-in for clang's output: the list of targets, with no code."""
    names = [
        b"host-x86_64-unknown-linux-gnu-",
        *(b"hipv4-amdgcn-amd-amdhsa--" + t for t in targets),
    ]
    entries = b"".join(struct.pack("<3Q", 4096, 0, len(name)) + name for name in names)
    return b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(names)) + entries


def compressed(data, version, method):
    header = (b"CCOB" + struct.pack("<2H", version, method)).ljust({1: 20, 2: 24, 3: 32}[version])
    return header + (zstd if method else zlib).compress(data)


def read(*bundles, section=".hip_fatbin"):
    data = b"".join(part.ljust(4096, b"\0") for part in bundles)
    return gpu_code_in(io.BytesIO(b"skip" + data), [(section, 4, len(data))])


def test_each_bundle_of_the_section_is_read_and_features_are_left_out():
    assert read(bundle(b"gfx90a:xnack+"), bundle(b"gfx942")) == {"gfx90a", "gfx942"}
    assert read(bundle(b"gfx942"), section=".rodata") == set()


@pytest.mark.parametrize(("version", "method"), [(1, 0), (2, 1), (3, 1)])
def test_a_compressed_bundle(version, method):
    assert read(compressed(bundle(b"gfx1100"), version, method)) == {"gfx1100"}


def test_a_damaged_bundle():
    with pytest.raises(Damaged, match="GPU code is damaged"):
        read(compressed(bundle(b"gfx1100"), 3, 1)[:32] + b"not zstd")


@pytest.mark.registry
@pytest.mark.parametrize("release", ["0.7.1", "0.10.2"], ids=["plain", "compressed"])
def test_amds_real_plugin_has_code_for_the_promised_gpus_only(audit, real, release):
    plugin = real("jax-rocm7-plugin", release, "cp312-cp312")
    result = audit(plugin, platform="linux-rocm7", gpu_architectures=["gfx90a", "gfx942"])
    assert "gfx1030" in result.note("gpu")
    assert "needs ROCm (libMIOpen.so.1, libamdhip64.so.7" in result.note("libraries")
    result = audit(plugin, platform="linux-rocm7", gpu_architectures=["gfx803", "gfx942"])
    assert "no code for gfx803 in jax_rocm7_plugin/" in result.fault("gpu")
