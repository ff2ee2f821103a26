"""The classes that a sampled softmax sets against the true ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import expanded, flattened, gather_or_fill, take, within
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.kinds import resolved_attrs
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.arrays.searching import first_occurrences, search_sorted, true_positions
from graphkiln.dialects.tf.ops.common import least_finite
from graphkiln.dialects.tf.ops.random.generators import Stream, full_ints, reserve, uniform, units_of
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.limits import make_constant
from graphkiln.ir.types import F32, F64, I32, I64, U32, U64, TensorType


def _true_classes(b: TfBuilder, classes: Value) -> Value:
    count = b.op.attrs["num_true"]
    return b.require_shape(classes, (DYNAMIC, count), f"true_classes must have num_true = {count} columns")


def _candidates(
    b: TfBuilder, classes: Value, possible: int, draw: Callable[[Stream, Dim], Value], odds_of: Callable[[Value], Value]
) -> list[Value]:
    """The sampled classes, and how often the true and the sampled ones are expected among them."""
    count, unique = (resolved_attrs(b.op)[name] for name in ("num_sampled", "unique"))
    require(not unique or count <= possible, "Sampler's range is too small.")
    classes, stream = _true_classes(b, classes), reserve(b, 512 * count)

    def first_sightings(carried: list[Value]) -> list[Value]:
        """Draws twice as many as the last time, from the same start."""
        drawn = draw(stream, b.name_extent(2 * b.as_dim(carried[0])))
        places = true_positions(b, b.eq(first_occurrences(b, expanded(b, drawn, 1)), b.iota(drawn.shape)))
        return [b.mul(carried[0], 2), places, b.gather(drawn, places)]

    sampled, tries = draw(stream, count), b.dims(count)
    if unique:
        start = [tries, *[b.constant([], I64)] * 2]
        found = b.while_loop(start, lambda carried: b.lt(b.dims(carried[1].shape[0]), count), first_sightings)
        places, sampled = (b.pad(x, (0,), (count,)) for x in found[1:])
        tries = b.add(b.reduce(places, [0], "max"), 1)

    def expected_counts(odds: Value) -> Value:
        ever = b.neg(b.apply(scalars.EXPM1, b.mul(b.cast(tries, F32), b.apply(scalars.LOG1P, b.neg(odds)))))
        return b.select(b.eq(tries, count), b.mul(odds, count), ever)

    return [sampled, *(expected_counts(odds_of(values)) for values in (classes, sampled))]


@lowers("UniformCandidateSampler")
def uniform_candidates(b: TfBuilder, classes: Value, *, range_max: int) -> list[Value]:
    def draw(stream: Stream, count: Dim) -> Value:
        return b.cast(b.apply(scalars.REM, full_ints(b, stream, (count,), U64), range_max), I64)

    return _candidates(b, classes, range_max, draw, lambda values: b.full(values.shape, 1 / range_max, F32))


@lowers("LogUniformCandidateSampler")
def log_uniform_candidates(b: TfBuilder, classes: Value, *, range_max: int) -> list[Value]:
    log_range = math.log1p(range_max)

    def draw(stream: Stream, count: Dim) -> Value:
        drawn = b.cast(b.exp(b.mul(uniform(b, stream, (count,), F64), log_range)), I64)
        return b.apply(scalars.REM, b.sub(drawn, 1), range_max)

    def odds_of(values: Value) -> Value:
        return b.cast(b.div(b.apply(scalars.LOG1P, b.div(1, b.add(b.cast(values, F64), 1))), log_range), F32)

    return _candidates(b, classes, range_max, draw, odds_of)


def _share(b: TfBuilder, odds: Value) -> Callable[[Value], Value]:
    return lambda values: gather_or_fill(b, odds, values, within(b, values, odds.shape[0]))


def _alias_table(weights: Array) -> tuple[Array, Array]:
    """Walker's: a uniform pick stands with the first odds, and otherwise gives way to the second class."""
    kept, others = weights * np.float32(len(weights)) / weights.sum(dtype=float), np.arange(len(weights))
    short, tall = np.flatnonzero(kept < 1).tolist(), np.flatnonzero(kept >= 1).tolist()
    while short and tall:
        filled, giver = short.pop(), tall.pop()
        others[filled] = giver
        kept[giver] -= 1 - kept[filled]
        (short if kept[giver] < 1 else tall).append(giver)
    return kept.astype(np.float32), others


@lowers("FixedUnigramCandidateSampler")
def fixed_candidates(
    b: TfBuilder, classes: Value, *, range_max: int, unigrams: Sequence[float], distortion: float,
    num_reserved_ids: int, num_shards: int, shard: int, vocab_file: str,
) -> list[Value]:  # fmt: skip
    if vocab_file:
        raise UnimplementedError("a sampler's vocab_file is not supported; give its counts as unigrams")
    require(0 <= num_reserved_ids <= range_max * num_shards, "num_reserved_ids is out of range")
    make_constant(4 * num_reserved_ids, "the weights of the reserved ids")
    with np.errstate(all="ignore"):
        weights = np.pad(np.array(unigrams, np.float32) ** distortion, (num_reserved_ids, 0))[shard::num_shards]
    require(len(weights) == range_max, f"range is {range_max} must be equal to weights size {len(weights)}")
    require(bool(np.isfinite(weights).all() and weights.min() >= 0 < weights.max()), "the unigrams must be counts")
    kept, others = map(b.constant, _alias_table(weights))

    def draw(stream: Stream, count: Dim) -> Value:
        pairs = full_ints(b, stream, (count, 2), U32)
        picks = b.cast(b.apply(scalars.REM, take(b, pairs, 1, 1), range_max), I64)
        stands = b.lt(units_of(b, [take(b, pairs, 1, 0)], F32)[0], b.gather(kept, picks))
        return b.select(stands, picks, b.gather(others, picks))

    return _candidates(b, classes, int(np.count_nonzero(weights)), draw, _share(b, b.constant(weights / weights.sum())))


@lowers("LearnedUnigramCandidateSampler", "ThreadUnsafeUnigramCandidateSampler")
def learned_candidates(b: TfBuilder, classes: Value, *, range_max: int) -> list[Value]:
    """The host counts the true classes that each node has seen."""
    b.check(within(b, classes, range_max), "`true_candidate` out of range [0, ", range_max, "), received ", classes)
    (seen,) = b.host("class_counts", [classes], [TensorType((range_max,), I64)], node=b.location.node)
    ends, total = expanded(b, b.scan(seen, 0), 0), b.reduce(seen, [0])

    def draw(stream: Stream, count: Dim) -> Value:
        targets = b.apply(scalars.REM, b.cast(full_ints(b, stream, (1, count), U32), I64), total)
        return b.cast(flattened(b, search_sorted(b, ends, targets, after_equals=True)), I64)

    return _candidates(b, classes, range_max, draw, _share(b, b.div(b.cast(seen, F32), b.cast(total, F32))))


@lowers("AllCandidateSampler")
def all_candidates(b: TfBuilder, classes: Value, *, num_sampled: int) -> list[Value]:
    return [
        b.iota((num_sampled,)),
        *(b.full(shape, 1, F32) for shape in (_true_classes(b, classes).shape, [num_sampled])),
    ]


@lowers("ComputeAccidentalHits")
def accidental_hits(b: TfBuilder, classes: Value, sampled: Value, *, num_true: int) -> list[Value]:
    classes, sampled = flattened(b, b.require_shape(classes, (DYNAMIC, num_true))), b.require_rank(sampled, 1)
    matches = b.eq(expanded(b, classes, 1), sampled)
    places = b.reduce(b.select(matches, b.iota(matches.shape, 1), -1), [1], "max")
    hits = true_positions(b, b.ge(places, 0))
    return [b.cast(b.div(hits, num_true), I32), b.gather(places, hits), b.full(hits.shape, least_finite(F32), F32)]
