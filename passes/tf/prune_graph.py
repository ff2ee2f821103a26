"""The pass `prune-graph`."""

from __future__ import annotations

from graphkiln.dialects.tf.graph import remove_unneeded_nodes
from graphkiln.dialects.tf.kinds import GRAPH, Effects
from graphkiln.ir.core import Module
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.references import remove_unused_functions


@register_pass("prune-graph")
def prune_graph(module: Module) -> None:
    """Delete the nodes that a graph's fetches do not need, and the functions that nothing calls.

    An entry point runs only what is fetched, as a session does. In a library function, nodes with effects run too.
    """
    effects = Effects(module)
    for function in module.functions.values():
        for region in [op.regions[0] for op in function.body.walk() if op.kind is GRAPH]:
            remove_unneeded_nodes(region, effects.of if function.private else lambda op: False)
    remove_unused_functions(module)
