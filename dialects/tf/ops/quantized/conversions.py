"""From floats to the codes of a range, back, and from codes of 32 bits to codes of 8."""

from __future__ import annotations

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import along, round_half_away
from graphkiln.dialects.prim.numerics import highest, lowest
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import UNRANKED, like_first, of_rank, of_ranks, shaped_by, shapes_of
from graphkiln.dialects.tf.ops.common import greatest_finite
from graphkiln.dialects.tf.ops.quantized.ranges import (
    Range,
    by_table,
    precise_float,
    read_as,
    require_types,
    step_size,
    steps_per_unit,
    to_codes,
    to_floats,
    with_scalar_range,
)
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.types import F32, F64, I32, I64, U8, DType

_FRACTION_BITS = 16


def _range_along(b: TfBuilder, x: Value, low: Value, high: Value, axis: int) -> Range:
    """One range, or one for each position along `axis`, shaped to broadcast against `x`."""
    require(-1 <= axis < x.rank, f"axis must be -1 or less than the input's rank of {x.rank}, got {axis}")
    if axis < 0:
        return Range.of(b, low, high)
    shape = (x.shape[axis],)
    clash = ("the minima and maxima must be vectors of ", shape[0], f" elements, as axis {axis} of the input has")
    return Range(*(along(b, b.require_shape(end, shape, *clash), axis, x.rank) for end in (low, high)))


@lowers("QuantizeV2")
def quantize(
    b: TfBuilder, x: Value, low: Value, high: Value,
    *, T: DType, mode: str, round_mode: str, narrow_range: bool, axis: int, ensure_minimum_range: float,
) -> list[Value]:  # fmt: skip
    """The range is first widened to hold zero, and to a least width."""
    to_even = round_mode == "HALF_TO_EVEN"
    require(mode == "SCALED" or not to_even, f"Round mode 'HALF_TO_EVEN' is only for mode 'SCALED', not '{mode}'")
    given = _range_along(b, x, low, high, axis)
    is_ordered = b.not_(b.lt(given.high, given.low))
    b.check(is_ordered, "input_max_range must be larger than input_min_range, got ", given.low, " to ", given.high)
    low, least_width = b.min(given.low, 0), b.mul(b.max(given.reach(b), 1), ensure_minimum_range)
    span = Range(low, b.max(b.max(given.high, b.add(low, least_width)), 0))
    if mode == "MIN_FIRST":
        codes = to_codes(b, x, span, T)
    elif mode == "MIN_COMBINED":
        steps = b.mul(b.sub(b.clamp(x, *span), span.low), steps_per_unit(b, span, T))
        codes = round_half_away(b, b.add(steps, lowest(T))) if lowest(T) else b.add(steps, 0.5)
    else:
        ends = (lowest(T) + narrow_range, highest(T))
        fitting = (b.select(b.gt(b.mul(v, n), 0), b.div(n, v), greatest_finite(F32)) for v, n in zip(span, ends))
        scale = b.min(*fitting)
        span = Range(*(b.div(end, scale) for end in ends))
        steps = b.mul(b.max(b.min(x, span.high), span.low), scale)
        codes = b.apply(scalars.ROUND, steps) if to_even else round_half_away(b, steps)
    return [b.cast(codes, T), *(b.reshape(end, end.shape[:1]) for end in span)]


@shapes_of("QuantizeV2")
def _quantize_shapes(b: TfBuilder, *operands: Value, axis: int) -> list[PartialShape]:
    return [UNRANKED, *[of_rank(int(axis >= 0))] * 2]


@lowers("Dequantize")
@shaped_by(like_first)
def dequantize(
    b: TfBuilder, x: Value, low: Value, high: Value, *, mode: str, narrow_range: bool, axis: int, dtype: DType
) -> Value:
    require(dtype == F32 or mode == "MIN_COMBINED", f"for bfloat16 the mode must be 'MIN_COMBINED', not '{mode}'")
    span, first = _range_along(b, x, low, high, axis), lowest(x.dtype)

    def convert(codes: Value) -> Value:
        if mode == "MIN_FIRST":
            return to_floats(b, codes, span)
        if mode == "MIN_COMBINED":
            return b.add(b.mul(b.sub(b.cast(codes, F32), first), step_size(b, span, x.dtype)), span.low)
        codes, step = read_as(b, codes, I32) if axis < 0 else codes, b.div(span.high, highest(x.dtype))
        return b.mul(b.cast(codes, F32), b.max(b.div(span.low, first + narrow_range), step) if first else step)

    return b.cast(by_table(b, x, convert) if axis < 0 else convert(x), dtype)


def _used_range(b: TfBuilder, x: Value, span: Range) -> Range:
    least, greatest = (precise_float(b, b.reduce(x, range(x.rank), end), span) for end in ("min", "max"))
    return Range(b.min(least, 0), greatest)


def _narrowed(b: TfBuilder, x: Value, old: Range, new: Range) -> Value:
    """From qint32 to quint8, in fixed point."""
    one, width = 1 << _FRACTION_BITS, b.cast(new.width(b), F64)

    def per_width(amount: Value) -> Value:
        return b.select(b.eq(width, 0), 0, b.div(amount, width))

    scale = b.cast(per_width(b.mul(b.cast(old.width(b), F64), 255 * one)), I64)
    middle = b.mul(b.div(b.add(*old), 2), b.cast(per_width(b.constant(255, F64)), F32))
    start = round_half_away(b, per_width(b.mul(b.cast(new.low, F64), 255 * one)))
    offset = b.add(b.sub(b.cast(b.mul(middle, one), I64), b.cast(start, I64)), one // 2)
    fixed = b.add(b.apply(scalars.SHIFT_RIGHT, b.mul(read_as(b, x, I64), scale), 32), offset)
    return b.cast(b.clamp(b.apply(scalars.SHIFT_RIGHT, fixed, _FRACTION_BITS), 0, 255), U8)


@lowers("RequantizationRange")
@shaped_by(of_ranks(0, 0))
def requantization_range(b: TfBuilder, x: Value, low: Value, high: Value) -> Range:
    return _used_range(b, x, Range.of(b, low, high))


@lowers("Requantize")
@shaped_by(with_scalar_range)
def requantize(b: TfBuilder, x: Value, *ends: Value) -> list[Value]:
    require_types(b, "qint32 quint8")
    old, new = Range.of(b, *ends[:2]), Range.of(b, *ends[2:])
    codes = _narrowed(b, x, old, new)
    b.check(b.le(new.low, 0), "requested_output_min must be <= 0, but got ", new.low)
    b.check(b.le(*new), "requested_output_max must be >= requested_output_min, but got ", new.high, " and ", new.low)
    return [codes, *new]


@lowers("QuantizeDownAndShrinkRange")
@shaped_by(with_scalar_range)
def shrink_range(b: TfBuilder, x: Value, low: Value, high: Value) -> list[Value]:
    require_types(b, "qint32 quint8")
    new = _used_range(b, x, old := Range.of(b, low, high))
    return [_narrowed(b, x, old, new), *new]


@lowers("RequantizationRangePerChannel")
def requantization_range_per_channel(
    b: TfBuilder, x: Value, low: Value, high: Value, *, clip_value_max: float
) -> Range:
    """One range for all channels: from zero, or symmetric if a code is negative."""
    require_types(b, "qint32")
    x = b.require_rank(x, 4, what="input")
    reach = _range_along(b, x, low, high, 3).reach(b)
    used = b.div(b.mul(reach, b.reduce(b.abs(b.cast(x, F32)), range(3), "max")), 2.0**31)
    top = b.min(b.max(b.reduce(used, [0], "max"), 2.0**-126), clip_value_max)
    return Range(b.select(b.lt(b.reduce(x, range(4), "min"), 0), b.neg(top), 0), top)


@lowers("RequantizePerChannel")
def requantize_per_channel(b: TfBuilder, x: Value, *ends: Value, out_type: DType) -> list[Value]:
    """Both sides have the code 0 for zero, whatever their minima are."""
    require_types(b, "qint32 quint8", "qint32 qint8")
    x = b.require_rank(x, 4, what="input")
    old, new = _range_along(b, x, ends[0], ends[1], 3), Range.of(b, *ends[2:])
    if out_type != U8:
        b.check(b.lt(new.low, 0), "for qint8, requested_output_min must be negative, but got ", new.low)
    scale = b.mul(highest(out_type), b.div(b.div(old.reach(b), new.reach(b)), 2.0**31))
    codes = b.apply(scalars.ROUND, b.mul(b.cast(x, F32), scale))
    return [b.cast(b.clamp(codes, lowest(out_type), highest(out_type)), out_type), *new]
