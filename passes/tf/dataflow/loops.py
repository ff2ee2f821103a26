"""Turns the outermost Enter ... Exit frames of a graph into `While` nodes. Inner frames move into the bodies.

Each variable of a loop is Enter -> Merge -> Switch, whose output 0 goes to Exit and whose output 1 goes through the
body and NextIteration back to Merge. An Enter with `is_constant` is a value that every iteration sees.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.tf.graph import dataflow_type, erase_all, producers, topological_order
from graphkiln.dialects.tf.kinds import FETCH, control_operands, data_operands, op_type_of, resolved_attrs
from graphkiln.ir.attributes import FunctionRef
from graphkiln.ir.core import Module, Operation, Region, Value
from graphkiln.ir.errors import InvalidArgumentError, UnimplementedError
from graphkiln.passes.tf.dataflow.editing import (
    Groups,
    Outline,
    add_node,
    become,
    become_identity,
    function_name,
    lifted_location,
    tokens,
    unranked,
    variable_behind,
)


def lift_loops(module: Module, region: Region) -> None:
    depths = _depths(region)
    groups = Groups()
    for op, depth in depths.items():
        if depth > 0 and not (depth == 1 and dataflow_type(op) == "Enter"):
            for producer in producers(op):
                groups.join(op, producer)
    frames: dict[Operation, list[Operation]] = {}
    for op, depth in depths.items():
        if depth > 0:
            frames.setdefault(groups.find(op), []).append(op)
    for nodes in frames.values():
        _Loop(nodes, [op for op in nodes if depths[op] == 1]).lift(module, region)


def _depths(region: Region) -> dict[Operation, int]:
    """How many loops each node is in, in topological order. A loop's Enters and Exits are in it."""
    depths: dict[Operation, int] = {}
    for op in topological_order(region):
        found = {depths[p] - (dataflow_type(p) == "Exit") for p in producers(op) if p in depths}
        if any(value.op is None for value in op.operands):
            found.add(0)
        if op.kind is FETCH and any(found):
            inside = next(p for p in producers(op) if depths[p] - (dataflow_type(p) == "Exit"))
            raise InvalidArgumentError("what is inside a loop cannot be fetched", inside.location)
        if len(found) > 1:
            raise InvalidArgumentError("the node has inputs from different frames", op.location)
        depths[op] = max(found, default=0) + (dataflow_type(op) == "Enter")
        if not depths[op] and dataflow_type(op) in ("Exit", "NextIteration"):
            raise InvalidArgumentError("the node is not in a loop", op.location)
    return depths


class _Loop:
    """`nodes` are all of a frame's, in order, and `own` those that are in no inner frame."""

    def __init__(self, nodes: Sequence[Operation], own: Sequence[Operation]) -> None:
        self._nodes = nodes
        by_type: dict[str, list[Operation]] = {}
        for op in own:
            by_type.setdefault(dataflow_type(op), []).append(op)
        if len(by_type.get("LoopCond", ())) != 1:
            raise UnimplementedError("a loop must have exactly one LoopCond", nodes[0].location)
        self._test = by_type["LoopCond"][0]
        self._enters, self._exits = by_type["Enter"], by_type.get("Exit", [])
        self._switches = {op for op in by_type.get("Switch", ()) if op.operands[1] is self._test.result}
        self._variables: dict[Operation, tuple[Operation, Operation]] = {}
        for merge in by_type.get("Merge", ()):
            sources = {dataflow_type(v.op): v.op for v in data_operands(merge) if v.op is not None}
            if "NextIteration" in sources:
                if "Enter" not in sources or len(merge.operands) != 2 or merge.results[1].users:
                    raise UnimplementedError(
                        "a loop's Merge must only join an Enter and a NextIteration", merge.location
                    )
                self._variables[merge] = sources["Enter"], sources["NextIteration"]
        self._invariants: list[Operation] = []
        self._references: dict[Operation, Operation] = {}
        for enter in self._enters:
            if all(user in self._variables for result in enter.results for user in result.users):
                continue
            if not resolved_attrs(enter)["is_constant"]:
                raise UnimplementedError("an Enter must be constant, or feed only its loop's Merge", enter.location)
            variable = variable_behind(enter.result)
            if variable is None:
                self._invariants.append(enter)
            else:
                self._references[enter] = variable
        self._carried = [op.result for op in (*self._variables, *self._invariants)]

    def lift(self, module: Module, region: Region) -> None:
        location = lifted_location(self._test, "While")
        in_test = self._needed([self._test])
        steps = [step for _, step in self._variables.values()]
        effects = [op for op in self._nodes if not op.kind.is_pure and not dataflow_type(op) and op not in in_test]
        in_body = self._needed([*steps, *effects])
        for op in in_test & in_body:
            if not op.kind.is_pure:
                raise UnimplementedError("a loop's condition and its body share this node with effects", op.location)
        functions = {
            "cond": self._outline(module, function_name(location, "cond"), in_test, [self._test]),
            "body": self._outline(module, function_name(location, "body"), in_body, [*steps, *self._invariants]),
        }
        initial = [
            enter.operands[0] for enter in (*(enter for enter, _ in self._variables.values()), *self._invariants)
        ]
        waits = [token for enter in self._enters for token in control_operands(enter)]
        waits += tokens(enter.operands[0] for enter in self._references)
        loop = add_node(region, "While", [*initial, *dict.fromkeys(waits)], map(unranked, initial), location, functions)
        results = dict(zip(self._carried, loop.results))
        for exit_, source in [(op, self._leaving(op)) for op in self._exits]:
            become_identity(exit_, results[source], ())
        erase_all(set(self._nodes).difference(self._exits))

    def _leaving(self, exit_: Operation) -> Value:
        """The carried value whose last state `exit_` gives."""
        value = exit_.operands[0]
        while value.op is not None and op_type_of(value.op) == "Identity" and len(value.op.operands) == 1:
            value = value.op.operands[0]
        is_plain = value.index == 0 and len(exit_.operands) == 1
        if (
            value.op is None
            or value.op not in self._switches
            or not is_plain
            or value.op.operands[0] not in self._carried
        ):
            raise UnimplementedError("an Exit must take a loop variable straight from its Switch", exit_.location)
        return value.op.operands[0]

    def _needed(self, roots: Sequence[Operation]) -> set[Operation]:
        """The nodes that `roots` need within one iteration."""
        boundary = {*self._variables, *self._enters}
        needed, pending = set(roots), list(roots)
        while pending:
            op = pending.pop()
            for producer in producers(op):
                is_predicate = producer is self._test and op in self._switches
                if producer not in needed and producer not in boundary and not is_predicate:
                    needed.add(producer)
                    pending.append(producer)
        return needed

    def _outline(self, module: Module, name: str, needed: set[Operation], results: Sequence[Operation]) -> FunctionRef:
        outline = Outline(self._carried)
        outline.values.update(zip(self._carried, outline.body.arguments))
        outline.values.update((enter.result, outline.copy_variable(v)) for enter, v in self._references.items())
        outline.values[self._test.result] = outline.body.arguments[0]  # for the Switches, which drop it below
        ops, ends = [op for op in self._nodes if op in needed], {self._test, *results}
        for op, copy in zip(ops, outline.copy(ops)):
            if op in self._switches:
                if copy.results[0].users:
                    raise UnimplementedError("a loop uses a value that exists only when it ends", op.location)
                become_identity(copy, copy.operands[0], control_operands(copy), port=1)
            elif op in ends:
                become(copy, "Identity", copy.operands, [copy.result])
        return outline.finish(module, name, [outline.values[op.result] for op in results])
