"""Ops that move elements: reshaping, joining, slicing, gathering, scattering and sorting."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphkiln._tracing.dispatch import apply, apply_all, as_tensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import (
    Tensor,
    alike,
    axis_in,
    dtype_of,
    extents,
    fixed,
    moved,
    op,
    rank_of,
    require_covered,
)
from graphkiln.ops._making import as_sizes, range, shape

__all__ = [
    "argsort", "boolean_mask", "broadcast_to", "concat", "dynamic_partition", "dynamic_stitch", "expand_dims", "gather",
    "gather_nd", "pad", "repeat", "reshape", "reverse", "reverse_sequence", "roll", "scatter_nd", "searchsorted",
    "slice", "sort", "split", "squeeze", "stack", "strided_slice", "tensor_scatter_nd_add", "tensor_scatter_nd_max",
    "tensor_scatter_nd_min", "tensor_scatter_nd_sub", "tensor_scatter_nd_update", "tile", "transpose", "unique",
    "unique_with_counts", "unravel_index", "unstack", "where",
]  # fmt: skip


class Unique(NamedTuple):
    y: Tensor
    idx: Tensor


class UniqueWithCounts(NamedTuple):
    y: Tensor
    idx: Tensor
    count: Tensor


@op
def reshape(tensor: Tensor, shape: Tensor) -> Tensor:
    return apply("Reshape", tensor, as_sizes(shape))


@op
def broadcast_to(input: Tensor, shape: Tensor) -> Tensor:
    return apply("BroadcastTo", input, as_sizes(shape))


@op
def expand_dims(input: Tensor, axis: Tensor) -> Tensor:
    return apply("ExpandDims", input, axis)


@op
def squeeze(input: Tensor, axis: int | Sequence[int] | None = None) -> Tensor:
    return apply("Squeeze", input, squeeze_dims=None if axis is None else np.ravel(axis))


@op
def transpose(a: Tensor, perm: Tensor = None, conjugate: bool = False) -> Tensor:
    a = as_tensor(a)
    if perm is None:
        perm = range(apply("Rank", a) - 1, -1, -1) if a.shape is None else np.arange(len(a.shape), dtype=np.int32)[::-1]
    return apply("ConjugateTranspose" if conjugate and dtype_of(a).kind == "c" else "Transpose", a, perm)


@op
def concat(values: Sequence[Tensor], axis: Tensor) -> Tensor:
    parts = list(values) if isinstance(values, list | tuple) else [values]
    return apply("Identity", parts[0]) if len(parts) == 1 else apply("ConcatV2", parts, axis)


@op
def stack(values: Sequence[Tensor], axis: int = 0) -> Tensor:
    return apply("Pack", list(values), axis=axis)


@op
def unstack(value: Tensor, num: int | None = None, axis: int = 0) -> list[Tensor]:
    value = as_tensor(value)
    num = value.shape[axis_in(axis, len(value.shape))] if num is None and value.shape is not None else num
    if num is None:
        raise misuse(f"Cannot infer argument `num` from shape {value.shape}; give it")
    return apply_all("Unpack", value, num=num, axis=axis) if num else []


@op
def split(value: Tensor, num_or_size_splits: Tensor, axis: Tensor = 0, num: int | None = None) -> list[Tensor]:
    if isinstance(num_or_size_splits, int | np.integer):
        return apply_all("Split", axis, value, num_split=num_or_size_splits)
    sizes = as_tensor(num_or_size_splits)
    return apply_all("SplitV", value, sizes, axis, num_split=len(sizes) if num is None else num)


@op
def slice(input_: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    return apply("Slice", input_, begin, size)


@op
def strided_slice(input_: Tensor, begin: Tensor, end: Tensor, strides: Tensor = None, **masks: int) -> Tensor:
    return apply("StridedSlice", input_, begin, end, apply("OnesLike", begin) if strides is None else strides, **masks)


@op
def tile(input: Tensor, multiples: Tensor) -> Tensor:
    return apply("Tile", input, multiples)


@op
def repeat(input: Tensor, repeats: Tensor, axis: int | None = None) -> Tensor:
    x, counts = (reshape(input, [-1]) if axis is None else as_tensor(input)), apply("Cast", repeats, DstT=np.int32)
    along, sizes = axis_in(axis or 0, rank_of(x)), extents(x)
    if counts.shape in ((), (1,)):
        before, count, after = sizes[: along + 1], reshape(counts, []), sizes[along + 1 :]
        copies = broadcast_to(expand_dims(x, along + 1), [*before, count, *after])
        return reshape(copies, [*before[:-1], before[-1] * count, *after])
    ends = apply("Cumsum", apply("EnsureShape", counts, shape=[x.shape[along]]), 0)
    return gather(x, searchsorted(ends, range(apply("Sum", counts, 0)), "right"), axis=along)


@op
def reverse(tensor: Tensor, axis: Tensor) -> Tensor:
    return apply("ReverseV2", tensor, axis)


@op
def reverse_sequence(input: Tensor, seq_lengths: Tensor, seq_axis: int, batch_axis: int = 0) -> Tensor:
    return apply("ReverseSequence", input, seq_lengths, seq_dim=seq_axis, batch_dim=batch_axis)


@op
def roll(input: Tensor, shift: Tensor, axis: Tensor) -> Tensor:
    return apply("Roll", input, shift, axis)


@op
def pad(tensor: Tensor, paddings: Tensor, mode: str = "CONSTANT", constant_values: Tensor = 0) -> Tensor:
    if mode.upper() != "CONSTANT":
        return apply("MirrorPad", tensor, paddings, mode=mode.upper())
    if isinstance(constant_values, int) and constant_values == 0:
        return apply("Pad", tensor, paddings)
    return apply("PadV2", tensor, paddings, constant_values)


@op
def where(condition: Tensor, x: Tensor = None, y: Tensor = None) -> Tensor:
    if (x is None) != (y is None):
        raise misuse("x and y must both be non-None or both be None")
    return apply("Where", condition) if x is None else apply("SelectV2", condition, x, y)


@op
def gather(
    params: Tensor, indices: Tensor, validate_indices: None = None, axis: Tensor = None, batch_dims: int = 0
) -> Tensor:
    axis = batch_dims if axis is None else axis  # so a negative one counts from the end of `params`, as in TensorFlow
    if batch_dims < 0:
        batch_dims += rank_of(indices := as_tensor(indices))
    return apply("GatherV2", params, indices, axis, batch_dims=batch_dims)


@op
def gather_nd(params: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    indices = as_tensor(indices)
    if batch_dims:
        outer = extents(indices)[:-1]
        places = (
            reshape(range(outer[axis], dtype=indices.dtype), [-1, *[1] * (len(outer) - axis)])
            for axis in builtins.range(batch_dims)
        )
        indices = concat([*(broadcast_to(place, [*outer, 1]) for place in places), indices], -1)
    return apply("GatherNd", params, indices)


@op
def boolean_mask(tensor: Tensor, mask: Tensor, axis: int | None = None) -> Tensor:
    tensor, mask = as_tensor(tensor), as_tensor(mask)
    first, sizes = axis_in(axis or 0, rank_of(tensor)), extents(tensor)
    if not rank_of(mask):
        raise misuse("mask cannot be scalar")
    mask = apply("EnsureShape", mask, shape=tensor.shape[first:][: len(mask.shape)])
    require_covered(extents(mask), sizes[first:])
    rows = reshape(tensor, [*sizes[:first], apply("Size", mask), *sizes[first + len(mask.shape) :]])
    return gather(rows, squeeze(where(reshape(mask, [-1])), 1), axis=first)


@op
def scatter_nd(indices: Tensor, updates: Tensor, shape: Tensor) -> Tensor:
    indices = as_tensor(indices)
    return apply("ScatterNd", indices, updates, apply("Cast", as_sizes(shape), DstT=indices.dtype))


def _scatter(op_type: str) -> Any:
    return op(lambda tensor, indices, updates: apply(op_type, tensor, indices, updates))


tensor_scatter_nd_update, tensor_scatter_nd_add = _scatter("TensorScatterUpdate"), _scatter("TensorScatterAdd")
tensor_scatter_nd_sub = _scatter("TensorScatterSub")
tensor_scatter_nd_max, tensor_scatter_nd_min = _scatter("TensorScatterMax"), _scatter("TensorScatterMin")


@op
def dynamic_partition(data: Tensor, partitions: Tensor, num_partitions: int) -> list[Tensor]:
    return apply_all("DynamicPartition", data, partitions, num_partitions=num_partitions)


@op
def dynamic_stitch(indices: Sequence[Tensor], data: Sequence[Tensor]) -> Tensor:
    return apply("DynamicStitch", indices, data)


@op
def unique(x: Tensor, out_idx: Any = np.int32) -> Unique:
    return Unique(*apply_all("Unique", x, out_idx=out_idx))


@op
def unique_with_counts(x: Tensor, out_idx: Any = np.int32) -> UniqueWithCounts:
    return UniqueWithCounts(*apply_all("UniqueWithCounts", x, out_idx=out_idx))


@op
def unravel_index(indices: Tensor, dims: Tensor) -> Tensor:
    return apply("UnravelIndex", indices, dims)


@op
def searchsorted(sorted_sequence: Tensor, values: Tensor, side: str = "left", out_type: Any = np.int32) -> Tensor:
    if side not in ("left", "right"):
        raise misuse(f"side must be 'left' or 'right', got {side!r}")
    sequence, values = alike(sorted_sequence, values)
    *batch, length = extents(sequence)
    rows = apply("Prod", as_sizes(batch), 0)
    matrices = reshape(sequence, [rows, length]), reshape(values, [rows, extents(values)[-1]])
    return reshape(apply("LowerBound" if side == "left" else "UpperBound", *matrices, out_type=out_type), shape(values))


def _sorted(values: Tensor, axis: int, direction: str, output: int) -> Tensor:
    if direction not in ("ASCENDING", "DESCENDING"):
        raise misuse(f"direction must be 'ASCENDING' or 'DESCENDING', got {direction!r}")
    x = as_tensor(values)
    along, last = axis_in(fixed(axis, "the axis"), rank_of(x)), len(x.shape) - 1
    x = moved(x, [along], last)

    def flipped(keys: Tensor) -> Tensor:
        """Reverses the order; for integers without overflowing."""
        return keys if direction == "DESCENDING" else apply("Invert" if dtype_of(x).is_integer else "Neg", keys)

    found = apply_all("TopKV2", flipped(x), extents(x)[-1])[output]
    return moved(found if output else flipped(found), [last], along)


@op
def sort(values: Tensor, axis: int = -1, direction: str = "ASCENDING") -> Tensor:
    return _sorted(values, axis, direction, 0)


@op
def argsort(values: Tensor, axis: int = -1, direction: str = "ASCENDING", stable: bool = False) -> Tensor:
    """It is always stable."""
    return _sorted(values, axis, direction, 1)
