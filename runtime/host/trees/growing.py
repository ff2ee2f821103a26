"""Grows an ensemble by a layer, from splits that compiled code has found, and prunes a finished tree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphkiln._formats.schema import Proto
from graphkiln.dialects.tf.trees import SPLIT_TYPES
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.host.trees.ensemble import Ensemble, split_of, value_of
from graphkiln.runtime.host.trees.layout import laid_out

_PRE_PRUNING, _POST_PRUNING = 1, 2
_SAME_GAIN = 1e-15
_LEAST_SHARE_OF_BIAS = np.float32(0.01)


class _Candidate(NamedTuple):
    node: int
    gain: float
    feature: int
    dimension: int
    threshold: int
    kind: bytes
    left: Array
    right: Array


def _add_leaf(tree: Proto, values: Array) -> None:
    tree.nodes.add(leaf={"scalar": values[0]} if len(values) == 1 else {"vector": {"value": values.tolist()}})


def _add_tree(proto: Proto, values: Array) -> None:
    _add_leaf(proto.trees.add(), values)
    proto.tree_weights.append(1)
    proto.tree_metadata.add()


def center_bias(ensemble: Ensemble, change: Array) -> list[Array]:
    """Whether the bias has still moved enough to go on."""
    trees = ensemble.proto.trees
    if trees and not (trees[0].nodes and trees[0].nodes[0].HasField("leaf")):
        raise InvalidArgumentError("the bias can be centred only while the first tree is a leaf")
    ensemble.will_change(0)
    if not trees:
        _add_tree(ensemble.proto, change.reshape(1))
        return [np.array(True)]
    bias = np.float32(trees[0].nodes[0].leaf.scalar)
    trees[0].nodes[0].leaf.scalar = bias + change
    with np.errstate(all="ignore"):
        return [np.array(abs(change / bias) > _LEAST_SHARE_OF_BIAS)]


def _winners(columns: Sequence[Array]) -> list[_Candidate]:
    best: dict[int, _Candidate] = {}
    each, lists = len(_Candidate._fields), [x.tolist() if x.ndim == 1 else x for x in columns]
    for new in (_Candidate(*row) for start in range(0, len(lists), each) for row in zip(*lists[start : start + each])):
        lead = new.gain - (old := best.setdefault(new.node, new)).gain
        if lead >= _SAME_GAIN or (abs(lead) < _SAME_GAIN and new.feature < old.feature):
            best[new.node] = new
    return [best[node] for node in sorted(best)]


def grow(ensemble: Ensemble, max_depth: Array, pruning: Array, *columns: Array, width: int) -> None:
    """`columns` has the fields of the candidates, for one group of features after another."""
    proto, growth, zeros = ensemble.proto, ensemble.proto.growing_metadata, np.zeros(width, np.float32)
    splits = [split for split in _winners(columns) if not (pruning == _PRE_PRUNING and split.gain < 0)]
    if len(proto.tree_metadata) < (count := len(proto.trees)):
        raise InvalidArgumentError(f"the ensemble has {count} trees, but metadata for {len(proto.tree_metadata)}")
    leaves = (
        {i: value_of(x) for i, x in enumerate(proto.trees[-1].nodes) if x.HasField("leaf")} if count else {0: zeros}
    )
    for split in splits:
        if len(leaves.get(split.node, ())) not in (1, width) or split.kind not in SPLIT_TYPES:
            raise InvalidArgumentError(f"the last tree has no leaf {split.node} to split as {split.kind!r}")
    ensemble.will_change(count - 1)
    growth.num_layers_attempted += 1
    if not count or (len(proto.trees[-1].nodes) == 1 and (count == 1 or proto.tree_metadata[count - 2].is_finalized)):
        growth.num_trees_attempted += 1
    if not count:
        _add_tree(proto, zeros)
    if not splits:
        return
    tree, about = proto.trees[-1], proto.tree_metadata[len(proto.trees) - 1]
    layer = len(tree.nodes), len(tree.nodes) + 2 * len(splits)
    for split in splits:
        _split(tree, split, np.array(leaves[split.node], np.float32))
    about.num_layers_grown += 1
    if about.num_layers_grown >= max_depth:
        layer, about.is_finalized = (0, 1), True
        if pruning == _POST_PRUNING:
            _prune(tree, about, zeros)
        _add_tree(proto, zeros)
    growth.last_layer_node_start, growth.last_layer_node_end = layer


def _split(tree: Proto, split: _Candidate, before: Array) -> None:
    node, first = tree.nodes[split.node], len(tree.nodes)
    if split.node or node.leaf.scalar or node.leaf.HasField("vector"):
        node.metadata.original_leaf.CopyFrom(node.leaf)
    node.metadata.gain = split.gain
    if split.kind == SPLIT_TYPES[2]:
        made, node.categorical_split.value = node.categorical_split, split.threshold
    else:
        made = node.bucketized_split
        made.threshold, made.default_direction = split.threshold, SPLIT_TYPES.index(split.kind)
    made.feature_id, made.dimension_id, made.left_id, made.right_id = split.feature, split.dimension, first, first + 1
    _add_leaf(tree, before + split.left)
    _add_leaf(tree, before + split.right)


def _prune(tree: Proto, about: Proto, zeros: Array) -> None:
    """Undo, from the bottom, the splits that gained less than nothing, and record where their rows go."""
    nodes, parents = tree.nodes, dict[int, int]()
    splits, values = list(map(split_of, nodes)), [np.array(value_of(node) or zeros, np.float32) for node in nodes]
    for number in reversed(laid_out(splits, [()] * len(nodes), "the last tree").order):
        node, split = nodes[number], splits[number]
        if split and node.metadata.gain < 0 and all(nodes[child].HasField("leaf") for child in split[4:]):
            node.leaf.CopyFrom(node.metadata.original_leaf)
            node.ClearField("metadata")
            parents |= dict.fromkeys(split[4:], number)
    new_ids = {old: new for new, old in enumerate(i for i in range(len(nodes)) if i not in parents)}
    for number in range(len(nodes) if parents else 0):
        change = zeros
        while number in parents:
            change, number = change + (values[parents[number]] - values[number]), parents[number]
        about.post_pruned_nodes_meta.add(new_node_id=new_ids[number], logit_change=change.tolist())
    for number in sorted(parents, reverse=True):
        del nodes[number]
    for node in (node for node in nodes if not node.HasField("leaf")):
        kept = getattr(node, node.WhichOneof("kind"))
        kept.left_id, kept.right_id = new_ids.get(kept.left_id, -1), new_ids.get(kept.right_id, -1)
