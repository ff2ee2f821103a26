"""The ops that Grappler puts into a graph. Fused ones are taken apart, since the compiler does its own fusing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import widened
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.kinds import resolved_attrs
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowerings, lowers
from graphkiln.dialects.tf.lowering.shapes import like_first, shaped_by
from graphkiln.dialects.tf.ops.mathematics.products import batch_mat_mul, mat_mul
from graphkiln.dialects.tf.ops.networks.activations import leaky_relu
from graphkiln.dialects.tf.ops.networks.convolution import convolution
from graphkiln.dialects.tf.ops.networks.normalization import bias_add, fused_batch_norm
from graphkiln.dialects.tf.ops.text.strings import as_string, to_bucket
from graphkiln.ir.core import Value
from graphkiln.ir.errors import UnimplementedError

_UNARY = frozenset(
    """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Exp Expm1 Floor Identity Inv Log Log1p Neg Reciprocal Relu
    Relu6 Rint Round Rsqrt Selu Sigmoid Sin Sinh Softplus Sqrt Square Tan Tanh""".split()  # noqa: SIM905
)


def _gelu_by_tanh(b: TfBuilder, x: Value) -> Value:
    inner = b.mul(b.add(x, b.mul(b.mul(b.mul(x, x), x), 0.044715)), math.sqrt(2 / math.pi))
    return b.mul(b.mul(x, 0.5), b.add(_unary(b, inner, "Tanh"), 1))


_COMPOUND: dict[str, Callable[[TfBuilder, Value], Value]] = {
    "GeluApproximate": _gelu_by_tanh,
    "GeluExact": lambda b, x: b.mul(b.mul(x, 0.5), b.add(b.apply(scalars.ERF, b.mul(x, math.sqrt(0.5))), 1)),
    "LeakyRelu": lambda b, x: leaky_relu(b, x, alpha=resolved_attrs(b.op).get("leakyrelu_alpha", 0.2)),
    "_FusedHardSwish": lambda b, x: b.mul(b.mul(x, b.clamp(b.add(x, 3), 0, 6)), 1 / 6),
    "_MklFusedMish": lambda b, x: b.mul(x, _unary(b, _unary(b, x, "Softplus"), "Tanh")),
    "_MklSwish": lambda b, x: b.mul(x, _unary(b, x, "Sigmoid")),
}


def _unary(b: TfBuilder, x: Value, name: str) -> Value:
    if name in _COMPOUND:
        return b.cast(_COMPOUND[name](b, widened(b, x)), x.dtype)
    if name not in _UNARY:
        raise UnimplementedError(f"'{name}' is not supported as a step of a fused op")
    rule = lowerings()[name]
    result: Value = rule.function(b, x, **rule.fixed)
    return result


@lowers("_UnaryOpsComposition")
@lowers("_MklFusedMish", op_names=["_MklFusedMish"])
@lowers("_MklSwish", op_names=["_MklSwish"])
@shaped_by(like_first)
def composition(b: TfBuilder, x: Value, *, op_names: Sequence[str]) -> Value:
    for name in op_names:
        x = _unary(b, x, name)
    return x


def _finished(b: TfBuilder, y: Value, arguments: list[Value]) -> Value:
    """`y` after each of the `fused_ops`, which take their further operands from `arguments` in turn."""
    attrs = resolved_attrs(b.op)
    layout = attrs.get("data_format", "NHWC")
    counts = [{"BiasAdd": 1, "Add": 1, "Mul": 1, "FusedBatchNorm": 4}.get(name, 0) for name in attrs["fused_ops"]]
    require(sum(counts) == len(arguments), f"the fused ops take {sum(counts)} arguments, not {len(arguments)}")
    for name, count in zip(attrs["fused_ops"], counts):
        own, arguments = arguments[:count], arguments[count:]
        if name == "BiasAdd":
            y = bias_add(b, y, own[0], data_format="NCHW" if layout.startswith("NC") else "NHWC")
        elif name == "FusedBatchNorm":
            fixed: dict[str, Any] = {"exponential_avg_factor": 1, "is_training": False, "has_workspace": False}
            y = fused_batch_norm(b, y, *own, epsilon=attrs["epsilon"], data_format=layout, **fixed)[0]
        else:
            y = b.apply(scalars.ADD if name == "Add" else scalars.MUL, y, *own) if own else _unary(b, y, name)
    return y


@lowers("_FusedConv2D", "_FusedConv3D", depthwise=False)
@lowers("_FusedDepthwiseConv2dNative", depthwise=True)
def fused_convolution(
    b: TfBuilder, x: Value, w: Value, arguments: list[Value], on_host: Sequence[Value] = (),
    *, data_format: str, depthwise: bool, filter_format: str = "HWIO", padding_list: Sequence[int] = (),
) -> Value:  # fmt: skip
    if on_host or padding_list or filter_format != "HWIO":
        raise UnimplementedError("a fused convolution with host_args, a padding_list or filters not in HWIO")
    return _finished(b, convolution(b, x, w, data_format=data_format, depthwise=depthwise), arguments)


@lowers("_FusedMatMul")
def fused_mat_mul(
    b: TfBuilder, x: Value, y: Value, arguments: list[Value], *, transpose_a: bool, transpose_b: bool
) -> Value:
    return _finished(b, mat_mul(b, x, y, transpose_a=transpose_a, transpose_b=transpose_b), arguments)


@lowers("_MklFusedBatchMatMulV2")
def fused_batch_mat_mul(b: TfBuilder, x: Value, y: Value, arguments: list[Value], *, adj_x: bool, adj_y: bool) -> Value:
    return _finished(b, batch_mat_mul(b, x, y, adj_x=adj_x, adj_y=adj_y, broadcasts=True), arguments)


@lowers("_FusedBatchNormEx")
def batch_norm_and_activation(
    b: TfBuilder, x: Value, scale: Value, offset: Value, mean: Value, variance: Value, sides: list[Value],
    *, activation_mode: str, epsilon: float, exponential_avg_factor: float, data_format: str, is_training: bool,
) -> list[Value]:  # fmt: skip
    y, *statistics = fused_batch_norm(
        b, x, scale, offset, mean, variance, epsilon=epsilon, exponential_avg_factor=exponential_avg_factor,
        data_format=data_format, is_training=is_training, has_workspace=True,
    )  # fmt: skip
    for side in sides:
        y = b.add(y, b.require_shape(side, y.shape))
    return [_unary(b, y, activation_mode), *statistics]


@lowers("_MklLayerNorm")
@shaped_by(like_first)
def layer_norm(b: TfBuilder, x: Value, scale: Value, offset: Value, *, epsilon: float) -> Value:
    def mean(y: Value) -> Value:
        return b.div(b.reduce(y, [y.rank - 1], keep_dims=True), y.shape[-1])

    wide = widened(b, b.require_rank(x, at_least=1))
    scale, offset = (widened(b, b.require_shape(vector, x.shape[-1:])) for vector in (scale, offset))
    centred = b.sub(wide, mean(wide))
    normal = b.mul(centred, b.div(1, b.sqrt(b.add(mean(b.mul(centred, centred)), epsilon))))
    return b.cast(b.add(b.mul(normal, scale), offset), x.dtype)


@lowers("_TensorToHashBucketFast")
def integer_to_bucket(b: TfBuilder, x: Value, *, num_buckets: int) -> Value:
    text = as_string(b, x, precision=-1, scientific=False, shortest=False, width=-1, fill="")
    return to_bucket(b, text, num_buckets=num_buckets, is_legacy=False)


def _require_permutation(source: str, target: str) -> None:
    require(len(source) in (4, 5), f"Source format must be of length 4 or 5, received src_format = {source}")
    require(
        sorted(source) == sorted(target),
        f"the formats {source} and {target} must be permutations of each other",
    )


@lowers("DataFormatDimMap")
@shaped_by(like_first)
def map_axes(b: TfBuilder, axes: Value, *, src_format: str, dst_format: str) -> Value:
    _require_permutation(src_format, dst_format)
    rank = len(src_format)
    places = b.apply(scalars.REM, b.add(axes, rank), rank)
    return b.gather(b.constant(list(map(dst_format.index, src_format)), axes.dtype), places)


@lowers("DataFormatVecPermute")
@shaped_by(like_first)
def permute_rows(b: TfBuilder, x: Value, *, src_format: str, dst_format: str) -> Value:
    """`x` has an element or a pair for each axis, or for each spatial one."""
    _require_permutation(src_format, dst_format)
    shape = b.static_shape(x)
    if shape[:1] == (len(src_format) - 2,):
        src_format, dst_format = ("".join(c for c in text if c in "DHW") for text in (src_format, dst_format))
    count = len(src_format)
    require(shape in ((count,), (count, 2)), f"input must have the shape [{count}] or [{count},2], not {list(shape)}")
    return b.gather(x, b.constant(list(map(src_format.index, dst_format))))
