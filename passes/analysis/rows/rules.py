"""Where each primitive puts the rows. A rule runs only if no operand is mixed, and the operation involves the rows.

A primitive without a rule mixes them. The analysis then checks that the result's shape has the number of rows in the
axis that the rule named, and nowhere else.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from graphkiln.dialects.prim import contractions, lists, movement, reductions, sources, views
from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Dim, Shape, Symbol
from graphkiln.ir.kinds import OpKind
from graphkiln.dialects.prim.rules.rows import Fact, Mixed, Mixes, Rows, aligned

Operands: TypeAlias = Sequence[Rows | None]
"""None stands for a shared operand."""

Rule: TypeAlias = Callable[[Operation, Operands, Symbol], Fact]
"""Its last argument is the number of rows."""

RULES: dict[OpKind, Rule] = {}

COUNTS_ROWS = "depends on the number of rows"
MOVES_ROWS = "moves elements from row to row"
COMBINES_ROWS = "combines the rows"


def _rule(*kinds: OpKind) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def _require(holds: bool, reason: str) -> None:
    if not holds:
        raise Mixes(reason)


def _of_rows(fact: Rows | None) -> Rows:
    if fact is None:
        raise Mixes(COUNTS_ROWS)
    return fact


def _row_axis(shape: Shape, count: Symbol) -> int:
    axes = [axis for axis, extent in enumerate(shape) if count in dims.symbols_of(extent)]
    _require(bool(axes), COMBINES_ROWS)
    _require(len(axes) == 1, "pairs each row with the others")
    return axes[0]


def _require_fixed(values: Sequence[Dim], count: Symbol) -> None:
    _require(not any(count in dims.symbols_of(value) for value in values), COUNTS_ROWS)


def _divided(whole: Dim, part: Dim) -> Dim:
    quotient = dims.floordiv(whole, part)
    _require(quotient * part == whole, MOVES_ROWS)
    return quotient


def elementwise(op: Operation, operands: Operands, count: Symbol) -> Rows:
    return aligned([_of_rows(operand) for operand in operands])


@_rule(sources.IOTA)
def _iota(op: Operation, operands: Operands, count: Symbol) -> Rows:
    axis = _row_axis(op.result.shape, count)
    _require(axis != op.attrs["axis"], "depends on a row's place in the batch")
    return Rows(axis, None)


@_rule(views.BROADCAST)
def _broadcast(op: Operation, operands: Operands, count: Symbol) -> Rows:
    (x,), old, new = operands, op.operands[0].shape, op.result.shape
    axis, added = _row_axis(new, count), len(new) - len(old)
    if x is None:
        _require(axis < added or old[axis - added] == 1, COUNTS_ROWS)
        return Rows(axis, None)
    _require(x.axis + added == axis and old[x.axis] == new[axis], COUNTS_ROWS)
    return Rows(axis, x.run)


@_rule(views.ASSUME_SHAPE)
def _assume_shape(op: Operation, operands: Operands, count: Symbol) -> Rows:
    return _of_rows(operands[0])


@_rule(views.RESHAPE)
def _reshape(op: Operation, operands: Operands, count: Symbol) -> Rows:
    """Flat offsets stay as they are, so the number of consecutive elements that belong to one row does too."""
    x, old, new = _of_rows(operands[0]), op.operands[0].shape, op.result.shape
    axis = _row_axis(new, count)
    old_below, new_below = dims.product(old[x.axis + 1 :]), dims.product(new[axis + 1 :])
    if old_below == new_below and old[x.axis] == new[axis]:
        return Rows(axis, x.run)
    old_run = _divided(old[x.axis], count) if x.run is None else x.run
    if old_run * count == old[x.axis] and dims.product(old[: x.axis]) == dims.product(new[:axis]):
        return Rows(axis, _divided(new[axis], count))  # each row's elements stay together, however they are counted
    run = _divided(old_run * old_below, new_below)
    _divided(_divided(new[axis], count), run)
    return Rows(axis, run)


@_rule(views.TRANSPOSE)
def _transpose(op: Operation, operands: Operands, count: Symbol) -> Rows:
    x = _of_rows(operands[0])
    return Rows(op.attrs["perm"].index(x.axis), x.run)


@_rule(views.SLICE, movement.PAD)
def _slice_or_pad(op: Operation, operands: Operands, count: Symbol) -> Rows:
    x, step = _of_rows(operands[0]), op.attrs["step"]
    start = op.attrs["start" if op.kind is views.SLICE else "low"]
    _require((start[x.axis], step[x.axis], op.result.shape[x.axis]) == (0, 1, op.operands[0].shape[x.axis]), MOVES_ROWS)
    _require_fixed((*start, *step), count)
    return x


@_rule(views.WINDOWS)
def _windows(op: Operation, operands: Operands, count: Symbol) -> Rows:
    x, attrs = _of_rows(operands[0]), op.attrs
    found = attrs["window"][x.axis], attrs["strides"][x.axis], attrs["counts"][x.axis]
    _require(found == (1, 1, op.operands[0].shape[x.axis]), COMBINES_ROWS)
    _require_fixed((*attrs["strides"], *attrs["dilations"]), count)
    return x


@_rule(movement.CONCAT)
def _concat(op: Operation, operands: Operands, count: Symbol) -> Rows:
    _require(all(part is not None and part.axis != op.attrs["axis"] for part in operands), MOVES_ROWS)
    return elementwise(op, operands, count)


@_rule(movement.GATHER)
def _gather(op: Operation, operands: Operands, count: Symbol) -> Rows:
    (x, indices), axis, batch_dims = operands, op.attrs["axis"], op.attrs["batch_dims"]
    if x is None:
        indices = _of_rows(indices)
        return Rows(axis + indices.axis - batch_dims, indices.run)
    _require(x.axis != axis, "picks elements from other rows")
    if x.axis < batch_dims:
        return elementwise(op, operands, count)
    _require(indices is None, "pairs each row with the others")
    return x if x.axis < axis else Rows(x.axis + op.operands[1].rank - batch_dims - 1, x.run)


@_rule(movement.SCATTER)
def _scatter(op: Operation, operands: Operands, count: Symbol) -> Rows:
    x, indices, updates = operands
    _require(indices is None and x is not None and x.axis > 0, MOVES_ROWS)
    return elementwise(op, (x, updates), count)


@_rule(reductions.REDUCE)
def _reduce(op: Operation, operands: Operands, count: Symbol) -> Fact:
    x, axes = _of_rows(operands[0]), op.attrs["axes"]
    if x.axis in axes:
        return Mixed(op, COMBINES_ROWS, is_conjunction=op.attrs["combine"] == "and")
    return Rows(x.axis - sum(axis < x.axis for axis in axes), x.run)


@_rule(reductions.SCAN, reductions.ARGSORT)
def _along_one_axis(op: Operation, operands: Operands, count: Symbol) -> Rows:
    x = _of_rows(operands[0])
    _require(x.axis != op.attrs.get("axis", op.result.rank - 1), COMBINES_ROWS)
    return x


@_rule(contractions.DOT)
def _dot(op: Operation, operands: Operands, count: Symbol) -> Rows:
    (a, b), last, b_last = operands, op.result.rank - 1, op.operands[1].rank - 1
    _require((a is None or a.axis != last) and (b is None or b.axis != b_last - 1), COMBINES_ROWS)
    b = replace(b, axis=last) if b is not None and b.axis == b_last else b
    return aligned([side for side in (a, b) if side is not None])


@_rule(contractions.CONV)
def _conv(op: Operation, operands: Operands, count: Symbol) -> Rows:
    x, filters = operands
    _require(filters is None and x is not None and x.axis == 0, COMBINES_ROWS)
    _require_fixed(op.attrs["low"], count)
    return _of_rows(x)


@_rule(lists.LIST_SPLIT)
def _list_split(op: Operation, operands: Operands, count: Symbol) -> Rows:
    x = _of_rows(operands[0])
    _require(x.axis > 0, "makes a list of the rows")
    return Rows(x.axis - 1, x.run)


@_rule(lists.LIST_SET, lists.LIST_RESIZE, lists.LIST_GET, lists.LIST_STACK)
def _list_access(op: Operation, operands: Operands, count: Symbol) -> Rows:
    _require_fixed([op.attrs.get("index", 0), op.attrs.get("length", 0)], count)
    element = elementwise(op, operands, count)
    return Rows(element.axis + (op.kind is lists.LIST_STACK), element.run)


def vacant_list_as_rows(op: Operation, count: Symbol) -> Rows | None:
    """How the empty list that `op` takes first is arranged, given what `op` stores in it or reads from it."""
    shape = op.operands[1].shape if op.kind is lists.LIST_SET else op.attrs.get("shape", ())
    return Rows(_row_axis(shape, count), None) if any(count in dims.symbols_of(n) for n in shape) else None
