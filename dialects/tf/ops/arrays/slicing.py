"""Ops that take regular parts of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from graphkiln.dialects.prim.idioms import flattened, flipped, replaced, take
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import like_first, of_first_rank, of_rank, shaped_by, shapes_of, sized_by
from graphkiln.dialects.tf.ops.arrays.gathers import merged_rows
from graphkiln.dialects.tf.ops.common import as_axis, as_shape, normal_axis
from graphkiln.ir import dims
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim, Shape


@lowers("Slice")
@shaped_by(of_first_rank)
def slice_(b: TfBuilder, x: Value, begin: Value, size: Value) -> Value:
    starts, sizes = b.as_dims(begin), b.as_dims(size)
    x = b.require_rank(x, len(starts))
    require(len(sizes) == x.rank, f"Expected begin and size arguments to be 1-D tensors of size {x.rank}")
    shape = []
    for axis, (extent, start, count) in enumerate(zip(x.shape, starts, sizes)):
        count += (1 - dims.nonzero(count + 1)) * (extent - start + 1)  # -1 means "to the end"
        for low, high in ((0, start), (start, extent)):
            b.require_le(low, high, f"Expected begin[{axis}] in [0, ", extent, "], but got ", start)
        for low, high in ((0, count), (count, extent - start)):
            b.require_le(low, high, f"Expected size[{axis}] in [0, ", extent - start, "], but got ", count)
        shape.append(b.name_extent(count))
    return b.slice(x, starts, shape)


@dataclass
class Stride:
    """A strided slice, axis by axis of its source. `shape` is the result's, with axes added and dropped."""

    start: list[Dim] = field(default_factory=list)
    step: list[int] = field(default_factory=list)
    counts: list[Dim] = field(default_factory=list)
    shape: list[Dim] = field(default_factory=list)

    def add(self, start: Dim, step: int, count: Dim, *, keeps_axis: bool = True) -> None:
        self.start.append(start)
        self.step.append(step)
        self.counts.append(count)
        self.shape += [count] * keeps_axis


def resolve_stride(b: TfBuilder, source: Shape, begin: Value, end: Value, strides: Value) -> Stride:
    """Interpret the operands and masks of the StridedSlice, or sibling of it, that is being lowered."""
    steps = b.as_ints(strides)
    begins, ends = (b.as_dims(b.require_shape(x, (len(steps),))) for x in (begin, end))

    def flags(name: str) -> list[bool]:
        return [bool(b.op.attrs.get(f"{name}_mask", 0) >> i & 1) for i in range(len(steps))]

    ellipsis, new_axis, shrink = flags("ellipsis"), flags("new_axis"), flags("shrink_axis")
    from_start, to_end = flags("begin"), flags("end")
    require(sum(ellipsis) <= 1, "Multiple ellipses in slice spec not allowed")
    indexed = sum(not (skips or adds) for skips, adds in zip(ellipsis, new_axis))
    require(indexed <= len(source), f"Index out of range using input dim {len(source)}; input has only that many dims")
    stride = Stride()

    def take_whole(count: int) -> None:
        for extent in source[len(stride.start) :][:count]:
            stride.add(0, 1, extent)

    for i, step in enumerate(steps):
        if ellipsis[i]:
            take_whole(len(source) - indexed)
            continue
        if new_axis[i]:
            stride.shape.append(1)
            continue
        axis = len(stride.start)
        extent = source[axis]
        require(step != 0, f"strides[{axis}] must be non-zero")
        if shrink[i]:
            require(step > 0, "only stride 1 allowed on non-range indexing.")
            position = _wrapped(begins[i], extent)
            for low, high in ((0, position), (position + 1, extent)):
                b.require_le(low, high, "slice index ", begins[i], f" of dimension {axis} out of bounds.")
            stride.add(position, 1, 1, keeps_axis=False)
            continue
        low, high = (0, extent) if step > 0 else (-1, extent - 1)
        first = (low if step > 0 else high) if from_start[i] else _clamped(_wrapped(begins[i], extent), low, high)
        last = (high if step > 0 else low) if to_end[i] else _clamped(_wrapped(ends[i], extent), low, high)
        span = last - first if step > 0 else first - last
        stride.add(first, step, b.name_extent(dims.ceildiv(dims.maximum(span, 0), abs(step))))
    take_whole(len(source))
    return stride


def _wrapped(position: Dim, extent: Dim) -> Dim:
    return position + extent * dims.is_negative(position)


def _clamped(position: Dim, low: Dim, high: Dim) -> Dim:
    return dims.minimum(dims.maximum(position, low), high)


@lowers("StridedSlice")
def strided_slice(b: TfBuilder, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    stride = resolve_stride(b, x.shape, begin, end, strides)
    return b.reshape(b.slice(x, stride.start, stride.counts, stride.step), stride.shape)


def _spread(b: TfBuilder, part: Value, stride: Stride, shape: Shape) -> Value:
    """Zeros of `shape`, with `part` where the slice would take it from."""
    backwards = [axis for axis, step in enumerate(stride.step) if step < 0]
    low = [a + min(step, 0) * (n - 1) for a, step, n in zip(stride.start, stride.step, stride.counts)]
    return b.pad(flipped(b, b.reshape(part, stride.counts), backwards), low, shape, 0, map(abs, stride.step))


@lowers("StridedSliceGrad")
@shaped_by(sized_by(0))
def strided_slice_grad(b: TfBuilder, sizes: Value, begin: Value, end: Value, strides: Value, dy: Value) -> Value:
    shape = as_shape(b, sizes)
    stride = resolve_stride(b, shape, begin, end, strides)
    return _spread(b, b.require_shape(dy, stride.shape), stride, shape)


def overwritten(b: TfBuilder, x: Value, part: Value, start: Sequence[Dim], step: Sequence[int] = ()) -> Value:
    """`x` with `part` where a slice would take it from. It is a scatter, so a loop does it in place."""
    step = step or (1,) * x.rank
    depth = max((axis + 1 for axis in range(x.rank) if part.shape[axis] != x.shape[axis] or step[axis] != 1), default=0)
    if not depth:
        return part
    outer, rows = part.shape[:depth], b.dims(0)
    for axis in range(depth):
        rows = b.add(b.mul(rows, x.shape[axis]), b.add(b.mul(b.iota(outer, axis), step[axis]), start[axis]))
    return b.reshape(b.scatter(merged_rows(b, x, depth), flattened(b, rows), merged_rows(b, part, depth)), x.shape)


@lowers("TensorStridedSliceUpdate", in_place=False)
def strided_slice_update(
    b: TfBuilder, x: Value, begin: Value, end: Value, strides: Value, new: Value, *, in_place: bool = True
) -> Value:
    """A selection touches all of `x`, but unlike a scatter it fuses, fills vectors and keeps a batch's rows apart."""
    stride = resolve_stride(b, x.shape, begin, end, strides)
    new = b.require_shape(b.broadcast(new, b.broadcast_shapes(new.shape, tuple(stride.shape))), stride.shape)
    if in_place:
        return overwritten(b, x, b.reshape(new, stride.counts), stride.start, stride.step)
    covered = _spread(b, b.broadcast(b.constant(True), stride.shape), stride, x.shape)
    return b.select(covered, _spread(b, new, stride, x.shape), x)


def _pieces(b: TfBuilder, x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    return [b.slice_axis(x, axis, start, size) for start, size in zip(b.offsets(sizes), sizes)]


@lowers("Split")
def split(b: TfBuilder, dimension: Value, x: Value, *, num_split: int) -> list[Value]:
    axis = as_axis(b, dimension, x.rank)
    extent = x.shape[axis]
    uneven = ("Number of ways to split should evenly divide the split dimension, but got split_dim ", axis)
    b.require_zero(extent % num_split, *uneven, " (size = ", extent, f") and num_split {num_split}")
    return _pieces(b, x, axis, [extent // num_split] * num_split)


@lowers("SplitV")
def split_v(b: TfBuilder, x: Value, size_splits: Value, dimension: Value, *, num_split: int) -> list[Value]:
    axis = as_axis(b, dimension, x.rank)
    extent, asked = x.shape[axis], b.as_dims(b.require_shape(size_splits, (num_split,)))
    inferred = [1 - dims.nonzero(size + 1) for size in asked]
    b.require_le(dims.total(inferred), 1, "There can only be one -1 in the input.")
    rest = b.abbreviate(extent - dims.total(asked))
    sizes = [b.require_extent(size + flag * rest) for size, flag in zip(asked, inferred)]
    b.require_equal(dims.total(sizes), extent, "The split sizes ", tuple(asked), " must add up to ", extent)
    return _pieces(b, x, axis, sizes)


@shapes_of("Split")
def _split_shapes(b: TfBuilder, axis: Value, x: Value, *, num_split: int) -> list[PartialShape]:
    return [of_rank(x.rank)] * num_split


@shapes_of("SplitV")
def _split_unevenly_shapes(b: TfBuilder, x: Value, sizes: Value, axis: Value, *, num_split: int) -> list[PartialShape]:
    return _split_shapes(b, axis, x, num_split=num_split)


@lowers("Unpack")
def unpack(b: TfBuilder, x: Value, *, num: int, axis: int) -> list[Value]:
    axis = normal_axis(axis, x.rank)
    x = b.require_shape(x, replaced((DYNAMIC,) * x.rank, axis, num))
    return [take(b, x, axis, position) for position in range(num)]


@lowers("ReverseV2")
@shaped_by(like_first)
def reverse_v2(b: TfBuilder, x: Value, axes: Value) -> Value:
    chosen = [normal_axis(axis, x.rank) for axis in b.as_ints(axes)]
    require(len(set(chosen)) == len(chosen), f"an axis is specified more than once in {chosen}")
    return flipped(b, x, chosen)


@lowers("Reverse")
def reverse(b: TfBuilder, x: Value, flags: Value) -> Value:
    chosen = b.as_ints(flags)
    return flipped(b, b.require_rank(x, len(chosen)), (axis for axis, flag in enumerate(chosen) if flag))
