"""Turns a photograph or a sound into the value of an input."""

from __future__ import annotations

import contextlib
import io
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from graphkiln._formats.file_kinds import IMAGES
from graphkiln._formats.optional import optional_library
from graphkiln._spec import TensorSpec
from graphkiln.frontend.keras.scalings import MODE_OF_APPLICATION, SCALINGS, Scaling
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import FailedPreconditionError, InvalidArgumentError
from graphkiln.tools.scoring.source import Reading

if TYPE_CHECKING:
    from PIL.Image import Image

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SCALINGS = {"none": Scaling(), "unit": Scaling(255.0), **SCALINGS}
PREPROCESSING = {name: name for name in _SCALINGS} | {
    name: mode or "none" for name, mode in MODE_OF_APPLICATION.items()
}
"""The scalings, also by the modules of `keras.applications` that use them."""


def image_axes(spec: TensorSpec) -> dict[str, int | None]:
    """The input's extents in order: `n` is the batch, then `h`, `w` and `c`, or `p` for all pixels in one row."""
    shape = (None,) * 4 if spec.shape is None else spec.shape[-4:]
    if len(shape) < 2:
        raise FailedPreconditionError(f"'{spec.name}' has too few axes to take an image")
    if len(shape) == 2:
        return dict(zip("np" if shape[0] in (None, 1) and shape[1] else "hw", shape))
    if len(shape) == 3 and (shape[2] is None or shape[2] in _MODES):
        return dict(zip("hwc", shape))
    if len(shape) == 3:
        return dict(zip("chw" if shape[0] in (3, 4) else "nhw", shape))
    return dict(zip("nchw" if shape[1] in _MODES and shape[3] not in _MODES else "nhwc", shape))


def pixels_of(data: bytes, spec: TensorSpec, reading: Reading) -> Array:
    """Upright, with the axes and the channels of the input. Its batch, if it has one, is of one image."""
    axes, size = image_axes(spec), reading.resize or None
    if reading.resize == ():
        size = _extent_to_fit(spec, axes.get("w")), _extent_to_fit(spec, axes.get("h"))
    with _upright(data, size) as image:
        from PIL.Image import Resampling

        if not size and spec.shape in [(batch, image.height, image.width) for batch in (None, 1)]:
            axes = dict(zip("nhw", spec.shape or ()))  # so narrow an image that its width looked like channels
        is_deep = image.mode[0] in "IF"  # gray of over 8 bits, which converting would clip
        channels = axes.get("c", 1) or (1 if is_deep and not reading.alters_media else 3)
        converted = image.convert("RGBA") if image.mode == "P" else image
        if not is_deep or size:
            converted = converted.convert("F" if is_deep else _MODES.get(channels, "RGB"))
        pixels = np.atleast_3d(np.asarray(converted.resize(size, Resampling.BILINEAR) if size else converted))
    pixels = pixels.repeat(channels, 2) if is_deep else pixels
    if image.mode.startswith("I;16") and (channels > 1 or reading.preprocess):
        pixels = pixels / np.float32(257)
    if spec.dtype.kind in "iu" and pixels.dtype.kind == "f":
        pixels = pixels.round()
    height, width, _ = pixels.shape
    if axes.get("w") not in (None, width) or axes.get("h") not in (None, height):
        takes, advice = f"{axes['w'] or '?'}x{axes['h'] or '?'}", "" if size else "; give --resize"
        raise InvalidArgumentError(f"the image is {width}x{height}, but '{spec.name}' takes {takes}{advice}")
    pixels = _scaled(pixels, PREPROCESSING[reading.preprocess or "none"], spec)
    if axes.get("p") == pixels.size:
        return pixels.reshape(1, -1)
    if "c" not in axes:
        pixels = pixels[..., 0]
    elif list(axes)[-1] != "c":
        pixels = pixels.transpose(2, 0, 1)
    return np.array(pixels, copy=None, ndmin=len(spec.shape or axes))


def _extent_to_fit(spec: TensorSpec, extent: int | None) -> int:
    if not extent:
        raise FailedPreconditionError(f"'{spec.name}' has no one size; give --resize 224x224, or a sound's samples")
    return extent


@contextlib.contextmanager
def _upright(data: bytes, size: tuple[int, int] | None) -> Iterator[Image]:
    pillow = optional_library("PIL.Image", "reading an image", "graphkiln[images]")
    from PIL import ImageOps

    try:
        image: Image = pillow.open(io.BytesIO(data), formats=IMAGES)
        if size:  # a large JPEG decodes several times faster at a half to an eighth of its size
            image.draft(None, (2 * max(size),) * 2)
        image.load()
        with contextlib.suppress(TypeError, struct.error):  # having turned it, Pillow may fail to rewrite odd tags
            ImageOps.exif_transpose(image, in_place=True)
        yield image
    except pillow.UnidentifiedImageError:
        raise InvalidArgumentError(f"cannot read this image: it is {'not one' if data else 'empty'}") from None
    except (OSError, ValueError, SyntaxError, TypeError, struct.error, pillow.DecompressionBombError) as error:
        raise InvalidArgumentError(f"cannot read this image: {error}") from None


def _scaled(pixels: Array, scaling: str, spec: TensorSpec) -> Array:
    if scaling == "none":
        return pixels
    *numbers, is_bgr = _SCALINGS[scaling]
    divisor, mean, deviation = (np.array(x, np.float32, ndmin=1) for x in numbers)
    if spec.dtype.kind in "biu" or mean.size not in (1, pixels.shape[2]):
        takes = spec.dtype.name if spec.dtype.kind in "biu" else "images that are not RGB"
        raise FailedPreconditionError(f"the preprocessing '{scaling}' is not for '{spec.name}', which takes {takes}")
    scaled: Array = ((pixels[..., ::-1] if is_bgr else pixels) / divisor - mean) / deviation
    return scaled


def sound_axes(spec: TensorSpec) -> dict[str, int | None]:
    """The input's extents in order: `n` is the batch, `t` the time and `c` the channels."""
    shape = (None, None) if spec.shape is None else spec.shape
    if not 1 <= len(shape) <= 3:
        raise FailedPreconditionError(f"'{spec.name}' has {len(shape)} axes, so it cannot take a sound")
    lacks_batch = shape[1:] in ((), (1,), (2,))
    return dict(zip("tc" if lacks_batch else "ntc", shape))


def samples_of(data: bytes, spec: TensorSpec, reading: Reading) -> tuple[Array, int]:
    """With the axes of the input, from -1 to 1 unless it takes integers; and the sample rate."""
    from graphkiln.runtime.host.media.audio import decode_wav

    axes = sound_axes(spec)
    if reading.preprocess:
        raise FailedPreconditionError("--preprocess is for images")
    length = -1
    if reading.resize is not None:
        length = reading.resize[0] if reading.resize else _extent_to_fit(spec, axes["t"])
    sound, rate = decode_wav(np.array(data, object), channels=-1, samples=length)
    if axes["t"] not in (None, len(sound)):
        raise InvalidArgumentError(
            f"the sound has {len(sound)} samples at {rate} Hz, but '{spec.name}' takes {axes['t']}; "
            "--resize cuts it or adds silence"
        )
    channels = axes.get("c", 1) or sound.shape[1]
    if channels != sound.shape[1]:
        sound = sound.mean(1, keepdims=True).repeat(channels, 1)
    sound = (sound * (1 << 15)).round() if spec.dtype.kind in "iu" else sound
    return np.array(sound if "c" in axes else sound[:, 0], copy=None, ndmin=len(axes)), int(rate)
