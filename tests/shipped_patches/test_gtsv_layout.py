"""The rewrite, on small imitations of the three ways in which upstream has stated the layouts."""

import runpy

import libcst as cst
import pytest

from jaxbuild.formats.catalog.loading import load_catalog

rewrite = runpy.run_path(str(load_catalog().patch("gtsv-layout").folder / "rewrite.py"))["rewrite"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("call(ins=[[0]] * 3 + [[1, 0]], outs=[[1, 0], [0]])", "[[0, 1]], outs=[[0, 1], [0]])"),
        ("call(attribute(np.array([1, 0], dtype=np.int64)))", "np.array([0, 1], dtype"),
        ("call(shape=array_shape(t, (ldb, n), (1, 0)))", "(ldb, n), (0, 1))"),
        (
            "call(operand_shapes_with_layout=(d_shape, B_shape))",
            "(d_shape, _Shape.array_shape(B_shape.element_type(), B_shape.dimensions(), (0, 1)))",
        ),
    ],
)
def test_only_the_layouts_of_gtsv2_are_turned(before, after):
    others = f"LAYOUT = [1, 0]\ndef coo_matmat():\n  {before}\n"
    start = "def _gtsv2_hlo(d, B):\n  d_shape, B_shape = shapes(d, B)\n"

    result = rewrite(cst.parse_module(f"{others}{start}  {before}\n")).code

    assert result.startswith(others + start)
    assert after in result.removeprefix(others)


@pytest.mark.registry
@pytest.mark.optin
def test_real_wheels_show_the_bug_and_the_cure(jaxbuild):
    result = jaxbuild("patch", "check", "gtsv-layout", "--jax", "0.4.13", "--prove", "--json")
    assert result.code == 0, result.out + result.err
    assert "FAULT: 2 right-hand sides" in result.out
