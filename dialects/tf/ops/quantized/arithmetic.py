"""Sums and products of codes of 8 bits with their ranges, which give codes of 32 bits."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim.idioms import flattened, size_of
from graphkiln.dialects.prim.numerics import highest, lowest
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import shaped_by
from graphkiln.dialects.tf.ops.networks.layouts import Layout, sweep
from graphkiln.dialects.tf.ops.quantized.integer_products import integer_product
from graphkiln.dialects.tf.ops.quantized.ranges import (
    Range,
    precise_code,
    precise_float,
    require_types,
    step_size,
    to_codes,
    to_floats,
    with_scalar_range,
    zero_point,
)
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.types import I32, U8

_UNSIGNED = "quint8 quint8 qint32"


def _range_of_sum(b: TfBuilder, first: Range, second: Range, headroom_bits: int) -> Range:
    reach = b.mul(b.max(first.reach(b), second.reach(b)), 1 << headroom_bits)
    return Range(b.neg(reach), reach)


def _range_of_product(b: TfBuilder, first: Range, second: Range) -> Range:
    step = b.mul(step_size(b, first, U8), step_size(b, second, U8))
    return Range(b.mul(step, lowest(I32)), b.mul(step, highest(I32)))


@lowers("QuantizedBiasAdd")
@shaped_by(with_scalar_range)
def bias_add(b: TfBuilder, x: Value, bias: Value, *ends: Value) -> list[Value]:
    require_types(b, _UNSIGNED, "qint8 qint8 qint32")
    depth = b.require_rank(x, at_least=2, what="input").shape[-1]
    bias = b.require_shape(bias, (depth,), "Must provide as many biases as the last dimension of the input, ", depth)
    spans = Range.of(b, *ends[:2]), Range.of(b, *ends[2:])
    total = _range_of_sum(b, *spans, headroom_bits=17)
    x, bias = (to_codes(b, to_floats(b, codes, span), total, I32) for codes, span in zip((x, bias), spans))
    return [b.add(x, b.add(bias, precise_code(b, 0, total, I32))), *total]


@lowers("QuantizedAdd")
@shaped_by(with_scalar_range)
def add(b: TfBuilder, x: Value, y: Value, *ends: Value) -> list[Value]:
    """TensorFlow converts an operand of one element precisely, and all else by the line through codes 0 and 1."""
    require_types(b, _UNSIGNED)
    x_is_single, y_is_single = (1 - dims.nonzero(size_of(codes) - 1) for codes in (x, y))
    spans = Range.nonempty(b, *ends[:2]), Range.nonempty(b, *ends[2:])
    total = _range_of_sum(b, *spans, headroom_bits=14)

    def widened(codes: Value, span: Range, is_precise: dims.Dim) -> Value:
        first = b.reshape(b.pad(flattened(b, codes), (0,), (1,)), ())
        points = (b.constant(0, U8), b.constant(1, U8), first)
        start, following, alone = (precise_code(b, precise_float(b, code, span), total, I32) for code in points)
        on_line = b.add(start, b.mul(b.cast(codes, I32), b.sub(following, start)))
        return b.select(b.ne(b.dims(is_precise), 0), alone, on_line)

    return [b.add(widened(x, spans[0], x_is_single), widened(y, spans[1], y_is_single * (1 - x_is_single))), *total]


@lowers("QuantizedMul")
@shaped_by(with_scalar_range)
def mul(b: TfBuilder, x: Value, y: Value, *ends: Value) -> list[Value]:
    require_types(b, _UNSIGNED)
    x, y = b.broadcast_all([x, y])
    spans = Range.nonempty(b, *ends[:2]), Range.nonempty(b, *ends[2:])
    x, y = (b.sub(b.cast(codes, I32), zero_point(b, span, U8)) for codes, span in zip((x, y), spans))
    return [b.mul(x, y), *_range_of_product(b, *spans)]


@lowers("QuantizedMatMul")
def mat_mul(b: TfBuilder, x: Value, y: Value, *ends: Value, transpose_a: bool, transpose_b: bool) -> list[Value]:
    require_types(b, _UNSIGNED)
    x, y = b.require_rank(x, 2), b.require_rank(y, 2)
    x, y = b.transpose(x, (1, 0)) if transpose_a else x, b.transpose(y, (1, 0)) if transpose_b else y
    spans = Range.nonempty(b, *ends[:2]), Range.nonempty(b, *ends[2:])
    x_zero, y_zero = (zero_point(b, span, U8) for span in spans)
    return [integer_product(b, x, x_zero, y, y_zero), *_range_of_product(b, *spans)]


@lowers("QuantizedConv2D")
def convolution(
    b: TfBuilder, x: Value, w: Value, *ends: Value, strides: Sequence[int], padding: str, dilations: Sequence[int]
) -> list[Value]:
    require_types(b, _UNSIGNED)
    layout = Layout.of("NHWC")
    steps = layout.spatial(strides, "strides")
    require(steps[0] == steps[1], f"the strides of rows and columns must be equal, got {list(strides)}")
    require(layout.spatial(dilations, "dilations") == (1, 1), f"dilations must all be 1, got {list(dilations)}")
    x, w = layout.enter(b, x), b.require_rank(w, 4, what="filter")
    clash = ("input and filter must have the same depth: ", x.shape[3], " vs ", w.shape[2])
    b.require_equal(x.shape[3], w.shape[2], *clash)
    path = sweep(b, x.shape[1:3], w.shape[:2], steps, padding)
    # Unlike Conv2D, this centres windows that leave cells over.
    spare = (n - (count - 1) * steps[0] - k for n, count, k in zip(x.shape[1:], path.size, path.window))
    skipped = (dims.maximum(cells - (padding == "VALID"), 0) // 2 if steps[0] > 2 else 0 for cells in spare)
    path = path._replace(low=tuple(low - cells for low, cells in zip(path.low, skipped)))
    spans = Range.of(b, *ends[:2]), Range.of(b, *ends[2:])
    x_zero, w_zero = (zero_point(b, span, U8) for span in spans)
    return [integer_product(b, x, x_zero, w, w_zero, path), *_range_of_product(b, *spans)]
