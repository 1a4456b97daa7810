# SPDX-License-Identifier: Apache-2.0
"""Turns off the passes that would make XLA evaluate one program's constants wrongly."""

from jax._src.lib.mlir import ir

# What is known about a constant. An operation's result is the highest of its operands.
_UNIFORM, _VARIED, _TRANSPOSED, _PASSED_ON = range(4)
_CONTROL_FLOW = ("stablehlo.case", "stablehlo.if", "stablehlo.while")
# XLA evaluates these rightly with any layout.
_SAFE = ("stablehlo.broadcast_in_dim", "stablehlo.convert", "stablehlo.reshape")


def _passed_on(kind):
    """XLA forgets the layout of a value that enters or leaves a function, a branch or a loop."""
    return _PASSED_ON if kind == _TRANSPOSED else kind


class _Search:
    def __init__(self, module):
        self.risky_passes = set()
        self._functions = {}
        self._results = {}
        for operation in module.body.operations:
            if operation.operation.name == "func.func":
                name = ir.StringAttr(operation.attributes["sym_name"]).value
                self._functions[name] = operation

    def call(self, name, arguments):
        """The kinds of the function's results. None stands for a value that is no constant."""
        key = (name, tuple(map(_passed_on, arguments)))
        if key not in self._results:
            results = self._region(self._functions[name].regions[0], key[1], {})
            self._results[key] = [_passed_on(kind) for kind in results]
        return self._results[key]

    def _region(self, region, arguments, outside):
        operands = []
        for block in region.blocks:
            kinds = {value: _passed_on(kind) for value, kind in outside.items()}
            for value, kind in zip(block.arguments, arguments):
                kinds[value] = _passed_on(kind)
            for operation in block.operations:
                operands = [kinds.get(value) for value in operation.operands]
                for value, kind in zip(operation.results, self._step(operation, operands, kinds)):
                    if kind is not None:
                        kinds[value] = kind
        return operands  # Those of the last operation, which returns them.

    def _step(self, operation, operands, kinds):
        name = operation.operation.name
        if name == "func.call":
            return self.call(ir.FlatSymbolRefAttr(operation.attributes["callee"]).value, operands)
        if name in _CONTROL_FLOW:
            for region in operation.regions:
                self._region(region, operands, kinds)
            return []
        if name == "stablehlo.constant":
            # Reading a complex value aborts Python, so go by the shape.
            is_scalar = ir.ShapedType(operation.results[0].type).rank == 0
            return [_UNIFORM if is_scalar else _VARIED]
        if None in operands or not operation.results:
            return []
        kind = max(operands, default=_VARIED)
        if kind >= _TRANSPOSED and name not in _SAFE:
            self.risky_passes.add("reshape-mover")
        if kind == _PASSED_ON and name not in _SAFE:
            self.risky_passes.add("constant_folding")
        # XLA rewrites a gather with a transpose.
        if name == "stablehlo.gather" or (name == "stablehlo.transpose" and kind == _VARIED):
            kind = max(kind, _TRANSPOSED)
        return [kind] * len(operation.results)


def avoid(backend, module, compile_options):
    if backend.platform != "cpu":
        return
    search = _Search(module)
    search.call("main", ())
    if search.risky_passes:
        options = compile_options.executable_build_options.debug_options
        passes = [options.xla_disable_hlo_passes, *sorted(search.risky_passes)]
        options.xla_disable_hlo_passes = ",".join(filter(None, passes))
