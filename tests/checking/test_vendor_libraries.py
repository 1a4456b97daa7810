"""The check `libraries` and its audit, with the shipped table and probe.

The plugin and NVIDIA's wheels are small stand-ins. test_real_libraries.py has the real ones.
"""

import json
import os
import struct
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from packaging.version import Version

from jaxbuild.checking.runners import Local, OldGlibc, runner_for
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.support.errors import MachineLacks
from jaxbuild.support.host import Host
from jaxbuild.workflows.smoke import Smoker
from tests.helpers.demo import write
from tests.helpers.gpu_driver import StandInDriver
from tests.target.test_gpu_drivers import has_device, inline, recipe_of

pytestmark = [
    pytest.mark.skipif(str(Host.current()) != "linux-x86_64", reason="Linux x86-64 libraries"),
    pytest.mark.needs("cc"),
]
LOADING = ("--conformance", "quick")
PLUGIN = """
import ctypes, pathlib
cuda_runtime_build_version = lambda: 12030
cudnn_build_version = lambda: {built}
def cudnn_get_version():
    try:
        ctypes.CDLL(str(pathlib.Path(__file__).parents[1] / "nvidia/cudnn/lib/libcudnn.so.9"))
    except OSError:
        raise RuntimeError("cuDNN not found.")
    return 91002
"""


@cache
def library(*architectures, code=""):
    """A shared library with the headers of machine code for these GPUs."""
    entries = b"".join(struct.pack("<H2xLQ12xL8xQ", 2, 48, 0, n, 0) for n in architectures)
    fat = struct.pack("<L2xHQ", 0xBA55ED50, 16, len(entries)) + entries
    source = f'__attribute__((section(".nv_fatbin"))) char fat[] = {{{str(list(fat))[1:-1]}}};'
    with TemporaryDirectory() as folder:
        command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", f"{folder}/out"]
        subprocess.run(command, input=(source + code).encode(), check=True)
        return Path(folder, "out").read_bytes()


def broken():
    return library(70, code="int absent(void); int call(void) { return absent(); }")


@pytest.fixture
def build(lab):
    """Builds a set that promises sm_70. `cudnn` has each version's libcudnn_ops."""

    def run(cudnn, *options, built=90800, bound="", more="", needs=(), device="{ name = 'GPU' }"):
        table = recipe_of("linux-cuda12").checks.libraries.model_dump(mode="json")
        checks = f"device = {device}\ndevice_packages = ['nvidia-*']\nlibraries = {inline(table)}"
        lab.recipe(checks=checks)
        with (lab.recipes / "gadget.toml").open("a", encoding="utf-8") as recipe:
            recipe.write("[promises.wheels.gpus]\nprojects = ['gadget']\n")
            recipe.write("gpu_architectures = ['sm_70']\n")
        for version, ops in cudnn.items():
            files = {"nvidia/cudnn/lib/libcudnn.so.9": library(70, 75)}
            files["nvidia/cudnn/lib/libcudnn_ops.so.9"] = ops
            lab.wheel(files, "nvidia_cudnn_cu12", version)
        lab.wheel(name="jaxlib", version="0.9")
        plugin = {"jax_cuda12_plugin/_versions.py": PLUGIN.format(built=built) + more}
        lab.wheel(plugin, "jax_cuda12_plugin")
        requires = ["jaxlib", "jax-cuda12-plugin", f"nvidia-cudnn-cu12{bound}; extra == 'vendor'"]
        requires += needs
        own = {"gadget/libkernels.so": library(70)}
        wheel = lab.wheel(own, requires=requires, extras=["vendor"], tag="py3-none-linux_x86_64")
        links = ("--find-links", wheel.parent, "--index-url", lab.patches)
        return lab.run("wheel", "--platform", lab.platform, "--out", "out", *links, *options)

    return run


def cudnn_in(result):
    (found,) = (d for d in result.json["dependencies"] if d["name"] == "nvidia-cudnn-cu12")
    return found["version"], found["tested"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("built", "version", "reason"),
    [(8904, "9.29.0", "opens only cuDNN 8"), (91002, "9.9.0", "cuDNN 9.10, and refuses an older")],
)
def test_every_build_compares_the_versions(build, built, version, reason):
    result = build({version: library(70)}, built=built)
    check = result.checks["libraries"]
    assert (result.code, check["blame"], check["evidence"]) == (1, "wheels", "inspected")
    assert reason in check["detail"]


@pytest.mark.slow
def test_a_library_that_no_wheel_brings_is_not_said_to_fit(build):
    result = build(
        {"9.10.2": library(70)}, more="cublas_get_version = cublas_build_version = lambda: 120304"
    )
    check = result.checks["libraries"]
    assert (result.code, check["status"]) == (0, "not-run") and "cuBLAS 12.3" in check["detail"]


@pytest.mark.slow
@pytest.mark.parametrize(("opens", "status"), [(True, "passed"), (False, "failed")])
def test_cupti_need_not_answer_without_a_driver_but_must_be_opened(build, lab, opens, status):
    lab.wheel({"nvidia/libcupti.so.12": library(70)}, "nvidia_cuda_cupti_cu12", "12.9")
    more = f"""
def cupti_get_version():
    {opens} and ctypes.CDLL(str(pathlib.Path(__file__).parents[1] / "nvidia/libcupti.so.12"))
    raise RuntimeError("Unknown CUPTI error 999")
"""
    result = build({"9.10.2": library(70)}, *LOADING, more=more, needs=["nvidia-cuda-cupti-cu12"])
    assert result.checks["libraries"]["status"] == status


@pytest.mark.slow
def test_a_plain_build_loads_nothing_and_does_not_clear_a_failure_to_load(build, lab):
    result = build({"9.10.2": broken()})
    assert (result.code, cudnn_in(result)) == (0, ("9.10.2", False))
    assert "audit-gpu-libraries" not in result.checks
    links = ("--find-links", lab.folder / "some wheels", "--index-url", lab.patches)
    loaded = lab.smoke("out", *links, *LOADING).checks["libraries"]
    assert loaded["blame"] == "wheels" and "libcudnn_ops.so.9 does not load" in loaded["detail"]
    again = lab.smoke("out", *links)
    assert again.code == 1 and "--conformance quick" in again.checks["libraries"]["remedy"]


@pytest.mark.slow
def test_each_library_needs_code_for_the_promised_gpus_and_a_bound_gives_it(build):
    cudnn = {"9.10.2": library(70, 75), "9.11.0": library(75)}
    result = build(cudnn, *LOADING)
    assert (result.code, result.checks["libraries"]["status"]) == (1, "passed")
    assert (
        "no code for sm_70 in libcudnn_ops.so.9," in result.checks["audit-gpu-libraries"]["detail"]
    )
    result = build(cudnn, *LOADING, bound="<9.11")
    assert result.checks["audit-gpu-libraries"]["status"] == "passed"
    assert (result.code, cudnn_in(result)) == (0, ("9.10.2", True))


@pytest.mark.slow
def test_with_a_gpu_they_are_loaded_and_a_hiding_copy_is_the_machines_fault(build, monkeypatch):
    toolkit = write(Path("toolkit/libcudnn_ops.so.9"), "").parent.resolve()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(toolkit), prepend=os.pathsep)
    result = build({"9.10.2": broken()}, device="{ name = 'GPU', command = ['true'] }")
    check = result.checks["libraries"]
    assert (result.code, check["blame"]) == (3, "machine")
    assert str(toolkit) in check["remedy"]


@pytest.mark.slow
def test_a_kit_loads_them_and_says_when_it_is_not_on_the_old_machine(build, lab):
    build({"9.10.2": library(70)}, "--no-smoke")
    with (lab.recipes / "gadget.toml").open("a", encoding="utf-8") as recipe:
        recipe.write("[checks.machine]\nname = 'old system'\ncommand = ['false']\n")
        recipe.write("emulation = { glibc = '2.17' }\n")
    links = ("--find-links", lab.folder / "some wheels", "--index-url", lab.patches)
    result = lab.smoke("out", *links, *LOADING, "--via", "env", "--via-python", sys.executable)
    check = result.checks["libraries"]
    assert (check["status"], result.json["evidence"]) == ("passed", "lowered")
    assert check["packages"] == {"nvidia-cudnn-cu12": "9.10.2"}
    assert "2 files load" in check["detail"]


@pytest.fixture
def cards(tmp_path, monkeypatch):
    """A stand-in for the driver, and one for nvidia-smi that prints these lines."""
    StandInDriver(tmp_path / "driver", monkeypatch)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)

    def show(*lines):
        script = "#!/bin/sh\n" + "".join(f"echo {json.dumps(line)}\n" for line in lines)
        write(tmp_path / "bin/nvidia-smi", script).chmod(0o755)

    return show


def recognized(jax="0.7.2"):
    catalog = load_catalog()
    names = ("jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda12-pjrt")
    versions = dict.fromkeys(names, Version(jax))
    native = [p for p in catalog.platforms if p.runs_natively_on(Host.current())]
    return Smoker(catalog, None, None)._recognize(versions, native).platform.name


@pytest.mark.parametrize("card", ["Tesla V100-SXM2-32GB, 7.0", "GeForce GTX 970, 5.2"])
def test_an_old_gpu_is_led_to_the_legacy_platform(cards, card):
    cards(card)
    for platform in ("linux-cuda12", "linux-cuda13"):
        with pytest.raises(MachineLacks) as refusal:
            has_device(platform)
        assert "--platform linux-legacy-cuda12" in refusal.value.remedy
    assert has_device("linux-legacy-cuda12")
    assert recognized() == recognized("0.5.3") == "linux-legacy-cuda12"


@pytest.mark.parametrize(
    "lines", [["Tesla T4, 7.5"], ["B200, 10.0"], ["P100, 6.0", "A100, 8.0"], ["Card, [N/A]"]]
)
def test_any_other_gpu_is_accepted(cards, lines):
    cards(*lines)
    assert has_device("linux-cuda12")
    assert recognized() == "linux-cuda12"


def test_the_old_glibc_is_not_taken_for_the_gpu(cards, tmp_path):
    cards("A100, 8.0")
    recipe = recipe_of("linux-glibc217-cuda12")
    emulated = runner_for(recipe, Host.current())
    assert (type(emulated), emulated.capabilities.has_device) == (OldGlibc, False)
    write(tmp_path / "bin/getconf", "#!/bin/sh\necho glibc 2.17\n").chmod(0o755)
    real = runner_for(recipe, Host.current())
    seen = real.capabilities
    assert (type(real), seen.has_device, seen.evidence) == (Local, True, "hardware")
