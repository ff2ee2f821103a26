"""What part of a graph may do when it runs, which decides whether it needs a session."""

from __future__ import annotations

from collections.abc import Iterable

from graphkiln.dialects.effects import Effect
from graphkiln.dialects.tf.effects import effects_of
from graphkiln.frontend.names import TensorName
from graphkiln.frontend.tensorflow.graph_index import GraphIndex

STATELESS = Effect.CHECKS | Effect.LOCAL
READ_ONLY = STATELESS | Effect.READS | Effect.READS_VARIABLE | Effect.RANDOM


def effects_between(graph: GraphIndex, feeds: Iterable[str], fetches: Iterable[str]) -> Effect:
    """With those of the functions that are called. A name that the graph lacks is left for the compiler to report."""
    wanted = [tensor for tensor in map(TensorName.parse, fetches) if tensor.node in graph.protos]
    nodes = [graph.protos[name] for name in graph.needed(wanted, (), set(map(TensorName.parse, feeds)))]
    unseen, op_types = dict(graph.library.functions), set()
    for node in nodes:
        op_types.add(node.op)
        callees = (f.name for attr in node.attr.values() for f in (attr.func, *attr.list.func))
        for name in (node.op, *callees):
            nodes += unseen.pop(name).node_def if name in unseen else ()
    effects = Effect.NONE
    for op_type in op_types - graph.library.functions.keys():
        effects |= effects_of(op_type)
    return effects
