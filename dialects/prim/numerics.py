"""The floating-point rules that the NumPy evaluators share with generated code."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.types import BF16, F16, F32, DType, dtype_of

HIGHEST_RANK = 32
"""Some of NumPy's functions, which fold constants, take no more."""
MOST_ELEMENTS = 1 << 58
"""The bytes of more might not be countable in 63 bits."""


def compute_dtype(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in; each result is rounded back."""
    return F32 if dtype in (F16, BF16) else dtype


def flush_denormals(array: Array) -> Array:
    if array.dtype not in (np.float32, np.float64):
        return array
    tiny = np.abs(array) < np.finfo(array.dtype).tiny
    return np.where(tiny, np.copysign(array.dtype.type(0), array), array) if array[tiny].any() else array


def arithmetic(function: Callable[..., Any]) -> Callable[..., Array]:
    """Make a NumPy function compute as compiled code does: 16-bit floats widened, denormals flushed, no warnings."""

    @functools.wraps(function)
    def evaluate(*arrays: Array, **attrs: Any) -> Array:
        dtype = dtype_of(arrays[0].dtype)
        wide = compute_dtype(dtype).numpy
        with np.errstate(all="ignore"):
            result = np.asarray(function(*(flush_denormals(a.astype(wide, copy=False)) for a in arrays), **attrs))
            if result.dtype == bool or result.dtype.kind != wide.kind:
                return result
            return flush_denormals(result.astype(wide, copy=False)).astype(dtype.numpy, copy=False)

    return evaluate


def lowest(dtype: DType) -> Any:
    """The value that no other is below."""
    if dtype.is_integer:
        return np.iinfo(dtype.numpy).min
    return -np.inf if dtype.is_float else False


def highest(dtype: DType) -> Any:
    if dtype.is_integer:
        return np.iinfo(dtype.numpy).max
    return np.inf if dtype.is_float else True


def float_limits(dtype: DType) -> np.finfo[Any]:
    """NumPy's `finfo`, for bf16 too."""
    # Importing ml_dtypes can take over half a second, so only a model that uses bf16 pays for it.
    lookup: Callable[[Any], np.finfo[Any]] = importlib.import_module("ml_dtypes").finfo if dtype == BF16 else np.finfo
    return lookup(dtype.numpy)


def compact(array: Array) -> Array:
    """`array` with extent 1 along each axis that only repeats."""
    return np.asarray(array[tuple(slice(None) if stride else slice(1) for stride in array.strides)], array.dtype)


def nonzero_size(shape: Iterable[Any]) -> int:
    """The product of the known extents that are not 0. Work on an empty tensor may still go through its other axes."""
    return math.prod(extent for extent in shape if isinstance(extent, int) and extent)
