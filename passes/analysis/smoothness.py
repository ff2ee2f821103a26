"""Shows that a root, a divisor or a comparison is smooth where it stands, so that rounding decides nothing there."""

from __future__ import annotations

import functools
import math

import numpy as np

from graphkiln.dialects.prim import folding, scalars
from graphkiln.dialects.prim.movement import CONCAT, PAD
from graphkiln.dialects.prim.primitive import View
from graphkiln.dialects.prim.reductions import REDUCE
from graphkiln.dialects.prim.sources import DIMS
from graphkiln.ir import dims
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Operation, Value
from graphkiln.passes.prim.canonical.rules import splat

COMPARISONS = {scalars.EQ, scalars.NE, scalars.LT, scalars.LE}

_DEEPEST_BOUND = 16
_DEEPEST_BRANCH = 6
_PROBES = 32


def is_square(op: Operation) -> bool:
    return op.kind is scalars.MUL and op.operands[0] is op.operands[1] and op.result.dtype.is_float


class LowerBounds:
    """Gives a number that no element of a tensor is below, or minus infinity."""

    def __init__(self) -> None:
        self._known: dict[Value, float] = {}

    def __call__(self, value: Value, depth: int = _DEEPEST_BOUND) -> float:
        if value.op is None or value.dtype.kind not in "iuf" or not depth:
            return -math.inf
        if value not in self._known:
            bound = self._of(value.op, depth - 1)
            self._known[value] = -math.inf if math.isnan(bound) else bound
        return self._known[value]

    def _of(self, op: Operation, depth: int) -> float:
        kind = op.kind
        if (constant := folding.unbroadcast_constant(op.results[0])) is not None:
            return float(constant.min()) if constant.size else -math.inf
        if kind in (scalars.ABS, scalars.EXP, scalars.SIGMOID) or is_square(op):
            return 0.0
        if kind is DIMS:
            return 0.0 if all(dims.known_le(0, dim) for dim in op.attrs["values"]) else -math.inf
        bounds = (self(operand, depth) for operand in op.operands)
        if isinstance(kind, View) or kind in (PAD, CONCAT, scalars.MIN, scalars.CAST):
            return min(bounds)
        if kind is scalars.MAX:
            return max(bounds)
        if kind is scalars.ADD:
            return sum(bounds)
        if kind is scalars.SQRT:
            return math.sqrt(max(*bounds, 0))
        keeps_sign = kind in (scalars.MUL, scalars.DIV) or (kind is REDUCE and op.attrs["combine"] == "add")
        return 0.0 if keeps_sign and min(bounds) >= 0 else -math.inf


def selects_continuously(comparison: Operation) -> bool:
    """Whether it only chooses between branches that meet at its threshold, as those of an ELU or a leaky ReLU do."""
    x, other = comparison.operands
    if splat(other) is None:
        x, other = other, x
    threshold, users = splat(other), comparison.result.users
    return threshold is not None and all(op.kind is scalars.SELECT and _meet(op, x, threshold) for op in users)


def _meet(select: Operation, x: Value, threshold: float) -> bool:
    """Evaluate both branches with `x` at the threshold, and whatever else they read at random numbers of all sizes."""
    random = np.random.default_rng(0)

    @functools.cache
    def anywhere(value: Value) -> Array:
        number = splat(value)
        if number is None and value.dtype.is_float:
            number = random.standard_normal(_PROBES) * 10 ** random.uniform(-3, 4, _PROBES)
        elif number is None:
            number = random.integers(0, 2, _PROBES)
        return np.broadcast_to(number, _PROBES).astype(value.dtype.numpy)

    @functools.cache
    def at_threshold(value: Value, depth: int) -> Array | None:
        """None if it does not follow from `x`."""
        op = value.op
        if value is x:
            return np.full(_PROBES, threshold, x.dtype.numpy)
        if op is None or not isinstance(op.kind, scalars.Scalar) or not depth:
            return None
        if all(at_threshold(operand, depth - 1) is None for operand in op.operands):
            return None
        return np.asarray(op.kind.evaluate(*(probe(operand, depth - 1) for operand in op.operands), **op.attrs))

    def probe(value: Value, depth: int) -> Array:
        found = at_threshold(value, depth)
        return anywhere(value) if found is None else found

    if not select.result.dtype.is_float:
        return False
    with np.errstate(all="ignore"):
        first, second = (probe(branch, _DEEPEST_BRANCH).astype(np.float64) for branch in select.operands[1:])
        return bool(np.allclose(first, second, rtol=1e-5, atol=0))
