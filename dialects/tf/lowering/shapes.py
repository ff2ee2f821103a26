"""What is known of an op's result shapes when its lowering cannot run: a rank is unknown, or an axis is fed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from graphkiln.dialects.prim.numerics import HIGHEST_RANK
from graphkiln.dialects.prim.shape_builder import NotStatic
from graphkiln.dialects.tf.kinds import data_results, op_type_of
from graphkiln.dialects.tf.lowering.registry import Rule, TfBuilder
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Operation, UnknownRank, Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.types import TensorType, Type

F = TypeVar("F", bound=Callable[..., Any])

_RULES: dict[str, Rule] = {}
_UNRANKED = PartialShape(None)


def _shapes_of(*op_types: str) -> Callable[[F], F]:
    """Decorator for a function like a lowering, which gives a `PartialShape` for each of the first results."""

    def register(function: F) -> F:
        _RULES.update(dict.fromkeys(op_types, Rule(function, {})))
        return function

    return register


def partial_types(b: TfBuilder, op: Operation, operands: Sequence[Value]) -> list[Type]:
    """The types that `op` declares for its results, made more precise where a rule can."""
    types = [result.type for result in data_results(op)]
    try:
        shapes = _RULES[op_type_of(op)].apply(b, op, operands) if op_type_of(op) in _RULES else []
    except (UnknownRank, NotStatic):
        shapes = []
    for position, (type_, shape) in enumerate(zip(types, shapes)):
        if isinstance(type_, TensorType) and type_.shape is None:
            types[position] = TensorType(shape.dims, type_.dtype)
    return types


def _shape(*extents: Dim) -> PartialShape:
    return PartialShape(tuple(n if isinstance(n, int) and n >= 0 else DYNAMIC for n in extents))


def _of_rank(rank: int) -> PartialShape:
    return _shape(*[-1] * rank) if 0 <= rank <= HIGHEST_RANK else _UNRANKED


def _is_ranked(x: Value) -> bool:
    return isinstance(x.type, TensorType) and x.type.shape is not None


@_shapes_of("Shape", "VariableShape")
def _vector(b: TfBuilder, x: Value) -> PartialShape:
    return _of_rank(1)


@_shapes_of("ShapeN")
def _vectors(b: TfBuilder, values: list[Value]) -> list[PartialShape]:
    return [_shape(x.rank if _is_ranked(x) else -1) for x in values]


@_shapes_of("BroadcastGradientArgs")
def _two_vectors(b: TfBuilder, *operands: Value) -> list[PartialShape]:
    return [_of_rank(1)] * 2


@_shapes_of("BroadcastArgs", "Range", "Bincount", "HistogramFixedWidth")
def _any_vector(b: TfBuilder, *operands: Value) -> PartialShape:
    return _of_rank(1)


@_shapes_of("Where")
def _matrix(b: TfBuilder, x: Value) -> PartialShape:
    return _of_rank(2)


@_shapes_of("Size", "Rank", "L2Loss", "ToBool", "TensorListLength", "TensorArraySizeV3", "LoopCond")
@_shapes_of("EmptyTensorList", "TensorListReserve", "TensorListFromTensor", "TensorListSetItem", "TensorListPushBack")
def _scalar(b: TfBuilder, *operands: Value) -> PartialShape:
    return _shape()


@_shapes_of("Reshape", "BroadcastTo")
def _second_operand_says(b: TfBuilder, x: Value, sizes: Value) -> PartialShape:
    return _shape(*b.as_dims(sizes))


@_shapes_of("Fill", "StridedSliceGrad")
def _first_operand_says(b: TfBuilder, sizes: Value, *operands: Value) -> PartialShape:
    return _shape(*b.as_dims(sizes))


@_shapes_of("ScatterNd")
def _third_operand_says(b: TfBuilder, indices: Value, updates: Value, sizes: Value) -> PartialShape:
    return _shape(*b.as_dims(sizes))


@_shapes_of("Cumsum", "Cumprod", "CumulativeLogsumexp", "ReverseV2", "Roll", "ClipByValue", "TensorScatterUpdate")
@_shapes_of("TensorScatterAdd", "TensorScatterSub", "TensorScatterMin", "TensorScatterMax", "MatrixSetDiagV3")
@_shapes_of("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D")
def _like_first(b: TfBuilder, x: Value, *operands: Value) -> PartialShape:
    return _shape(*x.shape)


@_shapes_of("Select")
def _like_a_branch(b: TfBuilder, condition: Value, x: Value, y: Value) -> PartialShape:
    return _shape(*(x if _is_ranked(x) else y).shape)


@_shapes_of("Transpose", "ConjugateTranspose")
def _permuted(b: TfBuilder, x: Value, perm: Value) -> PartialShape:
    return _of_rank(x.rank if _is_ranked(x) else b.static_shape(b.require_rank(perm, 1))[0])


@_shapes_of("Pad", "PadV2", "MirrorPad", "Tile", "Slice", "MaxPoolV2")
def _of_first_rank(b: TfBuilder, x: Value, *operands: Value) -> PartialShape:
    return _of_rank(x.rank)


@_shapes_of("RFFT", "IRFFT")
def _transformed(b: TfBuilder, x: Value, length: Value) -> PartialShape:
    return _shape(*x.shape[:-1], -1)


@_shapes_of("Sum", "Prod", "Max", "Min", "All", "Any", "Mean", "EuclideanNorm")
def _reduced(b: TfBuilder, x: Value, axes: Value, *, keep_dims: bool) -> PartialShape:
    """TensorFlow refuses an axis that is named twice, so their number tells the rank."""
    shape = b.static_shape(axes)
    return _of_rank(x.rank if keep_dims else x.rank - (shape[0] if shape else 1))


@_shapes_of("ArgMax", "ArgMin")
def _one_axis_fewer(b: TfBuilder, x: Value, axis: Value) -> PartialShape:
    return _of_rank(x.rank - 1)


@_shapes_of("ExpandDims")
def _one_axis_more(b: TfBuilder, x: Value, axis: Value) -> PartialShape:
    return _of_rank(x.rank + 1)


@_shapes_of("GatherV2")
def _gathered(b: TfBuilder, x: Value, indices: Value, axis: Value, *, batch_dims: int) -> PartialShape:
    return _of_rank(x.rank - 1 + (indices.rank - batch_dims if batch_dims >= 0 else -batch_dims))


@_shapes_of("ConcatV2")
def _concatenated(b: TfBuilder, parts: list[Value], axis: Value) -> PartialShape:
    return _of_rank(next(filter(_is_ranked, parts), parts[0]).rank)


@_shapes_of("Split")
def _split(b: TfBuilder, axis: Value, x: Value, *, num_split: int) -> list[PartialShape]:
    return [_of_rank(x.rank)] * num_split


@_shapes_of("SplitV")
def _split_unevenly(b: TfBuilder, x: Value, sizes: Value, axis: Value, *, num_split: int) -> list[PartialShape]:
    return _split(b, axis, x, num_split=num_split)


@_shapes_of("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def _image(b: TfBuilder, *operands: Value, data_format: str) -> PartialShape:
    return _of_rank(len(data_format))


@_shapes_of("Mfcc")
def _coefficients(b: TfBuilder, power: Value, sample_rate: Value, *, dct_coefficient_count: int) -> PartialShape:
    return _shape(*(power.shape[:2] if _is_ranked(power) else (-1, -1)), dct_coefficient_count)


@_shapes_of("BiasAddGrad")
def _per_channel(b: TfBuilder, dy: Value) -> PartialShape:
    return _of_rank(1)


@_shapes_of("DynamicPartition")
def _partitions(b: TfBuilder, data: Value, partitions: Value, *, num_partitions: int) -> list[PartialShape]:
    return [_shape(-1, *data.shape[partitions.rank :])] * num_partitions


@_shapes_of("Unique", "UniqueWithCounts")
def _unique(b: TfBuilder, x: Value) -> list[PartialShape]:
    return [_of_rank(1), _shape(*x.shape) if _is_ranked(x) else _of_rank(1), _of_rank(1)]


@_shapes_of("UniqueV2", "UniqueWithCountsV2")
def _unique_slices(b: TfBuilder, x: Value, axis: Value) -> list[PartialShape]:
    return [_of_rank(x.rank), _of_rank(1), _of_rank(1)]


# The ranks of the results of ops whose lowerings need a sparse tensor's rank, or another that a graph may leave open.
_RESULT_RANKS = {
    "SparseAdd SparseConcat SparseSlice SparseReduceSumSparse SparseReduceMaxSparse RaggedTensorToSparse "
    "DenseToDenseSetOperation DenseToSparseSetOperation SparseToSparseSetOperation "
    "DenseCountSparseOutput SparseCountSparseOutput RaggedCountSparseOutput": (2, 1, 1),
    "SparseReorder SparseSparseMaximum SparseSparseMinimum": (2, 1),
    "SparseFillEmptyRows": (2, 1, 1, 1),
    "SparseSoftmax SparseSliceGrad SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv": (1,),
    "SparseAddGrad": (1, 1),
    "RaggedBincount": (2,),
}


def _of_ranks(b: TfBuilder, *operands: Value, ranks: Sequence[int]) -> list[PartialShape]:
    return list(map(_of_rank, ranks))


for _op_types, _ranks in _RESULT_RANKS.items():
    _RULES.update(dict.fromkeys(_op_types.split(), Rule(_of_ranks, {"ranks": _ranks})))


@_shapes_of("SparseReshape")
def _reshaped_indices(b: TfBuilder, indices: Value, sizes: Value, new_sizes: Value) -> list[PartialShape]:
    count, rank = (x.shape[0] if _is_ranked(x) and x.rank else -1 for x in (indices, new_sizes))
    return [_shape(count, rank), _shape(rank)]


@_shapes_of("SparseSplit")
def _sparse_parts(b: TfBuilder, *operands: Value, num_split: int) -> list[PartialShape]:
    rank = operands[3].shape[0] if _is_ranked(operands[3]) and operands[3].rank else -1
    return [_shape(-1, rank)] * num_split + [_of_rank(1)] * num_split + [_shape(rank)] * num_split


@_shapes_of("ParseExampleV2")
def _parsed(
    b: TfBuilder, *operands: Any, num_sparse: int, Tdense: Sequence[Any], ragged_value_types: Sequence[Any]
) -> list[PartialShape]:
    sparse = [_of_rank(2)] * num_sparse + [_of_rank(1)] * (2 * num_sparse)
    return sparse + [_UNRANKED] * len(Tdense) + [_of_rank(1)] * (2 * len(ragged_value_types))


@_shapes_of("RaggedGather")
def _ragged_splits(b: TfBuilder, *operands: Value, OUTPUT_RAGGED_RANK: int) -> list[PartialShape]:
    return [_of_rank(1)] * OUTPUT_RAGGED_RANK


@_shapes_of("Placeholder", "PlaceholderV2", "PlaceholderWithDefault", "Variable", "VariableV2", "TemporaryVariable")
def _declared(b: TfBuilder, *operands: Value, shape: PartialShape) -> PartialShape:
    return shape


@_shapes_of("Assign")
def _assigned(b: TfBuilder, variable: Value, x: Value, *, validate_shape: bool) -> PartialShape:
    return _shape(*(variable if validate_shape and not (_is_ranked(x) and x.tensor_type.is_static) else x).shape)
