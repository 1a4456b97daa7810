"""The main job on upstream's real wheels, installed as a user would."""

import ast
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from uv import find_uv_bin

from jaxbuild.formats.report import KERNELS
from tests.helpers.commands import current_cache
from tests.helpers.wheels import members_of

pytestmark = pytest.mark.registry
linux_only = pytest.mark.skipif(
    sysconfig.get_platform() != "linux-x86_64", reason="installs Linux x86-64 wheels"
)
ROOT = Path(__file__).parents[2]
OLD_WINDOWS = ("wheel", "--platform", "win-cpu", "--jax", "0.4.13", "--python", "3.11")


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def new_environment(folder):
    call(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def pip(python, *arguments):
    return call(sys.executable, "-m", "pip", "--python", python, *arguments, "--no-compile")


def uv(python, *arguments):
    return call(find_uv_bin(), "pip", *arguments, "--python", python)


def installed(python):
    return {p["name"]: p["version"] for p in json.loads(uv(python, "list", "--format=json"))}


def wanted(folder):
    return {
        w["name"]: w["version"] for w in json.loads((folder / "report.json").read_text())["wheels"]
    }


@pytest.mark.quick
def test_the_default_build_passes_on_this_machine_and_then_offline(jaxbuild):
    report = jaxbuild("wheel", "--json").json
    checks = {check["name"]: (check["status"], check["evidence"]) for check in report["checks"]}
    for name in (*KERNELS, "known-bugs", "patch:cusparse-gtsv"):
        assert checks[name] == ("passed", "hardware")
    again = jaxbuild("wheel", "--json", "--offline", "--require", "hardware").json
    assert (again["status"], again["wheels"]) == ("passed", report["wheels"])


@linux_only
@pytest.mark.parametrize("install", [pip, uv])
@pytest.mark.parametrize("stock", [[], ["jax==0.7.2"]], ids=["empty", "stock"])
def test_the_printed_line_installs_the_patched_set(jaxbuild, tmp_path, install, stock):
    out = tmp_path / "my sét"
    line = jaxbuild("wheel", "--jax", "0.7.2", "--no-smoke", "--out", out).out.splitlines()[-1]
    python = new_environment(tmp_path / "env")
    if stock:
        uv(python, "install", *stock)
    install(python, *shlex.split(line)[1:])
    assert wanted(out).items() <= installed(python).items()
    assert "+jb." in installed(python)["jax"]
    # The files do the same from another folder, and keep the set from a later upgrade.
    install(python, "install", "--upgrade", "-r", out / "requirements.txt")
    install(python, "install", "--upgrade", "-c", out / "constraints.txt", "-f", out, "jax")
    assert wanted(out).items() <= installed(python).items()


@linux_only
def test_the_cuda_set_installs_together_and_keeps_small_systems_from_cusparse(jaxbuild, tmp_path):
    out = tmp_path / "set"
    jaxbuild("wheel", "--platform", "linux-cuda12", "--jax", "0.7.2", "--no-smoke", "--out", out)
    assert len(wanted(out)) == 4
    # Resolved but not installed: NVIDIA's libraries are gigabytes.
    resolved = uv(sys.executable, "compile", out / "requirements.txt")
    assert "nvidia-cusparse-cu12==" in resolved
    python = new_environment(tmp_path / "env")
    pip(python, "install", "-f", out, *(f"{n}=={v}" for n, v in wanted(out).items()))
    uv(python, "check")
    lower = (
        "import jax, numpy as np\n"
        "for m in (2, 3):\n"
        "    d = np.ones(m, 'f4')\n"
        "    traced = jax.jit(jax.lax.linalg.tridiagonal_solve).trace(d, d, d, d[:, None])\n"
        "    print('gtsv' in traced.lower(lowering_platforms=('cuda',)).as_text())"
    )
    only_cpu = os.environ | {"JAX_PLATFORMS": "cpu"}
    assert call(python, "-c", lower, env=only_cpu).split() == ["False", "True"]


def test_old_windows_gets_jax_from_its_sdist_and_three_sites_fixed(jaxbuild, fetcher):
    report = jaxbuild(*OLD_WINDOWS, "--no-smoke", "--out", "set", "--json").json
    jax, jaxlib = report["wheels"]
    assert (jax["route"], jaxlib["route"]) == ("sdist", "repack")
    stock = current_cache().find(jaxlib["inputs"][0]["sha256"], jaxlib["inputs"][0]["file"])

    def typed_arrays(wheel):
        [source] = (d for name, d in members_of(wheel).items() if name.endswith("/gpu_solver.py"))
        return ast.unparse(ast.parse(source)).count("dtype=np.int64")

    assert typed_arrays(Path("set", jaxlib["file"])) == typed_arrays(stock) + 3


@linux_only
def test_an_installed_jaxbuild_gives_the_same_bytes_under_another_umask(
    jaxbuild, fetcher, tmp_path
):
    first = jaxbuild(*OLD_WINDOWS, "--no-smoke", "--json").json["wheels"]
    links = tmp_path / "links"  # The same inputs, without downloading them again.
    links.mkdir()
    for source in (source for wheel in first for source in wheel["inputs"]):
        shutil.copy(current_cache().find(source["sha256"], source["file"]), links)
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "built", ROOT)
    python = new_environment(tmp_path / "env")
    uv(python, "install", *tmp_path.glob("built/*.whl"))
    environment = os.environ | {"JAXBUILD_CACHE": str(tmp_path / "empty cache"), "TZ": "Asia/Tokyo"}
    environment |= {"PIP_NO_INDEX": "1", "LC_ALL": "C"}
    command = (python.with_name("jaxbuild"), *OLD_WINDOWS, "--no-smoke", "--json")
    output = call(*command, "--find-links", links, env=environment, umask=0o077)
    assert [w["sha256"] for w in json.loads(output)["wheels"]] == [w["sha256"] for w in first]
