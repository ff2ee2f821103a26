"""Samplers that draw until they accept, in the order of TensorFlow's CPU kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import size_of
from graphkiln.dialects.tf.lowering.gradients import Gradient, GradientBuilder, Gradients, gradient_of
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.common import as_shape, greatest_finite
from graphkiln.dialects.tf.ops.mathematics.special import gamma_slopes
from graphkiln.dialects.tf.ops.random.generators import (
    RESERVED_PER_OUTPUT,
    Stream,
    given,
    normals_of,
    reserve,
    units_of,
)
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Shape
from graphkiln.ir.types import F64, I64, DType


def sample_axes(b: TfBuilder, shape: Shape, parameters: Value) -> Shape:
    """Those in front of the parameters' own, in the shape of a stateless op's result."""
    split = max(len(shape) - parameters.rank, 0)
    b.require_shape(parameters, shape[split:], "Shape passed in must end with broadcasted shape.")
    return shape[:split]


def _numbered(b: TfBuilder, samples: Shape, parameters: Value) -> Value:
    """The number of each output. All samples of one parameter come before those of the next."""
    grid = (dims.product(samples), size_of(parameters))
    return b.reshape(b.add(b.mul(b.iota(grid, 1), grid[0]), b.iota(grid, 0)), samples + parameters.shape)


def _outputs(b: TfBuilder, sizes: Value, source: Sequence[Value], parameters: Value) -> tuple[Stream, Value]:
    """The stream, and where each output starts in it. A stateless op has a `source`."""
    shape = as_shape(b, sizes)
    numbers = _numbered(b, sample_axes(b, shape, parameters) if source else shape, parameters)
    numbers = b.require_shape(numbers, shape) if source else numbers
    stream = given(b, source) if source else reserve(b, size_of(numbers) * RESERVED_PER_OUTPUT)
    return stream, b.mul(numbers, RESERVED_PER_OUTPUT)


def _nth_unit(b: TfBuilder, stream: Stream, starts: Value, number: Value) -> Value:
    first, second = units_of(b, stream.words(b, b.add(starts, b.div(number, 2))), F64)
    return b.select(b.eq(b.and_(number, 1), 0), second, first)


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


@lowers("RandomGamma", "StatelessRandomGammaV2", "StatelessRandomGammaV3")
def gamma(b: TfBuilder, sizes: Value, *operands: Value) -> Value:
    """Marsaglia and Tsang's method. A shape below 1 is sampled at one more, and scaled back."""
    *source, alphas = operands
    stream, starts = _outputs(b, sizes, source, alphas)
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


@gradient_of("RandomGamma", "StatelessRandomGammaV2", "StatelessRandomGammaV3")
def _gamma_sample_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    """How a sample must move with `alpha` to stay at its quantile."""
    along_a, density = gamma_slopes(b, g.inputs[-1], g.outputs[0])
    return [*[None] * (len(g.inputs) - 1), b.mul(g.dy, b.cast(b.node("DivNoNan", b.neg(along_a), density), g.dy.dtype))]


@lowers("RandomPoisson", "RandomPoissonV2", "StatelessRandomPoisson")
def poisson(b: TfBuilder, sizes: Value, *operands: Value, dtype: DType) -> Value:
    """Knuth's product of uniforms for a rate below 10, and Hormann's transformed rejection from there on."""
    *source, rates = operands
    stream, starts = _outputs(b, sizes, source, rates)
    rate, unit = b.broadcast(b.cast(rates, F64), starts.shape), partial(_nth_unit, b, stream, starts)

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


def binomial_samples(b: TfBuilder, stream: Stream, shape: Shape, counts: Value, odds: Value, dtype: DType) -> Value:
    """Sums of geometric waits where fewer than 10 of the rarer outcome are expected, and else Hormann's rejection."""
    numbers = b.require_shape(_numbered(b, sample_axes(b, shape, counts), counts), shape)
    is_mirrored = b.gt(odds, 0.5)
    rarer = b.select(is_mirrored, b.sub(1, odds), odds)
    n, p = (b.broadcast(b.cast(x, F64), numbers.shape) for x in (counts, rarer))
    is_open, is_large = b.and_(b.and_(b.gt(n, 0), b.lt(n, np.inf)), b.gt(p, 0)), b.ge(b.mul(counts, rarer), 10)
    unit = partial(_nth_unit, b, stream, b.mul(numbers, b.select(is_large, RESERVED_PER_OUTPUT, b.dims(42))))

    def wait(number: Value, trials: Value) -> list[Value]:
        trials = b.sub(trials, b.floor(b.neg(b.div(b.log(unit(number)), b.apply(scalars.LOG1P, b.neg(p))))))
        return [b.gt(trials, n), b.add(number, 1), trials]

    deviation, mode = b.sqrt(b.mul(b.mul(n, p), b.sub(1, p))), b.floor(b.mul(b.add(n, 1), p))
    spread = b.add(b.mul(deviation, 2.53), 1.15)
    skew = b.add(b.add(b.mul(spread, 0.0248), -0.0873), b.mul(p, 0.01))

    def log_weight(k: Value) -> Value:
        ways = b.add(b.apply(scalars.LGAMMA, b.add(k, 1)), b.apply(scalars.LGAMMA, b.add(b.sub(n, k), 1)))
        return b.sub(b.mul(k, b.log(b.div(p, b.sub(1, p)))), ways)

    def reject(number: Value, _: Value) -> list[Value]:
        u, v = b.sub(unit(number), 0.5), unit(b.add(number, 1))
        edge = b.sub(0.5, b.abs(u))
        k = b.floor(b.add(b.mul(b.add(b.div(b.mul(skew, 2), edge), spread), u), b.add(b.mul(n, p), 0.5)))
        is_inside = b.and_(b.ge(edge, 0.07), b.le(v, b.sub(0.92, b.div(4.2, spread))))
        hat = b.div(b.mul(b.add(b.div(5.1, spread), 2.83), deviation), b.add(b.div(skew, b.mul(edge, edge)), spread))
        is_under = b.le(b.log(b.mul(v, hat)), b.sub(log_weight(k), log_weight(mode)))
        return [b.or_(is_inside, b.and_(b.and_(b.ge(k, 0), b.le(k, n)), is_under)), b.add(number, 2), k]

    waits = _until_accepted(b, b.and_(is_open, b.not_(is_large)), [b.dims(0), b.constant(0, F64)], wait)[0]
    large = _until_accepted(b, b.and_(is_open, is_large), [b.dims(0), n], reject)[1]
    rare = b.select(b.gt(p, 0), b.select(is_large, large, b.cast(b.sub(waits, 1), F64)), b.max(p, 0))
    return b.cast(b.select(b.le(n, 0), 0, b.select(is_mirrored, b.sub(n, rare), rare)), dtype)


@lowers("StatelessRandomBinomial")
def binomial(b: TfBuilder, sizes: Value, seed: Value, counts: Value, odds: Value, *, dtype: DType) -> Value:
    counts, odds = b.broadcast_all([counts, odds])
    return binomial_samples(b, given(b, [seed]), as_shape(b, sizes), counts, odds, dtype)
