"""What real releases compute once the catalogue has patched them. The cases are in cases/."""

import json
from pathlib import Path

import pytest
from packaging.version import Version

from jaxbuild.checking.runners import runner_for
from jaxbuild.checking.testbeds import Testbed
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.set_folder import read_set
from jaxbuild.formats.wheel_set import WheelFile, WheelSet
from jaxbuild.support.files import sha256_of
from jaxbuild.support.host import Host, Python
from jaxbuild.workflows.pipeline import run_jobs

CASES = Path(__file__).parent / "cases"
HOST = Host.current()
CATALOG = load_catalog()

pytestmark = [
    pytest.mark.registry,
    pytest.mark.skipif(
        not CATALOG.platform("linux-cpu").runs_natively_on(HOST), reason="runs Linux x86-64 wheels"
    ),
]


@pytest.fixture
def passed_cases(jaxbuild, context, tmp_path):
    """Builds a set, runs one script of cases in it, and gives the names if none of them failed."""

    def run(script, platform, release, python="3.11"):
        request = ("--platform", platform, "--jax", release, "--python", python)
        built = jaxbuild("wheel", *request, "--no-smoke", "--out", tmp_path / "set")
        assert built.code == 0, built.err
        recipe = CATALOG.recipe_for(CATALOG.platform(platform), Version(release))
        wheels = tuple(WheelFile(path, sha256_of(path)) for path in read_set(tmp_path / "set")[1])
        wheel_set = WheelSet(recipe, Version(release), Python.parse(python), wheels)
        runner = runner_for(recipe, HOST)
        bed = Testbed(wheel_set, runner.capabilities)
        job = bed.job("cases", CASES / script, PYTHONDONTWRITEBYTECODE="1")
        finished = run_jobs([job], bed, runner, context).results["cases"]
        assert finished.ok, finished.tail
        failures = json.loads(finished.tail.splitlines()[-1])
        assert not any(failures.values()), "\n".join(filter(None, failures.values()))
        return set(failures)

    return run


@pytest.mark.parametrize(
    ("release", "python", "newest_case"),
    [
        pytest.param("0.4.13", "3.11", "zero_and_tiny_pivots", marks=pytest.mark.optin),
        ("0.4.23", "3.11", "vmap"),
        ("0.7.2", "3.11", "gradient_at_a_zero_pivot"),
        ("0.10.2", "3.11", "perturb_singular_stays_upstreams"),
        pytest.param("0.12.1", "3.13", "perturb_singular_stays_upstreams", marks=pytest.mark.optin),
    ],
)
def test_small_tridiagonal_systems_match_numpy(passed_cases, release, python, newest_case):
    assert newest_case in passed_cases("tridiagonal.py", "linux-cpu", release, python)


@pytest.mark.optin
@pytest.mark.parametrize(
    ("release", "python"),
    [
        pytest.param("0.9.1", "3.11", marks=pytest.mark.optin),
        ("0.10.2", "3.11"),
        pytest.param("0.11.0", "3.12", marks=pytest.mark.optin),
    ],
)
def test_every_compilation_for_the_cpu_gets_the_safe_fusions(passed_cases, release, python):
    cases = passed_cases("reduce_fusion.py", "linux-cpu", release, python)
    assert "a_compiler_option_wins" in cases


@pytest.mark.optin
@pytest.mark.parametrize(
    ("release", "python"),
    [
        pytest.param("0.6.2", "3.11", marks=pytest.mark.optin),
        ("0.10.2", "3.11"),
        pytest.param("0.12.1", "3.12", marks=pytest.mark.optin),
    ],
)
def test_iree_factors_and_solves_with_every_option(passed_cases, release, python):
    cases = passed_cases("iree_linalg.py", "linux-iree", release, python)
    assert "triangular_solve_with_every_real_option" in cases


@pytest.mark.needs("unshare")
@pytest.mark.parametrize(
    "release",
    [
        pytest.param("0.5.1", marks=pytest.mark.optin),
        "0.7.2",
        pytest.param("0.8.0", marks=pytest.mark.optin),
    ],
)
@pytest.mark.libtpu
def test_libtpu_compiles_unit_attributes_and_the_module_is_unchanged(passed_cases, release):
    assert "on_an_argument" in passed_cases("unit_attributes.py", "linux-tpu", release)
