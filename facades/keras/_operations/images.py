"""The ops of `keras.ops.image`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphkiln import ops
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import extents, rank_of
from graphkiln.keras._core.policy import is_float
from graphkiln.keras._operations.arranging import listed, saturate_cast
from graphkiln.keras._operations.networks import channels_last
from graphkiln.keras._operations.promotion import floating
from graphkiln.keras._operations.table import define

_INTERPOLATIONS = ("bilinear", "nearest", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic")


def on_images(function: Callable[[Any], Any], images: Any, data_format: str | None) -> Any:
    """`function` takes and gives one image or a batch, with the channels last."""
    if rank_of(images := ops.convert_to_tensor(images)) not in (3, 4):
        raise misuse(f"an image has 3 axes, and a batch of them 4, got the shape {images.shape}")
    return channels_last(function, images, data_format, -3)


def check_interpolation(interpolation: str) -> None:
    if interpolation not in _INTERPOLATIONS:
        raise misuse(f"interpolation must be one of {', '.join(_INTERPOLATIONS)}, got {interpolation!r}")


def _in_aspect(x: Any, size: Sequence[int]) -> list[Any]:
    """The height that suits the image's width, and the width that suits its height. Keras finds them in float32."""
    height, width = extents(x)[-3:-1]
    pairs = (width * size[0], size[1]), (height * size[1], size[0])
    return [
        int(np.float32(a) / np.float32(b)) if isinstance(a, int) else ops.cast(ops.cast(a, np.float32) / b, np.int32)
        for a, b in pairs
    ]


def _within(n: Any, least: Any, most: Any) -> Any:
    is_known = all(isinstance(x, int) for x in (n, least, most))
    return max(min(n, most), least) if is_known else ops.maximum(ops.minimum(n, most), least)


def middle(x: Any, size: Sequence[Any]) -> Any:
    starts = [(own - wanted) // 2 for own, wanted in zip(extents(x)[-3:-1], size)]
    return ops.image.crop_to_bounding_box(x, *starts, *size)


def resize(
    images: Any, /, size: Sequence[int], interpolation: str = "bilinear", antialias: bool = False,
    crop_to_aspect_ratio: bool = False, pad_to_aspect_ratio: bool = False, fill_mode: str = "constant",
    fill_value: float = 0.0, data_format: str | None = None,
) -> Any:  # fmt: skip
    """The result has the dtype of the images."""
    check_interpolation(interpolation)
    if crop_to_aspect_ratio and pad_to_aspect_ratio:
        raise misuse("only one of crop_to_aspect_ratio and pad_to_aspect_ratio can be True")
    if fill_mode != "constant":
        raise misuse(f"fill_mode must be 'constant', got {fill_mode!r}")

    def resized(x: Any) -> Any:
        own = extents(x)[-3:-1]
        if crop_to_aspect_ratio:
            x = middle(x, [_within(n, 1, most) for n, most in zip(_in_aspect(x, size), own)])
        if pad_to_aspect_ratio:
            margins = [[_within(n - least, 0, n) // 2] * 2 for n, least in zip(_in_aspect(x, size), own)]
            x = _padded(x, margins, fill_value)
        y = ops.image.resize(x, size, interpolation, antialias=antialias)
        return ops.cast(y, x.dtype) if is_float(x.dtype) else saturate_cast(ops.round(y), x.dtype)

    return on_images(resized, images, data_format)


def _padded(x: Any, margins: Sequence[Any], value: float = 0.0) -> Any:
    return ops.pad(x, [*[[0, 0]] * (rank_of(x) - 3), *margins, [0, 0]], constant_values=ops.cast(value, x.dtype))


def _margins(x: Any, sides: Sequence[Any], targets: Sequence[Any], sign: int) -> list[list[Any]]:
    """From the top, left, bottom and right. For each axis, the target size stands for a side that is None."""
    margins = []
    for own, before, after, target in zip(extents(x)[-3:-1], sides[:2], sides[2:], targets):
        if [before, after, target].count(None) != 1:
            raise misuse(f"give two of an axis's two margins and its target size, got {before}, {after} and {target}")
        rest = None if target is None else sign * (target - own) - (after if before is None else before)
        margins.append([rest if side is None else side for side in (before, after)])
    if any(isinstance(side, int) and side < 0 for pair in margins for side in pair):
        raise misuse(f"the margins cannot be negative, got {margins}")
    return margins


def _pad_images(
    images: Any, /, top_padding: Any = None, left_padding: Any = None, bottom_padding: Any = None,
    right_padding: Any = None, target_height: Any = None, target_width: Any = None, data_format: Any = None,
) -> Any:  # fmt: skip
    sides, targets = (top_padding, left_padding, bottom_padding, right_padding), (target_height, target_width)
    return on_images(lambda x: _padded(x, _margins(x, sides, targets, 1)), images, data_format)


def _crop_images(
    images: Any, /, top_cropping: Any = None, left_cropping: Any = None, bottom_cropping: Any = None,
    right_cropping: Any = None, target_height: Any = None, target_width: Any = None, data_format: Any = None,
) -> Any:  # fmt: skip
    def cropped(x: Any) -> Any:
        sides = top_cropping, left_cropping, bottom_cropping, right_cropping
        (top, bottom), (left, right) = _margins(x, sides, (target_height, target_width), -1)
        height, width = extents(x)[-3:-1]
        return ops.image.crop_to_bounding_box(x, top, left, height - top - bottom, width - left - right)

    return on_images(cropped, images, data_format)


def _extract_patches(
    images: Any, /, size: Any, strides: Any = None, dilation_rate: Any = 1, padding: str = "valid",
    data_format: Any = None,
) -> Any:  # fmt: skip
    def patches(x: Any) -> Any:
        window = [[1, *listed(pair) * (2 // len(listed(pair))), 1] for pair in (size, strides or size, dilation_rate)]
        found = ops.image.extract_patches(x if rank_of(x) == 4 else x[None], *window, padding.upper())
        return found if rank_of(x) == 4 else found[0]

    return on_images(patches, images, data_format)


def _gray(x: Any) -> Any:
    return ops.identity(x) if x.shape[-1] == 1 else ops.cast(ops.image.rgb_to_grayscale(floating(x)), x.dtype)


def _on_colours(function: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda images, /, data_format=None: on_images(function, images, data_format)


define(
    "image",
    Resize=resize,
    PadImages=_pad_images,
    CropImages=_crop_images,
    ExtractPatches=_extract_patches,
    RGBToGrayscale=_on_colours(_gray),
    RGBToHSV=_on_colours(ops.image.rgb_to_hsv),
    HSVToRGB=_on_colours(ops.image.hsv_to_rgb),
)
