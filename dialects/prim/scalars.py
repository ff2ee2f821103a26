"""Elementwise primitives. All operands of one have the same shape; none can trap."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln.dialects.prim.numerics import arithmetic, compute_dtype, flush_denormals
from graphkiln.dialects.prim.primitive import Primitive, require, require_same
from graphkiln.ir import dims
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.types import BOOL, C64, C128, F32, F64, I32, I64, DType, TensorType, dtype_of


@np.errstate(invalid="ignore")  # NumPy would report what Python did with the infinite bounds of dims
def on_each(function: Callable[..., Any], *arrays: Any) -> Any:
    """For arrays of dims."""
    return np.frompyfunc(function, len(arrays), 1)(*arrays)


class Scalar(Primitive):
    """An elementwise primitive. `cost` is roughly the vector instructions that it takes."""

    def __init__(
        self,
        name: str,
        result_dtype: Callable[..., DType],
        evaluate: Callable[..., Any],
        on_dims: Callable[..., Any] | None = None,
        cost: int = 1,
    ) -> None:
        def infer(*operands: Value, **attrs: Any) -> TensorType:
            require_same("the operands' shapes", [list(operand.shape) for operand in operands])
            return TensorType(operands[0].shape, result_dtype(*(operand.dtype for operand in operands), **attrs))

        symbolic = None if on_dims is None else lambda *arrays, **_: on_each(on_dims, *arrays)
        super().__init__(name, infer, evaluate, symbolic=symbolic)
        self.mnemonic = name
        self.result_dtype = result_dtype
        self.cost = cost


def _common_dtype(name: str, arity: int, kinds: str, dtypes: tuple[DType, ...]) -> DType:
    require(len(dtypes) == arity, f"{name} takes {arity} operands, got {len(dtypes)}")
    require_same("the operands' element types", dtypes)
    require(dtypes[0].kind in kinds, f"{name} does not take elements of type {dtypes[0]}")
    return dtypes[0]


def _uniform(
    name: str,
    arity: int,
    kinds: str,
    function: Callable[..., Any],
    on_dims: Callable[..., Any] | None = None,
    *,
    cost: int = 1,
    gives: DType | None = None,
) -> Scalar:
    """A primitive whose operands share one type, of the NumPy `kinds` given."""

    def result_dtype(*dtypes: DType) -> DType:
        common = _common_dtype(name, arity, kinds, dtypes)
        return gives or common

    return Scalar(name, result_dtype, arithmetic(function), on_dims, cost)


def _elementary(name: str, function: Callable[..., Any], kinds: str = "fc", arity: int = 1) -> Scalar:
    return _uniform(name, arity, kinds, function, cost=16)


def _by_element(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def _divide(x: Array, y: Array) -> Any:
    return x / y if x.dtype.kind in "fc" else (x - np.fmod(x, y)) // y


def _power(x: Array, y: Array) -> Any:
    return np.power(x, y if x.dtype.kind in "fc" else np.maximum(y, 0))


def _shift(function: np.ufunc) -> Callable[[Array, Array], Any]:
    return lambda x, count: function(x, np.clip(count, 0, 8 * x.itemsize - 1))


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _nonzero_difference(a: dims.Dim, b: dims.Dim) -> dims.Dim:
    return dims.nonzero(a - b)


def _add_dtype(*dtypes: DType, reassociate: bool = False) -> DType:
    return _common_dtype("add", 2, "iufc", dtypes)


ADD = Scalar("add", _add_dtype, arithmetic(lambda a, b, reassociate=False: a + b), operator.add)
"""`reassociate=True` marks a sum whose order no user chose, so that a pass may merge it with its neighbours."""
SUB = _uniform("sub", 2, "iufc", np.subtract, operator.sub)
MUL = _uniform("mul", 2, "iufc", np.multiply, operator.mul)
NEG = _uniform("neg", 1, "iufc", np.negative, operator.neg)
ABS = _uniform("abs", 1, "iuf", np.abs, lambda a: dims.maximum(a, -a))
# An integer divided by zero gives 0; lowerings check the divisor first. `div` and `rem` truncate.
DIV = _uniform("div", 2, "iufc", _divide, cost=6)
REM = _uniform("rem", 2, "iuf", np.fmod, cost=16)
FLOOR_DIV = _uniform("floor_div", 2, "iu", np.floor_divide, dims.floordiv, cost=16)
FLOOR_MOD = _uniform("floor_mod", 2, "iu", np.mod, lambda a, b: a - b * dims.floordiv(a, b), cost=16)
# A negative integer exponent counts as 0.
POW = _uniform("pow", 2, "iufc", _power, cost=40)
# NaN propagates through `max` and `min`. `max_number(a, b)` is `b > a ? b : a`, so it skips a NaN in `b`.
MAX = _uniform("max", 2, "iuf", np.maximum, dims.maximum)
MIN = _uniform("min", 2, "iuf", np.minimum, dims.minimum)
MAX_NUMBER = _uniform("max_number", 2, "iuf", lambda a, b: np.where(b > a, b, a), dims.maximum)
MIN_NUMBER = _uniform("min_number", 2, "iuf", lambda a, b: np.where(b < a, b, a), dims.minimum)
FLOOR = _uniform("floor", 1, "f", np.floor)
CEIL = _uniform("ceil", 1, "f", np.ceil)
ROUND = _uniform("round", 1, "f", np.rint)
SQRT = _uniform("sqrt", 1, "fc", np.sqrt, cost=6)

EXP = _elementary("exp", np.exp)
EXPM1 = _elementary("expm1", np.expm1)
LOG = _elementary("log", np.log)
LOG1P = _elementary("log1p", np.log1p)
TANH = _elementary("tanh", np.tanh)
SIGMOID = _elementary("sigmoid", _sigmoid)
ERF = _elementary("erf", _by_element(math.erf), "f")
ERFC = _elementary("erfc", _by_element(math.erfc), "f")
LGAMMA = _elementary("lgamma", _by_element(_lgamma), "f")
SIN = _elementary("sin", np.sin)
COS = _elementary("cos", np.cos)
TAN = _elementary("tan", np.tan)
ASIN = _elementary("asin", np.arcsin, "f")
ACOS = _elementary("acos", np.arccos, "f")
ATAN = _elementary("atan", np.arctan, "f")
ATAN2 = _elementary("atan2", np.arctan2, "f", arity=2)
SINH = _elementary("sinh", np.sinh)
COSH = _elementary("cosh", np.cosh)
ASINH = _elementary("asinh", np.arcsinh, "f")
ACOSH = _elementary("acosh", np.arccosh, "f")
ATANH = _elementary("atanh", np.arctanh, "f")

AND = _uniform("and", 2, "biu", np.bitwise_and)
OR = _uniform("or", 2, "biu", np.bitwise_or)
XOR = _uniform("xor", 2, "biu", np.bitwise_xor)
NOT = _uniform("not", 1, "biu", np.invert)
# Counts are clamped to [0, bits - 1]; a signed type shifts right arithmetically.
SHIFT_LEFT = _uniform("shift_left", 2, "iu", _shift(np.left_shift))
SHIFT_RIGHT = _uniform("shift_right", 2, "iu", _shift(np.right_shift))

EQ = _uniform("eq", 2, "biufcO", np.equal, lambda a, b: 1 - _nonzero_difference(a, b), gives=BOOL)
NE = _uniform("ne", 2, "biufcO", np.not_equal, _nonzero_difference, gives=BOOL)
LT = _uniform("lt", 2, "iuf", np.less, lambda a, b: dims.is_negative(a - b), gives=BOOL)
LE = _uniform("le", 2, "iuf", np.less_equal, lambda a, b: 1 - dims.is_negative(b - a), gives=BOOL)


def _select_dtype(condition: DType, a: DType, b: DType) -> DType:
    require(condition == BOOL, f"the condition must be i1, got {condition}")
    require_same("the branches' element types", (a, b))
    return a


SELECT = Scalar("select", _select_dtype, np.where, lambda c, a, b: b + c * (a - b))


def _cast_dtype(source: DType, *, dtype: DType, inserted: bool = False) -> DType:
    require(source.is_numeric and dtype.is_numeric, f"cannot cast {source} to {dtype}")
    require((source.kind == "c") == (dtype.kind == "c"), "cast does not cross between real and complex")
    return dtype


def _cast(x: Array, *, dtype: DType, inserted: bool = False) -> Array:
    source = dtype_of(x.dtype)
    with np.errstate(all="ignore"):
        x = flush_denormals(x.astype(compute_dtype(source).numpy, copy=False))
        if source.is_float and dtype.is_integer:
            # As x86 converts: out of range or NaN gives the least integer, and narrower types wrap from there.
            via = (I32 if dtype.size < 4 or dtype == I32 else I64).numpy
            limit = 2.0 ** (8 * via.itemsize - 1)
            if dtype.kind == "u" and dtype.size == 8:
                x = np.where(x >= limit, x - 2 * limit, x)
            return np.where(np.abs(x) < limit, x, -limit).astype(via).astype(dtype.numpy)
        return flush_denormals(x.astype(compute_dtype(dtype).numpy)).astype(dtype.numpy, copy=False)


def _bitcast_dtype(source: DType, *, dtype: DType) -> DType:
    alike = source.size == dtype.size and source.kind in "iuf" and dtype.kind in "iuf"
    require(alike, f"bitcast needs real types of one width, got {source} and {dtype}")
    return dtype


CAST = Scalar("cast", _cast_dtype, _cast)
"""With `inserted`, mixed precision added it, and a kernel need not round what it does not store."""
BITCAST = Scalar("bitcast", _bitcast_dtype, lambda x, *, dtype: x.view(dtype.numpy))


def _part_dtype(dtype: DType) -> DType:
    require(dtype.kind == "c", f"expected a complex operand, got {dtype}")
    return F32 if dtype == C64 else F64


def _complex_dtype(real: DType, imaginary: DType) -> DType:
    require(
        real == imaginary and real in (F32, F64), f"the parts must be both f32 or both f64, got {real}, {imaginary}"
    )
    return C64 if real == F32 else C128


def _complex(real: Array, imaginary: Array) -> Array:
    return np.stack(np.broadcast_arrays(real, imaginary), -1).view(f"c{2 * real.itemsize}")[..., 0]


REAL = Scalar("real", _part_dtype, np.real)
IMAG = Scalar("imag", _part_dtype, np.imag)
COMPLEX = Scalar("complex", _complex_dtype, _complex)
