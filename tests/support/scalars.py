"""The scalar primitives and element types, and the values that tend to break them."""

import math

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import DTYPES

NUMERIC = [dtype for dtype in DTYPES.values() if dtype.is_numeric]
SCALARS = [s for s in vars(scalars).values() if isinstance(s, scalars.Scalar) and "cast" not in s.name]
FLOATS = [0.0, -0.0, 1, -1, 0.5, 1.5, 2, 2.5, -2.5, -3, 0.3, -7.25, 1e-4, 300, -300, 6e4, math.inf, -math.inf, math.nan]


def awkward(dtype):
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        return np.array([limits.min, limits.max, 0, 1, 2, 7, 100, *([-1, -2, -7] if limits.min else [])], dtype.numpy)
    values = {"b": [False, True], "c": [1, -2.5, 0.5j, 1 + 2j, -0.3 - 0.7j, 3 - 1j], "f": FLOATS}[dtype.kind]
    return np.array(values).astype(dtype.numpy)


def arity(scalar, dtype):
    for count in (1, 2):
        try:
            scalar.result_dtype(*[dtype] * count)
        except (InvalidArgumentError, TypeError):
            continue
        return count
    return 0
