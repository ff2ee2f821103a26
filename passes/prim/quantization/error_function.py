"""A cheaper error function for a GELU whose result is about to be rounded to integers."""

from __future__ import annotations

import functools
import math

import numpy as np

from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.folding import unbroadcast_constant
from graphkiln.dialects.prim.rescaling import FMA
from graphkiln.dialects.prim.scalars import ADD, ERF, ERFC, MUL
from graphkiln.dialects.prim.views import RESHAPE
from graphkiln.ir.core import Value

_LIMIT, _DEGREE = 3.0, 8
"""The polynomial is then within 4e-5 of `erf`, which is less than a step of 16-bit activations."""
_GRID = 2.0**16
"""On it, float32 holds each coefficient and each partial sum of them exactly."""
_DEEPEST = 4


def shorten_error_functions(x: Value, depth: int = _DEEPEST, *, is_gate: bool = False) -> None:
    """Those that only `x` is computed from, by a few sums and by a product with another tensor."""
    if (op := x.op) is None or op.parent is None:
        return
    if op.kind in (ERF, ERFC) and is_gate:
        b, sign = PrimBuilder(op.parent, op, op.location), 1 if op.kind is ERF else -1
        inside = b.clamp(b.apply(FMA, op.operands[0], 1 / _LIMIT, 0), -1, 1)
        square, (first, *rest) = b.mul(inside, inside), (sign * term for term in _coefficients())
        slope = functools.reduce(lambda total, term: b.apply(FMA, square, total, term), rest, b.tensor(first, x.dtype))
        op.replace_with([b.apply(FMA, inside, slope, float(op.kind is ERFC))])
    elif depth and op.kind in (ADD, MUL, RESHAPE):
        is_gate |= op.kind is MUL and all(unbroadcast_constant(operand) is None for operand in op.operands)
        for operand in (operand for operand in dict.fromkeys(op.operands) if len(operand.users) == 1):
            shorten_error_functions(operand, depth - 1, is_gate=is_gate)


@functools.cache
def _coefficients() -> list[float]:
    """Of `erf(_LIMIT * u) / u` in `u * u`, the highest first. They add up to exactly 1, for a GELU's tails."""
    u = np.cos(np.linspace(0, math.pi / 2, 200, endpoint=False))
    wanted, weights = np.array([1, *map(math.erf, _LIMIT * u[1:])]) / u, u * [1000, *[1] * (len(u) - 1)]
    partial_sums = np.cumsum(np.polyfit(u * u, wanted, _DEGREE, w=weights))
    return [float(term) for term in np.diff([0, *np.rint(partial_sums[:-1] * _GRID) / _GRID, 1])]
