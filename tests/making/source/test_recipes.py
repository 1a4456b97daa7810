"""The plans of the shipped source recipes. These tests have no network, and an empty cache."""

import re
import subprocess
import tarfile

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.request import Request
from jaxbuild.making.planner import plan_for
from jaxbuild.making.sdist import SdistRoute
from jaxbuild.support.host import Host
from jaxbuild.tools.wheels.wheel import Wheel, requirements_in
from tests.helpers.commands import current_cache


@pytest.fixture
def plan(jaxbuild, monkeypatch):
    def refuse(*_, **__):
        raise AssertionError("planning started a process")

    def plan(*arguments):
        monkeypatch.setattr(subprocess, "Popen", refuse)
        result = jaxbuild("wheel", "--dry-run", "--json", "--offline", "--platform", *arguments)
        assert result.code == 0, result.out
        return {wheel["name"]: wheel for wheel in result.json["wheels"]}

    return plan


def test_win_cuda12_repeats_the_attested_build(plan):
    wheels = plan("win-cuda12", "--python", "3.11")

    jaxlib, source = wheels["jaxlib"], wheels["jaxlib"]["source"]
    assert jaxlib["version"].startswith("0.4.11+jb.")
    assert jaxlib["file"].endswith("-cp311-cp311-win_amd64.whl")
    assert source["repositories"] == {
        "jax": "https://github.com/jax-ml/jax@48ad9a6f3e72f19f5b86f3bb014587e6bc6c0c4c",
        "triton": "https://github.com/cloudhan/triton@8ecb6c9cd198d1322f1c0d52ac49d7a8486bd735",
    }
    assert source["bazel"] == "5.1.1"
    assert jaxlib["command"][:2] == ["{python}", "build/build.py"]
    assert set(jaxlib["command"]) >= {
        "--enable_cuda",
        "--cuda_version=12.1",
        "--cudnn_version=8.9.1",
        "--cuda_path={cuda}",
        "--cudnn_path={cudnn}",
        "--python_bin_path={python}",
        "--bazel_startup_options=--output_user_root={output_root}",
    }
    assert set(source["bazelrc"]) >= {
        "build --features=compiler_param_file",
        "build --copt=/d2ReducedOptimizeHugeFunctions",
        "build --host_copt=/d2ReducedOptimizeHugeFunctions",
        "build --copt=/DTF_COMPILE_LIBRARY",
        "build --copt=/arch:AVX",
        "build --copt=/arch:AVX2",
        "build --action_env=NVCC_PREPEND_FLAGS=--use-local-env",
    }
    assert source["needs"]["msvc"].endswith("<14.40")
    assert "numpy==1.23.5" in source["packages"]
    assert (wheels["jax"]["route"], jaxlib["route"]) == ("sdist", "source")
    assert "source-set-pins" in wheels["jax"]["patches"]


def test_win_cuda12_0_4_13_takes_the_forks_of_jax_and_xla(plan):
    assert plan("win-cuda12", "--jax", "0.4.13")["jaxlib"]["source"]["repositories"] == {
        "jax": "https://github.com/cloudhan/jax@f990335a4a21ead85c3e631af90d4619ab79b4a8",
        "xla": "https://github.com/cloudhan/xla@829c7321bd103cb6bfbdc11d52171aba9a1056f7",
    }


@pytest.mark.parametrize("platform", ["win-cpu", "win-cuda11"])
@pytest.mark.parametrize("release", ["0.3.5", "0.3.7", "0.3.10"])
def test_each_0_3_release_gets_the_patches_for_its_own_faults(plan, platform, release):
    jaxlib = plan(platform, "--jax", release)["jaxlib"]

    assert "int64-arange" in jaxlib["patches"]
    assert ("dirent-shim" in jaxlib["patches"]) == (release == "0.3.10")
    assert ("--cuda_version=11.1" in jaxlib["command"]) == (platform == "win-cuda11")


def test_the_least_cpu_baseline_drops_avx_on_windows(plan):
    jaxlib = plan("win-cuda12", "--cpu-baseline", "default")["jaxlib"]

    assert "--target_cpu_features=default" in jaxlib["command"]
    assert not any("AVX" in line for line in jaxlib["source"]["bazelrc"])


def test_the_dry_run_shows_people_the_whole_plan(jaxbuild):
    out = jaxbuild("wheel", "--platform", "win-cuda12", "--dry-run").out

    for text in ("cloudhan/triton@8ecb6c9c", "5.1.1", "/arch:AVX2", "--cudnn_version=8.9.1"):
        assert text in out


@pytest.mark.skipif(Host.current().os == "win", reason="it is about other systems")
def test_win_cuda12_elsewhere_gives_the_ways_on_and_downloads_nothing(jaxbuild, fetcher, tmp_path):
    result = jaxbuild("wheel", "--platform", "win-cuda12")

    assert result.code == 3
    assert all(way in result.err for way in ("Windows machine", "runner", "win-cuda13", "WSL2"))
    assert result.err.index("--jax 0.4.11 --prebuilt") < result.err.index("Windows machine")
    assert not (current_cache().root / "partial").exists() and not (tmp_path / "root").exists()


def test_another_release_is_told_what_does_exist(jaxbuild):
    result = jaxbuild("wheel", "--platform", "win-cuda12", "--jax", "0.7.2", "--dry-run")

    assert result.code == 2
    assert all(text in result.err for text in ("0.4.11", "0.4.13", "win-cuda13"))


def test_no_recipe_that_compiles_jaxlib_claims_to_be_tested():
    compiling = [r for r in load_catalog().recipes if any(map(r.builds_always, r.wheels))]

    assert len(compiling) >= 6
    assert {recipe.proof.level for recipe in compiling} == {"attested", "experimental"}


@pytest.mark.registry
@pytest.mark.parametrize("release", ["0.3.5", "0.3.7", "0.3.10", "0.4.11", "0.4.13"])
def test_the_sets_jax_bounds_jaxlib_to_its_release_and_accepts_our_label(release, fetcher):
    catalog = load_catalog()
    request = Request(catalog.platform("win-cuda12" if release > "0.4" else "win-cuda11"), release)
    plan = plan_for(request, catalog, fetcher, current_cache(), Host.current())
    jax, jaxlib = plan.wheels
    with current_cache().scratch() as scratch:
        inputs = fetcher.fetch_all(jax.inputs)
        SdistRoute().write(jax, inputs, scratch / jax.file, plan.python, current_cache())
        with Wheel(scratch / jax.file) as wheel:
            requirements = list(map(Requirement, requirements_in(wheel.metadata)))

    (pin,) = [requirement for requirement in requirements if requirement.name == "jaxlib"]
    assert not pin.marker and jaxlib.version in pin.specifier and "0.4.12" not in pin.specifier


@pytest.mark.registry
@pytest.mark.parametrize("release", ["0.3.5", "0.3.7", "0.3.10", "0.4.11"])
def test_the_checks_ask_for_the_cuda_backend_by_the_name_that_the_release_has(release, fetcher):
    platform = Platform.parse("win-cuda12" if release > "0.4" else "win-cuda11")
    recipe = load_catalog().recipe_for(platform, Version(release))
    (pin,) = (pin for pin in recipe.wheels["jax"].files if f"-{release}." in pin.file)
    with tarfile.open(fetcher.fetch(Artifact.pinned(pin))) as sdist:
        bridges = (sdist.extractfile(m).read() for m in sdist if m.name.endswith("/xla_bridge.py"))
        names = re.findall(r"register_backend_factory\(\s*.(\w+)", b"".join(bridges).decode())

    probe = recipe.checks.probes_for(platform, Version(release), device=True)["device"]

    assert probe.options["backend"] in set(names) - {"cpu"}
    assert recipe.checks.env_with_device["JAX_PLATFORMS"] == f"{probe.options['backend']},cpu"
