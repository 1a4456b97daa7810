"""The stage on upstream's real wheels: it passes the patched sets, and catches the stock ones."""

import os
import sysconfig
from fnmatch import fnmatchcase

import pytest

from jaxbuild.formats.report import KERNELS
from jaxbuild.target.devices import namespace_command
from tests.helpers.demo import write
from tests.helpers.gpu_driver import StandInDriver
from tests.helpers.wheels import make_wheel

pytestmark = [
    pytest.mark.registry,
    pytest.mark.skipif(sysconfig.get_platform() != "linux-x86_64", reason="from Linux x86-64"),
]
FIVE = (*KERNELS, "cholesky", "gp-gradient")
NEWEST = ("--python", "3.12")
LINUX = "cp311-cp311-manylinux*x86_64.whl"


class Seen(dict):
    """The checks of a run, by name."""

    def __init__(self, result, code):
        assert result.code == code, result.out + result.err
        super().__init__((check["name"], check) for check in result.json["checks"])
        self.report = result.json

    def levels(self, names):
        return {(self[name]["status"], self[name]["evidence"]) for name in names}

    def failure(self, name):
        assert self[name]["status"] == "failed", self[name]
        return self[name]["detail"]


@pytest.fixture
def build(jaxbuild):
    def run(platform, *more, code=0):
        return Seen(jaxbuild("wheel", "--platform", platform, "--json", *more), code)

    return run


@pytest.fixture
def smoke(jaxbuild):
    return lambda *arguments, code: Seen(jaxbuild("smoke", "--json", *arguments), code)


@pytest.fixture
def stock(fetcher):
    def fetch(*globs):
        listings = [(fetcher.indexes.files(g.split("-")[0].replace("_", "-")), g) for g in globs]
        return [fetcher.fetch(next(a for a in s if fnmatchcase(a.file, g))) for s, g in listings]

    return fetch


@pytest.fixture
def core(stock):
    return stock("jax-0.7.2-*.whl", f"jaxlib-0.7.2-{LINUX}")


@pytest.fixture
def altered(tmp_path):
    """Options that give a platform our recipe with changes, and without the run on the CPU."""

    def options(platform, text=""):
        recipe = (
            f'schema = 1\ninclude = ["{platform}"]\n{text}\n[checks.probes.cpu]\nwhen = "never"'
        )
        write(tmp_path / "recipes" / f"{platform}.toml", recipe)
        return "--platform", platform, "--recipes", tmp_path / "recipes"

    return options


def test_stock_wheels_that_are_sound_on_the_cpu_pass(smoke, core):
    seen = smoke(*core, code=0)
    assert seen.levels(("import", *FIVE)) == {("passed", "hardware")}


def test_wrong_values_fail(smoke, core, tmp_path):
    recipe = 'schema = 1\ninclude = ["linux-cpu"]\n[checks.probes.cpu]\nreports = ["random"]\n'
    answers = "[checks.rules.other]\noptions = { uniform = [0.947667, 0.9785799, 0.3324] }"
    write(tmp_path / "recipes" / "linux-cpu.toml", recipe + answers)
    seen = smoke(*core, "--recipes", tmp_path / "recipes", code=1)
    assert "uniform: gives [0.3322915], not [0.3324]" in seen.failure("random")


def test_a_plugins_mismatch_warning_fails(smoke, core, tmp_path):
    """The stand-in has another project's name, so that only jaxlib's own warning can tell."""
    files = {"jax_cuda12_plugin/version.py": "__version__ = '0.9.2'\n"}
    files["jax_cuda12_plugin/_solver.py"] = ""
    seen = smoke(*core, make_wheel(tmp_path, "port", "1", files), code=1)
    assert "not compatible with the installed jaxlib" in seen.failure("import")
    assert seen.failure("solve")


def test_a_plugin_of_another_release_is_refused_before_loading(smoke, core, stock):
    plugin = stock(f"jax_cuda12_plugin-0.7.1-{LINUX}", "jax_cuda12_pjrt-0.7.2-*x86_64.whl")
    seen = smoke(*core, *plugin, code=1)
    assert "same release as jaxlib 0.7.2" in seen.failure("audit-set")
    assert seen.levels(KERNELS) == {("not-run", None)}


@pytest.mark.needs("cc")
def test_with_a_device_there_is_no_falling_back_to_the_cpu(
    smoke, core, altered, tmp_path, monkeypatch
):
    """A stand-in for the driver shows a GPU, and the plugin is left out."""
    StandInDriver(tmp_path / "driver", monkeypatch)
    options = altered("linux-cuda12", 'extra = "cpu"')
    seen = smoke(*core, *options, code=1)
    assert "the cuda backend does not start" in seen.failure("solve")
    assert not seen.levels(FIVE) & {("passed", "hardware")}


def test_a_listed_gpu_must_also_run_a_kernel(lab):
    """A stand-in for jax lists a GPU for which it has no code."""
    stand_in = {
        "jax/__init__.py": "from unittest.mock import Mock\nconfig = lax = Mock()\n"
        "devices = lambda: [Mock(platform='gpu')]\n"
        "jit = Mock(side_effect=RuntimeError('no kernel image is available'))\n",
        "jax/numpy.py": "from numpy import linalg\n",
    }
    probe = '[checks.probes.gpu]\nscript = "probe_kernels.py"\nreports = ["solve"]\n'
    lab.recipe("", more=probe + "options = { backend = 'cuda', tolerance = 1e-5 }")
    seen = Seen(lab.smoke(lab.wheel(stand_in, requires=["numpy"])), 1)
    assert "no kernel image" in seen.failure("solve")


def test_cuda_12_compiles_with_the_real_plugin(build):
    seen = build("linux-cuda12", "--jax", "0.7.2")
    assert seen.levels(KERNELS) == {("passed", "compiled")}
    assert seen.levels(FIVE[3:]) == {("passed", "lowered")}
    assert seen.levels(["fft", "product"]) == {("passed", "compiled")}
    assert (seen["convolution"]["status"], seen["collective"]["status"]) == ("passed", "not-run")
    assert seen.levels(["stand-in:tridiagonal"]) == {("passed", "lowered")}
    assert "stand-in for cuSPARSE" in seen["stand-in:tridiagonal"]["detail"]
    assert "cusparse-cu12" not in seen["install"]["detail"]


@pytest.mark.optin
def test_a_release_that_wants_a_memory_for_the_results_is_still_compiled(build):
    assert build("linux-cuda13", "--jax", "0.8.3").levels(FIVE) == {("passed", "compiled")}


def test_stock_cuda_12_breaks_cusparses_contract(smoke, core, stock, altered):
    plugin = stock(f"jax_cuda12_plugin-0.7.2-{LINUX}", "jax_cuda12_pjrt-0.7.2-*x86_64.whl")
    fewer = '[checks.probes.compile]\nreports = ["tridiagonal"]\n'
    fewer += '[checks.probes.stand-in]\nwhen = "never"'
    seen = smoke(*core, *plugin, *altered("linux-cuda12", fewer), code=1)
    assert "m = 2, and its contract needs m >= 3" in seen.failure("tridiagonal")
    assert "jaxbuild wheel --platform linux-cuda12" in seen["patch:cusparse-gtsv"]["remedy"]


@pytest.mark.optin
def test_stock_0_12_does_not_pivot_on_cuda_and_a_missing_plugin_fails(smoke, stock, altered):
    wheels = stock("jax-0.12.1-*.whl", "jaxlib-0.12.1-cp312-cp312-manylinux*x86_64.whl")
    seen = smoke(*wheels, *altered("linux-cuda12"), code=1)
    assert "zero-pivot-m2: gives [nan, nan]" in seen.failure("stand-in:tridiagonal")
    assert "the CUDA plugin does not load" in seen.failure("solve")


@pytest.mark.optin
def test_oneapi_finds_intels_libraries_and_keeps_the_contracts(build):
    seen = build("linux-oneapi", "--jax", "0.11.2", *NEWEST)
    assert seen.levels([*FIVE, "lowered:tridiagonal"]) == {("passed", "lowered")}
    assert not any("no contract known" in seen[name]["detail"] for name in FIVE)
    assert "has libsycl.so.8" in seen["audit-dependencies"]["detail"]


@pytest.mark.optin
@pytest.mark.parametrize(
    ("platform", "release"), [("linux-rocm7", "0.10.2"), ("linux-rocm10", "0.12.0")]
)
def test_rocm_lowers_all_five_and_keeps_the_contracts(build, platform, release):
    seen = build(platform, "--jax", release, *NEWEST)
    assert seen.levels([*FIVE, "stand-in:tridiagonal"]) == {("passed", "lowered")}
    assert not any("no contract known" in seen[name]["detail"] for name in FIVE)
    assert "gfx942" in seen["audit-gpu"]["detail"]


@pytest.mark.parametrize(
    ("release", "check", "bug"),
    [
        ("0.7.2", "tridiagonal", "m = 1, and its contract needs m >= 2"),
        pytest.param("0.10.2", "stand-in:tridiagonal", "m2: gives [nan", marks=pytest.mark.optin),
    ],
)
def test_stock_jax_has_the_small_tridiagonal_bug_on_rocm(
    smoke, stock, altered, release, check, bug
):
    wheels = stock(f"jax-{release}-*.whl", f"jaxlib-{release}-{LINUX}")
    fewer = '[checks.probes.lower]\nreports = ["tridiagonal"]\n'
    assert bug in smoke(*wheels, *altered("linux-rocm7", fewer), code=1).failure(check)


@pytest.mark.optin
def test_the_newest_cuda_13_compiles_all_five(build):
    assert build("linux-cuda13", *NEWEST).levels(FIVE) == {("passed", "compiled")}


@pytest.mark.needs("unshare")
@pytest.mark.parametrize(
    "release", [("--jax", "0.7.2"), pytest.param(NEWEST, marks=pytest.mark.optin)]
)
@pytest.mark.libtpu
def test_tpu_compiles_with_the_real_libtpu(build, release):
    seen = build("linux-tpu", *release)
    if not namespace_command():
        assert seen.levels(FIVE) == {("not-run", None)}
        pytest.skip("libtpu tier: no network namespace can be made here")
    assert seen.levels(FIVE) == {("passed", "compiled")}
    assert seen["lowered:tridiagonal"]["status"] == "passed"


@pytest.mark.optin
@pytest.mark.libtpu
def test_a_stale_libtpu_is_caught_by_the_pin(smoke, core, stock):
    seen = smoke(*core, *stock("libtpu-0.0.17-*.whl"), code=1)
    assert "libtpu==0.0.23, not 0.0.17" in seen.failure("audit-set")
    assert "install" not in seen


@pytest.mark.needs("wine")
@pytest.mark.parametrize(
    "release",
    [("--jax", "0.4.13", "--python", "3.11"), pytest.param(NEWEST, marks=pytest.mark.optin)],
)
def test_windows_passes_under_wine(build, release):
    seen = build("win-cpu", *release)
    assert seen.levels(("import", *FIVE, "patch:cusparse-gtsv")) == {("passed", "emulated")}
    assert seen["solve"]["detail"].startswith("Wine ")
    assert ("numpy 1." in seen["install"]["detail"]) == (release != NEWEST)


@pytest.mark.needs("wine")
@pytest.mark.optin
def test_the_int32_fault_is_caught_when_it_is_put_back(jaxbuild, smoke, stock, tmp_path):
    (jaxlib,) = stock("jaxlib-0.4.13-cp311-cp311-win_amd64.whl")
    write(
        tmp_path / "patches" / "put-back" / "patch.toml",
        'schema = 1\nsummary = "The fault of 0.3.5"\n[[edits]]\nkind = "rewrite"\n'
        'target = "jaxlib"\nversions = "*"\nscript = "undo.py"\npaths = ["jaxlib/hlo_helpers.py"]',
    )
    write(
        tmp_path / "patches" / "put-back" / "undo.py",
        "import libcst\ndef rewrite(module):\n"
        "    return libcst.parse_module(module.code.replace(', dtype=np.int64', ''))\n",
    )
    own = ("--patches", tmp_path / "patches", "--skip-patch", "int64-arange")
    assert jaxbuild("repack", jaxlib, *own, "--out", "faulty").code == 0
    seen = smoke(tmp_path / "faulty", code=1)
    assert "DenseElementsAttr could not be constructed" in seen.failure("solve")
    assert "32-bit integers reach MLIR" in seen.failure("patch:int64-arange")


@pytest.mark.optin
@pytest.mark.needs("wine")
def test_stock_windows_0_4_13_is_caught(smoke, stock):
    seen = smoke(*stock("jaxlib-0.4.13-cp311-cp311-win_amd64.whl"), code=1)
    assert seen.levels(["solve", "random"]) == {("passed", "emulated")}
    assert "gpu_solver" in seen.failure("patch:int64-arange")
    assert "tril" in seen.failure("import")


@pytest.mark.optin
@pytest.mark.needs("wine")
def test_a_third_partys_windows_plugin_loads_and_compiles(build):
    seen = build("win-cuda13", *NEWEST)
    assert seen.levels(["load", *FIVE]) == {("passed", "compiled")}
    assert "stand-ins for the driver's nvcuda.dll and nvml.dll" in seen["load"]["detail"]
    assert "compiled for sm_120;" in seen["solve"]["detail"]


@pytest.mark.optin
@pytest.mark.needs("qemu-aarch64-static")
def test_aarch64_passes_under_qemu(build):
    seen = build("linux-aarch64-cpu", *NEWEST)
    assert seen.levels(FIVE) == {("passed", "emulated")}
    assert seen["solve"]["detail"].startswith("QEMU ")


@pytest.mark.optin
def test_macos_is_only_inspected(build):
    seen = build("mac-arm64-cpu")
    assert (seen.report["evidence"], seen.levels(FIVE)) == ("inspected", {("not-run", None)})


@pytest.mark.optin
def test_iree_runs_all_five_on_its_cpu_backend_and_on_vulkan(build):
    seen = build("linux-iree", *NEWEST)
    assert seen.levels(f"iree-cpu:{name}" for name in FIVE) == {("passed", "hardware")}
    if seen.levels(FIVE) == {("passed", "compiled")} and not os.environ.get("CI"):
        pytest.skip("Vulkan tier: there is no device; install mesa-vulkan-drivers")
    assert seen.levels(FIVE) in ({("passed", "emulated")}, {("passed", "hardware")})


@pytest.mark.optin
def test_stock_jax_fails_on_iree(build):
    skipped = ("--skip-patch", "iree-linalg", "--skip-patch", "iree-top-k")
    seen = build("linux-iree", *NEWEST, *skipped, code=1)
    for name in ("cholesky", "gp-gradient", "iree-cpu:cholesky"):
        assert "failed to legalize operation 'stablehlo.cholesky'" in seen.failure(name)
    assert "stablehlo.triangular_solve" in seen.failure("solve")
