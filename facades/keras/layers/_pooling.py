"""Layers that take the mean or the maximum over windows."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from graphkiln import ops
from graphkiln._composites import RaggedTensor
from graphkiln._tracing.operands.common import extents
from graphkiln.keras._core.masks import mask_of
from graphkiln.keras.layers._base import Spatial, as_mask, padded


class _Pooling(Spatial):
    pool_size: Any = 2
    strides: Any = None
    padding: str = "valid"
    data_format: Any = None

    _averages: ClassVar[bool]

    def _prepare(self) -> None:
        self.strides, self.padding = (
            self.strides or self.pool_size,
            self._one_of("padding", self.padding, "valid", "same"),
        )

    def call(self, inputs: Any) -> Any:
        pool = ops.nn.avg_pool if self._averages else ops.nn.max_pool
        return pool(inputs, self.pool_size, self.strides, self.padding, self._format)


class _GlobalPooling(Spatial):
    data_format: Any = None
    keepdims: bool = False

    _averages: ClassVar[bool]

    def call(self, inputs: Any) -> Any:
        if isinstance(inputs, RaggedTensor):
            x = padded(inputs)
            inputs = ops.where(mask_of(x)[..., None], x, np.finfo(np.float32).min)
        if self._averages:
            return ops.reduce_mean(ops.cast(inputs, self.compute_dtype), list(self._axes), self.keepdims)
        return ops.reduce_max(inputs, list(self._axes), self.keepdims)


class _AdaptivePooling(Spatial):
    """Of `n` elements, window `i` of `count` runs from floor(i * n / count) to ceil((i + 1) * n / count)."""

    output_size: Any
    data_format: Any = None

    _averages: ClassVar[bool]

    def call(self, inputs: Any) -> Any:
        for axis, count in zip(self._axes, self.output_size):
            inputs = self._pooled(inputs, axis, count)
        return inputs

    def _pooled(self, x: Any, axis: int, count: int) -> Any:
        sizes = extents(x)
        if isinstance(n := sizes[axis], int) and n % count == 0:
            windows = ops.reshape(x, [*sizes[:axis], count, n // count, *sizes[axis + 1 :]])
            return (ops.reduce_mean if self._averages else ops.reduce_max)(windows, axis + 1)
        n, index = ops.cast(n, np.int64), ops.range(count, dtype=np.int64)[:, None]
        end = ((index + 1) * n + (count - 1)) // count
        places = index * n // count + ops.range((sizes[axis] - 1) // count + 2, dtype=np.int64)
        windows = ops.gather(x, ops.minimum(places, end - 1), axis=axis)  # a short one repeats its last element
        if not self._averages:
            return ops.reduce_max(windows, axis + 1)
        is_inside = (places < end)[(..., *[None] * (len(sizes) - 1 - axis))]
        total = ops.reduce_sum(ops.where(is_inside, windows, 0.0), axis + 1)
        return total / ops.reduce_sum(ops.cast(is_inside, x.dtype), 1)


class GlobalAveragePooling1D(_GlobalPooling):
    _rank, _averages = 1, True

    def call(self, inputs: Any, mask: Any = None) -> Any:
        if isinstance(inputs, RaggedTensor):
            mask = mask_of(inputs := padded(inputs))
        if mask is None:
            return super().call(inputs)
        mask = ops.expand_dims(as_mask(mask), self._channel_axis)
        total = ops.reduce_sum(ops.where(mask, inputs, 0.0), self._axes[0], self.keepdims)
        return total / ops.reduce_sum(ops.cast(mask, inputs.dtype), self._axes[0], self.keepdims)


class GlobalAveragePooling2D(_GlobalPooling):
    _rank, _averages = 2, True


class GlobalAveragePooling3D(_GlobalPooling):
    _rank, _averages = 3, True


class GlobalMaxPooling1D(_GlobalPooling):
    _rank, _averages = 1, False


class GlobalMaxPooling2D(_GlobalPooling):
    _rank, _averages = 2, False


class GlobalMaxPooling3D(_GlobalPooling):
    _rank, _averages = 3, False


class AveragePooling1D(_Pooling):
    _rank, _averages = 1, True


class AveragePooling2D(_Pooling):
    _rank, _averages = 2, True


class AveragePooling3D(_Pooling):
    _rank, _averages = 3, True


class MaxPooling1D(_Pooling):
    _rank, _averages = 1, False


class MaxPooling2D(_Pooling):
    _rank, _averages = 2, False


class MaxPooling3D(_Pooling):
    _rank, _averages = 3, False


class AdaptiveAveragePooling1D(_AdaptivePooling):
    _rank, _averages = 1, True


class AdaptiveAveragePooling2D(_AdaptivePooling):
    _rank, _averages = 2, True


class AdaptiveAveragePooling3D(_AdaptivePooling):
    _rank, _averages = 3, True


class AdaptiveMaxPooling1D(_AdaptivePooling):
    _rank, _averages = 1, False


class AdaptiveMaxPooling2D(_AdaptivePooling):
    _rank, _averages = 2, False


class AdaptiveMaxPooling3D(_AdaptivePooling):
    _rank, _averages = 3, False
