"""Roots, exponentials, logarithms and trigonometry, with their gradient ops."""

from __future__ import annotations

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import conjugated, widened
from graphkiln.dialects.tf.lowering.gradients import Gradient, GradientBuilder, Gradients, from_result, gradient_of
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.mathematics.arithmetic import elementwise
from graphkiln.ir.core import Value

_PRIMITIVES = (
    *(scalars.SQRT, scalars.EXP, scalars.EXPM1, scalars.LOG, scalars.LOG1P, scalars.TANH, scalars.SIGMOID),
    *(scalars.ERF, scalars.ERFC, scalars.LGAMMA, scalars.SIN, scalars.COS, scalars.TAN, scalars.SINH, scalars.COSH),
    *(scalars.ASIN, scalars.ACOS, scalars.ATAN, scalars.ATAN2, scalars.ASINH, scalars.ACOSH, scalars.ATANH),
)

for _scalar in _PRIMITIVES:
    lowers(_scalar.mnemonic.capitalize(), scalar=_scalar)(elementwise)


@lowers("Rsqrt")
def rsqrt(b: TfBuilder, x: Value) -> Value:
    return b.cast(b.div(1, b.sqrt(widened(b, x))), x.dtype)


from_result("Rsqrt", lambda b, dy, y: b.node("RsqrtGrad", y, dy))


@lowers("Xlogy", scalar=scalars.LOG)
@lowers("Xlog1py", scalar=scalars.LOG1P)
def xlogy(b: TfBuilder, x: Value, y: Value, *, scalar: scalars.Scalar) -> Value:
    return b.select(b.eq(x, 0), 0, b.mul(x, b.apply(scalar, y)))


@gradient_of("Xlogy")
def _xlogy_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    x, y = (conjugated(b, value) for value in g.inputs)
    return [b.mul(g.dy, b.log(y)), b.mul(g.dy, b.node("Xdivy", x, y))]


@gradient_of("Xlog1py")
def _xlog1py_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    x, y = (conjugated(b, value) for value in g.inputs)
    return [b.mul(g.dy, b.apply(scalars.LOG1P, y)), b.mul(g.dy, b.node("Xdivy", x, b.add(y, 1)))]


def _paired(b: TfBuilder, y: Value, dy: Value) -> list[Value]:
    """With one shape. A scalar goes with any tensor of one element."""
    if () in (y.tensor_type.shape, dy.tensor_type.shape):
        y = b.require_shape(y, (1,) * y.rank)
        dy = b.reshape(b.only_element(dy), y.shape)
    return b.require_same_shape([y, dy])


@lowers("TanhGrad")
def tanh_grad(b: TfBuilder, y: Value, dy: Value) -> Value:
    """Unlike the ops below, this and `SigmoidGrad` take a complex `y` that the graph has conjugated already."""
    y, dy = _paired(b, y, dy)
    return b.mul(dy, b.sub(1, b.mul(y, y)))


@lowers("SigmoidGrad")
def sigmoid_grad(b: TfBuilder, y: Value, dy: Value) -> Value:
    y, dy = _paired(b, y, dy)
    return b.mul(b.mul(dy, y), b.sub(1, y))


def _zero_with(b: TfBuilder, dy: Value, dx: Value) -> Value:
    """No gradient comes of none, even at a pole. Only a NaN is replaced, so that the derivative by `dy` stays."""
    return b.select(b.and_(b.eq(dy, 0), b.ne(dx, dx)), 0, dx)


@lowers("SqrtGrad")
def sqrt_grad(b: TfBuilder, y: Value, dy: Value) -> Value:
    y, dy = _paired(b, conjugated(b, y), dy)
    return _zero_with(b, dy, b.div(b.mul(0.5, dy), y))


@lowers("RsqrtGrad")
def rsqrt_grad(b: TfBuilder, y: Value, dy: Value) -> Value:
    y, dy = _paired(b, conjugated(b, y), dy)
    return _zero_with(b, dy, b.mul(b.mul(-0.5, b.mul(dy, y)), b.mul(y, y)))


@lowers("ReciprocalGrad", "InvGrad")
def reciprocal_grad(b: TfBuilder, y: Value, dy: Value) -> Value:
    y, dy = _paired(b, conjugated(b, y), dy)
    return _zero_with(b, dy, b.mul(b.mul(b.neg(y), y), dy))
