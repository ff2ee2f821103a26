"""Elementwise functions, reductions and segment ops, as in `tf.math`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphkiln._spec import element_type
from graphkiln._tracing.dispatch import apply, apply_all, as_tensor, known_value
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.basic_ops import (
    abs,
    add,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    conj,
    divide,
    equal,
    floordiv,
    floormod,
    greater,
    greater_equal,
    invert,
    less,
    less_equal,
    multiply,
    negative,
    not_equal,
    of_complex,
    pow,
    subtract,
)
from graphkiln._tracing.operands.common import (
    Tensor,
    activation,
    alike,
    axis_in,
    binary,
    dtype_of,
    moved,
    op,
    rank_of,
    unary,
)
from graphkiln.ir.types import C64, C128, F64
from graphkiln.ops._making import cast, ones_like

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "add_n",
    "angle",
    "argmax",
    "argmin",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bessel_i0",
    "bessel_i0e",
    "bessel_i1",
    "bessel_i1e",
    "betainc",
    "bincount",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "ceil",
    "clip_by_global_norm",
    "clip_by_norm",
    "clip_by_value",
    "complex",
    "confusion_matrix",
    "conj",
    "cos",
    "cosh",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "digamma",
    "divide",
    "divide_no_nan",
    "equal",
    "erf",
    "erfc",
    "erfinv",
    "exp",
    "expm1",
    "floor",
    "floordiv",
    "floormod",
    "greater",
    "greater_equal",
    "igamma",
    "igammac",
    "imag",
    "in_top_k",
    "invert",
    "invert_permutation",
    "is_finite",
    "is_inf",
    "is_nan",
    "l2_normalize",
    "less",
    "less_equal",
    "lgamma",
    "log",
    "log1p",
    "log_sigmoid",
    "log_softmax",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "multiply_no_nan",
    "ndtri",
    "negative",
    "not_equal",
    "polygamma",
    "polyval",
    "pow",
    "real",
    "realdiv",
    "reciprocal",
    "reciprocal_no_nan",
    "reduce_all",
    "reduce_any",
    "reduce_euclidean_norm",
    "reduce_logsumexp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_std",
    "reduce_sum",
    "reduce_variance",
    "rint",
    "round",
    "rsqrt",
    "scalar_mul",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_sum",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "softmax",
    "softplus",
    "softsign",
    "sqrt",
    "square",
    "squared_difference",
    "subtract",
    "tan",
    "tanh",
    "top_k",
    "truediv",
    "truncatediv",
    "truncatemod",
    "unsorted_segment_max",
    "unsorted_segment_mean",
    "unsorted_segment_min",
    "unsorted_segment_prod",
    "unsorted_segment_sum",
    "xdivy",
    "xlog1py",
    "xlogy",
    "zeta",
]  # fmt: skip

sign, square, sqrt, rsqrt, reciprocal = map(unary, ("Sign", "Square", "Sqrt", "Rsqrt", "Reciprocal"))
exp, expm1, log, log1p, sigmoid = map(unary, ("Exp", "Expm1", "Log", "Log1p", "Sigmoid"))
sin, cos, tan, asin, acos, atan = map(unary, ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(unary, ("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"))
floor, ceil, round, rint = map(unary, ("Floor", "Ceil", "Round", "Rint"))
erf, erfc, erfinv, ndtri, lgamma, digamma = map(unary, ("Erf", "Erfc", "Erfinv", "Ndtri", "Lgamma", "Digamma"))
bessel_i0, bessel_i0e, bessel_i1, bessel_i1e = map(unary, ("BesselI0", "BesselI0e", "BesselI1", "BesselI1e"))
is_nan, is_inf, is_finite, logical_not = map(unary, ("IsNan", "IsInf", "IsFinite", "LogicalNot"))
softplus, softsign = map(activation, ("Softplus", "Softsign"))

realdiv, maximum, minimum = map(binary, ("RealDiv", "Maximum", "Minimum"))
truncatediv, truncatemod = map(binary, ("TruncateDiv", "TruncateMod"))
divide_no_nan, multiply_no_nan, squared_difference = map(binary, ("DivNoNan", "MulNoNan", "SquaredDifference"))
xdivy, xlogy, xlog1py = map(binary, ("Xdivy", "Xlogy", "Xlog1py"))
logical_and, logical_or = map(binary, ("LogicalAnd", "LogicalOr"))
mod, logical_xor, truediv = floormod, not_equal, divide
scalar_mul = op(lambda scalar, x: multiply(scalar, x))
reciprocal_no_nan = op(lambda x: divide_no_nan(1, x))
invert_permutation = unary("InvertPermutation")
atan2 = op(lambda y, x: apply("Atan2", y, x))
zeta = op(lambda x, q: apply("Zeta", x, q))
polygamma = op(lambda a, x: apply("Polygamma", a, x))
igamma = op(lambda a, x: apply("Igamma", a, x))
igammac = op(lambda a, x: apply("Igammac", a, x))
betainc = op(lambda a, b, x: apply("Betainc", a, b, x))


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


@op
def add_n(inputs: Sequence[Tensor]) -> Tensor:
    return apply("AddN", inputs)


@op
def real(input: Tensor) -> Tensor:
    return of_complex("Real", input, functools.partial(apply, "Identity"))


@op
def imag(input: Tensor) -> Tensor:
    return of_complex("Imag", input, functools.partial(apply, "ZerosLike"))


@op
def angle(input: Tensor) -> Tensor:
    return of_complex("Angle", input, lambda x: multiply(cast(less(x, 0), x.dtype), np.pi))


@op
def complex(real: Tensor, imag: Tensor) -> Tensor:
    real, imag = alike(real, imag)
    return apply("Complex", real, imag, Tout=C128 if dtype_of(real) == F64 else C64)


@op
def log_sigmoid(x: Tensor) -> Tensor:
    return negative(softplus(negative(x)))


def _axes(x: Tensor, axis: Tensor) -> Tensor:
    if axis is not None:
        return list(axis) if isinstance(axis, range) else axis
    return apply("Range", 0, apply("Rank", x), 1) if x.shape is None else np.arange(len(x.shape), dtype=np.int32)


def _reduction(op_type: str) -> Callable[..., Any]:
    def reduce(input_tensor: Tensor, axis: Tensor = None, keepdims: bool = False) -> Tensor:
        x = as_tensor(input_tensor)
        return apply(op_type, x, _axes(x, axis), keep_dims=keepdims)

    return op(reduce)


reduce_sum, reduce_prod, reduce_mean, reduce_max, reduce_min = map(_reduction, ("Sum", "Prod", "Mean", "Max", "Min"))
reduce_all, reduce_any, reduce_euclidean_norm = map(_reduction, ("All", "Any", "EuclideanNorm"))


@op
def reduce_variance(input_tensor: Tensor, axis: Tensor = None, keepdims: bool = False) -> Tensor:
    x = as_tensor(input_tensor)
    return reduce_mean(real(squared_difference(x, reduce_mean(x, axis, True))), axis, keepdims)


@op
def reduce_std(input_tensor: Tensor, axis: Tensor = None, keepdims: bool = False) -> Tensor:
    return sqrt(reduce_variance(input_tensor, axis, keepdims))


@op
def reduce_logsumexp(input_tensor: Tensor, axis: Tensor = None, keepdims: bool = False) -> Tensor:
    x = as_tensor(input_tensor)
    greatest = reduce_max(x, axis, True)
    shift = apply("StopGradient", apply("SelectV2", is_finite(greatest), greatest, 0))
    total = log(reduce_sum(exp(subtract(x, shift)), axis, keepdims))
    return add(total, apply("Reshape", shift, apply("Shape", total)))


@op
def count_nonzero(input: Tensor, axis: Tensor = None, keepdims: bool = False, dtype: Any = np.int64) -> Tensor:
    x = as_tensor(input)
    return cast(reduce_sum(cast(not_equal(x, apply("ZerosLike", x)), np.int64), axis, keepdims), dtype)


@op
def argmax(input: Tensor, axis: Tensor = None, output_type: Any = np.int64) -> Tensor:
    return apply("ArgMax", input, 0 if axis is None else axis, output_type=output_type)


@op
def argmin(input: Tensor, axis: Tensor = None, output_type: Any = np.int64) -> Tensor:
    return apply("ArgMin", input, 0 if axis is None else axis, output_type=output_type)


@op
def cumsum(x: Tensor, axis: Tensor = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return apply("Cumsum", x, axis, exclusive=exclusive, reverse=reverse)


@op
def cumprod(x: Tensor, axis: Tensor = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return apply("Cumprod", x, axis, exclusive=exclusive, reverse=reverse)


@op
def top_k(input: Tensor, k: Tensor = 1, sorted: bool = True, index_type: Any = np.int32) -> TopK:
    values, indices = apply_all("TopKV2", input, k, sorted=sorted)
    return TopK(values, cast(indices, index_type))


@op
def in_top_k(targets: Tensor, predictions: Tensor, k: Tensor) -> Tensor:
    return apply("InTopKV2", predictions, targets, k)


@op
def bincount(
    arr: Tensor, weights: Tensor = None, minlength: Tensor = None, maxlength: Tensor = None, dtype: Any = np.int32,
    *, axis: int | None = None, binary_output: bool = False,
) -> Tensor:  # fmt: skip
    """With `axis=-1`, of each row of a matrix."""
    if axis not in (None, 0, -1) or (binary_output and weights is not None):
        raise misuse(f"bincount takes an axis of 0 or -1, got {axis}, and weights only without binary_output")
    values = cast(arr, np.int32)
    count = maximum(add(maximum(reduce_max(values), -1), 1), 0 if minlength is None else minlength)
    count = count if maxlength is None else minimum(count, maxlength)
    amounts = np.zeros(0, element_type(dtype).numpy) if weights is None else weights
    if axis == -1:
        return apply("DenseBincount", values, count, amounts, binary_output=binary_output)
    counts = apply("Bincount", values, count, amounts)
    return minimum(counts, 1) if binary_output else counts


@op
def confusion_matrix(
    labels: Tensor, predictions: Tensor, num_classes: Tensor = None, weights: Tensor = None, dtype: Any = np.int32
) -> Tensor:
    pairs = apply("Pack", [cast(labels, np.int64), cast(predictions, np.int64)], axis=1)
    count = add(reduce_max(pairs), 1) if num_classes is None else cast(num_classes, np.int64)
    amounts = ones_like(labels, dtype) if weights is None else cast(weights, dtype)
    return apply("ScatterNd", pairs, amounts, [count, count])


@op
def polyval(coeffs: Sequence[Tensor], x: Tensor) -> Tensor:
    x, *terms = alike(x, *coeffs)
    return functools.reduce(lambda total, term: add(term, multiply(total, x)), terms or [apply("ZerosLike", x)])


def _along_last(op_type: str, logits: Tensor, axis: Tensor) -> Tensor:
    x = as_tensor(logits)
    if axis is None or (isinstance(axis, int) and axis == -1):
        return apply(op_type, x)
    if x.shape is None or known_value(axis) is None:
        axes = apply("Range", 0, (rank := apply("Rank", x)), 1)
        chosen, final = floormod(cast(axis, np.int32), rank), subtract(rank, 1)
        swap = apply("SelectV2", equal(axes, chosen), final, apply("SelectV2", equal(axes, final), chosen, axes))
        y = apply("Transpose", apply(op_type, apply("Transpose", x, swap)), swap)
        return y if x.shape is None else apply("EnsureShape", y, shape=x.shape)
    along, last = axis_in(axis, rank_of(x)), len(x.shape) - 1
    return moved(apply(op_type, moved(x, [along], last)), [last], along)


@op
def softmax(logits: Tensor, axis: Tensor = None) -> Tensor:
    return _along_last("Softmax", logits, axis)


@op
def log_softmax(logits: Tensor, axis: Tensor = None) -> Tensor:
    return _along_last("LogSoftmax", logits, axis)


@op
def l2_normalize(x: Tensor, axis: Tensor = None, epsilon: float = 1e-12) -> Tensor:
    x = as_tensor(x)
    squares = real(multiply(x, conj(x))) if dtype_of(x).kind == "c" else square(x)
    return multiply(x, cast(rsqrt(maximum(reduce_sum(squares, axis, True), epsilon)), x.dtype))


@op
def clip_by_value(t: Tensor, clip_value_min: Tensor, clip_value_max: Tensor) -> Tensor:
    return maximum(minimum(t, clip_value_max), clip_value_min)


@op
def clip_by_norm(t: Tensor, clip_norm: Tensor, axes: Tensor = None) -> Tensor:
    t = as_tensor(t)
    squares = reduce_sum(square(t), axes, True)
    is_positive = greater(squares, 0)  # the root's gradient at 0 would be NaN
    length = apply("SelectV2", is_positive, sqrt(apply("SelectV2", is_positive, squares, 1)), squares)
    return realdiv(multiply(t, clip_norm), maximum(length, clip_norm))


@op
def clip_by_global_norm(
    t_list: Sequence[Tensor], clip_norm: Tensor, use_norm: Tensor = None
) -> tuple[list[Tensor], Tensor]:
    """The tensors, scaled together to at most `clip_norm`, and the norm that they had. A None stays None."""
    norm = sqrt(add_n([reduce_sum(square(t)) for t in t_list if t is not None])) if use_norm is None else use_norm
    norm, limit = alike(norm, clip_norm)
    scale = add(
        multiply(limit, minimum(reciprocal(norm), reciprocal(limit))), subtract(norm, norm)
    )  # NaN if not finite
    return [None if t is None else multiply(t, scale) for t in t_list], norm


def _segments(op_type: str) -> Callable[..., Any]:
    return op(lambda data, segment_ids: apply(op_type, data, segment_ids))


def _unsorted(op_type: str) -> Callable[..., Any]:
    return op(lambda data, segment_ids, num_segments: apply(op_type, data, segment_ids, num_segments))


segment_sum, segment_mean, segment_prod = map(_segments, ("SegmentSum", "SegmentMean", "SegmentProd"))
segment_max, segment_min = map(_segments, ("SegmentMax", "SegmentMin"))
unsorted_segment_sum, unsorted_segment_prod = map(_unsorted, ("UnsortedSegmentSum", "UnsortedSegmentProd"))
unsorted_segment_max, unsorted_segment_min = map(_unsorted, ("UnsortedSegmentMax", "UnsortedSegmentMin"))


@op
def unsorted_segment_mean(data: Tensor, segment_ids: Tensor, num_segments: Tensor) -> Tensor:
    counts = unsorted_segment_sum(apply("OnesLike", data), segment_ids, num_segments)
    return divide(unsorted_segment_sum(data, segment_ids, num_segments), maximum(counts, 1))
