"""A cheaper error function for a GELU whose result is about to be rounded to integers."""

from __future__ import annotations

import functools
import math

import numpy as np

from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.rescaling import FMA
from graphkiln.dialects.prim.scalars import ADD, ERF, ERFC, MUL
from graphkiln.dialects.prim.views import RESHAPE
from graphkiln.ir.core import Value

_LIMIT, _DEGREE = 3.0, 8
"""The polynomial is then within 4e-5 of `erf`, which is less than a step of 16-bit activations."""
_DEEPEST = 4


def shorten_error_functions(x: Value, depth: int = _DEEPEST) -> None:
    """Those that only `x` is computed from, by a few sums and products."""
    if (op := x.op) is None or op.parent is None:
        return
    if op.kind in (ERF, ERFC):
        b = PrimBuilder(op.parent, op, op.location)
        inside, sign = b.clamp(op.operands[0], -_LIMIT, _LIMIT), 1 if op.kind is ERF else -1
        square, (first, *rest) = b.mul(inside, inside), (sign * term for term in _coefficients())
        slope = functools.reduce(lambda total, term: b.apply(FMA, square, total, term), rest, b.tensor(first, x.dtype))
        op.replace_with([b.apply(FMA, inside, slope, float(op.kind is ERFC))])
    elif depth and op.kind in (ADD, MUL, RESHAPE):
        for operand in (operand for operand in dict.fromkeys(op.operands) if len(operand.users) == 1):
            shorten_error_functions(operand, depth - 1)


@functools.cache
def _coefficients() -> list[float]:
    """Of `erf(x) / x` in `x * x`, the highest first. It is made to reach 1, so that a GELU's tails are right."""
    x = _LIMIT * np.cos(np.linspace(0, math.pi / 2, 200, endpoint=False))
    wanted, weights = np.array([1, *map(math.erf, x[1:])]) / x, x * [1000, *[1] * (len(x) - 1)]
    return [float(term) for term in np.polyfit(x * x, wanted, _DEGREE, w=weights)]
