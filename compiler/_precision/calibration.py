"""What the activations of a product were on the samples, and the ranges that follow from that."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from graphkiln.dialects.prim.contractions import CONV
from graphkiln.dialects.prim.precisions import Ranges
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Operation
from graphkiln.passes.prim.quantization.weights import by_channel, weights_of

_USUAL_QUANTILE = 0.9
_FEW_CHANNELS = 8
"""An image with fewer has one range for all, so that it can be rounded as one long row."""
_SMALLEST_RANGE = 2.0**-60


@dataclass
class Observed:
    """Totals over all the samples."""

    calls: int = 0
    inputs: int = 0
    results: int = 0
    """Both in elements."""
    blocks: list[Array] = field(default_factory=list)
    """For some finite rows, by channel: their number, least, greatest, mean and variance."""

    def count(self, inputs: int, results: int) -> None:
        self.calls, self.inputs, self.results = self.calls + 1, self.inputs + int(inputs), self.results + int(results)

    def see(self, x: Array, results: int) -> None:
        self.count(x.size, results)
        rows = x.reshape(-1, x.shape[-1])
        if len(rows := rows if np.isfinite(rows).all() else rows[np.isfinite(rows).all(1)]):
            mean, variance = rows.mean(0, np.float64), rows.var(0, np.float64)
            block = np.stack([np.full_like(mean, len(rows)), rows.min(0), rows.max(0), mean, variance])
            self.blocks = [_joined([*self.blocks, block])]


def _joined(blocks: list[Array]) -> Array:
    counts, lows, highs, means, variances = np.stack(blocks, 1)
    mean = np.average(means, 0, counts)
    variance = np.average(variances + (means - mean) ** 2, 0, counts)
    return np.stack([counts.sum(0), lows.min(0), highs.max(0), mean, variance])


def ranges_for(products: Mapping[Operation, Observed]) -> tuple[Array, Array] | None:
    """The `Ranges` for scales that are found at run time, and for fixed ones. None if the samples do not tell.

    A channel's step goes into its weights. A finer one rounds the activations better, and those weights worse, since
    they become small beside the others of their column. The two noises are least for a step like
    `sqrt(deviation / weight)`, so outlier channels give half of their excess to the weights.
    """
    blocks = [block for observed in products.values() for block in observed.blocks]
    if not blocks or len({block.shape for block in blocks}) > 1:
        return None
    counts, low, high, mean, variance = _joined(blocks)
    if is_one_range := len(mean) < _FEW_CHANNELS and all(op.kind is CONV for op in products):
        low, high, variance = (np.full_like(mean, x) for x in (low.min(), high.max(), variance.mean()))
        mean = np.full_like(mean, mean.mean())
    has_sign = bool(low.min() < 0)
    anchor, low = (mean, low) if has_sign else (np.zeros_like(mean), np.zeros_like(low))
    seen = _with_room(high - low, counts[0])
    weight, loudest = _weight_sizes(products, seen)
    balanced = np.sqrt(2 * loudest * np.maximum(np.sqrt(variance), seen / 32) / weight)
    mixes_channels = any(op.operands[1].shape[-2] != 1 for op in products) and not is_one_range

    def stretched(width: Array) -> Array:
        share = np.where(high > low, (anchor - low) / np.maximum(high - low, _SMALLEST_RANGE), has_sign / 2)
        width = np.maximum(width, np.abs(anchor) * 2.0**-12)  # or float32 could not tell its ends apart
        return np.stack(Ranges(anchor - share * width, anchor + (1 - share) * width, mean)).astype(np.float32)

    fixed = np.maximum(seen, np.minimum(balanced, seen.max())) if mixes_channels else seen
    if not has_sign and np.sum(high == high.max()) > 1 and high.max() > 0:  # a clamp, as in a ReLU6
        fixed = np.minimum(fixed, high.max())
    found = stretched(np.minimum(balanced, seen.max()) if mixes_channels else seen), stretched(fixed)
    return found if np.isfinite(found).all() else None


def _with_room(widths: Array, count: float) -> Array:
    """The fewer the rows, the further a range may be from what other inputs need. A quiet channel may yet wake."""
    usual, trust = np.quantile(widths, _USUAL_QUANTILE) or widths.max() or 1.0, 1 - 1 / (1 + math.log10(count))
    drawn = np.maximum(widths / usual, 1 / 16) ** trust * usual
    return np.asarray(np.maximum(np.maximum(widths, drawn) * (1 + 2 / math.sqrt(count)), _SMALLEST_RANGE))


def _weight_sizes(products: Mapping[Operation, Observed], widths: Array) -> tuple[Array, float]:
    """Root mean squares: of each channel's weights, and of each column's greatest weight times its channel's range."""
    squares, greatest = list[Array](), list[Array]()
    for op in products:
        weights = weights_of(op)
        assert weights is not None
        filters = by_channel(op, weights)
        squares.append(np.einsum("tcgf,tcgf->gc", filters, filters).ravel() / (filters.size / len(widths)))
        sizes = np.abs(filters).max(0) * widths.reshape(filters.shape[2], -1).T[..., None].astype(np.float32)
        greatest.append(sizes.max(0).ravel().astype(np.float64))
    loudest = math.sqrt(np.mean(np.concatenate(greatest) ** 2))
    return np.maximum(np.sqrt(np.mean(squares, 0, np.float64)), _SMALLEST_RANGE), max(loudest, _SMALLEST_RANGE)
