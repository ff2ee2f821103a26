"""The `shorten-sorts` pass."""

from __future__ import annotations

from graphkiln.dialects.loop.selecting import TOP
from graphkiln.dialects.loop.target import CpuTarget, refuse_other_targets
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.reductions import ARGSORT
from graphkiln.dialects.prim.views import SLICE
from graphkiln.ir import dims
from graphkiln.ir.core import Module, Operation, Value
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.rewriter import PatternSet


@register_pass("shorten-sorts")
def shorten_sorts(module: Module) -> None:
    """Where only the front of a sort is read, as in `TopKV2`, select those elements and leave the rest unsorted."""
    refuse_other_targets(module, CpuTarget)
    patterns = PatternSet(PrimBuilder)

    @patterns.on(SLICE)
    def shorten(b: PrimBuilder, op: Operation) -> Value | None:
        (order,), (*rows, count) = op.operands, op.result.shape
        sort = order.defined_by(ARGSORT)
        if sort is None or len(order.users) > 1 or sort.parent is not op.parent:
            return None
        is_front = set(op.attrs["start"]) == {0} and set(op.attrs["step"]) == {1} and tuple(rows) == order.shape[:-1]
        if not is_front or dims.known_le(order.shape[-1], 2 * count):
            return None
        return b.emit(TOP, sort.operands[0], count=count, descending=sort.attrs["descending"])

    for function in module.functions.values():
        patterns.apply(function.body)
