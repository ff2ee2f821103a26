"""Orders a function so that everything that can start does so before anything waits."""

from __future__ import annotations

import heapq
from collections.abc import Collection

from graphkiln.dialects import batch
from graphkiln.dialects.tf.graph import dataflow_type, producers
from graphkiln.dialects.tf.kinds import (
    GRAPH,
    Effects,
    control_operands,
    control_result,
    data_operands,
    data_results,
    graph_of,
    op_type_of,
    tf_kind,
)
from graphkiln.dialects.tf.signatures import LEGACY_CALL
from graphkiln.ir.core import Function, Module, Operation, Region, Value
from graphkiln.ir.kinds import Trait
from graphkiln.ir.references import remove_unused_functions

_CALLS = frozenset({LEGACY_CALL, "PartitionedCall", "StatefulPartitionedCall"})


def expose_waits(module: Module, waiting: Collection[str]) -> None:
    """Inline, with their control edges, the calls in a `tf.graph` whose functions hold ops of the types `waiting`."""
    effects = Effects(module)
    waits: dict[str, bool] = {}

    def visit(function: Function) -> bool:
        if function.name not in waits:
            waits[function.name] = False  # so that a recursive call stays a call
            graph = graph_of(function)
            nodes = list(graph.regions[0]) if graph else []
            for call in (op for op in nodes if op_type_of(op) in _CALLS and op.attrs["f"].is_defined):
                if visit(callee := module.function(call.attrs["f"].name)):
                    _inline(call, callee, effects)
            found = graph is not None and not any(map(dataflow_type, nodes))
            waits[function.name] = found and any(op_type_of(op) in waiting for op in function.body.walk())
        return waits[function.name]

    for function in list(module.functions.values()):
        visit(function)
    remove_unused_functions(module)


def _inline(call: Operation, callee: Function, effects: Effects) -> None:
    region, graph = call.parent, graph_of(callee)
    signature = (len(data_operands(call)), len(data_results(call)))
    if region is None or graph is None or signature != (len(callee.arguments), len(callee.results)):
        return
    values: dict[Value, Value] = dict(zip(callee.arguments, data_operands(call)))
    copy = graph.clone(values).regions[0]
    fetch = copy.terminator
    # The call starts when all its operands are there, and is over when all its effects are.
    sources = [control_result(op) for op in producers(call)]
    entered = control_result(region.insert(Operation(tf_kind("NoOp"), sources, location=call.location), call))
    done = [entered, *control_operands(fetch)]
    for op in [op for op in copy if op is not fetch]:
        region.insert(op, call)
        op.location = op.location._replace(node=f"{call.location.node}/{op.location.node}")
        if effects.of(op):
            op.add_operand(entered)
            done.append(control_result(op))
    results = [data_operands(fetch)[value.index] if value.op is graph else values[value] for value in callee.results]
    fetch.set_operands(())
    types = [result.type for result in data_results(call)]
    end = Operation(tf_kind("IdentityN" if results else "NoOp"), [*results, *done], types, location=call.location)
    control_result(region.insert(end, call))
    call.replace_with(end.results[: len(call.results)])


def replace_by_pair(op: Operation, first: Operation, last: Operation) -> None:
    """`first` takes over the control edges into `op`, and `last` its results and the edges out of it."""
    first.set_operands([*first.operands, *control_operands(op)])
    has_token = len(op.results) > len(data_results(op))
    op.replace_with([*data_results(last), *([control_result(last)] if has_token else [])])


def overlap_waits(region: Region, effects: Effects) -> None:
    """Put each await as late as its dependents allow. All else keeps its order where it can."""
    ops = [op for op in region if Trait.TERMINATOR not in op.kind.traits]
    if any(map(dataflow_type, ops)):
        return
    needs = {op: set(producers(op)) for op in ops}
    if region.parent is None or region.parent.kind is not GRAPH:
        _keep_order_of_effects(ops, needs, effects)
    followers: dict[Operation, list[Operation]] = {op: [] for op in ops}
    for op in ops:
        for need in needs[op]:
            followers[need].append(op)
    positions = {op: position for position, op in enumerate(ops)}
    ready = [(0, positions[op]) for op in ops if not needs[op]]
    turn = 0
    while ready:
        op = ops[heapq.heappop(ready)[1]]
        region.insert(op, region.last)
        for follower in followers[op]:
            needs[follower].remove(op)
            if not needs[follower]:
                turn += 1  # awaits go in the order in which their operations started
                heapq.heappush(ready, (turn if follower.kind is batch.AWAIT else 0, positions[follower]))


def _keep_order_of_effects(ops: list[Operation], needs: dict[Operation, set[Operation]], effects: Effects) -> None:
    """Without control edges, order is all there is. Only batched calls that change nothing may pass each other."""
    barrier: list[Operation] = []
    since: list[Operation] = []
    for op in filter(effects.of, ops):
        start = op.operands[0].op if op.kind is batch.AWAIT else op
        needs[op].update(barrier)
        if start is not None and start.kind is batch.ENQUEUE and (start.attrs["whole"] or start.attrs["repeatable"]):
            since.append(op)
        else:
            needs[op].update(since)
            barrier, since = [op], []
