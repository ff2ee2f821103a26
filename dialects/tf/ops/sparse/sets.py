"""Ops for which the last axis of a dense or a sparse tensor holds a set, or a sequence."""

from __future__ import annotations

from graphkiln.dialects.prim.idioms import expanded, flattened, for_each, stack
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import of_ranks, shaped_by
from graphkiln.dialects.tf.ops.arrays.gathers import flat_rows
from graphkiln.dialects.tf.ops.arrays.searching import lexical_order, sortable, true_positions
from graphkiln.dialects.tf.ops.sparse.coordinates import (
    Groups,
    Sparse,
    as_sparse,
    check_bounds,
    columns_of,
    grouped,
    longest,
    places_in_runs,
)
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.types import F32, I32, I64

_FIRST, _SECOND = 1, 2
_KEPT = {"a-b": _FIRST, "b-a": _SECOND, "intersection": _FIRST | _SECOND, "union": None}
"""Which sets a member of the result is in."""


def _as_sets(b: TfBuilder, operands: tuple[Value, ...], validate: bool) -> Sparse:
    if len(operands) == 1:
        dense = b.require_rank(operands[0], at_least=2)
        indices = stack(b, [flattened(b, b.iota(dense.shape, axis)) for axis in range(dense.rank)], 1)
        return Sparse(indices, flattened(b, dense), dense.shape)
    x = as_sparse(b, *operands)
    require(len(x.shape) >= 2, f"Invalid rank {len(x.shape)}: sets need at least 2 axes")
    check_bounds(b, x)
    if validate:
        positions = b.iota(x.values.shape)
        in_order = b.and_(b.eq(lexical_order(b, x.indices), positions), b.eq(places_in_runs(b, x.indices), 0))
        b.check(
            in_order, "indices[", positions, "] is out of order or repeated. Use `tf.sparse.reorder` to order them."
        )
    return x


def _members(b: TfBuilder, x: Sparse) -> tuple[Value, Groups]:
    """Which set each value is in, and the distinct pairs of a set and a value."""
    sets = columns_of(b, x.indices, range(len(x.shape) - 1))
    return sets, grouped(b, b.concat([sets, expanded(b, b.cast(sortable(b, x.values), I64), 1)], 1))


@lowers("DenseToDenseSetOperation", "DenseToSparseSetOperation", first_parts=1)
@lowers("SparseToSparseSetOperation", first_parts=3)
@shaped_by(of_ranks(2, 1, 1))
def set_operation(
    b: TfBuilder, *operands: Value, set_operation: str, validate_indices: bool, first_parts: int
) -> list[Value]:
    require(set_operation.lower() in _KEPT, f"Invalid set_operation {set_operation}.")
    if first_parts == 1 and len(operands) > 2:  # the dense operand tells the sparse one's rank
        operands = (*operands[:-1], b.require_shape(operands[-1], (operands[0].rank,)))
    x, y = (_as_sets(b, parts, validate_indices) for parts in (operands[:first_parts], operands[first_parts:]))
    require(len(x.shape) == len(y.shape), f"Mismatched ranks {len(x.shape)} vs {len(y.shape)}")
    for m, n in zip(x.shape[:-1], y.shape):
        b.require_equal(m, n, "Mismatched shapes ", x.shape[:-1], " vs ", y.shape[:-1])
    both = Sparse(b.concat([x.indices, y.indices], 0), b.concat([x.values, y.values], 0), x.shape)
    sets, groups = _members(b, both)
    kept = groups.firsts
    if (wanted := _KEPT[set_operation.lower()]) is not None:
        sides = b.select(b.lt(b.iota(both.values.shape), x.values.shape[0]), b.dims(_FIRST), _SECOND)
        found = b.or_(b.gather(sides, kept), groups.combine(b, sides, "max"))
        kept = b.gather(kept, true_positions(b, b.eq(found, wanted)))
    sets = b.gather(sets, kept)
    places = places_in_runs(b, sets)
    shape = (*x.shape[:-1], longest(b, b.add(places, 1)))
    return Sparse(b.concat([sets, expanded(b, places, 1)], 1), b.gather(both.values, kept), shape).results(b)


@lowers("SetSize")
def set_size(b: TfBuilder, *operands: Value, validate_indices: bool) -> Value:
    x = _as_sets(b, operands, validate_indices)
    (sets, groups), shape = _members(b, x), x.shape[:-1]
    rows, _ = flat_rows(b, b.gather(sets, groups.firsts), shape, checked=False)
    return b.reshape(b.scatter(b.full((dims.product(shape),), 0, I32), rows, b.full(rows.shape, 1, I32), "add"), shape)


def _sequences(b: TfBuilder, x: Sparse, codes: Value, batch: Shape) -> tuple[Value, Value]:
    """The codes of each sequence as a row of a matrix, and the rows' lengths."""
    sequences, count = columns_of(b, x.indices, range(len(batch))), dims.product(batch)
    rows, columns = flat_rows(b, sequences, batch)[0], places_in_runs(b, sequences)
    b.check(b.le(b.pad(rows, (1,), rows.shape), rows), "the indices are out of order")
    lengths = b.scatter(b.full((count,), 0, I64), rows, b.full(rows.shape, 1, I64), "add")
    width = longest(b, lengths)
    flat = b.scatter(b.full((count * width,), 0, codes.dtype), b.add(b.mul(rows, width), columns), codes)
    return b.reshape(flat, (count, width)), lengths


@lowers("EditDistance")
def edit_distance(b: TfBuilder, *operands: Value, normalize: bool) -> Value:
    """Levenshtein's table for all pairs at once, one row of it for each element of the hypotheses."""
    x, y = as_sparse(b, *operands[:3]), as_sparse(b, *operands[3:])
    require(len(x.shape) == len(y.shape) >= 2, "hypothesis and truth must have the same rank, of at least 2")
    batch, split = tuple(map(dims.maximum, x.shape[:-1], y.shape)), x.values.shape[0]
    codes = b.concat([x.values, y.values], 0)
    codes = codes if codes.dtype.is_numeric else sortable(b, codes)
    guesses, guessed = _sequences(b, x, b.slice_axis(codes, 0, 0, split), batch)
    truths, lengths = _sequences(b, y, b.slice_axis(codes, 0, split, y.values.shape[0]), batch)
    count, width = truths.shape
    columns = b.iota((count, width + 1), 1)

    def advance(position: Dim, row: Value) -> list[Value]:
        costs = b.cast(b.ne(b.slice_axis(guesses, 1, position, 1), truths), I64)
        replaced = b.pad(b.add(b.slice_axis(row, 1, 0, width), costs), (0, 1), row.shape, position + 1)
        # Insertions give row[j] = min over i <= j of best[i] + j - i, which is a running minimum.
        following = b.add(b.scan(b.sub(b.min(b.add(row, 1), replaced), columns), 1, "min"), columns)
        return [b.select(b.lt(position, expanded(b, guessed, 1)), following, row)]

    distances = b.cast(b.gather(for_each(b, guesses.shape[1], [columns], advance)[0], lengths, 1, 1), F32)
    if normalize:
        distances = b.select(b.eq(distances, 0), distances, b.div(distances, b.cast(lengths, F32)))
    return b.reshape(distances, batch)
