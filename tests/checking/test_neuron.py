"""The NKI probe, against stand-ins: AWS's own wheels are on an index that tests do not reach."""

import shutil
from pathlib import Path

import pytest

from tests.helpers.wheels import make_wheel

pytestmark = pytest.mark.registry  # For NumPy.

VENDOR = "https://pip.repos.neuron.amazonaws.com"
STAND_IN = {
    "nki/__init__.py": "jit = simulate = lambda kernel: kernel\n",
    "nki/isa.py": "def memset(dst, value): dst[...] = value\n"
    "def tensor_copy(dst, src): dst[...] = src\ndma_copy = tensor_copy\n",
}
LANGUAGE = """\
import numpy as np
float32, sbuf, psum, shared_hbm = np.float32, "sbuf", "psum", "hbm"
def ndarray(shape, dtype, buffer): return np.full(shape, 7, dtype)
"""
PROBE = """\
[checks.probes.nki]
script = "probe_nki.py"
reports = ["nki-zeros"]
options = { buffers = ["sbuf", "psum", "shared_hbm"] }
"""


def probe(lab, files, version="0.3.0"):
    lab.recipe(more=PROBE, probe="")
    nki = make_wheel(lab.folder, "nki", version, files, requires=["numpy"])
    return lab.smoke(lab.wheel(), nki).checks["nki-zeros"]


def with_zeros(definition):
    return {**STAND_IN, "nki/language.py": LANGUAGE + definition + "\n"}


def test_a_stand_in_without_the_fault_passes_for_each_buffer(lab):
    check = probe(lab, with_zeros("def zeros(shape, dtype, buffer): return np.zeros(shape, dtype)"))
    assert (check["status"], check["evidence"]) == ("passed", "lowered")
    for buffer in ("sbuf", "psum", "shared_hbm"):
        assert f"nl.{buffer} in the simulator" in check["detail"].partition(";")[0]


def test_a_stand_in_with_the_fault_fails_and_the_workaround_is_named(lab):
    check = probe(lab, with_zeros("def zeros(shape, dtype): return np.zeros(shape, dtype)"))
    assert check["status"] == "failed"
    assert "unexpected keyword argument 'buffer'" in check["detail"]
    assert "nl.ndarray" in check["remedy"]
    assert "nisa.memset" in check["remedy"]


def test_a_stand_in_that_leaves_one_buffer_uncleared_fails(lab):
    zeros = "def zeros(shape, dtype, buffer): return np.full(shape, buffer == psum, dtype)"
    check = probe(lab, with_zeros(zeros))
    assert check["status"] == "failed"
    assert "nl.psum" in check["detail"]


def test_a_placeholder_is_not_run(lab):
    check = probe(lab, {"nki/__init__.py": "raise ImportError('use the vendor index')\n"}, "0.0.1")
    assert (check["status"], check["evidence"]) == ("not-run", None)
    assert "placeholder" in check["detail"]


@pytest.fixture
def placeholders(fetcher, tmp_path):
    """A folder with the default index's newest wheel of each of the vendor's names."""
    (folder := tmp_path / "placeholders").mkdir()
    for project in ("libneuronxla", "neuronx-cc", "nki"):
        wheels = [file for file in fetcher.indexes.files(project) if file.is_wheel]
        shutil.copy(fetcher.fetch(max(wheels, key=lambda file: file.version)), folder)
    return folder


def test_a_build_refuses_the_real_placeholders(jaxbuild, placeholders, server, monkeypatch):
    """Even when the vendor's index, which is a loopback server here, offers them."""
    shutil.copytree(placeholders, server.files, dirs_exist_ok=True)
    monkeypatch.setenv("JAXBUILD_MIRRORS", f"{VENDOR}={server.index.rstrip('/')}")
    build = ("wheel", "--platform", "linux-neuron", "--jax", "0.10.2", "--dry-run")
    result = jaxbuild(*build, "--find-links", placeholders)
    assert result.code == 2
    assert "libneuronxla" in result.err


@pytest.mark.optin
def test_the_real_placeholders_are_not_run(jaxbuild, placeholders):
    build = ("wheel", "--platform", "linux-cpu", "--jax", "0.10.2", "--no-smoke", "--out", "set")
    assert jaxbuild(*build).code == 0
    report = jaxbuild("smoke", *Path("set").glob("*.whl"), *placeholders.iterdir(), "--json").json
    checks = {check["name"]: check for check in report["checks"]}
    assert (report["platform"], report["evidence"]) == ("linux-neuron", "inspected")
    assert checks["nki-zeros"]["status"] == checks["solve"]["status"] == "not-run"
    assert "placeholder" in checks["nki-zeros"]["detail"]
