"""Ops that move blocks of an image between its spatial axes and its batch or its channels."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.arrays.joining import padding_pairs
from graphkiln.dialects.tf.ops.networks.layouts import Layout
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim


def _divided(b: TfBuilder, extent: Dim, block: Dim, what: str) -> Dim:
    b.require_le(1, block, "All values in block_shape must be positive, got ", block)
    b.require_zero(extent % block, f"{what} ", extent, " is not divisible by the block size ", block)
    return b.name_extent(extent // block)


def _block_and_margins(
    b: TfBuilder, x: Value, block_shape: Value, margins: Value
) -> tuple[list[Dim], Sequence[tuple[Dim, Dim]]]:
    block = [b.require_extent(size) for size in b.as_dims(b.require_rank(block_shape, 1, what="block_shape"))]
    require(x.rank > len(block), f"input rank should be >= {len(block) + 1} instead of {x.rank}")
    return block, padding_pairs(b, b.require_shape(margins, (len(block), 2)))


@lowers("SpaceToBatchND")
def space_to_batch_nd(b: TfBuilder, x: Value, block_shape: Value, paddings: Value) -> Value:
    block, pairs = _block_and_margins(b, x, block_shape, paddings)
    count = len(block)
    batch, rest = x.shape[0], x.shape[count + 1 :]
    padded = [before + extent + after for extent, (before, after) in zip(x.shape[1:], pairs)]
    outer = [_divided(b, extent, size, "the padded extent") for extent, size in zip(padded, block)]
    x = b.pad(x, (0, *(before for before, _ in pairs), *[0] * len(rest)), (batch, *padded, *rest))
    x = b.reshape(x, (batch, *(n for pair in zip(outer, block) for n in pair), *rest))
    x = b.transpose(x, (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, x.rank)))
    return b.reshape(x, (dims.product(block) * batch, *outer, *rest))


@lowers("BatchToSpaceND")
def batch_to_space_nd(b: TfBuilder, x: Value, block_shape: Value, crops: Value) -> Value:
    block, pairs = _block_and_margins(b, x, block_shape, crops)
    count = len(block)
    batch = _divided(b, x.shape[0], dims.product(block), "Input batch dimension")
    outer, rest = x.shape[1 : count + 1], x.shape[count + 1 :]
    x = b.reshape(x, (*block, batch, *outer, *rest))
    interleaved = (axis for i in range(count) for axis in (count + 1 + i, i))
    x = b.transpose(x, (count, *interleaved, *range(2 * count + 1, x.rank)))
    x = b.reshape(x, (batch, *(n * size for n, size in zip(outer, block)), *rest))
    for axis, (before, after) in enumerate(pairs, 1):
        x = b.slice_axis(x, axis, before, b.require_extent(x.shape[axis] - before - after, "the crops are too large"))
    return x


@lowers("SpaceToBatch")
def space_to_batch(b: TfBuilder, x: Value, paddings: Value, *, block_size: int) -> Value:
    return space_to_batch_nd(b, b.require_rank(x, 4), b.dims([block_size] * 2), paddings)


@lowers("BatchToSpace")
def batch_to_space(b: TfBuilder, x: Value, crops: Value, *, block_size: int) -> Value:
    return batch_to_space_nd(b, b.require_rank(x, 4), b.dims([block_size] * 2), crops)


@lowers("SpaceToDepth")
def space_to_depth(b: TfBuilder, x: Value, *, block_size: int, data_format: str) -> Value:
    layout = Layout.of(data_format)
    batch, height, width, depth = (x := layout.enter(b, x)).shape
    rows, columns = (_divided(b, extent, block_size, "the image's extent") for extent in (height, width))
    x = b.transpose(b.reshape(x, (batch, rows, block_size, columns, block_size, depth)), (0, 1, 3, 2, 4, 5))
    return layout.leave(b, b.reshape(x, (batch, rows, columns, block_size**2 * depth)))


@lowers("DepthToSpace")
def depth_to_space(b: TfBuilder, x: Value, *, block_size: int, data_format: str) -> Value:
    layout = Layout.of(data_format)
    batch, rows, columns, depth = (x := layout.enter(b, x)).shape
    depth = _divided(b, depth, block_size**2, "Input depth dimension")
    x = b.transpose(b.reshape(x, (batch, rows, columns, block_size, block_size, depth)), (0, 1, 3, 2, 4, 5))
    return layout.leave(b, b.reshape(x, (batch, rows * block_size, columns * block_size, depth)))
