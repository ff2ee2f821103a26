"""The rules of reductions, running totals, sorting and suppression."""

from __future__ import annotations

from graphkiln.dialects.prim import reductions
from graphkiln.dialects.prim.idioms import conjugated, flipped, replaced, widened
from graphkiln.dialects.prim.rules.movement import scatter_along
from graphkiln.dialects.prim.rules.registry import (
    CannotVectorize,
    MapValue,
    RuleBuilder,
    derivative,
    places_rows,
    vectorizes,
)
from graphkiln.dialects.prim.rules.rows import COMBINES_ROWS, Fact, Mixed, Operands, Rows, of_rows, require_apart
from graphkiln.dialects.prim.suppression import SUPPRESS
from graphkiln.dialects.prim.views import unflatten_index
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim, Symbol
from graphkiln.ir.types import I32, I64

_MOST_UNROLLED_CELLS = 27
"""A pooling window up to this size is searched cell by cell, in the kernel that pools it."""


def _product_of_others(b: RuleBuilder, x: Value, axes: tuple[int, ...]) -> Value:
    """The product of what comes before each element times that of what comes after, which no zero upsets."""
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    moved, last = b.transpose(x, order), x.rank - len(axes)
    rows = b.reshape(moved, (*moved.shape[:last], dims.product(moved.shape[last:])))

    def before(rows: Value) -> Value:
        return b.scan(b.pad(rows, (*(0,) * last, 1), rows.shape, 1), last, "mul")

    others = b.mul(before(rows), flipped(b, before(flipped(b, rows, [last])), [last]))
    return b.transpose(b.reshape(others, moved.shape), map(order.index, range(x.rank)))


def _to_first_extreme(b: RuleBuilder, x: Value, y: Value, dy: Value, axes: tuple[int, ...]) -> Value:
    """`dy` at the first cell that equals `y`. The cells' axes are put in front, to leave the lanes to the channels."""
    order = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
    cells = b.transpose(x, order)
    grid = cells.shape[: len(axes)]
    count = dims.product(grid)
    dtype = I32 if dims.bounds(count)[1] < 2**31 else I64
    numbers = b.reshape(b.iota((count,), 0, dtype), (*grid, *(1,) * y.rank))
    if isinstance(count, int) and count <= _MOST_UNROLLED_CELLS:
        first = b.constant(count, dtype)
        for number in reversed(range(count)):
            cell = b.slice(cells, (*unflatten_index(number, grid), *(0,) * y.rank), (*(1,) * len(axes), *y.shape))
            first = b.select(b.eq(b.reshape(cell, y.shape), y), number, first)
    else:
        first = b.reduce(b.select(b.eq(cells, y), numbers, count), range(len(axes)), "min")
    return b.transpose(b.select(b.eq(numbers, first), dy, 0), map(order.index, range(x.rank)))


@derivative(reductions.REDUCE)
def _reduce(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    """Ties share the gradient of `max` and `min`. Pooling uses `max_number`, where the first takes all."""
    x, axes, combine = op.operands[0], op.attrs["axes"], op.attrs["combine"]
    if combine.endswith("_number"):
        return _to_first_extreme(b, x, op.result, dy, axes)
    kept = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    dy = b.reshape(dy, kept)
    if combine == "add":
        return b.broadcast(dy, x.shape)
    if combine == "mul":
        return b.mul(dy, conjugated(b, _product_of_others(b, x, axes)))
    wide = widened(b, dy)
    shares = b.cast(b.eq(x, b.reshape(op.result, kept)), wide.dtype)
    return b.cast(b.mul(b.div(shares, b.reduce(shares, axes, keep_dims=True)), wide), dy.dtype)


@derivative(reductions.SCAN)
def _scan(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    x, axis, combine = op.operands[0], op.attrs["axis"], op.attrs["combine"]

    def sums_from_here(terms: Value) -> Value:
        return flipped(b, b.scan(flipped(b, terms, [axis]), axis), [axis])

    if combine == "add":
        return sums_from_here(dy)
    if combine == "mul":  # only the first zero can change a product, and it is left out rather than divided by
        is_zero = b.eq(x, 0)
        is_first = b.and_(is_zero, b.eq(b.scan(b.cast(is_zero, I64), axis), 1))
        products = op.result, b.scan(b.select(is_first, 1, x), axis, "mul")
        plain, past_zero = (sums_from_here(b.mul(dy, conjugated(b, product))) for product in products)
        return b.select(is_first, past_zero, b.div_no_nan(plain, conjugated(b, x)))
    earlier = b.pad(op.result, replaced((0,) * x.rank, axis, 1), x.shape)
    sources = b.scan(b.select(b.ne(earlier, op.result), b.iota(x.shape, axis), 0), axis, "max")
    dy, sources = (b.move_axis(value, axis, -1) for value in (dy, sources))
    return b.move_axis(scatter_along(b, dy, sources, dy.shape, x.rank - 1, x.rank - 1), -1, axis)


@vectorizes(reductions.REDUCE)
def _vectorized_reduce(b: RuleBuilder, rows: Dim, x: MapValue, *, axes: tuple[int, ...], combine: str) -> Value:
    return b.reduce(x.value, (axis + 1 for axis in axes), combine)


@vectorizes(reductions.SCAN)
def _vectorized_scan(b: RuleBuilder, rows: Dim, x: MapValue, *, axis: int, combine: str) -> Value:
    return b.scan(x.value, axis + 1, combine)


@vectorizes(reductions.ARGSORT)
def _vectorized_sort(b: RuleBuilder, rows: Dim, x: MapValue, *, descending: bool) -> Value:
    return b.argsort(x.value, descending=descending)


@vectorizes(SUPPRESS)
def _vectorized_suppress(
    b: RuleBuilder, rows: Dim, boxes: MapValue, scores: MapValue, limit: MapValue, *, count: Dim
) -> Value:
    if limit.mapped:
        raise CannotVectorize
    spread = [x.spread(b, rows) for x in (boxes, scores)]
    merged = (b.reshape(x, (rows * x.shape[1], *x.shape[2:])) for x in spread)
    return b.reshape(b.emit(SUPPRESS, *merged, limit.value, count=count), (*spread[1].shape[:3], count))


@places_rows(reductions.REDUCE)
def _rows_of_reduce(op: Operation, operands: Operands, count: Symbol) -> Fact:
    x, axes = of_rows(operands[0]), op.attrs["axes"]
    if x.axis in axes:
        return Mixed(op, COMBINES_ROWS, is_conjunction=op.attrs["combine"] == "and")
    return Rows(x.axis - sum(axis < x.axis for axis in axes), x.run)


@places_rows(reductions.SCAN, reductions.ARGSORT)
def _rows_of_scan_or_sort(op: Operation, operands: Operands, count: Symbol) -> Rows:
    x = of_rows(operands[0])
    require_apart(x.axis != op.attrs.get("axis", op.result.rank - 1), COMBINES_ROWS)
    return x
