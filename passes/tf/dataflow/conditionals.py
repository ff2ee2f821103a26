"""Turns the outermost Switch ... Merge conditionals of a graph without loops into `If` nodes.

Connected guarded nodes, with the Merges that end them, are copied into two functions: one in which a predicate is
true, and one in which it is false. What is then dead is left out, and what other predicates guard is lifted there in
turn. A Merge with several live inputs gives its first.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphkiln.dialects.tf.graph import dataflow_type, erase_all, is_reference, producers, topological_order
from graphkiln.dialects.tf.kinds import (
    FETCH,
    control_operands,
    control_result,
    data_operands,
    is_control,
)
from graphkiln.ir.attributes import FunctionRef, text_to_bytes
from graphkiln.ir.core import Module, Operation, Region, Value
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import BOOL, I32, TensorType
from graphkiln.passes.tf.dataflow.editing import (
    Groups,
    Outline,
    add_constant,
    add_node,
    add_stand_in,
    become,
    become_identity,
    function_name,
    lifted_location,
    tokens,
    unranked,
    variable_behind,
)
from graphkiln.passes.tf.dataflow.guards import ALWAYS, Guards, ignores_dead_inputs, source_of

_INDEX = TensorType((), I32)


def lift_conditionals(module: Module, region: Region, prune: Callable[[], None]) -> None:
    for op in list(region):
        if dataflow_type(op) == "Merge" and op.results[1].users:
            _merge_index_separately(region, op)
    fetched = _close_fetches(region)
    is_whole = False
    while not is_whole:
        order = [op for op in topological_order(region) if op.kind is not FETCH]
        guards, is_whole = Guards(order), True
        guards.of_node.update((op, ALWAYS) for op in fetched if dataflow_type(op))
        for group in _schedule(order, guards):
            _Conditional(group, guards).lift(module, region)
            is_whole = is_whole and not group.missing
        prune()
    for op in region:  # what is left is not conditional
        if dataflow_type(op) in ("Merge", "LoopCond"):
            become_identity(op, op.operands[0], tokens(op.operands[1:]))
        elif dataflow_type(op):
            become(op, "NoOp", tokens(op.operands), ())


def _merge_index_separately(region: Region, merge: Operation) -> None:
    """Make the index a Merge of constants, so that inputs can be dropped without renumbering the others."""
    numbers = []
    for position, value in enumerate(data_operands(merge)):
        alive = control_result(add_node(region, "Identity", [value], [value.type], merge.location))
        numbers.append(add_constant(region, np.array(position, np.int32), merge.location, [alive]))
    types = [merge.results[1].type, _INDEX]
    index = add_node(region, "Merge", [*numbers, *control_operands(merge)], types, merge.location)
    merge.results[1].replace_uses(index.result)


def _close_fetches(region: Region) -> list[Operation]:
    """End the conditionals that reach the fetch. It is an error to fetch a dead tensor, but not a dead node."""
    fetch, guards = region.terminator, Guards(topological_order(region))
    ends, operands = [], list(fetch.operands)
    for position, value in enumerate(operands):
        if value.op is not None and guards.of(value):
            if is_control(value):
                ends.append(add_node(region, "ControlTrigger", [value], [value.type], value.op.location))
            else:
                ends.append(add_node(region, "Merge", [value], [value.type, _INDEX], value.op.location))
            operands[position] = ends[-1].result
    fetch.set_operands(operands)
    return ends


@dataclass(eq=False)
class _Group:
    """Nodes that become one `If`: guarded `members` in order, and the unguarded `ends` that take from them."""

    missing: int = 0
    members: list[Operation] = field(default_factory=list)
    ends: list[Operation] = field(default_factory=list)


def _group_nodes(order: Sequence[Operation], guards: Guards) -> dict[Operation, _Group]:
    sets = Groups()
    involved = [op for op in order if any(map(guards.of, op.operands))]
    for op in involved:
        for value in op.operands:
            if value.op is not None and guards.of_node.get(value.op):
                sets.join(op, value.op)
    by_root: dict[Operation, _Group] = {}
    groups = {op: by_root.setdefault(sets.find(op), _Group()) for op in involved}
    for group in groups.values():
        group.missing += 1
    return groups


def _schedule(order: Sequence[Operation], guards: Guards) -> list[_Group]:
    """The groups, each after those that it depends on.

    A group may depend on itself, as when a gradient uses what the forward branch computed. The list then ends with
    the part of such a group that can run first, and the graph must be analysed again once that is lifted.
    """
    groups = _group_nodes(order, guards)
    waiting = {op: len(set(producers(op))) for op in order}
    ready = deque(op for op in order if not waiting[op])
    scheduled: list[_Group] = []

    def release(op: Operation) -> None:
        for user in dict.fromkeys(user for result in op.results for user in result.users if user in waiting):
            waiting[user] -= 1
            if not waiting[user]:
                ready.append(user)

    while ready:
        op = ready.popleft()
        group = groups.get(op)
        if group is None or guards.of_node[op]:
            release(op)
        if group is not None:
            (group.members if guards.of_node[op] else group.ends).append(op)
            group.missing -= 1
            if not group.missing:
                scheduled.append(group)
                for end in group.ends:
                    release(end)
    return scheduled + [group for group in dict.fromkeys(groups.values()) if group.missing and group.ends][:1]


class _Conditional:
    def __init__(self, group: _Group, guards: Guards) -> None:
        self._guards, self._members, self._ends = guards, group.members, group.ends
        inside = {*self._members, *self._ends}
        outer = dict.fromkeys(v for op in (*self._members, *self._ends) for v in op.operands if v.op not in inside)
        entering = [v.op for v in outer if v.op is not None and guards.of(v)]
        self._switches = list(dict.fromkeys(entering))
        votes = Counter(c.predicate for op in (*self._members, *self._ends) for v in op.operands for c in guards.of(v))
        self._predicate = max((source_of(op.operands[1]) for op in self._switches), key=votes.__getitem__)
        # What the branches take from outside, which they get as an argument or, for a reference, name again.
        taken = [v for v in outer if not guards.of(v)] + [v for op in self._switches for v in op.operands]
        used_as_data = {v for v in outer if not guards.of(v)}
        used_as_data.update(op.operands[0] for op in self._switches)
        used_as_data.update(op.operands[1] for op in self._switches if not self._decides(op))
        by_reference = [op.operands[0] for op in self._switches if is_reference(op.result)]
        self._variables = {v: variable for v in by_reference if (variable := variable_behind(v)) is not None}
        self._passed = {
            v: source_of(v) if v.dtype == BOOL else v  # so that copies of one predicate are still seen to be equal
            for v in taken
            if v in used_as_data and not is_control(v) and v not in self._variables
        }
        self._arguments = list(dict.fromkeys(self._passed.values()))
        self._waits = tokens(v for v in taken if self._passed.get(v) is not v)
        self._shared = list(self._used_later(inside))
        self._location = lifted_location((*self._ends, *self._members)[0], "If")

    def _decides(self, op: Operation) -> bool:
        return dataflow_type(op) == "Switch" and source_of(op.operands[1]) is self._predicate

    def _used_later(self, inside: set[Operation]) -> Iterator[Value]:
        """The results of members with effects that the rest of a split group needs. Pure members just run again."""
        members = set(self._members)
        pending = [v for op in self._members for v in op.results if any(user not in inside for user in v.users)]
        seen = set(pending)
        while pending:
            value = pending.pop()
            if value.op is None or value.op not in members:
                continue
            needs = list(value.op.operands)
            if _runs_once(value.op):
                yield value
                needs = [condition.predicate for condition in self._guards.of(value)]
            pending += [need for need in needs if need not in seen]
            seen.update(needs)

    def lift(self, module: Module, region: Region) -> None:
        merges = [op for op in self._ends if dataflow_type(op) == "Merge"]
        shared = [value for value in self._shared if not is_control(value)]
        branches = {f"{role}_branch": self._branch(module, role, merges, shared) for role in ("then", "else")}
        types = [unranked(value) for value in (*(op.result for op in merges), *shared)]
        operands = [self._predicate, *self._arguments, *self._waits]
        lifted = add_node(region, "If", operands, types, self._location, branches)
        done = control_result(lifted)
        results = dict(zip((*(op.result for op in merges), *shared), lifted.results))
        replacements = {v: self._guarded_again(region, v, results.get(v, done)) for v in self._shared}
        for value, replacement in replacements.items():
            value.replace_uses(replacement)
        for op in self._ends:
            if op in merges:
                become(op, "Identity", [results[op.result]], [op.result])
            else:
                become(op, "NoOp", [done], ())
        self._erase_members()

    def _erase_members(self) -> None:
        unused: set[Operation] = set()
        for op in reversed(self._members):
            if all(user in unused for result in op.results for user in result.users):
                unused.add(op)
        erase_all(unused)

    def _guarded_again(self, region: Region, original: Value, result: Value) -> Value:
        """`result` of the `If`, dead whenever `original` was."""
        if is_control(result):
            result = add_constant(region, np.array(False), self._location, [result])
        for predicate, taken in self._guards.in_order(self._guards.of(original)):
            if taken is None:
                raise UnimplementedError("these Switch and Merge nodes do not nest as conditionals do", self._location)
            result = add_node(region, "Switch", [result, predicate], [result.type] * 2, self._location).results[taken]
        if is_control(original):
            return control_result(add_node(region, "Identity", [result], [result.type], self._location))
        return result

    def _branch(self, module: Module, role: str, merges: Sequence[Operation], shared: Sequence[Value]) -> FunctionRef:
        outline = Outline(self._arguments)
        arguments = dict(zip(self._arguments, outline.body.arguments))
        outline.values.update((value, arguments[source]) for value, source in self._passed.items())
        outline.values.update((value, outline.copy_variable(op)) for value, op in self._variables.items())
        dead: set[Value] = set()
        for op in (*self._switches, *self._members, *self._ends):
            self._copy_unless_dead(op, outline, dead, taken=role == "then")
        fetches = [outline.values.get(op.result) or self._fail(outline.region, op) for op in merges]
        for value in shared:
            choices = [outline.values[value]] if value not in dead else []
            choices.append(add_stand_in(outline.region, value, self._location))
            fetches.append(add_node(outline.region, "Merge", choices, [unranked(value), _INDEX], self._location).result)
        waited_for = [op.result for op in self._ends if op not in merges] + list(filter(is_control, self._shared))
        fetches += [outline.values[token] for token in waited_for if token not in dead]
        return outline.finish(module, function_name(self._location, role), fetches)

    def _copy_unless_dead(self, op: Operation, outline: Outline, dead: set[Value], *, taken: bool) -> None:
        alive = [value for value in op.operands if value not in dead]
        if dataflow_type(op) == "Merge":
            runs = not all(map(is_control, alive))
        else:
            runs = len(alive) == len(op.operands) or ignores_dead_inputs(op)
        if not runs:
            dead.update(op.results)
            return
        decides = self._decides(op)
        if decides:
            del alive[1]
        operands = [outline.values[value] for value in alive if value in outline.values or not is_control(value)]
        if decides and op.operands[1] in outline.values:
            operands += tokens([outline.values[op.operands[1]]])
        types = [result.type for result in op.results]
        copy = outline.region.insert(Operation(op.kind, operands, types, dict(op.attrs), (), op.location))
        outline.values.update(zip(op.results, copy.results))
        if decides:
            become_identity(copy, operands[0], operands[1:], port=int(taken))
            dead.add(op.results[not taken])

    def _fail(self, region: Region, merge: Operation) -> Value:
        message = f"Retval does not have value: '{merge.location.node}' is in a branch that was not taken"
        values = np.array(False), np.array(text_to_bytes(message), object)
        operands = [add_constant(region, value, merge.location) for value in values]
        failure = add_node(region, "Assert", operands, (), merge.location)
        return add_stand_in(region, merge.result, merge.location, [control_result(failure)])


def _runs_once(op: Operation) -> bool:
    return not dataflow_type(op) and (not op.kind.is_pure or any(map(is_reference, op.operands)))
