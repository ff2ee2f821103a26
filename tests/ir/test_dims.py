"""Symbolic integers agree with plain ones, and no question about them takes much work."""

import operator
import random

import pytest

from graphkiln.ir import dims
from graphkiln.ir.dims import Symbol


@pytest.fixture
def made(monkeypatch):
    """The polynomials that were built, which is the work done."""
    polynomials, build = [], dims.from_terms
    monkeypatch.setattr(dims, "from_terms", lambda terms: polynomials.append(len(terms)) or build(terms))
    return polynomials


def as_int32(n):
    return (n + 2**31) % 2**32 - 2**31


OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dims.minimum, min),
    (dims.maximum, max),
    (lambda a, b: dims.floordiv(a, dims.maximum(b, 1)), lambda a, b: a // max(b, 1)),
    (lambda a, b: dims.wrap(a * 1103515245 + b, 32), lambda a, b: as_int32(a * 1103515245 + b)),
]


@pytest.mark.parametrize("seed", range(40))
def test_expressions_and_what_is_known_of_them_hold_for_numbers(seed):
    rng = random.Random(seed)
    values = {Symbol(): rng.choice([0, 1, 2, 7, 100, 70_000]) for _ in range(3)}
    pairs = [*values.items(), (1, 1), (-3, -3), (100, 100)]
    for _ in range(12):
        (a, m), (b, n) = rng.choices([pair for pair in pairs if not dims.is_intricate(pair[0])], k=2)
        symbolic, plain = rng.choice(OPERATIONS)
        pairs.append((symbolic(a, b), plain(m, n)))
    for a, m in pairs:
        assert dims.substitute(a, dict(values)) == m
        assert all(m <= n for b, n in pairs if dims.known_le(a, b))


def test_a_short_sum_of_minima_is_known_to_be_below_the_sum_of_their_arguments():
    counts = [Symbol() for _ in range(4)]
    assert dims.known_le(dims.total(dims.minimum(100, n) for n in counts), dims.total(counts))


@pytest.mark.parametrize("count", [10, 30, 300])
@pytest.mark.parametrize("ask", [dims.known_le, dims.minimum, dims.floordiv, lambda a, b: dims.is_negative(b - a)])
def test_the_work_does_not_double_with_each_minimum_in_a_sum(made, ask, count):
    kept = dims.total(dims.minimum(100, Symbol()) for _ in range(count))
    made.clear()
    ask(kept, Symbol())
    assert 0 < len(made) < 1500


def test_the_work_does_not_double_with_each_minimum_in_a_nest(made):
    size = Symbol()
    for _ in range(60):
        made.clear()
        size = dims.minimum(size + Symbol(), 2 * size + 1)
        assert len(made) < 1500
