"""StableHLO's ops that make tensors, and rearrange them."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim.idioms import flipped, replaced, size_of
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.prim.scalars import ADD, MAX, MIN
from graphkiln.dialects.prim.views import BROADCAST, RESHAPE
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.common import as_scalar
from graphkiln.dialects.tf.ops.xla import slices
from graphkiln.dialects.tf.ops.xla.rules import stablehlo
from graphkiln.ir import dims
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim, Shape
from graphkiln.ir.types import I32, DType


@stablehlo("constant")
def constant(b: TfBuilder, *, value: Array, shape: Shape) -> Value:
    return b.broadcast(b.constant(value), shape)


@stablehlo("iota")
@stablehlo("dynamic_iota", fed="shape")
def iota(b: TfBuilder, *, shape: Shape, iota_dimension: int, dtype: DType) -> Value:
    counted = b.iota(map(b.require_extent, shape), iota_dimension, dtype if dtype.is_integer else I32)
    return b.cast(counted, dtype)


@stablehlo("get_dimension_size")
def extent(b: TfBuilder, x: Value, *, dimension: int) -> Value:
    return b.dims(x.shape[dimension], I32)


@stablehlo("reshape")
@stablehlo("dynamic_reshape", fed="shape")
def reshape(b: TfBuilder, x: Value, *, shape: Shape) -> Value:
    shape = tuple(map(b.require_extent, shape))
    b.require_equal(size_of(x), dims.product(shape), "cannot reshape ", x.shape, " to ", shape)
    return b.reshape(x, shape)


@stablehlo("transpose")
def transpose(b: TfBuilder, x: Value, *, permutation: Sequence[int]) -> Value:
    return arranged(b, x, range(x.rank), permutation)


@stablehlo("reverse")
def reverse(b: TfBuilder, x: Value, *, dimensions: Sequence[int]) -> Value:
    return flipped(b, x, dimensions)


def arranged(b: TfBuilder, x: Value, labels: Sequence[object], wanted: Sequence[object]) -> Value:
    """`x`, whose axes have these labels, with the `wanted` ones. Those that come or go have an extent of 1."""
    require(len(set(labels)) == len(labels) == x.rank, f"the dimension numbers do not fit a tensor of rank {x.rank}")
    x = b.require_shape(x, [DYNAMIC if label in wanted else 1 for label in labels])
    extents, kept = dict(zip(labels, x.shape)), [label for label in labels if label in wanted]
    order = [label for label in wanted if label in kept]
    if [label for label in order if extents[label] != 1] != [label for label in kept if extents[label] != 1]:
        x = b.transpose(b.reshape(x, (extents[label] for label in kept)), map(kept.index, order))
    return b.reshape(x, (extents.get(label, 1) for label in wanted))


def before_unit_axes(x: Value) -> Value | None:
    """The batch of matrices to which `x` only adds axes of extent 1.

    `jax.nn.dot_product_attention` adds them around its softmax, which must do without them to be recognised.
    """
    source = view.operands[0] if (view := x.defined_by(RESHAPE)) else x
    is_alike = [n for n in source.shape if n != 1] == [n for n in x.shape if n != 1]
    return source if is_alike and 2 < source.rank < x.rank else None


def with_unit_axes_of(b: TfBuilder, x: Value, shape: Shape) -> Value:
    """`x` in a shape that differs only by axes of extent 1. A broadcast stays one."""
    source = view.operands[0] if (view := x.defined_by(BROADCAST)) else x
    extents = (old for old, new in zip((1,) * (x.rank - source.rank) + source.shape, x.shape) if new != 1)
    return b.broadcast(b.reshape(source, [1 if n == 1 else next(extents) for n in shape]), shape)


@stablehlo("broadcast_in_dim")
@stablehlo("dynamic_broadcast_in_dim", fed="shape")
def broadcast(b: TfBuilder, x: Value, *, shape: Shape, broadcast_dimensions: Sequence[int]) -> Value:
    shape = tuple(map(b.require_extent, shape))
    x = arranged(b, x, broadcast_dimensions, range(min(broadcast_dimensions, default=len(shape)), len(shape)))
    for old, new in zip(reversed(x.shape), reversed(shape)):
        b.require_zero(dims.nonzero(old - new) * dims.nonzero(old - 1), "cannot broadcast ", x.shape, " to ", shape)
    return b.broadcast(x, shape)


@lowers("XlaBroadcastHelper")
def broadcast_helper(b: TfBuilder, x: Value, y: Value, axes: Value) -> list[Value]:
    """Gives the operand of lower rank the other's, with its own axes at `axes`."""
    places, rank = b.as_ints(axes), max(x.rank, y.rank)
    return [arranged(b, z, places, range(rank)) if places and z.rank < rank else z for z in (x, y)]


@stablehlo("concatenate")
def concatenate(b: TfBuilder, *parts: Value, dimension: int) -> Value:
    return b.concat([b.require_shape(x, replaced(parts[0].shape, dimension, DYNAMIC)) for x in parts], dimension)


@stablehlo("slice")
def slice_(
    b: TfBuilder, x: Value, *, start_indices: Sequence[Dim], limit_indices: Sequence[Dim], strides: Shape
) -> Value:
    spans = [b.require_extent(limit - start) for start, limit in zip(start_indices, limit_indices)]
    for stride in strides:
        b.require_le(1, stride, "a stride must be positive, got ", stride)
    starts = slices.fitting_starts(b, x.shape, start_indices, spans)
    return b.slice(x, starts, map(dims.ceildiv, spans, strides), strides)


@stablehlo("real_dynamic_slice")
def real_dynamic_slice(b: TfBuilder, x: Value, starts: Value, limits: Value, strides: Value) -> Value:
    """JAX also spells a dynamic slice of symbolic size in this way, as `start = clamp(...)` and `start + size`."""
    total, steps = limits.defined_by(ADD), tuple(b.as_dims(strides))
    if total is None or total.operands[0] is not starts or set(steps) != {1}:
        return slice_(b, x, start_indices=b.as_dims(starts), limit_indices=b.as_dims(limits), strides=steps)
    sizes = [b.require_extent(size) for size in b.as_dims(total.operands[1])]
    room = b.sub(b.dims(x.shape, starts.dtype), total.operands[1])
    if (high := starts.defined_by(MIN)) and high.operands[1] is room and (low := high.operands[0].defined_by(MAX)):
        starts = low.operands[0] if low.operands[1] is b.constant([0] * x.rank, starts.dtype) else starts
    return b.slice(x, slices.fitting_starts(b, x.shape, b.as_dims(starts), sizes), sizes)


@stablehlo("dynamic_slice")
def dynamic_slice(b: TfBuilder, x: Value, *starts: Value, slice_sizes: Sequence[Dim]) -> Value:
    return slices.dynamic_slice(b, x, starts, slice_sizes)


@stablehlo("dynamic_update_slice")
def dynamic_update_slice(b: TfBuilder, x: Value, update: Value, *starts: Value) -> Value:
    return slices.dynamic_update_slice(b, x, update, starts)


def spread_extent(extent: Dim, step: int) -> Dim:
    """From the first element to the last, when they are `step` apart."""
    return dims.maximum((extent - 1) * step + 1, 0)


@stablehlo("pad")
@stablehlo("dynamic_pad", fed="edge_padding_low edge_padding_high interior_padding")
def pad(
    b: TfBuilder, x: Value, fill: Value,
    *, edge_padding_low: Sequence[Dim], edge_padding_high: Sequence[Dim], interior_padding: Sequence[int],
) -> Value:  # fmt: skip
    steps = [gap + 1 for gap in interior_padding]
    axes = zip(x.shape, steps, edge_padding_low, edge_padding_high)
    shape = [b.require_extent(low + spread_extent(extent, step) + high) for extent, step, low, high in axes]
    return b.pad(x, edge_padding_low, shape, fill, steps)


@lowers("XlaPad")
def xla_pad(b: TfBuilder, x: Value, fill: Value, low: Value, high: Value, gaps: Value) -> Value:
    before, after = (b.as_dims(b.require_shape(edge, (x.rank,))) for edge in (low, high))
    fill = as_scalar(b, fill, "padding_value")
    return pad(b, x, fill, edge_padding_low=before, edge_padding_high=after, interior_padding=b.as_ints(gaps))
