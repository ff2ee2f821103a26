"""Convolutions of two and three dimensions, depthwise ones, and their gradients."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from graphkiln.dialects.tf.kinds import resolved_attrs
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.common import as_shape, flipped, replaced
from graphkiln.dialects.tf.ops.joining import mirror_pad
from graphkiln.dialects.tf.ops.layouts import Layout, Sweep, sweep
from graphkiln.dialects.tf.ops.resizing import resize_bilinear
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.types import I32

_FEW_CHANNELS = 16
_MOST_PHASES = 9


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


def _grouped_patches(b: TfBuilder, x: Value, path: Sweep, groups: Dim, per_group: Dim) -> Value:
    """For each group, a matrix with one row for each window."""
    rows, taps = x.shape[0] * dims.product(path.size), dims.product(path.window)
    patches = b.reshape(image_patches(b, x, path), (rows, taps, groups, per_group))
    return b.reshape(b.transpose(patches, (2, 0, 1, 3)), (groups, rows, taps * per_group))


def _by_group(b: TfBuilder, x: Value, groups: Dim) -> Value:
    """For each group, a matrix of its share of the last axis."""
    return b.transpose(b.reshape(x, (dims.product(x.shape[:-1]), groups, x.shape[-1] // groups)), (1, 0, 2))


def _convolve(b: TfBuilder, x: Value, w: Value, path: Sweep, groups: Dim) -> Value:
    """`prim.conv` needs a static number of groups. If only run time tells it, it is nearly always 1."""

    def static(count: int) -> list[Value]:
        image = b.require_shape(x, replaced(x.shape, -1, w.shape[-2] * count))
        geometry = {"strides": path.strides, "dilations": path.dilations}
        return [b.conv(image, w, low=path.low, size=path.size, groups=count, **geometry)]

    def general() -> list[Value]:
        products = b.matmul(_grouped_patches(b, x, path, groups, w.shape[-2]), _by_group(b, w, groups))
        return [b.reshape(b.transpose(products, (1, 0, 2)), (x.shape[0], *path.size, w.shape[-1]))]

    if isinstance(groups, int):
        return (static(groups) if groups else general())[0]
    return b.case(b.dims(dims.nonzero(groups - 1), I32), [lambda: static(1), general])[0]


@lowers("Conv2D", "Conv3D", depthwise=False)
@lowers("DepthwiseConv2dNative", depthwise=True)
def convolution(b: TfBuilder, x: Value, w: Value, *, data_format: str, depthwise: bool) -> Value:
    layout = Layout.of(data_format)
    x, w = layout.enter(b, x), b.require_rank(w, layout.rank, what="filter")
    kernel, groups = _as_grouped(b, x.shape[-1], w.shape, depthwise=depthwise)
    return layout.leave(b, _convolve(b, x, b.reshape(w, kernel), _sweep(b, layout, x.shape, kernel), groups))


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
    y = layout.leave(b, _convolve(b, x, w, path, _as_grouped(b, x.shape[-1], w.shape, depthwise=False)[1]))
    return b.reshape(y, batch + y.shape[1:])


@lowers("FusedPadConv2D")
def pad_then_convolve(
    b: TfBuilder, x: Value, paddings: Value, w: Value, *, mode: str, strides: Sequence[int], padding: str
) -> Value:
    x, w = mirror_pad(b, b.require_rank(x, 4), paddings, mode=mode), b.require_rank(w, 4, what="filter")
    path = sweep(b, x.shape[1:3], w.shape[:2], Layout.of("NHWC").spatial(strides, "strides"), padding)
    return _convolve(b, x, w, path, 1)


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


def input_gradient(b: TfBuilder, w: Value, dy: Value, path: Sweep, groups: Dim, image: Shape) -> Value:
    """Convolves the gradient, spread out by the strides, with the filter flipped and transposed."""
    *window, per_group, filters = w.shape
    count = len(window)
    is_plain = groups == 1 and set(path.dilations) == {1} and all(isinstance(taps, int) for taps in window)
    if is_plain and 1 < math.prod(path.strides) <= _MOST_PHASES and all(dims.known_le(0, low) for low in path.low):
        return _input_gradient_by_phase(b, w, dy, path, image)
    w = b.reshape(flipped(b, w, range(count)), (*window, per_group, groups, filters // groups))
    w = b.transpose(w, (*range(count), count + 2, count + 1, count))
    w = b.reshape(w, (*window, filters // groups, groups * per_group))
    spread_shape = (image[0], *(n * stride for n, stride in zip(path.size, path.strides)), filters)
    spread = b.pad(dy, (0,) * dy.rank, spread_shape, 0, (1, *path.strides, 1))
    low = tuple((taps - 1) * dilation - before for taps, dilation, before in zip(window, path.dilations, path.low))
    backwards = Sweep(path.window, (1,) * count, path.dilations, low, image[1:-1])
    return b.require_shape(_convolve(b, spread, w, backwards, groups), image)


def _input_gradient_by_phase(b: TfBuilder, w: Value, dy: Value, path: Sweep, image: Shape) -> Value:
    """Padded position `stride * q + r` is reached only by the taps `r, r + stride, ...`.

    So each phase `r` is a gradient of stride 1 with those taps, and none of the zeros between is multiplied.
    """
    batch, *extents, channels = image
    count, ones = len(extents), (1,) * len(extents)
    steps = [dims.ceildiv(low + extent, stride) for low, extent, stride in zip(path.low, extents, path.strides)]
    shape, phases = (batch, *steps, channels), []
    for phase in itertools.product(*map(range, path.strides)):
        taps = tuple(dims.ceildiv(k - r, stride) for k, r, stride in zip(w.shape, phase, path.strides))
        if 0 in taps:
            phases.append(b.full(shape, 0, dy.dtype))
        else:
            own = b.slice(w, (*phase, 0, 0), (*taps, *w.shape[-2:]), (*path.strides, 1, 1))
            phases.append(input_gradient(b, own, dy, Sweep(taps, ones, ones, (0,) * count, path.size), 1, shape))
    apart = b.reshape(b.concat(phases, count + 1), (batch, *steps, *path.strides, channels))
    woven = b.transpose(apart, (0, *(1 + axis + side for axis in range(count) for side in (0, count)), apart.rank - 1))
    padded = b.reshape(woven, (batch, *(n * stride for n, stride in zip(steps, path.strides)), channels))
    return b.slice(padded, (0, *path.low, 0), image)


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


def filter_gradient(b: TfBuilder, x: Value, dy: Value, path: Sweep, groups: Dim, kernel: Shape) -> Value:
    """For each group, the product of its patches, transposed, with the gradient."""
    patches = b.transpose(_grouped_patches(b, x, path, groups, kernel[-2]), (0, 2, 1))
    return b.reshape(b.transpose(b.matmul(patches, _by_group(b, dy, groups)), (1, 0, 2)), kernel)


def image_patches(b: TfBuilder, x: Value, path: Sweep, fill: float = 0) -> Value:
    """The windows of a channels-last image, as `[batch, *positions, *window, channels]`."""
    batch, channels = x.shape[0], x.shape[-1]
    shape = (batch, *path.size, *path.window, channels)
    if isinstance(channels, int) and 1 < channels < _FEW_CHANNELS and path.dilations[-1] == 1:
        # Pixels and channels as one axis make each row of a window one run, which fills more of a vector.
        lines = b.reshape(x, (*x.shape[:-2], x.shape[-2] * channels))
        window, strides, low = ((*items[:-1], items[-1] * channels) for items in (path.window, path.strides, path.low))
        cells = b.windows(
            lines, (1, *window), (1, *strides), (1, *path.dilations), (0, *low), (batch, *path.size), fill
        )
        return b.reshape(cells, shape)
    cells = b.windows(
        x,
        (1, *path.window, channels),
        (1, *path.strides, 1),
        (1, *path.dilations, 1),
        (0, *path.low, 0),
        (batch, *path.size, 1),
        fill,
    )
    return b.reshape(cells, shape)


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
