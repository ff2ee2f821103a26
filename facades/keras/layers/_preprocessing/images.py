"""Preprocessing layers that change images in the same way each time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphkiln import ops
from graphkiln._tracing.operands.common import extents
from graphkiln.ir.errors import UnimplementedError
from graphkiln.keras._core.layer import Layer
from graphkiln.keras._core.policy import is_float
from graphkiln.keras._core.scopes import reading
from graphkiln.keras._core.structures import is_composite
from graphkiln.keras._operations.images import check_interpolation, middle, on_images, resize

_KEEPS_WHOLE_NUMBERS = (3, 6)


class ImageLayer(Layer, listed=False):
    """`gives_floats` marks one that gets whole numbers from a Keras that cast them, which Keras 3 would misread."""

    data_format: Any = None
    gives_floats: bool = False

    _not_in_keras3 = ("gives_floats",)
    _ignored = ("bounding_box_format",)

    def _prepare(self) -> None:
        self._is_old = reading.is_before(*_KEEPS_WHOLE_NUMBERS)
        self.data_format = self.data_format or "channels_last"
        self._check_choice("data_format", "channels_last", "channels_first")
        for name in {"height", "width"} & self._defaults.keys():
            self._check_count(name)

    def _on_images(self, function: Callable[[Any], Any], images: Any, casts: bool = True) -> Any:
        """`function` has the channels last."""
        if isinstance(images, Mapping) or is_composite(images):
            raise UnimplementedError(f"{type(self).__name__} takes dense images only: no dict, and no ragged batch")
        self.gives_floats |= self._is_old and not casts and not is_float(images.dtype)
        x = ops.cast(images, self.compute_dtype) if casts or self.gives_floats else images
        return on_images(function, x, self.data_format)


class Resizing(ImageLayer):
    """Images of whole numbers stay so."""

    height: int
    width: int
    interpolation: str = "bilinear"
    crop_to_aspect_ratio: bool = False
    pad_to_aspect_ratio: bool = False
    fill_mode: str = "constant"
    fill_value: float = 0.0
    antialias: bool = False

    _not_in_keras3 = ("antialias",)  # early ones lack it

    def _prepare(self) -> None:
        super()._prepare()
        check_interpolation(self.interpolation)

    def call(self, images: Any) -> Any:
        options = self.antialias, self.crop_to_aspect_ratio, self.pad_to_aspect_ratio, self.fill_mode, self.fill_value
        size = self.height, self.width
        return self._on_images(lambda x: resize(x, size, self.interpolation, *options), images, casts=False)


def cropped_or_resized(x: Any, size: tuple[int, int], crop: Callable[[Any, Any], Any]) -> Any:
    """An image that is too small is cropped to the aspect ratio and enlarged."""
    own = extents(x)[-3:-1]
    branches = lambda: crop(x, size), lambda: resize(x, size, crop_to_aspect_ratio=True)
    fits = (own[0] >= size[0]) & (own[1] >= size[1])
    y = branches[not fits]() if isinstance(fits, bool | np.bool_) else ops.cond(fits, *branches)
    return ops.ensure_shape(y, [*x.shape[:-3], *size, x.shape[-1]])


class CenterCrop(ImageLayer):
    height: int
    width: int

    def call(self, images: Any) -> Any:
        return self._on_images(lambda x: cropped_or_resized(x, (self.height, self.width), middle), images)


class AutoContrast(ImageLayer):
    """Stretches each channel over the whole range. One that is uniform stays."""

    value_range: Any = (0, 255)

    def call(self, images: Any) -> Any:
        least, most = map(float, sorted(self.value_range))
        x = self._on_images(ops.identity, images)
        axes = [-3, -2]  # in Keras whatever the data_format
        low, high = ops.reduce_min(x, axes, keepdims=True), ops.reduce_max(x, axes, keepdims=True)
        return ops.where(high > low, ops.divide_no_nan(x - low, high - low) * (most - least) + least, x)
