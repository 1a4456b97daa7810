"""conda-forge's real jaxlib, on the machines and the releases that upstream does not serve."""

import subprocess
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from jaxbuild.checking import runners
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.making.conda import conda_route, elf_edits
from jaxbuild.support.host import Host, Python
from tests.helpers.demo import write

CATALOG, HOST, PYTHON = load_catalog(), Host.current(), Python(3, 11)
KERNELS = ("solve", "random", "tridiagonal", "cholesky", "gp-gradient")
CXX = ("cxx-locale", "cxx-symbols")

pytestmark = [
    pytest.mark.registry,
    pytest.mark.skipif(str(HOST) != "linux-x86_64", reason="runs Linux x86-64 wheels"),
]


@pytest.fixture
def wheel(jaxbuild):
    def run(platform, release, *more, python="3.11"):
        request = ("--platform", platform, "--jax", release, "--python", python)
        return jaxbuild("wheel", *request, "--json", "--out", "set", *more)

    return run


def outcomes(result, names):
    checks = {check["name"]: check for check in result.json["checks"]}
    return {(checks[name]["status"], checks[name]["evidence"]) for name in names}


@pytest.mark.parametrize(
    "platform",
    [
        "linux-glibc217-cpu",
        pytest.param(
            "linux-noavx-cpu", marks=[pytest.mark.optin, pytest.mark.needs("qemu-x86_64-static")]
        ),
    ],
)
def test_current_jax_passes_on_an_emulated_old_machine(wheel, platform):
    result = wheel(platform, "0.10.2", "--conformance", "none")
    assert result.code == 0, result.out + result.err
    assert outcomes(result, KERNELS + CXX) == {("passed", "emulated")}
    jaxlib = Path("set", result.json["wheels"][1]["file"])
    assert jaxlib.name.endswith("-cp311-cp311-manylinux_2_17_x86_64.whl")
    assert jaxlib.stat().st_size <= 140e6
    with zipfile.ZipFile(jaxlib) as archive:
        info = {name.partition(".dist-info/")[2]: name for name in archive.namelist()}
        assert b"Version 3, 29 June 2007" in archive.read(info["licenses/libstdcxx/GPL-3.0.txt"])
        assert b"/gnu/gcc/gcc-" in archive.read(info["licenses/NOTICE-jaxbuild.txt"])


@pytest.mark.parametrize(
    ("platform", "module", "complaint"),
    [
        ("linux-glibc217-cpu", "_jax", "GLIBC_2."),
        pytest.param(
            "linux-noavx-cpu",
            "cpu_feature_guard as guard; guard.check_cpu_features()",
            "built using AVX",
            marks=pytest.mark.needs("qemu-x86_64-static"),
        ),
    ],
)
def test_upstreams_jaxlib_does_not_load_there(
    fetcher, installer, tmp_path, platform, module, complaint
):
    files = fetcher.indexes.files("jaxlib")
    ending = "-0.10.2-cp311-cp311-manylinux_2_27_x86_64.whl"
    with zipfile.ZipFile(fetcher.fetch(next(f for f in files if f.file.endswith(ending)))) as stock:
        stock.extractall(tmp_path)
    runner = runners.runner_for(
        CATALOG.recipe_for(CATALOG.platform(platform), Version("0.10.2")), HOST
    )
    command = [
        *runner.command,
        runner.executable(PYTHON, installer),
        "-c",
        f"import jaxlib.{module}",
    ]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert complaint in finished.stderr


@pytest.mark.needs("qemu-x86_64-static", "qemu-aarch64-static")
@pytest.mark.parametrize("platform", ["linux-noavx-cpu", "linux-aarch64-cpu"])
def test_the_hosts_choice_of_blas_code_does_not_reach_another_cpu(installer, monkeypatch, platform):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    recipe = CATALOG.recipe_for(CATALOG.platform(platform), Version("0.10.2"))
    runner = runners.runner_for(recipe, HOST)
    script = "import os; assert 'OPENBLAS_CORETYPE' not in os.environ"
    command = [*runner.command, runner.executable(PYTHON, installer), "-c", script]
    assert subprocess.call(command) == 0


def test_a_cpu_with_avx_runs_the_kernels_and_gives_no_evidence(wheel, jaxbuild, monkeypatch):
    monkeypatch.setattr(runners, "_find_qemu", lambda arch: None)
    result = wheel("linux-noavx-cpu", "0.10.2", "--conformance", "none")
    assert result.code == 0, result.out + result.err
    assert result.json["evidence"] == "inspected"
    assert outcomes(result, KERNELS) == {("not-run", None)}
    assert outcomes(result, [f"newer-machine:{name}" for name in KERNELS]) == {
        ("passed", "lowered")
    }
    assert "hardware" not in {check["evidence"] for check in result.json["checks"]}
    assert "qemu-user-static" in result.out
    assert "qemu-user-static" in jaxbuild("doctor", "--platform", "linux-noavx-cpu").out
    assert "float16-without-f16c" in [issue["name"] for issue in result.json["known_issues"]]


def test_from_source_compiles_a_release_that_conda_forge_lacks(wheel):
    refused = wheel("linux-noavx-cpu", "0.5.3", "--dry-run", python="3.13t")
    assert refused.code == 2
    assert "--from-source compiles" in refused.err
    compiled = wheel("linux-noavx-cpu", "0.5.3", "--dry-run", "--from-source", python="3.13t")
    assert [record["route"] for record in compiled.json["wheels"]] == ["repack", "source"]


def test_the_bounds_for_glibc_2_17_end_at_releases_that_have_wheels(fetcher):
    (edit,) = CATALOG.patch("glibc217-bounds").spec.edits
    for bound in map(Requirement, edit.require):
        files = fetcher.indexes.files(bound.name.replace("_", "-"))
        newest = max(bound.specifier.filter(file.version for file in files if file.yanked is None))
        tags = {str(tag) for file in files if file.version == newest for tag in file.tags}
        for abi in ("cp311", "cp312", "cp313"):
            assert f"{abi}-{abi}-manylinux_2_17_x86_64" in tags, bound


@pytest.mark.parametrize(
    ("release", "python"),
    [
        pytest.param("0.2.19", "3.9", marks=pytest.mark.optin),
        pytest.param("0.2.27", "3.9", marks=pytest.mark.optin),
        pytest.param("0.3.15", "3.10", marks=pytest.mark.optin),
        ("0.4.12", "3.10"),
    ],
)
def test_a_deleted_release_passes_with_its_bounds(wheel, release, python):
    result = wheel("linux-cpu", release, "--conformance", "none", python=python)
    assert result.code == 0, result.out + result.err
    patches = ("patch:numpy-bound", "patch:scipy-bound")
    assert outcomes(result, KERNELS + CXX + patches) == {("passed", "hardware")}


@pytest.mark.optin
@pytest.mark.parametrize(
    ("edit", "check"),
    [("_weaken_unique_symbols", "cxx-locale"), ("_privatise_versions", "cxx-symbols")],
)
def test_a_jaxlib_that_shares_the_systems_cxx_library_fails(wheel, monkeypatch, edit, check):
    monkeypatch.setattr(conda_route, "CONVERTER_FORMAT", f"without {edit}")
    monkeypatch.setattr(elf_edits, edit, lambda *_: None)
    # The audit also notices symbol versions that are not private, and then nothing would be run.
    tolerant = '[promises.wheels.any]\nprojects = ["jaxlib"]\ntolerated = ["but needs CXXABI"]'
    write(Path("mine/cpu.toml"), f'schema = 1\ninclude = ["linux-deleted-releases"]\n{tolerant}')
    options = ("--conformance", "none", "--recipes", "mine")
    result = wheel("linux-cpu", "0.4.12", *options, python="3.10")
    assert result.code == 1
    assert outcomes(result, [check]) == {("failed", "hardware")}


@pytest.mark.optin
def test_a_patch_to_a_converted_wheel_can_be_proven(jaxbuild):
    result = jaxbuild("patch", "check", "numpy-bound", "--jax", "0.4.12", "--prove")
    assert result.code == 0, result.out + result.err
    assert "proven" in result.out.split()
