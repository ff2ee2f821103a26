"""Recognises a loop that visits each row once and stores a result for it, as `tf.map_fn` does for encoded images."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim import checks, folding, lists, scalars, sources, views
from graphkiln.dialects.prim.rules.rows import Fact, Rows
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Symbol
from graphkiln.ir.types import I64, ListType


def counters_of_map(loop: Operation, count: Symbol) -> list[Value] | None:
    """The body's arguments that count the rows, if each of the others is a list that is set once in each round."""
    condition, body = loop.regions
    counters, tested = [], []
    for first, seen, own, last in zip(loop.operands, condition.arguments, body.arguments, body.terminator.operands):
        step = last.defined_by(scalars.ADD)
        if step and _equals(first, 0) and step.operands[0] is own and _equals(step.operands[1], 1):
            counters.append(own)
            tested.append(seen)
        elif not (isinstance(own.type, ListType) and own.type.length == count and list(own.users) == [last.op]):
            return None
    if not _ends_at(condition.terminator.operands[0], tested, count):
        return None
    places = places_of(loop, counters)
    for own, last in zip(body.arguments, body.terminator.operands):
        store = last.defined_by(lists.LIST_SET)
        if own not in counters and not (store and store.attrs["index"] in places and len(last.users) == 1):
            return None
    return counters if all(op.kind.is_pure or op is condition.terminator for op in condition) else None


def places_of(loop: Operation, counters: list[Value]) -> set[Symbol]:
    """The symbols that stand for the number of the row at hand."""
    return {op.binds[0] for op in loop.regions[1] if op.kind is sources.READ_DIM and op.operands[0] in counters}


def takes_own_row(op: Operation, source: Fact, place: Symbol, count: Symbol) -> bool:
    """Whether `op` reads just the row at `place`, or only checks that there is such a row."""
    if op.kind is checks.CHECK_DIMS:
        return op.attrs["fault"] in (dims.maximum(-place, 0), dims.maximum(place - count + 1, 0))
    if op.kind is not views.SLICE or source != Rows(0, 1) or op.operands[0].shape[0] != count:
        return False
    start, shape = op.attrs["start"], op.result.shape
    others = {symbol for value in (*start[1:], *shape[1:], *op.attrs["step"]) for symbol in dims.symbols_of(value)}
    return (start[0], shape[0]) == (place, 1) and others <= {*op.operands[0].shape[1:]} - {count}


def is_in_range(holds: Value, counters: Sequence[Value], count: Symbol) -> bool:
    """Whether it only says that rows' numbers lie among the rows, as TensorFlow 1's `TensorArray` checks."""
    if both := holds.defined_by(scalars.AND):
        return all(is_in_range(part, counters, count) for part in both.operands)
    if (test := holds.defined_by(scalars.LT)) and _is_count(test.operands[1], count):
        index = test.operands[0]
    elif (test := holds.defined_by(scalars.LE)) and _equals(test.operands[0], 0):
        index = test.operands[1]
    else:
        return False
    if (cast := index.defined_by(scalars.CAST)) and index.dtype == I64:
        index = cast.operands[0]
    return index in counters or (index.defined_by(sources.IOTA) is not None and index.shape == (count,))


def _ends_at(holds: Value, counters: Sequence[Value], count: Symbol) -> bool:
    if both := holds.defined_by(scalars.AND):
        return all(_ends_at(part, counters, count) for part in both.operands)
    less = holds.defined_by(scalars.LT)
    return less is not None and less.operands[0] in counters and _is_count(less.operands[1], count)


def _unspread(value: Value) -> Value:
    return spread.operands[0] if (spread := value.defined_by(views.BROADCAST)) else value


def _equals(value: Value, number: int) -> bool:
    known = folding.constant_value(_unspread(value))
    return known is not None and known.tolist() == number


def _is_count(value: Value, count: Symbol) -> bool:
    listed = _unspread(value).defined_by(sources.DIMS)
    return listed is not None and tuple(listed.attrs["values"]) == (count,)
