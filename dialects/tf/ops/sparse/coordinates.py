"""What sparse and ragged ops share: matching, grouping and numbering the places of values, all in primitives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphkiln.dialects.prim.idioms import expanded, gather_or_fill, take, within
from graphkiln.dialects.tf.lowering.registry import TfBuilder
from graphkiln.dialects.tf.ops.arrays.gathers import element_name
from graphkiln.dialects.tf.ops.arrays.searching import first_occurrences, sorted_runs, true_positions
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.types import I64


class Sparse(NamedTuple):
    """`indices` is a matrix with a row for each of `values` and a column for each extent of `shape`."""

    indices: Value
    values: Value
    shape: tuple[Dim, ...]

    def results(self, b: TfBuilder) -> list[Value]:
        return [self.indices, self.values, b.dims(self.shape)]


def checked_indices(b: TfBuilder, indices: Value, sizes: Value) -> tuple[Value, tuple[Dim, ...]]:
    """The indices with a static number of columns, and the dense shape."""
    indices, sizes = b.require_rank(indices, 2, what="indices"), b.require_rank(sizes, 1, what="the dense shape")
    rank = indices.shape[1] if isinstance(indices.shape[1], int) else b.static_shape(sizes)[0]
    clash = ("Indices of shape ", indices.shape, " do not fit a dense shape of rank ", sizes.shape[0])
    indices, sizes = b.require_shape(indices, (DYNAMIC, rank), *clash), b.require_shape(sizes, (rank,), *clash)
    return indices, tuple(b.require_extent(extent) for extent in b.as_dims(sizes))


def as_sparse(b: TfBuilder, indices: Value, values: Value, sizes: Value) -> Sparse:
    indices, shape = checked_indices(b, indices, sizes)
    values = b.require_rank(values, 1, what="values")
    count = b.require_equal(
        indices.shape[0], values.shape[0], "Got ", indices.shape[0], " indices but ", values.shape[0], " values"
    )
    return Sparse(b.require_shape(indices, (count, DYNAMIC)), b.require_shape(values, (count,)), shape)


def check_bounds(b: TfBuilder, x: Sparse) -> None:
    name = element_name(b, "indices", x.indices.shape)
    b.check(within(b, x.indices, b.dims(x.shape)), *name, " = ", x.indices, " is out of bounds for shape ", x.shape)


def columns_of(b: TfBuilder, indices: Value, axes: Sequence[int]) -> Value:
    columns = [b.slice_axis(indices, 1, axis, 1) for axis in axes]
    return b.concat(columns, 1) if columns else b.full((indices.shape[0], 0), 0, indices.dtype)


class Groups(NamedTuple):
    """Equal rows of a matrix, numbered in the rows' lexical order."""

    numbers: Value
    """The group of each row."""
    firsts: Value
    """The first row of each group."""

    def combine(self, b: TfBuilder, values: Value, how: str, initial: float = 0) -> Value:
        return b.scatter(b.full(self.firsts.shape, initial, values.dtype), self.numbers, values, how)


def grouped(b: TfBuilder, rows: Value) -> Groups:
    order, starts_run = sorted_runs(b, rows)
    numbers = b.sub(b.scan(b.cast(starts_run, I64), 0), 1)
    return Groups(b.scatter(order, order, numbers), b.gather(order, true_positions(b, starts_run)))


def values_at(b: TfBuilder, indices: Value, values: Value, wanted: Value) -> Value:
    """For each row of `wanted`, the value that has this row of `indices`, or 0."""
    count = indices.shape[0]
    places = b.slice_axis(first_occurrences(b, b.concat([indices, wanted], 0)), 0, count, wanted.shape[0])
    return gather_or_fill(b, b.require_shape(values, (count,)), places, b.lt(places, count))


def places_in_runs(b: TfBuilder, rows: Value) -> Value:
    """For a vector or a matrix, how many equal rows come right before each."""
    rows = expanded(b, rows, 1) if rows.rank == 1 else rows
    positions = b.iota(rows.shape[:1])
    starts_run = b.reduce(b.ne(rows, b.pad(rows, (1, 0), rows.shape)), [1], "or")
    return b.sub(positions, b.scan(b.select(starts_run, positions, 0), 0, "max"))


def longest(b: TfBuilder, lengths: Value) -> Dim:
    return b.as_extent(b.reduce(lengths, [0], "max"))


def checked_splits(b: TfBuilder, splits: Value, count: Dim) -> Value:
    """Row splits as int64, once they are seen to divide at most `count` values."""
    splits = b.cast(b.require_rank(splits, 1, what="row splits"), I64)
    b.require_le(1, splits.shape[0], "Ragged splits may not be empty")
    b.check(b.eq(take(b, splits, 0, 0), 0), "Ragged splits must start with 0")
    b.check(b.le(b.pad(splits, (1,), splits.shape), splits), "Ragged splits must be sorted")
    b.check(b.le(splits, count), "Ragged splits must not point past the ", count, " values, got ", splits)
    return splits


def lengths_of(b: TfBuilder, splits: Value) -> Value:
    rows = b.name_extent(splits.shape[0] - 1)
    return b.sub(b.slice_axis(splits, 0, 1, rows), b.slice_axis(splits, 0, 0, rows))


def splits_of(b: TfBuilder, lengths: Value) -> Value:
    return b.pad(b.scan(lengths, 0), (1,), (lengths.shape[0] + 1,))


def total_of(b: TfBuilder, splits: Value) -> Dim:
    return b.as_extent(take(b, splits, 0, splits.shape[0] - 1))


def rows_and_columns(b: TfBuilder, splits: Value, count: Dim) -> tuple[Value, Value]:
    """Of each of `count` values. The number of rows that have begun at a position is one more than its row."""
    begun = b.scatter(b.full((count,), 0, I64), splits, b.full(splits.shape, 1, I64), "add")
    rows = b.sub(b.scan(begun, 0), 1)
    return rows, b.sub(b.iota((count,)), b.gather(splits, rows))
