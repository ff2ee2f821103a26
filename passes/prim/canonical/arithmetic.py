"""Constant folding and algebraic identities.

Each holds for NaN, the infinities and both zeros, so `x + 0.0`, `x * 0.0` and `x - x` stay as they are. Complex numbers
are left alone: even `z * 1` turns an infinite part into NaN.
"""

from __future__ import annotations

import math

import numpy as np

from graphkiln.dialects.prim import contractions, movement, reductions, scalars, views
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.numerics import highest, lowest
from graphkiln.dialects.prim.primitive import Primitive
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import BF16, BOOL, F32, F64, DType
from graphkiln.passes.prim.canonical.rules import ELEMENTWISE, canonical, primitives_of, splat


@canonical.on(*primitives_of(scalars, views, movement, reductions, contractions))
def fold_constants(b: PrimBuilder, op: Operation) -> Value | None:
    """Catches the operands that became constants after the operation was built."""
    if not isinstance(op.kind, Primitive) or any(operand.op is None for operand in op.operands):
        return None
    return b.fold(op.kind, op.operands, op.attrs, op.result.tensor_type)


def _is_neutral(op: Operation, number: float, dtype: DType) -> bool:
    if op.kind in (scalars.ADD, scalars.SUB):
        # -0.0 + 0.0 is +0.0, so only one of the zeros is neutral.
        return number == 0 and (not dtype.is_float or bool(np.signbit(number)) == (op.kind is scalars.ADD))
    if op.kind in (scalars.MAX, scalars.MIN):
        return bool(number == (lowest if op.kind is scalars.MAX else highest)(dtype))
    if op.kind is scalars.AND:
        return dtype == BOOL and bool(number)
    return number == (0 if op.kind in (scalars.OR, scalars.XOR) else 1)


_COMMUTATIVE = (scalars.ADD, scalars.MUL, scalars.MAX, scalars.MIN, scalars.AND, scalars.OR, scalars.XOR)


@canonical.on(*_COMMUTATIVE, scalars.SUB, scalars.DIV, scalars.FLOOR_DIV, scalars.POW)
def drop_neutral_operand(b: PrimBuilder, op: Operation) -> Value | None:
    left, right = op.operands
    for x, other in ((left, right), (right, left)) if op.kind in _COMMUTATIVE else ((left, right),):
        if (number := splat(other)) is not None and _is_neutral(op, number, x.dtype):
            return x
    return None


@canonical.on(scalars.MUL, scalars.AND, scalars.OR)
def keep_absorbing_operand(b: PrimBuilder, op: Operation) -> Value | None:
    """An integer times zero, `x and false`, `x or true`."""
    if op.result.dtype.kind not in ("b" if op.kind is scalars.OR else "biu"):
        return None
    return next((operand for operand in op.operands if splat(operand) == (op.kind is scalars.OR)), None)


@canonical.on(scalars.DIV)
def multiply_by_exact_reciprocal(b: PrimBuilder, op: Operation) -> Value | None:
    x, divisor = op.operands
    number = splat(divisor) if x.dtype.is_float else None
    if number is None or abs(math.frexp(number)[0]) != 0.5:
        return None
    smallest = float(np.finfo((F32 if x.dtype == BF16 else x.dtype).numpy).smallest_normal)
    return b.mul(x, 1 / number) if smallest <= abs(number) <= 1 / smallest else None


@canonical.on(scalars.POW)
def expand_square(b: PrimBuilder, op: Operation) -> Value | None:
    x, exponent = op.operands
    return b.mul(x, x) if splat(exponent) == 2 else None


@canonical.on(scalars.NEG, scalars.NOT)
def cancel_double_negation(b: PrimBuilder, op: Operation) -> Value | None:
    inner = op.operands[0].defined_by(op.kind)
    return inner.operands[0] if inner else None


@canonical.on(scalars.ADD, scalars.SUB)
def absorb_negation(b: PrimBuilder, op: Operation) -> Value | None:
    """`a + -b` is `a - b`, and `a - -b` is `a + b`."""
    left, right = op.operands
    if negation := right.defined_by(scalars.NEG):
        return (b.sub if op.kind is scalars.ADD else b.add)(left, negation.operands[0])
    if op.kind is scalars.ADD and (negation := left.defined_by(scalars.NEG)):
        return b.sub(right, negation.operands[0])
    return None


@canonical.on(scalars.SELECT)
def simplify_select(b: PrimBuilder, op: Operation) -> Value | None:
    condition, chosen, other = op.operands
    if chosen is other:
        return chosen
    if (known := splat(condition)) is not None:
        return chosen if known else other
    negation = condition.defined_by(scalars.NOT)
    return b.emit(scalars.SELECT, negation.operands[0], other, chosen) if negation else None


def _holds_every_value(wide: DType, narrow: DType) -> bool:
    if narrow == BOOL:
        return wide.kind in "iuf"
    if narrow.is_integer:
        return wide.is_integer and bool(np.can_cast(narrow.numpy, wide.numpy))
    return narrow.is_float and wide in (F32, F64) and wide.size > narrow.size


@canonical.on(scalars.CAST)
def drop_round_trip_cast(b: PrimBuilder, op: Operation) -> Value | None:
    """There and back through a type that loses nothing. A cast that rounds always stays."""
    x = op.operands[0]
    if x.dtype == op.result.dtype:
        return x
    inner = x.defined_by(scalars.CAST)
    if inner is None or inner.operands[0].dtype != op.result.dtype:
        return None
    return inner.operands[0] if _holds_every_value(x.dtype, op.result.dtype) else None


@canonical.on(*ELEMENTWISE)
def compute_before_broadcasting(b: PrimBuilder, op: Operation) -> Value | None:
    """An axis that every operand only repeats along is computed once."""
    broadcasts = [operand.defined_by(views.BROADCAST) for operand in op.operands]
    sources = [broadcast.operands[0] for broadcast in broadcasts if broadcast is not None]
    if len(sources) < len(op.operands) or not isinstance(op.kind, Primitive):
        return None
    shape = op.result.shape
    needed: list[Dim] = [
        extent if any(source.rank >= -axis and source.shape[axis] != 1 for source in sources) else 1
        for axis, extent in enumerate(shape, -len(shape))
    ]
    if tuple(needed) == shape:
        return None
    needed = needed[len(shape) - max(source.rank for source in sources) :]
    return b.broadcast(b.emit(op.kind, *(b.broadcast(source, needed) for source in sources), **op.attrs), shape)
