"""The `expand-cubes` pass."""

from __future__ import annotations

from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.scalars import POW
from graphkiln.ir.core import Module
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.types import BF16, F16
from graphkiln.passes.analysis.rounding import Rounding
from graphkiln.passes.prim.canonical.rules import splat


@register_pass("expand-cubes")
def expand_cubes(module: Module) -> None:
    """Turn `x ** 3` into `x * x * x`, which rounds twice, where the numerics policy allows."""
    for function in module.functions.values():
        cubes = [op for op in function.body.walk() if op.kind is POW and splat(op.operands[1]) == 3]
        if not cubes:
            continue
        rounding = Rounding(function)
        for op in cubes:
            x = op.operands[0]
            is_allowed = x.dtype.is_integer or (x.dtype not in (F16, BF16) and rounding.may_change(op.result))
            if is_allowed and op.parent is not None:
                b = PrimBuilder(op.parent, op, op.location)
                op.replace_with([b.mul(b.mul(x, x), x)])
