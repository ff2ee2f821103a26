"""Ops that broadcast, and those that undo a broadcast in a gradient."""

from __future__ import annotations

from graphkiln.dialects.prim.idioms import replaced
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import of_ranks, shaped_by, sized_by
from graphkiln.dialects.tf.ops.arrays.searching import true_positions
from graphkiln.dialects.tf.ops.common import as_shape
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Shape
from graphkiln.ir.types import BOOL


def _require_broadcastable(b: TfBuilder, old: Shape, new: Shape) -> None:
    for m, n in zip(reversed(old), reversed(new)):
        if dims.broadcast(m, n) != n or not isinstance(n, dims.Call):
            b.require_zero(dims.nonzero(m - n) * dims.nonzero(m - 1), "Incompatible shapes: ", old, " vs. ", new)


@lowers("BroadcastTo")
@shaped_by(sized_by(1))
def broadcast_to(b: TfBuilder, x: Value, sizes: Value) -> Value:
    target = as_shape(b, sizes)
    require(x.rank <= len(target), f"Rank of input ({x.rank}) must be no greater than rank of output shape")
    _require_broadcastable(b, x.shape, target)
    return b.broadcast(x, target)


@lowers("BroadcastArgs")
@shaped_by(of_ranks(1))
def broadcast_args(b: TfBuilder, first: Value, second: Value) -> Value:
    return b.dims(b.broadcast_shapes(as_shape(b, first), as_shape(b, second)), first.dtype)


@lowers("BroadcastGradientArgs")
@shaped_by(of_ranks(1, 1))
def broadcast_gradient_args(b: TfBuilder, first: Value, second: Value) -> list[Value]:
    """The axes that each side's gradient is summed over: those where it has extent 1, unless the shapes are equal."""
    shapes = [as_shape(b, sizes) for sizes in (first, second)]
    rank, ranks_differ = len(b.broadcast_shapes(*shapes)), len(shapes[0]) != len(shapes[1])
    shapes = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    differ = dims.nonzero(ranks_differ + dims.total(dims.nonzero(m - n) for m, n in zip(*shapes)))
    results = []
    for shape in shapes:
        axes = b.cast(true_positions(b, b.dims([differ * (1 - dims.nonzero(n - 1)) for n in shape], BOOL)), first.dtype)
        b.remember(("undoes broadcast of", axes), shape)
        results.append(axes)
    return results


def undo_broadcast(b: TfBuilder, x: Value, axes: Value) -> Value | None:
    """The Sum being lowered, if its axes come from BroadcastGradientArgs and its result is only reshaped.

    Such a Sum has a rank that only run time tells. A Reshape does not care, so the summed axes can stay, with extent 1.
    """
    shape: Shape | None = b.recall(("undoes broadcast of", axes))
    result = b.op.result
    only_reshaped = all(op_type_of(user) == "Reshape" and user.operands[1] is not result for user in result.users)
    if shape is None or len(shape) != x.rank or b.infers_types or not only_reshaped:
        return None
    _require_broadcastable(b, shape, x.shape)
    x = b.reduce(x, (axis for axis, extent in enumerate(shape) if extent == 1), keep_dims=True)
    for axis, extent in enumerate(shape):
        if extent != x.shape[axis]:
            was_broadcast = b.dims(dims.nonzero(extent - x.shape[axis]), BOOL)
            kept = b.pad(x, (0,) * x.rank, replaced(x.shape, axis, extent))
            x = b.select(was_broadcast, b.reduce(x, [axis], keep_dims=True), kept)
    return x
