"""Layers that are random in training, and otherwise do nothing."""

from __future__ import annotations

import math
from typing import Any

from graphkiln import ops
from graphkiln._tracing.operands.common import extents
from graphkiln.keras._core.ragged import on_values
from graphkiln.keras.layers._base import Builtin, Spatial

_SELU_FLOOR = -1.7580993408473766
"""The limit of `selu` at minus infinity."""


def dropped(x: Any, rate: float, seed: int | None, noise_shape: Any = None) -> Any:
    return ops.zeros_like(x) if rate == 1 else ops.nn.dropout(x, rate, noise_shape, seed)


class _Noise(Builtin):
    seed: int | None = None

    _masks_pass = True

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        return on_values(self._noisy, inputs) if training and getattr(self, "rate", True) else inputs

    def _noisy(self, x: Any) -> Any:
        raise NotImplementedError


class Dropout(_Noise):
    rate: float
    noise_shape: Any = None

    def _noisy(self, x: Any) -> Any:
        return dropped(x, self.rate, self.seed, self.noise_shape)


class AlphaDropout(Dropout):
    """It keeps the mean and the variance of what `selu` gives."""

    def _noisy(self, x: Any) -> Any:
        self._require(self.rate < 1, "rate", "less than 1", self.rate)
        is_kept = dropped(ops.ones_like(x), self.rate, self.seed, self.noise_shape) > 0
        scale = ((1 - self.rate) * (1 + self.rate * _SELU_FLOOR**2)) ** -0.5
        return (ops.where(is_kept, x, _SELU_FLOOR) - self.rate * _SELU_FLOOR) * scale


class _SpatialDropout(_Noise, Spatial):
    rate: float

    _ignored = ("noise_shape",)

    def get_config(self) -> dict[str, Any]:
        """Keras 3 takes no `trainable` here."""
        return {name: value for name, value in super().get_config().items() if name != "trainable"}

    def _noisy(self, x: Any) -> Any:
        return dropped(x, self.rate, self.seed, self._around(None, [1] * self._rank, None))


class SpatialDropout1D(_SpatialDropout):
    _rank = 1


class SpatialDropout2D(_SpatialDropout):
    rate: float
    data_format: Any = None

    _rank = 2


class SpatialDropout3D(SpatialDropout2D):
    _rank = 3


class GaussianNoise(_Noise):
    stddev: float

    def _noisy(self, x: Any) -> Any:
        return x + ops.random.normal(extents(x), 0.0, float(self.stddev), x.dtype, self.seed)


class GaussianDropout(_Noise):
    rate: float

    def _noisy(self, x: Any) -> Any:
        self._require(self.rate < 1, "rate", "less than 1", self.rate)
        return x * ops.random.normal(extents(x), 1.0, math.sqrt(self.rate / (1 - self.rate)), x.dtype, self.seed)
