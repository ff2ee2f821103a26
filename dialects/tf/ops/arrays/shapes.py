"""Ops that read shapes, rearrange axes, or make a tensor of a given shape."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import conjugated, expanded, within
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import (
    is_ranked,
    of_extents,
    of_rank,
    of_ranks,
    shaped_by,
    shapes_of,
    sized_by,
)
from graphkiln.dialects.tf.ops.common import as_int, as_scalar, as_shape, normal_axis, sizes_in
from graphkiln.dialects.tf.ops.containers.boxes import boxed, unboxed
from graphkiln.ir import dims
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.types import F64, I32, I64, DType, TensorType


@lowers("Shape")
@shaped_by(of_ranks(1))
def shape(b: TfBuilder, x: Value, *, out_type: DType) -> Value:
    return b.dims(_extents(x), out_type)


def _extents(x: Value) -> Shape:
    """To TensorFlow, a list or a handle is a scalar."""
    return x.shape if isinstance(x.type, TensorType) else ()


@lowers("ShapeN")
def shape_n(b: TfBuilder, values: list[Value], *, out_type: DType) -> list[Value]:
    return [shape(b, x, out_type=out_type) for x in values]


@shapes_of("ShapeN")
def _shape_n_shapes(b: TfBuilder, values: list[Value]) -> list[PartialShape]:
    return [of_extents(x.rank if is_ranked(x) else -1) for x in values]


@lowers("Size")
@shaped_by(of_ranks(0))
def size(b: TfBuilder, x: Value, *, out_type: DType) -> Value:
    return b.dims(dims.product(_extents(x)), out_type)


@lowers("Rank")
@shaped_by(of_ranks(0))
def rank(b: TfBuilder, x: Value) -> Value:
    return b.dims(len(_extents(x)), I32)


@lowers("Reshape")
@shaped_by(sized_by(1))
def reshape(b: TfBuilder, x: Value, sizes: Value) -> Value:
    have = dims.product(_extents(x))
    require(sizes.rank <= 1, "sizes input must be 1-D")
    wanted = sizes_in(b, sizes)
    for extent in wanted:
        b.require_le(-1, extent, "Size must be non-negative or -1, not ", extent)
    inferred = [dims.is_negative(extent) for extent in wanted]
    b.require_le(dims.total(inferred), 1, "Only one input size may be -1, got ", wanted)
    given = [b.name_extent(extent + 2 * flag) for extent, flag in zip(wanted, inferred)]
    missing = _missing_extent(_extents(x), given) if any(flag != 0 for flag in inferred) else 1
    result = tuple(b.name_extent(extent + flag * (missing - extent)) for extent, flag in zip(given, inferred))
    mismatch = ("Input to reshape is a tensor with ", have, " values, but the requested shape is ", wanted)
    b.require_equal(have, dims.product(result), *mismatch)
    known = [extent for extent in result if isinstance(extent, int)]
    if isinstance(have, int) and len(known) == len(result) - 1 and all(known):  # the check has left one choice
        result = tuple(extent if isinstance(extent, int) else have // dims.product(known) for extent in result)
        b.require_equal(have, dims.product(result), *mismatch)
    return _reshaped(b, x, result)


def _reshaped(b: TfBuilder, x: Value, shape: Sequence[Dim]) -> Value:
    """A list is in a box while it has axes."""
    if tuple(shape) == _extents(x):
        return x
    reshaped = b.reshape(boxed(b, x), shape)
    return reshaped if shape else unboxed(b, reshaped)


def _missing_extent(old: Shape, given: Sequence[Dim]) -> Dim:
    """What a -1 stands for. When another requested extent is 0, TensorFlow leaves zeros out of both products."""
    have, known = dims.product(old), dims.product(given)
    if known != 0 and (dims.known_le(1, known) or ((have // known) * known == have and have != 0)):
        return have // known
    have_nonzero, known_nonzero = (dims.product(dims.maximum(n, 1) for n in shape) for shape in (old, given))
    return (have_nonzero + dims.nonzero(known) * (have - have_nonzero)) // known_nonzero


@lowers("ExpandDims")
def expand_dims(b: TfBuilder, x: Value, axis: Value) -> Value:
    return expanded(b, x, normal_axis(as_int(b, axis, "dim"), x.rank + 1, "dim"))


@shapes_of("ExpandDims")
def _expand_dims_shape(b: TfBuilder, x: Value, axis: Value) -> PartialShape:
    return of_rank(x.rank + 1)


@lowers("Squeeze")
def squeeze(b: TfBuilder, x: Value, *, squeeze_dims: Sequence[int]) -> Value:
    axes = {normal_axis(axis, x.rank, "a squeezed dimension") for axis in squeeze_dims}
    if not squeeze_dims:
        axes = {axis for axis, extent in enumerate(b.static_shape(x)) if extent == 1}
    for axis in sorted(axes):
        b.require_equal(
            x.shape[axis], 1, f"Can not squeeze dim[{axis}], expected a dimension of 1, got ", x.shape[axis]
        )
    x = b.require_shape(x, [1 if axis in axes else extent for axis, extent in enumerate(x.shape)])
    return b.reshape(x, (extent for axis, extent in enumerate(x.shape) if axis not in axes))


@lowers("Transpose", conjugate=False)
@lowers("ConjugateTranspose", conjugate=True)
def transpose(b: TfBuilder, x: Value, perm: Value, *, conjugate: bool) -> Value:
    order = b.as_ints(perm)
    x = b.require_rank(x, len(order))
    x = b.transpose(x, [normal_axis(axis, x.rank, "perm") for axis in order])
    return conjugated(b, x) if conjugate else x


@shapes_of("Transpose", "ConjugateTranspose")
def _transpose_shape(b: TfBuilder, x: Value, perm: Value) -> PartialShape:
    return of_rank(x.rank if is_ranked(x) else b.static_shape(b.require_rank(perm, 1))[0])


@lowers("InvertPermutation")
def invert_permutation(b: TfBuilder, perm: Value) -> Value:
    (length,) = (perm := b.require_rank(perm, 1)).shape
    b.check(within(b, perm, length), perm, " is not between 0 and ", length)
    positions = b.iota((length,), 0, perm.dtype)
    inverse = b.scatter(b.full((length,), 0, perm.dtype), perm, positions)
    b.check(b.eq(b.gather(inverse, perm), positions), perm, " is duplicated in the input.")
    return inverse


@lowers("Fill")
@shaped_by(sized_by(0))
def fill(b: TfBuilder, sizes: Value, value: Value) -> Value:
    return b.broadcast(as_scalar(b, value, "value"), as_shape(b, sizes))


@lowers("Empty")
def empty(b: TfBuilder, sizes: Value, *, dtype: DType) -> Value:
    return b.broadcast(b.constant(0 if dtype.is_numeric else b"", dtype), as_shape(b, sizes))


@lowers("Range")
@shaped_by(of_ranks(1))
def range_(b: TfBuilder, start: Value, limit: Value, delta: Value) -> Value:
    start, limit, delta = (as_scalar(b, x) for x in (start, limit, delta))
    if start.dtype.is_integer:
        first, last, step = (b.as_dim(x) for x in (start, limit, delta))
        b.require_zero(1 - dims.nonzero(step), "Requires delta != 0")
        span = (last - first) * (1 - 2 * dims.is_negative(step))
        b.require_le(0, span, "Requires start <= limit when delta > 0, and the reverse: ", first, "/", last)
        count = dims.ceildiv(span, dims.maximum(step, -step))
    else:
        b.check(b.ne(delta, 0), "Requires delta != 0")
        steps = b.div(b.sub(limit, start), delta)
        b.check(b.ge(steps, 0), "Requires start <= limit when delta > 0, and the reverse: ", start, "/", limit)
        b.check(b.lt(b.cast(steps, F64), 2.0**63), "Requires ((limit - start) / delta) <= 9223372036854775807")
        count = b.as_dim(b.cast(b.apply(scalars.CEIL, steps), I64))
    count = b.name_extent(count)
    positions = b.iota((count,), 0, start.dtype) if start.dtype.is_integer else b.cast(b.iota((count,)), start.dtype)
    if start.dtype.is_integer and (first, step) == (0, 1):
        return positions
    return b.add(start, b.mul(positions, delta))


@lowers("LinSpace")
def lin_space(b: TfBuilder, start: Value, stop: Value, num: Value) -> Value:
    start, stop, count = b.require_rank(start, 0), b.require_rank(stop, 0), b.as_dim(num)
    b.require_le(1, count, "Requires num > 0: ", count)
    positions = b.iota((b.name_extent(count),))
    points = b.add(start, b.mul(b.cast(positions, start.dtype), b.div(b.sub(stop, start), count - 1)))
    return b.select(b.eq(positions, 0), start, b.select(b.eq(positions, count - 1), stop, points))
