"""Matrix products and convolutions. Their sums may be reordered, and 16-bit floats accumulate in f32.

With `accumulate`, the operands are one of the `NARROW_OPERANDS`, and the result has that wider type. Integer sums wrap.
A `precision` asks the pass `quantize` for other arithmetic, and changes nothing until then.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln.dialects.prim.movement import PAD
from graphkiln.dialects.prim.numerics import arithmetic
from graphkiln.dialects.prim.primitive import Primitive, require, require_same
from graphkiln.dialects.prim.scalars import MUL
from graphkiln.dialects.prim.views import require_forward
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Shape
from graphkiln.ir.types import BF16, F16, F32, I8, I16, I32, U8, DType, TensorType

NARROW_OPERANDS = {I32: ((U8, I8), (I8, I8), (I16, I16)), F32: ((F32, I8), (F32, F16), (F32, BF16))}
"""By the type of the sums, those of the left and the right side."""


def _sum_dtype(left: Value, right: Value, accumulate: DType | None) -> DType:
    if accumulate is None:
        return MUL.result_dtype(left.dtype, right.dtype)
    is_known = (left.dtype, right.dtype) in NARROW_OPERANDS.get(accumulate, ())
    require(is_known, f"{left.dtype} times {right.dtype} cannot be summed in {accumulate}")
    return accumulate


def _summing(contract: Callable[..., Array]) -> Callable[..., Array]:
    @functools.wraps(contract)
    def evaluate(x: Array, w: Array, *, accumulate: DType | None = None, precision: Any = None, **attrs: Any) -> Array:
        if accumulate == I32:  # float64 holds these sums exactly, and NumPy multiplies it far faster
            return contract(x.astype(np.float64), w.astype(np.float64), **attrs).astype(np.int64).astype(np.int32)
        return contract(x, w.astype(x.dtype, copy=False), **attrs)

    return evaluate


def _dot_type(a: Value, b: Value, *, accumulate: DType | None = None, precision: Any = None) -> TensorType:
    require(a.rank >= 2 and b.rank in (2, a.rank), f"cannot multiply matrices of rank {a.rank} and {b.rank}")
    dtype = _sum_dtype(a, b, accumulate)
    require_same("the inner extents", (a.shape[-1], b.shape[-2]))
    if b.rank > 2:
        require_same("the batch extents", (a.shape[:-2], b.shape[:-2]))
    return TensorType((*a.shape[:-1], b.shape[-1]), dtype)


DOT = Primitive("dot", _dot_type, _summing(arithmetic(np.matmul)))
"""`[..., M, K] x [..., K, N]`, or `[..., M, K] x [K, N]` when every batch shares the right side."""


def _conv_type(
    x: Value, w: Value, *, strides: tuple[int, ...], dilations: tuple[int, ...], low: Shape, size: Shape, groups: int,
    accumulate: DType | None = None, precision: Any = None,
) -> TensorType:  # fmt: skip
    require_same("the spatial ranks", (x.rank - 2, w.rank - 2, *map(len, (strides, dilations, low, size))))
    require_forward(strides, dilations)
    dtype = _sum_dtype(x, w, accumulate)
    require_same("the input's channels and the filter's", (x.shape[-1], w.shape[-2] * groups))
    require(groups > 0 and w.shape[-1] % groups == 0, f"{groups} groups do not divide {w.shape[-1]} filters")
    return TensorType((x.shape[0], *size, w.shape[-1]), dtype)


@_summing
@arithmetic
def _conv(x: Array, w: Array, *, groups: int, **attrs: tuple[int, ...]) -> Array:
    strides, dilations, size = attrs["strides"], attrs["dilations"], attrs["size"]
    batch, (channels, filters) = len(x), w.shape[-2:]
    result = np.zeros((batch, *size, groups, filters // groups), x.dtype)
    if result.size and w.size:
        zero, shape = np.zeros((), x.dtype), (batch, *size, x.shape[-1])
        for tap in np.ndindex(w.shape[:-2]):
            # Each tap is padded alone, since a large stride or dilation would make the padded input huge.
            starts = [k * d - low for k, d, low in zip(tap, dilations, attrs["low"])]
            skips = [max(-(start // s), 0) for start, s in zip(starts, strides)]
            cuts = (slice(start + skip * s, None, s) for start, skip, s in zip(starts, skips, strides))
            read = PAD.evaluate(x[(slice(None), *cuts)], zero, low=(0, *skips, 0), step=(1,) * x.ndim, shape=shape)
            rows = read.reshape(-1, groups, channels)
            weights = w[tap].reshape(channels, groups, -1)
            if channels == 1:
                result += (rows * weights[0]).reshape(result.shape)
            else:
                result += (rows.swapaxes(0, 1) @ weights.swapaxes(0, 1)).swapaxes(0, 1).reshape(result.shape)
    return result.reshape(batch, *size, filters)


CONV = Primitive("conv", _conv_type, _conv)
"""Channels-last cross-correlation: `[N, *spatial, C]` with `[*window, C / groups, F]` gives `[N, *size, F]`.

Output position `p` and tap `k` read the input at `p * stride + k * dilation - low`, which is 0 outside it.
"""
