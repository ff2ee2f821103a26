"""Passes over a row of the result, and what one of them can leave in that row for the next.

That is how a softmax takes each exponential once.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from graphkiln.dialects.loop import formulas
from graphkiln.dialects.loop.formulas import Formula, Reduction
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.nests import Loops

_COST_OF_A_REDUCTION = 8


def row_passes(nest: Loops) -> list[Reduction]:
    """The reductions that go along the last loop, if all the others enclose them."""
    if nest.around_reductions != len(nest.loops) - 1:
        return []
    return [reduction for reduction in nest.reductions if reduction.over == nest.loops[-1:]]


def costliest_to_keep(nest: Loops, passes: Sequence[Reduction], kept: Collection[Formula]) -> Formula | None:
    """Of the values that the first of `passes` computes and that are needed again. It would overwrite `kept`."""
    (first, *following), value, loop = passes, nest.store.value, nest.loops[-1]
    here = set(_along(loop, first.operands, kept))
    later = [*(reduction.operands[0] for reduction in following), value]
    fitting = (f for f in _along(loop, later, {*here, *kept}) if f.dtype == value.dtype and f.dtype.size >= 4)
    best = max((f for f in fitting if f in here), key=lambda formula: cost_in_row(formula, kept), default=None)
    return best if best is not None and {*_along(loop, later, {best, *kept})}.isdisjoint(kept) else None


def cost_in_row(root: Formula, leaves: Collection[Formula]) -> int:
    """The instructions for one more element of a row."""

    def counts(formula: Formula) -> bool:
        return formula.loops == root.loops and formula not in leaves

    found = filter(counts, formulas.walk([root], lambda f: counts(f) and not isinstance(f, Reduction)))
    return sum(_COST_OF_A_REDUCTION if isinstance(f, Reduction) else f.cost for f in found)


def _along(loop: Loop, roots: Sequence[Formula], leaves: Collection[Formula]) -> list[Formula]:
    return [f for f in formulas.walk(roots, lambda f: loop in f.loops and f not in leaves) if loop in f.loops]
