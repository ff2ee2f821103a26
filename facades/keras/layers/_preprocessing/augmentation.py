"""Layers that change images at random in training. As in Keras, they also do when `training` is left out."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from graphkiln import ops
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import extents
from graphkiln.ir.errors import UnimplementedError
from graphkiln.keras._core.scopes import calling, reading
from graphkiln.keras._operations.images import resize
from graphkiln.keras.layers._preprocessing.images import ImageLayer, cropped_or_resized


class _Random(ImageLayer):
    seed: Any = None

    _ignored = ("rng_type",)
    _always_casts: ClassVar[bool] = False
    """Whether, in Keras 3, images of whole numbers become floats at inference too."""

    def call(self, images: Any, training: bool = True) -> Any:
        if training and not calling.is_inferring:
            return self._on_images(
                lambda x: self._changed(x) if len(x.shape) == 4 else self._changed(x[None])[0], images
            )
        return self._on_images(ops.identity, images, self._always_casts)

    def _changed(self, x: Any) -> Any:
        """Of a batch."""
        raise UnimplementedError(
            f"the layer '{self.name}', a {type(self).__name__}, is supported only at inference, where it changes "
            "nothing. Pass training=False, or leave it out of the model and augment the data beforehand"
        )

    def _uniform(self, x: Any, low: Any, high: Any, count: int = 1) -> Any:
        """`count` numbers for each image."""
        return ops.random.uniform([extents(x)[0], count], seed=self.seed) * (high - low) + low

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        """Some releases save the state of a generator of random numbers."""


def _span(factor: Any) -> tuple[float, float]:
    ends = np.asarray(factor, float)
    if ends.shape not in ((), (2,)):
        raise misuse(f"a factor is a number or two, got {factor!r}")
    low, high = sorted(ends.tolist() if ends.ndim else (-float(ends), float(ends)))
    return low, high


def _per_image(numbers: Any, x: Any) -> Any:
    return ops.cast(numbers[:, :, None, None], x.dtype)


class RandomFlip(_Random):
    mode: str = "horizontal_and_vertical"

    _always_casts = True

    def _prepare(self) -> None:
        super()._prepare()
        self._check_choice("mode", "horizontal", "vertical", "horizontal_and_vertical")

    def _changed(self, x: Any) -> Any:
        flips = self._uniform(x, 0.0, 1.0, 2) < 0.5
        for axis, way in ((1, "vertical"), (2, "horizontal")):
            if way in self.mode:
                x = ops.where(flips[:, axis - 1, None, None, None], ops.reverse(x, [axis]), x)
        return x


class RandomBrightness(_Random):
    factor: Any
    value_range: Any = (0, 255)

    def _changed(self, x: Any) -> Any:
        least, most = map(float, self.value_range)
        return ops.clip_by_value(x + _per_image(self._uniform(x, *_span(self.factor)), x) * (most - least), least, most)


class RandomContrast(_Random):
    factor: Any
    value_range: Any = (0, 255)

    def _changed(self, x: Any) -> Any:
        (less, more), mean = map(abs, _span(self.factor)), ops.reduce_mean(x, [1, 2], keepdims=True)
        y = (x - mean) * _per_image(self._uniform(x, 1 - less, 1 + more), x) + mean
        return ops.clip_by_value(y, *map(float, self.value_range))


_CROPS_ONLY_IN_TRAINING = (3, 8)


class RandomCrop(_Random):
    """One place serves the whole batch. At inference older Keras resizes, and newer Keras leaves the images alone."""

    height: int
    width: int
    seed: Any = None
    data_format: Any = None
    resizes_at_inference: bool = False

    _not_in_keras3 = ("resizes_at_inference",)

    def _prepare(self) -> None:
        super()._prepare()
        self.resizes_at_inference |= reading.is_before(*_CROPS_ONLY_IN_TRAINING)

    def call(self, images: Any, training: bool = True) -> Any:
        if calling.is_inferring or (self.resizes_at_inference and not training):
            return self._on_images(lambda x: resize(x, (self.height, self.width), crop_to_aspect_ratio=True), images)
        return super().call(images, training)

    def _changed(self, x: Any) -> Any:
        def crop(x: Any, size: Sequence[int]) -> Any:
            places = ops.random.uniform([2], 0, 2**31 - 1, np.int32, self.seed) % (ops.shape(x)[1:3] - size + 1)
            return ops.image.crop_to_bounding_box(x, places[0], places[1], *size)

        return cropped_or_resized(x, (self.height, self.width), crop)


class _Affine(_Random):
    fill_mode: str = "reflect"
    interpolation: str = "bilinear"
    seed: Any = None
    fill_value: float = 0.0

    _ignored = ("value_range",)
    _always_casts = True

    def _prepare(self) -> None:
        super()._prepare()
        self._check_choice("fill_mode", "reflect", "wrap", "constant", "nearest")
        self._check_choice("interpolation", "bilinear", "nearest")

    def _mapped(self, x: Any, matrix: Sequence[Any], shift: Sequence[Any] = (0.0, 0.0)) -> Any:
        """The pixel at p, which is (column, row), comes from matrix @ (p - centre) + centre - shift * size."""
        (a, b, c, d), zero = matrix, ops.zeros([extents(x)[0], 1])
        height, width = (ops.cast(extent, np.float32) for extent in extents(x)[1:3])
        column, row = (width - 1) / 2, (height - 1) / 2
        offsets = column - a * column - b * row - shift[0] * width, row - c * column - d * row - shift[1] * height
        transforms = ops.concat([zero + term for term in (a, b, offsets[0], c, d, offsets[1], 0.0, 0.0)], 1)
        y = ops.raw.ImageProjectiveTransformV3(
            x, transforms, ops.shape(x)[1:3], float(self.fill_value), interpolation=self.interpolation.upper(),
            fill_mode=self.fill_mode.upper(),
        )  # fmt: skip
        return ops.ensure_shape(y, x.shape)

    def _pairs(self, x: Any, across: Any, down: Any) -> tuple[Any, Any]:
        low, high = np.array([_span(across), _span(down)], np.float32).T
        both = self._uniform(x, low, high, 2)
        return both[:, :1], both[:, 1:]


class RandomRotation(_Affine):
    factor: Any

    def _changed(self, x: Any) -> Any:
        angle = self._uniform(x, *_span(self.factor)) * math.tau
        return self._mapped(x, (ops.cos(angle), -ops.sin(angle), ops.sin(angle), ops.cos(angle)))


class RandomTranslation(_Affine):
    height_factor: Any
    width_factor: Any

    def _changed(self, x: Any) -> Any:
        return self._mapped(x, (1.0, 0.0, 0.0, 1.0), self._pairs(x, self.width_factor, self.height_factor))


class RandomZoom(_Affine):
    height_factor: Any
    width_factor: Any = None

    def _changed(self, x: Any) -> Any:
        across, down = self._pairs(x, self.width_factor or 0.0, self.height_factor)
        return self._mapped(x, (1.0 + (down if self.width_factor is None else across), 0.0, 0.0, 1.0 + down))


# The rest are for inference only.


class RandomShear(_Affine):
    x_factor: Any = 0.0
    y_factor: Any = 0.0


class _OfFactor(_Random):
    factor: Any
    value_range: Any = (0, 255)


class RandomColorDegeneration(_OfFactor):
    pass


class RandomHue(_OfFactor):
    pass


class RandomInvert(_OfFactor):
    factor = 1.0


class RandomPosterization(_OfFactor):
    pass


class RandomSaturation(_OfFactor):
    pass


class RandomSharpness(_OfFactor):
    _always_casts = True


class RandomGrayscale(_Random):
    factor: Any = 0.5


class RandomColorJitter(_Random):
    value_range: Any = (0, 255)
    brightness_factor: Any = None
    contrast_factor: Any = None
    saturation_factor: Any = None
    hue_factor: Any = None


class RandomErasing(_OfFactor):
    factor: Any = 1.0
    scale: Any = (0.02, 0.33)
    fill_value: Any = None

    _always_casts = True


class RandomGaussianBlur(_OfFactor):
    factor: Any = 1.0
    kernel_size: Any = 3
    sigma: Any = 1.0

    _always_casts = True


class RandomPerspective(_Random):
    factor: Any = 1.0
    scale: Any = 1.0
    interpolation: str = "bilinear"
    fill_value: float = 0.0

    _always_casts = True


class RandomElasticTransform(_Affine):
    factor: Any = 1.0
    scale: Any = 1.0
    value_range: Any = (0, 255)


class RandAugment(_Random):
    value_range: Any = (0, 255)
    num_ops: int = 2
    factor: Any = 0.5
    interpolation: str = "bilinear"

    _always_casts = True


class AugMix(_Random):
    value_range: Any = (0, 255)
    num_chains: int = 3
    chain_depth: int = 3
    factor: Any = 0.3
    alpha: float = 1.0
    all_ops: bool = True
    interpolation: str = "bilinear"

    _always_casts = True


class CutMix(_Random):
    factor: Any = 1.0

    _always_casts = True


class MixUp(_Random):
    alpha: float = 0.2


class Mosaic(_Random):
    offset: Any = (0.25, 0.75)

    _always_casts = True


class Solarization(_Random):
    addition_factor: Any = 0.0
    threshold_factor: Any = 0.0
    value_range: Any = (0, 255)

    _always_casts = True


class Equalization(_Random):
    value_range: Any = (0, 255)
    bins: int = 256

    _not_in_keras3 = ("seed",)


class RandomHeight(_Random):
    factor: Any
    interpolation: str = "bilinear"

    def _prepare(self) -> None:
        super()._prepare()
        self._is_old = False  # only Keras 2 has it, and there it casts nothing


class RandomWidth(RandomHeight):
    pass
