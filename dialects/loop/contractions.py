"""Contractions in the forms that the register-tiled code takes.

A packed matrix is `[panels, K, width]`: its columns cut into panels, with zeros after the last one. A kernel then
reads each panel front to back. For a left side of bf16 it is `[panels, K / 2, width]` of ui32, with two neighbouring
rows in the low and the high halves, and the result is f32.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.dialects.loop.tiled import TILED
from graphkiln.dialects.prim.contractions import CONV, DOT
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.dialects.prim.primitive import Primitive, require, require_same
from graphkiln.ir import dims
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.types import U32, TensorType, dtype_of

_CACHE_WAY_BYTES = 2048


def _unpack(packed: Array, columns: int) -> Array:
    if packed.dtype == np.uint32:
        halves = np.stack([packed << 16, packed & 0xFFFF0000], -2).view(np.float32)
        packed = halves.reshape(*packed.shape[:-2], 2 * packed.shape[-2], packed.shape[-1])
    *batch, panels, depth, width = packed.shape
    return packed.swapaxes(-3, -2).reshape(*batch, depth, panels * width)[..., :columns]


def _depth(packed: Value) -> Dim:
    return packed.shape[-2] * (2 if packed.dtype == U32 else 1)


def _widened(x: Array) -> Array:
    return x.astype(compute_dtype(dtype_of(x.dtype)).numpy, copy=False)


def steps_along(matrix: Value, stride: Dim | None) -> bool:
    """Whether a matmul can read rows of `matrix` whose neighbouring elements are `stride` apart."""
    if not isinstance(stride, int) or stride < 1 or matrix.dtype.size < 4:
        return stride == 1
    return stride * matrix.dtype.size % _CACHE_WAY_BYTES != 0  # or a whole row would compete for a few cache sets


def _matmul_type(a: Value, packed: Value, *, columns: Dim) -> TensorType:
    require(a.rank >= 2 and packed.shape[:-3] in ((), a.shape[:-2]), "the batch extents must be equal or absent")
    require_same("the inner extents", (a.shape[-1], _depth(packed)))
    require_same("the panels", (packed.shape[-3], dims.ceildiv(columns, packed.shape[-1])))
    return TensorType((*a.shape[:-1], columns), compute_dtype(a.dtype))


MATMUL = Primitive(
    "loop.matmul", _matmul_type, lambda a, packed, *, columns: DOT.evaluate(_widened(a), _unpack(packed, columns))
)


def _conv_type(
    x: Value,
    packed: Value,
    *,
    window: Shape,
    strides: Shape,
    dilations: Shape,
    low: Shape,
    size: Shape,
    columns: Dim,
    skips_padding: bool = False,
) -> TensorType:
    require_same("the spatial ranks", (x.rank - 2, *map(len, (window, strides, dilations, low, size))))
    groups, depth = packed.shape[0], _depth(packed)
    require_same("the inner extents", (x.shape[-1] * dims.product(window), depth * groups))
    return TensorType((x.shape[0], *size, groups * columns), compute_dtype(x.dtype))


def _conv(
    x: Array, packed: Array, *, window: tuple[int, ...], columns: int, skips_padding: bool = False, **attrs: Any
) -> Any:
    groups = len(packed)
    filters = np.moveaxis(_unpack(packed, columns), 0, 1).reshape(*window, x.shape[-1] // groups, groups * columns)
    return CONV.evaluate(_widened(x), filters, groups=groups, **attrs)


PACKED_CONV = Primitive("loop.conv", _conv_type, _conv)
"""`prim.conv` with a packed matrix of `columns` filters for each group.

With `skips_padding`, the filters are finite, so their products with the padding may be left out.
"""


def _depthwise_type(x: Value, w: Value, *, strides: Shape, dilations: Shape, low: Shape, size: Shape) -> TensorType:
    require((x.rank, w.rank) == (4, 3) and {*map(len, (strides, dilations, low, size))} == {2}, "depthwise is 2-D")
    require_same("the channels", (x.shape[-1], w.shape[-1]))
    return TensorType((x.shape[0], *size, x.shape[-1]), w.dtype)


DEPTHWISE = Primitive(
    "loop.depthwise",
    _depthwise_type,
    lambda x, w, **attrs: CONV.evaluate(_widened(x), w[:, :, None], groups=x.shape[-1], **attrs),
)
"""`prim.conv` with one `[height, width]` filter for each channel."""

WINOGRAD_OUTPUT = Primitive(
    "loop.winograd_output",
    lambda x, packed, products, *, tile, **attrs: _conv_type(x, packed, **attrs),
    lambda x, packed, products, *, tile, **attrs: _conv(x, packed, **attrs),
)
"""`loop.conv`, given Winograd's `[tiles, points, filters]` products. It follows from them if they are finite."""

WINOGRAD_CONV = Primitive("loop.winograd_conv", WINOGRAD_OUTPUT.infer, WINOGRAD_OUTPUT.evaluate)
"""`loop.conv`, given Winograd's transformed filter too, as a packed matrix for each point."""

ANCHORS = (MATMUL, PACKED_CONV, DEPTHWISE, WINOGRAD_OUTPUT, WINOGRAD_CONV, *TILED)
"""A kernel holds at most one of these for each nest. It sets the loop order, and the rest is its epilogue."""
