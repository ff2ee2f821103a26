"""The rules of views. Each is linear, so its derivative is its transpose."""

from __future__ import annotations

import functools

from graphkiln.dialects.prim import views
from graphkiln.dialects.prim.idioms import flipped, replaced, size_of
from graphkiln.dialects.prim.rules.movement import scatter_along
from graphkiln.dialects.prim.rules.registry import MapValue, RuleBuilder, derivative, places_rows, vectorizes
from graphkiln.dialects.prim.rules.rows import (
    COMBINES_ROWS,
    COUNTS_ROWS,
    MOVES_ROWS,
    Operands,
    Rows,
    of_rows,
    require_apart,
    require_fixed,
    row_axis,
    shifted,
)
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim, Shape, Symbol

_MOST_OVERLAPS = 16
"""Up to this many windows over one cell are added as shifted copies, which fuse; more are scattered."""


def assumed(b: RuleBuilder, x: Value, shape: Shape) -> Value:
    """`x`, whose extents are known to equal these."""
    return x if x.shape == shape else b.emit(views.ASSUME_SHAPE, x, shape=shape)


@derivative(views.RESHAPE)
def _reshape(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    return b.reshape(dy, op.operands[0].shape)


@derivative(views.ASSUME_SHAPE)
def _assume_shape(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    return assumed(b, dy, op.operands[0].shape)


@derivative(views.TRANSPOSE)
def _transpose(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    return b.transpose(dy, map(op.attrs["perm"].index, range(dy.rank)))


def unbroadcast(b: RuleBuilder, dy: Value, shape: Shape) -> Value:
    """Sum `dy` over the copies that broadcasting made of a tensor of `shape`."""
    if dy.shape == shape:
        return dy
    split: list[Dim] = []
    copies: list[int] = []
    for old, new in zip((1,) * (dy.rank - len(shape)) + shape, dy.shape):
        if old == new or (isinstance(old, int) and old != 1):
            split.append(old)
        else:  # an unknown extent was either kept or 1, so one of these two is 1 at run time
            split += [new] if old == 1 else [old, new // dims.maximum(old, 1)]
            copies.append(len(split) - 1)
    return b.reshape(b.reduce(b.reshape(dy, split), copies), shape)


@derivative(views.BROADCAST)
def _broadcast(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    return unbroadcast(b, dy, op.operands[0].shape)


def _spread(b: RuleBuilder, dy: Value, axis: int, start: Dim, step: Dim, extent: Dim) -> Value:
    """Zeros of `extent` along an axis, with element `i` at `start + step * i`."""
    count = dy.shape[axis]
    if not isinstance(step, int) or step == 0:
        return scatter_along(b, dy, b.add(b.mul(b.iota((count,)), step), start), replaced(dy.shape, axis, extent), axis)
    if step < 0:
        dy, start = flipped(b, dy, [axis]), start + step * (count - 1)
    low, steps = replaced((0,) * dy.rank, axis, start), replaced((1,) * dy.rank, axis, abs(step))
    return b.pad(dy, low, replaced(dy.shape, axis, extent), 0, steps)


@derivative(views.SLICE)
def _slice(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    starts, steps, shape = op.attrs["start"], op.attrs["step"], op.operands[0].shape
    if all(isinstance(step, int) and step > 0 for step in steps):
        return b.pad(dy, starts, shape, 0, steps)
    for axis, place in enumerate(zip(starts, steps, shape)):
        dy = _spread(b, dy, axis, *place)
    return dy


def _overlap_add(b: RuleBuilder, dy: Value, axis: int, stride: Dim, dilation: Dim, extent: Dim) -> Value:
    """Undo windows along one axis. `dy` has their count at `axis` and their taps right after it."""
    count, taps = dy.shape[axis : axis + 2]

    def merged(x: Value) -> Value:
        return b.reshape(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))

    if count == 1 or taps == 1:
        return _spread(b, merged(dy), axis, 0, dilation if count == 1 else stride, extent)
    if isinstance(taps, int) and isinstance(stride, int) and isinstance(dilation, int) and taps > 0:
        reach = (taps - 1) * dilation + 1
        if (overlaps := -(-reach // stride)) <= _MOST_OVERLAPS:
            # Cut into pieces as long as the stride, the same piece of each window overlaps no other.
            cells = _spread(b, dy, axis + 1, 0, dilation, overlaps * stride)
            pieces = (merged(b.slice_axis(cells, axis + 1, n * stride, stride)) for n in range(overlaps))
            return functools.reduce(b.add, (_spread(b, x, axis, n * stride, 1, extent) for n, x in enumerate(pieces)))
    places = b.add(b.mul(b.iota((count, taps), 0), stride), b.mul(b.iota((count, taps), 1), dilation))
    flat = merged(dy)
    return scatter_along(b, flat, b.reshape(places, (size_of(places),)), replaced(flat.shape, axis, extent), axis)


@derivative(views.WINDOWS)
def _windows(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    x = op.operands[0]
    dy = b.transpose(dy, (index for axis in range(x.rank) for index in (axis, x.rank + axis)))
    for axis, geometry in enumerate(zip(op.attrs["strides"], op.attrs["dilations"], x.shape)):
        dy = _overlap_add(b, dy, axis, *geometry)
    return dy


@vectorizes(views.RESHAPE)
def _vectorized_reshape(b: RuleBuilder, rows: Dim, x: MapValue, *, shape: Shape) -> Value:
    return b.reshape(x.value, (rows, *shape))


@vectorizes(views.ASSUME_SHAPE)
def _vectorized_assume(b: RuleBuilder, rows: Dim, x: MapValue, *, shape: Shape) -> Value:
    return assumed(b, x.value, (rows, *shape))


@vectorizes(views.TRANSPOSE)
def _vectorized_transpose(b: RuleBuilder, rows: Dim, x: MapValue, *, perm: tuple[int, ...]) -> Value:
    return b.transpose(x.value, (0, *(axis + 1 for axis in perm)))


@vectorizes(views.BROADCAST)
def _vectorized_broadcast(b: RuleBuilder, rows: Dim, x: MapValue, *, shape: Shape) -> Value:
    own = x.value.shape[1:]
    return b.broadcast(b.reshape(x.value, (rows, *(1,) * (len(shape) - len(own)), *own)), (rows, *shape))


@vectorizes(views.SLICE)
def _vectorized_slice(b: RuleBuilder, rows: Dim, x: MapValue, *, start: Shape, step: Shape, shape: Shape) -> Value:
    return b.slice(x.value, (0, *start), (rows, *shape), (1, *step))


@vectorizes(views.WINDOWS)
def _vectorized_windows(b: RuleBuilder, rows: Dim, x: MapValue, *, counts: Shape, **attrs: Shape) -> Value:
    cells = b.emit(views.WINDOWS, x.value, counts=(rows, *counts), **{k: (1, *v) for k, v in attrs.items()})
    return b.reshape(cells, (rows, *counts, *attrs["window"]))


@places_rows(views.BROADCAST)
def _rows_of_broadcast(op: Operation, operands: Operands, count: Symbol) -> Rows:
    (x,), old, new = operands, op.operands[0].shape, op.result.shape
    axis, added = row_axis(new, count), len(new) - len(old)
    if x is None:
        require_apart(axis < added or old[axis - added] == 1, COUNTS_ROWS)
        return Rows(axis, None)
    require_apart(x.axis + added == axis and old[x.axis] == new[axis], COUNTS_ROWS)
    return Rows(axis, x.run)


@places_rows(views.ASSUME_SHAPE)
def _rows_of_assume_shape(op: Operation, operands: Operands, count: Symbol) -> Rows:
    return of_rows(operands[0])


def _divided(whole: Dim, part: Dim) -> Dim:
    quotient = dims.floordiv(whole, part)
    require_apart(quotient * part == whole, MOVES_ROWS)
    return quotient


@places_rows(views.RESHAPE)
def _rows_of_reshape(op: Operation, operands: Operands, count: Symbol) -> Rows:
    """Flat offsets stay as they are, so the number of consecutive elements that belong to one row does too."""
    x, old, new = of_rows(operands[0]), op.operands[0].shape, op.result.shape
    axis = row_axis(new, count)
    old_below, new_below = dims.product(old[x.axis + 1 :]), dims.product(new[axis + 1 :])
    if old_below == new_below and old[x.axis] == new[axis]:
        return Rows(axis, x.run)
    old_run = _divided(old[x.axis], count) if x.run is None else x.run
    if old_run * count == old[x.axis] and dims.product(old[: x.axis]) == dims.product(new[:axis]):
        return Rows(axis, _divided(new[axis], count))  # each row's elements stay together, however they are counted
    run = _divided(old_run * old_below, new_below)
    _divided(_divided(new[axis], count), run)
    return Rows(axis, run)


@places_rows(views.TRANSPOSE)
def _rows_of_transpose(op: Operation, operands: Operands, count: Symbol) -> Rows:
    x = of_rows(operands[0])
    return Rows(op.attrs["perm"].index(x.axis), x.run)


@places_rows(views.WINDOWS)
def _rows_of_windows(op: Operation, operands: Operands, count: Symbol) -> Rows:
    x, attrs = of_rows(operands[0]), op.attrs
    found = attrs["window"][x.axis], attrs["strides"][x.axis], attrs["counts"][x.axis]
    require_apart(found == (1, 1, op.operands[0].shape[x.axis]), COMBINES_ROWS)
    require_fixed((*attrs["strides"], *attrs["dilations"]), count)
    return x


@places_rows(views.SLICE)
def _rows_of_slice(op: Operation, operands: Operands, count: Symbol) -> Rows:
    return shifted(op, operands, count, op.attrs["start"])
