"""Takes into dots and convolutions what they can do at no cost."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim import contractions, movement, views
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Value
from graphkiln.passes.prim.canonical.rules import canonical, is_positive_zero


@canonical.on(contractions.CONV)
def fold_zero_padding(b: PrimBuilder, op: Operation) -> Value | None:
    source, axes = _behind_moved_axes(op.operands[0])  # as a channels-first or a 1-D graph has here
    pad = source.defined_by(movement.PAD)
    if pad is None or not is_positive_zero(pad.operands[1]) or any(step != 1 for step in pad.attrs["step"]):
        return None
    x, padded = pad.operands[0], op.operands[0].shape
    low = [0 if axis is None else pad.attrs["low"][axis] for axis in axes]
    shape = [1 if axis is None else x.shape[axis] for axis in axes]
    only_spatial = all(low[axis] == 0 and padded[axis] == shape[axis] for axis in (0, -1))
    # What a pad crops must read as zero, not as the element that was there.
    keeps_all = all(dims.known_le(0, a) and dims.known_le(a + n, size) for a, n, size in zip(low, shape, padded))
    if not (only_spatial and keeps_all):
        return None
    total = tuple(own + extra for own, extra in zip(op.attrs["low"], low[1:-1]))
    x = b.reshape(b.transpose(x, [axis for axis in axes if axis is not None]), tuple(shape))
    return b.emit(contractions.CONV, x, op.operands[1], **(op.attrs | {"low": total}))


def _behind_moved_axes(x: Value) -> tuple[Value, Sequence[int | None]]:
    """What `x` transposes or adds a height of 1 to, and which axis of that each of its own is."""
    if transpose := x.defined_by(views.TRANSPOSE):
        return transpose.operands[0], transpose.attrs["perm"]
    if (reshape := x.defined_by(views.RESHAPE)) and _adds_height(reshape.operands[0], x):
        return reshape.operands[0], (0, None, *range(1, x.rank - 1))
    return x, range(x.rank)


def _adds_height(line: Value, image: Value) -> bool:
    return image.shape == (*line.shape[:1], 1, *line.shape[1:])


@canonical.on(views.SLICE)
def crop_convolution(b: PrimBuilder, op: Operation) -> Value | None:
    """The last rows and columns of a convolution are not computed if they are dropped."""
    (y,), shape = op.operands, op.result.shape
    if set(op.attrs["start"]) != {0} or set(op.attrs["step"]) != {1} or len(y.users) > 1:
        return None
    if (reshape := y.defined_by(views.RESHAPE)) and _adds_height(y, reshape.operands[0]):
        y, shape = reshape.operands[0], (shape[0], 1, *shape[1:])
    conv = y.defined_by(contractions.CONV)
    if conv is None or len(y.users) > 1 or conv.parent is not op.parent:
        return None
    if (shape[0], shape[-1]) != (y.shape[0], y.shape[-1]):
        return None
    x, w = conv.operands
    if {*w.shape[:-2], *conv.attrs["strides"]} == {1} and not any(conv.attrs["low"]) and x.shape[:-1] == y.shape[:-1]:
        x = b.slice(x, (0,) * x.rank, (*shape[:-1], x.shape[-1]))
    return b.reshape(b.emit(contractions.CONV, x, w, **(conv.attrs | {"size": shape[1:-1]})), op.result.shape)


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
    return b.emit(contractions.DOT, b.reshape(rows, (*shape[:-1], rows.shape[-1])), weights, **dot.attrs)
