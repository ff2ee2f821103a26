"""The rules of elementwise primitives. A complex gradient is `dy * conj(f'(x))`, as in TensorFlow."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import conjugated, real_sign
from graphkiln.dialects.prim.rules.registry import (
    MapValue,
    RuleBuilder,
    derivative,
    places_rows,
    vectorizes,
)
from graphkiln.dialects.prim.rules.rows import side_by_side
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim

_Unary: TypeAlias = Callable[[RuleBuilder, Value, Value, Value], Value]

_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _bell(b: RuleBuilder, x: Value) -> Value:
    return b.exp(b.neg(b.mul(x, x)))


def _one_less_square(b: RuleBuilder, x: Value) -> Value:
    return b.sub(1, b.mul(x, x))


# Each takes the gradient, and the conjugates of the operand and of the result.
_UNARY: dict[scalars.Scalar, _Unary] = {
    scalars.NEG: lambda b, dy, x, y: b.neg(dy),
    scalars.ABS: lambda b, dy, x, y: b.mul(dy, real_sign(b, x)),
    scalars.SQRT: lambda b, dy, x, y: b.div(b.mul(dy, 0.5), y),
    scalars.EXP: lambda b, dy, x, y: b.mul(dy, y),
    scalars.EXPM1: lambda b, dy, x, y: b.mul(dy, b.exp(x)),
    scalars.LOG: lambda b, dy, x, y: b.div(dy, x),
    scalars.LOG1P: lambda b, dy, x, y: b.div(dy, b.add(x, 1)),
    scalars.TANH: lambda b, dy, x, y: b.mul(dy, _one_less_square(b, y)),
    scalars.SIGMOID: lambda b, dy, x, y: b.mul(b.mul(dy, y), b.sub(1, y)),
    scalars.ERF: lambda b, dy, x, y: b.mul(b.mul(dy, _ERF_SLOPE), _bell(b, x)),
    scalars.ERFC: lambda b, dy, x, y: b.mul(b.mul(dy, -_ERF_SLOPE), _bell(b, x)),
    scalars.LGAMMA: lambda b, dy, x, y: b.mul(dy, b.digamma(x)),
    scalars.SIN: lambda b, dy, x, y: b.mul(dy, b.apply(scalars.COS, x)),
    scalars.COS: lambda b, dy, x, y: b.mul(b.neg(dy), b.apply(scalars.SIN, x)),
    scalars.TAN: lambda b, dy, x, y: b.mul(dy, b.add(b.mul(y, y), 1)),
    scalars.ASIN: lambda b, dy, x, y: b.div(dy, b.sqrt(_one_less_square(b, x))),
    scalars.ACOS: lambda b, dy, x, y: b.div(b.neg(dy), b.sqrt(_one_less_square(b, x))),
    scalars.ATAN: lambda b, dy, x, y: b.div(dy, b.add(b.mul(x, x), 1)),
    scalars.SINH: lambda b, dy, x, y: b.mul(dy, b.apply(scalars.COSH, x)),
    scalars.COSH: lambda b, dy, x, y: b.mul(dy, b.apply(scalars.SINH, x)),
    scalars.ASINH: lambda b, dy, x, y: b.div(dy, b.apply(scalars.COSH, y)),
    scalars.ACOSH: lambda b, dy, x, y: b.div(dy, b.apply(scalars.SINH, y)),
    scalars.ATANH: lambda b, dy, x, y: b.div(dy, _one_less_square(b, x)),
    scalars.REAL: lambda b, dy, x, y: b.apply(scalars.COMPLEX, dy, 0),
    scalars.IMAG: lambda b, dy, x, y: b.apply(scalars.COMPLEX, 0, dy),
}


@derivative(*_UNARY)
def _unary(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    assert isinstance(op.kind, scalars.Scalar)
    return _UNARY[op.kind](b, dy, conjugated(b, op.operands[0]), conjugated(b, op.result))


@derivative(scalars.FLOOR, scalars.CEIL, scalars.ROUND, scalars.BITCAST)
def _flat(b: RuleBuilder, op: Operation, dy: Value, position: int) -> None:
    return None


@derivative(scalars.ADD, scalars.SUB)
def _sum(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    return b.neg(dy) if op.kind is scalars.SUB and position else dy


@derivative(scalars.MUL)
def _product(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    return b.mul(dy, conjugated(b, op.operands[1 - position]))


@derivative(scalars.DIV)
def _quotient(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    divisor = conjugated(b, op.operands[1])
    return b.mul(dy, b.div(b.neg(conjugated(b, op.result)), divisor)) if position else b.div(dy, divisor)


@derivative(scalars.REM)
def _remainder(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    x, divisor = op.operands
    return b.mul(dy, b.apply(scalars.ROUND, b.div(b.sub(op.result, x), divisor))) if position else dy


@derivative(scalars.POW)
def _power(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    """Where the base has no logarithm, the exponent gets 0."""
    base, exponent = (conjugated(b, operand) for operand in op.operands)
    if position == 0:
        return b.mul(b.mul(dy, exponent), b.apply(scalars.POW, base, b.sub(exponent, 1)))
    has_log = b.ne(base, 0) if base.dtype.kind == "c" else b.gt(base, 0)
    return b.mul(b.mul(dy, conjugated(b, op.result)), b.log(b.select(has_log, base, 1)))


@derivative(scalars.ATAN2)
def _angle(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    y, x = op.operands
    return b.mul(b.neg(y) if position else x, b.div(dy, b.add(b.mul(x, x), b.mul(y, y))))


@derivative(scalars.MAX, scalars.MIN, scalars.MAX_NUMBER, scalars.MIN_NUMBER)
def _extreme(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    """A tie goes to the first operand."""
    low, high = op.operands if op.kind in (scalars.MIN, scalars.MIN_NUMBER) else reversed(op.operands)
    takes_first = b.le(low, high) if op.kind in (scalars.MAX, scalars.MIN) else b.not_(b.lt(high, low))
    return b.select(takes_first, 0, dy) if position else b.select(takes_first, dy, 0)


@derivative(scalars.SELECT)
def _choice(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    return b.select(op.operands[0], dy, 0) if position == 1 else b.select(op.operands[0], 0, dy)


@derivative(scalars.CAST)
def _cast(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    return b.emit(scalars.CAST, dy, **op.attrs | {"dtype": op.operands[0].dtype})


@derivative(scalars.COMPLEX)
def _complex(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    return b.apply(scalars.IMAG if position else scalars.REAL, dy)


def _on_every_row(scalar: scalars.Scalar) -> Callable[..., Value]:
    def rule(b: RuleBuilder, rows: Dim, *operands: MapValue, **attrs: Any) -> Value:
        return b.emit(scalar, *(operand.spread(b, rows) for operand in operands), **attrs)

    return rule


for _scalar in vars(scalars).values():
    if isinstance(_scalar, scalars.Scalar):
        vectorizes(_scalar)(_on_every_row(_scalar))
        places_rows(_scalar)(side_by_side)
