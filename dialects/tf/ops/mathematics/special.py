"""Special functions, by series and continued fractions. They are computed in f64 and rounded once."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import expanded, widened
from graphkiln.dialects.tf.lowering.gradients import Gradient, GradientBuilder, Gradients, by_slope, gradient_of
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.ir.core import Value
from graphkiln.ir.types import F64

_EPSILON = 2.0**-52
_TINY = 1e-300
_MOST_TERMS = 20_000
_ASYMPTOTIC_FROM = 10
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330)
"""B2, B4, ..."""


def _in_double(function: Callable[..., Value]) -> Callable[..., Value]:
    @functools.wraps(function)
    def lowering(b: TfBuilder, *operands: Value, **options: object) -> Value:
        wide = b.broadcast_all([b.cast(operand, F64) for operand in operands])
        return b.cast(function(b, *wide, **options), operands[0].dtype)

    return lowering


def _converge(
    b: TfBuilder, pending: Value, state: Sequence[Value], step: Callable[..., Sequence[Value]]
) -> list[Value]:
    """Run `step(n, *state)` for n = 1, 2, ... on the pending elements. It gives which still are, then their state."""

    def has_more(carried: list[Value]) -> Value:
        return b.and_(b.le(carried[0], _MOST_TERMS), b.reduce(carried[1], range(pending.rank), "or"))

    def advance(carried: list[Value]) -> list[Value]:
        n, active, *old = carried
        goes_on, *new = step(n, *old)
        return [b.add(n, 1), b.and_(active, goes_on), *(b.select(active, *pair) for pair in zip(new, old))]

    start = [b.constant(1, F64), pending, *(b.broadcast(x, pending.shape) for x in state)]
    return b.while_loop(start, has_more, advance)[2:]


def _continued_fraction(
    b: TfBuilder, pending: Value, first: Value, terms: Callable[[Value], tuple[Value, Value]]
) -> Value:
    """`first + a1 / (b1 + a2 / (b2 + ...))` by Lentz's method, where `terms(n)` is `(an, bn)`."""

    def nonzero(x: Value) -> Value:
        return b.select(b.lt(b.abs(x), _TINY), _TINY, x)

    def step(n: Value, value: Value, c: Value, d: Value) -> list[Value]:
        numerator, denominator = terms(n)
        d = b.div(1, nonzero(b.add(denominator, b.mul(numerator, d))))
        c = nonzero(b.add(denominator, b.div(numerator, c)))
        change = b.mul(c, d)
        return [b.gt(b.abs(b.sub(change, 1)), 2 * _EPSILON), b.mul(value, change), c, d]

    return _converge(b, pending, [nonzero(first), nonzero(first), b.constant(0, F64)], step)[0]


def _polynomial(b: TfBuilder, x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    return functools.reduce(
        lambda total, c: b.add(b.mul(total, x), c), coefficients[-2::-1], b.constant(coefficients[-1], F64)
    )


def _is_pole(b: TfBuilder, x: Value) -> Value:
    return b.and_(b.le(x, 0), b.eq(x, b.floor(x)))


@lowers("Digamma")
@_in_double
def digamma(b: TfBuilder, x: Value) -> Value:
    """Reflect to the positive side, climb by `psi(x) = psi(x+1) - 1/x`, then use the asymptotic series."""
    positive = b.select(b.le(x, 0), b.sub(1, x), x)
    climbed = functools.reduce(b.add, (b.div(1, b.add(positive, k)) for k in range(_ASYMPTOTIC_FROM)))
    far = b.add(positive, _ASYMPTOTIC_FROM)
    series = _polynomial(b, b.div(1, b.mul(far, far)), [0, *(c / (2 * k) for k, c in enumerate(_BERNOULLI, 1))])
    value = b.sub(b.sub(b.sub(b.log(far), b.div(0.5, far)), series), climbed)
    turn = b.apply(scalars.TAN, b.mul(b.sub(x, b.apply(scalars.ROUND, x)), math.pi))
    return b.select(_is_pole(b, x), np.nan, b.select(b.le(x, 0), b.sub(value, b.div(math.pi, turn)), value))


by_slope(
    "Digamma", lambda b, x, y: b.cast(b.node("Polygamma", b.constant(1, widened(b, x).dtype), widened(b, x)), x.dtype)
)


@lowers("Zeta")
@_in_double
def zeta(b: TfBuilder, s: Value, q: Value) -> Value:
    """The sum of `(q + k)^-s`: the first terms one by one, and the rest by the Euler-Maclaurin formula."""

    def step(n: Value, total: Value, at: Value) -> list[Value]:
        goes_on = b.or_(b.lt(n, _ASYMPTOTIC_FROM), b.lt(at, _ASYMPTOTIC_FROM))
        return [goes_on, b.add(total, b.apply(scalars.POW, at, b.neg(s))), b.add(at, 1)]

    total, at = _converge(b, b.gt(s, 1), [b.constant(0, F64), q], step)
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
@_in_double
def polygamma(b: TfBuilder, n: Value, x: Value) -> Value:
    size = b.mul(b.exp(b.apply(scalars.LGAMMA, b.add(n, 1))), zeta(b, b.add(n, 1), x))
    value = b.select(b.eq(n, 0), digamma(b, x), b.select(b.eq(b.apply(scalars.REM, n, 2), 0), b.neg(size), size))
    return b.select(b.and_(b.ge(n, 0), b.eq(n, b.floor(n))), value, np.nan)


@gradient_of("Polygamma")
def _polygamma_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    return [None, b.mul(g.dy, b.node("Polygamma", b.add(g.inputs[0], 1), g.inputs[1]))]


@lowers("Igamma", upper=False)
@lowers("Igammac", upper=True)
@_in_double
def incomplete_gamma(b: TfBuilder, a: Value, x: Value, *, upper: bool) -> Value:
    """A series gives the lower part for small `x`, and a continued fraction the upper part for large."""
    valid, is_large = b.and_(b.gt(a, 0), b.ge(x, 0)), b.and_(b.gt(x, 1), b.gt(x, a))
    scale = b.exp(b.sub(b.sub(b.mul(a, b.log(x)), x), b.apply(scalars.LGAMMA, a)))
    scale = b.select(b.eq(a, np.inf), 0, scale)

    def step(n: Value, total: Value, term: Value) -> list[Value]:
        term = b.mul(term, b.div(x, b.add(a, n)))
        return [b.gt(term, b.mul(total, _EPSILON)), b.add(total, term), term]

    def terms(n: Value) -> tuple[Value, Value]:
        return b.mul(n, b.sub(a, n)), b.add(b.sub(x, a), b.add(b.mul(n, 2), 1))

    series = _converge(b, b.and_(valid, b.not_(is_large)), [b.constant(1, F64)] * 2, step)[0]
    below = b.div(b.mul(scale, series), a)
    above = b.div(scale, _continued_fraction(b, b.and_(valid, is_large), b.add(b.sub(x, a), 1), terms))
    above = b.select(b.eq(x, np.inf), 0, above)
    value = b.select(is_large, above, b.sub(1, below)) if upper else b.select(is_large, b.sub(1, above), below)
    value = b.select(valid, value, np.nan)
    return value if upper else b.select(b.eq(x, 0), 0, value)


def gamma_slopes(b: GradientBuilder, a: Value, x: Value) -> tuple[Value, Value]:
    """Those of the lower incomplete gamma function, in f64. That along `a` has no closed form."""
    a, x = b.broadcast_all([b.cast(value, F64) for value in (a, x)])
    is_flat = b.or_(b.eq(x, 0), b.eq(x, math.inf))
    # For a whole `a` the continued fraction ends before its derivative has, so that is taken just to either side.
    beside = b.mul(expanded(b, a, -1), b.constant([1 - 1e-6, 1 + 1e-6], F64))
    slopes = b.slope(lambda a: incomplete_gamma(b, a, expanded(b, b.select(is_flat, 1, x), -1), upper=False), beside)
    along_a = b.mul(b.reduce(slopes, [a.rank]), 0.5)
    density = b.exp(b.sub(b.sub(b.node("Xlogy", b.sub(a, 1), x), x), b.node("Lgamma", a)))
    return b.select(is_flat, 0, along_a), density


@gradient_of("Igamma")
def _igamma_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    return [b.mul(g.dy, b.cast(slope, g.dy.dtype)) for slope in gamma_slopes(b, *g.inputs)]


@gradient_of("Igammac")
def _igammac_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    return _igamma_gradient(b, g._replace(dys=[b.neg(g.dy)]))


@lowers("Betainc")
@_in_double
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

    value = b.div(scale, b.mul(p, _continued_fraction(b, valid, b.constant(1, F64), terms)))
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
@_in_double
def erfinv(b: TfBuilder, y: Value) -> Value:
    return _inverse_erf(b, y, b.sub(1, b.abs(y)))


by_slope("Erfinv", lambda b, x, y: b.mul(b.exp(b.mul(y, y)), math.sqrt(math.pi) / 2))


@lowers("Ndtri")
@_in_double
def ndtri(b: TfBuilder, p: Value) -> Value:
    return b.mul(_inverse_erf(b, b.sub(b.mul(p, 2), 1), b.mul(b.min(p, b.sub(1, p)), 2)), math.sqrt(2))


by_slope("Ndtri", lambda b, x, y: b.mul(b.exp(b.mul(b.mul(y, y), 0.5)), math.sqrt(2 * math.pi)))


@lowers("BesselI0e", order=0, scaled=True)
@lowers("BesselI1e", order=1, scaled=True)
@lowers("BesselI0", order=0, scaled=False)
@lowers("BesselI1", order=1, scaled=False)
@_in_double
def bessel_i(b: TfBuilder, x: Value, *, order: int, scaled: bool) -> Value:
    """`I_n(x) = x^n / pi * integral of exp(x cos t) sin(t)^(2n) over [0, pi]`; for large `x`, the asymptotic series."""
    size, angles = b.abs(x), (np.arange(32) + 0.5) * np.pi / 32
    samples = b.exp(b.mul(expanded(b, size, -1), b.constant(np.cos(angles) - 1)))
    near = b.reduce(b.mul(samples, b.constant(np.sin(angles) ** (2 * order) / len(angles))), [x.rank])
    coefficients = np.cumprod([1, *(((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, 14))])
    far = b.div(_polynomial(b, b.div(1, size), coefficients.tolist()), b.sqrt(b.mul(size, 2 * math.pi)))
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
