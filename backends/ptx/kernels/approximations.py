"""Activations whose result is a 16-bit float, on the hardware's exponential and reciprocal.

Before it is rounded, each is within a tenth of a unit in the last place. Each reaches its limits exactly.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from graphkiln.backends.llvm.elementary import fit, polynomial
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.formulas import Apply, Literal
from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.numerics import flush_denormals
from graphkiln.ir.types import BF16, F16, DType

_SERIES_LIMIT = 1 / 16
"""Below it a difference from 1 would cancel, and two terms of a series are enough."""


def _exp2(x: Val) -> Val:
    return x.f.call("llvm.nvvm.ex2.approx.ftz.f32", "float", x)


def exp(x: Val, scale: float = 1.0) -> Val:
    """Of `scale * x`. The error grows with its size."""
    return _exp2(x * (scale * math.log2(math.e)))


def _sigmoid(x: Val) -> Val:
    return x.f.reciprocal(exp(x, -1) + 1.0)


def _odd(x: Val, series: tuple[float, float], size: Val) -> Val:
    return (abs(x) < _SERIES_LIMIT).select(polynomial(x * x, series) * x, size.intrinsic("copysign", x))


def _tanh(x: Val) -> Val:
    e = exp(abs(x), -2)
    return _odd(x, (-1 / 3, 1.0), (1.0 - e) * x.f.reciprocal(e + 1.0))


def _erfc_slope(a: float) -> float:
    return math.log2(math.erfc(a)) / a


def _upper_tail(x: Val, reach: float, degree: int) -> Val:
    """`erfc(abs(x))`. These fits have a negative leading term, so past their reach they go to 0 with no clamp."""
    return _exp2(polynomial(abs(x), fit(_erfc_slope, 0.0, reach, degree)) * abs(x))


def _erf(x: Val) -> Val:
    slope = 2 / math.sqrt(math.pi)
    return _odd(x, (-slope / 3, slope), 1.0 - _upper_tail(x, 4.2, 9))


def _erfc(x: Val) -> Val:
    upper = _upper_tail(x, 9.2, 11)
    return (x < 0.0).select(2.0 - upper, upper)


ACTIVATIONS: dict[scalars.Scalar, Callable[[Val], Val]] = {
    scalars.EXP: exp,
    scalars.SIGMOID: _sigmoid,
    scalars.TANH: _tanh,
    scalars.ERF: _erf,
    scalars.ERFC: _erfc,
}


def for_16_bits(formula: Apply) -> Callable[..., Val] | None:
    """A quicker way to a result that is then rounded to 16 bits, if there is one."""
    if formula.dtype not in (F16, BF16):
        return None
    # The cache of inverses would take -0.0 for 0.0.
    if formula.scalar is scalars.DIV and isinstance(divisor := formula.operands[1], Literal) and divisor.value != 0:
        inverse = _exact_enough_inverse(float(divisor.value), formula.dtype)
        return None if inverse is None else lambda x, _: x * inverse
    return ACTIVATIONS.get(formula.scalar)


@functools.cache
def _exact_enough_inverse(divisor: float, dtype: DType) -> float | None:
    """If multiplying by it rounds as dividing does, for every value of the type."""
    with np.errstate(all="ignore"):
        x = np.arange(1 << 16, dtype=np.uint16).view(dtype.numpy).astype(np.float32)
        wide = np.array([divisor], np.float32)
        inverse = flush_denormals(1 / flush_denormals(wide))
        product, quotient = (flush_denormals(y).astype(dtype.numpy) for y in (x * inverse, x / wide))
        return inverse.item() if np.array_equal(product, quotient, equal_nan=True) else None
