"""Arithmetic, reductions and counts on sparse tensors."""

from __future__ import annotations

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import expanded, flattened, size_of, stack, take, widened
from graphkiln.dialects.prim.numerics import lowest
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import of_ranks, shaped_by
from graphkiln.dialects.tf.ops.arrays.gathers import flat_rows
from graphkiln.dialects.tf.ops.arrays.scatters import bin_count, weights_or_ones
from graphkiln.dialects.tf.ops.arrays.searching import true_positions
from graphkiln.dialects.tf.ops.common import normal_axis
from graphkiln.dialects.tf.ops.mathematics.arithmetic import abs_
from graphkiln.dialects.tf.ops.sparse.coordinates import (
    Groups,
    Sparse,
    as_sparse,
    check_bounds,
    checked_splits,
    columns_of,
    grouped,
    longest,
    rows_and_columns,
    values_at,
)
from graphkiln.dialects.tf.ops.sparse.layouts import picked, reordered
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim, Shape
from graphkiln.ir.types import I64


def _union(b: TfBuilder, operands: tuple[Value, ...]) -> tuple[Sparse, Sparse, Groups, Value]:
    """Two sparse tensors of one shape, their entries grouped by place, and those places."""
    x, y = as_sparse(b, *operands[:3]), as_sparse(b, *operands[3:])
    require(len(x.shape) == len(y.shape), f"Operands do not have the same ranks; got {len(x.shape)} and {len(y.shape)}")
    for m, n in zip(x.shape, y.shape):
        b.require_equal(m, n, "Operands' shapes do not match: got ", x.shape, " and ", y.shape)
    groups = grouped(b, indices := b.concat([x.indices, y.indices], 0))
    return x, y, groups, b.gather(indices, groups.firsts)


@lowers("SparseAdd")
@shaped_by(of_ranks(2, 1, 1))
def add(b: TfBuilder, *operands: Value) -> list[Value]:
    """The threshold applies only where both have an entry."""
    x, y, groups, indices = _union(b, operands[:6])
    sums = groups.combine(b, b.concat([x.values, y.values], 0), "add")
    is_alone = b.eq(groups.combine(b, b.full(groups.numbers.shape, 1, I64), "add"), 1)
    is_kept = b.or_(is_alone, b.le(b.require_rank(operands[6], 0, what="thresh"), abs_(b, sums)))
    return picked(b, Sparse(indices, sums, x.shape), true_positions(b, is_kept)).results(b)


@lowers("SparseAddGrad")
@shaped_by(of_ranks(1, 1))
def add_grad(b: TfBuilder, dy: Value, *indices: Value) -> list[Value]:
    *operands, summed = (b.require_rank(matrix, 2, what="indices") for matrix in indices)
    rank = summed.shape[1] if isinstance(summed.shape[1], int) else b.static_shape(summed)[1]
    return [values_at(b, summed, dy, b.require_shape(matrix, (DYNAMIC, rank))) for matrix in operands]


@lowers("SparseSparseMaximum", scalar=scalars.MAX)
@lowers("SparseSparseMinimum", scalar=scalars.MIN)
@shaped_by(of_ranks(2, 1))
def extremum(b: TfBuilder, *operands: Value, scalar: scalars.Scalar) -> list[Value]:
    x, y, groups, indices = _union(b, operands)
    zeros, count = b.full(groups.firsts.shape, 0, x.values.dtype), x.values.shape[0]
    sides = (
        b.scatter(zeros, b.slice_axis(groups.numbers, 0, start, values.shape[0]), values)
        for start, values in ((0, x.values), (count, y.values))
    )
    return [indices, b.apply(scalar, *sides)]


@lowers("SparseDenseCwiseAdd", scalar=scalars.ADD)
@lowers("SparseDenseCwiseMul", scalar=scalars.MUL)
@lowers("SparseDenseCwiseDiv", scalar=scalars.DIV)
@shaped_by(of_ranks(1))
def with_dense(
    b: TfBuilder, indices: Value, values: Value, sizes: Value, dense: Value, *, scalar: scalars.Scalar
) -> Value:
    x = as_sparse(b, indices, values, sizes)
    skipped = len(x.shape) - dense.rank
    clash = ("SparseDenseBinaryOpShared broadcasts dense to sparse only; got ", x.shape, " vs. ", dense.shape)
    require(skipped >= 0, "the dense operand has more axes than the sparse one")
    places = b.full(x.values.shape, 0, I64)
    for axis, extent in enumerate(dense.shape, skipped):
        b.require_zero(dims.nonzero(extent - 1) * dims.nonzero(extent - x.shape[axis]), *clash)
        places = b.add(b.mul(places, extent), b.min(take(b, x.indices, 1, axis), extent - 1))
    check_bounds(b, x)
    if size_of(dense) == 0:  # the check lets no value pass
        return x.values
    return b.apply(scalar, x.values, b.gather(flattened(b, dense), places))


def _reduced(b: TfBuilder, operands: tuple[Value, ...], combine: str, keep_dims: bool) -> Sparse:
    """Only the stored values take part."""
    x = as_sparse(b, *operands[:3])
    axes = {normal_axis(axis, len(x.shape), "reduction dimension") for axis in b.as_ints(operands[3])}
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    groups, wide = grouped(b, columns_of(b, x.indices, kept)), widened(b, x.values)
    values = b.cast(groups.combine(b, wide, combine, lowest(wide.dtype) if combine == "max" else 0), x.values.dtype)
    indices = b.gather(x.indices, groups.firsts)
    if not keep_dims:
        return Sparse(columns_of(b, indices, kept), values, tuple(x.shape[axis] for axis in kept))
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    return Sparse(b.mul(indices, b.dims([int(axis in kept) for axis in range(len(shape))])), values, shape)


@lowers("SparseReduceSumSparse", combine="add")
@lowers("SparseReduceMaxSparse", combine="max")
@shaped_by(of_ranks(2, 1, 1))
def reduce_to_sparse(b: TfBuilder, *operands: Value, keep_dims: bool, combine: str) -> list[Value]:
    return _reduced(b, operands, combine, keep_dims).results(b)


@lowers("SparseReduceSum", combine="add")
@lowers("SparseReduceMax", combine="max")
def reduce_to_dense(b: TfBuilder, *operands: Value, keep_dims: bool, combine: str) -> Value:
    x = _reduced(b, operands, combine, keep_dims)
    zeros = b.full((dims.product(x.shape),), 0, x.values.dtype)
    return b.reshape(b.scatter(zeros, flat_rows(b, x.indices, x.shape)[0], x.values), x.shape)


@lowers("SparseSoftmax")
@shaped_by(of_ranks(1))
def softmax(b: TfBuilder, indices: Value, values: Value, sizes: Value) -> Value:
    """The results are in the order of the sorted indices, as in TensorFlow."""
    x = reordered(b, as_sparse(b, indices, values, sizes))
    require(len(x.shape) >= 2, f"Input should have rank >= 2, but received rank {len(x.shape)}")
    groups, wide = grouped(b, columns_of(b, x.indices, range(len(x.shape) - 1))), widened(b, x.values)
    powers = b.exp(b.sub(wide, b.gather(groups.combine(b, wide, "max", lowest(wide.dtype)), groups.numbers)))
    return b.cast(b.div(powers, b.gather(groups.combine(b, powers, "add"), groups.numbers)), values.dtype)


def _bincount(
    b: TfBuilder, batch: Shape, rows: Value, values: Value, size: Value, weights: Value, binary: bool
) -> Value:
    count, bins = bin_count(b, size), b.cast(values, I64)
    b.check(b.le(0, bins), "Input must be non-negative, got ", bins)
    places = b.select(b.lt(bins, count), b.add(b.mul(rows, count), bins), -1)
    added = b.full(values.shape, 1, weights.dtype) if binary else weights_or_ones(b, values, weights)
    zeros = b.full((dims.product(batch) * count,), 0, weights.dtype)
    return b.reshape(b.scatter(zeros, places, added, "assign" if binary else "add"), (*batch, count))


def _batch_rows(b: TfBuilder, x: Sparse) -> tuple[Shape, Value]:
    """A sparse vector is counted as a whole, and anything else row by row."""
    require(bool(x.shape), "dense_shape must have at least 1 dimension")
    check_bounds(b, x)
    return (x.shape[:1], take(b, x.indices, 1, 0)) if len(x.shape) > 1 else ((), b.full(x.values.shape, 0, I64))


def _ragged_rows(b: TfBuilder, splits: Value, values: Value) -> tuple[Shape, Value]:
    count = b.require_rank(values, 1, what="values").shape[0]
    splits = checked_splits(b, splits, count)
    b.check(b.eq(take(b, splits, 0, splits.shape[0] - 1), count), "Splits must end with the number of values, ", count)
    return (b.name_extent(splits.shape[0] - 1),), rows_and_columns(b, splits, count)[0]


@lowers("SparseBincount")
def sparse_bincount(
    b: TfBuilder, indices: Value, values: Value, sizes: Value, size: Value, weights: Value, *, binary_output: bool
) -> Value:
    x = as_sparse(b, indices, values, sizes)
    return _bincount(b, *_batch_rows(b, x), x.values, size, weights, binary_output)


@lowers("RaggedBincount")
@shaped_by(of_ranks(2))
def ragged_bincount(
    b: TfBuilder, splits: Value, values: Value, size: Value, weights: Value, *, binary_output: bool
) -> Value:
    values = flattened(b, values)
    return _bincount(b, *_ragged_rows(b, splits, values), values, size, weights, binary_output)


def _count(
    b: TfBuilder, batch: Shape, rows: Value, values: Value, weights: Value, limits: tuple[int, int], binary: bool
) -> list[Value]:
    (least, most), bins = limits, b.cast(values, I64)
    b.check(b.le(0, bins), "Input values must all be non-negative, got ", bins)
    places = stack(b, [rows, bins], 1) if batch else expanded(b, bins, 1)
    x = Sparse(places, weights_or_ones(b, values, weights), ())
    x = picked(b, x, true_positions(b, b.lt(bins, most))) if most >= 0 else x
    groups = grouped(b, x.indices)
    counts = b.full(groups.firsts.shape, 1, weights.dtype) if binary else groups.combine(b, x.values, "add")
    width: Dim = most if most >= 0 else dims.maximum(longest(b, bins) + 1, least)
    return [b.gather(x.indices, groups.firsts), counts, b.dims([*batch, width])]


@lowers("DenseCountSparseOutput")
@shaped_by(of_ranks(2, 1, 1))
def count_dense(
    b: TfBuilder, values: Value, weights: Value, *, minlength: int, maxlength: int, binary_output: bool
) -> list[Value]:
    require(values.rank in (1, 2), f"Input must be a 1 or 2-dimensional tensor. Got rank {values.rank}")
    rows = flattened(b, b.iota(values.shape))
    return _count(b, values.shape[:-1], rows, flattened(b, values), weights, (minlength, maxlength), binary_output)


@lowers("SparseCountSparseOutput")
@shaped_by(of_ranks(2, 1, 1))
def count_sparse(
    b: TfBuilder, indices: Value, values: Value, sizes: Value, weights: Value, *, minlength: int, maxlength: int,
    binary_output: bool,
) -> list[Value]:  # fmt: skip
    x = as_sparse(b, indices, values, sizes)
    return _count(b, *_batch_rows(b, x), x.values, weights, (minlength, maxlength), binary_output)


@lowers("RaggedCountSparseOutput")
@shaped_by(of_ranks(2, 1, 1))
def count_ragged(
    b: TfBuilder, splits: Value, values: Value, weights: Value, *, minlength: int, maxlength: int, binary_output: bool
) -> list[Value]:
    values = flattened(b, values)
    return _count(b, *_ragged_rows(b, splits, values), values, weights, (minlength, maxlength), binary_output)
