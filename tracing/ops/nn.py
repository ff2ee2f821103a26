"""The layers and losses of neural networks, as in `tf.nn`."""

from __future__ import annotations

from math import pi, sqrt

import numpy as np

from graphkiln._tracing.dispatch import apply, apply_all, as_tensor, known_value
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import Tensor, activation, alike, axis_in, dtype_of, extents, moved, op, rank_of
from graphkiln.ir.types import F32, F64
from graphkiln.ops import math, random
from graphkiln.ops._making import cast
from graphkiln.ops._windows import (
    atrous_conv2d,
    avg_pool,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    conv1d,
    conv1d_transpose,
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    conv_transpose,
    convolution,
    depthwise_conv2d,
    max_pool,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    separable_conv2d,
)  # fmt: skip
from graphkiln.ops.math import in_top_k, l2_normalize, log_softmax, sigmoid, softmax, softplus, softsign, tanh, top_k

__all__ = [
    "atrous_conv2d",
    "avg_pool",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_normalization",
    "bias_add",
    "conv1d",
    "conv1d_transpose",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "conv_transpose",
    "convolution",
    "depth_to_space",
    "depthwise_conv2d",
    "dropout",
    "elu",
    "embedding_lookup",
    "fused_batch_norm",
    "gelu",
    "in_top_k",
    "l2_loss",
    "l2_normalize",
    "leaky_relu",
    "local_response_normalization",
    "log_softmax",
    "lrn",
    "max_pool",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "moments",
    "relu",
    "relu6",
    "selu",
    "separable_conv2d",
    "sigmoid",
    "sigmoid_cross_entropy_with_logits",
    "silu",
    "softmax",
    "softmax_cross_entropy_with_logits",
    "softplus",
    "softsign",
    "space_to_depth",
    "sparse_softmax_cross_entropy_with_logits",
    "swish",
    "tanh",
    "top_k",
    "weighted_cross_entropy_with_logits",
]  # fmt: skip

relu, relu6, elu, selu = map(activation, ("Relu", "Relu6", "Elu", "Selu"))
l2_loss = op(lambda t: apply("L2Loss", t))


@op
def leaky_relu(features: Tensor, alpha: Tensor = 0.2) -> Tensor:
    x = as_tensor(features)
    x = cast(x, F32) if dtype_of(x).is_integer else x
    if isinstance(alpha, int | float | np.generic):
        return apply("LeakyRelu", x, alpha=alpha)
    return apply("SelectV2", math.greater(x, 0), x, math.multiply(x, alpha))


@op
def gelu(features: Tensor, approximate: bool = False) -> Tensor:
    x = as_tensor(features)
    if approximate:
        gate = math.add(tanh(math.multiply(math.add(x, math.multiply(math.pow(x, 3), 0.044715)), sqrt(2 / pi))), 1)
    else:
        gate = math.erfc(math.multiply(x, -sqrt(0.5)))
    return math.multiply(math.multiply(x, 0.5), gate)


@op
def silu(features: Tensor, beta: Tensor = 1.0) -> Tensor:
    x = as_tensor(features)
    return math.multiply(x, sigmoid(x if isinstance(beta, float) and beta == 1 else math.multiply(x, beta)))


swish = silu


@op
def bias_add(value: Tensor, bias: Tensor, data_format: str | None = None) -> Tensor:
    return apply("BiasAdd", value, bias, data_format="NCHW" if (data_format or "").startswith("NC") else "NHWC")


@op
def depth_to_space(input: Tensor, block_size: int, data_format: str = "NHWC") -> Tensor:
    return apply("DepthToSpace", input, block_size=block_size, data_format=data_format)


@op
def space_to_depth(input: Tensor, block_size: int, data_format: str = "NHWC") -> Tensor:
    return apply("SpaceToDepth", input, block_size=block_size, data_format=data_format)


@op
def embedding_lookup(params: Tensor, ids: Tensor, max_norm: Tensor = None) -> Tensor:
    ids = as_tensor(ids)
    rows = apply("GatherV2", params, ids, 0)
    return rows if max_norm is None else math.clip_by_norm(rows, max_norm, list(range(rank_of(ids), rank_of(rows))))


@op
def dropout(x: Tensor, rate: Tensor, noise_shape: Tensor = None, seed: int | None = None) -> Tensor:
    """Zeros with probability `rate`, and the rest scaled up to keep the mean. Seeded, it drops what TensorFlow does."""
    x, known = as_tensor(x), known_value(rate)
    if not dtype_of(x).is_float or (known is not None and (known.ndim or not 0 <= known < 1)):
        raise misuse(f"dropout takes floats and a rate in the range [0, 1), got {x.dtype} and {rate!r}")
    if isinstance(rate, int | float) and rate == 0:
        return apply("Identity", x)
    if isinstance(noise_shape, list | tuple):
        noise_shape = [
            own if given is None else given for given, own in zip(noise_shape, extents(x)[-len(noise_shape) :])
        ]
    noise = random.uniform(apply("Shape", x) if noise_shape is None else noise_shape, dtype=x.dtype, seed=seed)
    is_number = isinstance(rate, int | float)
    scaled = math.multiply(x, 1 / (1 - rate)) if is_number else math.realdiv(x, math.subtract(1, rate))
    return apply("SelectV2", math.greater_equal(noise, rate), scaled, 0)


@op
def moments(x: Tensor, axes: Tensor, shift: None = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    x = as_tensor(x)
    wide = cast(x, F32) if dtype_of(x).size == 2 else x
    mean = math.reduce_mean(wide, axes, True)
    variance = math.reduce_mean(math.squared_difference(wide, apply("StopGradient", mean)), axes, keepdims)
    return cast(apply("Reshape", mean, apply("Shape", variance)), x.dtype), cast(variance, x.dtype)


@op
def batch_normalization(
    x: Tensor, mean: Tensor, variance: Tensor, offset: Tensor, scale: Tensor, variance_epsilon: Tensor
) -> Tensor:
    x, factor = as_tensor(x), math.rsqrt(math.add(variance, variance_epsilon))
    factor = factor if scale is None else math.multiply(factor, scale)
    shift = math.multiply(mean, factor)
    shift = math.negative(shift) if offset is None else math.subtract(offset, shift)
    return math.add(math.multiply(x, cast(factor, x.dtype)), cast(shift, x.dtype))


@op
def fused_batch_norm(
    x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor = None, variance: Tensor = None, epsilon: float = 0.001,
    data_format: str = "NHWC", is_training: bool = True, exponential_avg_factor: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """As in `tf.compat.v1.nn`: the result, and the running mean and variance."""
    if (not is_training or exponential_avg_factor != 1) and (mean is None or variance is None):
        raise misuse(
            "Both mean and variance must be given when is_training is False or exponential_avg_factor is not 1"
        )
    vectors = [as_tensor([] if vector is None else vector, F32) for vector in (scale, offset, mean, variance)]
    if dtype_of(x := as_tensor(x)) == F64:
        raise misuse("fused_batch_norm does not take float64; use moments and batch_normalization")
    options = {"data_format": data_format, "is_training": is_training, "exponential_avg_factor": exponential_avg_factor}
    y, running_mean, running_variance, *_ = apply_all("FusedBatchNormV3", x, *vectors, epsilon=epsilon, **options)
    return y, running_mean, running_variance


@op
def local_response_normalization(
    input: Tensor, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5
) -> Tensor:
    return apply("LRN", input, depth_radius=depth_radius, bias=bias, alpha=alpha, beta=beta)


lrn = local_response_normalization


def _as_rows(x: Tensor) -> Tensor:
    return x if rank_of(x) == 2 else apply("Reshape", x, [-1, extents(x)[-1]])


@op
def softmax_cross_entropy_with_logits(labels: Tensor, logits: Tensor, axis: int = -1) -> Tensor:
    logits = as_tensor(logits)
    along, last = axis_in(axis, rank_of(logits)), len(logits.shape) - 1
    logits, labels = (
        moved(x, [along], last) for x in (logits, cast(as_tensor(labels, dtype_of(logits)), logits.dtype))
    )
    loss = apply("SoftmaxCrossEntropyWithLogits", _as_rows(logits), _as_rows(labels))
    return loss if last == 1 else apply("Reshape", loss, extents(logits)[:-1])


@op
def sparse_softmax_cross_entropy_with_logits(labels: Tensor, logits: Tensor) -> Tensor:
    labels, logits = as_tensor(labels), as_tensor(logits)
    if rank_of(logits) == 2:
        return apply("SparseSoftmaxCrossEntropyWithLogits", logits, labels)
    flat = apply("Reshape", apply("EnsureShape", labels, shape=logits.shape[:-1]), [-1])
    return apply("Reshape", apply("SparseSoftmaxCrossEntropyWithLogits", _as_rows(logits), flat), extents(logits)[:-1])


@op
def sigmoid_cross_entropy_with_logits(labels: Tensor, logits: Tensor) -> Tensor:
    """`softplus(x) - x * z`, arranged so that nothing overflows or cancels, and the gradient at 0 is right."""
    x, z = alike(logits, labels)
    z = z if x.shape is None else apply("EnsureShape", z, shape=x.shape)
    is_positive = math.greater_equal(x, 0)
    rest = math.log1p(math.exp(apply("SelectV2", is_positive, math.negative(x), x)))
    return math.add(math.subtract(apply("SelectV2", is_positive, x, 0), math.multiply(x, z)), rest)


@op
def weighted_cross_entropy_with_logits(labels: Tensor, logits: Tensor, pos_weight: Tensor) -> Tensor:
    x, z = alike(logits, labels)
    weight = math.add(math.multiply(z, math.subtract(as_tensor(pos_weight, dtype_of(x)), 1)), 1)
    return math.add(math.multiply(math.subtract(1, z), x), math.multiply(weight, softplus(math.negative(x))))
