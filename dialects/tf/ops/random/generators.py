"""Random numbers from Philox 4x32-10, in the order in which TensorFlow's CPU kernels draw them.

The generator is a function of a key and a counter, so all of it is compiled. The host only keeps each node's counter.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import expanded, flattened, for_each, stack, take
from graphkiln.dialects.prim.numerics import float_limits
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.arrays.searching import search_sorted
from graphkiln.dialects.tf.ops.common import as_shape
from graphkiln.dialects.tf.ops.mathematics.arithmetic import UNSIGNED, reinterpret
from graphkiln.dialects.tf.philox import KEY_STEPS, MULTIPLIERS, ROUNDS
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import F32, F64, I32, I64, U32, U64, DType, TensorType

_SEED_SCRAMBLING_KEY = 0x02461E29_3EC8F720
_PHILOX, _AUTO_SELECT = 1, 3
RESERVED_PER_OUTPUT = 256
_TRUNCATED_BLOCKS = 12
"""At least 24 candidates for at most 4 results, each kept 19 times in 20: the odds of too few are below 1e-24."""


def _low_and_high(b: TfBuilder, x: Value) -> list[Value]:
    return [b.cast(x, U32), b.cast(b.apply(scalars.SHIFT_RIGHT, x, 32), U32)]


def _doubled(b: TfBuilder, low: Value, high: Value) -> Value:
    return b.or_(b.cast(low, U64), b.apply(scalars.SHIFT_LEFT, b.cast(high, U64), 32))


class Stream(NamedTuple):
    """A key and the two halves of a counter, as ui64 scalars."""

    key: Value
    low: Value
    high: Value

    def skipped(self, b: TfBuilder, blocks: Value) -> Stream:
        low = b.add(self.low, b.cast(blocks, U64))
        return Stream(self.key, low, b.add(self.high, b.cast(b.lt(low, self.low), U64)))

    def words(self, b: TfBuilder, offsets: Value) -> list[Value]:
        """The four ui32 words of the block at each offset from the counter."""
        _, low, high = self.skipped(b, offsets)
        words, key = _low_and_high(b, low) + _low_and_high(b, high), _low_and_high(b, self.key)
        for _ in range(ROUNDS):
            first, second = (_low_and_high(b, b.mul(b.cast(w, U64), m)) for w, m in zip(words[::2], MULTIPLIERS))
            mixed = [
                b.apply(scalars.XOR, b.apply(scalars.XOR, product[1], word), k)
                for product, word, k in zip((second, first), words[1::2], key)
            ]
            words = [mixed[0], second[0], mixed[1], first[0]]
            key = [b.add(k, step) for k, step in zip(key, KEY_STEPS)]
        return words


Sampler: TypeAlias = Callable[[TfBuilder, Stream, Shape, DType], Value]


def _per_block(dtype: DType) -> int:
    return 2 if dtype.size == 8 else 4


def _fill(
    b: TfBuilder, stream: Stream, shape: Shape, dtype: DType, convert: Callable[[list[Value]], Sequence[Value]]
) -> Value:
    """A tensor of the numbers that `convert` makes of each block's words in turn."""
    blocks = b.iota((dims.ceildiv(dims.product(shape), _per_block(dtype)),))
    return leading(b, stack(b, convert(stream.words(b, blocks)), 1), shape)


def leading(b: TfBuilder, samples: Value, shape: Shape) -> Value:
    return b.reshape(b.slice_axis(flattened(b, samples), 0, 0, dims.product(shape)), shape)


def units_of(b: TfBuilder, words: list[Value], dtype: DType) -> list[Value]:
    """Numbers in [0, 1): random bits as the fraction of a float in [1, 2)."""
    if dtype == F64:
        words = [_doubled(b, low, high) for high, low in zip(words[::2], words[1::2])]
    bits = UNSIGNED[dtype.size]
    one, mask = int(np.ones((), dtype.numpy).view(bits.numpy)), (1 << float_limits(dtype).nmant) - 1
    return [b.sub(reinterpret(b, b.or_(b.and_(b.cast(word, bits), mask), one), dtype), 1) for word in words]


def normals_of(b: TfBuilder, words: list[Value], dtype: DType) -> list[Value]:
    """The Box-Muller transform, in f32 or f64."""
    units = units_of(b, words, F64 if dtype == F64 else F32)
    radii = [b.sqrt(b.mul(b.log(b.max(unit, 1e-7)), -2)) for unit in units[::2]]
    angles = [b.cast(b.mul(b.cast(unit, F64), 2 * math.pi), unit.dtype) for unit in units[1::2]]
    return [
        b.mul(b.apply(wave, angle), radius)
        for radius, angle in zip(radii, angles)
        for wave in (scalars.SIN, scalars.COS)
    ]


def uniform(b: TfBuilder, stream: Stream, shape: Shape, dtype: DType) -> Value:
    return _fill(b, stream, shape, dtype, lambda words: units_of(b, words, dtype))


def normal(b: TfBuilder, stream: Stream, shape: Shape, dtype: DType) -> Value:
    return b.cast(_fill(b, stream, shape, dtype, lambda words: normals_of(b, words, dtype)), dtype)


def truncated(b: TfBuilder, stream: Stream, shape: Shape, dtype: DType) -> Value:
    """Each group of results starts at a counter of its own, and keeps the first normals within two deviations."""
    size = _per_block(dtype)
    grid = (dims.ceildiv(dims.product(shape), size), _TRUNCATED_BLOCKS)
    offsets = b.add(b.mul(b.iota(grid, 0), size * RESERVED_PER_OUTPUT // 4), b.iota(grid, 1))
    candidates = b.reshape(stack(b, normals_of(b, stream.words(b, offsets), dtype), 2), (grid[0], 1, size * grid[1]))
    is_kept = b.lt(b.abs(candidates), 2)
    is_turn = b.eq(b.scan(b.cast(is_kept, I32), 2), b.add(b.iota((size, 1), 0, I32), 1))
    return b.cast(leading(b, b.reduce(b.select(b.and_(is_kept, is_turn), candidates, 0), [2]), shape), dtype)


def full_ints(b: TfBuilder, stream: Stream, shape: Shape, dtype: DType) -> Value:
    def convert(words: list[Value]) -> list[Value]:
        return [_doubled(b, *pair) for pair in zip(words[::2], words[1::2])] if dtype.size == 8 else words

    return b.cast(_fill(b, stream, shape, dtype, convert), dtype)


def ints_between(b: TfBuilder, stream: Stream, shape: Shape, low: Value, high: Value) -> Value:
    low, high = b.require_rank(low, 0, what="minval"), b.require_rank(high, 0, what="maxval")
    b.check(
        b.or_(b.lt(low, high), b.eq(b.dims(dims.product(shape)), 0)), "Need minval < maxval, got ", low, " >= ", high
    )
    bits = UNSIGNED[low.dtype.size]
    span = b.sub(b.cast(high, bits), b.cast(low, bits))
    return b.add(low, b.cast(b.apply(scalars.REM, full_ints(b, stream, shape, bits), span), low.dtype))


def reserve(b: TfBuilder, blocks: Dim) -> Stream:
    """The stream of the node that is being lowered, whose counter then moves on by `blocks`."""
    seeds = {name: int(b.op.attrs.get(name, 0)) for name in ("seed", "seed2")}
    (state,) = b.host("random_counter", [b.dims(blocks)], [TensorType((3,), U64)], node=b.location.node, **seeds)
    return Stream(*(take(b, state, 0, position) for position in range(3)))


@lowers("RandomUniform", sample=uniform)
@lowers("RandomStandardNormal", sample=normal)
@lowers("TruncatedNormal", sample=truncated)
def stateful(b: TfBuilder, sizes: Value, *, dtype: DType, sample: Sampler) -> Value:
    shape = as_shape(b, sizes)
    return sample(b, reserve(b, dims.product(shape) * RESERVED_PER_OUTPUT), shape, dtype)


@lowers("RandomUniformInt")
def stateful_ints(b: TfBuilder, sizes: Value, low: Value, high: Value) -> Value:
    shape = as_shape(b, sizes)
    return ints_between(b, reserve(b, dims.product(shape) * RESERVED_PER_OUTPUT), shape, low, high)


@lowers("NonDeterministicInts")
def unseeded_ints(b: TfBuilder, sizes: Value, *, dtype: DType) -> Value:
    return stateful(b, sizes, dtype=dtype, sample=full_ints)


@lowers("RandomShuffle", "StatelessShuffle")
def shuffle(b: TfBuilder, x: Value, *source: Value) -> Value:
    if x.rank == 0 or dims.known_le(x.shape[0], 1):
        return x
    stream = given(b, source) if source else reserve(b, dims.ceildiv(dims.maximum(x.shape[0] - 1, 0), 4))
    return b.gather(x, permutation(b, stream, x.shape[0]))


def permutation(b: TfBuilder, stream: Stream, count: Dim) -> Value:
    """Position `i` swaps with one of those from `i` on."""
    swaps = dims.maximum(count - 1, 0)
    draws = b.cast(full_ints(b, stream, (swaps,), U32), I64)
    own = b.iota((swaps,))
    pairs = stack(b, [own, b.add(own, b.apply(scalars.REM, draws, b.sub(count, own)))], 1)

    def swap(position: Dim, order: Value) -> list[Value]:
        pair = take(b, pairs, 0, position)
        return [b.scatter(order, pair, b.gather(order, b.slice_axis(pair, 0, 1, 2, -1)))]

    return for_each(b, swaps, [b.iota((count,))], swap)[0]


def _categories(b: TfBuilder, logits: Value, units: Value, dtype: DType) -> Value:
    b.require_le(1, logits.shape[1], "num_classes should be positive, got ", logits.shape[1])
    logits = b.cast(logits, F64)
    logits = b.select(b.lt(b.abs(logits), np.inf), logits, -np.inf)
    weights = b.exp(b.sub(logits, b.reduce(logits, [1], "max", keep_dims=True)))
    totals = b.scan(b.select(b.gt(logits, -np.inf), weights, 0), 1)
    targets = b.mul(units, expanded(b, take(b, totals, 1, totals.shape[1] - 1), 1))
    return b.cast(search_sorted(b, totals, targets, after_equals=True), dtype)


@lowers("Multinomial", "StatelessMultinomial")
def multinomial(b: TfBuilder, logits: Value, count: Value, seed: Value | None = None, *, output_dtype: DType) -> Value:
    logits = b.require_rank(logits, 2, what="logits")
    shape = (logits.shape[0], b.require_extent(b.as_dim(count), "num_samples should be nonnegative"))
    reserved = shape[0] * dims.ceildiv(shape[1], 4) * 8 * RESERVED_PER_OUTPUT
    stream = reserve(b, reserved) if seed is None else _seeded(b, seed)
    return _categories(b, logits, uniform(b, stream, shape, F64), output_dtype)


def _seeded(b: TfBuilder, seed: Value) -> Stream:
    """One block under a fixed key scrambles the seed into a key and the high half of a counter."""
    seed = b.cast(b.require_shape(seed, (2,), "seed must have shape [2], not ", seed.tensor_type.shape or ()), U64)
    words = Stream(b.constant(_SEED_SCRAMBLING_KEY, U64), take(b, seed, 0, 0), take(b, seed, 0, 1)).words(b, b.dims(0))
    return Stream(_doubled(b, *words[:2]), b.constant(0, U64), _doubled(b, *words[2:]))


def require_philox(b: TfBuilder, algorithm: Value) -> None:
    is_philox = b.or_(b.eq(algorithm, _PHILOX), b.eq(algorithm, _AUTO_SELECT))
    b.check(is_philox, "only the Philox algorithm is supported, not number ", algorithm, error=UnimplementedError)


def given(b: TfBuilder, source: Sequence[Value]) -> Stream:
    """The stream of a stateless op: from its seed, or from the key, counter and algorithm of a V2 op."""
    if len(source) == 1:
        return _seeded(b, source[0])
    key, counter, algorithm = source
    require_philox(b, algorithm)
    counter = b.require_rank(counter, 1, what="counter")
    b.require_le(2, counter.shape[0], "counter must be a vector with length at least 2")
    return Stream(take(b, b.require_shape(key, (1,)), 0, 0), take(b, counter, 0, 0), take(b, counter, 0, 1))


@lowers("StatelessRandomUniform", "StatelessRandomUniformV2", sample=uniform)
@lowers("StatelessRandomNormal", "StatelessRandomNormalV2", sample=normal)
@lowers("StatelessTruncatedNormal", "StatelessTruncatedNormalV2", sample=truncated)
@lowers("StatelessRandomUniformFullInt", "StatelessRandomUniformFullIntV2", sample=full_ints)
def stateless(b: TfBuilder, sizes: Value, *source: Value, dtype: DType, sample: Sampler) -> Value:
    return sample(b, given(b, source), as_shape(b, sizes), dtype)


@lowers("StatelessRandomUniformInt", "StatelessRandomUniformIntV2")
def stateless_ints(b: TfBuilder, sizes: Value, *rest: Value) -> Value:
    return ints_between(b, given(b, rest[:-2]), as_shape(b, sizes), *rest[-2:])


@lowers("StatelessRandomGetKeyCounter")
def key_and_counter(b: TfBuilder, seed: Value) -> list[Value]:
    key, *counter = _seeded(b, seed)
    return [expanded(b, key, 0), stack(b, counter, 0)]


@lowers("StatelessRandomGetAlg")
def algorithm(b: TfBuilder) -> Value:
    return b.constant(_PHILOX, I32)


@lowers("StatelessRandomGetKeyCounterAlg")
def key_counter_and_algorithm(b: TfBuilder, seed: Value) -> list[Value]:
    return [*key_and_counter(b, seed), algorithm(b)]
