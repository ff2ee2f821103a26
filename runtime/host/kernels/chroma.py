"""The last two steps of libjpeg's decoder, with its rounding: smoothing the chroma, and converting to RGB."""

from __future__ import annotations

from graphkiln.runtime.host.kernels.jit import Kernel
from graphkiln.runtime.host.kernels.machine import Address, load8, store8

_BIAS = 512
"""Keeps sums positive, since a kernel's shifts are unsigned."""


def _neighbour(position: int, extent: int) -> int:
    """A pixel of the chroma sample next to this pixel's own, on its nearer side; at an edge, of its own."""
    other = position + 1 if position & 1 else position - 1
    return other if other >= 0 and other < extent else position


def _smoothed(near: Address, far: Address, own: int, beside: int, rounding: int) -> int:
    """Along each axis, 3 parts of a pixel's sample and 1 of the neighbouring one."""
    total = 9 * load8(near + own) + 3 * (load8(far + own) + load8(near + beside)) + load8(far + beside)
    return (total + rounding >> 4) - 128


def _level(luma: int, offset: int) -> int:
    level = luma + (offset + 32768 + (_BIAS << 16) >> 16) - _BIAS
    return 0 if level < 0 else 255 if level > 255 else level


@Kernel
def smooth_to_rgb(source: Address, height: int, width: int, across: int, down: int, target: Address) -> None:
    """`source` is YCbCr whose chroma samples were merely repeated, `across` by `down` times; each is 1 or 2."""
    for y in range(height):
        near, far = source + 3 * width * y, source + 3 * width * (_neighbour(y, height) if down == 2 else y)
        for x in range(width):
            own, beside = 3 * x, 3 * (_neighbour(x, width) if across == 2 else x)
            rounding = 8 - (x & 1) if across == down else 4 + 4 * ((x if across == 2 else y) & 1)
            luma = load8(near + own)
            blue = _smoothed(near + 1, far + 1, own, beside, rounding)
            red = _smoothed(near + 2, far + 2, own, beside, rounding)
            store8(target, _level(luma, 91881 * red))
            store8(target + 1, _level(luma, -22554 * blue - 46802 * red))
            store8(target + 2, _level(luma, 116130 * blue))
            target += 3
