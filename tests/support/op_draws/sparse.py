"""Draws for the ops on sparse and ragged tensors."""

import numpy as np

from support.op_draws.dice import INDICES, PRECISE, REALS, Fixed, draws
from support.op_draws.text import scalar, splits, strings

MOVABLE = (*REALS, "bool", object)


def elements(d, shape, dtype, **options):
    return strings(d, shape, most=2) if np.dtype(dtype).kind == "O" else d.tensor(shape, dtype, **options)


def sparse(d, shape, dtype, *, shuffled=False, **options):
    indices = np.argwhere(d.rng.random(shape) < d.pick(0, 0.2, 0.4, 0.6, 1))
    indices = d.rng.permutation(indices) if shuffled else indices
    return indices, elements(d, [len(indices)], dtype, **options), np.array(shape, np.int64)


def extents(d, least=1, most=3):
    return d.ints(d.int(least, most), 1, 4)


@draws("SparseReorder SparseSoftmax")
def reorder(d):
    return *sparse(d, extents(d, 2), d.pick(*(PRECISE if "Soft" in d.op else MOVABLE)), shuffled=d.flag()), {}


@draws("SparseReshape")
def reshape(d):
    indices, _, shape = sparse(d, extents(d), "bool")
    new = d.pick([-1], [1, -1], [*shape[::-1]], [*shape], [-1, shape[-1]], [2, -1, 1], [*shape[:-1], -1])
    return indices, shape, np.array(new, np.int64), {}


@draws("SparseFillEmptyRows RaggedFillEmptyRows")
def fill_empty_rows(d):
    indices, values, shape = sparse(d, extents(d), d.pick(*MOVABLE), shuffled=d.flag())
    shape[0] += d.pick(0, 0, 0, 2, -1)
    default = elements(d, [], values.dtype)
    return (indices, values, shape, default, {}) if "Sparse" in d.op else (indices[:, 0], values, shape[0], default, {})


@draws("SparseFillEmptyRowsGrad RaggedFillEmptyRowsGrad")
def fill_empty_rows_grad(d):
    dy = d.tensor([d.int(1, 7)], *PRECISE)
    return d.rng.permutation(len(dy))[: d.int(0, len(dy))], dy, {}


@draws("SparseConcat")
def concat(d):
    shape, dtype = extents(d), d.pick(*MOVABLE)
    axis = d.int(0, len(shape) - 1)
    parts = [sparse(d, [*shape[:axis], d.int(1, 3), *shape[axis + 1 :]], dtype) for _ in range(d.int(2, 3))]
    return *map(list, zip(*parts)), {"concat_dim": axis - len(shape) * d.flag()}


@draws("SparseSlice SparseSliceGrad")
def slice_(d):
    indices, values, shape = sparse(d, extents(d), d.pick(*MOVABLE))
    start, size = d.tensor(shape.shape, "int64", low=0, high=2), d.tensor(shape.shape, "int64", low=1, high=4)
    if d.op == "SparseSlice":
        return indices, values, shape, start, size, {}
    kept = indices[((indices >= start) & (indices < start + size)).all(1)] - start
    return d.tensor([len(kept)]), indices, start, kept, {}


@draws("SparseSplit")
def split(d):
    shape = d.ints(d.int(1, 3), 2, 7)
    return d.fixed(d.axis(len(shape)), "int64"), *sparse(d, shape, d.pick(*MOVABLE)), {"num_split": d.int(1, 3)}


@draws("SparseAdd SparseAddGrad SparseSparseMaximum SparseSparseMinimum")
def pairwise(d):
    shape, dtype = extents(d), d.pick(*REALS)
    x, y = sparse(d, shape, dtype), sparse(d, shape, dtype)
    if d.op == "SparseAddGrad":
        union = np.unique(np.concatenate([x[0], y[0]]), axis=0)
        union = union[d.rng.random(len(union)) < 0.8]
        return d.tensor([len(union)]), x[0], y[0], union, {}
    return *x, *y, *[np.array(d.pick(0, 2), dtype)] * (d.op == "SparseAdd"), {}


@draws("SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv")
def with_dense(d):
    shape, dtype = extents(d), d.pick(*REALS)
    return *sparse(d, shape, dtype), d.tensor(d.broadcastable(shape) or [1], dtype, low=1), {}


@draws("SparseReduceSum SparseReduceMax SparseReduceSumSparse SparseReduceMaxSparse")
def reduce(d):
    shape = extents(d)
    axes = d.rng.permutation(len(shape))[: d.int(0, len(shape))] - len(shape) * d.flag()
    return *sparse(d, shape, d.pick(*REALS), shuffled=d.flag()), d.fixed(axes), {"keep_dims": d.flag()}


@draws("SparseBincount RaggedBincount SparseCountSparseOutput RaggedCountSparseOutput DenseCountSparseOutput")
def count(d):
    indices, values, shape = sparse(d, extents(d, 1, 2), d.pick(*INDICES), low=0, high=5)
    if "Dense" in d.op:
        given = [values := d.tensor(shape, values.dtype, low=0, high=5)]
    else:
        given = [splits(d, len(values)), values] if "Ragged" in d.op else [indices, values, shape]
    is_binary = d.flag(0.3)
    weights = d.tensor([0] if is_binary or d.flag() else values.shape, *REALS)
    if "Bincount" in d.op:
        return *given, Fixed(np.array(d.int(1, 7), values.dtype)), weights, {"binary_output": is_binary}
    return *given, weights, {"binary_output": is_binary, "minlength": d.pick(-1, 8), "maxlength": d.pick(-1, -1, 3)}


@draws("DenseToDenseSetOperation DenseToSparseSetOperation SparseToSparseSetOperation SetSize")
def sets(d):
    groups, dtype = extents(d, 1, 2), d.pick(*INDICES, "uint8", object)

    def operand(kind):
        shape = [*groups, d.int(1, 5)]
        return [elements(d, shape, dtype)] if kind == "Dense" else sparse(d, shape, dtype, shuffled=d.flag(0.05))

    if d.op == "SetSize":
        return *operand("Sparse"), {}
    first, second = d.op.removesuffix("SetOperation").split("To")
    return *operand(first), *operand(second), {"set_operation": d.pick("a-b", "b-a", "intersection", "union")}


@draws("EditDistance")
def edit_distance(d):
    batch, dtype = extents(d, 1, 2), d.pick(*REALS, object)
    pair = [part for _ in range(2) for part in sparse(d, [*batch, d.int(1, 7)], dtype, low=0, high=2)]
    return *pair, {"normalize": d.flag()}


@draws("SerializeSparse SerializeManySparse")
def serialize(d):
    return *sparse(d, extents(d, 2), d.pick(*MOVABLE)), {}


@draws("SparseCross SparseCrossV2 SparseCrossHashed RaggedCross")
def cross(d):
    rows, is_hashed = d.int(1, 4), d.flag()
    dtypes = ("int64", object)
    columns = [sparse(d, [rows, 3], d.pick(*dtypes), low=-(2**40), high=2**40) for _ in range(d.int(1, 2))]
    # TensorFlow's strong hash of a dense integer reads memory at that address.
    dense = [elements(d, [rows, 2], d.pick(*dtypes[d.op == "SparseCrossHashed" :])) for _ in range(d.int(0, 2))]
    given, buckets = [*map(list, zip(*columns)), dense], d.pick(0, 1000)
    if d.op == "SparseCrossV2":
        return *given, scalar(d.pick(b"", b"\0+")), {}
    if d.op == "SparseCrossHashed":
        return *given, np.int64(buckets), np.bool_(d.flag()), np.array([-5, 2**60]), {}
    out_type = np.dtype("int64" if is_hashed else object)
    attrs = {"hashed_output": is_hashed, "num_buckets": buckets, "hash_key": d.pick(0xDECAFCAFFE, -3)}
    if d.op == "SparseCross":
        has_integers = any(values.dtype != object for values in (*given[1], *dense))
        return *given, attrs | {"out_type": out_type, "internal_type": np.dtype("int64" if has_integers else object)}
    splits_type = np.dtype(d.pick(*INDICES))
    values = [elements(d, [d.int(0, 6)], d.pick(*dtypes)) for _ in range(d.int(1, 2))]
    order = "".join(d.rng.permutation([*"R" * len(values), *"S" * len(columns), *"D" * len(dense)]))
    attrs |= {"input_order": order, "out_values_type": out_type, "out_row_splits_type": splits_type}
    return values, [splits(d, len(part), splits_type, rows) for part in values], *given, attrs


def ragged(d):
    values, dtype = elements(d, [d.int(0, 8), *extents(d, 0, 1)], d.pick(*MOVABLE)), d.pick(*INDICES)
    nested = [splits(d, len(values), dtype)]
    return [splits(d, len(nested[0]) - 1, dtype), *nested] if d.flag() else nested, values


@draws("RaggedGather")
def ragged_gather(d):
    nested, values = ragged(d)
    indices = d.indices(d.shape(0, 2), len(nested[0]) - 1)
    return nested, values, indices, {"OUTPUT_RAGGED_RANK": len(nested) + indices.ndim - 1}


@draws("RaggedTensorToSparse")
def ragged_to_sparse(d):
    return *ragged(d), {}


@draws("RaggedTensorToTensor")
def ragged_to_tensor(d):
    nested, values = ragged(d)
    shape = d.pick(-1, [*(d.pick(-1, -1, 0, 2, 6) for _ in range(len(nested) + 1)), *values.shape[1:]])
    kinds = ["ROW_SPLITS"] * len(nested)
    if d.flag():
        rows = [np.arange(len(level) - 1, dtype=level.dtype).repeat(np.diff(level)) for level in nested]
        nested, kinds = (
            [np.array(len(nested[0]) - 1, nested[0].dtype), *rows],
            ["FIRST_DIM_SIZE", *["VALUE_ROWIDS"] * len(rows)],
        )
    default = elements(d, d.pick((), values.shape[1:]), values.dtype)
    return d.fixed(shape, "int64"), values, default, nested, {"row_partition_types": kinds}
