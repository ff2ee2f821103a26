"""The weighted quantile sketch that finds bucket boundaries. Its ranks round in float32, as TensorFlow's do.

A summary has a row for each value that it keeps: the value, its weight, and the least and the greatest rank.
"""

from __future__ import annotations

import math

import numpy as np

from graphkiln.ir import limits
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError

_EMPTY = np.zeros((0, 4), np.float32)


def _edges(summary: Array) -> tuple[Array, Array]:
    """For each value, the most weight that may come before it, and the least that comes up to its end."""
    return summary[:, 3] - summary[:, 1], summary[:, 2] + summary[:, 1]


def _merged(first: Array, second: Array) -> Array:
    if not (len(first) and len(second)):
        return first if len(first) else second
    values = np.union1d(first[:, 0], second[:, 0])
    sums = np.zeros((len(values), 3), np.float32)
    for summary in (first, second):
        at, (before, through) = np.searchsorted(summary[:, 0], values), _edges(summary)
        own = summary.take(at, 0, mode="clip")
        absent = np.stack([0 * sums[:, 0], np.insert(through, 0, 0)[at], np.append(before, summary[-1, 3])[at]], 1)
        sums += np.where(own[:, :1] == values[:, None], own[:, 1:], absent)
    return np.column_stack([values, sums])


def _compressed(summary: Array, size: int, epsilon: float) -> Array:
    """About `size` values, evenly spread, with no more than a share of `epsilon` of the weight between two."""
    count, size = len(summary), max(size, 2)
    if count <= size:
        return summary
    widest, (before, through) = np.float64(summary[-1, 3]) * max(1 / size, epsilon), map(list, _edges(summary))
    kept, credit = [0], 0
    while (last := kept[-1]) < count - 1:
        reach = last + 1
        while reach < count and credit < count and before[reach] - through[last] <= widest:
            reach, credit = reach + 1, credit + size
        kept.append(max(reach - 1, last + 1))
        credit -= count
    return summary[kept]


class _Stream:
    """Summaries of ever more values, each level about twice the one below."""

    def __init__(self, epsilon: float, most: int) -> None:
        if not (0 < epsilon < 1 and most > 0):
            raise InvalidArgumentError(f"epsilon must be in (0, 1) and max_elements positive, got {epsilon} and {most}")
        self._epsilon, self._levels, self.block, height = epsilon, list[Array](), 2, 1
        while self.block << height < most:
            self.block, height = math.ceil(height / epsilon) + 1, height + 1

    def push(self, summary: Array) -> None:
        summary = _compressed(summary, self.block, self._epsilon)
        for level, held in enumerate(self._levels if len(summary) else ()):
            summary = _merged(summary, held)
            if not len(held) or len(summary) <= self.block + 1:
                self._levels[level] = summary
                return
            summary, self._levels[level] = _compressed(summary, self.block, self._epsilon), _EMPTY
        self._levels += [summary] if len(summary) else []

    def finish(self) -> Array:
        """The summary of everything, after which the stream is empty."""
        summary = _EMPTY
        while self._levels:
            summary = _merged(summary, self._levels.pop(0))
        return summary


def summary_of(values: Array, weights: Array, epsilon: float) -> Array:
    stream, counts = _Stream(epsilon, len(values) + 1), weights > 0
    values, weights, step = values[counts], weights[counts], 2 * stream.block
    for start in range(0, len(values), step):
        distinct, places = np.unique(values[start : start + step], return_inverse=True)
        sums = np.zeros(len(distinct), np.float32)
        np.add.at(sums, places, weights[start : start + step])
        ranks = np.cumsum(sums)
        stream.push(np.column_stack([distinct, sums, np.insert(ranks[:-1], 0, 0), ranks]))
    return stream.finish()


def _boundaries(summary: Array, count: int) -> Array:
    """At most `count` distinct values."""
    before, through = _edges(summary)
    gaps = np.maximum(summary[1:, 3] - summary[1:, 2] - summary[1:, 1], before[1:] - through[:-1])
    error = float(gaps.max(initial=0)) / float(summary[-1, 3] or 1)
    kept = _compressed(summary, count, float(np.float32(error + 1 / count)))
    while len(kept) > max(count, 2):
        before, through = _edges(kept)
        kept = np.delete(kept, 1 + np.argmin(before[2:] - through[:-2]), 0)
    return np.unique(kept[:, 0])


def _quantiles(summary: Array, count: int) -> Array:
    """The values nearest to `count` evenly spaced ranks, with the least and the greatest."""
    steps, (before, through) = max(count - 1, 2), _edges(summary)
    doubled = 2 * (np.arange(steps + 1, dtype=np.float32) * summary[-1, 3] / np.float32(steps))
    lower = np.searchsorted(summary[1:, 2] + summary[1:, 3], doubled, "right")
    upper = np.minimum(lower + 1, len(summary) - 1)
    nearest: Array = summary[np.where(doubled < through[lower] + before[upper], lower, upper), 0]
    return nearest


class Streams:
    """One for each feature, and the boundaries that they last gave."""

    def __init__(self, epsilon: Array, count: Array, *, most: int) -> None:
        if count < 0:
            raise InvalidArgumentError("Num_streams input cannot be a negative integer")
        limits.check("nodes", int(count), "a quantile resource has {} streams")
        self._streams = [_Stream(float(epsilon), most) for _ in range(count)]
        self._boundaries = [_EMPTY[:, 0]] * len(self._streams)

    def _exactly(self, count: int) -> list[_Stream]:
        if count != len(self._streams):
            raise InvalidArgumentError(f"the op is for {count} quantile streams, but there are {len(self._streams)}")
        return self._streams

    def arrays(self) -> list[Array]:
        return [boundaries.copy() for boundaries in self._boundaries]

    def set_boundaries(self, *boundaries: Array) -> None:
        self._exactly(len(boundaries))
        self._boundaries = list(boundaries)

    def add_summaries(self, *summaries: Array) -> None:
        for stream, summary in zip(self._exactly(len(summaries)), summaries):
            stream.push(summary)

    def flush_summaries(self, *, count: int) -> list[Array]:
        return [stream.finish() for stream in self._exactly(count)]

    def flush(self, count: Array, *, evenly: bool) -> None:
        if count < 1:
            raise InvalidArgumentError(f"num_buckets must be positive, got {count}")
        limits.check_allocation(4 * int(count) * evenly, "the quantiles")
        choose, summaries = _quantiles if evenly else _boundaries, map(_Stream.finish, self._streams)
        self._boundaries = [choose(summary, int(count)) if len(summary) else summary[:, 0] for summary in summaries]
