"""Activations, pools, normalisations and rearrangements of codes with their ranges."""

from __future__ import annotations

import functools
from collections.abc import Callable

from graphkiln.dialects.prim.idioms import along
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import shaped_by
from graphkiln.dialects.tf.ops.arrays import joining, shapes
from graphkiln.dialects.tf.ops.common import as_scalar
from graphkiln.dialects.tf.ops.media import resizing
from graphkiln.dialects.tf.ops.networks import pooling
from graphkiln.dialects.tf.ops.quantized.ranges import (
    Range,
    precise_code,
    precise_float,
    read_as,
    require_types,
    step_size,
    to_codes,
    to_floats,
    with_scalar_range,
)
from graphkiln.ir.core import Value
from graphkiln.ir.types import F32, I32, I64, U8, DType

_NORMALIZED_REACH = 1 << 20


@lowers("QuantizedRelu", ceiling=None)
@lowers("QuantizedRelu6", ceiling=6)
@shaped_by(with_scalar_range)
def relu(
    b: TfBuilder, x: Value, low: Value, high: Value, *, out_type: DType, ceiling: Value | float | None
) -> list[Value]:
    require(out_type == x.dtype, "out_type must be the type of the features")
    span = Range.of(b, low, high)
    x = b.max(x, precise_code(b, 0, span, x.dtype))
    return [x if ceiling is None else b.min(x, precise_code(b, ceiling, span, x.dtype)), *span]


@lowers("QuantizedReluX")
@shaped_by(with_scalar_range)
def relu_x(b: TfBuilder, x: Value, ceiling: Value, low: Value, high: Value, *, out_type: DType) -> list[Value]:
    return relu(b, x, low, high, out_type=out_type, ceiling=as_scalar(b, ceiling, "max_value"))


@lowers("QuantizedMaxPool", pool=pooling.max_pool, sums=False)
@lowers("QuantizedAvgPool", pool=pooling.avg_pool, sums=True)
def pooled(b: TfBuilder, x: Value, low: Value, high: Value, *, pool: Callable[..., Value], sums: bool) -> list[Value]:
    """An average is rounded towards zero."""
    wide = b.cast(b.require_rank(x, 4, what="input"), (I64 if x.dtype == I32 else I32) if sums else x.dtype)
    return [b.cast(pool(b, wide, data_format="NHWC"), x.dtype), *Range.of(b, low, high)]


@lowers("QuantizedReshape")
@shaped_by(with_scalar_range)
def reshape(b: TfBuilder, x: Value, sizes: Value, low: Value, high: Value) -> list[Value]:
    return [shapes.reshape(b, x, sizes), *Range.of(b, low, high)]


@lowers("QuantizedConcat")
@shaped_by(with_scalar_range)
def concat(b: TfBuilder, axis: Value, parts: list[Value], lows: list[Value], highs: list[Value]) -> list[Value]:
    """The result's range covers those of the parts and zero. For a signed type it is symmetric."""
    spans, dtype = [Range.of(b, low, high) for low, high in zip(lows, highs)], parts[0].dtype
    low = functools.reduce(b.min, (span.low for span in spans), b.constant(0, F32))
    whole = Range(low, functools.reduce(b.max, (span.high for span in spans)))
    if dtype.kind == "i":
        whole = Range(b.neg(whole.reach(b)), whole.reach(b))

    def converted(part: Value, span: Range) -> Value:
        is_same = b.and_(b.eq(span.low, whole.low), b.eq(span.high, whole.high))
        return b.select(is_same, part, to_codes(b, to_floats(b, part, span), whole, dtype))

    return [joining.concat(b, axis, list(map(converted, parts, spans))), *whole]


@lowers("QuantizedResizeBilinear")
def resize_bilinear(
    b: TfBuilder, x: Value, size: Value, low: Value, high: Value, *, align_corners: bool, half_pixel_centers: bool
) -> list[Value]:
    """Codes are interpolated in fixed point, with divisions that round towards zero."""
    span = Range.of(b, low, high)
    if x.dtype == F32:
        flags = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
        return [resizing.resize_bilinear(b, x, size, **flags), *span]
    x, new = b.require_rank(x, 4, what="images"), resizing.image_size(b, size)
    wide, one = (I32, 1 << 7) if x.dtype == U8 else (I64, 1 << 30)
    (left, right, across), (top, bottom, down) = resizing.neighbours(b, x.shape[1:3], new)
    across, down = (along(b, b.cast(b.mul(share, one), wide), axis, 4) for share, axis in ((across, 2), (down, 1)))
    before, after = (read_as(b, b.gather(x, cells, 2), wide) for cells in (left, right))
    rows = b.add(b.mul(before, one), b.mul(b.sub(after, before), across))
    above, below = (b.gather(rows, cells, 1) for cells in (top, bottom))
    fixed = b.add(above, b.mul(b.div(b.sub(below, above), one), down))
    resized = b.cast(b.div(b.add(fixed, one // 2), one), x.dtype)
    if x.dtype != U8:  # at the same size TensorFlow copies, where the above would round
        is_same = b.and_(*(b.eq(b.dims(before), b.dims(after)) for before, after in zip(x.shape[1:], new)))
        resized = b.select(is_same, b.pad(x, (0,) * 4, resized.shape), resized)
    return [resized, *span]


@lowers("QuantizedInstanceNorm")
def instance_norm(
    b: TfBuilder, x: Value, low: Value, high: Value, *, output_range_given: bool, given_y_min: float,
    given_y_max: float, variance_epsilon: float, min_separation: float,
) -> list[Value]:  # fmt: skip
    require_types(b, "quint8 quint8")
    codes = b.cast(b.require_rank(x, 4, what="x"), F32)

    def mean(values: Value) -> Value:
        return b.div(b.reduce(values, (1, 2), keep_dims=True), codes.shape[1] * codes.shape[2])

    centred = b.mul(step_size(b, Range.nonempty(b, low, high), U8), b.sub(codes, mean(codes)))
    normal = b.mul(centred, b.div(1, b.sqrt(b.add(mean(b.mul(centred, centred)), variance_epsilon))))
    if output_range_given:
        require(given_y_min < given_y_max, f"given_y_min must be less than given_y_max: {given_y_min} >= {given_y_max}")
        low, high = b.constant(given_y_min, F32), b.constant(given_y_max, F32)
    else:
        low, high = (b.reduce(normal, range(4), end) for end in ("min", "max"))
    span = Range(low, b.select(b.lt(b.sub(high, low), min_separation), b.add(low, min_separation), high))
    return [to_codes(b, normal, span, U8), *span]


@lowers("QuantizedBatchNormWithGlobalNormalization")
def batch_norm(b: TfBuilder, *operands: Value, variance_epsilon: float, scale_after_normalization: bool) -> list[Value]:
    """The operands are the input, the mean, the variance, beta and gamma, each with its range."""
    require_types(b, "quint8 " * 5 + "qint32")
    x = b.require_rank(operands[0], 4, what="input")
    tensors = [x, *(b.require_shape(vector, x.shape[3:]) for vector in operands[3::3])]
    spans = (Range.of(b, low, high) for low, high in zip(operands[1::3], operands[2::3]))
    x, mean, variance, beta, gamma = (precise_float(b, codes, span) for codes, span in zip(tensors, spans))
    scale = b.div(1, b.sqrt(b.add(variance, variance_epsilon)))
    scale = b.mul(scale, gamma) if scale_after_normalization else scale
    offset = b.add(b.mul(b.neg(mean), scale), beta)
    span = Range(b.constant(-_NORMALIZED_REACH, F32), b.constant(_NORMALIZED_REACH, F32))
    x, scale, offset, one = (precise_code(b, value, span, I32) for value in (x, scale, offset, 1))
    return [b.add(b.div(b.mul(x, scale), one), offset), *span]
