"""Asking a GPU's driver. No GPU is used: the driver, nvidia-smi and jax are stand-ins."""

import json
import os
import sys
from pathlib import Path

import pytest

from jaxbuild.checking.runners import this_machine
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.support.errors import MachineLacks
from jaxbuild.support.host import Host
from jaxbuild.target import devices
from tests.helpers.demo import write
from tests.helpers.gpu_driver import StandInDriver
from tests.helpers.lab import ALL_PASS
from tests.workflows.test_smoke import stored

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is a Linux library"),
    pytest.mark.needs("cc"),
]
VIA = ("--via", "env", "--via-python", sys.executable)


@pytest.fixture
def driver(tmp_path, monkeypatch):
    return StandInDriver(tmp_path / "driver", monkeypatch)


@pytest.fixture
def listed(tmp_path, monkeypatch):
    """The vendors' tools list a GPU."""
    for tool in ("nvidia-smi", "rocminfo"):
        write(tmp_path / "bin" / tool, "#!/bin/sh\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)


def recipe_of(platform):
    catalog = load_catalog()
    return catalog.recipes_for(catalog.platform(platform))[-1]


def has_device(platform):
    return this_machine(recipe_of(platform), Host.current()).has_device


def inline(value):
    if not isinstance(value, dict):
        return json.dumps(value)
    pairs = [f"{key} = {inline(item)}" for key, item in value.items()]
    return "{" + ", ".join(pairs) + "}"


def cuda_table():
    """linux-cuda12's device, for the lab's recipe."""
    device = recipe_of("linux-cuda12").checks.device
    return "device = " + inline(device.model_dump(mode="json", exclude_unset=True))


@pytest.mark.parametrize(
    ("platform", "answers", "cure"),
    [
        ("linux-cuda13", {"version": 12080}, "driver 580"),
        ("linux-cuda12", {"version": 11080}, "driver 525"),
        ("linux-cuda12", {"start": 803}, "Restart the machine"),
        ("linux-cuda12", {"start": 100}, "--gres"),
        ("linux-cuda12", {"start": 34}, "stubs"),
        ("linux-cuda12", {"start": 999}, "nvidia-smi"),
        ("linux-cuda12", {"start": "crash"}, "nvidia-smi"),
        ("linux-cuda12", {"count": 0}, "--gres"),
        ("linux-cuda12", {"first_context": 46}, "one process at a time"),
        ("linux-cuda12", {"first_context": 2}, "memory is full"),
        ("linux-rocm7", {"version": 60443482}, "Install ROCm 7"),
        ("linux-rocm7", {"start": 100}, "/dev/kfd"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_refused_until_it_is_hidden(
    driver, listed, monkeypatch, platform, answers, cure
):
    driver.answers(**answers)
    with pytest.raises(MachineLacks) as refusal:
        has_device(platform)
    assert not isinstance(refusal.value, devices.CannotRun)
    assert cure in refusal.value.remedy
    monkeypatch.setenv(*refusal.value.remedy.split()[-1].rstrip(".").split("="))
    assert not has_device(platform)


@pytest.mark.parametrize(
    ("platform", "answers"),
    [
        ("linux-cuda12", {"version": 12000}),
        ("linux-cuda11", {"version": 13000}),
        ("linux-cuda13", {"count": 2, "first_context": 46}),
        ("linux-cuda13", {"allocate": 2}),
        ("linux-rocm7", {}),
    ],
)
def test_a_gpu_that_may_work_is_found_by_its_driver_alone(driver, platform, answers):
    """As under WSL2, where there is no device file and nvidia-smi may not be on PATH."""
    driver.answers(**answers)
    assert has_device(platform)


def test_a_driver_with_no_gpu_is_no_fault(driver):
    driver.answers(start=100)
    device = recipe_of("linux-cuda12").checks.device.model_dump(mode="json")
    assert not devices.has_usable({**device, "paths": [], "command": []})


def test_only_nvidias_library_must_be_found(listed):
    cuda, rocm = (
        recipe_of(platform).checks.device.model_dump(mode="json")
        for platform in ("linux-cuda12", "linux-rocm7")
    )
    cuda["driver"]["libraries"] = rocm["driver"]["libraries"] = ["libabsent.so.1"]
    with pytest.raises(MachineLacks, match="libabsent") as refusal:
        devices.has_usable(cuda)
    assert "--nv" in refusal.value.remedy
    assert devices.has_usable(rocm)


def test_every_cuda_recipe_asks_for_a_driver_of_its_own_cuda():
    recipes = [recipe for recipe in load_catalog().recipes if "cuda" in recipe.platform.name]
    assert recipes
    for recipe in recipes:
        major = int(recipe.platform.name[-2:])
        assert recipe.checks.device.driver.least_version == major * 1000, recipe.platform


@pytest.mark.slow
@pytest.mark.parametrize("where", [(), VIA], ids=["here", "via"])
def test_a_bad_driver_records_nothing_and_its_remedy_works(lab, driver, listed, monkeypatch, where):
    lab.recipe(checks=cuda_table())
    lab.build("--no-smoke")
    before = stored(lab)
    driver.answers(start=803)
    result = lab.smoke("out", *where)
    assert (result.code, "CUDA_VISIBLE_DEVICES=-1" in result.err) == (3, True)
    assert stored(lab) == before
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    result = lab.smoke("out", *where)
    assert (result.code, result.json["evidence"]) == (0, "compiled")


@pytest.mark.slow
def test_a_failure_counts_only_if_the_gpu_still_has_memory(lab, driver):
    lab.recipe("for name in ORDER['reports']: report(name, 'failed')", checks=cuda_table())
    driver.answers(allocate=2)
    result = lab.smoke()
    assert (result.code, "memory is full" in result.err) == (3, True)
    driver.answers(allocate=0)
    assert lab.smoke().code == 1


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "status"), [("gpu", "passed"), ("cpu", "not-run")])
def test_a_script_does_not_pass_on_the_cpu_in_the_gpus_name(lab, driver, backend, status):
    lab.recipe(checks=cuda_table())
    wheel = lab.wheel({"jax.py": f"default_backend = lambda: {backend!r}"})
    result = lab.smoke(wheel, "--check", write(Path("model.py"), "import jax"))
    assert result.checks["check:model"]["status"] == status
    assert result.checks["solve"]["status"] == "passed"


@pytest.mark.slow
@pytest.mark.parametrize("where", [(), VIA], ids=["here", "via"])
def test_the_flag_that_names_the_toolkit_reaches_a_probe_alone(lab, monkeypatch, where):
    kept = '--xla_gpu_cuda_data_dir="/opt/my cuda"'
    monkeypatch.setenv("XLA_FLAGS", f"--xla_before=1 {kept} --xla_after")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    lab.recipe(f"{ALL_PASS}\nreport('own', detail=os.getenv('XLA_FLAGS'))", checks=cuda_table())
    assert lab.smoke(lab.wheel(), *where).checks["own"]["detail"] == kept
