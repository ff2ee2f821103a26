"""Non-maximum suppression: the primitive, and a loop of other primitives that does the same and more."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.idioms import expanded, first_extreme, take
from graphkiln.dialects.prim.numerics import arithmetic
from graphkiln.dialects.prim.primitive import Primitive, require, require_same
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import F32, I32, TensorType


def _suppress_type(boxes: Value, scores: Value, limit: Value, *, count: Dim) -> TensorType:
    require((boxes.rank, scores.rank, limit.rank) == (3, 3, 0), "boxes and scores have 3 axes, and the limit has none")
    require_same("the element types", (F32, boxes.dtype, scores.dtype, limit.dtype))
    require_same("the boxes' shape and the corners needed", (boxes.shape, (*scores.shape[::2], 4)))
    return TensorType((*scores.shape[:2], count), I32)


def _suppress(boxes: Array, scores: Array, limit: Array, *, count: int) -> Array:
    result = np.full((*scores.shape[:2], count), -1, np.int32)
    for image, label in np.ndindex(scores.shape[:2]):
        kept = _greedy(boxes[image], scores[image, label], limit, count)
        result[image, label, : len(kept)] = kept
    return result


def _greedy(boxes: Array, scores: Array, limit: Array, count: int) -> list[int]:
    kept: list[int] = []
    left = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > -np.inf)]
    while left.size and len(kept) < count:
        kept.append(left[0])
        left = left[1:][~(_overlaps(boxes[left[1:]], boxes[left[:1]]) > limit)]
    return kept


@arithmetic
def _overlaps(a: Array, b: Array) -> Array:
    (a_low, a_high), (b_low, b_high) = (
        (np.minimum(x[:, :2], x[:, 2:]), np.maximum(x[:, :2], x[:, 2:])) for x in (a, b)
    )
    shared = np.maximum(np.minimum(a_high, b_high) - np.maximum(a_low, b_low), 0).prod(1)
    overlaps: Array = shared / ((a_high - a_low).prod(1) + (b_high - b_low).prod(1) - shared)
    return overlaps


SUPPRESS = Primitive("suppress", _suppress_type, _suppress)
"""For each image and class, the positions of up to `count` boxes, best first, and then -1.

`boxes` is `[images, n, 4]`, with two opposite corners of each, and `scores` is `[images, classes, n]`. A box is left
out if its score is NaN or minus infinity, or if its intersection over union with an earlier choice is above `limit`,
which is not negative. Of equal scores the first is the better.
"""


class Selection(NamedTuple):
    """For each of several independent lists of boxes, those chosen, best first, padded with zeros."""

    indices: Value
    scores: Value
    counts: Value


def suppress_in_loop(b: PrimBuilder, boxes: Value, scores: Value, limit: Value, *, count: Dim) -> Value:
    """What `SUPPRESS` gives, for a target that has no kernel for it."""
    images, classes, length = scores.shape
    lists = b.reshape(b.broadcast(expanded(b, boxes, 1), (*scores.shape, 4)), (images * classes, length, 4))
    ranked, nothing = b.reshape(scores, lists.shape[:2]), b.constant(-np.inf, F32)
    indices, _, counts = select_in_loop(b, ranked, overlaps_with(b, lists), count, limit, nothing)
    is_real = b.lt(b.iota(indices.shape, 1, I32), expanded(b, counts, 1))
    return b.reshape(b.select(is_real, indices, -1), (images, classes, count))


def overlaps_with(b: PrimBuilder, boxes: Value) -> Callable[[Value], Value]:
    """A function from one box of each list to its intersection over union with all of that list."""
    y1, x1, y2, x2 = (take(b, b.cast(boxes, F32), 2, corner) for corner in range(4))
    top, left, bottom, right = b.min(y1, y2), b.min(x1, x2), b.max(y1, y2), b.max(x1, x2)
    area = b.mul(b.sub(bottom, top), b.sub(right, left))

    def overlaps(best: Value) -> Value:
        def own(x: Value) -> Value:
            return b.gather(x, expanded(b, best, 1), 1, 1)

        height, width = (
            b.max(b.sub(b.min(high, own(high)), b.max(low, own(low))), 0)
            for low, high in ((top, bottom), (left, right))
        )
        shared = b.mul(height, width)
        is_flat = b.or_(b.le(area, 0), b.le(own(area), 0))
        return b.select(is_flat, 0, b.div(shared, b.sub(b.add(area, own(area)), shared)))

    return overlaps


def select_in_loop(
    b: PrimBuilder, scores: Value, overlaps: Callable[[Value], Value], most: Dim,
    overlap_limit: Value, score_limit: Value, sigma: Value | None = None,
) -> Selection:  # fmt: skip
    """Up to `most` times, take the best left in each row of `scores` and strike out the boxes that overlap it.

    With a positive `sigma`, overlap lowers a score instead.
    """
    lists, length = scores.shape
    shape, threshold = (lists, most), b.cast(score_limit, scores.dtype)
    nothing = Selection(b.full(shape, 0, I32), b.full(shape, 0, scores.dtype), b.full((lists,), 0, I32))
    if length == 0:
        return nothing

    def surviving(scores: Value) -> Value:
        return b.select(b.gt(scores, threshold), scores, -np.inf)

    def has_more(carried: list[Value]) -> Value:
        return b.and_(b.lt(carried[0], most), b.reduce(b.gt(carried[1], -np.inf), (0, 1), "or"))

    def choose(carried: list[Value]) -> list[Value]:
        step, left, indices, chosen, counts = carried
        best, best_score = first_extreme(b, left, 1, "max_number", I32), b.reduce(left, [1], "max_number")
        found = b.gt(best_score, -np.inf)
        slot = b.and_(b.eq(b.iota(shape, 1), step), expanded(b, found, 1))
        overlap = overlaps(best)
        struck = b.gt(overlap, b.cast(overlap_limit, F32))
        if sigma is not None:
            is_soft = b.gt(sigma, 0)
            decay = b.exp(b.mul(b.mul(b.div(-0.5, b.cast(sigma, F32)), overlap), overlap))
            left = surviving(b.select(is_soft, b.mul(left, b.cast(decay, left.dtype)), left))
            struck = b.and_(struck, b.not_(is_soft))
        struck = b.or_(struck, b.eq(b.iota(scores.shape, 1, I32), expanded(b, best, 1)))
        indices, chosen = (
            b.select(slot, expanded(b, best, 1), indices),
            b.select(slot, expanded(b, best_score, 1), chosen),
        )
        return [b.add(step, 1), b.select(struck, -np.inf, left), indices, chosen, b.add(counts, b.cast(found, I32))]

    return Selection(*b.while_loop([b.dims(0), surviving(scores), *nothing], has_more, choose)[2:])
