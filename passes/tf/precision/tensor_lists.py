"""Finds the ops that work on one TensorList. They must agree on its element type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.graph import dataflow_type
from graphkiln.dialects.tf.kinds import is_control, op_type_of
from graphkiln.ir.core import Operation, Value
from graphkiln.passes.tf.dataflow.editing import Groups
from graphkiln.passes.tf.precision.type_graph import TypeGraph, Vertex, connect

# These hand a list on without depending on what is in it. With any other op, such as a call, it leaves our sight.
_HARMLESS = frozenset({"Identity", "IdentityN", "StopGradient", "AddN", "ZerosLike"})


@dataclass
class Cluster:
    vertices: list[Vertex] = field(default_factory=list)
    escapes: bool = False


def find_clusters(ops: Sequence[Operation], graph: TypeGraph) -> list[Cluster]:
    """Also joins each cluster's writers to its readers in `graph`, as if the elements went straight across."""
    if not graph.of_elements:
        return []
    groups, escaping = Groups(), []
    for op in ops:
        for value in filter(_is_list, (*op.operands, *op.results)):
            if value.op is not None:
                groups.join(op, value.op)
            if value.op is None or not _keeps_list(value.op) or not all(map(_keeps_list, value.users)):
                escaping.append(op)
    clusters: dict[Operation, Cluster] = {}
    for op, vertex in graph.of_elements.items():
        clusters.setdefault(groups.find(op), Cluster()).vertices.append(vertex)
    for root in clusters.keys() & map(groups.find, escaping):
        clusters[root].escapes = True
    writing, reading = set(graph.of_operand.values()), set(graph.of_result.values())
    for cluster in clusters.values():
        readers = [vertex for vertex in cluster.vertices if vertex in reading]
        for writer in (vertex for vertex in cluster.vertices if vertex in writing):
            for reader in readers:
                connect(writer, reader)
    return list(clusters.values())


def _is_list(value: Value) -> bool:
    return not is_control(value) and dtypes.element_of(value.type) == dtypes.VARIANT


def _keeps_list(op: Operation) -> bool:
    return "TensorList" in op_type_of(op) or op_type_of(op) in _HARMLESS or bool(dataflow_type(op))
