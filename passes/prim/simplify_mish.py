"""The `simplify-mish` pass."""

from __future__ import annotations

from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.scalars import EXP, LOG1P, LT, SELECT, TANH
from graphkiln.ir.core import Module, Value
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.types import F32
from graphkiln.passes.analysis.rounding import Rounding
from graphkiln.passes.prim.canonical.rules import splat

_FAR = 13
"""Further from zero, `log1p(exp(x))` is `x` or `exp(x)` to a millionth, and its `tanh` is 1 if `x` is positive."""


@register_pass("simplify-mish")
def simplify_mish(module: Module) -> None:
    """Turn `tanh(softplus(x))` in f32 into `n / (n + 2)` with `n = e^x (e^x + 2)`, where the numerics policy allows."""
    for function in module.functions.values():
        tanhs = (op for op in function.body.walk() if op.kind is TANH and op.result.dtype == F32)
        found = [op for op in tanhs if _softplus_of(op.operands[0])]
        if not found:
            continue
        rounding = Rounding(function)
        for op in found:
            if rounding.may_change(op.result) and op.parent is not None and (x := _softplus_of(op.operands[0])):
                b = PrimBuilder(op.parent, op, op.location)
                growth = b.exp(b.min(x, _FAR))
                n = b.mul(growth, b.add(growth, 2))
                op.replace_with([b.div(n, b.add(n, 2))])


def _softplus_of(y: Value) -> Value | None:
    """The `x` of which `y` is the softplus, as the op of that name is lowered."""
    outer = y.defined_by(SELECT)
    if outer is None or (inner := outer.operands[2].defined_by(SELECT)) is None:
        return None
    (is_high, x, _), (is_low, growth, middle) = outer.operands, inner.operands
    above, below = is_high.defined_by(LT), is_low.defined_by(LT)
    exp, log = growth.defined_by(EXP), middle.defined_by(LOG1P)
    if not (above and below and exp and log):
        return None
    high, low = splat(above.operands[0]), splat(below.operands[1])
    is_wired = (above.operands[1], below.operands[0], *exp.operands, *log.operands) == (x, x, x, growth)
    return x if is_wired and high is not None and low is not None and high >= _FAR and low <= -_FAR else None
