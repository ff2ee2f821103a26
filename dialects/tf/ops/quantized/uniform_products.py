"""Matrix products and convolutions of codes with scales and zero points. The hybrid ones quantise their own input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from google.protobuf.message import DecodeError

from graphkiln._formats.schema import message_class
from graphkiln.dialects.prim.idioms import round_half_away
from graphkiln.dialects.prim.numerics import highest, lowest
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.kinds import resolved_attrs
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.networks.layouts import sweep
from graphkiln.dialects.tf.ops.quantized.integer_products import integer_product, padded_with
from graphkiln.dialects.tf.ops.quantized.uniform_quantization import Scaling, axis_of, limited, nearest_step, rescaled
from graphkiln.ir import dims
from graphkiln.ir.attributes import text_to_bytes
from graphkiln.ir.core import Value
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import F32, F64, I8, I32

Product: TypeAlias = Callable[[Value, Value, Value], Value]
"""The sums, given the left side's codes, their zero point and that of the right side."""


def _quantized_by_item(b: TfBuilder, x: Value) -> tuple[Value, Scaling]:
    """Each item of the batch gets the codes of a qint8 for its own range, widened to hold zero."""
    first, last = lowest(I8), highest(I8)
    least, greatest = (b.reduce(x, range(1, x.rank), end, keep_dims=True) for end in ("min", "max"))
    low, high = b.cast(b.min(least, 0), F64), b.cast(b.max(greatest, 0), F64)
    width = b.sub(high, low)
    scale, steps_per_unit = b.cast(b.div(width, last - first), F32), b.cast(b.div(last - first, width), F32)
    below, above = (b.div(end, b.cast(scale, F64)) for end in (low, high))
    low_is_nearer = b.lt(b.sub(b.abs(below), first), b.add(b.abs(above), last))
    zero = round_half_away(b, b.clamp(b.select(low_is_nearer, b.sub(first, below), b.sub(last, above)), first, last))
    is_flat = b.or_(b.eq(scale, 0), b.not_(b.lt(steps_per_unit, highest(F32))))
    zero = b.select(is_flat, 0, b.cast(zero, I32))
    codes = b.clamp(b.add(nearest_step(b, x, b.select(is_flat, 0, steps_per_unit)), zero), first, last)
    return b.cast(codes, I8), Scaling(b.select(is_flat, 1, scale), b.cast(zero, I8))


def _by_feature(b: TfBuilder, x: Value, parameters: Sequence[Value], role: str, feature_axis: int) -> Scaling:
    """Scalars, or vectors along the output's features."""
    axis = axis_of(b, role)
    require(axis in (-1, feature_axis), f"{role}quantization_axis must be -1 or {feature_axis}, got {axis}")
    scaling = Scaling.of(b, x, parameters[0], parameters[1], role).checked(b)
    return Scaling(*(b.reshape(values, values.shape[:1]) for values in scaling))


def _scaled_product(
    b: TfBuilder, x: Value, w: Value, parameters: Sequence[Value], product: Product,
    filter_axis: int, output_order: Sequence[int],
) -> Value:  # fmt: skip
    """`x` and the result have the batch first and the features last. `w` is as the op has it."""
    if x.dtype == F32:
        right = _by_feature(b, w, parameters, "rhs_", filter_axis)
        x, left = _quantized_by_item(b, x)
        return b.mul(b.mul(b.cast(product(x, left.zero, right.zero), F32), left.scale), right.scale)
    require(axis_of(b, "lhs_") == -1, "lhs_quantization_axis must be -1")
    left = Scaling.of(b, x, parameters[0], parameters[1], "lhs_").checked(b)
    right = _by_feature(b, w, parameters[2:], "rhs_", filter_axis)
    sums = product(x, left.zero, right.zero)
    new = _by_feature(b, _placed(b, sums, output_order), parameters[4:], "output_", output_order[-1])
    scale = b.mul(b.cast(left.scale, F64), b.cast(right.scale, F64))
    return limited(b, b.add(rescaled(b, sums, scale, new.scale), new.zero), "output_")


def _placed(b: TfBuilder, x: Value, order: Sequence[int]) -> Value:
    """Axis `i` goes to `order[i]`."""
    return b.transpose(x, map(order.index, range(x.rank)))


@lowers("UniformQuantizedDot", "UniformQuantizedDotHybrid")
def dot(b: TfBuilder, x: Value, w: Value, *parameters: Value) -> Value:
    x, w = b.require_rank(x, 2, what="lhs"), b.require_rank(w, 2, what="rhs")

    def product(codes: Value, zero: Value, w_zero: Value) -> Value:
        return integer_product(b, codes, zero, w, w_zero)

    return _scaled_product(b, x, w, parameters, product, 1, (0, 1))


def _orders(dimension_numbers: str, rank: int) -> list[tuple[int, ...]]:
    """The axes of the input, the filter and the output, each in the order of `prim.conv`."""
    try:
        given = message_class("ConvolutionDimensionNumbers").FromString(text_to_bytes(dimension_numbers))
    except DecodeError:
        raise InvalidArgumentError("dimension_numbers is not a serialised message of dimension numbers") from None
    if not given.input_spatial:
        return [(0, *range(2, rank), 1), (*range(2, rank), 1, 0), (0, *range(2, rank), 1)]
    orders = [
        (given.input_batch, *given.input_spatial, given.input_feature),
        (*given.kernel_spatial, given.kernel_input_feature, given.kernel_output_feature),
        (given.output_batch, *given.output_spatial, given.output_feature),
    ]
    for order in orders:
        require(sorted(order) == [*range(rank)], f"dimension_numbers must name each of {rank} axes once, got {order}")
    return orders


def _steps(attrs: dict[str, Any], name: str, count: int) -> tuple[int, ...]:
    steps = tuple(attrs[name]) or (1,) * count
    require(len(steps) == count and min(steps) > 0, f"{name} must have {count} positive entries, got {list(steps)}")
    return steps


def _explicit_padding(attrs: dict[str, Any], count: int) -> list[tuple[int, int]]:
    padding, cells = attrs["padding"], attrs["explicit_padding"]
    require(padding in ("SAME", "VALID", "EXPLICIT"), f"padding must be SAME, VALID or EXPLICIT, got '{padding}'")
    wanted = 2 * count if padding == "EXPLICIT" else 0
    is_valid = len(cells) == wanted and min(cells, default=0) >= 0
    require(is_valid, f"for {padding} padding, explicit_padding must have {wanted} entries >= 0, got {list(cells)}")
    return list(zip(cells[::2], cells[1::2]))


def _own_batch_groups(b: TfBuilder, y: Value, count: int) -> Value:
    """From every filter's result for every item, group `g` of the filters for group `g` of the batch."""
    if count == 1:
        return y
    batch, *size, features = y.shape
    clash = (f"batch_group_count {count} must divide the batch, ", batch, ", and the filters, ", features)
    b.require_zero(batch % count + features % count, *clash)
    part = (batch // count, *size, features // count)
    pairs = b.move_axis(b.reshape(y, (count, *part[:-1], count, part[-1])), -2, 1)
    own = b.slice_axis(b.reshape(pairs, (count * count, *part)), 0, 0, count, count + 1)
    return b.reshape(b.move_axis(own, 0, -2), (*part[:-1], features))


@lowers("UniformQuantizedConvolution", "UniformQuantizedConvolutionHybrid")
def convolution(
    b: TfBuilder, x: Value, w: Value, *parameters: Value,
    dimension_numbers: str, feature_group_count: int, batch_group_count: int,
) -> Value:  # fmt: skip
    rank = b.require_rank(w, at_least=3, what="rhs").rank
    attrs, groups = resolved_attrs(b.op), feature_group_count
    require(min(groups, batch_group_count) > 0, "feature_group_count and batch_group_count must be positive")
    image_order, filter_order, output_order = _orders(dimension_numbers, rank)
    x, filters = b.transpose(b.require_rank(x, rank, what="lhs"), image_order), b.transpose(w, filter_order)
    *window, depth, count = filters.shape
    clash = ("lhs has ", x.shape[-1], f" features, but rhs takes {groups} groups of ", depth)
    b.require_equal(x.shape[-1], depth * groups, *clash)
    b.require_zero(count % groups, f"feature_group_count {groups} must divide the filters, ", count)
    filters = b.require_shape(filters, (*window, depth, count // groups * groups))
    strides, spread, rates = (_steps(attrs, n, rank - 2) for n in ("window_strides", "lhs_dilation", "rhs_dilation"))
    extents = [dims.maximum((n - 1) * step + 1, 0) for n, step in zip(x.shape[1:], spread)]
    path = sweep(b, extents, window, strides, attrs["padding"], rates, _explicit_padding(attrs, rank - 2))

    def product(codes: Value, zero: Value, w_zero: Value) -> Value:
        codes = padded_with(b, codes, zero, (0,) * (rank - 2), extents, spread)
        return integer_product(b, codes, zero, filters, w_zero, path, groups)

    y = _scaled_product(b, x, _placed(b, filters, filter_order), parameters, product, filter_order[-1], output_order)
    return _placed(b, _own_batch_groups(b, y, batch_group_count), output_order)
