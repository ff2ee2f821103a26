"""Ops that make a larger tensor out of whole ones: concatenation, padding and tiling."""

from __future__ import annotations

from graphkiln.dialects.prim.idioms import replaced, stack
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import is_ranked, of_first_rank, of_rank, shaped_by, shapes_of
from graphkiln.dialects.tf.ops.common import as_axis, as_scalar, as_shape, normal_axis, zeros_like
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim


@lowers("Pack")
def pack(b: TfBuilder, parts: list[Value], *, axis: int) -> Value:
    parts = b.require_same_shape(parts)
    return stack(b, parts, normal_axis(axis, parts[0].rank + 1))


def _joined(b: TfBuilder, parts: list[Value], axis: int) -> Value:
    shape = parts[0].shape
    for part in parts[1:]:
        clash = ("Dimensions of inputs should match: ", parts[0].shape, " vs. ", part.shape)
        shape = tuple(
            m if i == axis else b.require_equal(m, n, *clash) for i, (m, n) in enumerate(zip(shape, part.shape))
        )
    return b.concat([b.require_shape(part, replaced(shape, axis, DYNAMIC)) for part in parts], axis)


@lowers("ConcatV2")
def concat_v2(b: TfBuilder, parts: list[Value], dimension: Value) -> Value:
    rank = next((part for part in parts if part.tensor_type.shape is not None), parts[0]).rank
    require(rank > 0, "Can't concatenate scalars (use tf.stack instead)")
    axis = as_axis(b, dimension, rank)
    return _joined(b, [b.require_rank(part, rank) for part in parts], axis)


@shapes_of("ConcatV2")
def _concat_v2_shape(b: TfBuilder, parts: list[Value], axis: Value) -> PartialShape:
    return of_rank(next(filter(is_ranked, parts), parts[0]).rank)


@lowers("Concat")
def concat(b: TfBuilder, dimension: Value, parts: list[Value]) -> Value:
    return concat_v2(b, parts, dimension)


@lowers("ParallelConcat")
def parallel_concat(b: TfBuilder, parts: list[Value]) -> Value:
    return concat_v2(b, parts, b.dims(0))


@lowers("ConcatOffset")
def concat_offset(b: TfBuilder, dimension: Value, sizes: list[Value]) -> list[Value]:
    shapes = [b.as_dims(x) for x in b.require_same_shape(sizes)]
    axis = as_axis(b, dimension, len(shapes[0]))
    for shape in shapes:
        for m, n in zip(replaced(shape, axis), replaced(shapes[0], axis)):
            b.require_equal(m, n)
    starts = b.offsets([shape[axis] for shape in shapes])
    return [b.dims(replaced([0] * len(shapes[0]), axis, start), sizes[0].dtype) for start in starts]


def padding_pairs(b: TfBuilder, paddings: Value) -> list[tuple[Dim, Dim]]:
    """The amounts before and after each axis."""
    amounts = b.as_dims(b.require_shape(paddings, (DYNAMIC, 2), "paddings must be a matrix with 2 columns"))
    amounts = [b.require_extent(amount, "Paddings must be non-negative: ", amount) for amount in amounts]
    return list(zip(amounts[::2], amounts[1::2]))


@lowers("Pad", "PadV2")
@shaped_by(of_first_rank)
def pad(b: TfBuilder, x: Value, paddings: Value, fill: Value | None = None) -> Value:
    pairs = padding_pairs(b, paddings)
    x = b.require_rank(x, len(pairs))
    shape = [before + extent + after for extent, (before, after) in zip(x.shape, pairs)]
    fill = zeros_like(b, x, ()) if fill is None else as_scalar(b, fill, "constant_values")
    return b.pad(x, (before for before, _ in pairs), shape, fill)


def _require_reflectable(b: TfBuilder, amounts: tuple[Dim, Dim], extent: Dim, skipped: int) -> None:
    limit = "less than" if skipped else "no greater than"
    for amount in amounts:
        b.require_le(
            amount, extent - skipped, f"paddings must be {limit} the dimension size: ", amounts, " and ", extent
        )


@lowers("MirrorPad")
@shaped_by(of_first_rank)
def mirror_pad(b: TfBuilder, x: Value, paddings: Value, *, mode: str) -> Value:
    pairs, skipped = padding_pairs(b, paddings), int(mode == "REFLECT")
    x = b.require_rank(x, len(pairs))
    for axis, (before, after) in enumerate(pairs):
        _require_reflectable(b, (before, after), x.shape[axis], skipped)
        if (before, after) != (0, 0):
            head = b.slice_axis(x, axis, before - 1 + skipped, before, -1)
            x = b.concat([head, x, b.slice_axis(x, axis, x.shape[axis] - 1 - skipped, after, -1)], axis)
    return x


@lowers("MirrorPadGrad")
def mirror_pad_grad(b: TfBuilder, dy: Value, paddings: Value, *, mode: str) -> Value:
    pairs, skipped = padding_pairs(b, paddings), int(mode == "REFLECT")
    dy = b.require_rank(dy, len(pairs))
    for axis, (before, after) in enumerate(pairs):
        if (before, after) != (0, 0):
            extent = b.require_extent(dy.shape[axis] - before - after)
            _require_reflectable(b, (before, after), extent, skipped)
            total = b.slice_axis(dy, axis, before, extent)
            for last, count, target in ((before, before, skipped), (dy.shape[axis], after, extent - skipped - after)):
                folded = b.slice_axis(dy, axis, last - 1, count, -1)
                total = b.add(total, b.pad(folded, replaced((0,) * dy.rank, axis, target), total.shape))
            dy = total
    return dy


@lowers("Tile")
@shaped_by(of_first_rank)
def tile(b: TfBuilder, x: Value, multiples: Value) -> Value:
    counts = as_shape(b, multiples)
    x = b.require_rank(x, len(counts))
    if all(count == 1 or extent == 1 for count, extent in zip(counts, x.shape)):
        return b.broadcast(x, (count * extent for count, extent in zip(counts, x.shape)))
    spaced = b.reshape(x, (n for extent in x.shape for n in (1, extent)))
    repeated = b.broadcast(spaced, (n for pair in zip(counts, x.shape) for n in pair))
    return b.reshape(repeated, (count * extent for count, extent in zip(counts, x.shape)))


@lowers("TileGrad")
def tile_grad(b: TfBuilder, dy: Value, multiples: Value) -> Value:
    counts = as_shape(b, multiples)
    spaced = [
        n for count, extent in zip(counts, b.require_rank(dy, len(counts)).shape) for n in (count, extent // count)
    ]
    whole = b.require_shape(dy, [count * extent for count, extent in zip(counts, spaced[1::2])])
    return b.reduce(b.reshape(whole, spaced), range(0, len(spaced), 2))
