"""Elementwise arithmetic, comparisons, logic and conversions."""

from __future__ import annotations

import functools

import numpy as np

from graphkiln.dialects.prim import folding, scalars
from graphkiln.dialects.prim.idioms import along, conjugated, real_sign, stack, take, widened
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.lowering.gradients import Gradient, GradientBuilder, Gradients, gradient_of
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import is_ranked, like_first, of_extents, shaped_by, shapes_of
from graphkiln.dialects.tf.ops.common import sum_of, zeros_like
from graphkiln.dialects.tf.ops.containers import lists
from graphkiln.dialects.tf.ops.text.strings import string_join, strings_equal
from graphkiln.ir import dims
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.errors import InternalError, InvalidArgumentError, OpError, UnimplementedError
from graphkiln.ir.types import BF16, BOOL, F16, F32, F64, STRING, U8, U16, U32, U64, DType, ListType

_LARGEST_UNROLLED_POWER = 8
UNSIGNED = {1: U8, 2: U16, 4: U32, 8: U64}
_FRACTION_BITS = {F16: 10, BF16: 7, F32: 23, F64: 52}

_PRIMITIVES = {
    "Add": scalars.ADD,
    "AddV2": scalars.ADD,
    "Sub": scalars.SUB,
    "Mul": scalars.MUL,
    "Neg": scalars.NEG,
    "Abs": scalars.ABS,
    "Maximum": scalars.MAX,
    "Minimum": scalars.MIN,
    "Less": scalars.LT,
    "LessEqual": scalars.LE,
    "LogicalAnd": scalars.AND,
    "LogicalOr": scalars.OR,
    "LogicalNot": scalars.NOT,
    "BitwiseAnd": scalars.AND,
    "BitwiseOr": scalars.OR,
    "BitwiseXor": scalars.XOR,
    "Invert": scalars.NOT,
    "LeftShift": scalars.SHIFT_LEFT,
    "RightShift": scalars.SHIFT_RIGHT,
    "Complex": scalars.COMPLEX,
}


def elementwise(b: TfBuilder, *operands: Value, scalar: scalars.Scalar) -> Value:
    if operands[0].dtype == STRING and scalar is scalars.ADD:
        return string_join(b, b.broadcast_all(operands), separator="")
    if not operands[0].dtype.is_numeric:
        raise UnimplementedError(f"elements of type {dtypes.tf_name(operands[0].dtype)} are not supported")
    return b.apply(scalar, *operands)


for _op_type, _scalar in _PRIMITIVES.items():
    lowers(_op_type, scalar=_scalar)(elementwise)


@lowers("Greater", scalar=scalars.LT)
@lowers("GreaterEqual", scalar=scalars.LE)
def greater(b: TfBuilder, x: Value, y: Value, *, scalar: scalars.Scalar) -> Value:
    x, y = b.broadcast_all([x, y])
    return b.apply(scalar, y, x)


@lowers("Equal", scalar=scalars.EQ)
@lowers("NotEqual", scalar=scalars.NE)
def equal(b: TfBuilder, x: Value, y: Value, *, scalar: scalars.Scalar, incompatible_shape_error: bool) -> Value:
    if not incompatible_shape_error:
        pairs = zip(reversed(x.shape), reversed(y.shape))
        if any(m != n and 1 not in (m, n) for m, n in pairs):
            static = zip(reversed(b.static_shape(x)), reversed(b.static_shape(y)))
            if any(m != n and 1 not in (m, n) for m, n in static):
                return b.constant(scalar is scalars.NE)
    return strings_equal(b, x, y, wanted=scalar is scalars.EQ) if x.dtype == STRING else b.apply(scalar, x, y)


@lowers("ApproximateEqual")
def approximate_equal(b: TfBuilder, x: Value, y: Value, *, tolerance: float) -> Value:
    gap = abs_(b, b.sub(*b.require_same_shape([x, y])))
    return b.le(gap, tolerance)


@lowers("AddN", "AccumulateNV2")
def add_n(b: TfBuilder, terms: list[Value]) -> Value:
    if isinstance(terms[0].type, ListType):
        return functools.reduce(functools.partial(lists.add, b), terms)
    return sum_of(b, terms)


def _with_checked_divisor(b: TfBuilder, x: Value, y: Value, error: type[OpError]) -> list[Value]:
    x, y = b.broadcast_all([x, y])
    if y.dtype.is_integer:
        b.check(b.ne(y, 0), "Integer division by zero", error=error)
    return [x, y]


@lowers("Div", "RealDiv", error=InvalidArgumentError)
def divide(b: TfBuilder, x: Value, y: Value, *, error: type[OpError]) -> Value:
    return b.div(*_with_checked_divisor(b, x, y, error))


@lowers("TruncateDiv")
def truncate_div(b: TfBuilder, x: Value, y: Value) -> Value:
    quotient = divide(b, x, y, error=InternalError)
    if not quotient.dtype.is_float:
        return quotient
    return b.select(b.lt(quotient, 0), b.apply(scalars.CEIL, quotient), b.floor(quotient))


@lowers("FloorDiv")
def floor_div(b: TfBuilder, x: Value, y: Value) -> Value:
    x, y = _with_checked_divisor(b, x, y, InvalidArgumentError)
    return b.apply(scalars.FLOOR_DIV, x, y) if x.dtype.is_integer else b.floor(b.div(x, y))


@lowers("Mod", error=InvalidArgumentError)
@lowers("TruncateMod", error=InternalError)
def mod(b: TfBuilder, x: Value, y: Value, *, error: type[OpError]) -> Value:
    return b.apply(scalars.REM, *_with_checked_divisor(b, x, y, error))


@lowers("FloorMod")
def floor_mod(b: TfBuilder, x: Value, y: Value) -> Value:
    x, y = _with_checked_divisor(b, x, y, InvalidArgumentError)
    if x.dtype.is_integer:
        return b.apply(scalars.FLOOR_MOD, x, y)
    rest = b.apply(scalars.REM, x, y)
    return b.select(b.and_(b.ne(rest, 0), b.ne(b.lt(y, 0), b.lt(rest, 0))), b.add(rest, y), rest)


@lowers("DivNoNan", scalar=scalars.DIV)
@lowers("MulNoNan", scalar=scalars.MUL)
def zero_when_y_is(b: TfBuilder, x: Value, y: Value, *, scalar: scalars.Scalar) -> Value:
    return b.select(b.eq(y, 0), 0, b.apply(scalar, x, y))


@gradient_of("DivNoNan")
def _div_no_nan_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    x, y = (conjugated(b, value) for value in g.inputs)
    return [b.node("DivNoNan", g.dy, y), b.mul(g.dy, b.node("DivNoNan", b.node("DivNoNan", b.neg(x), y), y))]


@gradient_of("MulNoNan")
def _mul_no_nan_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    x, y = (conjugated(b, value) for value in g.inputs)
    return [b.node("MulNoNan", g.dy, y), b.node("MulNoNan", x, g.dy)]


@lowers("Xdivy")
def xdivy(b: TfBuilder, x: Value, y: Value) -> Value:
    return b.select(b.eq(x, 0), 0, b.div(x, y))


@gradient_of("Xdivy")
def _xdivy_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    x, y = (conjugated(b, value) for value in g.inputs)
    slopes = b.node("Xdivy", b.cast(b.ne(x, 0), x.dtype), y), b.node("Xdivy", b.neg(x), b.mul(y, y))
    return [b.mul(g.dy, slope) for slope in slopes]


@lowers("Reciprocal", "Inv")
def reciprocal(b: TfBuilder, x: Value) -> Value:
    return divide(b, b.constant(1, x.dtype), x, error=InvalidArgumentError)


@lowers("Square")
def square(b: TfBuilder, x: Value) -> Value:
    return b.mul(x, x)


@lowers("SquaredDifference")
def squared_difference(b: TfBuilder, x: Value, y: Value) -> Value:
    gap = b.sub(x, y)
    return b.mul(conjugated(b, gap), gap)


@lowers("Pow")
def power(b: TfBuilder, x: Value, y: Value) -> Value:
    x, y = b.broadcast_all([x, y])
    known = folding.unbroadcast_constant(y)
    if known is not None and known.size and x.dtype.kind != "c" and (known == known.flat[0]).all():
        exponent = float(known.flat[0])
        if exponent.is_integer() and 0 <= exponent <= _LARGEST_UNROLLED_POWER:
            return b.cast(_repeated_product(b, widened(b, x), int(exponent)), x.dtype)
    if y.dtype.kind == "i":
        b.check(b.le(0, y), "Integers to negative integer powers are not allowed")
    return b.apply(scalars.POW, x, y)


def _repeated_product(b: TfBuilder, x: Value, count: int) -> Value:
    if count <= 1:
        return x if count else b.full(x.shape, 1, x.dtype)
    even = square(b, _repeated_product(b, x, count // 2))
    return b.mul(even, x) if count % 2 else even


@lowers("Floor", scalar=scalars.FLOOR)
@lowers("Ceil", scalar=scalars.CEIL)
@lowers("Round", "Rint", scalar=scalars.ROUND)
def to_whole(b: TfBuilder, x: Value, *, scalar: scalars.Scalar) -> Value:
    return x if x.dtype.is_integer else b.apply(scalar, x)


@lowers("ComplexAbs")
def abs_(b: TfBuilder, x: Value) -> Value:
    if x.dtype.kind != "c":
        return b.abs(x)
    # Dividing by the larger part first keeps the squares from overflowing.
    parts = b.abs(b.apply(scalars.REAL, x)), b.abs(b.apply(scalars.IMAG, x))
    large, small = b.max(*parts), b.min(*parts)
    length = b.mul(large, b.sqrt(b.add(square(b, b.div(small, large)), 1)))
    is_infinite = b.or_(b.eq(parts[0], np.inf), b.eq(parts[1], np.inf))
    return b.select(is_infinite, np.inf, b.select(b.eq(large, 0), 0, length))


@gradient_of("ComplexAbs")
def _complex_abs_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    x = g.inputs[0]
    return [b.mul(x, b.cast(b.node("DivNoNan", g.dy, g.outputs[0]), x.dtype))]


@lowers("Sign")
def sign(b: TfBuilder, x: Value) -> Value:
    if x.dtype.kind == "c":
        return b.select(b.eq(x, 0), 0, b.div(x, b.cast(abs_(b, x), x.dtype)))
    return real_sign(b, x)


@lowers("IsNan")
def is_nan(b: TfBuilder, x: Value) -> Value:
    return b.ne(x, x)


@lowers("IsInf", scalar=scalars.EQ)
@lowers("IsFinite", scalar=scalars.LT)
def compare_with_infinity(b: TfBuilder, x: Value, *, scalar: scalars.Scalar) -> Value:
    return b.apply(scalar, b.abs(x), np.inf)


@lowers("ClipByValue")
@shaped_by(like_first)
def clip_by_value(b: TfBuilder, x: Value, low: Value, high: Value) -> Value:
    low, high = (limit if limit.rank == 0 else b.require_shape(limit, x.shape) for limit in (low, high))
    return b.max(b.min(x, high), low)


@lowers("SelectV2")
def select_v2(b: TfBuilder, condition: Value, x: Value, y: Value) -> Value:
    return b.select(condition, x, y)


@lowers("Select")
def select(b: TfBuilder, condition: Value, x: Value, y: Value) -> Value:
    """The condition is a scalar, a vector that picks rows, or of the branches' shape."""
    x, y = b.require_same_shape([x, y])
    if condition.rank:
        condition = b.require_shape(condition, x.shape[:1] if condition.rank == 1 else x.shape)
    return b.select(along(b, condition, 0, x.rank) if condition.rank else condition, x, y)


@shapes_of("Select")
def _select_shape(b: TfBuilder, condition: Value, x: Value, y: Value) -> PartialShape:
    return of_extents(*(x if is_ranked(x) else y).shape)


@lowers("Real", scalar=scalars.REAL)
@lowers("Imag", scalar=scalars.IMAG)
def part(b: TfBuilder, x: Value, *, scalar: scalars.Scalar) -> Value:
    return b.apply(scalar, x)


@lowers("Conj")
def conj(b: TfBuilder, x: Value) -> Value:
    return conjugated(b, x)


@lowers("Angle")
def angle(b: TfBuilder, x: Value) -> Value:
    return b.apply(scalars.ATAN2, b.apply(scalars.IMAG, x), b.apply(scalars.REAL, x))


@lowers("PopulationCount")
def population_count(b: TfBuilder, x: Value) -> Value:
    """Adds neighbouring fields of 1, 2, 4, ... bits."""
    bits = 8 * x.dtype.size
    counts = b.cast(x, UNSIGNED[x.dtype.size])
    for width in (1 << level for level in range(bits.bit_length() - 1)):
        mask = ((1 << bits) - 1) // ((1 << width) + 1)
        counts = b.add(b.and_(counts, mask), b.and_(b.apply(scalars.SHIFT_RIGHT, counts, width), mask))
    return b.cast(counts, U8)


@lowers("Cast")
def cast(b: TfBuilder, x: Value, *, DstT: DType, Truncate: bool = False, _gk_inserted: bool = False) -> Value:
    if _gk_inserted:
        return b.emit(scalars.CAST, x, dtype=DstT, inserted=True)
    if x.dtype != DstT and not (x.dtype.is_numeric and DstT.is_numeric):
        raise UnimplementedError(f"Cast {dtypes.tf_name(x.dtype)} to {dtypes.tf_name(DstT)} is not supported")
    if Truncate and x.dtype.is_float and DstT.is_float and x.dtype.size > DstT.size:
        dropped = _FRACTION_BITS[x.dtype] - _FRACTION_BITS[DstT]
        mask = (1 << 8 * x.dtype.size) - (1 << dropped)
        kept = b.and_(reinterpret(b, x, UNSIGNED[x.dtype.size]), mask)
        x = b.select(b.ne(x, x), x, reinterpret(b, kept, x.dtype))
    return b.cast(x, DstT)


def reinterpret(b: TfBuilder, x: Value, dtype: DType) -> Value:
    """The same bits as a real type of the same width."""
    return x if x.dtype == dtype else b.emit(scalars.BITCAST, x, dtype=dtype)


@lowers("NextAfter")
def next_after(b: TfBuilder, x: Value, y: Value) -> Value:
    """Floats of one sign are in the order of their bits."""
    bits, goal = (reinterpret(b, value, UNSIGNED[x.dtype.size]) for value in (x, y))
    sign = 1 << (8 * x.dtype.size - 1)
    is_outwards = b.and_(b.lt(bits, goal), b.lt(b.apply(scalars.XOR, bits, goal), sign))
    moved = b.select(is_outwards, b.add(bits, 1), b.sub(bits, 1))
    moved = b.select(b.eq(b.and_(bits, sign - 1), 0), b.or_(b.and_(goal, sign), 1), moved)
    stays = b.or_(b.eq(bits, goal), b.eq(b.and_(b.or_(bits, goal), sign - 1), 0))
    return reinterpret(b, b.select(is_nan(b, x), bits, b.select(b.or_(stays, is_nan(b, y)), goal, moved)), x.dtype)


@gradient_of("NextAfter")
def _next_after_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    return [g.dy]


@lowers("Bitcast")
def bitcast(b: TfBuilder, x: Value, *, type: DType) -> Value:
    """A wider type takes in the last axis, and a narrower one adds an axis; the bytes are little-endian."""
    if not (x.dtype.is_numeric and type.is_numeric):
        raise UnimplementedError(f"Bitcast {dtypes.tf_name(x.dtype)} to {dtypes.tf_name(type)} is not supported")
    if x.dtype == type:
        return x
    shape = x.shape
    if x.dtype.size < type.size:
        require(x.rank > 0, "a scalar cannot be bitcast to a wider type")
        x = b.require_shape(x, (*shape[:-1], type.size // x.dtype.size))
        shape = shape[:-1]
    elif x.dtype.size > type.size:
        shape = (*shape, x.dtype.size // type.size)
    if x.dtype.kind == "c":
        x = stack(b, [b.apply(scalars.REAL, x), b.apply(scalars.IMAG, x)], -1)
    if type.kind == "c":
        pairs = _regrouped(b, x, scalars.REAL.result_dtype(type), (*shape, 2))
        return b.apply(scalars.COMPLEX, take(b, pairs, -1, 0), take(b, pairs, -1, 1))
    return b.cast(_regrouped(b, x, U8 if type == BOOL else type, shape), type)


def _regrouped(b: TfBuilder, x: Value, dtype: DType, shape: dims.Shape) -> Value:
    source, target = UNSIGNED[x.dtype.size], UNSIGNED[dtype.size]
    words = b.cast(x, U8) if x.dtype == BOOL else reinterpret(b, x, source)
    if source.size > target.size:
        shifts = b.constant(np.arange(0, 8 * source.size, 8 * target.size), source)
        words = b.cast(b.apply(scalars.SHIFT_RIGHT, b.reshape(words, (*words.shape, 1)), shifts), target)
    elif source.size < target.size:
        shifts = b.constant(np.arange(0, 8 * target.size, 8 * source.size), target)
        fields = b.apply(scalars.SHIFT_LEFT, b.cast(b.reshape(words, shape + shifts.shape), target), shifts)
        words = b.reduce(fields, [len(shape)])
    return reinterpret(b, b.reshape(words, shape), dtype)


@lowers("ZerosLike")
def zeros(b: TfBuilder, x: Value) -> Value:
    return lists.zeros_like(b, x) if isinstance(x.type, ListType) else zeros_like(b, x)


@lowers("OnesLike")
def ones(b: TfBuilder, x: Value) -> Value:
    return b.full(x.shape, 1, x.dtype)
