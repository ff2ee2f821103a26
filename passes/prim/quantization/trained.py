"""Finds the grid that fake quantisation has left a tensor on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.movement import CONCAT, PAD
from graphkiln.dialects.prim.primitive import View
from graphkiln.dialects.prim.reductions import REDUCE
from graphkiln.ir.core import Operation, Value
from graphkiln.passes.prim.canonical.rules import splat

_MONOTONIC = (scalars.ADD, scalars.SUB, scalars.MUL, scalars.MAX, scalars.MIN, scalars.FLOOR, scalars.ROUND)


class TrainedGrid(NamedTuple):
    """Each element is `step * (n - zero)` for an `n` from 0 to 255."""

    step: float
    zero: int


def trained_grid(x: Value) -> TrainedGrid | None:
    while x.op is not None and _only_picks(x.op):
        x = x.op.operands[0]
    if concat := x.defined_by(CONCAT):
        first, *others = map(trained_grid, concat.operands)
        return first if all(other == first for other in others) else None
    product = x.defined_by(scalars.MUL)
    count, step = (product.operands[0], splat(product.operands[1])) if product else (x, 1.0)
    if step is None or not 0 < step < np.inf:
        return None
    ends = _ends_of(count) if count.defined_by(scalars.FLOOR) or count.defined_by(scalars.ROUND) else None
    if ends is None or (low := min(*ends, 0)) < max(*ends, 0) - 255:
        return None
    return TrainedGrid(step, int(-low))


def _only_picks(op: Operation) -> bool:
    """Whether each element of its result is one of its first operand's, or 0 or 6, or the padding of a max pool."""
    if op.kind in (PAD, scalars.MAX, scalars.MIN):
        return splat(op.operands[1]) in (0, 6, -np.inf, np.finfo(np.float32).min)
    return isinstance(op.kind, View) or (op.kind is REDUCE and op.attrs["combine"].startswith("max"))


def _ends_of(x: Value) -> list[float] | None:
    """What a chain of operations with constants makes of the two infinities, back to where it clamps both."""
    chain: list[Operation] = []
    while not {scalars.MAX, scalars.MIN} <= {op.kind for op in chain}:
        op = x.op
        if op is None or op.kind not in _MONOTONIC or None in map(splat, op.operands[1:]):
            return None
        chain.insert(0, op)
        x = op.operands[0]
    ends = np.array([-np.inf, np.inf], np.float32)
    for op in chain:
        assert isinstance(op.kind, scalars.Scalar)
        ends = op.kind.evaluate(ends, *(np.array(splat(other), np.float32) for other in op.operands[1:]))
    return [float(end) for end in ends] if np.isfinite(ends).all() else None
