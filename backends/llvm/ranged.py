"""sin, cos and pow on f32 vectors, by way of f64. Lanes outside the usual range get the C library's answer."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphkiln.backends.llvm.elementary import fit, polynomial
from graphkiln.backends.llvm.values import Val

_LARGEST_ANGLE = 1e6
_HALF_PI_HIGH = round(math.pi * 2**31) / 2**32  # its product with a count of quarter turns is exact
_HALF_PI_LOW = math.pi / 2 - _HALF_PI_HIGH + math.cos(math.pi / 2)  # the cosine is what rounding pi / 2 lost
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits
_LARGEST_REST = (math.pi / 4) ** 2


class Ranged(NamedTuple):
    value: Val
    is_right: Val
    """Whether the lane's operands were in range."""


def _sine_tail(square: float) -> float:
    return sum((-square) ** k / -math.factorial(2 * k + 3) for k in range(12))


def _cosine_tail(square: float) -> float:
    return sum((-square) ** k / -math.factorial(2 * k + 2) for k in range(12))


def _turned_sine(x: Val, quarter_turns: int) -> Ranged:
    wide = x.convert("fpext", "double")
    shifted = wide.fma(2 / math.pi, _ROUNDER)
    n = shifted - _ROUNDER
    rest = n.fma(-_HALF_PI_LOW, n.fma(-_HALF_PI_HIGH, wide)).convert("fptrunc", "float")
    quadrant, square = shifted.bitcast("i64").convert("trunc", "i32") + quarter_turns, rest * rest
    sine = polynomial(square, (*fit(_sine_tail, 0.0, _LARGEST_REST, 3), 1.0)) * rest
    cosine = polynomial(square, (*fit(_cosine_tail, 0.0, _LARGEST_REST, 3), 1.0))
    size = (quadrant & 1).eq(0).select(sine, cosine)
    return Ranged((quadrant & 2).eq(0).select(size, -size), abs(x) < _LARGEST_ANGLE)


def _log2_slope(square: float) -> float:
    """`log2((1 + s) / (1 - s)) / s`."""
    return 2 / math.log(2) * sum(square**k / (2 * k + 1) for k in range(20))


def _power(x: Val, y: Val) -> Ranged:
    """Within 1e-10 before it is rounded, so that 2 ** 10 is exactly 1024."""
    root_half = int(np.float32(math.sqrt(0.5)).view(np.int32))
    bits = x.bitcast("i32") - root_half
    mantissa = ((bits & 0x7FFFFF) + root_half).bitcast("float").convert("fpext", "double")
    s = (mantissa - 1.0) / (mantissa + 1.0)
    slope = polynomial(s * s, fit(_log2_slope, 0.0, (3 - math.sqrt(8)) ** 2, 5))
    logarithm = slope.fma(s, bits.binary("ashr", 23).convert("sitofp", "double"))
    exponent = (logarithm * y.convert("fpext", "double")).max(-200.0).min(200.0)
    shifted = exponent + _ROUNDER
    fraction = polynomial(exponent - (shifted - _ROUNDER), fit(math.exp2, -0.5, 0.5, 8))
    value = (fraction.bitcast("i64") + (shifted.bitcast("i64") << 52)).bitcast("double").convert("fptrunc", "float")
    is_zero = x.bitcast("i32").eq(0) & (y > 0.0)
    return Ranged(is_zero.select(0.0, value), is_zero | (x >= 2.0**-126) & (x < math.inf) & (abs(y) < math.inf))


RANGED_FUNCTIONS: dict[str, Callable[..., Ranged]] = {
    "sin": lambda x: _turned_sine(x, 0),
    "cos": lambda x: _turned_sine(x, 1),
    "pow": _power,
}
