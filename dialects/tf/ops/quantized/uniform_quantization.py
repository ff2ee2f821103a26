"""Codes that stand for `(code - zero_point) * scale`: conversions, sums and clipping."""

from __future__ import annotations

from typing import NamedTuple

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import along
from graphkiln.dialects.prim.numerics import highest, lowest
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.kinds import resolved_attrs
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import like_first, shaped_by
from graphkiln.dialects.tf.ops.mathematics.arithmetic import reinterpret
from graphkiln.dialects.tf.ops.quantized.ranges import by_table, read_as
from graphkiln.ir.core import Value
from graphkiln.ir.types import F32, F64, I32, I64, DType

_FRACTION_BITS = 52
_EXPONENT_OF_A_HALF = 1022


class Scaling(NamedTuple):
    """Scalars, or one of each for every position along an axis, shaped to broadcast."""

    scale: Value
    zero: Value

    @staticmethod
    def of(b: TfBuilder, x: Value, scales: Value, zeros: Value, role: str = "") -> Scaling:
        """`role` starts the names of the op's attributes for `x`, as `lhs_` does."""
        return Scaling(_for_each_slice(b, x, scales, role), _for_each_slice(b, x, zeros, role))

    def checked(self, b: TfBuilder) -> Scaling:
        is_valid = b.and_(b.gt(self.scale, 0), b.lt(self.scale, highest(F32)))
        b.check(is_valid, "scales must be positive and finite, got ", self.scale)
        return self


def axis_of(b: TfBuilder, role: str) -> int:
    return int(resolved_attrs(b.op)[f"{role}quantization_axis"])


def _for_each_slice(b: TfBuilder, x: Value, values: Value, role: str) -> Value:
    axis = axis_of(b, role)
    require(-1 <= axis < x.rank, f"{role}quantization_axis must be -1 or less than the rank of {x.rank}, got {axis}")
    what = f"with {role}quantization_axis {axis}, each parameter of the quantisation"
    values = b.require_rank(values, int(axis >= 0), what=what)
    if axis < 0:
        return values
    values = b.require_shape(values, (x.shape[axis],), what, " needs ", x.shape[axis], " elements")
    return along(b, values, axis, x.rank)


def limited(b: TfBuilder, codes: Value, role: str) -> Value:
    """Codes in i32, clamped to the op's limits."""
    attrs = resolved_attrs(b.op)
    return b.max(b.min(codes, attrs[f"{role}quantization_max_val"]), attrs[f"{role}quantization_min_val"])


def nearest_step(b: TfBuilder, x: Value, steps_per_unit: Value) -> Value:
    return b.cast(b.floor(b.add(b.mul(x, steps_per_unit), 0.5)), I32)


def rescaled(b: TfBuilder, steps: Value, old_scale: Value, new_scale: Value) -> Value:
    """`steps * old_scale / new_scale` in i32. The ratio is rounded to 31 bits and a shift, and halves round up."""
    bits = reinterpret(b, b.div(b.cast(old_scale, F64), b.cast(new_scale, F64)), I64)
    # Rounding the bits as a whole carries into the exponent where the fraction overflows.
    dropped = _FRACTION_BITS - 30
    rounded = b.apply(scalars.SHIFT_RIGHT, b.add(bits, 1 << (dropped - 1)), dropped)
    factor = b.or_(b.and_(rounded, (1 << 30) - 1), 1 << 30)
    shift = b.sub(31 + _EXPONENT_OF_A_HALF, b.apply(scalars.SHIFT_RIGHT, rounded, 30))
    factor = b.select(b.gt(shift, 62), 0, b.select(b.lt(shift, 1), highest(I32), factor))
    shift = b.clamp(shift, 1, 62)
    product = b.add(b.mul(b.cast(steps, I64), factor), b.apply(scalars.SHIFT_LEFT, 1, b.sub(shift, 1)))
    return b.cast(b.clamp(b.apply(scalars.SHIFT_RIGHT, product, shift), lowest(I32), highest(I32)), I32)


def _steps(b: TfBuilder, codes: Value, scaling: Scaling) -> Value:
    return b.sub(read_as(b, codes, I32), scaling.zero)


def _require_one_axis(*scalings: Scaling) -> None:
    """Each has been shaped to broadcast, so its rank tells its axis from the back."""
    axes = {scaling.scale.rank for scaling in scalings} - {0}
    require(len(axes) <= 1, "the tensors that are quantised along an axis must have the same quantization axis")


@lowers("UniformQuantize")
@shaped_by(like_first)
def quantize(b: TfBuilder, x: Value, scales: Value, zeros: Value, *, Tout: DType) -> Value:
    scale, zero = Scaling.of(b, x, scales, zeros)
    return b.cast(limited(b, b.add(nearest_step(b, x, b.div(1, scale)), zero), ""), Tout)


@lowers("UniformDequantize")
@shaped_by(like_first)
def dequantize(b: TfBuilder, x: Value, scales: Value, zeros: Value) -> Value:
    scaling = Scaling.of(b, x, scales, zeros)

    def convert(codes: Value) -> Value:
        return b.mul(b.cast(_steps(b, codes, scaling), F32), scaling.scale)

    return convert(x) if scaling.scale.rank else by_table(b, x, convert)


@lowers("UniformRequantize")
@shaped_by(like_first)
def requantize(
    b: TfBuilder, x: Value, scales: Value, zeros: Value, new_scales: Value, new_zeros: Value, *, Tout: DType
) -> Value:
    old = Scaling.of(b, x, scales, zeros, "input_").checked(b)
    new = Scaling.of(b, x, new_scales, new_zeros, "output_").checked(b)
    _require_one_axis(old, new)
    return b.cast(limited(b, b.add(rescaled(b, _steps(b, x, old), old.scale, new.scale), new.zero), "output_"), Tout)


@lowers("UniformQuantizedAdd")
def add(b: TfBuilder, x: Value, y: Value, *parameters: Value) -> Value:
    tensors = (x, y, b.broadcast_all([x, y])[0])
    given = zip(tensors, parameters[::2], parameters[1::2], ("lhs_", "rhs_", "output_"))
    *olds, new = (Scaling.of(b, *arguments).checked(b) for arguments in given)
    for old in olds:
        _require_one_axis(old, new)
    x, y = (rescaled(b, _steps(b, codes, old), old.scale, new.scale) for codes, old in zip((x, y), olds))
    return limited(b, b.add(b.add(read_as(b, x, I32), read_as(b, y, I32)), new.zero), "output_")


@lowers("UniformQuantizedClipByValue")
@shaped_by(like_first)
def clip_by_value(b: TfBuilder, x: Value, *parameters: Value) -> Value:
    """The limits are codes too, so the scales and zero points only have to fit."""
    low, high, _, _ = (_for_each_slice(b, x, values, "") for values in parameters)
    return b.clamp(x, low, high)
