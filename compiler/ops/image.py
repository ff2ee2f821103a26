"""Resizing, colours and non-max suppression, as in `tf.image`."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln._tracing.dispatch import apply, apply_all, as_tensor
from graphkiln._tracing.errors import misuse
from graphkiln.ir.types import F32
from graphkiln.ops import math
from graphkiln.ops._arranging import reshape, reverse
from graphkiln.ops._common import Tensor, extents, op, rank_of
from graphkiln.ops._making import cast
from graphkiln.ops._sequences import map_fn

__all__ = [
    "adjust_contrast", "crop_and_resize", "extract_patches", "flip_left_right", "flip_up_down", "hsv_to_rgb",
    "non_max_suppression", "non_max_suppression_padded", "non_max_suppression_with_scores", "resize", "rgb_to_hsv",
]  # fmt: skip

_RESIZERS = {
    "bilinear": "ResizeBilinear",
    "nearest": "ResizeNearestNeighbor",
    "bicubic": "ResizeBicubic",
    "area": "ResizeArea",
}
_JUST_BELOW_ONE = 1 - 2.0**-23

rgb_to_hsv = op(lambda images: apply("RGBToHSV", images))
hsv_to_rgb = op(lambda images: apply("HSVToRGB", images))
adjust_contrast = op(lambda images, contrast_factor: apply("AdjustContrastv2", images, contrast_factor))
flip_left_right = op(lambda image: reverse(image, [-2]))
flip_up_down = op(lambda image: reverse(image, [-3]))


@op
def resize(
    images: Tensor, size: Tensor, method: str = "bilinear", preserve_aspect_ratio: bool = False, antialias: bool = False
) -> Tensor:
    if method not in _RESIZERS:
        raise misuse(f"method must be one of {', '.join(_RESIZERS)}, got {method!r}")
    if antialias and method in ("bilinear", "bicubic"):
        raise misuse(f"the {method} method has no antialias here; 'area' always has")
    x = as_tensor(images)
    if preserve_aspect_ratio:
        own = cast(extents(x)[-3:-1], F32)
        size = cast(math.round(math.multiply(own, math.reduce_min(math.realdiv(cast(size, F32), own)))), np.int32)
    batch = apply("ExpandDims", x, 0) if rank_of(x) == 3 else x
    resized = apply(_RESIZERS[method], batch, size, **({} if method == "area" else {"half_pixel_centers": True}))
    return apply("Squeeze", resized, squeeze_dims=[0]) if rank_of(x) == 3 else resized


@op
def crop_and_resize(
    image: Tensor,
    boxes: Tensor,
    box_indices: Tensor,
    crop_size: Tensor,
    method: str = "bilinear",
    extrapolation_value: float = 0,
) -> Tensor:
    return apply(
        "CropAndResize", image, boxes, box_indices, crop_size, method=method, extrapolation_value=extrapolation_value
    )


@op
def extract_patches(images: Tensor, sizes: Any, strides: Any, rates: Any, padding: str) -> Tensor:
    return apply("ExtractImagePatches", images, ksizes=sizes, strides=strides, rates=rates, padding=padding)


@op
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: Tensor,
    iou_threshold: Tensor = 0.5,
    score_threshold: Tensor = -np.inf,
) -> Tensor:
    limits = (as_tensor(limit, F32) for limit in (iou_threshold, score_threshold))
    return apply("NonMaxSuppressionV3", as_tensor(boxes, F32), as_tensor(scores, F32), max_output_size, *limits)


@op
def non_max_suppression_with_scores(
    boxes: Tensor, scores: Tensor, max_output_size: Tensor, iou_threshold: Tensor = 0.5,
    score_threshold: Tensor = -np.inf, soft_nms_sigma: Tensor = 0.0,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    limits = iou_threshold, score_threshold, soft_nms_sigma
    indices, kept, _ = apply_all("NonMaxSuppressionV5", as_tensor(boxes, F32), scores, max_output_size, *limits)
    return indices, kept


@op
def non_max_suppression_padded(
    boxes: Tensor, scores: Tensor, max_output_size: Tensor, iou_threshold: Tensor = 0.5,
    score_threshold: Tensor = -np.inf, pad_to_max_output_size: bool = False, *, sorted_input: bool = False,
    canonicalized_coordinates: bool = False, tile_size: int = 512,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The indices of the boxes kept, and their number. There may be batch axes if the indices are padded.

    As in TensorFlow, an overlap that equals the threshold suppresses, and a box with no positive corner is padding.
    Each box may have its corners in either order; TensorFlow assumes that all have the order of the first.
    """
    boxes, scores = cast(as_tensor(boxes, F32), F32), cast(as_tensor(scores, F32), F32)
    *batch, count, _ = extents(boxes)
    if batch and not pad_to_max_output_size:
        raise misuse("'pad_to_max_output_size' (value False) must be True for batched input")
    limit = math.multiply(as_tensor(iou_threshold, F32), _JUST_BELOW_ONE)
    is_real = math.logical_and(math.reduce_any(math.greater(boxes, 0), -1), math.greater(scores, score_threshold))
    ranks = math.negative(cast(apply("Range", 0, count, 1), F32)) if sorted_input else scores

    def select(image: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        options = {"pad_to_max_output_size": pad_to_max_output_size}
        indices, found = apply_all("NonMaxSuppressionV4", *image, max_output_size, limit, -np.inf, **options)
        return indices, found

    ranks = apply("SelectV2", is_real, ranks, -np.inf)
    if not batch:
        return select((boxes, ranks))
    images = reshape(boxes, [-1, count, 4]), reshape(ranks, [-1, count])
    indices, found = map_fn(select, images, fn_output_signature=(np.int32, np.int32))
    return reshape(indices, [*batch, max_output_size]), reshape(found, batch) if len(batch) > 1 else found
