"""Colour spaces, and adjustments of hue, saturation and contrast."""

from __future__ import annotations

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import expanded, stack, take, widened
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.common import as_scalar
from graphkiln.ir.core import Value
from graphkiln.ir.types import F32

_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
"""NTSC's luma and two chromas, from red, green and blue."""


def _channels(b: TfBuilder, image: Value, least_rank: int) -> list[Value]:
    shape = b.require_rank(image, at_least=least_rank).shape
    image = b.require_shape(image, (*shape[:-1], 3), "input must have 3 channels but instead has ", shape[-1])
    return [widened(b, take(b, image, -1, channel)) for channel in range(3)]


def _hue(b: TfBuilder, red: Value, green: Value, blue: Value) -> tuple[Value, Value, Value]:
    """The hue as a fraction of a turn, the greatest channel, and how far that is above the least."""
    value = b.max(b.max(red, green), blue)
    chroma = b.sub(value, b.min(b.min(red, green), blue))
    unit = b.mul(b.div(1, chroma), 1 / 6)
    from_green, from_blue = b.add(b.mul(unit, b.sub(blue, red)), 2 / 6), b.add(b.mul(unit, b.sub(red, green)), 4 / 6)
    hue = b.select(
        b.eq(red, value), b.mul(unit, b.sub(green, blue)), b.select(b.eq(green, value), from_green, from_blue)
    )
    hue = b.select(b.gt(chroma, 0), hue, 0)
    return b.select(b.lt(hue, 0), b.add(hue, 1), hue), value, chroma


def _saturation(b: TfBuilder, value: Value, chroma: Value) -> Value:
    return b.select(b.gt(value, 0), b.div(chroma, value), 0)


def _pure_color(b: TfBuilder, hue: Value) -> list[Value]:
    """Red, green and blue at full saturation and value."""
    distances = [b.abs(b.sub(b.mul(hue, 6), centre)) for centre in (3, 2, 4)]
    return [b.clamp(x, 0, 1) for x in (b.sub(distances[0], 1), b.sub(2, distances[1]), b.sub(2, distances[2]))]


def _from_hsv(b: TfBuilder, hue: Value, saturation: Value, value: Value) -> Value:
    return stack(b, (b.mul(b.add(b.sub(1, saturation), b.mul(saturation, x)), value) for x in _pure_color(b, hue)), -1)


@lowers("RGBToHSV")
def rgb_to_hsv(b: TfBuilder, image: Value) -> Value:
    hue, value, chroma = _hue(b, *_channels(b, image, 1))
    return b.cast(stack(b, [hue, _saturation(b, value, chroma), value], -1), image.dtype)


@lowers("HSVToRGB")
def hsv_to_rgb(b: TfBuilder, image: Value) -> Value:
    return b.cast(_from_hsv(b, *_channels(b, image, 1)), image.dtype)


@lowers("AdjustHue")
def adjust_hue(b: TfBuilder, image: Value, delta: Value) -> Value:
    hue, value, chroma = _hue(b, *_channels(b, image, 3))
    hue = b.add(hue, as_scalar(b, delta, "delta"))
    pure = _pure_color(b, b.sub(hue, b.floor(hue)))
    return b.cast(stack(b, (b.sub(value, b.mul(chroma, b.sub(1, x))) for x in pure), -1), image.dtype)


@lowers("AdjustSaturation")
def adjust_saturation(b: TfBuilder, image: Value, scale: Value) -> Value:
    hue, value, chroma = _hue(b, *_channels(b, image, 3))
    saturation = b.clamp(b.mul(_saturation(b, value, chroma), as_scalar(b, scale, "scale")), 0, 1)
    return b.cast(_from_hsv(b, hue, saturation, value), image.dtype)


@lowers("AdjustHsvInYiq", "Addons>AdjustHsvInYiq")
def adjust_in_yiq(b: TfBuilder, image: Value, *changes: Value) -> Value:
    """The chromas turn by an angle and stretch, and all three brighten: together, one matrix."""
    turn, saturation, value = (as_scalar(b, change) for change in changes)
    cos, sin = (b.mul(b.apply(wave, turn), saturation) for wave in (scalars.COS, scalars.SIN))
    parts = np.diag([1, 0, 0]), np.diag([0, 1, 1]), np.array([[0, 0, 0], [0, 0, -1], [0, 1, 0]])
    kept, straight, across = (b.constant(np.linalg.solve(_YIQ, part @ _YIQ), F32) for part in parts)
    matrix = b.mul(b.add(kept, b.add(b.mul(straight, cos), b.mul(across, sin))), value)
    pixels = b.cast(stack(b, _channels(b, image, 3), -1), F32)
    return b.cast(b.reduce(b.mul(expanded(b, pixels, -2), matrix), [image.rank]), image.dtype)


@lowers("AdjustContrast")
def adjust_contrast_within(b: TfBuilder, image: Value, factor: Value, low: Value, high: Value) -> Value:
    return b.clamp(adjust_contrast(b, b.cast(image, F32), factor), as_scalar(b, low), as_scalar(b, high))


@lowers("AdjustContrastv2")
def adjust_contrast(b: TfBuilder, image: Value, factor: Value) -> Value:
    wide = widened(b, b.require_rank(image, at_least=3))
    mean = b.div(b.reduce(wide, (wide.rank - 3, wide.rank - 2), keep_dims=True), wide.shape[-3] * wide.shape[-2])
    return b.cast(b.add(b.mul(b.sub(wide, mean), b.require_rank(factor, 0, what="contrast_factor")), mean), image.dtype)
