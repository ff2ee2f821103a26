"""What special functions are made of: series, continued fractions and quadrature, all in f64."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from graphkiln.dialects.prim.idioms import expanded
from graphkiln.dialects.tf.lowering.registry import TfBuilder
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.types import F64

EPSILON = 2.0**-52
_TINY = 1e-300
_MOST_TERMS = 20_000


def in_double(function: Callable[..., Value]) -> Callable[..., Value]:
    @functools.wraps(function)
    def lowering(b: TfBuilder, *operands: Value, **options: object) -> Value:
        wide = b.broadcast_all([b.cast(operand, F64) for operand in operands])
        return b.cast(function(b, *wide, **options), operands[0].dtype)

    return lowering


def converge(b: TfBuilder, pending: Value, state: Sequence[Value], step: Callable[..., Sequence[Value]]) -> list[Value]:
    """Run `step(n, *state)` for n = 1, 2, ... on the pending elements. It gives which still are, then their state."""

    def has_more(carried: list[Value]) -> Value:
        return b.and_(b.le(carried[0], _MOST_TERMS), b.reduce(carried[1], range(pending.rank), "or"))

    def advance(carried: list[Value]) -> list[Value]:
        n, active, *old = carried
        goes_on, *new = step(n, *old)
        return [b.add(n, 1), b.and_(active, goes_on), *(b.select(active, *pair) for pair in zip(new, old))]

    start = [b.constant(1, F64), pending, *(b.broadcast(x, pending.shape) for x in state)]
    return b.while_loop(start, has_more, advance)[2:]


def continued_fraction(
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
        return [b.gt(b.abs(b.sub(change, 1)), 2 * EPSILON), b.mul(value, change), c, d]

    return converge(b, pending, [nonzero(first), nonzero(first), b.constant(0, F64)], step)[0]


def gauss_rule(count: int) -> tuple[Array, Array]:
    """The nodes and weights of Gauss-Legendre quadrature on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def integral(b: TfBuilder, x: Value, factors: Array, weights: Array, integrand: Callable[[Value], Value]) -> Value:
    """The weighted sum of `integrand(factor * x)`."""
    samples = integrand(b.mul(expanded(b, x, 0), b.constant(factors.reshape(-1, *[1] * x.rank))))
    return b.reduce(b.mul(samples, b.constant(weights.reshape(-1, *[1] * x.rank))), [0])
