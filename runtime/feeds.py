"""Turns what people pass as a tensor into the exact array that compiled code takes."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.dialects.tf import dtypes
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import STRING, DType, TensorType, format_shape

_NUMBERS = (int, float, complex, np.number, np.bool_)


def as_strings(value: Any) -> Array:
    """A new object array of bytes. Text is encoded as UTF-8; anything else raises `TypeError`."""
    array = np.array(value, object, order="C")
    flat = array.reshape(-1)
    for position, item in enumerate(flat):
        if type(item) is not bytes:
            if not isinstance(item, str | bytes | bytearray):
                raise TypeError(f"an element of type {type(item).__name__}")
            flat[position] = item.encode("utf-8", "surrogateescape") if isinstance(item, str) else bytes(item)
    return array


def as_feed(value: Any, type_: TensorType, name: str) -> Array:
    """`value` as an argument of this type, or an error that says what the tensor `name` takes and what came."""
    try:
        array = _with_dtype(value, type_.dtype)
    except TypeError as error:
        wanted = dtypes.python_name(type_.dtype)
        raise InvalidArgumentError(f"the feed for '{name}' must have dtype {wanted}, got {error}") from None
    except ValueError as error:
        raise InvalidArgumentError(f"the feed for '{name}' is not a rectangular array: {error}") from None
    shape = type_.shape
    if shape is not None:
        if len(shape) != array.ndim:
            problem = f"rank {len(shape)} with shape {format_shape(shape)}, got rank {array.ndim} with shape"
        elif any(isinstance(want, int) and want != got for want, got in zip(shape, array.shape)):
            problem = f"shape {format_shape(shape)}, got"
        else:
            return array
        raise InvalidArgumentError(f"the feed for '{name}' must have {problem} {format_shape(array.shape)}")
    # An unranked tensor goes through compiled code as it is, and could come back as a result.
    return array.copy() if array is value or array.base is not None else array


def _with_dtype(value: Any, dtype: DType) -> Array:
    """Floats may round to the float type wanted. No other conversion may change a value."""
    if dtype == STRING:
        return as_strings(value)
    if not dtype.is_numeric:
        return np.asarray(value)
    array = np.asarray(value)
    if array.dtype.names == (dtypes.python_name(dtype),):  # TensorFlow's quantised arrays have one named field
        array = array[array.dtype.names[0]]
    if dtype.is_integer and _may_have_rounded(value, array):
        array = np.array(value, object)
    if array.dtype == object and all(isinstance(item, _NUMBERS) for item in array.flat):
        array = _exact_integers(array, dtype) if dtype.is_integer else np.array(array.tolist())
    if array.dtype != dtype.numpy:
        array = _cast(array, dtype, type(value).__name__)
    return array if array.flags.c_contiguous and array.flags.aligned else np.array(array, order="C")


def natural_array(value: Any) -> Array:
    """As `np.asarray`, which would make floats of integers that only uint64 holds."""
    array = np.asarray(value)
    if _may_have_rounded(value, array):
        items = np.array(value, object)
        if all(isinstance(item, int | np.integer) and item >= 0 for item in items.flat):
            return items.astype(np.uint64)
    return array


def _may_have_rounded(value: Any, array: Array) -> bool:
    return array.dtype == np.float64 and not hasattr(value, "dtype") and bool((abs(array) >= 2**52).any())


def _exact_integers(items: Array, dtype: DType) -> Array:
    bounds, whole = np.iinfo(dtype.numpy), []
    for item in items.flat:
        number = item.item() if isinstance(item, np.generic) else item
        is_whole = isinstance(number, int) or (isinstance(number, float) and number.is_integer())
        if not is_whole or not bounds.min <= number <= bounds.max:
            raise TypeError(f"the value {number}, which does not fit")
        whole.append(int(number))
    return np.array(whole, dtype.numpy).reshape(items.shape)


def _cast(array: Array, dtype: DType, python_type: str) -> Array:
    kind = "f" if array.dtype.name == "bfloat16" else array.dtype.kind
    if kind not in "biufc" or (kind == "c" and dtype.kind != "c"):
        found = "strings" if kind in "SU" else array.dtype.name
        raise TypeError(f"a {python_type}" if kind == "O" and not array.ndim else found)
    with np.errstate(all="ignore"):
        cast = array.astype(dtype.numpy, order="C")
        if dtype.kind in "biu" and not (same := cast == array).all():
            raise TypeError(f"{array.dtype.name} with the value {array[~same].flat[0]}, which does not fit")
    return cast
