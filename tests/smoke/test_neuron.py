"""The NKI probe, against stand-ins: AWS's own wheels are on an index that tests do not reach."""

import pytest

from tests.support.wheels import make_wheel

pytestmark = pytest.mark.registry  # For NumPy.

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
