"""Ops that sort, search or pick out elements. Data decides the extent of many of their results."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import expanded, flattened, gather_or_fill, size_of, stack, take, within
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import is_ranked, of_extents, of_rank, of_ranks, shaped_by, shapes_of
from graphkiln.dialects.tf.ops.arrays.gathers import element_name, remember_distinct, remember_places
from graphkiln.dialects.tf.ops.common import normal_axis
from graphkiln.dialects.tf.ops.host_calls import as_ranks
from graphkiln.ir import dims, limits
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import BOOL, F32, F64, I32, I64, STRING, U8, U64, DType

_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_OPS_FOR_A_COLUMN = 10
_LONGEST_SORTED = 64
"""So few keys may be a shape tensor, and a sort folds at compile time where a loop does not."""


def true_positions(b: TfBuilder, mask: Value) -> Value:
    """The positions at which a vector of booleans is true."""
    ones = b.cast(mask, I64)
    count = b.as_extent(b.reduce(ones, [0]))
    slots = b.select(mask, b.sub(b.scan(ones, 0), 1), -1)
    return b.scatter(b.full((count,), 0, I64), slots, b.iota(mask.shape))


@lowers("Where")
@shaped_by(of_ranks(2))
def where(b: TfBuilder, condition: Value) -> Value:
    flat = true_positions(b, flattened(b, b.cast(b.require_rank(condition, at_least=1), BOOL)))
    columns = []
    for axis, extent in enumerate(condition.shape):
        stride = dims.product(condition.shape[axis + 1 :])
        column = flat if stride == 1 else b.apply(scalars.FLOOR_DIV, flat, stride)
        columns.append(b.apply(scalars.FLOOR_MOD, column, extent) if axis else column)
    remember_places(b, places := stack(b, columns, 1), flat, condition.shape)
    return places


@lowers("DynamicPartition")
def dynamic_partition(b: TfBuilder, data: Value, partitions: Value, *, num_partitions: int) -> list[Value]:
    row = data.shape[partitions.rank :]
    data = b.require_shape(data, partitions.shape + row, "data.shape must start with partitions.shape")
    name = element_name(b, "partitions", partitions.shape)
    b.check(within(b, partitions, num_partitions), *name, " = ", partitions, f" is not in [0, {num_partitions})")
    rows, numbers = b.reshape(data, (size_of(partitions), *row)), flattened(b, partitions)
    return [b.gather(rows, true_positions(b, b.eq(numbers, number))) for number in range(num_partitions)]


@shapes_of("DynamicPartition")
def _dynamic_partition_shapes(
    b: TfBuilder, data: Value, partitions: Value, *, num_partitions: int
) -> list[PartialShape]:
    return [of_extents(-1, *data.shape[partitions.rank :])] * num_partitions


def sortable(b: TfBuilder, x: Value) -> Value:
    if x.dtype == STRING:
        return as_ranks(b, x)
    if x.dtype.kind not in "biuf":
        raise UnimplementedError(f"elements of type {dtypes.tf_name(x.dtype)} are not supported")
    return b.cast(x, U8) if x.dtype == BOOL else x


def lexical_order(b: TfBuilder, rows: Value) -> Value:
    """The positions that sort the rows of a matrix. Equal rows keep their order."""
    count, width = rows.shape[0], rows.shape[1]
    width = width if isinstance(width, int) else b.static_shape(rows)[1]
    limits.check("nodes", width * _OPS_FOR_A_COLUMN, "sorting rows of this length would take {} ops")
    columns = [take(b, rows, 1, i) for i in range(width)]

    def column_by_column() -> list[Value]:
        order = b.iota((count,))
        for column in reversed(columns):
            order = b.gather(order, b.argsort(b.gather(column, order)))
        return [order]

    if len(columns) < 2 or rows.dtype != I64 or dims.known_le(count, _LONGEST_SORTED):
        return column_by_column()[0]
    # Indices usually fit in one number. Then one sort does, and it finds the runs that are in order already.
    highest = b.reduce(rows, [0], "max")

    def as_one_number() -> list[Value]:
        keys = columns[0]
        for axis, column in enumerate(columns[1:], 1):
            keys = b.add(b.mul(keys, b.add(take(b, highest, 0, axis), 1)), column)
        return [b.argsort(keys)]

    span = b.reduce(b.add(b.cast(highest, F64), 1), [0], "mul")
    fits = b.and_(b.reduce(b.le(0, rows), [0, 1], "and"), b.lt(span, 2.0**62))
    return b.case(b.cast(fits, I32), [column_by_column, as_one_number])[0]


def sorted_runs(b: TfBuilder, rows: Value) -> tuple[Value, Value]:
    """The lexical order of the rows, and whether each row in that order is the first of its value."""
    order = lexical_order(b, rows)
    in_order = b.gather(rows, order)
    differs = b.reduce(b.ne(in_order, b.pad(in_order, (1, 0), rows.shape)), [1], "or")
    return order, b.or_(differs, b.eq(b.iota(order.shape), 0))


def _first_by_hashing(b: TfBuilder, keys: Value) -> Value:
    """In linear time. In each round the earliest key in a slot settles all that equal it, and the rest hash anew."""
    count, positions = keys.shape[0], b.iota(keys.shape)
    slots = 2 * count + 1

    def settle(carried: list[Value]) -> list[Value]:
        firsts, factor = carried
        # The high half of a product mixes well, and multiplying scales it to the table without a division.
        mixed = b.apply(scalars.SHIFT_RIGHT, b.mul(b.cast(keys, U64), factor), 32)
        slot = b.cast(b.apply(scalars.SHIFT_RIGHT, b.mul(mixed, slots), 32), I64)
        is_open = b.lt(firsts, 0)
        earliest = b.gather(
            b.scatter(b.full((slots,), count, I64), b.select(is_open, slot, -1), positions, "min"), slot
        )
        is_settled = b.and_(is_open, b.eq(b.gather(keys, earliest), keys))
        return [b.select(is_settled, earliest, firsts), b.mul(factor, _GOLDEN_RATIO)]

    start = [b.full(keys.shape, -1, I64), b.constant(_GOLDEN_RATIO, U64)]
    return b.while_loop(start, lambda carried: b.reduce(b.lt(carried[0], 0), [0], "or"), settle)[0]


def first_occurrences(b: TfBuilder, rows: Value) -> Value:
    """For each row of a matrix, the position of the first row that equals it."""
    if rows.shape[1] == 1 and rows.dtype.is_integer and not dims.known_le(rows.shape[0], _LONGEST_SORTED):
        return _first_by_hashing(b, flattened(b, rows))
    order, starts_run = sorted_runs(b, rows)
    run_starts = b.scan(b.select(starts_run, b.iota(order.shape), 0), 0, "max")
    return b.scatter(order, order, b.gather(order, run_starts))


@lowers("Unique", "UniqueV2", counts=False)
@lowers("UniqueWithCounts", "UniqueWithCountsV2", counts=True)
def unique(b: TfBuilder, x: Value, axes: Value | None = None, *, out_idx: DType, counts: bool) -> list[Value]:
    chosen = [] if axes is None else b.as_ints(axes)
    require(len(chosen) <= 1, "axis does not support input tensors larger than 1 elements")
    x = x if chosen else b.require_rank(x, 1)
    axis = normal_axis(chosen[0], x.rank) if chosen else 0
    if x.rank > 1:
        b.static_shape(x)
    rows = b.move_axis(sortable(b, x), axis, 0)
    firsts = first_occurrences(b, b.reshape(rows, (rows.shape[0], dims.product(rows.shape[1:]))))
    is_first = b.eq(firsts, b.iota(firsts.shape))
    kept = true_positions(b, is_first)
    numbers = b.gather(b.sub(b.scan(b.cast(is_first, out_idx), 0), 1), firsts)
    results = [b.gather(x, kept, axis), numbers]
    if x.rank == 1:
        remember_distinct(b, x, *results)
    if counts:
        results.append(b.scatter(b.full(kept.shape, 0, out_idx), numbers, b.full(numbers.shape, 1, out_idx), "add"))
    return results


@shapes_of("Unique", "UniqueWithCounts")
def _unique_shapes(b: TfBuilder, x: Value) -> list[PartialShape]:
    return [of_rank(1), of_extents(*x.shape) if is_ranked(x) else of_rank(1), of_rank(1)]


@shapes_of("UniqueV2", "UniqueWithCountsV2")
def _unique_slices_shapes(b: TfBuilder, x: Value, axis: Value) -> list[PartialShape]:
    return [of_rank(x.rank), of_rank(1), of_rank(1)]


@lowers("ListDiff")
def list_diff(b: TfBuilder, x: Value, y: Value, *, out_idx: DType) -> list[Value]:
    x, y = b.require_rank(x, 1), b.require_rank(y, 1)
    firsts = first_occurrences(b, expanded(b, sortable(b, b.concat([y, x], 0)), 1))
    kept = true_positions(b, b.ge(b.slice_axis(firsts, 0, y.shape[0], x.shape[0]), y.shape[0]))
    return [b.gather(x, kept), b.cast(kept, out_idx)]


@lowers("TopK")
def top_k_by_attribute(b: TfBuilder, x: Value, *, k: int) -> list[Value]:
    return top_k(b, x, b.dims(k), index_type=I32)


@lowers("TopKV2")
def top_k(b: TfBuilder, x: Value, k: Value, *, index_type: DType) -> list[Value]:
    last, count = b.require_rank(x, at_least=1).rank - 1, b.as_dim(b.require_rank(k, 0, what="k"))
    count = b.require_extent(count, "Need k >= 0, got ", count)
    b.require_le(count, x.shape[last], "input must have at least k columns. Had ", x.shape[last], ", needed ", count)
    positions = b.slice_axis(b.argsort(x, descending=True), last, 0, count)
    return [b.gather(x, positions, last, last), b.cast(positions, index_type)]


@lowers("ApproxTopK")
def approximate_top_k(
    b: TfBuilder, x: Value, *, k: int, reduction_dimension: int, is_max_k: bool, aggregate_to_topk: bool
) -> list[Value]:
    """The exact answer meets every target for recall."""
    if not aggregate_to_topk:
        raise UnimplementedError("aggregate_to_topk=False is not supported")
    rows = b.move_axis(x, axis := normal_axis(reduction_dimension, x.rank), -1)
    values, positions = top_k(b, rows if is_max_k else b.neg(rows), b.dims(k), index_type=I32)
    return [b.move_axis(item, -1, axis) for item in (values if is_max_k else b.neg(values), positions)]


@lowers("NthElement")
def nth_element(b: TfBuilder, x: Value, n: Value, *, reverse: bool) -> Value:
    last, place = b.require_rank(x, at_least=1).rank - 1, b.as_dim(b.require_rank(n, 0, what="n"))
    b.require_le(0, place, "n must be non-negative but is ", place)
    b.require_le(place + 1, x.shape[last], "Input must have last dimension > n = ", place)
    return b.gather(x, take(b, b.argsort(x, descending=reverse), last, place), last, last)


@lowers("InTopK")
def in_top_k_by_attribute(b: TfBuilder, predictions: Value, targets: Value, *, k: int) -> Value:
    return in_top_k(b, predictions, targets, b.dims(k))


@lowers("InTopKV2")
def in_top_k(b: TfBuilder, predictions: Value, targets: Value, k: Value) -> Value:
    """False for a target out of range, and for a row with a prediction that is not finite."""
    batch, classes = (predictions := b.require_rank(predictions, 2)).shape
    targets = b.cast(b.require_shape(targets, (batch,)), I64)
    valid = b.and_(within(b, targets, classes), b.reduce(b.lt(b.abs(predictions), np.inf), [1], "and"))
    own = gather_or_fill(b, flattened(b, predictions), b.add(b.mul(b.iota((batch,)), classes), targets), valid)
    better = b.reduce(b.cast(b.gt(predictions, expanded(b, own, 1)), I64), [1])
    return b.and_(valid, b.lt(better, b.cast(b.require_rank(k, 0), I64)))


def search_sorted(b: TfBuilder, table: Value, values: Value, *, after_equals: bool) -> Value:
    """A binary search, in each row of `table`, for each value in the same row of `values`."""
    length = table.shape[1]

    def halve(carried: list[Value]) -> list[Value]:
        remaining, low, count = carried
        half = b.apply(scalars.SHIFT_RIGHT, count, 1)
        probe = b.gather(table, b.add(low, half), 1, 1)
        is_later = b.and_(b.gt(count, 0), b.not_(b.lt(values, probe)) if after_equals else b.lt(probe, values))
        skipped = b.add(half, 1)
        narrowed = [b.select(is_later, b.add(low, skipped), low), b.select(is_later, b.sub(count, skipped), half)]
        return [b.apply(scalars.SHIFT_RIGHT, remaining, 1), *narrowed]

    start = [b.dims(length), b.full(values.shape, 0, I64), b.full(values.shape, length, I64)]
    return start[1] if length == 0 else b.while_loop(start, lambda carried: b.gt(carried[0], 0), halve)[1]


@lowers("LowerBound", after_equals=False)
@lowers("UpperBound", after_equals=True)
def bound(b: TfBuilder, table: Value, values: Value, *, out_type: DType, after_equals: bool) -> Value:
    table = b.require_rank(table, 2, what="sorted_inputs")
    values = b.require_shape(values, (table.shape[0], DYNAMIC), "Leading dim_size of both tensors must match.")
    return b.cast(search_sorted(b, table, values, after_equals=after_equals), out_type)


@lowers("Bucketize")
def bucketize(b: TfBuilder, x: Value, *, boundaries: Sequence[float]) -> Value:
    require(list(boundaries) == sorted(boundaries), "Expected sorted boundaries")
    values = b.reshape(x if x.dtype.is_float else b.cast(x, F32), (1, size_of(x)))
    table = b.constant(np.array(boundaries, values.dtype.numpy).reshape(1, -1))
    return b.cast(b.reshape(search_sorted(b, table, values, after_equals=True), x.shape), I32)


@lowers("RaggedRange")
def ragged_range(b: TfBuilder, starts: Value, limits: Value, deltas: Value, *, Tsplits: DType) -> list[Value]:
    given = [starts, limits, deltas]
    require(all(x.rank <= 1 for x in given), "starts, limits and deltas must be scalars or vectors")
    vectors = [x for x in given if x.rank]
    shape = (
        b.require_same_shape(vectors, "starts, limits, and deltas must have the same shape")[0].shape
        if vectors
        else (1,)
    )
    starts, limits, deltas = (b.broadcast(x, shape) for x in given)
    b.check(b.ne(deltas, 0), "Requires delta != 0")
    if starts.dtype.is_integer:
        steps = b.neg(b.apply(scalars.FLOOR_DIV, b.sub(b.cast(starts, I64), b.cast(limits, I64)), b.cast(deltas, I64)))
    else:
        steps = b.cast(b.apply(scalars.CEIL, b.div(b.sub(limits, starts), deltas)), I64)
    splits = b.pad(b.scan(b.max(steps, 0), 0), (1,), (shape[0] + 1,))
    positions = b.iota((b.as_extent(take(b, splits, 0, shape[0])),))
    ends = search_sorted(b, expanded(b, splits, 0), expanded(b, positions, 0), after_equals=True)
    rows = b.sub(flattened(b, ends), 1)
    offsets = b.cast(b.sub(positions, b.gather(splits, rows)), starts.dtype)
    return [b.cast(splits, Tsplits), b.add(b.gather(starts, rows), b.mul(offsets, b.gather(deltas, rows)))]
