"""Ops on quantised types, whose arrays have one named field, as TensorFlow's have."""

import numpy as np

from graphkiln._formats.schema import message_class
from support.op_draws.dice import draws

QINT8, QUINT8, QINT16, QUINT16, QINT32 = TYPES = [
    np.dtype([(f"q{name}", name)]) for name in ("int8", "uint8", "int16", "uint16", "int32")
]


def codes(d, shape, dtype=QUINT8, bits=None):
    """All over the type, or over that many bits of it. One in ten is an end."""
    limits = np.iinfo(dtype[0])
    low, high = (limits.min, limits.max) if bits is None else (-(1 << bits), 1 << bits)
    values = np.where(d.rng.random(shape) < 0.1, d.rng.choice([low, high], shape), d.rng.integers(low, high, shape))
    return values.astype(dtype[0]).view(dtype)


def span(d, shape=(), odd=0.08):
    """Most hold zero. Some are whole numbers, which make ties, and the `odd` ones are a point or upside down."""
    size = d.pick(0.01, 1, 1, 300)
    low, high = d.pick(*[(d.tensor(shape, high=0) * size, d.tensor(shape, low=0.1) * size)] * 3, (0, 6), (-1, 1))
    low, high = d.pick(*[(low, high)] * 6, (0, high), (high, 2 * high), (-128, 127), (0, 255))
    if d.flag(odd):
        low, high = d.pick((low, low), (high, low))
    return [np.full(shape, end, np.float32) for end in (low, high)]


def floats(d, shape, reach):
    values = d.tensor(shape, low=-1.2, high=1.2) * reach
    return np.where(d.rng.random(shape) < 0.3, np.round(values * 2) / 2, values).astype(np.float32)


@draws("QuantizeV2 Dequantize")
def conversion(d):
    shape, mode, dtype = d.shape(), d.pick("MIN_COMBINED", "MIN_FIRST", "SCALED"), d.pick(*TYPES)
    # For an axis of one position, TensorFlow's kernel gives scalars where its shape function says vectors.
    axis = d.pick(-1, *[axis for axis, extent in enumerate(shape) if extent > 1 and mode != "MIN_FIRST"])
    ends = span(d, () if axis < 0 else [shape[axis]])
    attrs = {"mode": mode, "narrow_range": d.flag(), "axis": axis}
    if d.op == "Dequantize":
        return codes(d, shape, dtype), *ends, attrs
    attrs |= {"round_mode": "HALF_TO_EVEN" if d.flag(0.5 if mode == "SCALED" else 0.05) else "HALF_AWAY_FROM_ZERO"}
    attrs |= {"T": dtype, "ensure_minimum_range": d.pick(0.01, 0.01, 0.5, 1e-6)}
    return floats(d, shape, np.abs(ends).max()), *ends, attrs


@draws("Requantize RequantizationRange QuantizeDownAndShrinkRange")
def narrowing(d):
    bits = d.pick(12, 20, 30)
    x, wanted = codes(d, d.shape(empty=0), QINT32, bits), span(d)
    reach = np.float32(d.rng.uniform(0.5, 2) * np.abs(wanted).max() * 2.0 ** (31 - bits))
    ends = [-reach, reach] if d.flag(0.7) else span(d)
    attrs = {} if d.op == "RequantizationRange" else {"out_type": QUINT8}
    return x, *ends, *(wanted if d.op == "Requantize" else ()), attrs


@draws("RequantizePerChannel RequantizationRangePerChannel")
def narrowing_by_channel(d):
    x = codes(d, d.shape(4, 4, empty=0), QINT32, 30)
    x = np.abs(x["qint32"]).view(QINT32) if d.flag() else x
    if "Range" in d.op:
        return x, *span(d, x.shape[3:]), {"clip_value_max": d.pick(6.0, 1e30)}
    return x, *span(d, x.shape[3:]), d.tensor((), high=-0.1), d.tensor((), low=0), {"out_type": d.pick(QINT8, QUINT8)}


@draws("QuantizedAdd QuantizedMul")
def binary(d):
    """TensorFlow broadcasts only a single element or the last axes."""
    shape = d.shape(empty=0)
    shapes = [shape, d.pick(shape, shape[d.int(0, len(shape)) :], [], [1])]
    x, y = (codes(d, extents) for extents in (shapes if d.flag() else shapes[::-1]))
    return x, y, *span(d), *span(d), {}


@draws("QuantizedBiasAdd")
def bias_add(d):
    x = codes(d, d.shape(2, 4, empty=0), d.pick(QUINT8, QINT8))
    return x, codes(d, x.shape[-1:], x.dtype), *span(d), *span(d), {"out_type": QINT32}


@draws("QuantizedMatMul")
def mat_mul(d):
    (rows, inner, columns), flips = (d.pick(1, 3, 8, 37) for _ in range(3)), (d.flag(), d.flag())
    x, y = (codes(d, shape[:: -1 if flip else 1]) for shape, flip in zip(([rows, inner], [inner, columns]), flips))
    return x, y, *span(d), *span(d), dict(zip(("transpose_a", "transpose_b"), flips))


@draws("QuantizedConv2D")
def convolution(d):
    depth, stride = d.pick(1, 3, 8, 17), d.pick(1, 1, 2, 3, 5)
    x, w = codes(d, [d.int(1, 2), *d.ints(2, 4, 11), depth]), codes(d, [*d.ints(2, 1, 4), depth, d.pick(1, 5, 18)])
    attrs = {"strides": [1, stride, stride, 1], "padding": d.pick("SAME", "VALID")}
    return x, w, *span(d, odd=0), *span(d), attrs


@draws("QuantizedRelu QuantizedRelu6")
def relu(d):
    x = codes(d, d.shape(), d.pick(QUINT8, QINT32))
    return x, *span(d), {"out_type": x.dtype}


@draws("QuantizedMaxPool QuantizedAvgPool")
def pool(d):
    x = codes(d, [d.int(1, 2), *d.ints(2, 3, 9), d.pick(1, 3, 19)], d.pick(QUINT8, QINT8))
    ksize, strides = ([1, *d.ints(2, 1, 3), 1] for _ in range(2))
    return x, *span(d), {"ksize": ksize, "strides": strides, "padding": d.pick("SAME", "VALID")}


@draws("QuantizedReshape")
def reshape(d):
    x = codes(d, d.shape(1, empty=0), d.pick(QUINT8, QINT32))
    return x, d.fixed([-1, x.shape[0]]), *span(d), {}


@draws("QuantizedConcat")
def concat(d):
    shape, dtype = d.shape(1, empty=0), d.pick(QUINT8, QINT32)
    axis, count = d.int(0, len(shape) - 1), d.int(2, 4)
    parts = [codes(d, [*shape[:axis], d.int(1, 5), *shape[axis + 1 :]], dtype) for _ in range(count)]
    lows, highs = zip(*[span(d, odd=0) for _ in parts])
    return d.fixed(axis), parts, list(lows), list(highs), {}


@draws("QuantizedResizeBilinear")
def resize(d):
    shape = [d.int(1, 2), *d.ints(2, 1, 7), d.pick(1, 3, 4)]
    x = d.pick(codes(d, shape), codes(d, shape, QINT32), d.tensor(shape))
    attrs = d.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    return x, d.fixed(shape[1:3] if d.flag(0.2) else d.ints(2, 1, 12)), *span(d), attrs


@draws("QuantizedInstanceNorm")
def instance_norm(d):
    attrs = {"output_range_given": d.flag(), "given_y_min": -2.0, "given_y_max": d.pick(1.5, 3.0, 3.0, -2.0)}
    attrs |= {"variance_epsilon": d.pick(1e-5, 0.1), "min_separation": d.pick(1e-3, 9.0)}
    return codes(d, d.shape(4, 4, empty=0)), *span(d), attrs


@draws("QuantizedBatchNormWithGlobalNormalization")
def batch_norm(d):
    x = codes(d, [*d.shape(3, 3, empty=0), d.pick(2, 5, 19)])  # TensorFlow refuses one channel
    spans = [[d.tensor((), high=0), d.tensor((), low=0.1)] for _ in range(5)]
    spans[2][0] = np.float32(0)  # the variance
    tensors = [x, *(codes(d, x.shape[3:]) for _ in range(4))]
    attrs = {"out_type": QINT32, "variance_epsilon": d.pick(1e-3, 0.1), "scale_after_normalization": d.flag()}
    return *(item for tensor, ends in zip(tensors, spans) for item in (tensor, *ends)), attrs


def scaling(d, shape, axis, role="", dtype=QINT8, size=1.0):
    """The scales, the zero points and the attributes of one tensor. Some scales are powers of two, which make ties."""
    extents, limits = () if axis < 0 else [shape[axis]], np.iinfo(dtype[0])
    scales = size * (2.0 ** d.rng.integers(-3, 2, extents) if d.flag(0.3) else d.rng.uniform(0.01, 2, extents))
    zeros = d.tensor(extents, "int32", low=-128, high=127) * d.flag(0.7)
    low, high = d.pick((limits.min, limits.max), (limits.min + 1, limits.max), (max(limits.min, -100), 90))
    attrs = {"axis": axis, "min_val": low, "max_val": high}
    return [np.asarray(scales, np.float32), zeros], {f"{role}quantization_{k}": v for k, v in attrs.items()}


@draws("UniformQuantize UniformDequantize UniformQuantizedClipByValue")
def uniform_conversion(d):
    shape, dtype = d.shape(empty=0), QINT32 if "Clip" in d.op else d.pick(QINT8, QUINT8, QINT32)
    parameters, attrs = scaling(d, shape, d.int(-1, len(shape) - 1), dtype=dtype)
    if d.op == "UniformQuantize":
        return floats(d, shape, d.pick(3, 200)), *parameters, attrs | {"Tout": dtype}
    if d.op == "UniformDequantize":
        return codes(d, shape, dtype), *parameters, attrs | {"Tout": np.dtype("float32")}
    return codes(d, shape, dtype), *(codes(d, parameters[0].shape, dtype) for _ in range(2)), *parameters, attrs


@draws("UniformRequantize")
def uniform_requantize(d):
    shape, dtype = d.shape(empty=0), d.pick(QINT8, QINT32)
    axis, size = d.int(-1, len(shape) - 1), d.pick(*[1, 1e-3] * 4, 1e-12, 1e12, -1)
    old, attrs = scaling(d, shape, d.pick(axis, -1), "input_", dtype, size)
    new, more = scaling(d, shape, d.pick(axis, -1), "output_")
    return codes(d, shape, dtype, 16 if dtype == QINT32 else None), *old, *new, attrs | more | {"Tout": QINT8}


@draws("UniformQuantizedAdd")
def uniform_add(d):
    shape = d.shape(1, empty=0)
    axis = d.pick(-1, len(shape) - 1)
    other = d.broadcastable(shape) if axis < 0 else shape[d.int(0, axis) :]
    left, right = scaling(d, shape, axis, "lhs_", QINT32), scaling(d, other, min(axis, len(other) - 1), "rhs_", QINT32)
    new = scaling(d, shape, d.pick(axis, -1), "output_", QINT32)
    x, y = (codes(d, extents, QINT32, 20) for extents in (shape, other))
    return x, y, *left[0], *right[0], *new[0], left[1] | right[1] | new[1]


def uniform_product(d, x_shape, w_shape, filter_axis, feature_axis, attrs):
    w, by_feature = codes(d, w_shape, QINT8), d.flag()
    right, more = scaling(d, w_shape, filter_axis if by_feature else -1, "rhs_")
    if "Hybrid" in d.op:
        x = d.tensor(x_shape, low=d.pick(-3, 0, 1)) * np.float32(d.flag(0.9))
        return x, w, *right, attrs | more | {"Tout": np.dtype("float32")}
    left = scaling(d, x_shape, -1, "lhs_")
    axis = feature_axis if by_feature and d.flag() else -1
    new = scaling(d, [w_shape[filter_axis]] * len(w_shape), axis, "output_", QINT32)
    return codes(d, x_shape, QINT8), w, *left[0], *right, *new[0], attrs | more | left[1] | new[1] | {"Tout": QINT32}


@draws("UniformQuantizedDot UniformQuantizedDotHybrid")
def uniform_dot(d):
    rows, inner, columns = (d.pick(1, 3, 8, 37) for _ in range(3))
    return uniform_product(d, [rows, inner], [inner, columns], 1, 1, {})


@draws("UniformQuantizedConvolution UniformQuantizedConvolutionHybrid")
def uniform_convolution(d):
    count, groups, batch_groups, depth = d.int(1, 2), d.pick(1, 1, 2, 3), d.pick(1, 1, 2), d.pick(1, 2, 9)
    image = [batch_groups * d.int(1, 2), groups * depth, *d.ints(count, 5, 8)]
    kernel = [groups * batch_groups * d.int(1, 3), depth, *d.ints(count, 1, 3)]
    attrs = {"padding": d.pick("SAME", "VALID", "EXPLICIT"), "feature_group_count": groups}
    attrs |= {name: d.ints(count, 1, 2) for name in ("window_strides", "lhs_dilation", "rhs_dilation") if d.flag()}
    attrs |= {"batch_group_count": batch_groups}
    if attrs["padding"] == "EXPLICIT":
        attrs["explicit_padding"] = d.ints(2 * count, 0, 2)
    if d.flag(0.3):
        return uniform_product(d, image, kernel, 0, 1, attrs)
    x, w, y = (d.rng.permutation(count + 2).tolist() for _ in range(3))
    numbers = message_class("ConvolutionDimensionNumbers")(
        input_batch=x[0], input_feature=x[1], input_spatial=x[2:],
        kernel_output_feature=w[0], kernel_input_feature=w[1], kernel_spatial=w[2:],
        output_batch=y[0], output_feature=y[1], output_spatial=y[2:],
    )  # fmt: skip
    image, kernel = ([shape[order.index(i)] for i in range(count + 2)] for shape, order in ((image, x), (kernel, w)))
    return uniform_product(
        d, image, kernel, w[0], y[1], attrs | {"dimension_numbers": numbers.SerializeToString().decode()}
    )
