"""The scalar primitives that lead to and from integer arithmetic.

They are made after gradients and exports, so they have no rules for those.
"""

from __future__ import annotations

import numpy as np

from graphkiln.dialects.prim.numerics import arithmetic, flush_denormals
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.prim.scalars import Scalar
from graphkiln.ir.attributes import Array
from graphkiln.ir.types import F32, DType


def _fma_dtype(*dtypes: DType) -> DType:
    require(dtypes == (F32,) * 3, "fma takes three operands of f32")
    return F32


FMA = Scalar("fma", _fma_dtype, arithmetic(lambda x, factor, addend: x.astype(np.float64) * factor + addend))
"""`x * factor + addend`, where the product is not rounded."""


def _saturate_dtype(source: DType, *, dtype: DType) -> DType:
    require(source == F32 and dtype.is_integer and dtype.size <= 2, f"cannot saturate {source} to {dtype}")
    return dtype


def _saturate(x: Array, *, dtype: DType) -> Array:
    limits = np.iinfo(dtype.numpy)
    return np.asarray(np.rint(np.minimum(np.fmax(flush_denormals(x), limits.min), limits.max)), dtype.numpy)


SATURATE = Scalar("saturate", _saturate_dtype, _saturate, cost=3)
"""The nearest integer of 8 or 16 bits, with ties to even. NaN gives the least."""


def _reciprocal_dtype(dtype: DType) -> DType:
    require(dtype == F32, "reciprocal takes f32")
    return F32


RECIPROCAL = Scalar("reciprocal", _reciprocal_dtype, arithmetic(np.reciprocal), cost=6)
"""Of a scale. Unlike a division, it is no pole for the numerics policy, since the scale is multiplied back."""
