"""The `expand-composites` pass."""

from __future__ import annotations

from collections.abc import Callable

from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.fourier import RFFT, rfft_by_products
from graphkiln.dialects.prim.suppression import SUPPRESS, suppress_in_loop
from graphkiln.ir.core import Module, Value
from graphkiln.ir.kinds import OpKind
from graphkiln.ir.pass_manager import register_pass, run_passes

_EXPANSIONS: dict[OpKind, Callable[..., Value]] = {RFFT: rfft_by_products, SUPPRESS: suppress_in_loop}


@register_pass("expand-composites")
def expand_composites(module: Module) -> None:
    """Write what only a CPU has kernels for in other primitives: `prim.rfft` as products, `prim.suppress` as a loop."""
    found = [op for op in module.walk() if op.kind in _EXPANSIONS]
    for op in found:
        assert op.parent is not None
        op.replace_with([_EXPANSIONS[op.kind](PrimBuilder(op.parent, op, op.location), *op.operands, **op.attrs)])
    if found:
        run_passes(module, "canonicalize,hoist-invariants,cse,dce")
