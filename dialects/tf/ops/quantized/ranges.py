"""How the `Quantized*` ops map integer codes to the floats of a range, in the order of TensorFlow's own arithmetic.

TensorFlow has two forms of each mapping, whose last bits differ: one in float32 for whole tensors, and a `precise` one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphkiln.dialects.prim import folding
from graphkiln.dialects.prim.builder import Operand
from graphkiln.dialects.prim.idioms import round_half_away
from graphkiln.dialects.prim.numerics import highest, lowest
from graphkiln.dialects.tf.dtypes import tf_name
from graphkiln.dialects.tf.kinds import data_operands, data_results, op_type_of
from graphkiln.dialects.tf.lowering.registry import TfBuilder
from graphkiln.dialects.tf.lowering.shapes import UNRANKED, of_rank
from graphkiln.dialects.tf.ops.common import as_scalar
from graphkiln.dialects.tf.ops.mathematics.arithmetic import reinterpret
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import F32, F64, I32, I64, U8, DType

_LAST_FLOAT_IN_I32 = 2.0**31 - 128


class Range(NamedTuple):
    """The floats that the least and the greatest code stand for."""

    low: Value
    high: Value

    @staticmethod
    def of(b: TfBuilder, low: Value, high: Value) -> Range:
        return Range(as_scalar(b, low, "the minimum of a range"), as_scalar(b, high, "the maximum of a range"))

    @staticmethod
    def nonempty(b: TfBuilder, low: Value, high: Value) -> Range:
        low, high = Range.of(b, low, high)
        b.check(b.lt(low, high), "the maximum of a range must be larger than its minimum, got ", low, " to ", high)
        return Range(low, high)

    def width(self, b: TfBuilder) -> Value:
        return b.sub(self.high, self.low)

    def reach(self, b: TfBuilder) -> Value:
        """The greatest magnitude."""
        return b.max(b.abs(self.low), b.abs(self.high))

    def is_point(self, b: TfBuilder) -> Value:
        return b.eq(self.low, self.high)


def with_scalar_range(b: TfBuilder, *operands: Any) -> list[PartialShape]:
    """The shape rule of an op that gives codes and their range."""
    return [UNRANKED, of_rank(0), of_rank(0)]


def require_types(b: TfBuilder, *kernels: str) -> None:
    """The quantised types of the operands and the result must be those of a kernel, such as `quint8 qint32`.

    For other types only oneDNN's kernels say what these ops mean, and they read the ranges differently.
    """
    declared = (value.dtype for value in (*data_operands(b.op), *data_results(b.op)))
    if (found := " ".join(tf_name(dtype) for dtype in declared if dtype != dtype.plain)) not in kernels:
        known = " or ".join(f"({kernel})" for kernel in kernels)
        raise UnimplementedError(f"{op_type_of(b.op)} supports the types {known}, not ({found})")


def read_as(b: TfBuilder, codes: Value, dtype: DType) -> Value:
    """A cast. TensorFlow's qint32 converts to nothing but a float32, so only 24 of its bits get through."""
    return b.cast(b.cast(codes, F32) if codes.dtype == I32 else codes, dtype)


def steps_of(dtype: DType) -> int:
    return int(highest(dtype) - lowest(dtype))


def step_size(b: TfBuilder, span: Range, dtype: DType) -> Value:
    return b.div(span.width(b), steps_of(dtype))


def steps_per_unit(b: TfBuilder, span: Range, dtype: DType) -> Value:
    return b.cast(b.div(steps_of(dtype), b.cast(span.width(b), F64)), F32)


def to_codes(b: TfBuilder, x: Value, span: Range, dtype: DType) -> Value:
    scale = b.select(span.is_point(b), 0, steps_per_unit(b, span, dtype))
    offset = b.sub(round_half_away(b, b.mul(span.low, scale)), lowest(dtype))
    codes = b.sub(round_half_away(b, b.mul(x, scale)), offset)
    return b.cast(b.clamp(codes, lowest(dtype), min(highest(dtype), _LAST_FLOAT_IN_I32)), dtype)


def to_floats(b: TfBuilder, codes: Value, span: Range) -> Value:
    step = b.cast(b.div(b.cast(span.width(b), F64), steps_of(codes.dtype)), F32)
    low = b.select(span.is_point(b), span.low, _whole_steps(b, span.low, step))
    return b.add(b.sub(low, b.mul(lowest(codes.dtype), step)), b.mul(b.cast(codes, F32), step))


def _whole_steps(b: TfBuilder, x: Value, step: Value) -> Value:
    """The multiple of `step` nearest to `x`. A range that starts there has a code for zero."""
    return b.mul(round_half_away(b, b.div(x, step)), step)


def _stretched_width(b: TfBuilder, span: Range, dtype: DType) -> Value:
    """With one more step, so that there is a step for each code."""
    return b.mul(b.cast(span.width(b), F64), (steps_of(dtype) + 1) / steps_of(dtype))


def unclamped_code(b: TfBuilder, x: Operand, span: Range, dtype: DType) -> Value:
    """The precise code as an i64, which is outside `dtype` if `x` is outside the range."""
    scale = b.div(steps_of(dtype) + 1, _stretched_width(b, span, dtype))
    wanted, first = (round_half_away(b, b.mul(b.cast(b.tensor(v, F32), F64), scale)) for v in (x, span.low))
    return b.add(b.select(span.is_point(b), 0, b.cast(b.sub(wanted, first), I64)), lowest(dtype))


def precise_code(b: TfBuilder, x: Operand, span: Range, dtype: DType) -> Value:
    return b.cast(b.clamp(unclamped_code(b, x, span, dtype), lowest(dtype), highest(dtype)), dtype)


def precise_float(b: TfBuilder, codes: Value, span: Range) -> Value:
    step = b.div(_stretched_width(b, span, codes.dtype), steps_of(codes.dtype) + 1)
    low = b.cast(_whole_steps(b, span.low, b.cast(step, F32)), F64)
    floats = b.add(low, b.mul(b.sub(read_as(b, codes, F64), lowest(codes.dtype)), step))
    return b.select(span.is_point(b), span.low, b.cast(floats, F32))


def zero_point(b: TfBuilder, span: Range, dtype: DType) -> Value:
    return b.cast(unclamped_code(b, 0, span, dtype), I32)


def by_table(b: TfBuilder, codes: Value, convert: Callable[[Value], Value]) -> Value:
    """`convert(codes)`. Weights of 8 bits are looked up, so that folding makes one array, not one for each step."""
    known = folding.constant_value(codes)
    if known is None or codes.dtype.size > 1 or known.size <= 256:
        return convert(codes)
    table = convert(b.constant(np.arange(256, dtype=np.uint8).view(codes.dtype.numpy)))
    return b.gather(table, reinterpret(b, codes, U8))
