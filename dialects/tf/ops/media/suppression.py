"""Non-maximum suppression: each box that is kept strikes out the worse ones that overlap it."""

from __future__ import annotations

import numpy as np

from graphkiln.dialects.prim import folding, scalars
from graphkiln.dialects.prim.idioms import expanded, flattened
from graphkiln.dialects.prim.suppression import SUPPRESS, Selection, overlaps_with, select_in_loop
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.types import F32, I32, I64


def _suppress(b: TfBuilder, boxes: Value, scores: Value, most: Dim, iou_limit: Value, score_limit: Value) -> Selection:
    """`scores` is `[images, classes, n]`. The selection has a list for each class of each image."""
    images, classes, length = scores.shape
    eligible = b.select(b.gt(scores, b.cast(score_limit, scores.dtype)), scores, -np.inf)
    chosen = b.emit(SUPPRESS, *(b.cast(x, F32) for x in (boxes, eligible, iou_limit)), count=most)
    chosen = b.reshape(chosen, (images * classes, most))
    is_real, indices = b.le(0, chosen), b.max(chosen, 0)
    best = b.gather(b.reshape(scores, (images * classes, length)), indices, 1, 1)
    return Selection(indices, b.select(is_real, best, 0), b.reduce(b.cast(is_real, I32), [1]))


def _scalar(b: TfBuilder, x: Value | None, what: str, default: float) -> Value:
    return b.constant(default, F32) if x is None else b.require_rank(x, 0, what=what)


def _checked_iou_limit(b: TfBuilder, limit: Value) -> Value:
    b.check(b.and_(b.le(0, limit), b.le(limit, 1)), "iou_threshold must be in [0, 1]")
    return limit


def _output_size(b: TfBuilder, size: Value, what: str = "max_output_size") -> Dim:
    count = b.as_dim(b.require_rank(size, 0, what=what))
    return b.require_extent(count, f"{what} must be non-negative, got ", count)


def _trimmed(b: TfBuilder, selection: Selection) -> list[Value]:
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
    count, boxes, scores = dims.minimum(most, boxes.shape[0]), expanded(b, boxes, 0), expanded(b, scores, 0)
    if sigma is None or folding.constant_value(sigma) == 0:
        selection = _suppress(b, boxes, expanded(b, scores, 0), count, *limits)
    else:
        selection = select_in_loop(b, scores, overlaps_with(b, boxes), count, *limits, sigma)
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
    selection = select_in_loop(b, expanded(b, scores, 0), lambda best: b.gather(columns, best), most, *limits)
    return _trimmed(b, selection)[0]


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
    shares_boxes = boxes.shape[2] == 1
    by_class = b.reshape(
        b.move_axis(scores, 2, 1), (batch, classes, length) if shares_boxes else (batch * classes, 1, length)
    )
    selection = _suppress(b, b.reshape(boxes, (batch, length, 4)) if shares_boxes else lists, by_class, most, *limits)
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
