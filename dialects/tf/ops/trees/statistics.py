"""The sums of gradients and hessians for each node of a growing tree and each bucket of a feature."""

from __future__ import annotations

from graphkiln.dialects.prim.idioms import expanded, flattened, stack, within
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.types import F32, F64, I64


def _sums(b: TfBuilder, nodes: Value, parts: list[Value], features: Value, splits: int, buckets: int) -> Value:
    """By node, by column of `features`, by bucket, and by column of `parts`."""
    rows, columns = features.shape
    nodes = b.require_shape(nodes, (rows,), "node_ids must have an element for each of ", rows, " rows")
    stats = b.cast(b.concat([b.require_shape(part, (rows, DYNAMIC)) for part in parts], 1), F64)
    b.check(within(b, nodes, splits), "node id ", nodes, f" is not in [0, {splits})")
    b.check(within(b, features, buckets), "bucket ", features, f" is not in [0, {buckets})")
    lines = b.add(b.mul(expanded(b, b.cast(nodes, I64), 1), columns), b.iota((columns,)))
    places, width = flattened(b, b.add(b.mul(lines, buckets), b.cast(features, I64))), stats.shape[1]
    terms = b.reshape(b.broadcast(expanded(b, stats, 1), (rows, columns, width)), (rows * columns, width))
    sums = b.scatter(b.full((splits * columns * buckets, width), 0, F64), places, terms, "add")
    return b.reshape(b.cast(sums, F32), (splits, columns, buckets, width))


@lowers("BoostedTreesMakeStatsSummary")
def summarize(
    b: TfBuilder, nodes: Value, gradients: Value, hessians: Value, features: list[Value],
    *, max_splits: int, num_buckets: int,
) -> Value:  # fmt: skip
    matrix = stack(b, b.require_same_shape([b.require_rank(x, 1) for x in features]), 1)
    parts = [b.require_shape(x, (DYNAMIC, 1)) for x in (gradients, hessians)]
    return b.move_axis(_sums(b, nodes, parts, matrix, max_splits, num_buckets), 1, 0)


@lowers("BoostedTreesAggregateStats")
def aggregate(
    b: TfBuilder, nodes: Value, gradients: Value, hessians: Value, feature: Value, *, max_splits: int, num_buckets: int
) -> Value:
    """A last bucket is for the missing values."""
    feature = b.require_rank(feature, 2, what="feature")
    feature = b.select(b.eq(feature, -1), num_buckets, feature)
    return _sums(b, nodes, [gradients, hessians], feature, max_splits, num_buckets + 1)
