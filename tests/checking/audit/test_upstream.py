"""Upstream's real wheels. They are only read: nothing in them is loaded."""

import pytest
from packaging.version import Version

from jaxbuild.formats.catalog.loading import load_catalog

pytestmark = pytest.mark.registry

LINUX = "manylinux_2_27_x86_64"


def recipe_of(platform, release):
    catalog = load_catalog()
    return catalog.recipe_for(catalog.platform(platform), Version(release))


@pytest.fixture
def plugin(real):
    return real("jax-cuda12-plugin", "0.7.2", f"cp311-{LINUX}")


def test_a_cuda_set_passes_and_its_architectures_are_recorded(audit, real, plugin):
    wheels = [real("jax", "0.7.2"), real("jaxlib", "0.7.2", f"cp311-{LINUX}"), plugin]
    wheels.append(real("jax-cuda12-pjrt", "0.7.2", LINUX))
    result = audit(*wheels, recipe=recipe_of("linux-cuda12", "0.7.2"))
    # As NVIDIA's cuobjdump lists them.
    built = "sm_50 sm_60 sm_70 sm_80 sm_90 sm_100 sm_120 compute_120"
    assert result.note("gpu") == f"jax-cuda12-plugin: {built}; jax-cuda12-pjrt: {built}"
    assert result.note("cpu") == "jaxlib: it needs a CPU with AVX"
    assert "needs AVX" in audit(wheels[1], platform="linux-noavx-cpu", cpu_features=[]).fault("cpu")


def test_the_arm_plugin_has_no_code_for_a_jetson(audit, real):
    plugin = real("jax-cuda12-plugin", "0.7.2", "cp311-manylinux_2_27_aarch64")
    result = audit(plugin, platform="linux-aarch64-cuda12", gpu_architectures=["sm_86", "sm_87"])
    assert "no code for sm_87 in jax_cuda12_plugin/_linalg.so" in result.fault("gpu")


def test_a_plugin_of_another_release_than_its_jaxlib(audit, real):
    jaxlib = real("jaxlib", "0.7.2", f"cp311-{LINUX}")
    plugin = real("jax-cuda12-plugin", "0.8.0", f"cp311-{LINUX}")
    assert "same release as jaxlib 0.7.2" in audit(jaxlib, plugin).fault("set")


def test_the_windows_jaxlib_passes_and_its_runtime_is_stated(audit, real):
    jaxlib = real("jaxlib", "0.4.13", "cp311-win_amd64")
    result = audit(jaxlib, recipe=recipe_of("win-cpu", "0.4.13"))
    assert "Visual C++ Redistributable" in result.note("libraries")


def test_the_third_party_windows_plugin_has_code_for_one_gpu(audit, real):
    plugin = real("winjax-cuda13-plugin", "0.11.2", "cp312")
    assert audit(plugin).note("gpu") == "winjax-cuda13-plugin: sm_120"


@pytest.mark.optin
@pytest.mark.libtpu
def test_a_stale_libtpu_is_caught_by_the_pin(audit, real):
    result = audit(real("jax", "0.7.2"), real("libtpu", "0.0.17"))
    assert result.fault("set") == "jax 0.7.2 asks for libtpu==0.0.23, not 0.0.17"


@pytest.mark.optin
@pytest.mark.parametrize("release", ["0.4.18", "0.4.30", "0.6.0", "0.8.0", "0.12.1"])
@pytest.mark.parametrize("system", ["aarch64", "x86_64", "arm64", "win_amd64"])
def test_jaxlib_of_each_era_raises_no_false_alarm(audit, real, release, system):
    assert audit(real("jaxlib", release, f"{system}.whl")).failed == {}
