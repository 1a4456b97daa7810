"""Telling a change in the compiler from one in Python code."""

import pytest

from jaxbuild.workflows.bisection.search import compiler_differs
from tests.helpers.demo import write

GOOD = ["compile a", "compiled", "run 0 x", "results y", "run 0 #1", "results z"]
STAND_IN = """\
import sys, types, engine
assert engine.version == {version}
class ExecuteReplicated:
    def __call__(self, value):
        return [self.xla_executable(value)]
def compile_or_get_cached(backend, computation):
    return lambda value: eval(computation) + engine.error
for name in ("compiler", "interpreters.pxla"):
    sys.modules["gadget._src." + name] = sys.modules[__name__]
def answer():
    run = ExecuteReplicated()
    run.xla_executable = compile_or_get_cached({version}, {program!r})
    return run({argument})[0]
"""
"""A stand-in for jax, with the functions that the recorder wraps. It refuses another engine."""


@pytest.mark.parametrize(
    ("bad", "expected"),
    [
        ([*GOOD[:3], "results wrong"], True),
        ([*GOOD[:3], "results wrong", GOOD[4], "results worse"], True),
        (GOOD[:1], True),
        (GOOD[:3], True),
        ([], False),
        (GOOD, False),
        (GOOD[:4], False),
        ([*GOOD[:3], "results rounded", "run 0 other", "results wrong"], False),
        ([*GOOD[:3], "results rounded", *GOOD[4:], "compile b", "compiled"], False),
    ],
)
def test_the_compiler_must_answer_the_same_requests_differently(bad, expected):
    assert compiler_differs(GOOD, bad) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "program", "argument", "cause"),
    [(1, "value * 2", 21, "engine"), (0, "value * 3", 21, None), (0, "value * 2", 20, None)],
    ids=["compiler", "program", "argument"],
)
def test_a_compiler_bug_gets_no_diff(history, tmp_path, error, program, argument, cause):
    history.publish("engine", "1", "version, error = 1, 0\n")
    history.publish("engine", "2", f"version, error = 2, {error}\n")
    history.release("1", STAND_IN.format(version=1, program="value * 2", argument=21), engine="==1")
    newer = STAND_IN.format(version=2, program=program, argument=argument)
    history.release("2", newer, engine="==2")
    assert history.bisect("1", "2").json["cause"] == cause
    assert bool(list(tmp_path.glob("*.diff"))) == (cause is None)


@pytest.mark.registry
@pytest.mark.optin
def test_the_compiler_of_0_6_2_loses_a_nan(jaxbuild, tmp_path):
    script = (
        "import jax, jax.numpy as jnp, numpy as np\n"
        "jax.config.update('jax_enable_x64', True)\n"
        "assert np.isnan(jax.jit(lambda x: jnp.exp(x * np.nan))(jnp.arange(1.0, 9.0))).all()\n"
    )
    ends = ("--good", "0.6.1", "--bad", "0.6.2")
    found = jaxbuild("bisect", write(tmp_path / "nan.py", script), *ends, "--json").json
    assert (found["cause"], found["diff"]) == ("jaxlib", None)
