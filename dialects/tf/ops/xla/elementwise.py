"""StableHLO's elementwise ops. Unlike TensorFlow's they do not broadcast, and are defined for every input."""

from __future__ import annotations

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.folding import symbolic_value
from graphkiln.dialects.prim.idioms import real_sign, round_half_away, widened
from graphkiln.dialects.prim.numerics import float_limits, highest, lowest
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.mathematics import arithmetic, elementary
from graphkiln.dialects.tf.ops.mathematics.arithmetic import UNSIGNED, reinterpret
from graphkiln.dialects.tf.ops.xla.layouts import before_unit_axes, with_unit_axes_of
from graphkiln.dialects.tf.ops.xla.rules import stablehlo
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.types import BOOL, DTYPES, U8, DType

_PRIMITIVES = """add and or xor not floor ceil sqrt log tanh tan atan2 complex erf erfc lgamma asin acos atan sinh cosh
    asinh acosh atanh subtract=sub multiply=mul negate=neg maximum=max minimum=min sine=sin cosine=cos exponential=exp
    exponential_minus_one=expm1 log_plus_one=log1p logistic=sigmoid round_nearest_even=round select"""
"""Each op, and its primitive if that has another name."""
_ON_FLAGS = {scalars.ADD: scalars.OR, scalars.MAX: scalars.OR, scalars.MUL: scalars.AND, scalars.MIN: scalars.AND}


def elementwise(b: TfBuilder, *operands: Value, scalar: scalars.Scalar) -> Value:
    """Only the condition of a `select` may be a scalar beside tensors."""
    scalar = _ON_FLAGS.get(scalar, scalar) if operands[0].dtype == BOOL else scalar
    same = b.broadcast_all(_with_scalars(b, *operands))
    if lean := next(filter(None, map(before_unit_axes, same)), None):
        return b.reshape(b.apply(scalar, *(with_unit_axes_of(b, x, lean.shape) for x in same)), same[0].shape)
    return b.apply(scalar, *same)


for _names in (entry.split("=") for entry in _PRIMITIVES.split()):
    stablehlo(_names[0], scalar=getattr(scalars, _names[-1].upper()))(elementwise)

stablehlo("abs")(arithmetic.abs_)
stablehlo("rsqrt")(elementary.rsqrt)
stablehlo("is_finite", scalar=scalars.LT)(arithmetic.compare_with_infinity)
stablehlo("round_nearest_afz")(round_half_away)


def _signed(dtype: DType) -> DType:
    return DTYPES[f"i{8 * dtype.size}"]


def _with_scalars(b: TfBuilder, *operands: Value) -> list[Value]:
    """With one shape, but for those of rank 0."""
    shaped = iter(b.require_same_shape([x for x in operands if x.rank] or operands))
    return [next(shaped) if x.rank else x for x in operands]


@stablehlo("clamp")
def clamp(b: TfBuilder, low: Value, x: Value, high: Value) -> Value:
    return b.clamp(*_with_scalars(b, x, low, high))


@stablehlo("real", scalar=scalars.REAL)
@stablehlo("imag", scalar=scalars.IMAG)
def part(b: TfBuilder, x: Value, *, scalar: scalars.Scalar) -> Value:
    if x.dtype.kind == "c":
        return b.apply(scalar, x)
    return x if scalar is scalars.REAL else b.full(x.shape, 0, x.dtype)


@stablehlo("sign")
def sign(b: TfBuilder, x: Value) -> Value:
    return b.select(b.eq(x, 0), x, arithmetic.sign(b, x))


@stablehlo("cbrt")
def cube_root(b: TfBuilder, x: Value) -> Value:
    return b.mul(sign(b, x), b.cast(b.apply(scalars.POW, b.abs(widened(b, x)), 1 / 3), x.dtype))


@stablehlo("divide", scalar=scalars.DIV, on_sizes=scalars.FLOOR_DIV)
@stablehlo("remainder", scalar=scalars.REM, on_sizes=scalars.FLOOR_MOD)
def divide(b: TfBuilder, x: Value, y: Value, *, scalar: scalars.Scalar, on_sizes: scalars.Scalar) -> Value:
    """An integer divided by zero has all bits set, and is its own remainder."""
    x, y = b.require_same_shape([x, y])
    if not x.dtype.is_integer:
        return elementwise(b, x, y, scalar=scalar)
    sizes, divisors = symbolic_value(x), symbolic_value(y)
    if sizes is not None and divisors is not None and all(dims.known_le(1, n) for n in divisors.flat):
        return b.mul(real_sign(b, x), b.apply(on_sizes, b.abs(x), y))  # the form that stays symbolic
    return b.select(b.eq(y, 0), b.not_(y) if scalar is scalars.DIV else x, b.apply(scalar, x, y))


@stablehlo("power")
def power(b: TfBuilder, x: Value, y: Value) -> Value:
    x, y = b.require_same_shape([x, y])
    if x.dtype.kind != "i":
        return arithmetic.power(b, x, y)
    return b.select(b.and_(b.lt(y, 0), b.ne(b.abs(x), 1)), 0, b.apply(scalars.POW, x, b.abs(y)))


@stablehlo("shift_left", scalar=scalars.SHIFT_LEFT, keeps_sign=False)
@stablehlo("shift_right_logical", scalar=scalars.SHIFT_RIGHT, keeps_sign=False)
@stablehlo("shift_right_arithmetic", scalar=scalars.SHIFT_RIGHT, keeps_sign=True)
def shift(b: TfBuilder, x: Value, count: Value, *, scalar: scalars.Scalar, keeps_sign: bool) -> Value:
    """A count that is negative or too great shifts every bit out."""
    last, dtype = 8 * x.dtype.size - 1, x.dtype
    x, count = (reinterpret(b, value, UNSIGNED[dtype.size]) for value in b.require_same_shape([x, count]))
    if keeps_sign:
        x, count = (reinterpret(b, value, _signed(dtype)) for value in (x, b.min(count, last)))
    return reinterpret(b, b.select(b.le(count, last), b.apply(scalar, x, count), 0), dtype)


@stablehlo("popcnt")
def population_count(b: TfBuilder, x: Value) -> Value:
    return b.cast(arithmetic.population_count(b, x), x.dtype)


@stablehlo("count_leading_zeros")
def leading_zeros(b: TfBuilder, x: Value) -> Value:
    for level in range((8 * x.dtype.size).bit_length() - 1):  # sets every bit below the highest
        x = b.or_(x, b.apply(scalars.SHIFT_RIGHT, x, 1 << level))
    return population_count(b, b.not_(x))


def total_order(b: TfBuilder, x: Value) -> Value:
    """Numbers that are ordered as XLA sorts `x`: -NaN, -inf, ..., -0, +0, ..., +inf, +NaN."""
    if not x.dtype.is_float:
        return b.cast(x, U8) if x.dtype == BOOL else x
    bits = reinterpret(b, x, _signed(x.dtype))
    return b.select(b.lt(bits, 0), b.apply(scalars.XOR, bits, highest(bits.dtype)), bits)


@stablehlo("compare")
def compare(b: TfBuilder, x: Value, y: Value, *, comparison_direction: str, compare_type: str = "") -> Value:
    x, y = b.require_same_shape([x, y])
    if compare_type == "TOTALORDER" or (x.dtype == BOOL and comparison_direction not in ("EQ", "NE")):
        x, y = total_order(b, x), total_order(b, y)
    return {"EQ": b.eq, "NE": b.ne, "LT": b.lt, "LE": b.le, "GT": b.gt, "GE": b.ge}[comparison_direction](x, y)


@stablehlo("convert")
def convert(b: TfBuilder, x: Value, *, dtype: DType) -> Value:
    """A float that an integer type cannot hold becomes the nearest that it can, and NaN becomes 0."""
    if not (x.dtype.kind in "fc" and dtype.is_integer):
        return b.cast(x, dtype)
    x, least, greatest = widened(b, part(b, x, scalar=scalars.REAL)), int(lowest(dtype)), int(highest(dtype))
    inside = b.select(b.le(x, float(least)), least, b.select(b.ge(x, float(greatest)), greatest, b.cast(x, dtype)))
    return b.select(b.ne(x, x), 0, inside)


@stablehlo("bitcast_convert")
def bitcast(b: TfBuilder, x: Value, *, dtype: DType) -> Value:
    return arithmetic.bitcast(b, x, type=dtype)


@lowers("XlaReducePrecision")
@stablehlo("reduce_precision")
def reduce_precision(b: TfBuilder, x: Value, *, exponent_bits: int, mantissa_bits: int) -> Value:
    """Rounds to the nearest, or the even, number of a narrower format that has no denormals."""
    require(exponent_bits > 0 and mantissa_bits >= 0, f"no format has {exponent_bits} and {mantissa_bits} bits")
    own, rounded = float_limits(x.dtype), x
    if (dropped := own.nmant - mantissa_bits) > 0:
        bits = reinterpret(b, x, UNSIGNED[x.dtype.size])
        odd = b.and_(b.apply(scalars.SHIFT_RIGHT, bits, dropped), 1)
        bits = b.and_(b.add(b.add(bits, odd), (1 << dropped - 1) - 1), (1 << own.bits) - (1 << dropped))
        rounded = reinterpret(b, bits, x.dtype)
    if exponent_bits < own.nexp:
        size, greatest = b.abs(rounded), 2 ** (exponent_bits - 1)
        rounded = b.select(b.lt(size, 2.0 ** (2 - greatest)), b.mul(rounded, 0), rounded)
        rounded = b.select(b.ge(size, 2.0**greatest), b.mul(x, np.inf), rounded)
    return b.select(b.ne(x, x), x, rounded)
