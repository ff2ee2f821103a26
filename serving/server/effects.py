"""Tells from a graph whether running it leaves a trace, without compiling it."""

from __future__ import annotations

from collections.abc import Iterable

from graphkiln.dialects.effects import Effect
from graphkiln.dialects.tf.effects import effects_of
from graphkiln.frontend.names import TensorName
from graphkiln.frontend.tensorflow.graph_index import GraphIndex

_LASTING = Effect.WRITES | Effect.WRITES_VARIABLE | Effect.RANDOM


def ops_run(graph: GraphIndex, outputs: Iterable[str], inputs: Iterable[str]) -> set[str]:
    """The types of the ops that computing `outputs` may run, in functions too."""
    functions = {function.signature.name: function for function in graph.graph_def.library.function}
    needed = graph.needed(list(map(TensorName.parse, outputs)), (), set(map(TensorName.parse, inputs)))
    pending = [graph.protos[name] for name in needed if name in graph.protos]
    found, defined = set(), set(functions)
    while pending:
        node = pending.pop()
        found.add(node.op)
        called = [node.op] + [f.name for attr in node.attr.values() for f in (attr.func, *attr.list.func)]
        pending += [inner for name in called if name in functions for inner in functions.pop(name).node_def]
    return found - defined


def has_effects(op_types: Iterable[str]) -> bool:
    return any(effects_of(op_type) & _LASTING for op_type in op_types)
