"""Gets from Pillow the very pixels that TensorFlow gets from libjpeg."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.host.kernels.chroma import smooth_to_rgb

_SMOOTHED = ((2, 1), (1, 2), (2, 2))
"""The stretches of chroma, across and down, that libjpeg smooths."""


def _load(image: Any, mode: str, ratio: int, *, is_quick: bool) -> Array:
    image.draft(mode, None)
    size = tuple(-(-extent // ratio) for extent in image.size)
    image.tile = [tile._replace(extents=(0, 0, *size)) for tile in image.tile]
    image._size, image.decoderconfig = (
        size,
        (ratio, int(is_quick)),
    )  # `draft` picks no ratio beyond a small image's size
    return np.atleast_3d(np.asarray(image))


def _chroma_stretch(image: Any, ratio: int) -> tuple[int, int] | None:
    """By how much smoothing would stretch the chroma, if libjpeg would do any."""
    (_, across, down, _), *chroma = image.layer
    is_scaled_whole = ratio == 8 or (ratio > 1 and across == down)  # by the inverse DCT itself
    is_narrow = across == 2 and -(-image.width // (2 * ratio)) <= 2
    is_plain = all(layer[1:3] == (1, 1) for layer in chroma)
    return (across, down) if is_plain and (across, down) in _SMOOTHED and not (is_scaled_whole or is_narrow) else None


def jpeg_pixels(image: Any, channels: int, *, ratio: int = 1, smooth: bool = True, accurate: bool = False) -> Array:
    """TensorFlow's default is the fast DCT with smooth chroma. Pillow offers those only apart, so we smooth."""
    if channels not in (0, 1, 3):
        raise InvalidArgumentError(f"a JPEG decodes to 1 or 3 channels, not {channels}")
    if image.mode == "CMYK":
        inks = _load(image, "CMYK", ratio, is_quick=not accurate).astype(np.uint16)
        pixels = ((255 - inks[..., :3]) * (255 - inks[..., 3:]) // 255).astype(np.uint8)
        if channels == 1:
            raise InvalidArgumentError("a CMYK JPEG decodes only to 3 channels")
        return pixels
    if channels == 1 or image.mode == "L":
        return _load(image, "L", ratio, is_quick=not accurate).repeat(channels or 1, 2)
    stretch = _chroma_stretch(image, ratio) if smooth and not accurate else None
    if stretch is None:
        return _load(image, "RGB", ratio, is_quick=not accurate)
    blocky = _load(image, "YCbCr", ratio, is_quick=True)
    pixels = np.empty(blocky.shape, np.uint8)
    smooth_to_rgb(blocky.ravel(), *blocky.shape[:2], *stretch, pixels)
    return pixels
