"""A packed matmul or convolution as matrix products, whose left rows are found through pointers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from graphkiln.dialects.loop.contractions import MATMUL, PACKINGS
from graphkiln.dialects.loop.formulas import Formula, Formulas
from graphkiln.dialects.loop.indexing import Loop, view_chain
from graphkiln.dialects.prim.convolving import unpadded_axes
from graphkiln.dialects.prim.primitive import Index
from graphkiln.dialects.prim.views import flatten_index, unflatten_index
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim


class WindowAxis(NamedTuple):
    taps: int
    dilation: int
    corner: Dim
    """Where the first tap reads."""
    extent: Dim
    is_padded: bool
    """Whether a tap may fall outside the extent, and must then read zeros."""


@dataclass(frozen=True)
class Product:
    """`batch` products of `[row, taps * depth]` with `[taps * depth, column]`."""

    batch: Loop
    row: Loop
    column: Loop
    depth: Dim
    """In rows of the packed matrix."""
    index: Index
    """The anchor's element at those three loops."""
    coordinates: tuple[Loop, ...]
    """The row, as a place in a grid."""
    source: Value
    """The argument that the left side is in."""
    start: Dim
    """The offset of the row's first tap there, given the batch and the coordinates."""
    window: tuple[WindowAxis, ...] = ()
    stride: int = 1
    """From one element of a row to the next."""

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.window)


def product_of(op: Operation) -> Product:
    return _matmul(op) if op.kind is MATMUL else _convolution(op)


def row_stride(left: Value) -> Dim | None:
    """How far apart the neighbours in a row of a matmul's left side are, behind its views. None if that varies."""
    *outer, step = (Loop(depth, count) if count != 1 else 0 for depth, count in enumerate(left.shape))
    *_, (_, offset) = view_chain(left, (*outer, step))
    return dims.linear_coefficient(offset, step) if isinstance(step, Loop) else 1


def panel_element(packed: Value, batch: Loop) -> tuple[tuple[Loop, Loop, Loop], Formula]:
    """For a right side that the kernel packs itself: loops over its panels, rows and columns, and the element there."""
    *batch_shape, panels, depth, width = packed.shape
    loops = Loop(1, panels), Loop(2, depth), Loop(3, width)
    return loops, Formulas().element(packed, (*unflatten_index(batch, tuple(batch_shape)), *loops))


def _matmul(op: Operation) -> Product:
    left, packed = op.operands
    batch_shape = packed.shape[:-3]
    row_shape = left.shape[len(batch_shape) : -1]
    batch, row = Loop(0, dims.product(batch_shape)), Loop(1, dims.product(row_shape))
    column = Loop(2, op.attrs["columns"])
    outer = unflatten_index(batch, batch_shape) + unflatten_index(row, row_shape)
    *_, (source, start) = view_chain(left, (*outer, 0))
    stride = 1 if left is source else row_stride(left)
    assert isinstance(stride, int)
    return Product(batch, row, column, packed.shape[-2], (*outer, column), (row,), source, start, stride=stride)


def _convolution(op: Operation) -> Product:
    x, packed = op.operands[:2]
    groups = packed.shape[0]
    group, row, column = Loop(0, groups), Loop(1, dims.product(op.result.shape[:-1])), Loop(2, op.attrs["columns"])
    image, *position = grid = tuple(Loop(1, count) for count in op.result.shape[:-1])
    # The same pixel of several images meets the padding in the same taps, so those make the best tile.
    coordinates = (*position, image) if op.attrs.get("skips_padding") else grid
    depth = channels = x.shape[-1] // groups
    window = []
    placement = zip(position, x.shape[1:], *(op.attrs[name] for name in ("window", "strides", "dilations", "low")))
    unpadded = op.attrs.get("unpadded") or unpadded_axes(x, **op.attrs)
    for axis, (p, extent, taps, stride, dilation, low) in enumerate(placement):
        is_padded = axis not in unpadded and isinstance(channels, int)  # else the input was padded beforehand
        window.append(WindowAxis(taps, dilation, p * stride - low, extent, is_padded))
    if window and groups == 1 and window[-1].dilation == 1 and not window[-1].is_padded:
        depth, window[-1] = channels * window[-1].taps, window[-1]._replace(taps=1)
    corner = (axis.corner for axis in window)
    start = flatten_index((image, *corner, 0 if groups == 1 else group * channels), x.shape)
    place = dict(zip(coordinates, unflatten_index(row, tuple(loop.count for loop in coordinates))))
    index = (*(place[loop] for loop in grid), column if groups == 1 else group * column.count + column)
    packed_rows = depth // PACKINGS[op.attrs["packing"]].rows
    return Product(group, row, column, packed_rows, index, coordinates, x, start, tuple(window))
