"""The `canonicalize` pass. Its rewrites are in `canonical/`."""

from __future__ import annotations

from graphkiln.ir.core import Module
from graphkiln.ir.pass_manager import register_pass
from graphkiln.passes.prim.canonical import arithmetic, contractions, control, transposes, views  # noqa: F401
from graphkiln.passes.prim.canonical.rules import canonical


@register_pass("canonicalize")
def canonicalize(module: Module) -> None:
    """Fold constants and simplify primitives, keeping NaNs, infinities and signed zeros."""
    for function in module.entry_points():
        canonical.apply(function.body)
