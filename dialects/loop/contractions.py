"""Contractions in the forms that the register-tiled code takes.

A packed matrix is `[panels, K, width]`: its columns cut into panels, with zeros after the last one. A kernel then
reads each panel front to back.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.dialects.prim.contractions import CONV, DOT
from graphkiln.dialects.prim.primitive import Primitive, require, require_same
from graphkiln.ir import dims
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.types import TensorType


def _unpack(packed: Array, columns: int) -> Array:
    *batch, panels, depth, width = packed.shape
    return packed.swapaxes(-3, -2).reshape(*batch, depth, panels * width)[..., :columns]


def _matmul_type(a: Value, packed: Value, *, columns: Dim) -> TensorType:
    require(a.rank >= 2 and packed.shape[:-3] in ((), a.shape[:-2]), "the batch extents must be equal or absent")
    require_same("the inner extents", (a.shape[-1], packed.shape[-2]))
    require_same("the panels", (packed.shape[-3], dims.ceildiv(columns, packed.shape[-1])))
    return TensorType((*a.shape[:-1], columns), a.dtype)


MATMUL = Primitive("loop.matmul", _matmul_type, lambda a, packed, *, columns: DOT.evaluate(a, _unpack(packed, columns)))


def _conv_type(
    x: Value, packed: Value, *, window: Shape, strides: Shape, dilations: Shape, low: Shape, size: Shape, columns: Dim
) -> TensorType:
    require_same("the spatial ranks", (x.rank - 2, *map(len, (window, strides, dilations, low, size))))
    groups, _, depth, _ = packed.shape
    require_same("the inner extents", (x.shape[-1] * dims.product(window), depth * groups))
    return TensorType((x.shape[0], *size, groups * columns), x.dtype)


def _conv(x: Array, packed: Array, *, window: tuple[int, ...], columns: int, **attrs: Any) -> Any:
    groups = len(packed)
    filters = np.moveaxis(_unpack(packed, columns), 0, 1).reshape(*window, x.shape[-1] // groups, groups * columns)
    return CONV.evaluate(x, filters, groups=groups, **attrs)


PACKED_CONV = Primitive("loop.conv", _conv_type, _conv)
"""`prim.conv` with a packed matrix of `columns` filters for each group."""


def _depthwise_type(x: Value, w: Value, *, strides: Shape, dilations: Shape, low: Shape, size: Shape) -> TensorType:
    require((x.rank, w.rank) == (4, 3) and {*map(len, (strides, dilations, low, size))} == {2}, "depthwise is 2-D")
    require_same("the channels", (x.shape[-1], w.shape[-1]))
    return TensorType((x.shape[0], *size, x.shape[-1]), x.dtype)


DEPTHWISE = Primitive(
    "loop.depthwise",
    _depthwise_type,
    lambda x, w, **attrs: CONV.evaluate(x, w[:, :, None], groups=x.shape[-1], **attrs),
)
"""`prim.conv` with one `[height, width]` filter for each channel."""

ANCHORS = (MATMUL, PACKED_CONV, DEPTHWISE)
"""A kernel holds at most one of these for each nest. It sets the loop order, and the rest is its epilogue."""
