"""The error function, the logarithm of the gamma function, and the remainder."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from decimal import Decimal

import numpy as np

from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.ptx.libm.tools import FRACTION_BITS, call, fma, is_finite, series, with_sign

_ERFC_UNDERFLOW = 26.5
_ERFC_PIVOT = 3.0
_LEAST_RATIO = _ERFC_PIVOT / (_ERFC_PIVOT + _ERFC_UNDERFLOW)
_STIRLING_FROM = 12.0
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_BITS_IN_A_STEP = 11


@functools.cache
def _erfc_coefficients() -> list[float]:
    """Chebyshev's for `erfc(a) * exp(a*a) / t`, where `t = pivot / (pivot + a)`; it varies slowly over the range."""

    def scaled(u: float) -> float:
        t = (u * (1 - _LEAST_RATIO) + 1 + _LEAST_RATIO) / 2
        a = _ERFC_PIVOT / t - _ERFC_PIVOT
        return float(Decimal(math.erfc(a)) * (Decimal(a) ** 2).exp()) / t

    # Many more points than terms, to average out the rounding of the samples.
    count = 400
    angles = [math.pi * (i + 0.5) / count for i in range(count)]
    samples = [scaled(math.cos(angle)) for angle in angles]

    def projection(k: int) -> float:
        terms = (y * math.cos(math.pi * (k * (2 * i + 1) % (4 * count)) / (2 * count)) for i, y in enumerate(samples))
        return math.fsum(terms) * (2 if k else 1) / count

    return [projection(k) for k in range(24)]


def erfc(x: Val) -> Val:
    a = abs(x).min(2 * _ERFC_UNDERFLOW)
    t = _ERFC_PIVOT / (a + _ERFC_PIVOT)
    u = fma(t, 2 / (1 - _LEAST_RATIO), -(1 + _LEAST_RATIO) / (1 - _LEAST_RATIO))
    first, *others = _erfc_coefficients()
    current = previous = x.like(0.0)
    for coefficient in reversed(others):  # Clenshaw's recurrence
        current, previous = fma(u * 2.0, current, coefficient - previous), current
    scaled, square = fma(u, current, first - previous) * t, a * a
    upper = fma(scaled, fma(-a, a, square), scaled) * call("exp", -square)  # exp would magnify the square's rounding
    return (a < 0.25).select(1.0 - _erf_near_zero(x), (x < 0.0).select(2.0 - upper, upper))


def _erf_near_zero(x: Val) -> Val:
    return x * series(
        x * x, [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(19)]
    )


def erf(x: Val) -> Val:
    return (abs(x) < 1.0).select(_erf_near_zero(x), with_sign(1.0 - call("erfc", abs(x)), x))


def _zeta_less_one(s: int, cut: int = 30) -> float:
    """By the Euler-Maclaurin formula."""
    corrections = (
        b / math.factorial(2 * k) * math.perm(s + 2 * k - 2, 2 * k - 1) * cut ** (1.0 - s - 2 * k)
        for k, b in enumerate(_BERNOULLI, 1)
    )
    return math.fsum(
        [*(n ** -float(s) for n in range(2, cut)), cut ** (1.0 - s) / (s - 1), cut ** -float(s) / 2, *corrections]
    )


def _lgamma_positive(x: Val) -> Val:
    """Stirling's series when it converges. Otherwise the recurrence takes `x` to within a half of 2."""
    whole = x.min(_STIRLING_FROM).intrinsic("rint")
    t = x.min(_STIRLING_FROM) - whole
    near_two = t * series(t, [1 - np.euler_gamma, *((-1) ** k * _zeta_less_one(k) / k for k in range(2, 29))])
    factors = x.like(1.0)
    for step in range(2, int(_STIRLING_FROM)):
        factors = (whole > float(step)).select(factors * (t + float(step)), factors)
    is_large, is_low = x > _STIRLING_FROM, whole < 2.0
    logarithm = call("log", is_large.select(x, is_low.select(whole.eq(0.0).select(fma(x, x, x), x), factors)))
    inverse = 1.0 / x
    tail = inverse * series(inverse * inverse, [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)])
    stirling = fma(x - 0.5, logarithm - 1.0, tail + (math.log(2 * math.pi) - 1) / 2)
    return is_large.select(stirling, is_low.select(near_two - logarithm, near_two + logarithm))


def lgamma(x: Val) -> Val:
    size = abs(x)
    result = Variable(_lgamma_positive(size))
    with x.f.when(x < -(2.0**-60)):
        sine = call("sin", abs(size - size.intrinsic("rint")) * math.pi)
        result.set(call("log", math.pi / (size * sine)) - result.get())
    return size.eq(math.inf).select(size, x.eq(x).select(result.get(), x))


def fmod(x: Val, y: Val) -> Val:
    """Exact: long division of the mantissas, a few bits at a time."""
    f = x.f

    def parts(value: Val) -> tuple[Val, Val]:
        bits = abs(value).bitcast("i64")
        exponent = (bits >> FRACTION_BITS).max(1)
        return bits - ((exponent - 1) << FRACTION_BITS), exponent

    (top, top_exponent), (bottom, exponent) = parts(x), parts(y)
    is_defined = is_finite(x) & (abs(y) > 0.0)
    result = Variable(is_defined.select(x, math.nan))
    with f.when(is_defined & (abs(x) >= abs(y))):
        rest, gap = Variable(top % bottom), top_exponent - exponent
        with f.loop(0, gap, _BITS_IN_A_STEP) as done:
            rest.set((rest.get() << (gap - done).min(_BITS_IN_A_STEP)) % bottom)
        size = (
            rest.get().convert("sitofp", "double") * 2.0**-FRACTION_BITS * (exponent << FRACTION_BITS).bitcast("double")
        )
        result.set(with_sign(size, x))
    return result.get()


FUNCTIONS: dict[str, Callable[..., Val]] = {function.__name__: function for function in (erf, erfc, lgamma, fmod)}
