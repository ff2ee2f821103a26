"""Roots, exponentials, logarithms and trigonometry, with their gradient ops."""

from __future__ import annotations

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.tf.lowering import TfBuilder, lowers
from graphkiln.dialects.tf.ops.arithmetic import elementwise
from graphkiln.dialects.tf.ops.common import conjugated, widened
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


@lowers("Xlogy", scalar=scalars.LOG)
@lowers("Xlog1py", scalar=scalars.LOG1P)
def xlogy(b: TfBuilder, x: Value, y: Value, *, scalar: scalars.Scalar) -> Value:
    return b.select(b.eq(x, 0), 0, b.mul(x, b.apply(scalar, y)))


def _result_and_gradient(b: TfBuilder, y: Value, dy: Value) -> tuple[Value, Value]:
    y, dy = b.require_same_shape([y, dy])
    return conjugated(b, y), dy


@lowers("TanhGrad")
def tanh_grad(b: TfBuilder, y: Value, dy: Value) -> Value:
    y, dy = _result_and_gradient(b, y, dy)
    return b.mul(dy, b.sub(1, b.mul(y, y)))


@lowers("SigmoidGrad")
def sigmoid_grad(b: TfBuilder, y: Value, dy: Value) -> Value:
    y, dy = _result_and_gradient(b, y, dy)
    return b.mul(b.mul(dy, y), b.sub(1, y))


@lowers("SqrtGrad")
def sqrt_grad(b: TfBuilder, y: Value, dy: Value) -> Value:
    y, dy = _result_and_gradient(b, y, dy)
    return b.div(b.mul(0.5, dy), y)


@lowers("RsqrtGrad")
def rsqrt_grad(b: TfBuilder, y: Value, dy: Value) -> Value:
    y, dy = _result_and_gradient(b, y, dy)
    return b.mul(b.mul(-0.5, b.mul(dy, y)), b.mul(y, y))


@lowers("ReciprocalGrad", "InvGrad")
def reciprocal_grad(b: TfBuilder, y: Value, dy: Value) -> Value:
    y, dy = _result_and_gradient(b, y, dy)
    return b.mul(b.mul(b.neg(y), y), dy)
