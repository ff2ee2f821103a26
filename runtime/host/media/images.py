"""Decodes and encodes images with Pillow, and converts channels and depths as TensorFlow's codecs do."""

from __future__ import annotations

import importlib
import io
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from graphkiln._formats.file_kinds import IMAGES, kind_among
from graphkiln._formats.optional import optional_library
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError, UnimplementedError
from graphkiln.ir.limits import check_allocation
from graphkiln.ir.types import DType
from graphkiln.runtime.host.arrays import objects, only_item, quoted
from graphkiln.runtime.host.dispatch import handles
from graphkiln.runtime.host.media.jpeg import jpeg_pixels
from graphkiln.runtime.host.media.metadata import bare_jpeg, bare_png
from graphkiln.runtime.host.media.png_gray import gamma_of, gray

_PNG_DEPTH = 24
"""Where a PNG file says how many bits a sample has."""
_SIGNIFICANT_BITS = re.compile(rb"\0\0\0[\3\4]sBIT([\1-\x10]{3})")
_BMP_HEADER = struct.Struct("<10xi4xiixxH")
_MOST_PIXELS = 1 << 29
"""TensorFlow's limit. For JPEG and PNG it stands in for Pillow's, which is a third as high."""


def _pillow() -> Any:
    return optional_library("PIL.Image", "an image op", "graphkiln[images]")


@contextmanager
def _opened(contents: bytes, format_: str, ratio: int = 1) -> Iterator[Any]:
    pillow = _pillow()
    try:
        if bare := {"JPEG": bare_jpeg, "PNG": bare_png}.get(format_):
            plugin = importlib.import_module(f"PIL.{format_.title()}ImagePlugin")
            image = getattr(plugin, f"{format_.title()}ImageFile")(io.BytesIO(bare(contents)))
        else:
            image = pillow.open(io.BytesIO(contents), formats=[format_])
        with image:
            if bare and not image.tile:
                raise ValueError("it has no pixels")
            if image.width * image.height // ratio**2 >= _MOST_PIXELS:
                raise ValueError(f"{image.width}x{image.height} pixels are too many")
            check_allocation(4 * image.width * image.height * getattr(image, "n_frames", 1), "the decoded image")
            yield image
    except (OSError, SyntaxError, ValueError, EOFError, struct.error, pillow.DecompressionBombError) as error:
        reason = "its header is damaged" if isinstance(error, pillow.UnidentifiedImageError | SyntaxError) else error
        raise InvalidArgumentError(f"Invalid {format_} data, size {len(contents)}: {reason}") from None


def _png_samples(contents: bytes, rawmode: str | None = None) -> Array:
    with _opened(contents, "PNG") as image:
        if rawmode:
            image.tile = [tile._replace(args=rawmode) for tile in image.tile]
        elif image.mode in ("P", "1"):
            image = image.convert("L" if image.mode == "1" else "RGBA" if "transparency" in image.info else "RGB")
        return np.atleast_3d(np.asarray(image))


def _png(contents: bytes, channels: int, is_deep: bool) -> Array:
    with _opened(contents, "PNG") as image:
        stored, transparent = image.tile[0].args, image.mode != "P" and image.info.get("transparency", False)
        gamma, chunks = gamma_of(image.info), image.fp.getvalue()[: image.tile[0].offset]
    if stored == "LA;16B":  # Pillow keeps 16 bits only of plain gray, so the bytes are read apart
        pixels = _png_samples(contents, "RGBA").view(">u2")
    elif stored in ("RGB;16B", "RGBA;16B"):
        pixels = _png_samples(contents).astype(np.uint16) << 8 | _png_samples(contents, stored[:-1] + "L")
    else:
        pixels = _png_samples(contents)
    has_16_bits, has_alpha = contents[_PNG_DEPTH] == 16, pixels.shape[2] % 2 == 0
    channels, opaque = channels or pixels.shape[2], (1 << contents[_PNG_DEPTH]) - 1  # even below 8 bits
    colors, alpha = (
        (pixels[..., :-1], pixels[..., -1:]) if has_alpha else (pixels, np.full_like(pixels[..., :1], opaque))
    )
    if transparent is not False:
        alpha = np.where((colors == transparent).all(2, keepdims=True), 0, alpha)
    if channels < 3 and colors.shape[2] == 3:
        declared = _SIGNIFICANT_BITS.search(chunks)
        colors = gray(colors, gamma, max(declared[1]) if declared else 16, narrows=not is_deep)[..., None]
    colors = np.broadcast_to(colors, (*colors.shape[:2], 1 if channels < 3 else 3))
    pixels = colors if channels % 2 else np.concatenate([colors, alpha], 2)
    if is_deep:
        return pixels.astype(np.uint16) * np.uint16(1 if has_16_bits else 257)
    return (pixels >> 8 if has_16_bits else pixels).astype(np.uint8)


def _frames(contents: bytes, format_: str, channels: int, *, only_first: bool) -> Array:
    with _opened(contents, format_) as image:
        own = 3 if format_ == "GIF" or (image.mode == "RGB" and image.n_frames == 1) else 4
        if channels not in (0, own):
            raise InvalidArgumentError(f"channels must be 0 or {own} for this {format_}, got {channels}")
        frames = []
        for number in range(1 if only_first else image.n_frames):
            image.seek(number)
            frame = np.asarray(image.convert("RGBA"))
            frames.append(frame[..., :3] * (frame[..., 3:] > 0) if format_ == "GIF" else frame[..., :own])
        return np.stack(frames)


def _bmp(contents: bytes, channels: int) -> Array:
    """TensorFlow takes the bytes of the pixels as they are, and ignores palettes and masks."""
    start, width, height, bits = _BMP_HEADER.unpack_from(contents.ljust(_BMP_HEADER.size, b"\0"))
    own, stride = bits // 8, (width * bits + 31) // 32 * 4
    if own not in (1, 3, 4) or width <= 0 or not height or not 0 <= start <= len(contents):
        raise InvalidArgumentError(f"Invalid BMP header: {width}x{height} pixels of {bits} bits")
    if start + stride * (abs(height) - 1) + width * own > len(contents):
        raise InvalidArgumentError(f"Incomplete bmp content: {len(contents)} bytes for {width}x{abs(height)} pixels")
    rows = np.ndarray((abs(height), width, own), np.uint8, contents, start, (stride, own, 1))[:: -np.sign(height)]
    channels = channels or own
    if channels == 1 and own > 1:
        raise InvalidArgumentError(f"`channels` attribute 1 does not match bits per pixel from file {own}")
    pixels = np.full((*rows.shape[:2], channels), 255, np.uint8)
    pixels[..., :3] = rows[..., 2::-1]
    if channels == own == 4:
        pixels[..., 3] = rows[..., 3]
    return pixels


def _format_of(contents: bytes, accepted: tuple[str, ...]) -> str:
    format_ = kind_among(contents, IMAGES)
    if format_ is None or format_ not in accepted:
        found = f"it is {format_}" if format_ else f"it begins '{quoted(contents[:16])}'" if contents else "it is empty"
        raise InvalidArgumentError(f"Unknown image file format. One of {', '.join(accepted)} required, but {found}")
    return format_


@handles("images.decode")
def decode(
    contents: Array, *, formats: tuple[str, ...], channels: int, dtype: DType, frames: str, **jpeg_options: Any
) -> list[Array]:
    """`frames` says what to give of an animation: "all", the "first", or the "only" one."""
    data = only_item(contents, "`contents`")
    format_ = _format_of(data, formats)
    if format_ == "JPEG":
        with _opened(data, format_, jpeg_options.get("ratio", 1)) as image:
            pixels = jpeg_pixels(image, channels, **jpeg_options)
    elif format_ == "PNG":
        pixels = _png(data, channels, dtype.size > 1)
    elif format_ == "BMP":
        pixels = _bmp(data, channels)
    else:
        pixels = _frames(data, format_, channels, only_first=frames == "first")
        if frames == "only" and len(pixels) != 1:
            raise InvalidArgumentError(
                f"Got {len(pixels)} frames, but only decode_gif and decode_image read animations"
            )
        pixels = pixels if frames == "all" else pixels[0]
    if dtype.is_float:
        return [pixels * np.float32(1 / np.iinfo(pixels.dtype).max)]
    return [pixels * np.uint16(256) if pixels.dtype != dtype.numpy else pixels]


@handles("images.jpeg_shape")
def jpeg_shape(contents: Array, *, dtype: DType) -> list[Array]:
    with _opened(only_item(contents, "contents"), "JPEG") as image:
        return [np.array([image.height, image.width, image.layers], dtype.numpy)]


def _encoded(pixels: Array, format_: str, **options: Any) -> bytes:
    if not pixels.size or pixels.shape[2] not in ((1, 3) if format_ == "JPEG" else (1, 2, 3, 4)):
        raise InvalidArgumentError(f"an image of shape {list(pixels.shape)} cannot be a {format_}")
    if pixels.dtype != np.uint8 and pixels.shape[2] > 1:
        raise UnimplementedError("a 16-bit PNG can be written only with one channel")
    stream = io.BytesIO()
    _pillow().fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(stream, format_, **options)
    return stream.getvalue()


@handles("images.encode_png")
def encode_png(images: Array, *, compression: int) -> list[Array]:
    if images.ndim < 3:
        raise InvalidArgumentError(f"images must be at least rank 3, got shape {list(images.shape)}")
    batch = images.shape[:-3]
    return [objects((_encoded(images[at], "PNG", compress_level=compression) for at in np.ndindex(batch)), batch)]


@handles("images.encode_jpeg", as_bytes=["xmp"])
def encode_jpeg(image: Array, quality: Array, *, xmp: bytes = b"", **options: Any) -> list[Array]:
    if not 0 <= (level := only_item(quality, "quality")) <= 100:
        raise InvalidArgumentError(f"quality must be in [0,100], got {level}")
    return [objects([_encoded(image, "JPEG", quality=level, xmp=xmp, **options)], ())]
