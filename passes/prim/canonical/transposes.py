"""Moves transposes towards the results, so that the pairs around channels-first layers meet and cancel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from graphkiln.dialects.prim import folding, movement, reductions, views
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.primitive import Primitive
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Shape
from graphkiln.passes.prim.canonical.rules import ELEMENTWISE, canonical

T = TypeVar("T")

_FEWEST_COPIES = 4


def _permute(items: Sequence[T], perm: Sequence[int]) -> tuple[T, ...]:
    return tuple(items[axis] for axis in perm)


def _invert(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def _keeps_order(shape: Shape, perm: Sequence[int]) -> bool:
    """Whether only axes of extent 1 change places."""
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def _repeated_shape(broadcast: Operation) -> Shape:
    """The shape of what is broadcast, at the rank of the result."""
    source = broadcast.operands[0]
    return (1,) * (broadcast.result.rank - source.rank) + source.shape


def _moves_before_broadcast(broadcast: Operation, perm: Sequence[int]) -> bool:
    """Whether transposing what is broadcast costs nothing, or little beside transposing the result."""
    shape = _repeated_shape(broadcast)
    copies = dims.product(extent for own, extent in zip(shape, broadcast.result.shape) if own == 1)
    return _keeps_order(shape, perm) or dims.known_le(_FEWEST_COPIES, copies)


def _transposes_for_free(x: Value, perm: Sequence[int]) -> bool:
    if inner := x.defined_by(views.TRANSPOSE):
        return _keeps_order(inner.operands[0].shape, _permute(inner.attrs["perm"], perm))
    if broadcast := x.defined_by(views.BROADCAST):
        return _moves_before_broadcast(broadcast, perm)
    return _keeps_order(x.shape, perm) or folding.constant_value(x) is not None


@canonical.on(views.TRANSPOSE)
def merge_transposes(b: PrimBuilder, op: Operation) -> Value | None:
    inner = op.operands[0].defined_by(views.TRANSPOSE)
    return b.transpose(inner.operands[0], _permute(inner.attrs["perm"], op.attrs["perm"])) if inner else None


@canonical.on(views.TRANSPOSE)
def transpose_of_unit_axes(b: PrimBuilder, op: Operation) -> Value | None:
    x, perm = op.operands[0], op.attrs["perm"]
    if _keeps_order(x.shape, perm):
        return b.reshape(x, op.result.shape)
    broadcast = x.defined_by(views.BROADCAST)
    if broadcast is None or not _moves_before_broadcast(broadcast, perm):
        return None
    return b.broadcast(b.transpose(b.reshape(broadcast.operands[0], _repeated_shape(broadcast)), perm), op.result.shape)


@canonical.on(*ELEMENTWISE, movement.CONCAT)
def sink_transpose_of_operands(b: PrimBuilder, op: Operation) -> Value | None:
    transpose = next((x.op for x in op.operands if x.op is not None and x.op.kind is views.TRANSPOSE), None)
    if transpose is None or not isinstance(op.kind, Primitive):
        return None
    perm = transpose.attrs["perm"]
    back = _invert(perm)
    if not all(_transposes_for_free(operand, back) for operand in op.operands):
        return None
    attrs = {"axis": perm[op.attrs["axis"]]} if op.kind is movement.CONCAT else op.attrs
    return b.transpose(b.emit(op.kind, *(b.transpose(x, back) for x in op.operands), **attrs), perm)


@canonical.on(movement.PAD, views.SLICE)
def sink_transpose_of_window(b: PrimBuilder, op: Operation) -> Value | None:
    """Every attribute of these two has one entry for each axis."""
    transpose = op.operands[0].defined_by(views.TRANSPOSE)
    if transpose is None or not isinstance(op.kind, Primitive):
        return None
    perm = transpose.attrs["perm"]
    attrs = {name: _permute(entries, _invert(perm)) for name, entries in op.attrs.items()}
    return b.transpose(b.emit(op.kind, transpose.operands[0], *op.operands[1:], **attrs), perm)


@canonical.on(reductions.REDUCE)
def sink_transpose_of_reduction(b: PrimBuilder, op: Operation) -> Value | None:
    transpose = op.operands[0].defined_by(views.TRANSPOSE)
    if transpose is None:
        return None
    perm, axes = transpose.attrs["perm"], op.attrs["axes"]
    kept = [source for axis, source in enumerate(perm) if axis not in axes]
    reduced = b.reduce(transpose.operands[0], _permute(perm, axes), op.attrs["combine"])
    return b.transpose(reduced, (sorted(kept).index(source) for source in kept))
