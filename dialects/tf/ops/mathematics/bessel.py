"""Bessel functions of orders 0 and 1. They are computed in f64 and rounded once."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import polynomial
from graphkiln.dialects.tf.lowering.gradients import GradientBuilder, by_slope
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.mathematics.series import in_double, integral
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value

_SERIES_BELOW, _TERMS = 4, 17


def _near_zero(b: TfBuilder, x: Value, order: int, sign: int) -> tuple[Value, Value]:
    """The power series of J (`sign` -1) or I (+1), and the part of Y or K that has a logarithm."""
    terms = np.array([1 / (math.factorial(k) * math.factorial(k + order)) for k in range(_TERMS)])
    digammas = np.cumsum([-np.euler_gamma, *1 / np.arange(1, _TERMS + 1)])
    means, half = (digammas[:_TERMS] + digammas[order:][:_TERMS]) / 2, b.mul(x, 0.5)
    first, other = (polynomial(b, b.mul(b.mul(half, half), sign), c.tolist()) for c in (terms, terms * means))
    first, other = (b.mul(series, half) if order else series for series in (first, other))
    return first, b.sub(b.mul(b.log(half), first), other)


def _hankel(b: TfBuilder, x: Value, order: int, unit: complex, part: Callable[[Array], Array] = np.real) -> Value:
    """The mean of `(1 + unit t^2 / 2x)^(order - 1/2)` under the weight `exp(-t^2) t^(2 order)`, where the series ends.

    The midpoint rule gives it here, at Chebyshev's points of `1/x`. The program has only the polynomial through those.
    """
    squares, points = np.arange(0.05, 7, 0.1) ** 2, chebyshev.chebpts1(_TERMS + 1)
    samples = (1 + unit * np.outer((points + 1) / (4 * _SERIES_BELOW), squares)) ** (order - 0.5)
    means = part(np.average(samples, 1, np.exp(-squares) * squares**order))
    terms = chebyshev.cheb2poly(chebyshev.chebfit(points, means, _TERMS))
    return polynomial(b, b.sub(b.div(2 * _SERIES_BELOW, x), 1), terms.tolist())


@lowers("BesselJ0", order=0, is_second=False)
@lowers("BesselJ1", order=1, is_second=False)
@lowers("BesselY0", order=0, is_second=True)
@lowers("BesselY1", order=1, is_second=True)
@in_double
def bessel_wave(b: TfBuilder, x: Value, *, order: int, is_second: bool) -> Value:
    """`J + iY` is `sqrt(2 / pi x) exp(i (x - order pi/2 - pi/4))` times Hankel's mean of `(1 + i s)^(order - 1/2)`."""
    size = b.abs(x)
    p, q = (_hankel(b, size, order, 1j, part) for part in (np.real, np.imag))
    sin, cos = b.apply(scalars.SIN, size), b.apply(scalars.COS, size)
    cos, sin = b.add(cos, sin), b.sub(sin, cos)
    for _ in range(order + is_second):  # a quarter of a turn back
        cos, sin = sin, b.neg(cos)
    far = b.div(b.sub(b.mul(p, cos), b.mul(q, sin)), b.sqrt(b.mul(size, math.pi)))
    near, logarithmic = _near_zero(b, size, order, -1)
    if is_second:
        near = b.mul(b.sub(logarithmic, b.div(1, size)) if order else logarithmic, 2 / math.pi)
        return b.select(b.le(x, 0), -np.inf, b.select(b.lt(x, _SERIES_BELOW), near, far))
    value = b.select(b.lt(size, _SERIES_BELOW), near, far)
    return b.select(b.lt(x, 0), b.neg(value), value) if order else value


by_slope("BesselJ0", lambda b, x, y: b.neg(b.node("BesselJ1", x)))
by_slope("BesselJ1", lambda b, x, y: b.select(b.eq(x, 0), 0.5, b.sub(b.node("BesselJ0", x), b.div_no_nan(y, x))))
by_slope("BesselY0", lambda b, x, y: b.neg(b.node("BesselY1", x)))
by_slope("BesselY1", lambda b, x, y: b.sub(b.node("BesselY0", x), b.div(y, x)))


@lowers("BesselK0e", order=0, scaled=True)
@lowers("BesselK1e", order=1, scaled=True)
@lowers("BesselK0", order=0, scaled=False)
@lowers("BesselK1", order=1, scaled=False)
@in_double
def bessel_k(b: TfBuilder, x: Value, *, order: int, scaled: bool) -> Value:
    """`sqrt(pi / 2x) exp(-x)` times Hankel's mean of `(1 + s)^(order - 1/2)`."""
    far, logarithmic = b.mul(_hankel(b, x, order, 1), b.sqrt(b.div(math.pi / 2, x))), _near_zero(b, x, order, 1)[1]
    near = b.add(logarithmic, b.div(1, x)) if order else b.neg(logarithmic)
    near, far = (b.mul(near, b.exp(x)), far) if scaled else (near, b.mul(far, b.exp(b.neg(x))))
    return b.select(b.le(x, 0), np.inf, b.select(b.lt(x, _SERIES_BELOW), near, far))


by_slope("BesselK0", lambda b, x, y: b.neg(b.node("BesselK1", x)))
by_slope("BesselK0e", lambda b, x, y: b.sub(y, b.node("BesselK1e", x)))
by_slope("BesselK1", lambda b, x, y: b.neg(b.add(b.node("BesselK0", x), b.div(y, x))))
by_slope("BesselK1e", lambda b, x, y: b.sub(b.sub(y, b.div(y, x)), b.node("BesselK0e", x)))


@lowers("BesselI0e", order=0, scaled=True)
@lowers("BesselI1e", order=1, scaled=True)
@lowers("BesselI0", order=0, scaled=False)
@lowers("BesselI1", order=1, scaled=False)
@in_double
def bessel_i(b: TfBuilder, x: Value, *, order: int, scaled: bool) -> Value:
    """`I_n(x) = x^n / pi * integral of exp(x cos t) sin(t)^(2n) over [0, pi]`; for large `x`, the asymptotic series."""
    size, angles = b.abs(x), (np.arange(32) + 0.5) * np.pi / 32
    near = integral(b, size, np.cos(angles) - 1, np.sin(angles) ** (2 * order) / len(angles), b.exp)
    coefficients = np.cumprod([1, *(((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, 14))])
    far = b.div(polynomial(b, b.div(1, size), coefficients.tolist()), b.sqrt(b.mul(size, 2 * math.pi)))
    value = b.select(b.lt(size, 40), b.mul(near, size) if order else near, far)
    value = b.select(b.lt(x, 0), b.neg(value), value) if order else value
    return value if scaled else b.mul(value, b.exp(size))


def _bessel_i1_slope(b: GradientBuilder, x: Value, y: Value, *, scaled: bool) -> Value:
    is_tiny = b.lt(b.abs(x), 1e-7)
    slope = b.sub(b.node("BesselI0e" if scaled else "BesselI0", x), b.div(y, b.select(is_tiny, 1, x)))
    return b.select(is_tiny, 0.5, b.sub(slope, b.mul(b.node("Sign", x), y)) if scaled else slope)


by_slope("BesselI0", lambda b, x, y: b.node("BesselI1", x))
by_slope("BesselI0e", lambda b, x, y: b.sub(b.node("BesselI1e", x), b.mul(b.node("Sign", x), y)))
by_slope("BesselI1", lambda b, x, y: _bessel_i1_slope(b, x, y, scaled=False))
by_slope("BesselI1e", lambda b, x, y: _bessel_i1_slope(b, x, y, scaled=True))
