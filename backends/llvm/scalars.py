"""Applies a scalar primitive to values in registers, whatever their element type."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.backends.llvm import arithmetic
from graphkiln.backends.llvm.complex_numbers import Complex, complex_op
from graphkiln.backends.llvm.formats import rounded
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.dialects.prim.reductions import COMBINERS
from graphkiln.ir.types import DType

_CONVERSIONS = {"cast": arithmetic.cast, "bitcast": arithmetic.bitcast, "saturate": arithmetic.saturate}


def apply_scalar(name: str, operands: Sequence[Val], source: DType, result: DType) -> Val:
    """`source` is the element type of the last operand."""
    if name == "select":
        return operands[0].select(operands[1], operands[2])
    if name == "complex":
        return Complex(*operands).pack()
    if name in ("cast", "bitcast") and source == result:
        return operands[0]
    if source.kind == "c":
        return complex_op(name, *operands)
    if name in _CONVERSIONS:
        return _CONVERSIONS[name](operands[0], source, result)
    if source.is_float:
        return rounded(arithmetic.float_op(name, *operands), result)
    return arithmetic.integer_op(name, *operands, signed=source.kind == "i")


def combine(combiner: str, total: Val, element: Val, dtype: DType) -> Val:
    """One step of a reduction. A 16-bit total is left unrounded."""
    wide = compute_dtype(dtype)
    return apply_scalar(COMBINERS[combiner].scalar.mnemonic, (total, element), wide, wide)
