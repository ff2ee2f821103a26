"""XLA's gather and scatter, which move a window of a tensor for each vector of indices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from graphkiln.dialects.prim.idioms import along, flattened, for_each, inserted, take, within
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.xla.combining import traced
from graphkiln.dialects.tf.ops.xla.layouts import arranged
from graphkiln.dialects.tf.ops.xla.rules import Computation, Numbers, numbers_in, stablehlo
from graphkiln.ir import dims
from graphkiln.ir.attributes import FunctionRef
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.types import I64, U64

_GATHER = "offset_dims collapsed_slice_dims start_index_map operand_batching_dims start_indices_batching_dims"
_SCATTER = (
    "update_window_dims inserted_window_dims scattered_dims_to_operand_dims input_batching_dims "
    "scatter_indices_batching_dims"
)


class _Windows(NamedTuple):
    """An axis of the tensor is labelled by its number, and axis `i` of the batch of windows by `~i`."""

    batch: Shape
    starts: dict[int, Value]
    """By axis of the tensor, with the shape of the batch."""
    paired: dict[int, int]
    """The axis of the batch that each batching axis of the tensor goes with."""
    labels: list[int]
    """Of the axes of what is gathered, or scattered."""


def _windows(b: TfBuilder, x: Value, indices: Value, numbers: Numbers, fields: str) -> _Windows:
    offsets, dropped, indexed, own, theirs = (list(numbers[field]) for field in fields.split())
    vector = numbers["index_vector_dim"]
    misfit = f"the dimension numbers do not fit a tensor of rank {x.rank} and indices of rank {indices.rank}"
    require(0 <= vector <= indices.rank and len({*indexed, *own} & {*range(x.rank)}) == len(indexed + own), misfit)
    indices = b.reshape(indices, (*indices.shape, 1)) if vector == indices.rank else b.move_axis(indices, vector, -1)
    batch, kept = indices.shape[:-1], [axis for axis in range(x.rank) if axis not in dropped + own]
    indices = b.require_shape(indices, (*batch, len(indexed)))
    indices = b.cast(b.min(indices, 1 << 62) if indices.dtype == U64 else indices, I64)
    paired = {axis: other - (other > vector) for axis, other in zip(own, theirs)}
    require(len(kept) == len(offsets) and len({*paired.values()} & {*range(len(batch))}) == len(own), misfit)
    labels = [~axis for axis in range(len(batch))]
    for place, axis in sorted(zip(offsets, kept)):
        labels.insert(place, axis)
    return _Windows(batch, {axis: take(b, indices, -1, i) for i, axis in enumerate(indexed)}, paired, labels)


def _rows(b: TfBuilder, shape: Shape, batch: Shape, starts: Mapping[int, Value], sizes: Sequence[Dim]) -> Value:
    """Where each window's cells are among the axes of `starts`, when those are flattened: `[*batch, *cells]`."""
    cells = [sizes[axis] for axis in starts]
    rows = b.full((*batch, *cells), 0, I64)
    for i, (axis, start) in enumerate(starts.items()):
        place = along(b, start, 0, rows.rank)
        rows = b.add(b.mul(rows, shape[axis]), place if cells[i] == 1 else b.add(place, b.iota(cells, i)))
    return rows


@stablehlo("gather")
@stablehlo("dynamic_gather", fed="slice_sizes")
def gather(b: TfBuilder, x: Value, indices: Value, *, dimension_numbers: Numbers, slice_sizes: Sequence[Dim]) -> Value:
    """A window is moved so that it fits."""
    batch, starts, paired, labels = _windows(b, x, indices, dimension_numbers, _GATHER)
    require(len(slice_sizes) == x.rank, f"a tensor of rank {x.rank} needs as many slice sizes")
    sizes = [x.shape[axis] if axis in paired else b.require_extent(size) for axis, size in enumerate(slice_sizes)]
    for size, extent in zip(sizes, x.shape):
        b.require_le(size, extent, "a slice of shape ", tuple(sizes), " does not fit in ", x.shape)
    if [sizes[axis] for axis in starts] != [1]:  # or else the primitive's own clamping is enough
        starts = {axis: b.clamp(start, 0, x.shape[axis] - sizes[axis]) for axis, start in starts.items()}
    rows = _rows(b, x.shape, batch, starts, sizes)
    order = [*paired.values(), *(axis for axis in range(len(batch)) if axis not in paired.values())]
    rows = b.transpose(rows, (*order, *range(len(batch), rows.rank)))
    # The axes that are not indexed stay on their side of those that are, so that the usual cases transpose nothing.
    rest = [axis for axis in range(x.rank) if axis not in starts and axis not in paired]
    before = [axis for axis in rest if axis < min(starts, default=0)]
    after, lead = rest[len(before) :], [*paired, *before]
    part = b.slice(x, (0,) * x.rank, (sizes[axis] if axis in rest else n for axis, n in enumerate(x.shape)))
    shape = inserted([sizes[axis] for axis in lead + after], len(lead), dims.product(x.shape[a] for a in starts))
    table = b.reshape(b.transpose(part, (*lead, *starts, *after)), shape)
    rows = b.require_shape(rows, (*shape[: len(paired)], *rows.shape[len(paired) :]))
    found = [*(~axis for axis in order[: len(paired)]), *before, *(~axis for axis in order[len(paired) :])]
    return arranged(b, b.gather(table, rows, len(lead), len(paired)), [*found, *starts, *after], labels)


@lowers("XlaGather")
def xla_gather(b: TfBuilder, x: Value, indices: Value, sizes: Value, *, dimension_numbers: str) -> Value:
    numbers = numbers_in(dimension_numbers, "XlaGatherDimensionNumbers")
    return gather(b, x, indices, dimension_numbers=numbers, slice_sizes=b.as_dims(sizes))


@stablehlo("scatter")
def scatter(
    b: TfBuilder, *operands: Value, scatter_dimension_numbers: Numbers, regions: Sequence[Computation]
) -> list[Value]:
    """A window that does not fit is dropped whole."""
    count = len(operands) // 2
    inputs, updates = b.require_same_shape(operands[:count]), b.require_same_shape(operands[count + 1 :])
    shape = inputs[0].shape
    batch, starts, paired, labels = _windows(b, inputs[0], operands[count], scatter_dimension_numbers, _SCATTER)
    sizes = [dict(zip(labels, updates[0].shape)).get(axis, 1) for axis in range(len(shape))]
    starts |= {axis: b.iota(batch, other) for axis, other in paired.items()}
    starts = {a: starts.get(a) or b.full(batch, 0, I64) for a, n in enumerate(shape) if a in starts or sizes[a] != n}
    fits = b.broadcast(b.constant(True), batch)
    for axis, start in starts.items():
        fits = b.and_(fits, within(b, start, shape[axis] - sizes[axis] + 1))
    rows = _rows(b, shape, batch, starts, sizes)
    rows = flattened(b, b.select(along(b, fits, 0, rows.rank), rows, -1))
    order = [*starts, *(axis for axis in range(len(shape)) if axis not in starts)]
    row = [shape[axis] for axis in order[len(starts) :]]
    tables = [b.reshape(b.transpose(x, order), (dims.product(shape[a] for a in starts), *row)) for x in inputs]
    cells = (arranged(b, u, labels, [*(~axis for axis in range(len(batch))), *order]) for u in updates)
    updates = [b.reshape(b.require_shape(u, (*batch, *u.shape[len(batch) :])), (*rows.shape, *row)) for u in cells]
    tables = _combined(b, tables, rows, updates, regions[0])
    return [arranged(b, b.reshape(x, (shape[axis] for axis in order)), order, range(len(shape))) for x in tables]


def _combined(b: TfBuilder, tables: list[Value], rows: Value, updates: list[Value], update: Computation) -> list[Value]:
    with traced(b, update, tables + updates, len(tables)) as f:
        if combine := "assign" if f.results == f.arguments[len(tables) :] else f.combiner():
            return [b.scatter(x, rows, new, combine) for x, new in zip(tables, updates)]

        def update_one(i: Dim, *tables: Value) -> list[Value]:
            row = b.slice_axis(rows, 0, i, 1)
            results = f(*(b.gather(x, row) for x in tables), *(b.slice_axis(new, 0, i, 1) for new in updates))
            return [b.scatter(x, row, new) for x, new in zip(tables, results)]

        return for_each(b, rows.shape[0] * dims.nonzero(tables[0].shape[0]), tables, update_one)


@lowers("XlaScatter")
def xla_scatter(b: TfBuilder, *operands: Value, update_computation: FunctionRef, dimension_numbers: str) -> list[Value]:
    numbers = numbers_in(dimension_numbers, "XlaScatterDimensionNumbers")
    return scatter(b, *operands, scatter_dimension_numbers=numbers, regions=[partial(b.call, update_computation)])
