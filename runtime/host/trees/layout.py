"""Checks trees of any origin, and lays them out as the compiled walk reads them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphkiln.dialects.tf.trees import Forest, Test
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError


class Split(NamedTuple):
    test: Test
    feature: int
    dimension: int
    threshold: int
    first: int
    second: int


class Tree(NamedTuple):
    order: list[int]
    """The nodes that the root reaches, level by level, by their own numbers. The arrays follow this order."""
    nodes: Array
    values: Array
    depth: int


def laid_out(splits: Sequence[Split | None], values: Sequence[Sequence[float]], label: str) -> Tree:
    """A leaf has no split. Only the values of leaves are kept."""
    if not splits:
        raise InvalidArgumentError(f"{label} has no nodes")
    order, levels, rows = [0], {0: 0}, []
    for place, node in enumerate(order):
        split = splits[node]
        rows.append((len(order) - place, *split[:4]) if split else (0,) * 5)
        for child in split[4:] if split else ():
            if child in levels or not 0 <= child < len(splits):
                fault = "is reached twice" if child in levels else f"is not one of its {len(splits)}"
                raise InvalidArgumentError(f"{label} is damaged: node {node} leads to node {child}, which {fault}")
            levels[child] = levels[node] + 1
            order.append(child)
    width = _only_width({len(values[node]) for node in order if not splits[node]}, label)
    kept = np.array([(0,) * width if splits[node] else values[node] for node in order], np.float32)
    return Tree(order, np.array(rows, np.int32), kept, levels[order[-1]])


def _only_width(widths: set[int], label: str) -> int:
    if len(widths) > 1:
        raise InvalidArgumentError(f"{label} has leaves of {min(widths)} and of {max(widths)} values")
    return max(widths, default=1)


def joined(trees: Sequence[Tree], groups: int = 1, members: bytes = b"") -> Forest[Array]:
    """The trees take turns in belonging to each group."""
    width = _only_width({tree.values.shape[1] for tree in trees}, "the ensemble")
    roots = np.cumsum([1, *(len(tree.order) for tree in trees)])[:-1]
    return Forest(
        np.concatenate([np.zeros((1, 5), np.int32), *(tree.nodes for tree in trees)]).T.copy(),
        np.concatenate([np.zeros((1, width), np.float32), *(tree.values for tree in trees)]),
        np.frombuffer(members or b"\0", np.uint8),
        *(np.array(x, np.int32).reshape(-1, groups).T.copy() for x in (roots, [tree.depth for tree in trees])),
    )
