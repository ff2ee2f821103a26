"""The best split of each node of a growing tree, and the weights of its leaves."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphkiln.dialects.prim.idioms import along, expanded, first_extreme, for_each, stack, take
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.arrays.searching import true_positions
from graphkiln.dialects.tf.ops.common import as_scalar, as_shape, least_finite
from graphkiln.dialects.tf.ops.host_calls import text_constant
from graphkiln.dialects.tf.ops.text.strings import strings_equal
from graphkiln.dialects.tf.trees import SPLIT_TYPES
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.types import BOOL, F32, F64, I32, TensorType

_LEAST_CURVATURE = 1e-15
_NO_GAIN = least_finite(F32)


def _solved(b: TfBuilder, columns: Value, g: Value, size: int) -> Value:
    """For each matrix, the `w` that brings `w @ columns + g` closest to 0. Columns that add nothing get no weight.

    This is Gram-Schmidt with the longest column first. Each column carries its own recipe in a second half.
    """
    count, shape = g.shape[0], (size + 1, size)
    recipes = b.broadcast(b.cast(b.eq(b.iota(shape, 0), b.iota(shape, 1)), F64), (count, *shape))
    start = b.concat([b.cast(b.concat([columns, expanded(b, g, 1)], 1), F64), recipes], 2)

    def lengths(state: Value) -> Value:
        part = b.slice(state, (0, 0, 0), (count, size, size))
        return b.reduce(b.mul(part, part), [2])

    noise = b.mul(b.reduce(lengths(start), [1], "max"), float(np.finfo(np.float32).eps) ** 2 / size)

    def eliminate(done: Dim, state: Value) -> list[Value]:
        squares = lengths(state)
        longest = b.reduce(squares, [1], "max")
        pivot = expanded(b, b.gather(state, first_extreme(b, squares, 1, "max", I32), 1, 1), 1)
        scale = b.select(b.gt(longest, b.mul(noise, size - done)), b.div(1, longest), 0)
        overlaps = b.reduce(b.slice_axis(b.mul(state, pivot), 2, 0, size), [2], keep_dims=True)
        return [b.sub(state, b.mul(b.mul(overlaps, along(b, scale, 0, 3)), pivot))]

    return b.cast(b.slice_axis(take(b, for_each(b, size, [start], eliminate)[0], 1, size), 1, size, size), F32)


def _leaf(b: TfBuilder, stats: Value, l1: Value, l2: Value, logits: int) -> tuple[Value, Value]:
    """The weights and the gain of leaves whose gradients and then hessians are on the last axis."""
    *outer, width = stats.shape
    g, h = b.slice_axis(stats, -1, 0, logits), b.slice_axis(stats, -1, logits, width - logits)
    if logits == 1:
        g = b.select(b.gt(l1, 0), b.sub(g, b.clamp(g, b.neg(l1), l1)), g)
        weights = b.select(b.le(b.add(h, l2), _LEAST_CURVATURE), 0, b.div(b.neg(g), b.add(h, l2)))
    elif width == 2 * logits:
        weights = b.select(b.eq(b.add(h, l2), 0), 0, b.mul(b.div(-1, b.add(h, l2)), g))
    else:
        count, square = dims.product(outer), (logits, logits)
        ridge = b.select(b.eq(b.iota(square, 0), b.iota(square, 1)), l2, 0)
        columns = b.add(b.reshape(h, (count, *square)), ridge)
        weights = b.reshape(_solved(b, columns, b.reshape(g, (count, logits)), logits), g.shape)
    return weights, b.reduce(b.mul(b.neg(g), weights), [g.rank - 1])


class _Splits(NamedTuple):
    """One for each node. A line is one dimension of one feature."""

    gains: Value
    lines: Value
    thresholds: Value
    left: Value
    right: Value
    kinds: Value
    """Positions in `SPLIT_TYPES`; -1 if the node has no split."""


def _best_of_node(b: TfBuilder, stats: Value, by_equality: Value, options: list[Value], logits: int) -> _Splits:
    """`stats` has a row for each line and bucket, with the missing values last. The first of equal gains wins."""
    l1, l2, complexity, least_weight = options
    lines, buckets, width = stats.shape[0], b.name_extent(stats.shape[1] - 1), stats.shape[2]
    sums, by_equality = b.scan(stats, 1), along(b, by_equality, 0, 3)
    totals, missing = (b.slice_axis(x, 1, buckets, 1) for x in (sums, stats))
    whole = b.reshape(b.slice_axis(totals, 0, 0, 1), (width,))
    below, own = (b.slice_axis(x, 1, 0, buckets) for x in (sums, stats))
    left = stack(b, [b.select(by_equality, own, x) for x in (b.add(below, missing), below)], 2)
    right = b.sub(expanded(b, b.select(by_equality, whole, totals), 2), left)
    count = lines * buckets * 2
    sides = b.concat([b.reshape(left, (count, width)), b.reshape(right, (count, width)), expanded(b, whole, 0)], 0)
    weights, gains = _leaf(b, sides, l1, l2, logits)
    both = b.add(b.slice_axis(gains, 0, 0, count), b.slice_axis(gains, 0, count, count))
    both = b.select(b.gt(both, _NO_GAIN), both, _NO_GAIN)  # a NaN never wins
    best, gain = first_extreme(b, both, 0, "max", I32), b.reduce(both, [0], "max")
    line, pair = b.div(best, b.tensor(2 * buckets, I32)), b.div(best, 2)
    kind = b.select(b.gather(b.reshape(by_equality, (lines,)), line), 2, b.and_(best, 1))
    h = b.slice_axis(whole, 0, logits, width - logits)
    weight = take(b, h, 0, 0) if logits == 1 else b.sqrt(b.reduce(b.mul(h, h), [0]))
    return _Splits(
        b.sub(b.sub(gain, take(b, gains, 0, 2 * count)), complexity),
        line,
        b.sub(pair, b.mul(line, buckets)),
        b.gather(weights, best),
        b.gather(weights, b.add(best, count)),
        b.select(b.or_(b.lt(weight, least_weight), b.eq(gain, _NO_GAIN)), -1, kind),
    )


def _best(
    b: TfBuilder, node_range: Value, stats: Value, by_equality: Value, options: tuple[Value, ...], logits: int
) -> tuple[Value, _Splits]:
    """The nodes in the range that have a split, and those splits. Nodes go one by one, which bounds the memory."""
    width = 2 if logits == 1 else stats.shape[3] if isinstance(stats.shape[3], int) else b.static_shape(stats)[3]
    require(width - logits in (logits, logits * logits), f"{logits} logits cannot have {width - logits} hessians")
    stats = b.require_shape(stats, (DYNAMIC, DYNAMIC, DYNAMIC, width))
    b.require_le(1, stats.shape[1] * (stats.shape[2] - 1), "the stats summary has no buckets")
    l1, l2, *_ = scalars = [as_scalar(b, x) for x in options]
    b.check(b.and_(b.ge(l1, 0), b.ge(l2, 0)), "l1 = ", l1, " and l2 = ", l2, ", but they should be >= 0")
    b.check(b.or_(b.eq(l1, 0), logits == 1), "l1 != 0 is not yet supported for multi-class regularization")
    first, end = as_shape(b, b.require_shape(node_range, (2,), "node_id_range must have shape [2]"))
    b.require_le(end, stats.shape[0], "node_id_range ends at ", end, ", past the stats of ", stats.shape[0], " nodes")
    count = b.name_extent(end - first)

    def visit(position: Dim, *found: Value) -> list[Value]:
        split = _best_of_node(b, take(b, stats, 0, first + position), by_equality, scalars, logits)
        return [b.scatter(old, b.dims([position]), expanded(b, new, 0)) for old, new in zip(found, split)]

    reals, weights, integers = b.full((count,), 0, F32), b.full((count, logits), 0, F32), b.full((count,), 0, I32)
    splits = _Splits(*for_each(b, count, _Splits(reals, integers, integers, weights, weights, integers), visit))
    kept = true_positions(b, b.ge(splits.kinds, 0))
    return b.cast(b.add(kept, first), I32), _Splits(*(b.gather(x, kept) for x in splits))


def _with_names(b: TfBuilder, splits: _Splits) -> _Splits:
    return splits._replace(kinds=b.gather(b.constant(np.array(SPLIT_TYPES, object)), splits.kinds))


@lowers("BoostedTreesCalculateBestGainsPerFeature")
def best_for_each_feature(b: TfBuilder, node_range: Value, summaries: list[Value], *options: Value) -> list[object]:
    found = []
    for summary in summaries:
        stats = expanded(b, b.require_rank(summary, 3, what="stats_summary"), 1)
        stats = b.pad(stats, (0,) * 4, (*stats.shape[:2], stats.shape[2] + 1, stats.shape[3]))
        nodes, splits = _best(b, node_range, stats, b.constant([False]), options, 1)
        found.append((nodes, splits.gains, splits.thresholds, splits.left, splits.right))
    return list(zip(*found))


@lowers("BoostedTreesCalculateBestFeatureSplit")
def best_of_feature(
    b: TfBuilder, node_range: Value, stats: Value, *options: Value, logits_dimension: int, split_type: str
) -> list[Value]:
    stats = b.require_rank(stats, 4, what="stats_summary")
    by_equality = b.full(stats.shape[1:2], split_type == "equality", BOOL)
    nodes, splits = _best(b, node_range, stats, by_equality, options, logits_dimension)
    return [nodes, *_with_names(b, splits)]


@lowers("BoostedTreesCalculateBestFeatureSplitV2")
def best_of_features(
    b: TfBuilder, node_range: Value, summaries: list[Value], split_types: Value, feature_ids: Value, *options: Value,
    logits_dimension: int,
) -> list[Value]:  # fmt: skip
    summaries = b.require_same_shape([b.require_rank(x, 4, what="stats_summary") for x in summaries])
    split_types, feature_ids = (b.require_shape(x, (len(summaries),)) for x in (split_types, feature_ids))
    equal, unequal = (
        strings_equal(b, split_types, text_constant(b, x), wanted=True) for x in ("equality", "inequality")
    )
    b.check(b.or_(equal, unequal), "Incorrect split type: each must be 'inequality' or 'equality'")
    each, stats = summaries[0].shape[1], b.concat(summaries, 1)
    by_equality = b.reshape(b.broadcast(expanded(b, equal, 1), (len(summaries), each)), stats.shape[1:2])
    nodes, splits = _best(b, node_range, stats, by_equality, options, logits_dimension)
    gains, lines, *rest = _with_names(b, splits)
    feature = b.div(lines, each)
    return [nodes, gains, b.gather(feature_ids, feature), b.sub(lines, b.mul(feature, each)), *rest]


@lowers("BoostedTreesCenterBias")
def center_bias(b: TfBuilder, handle: Value, gradients: Value, hessians: Value, l1: Value, l2: Value) -> list[Value]:
    stats = b.concat([b.require_shape(x, (1, 1)) for x in (gradients, hessians)], 1)
    change, _ = _leaf(b, stats, as_scalar(b, l1), as_scalar(b, l2), 1)
    return b.host("trees.center_bias", [handle, b.reshape(change, ())], [TensorType((), BOOL)])
