"""Correctly rounded arithmetic that NumPy lacks: fused multiply-add, and rounding in a given direction.

All of it rests on rounding to odd: a value that is rounded that way first can be rounded again, to at least two bits
fewer, with the same result as rounding once.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from graphkiln.ir.attributes import Array

MODES = ("rn", "rz", "rm", "rp")

_SMALLEST_NORMAL = {
    np.dtype(t): np.array([np.finfo(t).smallest_normal], t) for t in (np.float16, np.float32, np.float64)
}
_SPLITTER = 2.0**27 + 1
_SAFE_MAGNITUDE = 2.0**400


def flushed(x: Array) -> Array:
    """`x` with a zero of the same sign for each subnormal."""
    result: Array = x * (np.abs(x) >= _SMALLEST_NORMAL[x.dtype])
    return result


def _stepped(x: Array, up: Array, down: Array) -> Array:
    """`x` moved to its neighbour above or below. A zero must already have the sign of the side that it moves to."""
    outwards, inwards = np.where(np.signbit(x), down, up), np.where(np.signbit(x), up, down)
    bits = x.view(f"u{x.itemsize}")
    return np.asarray(bits + outwards - inwards, bits.dtype).view(x.dtype)


def _to_odd(nearest: Array, error: Array) -> Array:
    is_even = (nearest.view(f"u{nearest.itemsize}") & 1 == 0) & np.isfinite(nearest)
    return _stepped(nearest, is_even & (error > 0), is_even & (error < 0))


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def odd_sum(a: Array, b: Array, mode: str) -> Array:
    """The f64 sum rounded to odd, on its way to being rounded by `mode`."""
    total = _to_odd(*_two_sum(a, b))
    return np.where(total == 0, -(-a - b), total) if mode == "rm" else total  # an exact zero is negative only there


def narrowed(x: Array, dtype: np.dtype[Any], mode: str) -> Array:
    """`x`, which is exact or rounded to odd, rounded to a narrower float."""
    if x.itemsize == 8 and dtype.itemsize == 2:
        single = x.astype(np.float32)
        x = _to_odd(single, x - single)
    nearest = x.astype(dtype)
    if mode == "rn":
        return nearest
    back = nearest.astype(x.dtype)
    too_low, too_high = back < x, back > x
    if mode == "rz":
        return _stepped(nearest, too_low & (x < 0), too_high & (x > 0))
    return _stepped(nearest, too_low & (mode == "rp"), too_high & (mode == "rm"))


def odd_double(x: Array) -> Array:
    """An integer as an f64 that is exact or rounded to odd."""
    if x.itemsize < 8:
        return x.astype(np.float64)
    return _to_odd(*_two_sum((x >> 32).astype(np.float64) * 2.0**32, (x & 0xFFFFFFFF).astype(np.float64)))


def narrow_fma(a: Array, b: Array, c: Array, mode: str) -> Array:
    """For floats of up to 32 bits, whose product is exact in f64."""
    product, addend = a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)
    if mode == "rn" and a.itemsize == 4:
        total = product + addend
        result: Array = total.astype(np.float32)
        # Rounding twice can go wrong only halfway between two floats, which needs these bits clear.
        if not ((total.view(np.uint64) & 0xFFFFFFF == 0) & (total != result)).any():
            return result
    return narrowed(odd_sum(product, addend, mode), a.dtype, mode)


def _halves(x: Array) -> tuple[Array, Array]:
    scaled = _SPLITTER * x
    high = scaled - (scaled - x)
    return high, x - high


def double_fma(a: Array, b: Array, c: Array) -> Array:
    """Rounded to nearest, by Boldo and Melquiond's method over Dekker's exact product."""
    a, b, c = np.broadcast_arrays(a, b, c)
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product_error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, total_error = _two_sum(c, product)
    finite_factors = np.isfinite(a) & np.isfinite(b)
    is_plain = finite_factors & np.isfinite(c) & (a != 0) & (b != 0)
    special = np.where(finite_factors & np.isinf(c), c, product + c)
    result = np.where(is_plain, total + _to_odd(*_two_sum(total_error, product_error)), special)
    magnitudes = np.abs([a, b, np.where(c == 0, 1, c)])
    is_extreme = is_plain & ((magnitudes > _SAFE_MAGNITUDE) | (magnitudes < 1 / _SAFE_MAGNITUDE)).any(0)
    for at in np.flatnonzero(is_extreme):  # where the error terms could overflow or underflow
        exact = Fraction(a[at]) * Fraction(b[at]) + Fraction(c[at])
        try:
            result[at] = float(exact)
        except OverflowError:
            result[at] = math.inf if exact > 0 else -math.inf
    return result
