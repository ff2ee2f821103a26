"""Fake quantisation: floats rounded to the values that a few bits could hold."""

from __future__ import annotations

from typing import NamedTuple

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import along, round_half_away
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.kinds import resolved_attrs
from graphkiln.dialects.tf.lowering.gradients import Gradient, GradientBuilder, Gradients, gradient_of
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.common import as_int, as_scalar, greatest_finite
from graphkiln.ir.core import Value
from graphkiln.ir.types import F32


class _Grid(NamedTuple):
    """The range, nudged so that zero is exactly one of its steps."""

    low: Value
    high: Value
    step: Value
    steps_per_unit: Value
    is_unset: Value
    """A range of [0, 0] belongs to variables that have not been trained yet."""


def _grid(b: TfBuilder, x: Value, limits: tuple[Value, ...], *, per_channel: bool) -> _Grid:
    attrs = resolved_attrs(b.op)
    require(2 <= attrs["num_bits"] <= 16, "num_bits must be between 2 and 16, inclusive")
    if limits:
        shape = b.require_rank(x, at_least=1).shape[-1:] if per_channel else ()
        low, high = (b.require_shape(limit, shape) for limit in limits)
    else:
        require(attrs["min"] < attrs["max"], f"min has to be smaller than max, was: {attrs['min']} >= {attrs['max']}")
        low, high = (b.constant(attrs[name], F32) for name in ("min", "max"))
    first, last = int(attrs["narrow_range"]), (1 << attrs["num_bits"]) - 1
    step, steps_per_unit = b.div(b.sub(high, low), last - first), b.div(last - first, b.sub(high, low))
    zero = round_half_away(b, b.clamp(b.sub(first, b.div(low, step)), first, last))
    is_unset = b.and_(b.eq(low, 0), b.eq(high, 0))
    return _Grid(b.mul(b.sub(first, zero), step), b.mul(b.sub(last, zero), step), step, steps_per_unit, is_unset)


@lowers("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", per_channel=False)
@lowers("FakeQuantWithMinMaxVarsPerChannel", per_channel=True)
def fake_quant(b: TfBuilder, x: Value, *limits: Value, per_channel: bool) -> Value:
    grid = _grid(b, x, limits, per_channel=per_channel)
    zero = b.floor(b.add(b.mul(b.neg(grid.low), grid.steps_per_unit), 0.5))
    steps = b.mul(b.sub(b.max(b.min(x, grid.high), grid.low), grid.low), grid.steps_per_unit)
    return b.select(grid.is_unset, 0, b.mul(b.floor(b.add(b.sub(steps, zero), 0.5)), grid.step))


@lowers("FakeQuantWithMinMaxArgsGradient", "FakeQuantWithMinMaxVarsGradient", per_channel=False)
@lowers("FakeQuantWithMinMaxVarsPerChannelGradient", per_channel=True)
def fake_quant_gradient(b: TfBuilder, dy: Value, x: Value, *limits: Value, per_channel: bool) -> list[Value]:
    """The gradient goes to `x` inside the range, and outside it to the limit that clipped."""
    dy, x = b.require_same_shape([dy, x])
    grid = _grid(b, x, limits, per_channel=per_channel)

    def passed(where: Value) -> Value:
        return b.mul(dy, b.cast(where, F32))

    dx = b.select(grid.is_unset, dy, passed(b.and_(b.ge(x, grid.low), b.le(x, grid.high))))
    clipped = (b.lt(x, grid.low), b.gt(x, grid.high)) if limits else ()
    return [dx, *(b.select(grid.is_unset, 0, b.reduce(passed(side), range(x.rank - per_channel))) for side in clipped)]


@lowers("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    b: TfBuilder, x: Value, low: Value, high: Value, fed_bits: Value | None = None,
    *, signed_input: bool, range_given: bool, narrow_range: bool, axis: int,
    num_bits: int = 0, round_mode: str = "HALF_TO_EVEN",
) -> Value:  # fmt: skip
    """The grid is symmetric about zero, and as fine as still holds both ends of the range."""
    bits = (num_bits if fed_bits is None else as_int(b, fed_bits, "num_bits")) - signed_input
    require(0 < bits + signed_input < 63 - signed_input, f"num_bits is out of range: {bits + signed_input}")
    require(-1 <= axis < x.rank, f"Axis requested is larger than input dimensions. Axis: {axis}")
    first, last = (narrow_range - (1 << bits)) * signed_input, (1 << bits) - 1
    if range_given:
        low, high = (
            as_scalar(b, v) if axis < 0 else along(b, b.require_shape(v, (x.shape[axis],)), axis, x.rank)
            for v in (low, high)
        )
        b.check(b.le(low, high), "Invalid range: input_min ", low, " > input_max ", high)
    else:
        others = [other for other in range(x.rank) if other != axis]
        low, high = (b.reduce(x, others, combine, keep_dims=True) for combine in ("min", "max"))
    by_low, by_high = (
        b.select(b.gt(b.mul(end, count), 0), b.div(count, end), greatest_finite(x.dtype))
        for end, count in ((low, first), (high, last))
    )
    low_decides = b.lt(by_low, by_high)
    step = b.select(low_decides, b.div(low, first), b.div(high, last))
    if range_given:
        x = b.max(
            b.min(x, b.select(low_decides, b.mul(step, last), high)), b.select(low_decides, low, b.mul(step, first))
        )
    steps = b.mul(x, b.min(by_low, by_high))
    return b.mul(b.floor(b.add(steps, 0.5)) if round_mode == "HALF_UP" else b.apply(scalars.ROUND, steps), step)


@lowers("QuantizeAndDequantize")
def first_quantize_and_dequantize(
    b: TfBuilder, x: Value, *, signed_input: bool, range_given: bool, num_bits: int, input_min: float, input_max: float
) -> Value:
    low, high = b.constant(input_min, x.dtype), b.constant(input_max, x.dtype)
    return quantize_and_dequantize(
        b, x, low, high, signed_input=signed_input, range_given=range_given, narrow_range=False, axis=-1,
        num_bits=num_bits,
    )  # fmt: skip


@gradient_of("QuantizeAndDequantize", "QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3")
def _unchanged_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    return [g.dy]


def _straight_through(op_type: str, *attributes: str) -> None:
    """Quantisation passes the gradient of what it does not clip, by an op of its own."""

    def rule(b: GradientBuilder, g: Gradient) -> Gradients:
        gradient_op = op_type + ("Grad" if op_type.endswith("V4") else "Gradient")
        return b.nodes(gradient_op, g.dy, *g.inputs, **{name: g.options[name] for name in attributes})

    gradient_of(op_type)(rule)


_straight_through("FakeQuantWithMinMaxArgs", "min", "max", "num_bits", "narrow_range")
_straight_through("FakeQuantWithMinMaxVars", "num_bits", "narrow_range")
_straight_through("FakeQuantWithMinMaxVarsPerChannel", "num_bits", "narrow_range")
_straight_through("QuantizeAndDequantizeV4", "axis")


@lowers("QuantizeAndDequantizeV4Grad")
def quantize_and_dequantize_grad(
    b: TfBuilder, dy: Value, x: Value, low: Value, high: Value, *, axis: int
) -> list[Value]:
    """The gradient passes inside the range. The range itself gets none."""
    dy, x = b.require_same_shape([dy, x])
    require(-1 <= axis < x.rank, f"Axis should be -1 or 0 or a positive value less than {x.rank}, got {axis}")
    shape = () if axis < 0 else (x.shape[axis],)
    low, high = (along(b, b.require_shape(limit, shape), max(axis, 0), x.rank) for limit in (low, high))
    return [b.mul(dy, b.cast(b.and_(b.ge(x, low), b.le(x, high)), dy.dtype)), *[b.full(shape, 0, dy.dtype)] * 2]
