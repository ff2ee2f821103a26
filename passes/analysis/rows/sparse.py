"""What each sparse or ragged op does to the rows. A rule that gives None leaves its op to the usual lowering."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from graphkiln.dialects.prim import folding, scalars
from graphkiln.dialects.prim.idioms import stack
from graphkiln.dialects.prim.rules.rows import Mixed
from graphkiln.dialects.tf.kinds import data_operands, data_results, op_type_of
from graphkiln.dialects.tf.lowering.registry import F, Rule, lowerings
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Region, Value
from graphkiln.ir.dims import DYNAMIC, Dim, Symbol
from graphkiln.ir.types import BOOL, I32, I64, STRING, DType
from graphkiln.passes.analysis.rows.analysis import RowsMix
from graphkiln.passes.analysis.rows.entries import EntryBuilder

_RULES: dict[str, Rule] = {}


class SparseLowerer(EntryBuilder):
    def __init__(self, count: Symbol, region: Region) -> None:
        super().__init__(count, region)
        self.padded: dict[Value, tuple[Value, Value]] = {}
        """For a tensor that is as wide as the longest row, its entries and the scalar that pads them."""

    def lower_op(self, op: Operation, values: dict[Value, Value]) -> None:
        self.op, self.location = op, op.location
        rule = _RULES.get(op_type_of(op))
        if rule and (results := rule.apply(self, op, [values[operand] for operand in data_operands(op)])):
            values.update(zip(data_results(op), results, strict=True))
        else:
            super().lower_op(op, values)

    def as_usual(self, *operands: Value) -> list[Value]:
        return lowerings()[op_type_of(self.op)].apply(self, self.op, operands)

    def refuse(self, reason: str) -> NoReturn:
        raise RowsMix(Mixed(self.op, reason).describe())


def _rule(op_types: str, **fixed: Any) -> Callable[[F], F]:
    def register(function: F) -> F:
        _RULES.update(dict.fromkeys(op_types.split(), Rule(function, fixed)))
        return function

    return register


def _known(x: Value) -> Any:
    """The value of a constant or of a shape, as lists and numbers."""
    array = folding.symbolic_value(x)
    array = folding.constant_value(x) if array is None else array
    return None if array is None or array.size > 8 else array.tolist()


def _new_sparse(
    b: SparseLowerer, own: list[Value], shared: Sequence[Value], dtype: DType, width: Dim = DYNAMIC
) -> list[Value]:
    """The indices, values and shape of a matrix that has some entries for each row."""
    values = b.apart(own, shared, (DYNAMIC,), dtype)
    column = b.apart([values], [], values.shape, I64)
    b.longest[column] = width = b.apart([values], [], (b.count, width), I64).shape[1]
    return [stack(b, [b.places(values.shape[0], b.count), column], 1), values, b.dims([b.count, width])]


def _inner_columns(b: SparseLowerer, indices: Value, values: Value, sizes: Value) -> list[Value] | None:
    """The columns after the first, if the three make a sparse tensor whose first axis is the rows."""
    columns = b.columns(indices)
    if not columns or b.target_of(columns[0]) != b.count or values.tensor_type.shape != indices.shape[:1]:
        return None
    shape = [b.require_extent(extent) for extent in b.as_dims(sizes)]
    return columns[1:] if len(shape) == len(columns) and shape[0] == b.count else None


@_rule("ParseExample ParseExampleV2")
def _parse(b: SparseLowerer, serialized: Value, names: Value, *groups: Any, sparse_types: Sequence[DType]) -> Any:
    if not sparse_types or serialized.tensor_type.shape != (b.count,) or names.tensor_type.shape != (0,):
        return None
    others = [value for group in groups for value in (group if isinstance(group, list) else [group])]
    records = b.apart([serialized], others, (b.count,), STRING)
    features = [_new_sparse(b, [records], [], dtype) for dtype in sparse_types]
    return *zip(*features), b.as_usual(serialized, names, *others)[3 * len(features) :]


@_rule("StringSplit StringSplitV2")
def _split(b: SparseLowerer, text: Value, separator: Value) -> list[Value] | None:
    return _new_sparse(b, [text], [separator], STRING) if text.tensor_type.shape == (b.count,) else None


@_rule("SparseCross SparseCrossV2 SparseCrossHashed")
def _cross(
    b: SparseLowerer, indices: list[Value], values: list[Value], sizes: list[Value], dense: list[Value], *options: Value
) -> list[Value] | None:
    inner = [_inner_columns(b, *triple) for triple in zip(indices, values, sizes)]
    if None in inner or any(matrix.rank != 2 or matrix.shape[0] != b.count for matrix in dense):
        return None
    own = [*values, *dense, *(column for columns in inner for column in columns or ())]
    width = DYNAMIC if values else dims.product(matrix.shape[1] for matrix in dense)
    return _new_sparse(b, own, options, b.op.results[1].dtype, width)


@_rule("StringNGrams")
def _ngrams(b: SparseLowerer, tokens: Value, splits: Value, *, pad_width: int) -> list[Value] | None:
    if tokens.tensor_type.shape != (b.axis_split_by(splits),):
        return None
    if pad_width:
        b.refuse("pads an empty row only if another has tokens")
    ngrams = b.apart([tokens], [], (DYNAMIC,), STRING)
    return [ngrams, b.row_splits(ngrams.shape[0], splits.dtype)]


@_rule("Where")
def _where(b: SparseLowerer, condition: Value) -> Value | None:
    if not b.is_batched(condition):
        return None
    if (found := b.recall(("entries of", condition))) is None:  # one mask often picks both indices and values
        b.remember(("entries of", condition), found := b.apart([condition], [], (DYNAMIC,), I64))
    inner = (b.apart([found], [], found.shape, I64) for _ in condition.shape[1:])
    return stack(b, [b.places(found.shape[0], condition.shape[0]), *inner], 1)


@_rule("Unique")
def _unique(b: SparseLowerer, x: Value, *, out_idx: DType) -> list[Value] | None:
    """Rows share these entries, but no place leads from one back to a row. Floats are out, as -0 may stand for 0."""
    if not b.is_batched(x) or x.rank != 1 or x.dtype not in (I32, I64, STRING):
        return None
    distinct = b.apart([x], [], (DYNAMIC,), x.dtype)
    return [distinct, b.places(x.shape[0], distinct.shape[0], out_idx)]


@_rule("GatherV2")
def _gather_v2(b: SparseLowerer, x: Value, places: Value, axis: Value, *, batch_dims: int) -> Value | None:
    return _gather(b, x, places) if _known(axis) == batch_dims == 0 else None


@_rule("Gather")
def _gather(b: SparseLowerer, x: Value, places: Value) -> Value | None:
    return _picked(b, x, places.shape[0]) if b.is_batched(x) and b.target_of(places) == x.shape[0] else None


def _picked(b: SparseLowerer, x: Value, axis: Dim) -> Value:
    if columns := b.columns(x):
        return stack(b, [_picked(b, column, axis) for column in columns], 1)
    if (target := b.target_of(x)) is not None:
        return b.places(axis, target, x.dtype)
    picked = b.apart([x], [], (axis, *x.shape[1:]), x.dtype)
    if x in b.longest:
        b.longest[picked] = b.longest[x]
    return picked


@_rule("GatherNd")
def _gather_nd(b: SparseLowerer, x: Value, indices: Value) -> Value | None:
    columns = b.columns(indices)
    if not columns or not b.is_batched(x) or b.target_of(columns[0]) != x.shape[0] or len(columns) > x.rank:
        return None
    return b.apart([x, *columns[1:]], [], (indices.shape[0], *x.shape[len(columns) :]), x.dtype)


@_rule("SparseFillEmptyRows")
def _fill_empty_rows(b: SparseLowerer, indices: Value, values: Value, sizes: Value, default: Value) -> Any:
    """The new entries are in column 0, which is not below the longest row's length if all are empty."""
    if (inner := _inner_columns(b, indices, values, sizes)) is None:
        return None
    filled = b.apart([values, *inner], [default], (DYNAMIC,), values.dtype)
    b.gapless.add(axis := filled.shape[0])
    columns = [b.places(axis, b.count), *(b.apart([filled], [], (axis,), I64) for _ in inner)]
    return stack(b, columns, 1), filled, b.apart([filled], [], (b.count,), BOOL), b.places(values.shape[0], axis)


@_rule("SegmentSum SegmentMean SegmentMax SegmentMin UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin")
def _segments(b: SparseLowerer, data: Value, rows: Value, height: Value | None = None) -> Value | None:
    if b.target_of(rows) != b.count or data.shape[:1] != rows.shape:
        return None
    if height is None and rows.shape[0] not in b.gapless:
        b.refuse("leaves out the empty rows at the end of a batch")
    if height is not None and b.as_dim(height) != b.count:
        return None
    return b.apart([data], [], (b.count, *data.shape[1:]), data.dtype)


@_rule("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN")
@_rule("SparseSegmentSumWithNumSegments SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments")
def _sparse_segments(b: SparseLowerer, data: Value, indices: Value, rows: Value, *height: Value) -> Value | None:
    if b.target_of(rows) != b.count or indices.shape != rows.shape:
        return None
    picked = _gather(b, data, indices) or b.apart([indices], [data], rows.shape + data.shape[1:], data.dtype)
    return _segments(b, picked, rows, *height)


@_rule("SparseToDense")
def _to_dense(b: SparseLowerer, indices: Value, sizes: Value, values: Value, default: Value) -> Value | None:
    if (inner := _inner_columns(b, indices, values, sizes)) is None:
        return None
    shape = tuple(b.as_dims(sizes))
    is_padded = len(inner) == 1 and b.longest.get(inner[0]) == shape[1]
    bounds = [] if is_padded else [b.dims(shape[1:])]  # another row must not decide whether an index fits
    dense = b.apart([values, *inner], [default, *bounds], shape, values.dtype)
    if is_padded:
        b.padded[dense] = values, default
    return dense


@_rule("OneHot")
def _one_hot(b: SparseLowerer, ids: Value, *options: Value, axis: int) -> Value | None:
    """With `Sum`, an indicator column: padding by -1 adds only zeros."""
    if ids not in b.padded or axis != -1 or _known(b.padded[ids][1]) != -1:
        return None
    (result,), (entries, _) = b.as_usual(ids, *options), b.padded[ids]
    b.padded[result] = b.apart([entries], options, entries.shape + result.shape[2:], result.dtype), options[2]
    return result


@_rule("Sum")
def _sum(b: SparseLowerer, x: Value, axes: Value, *, keep_dims: bool) -> Value | None:
    if x not in b.padded or keep_dims or _known(axes) not in (1, [1], 1 - x.rank, [1 - x.rank]):
        return None
    entries, padding = b.padded[x]
    return b.apart([entries], [], (b.count, *x.shape[2:]), x.dtype) if _known(padding) == 0 else None


@_rule("RaggedTensorToTensor")
def _ragged_to_dense(
    b: SparseLowerer, sizes: Value, values: Value, default: Value, parts: list[Value], *,
    row_partition_types: Sequence[str],
) -> Value | None:  # fmt: skip
    match tuple(row_partition_types):
        case ("ROW_SPLITS",):
            axis = b.axis_split_by(parts[0])
        case ("FIRST_DIM_SIZE", "VALUE_ROWIDS") if b.target_of(parts[1]) == b.count == b.as_dim(parts[0]):
            axis = parts[1].shape[0]
        case _:
            return None
    match _known(sizes) if values.shape == (axis,) else None:
        case [height, int(width)] if height in (-1, b.count) and width >= 0:
            return b.apart([values], [default], (b.count, width), values.dtype)
        case -1 | [_, -1]:
            b.refuse("pads each row to the longest")
    return None


@_rule("Minimum")
def _clamped(b: SparseLowerer, limit: Value, x: Value) -> Value | None:
    """`tf.math.bincount` finds its size as `min(limit, max(limit, ...))`, which is `limit` whatever the data."""
    larger, known = x.defined_by(scalars.MAX), _known(limit)
    is_clamped = larger and known is not None and known in map(_known, larger.operands)
    return limit if is_clamped and limit.dtype.is_integer and limit.shape == x.shape else None


@_rule("Bincount", binary_output=False)
@_rule("DenseBincount")
def _bincount(b: SparseLowerer, values: Value, size: Value, weights: Value, *, binary_output: bool) -> Value | None:
    if op_type_of(b.op) == "DenseBincount" and values.rank == 2 and values.shape[0] == b.count:
        return _counts(b, values, size, weights)
    if b.target_of(values) != b.count or b.as_dim(size) != b.count or weights.shape != (0,) or binary_output:
        return None
    lengths = b.apart([], [], (b.count,), weights.dtype)
    b.lengths[lengths] = values.shape[0]
    return lengths


@_rule("RaggedBincount")
def _ragged_bincount(b: SparseLowerer, splits: Value, values: Value, size: Value, weights: Value) -> Value | None:
    return _counts(b, values, size, weights) if values.shape == (b.axis_split_by(splits),) else None


def _counts(b: SparseLowerer, values: Value, size: Value, weights: Value) -> Value | None:
    if weights.shape not in ((0,), values.shape):
        return None
    own = [values] if weights.shape == (0,) else [values, weights]
    return b.apart(own, [size], (b.count, b.require_extent(b.as_dim(size))), weights.dtype)
