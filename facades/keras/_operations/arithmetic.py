"""The ops of `keras.ops` that compute: on elements, along axes, and on matrices."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln import ops
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import axis_in, extents, rank_of
from graphkiln.ir.errors import UnimplementedError
from graphkiln.keras._core.policy import is_float
from graphkiln.keras._operations.promotion import binary, converted, floating, numeric, promoted, summable, truth, unary
from graphkiln.keras._operations.table import define


def _of_floats(function: Callable[[Any], Any], otherwise: Callable[[Any], Any]) -> Callable[..., Any]:
    return unary(lambda x: function(x) if is_float(x.dtype) else otherwise(x), converted)


def _never(x: Any) -> Any:
    return ops.zeros_like(x, bool)


def _floor_divide(x: Any, y: Any) -> Any:
    """As in NumPy, it agrees with the remainder even where the quotient rounds up to a whole number."""
    if not is_float(x.dtype):
        return x // y
    return ops.stop_gradient(ops.where(ops.equal(y, 0), x / y, ops.round((x - x % y) / y)))


def _logaddexp(x: Any, y: Any) -> Any:
    top = ops.maximum(x, y)
    return ops.where(ops.is_inf(top), top, top + ops.log1p(ops.exp(-ops.abs(x - y))))


def _round(x: Any, /, decimals: int = 0) -> Any:
    x = converted(x)
    if not decimals or (decimals > 0 and not is_float(x.dtype)):
        return ops.round(x)
    return ops.cast(ops.round(floating(x) * 10.0**decimals) / 10.0**decimals, x.dtype)


def _nan_to_num(x: Any, /, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if not is_float((x := converted(x)).dtype):
        return x
    most = largest(x.dtype)
    ends = ops.where(x > 0, *(converted(float(end), x.dtype) for end in _or((posinf, most), (neginf, -most))))
    return ops.where(ops.is_nan(x), float(nan), ops.where(ops.is_inf(x), ends, x))


def _or(*pairs: tuple[Any, Any]) -> list[Any]:
    return [default if value is None else value for value, default in pairs]


def largest(dtype: Any) -> float:
    """Of a float."""
    return float.fromhex("0x1.fep127") if dtype.name == "bfloat16" else float(np.finfo(dtype).max)


def _isclose(x1: Any, x2: Any, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    x, y = promoted(x1, x2)
    if not is_float(x.dtype):
        return ops.equal(x, y)
    close = ops.equal(x, y) | (ops.is_finite(x) & ops.is_finite(y) & (abs(x - y) <= atol + rtol * abs(y)))
    return close | (ops.is_nan(x) & ops.is_nan(y)) if equal_nan else close


def _where(condition: Any, x1: Any = None, x2: Any = None, /) -> Any:
    if x1 is None and x2 is None:
        return ops.cast(ops.transpose(ops.where(truth(condition))), np.int32)
    return ops.where(truth(condition), *promoted(x1, x2))


def _clip(x: Any, /, x_min: Any, x_max: Any) -> Any:
    x = numeric(x)
    return ops.clip_by_value(x, converted(x_min, x.dtype), converted(x_max, x.dtype))


_ON_FLOATS = {
    "Arccos": ops.acos, "Arccosh": ops.acosh, "Arcsin": ops.asin, "Arcsinh": ops.asinh, "Arctan": ops.atan,
    "Arctanh": ops.atanh, "Ceil": ops.ceil, "Cos": ops.cos, "Cosh": ops.cosh, "Exp": ops.exp, "Expm1": ops.expm1,
    "Floor": ops.floor, "Log": ops.log, "Log1p": ops.log1p, "Reciprocal": ops.reciprocal, "Sin": ops.sin,
    "Sinh": ops.sinh, "Sqrt": ops.sqrt, "Tan": ops.tan, "Tanh": ops.tanh, "Fabs": ops.abs,
    "Exp2": lambda x: ops.pow(2.0, x), "Log2": lambda x: ops.log(x) / math.log(2),
    "Log10": lambda x: ops.log(x) / math.log(10), "Deg2rad": lambda x: x * (math.pi / 180),
    "Rad2deg": lambda x: x * (180 / math.pi),
}  # fmt: skip
_ON_PAIRS = {
    "Add": ops.add, "Subtract": ops.subtract, "Multiply": ops.multiply, "Power": ops.pow, "Maximum": ops.maximum,
    "Minimum": ops.minimum, "Mod": ops.floormod, "FloorDivide": _floor_divide, "Equal": ops.equal,
    "NotEqual": ops.not_equal, "Less": ops.less, "LessEqual": ops.less_equal, "Greater": ops.greater,
    "GreaterEqual": ops.greater_equal,
}  # fmt: skip
_ON_PAIRS_OF_FLOATS = {
    "Divide": ops.divide, "TrueDivide": ops.divide, "DivideNoNan": ops.divide_no_nan, "Arctan2": ops.atan2,
    "Logaddexp": _logaddexp,
}  # fmt: skip
_ON_TRUTHS = {"LogicalAnd": ops.logical_and, "LogicalOr": ops.logical_or, "LogicalXor": ops.logical_xor}
_ON_BITS = {"BitwiseAnd": ops.bitwise_and, "BitwiseOr": ops.bitwise_or, "BitwiseXor": ops.bitwise_xor}
_absolute = unary(lambda x: x if x.dtype.kind in "bu" else ops.abs(x), converted)

define("numpy", **{kind: unary(function) for kind, function in _ON_FLOATS.items()})
define("numpy", **{kind: binary(function) for kind, function in (_ON_PAIRS | _ON_BITS).items()})
define("numpy", **{kind: binary(function, floating) for kind, function in _ON_PAIRS_OF_FLOATS.items()})
define("numpy", **{kind: binary(function, truth) for kind, function in _ON_TRUTHS.items()})
define("math", Rsqrt=unary(ops.rsqrt), Erf=unary(ops.erf), Erfc=unary(ops.erfc), Erfinv=unary(ops.erfinv))
define(
    "numpy",
    Absolute=_absolute,
    Abs=_absolute,
    Negative=unary(ops.negative, converted),
    Sign=unary(ops.sign, converted),
    Square=unary(ops.square, numeric),
    LogicalNot=unary(ops.logical_not, truth),
    BitwiseNot=unary(ops.invert, converted),
    BitwiseInvert=unary(ops.invert, converted),
    Real=unary(ops.real, converted),
    Imag=unary(ops.imag, converted),
    Conjugate=unary(ops.conj, converted),
    Trunc=_of_floats(lambda x: ops.where(x < 0, ops.ceil(x), ops.floor(x)), ops.identity),
    Isnan=_of_floats(ops.is_nan, _never),
    Isinf=_of_floats(ops.is_inf, _never),
    Isfinite=_of_floats(ops.is_finite, lambda x: ~_never(x)),
    Isclose=(_isclose, "x1", "x2", "rtol", "atol"),
    NanToNum=_nan_to_num,
    Round=_round,
    Clip=_clip,
    Where=_where,
)


def _reduction(function: Callable[..., Any], prepare: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda x, /, axis=None, keepdims=False: function(prepare(x), axis, keepdims)


def _extreme(of_numbers: Any, of_truths: Any, of_two: Any) -> Callable[..., Any]:
    def extreme(x: Any, /, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Any:
        y = (of_truths if (x := converted(x)).dtype == bool else of_numbers)(x, axis, keepdims)
        return y if initial is None else ops.cast(of_two(numeric(y), initial), y.dtype)

    return extreme


def along(x: Any, axis: Any) -> tuple[Any, int]:
    """No axis means the flattened tensor."""
    return (ops.reshape(x, [-1]), 0) if axis is None else (x, axis_in(axis, rank_of(x)))


def _position(function: Callable[..., Any]) -> Callable[..., Any]:
    def position(x: Any, /, axis: Any = None, keepdims: bool = False) -> Any:
        y = function(*along(x := numeric(x), axis), np.int32)
        return y if not keepdims else ops.reshape(y, [1] * rank_of(x)) if axis is None else ops.expand_dims(y, axis)

    return position


def _running(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, /, axis=None, dtype=None: function(*along(numeric(converted(x, dtype)), axis))


def _average(x: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return ops.reduce_mean(floating(x), axis)
    x, weights = map(floating, promoted(x, weights))
    if rank_of(weights) < rank_of(x):
        (only,) = np.ravel(axis)
        weights = ops.reshape(weights, [-1 if n == only % rank_of(x) else 1 for n in range(rank_of(x))])
    return ops.reduce_sum(x * weights, axis) / ops.reduce_sum(weights, axis)


def _top_k(x: Any, /, k: int, sorted: bool = True, is_stable: bool = True) -> Any:
    return tuple(ops.top_k(x, k, sorted))


def _segments(in_order: Any, in_any_order: Any) -> Callable[..., Any]:
    def segments(data: Any, segment_ids: Any, /, num_segments: Any = None, sorted: bool = False) -> Any:
        if num_segments is None and sorted:
            return in_order(data, segment_ids)
        return in_any_order(
            data, segment_ids, ops.reduce_max(segment_ids) + 1 if num_segments is None else num_segments
        )

    return segments


_max, _min = (
    _extreme(ops.reduce_max, ops.reduce_any, ops.maximum),
    _extreme(ops.reduce_min, ops.reduce_all, ops.minimum),
)
define(
    "numpy",
    Sum=_reduction(ops.reduce_sum, summable),
    Mean=_reduction(ops.reduce_mean, floating),
    Std=_reduction(ops.reduce_std, floating),
    Var=_reduction(ops.reduce_variance, floating),
    All=_reduction(ops.reduce_all, truth),
    Any=_reduction(ops.reduce_any, truth),
    Max=_max,
    Min=_min,
    Amax=_reduction(_max, converted),
    Amin=_reduction(_min, converted),
    Prod=lambda x, /, axis=None, keepdims=False, dtype=None: ops.reduce_prod(
        summable(x) if dtype is None else ops.cast(x, dtype), axis, keepdims
    ),
    Argmax=_position(ops.argmax),
    Argmin=_position(ops.argmin),
    Cumsum=_running(ops.cumsum),
    Cumprod=_running(ops.cumprod),
    Average=(_average, "x", "weights"),
    CountNonzero=lambda x, /, axis=None: ops.count_nonzero(x, axis, dtype=np.int32),
    Sort=lambda x, /, axis=-1: ops.sort(*along(converted(x), axis)),
    Argsort=lambda x, /, axis=-1: ops.argsort(*along(numeric(x), axis)),
)
define(
    "math",
    Logsumexp=_reduction(ops.reduce_logsumexp, floating),
    TopK=_top_k,
    SegmentSum=_segments(ops.segment_sum, ops.unsorted_segment_sum),
    SegmentMax=_segments(ops.segment_max, ops.unsorted_segment_max),
)


def _dot(x: Any, y: Any) -> Any:
    return ops.tensordot(x, y, [[-1], [-min(rank_of(y), 2)]]) if rank_of(x) and rank_of(y) else x * y


def _matmul(x: Any, y: Any) -> Any:
    x, y = (ops.cast(z, np.int32) if z.dtype == np.int8 else z for z in (x, y))
    return _dot(x, y) if 1 in (rank_of(x), rank_of(y)) else ops.matmul(x, y)


def vector_norm(x: Any, order: Any, axis: Any, keepdims: bool) -> Any:
    if order in (math.inf, -math.inf):
        return (ops.reduce_max if order > 0 else ops.reduce_min)(abs(x), axis, keepdims)
    if order == 0:
        return ops.reduce_sum(ops.cast(ops.not_equal(x, 0), x.dtype), axis, keepdims)
    if order in (None, 2):
        return ops.sqrt(ops.reduce_sum(ops.square(x), axis, keepdims))
    return ops.reduce_sum(abs(x) ** float(order), axis, keepdims) ** (1 / order)


def _norm(x: Any, /, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = floating(x)
    axes = list(range(rank_of(x))) if axis is None else np.ravel(axis).tolist()
    if len(axes) == 1 and isinstance(ord, str):
        raise misuse(f"the norm of a vector needs a number for `ord`, got {ord!r}")
    if len(axes) == 1 or ord in (None, "fro"):
        return vector_norm(x, None if ord == "fro" else ord, axes, keepdims)
    if ord not in (1, -1, math.inf, -math.inf) or len(axes) != 2:
        raise UnimplementedError(f"a norm of order {ord!r} over {len(axes)} axes is not supported")
    sums = ops.reduce_sum(abs(x), axes[abs(ord) != 1], keepdims=True)
    return (ops.reduce_max if ord > 0 else ops.reduce_min)(sums, axes, keepdims)


define(
    "numpy",
    Matmul=binary(_matmul),
    Dot=binary(_dot),
    Outer=binary(lambda x, y: ops.reshape(x, [-1, 1]) * ops.reshape(y, [-1])),
    Tensordot=lambda x1, x2, /, axes=2: ops.tensordot(*promoted(x1, x2), axes),
    Einsum=lambda subscripts, *operands: ops.einsum(subscripts, *promoted(*operands)),
)
define(
    "linalg",
    Norm=_norm,
    Det=unary(ops.linalg.det),
    Inv=unary(ops.linalg.inv),
    Cholesky=lambda x, /, upper=False: (ops.linalg.adjoint if upper else ops.identity)(ops.linalg.cholesky(x)),
)


def _parts(z: Any) -> tuple[Any, Any]:
    return ops.real(z), ops.imag(z)


def stft(
    x: Any, /, sequence_length: int, sequence_stride: int, fft_length: int, window: Any = "hann", center: bool = True
) -> tuple[Any, Any]:
    """The window stands in the middle of each frame of `fft_length`."""
    x, spare = converted(x), fft_length - sequence_length
    windows = {"hann": ops.signal.hann_window, "hamming": ops.signal.hamming_window}
    if spare < 0 or (isinstance(window, str) and window not in windows):
        raise misuse(
            "stft needs an fft_length of at least sequence_length, and the window 'hann', 'hamming', an array or None; "
            f"got {fft_length}, {sequence_length} and {window!r}"
        )
    if center:
        x = ops.pad(x, [*[[0, 0]] * (rank_of(x) - 1), [fft_length // 2] * 2], "REFLECT")
    frames = ops.signal.frame(x, fft_length, sequence_stride)
    if window is not None:
        weights = windows[window](sequence_length, dtype=x.dtype) if isinstance(window, str) else window
        frames *= ops.pad(ops.cast(weights, x.dtype), [[spare // 2, spare - spare // 2]])
    return _parts(ops.signal.rfft(frames, [fft_length]))


def _irfft(x: Any, /, fft_length: int | None = None) -> Any:
    return ops.signal.irfft(z := ops.complex(*x), [fft_length or 2 * (extents(z)[-1] - 1)])


define(
    "math",
    FFT=lambda x, /: _parts(ops.signal.fft(ops.complex(*x))),
    FFT2=lambda x, /: _parts(ops.signal.fft2d(ops.complex(*x))),
    RFFT=lambda x, /, fft_length=None: _parts(ops.signal.rfft(x, fft_length and [fft_length])),
    IRFFT=_irfft,
    STFT=stft,
    ExtractSequences=lambda x, /, sequence_length, sequence_stride: ops.signal.frame(
        x, sequence_length, sequence_stride
    ),
)
