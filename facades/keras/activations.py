"""Activation functions, with Keras 3's definitions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphkiln import ops
from graphkiln.keras._core.lookup import function_of
from graphkiln.keras._core.scopes import reading

__all__ = [
    "celu", "elu", "exponential", "gelu", "get", "glu", "hard_shrink", "hard_sigmoid", "hard_silu", "hard_swish",
    "hard_tanh", "leaky_relu", "linear", "log_sigmoid", "log_softmax", "mish", "relu", "relu6", "selu", "sigmoid",
    "silu", "soft_shrink", "softmax", "softplus", "softsign", "sparse_plus", "sparse_sigmoid", "sparsemax",
    "squareplus", "swish", "tanh", "tanh_shrink", "threshold",
]  # fmt: skip


def linear(x: Any) -> Any:
    return x


def relu(x: Any, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0) -> Any:
    if not threshold and max_value is None:
        return leaky_relu(x, negative_slope) if negative_slope else ops.nn.relu(x)
    if not threshold and max_value == 6:
        y = ops.nn.relu6(x)
    else:
        y = x * ops.cast(x > threshold, x.dtype) if threshold else ops.nn.relu(x)
        y = y if max_value is None else ops.clip_by_value(y, 0.0, float(max_value))
    return y - negative_slope * ops.nn.relu(threshold - x) if negative_slope else y


def relu6(x: Any) -> Any:
    return ops.nn.relu6(x)


def leaky_relu(x: Any, negative_slope: float = 0.2) -> Any:
    return ops.nn.leaky_relu(x, negative_slope)


def elu(x: Any, alpha: float = 1.0) -> Any:
    y = ops.nn.elu(x)
    return y if alpha == 1 else ops.where(x > 0, y, alpha * y)


def celu(x: Any, alpha: float = 1.0) -> Any:
    return ops.maximum(x, 0.0) + alpha * ops.math.expm1(ops.minimum(x, 0.0) / alpha)


def selu(x: Any) -> Any:
    return ops.nn.selu(x)


def gelu(x: Any, approximate: bool = False) -> Any:
    return ops.nn.gelu(x, approximate)


def silu(x: Any) -> Any:
    return ops.nn.silu(x)


def mish(x: Any) -> Any:
    return x * ops.tanh(ops.nn.softplus(x))


def sigmoid(x: Any) -> Any:
    return ops.sigmoid(x)


def log_sigmoid(x: Any) -> Any:
    return -ops.nn.softplus(-x)


def hard_sigmoid(x: Any) -> Any:
    return ops.nn.relu6(x + 3.0) / 6.0


def hard_sigmoid_of_keras_2(x: Any) -> Any:
    """Keras 3 changed the slope, so this is saved under a name that Keras 3 refuses rather than misreads."""
    return ops.clip_by_value(x * 0.2 + 0.5, 0.0, 1.0)


def hard_silu(x: Any) -> Any:
    return x * hard_sigmoid(x)


def sparse_sigmoid(x: Any) -> Any:
    return ops.clip_by_value((x + 1.0) / 2.0, 0.0, 1.0)


def tanh(x: Any) -> Any:
    return ops.tanh(x)


def hard_tanh(x: Any) -> Any:
    return ops.clip_by_value(x, -1.0, 1.0)


def tanh_shrink(x: Any) -> Any:
    return x - ops.tanh(x)


def hard_shrink(x: Any, threshold: float = 0.5) -> Any:
    return ops.where(ops.abs(x) > threshold, x, 0.0)


def soft_shrink(x: Any, threshold: float = 0.5) -> Any:
    return ops.where(x > threshold, x - threshold, ops.where(x < -threshold, x + threshold, 0.0))


def threshold(x: Any, threshold: float, default_value: float) -> Any:
    return ops.where(x > threshold, x, float(default_value))


def exponential(x: Any) -> Any:
    return ops.exp(x)


def softplus(x: Any) -> Any:
    return ops.nn.softplus(x)


def sparse_plus(x: Any) -> Any:
    return ops.where(x <= -1.0, 0.0, ops.where(x < 1.0, 0.25 * ops.square(x + 1.0), x))


def squareplus(x: Any, b: float = 4) -> Any:
    return (x + ops.sqrt(ops.square(x) + float(b))) / 2.0


def softsign(x: Any) -> Any:
    return ops.nn.softsign(x)


def glu(x: Any, axis: int = -1) -> Any:
    values, gates = ops.split(x, 2, axis)
    return values * ops.sigmoid(gates)


def softmax(x: Any, axis: Any = -1) -> Any:
    if isinstance(axis, int):
        return ops.nn.softmax(x, axis)
    return ops.exp(log_softmax(x, axis))


def log_softmax(x: Any, axis: Any = -1) -> Any:
    if isinstance(axis, int):
        return ops.nn.log_softmax(x, axis)
    return x - ops.reduce_logsumexp(x, axis, keepdims=True)


def sparsemax(x: Any, axis: int = -1) -> Any:
    """The projection onto the simplex. Its threshold is the largest of (sum of the k largest - 1) / k."""
    ordered = ops.sort(x, axis, "DESCENDING")
    means = (ops.cumsum(ordered, axis) - 1.0) / ops.cumsum(ops.ones_like(x), axis)
    return ops.nn.relu(x - ops.reduce_max(means, axis, keepdims=True))


swish, hard_swish = silu, hard_silu

_BY_NAME = {name: globals()[name] for name in (*__all__, "hard_sigmoid_of_keras_2") if name != "get"}
_BY_NAME |= {"softmax_v2": softmax, "log_softmax_v2": log_softmax, "exp": exponential}  # as `tf.nn` calls them
_IN_KERAS_2 = _BY_NAME | {"hard_sigmoid": hard_sigmoid_of_keras_2}


def get(identifier: Any) -> Any:
    """An activation from its name or its config. None is `linear`."""
    if isinstance(identifier, Mapping) and identifier.get("class_name") == "__lambda__":
        identifier = "<lambda>"
    builtin = _IN_KERAS_2 if reading.is_keras2 else _BY_NAME
    return linear if identifier is None else function_of(identifier, builtin, "a custom activation")
