"""The pass `follow-inplace-updates`."""

from __future__ import annotations

from graphkiln.dialects.tf.graph import dataflow_type, topological_order
from graphkiln.dialects.tf.kinds import GRAPH, op_type_of
from graphkiln.ir.core import Module, Operation, Region, Value
from graphkiln.ir.pass_manager import register_pass

_UPDATES = frozenset({"InplaceAdd", "InplaceSub", "InplaceUpdate"})


@register_pass("follow-inplace-updates")
def follow_inplace_updates(module: Module) -> None:
    """Give the result of an `InplaceAdd`, `InplaceSub` or `InplaceUpdate` to those that read its input after it.

    TensorFlow writes into the input, which an `Identity` shares. A reader that no data or control edge orders after
    the update keeps the old value.
    """
    for graph in [op.regions[0] for op in module.walk() if op.kind is GRAPH]:
        if any(op_type_of(op) in _UPDATES for op in graph) and not any(map(dataflow_type, graph)):
            _follow(graph)


def _follow(graph: Region) -> None:
    """A set of updates is an integer, with a bit for each in the order that they run."""
    results: list[Value] = []
    buffers: dict[Value, Value] = {}
    updates_of: dict[Value, int] = {}
    updates_before: dict[Operation | None, int] = {}
    for op in topological_order(graph):
        is_update, before = op_type_of(op) in _UPDATES, 0
        for operand in op.operands:
            before |= updates_before.get(operand.op, 0)
        sources = [buffers.get(operand, operand) for operand in op.operands]
        if is_update:  # those of one buffer all take effect, even if no edge orders them
            before |= updates_of.get(sources[0], 0)
        seen = [before & updates_of.get(source, 0) for source in sources]
        if any(seen):
            op.set_operands([results[bits.bit_length() - 1] if bits else x for x, bits in zip(op.operands, seen)])
        if is_update or op_type_of(op) == "Identity":
            buffers[op.results[0]] = sources[0]
        if is_update:
            updates_of[sources[0]] = updates_of.get(sources[0], 0) | 1 << len(results)
            before |= 1 << len(results)
            results.append(op.results[0])
        updates_before[op] = before
