"""Primitives that make a tensor from attributes alone, and the way back from a tensor to a dim."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphkiln.dialects.prim.primitive import Primitive, require
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Shape, Symbol
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.kinds import Trait
from graphkiln.ir.types import DType, TensorType, dtype_of


def _constant_type(*, value: Array) -> TensorType:
    return TensorType(value.shape, dtype_of(value.dtype))


CONSTANT = Primitive("constant", _constant_type, lambda *, value: value)


def _dims_type(*, values: Shape, shape: tuple[int, ...], dtype: DType) -> TensorType:
    require(len(values) == math.prod(shape), f"{len(values)} values do not fill the shape {list(shape)}")
    require(dtype.kind in "biu", f"dims are integers, not {dtype}")
    return TensorType(shape, dtype)


def as_int64(sizes: Any) -> Array:
    try:
        return np.array(sizes, np.int64)
    except OverflowError:
        raise InvalidArgumentError("a size or a position does not fit in 64 bits") from None


def _dims(*, values: tuple[int, ...], shape: tuple[int, ...], dtype: DType) -> Array:
    return as_int64(values).astype(dtype.numpy).reshape(shape)


DIMS = Primitive("dims", _dims_type, _dims)
"""A small tensor whose elements are dims."""


def _iota_type(*, shape: Shape, axis: int, dtype: DType) -> TensorType:
    require(0 <= axis < len(shape), f"axis {axis} is not one of {len(shape)} axes")
    require(dtype.is_integer, f"iota gives integers, not {dtype}")
    return TensorType(shape, dtype)


def _iota(*, shape: tuple[int, ...], axis: int, dtype: DType) -> Array:
    if 0 in shape:
        return np.empty(shape, dtype.numpy)
    steps = np.arange(shape[axis]).astype(dtype.numpy)
    return np.broadcast_to(steps.reshape((-1,) + (1,) * (len(shape) - axis - 1)), shape)


IOTA = Primitive("iota", _iota_type, _iota)
"""Each element's position along `axis`."""


def _read_dim_type(x: Value, *, binds: tuple[Symbol]) -> None:
    require(x.rank == 0 and x.dtype.kind in "biu", "read_dim takes an integer scalar")
    require(len(binds) == 1, "read_dim binds one symbol")


READ_DIM = Primitive("read_dim", _read_dim_type, lambda x, **_: int(x), traits=Trait.PURE)
"""Binds a symbol to the value of a scalar."""
