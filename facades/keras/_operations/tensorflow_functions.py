"""The functions of TensorFlow that a file of Keras 2 may name.

Only what is listed here can be reached, and none of it touches a file, prints, or takes a function.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphkiln import ops
from graphkiln._composites import RaggedTensor
from graphkiln._tracing.dispatch import apply
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import alike, extents
from graphkiln.ir.errors import UnimplementedError
from graphkiln.keras._core import ragged
from graphkiln.keras._core.structures import flat, is_composite
from graphkiln.keras._operations.arranging import saturate_cast

_AT_THE_TOP = """
    argsort bitcast boolean_mask broadcast_dynamic_shape broadcast_to cast clip_by_norm clip_by_value concat
    convert_to_tensor dynamic_partition dynamic_stitch ensure_shape expand_dims eye fill gather gather_nd identity
    linspace norm one_hot ones ones_like pad range rank realdiv repeat reshape reverse reverse_sequence roll scatter_nd
    searchsorted sequence_mask shape size slice sort split squeeze stack stop_gradient strided_slice
    tensor_scatter_nd_add tensor_scatter_nd_max tensor_scatter_nd_min tensor_scatter_nd_sub tensor_scatter_nd_update
    tensordot tile transpose truncatediv truncatemod unique unique_with_counts unravel_index unstack where zeros
    zeros_like
"""
_OF_IMAGES = """
    adjust_contrast combined_non_max_suppression convert_image_dtype crop_and_resize crop_to_bounding_box
    extract_patches flip_left_right flip_up_down grayscale_to_rgb hsv_to_rgb non_max_suppression
    non_max_suppression_padded non_max_suppression_with_scores pad_to_bounding_box per_image_standardization
    resize resize_with_crop_or_pad resize_with_pad rgb_to_grayscale rgb_to_hsv rot90 transpose
"""
_AS_IN_VERSION_1 = """
    argmax argmin boolean_mask expand_dims gather gather_nd norm ones_like pad reduce_all reduce_any reduce_logsumexp
    reduce_max reduce_mean reduce_min reduce_prod reduce_sum reverse_sequence shape size squeeze transpose zeros_like
    count_nonzero convert_to_tensor linalg.norm math.log_softmax math.softmax nn.avg_pool nn.conv1d nn.conv2d
    nn.conv2d_transpose nn.conv3d nn.convolution nn.depth_to_space nn.depthwise_conv2d nn.embedding_lookup
    nn.fused_batch_norm nn.log_softmax nn.max_pool nn.moments nn.separable_conv2d nn.softmax nn.space_to_depth
    image.crop_and_resize strings.length strings.reduce_join strings.substr
"""
"""With the same meaning under `compat.v1`, though some of their parameters had the older names below."""
_OLDER_NAMES = {
    "keep_dims": "keepdims", "reduction_indices": "axis", "dim": "axis", "dimension": "axis", "squeeze_dims": "axis",
    "filter": "filters", "rate": "dilations", "dilation_rate": "dilations", "box_ind": "box_indices",
    "seq_dim": "seq_axis", "batch_dim": "batch_axis",
}  # fmt: skip
_HINTS = ("name", "use_cudnn_on_gpu", "optimize", "partition_strategy", "validate_indices", "validate", "var")


def _index(item: Any) -> Any:
    return slice(item["start"], item["stop"], item["step"]) if isinstance(item, Mapping) else item


def as_index(slice_spec: Any) -> Any:
    """Keras 2 writes a slice as a dict, and may write a tuple as a list."""
    return tuple(map(_index, slice_spec)) if isinstance(slice_spec, list | tuple) else _index(slice_spec)


def _equality(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: function(self, other)


def _resizer_of_version_1(op_type: str) -> Callable[..., Any]:
    return lambda images, size, align_corners=False, half_pixel_centers=False: getattr(ops.raw, op_type)(
        images, size, align_corners=align_corners, half_pixel_centers=half_pixel_centers
    )


def _einsum(equation: str, *inputs: Any) -> Any:
    if not inputs:
        raise misuse("Keras 2 does not save the operands of tf.einsum, so no Keras can load this model")
    return ops.einsum(equation, *inputs)


def _divide_as_python_2(x: Any, y: Any) -> Any:
    x, y = alike(x, y)
    return ops.floordiv(x, y) if x.dtype.kind in "iu" else ops.realdiv(x, y)


def _public(family: Any) -> dict[str, Any]:
    found = {f"{family.__name__.rpartition('.')[2]}.{name}": getattr(family, name) for name in family.__all__}
    return {name: function for name, function in found.items() if inspect.isfunction(function)}


FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(ops, name) for name in _AT_THE_TOP.split()}
for _family in (ops.math, ops.nn, ops.linalg, ops.signal, ops.strings):
    FUNCTIONS |= _public(_family)
FUNCTIONS |= {name.removeprefix("math."): function for name, function in _public(ops.math).items()}
FUNCTIONS |= {f"image.{name}": getattr(ops.image, name) for name in _OF_IMAGES.split()}
FUNCTIONS |= {f"random.{name}": getattr(ops.random, name) for name in ("normal", "uniform", "truncated_normal")}
FUNCTIONS |= {f"bitwise.{name}": getattr(ops, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")}
FUNCTIONS |= {f"compat.v1.{name}": FUNCTIONS[name] for name in _AS_IN_VERSION_1.split()}
FUNCTIONS |= {
    "__operators__.add": ops.add,
    "__operators__.eq": _equality(ops.equal),
    "__operators__.ne": _equality(ops.not_equal),
    "__operators__.getitem": lambda tensor, slice_spec: ops.convert_to_tensor(tensor)[as_index(slice_spec)],
    "compat.v1.div": _divide_as_python_2,
    "compat.v1.floor_div": ops.floordiv,
    "compat.v1.where": lambda condition, x=None, y=None: (
        ops.where(condition) if x is None else apply("Select", condition, x, y)
    ),
    "compat.v1.image.resize_bilinear": _resizer_of_version_1("ResizeBilinear"),
    "compat.v1.image.resize_bicubic": _resizer_of_version_1("ResizeBicubic"),
    "compat.v1.image.resize_nearest_neighbor": _resizer_of_version_1("ResizeNearestNeighbor"),
    "debugging.check_numerics": ops.check_numerics,
    "dtypes.complex": ops.complex,
    "dtypes.saturate_cast": lambda value, dtype: saturate_cast(value, dtype),
    "einsum": _einsum,
    "keras.backend.batch_flatten": lambda x: ops.reshape(x, [-1, math.prod(extents(x)[1:])]),
    "linalg.einsum": _einsum,
    "random.categorical": ops.random.categorical,
}
del FUNCTIONS["signal.inverse_stft_window_fn"]

_OF_COMPOSITES: dict[str, Callable[..., Any]] = {
    "sparse.to_dense": lambda sp_input, default_value=None: ragged.to_dense(sp_input, default_value),
    "sparse.from_dense": lambda tensor: ragged.to_sparse(tensor),
}
FUNCTIONS |= _OF_COMPOSITES
_ELEMENTWISE = """
    cast identity math.abs math.negative math.sign math.sqrt math.square math.tanh strings.lower strings.upper
    strings.strip strings.regex_replace strings.length strings.to_number strings.to_hash_bucket_fast
"""
_ON_EACH_VALUE = {FUNCTIONS[name] for name in _ELEMENTWISE.split()}


def _without_hints(function: Callable[..., Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Keras saves every default, also of parameters that `gk.ops` lacks, and None where that stands for one."""
    taken = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values())
    kept = {}
    for spelled, value in kwargs.items():
        name = spelled if spelled in taken else _OLDER_NAMES.get(spelled, spelled)
        if name == "window_fn":
            kept[name] = value and _window(value)
        elif name in _HINTS or (value is None and (name not in taken or taken[name].default is not taken[name].empty)):
            continue
        elif name in taken or takes_any or not (value is False or (isinstance(value, str) and not value)):
            kept[name] = value
    return kept


def _window(name: Any) -> Callable[..., Any]:
    if name not in ("hann_window", "hamming_window"):
        raise UnimplementedError(f"the window {name!r} is not supported; hann_window and hamming_window are")
    return FUNCTIONS[f"signal.{name}"]


def bound(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.BoundArguments:
    signature = inspect.signature(function)
    try:
        return signature.bind(*args, **_without_hints(function, kwargs))
    except TypeError as error:
        raise misuse(f"the saved arguments do not fit the function's, which are {signature}: {error}") from None


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """With the arguments that Keras 2 has saved."""
    if args and is_composite(args[0]) and function in _ON_EACH_VALUE:
        return ragged.on_values(lambda x: call(function, [x, *args[1:]], kwargs), args[0])
    if function not in _WITH_COMPOSITES and any(map(is_composite, flat([list(args), dict(kwargs)]))):
        raise UnimplementedError(
            "this function takes only dense tensors here, but the model gives it a sparse or ragged one"
        )
    given = bound(function, args, kwargs)
    return function(*given.args, **given.kwargs)


def _with_values(x: Any, new_values: Any) -> Any:
    is_ragged = isinstance(x, RaggedTensor)
    return RaggedTensor(new_values, x.row_splits) if is_ragged else ragged.on_values(lambda _: new_values, x)


def _from_row_ids(values: Any, value_rowids: Any, nrows: Any = None) -> Any:
    ids = ops.cast(value_rowids, np.int64)
    count = ops.maximum(ops.reduce_max(ids), -1) + 1 if nrows is None else nrows
    return ragged.from_row_lengths(values, ops.unsorted_segment_sum(ops.ones_like(ids), ids, count))


PROPERTIES = ("values", "flat_values", "row_splits", "nested_row_splits", "indices", "dense_shape")
METHODS: dict[str, Callable[..., Any]] = {
    "to_tensor": ragged.to_dense,
    "to_sparse": ragged.to_sparse,
    "row_lengths": ragged.row_lengths,
    "value_rowids": ragged.row_ids,
    "nrows": ragged.row_count,
    "row_starts": lambda x: x.row_splits[:-1],
    "row_limits": lambda x: x.row_splits[1:],
    "with_values": _with_values,
    "with_flat_values": lambda x, new_values: ragged.on_values(lambda _: new_values, x),
}
CLASS_METHODS: dict[str, Callable[..., Any]] = {
    "RaggedTensor.from_row_splits": lambda values, row_splits: RaggedTensor(values, row_splits),
    "RaggedTensor.from_row_lengths": ragged.from_row_lengths,
    "RaggedTensor.from_value_rowids": _from_row_ids,
    "RaggedTensor.from_tensor": ragged.from_dense,
}
_WITH_COMPOSITES = {*_OF_COMPOSITES.values(), *METHODS.values(), *CLASS_METHODS.values()}

_RAW_OPS = """
    Abs Acos Acosh Add AddN AddV2 All Angle Any ArgMax ArgMin AsString Asin Asinh Atan Atan2 Atanh AvgPool AvgPool3D
    BatchMatMul BatchMatMulV2 BatchMatMulV3 BatchToSpaceND BiasAdd Bitcast BitwiseAnd BitwiseOr BitwiseXor BroadcastTo
    Bucketize Cast Ceil CheckNumerics Cholesky ClipByValue CombinedNonMaxSuppression Complex ComplexAbs ConcatV2 Conj
    Conv2D Conv2DBackpropInput Conv3D Cos Cosh CropAndResize Cross Cumprod Cumsum DepthToSpace DepthwiseConv2dNative
    Div DivNoNan Einsum Elu EnsureShape Equal Erf Erfc Exp ExpandDims Expm1 ExtractImagePatches FFT FFT2D Fill Floor
    FloorDiv FloorMod FusedBatchNorm FusedBatchNormV3 GatherNd GatherV2 Greater GreaterEqual HSVToRGB IFFT IFFT2D
    IRFFT Identity Imag IsFinite IsInf IsNan L2Loss LRN LeakyRelu Less LessEqual Lgamma LinSpace Log Log1p LogSoftmax
    LogicalAnd LogicalNot LogicalOr MatMul MatrixBandPart MatrixDeterminant MatrixDiagPartV3 MatrixDiagV3
    MatrixInverse MatrixSetDiagV3 Max MaxPool MaxPool3D Maximum Mean Min Minimum MirrorPad Mul MulNoNan Neg
    NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5 NotEqual OneHot OnesLike Pack Pad PadV2 Pow Prod RFFT
    RGBToHSV RandomStandardNormal RandomUniform Range Rank Real RealDiv Reciprocal Relu Relu6 Reshape ResizeArea
    ResizeBicubic ResizeBilinear ResizeNearestNeighbor ReverseSequence ReverseV2 Rint Roll Round Rsqrt ScatterNd
    Select SelectV2 Selu Shape Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign SpaceToBatchND SpaceToDepth
    Split SplitV Sqrt Square SquaredDifference Squeeze StaticRegexReplace StopGradient StridedSlice StringJoin
    StringLower StringToHashBucketFast StringToNumber Sub Sum Tan Tanh TensorScatterAdd TensorScatterUpdate Tile
    TopKV2 Transpose TruncatedNormal Unpack UnsortedSegmentMax UnsortedSegmentSum Where Xdivy Xlogy ZerosLike
"""
RAW_OPS = frozenset(_RAW_OPS.split())
"""The ops that a `TensorFlowOpLayer` may stand for."""


_PACKAGES = {
    "math_ops": "math.", "gen_math_ops": "math.", "nn_ops": "nn.", "gen_nn_ops": "nn.", "nn_impl": "nn.",
    "array_ops": "", "array_ops_stack": "", "gen_array_ops": "", "image_ops_impl": "image.",
}  # fmt: skip


def function_in(module: str, name: str) -> Callable[..., Any] | None:
    """By its name in TensorFlow's source, which is what a `Lambda` layer may save."""
    prefix = _PACKAGES.get(module.rpartition(".")[2]) if module.startswith("tensorflow") else None
    return None if prefix is None else FUNCTIONS.get(prefix + name.removesuffix("_v2"))
