"""XLA's dots and convolutions, whose axes may come in any order."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim.convolving import Sweep, convolve, input_gradient
from graphkiln.dialects.prim.folding import constant_value
from graphkiln.dialects.prim.idioms import flipped
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.common import as_int
from graphkiln.dialects.tf.ops.mathematics.einsum import einsum
from graphkiln.dialects.tf.ops.xla.layouts import arranged, spread_extent
from graphkiln.dialects.tf.ops.xla.rules import Numbers, numbers_in, stablehlo
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import BOOL, I32, DType


@stablehlo("dot_general")
def dot(b: TfBuilder, x: Value, y: Value, *, dot_dimension_numbers: Numbers, dtype: DType) -> Value:
    """The result has the batch axes, then the free ones of `x`, then those of `y`."""
    x_batch, y_batch, x_inner, y_inner = (
        list(dot_dimension_numbers[f"{side}_{role}_dimensions"])
        for role in ("batching", "contracting")
        for side in ("lhs", "rhs")
    )
    paired = dict(zip(y_batch + y_inner, x_batch + x_inner))
    counts = {len(paired.keys() & range(y.rank)), len({*paired.values()} & {*range(x.rank)}), len(x_batch + x_inner)}
    require(counts == {len(y_batch + y_inner)}, f"the dimension numbers do not fit ranks {x.rank} and {y.rank}")
    left, right = list(range(x.rank)), [paired.get(axis, x.rank + axis) for axis in range(y.rank)]
    rows, columns = [a for a in left if a not in right], [a for a in right if a not in left]
    result = x_batch + rows + columns
    # `jnp.einsum` picks either order. Weights belong on the right, and what is summed along its rows on the left.
    lean = y.rank - 1 in y_inner and x.rank - 1 not in x_inner
    if constant_value(y) is None and (constant_value(x) is not None or lean):
        x, y, left, right, rows, columns = y, x, right, left, columns, rows
    terms = ("".join(chr(ord("A") + label) for label in term) for term in (left, right, x_batch + rows + columns))
    operands = [b.cast(operand, I32 if dtype == BOOL else dtype) for operand in (x, y)]
    product = einsum(b, operands, equation="{},{}->{}".format(*terms))
    return b.cast(arranged(b, product, x_batch + rows + columns, result), dtype)


@lowers("XlaDot", "XlaDotV2")
def xla_dot(
    b: TfBuilder, x: Value, y: Value, *, dimension_numbers: str, preferred_element_type: DType | None = None
) -> Value:
    numbers = numbers_in(dimension_numbers, "XlaDotDimensionNumbers")
    return dot(b, x, y, dot_dimension_numbers=numbers, dtype=preferred_element_type or x.dtype)


@lowers("XlaEinsum")
def xla_einsum(b: TfBuilder, x: Value, y: Value, *, equation: str) -> Value:
    return einsum(b, [x, y], equation=equation)


def sweep(
    extents: Sequence[Dim], window: Sequence[Dim], strides: Sequence[int], padding: Sequence[Dim],
    spread: Sequence[int], dilations: Sequence[int],
) -> tuple[Sweep, tuple[int, ...]]:  # fmt: skip
    """The windows over a tensor whose elements are first `spread` apart, and that spread. What is empty is plain."""
    count = len(extents)
    strides, spread, dilations = (tuple(steps or (1,) * count) for steps in (strides, spread, dilations))
    padding = padding or (0, 0) * count
    lengths = {len(window), len(strides), len(spread), len(dilations), len(padding) / 2}
    require(lengths == {count}, f"the window, strides, padding and dilations must each be for {count} axes")
    require(all(step > 0 for step in strides + spread + dilations), "strides and dilations must be positive")
    rooms = (
        spread_extent(n, step) + sum(padding[2 * i : 2 * i + 2]) for i, (n, step) in enumerate(zip(extents, spread))
    )
    reaches = map(spread_extent, window, dilations)
    size = (dims.maximum(room - reach + stride, 0) // stride for room, reach, stride in zip(rooms, reaches, strides))
    return Sweep(tuple(window), strides, dilations, tuple(padding[::2]), tuple(size)), spread


@stablehlo("convolution")
@stablehlo("dynamic_conv", fed="padding")
def convolution(
    b: TfBuilder, x: Value, w: Value,
    *, dimension_numbers: Numbers, dtype: DType, feature_group_count: int, batch_group_count: int,
    window_strides: Sequence[int] = (), padding: Sequence[Dim] = (), lhs_dilation: Sequence[int] = (),
    rhs_dilation: Sequence[int] = (), window_reversal: Sequence[bool] = (),
) -> Value:  # fmt: skip
    def axes(tensor: str, *roles: str) -> list[int]:
        named = [dimension_numbers[f"{tensor}_{role}_dimension"] for role in roles]
        spatial = dimension_numbers[f"{tensor}_spatial_dimensions"]
        return [*spatial, *named] if tensor == "kernel" else [named[0], *spatial, named[1]]

    x = b.transpose(b.cast(x, dtype), axes("input", "batch", "feature"))
    w = b.transpose(b.cast(w, dtype), axes("kernel", "input_feature", "output_feature"))
    w = flipped(b, w, (axis for axis, is_reversed in enumerate(window_reversal) if is_reversed))
    groups = feature_group_count * batch_group_count
    require(groups > 0, "the numbers of groups must be positive")
    if batch_group_count > 1:  # each part of the batch becomes a group of channels
        batch, *extents, channels = x.shape
        b.require_zero(batch % groups, f"{groups} groups do not divide a batch of ", batch)
        parts = b.move_axis(b.reshape(x, (groups, batch // groups, *extents, channels)), 0, -2)
        x = b.reshape(parts, (batch // groups, *extents, groups * channels))
    x = b.require_shape(x, (*x.shape[:-1], w.shape[-2] * groups))
    path, spread = sweep(x.shape[1:-1], w.shape[:-2], window_strides, padding, lhs_dilation, rhs_dilation)
    if groups == 1 and set(path.strides) == {1} != set(spread):  # a transposed convolution, which skips the zeros
        low = tuple(spread_extent(k, d) - 1 - before for k, d, before in zip(path.window, path.dilations, path.low))
        forward = Sweep(path.window, spread, path.dilations, low, x.shape[1:-1])
        turned = b.move_axis(flipped(b, w, range(w.rank - 2)), -1, -2)
        y = input_gradient(b, turned, x, forward, 1, (x.shape[0], *path.size, w.shape[-1]))
    else:
        steps = (1, *spread, 1)
        y = convolve(b, b.pad(x, (0,) * x.rank, map(spread_extent, x.shape, steps), 0, steps), w, path, groups)
    return arranged(b, y, axes("output", "batch", "feature"), range(y.rank))


@lowers("XlaConv", "XlaConvV2")
def xla_convolution(
    b: TfBuilder, x: Value, w: Value, strides: Value, padding: Value, spread: Value, dilations: Value, groups: Value,
    *, dimension_numbers: str, preferred_element_type: DType | None = None, batch_group_count: int = 1,
) -> Value:  # fmt: skip
    return convolution(
        b, x, w, dimension_numbers=numbers_in(dimension_numbers, "XlaConvolutionDimensionNumbers"),
        dtype=preferred_element_type or x.dtype, feature_group_count=as_int(b, groups, "feature_group_count"),
        batch_group_count=batch_group_count, window_strides=b.as_ints(strides), padding=b.as_dims(padding),
        lhs_dilation=b.as_ints(spread), rhs_dilation=b.as_ints(dilations),
    )  # fmt: skip
