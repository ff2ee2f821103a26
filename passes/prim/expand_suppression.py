"""The `expand-suppression` pass."""

from __future__ import annotations

from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.suppression import SUPPRESS, suppress_in_loop
from graphkiln.ir.core import Module
from graphkiln.ir.pass_manager import register_pass, run_passes


@register_pass("expand-suppression")
def expand_suppression(module: Module) -> None:
    """Write `prim.suppress` as a loop of other primitives, each of which a GPU spreads over all the boxes."""
    found = [op for op in module.walk() if op.kind is SUPPRESS]
    for op in found:
        assert op.parent is not None
        b = PrimBuilder(op.parent, op, op.location)
        op.replace_with([suppress_in_loop(b, *op.operands, count=op.attrs["count"])])
    if found:
        run_passes(module, "canonicalize,hoist-invariants,cse,dce")
