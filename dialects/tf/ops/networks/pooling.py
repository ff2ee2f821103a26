"""Pooling, which reduces over sliding windows, and its gradients."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.convolving import Sweep, image_patches
from graphkiln.dialects.prim.idioms import along, first_extreme, flattened, size_of, widened
from graphkiln.dialects.prim.numerics import lowest
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.kinds import resolved_attrs
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import of_first_rank, shaped_by
from graphkiln.dialects.tf.ops.common import as_shape, least_finite
from graphkiln.dialects.tf.ops.networks.layouts import Layout, sweep
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Shape
from graphkiln.ir.types import I64, DType


def _pool_sweep(b: TfBuilder, layout: Layout, image: Shape, fed: Sequence[Value] = ()) -> Sweep:
    """The geometry over every axis of a channels-last image. The V2 ops are `fed` their window and strides."""
    attrs = resolved_attrs(b.op)
    ksize, strides = map(b.as_ints, fed) if fed else (attrs["ksize"], attrs["strides"])
    window, steps = layout.reorder(ksize, "ksize"), layout.reorder(strides, "strides")
    require(min(*window, *steps) > 0, f"ksize and strides must be positive, got {list(ksize)} and {list(strides)}")
    require(window[0] == steps[0] == 1, "Pooling is not yet supported on the batch dimension.")
    explicit = layout.explicit(attrs.get("explicit_paddings", ()))
    return sweep(b, image, window, steps, attrs["padding"], None, explicit and ((0, 0), *explicit, (0, 0)))


def _windows(b: TfBuilder, x: Value, path: Sweep, fill: float) -> Value:
    return b.windows(x, path.window, path.strides, path.dilations, path.low, path.size, fill)


@lowers("MaxPool", "MaxPoolV2", "MaxPool3D")
@shaped_by(of_first_rank)
def max_pool(b: TfBuilder, x: Value, *fed: Value, data_format: str) -> Value:
    """NaN is skipped, and a window with nothing else gives the least finite number."""
    layout = Layout.of(data_format)
    x = layout.enter(b, x)
    return layout.leave(b, _greatest(b, x, _pool_sweep(b, layout, x.shape, fed)))


def _greatest(b: TfBuilder, x: Value, path: Sweep) -> Value:
    least = least_finite(x.dtype)
    greatest = b.reduce(_windows(b, x, path, least), range(x.rank, 2 * x.rank), "max_number")
    return b.max(greatest, least) if x.dtype.is_float else greatest


def _cell_counts(b: TfBuilder, image: Shape, path: Sweep, dtype: DType) -> Value:
    """How many cells of each window are inside the image, shaped to broadcast against the result."""
    counts = b.constant(1, I64)
    for axis, (extent, taps, stride, low, size) in enumerate(
        zip(image, path.window, path.strides, path.low, path.size)
    ):
        if taps == 1 or (low == 0 and dims.known_le((size - 1) * stride + taps, extent)):
            counts = b.mul(counts, taps)
        else:
            start = b.sub(b.mul(b.iota((size,)), stride), low)
            inside = b.sub(b.min(b.add(start, taps), extent), b.max(start, 0))
            counts = b.mul(counts, along(b, inside, axis, len(image)))
    return b.cast(counts, dtype)


@lowers("AvgPool", "AvgPool3D")
def avg_pool(b: TfBuilder, x: Value, *, data_format: str) -> Value:
    layout = Layout.of(data_format)
    wide = widened(b, layout.enter(b, x))
    path = _pool_sweep(b, layout, wide.shape)
    total = b.reduce(_windows(b, wide, path, 0), range(wide.rank, 2 * wide.rank))
    return layout.leave(b, b.cast(b.div(total, _cell_counts(b, wide.shape, path, wide.dtype)), x.dtype))


@lowers("AvgPoolGrad", "AvgPool3DGrad")
def avg_pool_grad(b: TfBuilder, sizes: Value, dy: Value, *, data_format: str) -> Value:
    """Each cell sums the shares of the windows that cover it."""
    layout = Layout.of(data_format)
    image = layout.reorder(as_shape(b, b.require_shape(sizes, (layout.rank,))), "orig_input_shape")
    path = _pool_sweep(b, layout, image)
    shares = widened(b, b.require_shape(layout.enter(b, dy), path.size))
    shares = b.div(shares, _cell_counts(b, image, path, shares.dtype))
    ones = (1,) * layout.rank
    spread = b.pad(shares, (0,) * layout.rank, (n * s for n, s in zip(path.size, path.strides)), 0, path.strides)
    low = tuple(taps - 1 - before for taps, before in zip(path.window, path.low))
    covering = _windows(b, spread, Sweep(path.window, ones, ones, low, image), 0)
    return layout.leave(b, b.cast(b.reduce(covering, range(layout.rank, 2 * layout.rank)), dy.dtype))


def winners(b: TfBuilder, x: Value, path: Sweep) -> Value:
    """The flat position in `x` of the first greatest cell of each window."""
    cells = b.reshape(_windows(b, x, path, lowest(x.dtype)), (*path.size, dims.product(path.window)))
    tap = first_extreme(b, cells, x.rank, "max_number", I64)
    position = b.constant(0, I64)
    for axis, extent in enumerate(x.shape):
        offset = b.apply(scalars.FLOOR_DIV, tap, dims.product(path.window[axis + 1 :]))
        start = b.sub(b.mul(b.iota(path.size, axis), path.strides[axis]), path.low[axis])
        if path.window[axis] != 1:  # padding ties with a window of -inf, and then stands for the nearest cell
            start = b.clamp(b.add(start, b.apply(scalars.FLOOR_MOD, offset, path.window[axis])), 0, extent - 1)
        position = b.add(b.mul(position, extent), start)
    return position


def routed(b: TfBuilder, image: Shape, positions: Value, dy: Value) -> Value:
    """Zeros of shape `image`, with each gradient added at its flat position."""
    zeros = b.full((dims.product(image),), 0, dy.dtype)
    return b.reshape(b.scatter(zeros, flattened(b, positions), flattened(b, dy), "add"), image)


@lowers("MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad")
def max_pool_grad(b: TfBuilder, x: Value, y: Value, dy: Value, *fed: Value, data_format: str) -> Value:
    layout = Layout.of(data_format)
    x = layout.enter(b, x)
    path = _pool_sweep(b, layout, x.shape, fed)
    b.require_shape(layout.enter(b, y), path.size)
    return layout.leave(b, routed(b, x.shape, winners(b, x, path), b.require_shape(layout.enter(b, dy), path.size)))


@lowers("MaxPoolGradGrad", "MaxPoolGradGradV2", "MaxPool3DGradGrad")
def max_pool_grad_grad(b: TfBuilder, x: Value, y: Value, ddx: Value, *fed: Value, data_format: str) -> Value:
    layout = Layout.of(data_format)
    x, ddx = b.require_same_shape([layout.enter(b, x), layout.enter(b, ddx)])
    return layout.leave(b, b.gather(flattened(b, ddx), winners(b, x, _pool_sweep(b, layout, x.shape, fed))))


def _batch_offsets(b: TfBuilder, x: Value) -> Value:
    return b.mul(b.iota((x.shape[0], 1, 1, 1)), dims.product(x.shape[1:]))


@lowers("MaxPoolWithArgmax")
def max_pool_with_argmax(b: TfBuilder, x: Value, *, Targmax: DType, include_batch_in_index: bool) -> list[Value]:
    x = b.require_rank(x, 4)
    path = _pool_sweep(b, Layout.of("NHWC"), x.shape)
    positions = winners(b, x, path)
    positions = positions if include_batch_in_index else b.sub(positions, _batch_offsets(b, x))
    return [_greatest(b, x, path), b.cast(positions, Targmax)]


@lowers("MaxPoolGradWithArgmax", is_second=False)
@lowers("MaxPoolGradGradWithArgmax", is_second=True)
def max_pool_grad_with_argmax(
    b: TfBuilder, x: Value, dy: Value, argmax: Value, *, include_batch_in_index: bool, is_second: bool
) -> Value:
    x = b.require_rank(x, 4)
    size = _pool_sweep(b, Layout.of("NHWC"), x.shape).size
    positions = b.cast(b.require_shape(argmax, size), I64)
    positions = positions if include_batch_in_index else b.add(positions, _batch_offsets(b, x))
    b.check(b.and_(b.le(0, positions), b.lt(positions, size_of(x))), "Invalid output gradient index: ", positions)
    if is_second:
        return b.gather(flattened(b, b.require_shape(dy, x.shape)), positions)
    return routed(b, x.shape, positions, b.require_shape(dy, size))


def _dilated(b: TfBuilder, x: Value, w: Value) -> tuple[Value, Value, Sweep, Value]:
    """The checked operands, the geometry, and each window plus the filter, as `[batch, y, x, tap, channel]`."""
    layout, attrs = Layout.of("NHWC"), b.op.attrs
    x, w = layout.enter(b, x), b.require_rank(w, 3, what="filter")
    w = b.require_shape(w, (*w.shape[:2], x.shape[3]))
    strides, rates = (layout.spatial(attrs[name], name) for name in ("strides", "rates"))
    path = sweep(b, x.shape[1:3], w.shape[:2], strides, attrs["padding"], rates)
    inside = image_patches(b, b.broadcast(b.constant(True), x.shape), path)
    sums = b.select(inside, b.add(image_patches(b, x, path), w), lowest(x.dtype))
    return x, w, path, b.reshape(sums, (*sums.shape[:3], dims.product(path.window), x.shape[3]))


@lowers("Dilation2D")
def dilation(b: TfBuilder, x: Value, w: Value) -> Value:
    return b.max(b.reduce(_dilated(b, x, w)[3], [3], "max_number"), least_finite(x.dtype))


@lowers("Dilation2DBackpropInput", for_filter=False)
@lowers("Dilation2DBackpropFilter", for_filter=True)
def dilation_grad(b: TfBuilder, x: Value, w: Value, dy: Value, *, for_filter: bool) -> Value:
    x, w, path, sums = _dilated(b, x, w)
    tap = first_extreme(b, sums, 3, "max_number", I64)
    place = tap if for_filter else b.iota(tap.shape)
    for axis, offset in enumerate(
        () if for_filter else (b.div(tap, w.shape[1]), b.apply(scalars.REM, tap, w.shape[1]))
    ):
        start = b.sub(b.mul(b.iota(tap.shape, axis + 1), path.strides[axis]), path.low[axis])
        cell = b.clamp(b.add(start, b.mul(offset, path.dilations[axis])), 0, x.shape[axis + 1] - 1)
        place = b.add(b.mul(place, x.shape[axis + 1]), cell)
    positions = b.add(b.mul(place, x.shape[3]), b.iota(tap.shape, 3))
    return routed(b, w.shape if for_filter else x.shape, positions, b.require_shape(dy, tap.shape))
