"""Gradients of the TensorFlow ops for which that of their primitives will not do.

It would differ from TensorFlow's at a kink, multiply an infinity by zero in a branch not taken, or be far more work.
A rule may give a gradient in the broadcast shape.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.tf.ops import activations
from graphkiln.dialects.tf.ops.common import conjugated, expanded, widened
from graphkiln.dialects.tf.ops.normalization import fused_batch_norm, fused_batch_norm_grad
from graphkiln.dialects.tf.ops.special import incomplete_gamma
from graphkiln.dialects.prim.rules.registry import OP_RULES, Gradient, NoDerivativeError, RuleBuilder, op_rule
from graphkiln.ir.core import Value
from graphkiln.ir.types import F64

Gradients = Sequence[Value | None]


@op_rule("StopGradient")
def _stop(b: RuleBuilder, g: Gradient) -> Gradients:
    return []


@op_rule("PreventGradient")
def _prevent(b: RuleBuilder, g: Gradient) -> Gradients:
    raise NoDerivativeError(f"Gradient explicitly disabled. Reason: {g.options['message']}")


@op_rule("Lu")
def _undefined(b: RuleBuilder, g: Gradient) -> Gradients:
    raise NoDerivativeError("the op has no derivative; put it behind gk.stop_gradient, or in a gk.custom_gradient")


def _by_slope(op_type: str, slope: Callable[[RuleBuilder, Value, Value], Value]) -> None:
    """`slope(b, x, y)` is the derivative of a function of one real number."""
    OP_RULES[op_type] = lambda b, g: [b.mul(g.dy, slope(b, g.inputs[0], g.outputs[0]))]


def _bessel_i1_slope(b: RuleBuilder, x: Value, y: Value, *, scaled: bool) -> Value:
    is_tiny = b.lt(b.abs(x), 1e-7)
    slope = b.sub(b.node("BesselI0e" if scaled else "BesselI0", x), b.div(y, b.select(is_tiny, 1, x)))
    return b.select(is_tiny, 0.5, b.sub(slope, b.mul(b.node("Sign", x), y)) if scaled else slope)


_by_slope("Elu", lambda b, x, y: b.exp(b.min(x, 0)))
_by_slope(
    "Selu",
    lambda b, x, y: b.select(
        b.lt(x, 0), b.mul(b.exp(b.min(x, 0)), activations.SELU_SCALE_ALPHA), activations.SELU_SCALE
    ),
)
_by_slope("Softplus", lambda b, x, y: b.apply(scalars.SIGMOID, x))
_by_slope(
    "Digamma", lambda b, x, y: b.cast(b.node("Polygamma", b.constant(1, widened(b, x).dtype), widened(b, x)), x.dtype)
)
_by_slope("Erfinv", lambda b, x, y: b.mul(b.exp(b.mul(y, y)), math.sqrt(math.pi) / 2))
_by_slope("Ndtri", lambda b, x, y: b.mul(b.exp(b.mul(b.mul(y, y), 0.5)), math.sqrt(2 * math.pi)))
_by_slope("BesselI0", lambda b, x, y: b.node("BesselI1", x))
_by_slope("BesselI0e", lambda b, x, y: b.sub(b.node("BesselI1e", x), b.mul(b.node("Sign", x), y)))
_by_slope("BesselI1", lambda b, x, y: _bessel_i1_slope(b, x, y, scaled=False))
_by_slope("BesselI1e", lambda b, x, y: _bessel_i1_slope(b, x, y, scaled=True))


def _from_result(op_type: str, gradient: Callable[[RuleBuilder, Value, Value], Value]) -> None:
    """An activation's result tells its slope, so its operand need not be kept."""
    OP_RULES[op_type] = lambda b, g: [gradient(b, g.dy, g.outputs[0])]


_from_result("Relu", activations.relu_grad)
_from_result("Relu6", activations.relu6_grad)
_from_result("Rsqrt", lambda b, dy, y: b.node("RsqrtGrad", y, dy))


def _through_softmax(b: RuleBuilder, dy: Value, y: Value) -> Value:
    wide, weights = widened(b, dy), widened(b, y)
    return b.cast(b.mul(b.sub(wide, b.reduce(b.mul(wide, weights), [y.rank - 1], keep_dims=True)), weights), dy.dtype)


_from_result("Softmax", _through_softmax)
_from_result("LogSoftmax", lambda b, dy, y: b.sub(dy, b.mul(b.reduce(dy, [y.rank - 1], keep_dims=True), b.exp(y))))


@op_rule("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits")
def _cross_entropy(b: RuleBuilder, g: Gradient) -> Gradients:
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


@op_rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _batch_norm(b: RuleBuilder, g: Gradient) -> Gradients:
    """As in TensorFlow, the statistics that go in or come out have no gradient."""
    if g.dys[0] is None:
        return []
    options = {name: g.options[name] for name in ("epsilon", "data_format", "is_training")}
    again = fused_batch_norm(b, *g.inputs, exponential_avg_factor=1, has_workspace=False, **options)
    return fused_batch_norm_grad(b, g.dy, g.inputs[0], g.inputs[1], again[3], again[4], **options)[:3]


@op_rule("DivNoNan")
def _div_no_nan(b: RuleBuilder, g: Gradient) -> Gradients:
    x, y = (conjugated(b, value) for value in g.inputs)
    return [b.node("DivNoNan", g.dy, y), b.mul(g.dy, b.node("DivNoNan", b.node("DivNoNan", b.neg(x), y), y))]


@op_rule("MulNoNan")
def _mul_no_nan(b: RuleBuilder, g: Gradient) -> Gradients:
    x, y = (conjugated(b, value) for value in g.inputs)
    return [b.node("MulNoNan", g.dy, y), b.node("MulNoNan", x, g.dy)]


@op_rule("Xlogy")
def _xlogy(b: RuleBuilder, g: Gradient) -> Gradients:
    x, y = (conjugated(b, value) for value in g.inputs)
    return [b.mul(g.dy, b.log(y)), b.mul(g.dy, b.node("Xdivy", x, y))]


@op_rule("Xlog1py")
def _xlog1py(b: RuleBuilder, g: Gradient) -> Gradients:
    x, y = (conjugated(b, value) for value in g.inputs)
    return [b.mul(g.dy, b.apply(scalars.LOG1P, y)), b.mul(g.dy, b.node("Xdivy", x, b.add(y, 1)))]


@op_rule("Xdivy")
def _xdivy(b: RuleBuilder, g: Gradient) -> Gradients:
    x, y = (conjugated(b, value) for value in g.inputs)
    slopes = b.node("Xdivy", b.cast(b.ne(x, 0), x.dtype), y), b.node("Xdivy", b.neg(x), b.mul(y, y))
    return [b.mul(g.dy, slope) for slope in slopes]


def _gamma_slopes(b: RuleBuilder, a: Value, x: Value) -> tuple[Value, Value]:
    """Those of the lower incomplete gamma function, in f64. That along `a` has no closed form."""
    a, x = b.broadcast_all([b.cast(value, F64) for value in (a, x)])
    is_flat = b.or_(b.eq(x, 0), b.eq(x, math.inf))
    # For a whole `a` the continued fraction ends before its derivative has, so that is taken just to either side.
    beside = b.mul(expanded(b, a, -1), b.constant([1 - 1e-6, 1 + 1e-6], F64))
    slopes = b.slope(lambda a: incomplete_gamma(b, a, expanded(b, b.select(is_flat, 1, x), -1), upper=False), beside)
    along_a = b.mul(b.reduce(slopes, [a.rank]), 0.5)
    density = b.exp(b.sub(b.sub(b.node("Xlogy", b.sub(a, 1), x), x), b.node("Lgamma", a)))
    return b.select(is_flat, 0, along_a), density


OP_RULES["Igamma"] = lambda b, g: [b.mul(g.dy, b.cast(slope, g.dy.dtype)) for slope in _gamma_slopes(b, *g.inputs)]
OP_RULES["Igammac"] = lambda b, g: OP_RULES["Igamma"](b, g._replace(dys=[b.neg(g.dy)]))


@op_rule("RandomGamma")
def _gamma_sample(b: RuleBuilder, g: Gradient) -> Gradients:
    """How a sample must move with `alpha` to stay at its quantile."""
    along_a, density = _gamma_slopes(b, g.inputs[1], g.outputs[0])
    return [None, b.mul(g.dy, b.cast(b.node("DivNoNan", b.neg(along_a), density), g.dy.dtype))]


@op_rule("ComplexAbs")
def _complex_abs(b: RuleBuilder, g: Gradient) -> Gradients:
    x = g.inputs[0]
    return [b.mul(x, b.cast(b.node("DivNoNan", g.dy, g.outputs[0]), x.dtype))]


@op_rule("TensorScatterUpdate")
def _scatter_update(b: RuleBuilder, g: Gradient) -> Gradients:
    """Updates of one place all get its gradient, as in TensorFlow, which does not say which of them wins."""
    _, indices, updates = g.inputs
    places = expanded(b, indices, 1) if indices.rank == 1 and updates.rank == g.dy.rank else indices
    found = b.node("GatherNd", g.dy, places, bad_indices_policy=g.options["bad_indices_policy"])
    return [
        b.node("TensorScatterUpdate", g.dy, indices, b.node("ZerosLike", updates), **g.options),
        None,
        b.require_shape(found, updates.shape),
    ]


@op_rule("CropAndResize")
def _crop(b: RuleBuilder, g: Gradient) -> Gradients:
    """Boxes get the gradient of bilinear sampling whatever the method, as in TensorFlow."""
    image, boxes, indices, _ = g.inputs
    options = {"T": image.dtype, "method": g.options["method"]}
    sizes = b.node("Shape", image)
    d_image = b.node("CropAndResizeGradImage", g.dy, boxes, indices, sizes, **options) if image.dtype.is_float else None
    d_boxes = b.node("CropAndResizeGradBoxes", g.dy, image, boxes, indices)
    return [d_image and b.require_shape(d_image, image.shape), b.require_shape(d_boxes, boxes.shape)]


def _block_lstm(op_type: str, gradient_op: str) -> None:
    """As in TensorFlow, clipping the cell does not stop its gradient, and only the cells and the outputs have one."""

    def rule(b: RuleBuilder, g: Gradient) -> Gradients:
        seeds = [g.dys[i] or b.node("ZerosLike", g.outputs[i]) for i in (1, 6)]
        found = b.nodes(gradient_op, *g.inputs, *g.outputs, *seeds, use_peephole=g.options["use_peephole"])
        return [None, *(b.require_shape(dx, x.shape) for dx, x in zip(found, g.inputs[1:]))]

    OP_RULES[op_type] = rule


_block_lstm("BlockLSTM", "BlockLSTMGrad")
_block_lstm("BlockLSTMV2", "BlockLSTMGradV2")


@op_rule("Polygamma")
def _polygamma(b: RuleBuilder, g: Gradient) -> Gradients:
    return [None, b.mul(g.dy, b.node("Polygamma", b.add(g.inputs[0], 1), g.inputs[1]))]


@op_rule("Zeta")
def _zeta(b: RuleBuilder, g: Gradient) -> Gradients:
    s, q = g.inputs
    return [None, b.mul(b.mul(g.dy, b.neg(s)), b.node("Zeta", b.add(s, 1), q))]


@op_rule("Betainc")
def _incomplete_beta(b: RuleBuilder, g: Gradient) -> Gradients:
    p, q, x = g.inputs
    log_beta = b.sub(b.add(b.node("Lgamma", p), b.node("Lgamma", q)), b.node("Lgamma", b.add(p, q)))
    log_density = b.add(b.node("Xlog1py", b.sub(q, 1), b.neg(x)), b.node("Xlogy", b.sub(p, 1), x))
    return [None, None, b.mul(g.dy, b.exp(b.sub(log_density, log_beta)))]


def _straight_through(op_type: str, *attributes: str) -> None:
    """Quantisation passes the gradient of what it does not clip, by an op of its own."""

    def rule(b: RuleBuilder, g: Gradient) -> Gradients:
        gradient_op = op_type + ("Grad" if op_type.endswith("V4") else "Gradient")
        return b.nodes(gradient_op, g.dy, *g.inputs, **{name: g.options[name] for name in attributes})

    OP_RULES[op_type] = rule


_straight_through("FakeQuantWithMinMaxArgs", "min", "max", "num_bits", "narrow_range")
_straight_through("FakeQuantWithMinMaxVars", "num_bits", "narrow_range")
_straight_through("FakeQuantWithMinMaxVarsPerChannel", "num_bits", "narrow_range")
_straight_through("QuantizeAndDequantizeV4", "axis")


@op_rule("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3")
def _unchanged(b: RuleBuilder, g: Gradient) -> Gradients:
    return [g.dy]


TAPED = "_gk_taped"
"""On an `EagerPyFunc` whose first result names the record of the ops that its body ran."""
REPLAY_TOKEN = "graphkiln_gradient"
"""The callback that takes such a name, which results have a gradient, the inputs, and those gradients."""


@op_rule("EagerPyFunc", "PyFunc", "PyFuncStateless")
def _callback(b: RuleBuilder, g: Gradient) -> Gradients:
    if not g.options.get(TAPED):
        raise NoDerivativeError(
            "a numpy_function, or a model with state of its own, has no derivative; give it a gk.custom_gradient, "
            "put it behind gk.stop_gradient, or use gk.py_function with gk.ops in its body"
        )
    reached = b.constant([dy is not None for dy in g.dys[1:]])
    inexact = [x for x in g.inputs if x.dtype.kind in "fc"]
    operands = [g.outputs[0], reached, *inexact, *filter(None, g.dys[1:])]
    types = (g.outputs[0].dtype, *(x.dtype for x in inexact))
    found = iter(b.nodes("EagerPyFunc", operands, token=REPLAY_TOKEN, Tout=types, **{TAPED: True})[1:])
    return [next(found) if x in inexact else None for x in g.inputs]
