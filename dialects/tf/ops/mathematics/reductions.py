"""Reductions and running totals along axes."""

from __future__ import annotations

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import conjugated, first_extreme, flipped, replaced, widened
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.prim.reductions import COMBINERS
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import like_first, of_rank, shaped_by, shapes_of
from graphkiln.dialects.tf.ops.arrays.broadcasting import undo_broadcast
from graphkiln.dialects.tf.ops.common import as_axis
from graphkiln.ir import dims
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.types import BOOL, F64, I64, U8, U64, DType


def _reduced_axes(b: TfBuilder, x: Value, axes: Value) -> list[int]:
    found: list[int] = []
    for axis in b.as_ints(axes):
        require(-x.rank <= axis < x.rank, f"Invalid reduction dimension {axis} for input with {x.rank} dimensions")
        require(axis % x.rank not in found, f"Axes contains duplicate dimension: {axis % x.rank}")
        found.append(axis % x.rank)
    return found


@lowers("Sum")
def sum_(b: TfBuilder, x: Value, axes: Value, *, keep_dims: bool) -> Value:
    unbroadcast = None if axes.tensor_type.is_static else undo_broadcast(b, x, axes)
    return unbroadcast or reduce(b, x, axes, keep_dims=keep_dims, combine="add")


@lowers("Prod", combine="mul")
@lowers("Max", combine="max")
@lowers("Min", combine="min")
@lowers("All", combine="and")
@lowers("Any", combine="or")
def reduce(b: TfBuilder, x: Value, axes: Value, *, keep_dims: bool, combine: str) -> Value:
    return b.reduce(x, _reduced_axes(b, x, axes), combine, keep_dims=keep_dims)


@lowers("Mean")
def mean(b: TfBuilder, x: Value, axes: Value, *, keep_dims: bool) -> Value:
    reduced = _reduced_axes(b, x, axes)
    wide = b.cast(x, I64 if x.dtype.kind == "i" else U64) if x.dtype.is_integer else widened(b, x)
    count = dims.product(x.shape[axis] for axis in reduced)
    total = b.reduce(wide, reduced, keep_dims=keep_dims)
    return b.cast(total if count == 1 else b.div(total, count), x.dtype)


@lowers("EuclideanNorm")
def euclidean_norm(b: TfBuilder, x: Value, axes: Value, *, keep_dims: bool) -> Value:
    wide = widened(b, x)
    total = b.reduce(b.mul(wide, conjugated(b, wide)), _reduced_axes(b, x, axes), keep_dims=keep_dims)
    return b.cast(b.sqrt(b.cast(total, F64) if x.dtype.is_integer else total), x.dtype)


@shapes_of("Sum", "Prod", "Max", "Min", "All", "Any", "Mean", "EuclideanNorm")
def _reduced_shape(b: TfBuilder, x: Value, axes: Value, *, keep_dims: bool) -> PartialShape:
    """TensorFlow refuses an axis that is named twice, so their number tells the rank."""
    shape = b.static_shape(axes)
    return of_rank(x.rank if keep_dims else x.rank - (shape[0] if shape else 1))


@lowers("ArgMax", combine="max_number")
@lowers("ArgMin", combine="min_number")
def arg_extreme(b: TfBuilder, x: Value, dimension: Value, *, output_type: DType, combine: str) -> Value:
    axis = as_axis(b, dimension, x.rank)
    b.require_le(1, x.shape[axis], f"Reduction axis {axis} is empty in shape ", x.shape)
    return first_extreme(b, b.cast(x, U8) if x.dtype == BOOL else x, axis, combine, output_type)


@shapes_of("ArgMax", "ArgMin")
def _arg_extreme_shape(b: TfBuilder, x: Value, axis: Value) -> PartialShape:
    return of_rank(x.rank - 1)


def _shifted(b: TfBuilder, x: Value, axis: int, distance: dims.Dim, fill: float) -> Value:
    return b.pad(x, replaced((0,) * x.rank, axis, distance), x.shape, fill)


@lowers("Cumsum", combine="add")
@lowers("Cumprod", combine="mul")
@shaped_by(like_first)
def scan(b: TfBuilder, x: Value, dimension: Value, *, exclusive: bool, reverse: bool, combine: str) -> Value:
    axis = as_axis(b, dimension, x.rank)
    reversed_axes = [axis] * reverse
    x = flipped(b, x, reversed_axes)
    if exclusive:
        x = _shifted(b, x, axis, 1, COMBINERS[combine].identity(x.dtype))
    return flipped(b, b.scan(x, axis, combine), reversed_axes)


@lowers("CumulativeLogsumexp")
@shaped_by(like_first)
def cumulative_logsumexp(b: TfBuilder, x: Value, dimension: Value, *, exclusive: bool, reverse: bool) -> Value:
    """Each round takes in the total from twice as far back, so that no sum leaves the logarithmic domain."""
    axis = as_axis(b, dimension, x.rank)
    totals = flipped(b, widened(b, x), [axis] * reverse)
    if exclusive:
        totals = _shifted(b, totals, axis, 1, -np.inf)

    def double(carried: list[Value]) -> list[Value]:
        distance, current = carried
        earlier = _shifted(b, current, axis, b.as_dim(distance), -np.inf)
        large, small = b.max(current, earlier), b.min(current, earlier)
        joined = b.add(large, b.apply(scalars.LOG1P, b.exp(b.sub(small, large))))
        return [b.mul(distance, 2), b.select(b.eq(b.abs(large), np.inf), large, joined)]

    _, totals = b.while_loop([b.dims(1), totals], lambda carried: b.lt(carried[0], x.shape[axis]), double)
    return b.cast(flipped(b, totals, [axis] * reverse), x.dtype)
