"""Elementary functions on f32 vectors, accurate to a few units in the last place.

LLVM turns a vector `exp` into one libm call for each lane, and a GPU has no libm, so these are plain arithmetic.
Each polynomial interpolates its function at Chebyshev points, which is within a bit of the best fit.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from graphkiln.backends.llvm.values import Val

EXP_UNDERFLOW = -88.0  # from here down the exponent is -127, whose power of two reads as 0
_LN2_HIGH = 0.693359375  # has few enough bits that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves the nearest integer in the low bits, biased as an exponent is
_HALF_LN2 = math.log(2) / 2
_TANH_SATURATES = 10.0
_ERF_SERIES_LIMIT = 0.9
_ERFC_UNDERFLOW = 9.5


@functools.cache
def fit(function: Callable[[float], float], low: float, high: float, degree: int) -> tuple[float, ...]:
    """Coefficients, the highest power first."""
    nodes = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))
    return tuple(np.linalg.solve(np.vander(nodes), [function(node) for node in nodes]).tolist())


def polynomial(x: Val, coefficients: tuple[float, ...]) -> Val:
    result = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        result = result.fma(x, coefficient)
    return result


def _exp_tail(r: float) -> float:
    return sum(r**k / math.factorial(k + 2) for k in range(16))


def _expm1_near_zero(r: Val) -> Val:
    return polynomial(r, fit(_exp_tail, -_HALF_LN2, _HALF_LN2, 4)).fma(r * r, r)


def _nearest(x: Val, scale: float) -> tuple[Val, Val]:
    """The whole number `n` nearest to `x * scale`, and `n + 127` in the low bits of an integer."""
    shifted = x.fma(scale, _ROUNDER)
    return shifted - _ROUNDER, shifted.bitcast("i32")


def _reduce_exp(x: Val, sign: int = 1) -> tuple[Val, Val]:
    """`m`, and the biased exponent of the power of two that makes it `exp(sign * x)`."""
    n, exponent = _nearest(x, sign / math.log(2))
    r = n.fma(-sign * _LN2_LOW, n.fma(-sign * _LN2_HIGH, x))
    series = (*fit(_exp_tail, -_HALF_LN2, _HALF_LN2, 4), 1.0, 1.0)  # of degree 6
    return polynomial(r, tuple(term * sign**k for k, term in enumerate(series))), exponent


def _power_of_two(exponent: Val) -> Val:
    return (exponent << 23).bitcast("float")


def exp(x: Val) -> Val:
    mantissa, exponent = _reduce_exp(x.max(-104.0).min(89.0))
    half = (exponent + 127) >> 1  # in two steps, since the power alone can overflow when the result does not
    return mantissa * _power_of_two(half) * _power_of_two(exponent + 127 - half)


def exp_nonpositive(x: Val) -> Val:
    mantissa, exponent = _reduce_exp(x.max(EXP_UNDERFLOW))
    return mantissa * _power_of_two(exponent)


def expm1(x: Val) -> Val:
    near = _expm1_near_zero(x).intrinsic("copysign", x)
    return (abs(x) < _HALF_LN2).select(near, exp(x) - 1.0)


def _log_tail(f: float) -> float:
    return sum((-f) ** k / (k + 3) for k in range(64))


def log(x: Val) -> Val:
    root_half = int(np.float32(math.sqrt(0.5)).view(np.int32))
    bits = x.bitcast("i32") - root_half
    exponent = bits.binary("ashr", 23).convert("sitofp", "float")
    f = ((bits & 0x7FFFFF) + root_half).bitcast("float") - 1.0
    tail = polynomial(f, (*fit(_log_tail, math.sqrt(0.5) - 1, math.sqrt(2) - 1, 8), -0.5))
    result = exponent.fma(_LN2_HIGH, tail.fma(f * f, exponent * _LN2_LOW) + f)
    special = (x < 0.0).select(x.like(math.nan), x.eq(0.0).select(-math.inf, x))
    return ((x > 0.0) & (x < math.inf)).select(result, special)


def log1p(x: Val, log: Callable[[Val], Val] = log) -> Val:
    # The quotient undoes the rounding of 1 + x.
    u = x + 1.0
    return (u.eq(1.0) | x.eq(math.inf)).select(x, log(u) * (x / (u - 1.0)))


def sigmoid(x: Val) -> Val:
    mantissa, exponent = _reduce_exp(x.max(-89.0).min(-EXP_UNDERFLOW), -1)  # at -89 the power is infinite
    return x.f.reciprocal(mantissa.fma(_power_of_two(exponent), 1.0))


def _expm1_slope(half: float) -> float:
    return 2 + 4 * half * _exp_tail(2 * half)


def tanh(x: Val) -> Val:
    """`e / (e + 2)`, for `e = expm1(2 * abs(x))`."""
    size = abs(x).min(_TANH_SATURATES)
    n, exponent = _nearest(size, 1 / _HALF_LN2)
    r, power = n.fma(-_HALF_LN2, size), _power_of_two(exponent)
    e = (polynomial(r, fit(_expm1_slope, -_HALF_LN2 / 2, _HALF_LN2 / 2, 5)) * r).fma(power, power - 1.0)
    return x.f.quotient(e, e + 2.0).intrinsic("copysign", x)


def _scaled_erfc(u: float) -> float:
    """`erfc(a) * exp(a*a) / t` for `t = 1 - u = 2 / (2 + a)`; it varies slowly over the whole range."""
    a = 2 * u / (1 - u)
    return math.erfc(a) * math.exp(a * a) / (1 - u)


def _erfc_nonnegative(a: Val) -> Val:
    a = a.min(_ERFC_UNDERFLOW)
    t = a.f.quotient(a.like(2.0), a + 2.0)
    scaled = polynomial(1.0 - t, fit(_scaled_erfc, 0.0, _ERFC_UNDERFLOW / (2 + _ERFC_UNDERFLOW), 10)) * t
    square = a * a
    lost = (-a).fma(a, square)  # exp would magnify the rounding of the square
    return scaled.fma(lost, scaled) * exp_nonpositive(-square)


def erfc(x: Val) -> Val:
    upper = _erfc_nonnegative(abs(x))
    return (x < 0.0).select(2.0 - upper, upper)


def _erf_slope(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def erf(x: Val) -> Val:
    near = polynomial(x * x, fit(_erf_slope, 0.0, _ERF_SERIES_LIMIT**2, 6)) * x
    return (abs(x) < _ERF_SERIES_LIMIT).select(near, (1.0 - _erfc_nonnegative(abs(x))).intrinsic("copysign", x))


POLYNOMIAL_FUNCTIONS: dict[str, Callable[[Val], Val]] = {
    function.__name__: function for function in (exp, expm1, log, log1p, sigmoid, tanh, erf, erfc)
}
