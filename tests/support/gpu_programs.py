"""Bodies for `programs.build` that reach each of the GPU's schedules."""

import functools
import math

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.contractions import CONV, DOT
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.ir.types import BF16, F16, F32, F64, I32

TOLERANCE = {F16: 2e-3, BF16: 1.6e-2, F32: 1e-5, F64: 1e-13}


def normal(*shapes, dtype=F32, seed=0):
    numbers = np.random.default_rng(seed)
    return [np.asarray(numbers.normal(size=shape)).astype(dtype.numpy) for shape in shapes]


def whole_range(shape, dtype):
    """Integers from all of their type's range, or normal floats."""
    if dtype.is_float:
        return normal(shape, dtype=dtype)[0]
    limits = np.iinfo(dtype.numpy)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype.numpy, endpoint=True)


def swish(b, x, bias):
    shifted = b.add(x, bias)
    return b.mul(shifted, b.apply(scalars.SIGMOID, shifted))


def softmax(b, x):
    wide, last = b.cast(x, compute_dtype(x.dtype)), [x.rank - 1]
    weights = b.exp(b.sub(wide, b.reduce(wide, last, "max_number", keep_dims=True)))
    return b.cast(b.mul(weights, b.div(1, b.reduce(weights, last, keep_dims=True))), x.dtype)


def layer_norm(b, x, scale):
    def mean(value):
        return b.div(b.reduce(value, [x.rank - 1], keep_dims=True), b.cast(b.dims(x.shape[-1]), x.dtype))

    centred = b.sub(x, mean(x))
    return b.mul(b.div(centred, b.sqrt(b.add(mean(b.mul(centred, centred)), 1e-5))), scale)


def dense(b, x, w, bias):
    return b.max(b.add(b.matmul(x, w), bias), 0)


def product(transpose_a=False, transpose_b=False):
    return lambda b, x, y: b.matmul(b.move_axis(x, -1, -1 - transpose_a), b.move_axis(y, -1, -1 - transpose_b))


def narrow_product(b, x, w):
    return b.emit(DOT, x, w, accumulate=F32 if x.dtype.is_float else I32)


def convolution(stride=1, dilation=1, groups=1, *, is_narrow=False):
    """With SAME padding."""

    def body(b, x, w):
        axes = x.rank - 2
        size = tuple((extent + stride - 1) // stride for extent in x.shape[1:-1])
        low = tuple((extent - 1) * dilation // 2 for extent in w.shape[:-2])
        attrs = {"strides": (stride,) * axes, "dilations": (dilation,) * axes, "low": low, "size": size}
        sums = {"accumulate": F32 if x.dtype.is_float else I32} if is_narrow else {}
        return b.emit(CONV, x, w, groups=groups, **attrs, **sums)

    return body


narrow_convolution = functools.partial(convolution, is_narrow=True)


def max_pool(b, x):
    counts = (x.shape[0], *((extent + 1) // 2 for extent in x.shape[1:3]), x.shape[3])
    windows = b.windows(x, (1, 3, 3, 1), (1, 2, 2, 1), (1,) * 4, (0, 1, 1, 0), counts, -math.inf)
    return b.reduce(windows, range(4, 8), "max")


def attention(b, q, k, v, mask=None):
    """The operands are `[batch, position, head, feature]`. A mask is added if it is a float, and selects if not."""
    q, k, v = (b.transpose(x, perm) for x, perm in ((q, (0, 2, 1, 3)), (k, (0, 2, 3, 1)), (v, (0, 2, 1, 3))))
    scores = b.mul(b.matmul(q, k), q.shape[-1] ** -0.5)
    if mask is not None:
        scores = b.add(scores, mask) if mask.dtype.is_float else b.select(mask, scores, -math.inf)
    return b.transpose(b.matmul(softmax(b, scores), v), (0, 2, 1, 3))
