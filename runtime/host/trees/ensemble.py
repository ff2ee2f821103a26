"""An ensemble of boosted trees, kept as TensorFlow's message so that it is saved as it was read."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphkiln._formats.schema import Proto
from graphkiln.dialects.tf.trees import Forest, Test
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.host.trees.layout import Split, Tree, joined, laid_out
from graphkiln.runtime.host.trees.messages import parsed
from graphkiln.runtime.state.elements import scalar_of


def value_of(node: Proto) -> Sequence[float]:
    """For a split, what it had as a leaf; nothing if that was not recorded."""
    if not (node.HasField("leaf") or node.metadata.HasField("original_leaf")):
        return ()
    leaf = node.leaf if node.HasField("leaf") else node.metadata.original_leaf
    return tuple(leaf.vector.value) if leaf.HasField("vector") else (leaf.scalar,)


def split_of(node: Proto) -> Split | None:
    if (kind := node.WhichOneof("kind")) == "leaf":
        return None
    if kind not in ("bucketized_split", "categorical_split"):
        raise InvalidArgumentError(
            f"a node of a boosted tree must be a leaf or split on buckets, not be {kind or 'empty'}"
        )
    split = getattr(node, kind)
    test, threshold = (Test.GREATER, split.threshold) if kind == "bucketized_split" else (Test.UNEQUAL, split.value)
    return Split(test, split.feature_id, split.dimension_id, threshold, split.left_id, split.right_id)


class Ensemble:
    def __init__(self, stamp: Array, serialized: Array) -> None:
        self.deserialize(stamp, serialized)

    def deserialize(self, stamp: Array, serialized: Array) -> None:
        self.stamp, self.proto = int(stamp), parsed("TreeEnsemble", serialized.item(), "tree ensemble proto")
        self._trees: list[Tree] = []
        self._forest: Forest[Array] | None = None

    def serialize(self) -> list[Array]:
        return [np.array(self.stamp, np.int64), scalar_of(self.proto.SerializeToString())]

    def states(self) -> list[Array]:
        count, growth = len(self.proto.trees), self.proto.growing_metadata
        is_growing = count and not any(about.is_finalized for about in self.proto.tree_metadata[count - 1 : count])
        layer = [growth.last_layer_node_start, max(growth.last_layer_node_end, 1)]
        counts = (count, count - is_growing, growth.num_layers_attempted, layer)
        return [np.array(self.stamp, np.int64), *(np.array(x).astype(np.int32) for x in counts)]

    def will_change(self, tree: int) -> None:
        """Training changes only the last tree, so the others are not laid out again."""
        self.stamp, self._forest = self.stamp + 1, None
        del self._trees[max(tree, 0) :]

    def arrays(self) -> Forest[Array]:
        trees, weights = self.proto.trees, self.proto.tree_weights
        if len(weights) < len(trees):
            raise InvalidArgumentError(f"the ensemble has {len(trees)} trees, but {len(weights)} tree weights")
        for number in range(len(self._trees), len(trees)):
            nodes = trees[number].nodes
            tree = laid_out(list(map(split_of, nodes)), list(map(value_of, nodes)), f"tree {number}")
            self._trees.append(tree._replace(values=tree.values * np.float32(weights[number])))
        self._forest = self._forest or joined(self._trees)
        return self._forest

    def resume(self, trees: Array, nodes: Array) -> list[Array]:
        """The forest, each node's own number, each row's place, and what to add there besides the leaf it reaches."""
        forest = self.arrays()
        ids = np.concatenate([[0], *(tree.order for tree in self._trees)]).astype(np.int32)
        pairs, rows = np.unique(trees.astype(np.int64) << 32 | np.maximum(nodes, -1) + 1, return_inverse=True)
        places, owed = np.zeros(len(pairs), np.int32), np.zeros((len(pairs), forest.values.shape[1]), np.float32)
        for i, pair in enumerate(pairs.tolist() if self._trees else ()):
            tree, node = pair >> 32, (pair & 0xFFFFFFFF) - 1
            try:
                place, owed[i] = self._since(range(len(self._trees)).index(tree), node, owed.shape[1])
            except (IndexError, ValueError):
                raise InvalidArgumentError(f"the ensemble has no node {node} in tree {tree} to resume from") from None
            places[i] = forest.roots[0, tree] + place
        return [*forest, ids, places[rows], owed[rows]]

    def _since(self, tree: int, node: int, width: int) -> tuple[int, Array]:
        change = np.zeros(width, np.float32)
        if node < 0:  # the row has had nothing from this tree yet
            return 0, change
        for about in self.proto.tree_metadata[tree : tree + 1]:
            if about.is_finalized and about.post_pruned_nodes_meta:
                moved = about.post_pruned_nodes_meta[node]
                node, change[: len(moved.logit_change)] = moved.new_node_id, moved.logit_change
        change -= np.array(value_of(self.proto.trees[tree].nodes[node]) or 0, np.float32)
        return self._trees[tree].order.index(node), change * np.float32(self.proto.tree_weights[tree])
