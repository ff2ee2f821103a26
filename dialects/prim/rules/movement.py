"""The rules of pad, concat, gather and scatter."""

from __future__ import annotations

from graphkiln.dialects.prim import movement
from graphkiln.dialects.tf.ops.common import along, flattened, widened, within
from graphkiln.dialects.prim.rules.registry import Lanes, RuleBuilder, derivative, vectorizes
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim, Shape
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
        return b.scatter(dy, indices, b.node("Conj", updates) if dy.dtype.kind == "c" else updates, "mul")
    is_zero = b.eq(updates, 0)
    zeros = _rows_named(b, b.scatter(b.full(x.shape, 0, I64), indices, b.cast(is_zero, I64), "add"), indices)
    safe = b.select(is_zero, 1, updates)
    without_zeros = _rows_named(b, b.scatter(x, indices, safe, "mul"), indices)
    others = b.select(
        is_zero, b.select(b.eq(zeros, 1), without_zeros, 0), b.div(_rows_named(b, op.result, indices), safe)
    )
    return b.mul(_rows_named(b, dy, indices), b.node("Conj", others) if dy.dtype.kind == "c" else others)


@vectorizes(movement.PAD)
def _pad_rows(
    b: RuleBuilder, rows: Dim, x: Lanes, fill: Lanes, *, low: Shape, step: tuple[int, ...], shape: Shape
) -> Value:
    values = x.spread(b, rows)
    padded = b.pad(values, (0, *low), (rows, *shape), 0 if fill.mapped else fill.value, (1, *step))
    if not fill.mapped:
        return padded
    return b.select(_is_inside(b, values.shape[1:], low, shape, step), padded, along(b, fill.value, 0, padded.rank))


@vectorizes(movement.CONCAT)
def _concat_rows(b: RuleBuilder, rows: Dim, *parts: Lanes, axis: int) -> Value:
    return b.concat([part.spread(b, rows) for part in parts], axis + 1)


@vectorizes(movement.GATHER)
def _gather_rows(b: RuleBuilder, rows: Dim, x: Lanes, indices: Lanes, *, axis: int, batch_dims: int) -> Value:
    if batch_dims or (x.mapped and indices.mapped):
        return b.gather(x.spread(b, rows), indices.spread(b, rows), axis + 1, batch_dims + 1)
    if x.mapped:
        return b.gather(x.value, indices.value, axis + 1)
    return b.move_axis(b.gather(x.value, indices.value, axis), axis, 0)


@vectorizes(movement.SCATTER)
def _scatter_rows(b: RuleBuilder, rows: Dim, x: Lanes, indices: Lanes, updates: Lanes, *, combine: str) -> Value:
    tables, places, new = x.spread(b, rows), b.cast(indices.spread(b, rows), I64), updates.spread(b, rows)
    extent, rest = tables.shape[1], tables.shape[2:]
    places = flattened(b, b.select(within(b, places, extent), b.add(places, b.mul(b.iota((rows, 1)), extent)), -1))
    merged = b.scatter(b.reshape(tables, (rows * extent, *rest)), places, b.reshape(new, places.shape + rest), combine)
    return b.reshape(merged, tables.shape)
