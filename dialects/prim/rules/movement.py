"""The rules of pad, concat, gather and scatter."""

from __future__ import annotations

from typing import Any

from graphkiln.dialects.prim import movement
from graphkiln.dialects.prim.idioms import along, conjugated, flattened, widened, within
from graphkiln.dialects.prim.rules.registry import MapValue, RuleBuilder, derivative, places_rows, vectorizes
from graphkiln.dialects.prim.rules.rows import MOVES_ROWS, Operands, Rows, of_rows, require_apart, shifted, side_by_side
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim, Shape, Symbol
from graphkiln.ir.types import I64


def _is_inside(b: RuleBuilder, shape: Shape, low: Shape, padded: Shape, step: tuple[int, ...]) -> Value:
    """Which elements of a pad's result come from its operand."""
    return b.pad(b.broadcast(b.constant(True), shape), low, padded, b.constant(False), step)


@derivative(movement.PAD)
def _pad(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    shape, low, step = op.operands[0].shape, op.attrs["low"], op.attrs["step"]
    if position:
        return b.reduce(b.select(_is_inside(b, shape, low, dy.shape, step), 0, dy), range(dy.rank))
    reach = [dims.maximum((count - 1) * stride + 1, 0) for count, stride in zip(shape, step)]
    if all(dims.known_le(0, a) and dims.known_le(a + n, size) for a, n, size in zip(low, reach, dy.shape)):
        return b.slice(dy, low, shape, step)
    return b.slice(b.pad(dy, (-a for a in low), reach), (0,) * dy.rank, shape, step)  # what was dropped gets 0


@derivative(movement.CONCAT)
def _concat(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    axis = op.attrs["axis"]
    start = dims.total(part.shape[axis] for part in op.operands[:position])
    return b.slice_axis(dy, axis, start, op.operands[position].shape[axis])


def scatter_along(b: RuleBuilder, dy: Value, indices: Value, shape: Shape, axis: int, batch_dims: int = 0) -> Value:
    """The transpose of a gather from a tensor of `shape`."""
    batch, before, after = (
        dims.product(part) for part in (shape[:batch_dims], shape[batch_dims:axis], shape[axis + 1 :])
    )
    extent, count = shape[axis], dims.product(indices.shape[batch_dims:])
    places = b.reshape(b.clamp(b.cast(indices, I64), 0, extent - 1), (batch, count))
    parts = b.reshape(dy, (batch, before, count, after))
    if count == 1:  # a comparison fuses, which a scatter does not
        is_place = b.eq(b.iota((extent, 1)), b.reshape(places, (batch, 1, 1, 1)))
        return b.reshape(b.select(is_place, parts, 0), shape)
    rows = flattened(b, b.add(places, b.mul(b.iota((batch, 1)), extent)))
    updates = b.reshape(b.transpose(widened(b, parts), (0, 2, 1, 3)), (batch * count, before * after))
    table = b.scatter(b.full((batch * extent, before * after), 0, updates.dtype), rows, updates, "add")
    return b.cast(
        b.reshape(b.transpose(b.reshape(table, (batch, extent, before, after)), (0, 2, 1, 3)), shape), dy.dtype
    )


@derivative(movement.GATHER)
def _gather(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    return scatter_along(b, dy, op.operands[1], op.operands[0].shape, **op.attrs)


def _rows_named(b: RuleBuilder, table: Value, indices: Value, fill: float = 0) -> Value:
    """The row of `table` that each update went to; `fill` for an update that was dropped."""
    kept = along(b, within(b, indices, table.shape[0]), 0, table.rank)
    if not dims.known_le(1, table.shape[0]):
        table = b.pad(table, (0,) * table.rank, (table.shape[0] + 1, *table.shape[1:]))
    return b.select(kept, b.gather(table, indices), fill)


@derivative(movement.SCATTER)
def _scatter(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    (x, indices, updates), combine = op.operands, op.attrs["combine"]
    if combine == "add":
        return _rows_named(b, dy, indices) if position else dy
    if combine == "assign":
        if not position:
            return b.scatter(dy, indices, b.full(updates.shape, 0, dy.dtype))
        order = b.iota(indices.shape)
        last = _rows_named(b, b.scatter(b.full(x.shape[:1], -1, I64), indices, order), indices, -1)
        return b.select(along(b, b.eq(last, order), 0, x.rank), _rows_named(b, dy, indices), 0)
    if combine == "mul":
        return _scattered_product(b, op, dy, position)
    # Those that tie for the extreme share its gradient.
    own, given = b.eq(x, op.result), b.eq(updates, _rows_named(b, op.result, indices))
    share = b.div(dy, b.max(b.scatter(b.cast(own, dy.dtype), indices, b.cast(given, dy.dtype), "add"), 1))
    return b.select(given, _rows_named(b, share, indices), 0) if position else b.select(own, share, 0)


def _scattered_product(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    """The product of the other factors. Zeros are counted apart, so that none is divided by."""
    x, indices, updates = op.operands
    if not position:
        return b.scatter(dy, indices, conjugated(b, updates), "mul")
    is_zero = b.eq(updates, 0)
    zeros = _rows_named(b, b.scatter(b.full(x.shape, 0, I64), indices, b.cast(is_zero, I64), "add"), indices)
    safe = b.select(is_zero, 1, updates)
    without_zeros = _rows_named(b, b.scatter(x, indices, safe, "mul"), indices)
    others = b.select(
        is_zero, b.select(b.eq(zeros, 1), without_zeros, 0), b.div(_rows_named(b, op.result, indices), safe)
    )
    return b.mul(_rows_named(b, dy, indices), conjugated(b, others))


@vectorizes(movement.PAD)
def _vectorized_pad(
    b: RuleBuilder, rows: Dim, x: MapValue, fill: MapValue, *, low: Shape, step: tuple[int, ...], shape: Shape
) -> Value:
    values = x.spread(b, rows)
    padded = b.pad(values, (0, *low), (rows, *shape), 0 if fill.mapped else fill.value, (1, *step))
    if not fill.mapped:
        return padded
    return b.select(_is_inside(b, values.shape[1:], low, shape, step), padded, along(b, fill.value, 0, padded.rank))


@vectorizes(movement.CONCAT)
def _vectorized_concat(b: RuleBuilder, rows: Dim, *parts: MapValue, axis: int) -> Value:
    return b.concat([part.spread(b, rows) for part in parts], axis + 1)


@vectorizes(movement.GATHER)
def _vectorized_gather(
    b: RuleBuilder, rows: Dim, x: MapValue, indices: MapValue, *, axis: int, batch_dims: int, **attrs: Any
) -> Value:
    if batch_dims or (x.mapped and indices.mapped):
        return b.gather(x.spread(b, rows), indices.spread(b, rows), axis + 1, batch_dims + 1)
    if x.mapped:
        return b.gather(x.value, indices.value, axis + 1)
    return b.move_axis(b.emit(movement.GATHER, x.value, indices.value, axis=axis, batch_dims=0, **attrs), axis, 0)


@vectorizes(movement.SCATTER)
def _vectorized_scatter(
    b: RuleBuilder, rows: Dim, x: MapValue, indices: MapValue, updates: MapValue, *, combine: str
) -> Value:
    tables, places, new = x.spread(b, rows), b.cast(indices.spread(b, rows), I64), updates.spread(b, rows)
    extent, rest = tables.shape[1], tables.shape[2:]
    places = flattened(b, b.select(within(b, places, extent), b.add(places, b.mul(b.iota((rows, 1)), extent)), -1))
    merged = b.scatter(b.reshape(tables, (rows * extent, *rest)), places, b.reshape(new, places.shape + rest), combine)
    return b.reshape(merged, tables.shape)


@places_rows(movement.PAD)
def _rows_of_pad(op: Operation, operands: Operands, count: Symbol) -> Rows:
    return shifted(op, operands, count, op.attrs["low"])


@places_rows(movement.CONCAT)
def _rows_of_concat(op: Operation, operands: Operands, count: Symbol) -> Rows:
    require_apart(all(part is not None and part.axis != op.attrs["axis"] for part in operands), MOVES_ROWS)
    return side_by_side(op, operands, count)


@places_rows(movement.GATHER)
def _rows_of_gather(op: Operation, operands: Operands, count: Symbol) -> Rows:
    (x, indices), axis, batch_dims = operands, op.attrs["axis"], op.attrs["batch_dims"]
    if x is None:
        indices = of_rows(indices)
        return Rows(axis + indices.axis - batch_dims, indices.run)
    require_apart(x.axis != axis, "picks elements from other rows")
    if x.axis < batch_dims:
        return side_by_side(op, operands, count)
    require_apart(indices is None, "pairs each row with the others")
    return x if x.axis < axis else Rows(x.axis + op.operands[1].rank - batch_dims - 1, x.run)


@places_rows(movement.SCATTER)
def _rows_of_scatter(op: Operation, operands: Operands, count: Symbol) -> Rows:
    x, indices, updates = operands
    require_apart(indices is None and x is not None and x.axis > 0, MOVES_ROWS)
    return side_by_side(op, (x, updates), count)
