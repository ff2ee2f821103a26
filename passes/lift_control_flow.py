"""The pass `lift-control-flow`."""

from __future__ import annotations

import functools
from itertools import islice

from graphkiln.dialects.tf.graph import dataflow_type, remove_unneeded_nodes
from graphkiln.dialects.tf.kinds import GRAPH
from graphkiln.ir.core import Function, Module, Operation, Region
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.pass_manager import register_pass
from graphkiln.passes.dataflow.conditionals import lift_conditionals
from graphkiln.passes.dataflow.loops import lift_loops


@register_pass("lift-control-flow")
def lift_control_flow(module: Module) -> None:
    """Turn TensorFlow 1's Switch, Merge, Enter and Exit into `tf.If` and `tf.While` with private functions.

    A graph that has any is pruned first. Fetching a tensor of a branch that is not taken becomes a failing `Assert`.
    """
    done = 0
    while functions := list(islice(module.functions.values(), done, None)):  # lifting adds more, for what is nested
        done += len(functions)
        for function in functions:
            for region in [op.regions[0] for op in function.body if op.kind is GRAPH]:
                if any(map(dataflow_type, region)):
                    _lift(module, function, region)


def _lift(module: Module, function: Function, region: Region) -> None:
    def must_run(op: Operation) -> bool:
        return function.private and not op.kind.is_pure and not dataflow_type(op)

    prune = functools.partial(remove_unneeded_nodes, region, must_run)
    prune()
    for op in region:
        if dataflow_type(op) == "_SwitchN":
            raise UnimplementedError("a Case that has been lowered to _SwitchN cannot be lifted", op.location)
    lift_loops(module, region)
    lift_conditionals(module, region, prune)
