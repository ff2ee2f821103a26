"""Convolutions of channels-last images with any number of groups, their gradients, and their patches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.idioms import flipped, replaced
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.types import I32

_FEW_CHANNELS = 16
_MOST_PHASES = 9


class Sweep(NamedTuple):
    """How a window moves along each axis: the first starts at `-low`, and there are `size` of them."""

    window: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    low: Shape
    size: Shape


def unpadded_axes(x: Value, **attrs: Any) -> tuple[int, ...]:
    """The spatial axes along which no window of a convolution reaches into the padding."""
    axes = zip(x.shape[1:], *(attrs[name] for name in ("window", "strides", "dilations", "low", "size")))
    return tuple(
        axis
        for axis, (extent, taps, stride, dilation, low, size) in enumerate(axes)
        if low == 0 and dims.known_le((size - 1) * stride + (taps - 1) * dilation + 1, extent)
    )


def reads_padding(x: Value, window: Shape, **attrs: Any) -> bool:
    """Whether a window of a convolution may reach into the padding along any axis."""
    return len(unpadded_axes(x, window=window, **attrs)) < x.rank - 2


def padded_out(b: PrimBuilder, x: Value, window: Sequence[Dim], fill: int = 0, **attrs: Any) -> Value:
    """Exactly the part of the input, and of its padding, that the windows cover."""
    axes = zip(attrs["size"], attrs["strides"], window, attrs["dilations"])
    reach = [dims.maximum((n - 1) * stride + (k - 1) * dilation + 1, 0) for n, stride, k, dilation in axes]
    shape, channels = (x.shape[0], *reach, x.shape[-1]), x.shape[-1]
    if not any(attrs["low"]) and shape == x.shape:
        return x
    # Pixels and channels as one axis fill the vectors, however few the channels are.
    lines = b.reshape(x, (*x.shape[:-2], x.shape[-2] * channels))
    *low, left = attrs["low"]
    return b.reshape(b.pad(lines, (0, *low, left * channels), (*shape[:-2], shape[-2] * channels), fill), shape)


def image_patches(b: PrimBuilder, x: Value, path: Sweep, fill: float = 0) -> Value:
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


def _grouped_patches(b: PrimBuilder, x: Value, path: Sweep, groups: Dim, per_group: Dim) -> Value:
    """For each group, a matrix with one row for each window."""
    rows, taps = x.shape[0] * dims.product(path.size), dims.product(path.window)
    patches = b.reshape(image_patches(b, x, path), (rows, taps, groups, per_group))
    return b.reshape(b.transpose(patches, (2, 0, 1, 3)), (groups, rows, taps * per_group))


def _by_group(b: PrimBuilder, x: Value, groups: Dim) -> Value:
    """For each group, a matrix of its share of the last axis."""
    return b.transpose(b.reshape(x, (dims.product(x.shape[:-1]), groups, x.shape[-1] // groups)), (1, 0, 2))


def convolve(b: PrimBuilder, x: Value, w: Value, path: Sweep, groups: Dim) -> Value:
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


def input_gradient(b: PrimBuilder, w: Value, dy: Value, path: Sweep, groups: Dim, image: Shape) -> Value:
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
    return b.require_shape(convolve(b, spread, w, backwards, groups), image)


def _input_gradient_by_phase(b: PrimBuilder, w: Value, dy: Value, path: Sweep, image: Shape) -> Value:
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


def filter_gradient(b: PrimBuilder, x: Value, dy: Value, path: Sweep, groups: Dim, kernel: Shape) -> Value:
    """For each group, the product of its patches, transposed, with the gradient."""
    if kernel[-2] == 1 and groups == kernel[-1] != 1:
        return _depthwise_filter_gradient(b, x, dy, path, kernel)
    patches = b.transpose(_grouped_patches(b, x, path, groups, kernel[-2]), (0, 2, 1))
    return b.reshape(b.transpose(b.matmul(patches, _by_group(b, dy, groups)), (1, 0, 2)), kernel)


def _depthwise_filter_gradient(b: PrimBuilder, x: Value, dy: Value, path: Sweep, kernel: Shape) -> Value:
    """The channels stay last, where they fill the vectors."""
    count, wide = len(path.size), compute_dtype(x.dtype)
    dy = b.reshape(dy, (*dy.shape[:-1], *(1,) * count, dy.shape[-1]))
    products = b.mul(b.cast(image_patches(b, x, path), wide), b.cast(dy, wide))
    return b.reshape(b.cast(b.reduce(products, range(count + 1)), x.dtype), kernel)
