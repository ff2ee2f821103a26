"""The pass `thaw-constants`."""

from __future__ import annotations

import itertools

from graphkiln.dialects.tf.graph import dataflow_type, is_reference
from graphkiln.dialects.tf.kinds import GRAPH, TfOp, op_type_of
from graphkiln.dialects.tf.lowering.outline import KEEP_WHOLE
from graphkiln.dialects.tf.variables import IS_LOCAL
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Module, Operation, Region, Value
from graphkiln.ir.pass_manager import register_pass
from graphkiln.passes.tf.dataflow.editing import add_node


@register_pass("thaw-constants")
def thaw_constants(module: Module) -> None:
    """Turn a `Const` that an `Assign` or the like writes into a variable, which starts each call with that value.

    Freezing a graph leaves such nodes, for instance the updates of a batch norm's moving averages. Each call then
    gives what the first did before freezing.
    """
    numbers = itertools.count()
    for graph in [op.regions[0] for op in module.walk() if op.kind is GRAPH]:
        for constant in dict.fromkeys(_constant_behind(value) for op in graph for value in _updated_by(op)):
            if constant is not None:
                _thaw(graph, constant, f"thawed/{next(numbers)}")
        if any(IS_LOCAL in op.attrs for op in graph):  # the importer has thawed those that stand for handles
            module.attrs[KEEP_WHOLE] = True


def _updated_by(op: Operation) -> list[Value]:
    """A reference of a fixed type is the handle of a table or the like."""
    signature = op.kind.signature if isinstance(op.kind, TfOp) else None
    if signature is None or op.kind.is_pure or _forwards(op):
        return []
    return [value for value, argument in zip(op.operands, signature.inputs) if argument.is_ref and argument.type_attr]


def _forwards(op: Operation) -> bool:
    return op_type_of(op) in ("Identity", "RefIdentity") or bool(dataflow_type(op))


def _constant_behind(value: Value) -> Operation | None:
    seen = set()
    while (op := value.op) is not None and op not in seen and op_type_of(op) != "Const":
        if not (op.operands and (_forwards(op) or is_reference(value))):
            return None
        seen.add(op)
        value = op.operands[0]
    return None if op in seen else op


def _thaw(graph: Region, constant: Operation, name: str) -> None:
    value, location = constant.result, constant.location
    shape = PartialShape(constant.attrs["value"].shape)
    attrs = {"shape": shape, "shared_name": name, IS_LOCAL: True}
    variable = add_node(graph, "VariableV2", (), [value.type], location, attrs).result
    start = add_node(graph, "Assign", (), [value.type], location)
    value.replace_uses(start.result)
    start.set_operands([variable, value])
