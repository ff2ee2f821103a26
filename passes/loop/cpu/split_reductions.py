"""Gives threads something to share in a large reduction with a small result."""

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
        small_result = dims.known_le(dims.product(op.result.shape), tuning.LARGEST_SMALL_RESULT)
        if axis not in op.attrs["axes"] or axis is None or not (large and small_result) or APART in op.attrs:
            return None
        extent = x.shape[axis]
        parts = (
            max(n for n in range(1, tuning.MOST_PARTS + 1) if extent % n == 0) if isinstance(extent, int) else extent
        )
        if parts == 1 or is_in_kernel(op) or (x.op is not None and APART in x.op.attrs):
            return None
        cut = b.reshape(x, (parts, *x.shape[:axis], extent // parts, *x.shape[axis + 1 :]))
        return reduce_in_two_kernels(b, cut, (axis + 1 for axis in op.attrs["axes"]), 0, combine)

    for function in module.functions.values():
        patterns.apply(function.body)
