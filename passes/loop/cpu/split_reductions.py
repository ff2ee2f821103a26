"""Gives threads something to share in a large reduction with a small result, and keeps its reads in the cache."""

from __future__ import annotations

import math

from graphkiln.dialects.loop.kernels import APART, is_in_kernel
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.reductions import REDUCE
from graphkiln.ir import dims
from graphkiln.ir.core import Module, Operation, Value
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.rewriter import PatternSet
from graphkiln.passes.loop.cpu import tuning
from graphkiln.passes.loop.reducing import reduce_in_two_kernels


@register_pass("split-reductions")
def split_reductions(module: Module, *, min_elements: int = 1 << 16) -> None:
    """Reduce at least `min-elements` elements to a few in two stages, the first over parts of the outermost axis.

    A reduction of a batch down its columns has two stages too, the first over blocks that stay in the cache.
    An unknown extent counts as a batch of the usual size.
    """
    patterns = PatternSet(PrimBuilder)

    @patterns.on(REDUCE)
    def split(b: PrimBuilder, op: Operation) -> Value | None:
        (x,), combine = op.operands, op.attrs["combine"]
        axis = next((axis for axis, extent in enumerate(x.shape) if extent != 1), None)
        large = (
            math.prod(extent if isinstance(extent, int) else tuning.USUAL_BATCH for extent in x.shape) >= min_elements
        )
        if not large or APART in op.attrs or is_in_kernel(op) or (x.op is not None and APART in x.op.attrs):
            return None
        if outer := _axes_around_blocks(op):
            return reduce_in_two_kernels(b, x, op.attrs["axes"][outer:], range(outer), combine)
        small_result = dims.known_le(dims.product(op.result.shape), tuning.LARGEST_SMALL_RESULT)
        if axis not in op.attrs["axes"] or axis is None or not small_result:
            return None
        extent = x.shape[axis]
        parts = (
            max(n for n in range(1, tuning.MOST_PARTS + 1) if extent % n == 0) if isinstance(extent, int) else extent
        )
        if parts == 1:
            return None
        cut = b.reshape(x, (parts, *x.shape[:axis], extent // parts, *x.shape[axis + 1 :]))
        return reduce_in_two_kernels(b, cut, (axis + 1 for axis in op.attrs["axes"]), 0, combine)

    for function in module.functions.values():
        patterns.apply(function.body)


def _axes_around_blocks(op: Operation) -> int:
    """How many of the first axes to leave to the second stage; 0 unless it reduces several, and only, first axes.

    Each vector of columns goes through all the rows, so in one stage memory would be read once for each.
    """
    (x,), axes = op.operands, tuple(op.attrs["axes"])
    if axes != tuple(range(len(axes))) or len(axes) == x.rank or x.shape[0] == 1:
        return 0
    long_enough = [
        n
        for n in range(1, len(axes))
        if dims.known_le(tuning.FEWEST_ROWS_IN_A_BLOCK, dims.product(x.shape[n : len(axes)]))
    ]
    fitting = (n for n in long_enough if dims.known_le(dims.product(x.shape[n:]), tuning.MOST_ELEMENTS_IN_A_BLOCK))
    return next(fitting, max(long_enough, default=0))
