"""Layers that move, cut, pad or repeat elements."""

from __future__ import annotations

import math
from typing import Any

from graphkiln import ops
from graphkiln._tracing.operands.common import extents, moved, rank_of
from graphkiln.keras._core.structures import only
from graphkiln.keras.layers._base import Builtin, Spatial, listed

_INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic")


class Reshape(Builtin):
    target_shape: Any

    def _prepare(self) -> None:
        self.target_shape = self._shape("target_shape", self.target_shape, -1)
        self._require(self.target_shape.count(-1) < 2, "target_shape", "known but for one size", self.target_shape)

    def call(self, inputs: Any) -> Any:
        batch, *sizes = extents(inputs)
        count, known = math.prod(sizes), math.prod(n for n in self.target_shape if n != -1)
        if isinstance(count, int):
            fits = known and count % known == 0 if -1 in self.target_shape else count == known
            self._require(fits, "target_shape", f"of as many elements as {tuple(sizes)}", self.target_shape)
        return ops.reshape(inputs, [batch, *(count // known if n == -1 else n for n in self.target_shape)])


class Flatten(Builtin):
    data_format: Any = None

    def call(self, inputs: Any) -> Any:
        is_moved = self.data_format == "channels_first" and rank_of(inputs) > 2
        batch, *sizes = extents(inputs)
        return ops.reshape(moved(inputs, [1], len(sizes)) if is_moved else inputs, [batch, math.prod(sizes)])


class Permute(Builtin):
    dims: Any

    def _prepare(self) -> None:
        self.dims = tuple(self._whole("dims", axis) for axis in listed(self.dims))
        is_order = sorted(self.dims) == list(range(1, len(self.dims) + 1))
        self._require(is_order, "dims", "the axes from 1 on, each once", self.dims)

    def call(self, inputs: Any) -> Any:
        return ops.transpose(inputs, [0, *self.dims])


class RepeatVector(Builtin):
    n: int

    def call(self, inputs: Any) -> Any:
        self._require_rank(inputs.shape, 2)
        return ops.tile(inputs[:, None], [1, self.n, 1])


class _Margins(Spatial):
    def _converted(self, name: str, value: Any) -> Any:
        """A number for all sides, or for each axis a number or a pair. With one axis, the pair alone."""
        if name not in ("padding", "cropping"):
            return super()._converted(name, value)
        if self._rank == 1:
            return self._sizes(name, only(value), 2, 0)
        items = value if isinstance(value, list | tuple) else [value] * self._rank
        self._require(len(items) == self._rank, name, f"one number, or {self._rank} numbers or pairs", value)
        return tuple(self._sizes(name, item, 2, 0) for item in items)

    def _pairs(self, margins: Any) -> list[tuple[int, int]]:
        return self._around((0, 0), [margins] if self._rank == 1 else margins, (0, 0))


class ZeroPadding1D(_Margins):
    padding: Any = 1
    data_format: Any = None

    _rank = 1
    _not_in_keras3 = ("data_format",)  # early ones lack it

    def call(self, inputs: Any) -> Any:
        return ops.pad(inputs, self._pairs(self.padding))


class ZeroPadding2D(ZeroPadding1D):
    _rank = 2


class ZeroPadding3D(ZeroPadding1D):
    _rank = 3


class Cropping1D(_Margins):
    cropping: Any = 1

    _rank = 1

    def call(self, inputs: Any) -> Any:
        pairs = self._pairs(self.cropping)
        fits = all(n is None or sum(pair) <= n for pair, n in zip(pairs, inputs.shape))
        self._require(fits, "cropping", f"within the input's shape {inputs.shape}", self.cropping)
        return inputs[tuple(slice(start or None, -end or None) for start, end in pairs)]


class Cropping2D(Cropping1D):
    cropping: Any = 0
    data_format: Any = None

    _rank = 2


class Cropping3D(Cropping2D):
    cropping: Any = 1

    _rank = 3


class UpSampling1D(Spatial):
    size: Any = 2

    _rank = 1

    def call(self, inputs: Any) -> Any:
        for axis, factor in zip(self._axes, self.size):
            inputs = ops.repeat(inputs, factor, axis)
        return inputs

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | ({"size": self.size[0]} if self._rank == 1 else {})


class UpSampling3D(UpSampling1D):
    size: Any = 2
    data_format: Any = None

    _rank = 3


class UpSampling2D(UpSampling3D):
    size: Any = 2
    data_format: Any = None
    interpolation: str = "nearest"

    _rank = 2

    def _prepare(self) -> None:
        self.interpolation = self._one_of("interpolation", self.interpolation, *_INTERPOLATIONS)

    def call(self, inputs: Any) -> Any:
        if self.interpolation == "nearest":
            return super().call(inputs)
        x = moved(inputs, [self._channel_axis], 3)
        size = [n * factor for n, factor in zip(extents(x)[1:], self.size)]
        if self._follows_rule_before(2, 4):  # which did not sample at the centres of pixels
            y = ops.raw.ResizeBilinear(x, size)
        else:
            y = ops.image.resize(x, size, self.interpolation)
        return moved(ops.cast(y, self.compute_dtype), [3], self._channel_axis % 4)
