"""Ops that move the values of sparse tensors, or give them other indices."""

from __future__ import annotations

import itertools

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import expanded, replaced, stack, take, within
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import is_ranked, of_extents, of_rank, of_ranks, shaped_by, shapes_of
from graphkiln.dialects.tf.ops.arrays.gathers import checked_gather
from graphkiln.dialects.tf.ops.arrays.searching import lexical_order, true_positions
from graphkiln.dialects.tf.ops.common import as_axis, as_scalar, normal_axis
from graphkiln.dialects.tf.ops.host_calls import pure_call, sparse_types
from graphkiln.dialects.tf.ops.sparse.coordinates import (
    Sparse,
    as_sparse,
    checked_indices,
    splits_of,
    total_of,
    values_at,
)
from graphkiln.ir import dims
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim, Shape
from graphkiln.ir.types import I32, I64, STRING, DType, TensorType


def picked(b: TfBuilder, x: Sparse, positions: Value) -> Sparse:
    return Sparse(b.gather(x.indices, positions), b.gather(x.values, positions), x.shape)


def reordered(b: TfBuilder, x: Sparse) -> Sparse:
    return picked(b, x, lexical_order(b, x.indices))


@lowers("SparseReorder")
@shaped_by(of_ranks(2, 1))
def reorder(b: TfBuilder, indices: Value, values: Value, sizes: Value) -> list[Value]:
    return reordered(b, as_sparse(b, indices, values, sizes)).results(b)[:2]


def _resolved_shape(b: TfBuilder, old: Shape, requested: list[Dim]) -> Shape:
    """With the extent that one -1 stands for."""
    for extent in requested:
        b.require_le(-1, extent, "the new shape must not be negative, got ", tuple(requested))
    is_open = [1 - dims.nonzero(extent + 1) for extent in requested]
    b.require_le(dims.total(is_open), 1, "only one output dimension may be -1, got ", tuple(requested))
    size, known = dims.product(old), dims.product(extent + 2 * flag for extent, flag in zip(requested, is_open))
    b.require_le(dims.total(is_open), known, "reshape cannot infer the missing input size for an empty tensor")
    missing = size // dims.maximum(known, 1)
    new = tuple(b.name_extent(extent + flag * (missing + 1)) for extent, flag in zip(requested, is_open))
    clash = ("Input to reshape is a SparseTensor with ", size, " dense values, but the requested shape is ")
    b.require_equal(size, dims.product(new), *clash, tuple(requested))
    return new


@lowers("SparseReshape")
def reshape(b: TfBuilder, indices: Value, sizes: Value, new_sizes: Value) -> list[Value]:
    indices, old = checked_indices(b, indices, sizes)
    new = _resolved_shape(b, old, b.as_dims(b.require_rank(new_sizes, 1, what="new_shape")))
    if new == old:
        return [indices, b.dims(new)]

    def moved() -> list[Value]:
        b.require_zero(indices.shape[0] * (1 - dims.nonzero(dims.product(old))), "an empty tensor cannot have values")
        remaining, columns = b.full(indices.shape[:1], 0, I64), []
        for axis, extent in enumerate(old):
            remaining = b.add(b.mul(remaining, extent), take(b, indices, 1, axis))
        for axis in range(len(new)):
            stride = dims.product(new[axis + 1 :])
            columns.append(remaining if stride == 1 else b.div(remaining, stride))
            remaining = b.apply(scalars.REM, remaining, stride)
        return [stack(b, columns, 1) if columns else b.full((indices.shape[0], 0), 0, I64)]

    if len(new) != len(old):
        return [*moved(), b.dims(new)]
    # Feature columns reshape to the shape that they already have, and the divisions are worth skipping.
    differs = b.dims(dims.total(dims.nonzero(m - n) for m, n in zip(old, new)), I32)
    return [*b.case(differs, [lambda: [indices], moved]), b.dims(new)]


@shapes_of("SparseReshape")
def _reshape_shapes(b: TfBuilder, indices: Value, sizes: Value, new_sizes: Value) -> list[PartialShape]:
    count, rank = (x.shape[0] if is_ranked(x) and x.rank else -1 for x in (indices, new_sizes))
    return [of_extents(count, rank), of_extents(rank)]


def _fill_empty_rows(b: TfBuilder, indices: Value, values: Value, height: Dim, default: Value) -> list[Value]:
    rows, count = take(b, indices, 1, 0), indices.shape[0]
    default = as_scalar(b, default, "default_value")
    b.check(within(b, rows, height), "indices(", b.iota(rows.shape), ", 0) is invalid: ", rows, " >= ", height)
    lengths = b.scatter(b.full((height,), 0, I64), rows, b.full(rows.shape, 1, I64), "add")
    is_empty, splits = b.eq(lengths, 0), splits_of(b, b.max(lengths, 1))
    total = total_of(b, splits)

    def places_when_sorted() -> list[Value]:
        order = b.argsort(rows)
        return [b.scatter(order, order, b.iota(rows.shape))]

    is_unsorted = b.reduce(b.lt(rows, b.pad(rows, (1,), rows.shape)), [0], "or")
    (places,) = b.case(b.cast(is_unsorted, I32), [lambda: [b.iota(rows.shape)], places_when_sorted])
    targets = b.add(places, b.gather(b.pad(b.scan(b.cast(is_empty, I64), 0), (0,), (height + 1,)), rows))
    new_indices = b.pad(expanded(b, b.iota((height,)), 1), (0, 0), (height, indices.shape[1]))
    filled = b.scatter(b.full((total, indices.shape[1]), 0, I64), b.slice_axis(splits, 0, 0, height), new_indices)
    sources = b.scatter(b.full((total,), count, I64), targets, b.iota(rows.shape))
    new_values = b.gather(b.pad(values, (0,), (count + 1,), default), sources)
    return [b.scatter(filled, targets, indices), new_values, is_empty, targets]


@lowers("SparseFillEmptyRows")
@shaped_by(of_ranks(2, 1, 1, 1))
def fill_empty_rows(b: TfBuilder, indices: Value, values: Value, sizes: Value, default: Value) -> list[Value]:
    x = as_sparse(b, indices, values, sizes)
    require(bool(x.shape), "Dense shape cannot be empty.")
    return _fill_empty_rows(b, x.indices, x.values, x.shape[0], default)


@lowers("RaggedFillEmptyRows")
def fill_empty_ragged_rows(b: TfBuilder, rows: Value, values: Value, height: Value, default: Value) -> list[Value]:
    rows, values = b.require_same_shape([b.require_rank(rows, 1, what="value_rowids"), values])
    filled, *others = _fill_empty_rows(b, expanded(b, rows, 1), values, b.require_extent(b.as_dim(height)), default)
    return [take(b, filled, 1, 0), *others]


@lowers("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad")
def fill_empty_rows_grad(b: TfBuilder, targets: Value, dy: Value) -> list[Value]:
    targets, dy = b.require_rank(targets, 1, what="reverse_index_map"), b.require_rank(dy, 1, what="grad_values")
    given = checked_gather(b, dy, targets)
    return [given, b.reduce(b.scatter(dy, targets, b.full(targets.shape, 0, dy.dtype)), [0])]


def _on_axis(b: TfBuilder, rank: int, axis: int, amount: Dim) -> Value:
    return b.dims(replaced((0,) * rank, axis, amount))


@lowers("SparseConcat")
@shaped_by(of_ranks(2, 1, 1))
def concat(
    b: TfBuilder, indices: list[Value], values: list[Value], sizes: list[Value], *, concat_dim: int
) -> list[Value]:
    parts = [as_sparse(b, *triple) for triple in zip(indices, values, sizes)]
    first, moved = parts[0].shape, []
    axis, offset = normal_axis(concat_dim, len(first), "concat dimension"), dims.total(())
    for part in parts:
        require(len(part.shape) == len(first), "Ranks of all input tensors must match")
        for m, n in zip(replaced(first, axis), replaced(part.shape, axis)):
            b.require_equal(m, n, "Input shapes must match: expected ", first, " but got ", part.shape)
        moved.append(b.add(part.indices, _on_axis(b, len(first), axis, offset)))
        offset = b.abbreviate(offset + part.shape[axis])
    joined = Sparse(b.concat(moved, 0), b.concat([part.values for part in parts], 0), replaced(first, axis, offset))
    return reordered(b, joined).results(b)


def _window(b: TfBuilder, x: Sparse, start: Value, is_inside: Value, shape: Shape) -> Sparse:
    kept = picked(b, x, true_positions(b, is_inside))
    return Sparse(b.sub(kept.indices, start), kept.values, shape)


@lowers("SparseSlice")
@shaped_by(of_ranks(2, 1, 1))
def slice_(b: TfBuilder, indices: Value, values: Value, sizes: Value, start: Value, size: Value) -> list[Value]:
    x = as_sparse(b, indices, values, sizes)
    start, size = (b.require_shape(bound, (len(x.shape),)) for bound in (start, size))
    bounds = zip(x.shape, b.as_dims(start), b.as_dims(size))
    shape = tuple(b.require_extent(dims.minimum(count, dims.maximum(n - first, 0))) for n, first, count in bounds)
    return _window(b, x, start, b.reduce(within(b, b.sub(x.indices, start), size), [1], "and"), shape).results(b)


@lowers("SparseSliceGrad")
@shaped_by(of_ranks(1))
def slice_grad(b: TfBuilder, dy: Value, indices: Value, start: Value, sliced: Value) -> Value:
    indices, shape = checked_indices(b, indices, start)
    return values_at(b, b.add(b.require_shape(sliced, (DYNAMIC, len(shape))), b.dims(shape)), dy, indices)


@lowers("SparseSplit")
def split(
    b: TfBuilder, dimension: Value, indices: Value, values: Value, sizes: Value, *, num_split: int
) -> list[Value]:
    """The first parts are one longer, if the extent does not divide."""
    x = as_sparse(b, indices, values, sizes)
    axis = as_axis(b, dimension, len(x.shape))
    extent, column = x.shape[axis], take(b, x.indices, 1, axis)
    b.require_le(
        num_split, extent, "Input num_split should be between 1 and the splitting dimension size (", extent, ")"
    )
    b.check(within(b, column, extent), "index ", column, " is not in [0, ", extent, ")")
    bounds = [part * (extent // num_split) + dims.minimum(part, extent % num_split) for part in range(num_split + 1)]
    parts = []
    for start, end in itertools.pairwise(bounds):
        is_inside, shape = within(b, b.sub(column, start), end - start), replaced(x.shape, axis, end - start)
        parts.append(_window(b, x, _on_axis(b, len(shape), axis, start), is_inside, shape).results(b))
    return [part[component] for component in range(3) for part in parts]


@shapes_of("SparseSplit")
def _split_shapes(b: TfBuilder, *operands: Value, num_split: int) -> list[PartialShape]:
    rank = operands[3].shape[0] if is_ranked(operands[3]) and operands[3].rank else -1
    return [of_extents(-1, rank)] * num_split + [of_rank(1)] * num_split + [of_extents(rank)] * num_split


@lowers("SerializeSparse", by_rows=False)
@lowers("SerializeManySparse", by_rows=True)
def serialize(b: TfBuilder, indices: Value, values: Value, sizes: Value, *, out_type: DType, by_rows: bool) -> Value:
    indices, values, sizes = b.require_rank(indices, 2), b.require_rank(values, 1), b.require_rank(sizes, 1)
    indices = b.require_shape(indices, values.shape + sizes.shape)
    require(out_type in (STRING, dtypes.VARIANT), "out_type must be string or variant")
    types = [TensorType((DYNAMIC, 3) if by_rows else (3,), out_type)]
    attrs = {"as_text": out_type == STRING, "by_rows": by_rows}
    return pure_call(b, "variants.pack_sparse", [indices, values, sizes], types, **attrs)[0]


@lowers("AddSparseToTensorsMap", by_rows=False)
@lowers("AddManySparseToTensorsMap", by_rows=True)
def add_to_map(
    b: TfBuilder, indices: Value, values: Value, sizes: Value, *, container: str, shared_name: str, by_rows: bool
) -> Value:
    indices, values, sizes = b.require_rank(indices, 2), b.require_rank(values, 1), b.require_rank(sizes, 1)
    indices = b.require_shape(indices, values.shape + sizes.shape)
    types, name = [TensorType((DYNAMIC,) if by_rows else (), I64)], (container, shared_name or b.op.location.node)
    return b.host("sparse_maps.add", [indices, values, sizes], types, name=name, by_rows=by_rows)[0]


@lowers("TakeManySparseFromTensorsMap")
def take_from_map(b: TfBuilder, numbers: Value, *, dtype: DType, container: str, shared_name: str) -> list[Value]:
    types, name = sparse_types(dtype, DYNAMIC), (container, shared_name)
    return b.host("sparse_maps.take", [b.require_rank(numbers, 1)], types, name=name, dtype=dtype)


@lowers("DeserializeSparse", "DeserializeManySparse")
def deserialize(b: TfBuilder, packed: Value, *, dtype: DType) -> list[Value]:
    return pure_call(b, "variants.unpack_sparse", [packed], sparse_types(dtype, DYNAMIC), dtype=dtype)
