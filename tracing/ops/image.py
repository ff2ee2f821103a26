"""Resizing, colours and non-max suppression, as in `tf.image`."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln._spec import element_type
from graphkiln._tracing.dispatch import apply, apply_all, as_tensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import Tensor, dtype_of, extents, fixed, moved, op, rank_of
from graphkiln.ir.types import F32
from graphkiln.ops import math, raw
from graphkiln.ops._arranging import concat, pad, reshape, reverse
from graphkiln.ops._making import cast, ensure_shape
from graphkiln.ops._sequences import map_fn
from graphkiln.ops.io import decode_bmp, decode_gif, decode_image, decode_jpeg, decode_png, encode_jpeg, encode_png

__all__ = [
    "ResizeMethod",
    "adjust_contrast",
    "combined_non_max_suppression",
    "convert_image_dtype",
    "crop_and_resize",
    "crop_to_bounding_box",
    "decode_bmp",
    "decode_gif",
    "decode_image",
    "decode_jpeg",
    "decode_png",
    "encode_jpeg",
    "encode_png",
    "extract_patches",
    "flip_left_right",
    "flip_up_down",
    "grayscale_to_rgb",
    "hsv_to_rgb",
    "non_max_suppression",
    "non_max_suppression_padded",
    "non_max_suppression_with_scores",
    "pad_to_bounding_box",
    "per_image_standardization",
    "resize",
    "resize_with_crop_or_pad",
    "resize_with_pad",
    "rgb_to_grayscale",
    "rgb_to_hsv",
    "rot90",
    "transpose",
]  # fmt: skip

_RESIZERS = {
    "bilinear": "ResizeBilinear",
    "nearest": "ResizeNearestNeighbor",
    "bicubic": "ResizeBicubic",
    "area": "ResizeArea",
}
_KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic"}
"""What antialiasing turns these methods into. The methods that have no op of their own are named for their kernels."""
_METHODS = (*_RESIZERS, "lanczos3", "lanczos5", "gaussian", "mitchellcubic")
_LUMA = (0.2989, 0.5870, 0.1140)
"""The weights of red, green and blue in ITU-R BT.601, as TensorFlow rounds them."""
_JUST_BELOW_ONE = 1 - 2.0**-23

rgb_to_hsv = op(lambda images: apply("RGBToHSV", images))
hsv_to_rgb = op(lambda images: apply("HSVToRGB", images))
adjust_contrast = op(lambda images, contrast_factor: apply("AdjustContrastv2", images, contrast_factor))
flip_left_right = op(lambda image: reverse(image, [-2]))
flip_up_down = op(lambda image: reverse(image, [-3]))


class ResizeMethod:
    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA, LANCZOS3, LANCZOS5, GAUSSIAN, MITCHELLCUBIC = _METHODS


def _batch_axes(x: Tensor) -> int:
    if rank_of(x) not in (3, 4):
        raise misuse(f"an image has 3 axes, and a batch of them 4, got shape {x.shape}")
    return rank_of(x) - 3


@op
def transpose(image: Tensor) -> Tensor:
    x = as_tensor(image)
    return moved(x, [-2], _batch_axes(x))


@op
def rot90(image: Tensor, k: int = 1) -> Tensor:
    """Anticlockwise."""
    x, turns = as_tensor(image), fixed(k, "k") % 4
    flipped = reverse(x, np.array([[], [-2], [-3, -2], [-3]][turns], np.int32))
    return transpose(flipped) if turns % 2 else flipped


@op
def crop_to_bounding_box(
    image: Tensor, offset_height: Tensor, offset_width: Tensor, target_height: Tensor, target_width: Tensor
) -> Tensor:
    batch = _batch_axes(x := as_tensor(image))
    return apply(
        "Slice", x, [*[0] * batch, offset_height, offset_width, 0], [*[-1] * batch, target_height, target_width, -1]
    )


@op
def pad_to_bounding_box(
    image: Tensor, offset_height: Tensor, offset_width: Tensor, target_height: Tensor, target_width: Tensor
) -> Tensor:
    batch = _batch_axes(x := as_tensor(image))
    sides = zip((offset_height, offset_width), extents(x)[batch:], (target_height, target_width))
    return pad(x, [*[[0, 0]] * batch, *([offset, target - own - offset] for offset, own, target in sides), [0, 0]])


@op
def convert_image_dtype(image: Tensor, dtype: Any, saturate: bool = False) -> Tensor:
    """Floats run from 0 to 1, and integers from 0 to their greatest value."""
    x, target = as_tensor(image), element_type(dtype)
    source = dtype_of(x)
    if not all(one.is_float or one.is_integer for one in (source, target)):
        raise misuse(f"an image holds floats or integers, got {source.numpy} to convert to {target.numpy}")
    if source == target or (source.is_float and target.is_float):
        return cast(x, target)
    if target.is_float:
        return math.multiply(cast(x, target), 1 / np.iinfo(source.numpy).max)
    limits = np.iinfo(target.numpy)
    if source.is_float:
        x = math.multiply(x, limits.max + 0.5)
        if not saturate:
            return cast(x, target)
        inside = cast(math.maximum(x, float(limits.min)), target)
        return apply("SelectV2", math.greater_equal(x, float(limits.max)), limits.max, inside)
    own = np.iinfo(source.numpy)
    if saturate and own.min < limits.min == 0:
        x = math.maximum(x, 0)
    if own.max > limits.max:
        return cast(math.floordiv(x, (own.max + 1) // (limits.max + 1)), target)
    return math.multiply(cast(x, target), (limits.max + 1) // (own.max + 1))


def _with_channels(images: Tensor, count: int) -> Tensor:
    x = as_tensor(images)
    return ensure_shape(x, [*[None] * (rank_of(x) - 1), count])


@op
def rgb_to_grayscale(images: Tensor) -> Tensor:
    x = _with_channels(images, len(_LUMA))
    return convert_image_dtype(math.reduce_sum(math.multiply(convert_image_dtype(x, F32), _LUMA), -1, True), x.dtype)


@op
def grayscale_to_rgb(images: Tensor) -> Tensor:
    return concat([_with_channels(images, 1)] * 3, -1)


@op
def per_image_standardization(image: Tensor) -> Tensor:
    """Mean 0 and variance 1. The deviation has a floor, so that a uniform image gives zeros."""
    x, axes = cast(image, F32), [-3, -2, -1]
    floor = math.rsqrt(cast(math.reduce_prod(extents(x)[-3:]), F32))
    deviation = math.maximum(math.reduce_std(x, axes, True), floor)
    return math.realdiv(math.subtract(x, math.reduce_mean(x, axes, True)), deviation)


@op
def resize(
    images: Tensor, size: Tensor, method: str = "bilinear", preserve_aspect_ratio: bool = False, antialias: bool = False
) -> Tensor:
    if method not in _METHODS:
        raise misuse(f"method must be one of {', '.join(_METHODS)}, got {method!r}")
    x = as_tensor(images)
    if preserve_aspect_ratio:
        own = cast(extents(x)[-3:-1], F32)
        size = cast(math.round(math.multiply(own, math.reduce_min(math.realdiv(cast(size, F32), own)))), np.int32)
    batch = apply("ExpandDims", x, 0) if rank_of(x) == 3 else x
    if method not in _RESIZERS or (antialias and method in _KERNELS):
        scales = math.realdiv(cast(size, F32), cast(extents(x)[-3:-1], F32))
        options = {"kernel_type": _KERNELS.get(method, method), "antialias": bool(antialias)}
        resized = apply("ScaleAndTranslate", batch, size, scales, [0.0, 0.0], **options)
    else:
        resized = apply(_RESIZERS[method], batch, size, **({} if method == "area" else {"half_pixel_centers": True}))
    return apply("Squeeze", resized, squeeze_dims=[0]) if rank_of(x) == 3 else resized


@op
def resize_with_pad(
    image: Tensor, target_height: Tensor, target_width: Tensor, method: str = "bilinear", antialias: bool = False
) -> Tensor:
    x = as_tensor(image)
    own, target = cast(extents(x)[-3:-1], F32), cast([target_height, target_width], F32)
    fitted = math.realdiv(own, math.reduce_max(math.realdiv(own, target)))
    offsets = cast(math.maximum(math.floor(math.realdiv(math.subtract(target, fitted), 2)), 0), np.int32)
    resized = resize(x, cast(math.floor(fitted), np.int32), method, antialias=antialias)
    padded = pad_to_bounding_box(resized, offsets[0], offsets[1], target_height, target_width)
    return _of_size(padded, target_height, target_width)


@op
def resize_with_crop_or_pad(image: Tensor, target_height: Tensor, target_width: Tensor) -> Tensor:
    x = as_tensor(image)
    own, target = as_tensor(extents(x)[-3:-1]), as_tensor([target_height, target_width])
    kept = math.minimum(own, target)
    start, offsets = (math.floordiv(math.subtract(whole, kept), 2) for whole in (own, target))
    cropped = crop_to_bounding_box(x, start[0], start[1], kept[0], kept[1])
    padded = pad_to_bounding_box(cropped, offsets[0], offsets[1], target_height, target_width)
    return _of_size(padded, target_height, target_width)


def _of_size(x: Tensor, *size: Tensor) -> Tensor:
    return ensure_shape(x, [*[None] * _batch_axes(x), *(n if isinstance(n, int) else None for n in size), None])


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
def combined_non_max_suppression(
    boxes: Tensor, scores: Tensor, max_output_size_per_class: Tensor, max_total_size: Tensor,
    iou_threshold: Tensor = 0.5, score_threshold: Tensor = -np.inf, pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> Any:  # fmt: skip
    limits = max_output_size_per_class, max_total_size, iou_threshold, score_threshold
    return raw.CombinedNonMaxSuppression(boxes, scores, *limits, pad_per_class=pad_per_class, clip_boxes=clip_boxes)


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
