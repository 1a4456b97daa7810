"""Kits, --via and --with on upstream's real wheels."""

import json
import shlex
import subprocess
import sys
import sysconfig
import venv

import pytest
from packaging.version import Version

from jaxbuild.checking.runners import Wine, load_isolation
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.report import KERNELS
from jaxbuild.support.host import Host, Python
from jaxbuild.target.devices import namespace_command
from tests.helpers.demo import write
from tests.helpers.kits import run_kit, with_checks

pytestmark = [
    pytest.mark.registry,
    pytest.mark.skipif(sysconfig.get_platform() != "linux-x86_64", reason="from Linux x86-64"),
]


@pytest.fixture
def run(jaxbuild):
    """Runs a command that must pass."""

    def run(*arguments):
        result = with_checks(jaxbuild(*arguments, "--json"))
        assert result.code == 0, result.out + result.err
        return result

    return run


@pytest.fixture
def kit_of(run, tmp_path):
    """Builds the set `set` without running it, and packs it."""

    def kit_of(platform, release, *more, python=()):
        run(
            "wheel", "--platform", platform, "--jax", release, *python, "--no-smoke", "--out", "set"
        )
        run("kit", "set", "--out", "the kit", *more)
        return tmp_path / "the kit"

    return kit_of


@pytest.fixture
def sealed():
    """The words before a command that is to have no network and no variables but PATH."""
    if not (namespace := namespace_command()):
        pytest.skip("no network namespace can be made here")
    return [*namespace, "env", "--ignore-environment", "PATH=/usr/bin:/bin"]


@pytest.fixture
def bare_python(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    return tmp_path / "bare/bin/python"


def evidence_of_kernels(result):
    return {(result.checks[name]["status"], result.checks[name]["evidence"]) for name in KERNELS}


@pytest.mark.needs("unshare")
def test_a_kit_passes_with_no_network_and_a_bare_python(run, kit_of, sealed, bare_python):
    kit = kit_of("linux-cpu", "0.7.2")
    ran = run_kit(kit, python=[*sealed, bare_python])
    assert ran.code == 0, ran.out + ran.err
    graded = run("smoke", "set", "--results", kit / "results.json", "--require", "hardware")
    assert evidence_of_kernels(graded) == {("passed", "hardware")}
    assert json.loads((kit.parent / "set/report.json").read_text())["evidence"] == "hardware"


@pytest.mark.optin
@pytest.mark.needs("unshare")
def test_a_small_kit_runs_in_a_python_that_has_the_stock_wheels(
    run, kit_of, sealed, bare_python, tmp_path
):
    kit = kit_of("linux-cpu", "0.7.2", "--changed-only", "--conformance", "quick")
    assert sum(path.stat().st_size for path in kit.glob("wheels/*")) < 5e6
    assert "have the set's jaxlib" in run_kit(kit, python=[*sealed, bare_python]).err
    install = [sys.executable, "-m", "uv", "pip", "install", "--python", bare_python]
    run("kit", "set", "--out", "whole")
    subprocess.run([*install, "-r", tmp_path / "whole/requirements.txt"], check=True)
    subprocess.run([*install, "absl-py"], check=True)  # The conformance cases need it.
    ran = run_kit(kit, python=[*sealed, bare_python])
    assert ran.code == 0, ran.out + ran.err
    graded = run("smoke", "set", "--results", kit / "results.json", "--require", "hardware")
    assert graded.checks["conformance"]["status"] == "passed"
    assert graded.checks["numerics"]["status"] == "passed"


@pytest.mark.optin
@pytest.mark.needs("unshare")
@pytest.mark.libtpu
def test_a_tpu_kit_compiles_with_the_real_libtpu(run, kit_of, sealed, bare_python):
    kit = kit_of("linux-tpu", "0.7.2")
    settings = [f"{name}={value}" for name, value in load_isolation()["libtpu"]["env"].items()]
    ran = run_kit(kit, python=[*sealed, *settings, bare_python])
    assert ran.code == 0, ran.out + ran.err
    graded = run("smoke", "set", "--results", kit / "results.json")
    assert evidence_of_kernels(graded) == {("passed", "compiled")}


@pytest.fixture
def wine(installer):
    """The words before a Windows program, and conda-forge's Python for Windows."""
    catalog = load_catalog()
    recipe = catalog.recipe_for(catalog.platform("win-cpu"), Version("0.4.13"))
    runner = Wine.find(recipe, Host.current())
    settings = [f"{name}={value}" for name, value in runner.variables(installer).items()]
    python = installer.conda_python(Python(3, 11), "win", "x86_64")
    return ["env", *settings, *runner.command], python


@pytest.mark.needs("wine")
@pytest.mark.optin
@pytest.mark.parametrize("how", ["run.py", "--via"])
def test_a_windows_kit_runs_under_wine_and_says_so(run, kit_of, wine, how):
    kit, (command, python) = kit_of("win-cpu", "0.4.13", python=("--python", "3.11")), wine
    if how == "--via":
        graded = run("smoke", "set", "--via", shlex.join(command), "--via-python", python)
    else:
        ran = run_kit(kit, python=[*command, python])
        assert (ran.code, "is emulated (Wine)" in ran.out) == (0, True), ran.out + ran.err
        graded = run("smoke", "set", "--results", kit / "results.json")
    assert evidence_of_kernels(graded) == {("passed", "emulated")}
    assert graded.checks["solve"]["detail"].startswith("Wine")


@pytest.mark.optin
def test_flax_and_a_script_are_tested_beside_an_old_release(run, tmp_path):
    write(
        tmp_path / "model.py",
        "import flax.linen as nn, jax\nx = jax.numpy.ones((2, 3))\n"
        "print(nn.Dense(4).init_with_output(jax.random.PRNGKey(0), x)[0].shape)\n",
    )
    tests = ("--with", "flax", "--check", "model.py")
    checks = run("wheel", "--platform", "linux-cpu", "--jax", "0.4.13", *tests).checks
    assert "imported flax" in checks["with:flax"]["detail"]
    assert "(2, 4)" in checks["check:model"]["detail"]
    print(checks["with:flax"]["detail"])
