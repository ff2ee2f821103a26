"""The `fold-scales` pass, which makes inference-time batch normalisation free.

`(x @ w + c) * s` becomes `x @ (w * s) + c * s`. That changes rounding, so `rounding.py` says where it may.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from graphkiln.dialects.prim import contractions, folding, scalars
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.numerics import compact, flush_denormals
from graphkiln.dialects.prim.views import BROADCAST
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Module, Operation, Value
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.types import BF16, F16, F32, F64, DType
from graphkiln.passes.analysis.rounding import Rounding, sums_exactly

# A channel's largest weight must stay this far from underflow and overflow, so that the lesser ones that matter do too.
_HEADROOM = 2.0**24
_HEADROOM_IN_F16 = 2.0**4
_LARGEST_SCALED_BIAS = 2.0**8
"""A larger one is a mean that cancels against the product, and must be subtracted before either is scaled."""


class _Step(NamedTuple):
    """An operation that multiplies its input by, or adds to it, one constant for each channel."""

    op: Operation
    scales: bool
    constant: Array | None
    """None for a cast that changes no value, or need not."""


@register_pass("fold-scales")
def fold_scales(module: Module) -> None:
    """Fold constant per-channel factors into the constant weights of dots and convolutions.

    A constant that is added with `reassociate` joins the bias before it. Other additions keep their order.
    Weights that mixed precision casts are scaled in float32, and their biases are added in it.
    """
    for function in module.functions.values():
        products = [op for op in function.body.walk() if op.kind in (contractions.DOT, contractions.CONV)]
        if not products:
            continue
        rounding = Rounding(function)
        for op in products:
            is_plain = op.result.dtype.is_float and op.operands[1].dtype == op.result.dtype
            if is_plain and len(op.operands[1].users) == 1 and rounding.may_change(op.result):
                _fold(op)


def _fold(op: Operation) -> None:
    weights = folding.unrounded_constant(op.operands[1])
    if weights is not None and weights.dtype not in (np.float32, np.float64):
        return
    dtype = op.result.dtype
    steps = _steps_after(op.result, is_mixed=dtype in (F16, BF16))
    if (
        weights is None
        or not weights.size
        or not any(step.scales or step.op.attrs.get("reassociate") for step in steps)
    ):
        return
    factor = np.ones(weights.shape[-1])
    biases: list[Array] = []
    with np.errstate(all="ignore"):
        for step in steps:
            if step.constant is None:
                continue
            if step.scales:
                factor = factor * step.constant
                biases = [bias * step.constant for bias in biases]
                if any(np.abs(bias).max() > _LARGEST_SCALED_BIAS for bias in biases):
                    return
            elif biases and step.op.attrs.get("reassociate"):
                biases[-1] = biases[-1] + step.constant
            else:
                biases.append(step.constant)
        if not _stays_in_range(weights, factor, dtype) or not all(
            np.isfinite(c.astype(weights.dtype)).all() for c in biases
        ):
            return
        scaled = weights * factor.astype(weights.dtype)
    last = steps[-1].op
    if last.parent is None or (sums_exactly(weights) and not sums_exactly(scaled)):
        return
    b = PrimBuilder(last.parent, last, op.location)
    old_weights = op.operands[1]
    result = b.create(op.kind, [op.operands[0], _as(b, b.constant(scaled), dtype)], [op.result.type], op.attrs).result
    b.location = last.location
    for bias in biases:
        result = b.add(_as(b, result, F64 if dtype == F64 else F32), b.constant(bias.astype(weights.dtype)))
    last.result.replace_uses(_as(b, result, last.result.dtype))
    for replaced in (*(step.op for step in reversed(steps)), op):
        replaced.erase()
    unused = old_weights.op
    while unused is not None and not unused.result.users:
        source = unused.operands[0].op if unused.operands else None
        unused.erase()  # at once, so that there is never a second copy of all the weights
        unused = source


def _as(b: PrimBuilder, x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else b.emit(scalars.CAST, x, dtype=dtype, inserted=True)


def _stays_in_range(weights: Array, factor: Array, stored_as: DType) -> bool:
    leading = tuple(range(weights.ndim - 1))
    largest = np.maximum(weights.max(leading), -weights.min(leading))
    limits = np.finfo(weights.dtype)

    def comfortable(magnitudes: Array, limits: Any = limits, room: float = _HEADROOM) -> bool:
        within = (magnitudes >= float(limits.smallest_normal) * room) & (magnitudes <= float(limits.max) / room)
        return bool((within | (magnitudes == 0)).all())

    if stored_as == F16 and not comfortable(largest * np.abs(factor), np.finfo(np.float16), _HEADROOM_IN_F16):
        return False
    return comfortable(largest) and comfortable(np.abs(factor)) and comfortable(largest * np.abs(factor))


def _steps_after(value: Value, *, is_mixed: bool) -> list[_Step]:
    steps: list[_Step] = []
    while len(value.users) == 1 and (step := _as_step(next(iter(value.users)), value, is_mixed)):
        steps.append(step)
        value = step.op.result
    return steps


def _as_step(op: Operation, x: Value, is_mixed: bool) -> _Step | None:
    if is_mixed and op.kind is scalars.CAST and x.op is not None and op.parent is x.op.parent:
        is_free = op.attrs.get("inserted") or op.result.dtype == F32
        return _Step(op, False, None) if is_free else None
    if op.kind not in (scalars.ADD, scalars.SUB, scalars.MUL, scalars.DIV) or x.op is None:
        return None
    left, right = op.operands
    if op.parent is not x.op.parent or (right is x and op.kind in (scalars.SUB, scalars.DIV)):
        return None
    other = right if left is x else left
    while broadcast := other.defined_by(BROADCAST):
        other = broadcast.operands[0]
    constant = folding.unrounded_constant(other)
    constant = None if constant is None else compact(constant)
    if constant is None or not constant.size or any(extent != 1 for extent in constant.shape[:-1]):
        return None
    per_channel = flush_denormals(constant).reshape(-1).astype(np.float64)
    if not np.isfinite(per_channel).all() or (op.kind is scalars.DIV and not per_channel.all()):
        return None
    if op.kind is scalars.SUB:
        per_channel = -per_channel
    elif op.kind is scalars.DIV:
        per_channel = 1 / per_channel
    return _Step(op, op.kind in (scalars.MUL, scalars.DIV), per_channel)
