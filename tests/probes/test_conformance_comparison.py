"""The rules by which a result is held to its expected value."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest

from jaxbuild.formats.catalog.checks import PROBES, Comparison

comparison = SimpleNamespace(**runpy.run_path(str(PROBES / "conformance_comparison.py")))
Result, Rule = comparison.Result, comparison.Rule
NAN, INF = np.nan, np.inf


def differs(found, expected, dtype="float32", inputs=(), **rule):
    found, expected = ([Result.of(np.array(values, dtype))] for values in (found, expected))
    return comparison.difference(found, expected, inputs, Rule(**rule))


@pytest.mark.parametrize(
    ("dtype", "near", "far"),
    [("float64", 1e-13, 1e-10), ("float32", 5e-6, 1e-4), ("float16", 2e-3, 3e-2)],
)
def test_each_dtype_has_its_tolerance(dtype, near, far):
    assert differs([3 * (1 + near)], [3], dtype) is None
    assert "1 of 1 elements differ" in differs([3 * (1 + far)], [3], dtype)


def test_integers_must_be_equal_however_large():
    assert differs(2**31 - 2, 2**31 - 1, "int32", tolerance=0.1)


def test_the_least_exact_input_sets_the_tolerance():
    assert differs([1.01], [1], inputs=["int8", "bfloat16"]) is None
    assert differs([1.01], [1], inputs=["int8"])


def test_a_rule_loosens_a_tolerance_and_never_tightens_it():
    assert differs([1.0005], [1], tolerance=1e-3) is None
    assert differs([1.002], [1], "float16", tolerance=1e-3) is None


@pytest.mark.parametrize(("found", "expected"), [(NAN, 1), (1, NAN), (-INF, INF), (1e38, INF)])
def test_nan_and_infinity_match_only_themselves(found, expected):
    assert differs([found, 1], [expected, 1])
    assert differs([expected, 1], [expected, 1]) is None


def test_one_huge_element_does_not_hide_the_others():
    assert differs([1e9, 1, 2.1], [1e9, 1, 2]) == "gives 2.1, not 2.0 (1 of 3 elements differ)"
    assert differs([1e9, 1, 2.1], [1e9, 1, 2], sums=True) is None


def test_an_element_near_zero_is_measured_against_its_neighbours():
    assert differs([1e-7, 1, 2], [0, 1, 2]) is None
    assert differs([1e-7, 1e-8, 2e-8], [0, 1e-8, 2e-8])


def test_a_sum_that_cancels_is_measured_against_its_terms():
    def differs_in(aspect, term, **rule):
        rule = comparison.with_terms(Rule(**rule), aspect, [Result.of(np.float32([term]))])
        return differs([1.5e-5], [1e-5], **rule._asdict())

    assert differs_in("transpose", 1) is None
    assert differs_in("value", 1, sums=True) is None
    assert differs_in("value", 1e-3, sums=True)
    assert differs_in("value", 1)


def test_shapes_and_dtypes_must_be_equal_even_where_any_value_will_do():
    assert differs([5, 6], [1, 2], may_differ=1) is None
    assert differs([[1, 2]], [1, 2], may_differ=1) == "gives float32[1, 2], not float32[2]"


def test_rules_that_match_are_combined():
    rules = [
        Comparison(tolerance=1e-4).model_dump(),
        Comparison(cases=["qr"], tolerance=1e-3).model_dump(),
        Comparison(cases=["*/b*"], sums=True, linear=False).model_dump(),
    ]
    assert comparison.rule_for("qr/b1", rules) == Rule(tolerance=1e-3, sums=True, linear=False)
    assert comparison.rule_for("qr2/a", rules) == Rule(tolerance=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_transpose_is_told_from_the_matrix_itself(dtype):
    random = np.random.default_rng(0)
    draws = random.normal(size=(7, 5)) + (1j * random.normal(size=(7, 5)) if "x" in dtype else 0)
    matrix, tangent, cotangent = draws[:5].astype(dtype), *draws[5:].astype(dtype)

    def inconsistency(transposed):
        arrays = tangent, matrix @ tangent, cotangent, transposed @ cotangent
        return comparison.inconsistency(*([Result.of(a)] for a in arrays), Rule())

    assert inconsistency(matrix.T) is None
    assert "not the derivative's transpose" in inconsistency(matrix)


def test_expected_values_come_back_as_they_were_saved(tmp_path):
    saved = {"value": [Result("bfloat16", np.float32([1.5])), Result.of(np.uint8(7))]}
    comparison.save_expected(tmp_path / "é.npz", saved, final=True)
    assert comparison.load_expected(tmp_path / "é.npz") == saved
