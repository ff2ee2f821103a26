"""Short combinations of primitives, for lowerings and derivatives alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from graphkiln.dialects.prim import lists, scalars
from graphkiln.dialects.prim.builder import Operand, PrimBuilder
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import I32, I64, DType, TensorType

T = TypeVar("T")


def replaced(items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    """`items` with `new`, which may be nothing, in place of the one at `axis`."""
    axis %= len(items)
    return (*items[:axis], *new, *items[axis + 1 :])


def inserted(items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    return (*items[:axis], *new, *items[axis:])


def size_of(x: Value) -> Dim:
    return dims.product(x.shape)


def flattened(b: PrimBuilder, x: Value) -> Value:
    return b.reshape(x, (size_of(x),))


def expanded(b: PrimBuilder, x: Value, axis: int) -> Value:
    """`x` with a new axis of extent 1."""
    return b.reshape(x, inserted(x.shape, axis % (x.rank + 1), 1))


def along(b: PrimBuilder, x: Value, axis: int, rank: int) -> Value:
    """`x` shaped to broadcast against a tensor of `rank`, with its first axis at `axis`."""
    return b.reshape(x, x.shape + (1,) * (rank - axis - x.rank))


def take(b: PrimBuilder, x: Value, axis: int, position: Dim) -> Value:
    """The slice at `position`, without `axis`."""
    return b.reshape(b.slice_axis(x, axis, position, 1), replaced(x.shape, axis))


def stack(b: PrimBuilder, parts: Iterable[Value], axis: int) -> Value:
    widened = [expanded(b, part, axis) for part in parts]
    return b.concat(widened, axis % widened[0].rank)


def flipped(b: PrimBuilder, x: Value, axes: Iterable[int]) -> Value:
    chosen = set(axes)
    start = [extent - 1 if axis in chosen else 0 for axis, extent in enumerate(x.shape)]
    return b.slice(x, start, x.shape, [-1 if axis in chosen else 1 for axis in range(x.rank)])


def widened(b: PrimBuilder, x: Value) -> Value:
    """`x` in the type that its arithmetic is done in, so that an op of several steps rounds only once."""
    return b.cast(x, compute_dtype(x.dtype))


def conjugated(b: PrimBuilder, x: Value) -> Value:
    if x.dtype.kind != "c":
        return x
    return b.apply(scalars.COMPLEX, b.apply(scalars.REAL, x), b.neg(b.apply(scalars.IMAG, x)))


def within(b: PrimBuilder, indices: Value, limit: Dim | Value) -> Value:
    """Whether each index is in `[0, limit)`."""
    fits = indices.dtype.kind == "i" and isinstance(limit, int) and limit < 1 << (8 * indices.dtype.size - 1)
    indices = indices if fits else b.cast(indices, I64)
    return b.and_(b.le(0, indices), b.lt(indices, limit))


def first_extreme(b: PrimBuilder, x: Value, axis: int, combine: str, dtype: DType) -> Value:
    """The first position along `axis` of the value that `combine` picks; 0 if all are NaN."""
    extent = x.shape[axis]
    counter = I32 if dims.bounds(extent)[1] < 2**31 else I64
    is_best = b.eq(x, b.reduce(x, [axis], combine, keep_dims=True))
    first = b.reduce(b.select(is_best, b.iota(x.shape, axis, counter), extent), [axis], "min")
    return b.cast(b.select(b.lt(first, extent), first, 0) if x.dtype.is_float else first, dtype)


def for_each(b: PrimBuilder, count: Dim, state: Sequence[Value], step: Callable[..., Sequence[Value]]) -> list[Value]:
    """`state` after `step(position, *state)` for each position below `count`."""

    def advance(carried: list[Value]) -> list[Value]:
        return [b.add(carried[0], 1), *step(b.as_dim(carried[0]), *carried[1:])]

    return b.while_loop([b.dims(0), *state], lambda carried: b.lt(carried[0], count), advance)[1:]


def recurrence(
    b: PrimBuilder, count: Dim, state: Sequence[Value], step: Callable[..., Sequence[Value]], *, backwards: bool = False
) -> list[Value]:
    """As `for_each`, with one more result in front: the first item of the state after each position, as rows."""
    shape, dtype = state[0].shape, state[0].dtype

    def advance(trip: Dim, history: Value, *carried: Value) -> list[Value]:
        position = count - 1 - trip if backwards else trip
        following = [b.require_shape(new, old.shape) for new, old in zip(step(position, *carried), carried)]
        return [b.emit(lists.LIST_SET, history, following[0], index=position), *following]

    empty = b.emit(lists.LIST_NEW, element=TensorType(shape, dtype), length=count)
    history, *last = for_each(b, count, [empty, *state], advance)
    return [b.emit(lists.LIST_STACK, history, shape=shape, dtype=dtype), *last]


def fixed_point(b: PrimBuilder, start: Value, step: Callable[[Value], Value]) -> Value:
    """The first of `start`, `step(start)`, ... that `step` leaves as it is. They hold no floats."""

    def advance(carried: list[Value]) -> list[Value]:
        following = b.require_shape(step(carried[1]), start.shape)
        return [b.reduce(b.ne(following, carried[1]), range(start.rank), "or"), following]

    return b.while_loop([b.constant(True), start], lambda carried: carried[0], advance)[1]


def gather_or_fill(b: PrimBuilder, x: Value, indices: Value, valid: Value, fill: Operand = 0) -> Value:
    """The elements at `indices` of the last axis, which may be empty; `fill` where `valid` is false."""
    if not dims.known_le(1, x.shape[-1]):
        x = b.pad(x, (0,) * x.rank, (*x.shape[:-1], x.shape[-1] + 1), fill)
    return b.select(valid, b.gather(x, indices, x.rank - 1), fill)


def round_half_away(b: PrimBuilder, x: Value) -> Value:
    """C's `round`."""
    nearest = b.apply(scalars.ROUND, x)
    return b.select(
        b.eq(b.abs(b.sub(x, nearest)), 0.5), b.add(x, b.select(b.lt(x, 0), -0.5, b.constant(0.5, x.dtype))), nearest
    )


def polynomial(b: PrimBuilder, x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = b.constant(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = b.add(b.mul(total, x), coefficient)
    return total


def adjoint(b: PrimBuilder, x: Value) -> Value:
    return conjugated(b, b.move_axis(x, -1, -2))


def real_sign(b: PrimBuilder, x: Value) -> Value:
    signs = b.sub(b.cast(b.gt(x, 0), x.dtype), b.cast(b.lt(x, 0), x.dtype))
    return b.select(b.ne(x, x), x, signs) if x.dtype.is_float else signs
