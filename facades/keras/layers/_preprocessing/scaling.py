"""Preprocessing layers that shift and scale numbers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphkiln import ops
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import axis_in
from graphkiln.keras._core.layer import Layer
from graphkiln.keras._core.weight import fill
from graphkiln.keras._operations.networks import EPSILON
from graphkiln.keras._training.batches import is_in_batches


def batches_to_adapt(data: Any, steps: int | None = None) -> Iterator[Any]:
    """What `adapt` takes: an array or a list, or else an iterable of batches, which may have targets too."""
    batches = itertools.islice(data, steps) if is_in_batches(data) else [data]
    return (batch[0] if isinstance(batch, tuple) and batch is not data else batch for batch in batches)


def _plain(value: Any) -> Any:
    return None if value is None else np.asarray(value, np.float64).tolist()


class Rescaling(Layer):
    scale: Any
    offset: Any = 0.0

    def _prepare(self) -> None:
        self.scale, self.offset = _plain(self.scale), _plain(self.offset)
        self.supports_masking = not self._is_keras2

    def call(self, x: Any) -> Any:
        return ops.cast(x, self.compute_dtype) * self.scale + self.offset


class Normalization(Layer):
    """Its mean and variance are given, or else they are weights, which `adapt` finds."""

    axis: Any = -1
    mean: Any = None
    variance: Any = None
    invert: bool = False

    def _prepare(self) -> None:
        self.axis = () if self.axis is None else tuple(np.ravel(self.axis).tolist())
        if (self.mean is None) != (self.variance is None):
            raise misuse("Normalization takes both mean and variance, or neither")
        self._given_moments = None if self.mean is None else [_plain(self.mean), _plain(self.variance)]
        self.supports_masking = not self._is_keras2

    def build(self, input_shape: Any) -> None:
        self._kept = sorted({axis_in(axis, len(input_shape)) for axis in self.axis})
        self._shape = [extent if axis in self._kept else 1 for axis, extent in enumerate(input_shape)]
        if None in self._shape:
            raise misuse(f"the axes {self.axis} must have known sizes, got the shape {tuple(input_shape)}")
        shape = [input_shape[axis] for axis in self._kept]
        if self._given_moments is None:
            self.mean = self._weight("mean", *shape, initializer="zeros", trainable=False)
            self.variance = self._weight("variance", *shape, initializer="ones", trainable=False)
            self.count = self._weight("count", initializer="zeros", dtype="int64", trainable=False)
            return
        for given in map(np.shape, self._given_moments):
            if len(given) > len(shape) or any(n not in (1, own) for n, own in zip(given[::-1], shape[::-1])):
                raise misuse(f"a mean or variance of the shape {given} does not fit the axes of sizes {tuple(shape)}")

    def call(self, x: Any) -> Any:
        x, shape = ops.cast(x, self.compute_dtype), [self._shape[axis] for axis in self._kept]
        moments = (
            ops.convert_to_tensor(m, dtype_hint=x.dtype) for m in self._given_moments or (self.mean, self.variance)
        )
        mean, variance = (ops.reshape(ops.broadcast_to(ops.cast(m, x.dtype), shape), self._shape) for m in moments)
        deviation = ops.maximum(ops.sqrt(variance), EPSILON)
        return mean + x * deviation if self.invert else (x - mean) / deviation

    def adapt(self, data: Any, batch_size: int | None = None, steps: int | None = None) -> None:
        """Take the mean and the variance of this data."""
        if self._given_moments is not None:
            raise misuse("a Normalization that was given its mean and variance cannot adapt")
        count, mean, variance = 0, 0.0, 0.0
        for batch in batches_to_adapt(data, steps):
            x = np.asarray(batch, np.float64)
            if not self.built:
                self.build(x.shape)
            if x.ndim != len(self._shape) or any(x.shape[axis] != self._shape[axis] for axis in self._kept):
                raise misuse(f"the layer '{self.name}' has moments of the shape {self._shape}, got data of {x.shape}")
            if size := x.size // self.mean.shape.num_elements():
                own_mean, own_variance = ops.nn.moments(x, [axis for axis in range(x.ndim) if axis not in self._kept])
                count += size
                share, step = size / count, own_mean - mean
                mean += share * step
                variance = (1 - share) * (variance + share * step**2) + share * own_variance
        if not count:
            raise misuse("adapt got no data")
        for weight, value in ((self.mean, mean), (self.variance, variance), (self.count, count)):
            fill(weight, value)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | dict(zip(("mean", "variance"), self._given_moments or (None, None)))
