"""Trigonometric functions and their inverses."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from fractions import Fraction

from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.ptx.libm import tools
from graphkiln.backends.ptx.libm.tools import EXPONENT_BIAS, FRACTION_BITS, call, fma, is_finite, series, with_sign

_LARGEST_REDUCED_DIRECTLY = 2.0**20
_TABLE_WORDS = 21


@functools.cache
def _half_pi() -> Fraction:
    bits = 64 * _TABLE_WORDS + 64
    return 8 * tools.arctangent_of_inverse(5, bits) - 2 * tools.arctangent_of_inverse(239, bits)


def _reduce(x: Val) -> tuple[Val, Val]:
    """The number of quarter turns in a positive `x`, and what is left: at most an eighth of a turn either way."""
    turns = (x.min(_LARGEST_REDUCED_DIRECTLY) * (2 / math.pi)).intrinsic("rint")
    left = functools.reduce(lambda rest, part: fma(turns, -part, rest), tools.in_parts(_half_pi(), 3), x)
    quarters, angle = Variable(x.eq(x).select(turns, 0.0).convert("fptosi", "i64")), Variable(left)
    with x.f.when(x > _LARGEST_REDUCED_DIRECTLY):
        count, rest = _reduce_large(x)
        quarters.set(count)
        angle.set(is_finite(x).select(rest, math.nan))
    return quarters.get(), angle.get()


def _reduce_large(x: Val) -> tuple[Val, Val]:
    """Payne and Hanek's way. For `x = m * 2**e`, the bits of `2 / pi` above `2**(1 - e)` add only whole turns."""
    f, bits = x.f, x.bitcast("i64")
    # Bit i of the table, counting from the top, is worth 2**(63 - i).
    digits = int((1 << 64 * (_TABLE_WORDS - 1)) / _half_pi())
    words = [f"i64 {digits >> 64 * i & (1 << 64) - 1}" for i in reversed(range(_TABLE_WORDS))]
    f.module.globals["two_over_pi"] = f"internal addrspace(1) constant [{_TABLE_WORDS} x i64] [{', '.join(words)}]"
    table = Val(f, "ptr", 1, "addrspacecast (ptr addrspace(1) @two_over_pi to ptr)")
    start = (bits >> FRACTION_BITS) - (EXPONENT_BIAS + FRACTION_BITS) + 62
    near = [f.emit(f"load i64, {table.at((start >> 6) + i, 'i64')}, align 8", "i64") for i in range(4)]
    high, middle, low = (a.intrinsic("fshl", b, start & 63) for a, b in itertools.pairwise(near))
    mantissa = (bits & ((1 << FRACTION_BITS) - 1)) | 1 << FRACTION_BITS

    def upper_half(word: Val) -> Val:
        return (mantissa.convert("zext", "i128") * word.convert("zext", "i128") >> 64).convert("trunc", "i64")

    second = mantissa * middle + upper_half(low)
    first = mantissa * high + upper_half(middle) + second.compare("ult", mantissa * middle).convert("zext", "i64")
    # The top two bits count quarter turns. The rest, read as signed, is the distance to the nearest one.
    fraction = first.intrinsic("fshl", second, 2)
    coarse = (fraction & -2048).convert("sitofp", "double")
    fine = fma((second << 2).convert("uitofp", "double"), 2.0**-64, (fraction & 2047).convert("sitofp", "double"))
    is_small = abs(coarse) < 2.0**53
    coarse = is_small.select(fraction.convert("sitofp", "double"), coarse)
    fine = is_small.select((second << 2).convert("uitofp", "double") * 2.0**-64, fine)
    return (first >> 62) + (fraction >> 63), (coarse + fine) * (math.pi / 2 * 2.0**-64)


def _sine_and_cosine(x: Val) -> tuple[Val, Val]:
    quarters, r = _reduce(abs(x))
    square = r * r
    sine = fma(series(square, [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)]), square * r, r)
    cosine = series(square, [(-1) ** k / math.factorial(2 * k) for k in range(10)])

    def turned(count: Val) -> Val:
        value = (count & 1).ne(0).select(cosine, sine)
        return (count & 2).ne(0).select(-value, value)

    return turned(quarters) * with_sign(x.like(1.0), x), turned(quarters + 1)


def sin(x: Val) -> Val:
    return _sine_and_cosine(x)[0]


def cos(x: Val) -> Val:
    return _sine_and_cosine(x)[1]


def tan(x: Val) -> Val:
    sine, cosine = _sine_and_cosine(x)
    return sine / cosine


def atan2(y: Val, x: Val) -> Val:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    ratio = is_steep.select(run, rise) / is_steep.select(rise, run)
    ratio = rise.eq(run).select(rise.eq(0.0).select(x.like(0.0), 1.0), ratio)
    is_far = ratio > math.tan(math.pi / 8)
    t = is_far.select((ratio - 1.0) / (ratio + 1.0), ratio)
    near = fma(series(t * t, [(-1) ** k / (2 * k + 1) for k in range(1, 22)]), t * t * t, t)
    angle = is_far.select(near + math.pi / 4, near)
    angle = is_steep.select(math.pi / 2 - angle, angle)
    return with_sign((x.bitcast("i64") < 0).select(math.pi - angle, angle), y)


def atan(x: Val) -> Val:
    return call("atan2", x, x.like(1.0))


def _other_leg(x: Val) -> Val:
    return ((1.0 - x) * (x + 1.0)).intrinsic("sqrt")


def asin(x: Val) -> Val:
    return call("atan2", x, _other_leg(x))


def acos(x: Val) -> Val:
    return call("atan2", _other_leg(x), x)


def hypot(x: Val, y: Val) -> Val:
    a, b = abs(x), abs(y)
    larger = a.max(b)
    scale = (larger > 2.0**500).select(2.0**-600, (larger < 2.0**-500).select(x.like(2.0**600), 1.0))
    length = fma(a * scale, a * scale, (b * scale) * (b * scale)).intrinsic("sqrt") / scale
    return (a.eq(math.inf) | b.eq(math.inf)).select(math.inf, length)


FUNCTIONS: dict[str, Callable[..., Val]] = {
    function.__name__: function for function in (sin, cos, tan, atan2, atan, asin, acos, hypot)
}
