"""Biases, batch normalisation and local response normalisation, with their gradients."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import along, replaced, widened
from graphkiln.dialects.tf.lowering.gradients import Gradient, GradientBuilder, Gradients, gradient_of
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import of_ranks, shaped_by
from graphkiln.dialects.tf.ops.networks.layouts import Layout
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim


def _channel_axis(b: TfBuilder, x: Value, data_format: str) -> int:
    rank = b.require_rank(x, at_least=2, what="Input tensor").rank
    return 1 if data_format == "NCHW" else rank - 1


def _per_channel(b: TfBuilder, x: Value, axis: int, vectors: Sequence[Value], what: str) -> list[Value]:
    """`x`, then the vectors, with one spelling of the number of channels."""
    vectors = [b.require_rank(vector, 1, what=what) for vector in vectors]
    depth = x.shape[axis]
    for vector in vectors:
        clash = ("Dimensions must be equal, but are ", depth, " and ", vector.shape[0])
        depth = b.require_equal(depth, vector.shape[0], *clash, f": {what} must have one element for each channel")
    return [b.require_shape(x, replaced(x.shape, axis, depth)), *(b.require_shape(v, (depth,)) for v in vectors)]


@lowers("BiasAdd", "BiasAddV1")
def bias_add(b: TfBuilder, x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    axis = _channel_axis(b, x, data_format)
    x, bias = _per_channel(b, x, axis, [bias], "bias")
    return b.add(x, along(b, bias, axis, x.rank))


@lowers("BiasAddGrad")
@shaped_by(of_ranks(1))
def bias_add_grad(b: TfBuilder, dy: Value, *, data_format: str) -> Value:
    return b.reduce(dy, replaced(range(dy.rank), _channel_axis(b, dy, data_format)))


def _affine(b: TfBuilder, x: Value, factor: Value, mean: Value, offset: Value) -> Value:
    """`(x - mean) * factor + offset`. After a convolution, `fold-scales` may merge both sums with its bias."""
    centred = b.apply(scalars.ADD, x, b.neg(mean), reassociate=True)
    return b.apply(scalars.ADD, b.mul(centred, factor), offset, reassociate=True)


def _inverse_deviation(b: TfBuilder, variance: Value, epsilon: float) -> Value:
    return b.div(1, b.sqrt(b.add(variance, epsilon)))


def _channel_means(b: TfBuilder, x: Value) -> Value:
    return b.div(b.reduce(x, range(x.rank - 1)), dims.product(x.shape[:-1]))


@lowers("FusedBatchNorm", "FusedBatchNormV2", has_workspace=False)
@lowers("FusedBatchNormV3", has_workspace=True)
def fused_batch_norm(
    b: TfBuilder, x: Value, scale: Value, offset: Value, mean: Value, variance: Value,
    *, epsilon: float, exponential_avg_factor: float, data_format: str, is_training: bool, has_workspace: bool,
) -> list[Value]:  # fmt: skip
    layout = Layout.of(data_format)
    wide = b.cast(layout.enter(b, x), scale.dtype)
    wide, scale, offset = _per_channel(b, wide, -1, [scale, offset], "scale and offset")
    if not is_training or exponential_avg_factor != 1:
        wide, scale, offset, mean, variance = _per_channel(b, wide, -1, [scale, offset, mean, variance], "statistics")
    if is_training:
        batch_mean = _channel_means(b, wide)
        centred = b.sub(wide, batch_mean)
        batch_variance = _channel_means(b, b.mul(centred, centred))
        y = b.add(b.mul(centred, b.mul(_inverse_deviation(b, batch_variance, epsilon), scale)), offset)
        count = dims.product(wide.shape[:-1])
        correction = b.div(b.tensor(count, scale.dtype), dims.maximum(count - 1, 1))
        running = [batch_mean, b.mul(batch_variance, correction)]
        if exponential_avg_factor != 1:
            kept, taken = 1 - exponential_avg_factor, exponential_avg_factor
            running = [b.add(b.mul(old, kept), b.mul(new, taken)) for old, new in zip((mean, variance), running)]
        statistics = [*running, batch_mean, batch_variance]
    else:
        y = _affine(b, wide, b.mul(_inverse_deviation(b, variance, epsilon), scale), mean, offset)
        statistics = [mean, variance, mean, variance]
    workspace = [b.constant(0, scale.dtype)] * has_workspace
    return [layout.leave(b, b.cast(y, x.dtype)), *statistics, *workspace]


@lowers("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def fused_batch_norm_grad(
    b: TfBuilder, dy: Value, x: Value, scale: Value, mean: Value, variance: Value, workspace: Value | None = None,
    *, epsilon: float, data_format: str, is_training: bool,
) -> list[Value]:  # fmt: skip
    layout, dtype = Layout.of(data_format), x.dtype
    x, dy = (b.cast(layout.enter(b, value), scale.dtype) for value in (x, dy))
    x, scale, mean, variance = _per_channel(b, x, -1, [scale, mean, variance], "scale and statistics")
    dy = b.require_shape(dy, x.shape)
    others, count = range(x.rank - 1), dims.product(x.shape[:-1])
    centred, inverse = b.sub(x, mean), _inverse_deviation(b, variance, epsilon)
    d_offset, covariance = b.reduce(dy, others), b.reduce(b.mul(dy, centred), others)
    if is_training:  # the batch's statistics depend on x too
        slope = b.mul(b.mul(inverse, inverse), b.div(covariance, count))
        dy = b.sub(b.sub(dy, b.div(d_offset, count)), b.mul(centred, slope))
    dx = layout.leave(b, b.cast(b.mul(dy, b.mul(scale, inverse)), dtype))
    d_scale = b.select(b.eq(b.dims(count), 0), 0, b.mul(covariance, inverse))
    return [dx, d_scale, d_offset, *[b.constant([], scale.dtype)] * 2]


@gradient_of("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _batch_norm_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    """As in TensorFlow, the statistics that go in or come out have no gradient."""
    if g.dys[0] is None:
        return []
    options = {name: g.options[name] for name in ("epsilon", "data_format", "is_training")}
    again = fused_batch_norm(b, *g.inputs, exponential_avg_factor=1, has_workspace=False, **options)
    return fused_batch_norm_grad(b, g.dy, g.inputs[0], g.inputs[1], again[3], again[4], **options)[:3]


@lowers("BatchNormWithGlobalNormalization")
def batch_norm_with_global_normalization(
    b: TfBuilder, x: Value, mean: Value, variance: Value, offset: Value, scale: Value,
    *, variance_epsilon: float, scale_after_normalization: bool,
) -> Value:  # fmt: skip
    vectors = [mean, variance, offset, scale]
    x, mean, variance, offset, scale = _per_channel(b, b.require_rank(x, 4), -1, vectors, "statistics")
    factor = _inverse_deviation(b, variance, variance_epsilon)
    return _affine(b, x, b.mul(factor, scale) if scale_after_normalization else factor, mean, offset)


@lowers("BatchNormWithGlobalNormalizationGrad")
def batch_norm_with_global_normalization_grad(
    b: TfBuilder, x: Value, mean: Value, variance: Value, scale: Value, dy: Value,
    *, variance_epsilon: float, scale_after_normalization: bool,
) -> list[Value]:  # fmt: skip
    x, mean, variance, scale = _per_channel(b, b.require_rank(x, 4), -1, [mean, variance, scale], "statistics")
    dy, inverse = b.require_shape(dy, x.shape), _inverse_deviation(b, variance, variance_epsilon)
    factor = b.mul(inverse, scale) if scale_after_normalization else inverse
    d_offset, moment = b.reduce(dy, range(3)), b.reduce(b.mul(dy, b.sub(x, mean)), range(3))
    d_variance = b.mul(b.mul(moment, factor), b.mul(b.mul(inverse, inverse), -0.5))
    d_scale = b.mul(moment, inverse) if scale_after_normalization else b.full(scale.shape, 0, scale.dtype)
    return [b.mul(dy, factor), b.neg(b.mul(d_offset, factor)), d_variance, d_offset, d_scale]


def _neighbourhood_sums(b: TfBuilder, x: Value, radius: int) -> Value:
    ones: tuple[Dim, ...] = (1,) * 4
    cells = b.windows(x, (1, 1, 1, 2 * radius + 1), ones, ones, (0, 0, 0, radius), x.shape)
    return b.reduce(cells, range(4, 8))


def _local_norm(b: TfBuilder, x: Value, radius: int, bias: float, alpha: float) -> Value:
    return b.add(b.mul(_neighbourhood_sums(b, b.mul(x, x), radius), alpha), bias)


@lowers("LRN")
def lrn(b: TfBuilder, x: Value, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Value:
    wide = widened(b, b.require_rank(x, 4))
    norm = _local_norm(b, wide, depth_radius, bias, alpha)
    return b.cast(b.mul(wide, b.apply(scalars.POW, norm, -beta)), x.dtype)


@lowers("LRNGrad")
def lrn_grad(
    b: TfBuilder, dy: Value, x: Value, y: Value, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Value:
    dtype = x.dtype
    dy, x, y = (widened(b, value) for value in b.require_same_shape([b.require_rank(dy, 4), x, y]))
    norm = _local_norm(b, x, depth_radius, bias, alpha)
    through_norms = b.mul(x, _neighbourhood_sums(b, b.div(b.mul(dy, y), norm), depth_radius))
    return b.cast(b.sub(b.mul(dy, b.apply(scalars.POW, norm, -beta)), b.mul(through_norms, 2 * alpha * beta)), dtype)
