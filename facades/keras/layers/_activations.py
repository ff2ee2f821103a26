"""Layers that keep the shape, and work on each element or on each row."""

from __future__ import annotations

from typing import Any

from graphkiln import ops
from graphkiln.keras import activations, regularizers
from graphkiln.keras._core.masks import with_mask
from graphkiln.keras._core.ragged import on_values
from graphkiln.keras._core.structures import each
from graphkiln.keras.layers._base import Builtin, as_mask, listed


class Identity(Builtin):
    def call(self, inputs: Any) -> Any:
        return each(inputs, lambda x: with_mask(x, None))

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return None if mask is None or self._follows_rule_before(3) else mask


class ActivityRegularization(Builtin):
    l1: float = 0.0
    l2: float = 0.0

    _masks_pass = True

    def call(self, inputs: Any) -> Any:
        return inputs

    def _prepare(self) -> None:
        self.activity_regularizer = regularizers.L1L2(l1=self.l1, l2=self.l2)

    def get_config(self) -> dict[str, Any]:
        return {name: value for name, value in super().get_config().items() if name != "activity_regularizer"}


class Masking(Builtin):
    mask_value: Any = 0.0

    def call(self, inputs: Any) -> Any:
        mask = self.compute_mask(inputs)
        return with_mask(ops.where(mask[..., None], inputs, ops.zeros((), inputs.dtype)), mask)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return ops.reduce_any(ops.not_equal(inputs, ops.cast(self.mask_value, inputs.dtype)), -1)


class _Elementwise(Builtin):
    _masks_pass = True

    def call(self, inputs: Any) -> Any:
        return on_values(self._apply, inputs)

    def _apply(self, x: Any) -> Any:
        raise NotImplementedError

    def _amount(self, name: str) -> float:
        """Some versions save a number as an array."""
        value = float(getattr(self, name))
        self._require(value >= 0, name, "0 or more", value)
        return value


class Activation(_Elementwise):
    activation: Any

    def _apply(self, x: Any) -> Any:
        return self.activation(x)


class ReLU(_Elementwise):
    max_value: float | None = None
    negative_slope: float = 0.0
    threshold: float = 0.0

    def _prepare(self) -> None:
        self.max_value = None if self.max_value is None else self._amount("max_value")
        self.negative_slope, self.threshold = self._amount("negative_slope"), float(self.threshold)

    def _apply(self, x: Any) -> Any:
        return activations.relu(x, self.negative_slope, self.max_value, self.threshold)


class ThresholdedReLU(_Elementwise):
    theta: float = 1.0

    def _prepare(self) -> None:
        self.theta = self._amount("theta")

    def _apply(self, x: Any) -> Any:
        return activations.relu(x, threshold=self.theta)

    def _entry(self) -> dict[str, Any]:
        """Keras 3 has it as a case of ReLU."""
        entry = super()._entry()
        entry["config"]["threshold"] = entry["config"].pop("theta")
        return entry | {"class_name": "ReLU"} if type(self) is ThresholdedReLU else super()._entry()


class LeakyReLU(_Elementwise):
    negative_slope: float = 0.3

    _renamed = {"alpha": "negative_slope"}

    def _prepare(self) -> None:
        self.negative_slope = float(self.negative_slope)

    def _apply(self, x: Any) -> Any:
        return activations.leaky_relu(x, self.negative_slope)


class ELU(_Elementwise):
    alpha: float = 1.0

    def _apply(self, x: Any) -> Any:
        return activations.elu(x, float(self.alpha))


class PReLU(_Elementwise):
    alpha_initializer: Any = "zeros"
    alpha_regularizer: Any = None
    alpha_constraint: Any = None
    shared_axes: Any = None

    def build(self, input_shape: Any) -> None:
        shape = list(input_shape[1:])
        for axis in listed(self.shared_axes or []):
            self._require(-len(shape) < axis <= len(shape), "shared_axes", "axes of the input", self.shared_axes)
            shape[axis - 1] = 1
        self.alpha = self._weight("alpha", *shape)

    def _apply(self, x: Any) -> Any:
        return ops.nn.relu(x) + -self.alpha * ops.nn.relu(-x)


class Softmax(Builtin):
    axis: Any = -1

    _ignored = ("robust_masking",)
    _masks_pass = True

    def call(self, inputs: Any, mask: Any = None) -> Any:
        axes = listed(self.axis)
        if mask is not None and not self._is_keras2:
            mask = mask > 0.5 if mask.dtype.kind == "f" else as_mask(mask)
        y = activations.softmax(masked_scores(inputs, mask, self._is_keras2), axes if len(axes) > 1 else axes[0])
        return y if mask is None or self._is_before(*ZEROES_MASKED_ROWS) else ops.where(mask, y, 0.0)


ZEROES_MASKED_ROWS = (3, 10)
"""Before this version, a row that is masked whole gets equal weights."""


def masked_scores(scores: Any, mask: Any, adds: bool) -> Any:
    """Keras 2 `adds` a large number, so a gradient passes through a row that is masked whole."""
    if mask is None:
        return scores
    floor = -3e4 if scores.dtype == "float16" else -1e9
    if adds:
        return scores + (1.0 - ops.cast(mask, scores.dtype)) * floor
    return ops.where(mask, scores, floor)
