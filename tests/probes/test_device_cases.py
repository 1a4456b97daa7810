"""What the recipes ask of a device, with the CPU of a real, patched jax as a stand-in for it."""

import json
import sysconfig

import pytest
from packaging.version import Version

from jaxbuild.checking.grading import findings_in
from jaxbuild.checking.runners import runner_for
from jaxbuild.checking.testbeds import Testbed
from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.patches import fixes_of
from jaxbuild.formats.set_folder import read_set
from jaxbuild.formats.wheel_set import WheelFile, WheelSet
from jaxbuild.support.files import sha256_of
from jaxbuild.support.host import Host, Python
from jaxbuild.tools.known_failures import machine_fault_in
from jaxbuild.workflows.pipeline import run_jobs
from tests.helpers.demo import write

CATALOG = load_catalog()
WITH_A_DEVICE = [recipe for recipe in CATALOG.recipes if "device" in recipe.checks.probes]
WORKLOADS = ("convolution", "fft", "product")
# Each of those recipes has one of these, unless the index has no jaxlib as old as its releases.
RELEASES = {"0.4.13": "3.11", "0.4.25": "3.11", "0.6.2": "3.11", "0.11.2": "3.12", "0.12.1": "3.12"}

on_real_wheels = pytest.mark.skipif(
    sysconfig.get_platform() != "linux-x86_64", reason="runs Linux x86-64 wheels"
)


@pytest.fixture
def in_a_set(jaxbuild, context, tmp_path):
    """Builds a set for the CPU, and gives a function that runs probes in it."""

    def build(release, python="3.11"):
        recipe = 'schema = 1\ninclude = ["linux-cpu"]\npatches = ["gtsv-layout"]'
        write(tmp_path / "recipes" / "linux-cpu.toml", recipe)
        wanted = ("--jax", release, "--python", python, "--recipes", tmp_path / "recipes")
        built = jaxbuild("wheel", "--platform", "linux-cpu", *wanted, "--no-smoke", "--out", "set")
        assert built.code == 0, built.err
        cpu = CATALOG.recipe_for(CATALOG.platform("linux-cpu"), Version(release))
        wheels = tuple(WheelFile(path, sha256_of(path)) for path in read_set(tmp_path / "set")[1])
        runner = runner_for(cpu, Host.current())
        wheel_set = WheelSet(cpu, Version(release), Python.parse(python), wheels)
        bed = Testbed(wheel_set, runner.capabilities)

        def run(probe, **changes):
            probe = probe.model_copy(update=changes)
            job = bed.probe_job("probe", probe)
            result = run_jobs([job], bed, runner, context).results["probe"]
            return findings_in(result, "probe", probe.reports)

        return run

    return build


def device_probe(recipe, release):
    version = Version(release)
    patches = [patch for patch in CATALOG.patches_for(recipe) if patch.edits_for("jax", version)]
    return recipe.checks.probes_for(recipe.platform, version, True, fixes_of(patches))["device"]


def statuses(found):
    return {name: line.status for name, line in found.items()}


HANGS = f"""
import sys, time
sys.path.insert(0, {str(PROBES)!r})
import probe_kernels
probe_kernels._SECONDS_FOR_A_COLLECTIVE = 0.1
probe_kernels.run_on_all = lambda cases: time.sleep(600)
probe_kernels.main()
"""


@on_real_wheels
@pytest.mark.registry
@pytest.mark.parametrize(
    ("release", "python"),
    [
        pytest.param("0.4.23", "3.11"),
        pytest.param("0.12.1", "3.12", marks=pytest.mark.optin),
    ],
)
def test_the_workloads_run_and_two_devices_add_up(in_a_set, tmp_path, release, python):
    run = in_a_set(release, python)
    probe = device_probe(
        CATALOG.recipe_for(CATALOG.platform("linux-cuda12"), Version(release)), release
    )
    assert probe.reports[-4:] == (*WORKLOADS, "collective")
    probe = probe.model_copy(update={"options": probe.options | {"backend": "cpu"}})
    two = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2"}

    found = run(probe, reports=probe.reports[-4:], env=two)
    assert set(statuses(found).values()) == {"passed"}, found
    assert "across 2 " in found["collective"].detail

    assert statuses(run(probe, reports=("collective",))) == {"collective": "not-run"}

    write(tmp_path / "hangs.py", HANGS)
    found = run(probe, reports=("collective",), env=two, script=str(tmp_path / "hangs.py"))
    assert statuses(found) == {"collective": "failed"}
    assert "NCCL_P2P_DISABLE" in machine_fault_in(found["collective"].detail)


def lowered_like_the_device(recipe, release):
    """The cases that the device gets, in a probe that lowers them for it and runs them here."""
    device = device_probe(recipe, release)
    without_it = recipe.checks.probes_for(recipe.platform, Version(release), device=False)
    options = dict(without_it["stand-in"].options) if "stand-in" in without_it else {}
    options |= device.options | {"platform": device.options["backend"]}
    # Where there is a stand-in for the workspace, only the solve is lowered for the device.
    reports = ("tridiagonal",) if options.get("workspace_stand_in") else device.reports[:-1]
    leave_out = tuple(sorted(set(device.leave_out) - {"collective/*"}))
    changes = {"options": options, "reports": reports, "leave_out": leave_out}
    return device.model_copy(update={"script": "probe_lowered.py", **changes})


@on_real_wheels
@pytest.mark.registry
@pytest.mark.optin
@pytest.mark.parametrize("release", RELEASES)
def test_no_recipe_asks_for_a_value_that_its_own_lowering_cannot_give(in_a_set, release):
    run = in_a_set(release, RELEASES[release])
    probes = {}
    for recipe in WITH_A_DEVICE:
        if Version(release) in recipe.releases:
            probe = lowered_like_the_device(recipe, release)
            probes[json.dumps([probe.options, probe.leave_out])] = recipe.platform.name, probe
    assert probes

    for platform, probe in probes.values():
        found = run(probe)
        assert "failed" not in statuses(found).values(), (platform, found)
        assert found["tridiagonal"].status == "passed", (platform, found)


def test_those_releases_reach_every_recipe_that_has_a_published_jaxlib():
    published = [f"0.4.{n}" for n in range(13, 39)] + [
        f"0.{n}.{k}" for n in range(5, 13) for k in range(4)
    ]
    for recipe in WITH_A_DEVICE:
        if any(Version(release) in recipe.releases for release in published):
            assert any(Version(release) in recipe.releases for release in RELEASES), recipe.platform
