"""Takes into dots and convolutions what they can do at no cost."""

from __future__ import annotations

from graphkiln.dialects.prim import contractions, movement, views
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Value
from graphkiln.passes.prim.canonical.rules import canonical, is_positive_zero


@canonical.on(contractions.CONV)
def fold_zero_padding(b: PrimBuilder, op: Operation) -> Value | None:
    transpose = op.operands[0].defined_by(views.TRANSPOSE)  # which a channels-first graph has here
    pad = (transpose or op).operands[0].defined_by(movement.PAD)
    if pad is None or not is_positive_zero(pad.operands[1]) or any(step != 1 for step in pad.attrs["step"]):
        return None
    x, padded = pad.operands[0], op.operands[0].shape
    perm = transpose.attrs["perm"] if transpose else range(x.rank)
    low, shape = [pad.attrs["low"][axis] for axis in perm], [x.shape[axis] for axis in perm]
    only_spatial = all(low[axis] == 0 and padded[axis] == shape[axis] for axis in (0, -1))
    # What a pad crops must read as zero, not as the element that was there.
    keeps_all = all(dims.known_le(0, a) and dims.known_le(a + n, size) for a, n, size in zip(low, shape, padded))
    if not (only_spatial and keeps_all):
        return None
    total = tuple(own + extra for own, extra in zip(op.attrs["low"], low[1:-1]))
    return b.emit(contractions.CONV, b.transpose(x, perm), op.operands[1], **(op.attrs | {"low": total}))


@canonical.on(views.RESHAPE)
def multiply_without_flattening(b: PrimBuilder, op: Operation) -> Value | None:
    """A dot with a shared right side takes any leading axes, so a dense layer need not flatten and restore them."""
    product, shape = op.operands[0], op.result.shape
    dot = product.defined_by(contractions.DOT)
    if dot is None or len(product.users) > 1 or dot.parent is not op.parent:
        return None
    rows, weights = dot.operands
    if weights.rank != 2 or len(shape) < 2 or shape[-1] != product.shape[-1] or not rows.defined_by(views.RESHAPE):
        return None
    if not dims.known_le(1, shape[-1]) and dims.product(shape[:-1]) != dims.product(rows.shape[:-1]):
        return None  # with no columns, the reshape may change the number of rows
    return b.emit(contractions.DOT, b.reshape(rows, (*shape[:-1], rows.shape[-1])), weights)
