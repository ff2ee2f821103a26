import math

import numpy as np

from support.op_draws.dice import ANY, INDICES, PRECISE, REALS, draws


@draws("Shape Size Rank Identity Where")
def inspect(d):
    return d.tensor(d.shape(), *ANY), {}


@draws("Reshape")
def reshape(d):
    x = d.tensor(d.shape(0, 4, empty=0.1), *ANY)
    cut = d.int(0, x.ndim)
    sizes = [math.prod(x.shape[cut:]), *[1] * d.flag(), *x.shape[:cut]]
    sizes[d.axis(len(sizes))] = d.pick(-1, -1, -1, 2, sizes[0])
    return x, d.fixed(sizes, d.pick(*INDICES)), {}


@draws("ExpandDims")
def expand_dims(d):
    x = d.tensor(d.shape(), *ANY)
    return x, d.fixed(d.axis(x.ndim + 1)), {}


@draws("Squeeze")
def squeeze(d):
    x = d.tensor(d.ints(d.int(0, 4), 1, 2), *ANY)
    return x, {"axis": [a - x.ndim * d.flag() for a, n in enumerate(x.shape) if d.flag(0.5 if n == 1 else 0.05)]}


@draws("Transpose ConjugateTranspose")
def transpose(d):
    x = d.tensor(d.shape(0, 4), *ANY)
    return x, d.fixed(d.rng.permutation(x.ndim)), {}


@draws("InvertPermutation")
def invert_permutation(d):
    return d.rng.permutation(d.int(0, 6)) if d.flag(0.8) else d.indices([3], 3), {}


@draws("BroadcastTo BroadcastArgs BroadcastGradientArgs")
def broadcast(d):
    shape = d.shape()
    if d.op == "BroadcastTo":
        return d.tensor(d.broadcastable(shape), *ANY), d.fixed(shape), {}
    return d.fixed(d.broadcastable(shape)), d.fixed(d.broadcastable(shape)), {}


@draws("Fill")
def fill(d):
    return d.fixed(d.shape()), d.tensor([], *ANY), {}


@draws("Range")
def range_(d):
    dtype, direction = d.pick(*REALS), d.pick(1, -1)
    values = d.int(-4, 4), direction * d.int(3, 20), direction * d.pick(1, 2, 3, 1.3)
    return *(d.fixed(value, dtype) for value in values), {}


@draws("LinSpace")
def lin_space(d):
    return *d.tensor([2], *PRECISE), d.fixed(d.int(0, 9)), {}


@draws("Slice")
def slice_(d):
    x = d.tensor(d.shape(), *ANY)
    begin = [d.int(0, n) for n in x.shape]
    return x, d.fixed(begin), d.fixed([d.int(-1, n - a + d.flag(0.05)) for n, a in zip(x.shape, begin)]), {}


@draws("StridedSlice StridedSliceGrad TensorStridedSliceUpdate")
def strided_slice(d):
    x = d.tensor(d.shape(1, 4), *REALS)
    parts = []
    for extent in x.shape[: d.int(1, x.ndim)]:
        ends = [d.pick(None, d.int(-extent - 2, extent + 2)) for _ in range(2)]
        parts.append(d.axis(extent) if extent and d.flag(0.25) else slice(*ends, d.pick(1, 1, 2, -1, -3)))
    for extra in [None] * d.flag(0.3) + [...] * d.flag(0.3):
        parts.insert(d.int(0, len(parts)) if extra is None or d.op == "StridedSlice" else len(parts), extra)
    kinds = {
        "begin": lambda p: isinstance(p, slice) and p.start is None,
        "end": lambda p: isinstance(p, slice) and p.stop is None,
        "ellipsis": lambda p: p is ...,
        "new_axis": lambda p: p is None,
        "shrink_axis": lambda p: isinstance(p, int),
    }
    masks = {f"{name}_mask": sum(test(p) << i for i, p in enumerate(parts)) for name, test in kinds.items()}
    slices = [
        p if isinstance(p, slice) else slice(p, p + 1, 1) if isinstance(p, int) else slice(0, 0, 1) for p in parts
    ]
    limits = [d.fixed([getattr(s, name) or 0 for s in slices]) for name in ("start", "stop", "step")]
    if d.op == "StridedSlice":
        return x, *limits, masks
    return d.fixed(x.shape) if "Grad" in d.op else x, *limits, d.like(x[tuple(parts)]), masks


@draws("Split SplitV Unpack")
def split(d):
    x = d.tensor(d.shape(1), *ANY)
    axis = d.axis(x.ndim)
    if d.op == "Unpack":
        return x, {"num": x.shape[axis], "axis": axis}
    if d.op == "Split":
        return d.fixed(axis), x, {"num_split": d.pick(1, 2, max(x.shape[axis], 1))}
    first = d.int(0, x.shape[axis])
    return x, d.fixed([first, d.pick(-1, x.shape[axis] - first)]), d.fixed(axis), {"num_split": 2}


@draws("ReverseV2 Roll")
def reverse(d):
    x = d.tensor(d.shape(1), *ANY)
    axes = [axis - x.ndim * d.flag() for axis in range(x.ndim) if d.flag(0.7)]
    return x, *[d.fixed(d.ints(len(axes), -30, 30))] * (d.op == "Roll"), d.fixed(axes), {}


@draws("ReverseSequence")
def reverse_sequence(d):
    x = d.tensor(d.shape(2, 4), *ANY)
    batch, steps = map(int, d.rng.permutation(x.ndim)[:2])
    return x, d.indices([x.shape[batch]], x.shape[steps] + 1), {"seq_dim": steps, "batch_dim": batch}


@draws("Pack ConcatV2")
def join(d):
    x = d.tensor(d.shape(1), *ANY)
    if d.op == "Pack":
        return [d.like(x) for _ in range(d.int(1, 3))], {"axis": d.axis(x.ndim + 1)}
    axis = d.axis(x.ndim)
    parts = [d.tensor([d.int(0, 4) if a == axis % x.ndim else n for a, n in enumerate(x.shape)], x.dtype) for _ in "ab"]
    return [x, *parts], d.fixed(axis), {}


@draws("Pad PadV2 MirrorPad MirrorPadGrad")
def pad(d):
    x = d.tensor(d.ints(d.int(1, 3), 6, 8) if "Grad" in d.op else d.shape(1), *REALS)
    paddings = d.fixed([d.ints(2, 0, min(extent, 2)) for extent in x.shape])
    attrs = {"mode": d.pick("REFLECT", "SYMMETRIC")} if "Mirror" in d.op else {}
    return x, paddings, *[d.tensor([], x.dtype)] * (d.op == "PadV2"), attrs


@draws("Tile")
def tile(d):
    x = d.tensor(d.shape(), *ANY)
    return x, d.fixed(d.ints(x.ndim, 0 if d.flag(0.2) else 1, 3)), {}


@draws("GatherV2")
def gather(d):
    x = d.tensor(d.shape(1, 4, empty=0), *ANY)
    axis = d.int(0, x.ndim - 1)
    batch = d.int(0, axis)
    indices = d.indices([*x.shape[:batch], *d.shape(0, 2)], x.shape[axis])
    return x, indices, d.fixed(axis - x.ndim * d.flag()), {"batch_dims": batch}


@draws("GatherNd ScatterNd TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin")
def by_index_vectors(d):
    x = d.tensor(d.shape(1, empty=0), *REALS)
    depth, outer = d.int(1, x.ndim), d.shape(1, 2)
    indices = np.stack([d.indices(outer, extent, "int32") for extent in x.shape[:depth]], -1)
    updates = d.tensor([*outer, *x.shape[depth:]], x.dtype)
    if d.op == "ScatterNd":
        return indices, updates, d.fixed(x.shape), {}
    return x, indices, *[updates] * (d.op != "GatherNd"), {}


@draws("InplaceUpdate InplaceAdd InplaceSub")
def inplace(d):
    x = d.tensor(d.shape(1, empty=0), *REALS)
    return x, d.tensor([2], "int32"), d.tensor([2, *x.shape[1:]], x.dtype), {}


@draws("OneHot")
def one_hot(d):
    indices = d.tensor(d.shape(), *INDICES, "uint8", high=5)
    return indices, d.fixed(d.int(0, 5)), *d.tensor([2], *ANY), {"axis": d.int(-1, indices.ndim)}


@draws("SparseToDense SparseTensorDenseAdd SparseTensorDenseMatMul")
def sparse(d):
    dense = d.tensor(d.shape(2, 2, empty=0), *PRECISE)
    indices = np.argwhere(dense > 1)[:: d.pick(1, 1, 1, -1)]
    values, sizes = d.tensor([len(indices)], dense.dtype), d.fixed(dense.shape, "int64")
    if d.op == "SparseToDense":
        return indices, sizes, values, d.tensor([], dense.dtype), {"validate_indices": d.flag()}
    flip = d.flag()
    return indices, values, sizes, dense, {"adjoint_a": flip, "adjoint_b": not flip} if "MatMul" in d.op else {}


@draws("DynamicPartition DynamicStitch")
def partition(d):
    x = d.tensor(d.shape(1, empty=0), *REALS)
    if d.op == "DynamicPartition":
        return x, d.indices(x.shape[: d.int(0, x.ndim)], 3, "int32"), {"num_partitions": 3}
    return [d.rng.permutation(len(x)).astype("int32"), np.array(0, "int32")], [x, d.like(x[0])], {}


@draws("Bincount DenseBincount")
def bincount(d):
    values = d.indices(d.shape(1, 1 if d.op == "Bincount" else 2), 7, "int32")
    weights = d.tensor(d.pick([0], values.shape), *REALS)
    return values, d.fixed(d.int(0, 8)), weights, {} if d.op == "Bincount" else {"binary_output": d.flag()}


@draws("HistogramFixedWidth")
def histogram(d):
    x = d.tensor(d.shape(), *REALS, high=9)
    return x, np.array([-1, 6], x.dtype), d.fixed(d.int(1, 6)), {}


@draws("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin")
def unsorted_segments(d):
    x = d.tensor(d.shape(1, empty=0), *REALS, low=-1, high=1)
    return x, d.indices(x.shape[: d.int(1, x.ndim)], 4), d.fixed(4), {}


@draws("""SegmentSum SegmentProd SegmentMax SegmentMin SegmentMean SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN
    SparseSegmentSumWithNumSegments SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments
    SparseSegmentSumGrad SparseSegmentMeanGrad SparseSegmentSqrtNGrad
    SparseSegmentSumGradV2 SparseSegmentMeanGradV2 SparseSegmentSqrtNGradV2""")
def sorted_segments(d):
    x = d.tensor(d.shape(1, empty=0), *PRECISE)
    if "Sparse" not in d.op:
        return x, np.sort(d.indices([len(x)], 5)), {}
    count = d.int(1, 7)
    ids = np.sort(d.tensor([count], "int32", low=0, high=len(x) - 1))
    return x, d.indices([count], len(x)), ids, *[d.fixed(len(x) + 1)] * d.op.endswith(("Segments", "Grad", "V2")), {}


@draws("Unique UniqueWithCounts UniqueV2 UniqueWithCountsV2")
def unique(d):
    if "V2" not in d.op:
        return d.tensor(d.shape(1, 1), *REALS, "bool").round(), {"out_idx": np.dtype(d.pick(*INDICES))}
    x = d.tensor(d.ints(d.int(1, 3), 1, 4), *INDICES, low=0, high=1)
    return x, d.fixed([d.axis(x.ndim)]), {}


@draws("ListDiff")
def list_diff(d):
    return d.tensor(d.shape(1, 1), "int32"), d.tensor(d.shape(1, 1), "int32"), {}


@draws("TopKV2 NthElement")
def top(d):
    x = d.tensor(d.shape(1), *REALS)
    return x, d.fixed(d.int(0, x.shape[-1])), {"reverse": d.flag()} if d.op == "NthElement" else {}


@draws("InTopKV2")
def in_top_k(d):
    x = d.tensor(d.shape(2, 2, empty=0), special=d.flag(0.3))
    return x, d.indices([len(x)], x.shape[1], "int32"), d.fixed(d.int(0, 3)), {}


@draws("LowerBound UpperBound Bucketize")
def search(d):
    table = np.sort(d.tensor(d.shape(2, 2), *REALS))
    values = d.tensor([len(table), d.int(0, 6)], table.dtype)
    return (values, {"boundaries": [-1.0, 0.5, 2.0][: d.int(0, 3)]}) if d.op == "Bucketize" else (table, values, {})


@draws("RaggedRange")
def ragged_range(d):
    starts = d.tensor(d.shape(0, 1), *REALS)
    return starts, d.like(starts, high=9), np.array(d.pick(1, 2, -1), starts.dtype), {}


@draws("Diag DiagPart MatrixDiag MatrixDiagPart MatrixBandPart")
def main_diagonal(d):
    if d.op == "MatrixBandPart":
        return d.tensor(d.shape(2), *ANY), d.fixed(d.int(-1, 2)), d.fixed(d.int(-1, 2)), {}
    return d.tensor(d.shape(1, 2) * 2 if "Part" in d.op else d.shape(1, 2), *REALS), {}


@draws("MatrixDiagV2 MatrixDiagV3 MatrixSetDiagV2 MatrixSetDiagV3 MatrixDiagPartV2 MatrixDiagPartV3")
def band(d):
    x = d.tensor(d.shape(2, empty=0), *REALS)
    *batch, rows, columns = x.shape
    lower, upper = sorted(d.ints(2, 1 - rows, columns - 1))
    longest = min(rows + min(upper, 0), columns - max(lower, 0))
    packed = d.tensor([*batch, *[upper - lower + 1] * (upper > lower), longest], x.dtype)
    k, fill = d.fixed([lower, upper]), d.tensor([], x.dtype)
    attrs = {"align": f"{d.pick('LEFT', 'RIGHT')}_{d.pick('LEFT', 'RIGHT')}"} if "V3" in d.op else {}
    if "Set" in d.op:
        return x, packed, k, attrs
    if "Part" in d.op:
        return x, k, fill, attrs
    return packed, k, d.fixed(d.pick(-1, rows)), d.fixed(d.pick(-1, columns)), fill, attrs


@draws("UnravelIndex")
def unravel_index(d):
    shape = d.shape(1, empty=0)
    return d.indices(d.shape(0, 1, empty=0), math.prod(shape), "int32"), d.fixed(shape), {}
