"""Rounds the left side of a product to integers."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.movement import CONCAT
from graphkiln.dialects.prim.precisions import PRECISION, Ranges
from graphkiln.dialects.prim.rescaling import FMA, RECIPROCAL, SATURATE
from graphkiln.dialects.prim.scalars import MAX_NUMBER
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.types import F32, I16, U8, DType
from graphkiln.passes.prim.quantization.trained import TrainedGrid

_LEAST_SCALE = 2.0**-100
"""Its reciprocal, times the levels, is finite."""


class Levels(NamedTuple):
    """The integers that activations may become."""

    dtype: DType
    low: int
    high: int
    keeps_zero: bool
    """Whether the integer 0 must stand for zero."""

    @property
    def greatest(self) -> int:
        return max(-self.low, self.high)


class Quantized(NamedTuple):
    """It stands for `(values - zero) * step * scales + centre`, with arrays that are by channel."""

    values: Value
    levels: Levels
    zero: Array
    step: Array
    centre: Array
    scales: Value | None = None
    """Of each row or image, if they are found at run time."""


def channels_of(x: Value) -> int:
    """Known, since constant weights have as many."""
    assert isinstance(x.shape[-1], int)
    return x.shape[-1]


def on_trained_grid(b: PrimBuilder, x: Value, grid: TrainedGrid) -> Quantized:
    channels = channels_of(x)
    levels, (step, zero) = Levels(U8, 0, 255, keeps_zero=False), (np.full(channels, float(number)) for number in grid)
    return Quantized(_rounded(b, x, 1 / step, zero, levels), levels, zero, step, np.zeros(channels))


def calibrated(b: PrimBuilder, x: Value, ranges: Ranges, levels: Levels) -> Quantized:
    """Zero is always a whole number of steps, since a ReLU gives so many."""
    if levels.keeps_zero:
        step, zero = np.maximum(ranges.high, -ranges.low) / levels.high, np.zeros_like(ranges.low)
    else:
        step = (ranges.high - ranges.low) / (levels.high - levels.low)
        zero = levels.low - np.rint(ranges.low / step)
    # Taken around the mean, the weights' rounding errors add no bias.
    return Quantized(_rounded(b, x, 1 / step, zero, levels), levels, zero + ranges.mean / step, step, ranges.mean)


def scaled_at_run_time(b: PrimBuilder, x: Value, ranges: Ranges | None, levels: Levels, axes: range) -> Quantized:
    """One scale serves the `axes`. With `ranges`, outlier channels are first centred and evened out."""
    channels = channels_of(x)
    centre = np.zeros(channels) if ranges is None or levels.keeps_zero else ranges.mean
    spread = np.ones(channels) if ranges is None else np.maximum(ranges.high - centre, centre - ranges.low)
    zero = 0 if levels.keeps_zero else (levels.low + levels.high + 1) // 2

    def evened() -> Value:
        """Each of its two readers gets a copy, so that it is not stored."""
        apart = PrimBuilder(b.region, b.before, b.location)
        return _affine(apart, x, 1 / spread, -centre / spread) if centre.any() or (spread != 1).any() else x

    scales = b.max(b.reduce(b.abs(evened()), axes, "max", keep_dims=True), _LEAST_SCALE)
    counts = b.apply(FMA, evened(), b.mul(b.apply(RECIPROCAL, scales), levels.high - zero), zero)
    values = b.emit(SATURATE, counts, dtype=levels.dtype)
    return Quantized(values, levels, np.full_like(centre, zero), spread / (levels.high - zero), centre, scales)


def restored(b: PrimBuilder, x: Quantized) -> Value:
    return _affine(b, b.cast(x.values, F32), x.step, x.centre - x.zero * x.step)


def _affine(b: PrimBuilder, x: Value, factor: Array, addend: Array) -> Value:
    return b.apply(FMA, x, *(by_channel(b, numbers) for numbers in (factor, addend)))


def by_channel(b: PrimBuilder, numbers: Array) -> Value:
    """One number if they are all equal, since a kernel then keeps it in a register."""
    return b.constant(numbers[0] if (numbers == numbers[0]).all() else numbers, F32)


def _rounded(b: PrimBuilder, x: Value, factor: Array, zero: Array, levels: Levels) -> Value:
    concat = x.defined_by(CONCAT)
    if concat and concat.attrs["axis"] == x.rank - 1 and all(PRECISION in user.attrs for user in x.users):
        widths = [width for part in concat.operands if isinstance(width := part.shape[-1], int)]
        if len(widths) == len(concat.operands):  # each part is then rounded where it is made
            cuts = itertools.starmap(slice, itertools.pairwise(itertools.accumulate(widths, initial=0)))
            parts = [_rounded(b, part, factor[cut], zero[cut], levels) for part, cut in zip(concat.operands, cuts)]
            return b.concat(parts, x.rank - 1)
    counts = _affine(b, x, factor, zero)
    if levels.dtype == I16:
        counts = b.min(b.apply(MAX_NUMBER, levels.low, counts), levels.high)  # NaN too must be in range
    return b.emit(SATURATE, counts, dtype=levels.dtype)
