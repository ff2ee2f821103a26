"""Rewrites into reductions that every target makes, each where it sees fit."""

from __future__ import annotations

from collections.abc import Iterable

from graphkiln.dialects.loop.kernels import APART
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.dialects.prim.reductions import REDUCE
from graphkiln.dialects.prim.scalars import CAST
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.types import DType, TensorType


def reduce_in_two_kernels(
    b: PrimBuilder, terms: Value, first: Iterable[int], second: int | range, combine: str
) -> Value:
    """Reduce over the axes `first` in a kernel of its own, and then over those, `second`, of what that gives."""
    axes, wide = tuple(first), b.cast(terms, compute_dtype(terms.dtype))
    kept = TensorType(tuple(extent for axis, extent in enumerate(wide.shape) if axis not in axes), wide.dtype)
    partial = b.create(REDUCE, [wide], [kept], {"axes": axes, "combine": combine, APART: True})
    return b.cast(b.reduce(partial.result, [second] if isinstance(second, int) else second, combine), terms.dtype)


def empty_contraction(b: PrimBuilder, op: Operation) -> Value | None:
    """The zeros that a dot or a convolution gives if it has no terms or no results."""
    is_empty = any(0 in value.shape for value in (*op.operands, op.result))
    return b.full(op.result.shape, 0, op.result.dtype) if is_empty else None


def sum_of_products(b: PrimBuilder, x: Value, w: Value, first_axis: int, accumulate: DType | None = None) -> Value:
    """Over the axes from `first_axis` on, in the type that is computed in, or for narrow operands in `accumulate`."""

    def widened(factor: Value) -> Value:
        if accumulate is None or factor.dtype == accumulate:
            return b.cast(factor, compute_dtype(x.dtype))
        # Folding this would store constant weights in the wide type.
        return b.create(CAST, [factor], [TensorType(factor.shape, accumulate)], {"dtype": accumulate}).result

    # The casts come after the broadcasts, so that they are fused into the sum and not stored.
    products = b.mul(*map(widened, b.broadcast_all([x, w])))
    return b.reduce(products, range(first_axis, products.rank))


def dot_as_reduction(b: PrimBuilder, x: Value, w: Value, accumulate: DType | None = None) -> Value:
    *batch, depth, columns = w.shape
    others = b.reshape(b.move_axis(w, -1, -2), (*batch, 1, columns, depth))
    return sum_of_products(b, b.reshape(x, (*x.shape[:-1], 1, depth)), others, x.rank, accumulate)
