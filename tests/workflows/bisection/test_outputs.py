"""--compare-output."""

from pathlib import Path

import pytest

from jaxbuild.workflows.bisection.outputs import Expected, Output, Tolerance

USUAL = Tolerance(1e-4, 1e-6)


def difference(good, other, tolerance=USUAL):
    return Expected(Output.of(good), tolerance).first_difference(Output.of(other))


@pytest.mark.parametrize(
    ("good", "other"),
    [
        ("loss 2.220900", "loss 2.220913"),
        ("0.1234", "0.1235"),
        ("3e-08 -0. 1", "-1.2e-09 0. 1.0000001"),
        ("[nan inf -inf]", "[-nan  inf -inf]"),
        ("[1. 2.\n 3.]", "[1.        2.0000002 3.       ]\r\n"),
        ("[1.0, 2, True, (1+2j)]", "[np.float32(1.0), np.int64(2), np.True_, np.complex64(1+2j)]"),
        ("array([0, ..., 9])", "array([0, ..., 9],\n      shape=(2000,))"),
        ("DeviceArray(1., dtype=float32)", "Array(1., dtype=float32)"),
        ("jax 0.4.38, took 1.5 s (3.1it/s)", "jax 0.5.0.dev20250101, took 20ms (9it/s)"),
        ("2025-01-01 10:00:01,5 <f at 0x7f01>", "2025-01-02 09:10:11,7 <f at 0x7e99>"),
        ("step_time: 0.3", "step_time: 0.4"),
        ("/a/site-packages/jax/x.py", "/b/site-packages/jax/x.py"),
    ],
)
def test_what_is_not_a_result_is_no_difference(good, other):
    assert difference(good, other) is None


@pytest.mark.parametrize(
    ("good", "other", "found"),
    [
        ("loss 2.2209", "loss 1.3230", "1.3230"),
        ("0.5", "0.6", "0.6"),
        ("0.001", "0.002", "0.002"),
        ("[1. 2.]", "[1. -2.]", "-2."),
        ("key 4146024105", "key 4146024106", "4146024106"),
        ("1" * 5000, "1" * 4999 + "2", "1" * 4999 + "2"),
        ("1.5", "nan", "nan"),
        ("inf", "-inf", "-inf"),
        ("inf", "1e308", "1e308"),
        ("(1+2j)", "(1-2j)", "-2"),
        ("np.float32(1.0)", "np.float32(1.1)", "1.1"),
        ("dtype=float32", "dtype=float64", "float64"),
        ("[[1 2]]", "[1 2]", "1"),
        ("10000001e5ab", "10000002e5ab", "10000002e5ab"),
        ("0x10000001", "0x10000002", "0x10000002"),
        ("mean = 1.0 s = 2.0", "mean = 3.0 s = 2.0", "3.0"),
        ("max 5 min 2, 3 m/s, u 1.0 s 2.0", "max 5 min 2, 3 m/s, u 4.0 s 2.0", "4.0"),
        ("max 5 min 2", "max 6 min 2", "6"),
        ("1 2", "1", None),
        ("1", "1 2", "2"),
    ],
    ids=lambda text: str(text)[:20],
)
def test_another_result_is_a_difference(good, other, found):
    assert difference(good, other).found.value == found


def test_with_no_tolerance_the_last_digit_counts():
    assert difference("0.1234", "0.1235", Tolerance(0, 0))


NOISY = """
    import gadget, os, sys, time
    print("gadget", gadget.VERSION, {"a", "b", "c", "d"})
    print("warning", gadget.VERSION * 3, file=sys.stderr)
    print("elapsed", time.time_ns(), "process", os.getpid())
    print("answer", gadget.answer())
"""


def publish(history, **answers):
    for name, answer in answers.items():
        version = f"{name[1:]}.0"
        history.release(version, f"VERSION = '{version}'\ndef answer():\n    return {answer}\n")


def compare(history, good, bad, *more, script=NOISY, **options):
    return history.bisect(good, bad, "--compare-output", *more, script=script, **options)


@pytest.mark.slow
def test_the_first_silent_change_is_found_past_noise_and_a_crash(history):
    publish(history, v1=0.5, v2=0.500001, v3=0.75, v4="1 / 0", v5=0.75, v6=0.9)

    result = compare(history, "1.0", "6.0", "--narrow")

    assert result.code == 0, result.err
    found = result.json
    assert (found["good"], found["bad"], found["cause"]) == ("2.0", "3.0", "gadget")
    assert found["difference"] == {
        "expected": {"value": "0.5", "line": 3, "text": "answer 0.5"},
        "found": {"value": "0.75", "line": 3, "text": "answer 0.75"},
    }
    assert found["changes_again"]
    assert {step["release"]: step["verdict"] for step in found["steps"]}["4.0"] == "skip"
    assert "Their lines are: 2." in result.err


@pytest.mark.slow
def test_a_backport_restores_the_output_and_gets_no_reproducer_that_cannot_fail(history):
    publish(history, v1=41, v2=42)
    result = compare(history, "2.0", "1.0", "--narrow", as_json=False)
    assert "line 3 has 41 in place of 42" in result.out, result.err
    assert "The script passes with the changes" in result.out
    assert "patch new" in result.out and "--script" not in result.out
    assert "+    return 42" in Path("my scrípt.diff").read_text()


@pytest.mark.slow
def test_a_value_that_is_unsteady_only_between_the_ends_is_no_change(history):
    publish(history, v0=1, v1=1, v2="__import__('os').getpid()", v3=1, v4=2)
    result = compare(history, "0.0", "4.0")
    assert (result.json["good"], result.json["bad"]) == ("3.0", "4.0")
    assert {step["release"]: step["verdict"] for step in result.json["steps"]}["2.0"] == "skip"


@pytest.mark.slow
def test_a_mixture_that_prints_a_third_output_blames_no_package(history):
    for version, share in (("1.0", 1), ("2.0", 2)):
        history.publish("engine", version, f"SHARE = {share}")
        source = f"from engine import SHARE\nANSWER = {share}0 + SHARE"
        history.release(version, source, engine=f">=1.0,<={version}")
    result = compare(history, "2.0", "1.0", script="import gadget\nprint(gadget.ANSWER)")
    assert (result.code, result.json["cause"]) == (0, None)


CACHING = "import os\nif os.path.exists('saved'): print('loaded')\nopen('saved', 'w')\nprint(1)"


@pytest.mark.slow
def test_a_script_that_cannot_show_a_change_gets_no_verdict(history):
    publish(history, v1=0.5, v2=0.51)
    for script, more, message in [
        ("import logging\nlogging.warning(1)", (), "prints no result"),
        (CACHING, (), "print different things"),
        ("import gadget\nprint(1)\nassert gadget.answer() == 0.5", (), "fails on 2.0"),
        (NOISY, ("--rtol", "0.1"), "prints the same results"),
    ]:
        result = compare(history, "1.0", "2.0", *more, script=script)
        assert (result.code, message in result.err) == (1, True), result.err


def test_a_tolerance_needs_the_comparison(history):
    assert history.bisect("1.0", "2.0", "--rtol", "0.1").code == 2
    assert compare(history, "1.0", "2.0", "--atol", "nan").code == 2


@pytest.mark.registry
@pytest.mark.optin
def test_the_new_random_bits_of_0_5_0_are_found_and_named(jaxbuild):
    script = "import jax\nprint(jax.__version__, jax.random.normal(jax.random.PRNGKey(0), (3,)))"
    Path("draw.py").write_text(script)
    ends = ("--good", "0.4.37", "--bad", "0.5.1")
    found = jaxbuild("bisect", "draw.py", *ends, "--compare-output", "--json").json
    assert (found["good"], found["bad"]) == ("0.4.38", "0.5.0")
    assert "jax_threefry_partitionable" in found["changed_defaults"][0]
