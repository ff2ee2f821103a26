"""Normals between any two bounds, by Robert's three rejection samplers.

One set of parameters goes on in the stream where the last stopped, as in a TensorFlow kernel that runs on one thread.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from graphkiln.dialects.prim.idioms import expanded, flattened, for_each, stack, take, widened
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.arrays.searching import true_positions
from graphkiln.dialects.tf.ops.common import as_shape
from graphkiln.dialects.tf.ops.random.generators import Stream, given, leading, normals_of, reserve, units_of
from graphkiln.dialects.tf.ops.random.samplers import sample_axes
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import I32

_MOST_TRIES = 1000
_ROW_FOR_SCALARS: Dim = 100
_WIDE = 1.3
"""How many deviations the bounds must span on one side of the mean, for plain normals to be worth trying."""

Trials = tuple[Value, Value]
"""Candidates, and whether each is accepted: a row for each step through the stream."""


def _plain(b: TfBuilder, stream: Stream, blocks: Value, low: Value, high: Value) -> Trials:
    z = stack(b, normals_of(b, stream.words(b, blocks), low.dtype), 1)
    return z, b.and_(b.le(low, z), b.le(z, high))


def _under_a_box(b: TfBuilder, stream: Stream, blocks: Value, low: Value, high: Value) -> Trials:
    first, u = (stack(b, units_of(b, stream.words(b, b.add(blocks, i)), low.dtype), 1) for i in (0, 1))
    z, nearest = b.add(b.mul(first, b.sub(high, low)), low), b.max(low, 0)
    return z, b.le(u, b.exp(b.div(b.sub(b.mul(nearest, nearest), b.mul(z, z)), 2)))


def _under_an_exponential(b: TfBuilder, stream: Stream, blocks: Value, low: Value, high: Value) -> Trials:
    units, rate = units_of(b, stream.words(b, blocks), low.dtype), _best_rate(b, low)
    z = b.add(b.div(b.neg(b.log(stack(b, units[::2], 1))), rate), low)
    gap = b.select(b.lt(low, rate), b.sub(rate, z), b.sub(low, rate))
    return z, b.and_(b.le(stack(b, units[1::2], 1), b.exp(b.div(b.mul(gap, gap), -2))), b.lt(z, high))


def _best_rate(b: TfBuilder, low: Value) -> Value:
    return b.div(b.add(low, b.sqrt(b.add(b.mul(low, low), 4))), 2)


def _first_accepted(
    b: TfBuilder, trials: Callable[[Value], Trials], stride: int, start: Value, count: Dim, like: Value
) -> list[Value]:
    """`count` samples from the block `start` on, and the block after the last that they used."""

    def more(carried: list[Value]) -> list[Value]:
        """Tries twice as many as the last time, from the same start."""
        steps = b.name_extent(b.as_dim(carried[0]))
        b.require_le(steps, _MOST_TRIES * count, "the rejection sampler failed to accept a sample")
        z, is_accepted = trials(b.add(b.mul(b.iota((steps,)), stride), start))
        places = true_positions(b, flattened(b, is_accepted))
        return [b.mul(carried[0], 2), b.gather(flattened(b, z), places), b.div(places, z.shape[1])]

    nothing = [b.constant([], like.dtype), b.constant([], start.dtype)]
    found = b.while_loop([b.dims(count), *nothing], lambda carried: b.lt(b.dims(carried[1].shape[0]), count), more)
    samples, steps = (b.pad(x, (0,), (count,)) for x in found[1:])
    return [samples, b.add(start, b.mul(b.add(b.max(b.reduce(steps, [0], "max"), -1), 1), stride))]


def _samples(b: TfBuilder, stream: Stream, count: Dim, parameters: list[Value]) -> Value:
    """A row of `count` samples for each element of the vectors of parameters."""
    mean, deviation, least, most = (widened(b, x) for x in parameters)
    is_bounded = b.or_(b.gt(least, -np.inf), b.lt(most, np.inf))
    b.check(b.and_(b.and_(b.gt(deviation, 0), b.lt(least, most)), is_bounded), "Invalid parameters")
    is_mirrored = b.or_(b.eq(least, -np.inf), b.lt(most, mean))  # so that the lower bound is the nearer
    deviation = b.select(is_mirrored, b.neg(deviation), deviation)
    lows, highs = (b.div(b.sub(b.select(is_mirrored, *p), mean), deviation) for p in ((most, least), (least, most)))
    rate = _best_rate(b, lows)
    is_wide = b.or_(b.and_(b.lt(lows, -_WIDE), b.ge(highs, 0)), b.and_(b.gt(highs, _WIDE), b.le(lows, 0)))
    is_narrow = b.lt(b.sub(highs, lows), b.div(b.exp(b.add(b.div(b.mul(lows, b.sub(lows, rate)), 2), 0.5)), rate))
    methods = b.select(is_wide, 0, b.select(is_narrow, 1, b.constant(2, I32)))

    def row(position: Dim, rows: Value, start: Value) -> list[Value]:
        low, high = (take(b, bounds, 0, position) for bounds in (lows, highs))
        branches = [
            partial(_first_accepted, b, partial(trials, b, stream, low=low, high=high), stride, start, count, low)
            for trials, stride in ((_plain, 1), (_under_a_box, 2), (_under_an_exponential, 1))
        ]
        samples, end = b.case(take(b, methods, 0, position), branches)
        return [b.scatter(rows, b.dims([position]), expanded(b, samples, 0)), end]

    z = for_each(b, mean.shape[0], [b.full((*mean.shape, count), 0, mean.dtype), b.dims(0)], row)[0]
    return b.cast(b.add(b.mul(z, expanded(b, deviation, 1)), expanded(b, mean, 1)), parameters[0].dtype)


@lowers("ParameterizedTruncatedNormal")
def by_row(b: TfBuilder, sizes: Value, *parameters: Value) -> Value:
    """The parameters are scalars, or have an element for each row of the result."""
    shape = as_shape(b, sizes)
    require(bool(shape), "Shape tensor must not be empty")
    vectors, size = b.broadcast_all([flattened(b, x) for x in parameters]), dims.product(shape)
    if vectors[0].shape == (1,):
        rows, count = dims.ceildiv(size, _ROW_FOR_SCALARS), _ROW_FOR_SCALARS
    else:
        rows, count = shape[0], dims.product(shape[1:])
    vectors = [b.require_shape(x, (rows,)) for x in b.broadcast_all([b.iota((rows,)), *vectors])[1:]]
    samples = _samples(b, reserve(b, rows * _MOST_TRIES * (count + 3) // 2), count, vectors)
    return leading(b, samples, shape)


@lowers("StatelessParameterizedTruncatedNormal")
def by_last_axes(b: TfBuilder, sizes: Value, seed: Value, *parameters: Value) -> Value:
    shape, tensors = as_shape(b, sizes), b.broadcast_all(parameters)
    count = dims.product(sample_axes(b, shape, tensors[0]))
    return b.reshape(
        b.transpose(_samples(b, given(b, [seed]), count, [flattened(b, x) for x in tensors]), (1, 0)), shape
    )
