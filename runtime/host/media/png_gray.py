"""Turns a PNG's colours to gray with libpng's roundings: in linear light, if the file says what its gamma is."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphkiln.ir.attributes import Array

_WEIGHTS = np.array([9797, 19234, 3737])
"""Of 32768."""
_ONE = 100_000
"""Gammas are in fixed point."""
_SRGB_GAMMA = 45_455
_SRGB_PROFILES = frozenset({0x3B8772B9, 0x427EBB21, 0x306FD8AE, 0xBBEF7812, 0x5D5129CE, 0x182EA552, 0xF29E526D})
"""The CRCs of the ICC profiles that libpng takes for sRGB."""
_LARGEST_SRGB_PROFILE = 1 << 16


def is_srgb_profile(chunk: bytes) -> bool:
    """An iCCP chunk has a name, two zeros and the compressed profile."""
    try:
        profile = zlib.decompressobj().decompress(chunk.partition(b"\0\0")[2], _LARGEST_SRGB_PROFILE)
    except zlib.error:
        return False
    return zlib.crc32(profile) in _SRGB_PROFILES


def gamma_of(info: Mapping[str, Any]) -> int:
    """From what Pillow has read of the chunks."""
    if "srgb" in info or zlib.crc32(info.get("icc_profile") or b"") in _SRGB_PROFILES:
        return _SRGB_GAMMA
    gamma: int = round(info.get("gamma", 1) * _ONE)
    return gamma if 16 <= gamma <= 625_000_000 else _ONE


def gray(colors: Array, gamma: int, significant_bits: int, *, narrows: bool) -> Array:
    """`narrows` says that samples of 16 bits will be cut to 8, for which libpng makes do with coarser tables."""
    is_deep, inverse = colors.itemsize == 2, _inverse(gamma)
    if not _matters(gamma) and not _matters(inverse):
        return np.asarray(colors @ _WEIGHTS + 16384 * is_deep >> 15)
    shift = min(max(16 - significant_bits, 5 * narrows), 8) if is_deep else 0
    white = int(np.iinfo(colors.dtype).max)
    levels = np.arange((white >> shift) + 1)

    def table(exponent: int) -> Array:
        power = exponent / _ONE if _matters(exponent) else 1
        return np.asarray(np.floor(white * (levels / levels[-1]) ** power + 0.5), np.int64)

    linear = table(inverse)[colors >> shift] @ _WEIGHTS + 16384 >> 15
    unchanged = table(_ONE)
    if is_deep and narrows:  # to the nearest level of 8 bits
        halfway = np.floor(
            white * ((np.arange(255) * 257 + 128) / white) ** (round(gamma * inverse / _ONE) / _ONE) + 0.5
        )
        unchanged = 257 * np.searchsorted((halfway * levels[-1] + 32768) // white, levels)
    is_gray = (colors == colors[..., :1]).all(2)
    return np.asarray(np.where(is_gray, unchanged[colors[..., 0] >> shift], table(_inverse(inverse))[linear >> shift]))


def _inverse(gamma: int) -> int:
    return int(_ONE * _ONE / gamma + 0.5)


def _matters(gamma: int) -> bool:
    return abs(gamma - _ONE) > _ONE // 20
