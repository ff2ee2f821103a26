"""Slices whose start is data. XLA moves a start so that the slice fits, and never fails."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import like_first, shaped_by, sized_by
from graphkiln.dialects.tf.ops.arrays.slicing import overwritten
from graphkiln.dialects.tf.ops.common import as_shape
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.types import U64


def fitting_starts(b: TfBuilder, shape: Shape, starts: Sequence[Dim], sizes: Sequence[Dim]) -> list[Dim]:
    for size, extent in zip(sizes, shape, strict=True):
        b.require_le(size, extent, "a slice of shape ", tuple(sizes), " does not fit in ", shape)
    return [0 if n == size else dims.minimum(dims.maximum(a, 0), n - size) for a, size, n in zip(starts, sizes, shape)]


def _as_starts(b: TfBuilder, starts: Sequence[Value]) -> list[Dim]:
    return [b.as_dim(b.min(start, 1 << 62) if start.dtype == U64 else start) for start in starts]


def dynamic_slice(b: TfBuilder, x: Value, starts: Sequence[Value], sizes: Sequence[Dim]) -> Value:
    return b.slice(x, fitting_starts(b, x.shape, _as_starts(b, starts), sizes), sizes)


def dynamic_update_slice(b: TfBuilder, x: Value, update: Value, starts: Sequence[Value]) -> Value:
    update = b.require_rank(update, x.rank, what="update")
    return overwritten(b, x, update, fitting_starts(b, x.shape, _as_starts(b, starts), update.shape))


def _one_for_each_axis(b: TfBuilder, starts: Value, rank: int) -> list[Value]:
    starts = b.require_shape(starts, (rank,), f"there must be {rank} start indices")
    return [b.dims(start) for start in b.as_dims(starts)]


@lowers("XlaDynamicSlice")
@shaped_by(sized_by(2))
def xla_dynamic_slice(b: TfBuilder, x: Value, starts: Value, sizes: Value) -> Value:
    shape = as_shape(b, sizes)
    return dynamic_slice(b, b.require_rank(x, len(shape)), _one_for_each_axis(b, starts, len(shape)), shape)


@lowers("XlaDynamicUpdateSlice")
@shaped_by(like_first)
def xla_dynamic_update_slice(b: TfBuilder, x: Value, update: Value, starts: Value) -> Value:
    return dynamic_update_slice(b, x, update, _one_for_each_axis(b, starts, x.rank))
