"""What the activations of a product were on the samples, and the ranges that follow from that."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphkiln.dialects.prim.contractions import CONV
from graphkiln.dialects.prim.precisions import Precision, Ranges
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Operation
from graphkiln.passes.prim.quantization.weights import by_group, weights_of

_FEW_CHANNELS = 8
"""An image with fewer has one range for all, so that it can be rounded as one long row."""
_DEVIATIONS = 3.5
"""A range reaches this many standard deviations past the mean of the samples' extremes."""
_WAKING = 1.5
"""A sample has woken a channel if it goes this many times as far as any other does."""
_QUIETEST_SHARE = 1 / 4
"""Of the median range. A channel that was quiet on the samples may yet wake."""
_ROOM_IN_16_BITS = 2
"""There, clamping is so much worse than rounding that it is worth a bit."""
_SMALLEST = 2.0**-60


class _Statistics(NamedTuple):
    """Of some rows, by channel."""

    rows: Array
    low: Array
    high: Array
    mean: Array
    variance: Array


def _joined(parts: list[_Statistics]) -> _Statistics:
    counts, lows, highs, means, variances = np.array(parts).swapaxes(0, 1)
    mean = np.average(means, 0, counts)
    variance = np.average(variances + (means - mean) ** 2, 0, counts)
    return _Statistics(counts.sum(0), lows.min(0), highs.max(0), mean, variance)


@dataclass
class Observed:
    """The totals are over all the samples, in elements."""

    calls: int = 0
    inputs: int = 0
    results: int = 0
    by_sample: dict[int, _Statistics] = field(default_factory=dict)
    """Of the rows that were finite."""

    def count(self, inputs: int, results: int) -> None:
        self.calls, self.inputs, self.results = self.calls + 1, self.inputs + inputs, self.results + results

    def measure(self, sample: int, x: Array) -> None:
        rows = x.reshape(-1, x.shape[-1])
        if len(rows := rows if np.isfinite(rows).all() else rows[np.isfinite(rows).all(1)]):
            mean, variance = rows.mean(0, np.float64), rows.var(0, np.float64)
            seen = _Statistics(np.full_like(mean, len(rows)), rows.min(0), rows.max(0), mean, variance)
            self.by_sample[sample] = _joined([seen, self.by_sample[sample]] if sample in self.by_sample else [seen])


class Calibration:
    """Each channel's range, for the products of one layer.

    A channel's step goes into its weights. A finer one rounds the activations better, and those weights worse, since
    they become small beside the others of their column. The two noises are least for a step like
    `sqrt(deviation / weight)`, so an outlier channel hands half of its excess to the weights.
    """

    def __init__(self, products: Mapping[Operation, Observed], samples: list[_Statistics]) -> None:
        is_image = len(samples[0].mean) < _FEW_CHANNELS and all(op.kind is CONV for op in products)
        samples = [_over_all_channels(sample) for sample in samples] if is_image else samples
        whole, (_, lows, highs, *_) = _joined(samples), np.array(samples).swapaxes(0, 1)
        self._mean, self._has_sign = whole.mean, bool(whole.low.min() < 0)
        self.rows = int(whole.rows[0])
        self._anchor = whole.mean if self._has_sign else np.zeros_like(whole.mean)
        mixes_channels = not is_image and any(op.operands[1].shape[-2] != 1 for op in products)
        weight = _weight_sizes(products) if mixes_channels else np.ones_like(whole.mean)
        self._above = _reach(highs - self._anchor, weight)
        self._below = _reach(self._anchor - lows, weight) if self._has_sign else self._anchor
        # Several channels with the very same greatest value have met a clamp, as in a ReLU6.
        is_clamped = not self._has_sign and not is_image and np.sum(whole.high == whole.high.max()) > 1
        self._widest = (is_clamped and whole.high.max()) or math.inf
        widths = self._above + self._below
        self._needed = self._balanced = np.maximum(widths, _QUIETEST_SHARE * (np.median(widths) or widths.max() or 1))
        if mixes_channels:
            deviation = np.maximum(np.sqrt(whole.variance), self._needed / 32)
            balanced = np.sqrt(2 * _loudest(products, self._needed) * deviation / weight)
            self._balanced = np.minimum(balanced, self._needed.max())

    @staticmethod
    def of(products: Mapping[Operation, Observed]) -> Calibration | None:
        """For products that read one tensor. None if the samples tell too little."""
        samples = list(next(iter(products.values())).by_sample.values())
        if not samples or np.abs(np.array(samples)).max() >= 1 / _SMALLEST:
            return None
        return Calibration(products, samples) if _joined(samples).variance.any() else None

    def ranges(self, precision: Precision) -> Array:
        width = self._balanced
        if precision.is_calibrated:
            room = _ROOM_IN_16_BITS if precision.activations.size == 2 else 1
            width = np.minimum(np.maximum(self._needed, width) * room, self._widest)
        width = np.maximum(width, np.abs(self._anchor) * 2.0**-12 + _SMALLEST)  # or its ends could be one float32
        under = (self._below + _SMALLEST) / (self._below + self._above + 2 * _SMALLEST) if self._has_sign else 0
        ranges = Ranges(self._anchor - under * width, self._anchor + (1 - under) * width, self._mean)
        return np.stack(ranges).astype(np.float32)


def _over_all_channels(sample: _Statistics) -> _Statistics:
    whole = _joined([_Statistics(*channel) for channel in zip(*sample)])
    return _Statistics(*(np.full_like(sample.mean, number) for number in whole))


def _reach(extremes: Array, weight: Array) -> Array:
    """How far other inputs may go, from how each sample's extreme differs from the others'.

    A few samples say little about one channel. So each is taken to vary at least as the median one does, and to be
    able to wake as loudly as any did that only one sample woke, as the detector of one class does.
    """
    greatest = extremes.max(0)
    if len(extremes) == 1 or greatest.max() <= 0:
        return np.asarray(greatest)
    deviation = extremes.std(0, ddof=1)
    usual = np.median(deviation[greatest > 0] / greatest[greatest > 0])
    expected = extremes.mean(0) + _DEVIATIONS * np.maximum(deviation, usual * greatest)
    woken = greatest * (greatest > _WAKING * np.partition(extremes, -2, 0)[-2])
    # A channel with far larger weights has other units, and does not wake as loudly.
    waking = np.minimum(woken.max(), 2 * (woken * weight).max() / weight)
    return np.asarray(np.maximum.reduce([greatest, expected, waking]))


def _filters(products: Mapping[Operation, Observed]) -> list[Array]:
    return [by_group(op, weights) for op in products if (weights := weights_of(op)) is not None]


def _weight_sizes(products: Mapping[Operation, Observed]) -> Array:
    """The root mean square of each channel's weights."""
    squares = [np.einsum("tcgf,tcgf->gc", w, w).ravel() / (w.shape[0] * w.shape[-1]) for w in _filters(products)]
    return np.asarray(np.maximum(np.sqrt(np.mean(squares, 0, np.float64)), _SMALLEST))


def _loudest(products: Mapping[Operation, Observed], widths: Array) -> float:
    """The root mean square, over the columns, of the greatest product of a weight and its channel's range."""
    columns = [
        (np.abs(w).max(0) * widths.reshape(w.shape[2], -1).T[..., None].astype(np.float32)).max(0).ravel()
        for w in _filters(products)
    ]
    return max(math.sqrt(np.mean(np.concatenate(columns, dtype=np.float64) ** 2)), _SMALLEST)
