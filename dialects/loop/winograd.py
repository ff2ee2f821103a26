"""Winograd's minimal filtering for 3x3 windows with stride 1.

A tile of `m x m` outputs is `A (U * V) A'`, where `U = G g G'` comes from the filter, `V = B d B'` from a patch of
`(m + 2) x (m + 2)` inputs, and `*` is elementwise. Summed over channels, that product is `(m + 2)**2` matmuls, with
2.25 (m = 2) or 4 (m = 4) times fewer multiplications than the convolution has.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from graphkiln.dialects.prim.movement import PAD
from graphkiln.dialects.prim.numerics import arithmetic
from graphkiln.dialects.prim.primitive import Primitive, require
from graphkiln.ir import dims
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.types import BF16, F32, TensorType

# Points whose powers stay near 1 lose the least to rounding, and these are exact in binary.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
TILE_SIZES = tuple(_POINTS)


class Transforms(NamedTuple):
    filter: Array
    input: Array
    output: Array


@functools.cache
def transforms(tile: int) -> Transforms:
    """`G`, `B` and `A`, from interpolating polynomials at the points and at infinity."""
    points = np.array(_POINTS[tile], np.float64)
    others = [np.delete(points, number) for number in range(len(points))]
    scales = np.array([np.prod(point - rest) for point, rest in zip(points, others)])
    return Transforms(
        np.vstack([np.vander(points, 3, increasing=True) / scales[:, None], [0, 0, 1]]),
        np.array([[*np.poly(rest)[::-1], 0] for rest in others] + [np.poly(points)[::-1]]),
        np.vstack([np.vander(points, tile, increasing=True), np.eye(tile)[-1]]).T,
    )


def tile_counts(size: Shape, tile: int) -> tuple[Dim, ...]:
    return tuple(dims.ceildiv(extent, tile) for extent in size)


def _input_type(x: Value, *, tile: int, low: Shape, size: Shape) -> TensorType:
    require(tile in TILE_SIZES and (x.rank, len(low), len(size)) == (4, 2, 2), "Winograd tiles are 2x2 or 4x4")
    require(x.dtype in (F32, BF16) and isinstance(x.shape[-1], int), "Winograd needs known channels of f32 or bf16")
    return TensorType((x.shape[0] * dims.product(tile_counts(size, tile)), (tile + 2) ** 2, x.shape[-1]), x.dtype)


@arithmetic
def _input(x: Array, *, tile: int, low: tuple[int, ...], size: tuple[int, ...]) -> Any:
    shape = (len(x), *(-(-extent // tile) * tile + 2 for extent in size), x.shape[-1])
    x = PAD.evaluate(x, np.zeros((), x.dtype), low=(0, *low, 0), step=(1,) * 4, shape=shape)
    patches = np.lib.stride_tricks.sliding_window_view(x, (tile + 2,) * 2, (1, 2))[:, ::tile, ::tile]
    matrix = transforms(tile).input
    return np.einsum("ai,nyxcij,bj->nyxabc", matrix, patches, matrix).reshape(-1, (tile + 2) ** 2, x.shape[-1])


WINOGRAD_INPUT = Primitive("loop.winograd_input", _input_type, _input)
"""`V` for each tile of a convolution, as `[tiles, points, channels]`."""
