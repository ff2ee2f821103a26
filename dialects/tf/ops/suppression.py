"""Non-maximum suppression: a loop that takes the best box left, and strikes out those that overlap it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import expanded, flattened, take
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.reductions import first_extreme
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.types import F32, I32, I64


class _Selection(NamedTuple):
    """For each of several independent lists of boxes, those chosen, best first, padded with zeros."""

    indices: Value
    scores: Value
    counts: Value


def _overlaps_with(b: TfBuilder, boxes: Value) -> Callable[[Value], Value]:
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


def _select(
    b: TfBuilder, scores: Value, overlaps: Callable[[Value], Value], most: Dim,
    overlap_limit: Value, score_limit: Value, sigma: Value | None = None,
) -> _Selection:  # fmt: skip
    """Choose up to `most` from each row of `scores`. With a positive `sigma`, overlap lowers a score instead."""
    lists, length = scores.shape
    shape, threshold = (lists, most), b.cast(score_limit, scores.dtype)
    nothing = _Selection(b.full(shape, 0, I32), b.full(shape, 0, scores.dtype), b.full((lists,), 0, I32))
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

    return _Selection(*b.while_loop([b.dims(0), surviving(scores), *nothing], has_more, choose)[2:])


def _scalar(b: TfBuilder, x: Value | None, what: str, default: float) -> Value:
    return b.constant(default, F32) if x is None else b.require_rank(x, 0, what=what)


def _checked_iou_limit(b: TfBuilder, limit: Value) -> Value:
    b.check(b.and_(b.le(0, limit), b.le(limit, 1)), "iou_threshold must be in [0, 1]")
    return limit


def _output_size(b: TfBuilder, size: Value, what: str = "max_output_size") -> Dim:
    count = b.as_dim(b.require_rank(size, 0, what=what))
    return b.require_extent(count, f"{what} must be non-negative, got ", count)


def _trimmed(b: TfBuilder, selection: _Selection) -> list[Value]:
    count = b.as_extent(selection.counts)
    return [b.slice_axis(flattened(b, x), 0, 0, count) for x in selection[:2]]


@lowers("NonMaxSuppressionV2", "NonMaxSuppressionV3", outputs=(0,))
@lowers("NonMaxSuppressionV4", outputs=(0, 2))
@lowers("NonMaxSuppressionV5", outputs=(0, 1, 2))
def non_max_suppression(
    b: TfBuilder, boxes: Value, scores: Value, size: Value, iou_limit: Value,
    score_limit: Value | None = None, sigma: Value | None = None,
    *, outputs: tuple[int, ...], pad_to_max_output_size: bool = False,
) -> list[Value]:  # fmt: skip
    boxes = b.require_shape(boxes, (DYNAMIC, 4), "boxes must have 4 columns")
    scores = b.require_shape(scores, boxes.shape[:1], "scores has incompatible shape")
    if sigma is not None:
        b.check(b.le(0, sigma := b.require_rank(sigma, 0)), "soft_nms_sigma must be >= 0")
    most = _output_size(b, size)
    limits = (
        _checked_iou_limit(b, _scalar(b, iou_limit, "iou_threshold", 0)),
        _scalar(b, score_limit, "score_threshold", -np.inf),
    )
    overlaps = _overlaps_with(b, expanded(b, boxes, 0))
    selection = _select(b, expanded(b, scores, 0), overlaps, dims.minimum(most, boxes.shape[0]), *limits, sigma)
    if pad_to_max_output_size:
        results = [b.pad(flattened(b, x), (0,), (most,)) for x in selection[:2]]
    else:
        results = _trimmed(b, selection)
    results.append(b.reshape(selection.counts, ()))
    return [results[position] for position in outputs]


@lowers("NonMaxSuppression")
def by_attribute(b: TfBuilder, boxes: Value, scores: Value, size: Value, *, iou_threshold: float) -> list[Value]:
    return non_max_suppression(b, boxes, scores, size, b.constant(iou_threshold, F32), outputs=(0,))


@lowers("NonMaxSuppressionWithOverlaps")
def with_overlaps(
    b: TfBuilder, overlaps: Value, scores: Value, size: Value, overlap_limit: Value, score_limit: Value
) -> Value:
    (length,) = (scores := b.require_rank(scores, 1, what="scores")).shape
    columns = b.transpose(
        b.require_shape(overlaps, (length, length), "overlaps must be square, with a row for each score"), (1, 0)
    )
    limits = b.require_rank(overlap_limit, 0), b.require_rank(score_limit, 0)
    most = dims.minimum(_output_size(b, size), length)
    return _trimmed(b, _select(b, expanded(b, scores, 0), lambda best: b.gather(columns, best), most, *limits))[0]


@lowers("CombinedNonMaxSuppression")
def combined(
    b: TfBuilder, boxes: Value, scores: Value, size_per_class: Value, total_size: Value,
    iou_limit: Value, score_limit: Value, *, pad_per_class: bool, clip_boxes: bool,
) -> list[Value]:  # fmt: skip
    """Suppresses within each class of each image, then keeps the best of each image."""
    batch, length, classes = (scores := b.require_rank(scores, 3, what="scores")).shape
    boxes = b.require_shape(boxes, (batch, length, DYNAMIC, 4), "boxes has incompatible shape")
    b.require_zero(
        (boxes.shape[2] - 1) * (boxes.shape[2] - classes), "third dimension of boxes must be either 1 or num classes"
    )
    per_class, total = (
        _output_size(b, size_per_class, "max_size_per_class"),
        _output_size(b, total_size, "max_total_size"),
    )
    b.require_le(1, per_class * total, "max_size_per_class and max_total_size must be positive")
    total = dims.minimum(total, per_class * classes) if pad_per_class else total
    most = dims.minimum(per_class, length)
    lists = b.reshape(b.broadcast(b.move_axis(boxes, 2, 1), (batch, classes, length, 4)), (batch * classes, length, 4))
    limits = _checked_iou_limit(b, b.require_rank(iou_limit, 0)), b.require_rank(score_limit, 0)
    by_class = b.reshape(b.move_axis(scores, 2, 1), (batch * classes, length))
    selection = _select(b, by_class, _overlaps_with(b, lists), most, *limits)
    is_real = b.lt(b.iota(selection.scores.shape, 1, I32), expanded(b, selection.counts, 1))
    width = dims.maximum(classes * most, total)

    def by_image(x: Value, fill: float) -> Value:
        x = b.reshape(x, (batch, classes * most, *x.shape[2:]))
        return b.pad(x, (0,) * x.rank, (batch, width, *x.shape[2:]), fill)

    ranked = by_image(b.select(is_real, selection.scores, -np.inf), -np.inf)
    order = b.slice_axis(b.argsort(ranked, descending=True), 1, 0, total)
    best = b.gather(ranked, order, 1, 1)
    kept = b.gt(best, -np.inf)
    corners = b.gather(by_image(b.gather(lists, selection.indices, 1, 1), 0), order, 1, 1)
    corners = b.select(expanded(b, kept, 2), b.clamp(corners, 0, 1) if clip_boxes else corners, 0)
    labels = b.cast(b.apply(scalars.FLOOR_DIV, b.cast(order, I64), most), F32)
    return [corners, b.select(kept, best, 0), b.select(kept, labels, 0), b.reduce(b.cast(kept, I32), [1])]
