"""Matrix products and convolutions. Their sums may be reordered, and 16-bit floats accumulate in f32."""

from __future__ import annotations

import numpy as np

from graphkiln.dialects.prim.movement import PAD
from graphkiln.dialects.prim.numerics import arithmetic
from graphkiln.dialects.prim.primitive import Primitive, require, require_same
from graphkiln.dialects.prim.scalars import MUL
from graphkiln.dialects.prim.views import require_forward
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Shape
from graphkiln.ir.types import TensorType


def _dot_type(a: Value, b: Value) -> TensorType:
    require(a.rank >= 2 and b.rank in (2, a.rank), f"cannot multiply matrices of rank {a.rank} and {b.rank}")
    MUL.result_dtype(a.dtype, b.dtype)
    require_same("the inner extents", (a.shape[-1], b.shape[-2]))
    if b.rank > 2:
        require_same("the batch extents", (a.shape[:-2], b.shape[:-2]))
    return TensorType((*a.shape[:-1], b.shape[-1]), a.dtype)


DOT = Primitive("dot", _dot_type, arithmetic(np.matmul))
"""`[..., M, K] x [..., K, N]`, or `[..., M, K] x [K, N]` when every batch shares the right side."""


def _conv_type(
    x: Value, w: Value, *, strides: tuple[int, ...], dilations: tuple[int, ...], low: Shape, size: Shape, groups: int
) -> TensorType:
    require_same("the spatial ranks", (x.rank - 2, w.rank - 2, *map(len, (strides, dilations, low, size))))
    require_forward(strides, dilations)
    MUL.result_dtype(x.dtype, w.dtype)
    require_same("the input's channels and the filter's", (x.shape[-1], w.shape[-2] * groups))
    require(groups > 0 and w.shape[-1] % groups == 0, f"{groups} groups do not divide {w.shape[-1]} filters")
    return TensorType((x.shape[0], *size, w.shape[-1]), x.dtype)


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
