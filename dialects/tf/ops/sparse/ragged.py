"""Ops on ragged tensors, which a graph holds as flat values and the row splits of each level."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim import folding
from graphkiln.dialects.prim.idioms import flattened, gather_or_fill, stack, take, within
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.kinds import data_results
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import of_rank, of_ranks, shaped_by, shapes_of
from graphkiln.dialects.tf.ops.arrays.broadcasting import broadcast_to
from graphkiln.dialects.tf.ops.arrays.gathers import element_name
from graphkiln.dialects.tf.ops.common import unknown_extents
from graphkiln.dialects.tf.ops.host_calls import pure_call, vector_type
from graphkiln.dialects.tf.ops.sparse.coordinates import (
    checked_splits,
    lengths_of,
    longest,
    places_in_runs,
    rows_and_columns,
    splits_of,
    total_of,
)
from graphkiln.ir import dims
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.types import I64, DType, TensorType


def _levels(b: TfBuilder, nested: Sequence[Value], values: Value) -> list[tuple[Value, Dim]]:
    """Each level's checked splits, and how many items they divide."""
    nested = [b.require_rank(splits, 1, what="row splits") for splits in nested]
    counts = [*(b.name_extent(splits.shape[0] - 1) for splits in nested[1:]), values.shape[0]]
    return [(checked_splits(b, splits, count), count) for splits, count in zip(nested, counts)]


@lowers("RaggedGather")
def gather(b: TfBuilder, nested: list[Value], values: Value, indices: Value, *, OUTPUT_RAGGED_RANK: int) -> list[Value]:
    rank = OUTPUT_RAGGED_RANK - len(nested) + 1
    values, indices = b.require_rank(values, at_least=1), b.require_rank(indices, rank, what="indices")
    levels = _levels(b, nested, values)
    height = levels[0][0].shape[0] - 1
    b.check(
        within(b, indices, height),
        *element_name(b, "indices", indices.shape),
        " = ",
        indices,
        " is not in [0, ",
        height,
        ")",
    )
    results = [b.mul(b.iota((dims.product(indices.shape[:axis]) + 1,)), indices.shape[axis]) for axis in range(1, rank)]
    chosen = flattened(b, b.cast(indices, I64))
    for splits, _ in levels:
        starts = b.gather(splits, chosen)
        results.append(new := splits_of(b, b.sub(b.gather(splits, b.add(chosen, 1)), starts)))
        rows, columns = rows_and_columns(b, new, total_of(b, new))
        chosen = b.add(b.gather(starts, rows), columns)
    return [*(b.cast(splits, nested[0].dtype) for splits in results[not rank :]), b.gather(values, chosen)]


@shapes_of("RaggedGather")
def _gather_shapes(b: TfBuilder, *operands: Value, OUTPUT_RAGGED_RANK: int) -> list[PartialShape]:
    return [of_rank(1)] * OUTPUT_RAGGED_RANK


@lowers("RaggedTensorToSparse")
@shaped_by(of_ranks(2, 1, 1))
def to_sparse(b: TfBuilder, nested: list[Value], values: Value) -> list[Value]:
    levels = _levels(b, nested, values := b.require_rank(values, at_least=1))
    shape = [b.name_extent(levels[0][0].shape[0] - 1)]
    columns = [b.iota(shape)]
    for splits, count in levels:
        b.check(b.eq(take(b, splits, 0, splits.shape[0] - 1), count), "Final value of ragged splits must be ", count)
        rows, places = rows_and_columns(b, splits, count)
        columns = [*(b.gather(column, rows) for column in columns), places]
        shape.append(longest(b, lengths_of(b, splits)))
    inner = (1,) * (values.rank - 1)
    columns = [b.broadcast(b.reshape(column, column.shape + inner), values.shape) for column in columns]
    columns += [b.iota(values.shape, axis) for axis in range(1, values.rank)]
    indices = stack(b, [flattened(b, column) for column in columns], 1)
    return [indices, flattened(b, values), b.dims([*shape, *values.shape[1:]])]


def _partition(b: TfBuilder, kind: str, tensor: Value, count: Dim) -> tuple[Value, Value]:
    """The row and the column of each of `count` items, or of as many as the partition has."""
    if kind == "ROW_SPLITS":
        count = total_of(b, tensor) if count is DYNAMIC else count
        return rows_and_columns(b, checked_splits(b, tensor, count), count)
    require(kind == "VALUE_ROWIDS", f"Cannot handle {kind} in this dimension of a ragged tensor")
    rows = b.cast(b.require_shape(tensor, (count,)), I64)
    b.check(b.le(b.pad(rows, (1,), rows.shape), rows), "row ids must be sorted and not negative")
    return rows, places_in_runs(b, rows)


@lowers("RaggedTensorToTensor")
def to_tensor(
    b: TfBuilder,
    sizes: Value,
    values: Value,
    default: Value,
    partitions: list[Value],
    *,
    row_partition_types: Sequence[str],
) -> Value:
    """An extent of -1 in `sizes` is as long as the longest row; any other crops or pads."""
    values, kinds = b.require_rank(values, at_least=1), list(row_partition_types)
    require(len(kinds) == len(partitions), "there must be one row partition type for each tensor")
    is_sized = kinds[0] == "FIRST_DIM_SIZE"
    require(is_sized or kinds[0] == "ROW_SPLITS", f"Cannot handle {kinds[0]} in first dimension.")
    levels = [(kind, b.require_rank(tensor, 1)) for kind, tensor in list(zip(kinds, partitions))[is_sized:]]
    height = b.require_extent(b.as_dim(partitions[0]) if is_sized else levels[0][1].shape[0] - 1)
    rank = len(levels) + values.rank
    requested = b.as_dims(b.require_shape(sizes, (rank,))) if sizes.rank else [-1] * rank

    def extent(axis: int, natural: Dim) -> Dim:
        is_given = dims.nonzero(dims.maximum(requested[axis] + 1, 0))
        return b.name_extent(is_given * requested[axis] + (1 - is_given) * natural)

    inner = (extent(axis, own) for axis, own in enumerate(values.shape[1:], len(levels) + 1))
    values = b.require_shape(
        values, (DYNAMIC, *inner), "rt_input.shape and shape=", tuple(requested), " are incompatible"
    )
    row = values.shape[1:]
    shape = [extent(0, height)]
    targets = b.select(b.lt(b.iota((height,)), shape[0]), b.iota((height,)), -1)
    for level, (kind, tensor) in enumerate(levels, 1):
        rows, columns = _partition(b, kind, tensor, values.shape[0] if level == len(levels) else DYNAMIC)
        b.check(
            b.lt(rows, targets.shape[0]), "value ", b.iota(rows.shape), " is in none of the ", targets.shape[0], " rows"
        )
        is_known = isinstance(given := requested[len(shape)], int) and given >= 0
        shape.append(width := given if is_known else extent(len(shape), longest(b, b.add(columns, 1))))
        parents = gather_or_fill(b, targets, rows, b.lt(columns, width), -1)
        targets = b.select(b.lt(parents, 0), -1, b.add(b.mul(parents, width), columns))
    padding = b.broadcast(broadcast_to(b, default, b.dims(row)), (dims.product(shape), *row))
    return b.reshape(b.scatter(padding, targets, values), (*shape, *row))


@lowers("RaggedTensorToVariant")
def to_variant(b: TfBuilder, nested: list[Value], values: Value, *, batched_input: bool) -> Value:
    shape: tuple[Dim, ...] = ()
    if batched_input:
        first = b.require_rank(nested[0], 1) if nested else b.require_rank(values, at_least=1)
        shape = (b.require_extent(first.shape[0] - bool(nested), "Ragged splits may not be empty"),)
    types = [TensorType(shape, dtypes.VARIANT)]
    return pure_call(b, "variants.pack_ragged", [values, *nested], types, by_rows=batched_input)[0]


@lowers("RaggedTensorFromVariant")
def from_variant(
    b: TfBuilder, encoded: Value, *, input_ragged_rank: int, output_ragged_rank: int, Tvalues: DType, Tsplits: DType
) -> list[Value]:
    """Only a shape that the graph has recorded can tell the rank of the values."""
    recorded = data_results(b.op)[-1].tensor_type.shape
    if input_ragged_rank >= 0 and output_ragged_rank:
        encoded = b.require_rank(encoded, output_ragged_rank - input_ragged_rank, what="encoded_ragged")
    types = [*[vector_type(Tsplits)] * output_ragged_rank, TensorType(recorded and (DYNAMIC,) * len(recorded), Tvalues)]
    attrs = {"ragged_rank": output_ragged_rank, "dtype": Tvalues, "splits_dtype": Tsplits}
    attrs["inner_shape"] = tuple(n if isinstance(n, int) else 0 for n in (recorded or ())[1:])
    return pure_call(b, "variants.unpack_ragged", [encoded], types, **attrs)


@lowers("RaggedTensorToVariantGradient")
def to_variant_grad(b: TfBuilder, encoded: Value, splits: Value, sizes: Value, *, Tvalues: DType) -> Value:
    sizes = b.require_rank(sizes, 1, what="dense_values_shape")
    is_known = sizes.tensor_type.is_static and folding.symbolic_value(sizes) is not None
    shape = tuple(map(b.require_extent, b.as_dims(sizes))) if is_known else unknown_extents(b.static_shape(sizes)[0])
    operands, types = [encoded, splits, sizes], [TensorType(shape, Tvalues)]
    return pure_call(b, "variants.unpack_ragged_gradient", operands, types, dtype=Tvalues)[0]
