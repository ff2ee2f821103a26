"""Ops that write to, or count in, the places that a tensor of indices names."""

from __future__ import annotations

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import adjoint, expanded, flattened, size_of, take, within
from graphkiln.dialects.prim.numerics import highest
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.gradients import Gradient, GradientBuilder, Gradients, gradient_of
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import like_first, of_ranks, shaped_by, sized_by
from graphkiln.dialects.tf.ops.arrays.gathers import checked_gather, element_name, flat_rows, merged_rows
from graphkiln.dialects.tf.ops.common import as_scalar, as_shape, zeros_like
from graphkiln.dialects.tf.ops.text.strings import segment_join
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.types import BOOL, F64, I64, STRING, DType

_ON_BOOLEANS = {"add": "or", "max": "or", "min": "and"}


def scatter_rows(b: TfBuilder, x: Value, rows: Value, updates: Value, combine: str) -> Value:
    """`b.scatter` for `rows` of any rank, which also combines by "sub". Rows out of range are dropped."""
    expected = rows.shape + x.shape[1:]
    updates = b.require_shape(updates, expected, "updates must have shape ", expected, ", got ", updates.shape)
    if combine == "add" and x.dtype == STRING:  # `x` and the updates are joined in order
        count, rows = x.shape[0], b.cast(flattened(b, rows), I64)
        parts = b.concat([x, b.reshape(updates, (size_of(rows), *x.shape[1:]))], 0)
        places = b.concat([b.iota((count,)), b.select(within(b, rows, count), rows, count)], 0)
        return b.gather(segment_join(b, parts, places, b.dims(count + 1), separator=""), b.iota((count,)))
    if combine == "sub":
        updates, combine = b.neg(updates), "add"
    combine = _ON_BOOLEANS.get(combine, combine) if x.dtype == BOOL else combine
    return b.scatter(x, flattened(b, rows), b.reshape(updates, (size_of(rows), *x.shape[1:])), combine)


@lowers("TensorScatterUpdate", combine="assign")
@lowers("TensorScatterAdd", "ScatterNdNonAliasingAdd", combine="add")
@lowers("TensorScatterSub", combine="sub")
@lowers("TensorScatterMax", combine="max")
@lowers("TensorScatterMin", combine="min")
@shaped_by(like_first)
def tensor_scatter(
    b: TfBuilder, x: Value, indices: Value, updates: Value, *, combine: str, bad_indices_policy: str = ""
) -> Value:
    x = b.require_rank(x, at_least=1, what="Output")
    if indices.rank == 1 and updates.rank == x.rank:  # TensorFlow reads such a vector as one index for each update
        indices = expanded(b, indices, 1)
    rows, depth = flat_rows(b, indices, x.shape, checked=bad_indices_policy != "IGNORE")
    return b.reshape(scatter_rows(b, merged_rows(b, x, depth), rows, updates, combine), x.shape)


@gradient_of("TensorScatterUpdate")
def _scatter_update_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    """Updates of one place all get its gradient, as in TensorFlow, which does not say which of them wins."""
    _, indices, updates = g.inputs
    places = expanded(b, indices, 1) if indices.rank == 1 and updates.rank == g.dy.rank else indices
    found = b.node("GatherNd", g.dy, places, bad_indices_policy=g.options["bad_indices_policy"])
    return [
        b.node("TensorScatterUpdate", g.dy, indices, b.node("ZerosLike", updates), **g.options),
        None,
        b.require_shape(found, updates.shape),
    ]


@lowers("ScatterNd")
@shaped_by(sized_by(2))
def scatter_nd(b: TfBuilder, indices: Value, updates: Value, sizes: Value, *, bad_indices_policy: str) -> Value:
    zeros = zeros_like(b, updates, as_shape(b, sizes))
    return tensor_scatter(b, zeros, indices, updates, combine="add", bad_indices_policy=bad_indices_policy)


@lowers("InplaceUpdate", combine="assign")
@lowers("InplaceAdd", combine="add")
@lowers("InplaceSub", combine="sub")
def inplace(b: TfBuilder, x: Value, rows: Value, updates: Value, *, combine: str) -> Value:
    """Row numbers wrap around."""
    wrapped = b.apply(scalars.FLOOR_MOD, b.require_rank(rows, 1), b.require_rank(x, at_least=1).shape[0])
    return scatter_rows(b, x, wrapped, updates, combine)


@lowers("SparseToDense")
def sparse_to_dense(
    b: TfBuilder, indices: Value, sizes: Value, values: Value, default: Value, *, validate_indices: bool
) -> Value:
    shape = as_shape(b, sizes)
    require(indices.rank <= 2, "sparse_indices should be a scalar, vector, or matrix")
    indices = b.require_shape(b.reshape(indices, (*indices.shape, 1, 1)[:2]), (DYNAMIC, len(shape)))
    rows, _ = flat_rows(b, indices, shape)
    if validate_indices:
        earlier, name = b.pad(rows, (1,), rows.shape, -1), element_name(b, "indices", rows.shape)
        b.check(b.le(earlier, rows), *name, " is out of order. Use `tf.sparse.reorder` to order them.")
        b.check(b.ne(earlier, rows), *name, " is repeated")
    values = b.broadcast(values, rows.shape) if values.rank == 0 else values
    dense = b.broadcast(as_scalar(b, default, "default_value"), (dims.product(shape),))
    return b.reshape(scatter_rows(b, dense, rows, values, "assign"), shape)


@lowers("SparseTensorDenseAdd")
def sparse_dense_add(b: TfBuilder, indices: Value, values: Value, sizes: Value, dense: Value) -> Value:
    dense = b.require_shape(dense, as_shape(b, sizes))
    return tensor_scatter(b, dense, b.require_shape(indices, (DYNAMIC, dense.rank)), values, combine="add")


@lowers("SparseTensorDenseMatMul")
def sparse_dense_mat_mul(
    b: TfBuilder, indices: Value, values: Value, sizes: Value, dense: Value, *, adjoint_a: bool, adjoint_b: bool
) -> Value:
    height, inner = as_shape(b, b.require_shape(sizes, (2,)))[:: -1 if adjoint_a else 1]
    indices, dense = b.require_shape(indices, (DYNAMIC, 2)), b.require_rank(dense, 2)
    dense = b.require_shape(adjoint(b, dense) if adjoint_b else dense, (inner, DYNAMIC))
    rows, columns = take(b, indices, 1, int(adjoint_a)), take(b, indices, 1, int(not adjoint_a))
    b.check(within(b, rows, height), "row ", rows, " is out of bounds (>=", height, ")")
    values = b.require_shape(values, rows.shape)
    factors = adjoint(b, expanded(b, values, 0)) if adjoint_a else expanded(b, values, 1)
    terms = b.mul(factors, checked_gather(b, dense, columns))
    return b.scatter(b.full((height, dense.shape[1]), 0, dense.dtype), rows, terms, "add")


def count_to_cover(b: TfBuilder, indices: Value) -> Dim:
    """One more than the greatest index, or 0 if there is none."""
    greatest = b.reduce(b.cast(indices, I64), range(indices.rank), "max")
    return b.as_extent(b.add(b.min(greatest, highest(I64) - 1), 1))


@lowers("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(b: TfBuilder, indices: list[Value], data: list[Value]) -> Value:
    row = data[0].shape[indices[0].rank :]
    parts = [b.reshape(b.require_shape(x, at.shape + row), (size_of(at), *row)) for at, x in zip(indices, data)]
    rows = b.concat([flattened(b, at) for at in indices], 0)
    b.check(b.le(0, rows), "the index ", rows, " is out of range")
    return b.scatter(zeros_like(b, data[0], (count_to_cover(b, rows), *row)), rows, b.concat(parts, 0))


def weights_or_ones(b: TfBuilder, values: Value, weights: Value) -> Value:
    """Empty weights stand for ones."""
    count = size_of(weights)
    b.require_zero(
        count * (count - size_of(values)), "`weights` must be the same shape as `arr` or a length-0 `Tensor`"
    )
    return b.reshape(b.pad(flattened(b, weights), (0,), (size_of(values),), 1), values.shape)


def bin_count(b: TfBuilder, size: Value) -> Dim:
    count = b.as_dim(b.require_rank(size, 0, what="size"))
    return b.require_extent(count, "size (", count, ") must be non-negative")


@lowers("Bincount")
@shaped_by(of_ranks(1))
def bincount(b: TfBuilder, values: Value, size: Value, weights: Value) -> Value:
    b.check(b.le(0, values), "Input arr must be non-negative!")
    zeros = b.full((bin_count(b, size),), 0, weights.dtype)
    return scatter_rows(b, zeros, values, weights_or_ones(b, values, weights), "add")


@lowers("DenseBincount")
def dense_bincount(b: TfBuilder, values: Value, size: Value, weights: Value, *, binary_output: bool) -> Value:
    require(values.rank <= 2, f"Shape must be at most rank 2 but is rank {values.rank}")
    b.check(b.le(0, values), "Input arr must be non-negative!")
    count = bin_count(b, size)
    shape, bins = (*values.shape[:-1], count), b.cast(values, I64)
    if values.rank == 2:
        bins = b.select(b.lt(bins, count), b.add(b.mul(b.iota(values.shape), count), bins), -1)
    zeros = b.full((dims.product(shape),), 0, weights.dtype)
    added = b.full(values.shape, 1, weights.dtype) if binary_output else weights_or_ones(b, values, weights)
    return b.reshape(scatter_rows(b, zeros, bins, added, "assign" if binary_output else "add"), shape)


@lowers("HistogramFixedWidth")
@shaped_by(of_ranks(1))
def histogram(b: TfBuilder, values: Value, value_range: Value, nbins: Value, *, dtype: DType) -> Value:
    low, high = (take(b, b.require_shape(value_range, (2,)), 0, i) for i in range(2))
    count = b.as_dim(b.require_rank(nbins, 0))
    b.require_le(1, count, "nbins should be a positive number, but got '", count, "'")
    b.check(b.lt(low, high), "value_range should satisfy value_range[0] < value_range[1], but got ", low, ", ", high)
    b.check(b.eq(values, values), "Histogram values must not contain NaN")
    step = b.sub(b.div(b.cast(high, F64), count), b.div(b.cast(low, F64), count))
    above = b.sub(b.cast(b.max(values, low), F64), b.cast(low, F64))
    bins = b.cast(b.min(b.div(above, step), count - 1), I64)
    return scatter_rows(b, b.full((b.name_extent(count),), 0, dtype), bins, b.full(values.shape, 1, dtype), "add")
