"""Special functions, other than Bessel's. They are computed in f64 and rounded once."""

from __future__ import annotations

import functools
import math

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import polynomial, real_sign, widened
from graphkiln.dialects.tf.lowering.gradients import Gradient, GradientBuilder, Gradients, by_slope, gradient_of
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.mathematics.elementary import xlogy
from graphkiln.dialects.tf.ops.mathematics.series import (
    EPSILON,
    continued_fraction,
    converge,
    gauss_rule,
    in_double,
    integral,
)
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.types import F64

_ASYMPTOTIC_FROM = 10
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330)
"""B2, B4, ..."""


def _is_pole(b: TfBuilder, x: Value) -> Value:
    return b.and_(b.le(x, 0), b.eq(x, b.floor(x)))


@lowers("Digamma")
@in_double
def digamma(b: TfBuilder, x: Value) -> Value:
    """Reflect to the positive side, climb by `psi(x) = psi(x+1) - 1/x`, then use the asymptotic series."""
    positive = b.select(b.le(x, 0), b.sub(1, x), x)
    climbed = functools.reduce(b.add, (b.div(1, b.add(positive, k)) for k in range(_ASYMPTOTIC_FROM)))
    far = b.add(positive, _ASYMPTOTIC_FROM)
    series = polynomial(b, b.div(1, b.mul(far, far)), [0, *(c / (2 * k) for k, c in enumerate(_BERNOULLI, 1))])
    value = b.sub(b.sub(b.sub(b.log(far), b.div(0.5, far)), series), climbed)
    turn = b.select(b.le(x, 0), b.apply(scalars.TAN, b.mul(b.sub(x, b.apply(scalars.ROUND, x)), math.pi)), 1)
    return b.select(_is_pole(b, x), np.nan, b.select(b.le(x, 0), b.sub(value, b.div(math.pi, turn)), value))


by_slope(
    "Digamma", lambda b, x, y: b.cast(b.node("Polygamma", b.constant(1, widened(b, x).dtype), widened(b, x)), x.dtype)
)


@lowers("Zeta")
@in_double
def zeta(b: TfBuilder, s: Value, q: Value) -> Value:
    """The sum of `(q + k)^-s`: the first terms one by one, and the rest by the Euler-Maclaurin formula."""

    def step(n: Value, total: Value, at: Value) -> list[Value]:
        goes_on = b.or_(b.lt(n, _ASYMPTOTIC_FROM), b.lt(at, _ASYMPTOTIC_FROM))
        return [goes_on, b.add(total, b.apply(scalars.POW, at, b.neg(s))), b.add(at, 1)]

    total, at = converge(b, b.gt(s, 1), [b.constant(0, F64), q], step)
    term = b.apply(scalars.POW, at, b.neg(s))
    rest = b.add(b.div(b.mul(term, at), b.sub(s, 1)), b.mul(term, 0.5))
    term = b.div(b.mul(term, s), at)
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        rest = b.add(rest, b.mul(term, bernoulli / math.factorial(2 * k)))
        term = b.div(b.mul(b.mul(term, b.add(s, 2 * k - 1)), b.add(s, 2 * k)), b.mul(at, at))
    total = b.select(b.or_(b.eq(s, np.inf), b.eq(q, np.inf)), total, b.add(total, rest))
    is_even = b.eq(b.apply(scalars.REM, s, 2), 0)
    total = b.select(_is_pole(b, q), b.select(is_even, np.inf, b.constant(np.nan, F64)), total)
    return b.select(b.eq(s, 1), np.inf, b.select(b.gt(s, 1), total, np.nan))


@gradient_of("Zeta")
def _zeta_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    s, q = g.inputs
    return [None, b.mul(b.mul(g.dy, b.neg(s)), b.node("Zeta", b.add(s, 1), q))]


@lowers("Polygamma")
@in_double
def polygamma(b: TfBuilder, n: Value, x: Value) -> Value:
    size = b.mul(b.exp(b.apply(scalars.LGAMMA, b.add(n, 1))), zeta(b, b.add(n, 1), x))
    value = b.select(b.eq(n, 0), digamma(b, x), b.select(b.eq(b.apply(scalars.REM, n, 2), 0), b.neg(size), size))
    return b.select(b.and_(b.ge(n, 0), b.eq(n, b.floor(n))), value, np.nan)


@gradient_of("Polygamma")
def _polygamma_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    return [None, b.mul(g.dy, b.node("Polygamma", b.add(g.inputs[0], 1), g.inputs[1]))]


@lowers("Igamma", upper=False)
@lowers("Igammac", upper=True)
@in_double
def incomplete_gamma(b: TfBuilder, a: Value, x: Value, *, upper: bool) -> Value:
    """A series gives the lower part for small `x`, and a continued fraction the upper part for large."""
    valid, is_large = b.and_(b.gt(a, 0), b.ge(x, 0)), b.and_(b.gt(x, 1), b.gt(x, a))
    scale = b.exp(b.sub(b.sub(b.mul(a, b.log(x)), x), b.apply(scalars.LGAMMA, a)))
    scale = b.select(b.eq(a, np.inf), 0, scale)

    def step(n: Value, total: Value, term: Value) -> list[Value]:
        term = b.mul(term, b.div(x, b.add(a, n)))
        return [b.gt(term, b.mul(total, EPSILON)), b.add(total, term), term]

    def terms(n: Value) -> tuple[Value, Value]:
        return b.mul(n, b.sub(a, n)), b.add(b.sub(x, a), b.add(b.mul(n, 2), 1))

    series = converge(b, b.and_(valid, b.not_(is_large)), [b.constant(1, F64)] * 2, step)[0]
    below = b.div(b.mul(scale, series), a)
    above = b.div(scale, continued_fraction(b, b.and_(valid, is_large), b.add(b.sub(x, a), 1), terms))
    above = b.select(b.eq(x, np.inf), 0, above)
    value = b.select(is_large, above, b.sub(1, below)) if upper else b.select(is_large, b.sub(1, above), below)
    value = b.select(valid, value, np.nan)
    return value if upper else b.select(b.eq(x, 0), 0, value)


@lowers("RandomGammaGrad")
@in_double
def gamma_quantile_slope(b: TfBuilder, a: Value, x: Value) -> Value:
    """How `x` must move with `a` to keep its quantile. It differentiates the two forms above term by term."""
    valid, is_large = b.and_(b.gt(a, 0), b.gt(x, 0)), b.and_(b.gt(x, 1), b.gt(x, a))
    gap = b.select(is_large, b.add(b.sub(x, a), 1), 1e6)  # an unused pole would spoil the next derivative

    def add_term(n: Value, total: Value, size: Value, term: Value, slope: Value) -> list[Value]:
        term, slope = b.mul(term, b.div(x, b.add(a, n))), b.sub(slope, b.div(1, b.add(a, n)))
        return [b.gt(term, b.mul(size, EPSILON)), b.add(total, b.mul(term, slope)), b.add(size, term), term, slope]

    def deepen(n: Value, value: Value, slope: Value, *pairs: Value) -> list[Value]:
        """Lentz's `c` and `1 / d` follow one rule. Each comes with the slope of its logarithm."""
        following = []
        for old, old_slope in zip(pairs[::2], pairs[1::2]):
            new = b.add(b.add(gap, b.mul(n, 2)), b.div(b.mul(n, b.sub(a, n)), old))
            following += [new, b.div(b.sub(b.div(b.mul(n, b.sub(1, b.mul(b.sub(a, n), old_slope))), old), 1), new)]
        change, turn = b.div(*following[::2]), b.sub(*following[1::2])
        goes_on = b.gt(b.add(b.abs(b.sub(change, 1)), b.abs(turn)), 4 * EPSILON)
        return [goes_on, b.mul(value, change), b.add(slope, turn), *following]

    log_slope, one = b.sub(b.log(x), digamma(b, b.add(a, 1))), b.constant(1, F64)
    below = converge(b, b.and_(valid, b.not_(is_large)), [log_slope, one, one, log_slope], add_term)[0]
    start = [*[gap, b.div(-1, gap)] * 2, b.constant(1e100, F64), b.constant(0, F64)]
    fraction, slope, *_ = converge(b, b.and_(valid, is_large), start, deepen)
    above = b.div(b.sub(b.add(log_slope, b.div(1, a)), slope), fraction)
    return b.select(b.eq(x, 0), 0, b.select(valid, b.mul(x, b.select(is_large, above, b.div(below, b.neg(a)))), np.nan))


def _gamma_density(b: TfBuilder, a: Value, x: Value) -> Value:
    return b.exp(b.sub(b.sub(xlogy(b, b.sub(a, 1), x, scalar=scalars.LOG), x), b.apply(scalars.LGAMMA, a)))


@lowers("IgammaGradA")
@in_double
def incomplete_gamma_slope(b: TfBuilder, a: Value, x: Value) -> Value:
    is_flat = b.or_(b.eq(x, 0), b.eq(x, math.inf))
    x = b.select(is_flat, 1, x)
    return b.select(is_flat, 0, b.neg(b.mul(gamma_quantile_slope(b, a, x), _gamma_density(b, a, x))))


def gamma_slopes(b: GradientBuilder, a: Value, x: Value) -> tuple[Value, Value]:
    """Those of the lower incomplete gamma function, in f64."""
    a, x = b.broadcast_all([b.cast(value, F64) for value in (a, x)])
    return incomplete_gamma_slope(b, a, x), _gamma_density(b, a, x)


@gradient_of("Igamma")
def _igamma_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    return [b.mul(g.dy, b.cast(slope, g.dy.dtype)) for slope in gamma_slopes(b, *g.inputs)]


@gradient_of("Igammac")
def _igammac_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    return _igamma_gradient(b, g._replace(dys=[b.neg(g.dy)]))


@lowers("Betainc")
@in_double
def incomplete_beta(b: TfBuilder, p: Value, q: Value, x: Value) -> Value:
    """The continued fraction converges quickly below the mean; above it, `I(x; p, q) = 1 - I(1 - x; q, p)`."""
    valid = b.and_(b.and_(b.gt(p, 0), b.gt(q, 0)), b.and_(b.ge(x, 0), b.le(x, 1)))
    is_undefined = b.or_(b.or_(b.lt(p, 0), b.lt(q, 0)), b.or_(b.lt(x, 0), b.gt(x, 1)))
    is_undefined = b.or_(is_undefined, b.and_(b.eq(p, 0), b.eq(q, 0)))
    limits = [(b.eq(x, 1), 1), (b.eq(x, 0), 0), (b.eq(q, 0), 0), (b.eq(p, 0), 1), (is_undefined, np.nan)]
    both = b.add(p, q)
    log_beta = b.sub(b.add(b.apply(scalars.LGAMMA, p), b.apply(scalars.LGAMMA, q)), b.apply(scalars.LGAMMA, both))
    scale = b.exp(b.sub(b.add(b.mul(p, b.log(x)), b.mul(q, b.apply(scalars.LOG1P, b.neg(x)))), log_beta))
    swaps = b.gt(x, b.div(b.add(p, 1), b.add(both, 2)))
    p, q, x = b.select(swaps, q, p), b.select(swaps, p, q), b.select(swaps, b.sub(1, x), x)

    def terms(n: Value) -> tuple[Value, Value]:
        m = b.floor(b.mul(n, 0.5))
        odd, even = b.neg(b.mul(b.add(p, m), b.add(both, m))), b.mul(m, b.sub(q, m))
        numerator = b.mul(b.select(b.eq(b.mul(m, 2), n), even, odd), x)
        return b.div(numerator, b.mul(b.add(p, b.sub(n, 1)), b.add(p, n))), b.constant(1, F64)

    value = b.div(scale, b.mul(p, continued_fraction(b, valid, b.constant(1, F64), terms)))
    value = b.select(swaps, b.sub(1, value), value)
    for holds, limit in limits:  # the last that holds decides
        value = b.select(holds, limit, value)
    return value


@gradient_of("Betainc")
def _incomplete_beta_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    p, q, x = g.inputs
    log_beta = b.sub(b.add(b.node("Lgamma", p), b.node("Lgamma", q)), b.node("Lgamma", b.add(p, q)))
    log_density = b.add(b.node("Xlog1py", b.sub(q, 1), b.neg(x)), b.node("Xlogy", b.sub(p, 1), x))
    return [None, None, b.mul(g.dy, b.exp(b.sub(log_density, log_beta)))]


def _inverse_erf(b: TfBuilder, y: Value, tail: Value) -> Value:
    """The `x` with `erf(x) = y`, given `tail = 1 - |y|` without rounding: Winitzki's estimate, then Halley's method."""
    size, shape = b.abs(y), 0.147
    log = b.select(b.lt(size, 0.5), b.apply(scalars.LOG1P, b.neg(b.mul(y, y))), b.log(b.mul(tail, b.add(size, 1))))
    middle = b.add(b.mul(log, 0.5), 2 / (math.pi * shape))
    x = b.sqrt(b.max(b.sub(b.sqrt(b.sub(b.mul(middle, middle), b.div(log, shape))), middle), 0))
    for _ in range(4):
        miss = b.select(b.lt(size, 0.5), b.sub(b.apply(scalars.ERF, x), size), b.sub(tail, b.apply(scalars.ERFC, x)))
        ratio = b.mul(b.mul(miss, b.exp(b.mul(x, x))), math.sqrt(math.pi) / 2)
        x = b.sub(x, b.div(ratio, b.add(b.mul(x, ratio), 1)))
    x = b.select(b.eq(tail, 0), np.inf, x)
    return b.select(b.lt(y, 0), b.neg(x), x)


@lowers("Erfinv")
@in_double
def erfinv(b: TfBuilder, y: Value) -> Value:
    return _inverse_erf(b, y, b.sub(1, b.abs(y)))


by_slope("Erfinv", lambda b, x, y: b.mul(b.exp(b.mul(y, y)), math.sqrt(math.pi) / 2))


@lowers("Ndtri")
@in_double
def ndtri(b: TfBuilder, p: Value) -> Value:
    return b.mul(_inverse_erf(b, b.sub(b.mul(p, 2), 1), b.mul(b.min(p, b.sub(1, p)), 2)), math.sqrt(2))


by_slope("Ndtri", lambda b, x, y: b.mul(b.exp(b.mul(b.mul(y, y), 0.5)), math.sqrt(2 * math.pi)))


def _double_factorials(count: int) -> Array:
    """1, 1, 3, 15, ...: the terms of the asymptotic series of integrals of `exp(c t^2)`."""
    return np.cumprod([1.0, *range(1, 2 * count - 1, 2)])


@lowers("Dawsn")
@in_double
def dawson(b: TfBuilder, x: Value) -> Value:
    """`x` times the integral of `exp(x^2 (t^2 - 1))` over [0, 1]."""
    square, (nodes, weights) = b.mul(x, x), gauss_rule(32)
    far = b.div(polynomial(b, b.div(0.5, square), _double_factorials(24).tolist()), b.mul(x, 2))
    return b.select(b.lt(square, 42), b.mul(x, integral(b, square, nodes**2 - 1, weights, b.exp)), far)


by_slope("Dawsn", lambda b, x, y: b.sub(1, b.mul(b.mul(x, y), 2)))


@lowers("Expint")
@in_double
def exponential_integral(b: TfBuilder, x: Value) -> Value:
    """Euler's constant, `log x`, and the integral of `expm1(x t) / t` over [0, 1]."""
    nodes, weights = gauss_rule(32)
    near = integral(b, x, nodes, weights / nodes, functools.partial(b.apply, scalars.EXPM1))
    far = b.mul(b.div(b.exp(x), x), polynomial(b, b.div(1, x), [math.factorial(k) for k in range(16)]))
    return b.select(b.lt(x, 80), b.add(b.add(b.log(x), np.euler_gamma), near), far)


by_slope("Expint", lambda b, x, y: b.div(b.exp(x), x))


@lowers("FresnelCos", wave=scalars.COS)
@lowers("FresnelSin", wave=scalars.SIN)
@in_double
def fresnel(b: TfBuilder, x: Value, *, wave: scalars.Scalar) -> Value:
    """`x` times the integral of `wave(pi/2 x^2 t^2)` over [0, 1]. Far out, it spirals in on 1/2."""
    angle, (nodes, weights) = b.mul(b.mul(x, x), math.pi / 2), gauss_rule(40)
    near = b.mul(x, integral(b, angle, nodes**2, weights, functools.partial(b.apply, wave)))
    small, terms = b.div(0.5, angle), _double_factorials(24)
    even, odd = (polynomial(b, b.neg(b.mul(small, small)), terms[i::2].tolist()) for i in range(2))
    sin, cos = b.apply(scalars.SIN, angle), b.apply(scalars.COS, angle)
    ahead, behind = (sin, cos) if wave is scalars.COS else (b.neg(cos), sin)
    spiral = b.div(b.sub(b.mul(even, ahead), b.mul(b.mul(odd, small), behind)), b.mul(x, math.pi))
    far = b.add(b.mul(real_sign(b, x), 0.5), b.select(b.eq(angle, np.inf), 0, spiral))
    return b.select(b.lt(b.abs(x), 5), near, far)


by_slope("FresnelCos", lambda b, x, y: b.apply(scalars.COS, b.mul(b.mul(x, x), math.pi / 2)))
by_slope("FresnelSin", lambda b, x, y: b.apply(scalars.SIN, b.mul(b.mul(x, x), math.pi / 2)))


@lowers("Spence")
@in_double
def spence(b: TfBuilder, x: Value) -> Value:
    """The dilogarithm of `1 - x`: Bernoulli's series in `-log x`, after `x -> 1/x` and `x -> 1 - x` bring it near 1."""
    log, unit = b.log(x), b.select(b.gt(x, 1), b.div(1, x), x)
    is_small = b.lt(unit, 0.5)
    u = b.select(is_small, b.neg(b.apply(scalars.LOG1P, b.neg(unit))), b.abs(log))
    terms = [1, *(c / math.factorial(2 * k + 1) for k, c in enumerate(_BERNOULLI, 1))]
    value = b.mul(u, b.sub(polynomial(b, b.mul(u, u), terms), b.mul(u, 0.25)))
    product = b.select(b.eq(u, 0), 0, b.mul(b.abs(log), u))
    value = b.select(is_small, b.sub(b.sub(math.pi**2 / 6, product), value), value)
    return b.select(b.gt(x, 1), b.sub(b.mul(b.mul(log, log), -0.5), value), value)


by_slope("Spence", lambda b, x, y: b.select(b.eq(x, 1), -1, b.div(b.log(x), b.sub(1, x))))
