"""Integer and weights-only precisions change no type. They are attributes of a node, for `quantize` to act on."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.dialects.tf.precision_lists import ALLOW, DENY, NODE_PRECISION, NODE_RANGES, TABLE_LOOKUPS
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Operation
from graphkiln.passes.tf.precision.painting import Policy


class Mark(NamedTuple):
    precision: str
    reason: str
    ranges: Array | None = None


def usual_mark(op: Operation, policy: Policy) -> Mark:
    """What the lists give a node. Tables are narrowed only with the other weights, since that saves space alone."""
    on_list = policy.lists.get(op_type := op_type_of(op))
    if on_list in (None, DENY):
        return Mark("float32", "on the deny list" if on_list else "on no list")
    if on_list == ALLOW or (policy.weights_only and op_type in TABLE_LOOKUPS):
        return Mark(
            policy.mode + "-weights" * policy.weights_only, "on the allow list" if on_list == ALLOW else "a table"
        )
    return Mark("float32", "not a product")


def unmark(ops: Iterable[Operation]) -> None:
    for op in ops:
        if NODE_PRECISION in op.attrs:
            op.attrs = {name: value for name, value in op.attrs.items() if name not in (NODE_PRECISION, NODE_RANGES)}


def mark(op: Operation, given: Mark) -> None:
    unmark([op])
    if given.precision != "float32":
        ranges = {} if given.ranges is None else {NODE_RANGES: given.ranges}
        op.attrs = op.attrs | {NODE_PRECISION: given.precision} | ranges
