"""Layers that scale by statistics of their input. All compute in at least 32 bits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from graphkiln import ops
from graphkiln._tracing.operands.common import axis_in, extents, rank_of
from graphkiln.keras._core.scopes import reading
from graphkiln.keras._core.structures import only
from graphkiln.keras.layers._base import Builtin, as_mask, listed, with_axes_of


def _widened(x: Any) -> Any:
    return x if x.dtype == "float64" else ops.cast(x, "float32")


def _moments(x: Any, axes: Sequence[int], mask: Any = None) -> tuple[Any, Any]:
    """With `axes` kept, as ones."""
    if mask is None:
        mean = ops.reduce_mean(x, axes, True)
        return mean, ops.reduce_mean(ops.math.squared_difference(x, ops.stop_gradient(mean)), axes, True)
    mask = ops.broadcast_to(with_axes_of(as_mask(mask), x), extents(x))
    count = ops.reduce_sum(ops.cast(mask, x.dtype), axes, True) + 1e-7
    mean = ops.reduce_sum(ops.where(mask, x, 0.0), axes, True) / count
    return mean, ops.reduce_sum(ops.square(ops.where(mask, x - mean, 0.0)), axes, True) / count


class _Normalization(Builtin):
    axis: Any = -1

    _masks_pass = True
    _autocasts = False

    def _axes_of(self, shape: Any) -> list[int]:
        axes = [axis_in(axis, len(shape)) for axis in listed(self.axis)]
        self._require(axes and len(set(axes)) == len(axes), "axis", "one or more different axes", self.axis)
        return axes

    def _spread(self, weight: Any, x: Any) -> Any:
        """A weight over `axis`, made to broadcast against `x`."""
        if weight is None:
            return None
        axes = self._axes_of(x.shape)
        shape = [n if axis in axes else 1 for axis, n in enumerate(x.shape)][min(axes) :]
        value = ops.cast(weight, x.dtype)
        return value if value.shape == tuple(shape) else ops.reshape(value, shape)


class _Affine(_Normalization):
    axis: Any = -1
    epsilon: float = 1e-3
    center: bool = True
    scale: bool = True
    beta_initializer: Any = "zeros"
    gamma_initializer: Any = "ones"
    beta_regularizer: Any = None
    gamma_regularizer: Any = None
    beta_constraint: Any = None
    gamma_constraint: Any = None

    def _add_gamma_and_beta(self, shape: Sequence[int]) -> None:
        self.gamma = self._weight("gamma", *shape, autocast=False) if self.scale else None
        self.beta = self._weight("beta", *shape, autocast=False) if self.center else None

    def _normalized(self, x: Any, mean: Any, variance: Any, gamma: Any, beta: Any) -> Any:
        y = (x - mean) * ops.math.rsqrt(variance + self.epsilon)
        y = y if gamma is None else y * gamma
        return y if beta is None else y + beta


class BatchNormalization(_Affine):
    axis: Any = -1
    momentum: float = 0.99
    epsilon: float = 1e-3
    center: bool = True
    scale: bool = True
    beta_initializer: Any = "zeros"
    gamma_initializer: Any = "ones"
    moving_mean_initializer: Any = "zeros"
    moving_variance_initializer: Any = "ones"
    renorm: bool = False
    renorm_clipping: Any = None
    renorm_momentum: float = 0.99
    synchronized: bool = False

    _ignored = ("fused",)
    _only = {"virtual_batch_size": None, "adjustment": None}
    _not_in_keras3 = ("renorm", "renorm_clipping", "renorm_momentum")  # early ones lack them

    def _prepare(self) -> None:
        self.axis, self.renorm_clipping = only(self.axis), self.renorm_clipping or None

    def build(self, input_shape: Any) -> None:
        axes = self._axes_of(input_shape)
        shape = [n if axis in axes else 1 for axis, n in enumerate(input_shape) if axis in axes or len(axes) > 1]
        self._add_gamma_and_beta(shape)

        def statistic(name: str, initializer: Any) -> Any:
            return self._weight(name, *shape, initializer=initializer, trainable=False, autocast=False)

        def root(shape: Any, dtype: Any = None) -> Any:
            return self.moving_variance_initializer(shape, dtype=dtype) ** 0.5

        self.moving_mean = statistic("moving_mean", self.moving_mean_initializer)
        self.moving_variance = statistic("moving_variance", self.moving_variance_initializer)
        if self.renorm:
            self.moving_stddev = statistic("moving_stddev", root)
            self.renorm_mean = statistic("renorm_mean", self.moving_mean_initializer)
            self.renorm_stddev = statistic("renorm_stddev", root)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        x = _widened(inputs)
        gamma, beta = self._spread(self.gamma, x), self._spread(self.beta, x)
        if training and self.trainable:
            return ops.cast(self._by_batch(x, gamma, beta, mask), self.compute_dtype)
        mean, variance = self._spread(self.moving_mean, x), self._spread(self.moving_variance, x)
        return ops.cast(ops.nn.batch_normalization(x, mean, variance, beta, gamma, self.epsilon), self.compute_dtype)

    def _by_batch(self, x: Any, gamma: Any, beta: Any, mask: Any) -> Any:
        others = [axis for axis in range(rank_of(x)) if axis not in self._axes_of(x.shape)]
        is_fused = self._is_fused_in_keras2(x)
        mean, variance = _moments(x, others, None if is_fused else mask)
        _follow(self.moving_mean, mean, self.momentum)
        if self.renorm:
            gamma, beta = self._renormalized(x, mean, variance, gamma, beta)
        elif is_fused:
            count = ops.cast(math.prod(extents(x)[axis] for axis in others), x.dtype)
            _follow(self.moving_variance, variance * (count / ops.maximum(count - 1, 1.0)), self.momentum)
        else:
            _follow(self.moving_variance, variance, self.momentum)
        return self._normalized(x, mean, variance, gamma, beta)

    def _is_fused_in_keras2(self, x: Any) -> bool:
        """Then the mask is not used, and the moving variance follows the unbiased estimate."""
        is_plain = not (self.renorm or self.synchronized) and x.dtype == "float32"
        return (
            self._is_keras2
            and is_plain
            and rank_of(x) in (4, 5)
            and self.axis in (1, -1, rank_of(x) - 1, 1 - rank_of(x))
        )

    def _renormalized(self, x: Any, mean: Any, variance: Any, gamma: Any, beta: Any) -> tuple[Any, Any]:
        """Gamma and beta, corrected for how far the batch's statistics are from the usual ones."""
        deviation, bounds = ops.sqrt(variance + self.epsilon), self.renorm_clipping or {}
        usual = ops.maximum(self._spread(self.renorm_stddev, x), math.sqrt(self.epsilon))
        least, most, farthest = (
            default if bounds.get(name) is None else float(bounds[name])
            for name, default in (("rmin", 0.0), ("rmax", math.inf), ("dmax", math.inf))
        )
        ratio = ops.stop_gradient(ops.clip_by_value(deviation / usual, least, most))
        shift = (mean - self._spread(self.renorm_mean, x)) / usual
        shift = ops.stop_gradient(ops.clip_by_value(shift, -farthest, farthest))
        _follow(self.renorm_mean, mean, self.renorm_momentum)
        _follow(self.renorm_stddev, deviation, self.renorm_momentum)
        _follow(self.moving_stddev, deviation, self.momentum)
        self.moving_variance.assign(ops.nn.relu(ops.square(self.moving_stddev) - self.epsilon))
        gamma, beta = 1.0 if gamma is None else gamma, 0.0 if beta is None else beta
        return ratio * gamma, shift * gamma + beta


def _follow(average: Any, value: Any, momentum: float) -> None:
    value = ops.cast(ops.reshape(ops.stop_gradient(value), average.shape), average.dtype)
    average.assign(average * momentum + value * (1.0 - momentum))


class SyncBatchNormalization(BatchNormalization):
    """Keras 2's name for `synchronized=True`, which is how it is saved."""

    synchronized: bool = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(**dict(zip(BatchNormalization._defaults, args)), **kwargs)

    def _stored_name(self) -> str:
        return super()._stored_name() if reading.version else BatchNormalization.__name__

    def _entry(self) -> dict[str, Any]:
        return super()._entry() | {"class_name": BatchNormalization.__name__}


class LayerNormalization(_Affine):
    axis: Any = -1
    epsilon: float = 1e-3
    center: bool = True
    scale: bool = True
    rms_scaling: bool = False

    _not_in_keras3 = ("rms_scaling",)

    def build(self, input_shape: Any) -> None:
        axes = self._axes_of(input_shape)
        shape = [input_shape[axis] for axis in (axes if self._is_keras2 else sorted(axes))]
        if self.rms_scaling:
            self.gamma, self.beta = self._weight("gamma", *shape, autocast=False), None
        else:
            self._add_gamma_and_beta(shape)

    def call(self, inputs: Any) -> Any:
        x = _widened(inputs)
        mean, variance = _moments(x, self._axes_of(x.shape))
        gamma, beta = self._spread(self.gamma, x), self._spread(self.beta, x)
        return ops.cast(
            self._normalized(x, 0.0 if self.rms_scaling else mean, variance, gamma, beta), self.compute_dtype
        )


class GroupNormalization(_Affine):
    groups: int = 32

    def build(self, input_shape: Any) -> None:
        self._axis = axis_in(self.axis, len(input_shape))
        self._add_gamma_and_beta([channels := input_shape[self._axis]])
        self.groups = channels if self.groups == -1 else self._whole("groups", self.groups)
        self._require(self._axis, "axis", "other than the batch's", self.axis)
        self._require(channels and channels % self.groups == 0, "groups", f"a divisor of {channels}", self.groups)

    def call(self, inputs: Any, mask: Any = None) -> Any:
        x, axis, sizes = _widened(inputs), self._axis, extents(inputs)
        shape = [*sizes[:axis], self.groups, sizes[axis] // self.groups, *sizes[axis + 1 :]]
        is_masked = mask is not None and rank_of(mask) == len(sizes) and self._follows_rule_before(3)
        grouped, mask = ops.reshape(x, shape), ops.reshape(ops.broadcast_to(mask, sizes), shape) if is_masked else None
        mean, variance = _moments(grouped, [other for other in range(1, len(shape)) if other != axis], mask)
        spread = [*shape[axis : axis + 2], *[1] * len(sizes[axis + 1 :])]
        gamma, beta = (w if w is None else ops.reshape(ops.cast(w, x.dtype), spread) for w in (self.gamma, self.beta))
        return ops.cast(ops.reshape(self._normalized(grouped, mean, variance, gamma, beta), sizes), self.compute_dtype)


class RMSNormalization(_Normalization):
    axis: Any = -1
    epsilon: float = 1e-6

    _masks_pass = False

    def build(self, input_shape: Any) -> None:
        shape = [input_shape[axis] for axis in sorted(self._axes_of(input_shape))]
        self.scale = self._weight("scale", *shape, initializer="ones", autocast=False)

    def call(self, inputs: Any) -> Any:
        x = _widened(inputs)
        y = x * ops.math.rsqrt(ops.reduce_mean(ops.square(x), self._axes_of(x.shape), True) + self.epsilon)
        return ops.cast(y * self._spread(self.scale, x), self.compute_dtype)


class UnitNormalization(_Normalization):
    def call(self, inputs: Any) -> Any:
        y = ops.nn.l2_normalize(_widened(inputs), self._axes_of(inputs.shape), 1e-12 if self._is_keras2 else 1e-24)
        return ops.cast(y, self.compute_dtype)


Builtin._builtin |= {"BatchNormalizationV1": BatchNormalization, "BatchNormalizationV2": BatchNormalization}
