"""Recognises attention, so that it can be computed with no matrix of scores in memory."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator

from graphkiln.dialects.loop.target import CpuTarget, target_of
from graphkiln.dialects.loop.tiled import ATTENTION, WIDEST_HEAD, ScoreStep
from graphkiln.dialects.prim import folding, scalars
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.contractions import DOT
from graphkiln.dialects.prim.reductions import REDUCE
from graphkiln.dialects.prim.views import ASSUME_SHAPE, BROADCAST, RESHAPE
from graphkiln.ir.core import Function, Module, Operation, Value
from graphkiln.ir.dims import Shape
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.rewriter import PatternSet
from graphkiln.ir.types import BF16, F16, F32, DType
from graphkiln.passes.analysis.rounding import Rounding
from graphkiln.passes.loop import tuning

_STEPS = (scalars.ADD, scalars.SUB, scalars.MUL, scalars.DIV, scalars.SELECT, scalars.TANH, scalars.CAST)
_RESPELLINGS = (BROADCAST, ASSUME_SHAPE)
_FLOATS = (F16, BF16, F32)


@register_pass("fuse-attention")
def fuse_attention(module: Module) -> None:
    """Replace `softmax(f(q . k)) . v` by `loop.attention`, where `f` scales and masks element by element.

    It applies when nothing else uses the scores or the weights, and a head has at most 128 features. The weights
    are normalised after the second product, not before it, so the numerics policy must allow it. For a CPU the
    operands must be f32.
    """
    dtypes = (F32,) if isinstance(target_of(module), CpuTarget) else _FLOATS
    for function in module.functions.values():
        _fuse_in(function, dtypes)


def _fuse_in(function: Function, dtypes: Collection[DType]) -> None:
    patterns, rounding = PatternSet(PrimBuilder), Rounding(function)

    @patterns.on(DOT)
    def attention(b: PrimBuilder, op: Operation) -> Value | None:
        return _attention(b, op) if op.result.dtype in dtypes and rounding.may_change(op.result) else None

    patterns.apply(function.body)


def _attention(b: PrimBuilder, op: Operation) -> Value | None:
    weights, v = op.operands
    after: list[Operation] = []
    while weights.op and len(weights.users) == 1 and (weights.op.kind is scalars.CAST or _respells(weights.op)):
        after.insert(0, weights.op)
        weights = weights.op.operands[0]
    logits = _softmax_of(weights) if len(weights.users) == 1 and weights.dtype == F32 else None
    chain = next(_chains_from_a_dot(logits, tuning.MOST_SCORE_STEPS), None) if logits else None
    if chain is None or any(
        link.kind is BROADCAST and link.operands[0].shape[-1] != link.result.shape[-1] for link in after
    ):
        return None
    q, k = chain[0].operands
    heads_fit = all(isinstance(head, int) and 0 < head <= WIDEST_HEAD for head in (q.shape[-1], v.shape[-1]))
    alike = (
        q.dtype == k.dtype == v.dtype
        and q.rank == k.rank == v.rank
        and all(link.result.dtype in _FLOATS for link in chain + after)
    )
    if not (heads_fit and alike) or chain[0].parent is not op.parent or 0 in chain[0].result.shape:
        return None
    steps: list[ScoreStep] = []
    others: list[Value] = []
    for previous, link in itertools.pairwise(chain):
        if isinstance(link.kind, scalars.Scalar):
            steps.append(
                (link.kind.mnemonic, len(link.operands), link.operands.index(previous.result), link.result.dtype)
            )
            others += [operand for operand in link.operands if operand is not previous.result]
        else:
            q, k, others = _respelled(b, link, q, k, others)
    for link in filter(_respells, after):
        q, k, others = _respelled(b, link, q, k, others)
    return b.emit(ATTENTION, q, k, v, *others, steps=tuple(steps), accumulate=F32)


def _respells(op: Operation) -> bool:
    """Broadcasting with symbolic extents leaves these between the steps."""
    return op.kind in _RESPELLINGS and op.operands[0].rank == op.result.rank


def _respelled(
    b: PrimBuilder, view: Operation, q: Value, k: Value, others: list[Value]
) -> tuple[Value, Value, list[Value]]:
    """Operands whose scores already have the view's shape."""

    def change(x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else b.emit(BROADCAST if view.kind is BROADCAST else ASSUME_SHAPE, x, shape=shape)

    *batch, queries, keys = shape = view.result.shape
    head = q.shape[-1]
    return change(q, (*batch, queries, head)), change(k, (*batch, head, keys)), [change(x, shape) for x in others]


def _chains_from_a_dot(value: Value, most: int) -> Iterator[list[Operation]]:
    """A dot and the operations that lead from it to `value`, with results that nothing else uses."""
    op = value.op
    if op is not None and op.kind is DOT:
        yield [op]
    elif op is not None and most and (op.kind in _STEPS or _respells(op)):
        for operand in op.operands:
            if len(operand.users) == 1 and op.operands.count(operand) == 1:
                yield from ([*chain, op] for chain in _chains_from_a_dot(operand, most - 1))


def _softmax_of(weights: Value) -> Value | None:
    """The `x` for which the weights are `e * (1 / sum(e))` or `e / sum(e)`, with `e = exp(x - max(x))`."""
    op = weights.op
    if op is None or op.kind not in (scalars.MUL, scalars.DIV):
        return None
    exponentials, total = op.operands
    if op.kind is scalars.MUL:
        reciprocal = _unbroadcast(total).defined_by(scalars.DIV)
        one = folding.unbroadcast_constant(reciprocal.operands[0]) if reciprocal else None
        if reciprocal is None or one is None or not (one == 1).all():
            return None
        total = reciprocal.operands[1]
    exp = exponentials.defined_by(scalars.EXP)
    shift = exp.operands[0].defined_by(scalars.SUB) if exp else None
    if shift is None or not _is_row_total(total, exponentials, "add"):
        return None
    x, greatest = shift.operands
    is_private = len(exponentials.users) == len(x.users) == 2 and len(shift.result.users) == 1
    return x if is_private and _is_row_total(greatest, x, "max_number", "max") else None


def _unbroadcast(value: Value) -> Value:
    broadcast = value.defined_by(BROADCAST)
    return broadcast.operands[0] if broadcast else value


def _is_row_total(total: Value, x: Value, *combiners: str) -> bool:
    kept = _unbroadcast(total).defined_by(RESHAPE)
    reduce = kept.operands[0].defined_by(REDUCE) if kept and kept.result.shape == (*x.shape[:-1], 1) else None
    return (
        reduce is not None
        and reduce.operands[0] is x
        and reduce.attrs["axes"] == (x.rank - 1,)
        and reduce.attrs["combine"] in combiners
    )
