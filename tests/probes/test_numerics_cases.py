"""The tables of `numerics`, its judge, and the process that hands out the cases."""

import importlib
import json
import os
import re
import subprocess
import sys
import tomllib
from fnmatch import fnmatchcase

import numpy as np
import pytest

from jaxbuild.formats.catalog.bugs import load_bugs
from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.formats.catalog.documents import RECIPES
from jaxbuild.target.driver import MARK

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(PROBES)
    tables = importlib.import_module("numerics_cases")
    inputs = importlib.import_module("numerics_inputs")
    judge = importlib.import_module("numerics_judge")

CASES = tables.all_cases()


def test_a_line_gives_a_case_for_each_choice_and_variant():
    cases = list(
        tables.parse("# Note\n[grad]\nlax.{asin|acos}(s)\n  -> np.{arcsin|arccos}(s) ; tail")
    )
    assert [(case.name, case.judge, case.words) for case in cases] == [
        ("lax.asin(s)", "np.arcsin(s)", ("tail",)),
        ("lax.asin(s): grad", "np.arcsin(s)", ("tail",)),
        ("lax.acos(s)", "np.arccos(s)", ("tail",)),
        ("lax.acos(s): grad", "np.arccos(s)", ("tail",)),
    ]
    with pytest.raises(ValueError, match="gard"):
        list(tables.parse("jnp.sin(x) ; gard"))


def test_the_judge_of_a_case_uses_no_array_that_its_call_lacks():
    for case in CASES.values():
        call, judged = (set(filter(inputs.is_input, judge.names_in(text))) for text in case[:2])
        assert judged <= call, case.name


def test_quick_has_every_function_that_is_not_slow():
    usual = {case.functions[0] for case in CASES.values() if "slow" not in case.words}
    assert {case.functions[0] for case in tables.quick_cases(CASES.values())} == usual


def test_each_glob_of_a_bug_or_convention_names_a_few_cases():
    globs = [glob for bug in load_bugs().bugs.values() for glob in bug.spec.cases]
    settings = tomllib.loads((RECIPES / "data/numerics.toml").read_text("utf-8"))
    for convention in settings["conventions"].values():
        globs += convention["failures"]
    for glob in globs:
        named = [name for name in CASES if fnmatchcase(name, glob.replace("[", "[[]"))]
        assert 1 <= len(named) <= (40 if glob.startswith("vmap") else 8), glob


def test_the_gradient_of_a_complex_function_follows_the_convention_of_jax():
    z = inputs.make_input("x", "complex64")
    (found,) = judge.expected_of(tables.Case("", "jnp.exp(x)", "complex-grad"), {"x": z})
    weights = inputs.Draw("weights 0", is_complex=True).normal(3, 5)
    np.testing.assert_allclose(found, weights * np.exp(z), rtol=1e-5)


@pytest.mark.parametrize(
    ("found", "expected", "is_tail", "differs"),
    [
        ([1.0001, 1e-6], [1.0, 0.0], False, False),
        ([1.001, 0.0], [1.0, 0.0], False, True),
        ([np.nan, np.inf], [np.nan, np.inf], False, False),
        ([np.nan, 1.0], [1.0, 1.0], False, True),
        ([-np.inf], [np.inf], False, True),
        ([0.0], [1e-9], True, True),
        ([100_000], [100_001], False, True),
        ([1.0], 1.0, False, True),
        ([1 + 1j], [1.0], False, True),
    ],
)
def test_what_counts_as_a_difference(found, expected, is_tail, differs):
    how = judge.difference([np.array(found)], [np.array(expected)], 2e-4, is_tail=is_tail)
    assert bool(how) == differs


STAND_IN_WORKER = """
import json, os, sys
print("jaxbuild-answer", json.dumps({"target": "on a stand-in"}), flush=True)
for line in sys.stdin:
    names = json.loads(line)["cases"]
    if set(json.loads(os.environ["CRASH"])) <= set(names):
        os._exit(134)
    print("jaxbuild-answer", json.dumps({n: {"status": "passed"} for n in names}), flush=True)
"""


@pytest.mark.parametrize(
    ("crash", "failed"),
    [
        (["lax.cbrt(x)"], 1),
        (["lax.cbrt(x)", "jnp.cbrt(x)"], 4),  # No case crashes alone, so none may pass.
    ],
)
def test_a_crash_fails_the_cases_that_cause_it(tmp_path, crash, failed):
    (tmp_path / "worker.py").write_text(STAND_IN_WORKER)
    suite = {"level": "full", "share": 1, "operations": ["cbrt"], "timeout": 60}
    variables = {
        "JAXBUILD_PROBE": json.dumps({"device": False, "backend": "cpu"}),
        "JAXBUILD_SUITE": json.dumps(suite),
        "JAXBUILD_PROBE_PYTHON": json.dumps([sys.executable, str(tmp_path / "worker.py")]),
        "CRASH": json.dumps(crash),
    }
    command = [sys.executable, "-B", PROBES / "probe_numerics.py"]
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | variables, text=True)
    first, *lines = map(json.loads, re.findall(f"{MARK}(.*)", output))
    assert first["total"] == len(lines) == 4
    crashed = [line["name"] for line in lines if line.get("error_kind") == "crash"]
    assert len(crashed) == failed
    assert crash[0] in crashed
