"""Samplers that draw until they accept, in the order of TensorFlow's CPU kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import expanded, flattened, size_of
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.gradients import Gradient, GradientBuilder, Gradients, gradient_of
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.arrays.searching import first_occurrences, true_positions
from graphkiln.dialects.tf.ops.common import as_shape, greatest_finite, least_finite
from graphkiln.dialects.tf.ops.mathematics.special import gamma_slopes
from graphkiln.dialects.tf.ops.random.generators import (
    RESERVED_PER_OUTPUT,
    Stream,
    full_ints,
    normals_of,
    reserve,
    uniform,
    units_of,
)
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.types import F32, F64, I32, I64, U64, DType


def _outputs(b: TfBuilder, sizes: Value, parameters: Value) -> tuple[Stream, Value]:
    """The stream, and where each output starts in it. All samples of one parameter come before those of the next."""
    shape = as_shape(b, sizes)
    grid = (dims.product(shape), size_of(parameters))
    numbers = b.add(b.mul(b.iota(grid, 1), grid[0]), b.iota(grid, 0))
    starts = b.reshape(b.mul(numbers, RESERVED_PER_OUTPUT), shape + parameters.shape)
    return reserve(b, dims.product(grid) * RESERVED_PER_OUTPUT), starts


def _until_accepted(
    b: TfBuilder, pending: Value, state: Sequence[Value], attempt: Callable[..., Sequence[Value]]
) -> list[Value]:
    """`attempt(*state)` gives whether it accepts, then the next state. An element keeps the state that was accepted."""

    def step(carried: list[Value]) -> list[Value]:
        active, *old = carried
        accepts, *new = attempt(*old)
        return [b.and_(active, b.not_(accepts)), *(b.select(active, *pair) for pair in zip(new, old))]

    start = [pending, *(b.broadcast(x, pending.shape) for x in state)]
    return b.while_loop(start, lambda carried: b.reduce(carried[0], range(pending.rank), "or"), step)[1:]


class _Pairs(NamedTuple):
    """Doubles come two to a block, and the second is used first."""

    has_spare: Value
    spare: Value

    def draw(
        self, b: TfBuilder, stream: Stream, block: Value, wanted: Value, convert: Callable[..., list[Value]]
    ) -> tuple[Value, Value, _Pairs]:
        """A number, the next block and what is left over. Where it is not `wanted`, nothing is used up."""
        first, second = convert(b, stream.words(b, block), F64)
        refills = b.and_(wanted, b.not_(self.has_spare))
        left = _Pairs(b.ne(self.has_spare, wanted), b.select(refills, first, self.spare))
        return b.select(self.has_spare, self.spare, second), b.add(block, b.cast(refills, I64)), left


@lowers("RandomGamma")
def gamma(b: TfBuilder, sizes: Value, alphas: Value) -> Value:
    """Marsaglia and Tsang's method. A shape below 1 is sampled at one more, and scaled back."""
    stream, starts = _outputs(b, sizes, alphas)
    alpha, always = b.broadcast(b.cast(alphas, F64), starts.shape), b.constant(True)
    d = b.add(alpha, b.select(b.lt(alpha, 1), 2 / 3, b.constant(-1 / 3)))
    c = b.div(1 / 3, b.sqrt(d))

    def attempt(_: Value, block: Value, *spares: Value) -> list[Value]:
        x, block, normals = _Pairs(*spares[:2]).draw(b, stream, block, always, normals_of)
        root = b.add(b.mul(c, x), 1)
        u, block, units = _Pairs(*spares[2:]).draw(b, stream, block, b.gt(root, 0), units_of)
        v, square = b.mul(b.mul(root, root), root), b.mul(x, x)
        bound = b.add(b.mul(square, 0.5), b.mul(d, b.add(b.sub(1, v), b.log(v))))
        is_under = b.or_(b.lt(u, b.sub(1, b.mul(b.mul(square, 0.0331), square))), b.lt(b.log(u), bound))
        return [b.and_(b.gt(root, 0), is_under), b.mul(d, v), block, *normals, *units]

    start = [b.constant(np.nan), starts, *[b.constant(False), b.constant(0.0)] * 2]
    sample, block, *spares = _until_accepted(b, b.and_(b.gt(d, 0), b.lt(d, np.inf)), start, attempt)
    shrink = b.apply(scalars.POW, _Pairs(*spares[2:]).draw(b, stream, block, always, units_of)[0], b.div(1, alpha))
    exponential = b.neg(b.log(b.sub(1, units_of(b, stream.words(b, starts), F64)[1])))
    sample = b.select(b.lt(alpha, 1), b.mul(sample, shrink), sample)
    return b.cast(b.select(b.lt(b.abs(b.sub(alpha, 1)), 2.0**-52), exponential, sample), alphas.dtype)


@gradient_of("RandomGamma")
def _gamma_sample_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    """How a sample must move with `alpha` to stay at its quantile."""
    along_a, density = gamma_slopes(b, g.inputs[1], g.outputs[0])
    return [None, b.mul(g.dy, b.cast(b.node("DivNoNan", b.neg(along_a), density), g.dy.dtype))]


@lowers("RandomPoisson", "RandomPoissonV2")
def poisson(b: TfBuilder, sizes: Value, rates: Value, *, dtype: DType) -> Value:
    """Knuth's product of uniforms for a rate below 10, and Hormann's transformed rejection from there on."""
    stream, starts = _outputs(b, sizes, rates)
    rate = b.broadcast(b.cast(rates, F64), starts.shape)

    def unit(number: Value) -> Value:
        first, second = units_of(b, stream.words(b, b.add(starts, b.div(number, 2))), F64)
        return b.select(b.eq(b.and_(number, 1), 0), second, first)

    def multiply(count: Value, product: Value) -> list[Value]:
        product = b.mul(product, unit(count))
        return [b.le(product, b.exp(b.neg(rate))), b.add(count, 1), product]

    spread = b.add(b.mul(b.sqrt(rate), 2.53), 0.931)
    skew, hat = b.add(b.mul(spread, 0.02483), -0.059), b.add(b.div(1.1328, b.sub(spread, 3.4)), 1.1239)

    def reject(number: Value, _: Value) -> list[Value]:
        u, v = b.sub(unit(number), 0.5), unit(b.add(number, 1))
        edge = b.sub(0.5, b.abs(u))
        k = b.floor(b.add(b.add(b.mul(b.add(b.div(b.mul(skew, 2), edge), spread), u), rate), 0.43))
        is_inside = b.and_(b.ge(edge, 0.07), b.le(v, b.sub(0.9277, b.div(3.6224, b.sub(spread, 2)))))
        is_outside = b.or_(b.lt(k, 0), b.and_(b.lt(edge, 0.013), b.gt(v, edge)))
        height = b.log(b.div(b.mul(v, hat), b.add(b.div(skew, b.mul(edge, edge)), spread)))
        density = b.sub(b.add(b.neg(rate), b.mul(k, b.log(rate))), b.apply(scalars.LGAMMA, b.add(k, 1)))
        return [b.or_(is_inside, b.and_(b.not_(is_outside), b.le(height, density))), b.add(number, 2), k]

    is_small, is_finite = b.lt(rate, 10), b.lt(rate, np.inf)
    draws = _until_accepted(b, is_small, [b.dims(0), b.constant(1, F64)], multiply)[0]
    large = _until_accepted(b, b.and_(b.not_(is_small), is_finite), [b.dims(0), rate], reject)[1]
    sample = b.select(is_small, b.cast(b.sub(draws, 1), F64), large)
    if dtype.is_float:
        return b.cast(sample, dtype)
    return b.select(b.ge(sample, float(greatest_finite(dtype))), greatest_finite(dtype), b.cast(sample, dtype))


@lowers("UniformCandidateSampler", favours_low=False)
@lowers("LogUniformCandidateSampler", favours_low=True)
def candidates(
    b: TfBuilder, classes: Value, *, num_true: int, num_sampled: int, unique: bool, range_max: int, favours_low: bool
) -> list[Value]:
    require(not unique or num_sampled <= range_max, "Sampler's range is too small.")
    classes = b.require_shape(classes, (DYNAMIC, num_true), f"true_classes must have num_true = {num_true} columns")
    stream, log_range = reserve(b, 512 * num_sampled), math.log1p(range_max)

    def draw(count: Dim) -> Value:
        if not favours_low:
            return b.cast(b.apply(scalars.REM, full_ints(b, stream, (count,), U64), range_max), I64)
        drawn = b.cast(b.exp(b.mul(uniform(b, stream, (count,), F64), log_range)), I64)
        return b.apply(scalars.REM, b.sub(drawn, 1), range_max)

    def first_sightings(carried: list[Value]) -> list[Value]:
        """Draws twice as many as the last time, from the same start."""
        drawn = draw(b.name_extent(2 * b.as_dim(carried[0])))
        places = true_positions(b, b.eq(first_occurrences(b, expanded(b, drawn, 1)), b.iota(drawn.shape)))
        return [b.mul(carried[0], 2), places, b.gather(drawn, places)]

    sampled, tries = draw(num_sampled), b.dims(num_sampled)
    if unique:
        start = [tries, *[b.constant([], I64)] * 2]
        found = b.while_loop(start, lambda carried: b.lt(b.dims(carried[1].shape[0]), num_sampled), first_sightings)
        places, sampled = (b.pad(x, (0,), (num_sampled,)) for x in found[1:])
        tries = b.add(b.reduce(places, [0], "max"), 1)

    def expected_counts(values: Value) -> Value:
        odds = b.full(values.shape, 1 / range_max, F32)
        if favours_low:
            odds = b.cast(b.div(b.apply(scalars.LOG1P, b.div(1, b.add(b.cast(values, F64), 1))), log_range), F32)
        ever = b.neg(b.apply(scalars.EXPM1, b.mul(b.cast(tries, F32), b.apply(scalars.LOG1P, b.neg(odds)))))
        return b.select(b.eq(tries, num_sampled), b.mul(odds, num_sampled), ever)

    return [sampled, expected_counts(classes), expected_counts(sampled)]


@lowers("ComputeAccidentalHits")
def accidental_hits(b: TfBuilder, classes: Value, sampled: Value, *, num_true: int) -> list[Value]:
    classes, sampled = flattened(b, b.require_shape(classes, (DYNAMIC, num_true))), b.require_rank(sampled, 1)
    matches = b.eq(expanded(b, classes, 1), sampled)
    places = b.reduce(b.select(matches, b.iota(matches.shape, 1), -1), [1], "max")
    hits = true_positions(b, b.ge(places, 0))
    return [b.cast(b.div(hits, num_true), I32), b.gather(places, hits), b.full(hits.shape, least_finite(F32), F32)]
