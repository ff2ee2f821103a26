"""What the f64 functions are built from."""

from __future__ import annotations

import math
from collections.abc import Iterable
from fractions import Fraction

from graphkiln.backends.llvm.values import Operand, Val

FRACTION_BITS = 52
EXPONENT_BIAS = 1023


def fma(a: Val, b: Operand, c: Operand) -> Val:
    """Always with one rounding, which the error terms below depend on."""
    return a.intrinsic("fma", b, c)


def series(x: Val, coefficients: Iterable[float]) -> Val:
    """The lowest power comes first."""
    *lower, highest = coefficients
    result = x.like(highest)
    for coefficient in reversed(lower):
        result = fma(result, x, coefficient)
    return result


def call(name: str, *operands: Val) -> Val:
    """Another of these functions, without a second copy of its code."""
    return operands[0].f.call(name, "double", *operands)


def with_sign(size: Val, sign: Val) -> Val:
    return size.intrinsic("copysign", sign)


def is_finite(x: Val) -> Val:
    return abs(x) < math.inf


def power_of_two(exponent: Val) -> Val:
    return ((exponent + EXPONENT_BIAS) << FRACTION_BITS).bitcast("double")


def exact_sum(a: Val, b: Val) -> tuple[Val, Val]:
    """The rounded sum, and what the rounding lost."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def in_parts(number: Fraction, count: int) -> list[float]:
    """Doubles, from the largest down, whose sum is the number."""
    parts: list[float] = []
    for _ in range(count):
        parts.append(float(number - sum(map(Fraction, parts))))
    return parts


def arctangent_of_inverse(n: int, bits: int, *, hyperbolic: bool = False) -> Fraction:
    """`atan(1 / n)` or `atanh(1 / n)`, to about so many bits."""
    terms = (
        (1 if hyperbolic else -1) ** k * ((1 << bits) // (n ** (2 * k + 1) * (2 * k + 1))) for k in range(bits // 3)
    )
    return Fraction(sum(terms), 1 << bits)
