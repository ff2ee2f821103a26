"""The `hoist-projections` pass.

A recurrent cell multiplies row `t` of its input by the same weights on every trip, and so streams those weights through
the cache each time. Multiplying all rows in front of the loop reads them once, at the speed of a matrix product.
"""

from __future__ import annotations

import functools

from graphkiln.dialects.prim import contractions, folding, scalars, sources, views
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.control import WHILE
from graphkiln.ir import dims
from graphkiln.ir.core import Module, Operation, Region, Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.pass_manager import register_pass


@register_pass("hoist-projections")
def hoist_projections(module: Module) -> None:
    """Turn `x[t] @ w` into `(x @ w)[t]`, in a loop whose trips are counted, over the `t` that it will visit.

    The loop may go through `x` from its end, as the second half of a bidirectional layer does.
    """
    for loop in [op for op in module.walk() if op.kind is WHILE]:
        body = loop.regions[1]
        counters = {position for position in range(len(loop.operands)) if _counts_trips(loop, position)}
        limits = _trip_limits(loop, counters)
        trips = {
            op.binds[0] for op in body if op.kind is sources.READ_DIM and _is_among(op.operands[0], body, counters)
        }
        for op in body:
            if op.kind is views.SLICE:
                _drop_clamps(op, set(trips), limits)
        for dot in [op for op in body if op.kind is contractions.DOT] if limits else []:
            if (row := _row_read(dot, loop, set(trips))) is not None:
                _hoist(dot, row, loop, limits, set(trips))


def _is_among(value: Value, region: Region, positions: set[int]) -> bool:
    return value in region.arguments and value.index in positions


def _scalar_dim(value: Value) -> Dim | None:
    elements = folding.symbolic_value(value)
    return None if elements is None or elements.ndim else elements.item()


def _counts_trips(loop: Operation, position: int) -> bool:
    """Whether this carried value is 0, 1, 2, ..."""
    body = loop.regions[1]
    step = body.terminator.operands[position].defined_by(scalars.ADD)
    if step is None or _scalar_dim(loop.operands[position]) != 0:
        return False
    left, right = step.operands
    return any(x is body.arguments[position] and _scalar_dim(y) == 1 for x, y in ((left, right), (right, left)))


def _trip_limits(loop: Operation, counters: set[int]) -> list[Dim]:
    """The `n` of each term, if the condition is a conjunction of `counter < n`; otherwise nothing."""
    condition = loop.regions[0]
    limits: list[Dim] = []
    terms = list(condition.terminator.operands)
    for term in terms:
        if both := term.defined_by(scalars.AND):
            terms += both.operands
            continue
        less = term.defined_by(scalars.LT)
        limit = _scalar_dim(less.operands[1]) if less and _is_among(less.operands[0], condition, counters) else None
        if limit is None or any(set(op.binds) & dims.symbols_of(limit) for op in (loop, *condition)):
            return []
        limits.append(limit)
    return limits


def _drop_clamps(row: Operation, trips: set[Dim], limits: list[Dim]) -> None:
    """XLA's slices keep their start inside the tensor, which the loop's limit may do already."""

    def plain(start: Dim, extent: Dim) -> Dim:
        is_inside = any(dims.known_le(limit, extent) for limit in limits)
        return next((t for t in trips if is_inside and start == dims.minimum(dims.maximum(t, 0), extent - 1)), start)

    row.attrs["start"] = tuple(map(plain, row.attrs["start"], row.operands[0].shape))


def _row_read(dot: Operation, loop: Operation, trips: set[Dim]) -> Operation | None:
    """The slice that gives `dot` its left side, if it is each trip's row of a tensor from outside the loop."""
    rows, weights = dot.operands
    reshape = rows.defined_by(views.RESHAPE)
    row = (reshape.operands[0] if reshape else rows).defined_by(views.SLICE)
    body = loop.regions[1]
    if row is None or weights.rank != 2 or any(_is_inside(value, body) for value in (row.operands[0], weights)):
        return None
    whole = row.operands[0].shape
    cut = [axis for axis, start in enumerate(row.attrs["start"]) if start != 0]
    if len(cut) != 1 or (axis := cut[0]) == len(whole) - 1 or whole[-1] != rows.shape[-1]:
        return None
    steps = {step for other, step in enumerate(row.attrs["step"]) if other != axis}
    is_row, start = (
        row.result.shape == (*whole[:axis], 1, *whole[axis + 1 :]) and steps == {1},
        row.attrs["start"][axis],
    )
    return row if is_row and (start in trips or whole[axis] - 1 - start in trips) else None


def _is_inside(value: Value, region: Region) -> bool:
    return value in region.arguments if value.op is None else value.op.parent is region


def _hoist(dot: Operation, row: Operation, loop: Operation, limits: list[Dim], trips: set[Dim]) -> None:
    if loop.parent is None:
        return
    b, whole = PrimBuilder(loop.parent, loop, dot.location), row.operands[0]
    axis = next(axis for axis, start in enumerate(row.attrs["start"]) if start != 0)
    visited = functools.reduce(dims.minimum, (dims.maximum(limit, 0) for limit in limits), whole.shape[axis])
    start = list(row.attrs["start"])
    skipped = 0 if start[axis] in trips else whole.shape[axis] - visited
    products = b.emit(contractions.DOT, b.slice_axis(whole, axis, skipped, visited), dot.operands[1], **dot.attrs)
    b, start[axis] = PrimBuilder(loop.regions[1], dot, dot.location), start[axis] - skipped
    product = b.slice(products, start, (*row.result.shape[:-1], products.shape[-1]))
    dot.replace_with([b.reshape(product, dot.result.shape)])
