"""Ops that read the places that a tensor of indices names."""

from __future__ import annotations

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import along, expanded, inserted, take, within
from graphkiln.dialects.prim.movement import GATHER
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.prim.shape_builder import MessagePart, NotStatic
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import like_first, of_rank, shaped_by, shapes_of
from graphkiln.dialects.tf.ops.common import as_axis, as_scalar, normal_axis, zeros_like
from graphkiln.ir import dims
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Shape
from graphkiln.ir.types import I64


def element_name(b: TfBuilder, name: str, shape: Shape) -> list[MessagePart | Value]:
    """Message parts such as `indices[1,2]` for the element at which a check over `shape` fails."""
    positions: list[MessagePart | Value] = [p for axis in range(len(shape)) for p in (",", b.iota(shape, axis))]
    return [name, "[", *positions[1:], "]"] if shape else [name]


def unless_empty(b: TfBuilder, is_valid: Value, row: Shape) -> Value:
    """TensorFlow does not look at indices that each stand for no elements."""
    for extent in row:
        if not dims.known_le(1, extent):
            is_valid = b.or_(is_valid, b.eq(b.dims(extent), 0))
    return is_valid


def remember_distinct(b: TfBuilder, x: Value, distinct: Value, numbers: Value) -> None:
    """Note that the vector `x` is `distinct[numbers]`, and has every element of `distinct`.

    TensorFlow looks embeddings up by their distinct ids and then spreads the rows again. Knowing this,
    `checked_gather` takes the rows straight from the table, and nothing is left that needs the `Unique`.
    """
    b.remember(("distinct from", distinct), x)
    b.remember(("numbers into", numbers), distinct)


def remember_places(b: TfBuilder, places: Value, offsets: Value, shape: Shape) -> None:
    """Note that each row of `places` is an index into `shape`, at that offset. Gathering by them needs no check."""
    b.remember(("offsets of", places, shape), offsets)
    b.remember(("below", offsets, dims.product(shape)), True)


def checked_gather(b: TfBuilder, x: Value, indices: Value, axis: int = 0, batch_dims: int = 0) -> Value:
    """`tf.gather` along an axis that is counted from the front."""
    batch_dims += indices.rank * (batch_dims < 0)
    require(0 <= batch_dims <= indices.rank, f"batch_dims must be in [{-indices.rank}, {indices.rank}]")
    require(batch_dims <= axis, f"batch_dims ({batch_dims}) must be less than or equal to axis ({axis}).")
    batch = tuple(b.require_equal(m, n) for m, n in zip(x.shape[:batch_dims], indices.shape))
    x, indices = (b.require_shape(value, batch + value.shape[batch_dims:]) for value in (x, indices))
    distinct, inner = b.recall(("numbers into", indices)), x.defined_by(GATHER)
    if inner and inner.operands[1] is distinct and axis == batch_dims == inner.attrs["axis"] == 0:
        return b.gather(inner.operands[0], b.recall(("distinct from", distinct)))
    extent, checked = x.shape[axis], b.recall(("distinct from", indices)) or indices
    if not b.recall(("below", checked, extent)):
        name = element_name(b, "indices", checked.shape)
        is_valid = unless_empty(b, within(b, checked, extent), x.shape[batch_dims:axis] + x.shape[axis + 1 :])
        b.check(is_valid, *name, " = ", checked, " is not in [0, ", extent, ")")
    if extent == 0:  # the check lets only an empty result pass
        return zeros_like(b, x, x.shape[:axis] + indices.shape[batch_dims:] + x.shape[axis + 1 :])
    return b.gather(x, indices, axis, batch_dims)


@lowers("Gather")
def gather(b: TfBuilder, x: Value, indices: Value) -> Value:
    return checked_gather(b, b.require_rank(x, at_least=1, what="params"), indices)


@lowers("GatherV2")
def gather_v2(b: TfBuilder, x: Value, indices: Value, dimension: Value, *, batch_dims: int) -> Value:
    axis = as_axis(b, dimension, b.require_rank(x, at_least=1, what="params").rank)
    return checked_gather(b, x, indices, axis, batch_dims)


@shapes_of("GatherV2")
def _gather_v2_shape(b: TfBuilder, x: Value, indices: Value, axis: Value, *, batch_dims: int) -> PartialShape:
    return of_rank(x.rank - 1 + (indices.rank - batch_dims if batch_dims >= 0 else -batch_dims))


def flat_rows(b: TfBuilder, indices: Value, shape: Shape, *, checked: bool = True) -> tuple[Value, int]:
    """Each index vector as a row of `merged_rows`, or -1 if it names none; and the length of the vectors."""
    depth = b.require_rank(indices, at_least=1, what="indices").shape[-1]
    if not isinstance(depth, int):
        raise NotStatic(indices, "shape")
    require(
        depth <= len(shape), f"index innermost dimension length must be <= params rank; saw: {depth} vs. {len(shape)}"
    )
    if offsets := b.recall(("offsets of", indices, shape[:depth])):
        return offsets, depth
    outer = indices.shape[:-1]
    rows, valid = b.full(outer, 0, I64), b.broadcast(b.constant(True), outer)
    columns = [b.cast(take(b, indices, -1, axis), I64) for axis in range(depth)]
    for column, extent in zip(columns, shape):
        rows, valid = b.add(b.mul(rows, extent), column), b.and_(valid, within(b, column, extent))
    if not checked:
        return b.select(valid, rows, -1), depth
    shown: list[MessagePart | Value] = [part for column in columns for part in (", ", column)]
    b.check(valid, *element_name(b, "indices", outer), " = [", *shown[1:], "] does not index into shape ", shape)
    return rows, depth


def merged_rows(b: TfBuilder, x: Value, depth: int) -> Value:
    return b.reshape(x, (dims.product(x.shape[:depth]), *x.shape[depth:]))


@lowers("GatherNd")
def gather_nd(b: TfBuilder, x: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    ignores = bad_indices_policy == "IGNORE"
    rows, depth = flat_rows(b, indices, b.require_rank(x, at_least=1, what="params").shape, checked=not ignores)
    table = merged_rows(b, x, depth)
    if ignores or table.shape[0] == 0:  # row -1 becomes a row of zeros
        return b.gather(b.concat([zeros_like(b, x, (1, *table.shape[1:])), table], 0), b.add(rows, 1))
    return b.gather(table, rows)


@lowers("OneHot")
def one_hot(b: TfBuilder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    require(-1 <= axis <= indices.rank, f"Expected axis to be -1 or between [0, {indices.rank + 1}), got {axis}")
    axis %= indices.rank + 1
    shape = inserted(indices.shape, axis, b.require_extent(b.as_dim(depth), "depth must be non-negative"))
    is_on = b.eq(b.iota(shape, axis), expanded(b, b.cast(indices, I64), axis))
    return b.select(is_on, as_scalar(b, on, "on_value"), as_scalar(b, off, "off_value"))


@lowers("ReverseSequence")
def reverse_sequence(b: TfBuilder, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int) -> Value:
    require(seq_dim != batch_dim, f"batch_dim == seq_dim == {seq_dim}")
    require(0 <= seq_dim < x.rank and 0 <= batch_dim < x.rank, f"seq_dim and batch_dim must be below {x.rank}")
    order = [batch_dim, seq_dim, *(axis for axis in range(x.rank) if axis not in (batch_dim, seq_dim))]
    x = b.transpose(x, order)
    lengths = b.cast(b.require_shape(lengths, x.shape[:1]), I64)
    b.check(within(b, lengths, x.shape[1] + 1), "seq_lens must be in [0, ", x.shape[1], "], got ", lengths)
    steps, ends = b.iota(x.shape[:2], 1), along(b, lengths, 0, 2)
    sources = b.select(b.lt(steps, ends), b.sub(b.sub(ends, 1), steps), steps)
    return b.transpose(b.gather(x, sources, 1, 1), (order.index(axis) for axis in range(x.rank)))


@lowers("Roll")
@shaped_by(like_first)
def roll(b: TfBuilder, x: Value, shift: Value, axes: Value) -> Value:
    rank = b.require_rank(x, at_least=1).rank
    shift, axes = b.require_same_shape([shift, axes], "shift and axis must have the same size")
    for distance, axis in zip(b.as_dims(shift), [normal_axis(axis, rank) for axis in b.as_ints(axes)]):
        extent = x.shape[axis]
        sources = b.apply(scalars.FLOOR_MOD, b.sub(b.iota((extent,)), distance), dims.maximum(extent, 1))
        x = b.gather(x, sources, axis)
    return x


@lowers("UnravelIndex")
def unravel_index(b: TfBuilder, indices: Value, sizes: Value) -> Value:
    require(indices.rank <= 1, f"The indices can only be scalar or vector, got rank {indices.rank}")
    shape = b.as_dims(b.require_rank(sizes, 1, what="dims"))
    for extent in shape:
        b.require_le(1, extent, "Input dims must be positive, got ", extent)
    b.check(b.lt(b.cast(indices, I64), dims.product(shape)), "index is out of bound as with dims")
    strides = [dims.product(shape[axis:]) for axis in range(len(shape) + 1)]
    outer, inner = (
        along(b, b.dims(items, indices.dtype), 0, indices.rank + 1) for items in (strides[:-1], strides[1:])
    )
    return b.div(b.apply(scalars.REM, indices, outer), inner)
