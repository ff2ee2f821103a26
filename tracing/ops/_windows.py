"""Convolutions and pooling. `gk.ops.nn` has them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphkiln._tracing.dispatch import apply, as_tensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import Tensor, alike, extents, op, rank_of

_Sizes: TypeAlias = "int | Sequence[int] | None"
_FORMATS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


class _Geometry:
    """The attributes for an op over `count` spatial axes. One over a single axis is run as one over two."""

    def __init__(self, count: int, data_format: str | None) -> None:
        if count not in _FORMATS or data_format not in (None, *_FORMATS[count]):
            raise misuse(f"data_format {data_format!r} does not suit an input with {count} spatial axes")
        self.count, self.channels_first = count, data_format == _FORMATS[count][1]
        self.format = _FORMATS[max(count, 2)][self.channels_first]
        self._added_axis = 1 + self.channels_first

    def per_axis(self, sizes: _Sizes, what: str) -> list[int]:
        items = [int(size) for size in np.ravel(1 if sizes is None else sizes)]
        if len(items) not in (1, self.count, self.count + 2):
            raise misuse(f"{what} should be of length 1, {self.count} or {self.count + 2}, got {items}")
        if len(items) != self.count + 2:
            spatial = items * (self.count // len(items))
            items = [1, 1, *spatial] if self.channels_first else [1, *spatial, 1]
        return self._widened(items, 1)

    def _widened(self, items: list[Any], filler: Any) -> list[Any]:
        return [*items[: self._added_axis], filler, *items[self._added_axis :]] if self.count == 1 else items

    def attrs(self, strides: _Sizes, padding: Any) -> dict[str, Any]:
        attrs = {"strides": self.per_axis(strides, "strides"), "data_format": self.format}
        if isinstance(padding, str):
            return attrs | {"padding": padding.upper()}
        return attrs | {"padding": "EXPLICIT", "explicit_paddings": np.ravel(self._widened(list(padding), (0, 0)))}

    def enter(self, x: Tensor) -> Tensor:
        return apply("ExpandDims", x, self._added_axis) if self.count == 1 else x

    def leave(self, y: Tensor) -> Tensor:
        return apply("Squeeze", y, squeeze_dims=[self._added_axis]) if self.count == 1 else y


def _convolve(
    count: int, x: Tensor, w: Tensor, strides: _Sizes, padding: Any, data_format: str | None, dilations: _Sizes
) -> Tensor:
    (x, w), geometry = alike(x, w), _Geometry(count, data_format)
    if x.shape is not None and len(x.shape) > count + 2:  # several batch axes
        sizes = extents(x)
        y = _convolve(
            count, apply("Reshape", x, [-1, *sizes[-count - 1 :]]), w, strides, padding, data_format, dilations
        )
        return apply("Reshape", y, [*sizes[: -count - 1], *extents(y)[1:]])
    attrs = geometry.attrs(strides, padding) | {"dilations": geometry.per_axis(dilations, "dilations")}
    w = apply("ExpandDims", w, 0) if count == 1 else w
    return geometry.leave(apply("Conv3D" if count == 3 else "Conv2D", geometry.enter(x), w, **attrs))


@op
def conv1d(
    input: Tensor, filters: Tensor, stride: _Sizes, padding: Any, data_format: str = "NWC", dilations: _Sizes = None
) -> Tensor:
    return _convolve(1, input, filters, stride, padding, data_format, dilations)


@op
def conv2d(
    input: Tensor, filters: Tensor, strides: _Sizes, padding: Any, data_format: str = "NHWC", dilations: _Sizes = None
) -> Tensor:
    return _convolve(2, input, filters, strides, padding, data_format, dilations)


@op
def conv3d(
    input: Tensor, filters: Tensor, strides: _Sizes, padding: Any, data_format: str = "NDHWC", dilations: _Sizes = None
) -> Tensor:
    return _convolve(3, input, filters, strides, padding, data_format, dilations)


@op
def convolution(
    input: Tensor,
    filters: Tensor,
    strides: _Sizes = None,
    padding: Any = "VALID",
    data_format: str | None = None,
    dilations: _Sizes = None,
) -> Tensor:
    input, filters = alike(input, filters)
    return _convolve(rank_of(filters) - 2, input, filters, strides, padding, data_format, dilations)


@op
def atrous_conv2d(value: Tensor, filters: Tensor, rate: int, padding: str) -> Tensor:
    return _convolve(2, value, filters, 1, padding, None, rate)


def _transposed(count: int | None) -> Callable[..., Any]:
    def conv_transpose(
        input: Tensor, filters: Tensor, output_shape: Tensor, strides: _Sizes, padding: Any = "SAME",
        data_format: str | None = None, dilations: _Sizes = None,
    ) -> Tensor:  # fmt: skip
        x, w = alike(input, filters)
        geometry = _Geometry(count or rank_of(w) - 2, data_format)
        attrs = geometry.attrs(strides, padding) | {"dilations": geometry.per_axis(dilations, "dilations")}
        if geometry.count == 1:
            w, output_shape = apply("ExpandDims", w, 0), geometry._widened(list(output_shape), 1)
        op_type = "Conv3DBackpropInputV2" if geometry.count == 3 else "Conv2DBackpropInput"
        return geometry.leave(apply(op_type, output_shape, w, geometry.enter(x), **attrs))

    return op(conv_transpose)


conv_transpose, conv1d_transpose, conv2d_transpose, conv3d_transpose = map(_transposed, (None, 1, 2, 3))


@op
def depthwise_conv2d(
    input: Tensor,
    filter: Tensor,
    strides: _Sizes,
    padding: Any,
    data_format: str | None = None,
    dilations: _Sizes = None,
) -> Tensor:
    geometry = _Geometry(2, data_format)
    attrs = geometry.attrs(strides, padding) | {"dilations": geometry.per_axis(dilations, "dilations")}
    return apply("DepthwiseConv2dNative", input, filter, **attrs)


@op
def separable_conv2d(
    input: Tensor, depthwise_filter: Tensor, pointwise_filter: Tensor, strides: _Sizes, padding: Any,
    data_format: str | None = None, dilations: _Sizes = None,
) -> Tensor:  # fmt: skip
    spatial = depthwise_conv2d(input, depthwise_filter, strides, padding, data_format, dilations)
    return _convolve(2, spatial, pointwise_filter, 1, "VALID", data_format, None)


def _pooling(op_type: str, count: int | None) -> Callable[..., Any]:
    def pool(input: Tensor, ksize: _Sizes, strides: _Sizes, padding: Any, data_format: str | None = None) -> Tensor:
        x = as_tensor(input)
        geometry = _Geometry(count or rank_of(x) - 2, data_format)
        attrs = geometry.attrs(strides, padding) | {"ksize": geometry.per_axis(ksize, "ksize")}
        return geometry.leave(apply(op_type + "3D" * (geometry.count == 3), geometry.enter(x), **attrs))

    return op(pool)


max_pool, max_pool1d, max_pool2d, max_pool3d = (_pooling("MaxPool", count) for count in (None, 1, 2, 3))
avg_pool, avg_pool1d, avg_pool2d, avg_pool3d = (_pooling("AvgPool", count) for count in (None, 1, 2, 3))
