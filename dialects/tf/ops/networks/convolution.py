"""Convolutions of two and three dimensions, depthwise ones, and their gradients."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim.convolving import Sweep, convolve, filter_gradient, image_patches, input_gradient
from graphkiln.dialects.tf.kinds import resolved_attrs
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import of_rank, shapes_of
from graphkiln.dialects.tf.ops.arrays.joining import mirror_pad
from graphkiln.dialects.tf.ops.common import as_shape
from graphkiln.dialects.tf.ops.media.resizing import resize_bilinear
from graphkiln.dialects.tf.ops.networks.layouts import Layout, sweep
from graphkiln.ir import dims
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape


def _sweep(b: TfBuilder, layout: Layout, image: Shape, kernel: Shape) -> Sweep:
    """The geometry that the attributes of the op being lowered give a channels-last image."""
    attrs = resolved_attrs(b.op)
    strides = layout.spatial(attrs["strides"], "strides")
    dilations = layout.spatial(attrs["dilations"], "dilations")
    explicit = layout.explicit(attrs.get("explicit_paddings", ()))
    return sweep(b, image[1:-1], kernel[:-2], strides, attrs["padding"], dilations, explicit)


def _as_grouped(b: TfBuilder, depth: Dim, kernel: Shape, *, depthwise: bool) -> tuple[Shape, Dim]:
    """The filter's shape as `prim.conv` takes it, and the number of groups."""
    *window, per_group, filters = kernel
    if depthwise:
        clash = ("input and filter must have the same depth: ", depth, " vs ", per_group)
        depth = b.require_equal(depth, per_group, *clash)
        return (*window, 1, depth * filters), depth
    b.require_le(1, depth * per_group, "input and filter depth must be positive, got ", depth, " and ", per_group)
    b.require_zero(
        depth % per_group, "input depth must be evenly divisible by filter depth: ", depth, " vs ", per_group
    )
    groups = depth // per_group
    b.require_zero(
        filters % groups, "output depth must be evenly divisible by number of groups: ", filters, " vs ", groups
    )
    return kernel, groups


@lowers("Conv2D", "Conv3D", depthwise=False)
@lowers("DepthwiseConv2dNative", depthwise=True)
def convolution(b: TfBuilder, x: Value, w: Value, *, data_format: str, depthwise: bool) -> Value:
    layout = Layout.of(data_format)
    x, w = layout.enter(b, x), b.require_rank(w, layout.rank, what="filter")
    kernel, groups = _as_grouped(b, x.shape[-1], w.shape, depthwise=depthwise)
    return layout.leave(b, convolve(b, x, b.reshape(w, kernel), _sweep(b, layout, x.shape, kernel), groups))


@lowers("Conv")
def any_convolution(
    b: TfBuilder, x: Value, w: Value, *, strides: Sequence[int], padding: str, explicit_paddings: Sequence[int],
    data_format: str, dilations: Sequence[int], batch_dims: int,
) -> Value:  # fmt: skip
    """The batch may have any number of axes. The number of groups follows from the depths."""
    layout = Layout(b.require_rank(w, at_least=3, what="filter").rank, data_format == "CHANNELS_FIRST")
    batch = (x := b.require_rank(x, layout.rank - 1 + batch_dims)).shape[:batch_dims]
    x = layout.enter(b, b.reshape(x, (dims.product(batch), *x.shape[batch_dims:])))
    steps, rates = (
        layout.spatial(items or (1,) * layout.rank, "strides and dilations") for items in (strides, dilations)
    )
    path = sweep(b, x.shape[1:-1], w.shape[:-2], steps, padding, rates, layout.explicit(explicit_paddings))
    y = layout.leave(b, convolve(b, x, w, path, _as_grouped(b, x.shape[-1], w.shape, depthwise=False)[1]))
    return b.reshape(y, batch + y.shape[1:])


@lowers("FusedPadConv2D")
def pad_then_convolve(
    b: TfBuilder, x: Value, paddings: Value, w: Value, *, mode: str, strides: Sequence[int], padding: str
) -> Value:
    x, w = mirror_pad(b, b.require_rank(x, 4), paddings, mode=mode), b.require_rank(w, 4, what="filter")
    path = sweep(b, x.shape[1:3], w.shape[:2], Layout.of("NHWC").spatial(strides, "strides"), padding)
    return convolve(b, x, w, path, 1)


@lowers("FusedResizeAndPadConv2D")
def resize_then_convolve(
    b: TfBuilder, x: Value, size: Value, paddings: Value, w: Value,
    *, resize_align_corners: bool, mode: str, strides: Sequence[int], padding: str,
) -> Value:  # fmt: skip
    x = b.cast(resize_bilinear(b, x, size, align_corners=resize_align_corners, half_pixel_centers=False), w.dtype)
    return pad_then_convolve(b, x, paddings, w, mode=mode, strides=strides, padding=padding)


def _gradient_of(b: TfBuilder, layout: Layout, dy: Value, batch: Dim, path: Sweep, filters: Dim) -> Value:
    dy, expected = layout.enter(b, dy, "out_backprop"), (batch, *path.size, filters)
    return b.require_shape(dy, expected, "Size of out_backprop doesn't match computed: ", dy.shape, " vs ", expected)


@lowers("Conv2DBackpropInput", "Conv3DBackpropInputV2", depthwise=False)
@lowers("DepthwiseConv2dNativeBackpropInput", depthwise=True)
def backprop_input(b: TfBuilder, sizes: Value, w: Value, dy: Value, *, data_format: str, depthwise: bool) -> Value:
    layout = Layout.of(data_format)
    w = b.require_rank(w, layout.rank, what="filter")
    image = as_shape(b, sizes)
    if len(image) == layout.rank - 2:
        image = (layout.enter(b, dy).shape[0], *image, w.shape[-2])
    else:
        image = layout.reorder(image, "input_sizes")
    kernel, groups = _as_grouped(b, image[-1], w.shape, depthwise=depthwise)
    path = _sweep(b, layout, image, kernel)
    dy = _gradient_of(b, layout, dy, image[0], path, kernel[-1])
    return layout.leave(b, input_gradient(b, b.reshape(w, kernel), dy, path, groups, image))


@shapes_of("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def _backprop_input_shape(b: TfBuilder, *operands: Value, data_format: str) -> PartialShape:
    return of_rank(len(data_format))


@lowers("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", depthwise=False)
@lowers("DepthwiseConv2dNativeBackpropFilter", depthwise=True)
def backprop_filter(b: TfBuilder, x: Value, sizes: Value, dy: Value, *, data_format: str, depthwise: bool) -> Value:
    layout = Layout.of(data_format)
    declared = as_shape(b, b.require_shape(sizes, (layout.rank,)))
    x = layout.enter(b, x)
    kernel, groups = _as_grouped(b, x.shape[-1], declared, depthwise=depthwise)
    path = _sweep(b, layout, x.shape, kernel)
    dy = _gradient_of(b, layout, dy, x.shape[0], path, kernel[-1])
    return b.reshape(filter_gradient(b, x, dy, path, groups, kernel), declared)


@lowers("Conv2DBackpropInputV2", "Conv3DBackpropInput", for_filter=False)
@lowers("Conv2DBackpropFilterV2", "Conv3DBackpropFilter", for_filter=True)
def backprop_by_example(
    b: TfBuilder, x: Value, w: Value, dy: Value, *, for_filter: bool, data_format: str = "NDHWC"
) -> Value:
    """These take a tensor where the others take its shape."""
    if for_filter:
        return backprop_filter(b, x, b.dims(w.shape), dy, data_format=data_format, depthwise=False)
    return backprop_input(b, b.dims(x.shape), w, dy, data_format=data_format, depthwise=False)


@lowers("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(
    b: TfBuilder, x: Value, *, ksizes: Sequence[int], strides: Sequence[int], padding: str, rates: Sequence[int] = ()
) -> Value:
    layout = Layout(len(ksizes), channels_first=False)
    x = layout.enter(b, x)
    window, dilations = layout.spatial(ksizes, "ksizes"), layout.spatial(rates, "rates") if rates else None
    path = sweep(b, x.shape[1:-1], window, layout.spatial(strides, "strides"), padding, dilations)
    if layout.rank == 5 and padding == "SAME":  # for volumes, TensorFlow centres windows that leave cells over
        spare = (n - (count - 1) * s - k for n, count, s, k in zip(x.shape[1:], path.size, path.strides, window))
        path = path._replace(low=tuple(low - dims.maximum(cells, 0) // 2 for low, cells in zip(path.low, spare)))
    return b.reshape(image_patches(b, x, path), (x.shape[0], *path.size, dims.product(window) * x.shape[-1]))
