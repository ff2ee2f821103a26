"""Turns Python values into arrays as TensorFlow would, and anything into a tensor of the current trace."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from graphkiln._spec import element_type
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.operand import Operand
from graphkiln.dialects.tf import dtypes
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import F32, I32, STRING, DType, TensorType
from graphkiln.runtime.feeds import as_feed, natural_array


def scalars_in(value: Any) -> Iterator[Any]:
    """What nested lists hold."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from scalars_in(item)
    else:
        yield value


def holds_tensors(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(item, Operand) for item in scalars_in(value))


def is_list_of_numbers(value: Any) -> bool:
    """Where a structure is expected, such a list is still one tensor."""
    return isinstance(value, list) and all(
        isinstance(x, int | float | complex | str | bytes) for x in scalars_in(value)
    )


def firmness(value: Any) -> int:
    """How surely a value has its dtype. Among the operands of one op, the surest decides for the others."""
    if isinstance(value, list | tuple):
        return max(map(firmness, value), default=-1)
    if isinstance(value, Operand):
        return 6
    if isinstance(value, np.ndarray | np.generic):
        return 5 if value.ndim else 4
    return 2 if isinstance(value, complex) else 1 if isinstance(value, float) else 0


def natural_dtype(value: Any) -> DType:
    """A Python float is float32, and an integer is int32 if it fits."""
    if isinstance(value, Operand | np.ndarray | np.generic):
        return element_type(value.dtype)
    if isinstance(value, list | tuple) and firmness(value) > 3:
        return natural_dtype(max(scalars_in(value), key=firmness))
    try:
        array = natural_array(value)
    except ValueError as error:
        raise misuse(f"cannot make a tensor of rows that differ in length: {error}") from None
    if hasattr(value, "__array__") or array.dtype.kind not in "fi":
        return element_type(array.dtype)
    return (
        F32
        if array.dtype.kind == "f"
        else I32
        if (array == array.astype(np.int32)).all()
        else element_type(array.dtype)
    )


def as_array(value: Any, dtype: DType | None = None) -> Array:
    """An array in the form that compiled code takes, which may be `value` itself. No float becomes an integer."""
    if type(value) is np.ndarray and value.flags.c_contiguous and value.flags.aligned:
        is_wanted = value.dtype.isnative if dtype is None else value.dtype == dtype.numpy
        if is_wanted and value.dtype.kind in "biufc":
            return value
    if value is None:
        raise misuse("None cannot be made into a tensor")
    natural = natural_dtype(value)
    dtype = dtype or natural
    loses_kind = (natural.kind == "f" and dtype.kind in "biu") or (natural.kind == "b") != (dtype.kind == "b")
    try:
        if loses_kind and np.size(value):
            raise InvalidArgumentError(dtypes.python_name(natural))
        return as_feed(value, TensorType(None, dtype), "")
    except InvalidArgumentError as error:
        shown = repr(value) if isinstance(value, int | float | str | bytes) else f"this {type(value).__name__}"
        if natural == STRING and not isinstance(next(iter(np.ravel(np.asarray(value, object))), b""), str | bytes):
            raise misuse(f"{shown} cannot be made into a tensor") from None
        found = error.reason.rpartition(", got ")[2]
        raise misuse(f"{shown} of {found} cannot be used as {dtypes.python_name(dtype)}; use gk.ops.cast") from None
