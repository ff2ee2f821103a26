"""Tells from a graph whether running it leaves a trace, without compiling it."""

from __future__ import annotations

from collections.abc import Iterable

from graphkiln.dialects.tf.signatures import signature_of
from graphkiln.frontend.names import TensorName
from graphkiln.frontend.tensorflow.graph_index import GraphIndex

# Of the ops that are marked stateful or take a reference, those that only read, or whose state ends with the call.
_HARMLESS_PREFIXES = (
    *("Assert", "CheckNumerics", "DisableCopyOnRead", "HashTable", "IsVariableInitialized", "LookupTableExport"),
    *("LookupTableFind", "LookupTableSize", "Mutable", "ReadVariable", "Ref", "ResourceGather", "Stack", "TensorArray"),
    *("VarHandleOp", "VarIsInitialized", "Variable"),
)


def ops_run(graph: GraphIndex, outputs: Iterable[str], inputs: Iterable[str]) -> set[str]:
    """The types of the ops that computing `outputs` may run, in functions too."""
    functions = {function.signature.name: function for function in graph.graph_def.library.function}
    needed = graph.needed(list(map(TensorName.parse, outputs)), (), set(map(TensorName.parse, inputs)))
    pending = [graph.protos[name] for name in needed if name in graph.protos]
    found = set()
    while pending:
        node = pending.pop()
        found.add(node.op)
        called = [node.op] + [f.name for attr in node.attr.values() for f in (attr.func, *attr.list.func)]
        pending += [inner for name in called if name in functions for inner in functions.pop(name).node_def]
    return found


def has_effects(op_types: Iterable[str]) -> bool:
    signatures = filter(None, map(signature_of, op_types))
    return any(
        (signature.stateful or any(argument.is_ref for argument in signature.inputs))
        and not signature.calls_functions
        and not signature.name.startswith(_HARMLESS_PREFIXES)
        for signature in signatures
    )
