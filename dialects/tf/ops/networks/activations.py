"""Activations, softmax and the losses built on it, with their gradient ops."""

from __future__ import annotations

import math

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import expanded, widened, within
from graphkiln.dialects.prim.numerics import float_limits
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.gradients import (
    Gradient,
    GradientBuilder,
    Gradients,
    by_slope,
    from_result,
    gradient_of,
)
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import of_ranks, shaped_by
from graphkiln.ir.core import Value
from graphkiln.ir.types import I64

SELU_SCALE = 1.0507009873554804934193349852946
SELU_SCALE_ALPHA = 1.7580993408473768599402175208123


@lowers("Relu")
def relu(b: TfBuilder, x: Value) -> Value:
    return b.max(x, 0)


@lowers("Relu6")
def relu6(b: TfBuilder, x: Value) -> Value:
    return b.clamp(x, 0, 6)


@lowers("LeakyRelu")
def leaky_relu(b: TfBuilder, x: Value, *, alpha: float) -> Value:
    return b.select(b.gt(x, 0), x, b.mul(x, alpha))


@lowers("Elu")
def elu(b: TfBuilder, x: Value) -> Value:
    return b.select(b.lt(x, 0), b.apply(scalars.EXPM1, x), x)


by_slope("Elu", lambda b, x, y: b.exp(b.min(x, 0)))


@lowers("Selu")
def selu(b: TfBuilder, x: Value) -> Value:
    return b.select(b.lt(x, 0), b.mul(b.apply(scalars.EXPM1, x), SELU_SCALE_ALPHA), b.mul(x, SELU_SCALE))


by_slope(
    "Selu",
    lambda b, x, y: b.select(b.lt(x, 0), b.mul(b.exp(b.min(x, 0)), SELU_SCALE_ALPHA), SELU_SCALE),
)


@lowers("Softplus")
def softplus(b: TfBuilder, x: Value) -> Value:
    """Past the thresholds, `log1p(exp(x))` is `x` or `exp(x)` to within rounding."""
    threshold = math.log(float_limits(x.dtype).eps) + 2
    wide = widened(b, x)
    growth = b.exp(wide)
    middle = b.select(b.lt(wide, threshold), growth, b.apply(scalars.LOG1P, growth))
    return b.cast(b.select(b.gt(wide, -threshold), wide, middle), x.dtype)


by_slope("Softplus", lambda b, x, y: b.apply(scalars.SIGMOID, x))


@lowers("Softsign")
def softsign(b: TfBuilder, x: Value) -> Value:
    return b.div(x, b.add(b.abs(x), 1))


@lowers("ReluGrad")
def relu_grad(b: TfBuilder, dy: Value, x: Value) -> Value:
    dy, x = b.require_same_shape([dy, x])
    return b.mul(dy, b.cast(b.gt(x, 0), dy.dtype))


from_result("Relu", relu_grad)


@lowers("Relu6Grad")
def relu6_grad(b: TfBuilder, dy: Value, x: Value) -> Value:
    dy, x = b.require_same_shape([dy, x])
    return b.mul(dy, b.cast(b.and_(b.gt(x, 0), b.lt(x, 6)), dy.dtype))


from_result("Relu6", relu6_grad)


@lowers("LeakyReluGrad")
def leaky_relu_grad(b: TfBuilder, dy: Value, x: Value, *, alpha: float) -> Value:
    dy, x = b.require_same_shape([dy, x])
    return b.select(b.gt(x, 0), dy, b.mul(dy, alpha))


@lowers("EluGrad")
def elu_grad(b: TfBuilder, dy: Value, y: Value) -> Value:
    dy, y = b.require_same_shape([dy, y])
    return b.select(b.lt(y, 0), b.mul(b.add(y, 1), dy), dy)


@lowers("SeluGrad")
def selu_grad(b: TfBuilder, dy: Value, y: Value) -> Value:
    dy, y = b.require_same_shape([dy, y])
    return b.mul(dy, b.select(b.lt(y, 0), b.add(y, SELU_SCALE_ALPHA), SELU_SCALE))


@lowers("SoftplusGrad")
def softplus_grad(b: TfBuilder, dy: Value, x: Value) -> Value:
    dy, x = b.require_same_shape([dy, x])
    return b.div(dy, b.add(b.exp(b.neg(x)), 1))


@lowers("SoftsignGrad")
def softsign_grad(b: TfBuilder, dy: Value, x: Value) -> Value:
    dy, x = b.require_same_shape([dy, x])
    scale = b.add(b.abs(x), 1)
    return b.div(dy, b.mul(scale, scale))


def _softmax_parts(b: TfBuilder, logits: Value) -> tuple[Value, Value, Value]:
    """The logits less their greatest, the exponentials of those, and their sums."""
    last = [b.require_rank(logits, at_least=1, what="logits").rank - 1]
    logits = widened(b, logits)
    shifted = b.sub(logits, b.reduce(logits, last, "max_number", keep_dims=True))
    weights = b.exp(shifted)
    return shifted, weights, b.reduce(weights, last, keep_dims=True)


@lowers("Softmax")
def softmax(b: TfBuilder, logits: Value) -> Value:
    _, weights, total = _softmax_parts(b, logits)
    return b.cast(b.mul(weights, b.div(1, total)), logits.dtype)


def _through_softmax(b: GradientBuilder, dy: Value, y: Value) -> Value:
    wide, weights = widened(b, dy), widened(b, y)
    return b.cast(b.mul(b.sub(wide, b.reduce(b.mul(wide, weights), [y.rank - 1], keep_dims=True)), weights), dy.dtype)


from_result("Softmax", _through_softmax)


@lowers("LogSoftmax")
def log_softmax(b: TfBuilder, logits: Value) -> Value:
    shifted, _, total = _softmax_parts(b, logits)
    return b.cast(b.sub(shifted, b.log(total)), logits.dtype)


from_result("LogSoftmax", lambda b, dy, y: b.sub(dy, b.mul(b.reduce(dy, [y.rank - 1], keep_dims=True), b.exp(y))))


@lowers("SoftmaxCrossEntropyWithLogits")
def cross_entropy(b: TfBuilder, logits: Value, labels: Value) -> list[Value]:
    logits, labels = b.broadcast_all([logits, widened(b, labels)])
    require(logits.rank == 2, "logits and labels must be either 2-dimensional, or broadcasted to be 2-dimensional")
    shifted, weights, total = _softmax_parts(b, logits)
    loss = b.reduce(b.mul(labels, b.sub(b.log(total), shifted)), [1])
    return [b.cast(x, logits.dtype) for x in (loss, b.sub(b.div(weights, total), labels))]


@lowers("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(b: TfBuilder, logits: Value, labels: Value) -> list[Value]:
    logits = b.require_rank(logits, 2, what="logits")
    batch, classes = logits.shape
    labels = b.require_shape(b.require_rank(labels, 1, what="labels"), (batch,))
    b.require_le(1, classes, "Must have at least one class, but got logits shape ", logits.shape)
    outside = (" which is outside the valid range of [0, ", classes, ")")
    b.check(within(b, labels, classes), "Received a label value of ", labels, *outside)
    shifted, weights, total = _softmax_parts(b, logits)
    loss = b.sub(b.reshape(b.log(total), (batch,)), b.gather(shifted, labels, 1, 1))
    chosen = b.cast(b.eq(b.iota(logits.shape, 1), expanded(b, b.cast(labels, I64), 1)), weights.dtype)
    return [b.cast(x, logits.dtype) for x in (loss, b.sub(b.div(weights, total), chosen))]


@gradient_of("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits")
def _cross_entropy_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    """The second output is the gradient of the first: the softmax less the labels."""
    (logits, labels), (d_loss, d_backprop) = g.inputs, g.dys
    logits, is_dense = b.broadcast(logits, g.outputs[1].shape), labels.dtype.is_float
    terms: list[tuple[Value, Value]] = []
    if d_loss is not None:
        scale = expanded(b, d_loss, 1)
        terms.append((b.mul(scale, g.outputs[1]), b.neg(b.mul(scale, b.node("LogSoftmax", logits)))))
    if d_backprop is not None:
        terms.append((_through_softmax(b, d_backprop, b.node("Softmax", logits)), b.neg(d_backprop)))
    return [b.add(*column) if len(column) == 2 else column[0] for column in zip(*terms)][: 1 + is_dense]


@lowers("L2Loss")
@shaped_by(of_ranks(0))
def l2_loss(b: TfBuilder, x: Value) -> Value:
    wide = widened(b, x)
    return b.cast(b.mul(b.reduce(b.mul(wide, wide), range(x.rank)), 0.5), x.dtype)
