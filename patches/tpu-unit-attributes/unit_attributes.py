# SPDX-License-Identifier: Apache-2.0
"""Lets a PJRT plugin compile a module that has unit attributes, such as `reactant.donated`.

jaxlib serializes a module for the plugin as portable StableHLO, which has no unit attribute.
"""

import functools

from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir


def _as_boolean(attribute):
    if isinstance(attribute, ir.UnitAttr):
        return ir.BoolAttr.get(True)
    if isinstance(attribute, ir.ArrayAttr):
        return ir.ArrayAttr.get([_as_boolean(element) for element in attribute])
    if isinstance(attribute, ir.DictAttr):
        return ir.DictAttr.get({entry.name: _as_boolean(entry.attr) for entry in attribute})
    return attribute


def _replace_units(operation):
    for name in [operation.attributes[i].name for i in range(len(operation.attributes))]:
        # An operation's own flags, such as use_global_device_ids, have no dot and must stay units.
        if "." in name or name in ("arg_attrs", "res_attrs"):
            operation.attributes[name] = _as_boolean(operation.attributes[name])
    return ir.WalkResult.ADVANCE


def retry_as_booleans(compile_module):
    """After a failure to serialize, compile a copy in which each unit attribute is `true`.

    A module that compiled before takes the same path as before, at no cost.
    """

    @functools.wraps(compile_module)
    def wrapper(backend, module, *args, **kwargs):
        try:
            return compile_module(backend, module, *args, **kwargs)
        except RuntimeError as error:
            if "Failed to serialize StableHLO" not in str(error):
                raise
        with module.context:
            copy = ir.Module.parse(mlir.module_to_bytecode(module))
            copy.operation.walk(_replace_units)
        return compile_module(backend, copy, *args, **kwargs)

    return wrapper
