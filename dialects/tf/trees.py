"""How decision trees are named and laid out, in the IR and at run time."""

from __future__ import annotations

from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

from graphkiln.ir.core import Operation

T = TypeVar("T")

FROZEN_ARRAYS = "gk.arrays"
"""On an op that reads trees or bucket boundaries which nothing changes any more: what the host would give it."""

HANDLES = {
    "BoostedTreesEnsembleResourceHandleOp": "tree ensemble",
    "BoostedTreesQuantileStreamResourceHandleOp": "quantile stream",
    "SimpleMLCreateModelResource": "decision forest",
}
READERS = (
    "BoostedTreesPredict",
    "BoostedTreesQuantileStreamResourceGetBucketBoundaries",
    "SimpleMLInferenceOpWithHandle",
)
SPLIT_TYPES = (b"INEQUALITY_DEFAULT_LEFT", b"INEQUALITY_DEFAULT_RIGHT", b"EQUALITY_DEFAULT_RIGHT")


def resource_name(op: Operation) -> tuple[str, ...]:
    """What its `Resources` know the object behind a handle op by."""
    kind = HANDLES[op.name.removeprefix("tf.")]
    return ("trees", kind, op.attrs.get("container", ""), op.attrs.get("shared_name") or op.location.node)


class Test(IntEnum):
    """When a row whose feature is `x` goes to a node's second child."""

    GREATER = 0
    UNEQUAL = 1
    MEMBER = 2
    """Bit `x` is set in the bitmap that begins at byte `threshold` of `members`."""


class Link(IntEnum):
    """What turns the scores of a decision forest into its predictions."""

    IDENTITY = 0
    EXP = 1
    SIGMOID = 2
    SOFTMAX = 3


class Forest(NamedTuple, Generic[T]):
    """Trees over integer features. Node 0 is a leaf of zeros that belongs to none of them."""

    nodes: T
    """Five rows: how far ahead the two children begin (0 for a leaf), the test, feature, dimension and threshold."""
    values: T
    """A row for each node."""
    members: T
    roots: T
    """A row for each group of trees, whose leaves are summed."""
    depths: T
    """Of the tree at each root."""
