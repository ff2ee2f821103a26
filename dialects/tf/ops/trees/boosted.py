"""Boosted trees: buckets and predictions, which are compiled, and the ensembles and quantiles that the host keeps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphkiln.dialects.prim.idioms import expanded, flattened, for_each, take
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.dtypes import RESOURCE
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.arrays.searching import search_sorted
from graphkiln.dialects.tf.ops.common import as_scalar
from graphkiln.dialects.tf.ops.host_calls import vector_type
from graphkiln.dialects.tf.ops.trees.walking import FOREST_TYPES, arrays_of, descend, stepper, sum_of_leaves
from graphkiln.dialects.tf.trees import HANDLES, SPLIT_TYPES, Forest, resource_name
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.types import BOOL, F32, I32, I64, STRING, TensorType

_MOST_BOUNDARIES_TO_COUNT = 256
_FLAG, _COUNT, _STAMP, _TEXT = (TensorType((), dtype) for dtype in (BOOL, I32, I64, STRING))
_SUMMARY = TensorType((DYNAMIC, 4), F32)
_ONE_GROUP = FOREST_TYPES._replace(roots=TensorType((1, DYNAMIC), I32), depths=TensorType((1, DYNAMIC), I32))


@lowers(*HANDLES)
def open_handle(b: TfBuilder) -> list[Value]:
    return b.host("trees.open", [], [TensorType((), RESOURCE)], name=resource_name(b.op))


@lowers("IsBoostedTreesEnsembleInitialized", handler="trees.exists", gives=[_FLAG])
@lowers("IsBoostedTreesQuantileStreamResourceInitialized", handler="trees.exists", gives=[_FLAG])
@lowers("BoostedTreesCreateEnsemble", handler="trees.create_ensemble", gives=[])
@lowers("BoostedTreesDeserializeEnsemble", handler="trees.deserialize", gives=[])
@lowers("BoostedTreesSerializeEnsemble", handler="trees.serialize", gives=[_STAMP, _TEXT])
@lowers("BoostedTreesGetEnsembleStates", handler="trees.states", gives=[_STAMP, *[_COUNT] * 3, vector_type(I32, 2)])
def on_host(b: TfBuilder, handle: Value, *scalars: Value, handler: str, gives: Sequence[TensorType]) -> list[Value]:
    return b.host(handler, [handle, *(as_scalar(b, x) for x in scalars)], gives)


@lowers("BoostedTreesCreateQuantileStreamResource")
def create_streams(b: TfBuilder, handle: Value, epsilon: Value, count: Value, *, max_elements: int) -> None:
    b.host("trees.create_streams", [handle, as_scalar(b, epsilon), as_scalar(b, count)], [], most=max_elements)


@lowers("BoostedTreesMakeQuantileSummaries")
def summarize(b: TfBuilder, features: list[Value], weights: Value, epsilon: Value) -> list[Value]:
    return b.host("trees.summarize", [as_scalar(b, epsilon), weights, *features], [_SUMMARY] * len(features))


@lowers("BoostedTreesQuantileStreamResourceAddSummaries", handler="trees.add_summaries", shape=(DYNAMIC, 4))
@lowers("BoostedTreesQuantileStreamResourceDeserialize", handler="trees.set_boundaries", shape=(DYNAMIC,))
def give_streams(b: TfBuilder, handle: Value, parts: list[Value], *, handler: str, shape: Sequence[Dim]) -> None:
    b.host(handler, [handle, *(b.require_shape(part, shape) for part in parts)], [])


@lowers("BoostedTreesFlushQuantileSummaries")
def flush_summaries(b: TfBuilder, handle: Value, *, num_features: int) -> list[Value]:
    return b.host("trees.flush_summaries", [handle], [_SUMMARY] * num_features, count=num_features)


@lowers("BoostedTreesQuantileStreamResourceFlush")
def flush(b: TfBuilder, handle: Value, num_buckets: Value, *, generate_quantiles: bool) -> None:
    b.host("trees.flush", [handle, as_scalar(b, num_buckets)], [], evenly=generate_quantiles)


@lowers("BoostedTreesQuantileStreamResourceGetBucketBoundaries")
def get_boundaries(b: TfBuilder, handle: Value, *, num_features: int) -> list[Value]:
    return arrays_of(b, handle, [vector_type(F32)] * num_features)


@lowers("BoostedTreesBucketize")
def bucketize(b: TfBuilder, features: list[Value], boundaries: list[Value]) -> list[Value]:
    """The first boundary that a value does not exceed, or else the last."""

    def buckets(x: Value, edges: Value) -> Value:
        x = b.require_shape(flattened(b, x), x.shape[:1] or (1,), "a feature must have one value for each row")
        edges = b.require_rank(edges, 1, what="bucket_boundaries")
        count = b.name_extent(edges.shape[0] - 1)
        edges = expanded(b, b.slice_axis(edges, 0, 0, count), 0)
        if dims.known_le(count, _MOST_BOUNDARIES_TO_COUNT):
            return b.reduce(b.cast(b.lt(edges, expanded(b, x, 1)), I32), [1])
        return b.cast(flattened(b, search_sorted(b, edges, expanded(b, x, 0), after_equals=False)), I32)

    return list(map(buckets, features, boundaries))


def _matrices(b: TfBuilder, features: Sequence[Value]) -> list[Value]:
    require(all(x.rank in (1, 2) for x in features), "bucketized features must be vectors or matrices")
    shape = (features[0].shape[0], DYNAMIC)
    return [b.require_shape(x if x.rank == 2 else expanded(b, x, 1), shape) for x in features]


def _logits(b: TfBuilder, forest: Forest[Value], values: Value, wanted: int) -> Value:
    """A matrix that is as wide as the leaves, with the width that the op declares. Without trees, any will do."""
    found, trees = values.shape[1], forest.roots.shape[1]
    b.require_zero((found - wanted) * dims.nonzero(trees), "the leaves have ", found, f" logits, not {wanted}")
    return b.pad(values, (0, 0), (values.shape[0], wanted))


@lowers("BoostedTreesPredict")
def predict(b: TfBuilder, handle: Value, features: list[Value], *, logits_dimension: int) -> Value:
    features, forest = _matrices(b, features), Forest(*arrays_of(b, handle, _ONE_GROUP))
    return sum_of_leaves(b, forest._replace(values=_logits(b, forest, forest.values, logits_dimension)), features)


@lowers("BoostedTreesTrainingPredict")
def training_predict(
    b: TfBuilder, handle: Value, trees: Value, nodes: Value, features: list[Value], *, logits_dimension: int
) -> list[Value]:
    """What the logits have gained since each row was at its cached node, and where it is now.

    The trees are added one by one, as TensorFlow adds them, since a rounding can decide between two splits.
    """
    features = _matrices(b, features)
    trees, nodes = (b.require_shape(x, features[0].shape[:1]) for x in (trees, nodes))
    types = [
        *_ONE_GROUP,
        vector_type(I32),
        vector_type(I32, trees.shape[0]),
        TensorType((trees.shape[0], DYNAMIC), F32),
    ]
    *arrays, ids, resumed, owed = b.host("trees.resume", [handle, trees, nodes], types)
    forest = Forest(*arrays)
    step, count = stepper(b, forest, features), forest.roots.shape[1]
    values, owed = (_logits(b, forest, x, logits_dimension) for x in (forest.values, owed))
    first = b.as_extent(b.min(b.reduce(trees, [0], "min"), count))

    def add_tree(position: Dim, logits: Value, _: Value) -> list[Value]:
        tree = first + position
        root, depth = (take(b, flattened(b, x), 0, tree) for x in (forest.roots, forest.depths))
        is_cached = b.eq(trees, tree)
        leaves = descend(b, step, b.select(is_cached, resumed, b.select(b.lt(trees, tree), root, 0)), depth)
        return [b.add(logits, b.add(b.select(expanded(b, is_cached, 1), owed, 0), b.gather(values, leaves))), leaves]

    start = [b.full(owed.shape, 0, F32), b.full(trees.shape, 0, I32)]
    logits, leaves = for_each(b, count - first, start, add_tree)
    return [logits, b.select(b.lt(b.dims(0), count), b.tensor(count - 1, I32), trees), b.gather(ids, leaves)]


@lowers("BoostedTreesUpdateEnsembleV2")
def grow(
    b: TfBuilder, handle: Value, feature_ids: list[Value], dimension_ids: list[Value], node_ids: list[Value],
    gains: list[Value], thresholds: list[Value], left: list[Value], right: list[Value], split_types: list[Value],
    max_depth: Value, learning_rate: Value, pruning_mode: Value, *, logits_dimension: int,
) -> None:  # fmt: skip
    candidates = []
    for group in zip(node_ids, gains, feature_ids, dimension_ids, thresholds, split_types, left, right):
        count = b.require_rank(group[0], 1, what="node_ids").shape[0]
        candidates += [b.require_shape(x, (count,)) for x in group[:-2]]
        candidates += [
            b.mul(b.require_shape(x, (count, logits_dimension)), as_scalar(b, learning_rate)) for x in group[-2:]
        ]
    options = [as_scalar(b, max_depth), as_scalar(b, pruning_mode)]
    b.host("trees.grow", [handle, *options, *candidates], [], width=logits_dimension)


@lowers("BoostedTreesUpdateEnsemble")
def grow_by_feature(
    b: TfBuilder, handle: Value, feature_ids: Value, node_ids: list[Value], gains: list[Value], thresholds: list[Value],
    left: list[Value], right: list[Value], max_depth: Value, learning_rate: Value, *, pruning_mode: int,
) -> None:  # fmt: skip
    feature_ids, shapes = b.require_shape(feature_ids, (len(node_ids),)), [x.shape for x in node_ids]
    features = [b.broadcast(take(b, feature_ids, 0, i), shape) for i, shape in enumerate(shapes)]
    dimensions = [b.full(shape, 0, I32) for shape in shapes]
    kinds = [b.broadcast(b.constant(np.array(SPLIT_TYPES[0], object)), shape) for shape in shapes]
    options = max_depth, learning_rate, b.constant(pruning_mode, I32)
    grow(b, handle, features, dimensions, node_ids, gains, thresholds, left, right, kinds, *options, logits_dimension=1)
