"""In each function that lowers gtsv2, turn the layouts of the matrices from rows to columns.

A layout lists the axes from the one that varies fastest, so (1, 0) is by rows. Upstream wrote
these functions in three ways, and no other pair (1, 0) occurs in any of them.
"""

import libcst as cst
from libcst import matchers as m

_ONE_THEN_ZERO = [m.Element(m.Integer("1")), m.Element(m.Integer("0"))]
_BY_ROWS = m.List(_ONE_THEN_ZERO) | m.Tuple(_ONE_THEN_ZERO)
# The oldest form passes on the operand's own shape, whose layout is by rows.
_OWN_SHAPE = m.Element(m.Name("B_shape"))
_SHAPE_BY_COLUMNS = "_Shape.array_shape(B_shape.element_type(), B_shape.dimensions(), (0, 1))"


class _ByColumns(m.MatcherDecoratableTransformer):
    def visit_FunctionDef(self, node: cst.FunctionDef) -> bool:
        return "gtsv2" in node.name.value

    @m.call_if_inside(m.FunctionDef())
    @m.leave(_BY_ROWS)
    def exchange_axes(
        self, _: cst.List | cst.Tuple, layout: cst.List | cst.Tuple
    ) -> cst.List | cst.Tuple:
        first, second = layout.elements
        exchanged = first.with_changes(value=second.value), second.with_changes(value=first.value)
        return layout.with_changes(elements=exchanged)

    @m.call_if_inside(m.Arg(keyword=m.Name("operand_shapes_with_layout")))
    @m.leave(_OWN_SHAPE)
    def state_the_layout(self, _: cst.Element, shape: cst.Element) -> cst.Element:
        return shape.with_changes(value=cst.parse_expression(_SHAPE_BY_COLUMNS))


def rewrite(module: cst.Module) -> cst.Module:
    return module.visit(_ByColumns())
