import re
import shutil
import subprocess
import sys
import sysconfig

import pytest
import yaml
from packaging.version import Version

from jaxbuild.formats.catalog.loading import load_catalog
from tests.helpers.environments import installer_for
from tests.workflows.ci.stand_in_actions import ROOT, expand, should_run

WORKFLOWS = ROOT / ".github/workflows"


def lint(*command, cwd=ROOT):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.registry
@pytest.mark.skipif(sys.platform != "linux", reason="one system is enough")
def test_actionlint_accepts_the_workflows_and_the_manuals_callers(fetcher, tmp_path):
    programs = installer_for(fetcher).conda(["actionlint", "shellcheck"]) / "bin"
    shutil.copytree(ROOT / ".github", tmp_path / ".github")
    (tmp_path / ".git").mkdir()
    examples = re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/workflows.md").read_text("utf-8"))
    assert examples
    for number, example in enumerate(examples):
        # Only for a local workflow does actionlint check the inputs.
        local = re.sub(r"OWNER/jaxbuild(\S+)@\S+", r".\1", example)
        (tmp_path / f".github/workflows/example-{number}.yml").write_text(local)
    lint(programs / "actionlint", "-shellcheck", programs / "shellcheck", cwd=tmp_path)


def test_zizmor_finds_nothing():
    zizmor = shutil.which("zizmor", path=sysconfig.get_path("scripts"))
    lint(zizmor, "--offline", "--strict-collection", ROOT / ".github")


def test_a_build_that_runs_out_of_time_saves_the_cache_that_a_rerun_restores():
    job = yaml.safe_load((WORKFLOWS / "build.yml").read_text())["jobs"]["build"]
    restore, save = (step for step in job["steps"] if "actions/cache/" in step.get("uses", ""))
    (build,) = (step for step in job["steps"] if "jaxbuild wheel" in step.get("run", ""))
    assert "timeout-minutes" in build and not re.search(r"(?<!exec )jaxbuild ", build["run"])
    assert should_run(save, {"steps": {restore["id"]: {"outcome": "success"}}}, failed=True)
    assert restore["with"]["path"] == save["with"]["path"] == "${{ runner.temp }}/bazel-cache"
    assert "format('{0}/bazel-cache', runner.temp)" in build["env"]["DISK_CACHE"]
    assert "run_attempt" in restore["with"]["key"]
    assert restore["with"]["key"].startswith(restore["with"]["restore-keys"].splitlines()[0])


def test_the_windows_runner_gets_the_versions_that_the_recipes_ask_for():
    script = (ROOT / ".github/toolchains/win-cuda12.ps1").read_text()
    patterns = {"msvc": r"Component\.VC\.(14\.\d+)", "cuda": r"Cuda = '(.*)'"}
    patterns["cudnn"] = r"Cudnn = '(.*)'"
    catalog = load_catalog((), ())
    for recipe in catalog.recipes_for(catalog.platform("win-cuda12")):
        for kit, pattern in patterns.items():
            assert Version(re.search(pattern, script)[1]) in getattr(recipe.source.machine, kit)


@pytest.mark.parametrize(
    ("platform", "environment", "expected"),
    [
        ("linux-aarch64-jetson-cuda12", "github-hosted", True),
        ("linux-aarch64-jetson-cuda12", "self-hosted", False),
        ("linux-noavx-cpu", "github-hosted", False),
    ],
)
def test_a_hosted_runner_compiles_for_a_jetson_in_a_container(platform, environment, expected):
    steps = yaml.safe_load((WORKFLOWS / "build.yml").read_text())["jobs"]["build"]["steps"]
    (build,) = (step for step in steps if step.get("id") == "build")
    runner = {"os": "Linux", "environment": environment}
    context = {"matrix": {"platform": platform, "compiles": True}, "runner": runner}
    assert bool(expand(build["env"]["IN_CONTAINER"], context)) == expected


def test_the_canary_analyzes_a_pinned_source_of_each_era_on_each_system():
    workflow = yaml.safe_load((WORKFLOWS / "canary.yml").read_text())
    matrix, catalog = workflow["jobs"]["analyze"]["strategy"]["matrix"], load_catalog()
    jobs = [{"platform": p, "build": b} for p in matrix["platform"] for b in matrix["build"]]
    covered = set()
    for job in jobs + matrix["include"]:
        platform, version = catalog.platform(job["platform"]), Version(job["build"]["jax"])
        source = catalog.recipe_for(platform, version).source
        assert source.tree_for(version), job
        covered.add((platform.os, source.era_for(version).name))
    assert covered == {(os, era.name) for os in ("linux", "mac", "win") for era in source.eras}

    _, *whole = workflow[True]["workflow_dispatch"]["inputs"]["platform"]["options"]
    catalog = load_catalog([WORKFLOWS.parents[1] / workflow["jobs"]["compile"]["with"]["recipes"]])
    recipes = [catalog.recipes_for(catalog.platform(name))[0] for name in whole]
    assert all(any(map(recipe.builds_always, recipe.wheels)) for recipe in recipes)


def test_a_self_hosted_runner_uses_its_own_python(tmp_path):
    action = yaml.safe_load((WORKFLOWS.parent / "actions/install-jaxbuild/action.yml").read_text())
    files = {name: str(tmp_path / name) for name in ("GITHUB_PATH", "GITHUB_OUTPUT")}
    # A stand-in for Python, of which only the one named python3.11 is new enough.
    for name, code in (("python3", 1), ("python3.11", 0)):
        (tmp_path / name).write_text(
            f'#!/bin/sh\necho {name} "$1" >> {tmp_path}/log\nexit {code}\n'
        )
        (tmp_path / name).chmod(0o755)
    env = {**files, "PATH": str(tmp_path), "RUNNER_TEMP": "/temp"}
    subprocess.run(["/bin/bash", "-ec", action["runs"]["steps"][0]["run"]], env=env, check=True)
    assert (tmp_path / "log").read_text().endswith("python3.11 -m\n")
    assert (tmp_path / "GITHUB_PATH").read_text() == "/temp/jaxbuild-python/bin\n"
    assert (tmp_path / "GITHUB_OUTPUT").read_text() == "found=yes\n"
