"""The pass `lift-control-flow`."""

from __future__ import annotations

import functools
from itertools import islice

import numpy as np

from graphkiln.dialects.tf.graph import dataflow_type, remove_unneeded_nodes
from graphkiln.dialects.tf.kinds import GRAPH, control_operands, data_results
from graphkiln.ir.core import Function, Module, Operation, Region
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.types import BOOL, TensorType
from graphkiln.passes.tf.dataflow.casts import move_casts
from graphkiln.passes.tf.dataflow.conditionals import lift_conditionals
from graphkiln.passes.tf.dataflow.editing import add_constant, add_node, become, tokens
from graphkiln.passes.tf.dataflow.loops import lift_loops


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
    for op in [op for op in region if dataflow_type(op) == "_SwitchN"]:
        _split_into_switches(region, op)
    move_casts(region)
    prune()
    lift_loops(module, region)
    lift_conditionals(module, region, prune)


def _split_into_switches(region: Region, op: Operation) -> None:
    """Peel one output off at a time. Any index out of range takes the last."""
    rest, index = op.operands[:2]
    *firsts, last = data_results(op)
    for number, result in enumerate(firsts):
        constant = add_constant(region, np.array(number, np.int32), op.location, tokens([index]))
        chosen = add_node(region, "Equal", [index, constant], [TensorType((), BOOL)], op.location).result
        operands = [rest, chosen, *control_operands(op)]
        rest, taken = add_node(region, "Switch", operands, [last.type, result.type], op.location).results
        result.replace_uses(taken)
    last.replace_uses(rest)
    become(op, "NoOp", tokens(op.operands), ())
