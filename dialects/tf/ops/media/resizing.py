"""Image resizing. Positions are computed in f32, in the order of TensorFlow's own arithmetic."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import along, expanded, round_half_away, within
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.common import as_shape
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.types import F32, I32, I64

_CUBIC_TABLE_SIZE = 1024

Taps: TypeAlias = list[tuple[Value, Value]]
"""Pairs of vectors: the input position that each output position reads, and the weight that it gives it."""


class _Axis(NamedTuple):
    """One spatial axis that goes from `old` to `new` cells."""

    old: Dim
    new: Dim
    align_corners: bool
    half_pixel_centers: bool

    def scale(self, b: TfBuilder) -> Value:
        shortened = dims.is_negative(1 - self.new) * self.align_corners
        return b.div(b.tensor(self.old - shortened, F32), self.new - shortened)

    def outputs(self, b: TfBuilder) -> Value:
        return b.cast(b.iota((self.new,), 0, I32), F32)

    def sources(self, b: TfBuilder) -> Value:
        if self.half_pixel_centers:
            return b.sub(b.mul(b.add(self.outputs(b), 0.5), self.scale(b)), 0.5)
        return b.mul(self.outputs(b), self.scale(b))

    def cell(self, b: TfBuilder, position: Value) -> Value:
        return b.clamp(b.cast(position, I32), 0, self.old - 1)


def _axes(b: TfBuilder, old: Shape, new: Shape, *flags: bool) -> dict[int, _Axis]:
    """The width, then the height. The flags of `_Axis` are those of the op being lowered unless given."""
    flags = flags or tuple(bool(b.op.attrs.get(name)) for name in ("align_corners", "half_pixel_centers"))
    require(not all(flags), "If half_pixel_centers is True, align_corners must be False.")
    for before, after in zip(old, new):
        b.require_le(1, after, "output dimensions must be positive")
        b.require_le(1, before, "input image must be of non-zero size")
    return {axis: _Axis(old[axis - 1], new[axis - 1], flags[0], flags[1]) for axis in (2, 1)}


def image_size(b: TfBuilder, size: Value) -> Shape:
    return as_shape(b, b.require_shape(size, (2,), "size must have two elements"))


def _nearest_taps(b: TfBuilder, axis: _Axis) -> Taps:
    centres = b.add(axis.outputs(b), 0.5) if axis.half_pixel_centers else axis.outputs(b)
    sources = b.mul(centres, axis.scale(b))
    nearest = round_half_away(b, sources) if axis.align_corners else b.floor(sources)
    return [(axis.cell(b, nearest), b.full((axis.new,), 1, F32))]


def _linear_taps(b: TfBuilder, axis: _Axis) -> Taps:
    sources = axis.sources(b)
    fraction = b.sub(sources, b.floor(sources))
    return [
        (axis.cell(b, b.floor(sources)), b.sub(1, fraction)),
        (axis.cell(b, b.apply(scalars.CEIL, sources)), fraction),
    ]


def neighbours(b: TfBuilder, old: Shape, new: Shape) -> list[tuple[Value, Value, Value]]:
    """For the width, then the height: the cells before and after each new one, and the share of the second."""
    taps = (_linear_taps(b, axis) for axis in _axes(b, old, new).values())
    return [(before, after, share) for (before, _), (after, share) in taps]


def _cubic_taps(b: TfBuilder, axis: _Axis) -> Taps:
    a = -0.5 if axis.half_pixel_centers else -0.75
    sources = axis.sources(b)
    base = b.floor(sources)
    fraction = b.div(b.apply(scalars.ROUND, b.mul(b.sub(sources, base), _CUBIC_TABLE_SIZE)), _CUBIC_TABLE_SIZE)
    taps = []
    for offset in range(-1, 3):
        t, position = b.abs(b.sub(fraction, offset)), b.add(base, offset)
        if offset in (0, 1):
            weight = b.add(b.mul(b.mul(b.sub(b.mul(t, a + 2), a + 3), t), t), 1)
        else:  # a*(t-1)*(t-2)^2, which loses no digits to cancellation
            weight = b.mul(b.mul(b.sub(t, 1), a), b.mul(b.sub(t, 2), b.sub(t, 2)))
        if axis.half_pixel_centers:
            weight = b.select(within(b, b.cast(position, I64), axis.old), weight, 0)
        taps.append((axis.cell(b, position), weight))
    if not axis.half_pixel_centers:
        return taps
    total = functools.reduce(b.add, (weight for _, weight in taps))
    return [(cell, b.div(weight, total)) for cell, weight in taps]


@lowers("ResizeNearestNeighbor")
def resize_nearest(b: TfBuilder, x: Value, size: Value) -> Value:
    x = b.require_rank(x, 4)
    for number, axis in _axes(b, x.shape[1:3], image_size(b, size)).items():
        x = b.gather(x, _nearest_taps(b, axis)[0][0], number)
    return x


def lerp(b: TfBuilder, low: Value, high: Value, fraction: Value) -> Value:
    return b.add(low, b.mul(b.sub(high, low), fraction))


@lowers("ResizeBilinear")
def resize_bilinear(b: TfBuilder, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool) -> Value:
    x = b.require_rank(x, 4)
    for number, axis in _axes(b, x.shape[1:3], image_size(b, size), align_corners, half_pixel_centers).items():
        (low, _), (high, fraction) = _linear_taps(b, axis)
        before, after = (b.cast(b.gather(x, cells, number), F32) for cells in (low, high))
        x = lerp(b, before, after, along(b, fraction, number, 4))
    return x


@lowers("ResizeBicubic")
def resize_bicubic(b: TfBuilder, x: Value, size: Value) -> Value:
    x = b.cast(b.require_rank(x, 4), F32)
    for number, axis in reversed(_axes(b, x.shape[1:3], image_size(b, size)).items()):
        terms = [b.mul(b.gather(x, cell, number), along(b, weight, number, 4)) for cell, weight in _cubic_taps(b, axis)]
        x = functools.reduce(b.add, terms)
    return x


@lowers("ResizeArea")
def resize_area(b: TfBuilder, x: Value, size: Value) -> Value:
    """Each output cell averages the input cells under it, by how much of each it covers."""
    x = b.cast(b.require_rank(x, 4), F32)
    for number, axis in _axes(b, x.shape[1:3], image_size(b, size)).items():
        scale = axis.scale(b)
        most = dims.ceildiv(axis.old, dims.maximum(axis.new - axis.align_corners, 1)) + 1
        start, end = (expanded(b, b.mul(b.add(axis.outputs(b), side), scale), 1) for side in (0, 1))
        cells = b.add(b.floor(start), b.cast(b.iota((axis.new, most), 1, I32), F32))
        covered = along(b, b.sub(b.min(b.add(cells, 1), end), b.max(cells, start)), number, 5)
        parts = b.select(b.gt(covered, 0), b.mul(b.gather(x, axis.cell(b, cells), number), covered), 0)
        x = b.div(b.reduce(parts, [number + 1]), scale)
    return x


def _backwards(b: TfBuilder, dy: Value, old: Shape, make_taps: Callable[[TfBuilder, _Axis], Taps]) -> Value:
    for number, axis in _axes(b, old, dy.shape[1:3]).items():
        rows = b.move_axis(dy, number, 0)
        total = b.full((axis.old, *rows.shape[1:]), 0, dy.dtype)
        for cell, weight in make_taps(b, axis):
            total = b.scatter(total, cell, b.mul(rows, along(b, b.cast(weight, dy.dtype), 0, 4)), "add")
        dy = b.move_axis(total, 0, number)
    return dy


@lowers("ResizeNearestNeighborGrad")
def resize_nearest_grad(b: TfBuilder, dy: Value, size: Value) -> Value:
    return _backwards(b, b.require_rank(dy, 4), image_size(b, size), _nearest_taps)


@lowers("ResizeBilinearGrad", make_taps=_linear_taps)
@lowers("ResizeBicubicGrad", make_taps=_cubic_taps)
def resize_grad(b: TfBuilder, dy: Value, x: Value, *, make_taps: Callable[[TfBuilder, _Axis], Taps]) -> Value:
    return b.cast(_backwards(b, b.require_rank(dy, 4), b.require_rank(x, 4).shape[1:3], make_taps), x.dtype)
