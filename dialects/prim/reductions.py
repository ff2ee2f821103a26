"""Primitives that combine the elements along an axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.numerics import arithmetic, highest, lowest
from graphkiln.dialects.prim.primitive import Primitive, require
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.types import I64, DType, TensorType, dtype_of


class Combiner(NamedTuple):
    """An associative operation. `scalar(total, element)` takes in one more element."""

    scalar: scalars.Scalar
    ufunc: np.ufunc
    identity: Callable[[DType], Any]


COMBINERS = {
    "add": Combiner(scalars.ADD, np.add, lambda _: 0),
    "mul": Combiner(scalars.MUL, np.multiply, lambda _: 1),
    "max": Combiner(scalars.MAX, np.maximum, lowest),
    "min": Combiner(scalars.MIN, np.minimum, highest),
    "max_number": Combiner(scalars.MAX_NUMBER, np.fmax, lowest),
    "min_number": Combiner(scalars.MIN_NUMBER, np.fmin, highest),
    "and": Combiner(scalars.AND, np.logical_and, lambda _: True),
    "or": Combiner(scalars.OR, np.logical_or, lambda _: False),
}


def check_combiner(combine: str, dtype: DType) -> None:
    require(combine in COMBINERS, f"'{combine}' is not one of {', '.join(COMBINERS)}")
    require((combine in ("and", "or")) == (dtype.kind == "b"), f"cannot combine {dtype} by {combine}")
    COMBINERS[combine].scalar.result_dtype(dtype, dtype)


def _reduce_type(x: Value, *, axes: tuple[int, ...], combine: str) -> TensorType:
    ascending = list(axes) == sorted(set(axes) & set(range(x.rank)))
    require(ascending, f"axes must be ascending and below {x.rank}, got {list(axes)}")
    check_combiner(combine, x.dtype)
    return TensorType(tuple(extent for axis, extent in enumerate(x.shape) if axis not in axes), x.dtype)


@arithmetic
def _reduce(x: Array, *, axes: tuple[int, ...], combine: str) -> Any:
    combiner = COMBINERS[combine]
    # NumPy adds pairwise only along a contiguous axis; f64 keeps the other sums accurate enough to judge by.
    dtype = np.float64 if x.dtype == np.float32 and combine == "add" else x.dtype
    return combiner.ufunc.reduce(x, axes, dtype, initial=combiner.identity(dtype_of(x.dtype)))


def _reduce_dims(x: Array, *, axes: tuple[int, ...], combine: str) -> Any:
    if combine in ("add", "mul", "and"):
        return (np.add if combine == "add" else np.multiply).reduce(x, axes)
    return None


REDUCE = Primitive("reduce", _reduce_type, _reduce, symbolic=_reduce_dims)
"""Removes `axes`. The order of combining is free, and 16-bit floats accumulate in f32."""


def _scan_type(x: Value, *, axis: int, combine: str) -> TensorType:
    require(0 <= axis < x.rank, f"axis {axis} is not one of {x.rank} axes")
    check_combiner(combine, x.dtype)
    require(not combine.endswith("_number"), f"scan does not combine by {combine}")
    return x.tensor_type


@arithmetic
def _scan(x: Array, *, axis: int, combine: str) -> Any:
    return COMBINERS[combine].ufunc.accumulate(x, axis, x.dtype)


SCAN = Primitive("scan", _scan_type, _scan)
"""Running totals along `axis`, each including its own element."""


def _argsort_type(x: Value, *, descending: bool) -> TensorType:
    require(x.rank > 0 and x.dtype.kind in "iuf", "argsort takes real numbers along at least one axis")
    return TensorType(x.shape, I64)


def _argsort(x: Array, *, descending: bool) -> Array:
    keys = x.astype(np.float64) if dtype_of(x.dtype).is_float else x
    if descending:
        keys = -keys if keys.dtype.kind == "f" else np.invert(x)
    return np.argsort(keys, -1, kind="stable").astype(np.int64)


ARGSORT = Primitive("argsort", _argsort_type, _argsort)
"""The positions that sort the last axis. Ties keep their order, and NaN comes last."""
