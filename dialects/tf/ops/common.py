"""What the lowerings of several op families share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.builder import Operand
from graphkiln.dialects.prim.numerics import HIGHEST_RANK, compute_dtype, float_limits, highest, lowest
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.dtypes import VARIANT
from graphkiln.dialects.tf.lowering.registry import TfBuilder
from graphkiln.ir import dims
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import I64, DType

T = TypeVar("T")


def normal_axis(axis: int, rank: int, what: str = "axis") -> int:
    """`axis` counted from the front."""
    require(-rank <= axis < rank, f"Expected {what} in the range [{-rank}, {rank}), but got {axis}")
    return axis % rank


def as_int(b: TfBuilder, x: Value, what: str = "axis") -> int:
    """The one element of `x`, which must be known at compile time."""
    items = b.as_ints(x)
    require(len(items) == 1, f"{what} must have one element, but has {len(items)}")
    return items[0]


def as_axis(b: TfBuilder, x: Value, rank: int) -> int:
    return normal_axis(as_int(b, x), rank)


def as_shape(b: TfBuilder, x: Value) -> Shape:
    """The extents in a shape tensor, none of which may be negative."""
    require(x.tensor_type.shape is None or x.rank <= 1, "a shape must be a vector")
    return tuple(b.require_extent(size) for size in sizes_in(b, x))


def sizes_in(b: TfBuilder, x: Value) -> Shape:
    """The elements of a tensor that has one for each axis of another."""
    _require_possible_rank(math.prod(b.static_shape(x)))
    return tuple(b.as_dims(x))


def _require_possible_rank(rank: int) -> None:
    if rank > HIGHEST_RANK:
        raise UnimplementedError(f"a tensor can have at most {HIGHEST_RANK} axes, not {rank}")


def as_scalar(b: TfBuilder, x: Value, what: str = "Shape") -> Value:
    """`x` with rank 0. Like TensorFlow's kernels, this takes a vector of one element too."""
    if x.tensor_type.shape is None:
        return b.only_element(x)
    if x.rank == 1:
        return b.reshape(b.require_shape(x, (1,), what, " must be a scalar, but has shape ", x.shape), ())
    return b.require_rank(x, 0, what=what)


def unknown_extents(rank: int) -> Shape:
    """For a rank that the extent of some tensor gives."""
    _require_possible_rank(rank)
    return (dims.DYNAMIC,) * rank


def with_partial_shape(b: TfBuilder, x: Value, shape: PartialShape) -> Value:
    return x if shape.dims is None else b.require_shape(x, shape.dims)


def replaced(items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    """`items` with `new`, which may be nothing, in place of the one at `axis`."""
    axis %= len(items)
    return (*items[:axis], *new, *items[axis + 1 :])


def inserted(items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    return (*items[:axis], *new, *items[axis:])


def size_of(x: Value) -> Dim:
    return dims.product(x.shape)


def flattened(b: TfBuilder, x: Value) -> Value:
    return b.reshape(x, (size_of(x),))


def expanded(b: TfBuilder, x: Value, axis: int) -> Value:
    """`x` with a new axis of extent 1."""
    return b.reshape(x, inserted(x.shape, axis % (x.rank + 1), 1))


def along(b: TfBuilder, x: Value, axis: int, rank: int) -> Value:
    """`x` shaped to broadcast against a tensor of `rank`, with its first axis at `axis`."""
    return b.reshape(x, x.shape + (1,) * (rank - axis - x.rank))


def take(b: TfBuilder, x: Value, axis: int, position: Dim) -> Value:
    """The slice at `position`, without `axis`."""
    return b.reshape(b.slice_axis(x, axis, position, 1), replaced(x.shape, axis))


def stack(b: TfBuilder, parts: Iterable[Value], axis: int) -> Value:
    widened = [expanded(b, part, axis) for part in parts]
    return b.concat(widened, axis % widened[0].rank)


def flipped(b: TfBuilder, x: Value, axes: Iterable[int]) -> Value:
    chosen = set(axes)
    start = [extent - 1 if axis in chosen else 0 for axis, extent in enumerate(x.shape)]
    return b.slice(x, start, x.shape, [-1 if axis in chosen else 1 for axis in range(x.rank)])


def widened(b: TfBuilder, x: Value) -> Value:
    """`x` in the type that its arithmetic is done in, so that an op of several steps rounds only once."""
    return b.cast(x, compute_dtype(x.dtype))


def conjugated(b: TfBuilder, x: Value) -> Value:
    if x.dtype.kind != "c":
        return x
    return b.apply(scalars.COMPLEX, b.apply(scalars.REAL, x), b.neg(b.apply(scalars.IMAG, x)))


def within(b: TfBuilder, indices: Value, limit: Dim | Value) -> Value:
    """Whether each index is in `[0, limit)`."""
    fits = indices.dtype.kind == "i" and isinstance(limit, int) and limit < 1 << (8 * indices.dtype.size - 1)
    indices = indices if fits else b.cast(indices, I64)
    return b.and_(b.le(0, indices), b.lt(indices, limit))


def zeros_like(b: TfBuilder, x: Value, shape: Iterable[Dim] | None = None) -> Value:
    """Zeros, false or empty strings, of the type of `x`."""
    if x.dtype == VARIANT and shape is None:  # the elements hold ragged tensors, as a gradient's do
        return b.host("variants.zeros_like", [x], [x.type])[0]
    return b.broadcast(b.constant(0 if x.dtype.is_numeric else b"", x.dtype), x.shape if shape is None else shape)


def sum_of(b: TfBuilder, terms: Sequence[Value]) -> Value:
    terms = b.require_same_shape(terms)
    if terms[0].dtype == VARIANT:
        return b.host("variants.add", terms, [terms[0].type])[0]
    return b.cast(functools.reduce(b.add, (widened(b, term) for term in terms)), terms[0].dtype)


def for_each(b: TfBuilder, count: Dim, state: Sequence[Value], step: Callable[..., Sequence[Value]]) -> list[Value]:
    """`state` after `step(position, *state)` for each position below `count`."""

    def advance(carried: list[Value]) -> list[Value]:
        return [b.add(carried[0], 1), *step(b.as_dim(carried[0]), *carried[1:])]

    return b.while_loop([b.dims(0), *state], lambda carried: b.lt(carried[0], count), advance)[1:]


def gather_or_fill(b: TfBuilder, x: Value, indices: Value, valid: Value, fill: Operand = 0) -> Value:
    """The elements at `indices` of the last axis, which may be empty; `fill` where `valid` is false."""
    if not dims.known_le(1, x.shape[-1]):
        x = b.pad(x, (0,) * x.rank, (*x.shape[:-1], x.shape[-1] + 1), fill)
    return b.select(valid, b.gather(x, indices, x.rank - 1), fill)


def least_finite(dtype: DType) -> Any:
    """What TensorFlow's maxima start from."""
    return float(float_limits(dtype).min) if dtype.is_float else lowest(dtype)


def greatest_finite(dtype: DType) -> Any:
    return float(float_limits(dtype).max) if dtype.is_float else highest(dtype)


def round_half_away(b: TfBuilder, x: Value) -> Value:
    """C's `round`."""
    nearest = b.apply(scalars.ROUND, x)
    return b.select(
        b.eq(b.abs(b.sub(x, nearest)), 0.5), b.add(x, b.select(b.lt(x, 0), -0.5, b.constant(0.5, x.dtype))), nearest
    )
