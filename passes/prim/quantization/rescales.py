"""Merges the scales and biases between two integer products, so that one multiply-add is left for each term.

Only quantisation makes a `prim.fma`, and its error is far above that of any change in rounding here.
"""

from __future__ import annotations

import numpy as np

from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.folding import unbroadcast_constant
from graphkiln.dialects.prim.rescaling import FMA, SATURATE
from graphkiln.dialects.prim.scalars import ADD, MAX, MIN, MUL, Scalar
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.rewriter import PatternSet

rescales: PatternSet[PrimBuilder] = PatternSet(PrimBuilder)


def _are_by_channel(*values: Value) -> bool:
    """Whether they are finite constants that vary only along the last axis."""
    arrays = map(unbroadcast_constant, values)
    return all(a is not None and a.size == (a.shape or (1,))[-1] and np.isfinite(a).all() for a in arrays)


def _sole_source(op: Operation, x: Value, *kinds: Scalar) -> Operation | None:
    """What makes the operand `x` for `op` alone, if that is one of `kinds` with a constant for its second operand."""
    source = x.op
    if source is None or source.kind not in kinds or source.parent is not op.parent or len(x.users) > 1:
        return None
    return source if op.operands.count(x) == 1 and _are_by_channel(source.operands[1]) else None


@rescales.on(ADD)
def add_into_rescale(b: PrimBuilder, op: Operation) -> Value | None:
    for x, other in (op.operands, op.operands[::-1]):
        if (inner := _sole_source(op, x, FMA)) and _are_by_channel(inner.operands[2]):
            return b.apply(FMA, *inner.operands[:2], b.add(other, inner.operands[2]))
    return None


@rescales.on(FMA)
def merge_rescales(b: PrimBuilder, op: Operation) -> Value | None:
    x, factor, addend = op.operands
    inner = _sole_source(op, x, FMA, ADD, MUL) if _are_by_channel(factor, addend) else None
    if inner is None:
        return None
    source, constant, *term = inner.operands
    if inner.kind is ADD:
        return b.apply(FMA, source, factor, b.apply(FMA, constant, factor, addend))
    return b.apply(FMA, source, b.mul(constant, factor), b.apply(FMA, *term, factor, addend) if term else addend)


@rescales.on(FMA)
def rescale_before_clamping(b: PrimBuilder, op: Operation) -> Value | None:
    x, factor, addend = op.operands
    clamp = _sole_source(op, x, MAX, MIN) if _are_by_channel(factor, addend) else None
    factors = unbroadcast_constant(factor)
    if clamp is None or factors is None or factors.min() <= 0:
        return None
    return b.apply(MAX if clamp.kind is MAX else MIN, *(b.apply(FMA, y, factor, addend) for y in clamp.operands))


@rescales.on(SATURATE)
def drop_clamps_that_saturate(b: PrimBuilder, op: Operation) -> Value | None:
    """A ReLU before unsigned integers is one."""
    limits, x, kept, dropped = np.iinfo(op.result.dtype.numpy), op.operands[0], list[Operation](), False
    reader = op
    while clamp := _sole_source(reader, x, MAX, MIN):
        reader, (x, bound) = clamp, clamp.operands
        bounds = unbroadcast_constant(bound)
        assert bounds is not None
        if bounds.max() < limits.min + 0.5 if clamp.kind is MAX else bounds.min() > limits.max - 0.5:
            dropped = True
        else:
            kept.insert(0, clamp)
    if not dropped:
        return None
    for clamp in kept:
        x = b.apply(MAX if clamp.kind is MAX else MIN, x, clamp.operands[1])
    return b.emit(SATURATE, x, **op.attrs)
