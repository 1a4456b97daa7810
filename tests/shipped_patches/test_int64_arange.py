"""The rewrite, on each shape in which jaxlib has passed an array to MLIR."""

import runpy
import textwrap

import libcst
import pytest

from jaxbuild.formats.catalog.loading import load_catalog

FOLDER = load_catalog().patch("int64-arange").folder
REWRITE = runpy.run_path(str(FOLDER / "rewrite.py"))["rewrite"]
IMPORTS = "import numpy as np\nfrom jaxlib.mlir import ir\n"
ADDED = ", dtype=np.int64"


def rewritten(source):
    return REWRITE(libcst.parse_module(source.encode())).bytes.decode()


def assert_marks_get(marked, added=ADDED):
    """Each $ marks where the argument must appear, and nothing else may change, even twice."""
    expected = marked.replace("$", added)
    assert rewritten(marked.replace("$", "")) == expected
    assert rewritten(expected) == expected
    compile(expected, "rewritten", "exec")


def in_function(body):
    return f"{IMPORTS}def lower(n, dims):\n{textwrap.indent(textwrap.dedent(body), '  ')}\n"


@pytest.mark.parametrize("element_type", ["", ", type=ir.IndexType.get()"])
@pytest.mark.parametrize(
    "array",
    [
        "np.arange(n, -1, -1$)",
        "np.arange(len(dims) - 1, -1, -1$)",
        "np.arange(n$)[::-1]",
        "np.array((n, n + 1) + tuple(range(n - 1, -1, -1))$)",
        "np.array(range(n)$)",
        "np.array(range(int(n / 2))$)",
        "np.array([0]$)",
        "np.array([1, 0]$)",
        "np.array([]$)",
        "np.array(dims + (n, min(n, 2))$)",
        "np.array([d // 2 for d in dims]$)",
        "np.full([n], 1$)",
        "np.atleast_1d(np.asarray(list(dims)$))",
        "np.concatenate([np.arange(n$), np.array([n]$)])",
        "np.array([0]$) if n else np.arange(2$).reshape(-1)",
        "array=np.array([0]$)",
    ],
)
def test_default_integers_become_int64(array, element_type):
    assert_marks_get(in_function(f"return ir.DenseIntElementsAttr.get({array}{element_type})"))


@pytest.mark.parametrize(
    "array",
    [
        "np.zeros((0,), np.int64)",
        "np.array([0], np.int64)",
        "np.arange(0, n, 1, np.int32)",
        "np.full([n], 1, np.int32)",
        "np.array([0], dtype=np.int32)",
        "np.array([0], **options)",
        "np.array(*arguments)",
        "np.zeros(n)",
        "np.array([0.5, 1])",
        "np.array([True, False])",
        "np.array([d > 1 for d in dims])",
        "np.arange(n / 2)",
        "np.full([n], float(n))",
        "np.array([np.int32(1)])",
        "np.asarray(dims.astype('i4'))",
        "np.ascontiguousarray(np.array(dims, dtype=np.int32).T)",
        "np.array([0]).astype(np.int32)",
        "np.array([0]), type=ir.IntegerType.get_signless(32)",
        "other.array([0])",
        "dims",
    ],
)
def test_typed_and_non_integer_data_is_left_alone(array):
    assert_marks_get(in_function(f"return ir.DenseIntElementsAttr.get({array})"))


def test_arrays_that_go_elsewhere_are_left_alone():
    assert_marks_get(
        in_function("""
            unused = np.arange(n)
            text = "ir.DenseIntElementsAttr.get(np.arange(n))"  # np.array([0])
            ir.DenseElementsAttr.get(np.array([0]))
            return ir.DenseIntElementsAttr.get(dims[np.arange(n)])
        """)
    )


def test_arrays_are_followed_through_variables_of_the_same_scope():
    assert_marks_get(
        in_function("""
            if n:
              layout = np.arange(n$)
            else:
              layout: Layout = np.array([0]$)
            layout = layout[::-1]
            start, other = np.array([0, 0]$), np.array([1, 1])
            halves = [n / 2]
            def unrelated():
              layout = np.array([1])
            return [
              ir.DenseIntElementsAttr.get(layout),
              (lambda: ir.DenseIntElementsAttr.get(start))(),
              ir.DenseIntElementsAttr.get(np.array(halves)),
            ]
        """)
    )


def test_a_parameter_keeps_a_type_of_its_own_unless_it_is_an_index():
    attribute = "return ir.DenseIntElementsAttr.get(np.asarray(dims$){})"
    assert_marks_get(in_function(attribute.format("")), ', dtype=getattr(dims, "dtype", np.int64)')
    assert_marks_get(in_function(attribute.format(", type=ir.IndexType.get()")))


@pytest.mark.parametrize(
    ("imports", "function", "dtype"),
    [
        ("import numpy", "numpy.arange", "numpy.int64"),
        ("import numpy as onp", "onp.arange", "onp.int64"),
        ("from numpy import arange as count", "count", '"int64"'),
    ],
)
def test_import_aliases_are_understood(imports, function, dtype):
    assert_marks_get(
        f"{imports}\nfrom jaxlib.mlir.ir import DenseIntElementsAttr as Ints\n"
        f"Ints.get({function}(3$))\n",
        f", dtype={dtype}",
    )


def test_another_module_named_np_is_left_alone():
    assert_marks_get("import jax.numpy as np\nir.DenseIntElementsAttr.get(np.arange(3))\n")


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_layout_comments_and_line_endings_are_kept(ending):
    source = in_function("""
        ir.DenseIntElementsAttr.get(np.arange(n - 1, -1, -1$),
                                    type=ir.IndexType.get())
        ir.DenseIntElementsAttr.get(np.array(
            (n, n + 1) +
            tuple(range(n))$,  # minor to major
        ))
        ir.DenseIntElementsAttr.get(np.array(
            [0]$  # no comma
        ))
    """)
    assert_marks_get(source.replace("\n", ending))
