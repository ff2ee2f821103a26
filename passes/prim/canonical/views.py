"""A view of a view is one view, or none."""

from __future__ import annotations

from graphkiln.dialects.prim import lists, movement, views
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.idioms import expanded, inserted, replaced
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Shape
from graphkiln.passes.prim.canonical.rules import canonical

_MOST_SEARCHED = 256
"""Parts of a concatenation, each of which may have a slice that searches them all."""


@canonical.on(views.RESHAPE, views.BROADCAST, views.ASSUME_SHAPE)
def merge_shape_changes(b: PrimBuilder, op: Operation) -> Value | None:
    x, shape = op.operands[0], op.result.shape
    if x.shape == shape:
        return x
    inner = x.defined_by(op.kind)
    if inner is None:
        return None
    source = inner.operands[0]
    if op.kind is views.RESHAPE:
        return b.reshape(source, shape)
    # Two different extents may each have been checked against a symbol; at run time one of the checks fails.
    for old, new in zip(reversed(source.shape), reversed(shape)):
        if old != new and isinstance(old - new, int) and (old != 1 or op.kind is views.ASSUME_SHAPE):
            return None
    if op.kind is views.BROADCAST or source.shape == shape:
        return b.broadcast(source, shape)
    return b.emit(views.ASSUME_SHAPE, source, shape=shape)


@canonical.on(views.RESHAPE, views.SLICE, views.TRANSPOSE, views.ASSUME_SHAPE, views.WINDOWS)
def view_of_splat(b: PrimBuilder, op: Operation) -> Value | None:
    broadcast = op.operands[0].defined_by(views.BROADCAST)
    if broadcast is None or any(extent != 1 for extent in broadcast.operands[0].shape):
        return None
    return b.broadcast(b.reshape(broadcast.operands[0], ()), op.result.shape)


@canonical.on(views.SLICE)
def merge_slices(b: PrimBuilder, op: Operation) -> Value | None:
    x, start, step, shape = op.operands[0], op.attrs["start"], op.attrs["step"], op.attrs["shape"]
    if shape == x.shape and all(a == 0 and s == 1 for a, s in zip(start, step)):
        return x
    inner = x.defined_by(views.SLICE)
    if inner is None or not all(isinstance(dim, int) for dim in (*x.shape, *inner.attrs["start"])):
        return None  # with symbols, the two slices' bounds may be checked separately and at run time
    steps = [outer * first for outer, first in zip(step, inner.attrs["step"])]
    return b.slice(inner.operands[0], views.SLICE.source_index(inner, start), shape, steps)


@canonical.on(views.SLICE)
def slice_one_part_of_concat(b: PrimBuilder, op: Operation) -> Value | None:
    found = _part_holding(op.operands[0], op.attrs["start"], op.result.shape, op.attrs["step"])
    return found and b.slice(*found, op.result.shape, op.attrs["step"])


def _part_holding(x: Value, start: Shape, shape: Shape, step: Shape) -> tuple[Value, Shape] | None:
    """If `x` is a concatenation: the one part that has all of the slice, and where it starts there."""
    concat = x.defined_by(movement.CONCAT)
    if concat is None or step[axis := concat.attrs["axis"]] != 1 or len(concat.operands) > _MOST_SEARCHED:
        return None
    first = start[axis]
    for part in concat.operands:
        if not dims.known_le(0, first):
            break
        if dims.known_le(first + shape[axis], part.shape[axis]):
            return part, replaced(start, axis, first)
        first -= part.shape[axis]
    return None


@canonical.on(views.SLICE)
def slice_stacked_concats(b: PrimBuilder, op: Operation) -> Value | None:
    """A decoder appends a step to its keys and to its values, stacks the two, and then cuts the step off again."""
    stack = op.operands[0].defined_by(movement.CONCAT)
    if stack is None or op.result.shape[axis := stack.attrs["axis"]] != stack.result.shape[axis]:
        return None
    start, shape, step = (replaced(op.attrs[name], axis) for name in ("start", "shape", "step"))
    sources = []
    for layer in stack.operands:
        expansion = layer.defined_by(views.RESHAPE)
        if expansion is None or inserted(expansion.operands[0].shape, axis, 1) != layer.shape:
            return None
        if op.attrs["step"][axis] != 1 or not (found := _part_holding(expansion.operands[0], start, shape, step)):
            return None
        sources.append(found)
    return b.concat([expanded(b, b.slice(*source, shape, step), axis) for source in sources], axis)


@canonical.on(movement.CONCAT)
def rejoin_slices(b: PrimBuilder, op: Operation) -> Value | None:
    """All the parts of a tensor, in their order, are that tensor."""
    first, axis = op.operands[0].defined_by(views.SLICE), op.attrs["axis"]
    if first is None or (whole := first.operands[0]).type != op.result.type:
        return None
    start: Shape = (0,) * whole.rank
    for part in op.operands:
        cut = part.defined_by(views.SLICE)
        if cut is None or (cut.operands[0], cut.attrs["start"], set(cut.attrs["step"])) != (whole, start, {1}):
            return None
        start = replaced(start, axis, start[axis] + part.shape[axis])
    return whole


@canonical.on(movement.CONCAT)
def flatten_concats(b: PrimBuilder, op: Operation) -> Value | None:
    """The outermost of a nest takes all the parts at once."""
    if _is_inner_concat(op.result):
        return None
    parts: list[Value] = []
    pending = list(reversed(op.operands))
    while pending:
        if (part := pending.pop()).op is not None and _is_inner_concat(part):
            pending += reversed(part.op.operands)
        else:
            parts.append(part)
    return b.concat(parts, op.attrs["axis"]) if len(parts) != len(op.operands) or len(parts) == 1 else None


def _is_inner_concat(x: Value) -> bool:
    """Whether `x` is joined only to be one part of a longer concatenation."""
    if (inner := x.defined_by(movement.CONCAT)) is None or len(x.users) != 1:
        return False
    (outer,) = x.users
    return outer.kind is movement.CONCAT and outer.attrs["axis"] == inner.attrs["axis"] and outer.operands.count(x) == 1


@canonical.on(lists.LIST_GET)
def read_row_of_split_tensor(b: PrimBuilder, op: Operation) -> Value | None:
    split = op.operands[0].defined_by(lists.LIST_SPLIT)
    if split is None or (x := split.operands[0]).shape[1:] != op.result.shape or x.shape[0] == 0:
        return None
    return b.reshape(b.slice_axis(x, 0, op.attrs["index"], 1), op.result.shape)


@canonical.on(lists.LIST_STACK)
def stack_of_split_tensor(b: PrimBuilder, op: Operation) -> Value | None:
    split = op.operands[0].defined_by(lists.LIST_SPLIT)
    return split.operands[0] if split and split.operands[0].type == op.result.type else None
