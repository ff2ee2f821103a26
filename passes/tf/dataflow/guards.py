"""Finds when each node of a graph without loops runs.

A Switch makes one of its outputs dead, and a node with a dead input is dead. Only Merge and ControlTrigger run
regardless. So a node runs when certain predicates have certain values: its guard.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple, TypeAlias

from graphkiln.dialects.tf.graph import dataflow_type, is_reference
from graphkiln.dialects.tf.kinds import data_operands, is_control, op_type_of
from graphkiln.ir.core import Operation, Value


class Condition(NamedTuple):
    """`predicate` has the value `taken`. With `taken` None, it stands for "this Merge's result is alive"."""

    predicate: Value
    taken: bool | None


Guard: TypeAlias = frozenset[Condition]
ALWAYS: Guard = frozenset()


def source_of(value: Value) -> Value:
    """The value that `value` is a copy of whenever it is alive."""
    while value.op is not None and op_type_of(value.op) in ("Identity", "Switch"):
        if is_reference(value.op.operands[0]):
            break
        value = value.op.operands[0]
    return value


def ignores_dead_inputs(op: Operation) -> bool:
    return dataflow_type(op) in ("Merge", "ControlTrigger")


class Guards:
    def __init__(self, order: Sequence[Operation]) -> None:
        self.of_node: dict[Operation, Guard] = {}
        self._numbers: dict[Value, int] = {}
        for op in order:
            if dataflow_type(op) == "Switch":
                self._numbers.setdefault(source_of(op.operands[1]), len(self._numbers))
            if dataflow_type(op) == "Merge":
                self.of_node[op] = _any_of(map(self.of, data_operands(op)), op.result)
            elif dataflow_type(op) == "ControlTrigger":
                self.of_node[op] = ALWAYS
            else:
                self.of_node[op] = ALWAYS.union(*map(self.of, op.operands))

    def of(self, value: Value) -> Guard:
        op = value.op
        if op is None or op not in self.of_node:
            return ALWAYS
        if dataflow_type(op) == "Switch" and not is_control(value):
            return self.of_node[op] | {Condition(source_of(op.operands[1]), value.index == 1)}
        return self.of_node[op]

    def in_order(self, guard: Guard) -> list[Condition]:
        """The conditions in an order that is the same from run to run, outer ones first."""
        return sorted(guard, key=lambda c: (self._numbers.get(c.predicate, -1), bool(c.taken)))


def _is_impossible(guard: Guard) -> bool:
    return any(Condition(predicate, False) in guard for predicate, taken in guard if taken)


def _any_of(guards: Iterable[Guard], merged: Value) -> Guard:
    """The guard that holds when one of `guards` does."""
    given = list(dict.fromkeys(guards))
    choices = [guard for guard in given if not _is_impossible(guard)] or given[:1]
    while len(choices) > 1:
        for a, b in combinations(choices, 2):
            differing = a ^ b
            are_opposite = len(differing) == 2 and len({condition.predicate for condition in differing}) == 1
            if a <= b or b <= a or (are_opposite and all(condition.taken is not None for condition in differing)):
                choices = [*(guard for guard in choices if guard not in (a, b)), a & b]
                break
        else:
            return frozenset.intersection(*choices) | {Condition(merged, None)}
    return choices[0]
