"""The pass `flatten-graph`."""

from __future__ import annotations

from graphkiln.dialects.tf.graph import dataflow_type, topological_order
from graphkiln.dialects.tf.kinds import FETCH, GRAPH, data_operands, data_results, op_type_of
from graphkiln.ir.core import Module, Operation, Region
from graphkiln.ir.pass_manager import register_pass


@register_pass("flatten-graph")
def flatten_graph(module: Module) -> None:
    """Replace each `tf.graph` by its nodes, in an order that respects every data and control edge.

    The order then says all that the control edges did, so they go, and `NoOp`s with them. A graph with
    TensorFlow 1 control flow stays, because its control edges also say which nodes run.
    """
    for graph in [op for op in module.walk() if op.kind is GRAPH]:
        if graph.parent is not None and not any(map(dataflow_type, graph.regions[0])):
            _flatten(graph, graph.parent)


def _flatten(graph: Operation, outer: Region) -> None:
    fetch = graph.regions[0].terminator
    nodes = [op for op in topological_order(graph.regions[0]) if op.kind is not FETCH]
    for op in nodes:
        outer.insert(op, graph)
        if len(operands := data_operands(op)) < len(op.operands):
            op.set_operands(operands)
    graph.replace_with(data_operands(fetch))
    for op in nodes:
        op.results = data_results(op)
        if op_type_of(op) == "NoOp":
            op.erase()
