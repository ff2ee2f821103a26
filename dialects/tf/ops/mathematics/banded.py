"""Tridiagonal and banded matrices. The solvers go through the rows once or twice, for the whole batch together."""

from __future__ import annotations

import math

from graphkiln.dialects.prim.idioms import conjugated, expanded, flipped, recurrence, take, widened, within
from graphkiln.dialects.prim.numerics import float_limits
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.mathematics.arithmetic import abs_
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import BOOL


def _shifted(b: TfBuilder, x: Value, axis: int, distance: Dim) -> Value:
    return b.pad(x, [distance if i == axis % x.rank else 0 for i in range(x.rank)], x.shape)


def _substitute(b: TfBuilder, bands: Value, sides: Value, *, backwards: bool) -> Value:
    """Both have their rows first. `bands[i, ..., d]` multiplies the row that is solved `d` steps before row `i`."""
    others = b.name_extent(bands.shape[-1] - 1)

    def solve(position: Dim, _: Value, recent: Value) -> list[Value]:
        row = take(b, bands, 0, position)
        known = b.reduce(b.mul(expanded(b, b.slice_axis(row, -1, 1, others), -1), recent), [recent.rank - 2])
        solved = b.div(b.sub(take(b, sides, 0, position), known), b.slice_axis(row, -1, 0, 1))
        is_newest = b.eq(b.iota((others, 1)), 0)
        return [solved, b.select(is_newest, expanded(b, solved, -2), _shifted(b, recent, -2, 1))]

    count, *batch, width = sides.shape
    start = [b.full(shape, 0, sides.dtype) for shape in ((*batch, width), (*batch, others, width))]
    return b.move_axis(recurrence(b, count, start, solve, backwards=backwards)[0], 0, -2)


@lowers("BandedTriangularSolve")
def banded_solve(b: TfBuilder, x: Value, sides: Value, *, lower: bool, adjoint: bool) -> Value:
    """Column `i` of `x` is row `i` of the matrix, read from right to left."""
    x, dtype = widened(b, b.require_rank(x, at_least=2)), x.dtype
    (count, size), (*batch, _, width) = x.shape[-2:], b.require_rank(sides, at_least=2).shape
    b.require_le(1, dims.product(x.shape + sides.shape), "the matrix and the right-hand sides must not be empty")
    shape = b.broadcast_shapes(x.shape[:-2], tuple(batch))
    sides = b.broadcast(widened(b, b.require_shape(sides, (*batch, size, width))), (*shape, size, width))
    bands = b.move_axis(x if lower else flipped(b, x, [x.rank - 2]), -1, -2)
    b.check(b.ne(take(b, bands, -1, 0), 0), "Input matrix is not invertible.")
    distances, rows = b.iota((size, count), 1), b.iota((size, count), 0)
    sources = (b.sub if lower != adjoint else b.add)(rows, distances)
    if adjoint:
        flat = b.reshape(conjugated(b, bands), (*x.shape[:-2], size * count))
        bands = b.gather(flat, b.add(b.mul(sources, count), distances), x.rank - 2)
    bands = b.broadcast(b.select(within(b, sources, size), bands, 0), (*shape, size, count))
    bands, sides = (b.move_axis(item, -2, 0) for item in (bands, sides))
    return b.cast(_substitute(b, bands, sides, backwards=lower == adjoint), dtype)


@lowers("TridiagonalMatMul")
def tridiagonal_product(b: TfBuilder, *operands: Value) -> Value:
    *batch, size, _ = (x := b.require_rank(operands[3], at_least=2)).shape
    above, middle, below = (b.move_axis(b.require_shape(d, (*batch, 1, size)), -1, -2) for d in operands[:3])
    after, before = (b.mul(_shifted(b, d, -2, -way), x) for d, way in ((above, -1), (below, 1)))
    return b.add(b.add(b.mul(middle, x), _shifted(b, after, -2, -1)), _shifted(b, before, -2, 1))


@lowers("TridiagonalSolve")
def tridiagonal_solve(
    b: TfBuilder, diagonals: Value, sides: Value, *, partial_pivoting: bool, perturb_singular: bool
) -> Value:
    """Elimination on rows of three coefficients and the right-hand sides. A singular matrix gives NaN."""
    require(partial_pivoting or not perturb_singular, "perturb_singular requires partial_pivoting")
    *batch, size, width = b.require_rank(sides, at_least=2).shape
    bands = flipped(b, b.move_axis(b.require_shape(diagonals, (*batch, 3, size)), -1, -2), [sides.rank - 1])
    is_inside = within(b, b.add(b.iota((size, 3), 0), b.sub(b.iota((size, 3), 1), 1)), size)
    rows = b.move_axis(b.concat([b.select(is_inside, bands, 0), sides], sides.rank - 1), -2, 0)
    rows, columns = b.pad(rows, (0,) * rows.rank, (size + 1, *rows.shape[1:])), b.iota((3 + width,))

    def moved_on(row: Value) -> Value:
        return b.select(b.lt(columns, 2), _shifted(b, row, -1, -1), b.select(b.eq(columns, 2), 0, row))

    def eliminate(position: Dim, _: Value, upper: Value) -> list[Value]:
        lower = take(b, rows, 0, position + 1)
        if partial_pivoting:
            swaps = b.lt(*(abs_(b, b.slice_axis(row, -1, 0, 1)) for row in (upper, lower)))
            upper, lower = b.select(swaps, lower, upper), b.select(swaps, upper, lower)
        pivot, lead = (b.slice_axis(row, -1, 0, 1) for row in (upper, lower))
        return [upper, moved_on(b.sub(lower, b.mul(b.div(lead, b.select(b.eq(pivot, 0), 1, pivot)), upper)))]

    rows = recurrence(b, size, [moved_on(take(b, rows, 0, 0))] * 2, eliminate)[0]
    bands = b.slice_axis(rows, -1, 0, 3)
    is_singular = b.and_(b.eq(bands, 0), b.eq(b.iota((3,)), 0))
    if perturb_singular:
        greatest = b.reduce(abs_(b, bands), [0, bands.rank - 1], "max", keep_dims=True)
        limits = float_limits(greatest.dtype)
        nudge = b.cast(b.max(b.mul(greatest, float(limits.eps)), math.sqrt(limits.tiny)), sides.dtype)
        bands, is_singular = b.select(is_singular, nudge, bands), b.full(bands.shape, False, BOOL)
    fails = b.reshape(b.reduce(is_singular, [0, bands.rank - 1], "or"), (*batch, 1, 1))
    return b.select(fails, math.nan, _substitute(b, bands, b.slice_axis(rows, -1, 3, width), backwards=True))
