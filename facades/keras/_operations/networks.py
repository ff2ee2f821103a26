"""The ops of `keras.ops.nn`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln import ops
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import axis_in, extents, moved, rank_of
from graphkiln.ir.errors import UnimplementedError
from graphkiln.keras import activations
from graphkiln.keras._core.configured import snake_case
from graphkiln.keras._operations.arithmetic import largest, vector_norm
from graphkiln.keras._operations.arranging import listed
from graphkiln.keras._operations.promotion import converted, floating, promoted, unary
from graphkiln.keras._operations.table import define

EPSILON = 1e-7
"""Keras's `backend.epsilon()`."""


def _activation(function: Callable[..., Any]) -> Callable[..., Any]:
    def on_floats(x: Any, *options: Any) -> Any:
        return function(floating(x), *options)

    first, *others = inspect.signature(function).parameters.values()
    vars(on_floats)["__signature__"] = inspect.Signature([first.replace(kind=first.POSITIONAL_ONLY), *others])
    return on_floats


def _over(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, /, axis=-1: function(x := floating(x), list(range(rank_of(x))) if axis is None else axis)


_ACTIVATIONS = (
    "Celu", "Elu", "Glu", "HardShrink", "HardSigmoid", "HardSilu", "HardTanh", "LeakyRelu", "LogSigmoid", "Selu",
    "Sigmoid", "Silu", "SoftShrink", "Softplus", "Softsign", "SparsePlus", "SparseSigmoid", "Sparsemax", "Squareplus",
    "TanhShrink", "Threshold",
)  # fmt: skip
define("nn", **{kind: _activation(getattr(activations, snake_case(kind))) for kind in _ACTIVATIONS})
define(
    "nn",
    Relu=unary(ops.nn.relu, converted),
    Relu6=unary(ops.nn.relu6, converted),
    Gelu=lambda x, /, approximate=True: ops.nn.gelu(floating(x), approximate),
    Softmax=_over(activations.softmax),
    LogSoftmax=_over(activations.log_softmax),
)


def channels_last(function: Callable[[Any], Any], x: Any, data_format: str | None, axis: int = 1) -> Any:
    """`function` has the channels last. With "channels_first", `x` and the result have them at `axis`."""
    if data_format not in (None, "channels_last", "channels_first"):
        raise misuse(f"data_format must be 'channels_last' or 'channels_first', got {data_format!r}")
    if data_format != "channels_first":
        return function(converted(x))
    rank = rank_of(x := converted(x))
    return moved(function(moved(x, [axis], rank - 1)), [-1], axis % rank)


def _pool(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda inputs, /, pool_size, strides=None, padding="valid", data_format=None: channels_last(
        lambda x: function(x, pool_size, strides or pool_size, padding.upper()), inputs, data_format
    )


def _conv(
    inputs: Any, kernel: Any, /, strides: Any = 1, padding: str = "valid", data_format: Any = None,
    dilation_rate: Any = 1,
) -> Any:  # fmt: skip
    def convolved(x: Any) -> Any:
        return ops.nn.convolution(x, ops.cast(kernel, x.dtype), strides, padding.upper(), dilations=dilation_rate)

    return channels_last(convolved, inputs, data_format)


def _depthwise_conv(
    inputs: Any, kernel: Any, /, strides: Any = 1, padding: str = "valid", data_format: Any = None,
    dilation_rate: Any = 1,
) -> Any:  # fmt: skip
    """It is a convolution with a group for each channel."""
    *window, channels, multiplier = extents(kernel := converted(kernel))
    grouped = ops.reshape(kernel, [*window, 1, channels * multiplier])
    return _conv(inputs, grouped, strides, padding, data_format, dilation_rate)


def _separable_conv(
    inputs: Any, depthwise_kernel: Any, pointwise_kernel: Any, /, strides: Any = 1, padding: str = "valid",
    data_format: Any = None, dilation_rate: Any = 1,
) -> Any:  # fmt: skip
    x = _depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return _conv(x, pointwise_kernel, data_format=data_format)


def _one_hot(x: Any, /, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False) -> Any:
    if sparse:
        raise UnimplementedError("a sparse one_hot or multi_hot is not supported; use the layer CategoryEncoding")
    x = ops.cast(x, np.int64)
    return converted(ops.one_hot(x, num_classes, axis=axis_in(axis, rank_of(x) + 1)), dtype)


def _multi_hot(inputs: Any, /, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False) -> Any:
    hot = _one_hot(inputs, num_classes, axis, None, sparse)
    return converted(ops.reduce_max(hot, int(rank_of(hot) > 2)), dtype)


def _precise(x: Any) -> Any:
    return ops.cast(x, np.float32) if x.dtype.itemsize < 4 else x


def _moments(x: Any, /, axes: Any, keepdims: bool = False, synchronized: bool = False) -> Any:
    x = floating(x)
    return tuple(ops.cast(y, x.dtype) for y in ops.nn.moments(_precise(x), listed(axes), keepdims=keepdims))


def _spread(weight: Any, x: Any, axes: Any) -> Any:
    """A weight that has only these axes of `x`, in a shape that broadcasts with it."""
    if weight is None or rank_of(weight := ops.cast(weight, x.dtype)) == rank_of(x):
        return weight
    own = [axis_in(axis, rank_of(x)) for axis in listed(axes)]
    return ops.reshape(weight, [extent if axis in own else 1 for axis, extent in enumerate(extents(x))])


def _batch_norm(
    x: Any, mean: Any, variance: Any, axis: int, offset: Any = None, scale: Any = None, epsilon: float = 1e-3
) -> Any:
    x = converted(x)
    return ops.nn.batch_normalization(x, *(_spread(w, x, axis) for w in (mean, variance, offset, scale)), epsilon)


def _layer_norm(
    x: Any, gamma: Any = None, beta: Any = None, /, axis: Any = -1, epsilon: Any = None, rms_scaling: bool = False
) -> Any:
    y = _precise(x := floating(x))
    mean, variance = ops.nn.moments(y, listed(axis), keepdims=True)
    mean, beta = (ops.zeros_like(mean), None) if rms_scaling else (mean, beta)
    offset, scale = _spread(beta, y, axis), _spread(gamma, y, axis)
    return ops.cast(ops.nn.batch_normalization(y, mean, variance, offset, scale, _or_least(epsilon)), x.dtype)


def _rms_norm(x: Any, scale: Any = None, /, axis: Any = -1, epsilon: Any = None) -> Any:
    y = _precise(x := floating(x))
    y *= ops.rsqrt(ops.reduce_mean(ops.square(y), axis, keepdims=True) + _or_least(epsilon))
    return ops.cast(y if scale is None else y * ops.cast(scale, y.dtype), x.dtype)


def _or_least(epsilon: float | None) -> float:
    return EPSILON if epsilon is None else epsilon


def _normalize(x: Any, /, axis: Any = -1, order: int = 2, epsilon: Any = None) -> Any:
    x, least = floating(x), _or_least(epsilon)
    if order == 2:
        return ops.math.l2_normalize(x, axis, least**2)
    return x / ops.maximum(vector_norm(x, order, axis, keepdims=True), least)


def _attention(
    query: Any, key: Any, value: Any, bias: Any = None, mask: Any = None, scale: Any = None, /,
    is_causal: bool = False, flash_attention: Any = None, attn_logits_soft_cap: Any = None,
) -> Any:  # fmt: skip
    """On [batch, time, heads, depth]. With fewer heads of keys than of queries, each serves a group."""
    if attn_logits_soft_cap is not None:
        raise UnimplementedError("dot_product_attention supports only attn_logits_soft_cap=None")
    query, key, value = promoted(query, key, value)
    if (group := query.shape[2] // key.shape[2]) > 1:
        key, value = (ops.repeat(x, group, 2) for x in (key, value))
    scores = _precise(ops.einsum("btnh,bsnh->bnts", query, key))
    scores *= key.shape[-1] ** -0.5 if scale is None else converted(scale, scores.dtype)
    scores = scores if bias is None else scores + ops.cast(bias, scores.dtype)
    if is_causal:
        is_past = ops.range(extents(key)[1]) <= ops.range(extents(query)[1])[:, None]
        mask = is_past if mask is None else ops.cast(mask, bool) & is_past
    if mask is not None:
        scores = ops.where(ops.cast(mask, bool), scores, -0.7 * largest(scores.dtype))
    return ops.einsum("bnts,bsnh->btnh", ops.cast(ops.nn.softmax(scores), value.dtype), value)


def _on_blocks(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, /, block_size, data_format="channels_last": function(
        x, block_size, "NCHW" if data_format == "channels_first" else "NHWC"
    )


define(
    "nn",
    MaxPool=_pool(ops.nn.max_pool),
    AveragePool=_pool(ops.nn.avg_pool),
    Conv=_conv,
    DepthwiseConv=_depthwise_conv,
    SeparableConv=_separable_conv,
    OneHot=_one_hot,
    MultiHot=_multi_hot,
    Moments=_moments,
    BatchNorm=(_batch_norm, "x", "mean", "variance", "offset", "scale"),
    LayerNorm=_layer_norm,
    RMSNorm=_rms_norm,
    Normalize=_normalize,
    DotProductAttention=_attention,
    DepthToSpace=_on_blocks(ops.nn.depth_to_space),
    SpaceToDepth=_on_blocks(ops.nn.space_to_depth),
)
