"""NVIDIA's real libraries, with no GPU. Each test downloads several gigabytes."""

import shlex
import sysconfig

import pytest

from jaxbuild.formats.report import KERNELS
from tests.checking.test_real_wheels import Seen
from tests.helpers.demo import write
from tests.workflows.test_real_sets import call, new_environment, uv

pytestmark = [
    pytest.mark.optin,
    pytest.mark.registry,
    pytest.mark.skipif(sysconfig.get_platform() != "linux-x86_64", reason="from Linux x86-64"),
]


@pytest.fixture
def loading(jaxbuild, tmp_path):
    """Builds with --conformance, and a recipe that leaves out the cases themselves."""

    def run(platform, *more, code=0):
        recipe = f'schema = 1\ninclude = ["{platform}"]\n[checks.conformance]\nreleases = "<0.1"\n'
        folder = write(tmp_path / "recipes" / f"{platform}.toml", recipe).parent
        options = ("--platform", platform, "--recipes", folder, "--conformance", "quick")
        return Seen(jaxbuild("wheel", *options, "--json", *more), code)

    return run


def test_the_printed_line_of_0_4_23_gives_a_cudnn_that_the_plugin_finds(jaxbuild, tmp_path):
    wanted = ("wheel", "--platform", "linux-cuda12", "--jax", "0.4.23")
    line = jaxbuild(*wanted, "--out", tmp_path / "set").out.splitlines()[-1]
    python = new_environment(tmp_path / "env")
    uv(python, *shlex.split(line)[1:])
    ask = "from jax_cuda12_plugin import _versions; print(_versions.cudnn_get_version())"
    assert call(python, "-c", ask).startswith("89")
    skipped = Seen(jaxbuild(*wanted, "--skip-patch", "cudnn8-bound", "--json"), 1)
    assert "opens only cuDNN 8" in skipped.failure("libraries")


def test_0_6_1_gets_a_cusolver_that_loads_with_its_cublas(loading):
    assert loading("linux-cuda12", "--jax", "0.6.1")["libraries"]["status"] == "passed"
    skipped = loading("linux-cuda12", "--jax", "0.6.1", "--skip-patch", "cusolver-bound", code=1)
    assert "cublasSetEnvironmentMode" in skipped.failure("libraries")


def test_the_libraries_of_cuda_13_load_without_a_driver(loading):
    seen = loading("linux-cuda13")
    assert {seen[name]["status"] for name in ("libraries", "audit-gpu-libraries")} == {"passed"}


def test_the_legacy_set_compiles_for_pascal_and_volta_and_its_cudnn_has_their_code(loading):
    seen = loading("linux-legacy-cuda12")
    assert seen.levels((*KERNELS, "libraries")) == {("passed", "compiled")}
    assert "compiled for sm_61, sm_70" in seen["solve"]["detail"]
    code = "nvidia-cudnn-cu12 9.10.2.21 has code for sm_52 sm_60 sm_61 sm_70"
    assert code in seen["audit-gpu-libraries"]["detail"]
    skipped = loading("linux-legacy-cuda12", "--skip-patch", "legacy-gpu-bounds", code=1)
    assert "libcudnn_cnn.so.9" in skipped.failure("audit-gpu-libraries")


def test_all_the_libraries_load_on_glibc_2_17(loading):
    seen = loading("linux-glibc217-cuda12")
    check = seen["libraries"]
    assert check["status"] == "passed" and check["detail"].startswith(
        "glibc 2.17: the plugin opens"
    )
    locked = {found["name"]: found["version"] for found in seen.report["dependencies"]}
    assert "nvidia-nccl-cu12" in check["packages"] and check["packages"].items() <= locked.items()
    skipped = loading("linux-glibc217-cuda12", "--skip-patch", "glibc217-cuda-bounds", code=1)
    assert "libnccl.so.2 does not load" in skipped.failure("libraries")
