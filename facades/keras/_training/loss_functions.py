"""Losses as functions, which give a value for each sample."""

from __future__ import annotations

import math
from typing import Any

from graphkiln import ops
from graphkiln._spec import shapes_fit
from graphkiln._tracing.errors import misuse
from graphkiln.keras._core.masks import with_mask
from graphkiln.keras._training.calls import compiled
from graphkiln.keras._training.loss import EPSILON, as_floats, logits_of

__all__ = [
    "binary_crossentropy", "binary_focal_crossentropy", "categorical_crossentropy", "categorical_focal_crossentropy",
    "categorical_hinge", "cosine_similarity", "dice", "hinge", "huber", "kl_divergence", "log_cosh",
    "mean_absolute_error", "mean_absolute_percentage_error", "mean_squared_error", "mean_squared_logarithmic_error",
    "poisson", "sparse_categorical_crossentropy", "squared_hinge",
]  # fmt: skip


def _error(y_true: Any, y_pred: Any) -> Any:
    y_true, y_pred = as_floats(y_true, y_pred)
    return y_pred - y_true


@compiled
def mean_squared_error(y_true: Any, y_pred: Any) -> Any:
    return ops.reduce_mean(ops.square(_error(y_true, y_pred)), -1)


@compiled
def mean_absolute_error(y_true: Any, y_pred: Any) -> Any:
    return ops.reduce_mean(ops.abs(_error(y_true, y_pred)), -1)


@compiled
def mean_absolute_percentage_error(y_true: Any, y_pred: Any) -> Any:
    y_true, y_pred = as_floats(y_true, y_pred)
    return 100.0 * ops.reduce_mean(ops.abs(y_true - y_pred) / ops.maximum(ops.abs(y_true), EPSILON), -1)


@compiled
def mean_squared_logarithmic_error(y_true: Any, y_pred: Any) -> Any:
    return mean_squared_error(*(ops.log(ops.maximum(y, EPSILON) + 1.0) for y in as_floats(y_true, y_pred)))


@compiled
def huber(y_true: Any, y_pred: Any, delta: float = 1.0) -> Any:
    size = ops.abs(_error(y_true, y_pred))
    return ops.reduce_mean(ops.where(size <= delta, 0.5 * ops.square(size), delta * size - 0.5 * delta**2), -1)


@compiled
def log_cosh(y_true: Any, y_pred: Any) -> Any:
    error = _error(y_true, y_pred)
    return ops.reduce_mean(error + ops.softplus(-2.0 * error) - math.log(2), -1)


@compiled
def cosine_similarity(y_true: Any, y_pred: Any, axis: int = -1) -> Any:
    """Negated, so that less is better."""
    y_true, y_pred = (ops.l2_normalize(y, axis, EPSILON**2) for y in as_floats(y_true, y_pred))
    return -ops.reduce_sum(y_true * y_pred, axis)


@compiled
def poisson(y_true: Any, y_pred: Any) -> Any:
    y_true, y_pred = as_floats(y_true, y_pred)
    return ops.reduce_mean(y_pred - y_true * ops.log(y_pred + EPSILON), -1)


@compiled
def kl_divergence(y_true: Any, y_pred: Any) -> Any:
    y_true, y_pred = (ops.clip_by_value(y, EPSILON, 1.0) for y in as_floats(y_true, y_pred))
    return ops.reduce_sum(y_true * ops.log(y_true / y_pred), -1)


@compiled
def dice(y_true: Any, y_pred: Any, axis: Any = None) -> Any:
    y_true, y_pred = as_floats(y_true, y_pred)
    return 1.0 - 2.0 * ops.reduce_sum(y_true * y_pred, axis) / (ops.reduce_sum(y_true + y_pred, axis) + EPSILON)


def _margins(y_true: Any, y_pred: Any) -> Any:
    """Labels that are all 0 or 1 stand for -1 and 1."""
    y_true, y_pred = as_floats(y_true, y_pred)
    signs = ops.where(ops.reduce_all(ops.equal(y_true, 0.0) | ops.equal(y_true, 1.0)), 2.0 * y_true - 1.0, y_true)
    return ops.maximum(1.0 - signs * y_pred, 0.0)


@compiled
def hinge(y_true: Any, y_pred: Any) -> Any:
    return ops.reduce_mean(_margins(y_true, y_pred), -1)


@compiled
def squared_hinge(y_true: Any, y_pred: Any) -> Any:
    return ops.reduce_mean(ops.square(_margins(y_true, y_pred)), -1)


@compiled
def categorical_hinge(y_true: Any, y_pred: Any) -> Any:
    y_true, y_pred = as_floats(y_true, y_pred)
    return ops.maximum(ops.reduce_max((1.0 - y_true) * y_pred, -1) - ops.reduce_sum(y_true * y_pred, -1) + 1.0, 0.0)


def _smoothed(y_true: Any, y_pred: Any, smoothing: float, axis: int | None) -> tuple[Any, Any]:
    """The classes lie along `axis`, or there are two."""
    y_true, y_pred = as_floats(y_true, y_pred)
    if not shapes_fit(y_true.shape, y_pred.shape):
        advice = "" if axis is None else ". For labels that are integers, use sparse_categorical_crossentropy"
        raise misuse(f"the targets must have the output's shape {y_pred.shape}, got {y_true.shape}{advice}")
    if smoothing:
        classes = 2.0 if axis is None else ops.cast(ops.shape(y_pred)[axis], y_pred.dtype)
        y_true = y_true * (1.0 - smoothing) + smoothing / classes
    return y_true, y_pred


def _logits(y_pred: Any, activation: str, from_logits: bool) -> Any:
    found = logits_of(y_pred, activation)
    return y_pred if found is None and from_logits else found


def _clipped(probabilities: Any) -> Any:
    return ops.clip_by_value(probabilities, EPSILON, 1.0 - EPSILON)


def _normalized(y_pred: Any, axis: int) -> Any:
    return _clipped(y_pred / ops.reduce_sum(y_pred, axis, keepdims=True))


@compiled
def categorical_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, label_smoothing: float = 0.0, axis: int = -1
) -> Any:
    y_true, y_pred = _smoothed(y_true, y_pred, label_smoothing, axis)
    if (logits := _logits(y_pred, "Softmax", from_logits)) is not None:
        return ops.nn.softmax_cross_entropy_with_logits(y_true, logits, axis)
    return -ops.reduce_sum(y_true * ops.log(_normalized(y_pred, axis)), axis)


@compiled
def categorical_focal_crossentropy(
    y_true: Any, y_pred: Any, alpha: Any = 0.25, gamma: float = 2.0, from_logits: bool = False,
    label_smoothing: float = 0.0, axis: int = -1,
) -> Any:  # fmt: skip
    y_true, y_pred = _smoothed(y_true, y_pred, label_smoothing, axis)
    chances = _normalized(ops.softmax(y_pred, axis) if from_logits else y_pred, axis)
    return -ops.reduce_sum((1.0 - chances) ** gamma * alpha * y_true * ops.log(chances), axis)


@compiled
def sparse_categorical_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, ignore_class: int | None = None, axis: int = -1,
    label_smoothing: float = 0.0,
) -> Any:  # fmt: skip
    y_pred = ops.convert_to_tensor(y_pred)
    logits = _logits(y_pred, "Softmax", from_logits)
    logits = ops.log(_clipped(y_pred)) if logits is None else logits
    labels, rank = ops.cast(y_true, "int32"), len(y_pred.shape)
    if len(labels.shape) == rank and labels.shape[axis] == 1:
        labels = ops.squeeze(labels, axis)
    if axis % rank != rank - 1:
        logits = ops.transpose(logits, [*(n for n in range(rank) if n != axis % rank), axis % rank])
    if not shapes_fit(labels.shape, logits.shape[:-1]):
        raise misuse(
            f"the labels must have the shape {logits.shape[:-1]}, got {labels.shape}. For one-hot targets, use "
            "categorical_crossentropy"
        )
    counts = None if ignore_class is None else ops.not_equal(labels, ignore_class)
    labels = labels if counts is None else ops.where(counts, labels, 0)
    losses = ops.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    if label_smoothing:
        losses = (1.0 - label_smoothing) * losses - label_smoothing * ops.reduce_mean(ops.log_softmax(logits), -1)
    return losses if counts is None else with_mask(ops.where(counts, losses, 0.0), counts)


def _binary(y_true: Any, y_pred: Any, from_logits: bool) -> Any:
    if (logits := _logits(y_pred, "Sigmoid", from_logits)) is not None:
        return ops.nn.sigmoid_cross_entropy_with_logits(y_true, logits)
    return -(y_true * ops.log(_clipped(y_pred)) + (1.0 - y_true) * ops.log(1.0 - _clipped(y_pred)))


@compiled
def binary_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, label_smoothing: float = 0.0, axis: int = -1
) -> Any:
    return ops.reduce_mean(_binary(*_smoothed(y_true, y_pred, label_smoothing, None), from_logits), axis)


@compiled
def binary_focal_crossentropy(
    y_true: Any, y_pred: Any, apply_class_balancing: bool = False, alpha: float = 0.25, gamma: float = 2.0,
    from_logits: bool = False, label_smoothing: float = 0.0, axis: int = -1,
) -> Any:  # fmt: skip
    y_true, y_pred = _smoothed(y_true, y_pred, label_smoothing, None)
    chances = ops.sigmoid(y_pred) if from_logits else y_pred
    losses = (1.0 - y_true * chances - (1.0 - y_true) * (1.0 - chances)) ** gamma * _binary(y_true, chances, False)
    if apply_class_balancing:
        losses *= y_true * alpha + (1.0 - y_true) * (1.0 - alpha)
    return ops.reduce_mean(losses, axis)


_SHORT_NAMES = {
    "bce": binary_crossentropy, "kld": kl_divergence, "mae": mean_absolute_error, "mse": mean_squared_error,
    "mape": mean_absolute_percentage_error, "msle": mean_squared_logarithmic_error,
}  # fmt: skip
BY_NAME: dict[str, Any] = {
    **{name: globals()[name] for name in __all__},
    **{spelled: function for name, function in _SHORT_NAMES.items() for spelled in (name, name.upper())},
    "huber_loss": huber,
    "logcosh": log_cosh,
    "kullback_leibler_divergence": kl_divergence,
    "cosine_proximity": cosine_similarity,
}
