"""Moves Casts off a loop's skeleton, where mixed precision may have put them, so that it is in its usual form."""

from __future__ import annotations

from graphkiln.dialects.tf.graph import dataflow_type
from graphkiln.dialects.tf.kinds import data_results, op_type_of, resolved_attrs
from graphkiln.ir.core import Operation, Region, Value
from graphkiln.passes.tf.dataflow.editing import add_node, unranked


def move_casts(region: Region) -> None:
    for op in [op for op in region if dataflow_type(op) == "Switch" and _made_by(op.operands[1], "LoopCond")]:
        _sink(region, op)
    for op in [op for op in region if dataflow_type(op) == "Exit"]:
        _sink(region, op)
    for op in [op for op in region if op_type_of(op) == "Cast" and op.result.users]:
        enter = _made_by(op.operands[0], "Enter")
        if enter is not None and not resolved_attrs(enter)["is_constant"] and len(op.operands) == 1:
            outside = add_node(region, "Cast", enter.operands[:1], [op.result.type], op.location, op.attrs).result
            op.kind, op.attrs = enter.kind, dict(enter.attrs)
            op.set_operands([outside, *enter.operands[1:]])


def _made_by(value: Value, op_type: str) -> Operation | None:
    return value.op if value.op is not None and op_type_of(value.op) == op_type else None


def _sink(region: Region, op: Operation) -> None:
    """Cast the results of `op`, rather than its operand."""
    while (cast := _made_by(op.operands[0], "Cast")) and len(cast.operands) == 1:
        op.set_operands([cast.operands[0], *op.operands[1:]])
        for result in data_results(op):
            late = add_node(region, "Cast", (), [result.type], cast.location, dict(cast.attrs))
            result.replace_uses(late.result)
            result.type = unranked(cast.operands[0])
            late.set_operands([result])
