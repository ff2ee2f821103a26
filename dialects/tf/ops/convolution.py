"""Convolutions of two and three dimensions, depthwise ones, and their gradients."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.kinds import resolved_attrs
from graphkiln.dialects.tf.lowering import TfBuilder, lowers
from graphkiln.dialects.tf.ops.common import as_shape, flipped, replaced
from graphkiln.dialects.tf.ops.layouts import Layout, Sweep, sweep
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.errors import UnimplementedError


def _sweep(b: TfBuilder, layout: Layout, image: Shape, kernel: Shape) -> Sweep:
    """The geometry that the attributes of the op being lowered give a channels-last image."""
    attrs = resolved_attrs(b.op)
    strides = layout.spatial(attrs["strides"], "strides")
    dilations = layout.spatial(attrs["dilations"], "dilations")
    explicit = layout.explicit(attrs.get("explicit_paddings", ()))
    return sweep(b, image[1:-1], kernel[:-2], strides, attrs["padding"], dilations, explicit)


def _group_count(b: TfBuilder, depth: Dim, kernel: Shape) -> int:
    per_group, filters = kernel[-2:]
    b.require_le(1, per_group, "filter depth must be strictly positive, got ", per_group)
    b.require_zero(
        depth % per_group, "input depth must be evenly divisible by filter depth: ", depth, " vs ", per_group
    )
    groups = depth // per_group
    if not isinstance(groups, int):
        hint = "a grouped convolution needs a known number of channels; give the inputs' shapes with `shapes=`"
        b.require_zero(depth - per_group, hint, error=UnimplementedError)
        return 1
    require(groups > 0, "the input of a convolution must have at least one channel")
    b.require_zero(
        filters % groups, "output depth must be evenly divisible by number of groups: ", filters, f" vs {groups}"
    )
    return groups


def _as_grouped(b: TfBuilder, depth: Dim, kernel: Shape, *, depthwise: bool) -> tuple[Shape, int]:
    """The filter's shape as `prim.conv` takes it, and the number of groups."""
    if not depthwise:
        return kernel, _group_count(b, depth, kernel)
    depth = b.require_equal(depth, kernel[-2], "input and filter must have the same depth: ", depth, " vs ", kernel[-2])
    if not isinstance(depth, int):
        raise UnimplementedError("a depthwise convolution needs a known number of channels")
    return (*kernel[:-2], 1, depth * kernel[-1]), depth


def _convolve(b: TfBuilder, x: Value, w: Value, path: Sweep, groups: int) -> Value:
    x = b.require_shape(x, replaced(x.shape, -1, w.shape[-2] * groups))
    return b.conv(x, w, strides=path.strides, dilations=path.dilations, low=path.low, size=path.size, groups=groups)


@lowers("Conv2D", "Conv3D", depthwise=False)
@lowers("DepthwiseConv2dNative", depthwise=True)
def convolution(b: TfBuilder, x: Value, w: Value, *, data_format: str, depthwise: bool) -> Value:
    layout = Layout.of(data_format)
    w = b.require_rank(w, layout.rank, what="filter")
    x = layout.enter(b, x)
    if depthwise and not isinstance(x.shape[-1], int) and not isinstance(w.shape[-2], int):
        b.static_shape(w)
    kernel, groups = _as_grouped(b, x.shape[-1], w.shape, depthwise=depthwise)
    return layout.leave(b, _convolve(b, x, b.reshape(w, kernel), _sweep(b, layout, x.shape, kernel), groups))


def _gradient_of(b: TfBuilder, layout: Layout, dy: Value, batch: Dim, path: Sweep, filters: Dim) -> Value:
    dy, expected = layout.enter(b, dy, "out_backprop"), (batch, *path.size, filters)
    return b.require_shape(dy, expected, "Size of out_backprop doesn't match computed: ", dy.shape, " vs ", expected)


@lowers("Conv2DBackpropInput", "Conv3DBackpropInputV2", depthwise=False)
@lowers("DepthwiseConv2dNativeBackpropInput", depthwise=True)
def backprop_input(b: TfBuilder, sizes: Value, w: Value, dy: Value, *, data_format: str, depthwise: bool) -> Value:
    """Convolves the gradient, spread out by the strides, with the filter flipped and transposed."""
    layout = Layout.of(data_format)
    w = b.require_rank(w, layout.rank, what="filter")
    if depthwise and not isinstance(w.shape[-2], int):
        b.static_shape(w)
    image = as_shape(b, sizes)
    if len(image) == layout.rank - 2:
        image = (layout.enter(b, dy).shape[0], *image, w.shape[-2])
    else:
        image = layout.reorder(image, "input_sizes")
    kernel, groups = _as_grouped(b, image[-1], w.shape, depthwise=depthwise)
    path = _sweep(b, layout, image, kernel)
    dy = _gradient_of(b, layout, dy, image[0], path, kernel[-1])
    *window, per_group, filters = kernel
    count = len(window)
    w = b.reshape(flipped(b, w, range(count)), (*window, per_group, groups, filters // groups))
    w = b.transpose(w, (*range(count), count + 2, count + 1, count))
    w = b.reshape(w, (*window, filters // groups, groups * per_group))
    spread_shape = (image[0], *(n * stride for n, stride in zip(path.size, path.strides)), filters)
    spread = b.pad(dy, (0,) * dy.rank, spread_shape, 0, (1, *path.strides, 1))
    low = tuple((taps - 1) * dilation - before for taps, dilation, before in zip(window, path.dilations, path.low))
    backwards = Sweep(path.window, (1,) * count, path.dilations, low, image[1:-1])
    return layout.leave(b, _convolve(b, spread, w, backwards, groups))


@lowers("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", depthwise=False)
@lowers("DepthwiseConv2dNativeBackpropFilter", depthwise=True)
def backprop_filter(b: TfBuilder, x: Value, sizes: Value, dy: Value, *, data_format: str, depthwise: bool) -> Value:
    """For each group, the product of its patches, transposed, with the gradient."""
    layout = Layout.of(data_format)
    declared = as_shape(b, b.require_shape(sizes, (layout.rank,)))
    x = layout.enter(b, x)
    if depthwise and not isinstance(x.shape[-1], int):
        declared = tuple(b.as_ints(sizes))
    kernel, groups = _as_grouped(b, x.shape[-1], declared, depthwise=depthwise)
    path = _sweep(b, layout, x.shape, kernel)
    dy = _gradient_of(b, layout, dy, x.shape[0], path, kernel[-1])
    *window, per_group, filters = kernel
    rows, taps = x.shape[0] * dims.product(path.size), dims.product(window)
    x = b.require_shape(x, replaced(x.shape, -1, groups * per_group))
    patches = b.reshape(image_patches(b, x, path), (rows, taps, groups, per_group))
    left = b.reshape(b.transpose(patches, (2, 1, 3, 0)), (groups, taps * per_group, rows))
    right = b.transpose(b.reshape(dy, (rows, groups, filters // groups)), (1, 0, 2))
    return b.reshape(b.transpose(b.matmul(left, right), (1, 0, 2)), declared)


def image_patches(b: TfBuilder, x: Value, path: Sweep, fill: float = 0) -> Value:
    """The windows of a channels-last image, as `[batch, *positions, *window, channels]`."""
    batch, channels = x.shape[0], x.shape[-1]
    cells = b.windows(
        x,
        (1, *path.window, channels),
        (1, *path.strides, 1),
        (1, *path.dilations, 1),
        (0, *path.low, 0),
        (batch, *path.size, 1),
        fill,
    )
    return b.reshape(cells, (batch, *path.size, *path.window, channels))


@lowers("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(
    b: TfBuilder, x: Value, *, ksizes: Sequence[int], strides: Sequence[int], padding: str, rates: Sequence[int] = ()
) -> Value:
    layout = Layout(len(ksizes), channels_first=False)
    x = layout.enter(b, x)
    window, dilations = layout.spatial(ksizes, "ksizes"), layout.spatial(rates, "rates") if rates else None
    path = sweep(b, x.shape[1:-1], window, layout.spatial(strides, "strides"), padding, dilations)
    return b.reshape(image_patches(b, x, path), (x.shape[0], *path.size, dims.product(window) * x.shape[-1]))
