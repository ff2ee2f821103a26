"""Exponentials, logarithms, powers and hyperbolic functions."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable

import numpy as np

from graphkiln.backends.llvm import elementary
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.ptx.libm import tools
from graphkiln.backends.ptx.libm.tools import FRACTION_BITS, call, exact_sum, fma, is_finite, series, with_sign

_LN2, _LN2_REST = tools.in_parts(2 * tools.arctangent_of_inverse(3, 160, hyperbolic=True), 2)
_EXP_TAIL = [1 / math.factorial(k) for k in range(2, 15)]
_BEYOND_RANGE = 800.0
_NO_CANCELLATION = 22.0
"""Beyond it, `exp(-x)` is lost beside `exp(x)`."""
_HUGE = 1e9


def _reduce(x: Val, rest: Val) -> tuple[Val, Val, Val]:
    """`n`, `r` and a small `tail` for which `exp(x + rest) = 2**n * (1 + r + tail)`."""
    n = (x * (1 / _LN2)).intrinsic("rint")
    r, low = exact_sum(fma(n, -_LN2, x), fma(n, -_LN2_REST, rest))
    return x.eq(x).select(n, 0.0).convert("fptosi", "i64"), r, fma(series(r, _EXP_TAIL), r * r, fma(low, r, low))


def _exp_of_sum(x: Val, rest: Val, doublings: int = 0) -> Val:
    n, r, tail = _reduce(x.max(-_BEYOND_RANGE).min(_BEYOND_RANGE), (abs(x) < _BEYOND_RANGE).select(rest, 0.0))
    head = r + 1.0
    half = n.binary("ashr", 1)  # in two steps, since 2**n alone can overflow when the result does not
    return (head + ((1.0 - head) + r + tail)) * tools.power_of_two(half) * tools.power_of_two(n - half + doublings)


def exp(x: Val) -> Val:
    return _exp_of_sum(x, x.like(0.0))


def expm1(x: Val) -> Val:
    n, r, tail = _reduce(x.max(-2 * _NO_CANCELLATION).min(2 * _NO_CANCELLATION), x.like(0.0))
    scale = tools.power_of_two(n)
    near = with_sign(fma(tail, scale, fma(r, scale, scale - 1.0)), x)
    return (x > 2 * _NO_CANCELLATION).select(call("exp", x), near)


def _log_in_parts(x: Val) -> tuple[Val, Val]:
    """For a positive, finite `x`: `log(x)` and a correction. With `s = (m - 1) / (m + 1)`, `log(m) = 2 atanh(s)`."""
    is_tiny = x < sys.float_info.min
    root_half = int(np.float64(math.sqrt(0.5)).view(np.int64))
    bits = is_tiny.select(x * 2.0**64, x).bitcast("i64") - root_half
    exponent = (bits.binary("ashr", FRACTION_BITS) - is_tiny.select(64, 0)).convert("sitofp", "double")
    f = ((bits & ((1 << FRACTION_BITS) - 1)) + root_half).bitcast("double") - 1.0
    inverse = 1.0 / (f + 2.0)
    s = f * inverse
    s_rest = fma(-s, f, fma(s, -2.0, f)) * inverse
    square = s * s
    tail = fma(series(square, [2 / (2 * k + 1) for k in range(1, 13)]), square * s, fma(s_rest, square, s_rest) * 2.0)
    whole = exponent * _LN2
    head, lost = exact_sum(whole, s * 2.0)
    return exact_sum(head, lost + (fma(exponent, _LN2_REST, fma(exponent, _LN2, -whole)) + tail))


def log(x: Val) -> Val:
    special = (x < 0.0).select(x.like(math.nan), x.eq(0.0).select(-math.inf, x))
    return ((x > 0.0) & is_finite(x)).select(_log_in_parts(x)[0], special)


def log1p(x: Val) -> Val:
    return elementary.log1p(x, lambda u: call("log", u))


def power(x: Val, y: Val) -> Val:
    size = abs(x)
    head, rest = _log_in_parts(size)
    head = size.eq(0.0).select(-math.inf, is_finite(size).select(head, size))
    product = y * head
    result = size.eq(1.0).select(1.0, _exp_of_sum(product, fma(y, rest, fma(y, head, -product))))
    is_whole = y.intrinsic("floor").eq(y)
    is_odd = is_whole & (y * 0.5).intrinsic("floor").ne(y * 0.5)
    has_no_root = (x < 0.0) & is_finite(x) & ~is_whole
    return y.eq(0.0).select(1.0, has_no_root.select(math.nan, is_odd.select(with_sign(result, x), result)))


def sinh(x: Val) -> Val:
    size = abs(x)
    grown = call("expm1", size)
    near = (grown + grown / (grown + 1.0)) * 0.5
    return with_sign((size < _NO_CANCELLATION).select(near, _exp_of_sum(size, x.like(0.0), -1)), x)


def cosh(x: Val) -> Val:
    half = _exp_of_sum(abs(x), x.like(0.0), -1)
    return half + 0.25 / half


def tanh(x: Val) -> Val:
    grown = call("expm1", abs(x).min(_NO_CANCELLATION) * 2.0)
    return with_sign(grown / (grown + 2.0), x)


def asinh(x: Val) -> Val:
    size, square = abs(x), x * x
    is_huge = size > _HUGE
    above_one = is_huge.select(size - 1.0, size + square / ((square + 1.0).intrinsic("sqrt") + 1.0))
    return with_sign(call("log1p", above_one) + is_huge.select(x.like(_LN2), 0.0), x)


def acosh(x: Val) -> Val:
    excess, is_huge = x - 1.0, x > _HUGE
    above_one = is_huge.select(excess, excess + (excess * (x + 1.0)).intrinsic("sqrt"))
    return (x < 1.0).select(math.nan, call("log1p", above_one) + is_huge.select(x.like(_LN2), 0.0))


def atanh(x: Val) -> Val:
    size = abs(x)
    return with_sign(call("log1p", size * 2.0 / (1.0 - size)) * 0.5, x)


FUNCTIONS: dict[str, Callable[..., Val]] = {
    "pow": power,
    **{function.__name__: function for function in (exp, expm1, log, log1p, sinh, cosh, tanh, asinh, acosh, atanh)},
}
