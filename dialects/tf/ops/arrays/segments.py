"""Reductions over the rows that share a segment number."""

from __future__ import annotations

from typing import Any

from graphkiln.dialects.prim.idioms import along, widened, within
from graphkiln.dialects.prim.reductions import COMBINERS
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.arrays.gathers import checked_gather, element_name, unless_empty
from graphkiln.dialects.tf.ops.arrays.scatters import count_to_cover, scatter_rows
from graphkiln.dialects.tf.ops.arrays.searching import unique
from graphkiln.dialects.tf.ops.common import greatest_finite, least_finite
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import I64, DType


def _initial(combine: str, dtype: DType) -> Any:
    if combine in ("max", "min"):
        return least_finite(dtype) if combine == "max" else greatest_finite(dtype)
    return int(combine == "mul")


def _combined(b: TfBuilder, data: Value, ids: Value, count: Dim, combine: str, initial: Any) -> Value:
    prefix = ("data.shape = ", data.shape, " does not start with segment_ids.shape = ", ids.shape)
    data = b.require_shape(data, ids.shape + data.shape[ids.rank :], *prefix)
    return scatter_rows(b, b.full((count, *data.shape[ids.rank :]), initial, data.dtype), ids, data, combine)


def _segment_count(b: TfBuilder, data: Value, ids: Value, num_segments: Value | None) -> Dim:
    if num_segments is None:
        return count_to_cover(b, ids)
    count = b.as_dim(num_segments)
    count = b.require_extent(count, "Input num_segments == ", count, " must not be negative.")
    name = element_name(b, "segment_ids", ids.shape)
    is_valid = unless_empty(b, b.lt(b.cast(ids, I64), count), data.shape[ids.rank :])
    b.check(is_valid, *name, " = ", ids, " is out of range [0, ", count, ")")
    return count


@lowers("UnsortedSegmentSum", combine="add")
@lowers("UnsortedSegmentProd", combine="mul")
@lowers("UnsortedSegmentMax", combine="max")
@lowers("UnsortedSegmentMin", combine="min")
def unsorted_segment(b: TfBuilder, data: Value, ids: Value, num_segments: Value, *, combine: str) -> Value:
    """Rows with a negative number are dropped."""
    return _combined(b, data, ids, _segment_count(b, data, ids, num_segments), combine, _initial(combine, data.dtype))


def _sizes(b: TfBuilder, ids: Value, count: Dim, rank: int) -> Value:
    """How many rows each segment has, shaped to broadcast against the result."""
    return along(b, _combined(b, b.full(ids.shape, 1, I64), ids, count, "add", 0), 0, rank)


def _divisors(b: TfBuilder, ids: Value, count: Dim, like: Value, combine: str) -> Value:
    sizes = b.cast(b.max(_sizes(b, ids, count, like.rank), 1), like.dtype)
    return b.sqrt(sizes) if combine == "sqrt_n" else sizes


@lowers("SegmentSum", "SegmentSumV2", combine="add")
@lowers("SegmentProd", "SegmentProdV2", combine="mul")
@lowers("SegmentMax", "SegmentMaxV2", combine="max")
@lowers("SegmentMin", "SegmentMinV2", combine="min")
@lowers("SegmentMean", combine="mean")
def sorted_segment(b: TfBuilder, data: Value, ids: Value, num_segments: Value | None = None, *, combine: str) -> Value:
    """A segment without rows gives 0, or 1 for a product. The extremes of V2 give what the unsorted ones do."""
    ids = b.require_rank(ids, 1, what="segment_ids")
    b.check(b.le(0, ids), "segment ids must be >= 0")
    b.check(b.le(b.pad(ids, (1,), ids.shape), ids), "segment ids are not increasing")
    count, wide = _segment_count(b, data, ids, num_segments), widened(b, data)
    if combine in ("mean", "sqrt_n"):
        result = b.div(_combined(b, wide, ids, count, "add", 0), _divisors(b, ids, count, wide, combine))
    else:
        result = _combined(b, wide, ids, count, combine, COMBINERS[combine].identity(wide.dtype))
    if combine in ("max", "min"):
        vacant = 0 if num_segments is None else _initial(combine, data.dtype)
        result = b.select(b.eq(_sizes(b, ids, count, data.rank), 0), vacant, result)
    return b.cast(result, data.dtype)


@lowers("SparseSegmentSum", "SparseSegmentSumWithNumSegments", combine="add")
@lowers("SparseSegmentMean", "SparseSegmentMeanWithNumSegments", combine="mean")
@lowers("SparseSegmentSqrtN", "SparseSegmentSqrtNWithNumSegments", combine="sqrt_n")
def sparse_segment(
    b: TfBuilder, data: Value, indices: Value, ids: Value, num_segments: Value | None = None, *, combine: str
) -> Value:
    rows = checked_gather(b, b.require_rank(data, at_least=1), b.require_rank(indices, 1, what="indices"))
    return sorted_segment(b, rows, ids, num_segments, combine=combine)


@lowers("SparseSegmentSumGrad", combine="add")
@lowers("SparseSegmentMeanGrad", combine="mean")
@lowers("SparseSegmentSqrtNGrad", combine="sqrt_n")
def sparse_segment_grad(b: TfBuilder, dy: Value, indices: Value, ids: Value, rows: Value, *, combine: str) -> Value:
    indices, ids = b.require_same_shape([b.require_rank(indices, 1), ids])
    count, wide = b.require_extent(b.as_dim(rows)), widened(b, b.require_rank(dy, at_least=1))
    b.check(within(b, indices, count), "Index ", indices, " out of range [0, ", count, ").")
    if combine != "add":
        wide = b.div(wide, _divisors(b, ids, dy.shape[0], wide, combine))
    return b.cast(_combined(b, checked_gather(b, wide, ids), indices, count, "add", 0), dy.dtype)


@lowers("SparseSegmentSumGradV2", combine="add")
@lowers("SparseSegmentMeanGradV2", combine="mean")
@lowers("SparseSegmentSqrtNGradV2", combine="sqrt_n")
def sparse_segment_grad_v2(
    b: TfBuilder, dy: Value, indices: Value, ids: Value, rows: Value, *, combine: str
) -> list[Value]:
    """Only the rows that get a gradient, and their numbers in order."""
    indices = b.require_rank(indices, 1)
    b.check(within(b, indices, b.cast(rows, I64)), "Index ", indices, " out of range [0, ", rows, ").")
    order = b.argsort(indices)
    used, places = unique(b, b.gather(indices, order), out_idx=I64, counts=False)
    return [
        sparse_segment_grad(b, dy, b.scatter(order, order, places), ids, b.dims(used.shape[0]), combine=combine),
        used,
    ]
