"""Give int64 to each NumPy array of default integers that reaches `DenseIntElementsAttr.get`.

Windows then does what the same code does on Linux. Data that has a type of its own, or is not
made of integers, is left alone.
"""

from collections.abc import Iterator

import libcst as cst
from libcst import matchers as m
from libcst.metadata import Assignment, MetadataWrapper, ParentNodeProvider, ScopeProvider

# NumPy functions that infer an integer type, with the position of their dtype parameter.
DTYPE_POSITION = {"array": 1, "asarray": 1, "ascontiguousarray": 1, "full": 2, "arange": 3}
# NumPy functions and array methods whose result has the type of their input.
KEEP_TYPE = {"atleast_1d", "concatenate", "copy", "flatten", "flip", "ravel", "reshape", "roll"}

NOT_INTEGERS = m.OneOf(
    m.Float(),
    m.Imaginary(),
    m.SimpleString(),
    m.Comparison(),
    m.Name("True"),
    m.Name("False"),
    m.BinaryOperation(operator=m.Divide()),
    m.Call(func=m.Name("float") | m.Name("bool") | m.Attribute(attr=m.Name("astype"))),
)
INTEGERS = m.Call(func=m.Name("range") | m.Name("len") | m.Name("int")) | m.Attribute(
    attr=m.Name("shape") | m.Name("ndim")
)
NARROW_WIDTH = m.Call(args=[m.Arg(m.Integer(m.MatchIfTrue(lambda bits: bits != "64")))])


def _code(node: cst.CSTNode) -> str:
    return cst.Module([]).code_for_node(node)


def _argument(call: cst.Call, position: int | None, *keywords: str) -> cst.BaseExpression | None:
    for index, argument in enumerate(call.args):
        if argument.keyword.value in keywords if argument.keyword else index == position:
            return argument.value
    return None


def _data(call: cst.Call, function: str) -> list[cst.BaseExpression]:
    """The arguments from which NumPy infers the type."""
    if function == "arange":
        return [argument.value for argument in call.args]
    found = _argument(call, DTYPE_POSITION[function] - 1, "object", "a", "fill_value")
    return [found] if found else []


def _with_dtype(call: cst.Call, dtype: str) -> cst.Call:
    """Append the argument. What followed the last one, such as a line break, now follows it."""
    *others, last = call.args
    added = cst.ensure_type(cst.parse_expression(f"f(dtype={dtype})"), cst.Call).args[0]
    added = added.with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg)
    last = last.with_changes(
        comma=cst.MaybeSentinel.DEFAULT, whitespace_after_arg=cst.SimpleWhitespace("")
    )
    return call.with_changes(args=[*others, last, added])


class _Flow:
    """Follows a module's values back from where they are used."""

    def __init__(self, wrapper: MetadataWrapper) -> None:
        self._scopes = wrapper.resolve(ScopeProvider)
        self._parents = wrapper.resolve(ParentNodeProvider)

    def calls(self) -> list[cst.Call]:
        return [node for node in self._parents if isinstance(node, cst.Call)]

    def callee(self, node: cst.CSTNode) -> str:
        """The dotted name that a call calls, with import aliases undone; else an empty string."""
        if not isinstance(node, cst.Call):
            return ""
        scope = self._scopes.get(node)
        names = scope.get_qualified_names_for(node.func) if scope else ()
        return min((found.name for found in names), default=_code(node.func))

    def assigned(self, node: cst.CSTNode) -> list[cst.BaseExpression]:
        """Every expression that is assigned to this variable."""
        scope = self._scopes.get(node)
        if not isinstance(node, cst.Name) or scope is None:
            return []
        targets = (found.node for found in scope[node.value] if isinstance(found, Assignment))
        return [value for value in map(self._value_for, targets) if value]

    def _value_for(self, target: cst.CSTNode) -> cst.BaseExpression | None:
        parent = self._parents[target]
        if isinstance(parent, cst.Assign | cst.AnnAssign | cst.AugAssign | cst.NamedExpr):
            return parent.value
        if isinstance(parent, cst.AssignTarget):
            return self._value_for(parent)
        if isinstance(parent, cst.Element):
            names = self._parents[parent]
            values = self._value_for(names)
            if isinstance(names, cst.Tuple) and isinstance(values, cst.Tuple):
                pairs = zip(names.elements, values.elements, strict=False)
                return next((value.value for name, value in pairs if name is parent), None)
        return None

    def origins(self, node: cst.CSTNode, seen: set[cst.CSTNode]) -> Iterator[cst.CSTNode]:
        """This expression, and all that its element type comes from."""
        if node not in seen:
            seen.add(node)
            yield node
            for part in self._parts(node):
                yield from self.origins(part, seen)

    def _parts(self, node: cst.CSTNode) -> list[cst.BaseExpression]:
        if m.matches(node, INTEGERS):
            return []
        match node:
            case cst.Call():
                return self._inputs(node)
            case cst.BinaryOperation(left=left, right=right) | cst.IfExp(body=left, orelse=right):
                return [left, right]
            case cst.List(elements=elements) | cst.Tuple(elements=elements):
                return [element.value for element in elements]
            case (
                cst.Subscript(value=inner)
                | cst.Attribute(value=inner, attr=cst.Name(value="T"))
                | cst.NamedExpr(value=inner)
                | cst.UnaryOperation(expression=inner)
                | cst.ListComp(elt=inner)
                | cst.GeneratorExp(elt=inner)
            ):
                return [inner]
        return self.assigned(node)

    def _inputs(self, call: cst.Call) -> list[cst.BaseExpression]:
        module, _, function = self.callee(call).rpartition(".")
        if module == "numpy" and function in DTYPE_POSITION:
            return [] if self.is_typed(call) else _data(call, function)
        if module == "builtins" or (module == "numpy" and function in KEEP_TYPE):
            return [argument.value for argument in call.args[:1]]
        if isinstance(call.func, cst.Attribute) and call.func.attr.value in KEEP_TYPE:
            return [call.func.value]
        return []

    def is_typed(self, node: cst.CSTNode) -> bool:
        """Whether this is a NumPy call whose type does not depend on the default integer."""
        module, _, function = self.callee(node).rpartition(".")
        if not isinstance(node, cst.Call) or module != "numpy" or function in KEEP_TYPE:
            return False
        return (
            function not in DTYPE_POSITION
            or _argument(node, DTYPE_POSITION[function], "dtype") is not None
            or any(argument.star for argument in node.args)
        )

    def holds_default_integers(self, call: cst.Call) -> bool:
        return not any(
            self.is_typed(origin) or m.matches(origin, NOT_INTEGERS)
            for origin in self.origins(call, set())
        )


def _dtypes_for(attribute: cst.Call, flow: _Flow) -> Iterator[tuple[cst.Call, str]]:
    """The NumPy calls that feed one attribute, each with the dtype that it should get."""
    array, element_type = _argument(attribute, 0, "array"), _argument(attribute, 2, "type")
    types = list(flow.origins(element_type, set())) if element_type else []
    if array is None or any(m.matches(found, NARROW_WIDTH) for found in types):
        return
    is_index = any(flow.callee(found).endswith("IndexType.get") for found in types)
    for call in flow.origins(array, set()):
        module, _, function = flow.callee(call).rpartition(".")
        if not isinstance(call, cst.Call) or module != "numpy" or function not in DTYPE_POSITION:
            continue
        data = _data(call, function)
        if not data or not flow.holds_default_integers(call):
            continue
        func = call.func
        dtype = f"{_code(func.value)}.int64" if isinstance(func, cst.Attribute) else '"int64"'
        is_opaque = isinstance(data[0], cst.Name) and not flow.assigned(data[0])
        if is_opaque and function != "arange" and not is_index:
            # A parameter may hold a list or an array with its own type: only run time can tell.
            dtype = f'getattr({_code(data[0])}, "dtype", {dtype})'
        yield call, dtype


class _AddDtypes(cst.CSTTransformer):
    def __init__(self, dtypes: dict[cst.Call, str]) -> None:
        self._dtypes = dtypes

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.Call:
        dtype = self._dtypes.get(original_node)
        return _with_dtype(updated_node, dtype) if dtype else updated_node


def rewrite(module: cst.Module) -> cst.Module:
    # A tree that has just been parsed holds no node twice, so it needs no copy.
    flow = _Flow(MetadataWrapper(module, unsafe_skip_copy=True))
    dtypes: dict[cst.Call, str] = {}
    for call in flow.calls():
        if flow.callee(call).endswith("DenseIntElementsAttr.get"):
            dtypes.update(_dtypes_for(call, flow))
    return module.visit(_AddDtypes(dtypes)) if dtypes else module
